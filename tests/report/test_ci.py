"""What CI systems read, and the templates that start perfgate in them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from perfgate.canary.report import FleetReport
from perfgate.report.next_steps import Invocation
from tests.canary.test_canary import fleet
from tests.conftest import ROOT, installed

NAME = '::error::<b>a|b</b> `x` [l](http://x) @all "q" \\ %0A \x1b[2J\u202e\n##[error]'


def results(factors, failing=None):
    rows = [
        {
            "command": name,
            "times": [factor * (1 + n % 3 / 1000) for n in range(20)],
            "exit_codes": [name == failing],
        }
        for name, factor in factors.items()
    ]
    return json.dumps({"results": rows})


@pytest.fixture
def compared(project):
    project.write("a.json", results({NAME: 1, "same": 1, "edge": 1, "gone": 1}, "gone"))
    project.write("b.json", results({NAME: 2, "same": 1, "edge": 1.045, "gone": 1}))
    project.write("step.md", "earlier\n")
    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "step.md"}
    return project("compare", "a.json", "b.json", "--drift", "1%", "--out", "out")


def test_junit_has_a_case_for_each_outcome(project, compared):
    (suite,) = JUnitXml.fromfile(str(project.folder / "out/junit.xml"))
    kinds = {case.name[-21:]: [type(result) for result in case.result] for case in suite}
    assert kinds == {
        "gone benchmark-failed": [Error],
        "gone median": [Error],
        "[2J?\n##[error] median": [Failure],
        "edge median": [Skipped],
        "same median": [],
    }
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (5, 1, 2, 1)
    assert all(result.message and result.text for case in suite for result in case.result)


def test_names_stay_text_in_markdown_prometheus_and_the_log(project, compared):
    summary = (project.folder / "out/summary.md").read_text()
    assert (project.folder / "step.md").read_text() == f"earlier\n\n{summary}"
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert "<td>::error::&lt;b&gt;a|b&lt;/b&gt; `x` [l](http://x) @\u2060all" in page
    assert ("<b>" in page, "<a " in page) == (False, False)
    families = text_string_to_metric_families((project.folder / "out/metrics.prom").read_text())
    changes = {
        s.labels["benchmark"]: s.value for f in families for s in f.samples if "metric" in s.labels
    }
    assert changes[NAME.replace("\x1b", "?").replace("\u202e", "?")] == pytest.approx(1)

    assert ("\x1b" in compared.out, "##[" in compared.out) == (False, False)
    assert not any(line.lstrip().startswith("::") for line in compared.out.splitlines())
    annotations = compared.err.splitlines()
    assert len(annotations) == 3
    assert all(line.startswith("::error title=perfgate results%3A ") for line in annotations)


def test_a_step_summary_that_is_nearly_full_is_not_overfilled(project, compared):
    project.write("step.md", "x" * (2**20 - 600))
    project("compare", "a.json", "b.json", "--drift", "1%")
    content = (project.folder / "step.md").read_bytes()
    assert (len(content) <= 2**20, content.endswith(b"The rest is in report.html.\n")) == (
        True,
        True,
    )


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
@pytest.mark.slow
def test_a_terminal_has_colour_unless_asked_not_to(project, compared, env, coloured):
    argv = [sys.executable, "-m", "perfgate", "compare", "a.json", "b.json", "--drift=1%"]
    command = f"import pty; pty.spawn({argv!r})"
    env = {k: v for k, v in project.env.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | env
    shown = subprocess.check_output(
        [sys.executable, "-c", command], cwd=project.folder, env=env, stdin=subprocess.DEVNULL
    )
    assert (b"REGRESSION" in shown, b"31m" in shown) == (True, coloured)


def test_the_shell_completes_commands():
    env = os.environ | {
        "_PERFGATE_COMPLETE": "complete_bash",
        "COMP_WORDS": "perfgate bi",
        "COMP_CWORD": "1",
    }
    assert subprocess.check_output([sys.executable, "-m", "perfgate"], env=env).split() == [
        b"bisect"
    ]


def test_a_canary_has_the_same_files(tmp_path):
    harmed = {f"b{n}": {"harm": 1.25} for n in range(1, 13)}
    FleetReport(fleet(12, "ab", **harmed).roll_out(), Invocation()).publish(tmp_path)
    (suite,) = JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    assert [(case.name, case.is_passed) for case in suite] == [
        ("rollout", True),
        ("rollout", False),
    ]
    assert 'perfgate_canary_decision{decision="stop"' in (tmp_path / "metrics.prom").read_text()
    assert "**✕ STOP** b" in (tmp_path / "summary.md").read_text()


def action():
    return YAML(typ="safe").load(ROOT / "action.yml")


@pytest.mark.driver
def test_actionlint_accepts_the_action_its_steps_and_the_manuals_workflow(project):
    """It looks into no composite action's steps, so those are also given to it as a workflow's."""
    own = action()
    inputs = {name: {"type": "string"} for name in own["inputs"]}
    job = {
        "runs-on": "ubuntu-latest",
        "steps": own["runs"]["steps"],
        "outputs": {"code": own["outputs"]["exit-code"]["value"]},
    }
    project.write(
        ".github/workflows/steps.yml",
        json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"job": job}}),
    )
    for number, part in enumerate((ROOT / "docs/ci.md").read_text().split("```yaml github\n")[1:]):
        manual = part.partition("```")[0]
        project.write(
            f".github/workflows/{number}.yml", manual.replace("OWNER/perfgate@main", "./")
        )
    project.write(".github/actionlint.yaml", "self-hosted-runner: {labels: [h100, mi300x]}")
    shutil.copy(ROOT / "action.yml", project.folder)
    project.git("init", "--quiet")
    with installed("actionlint") as tools:
        done = subprocess.run(
            [tools.prefix / "bin/actionlint"], cwd=project.folder, capture_output=True, text=True
        )
    assert (
        done.returncode,
        done.stdout,
        "uses: ./" in manual.replace("OWNER/perfgate@main", "./"),
    ) == (0, "", True)


@pytest.mark.slow
def test_the_templates_scripts_pass_arguments_and_the_exit_code_on(project, compared):
    (project.folder / "perfgate").symlink_to(Path(sys.executable).parent.parent)
    shutil.copy(project.folder / "b.json", project.folder / "b c.json")
    args, here = "compare a.json 'b c.json' --drift 1%", str(project.folder)
    env = project.env | {
        "ARGS": args,
        "MATRIX": "matrix.yaml",
        "RUNNER_TEMP": here,
        "GITHUB_OUTPUT": "said",
    }
    env |= {"PERFGATE_ARGS": args, "tools": f"{here}/perfgate"}
    step = next(step for step in action()["runs"]["steps"] if step.get("id") == "run")
    job = YAML(typ="safe").load(ROOT / "deploy/gitlab-ci.yml")[".perfgate"]
    for script in (step["run"], "\n".join(job["script"][-2:])):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=here, env=env, capture_output=True
        )
        assert done.returncode == 1, done.stderr
    assert (project.folder / "said").read_text() == "exit-code=1\n"
    assert (project.folder / "perfgate-report/report.html").exists()
    assert (project.folder / job["artifacts"]["reports"]["junit"]).exists()


@pytest.mark.parametrize(
    ("args", "code", "written"),
    [
        ("machines list", 0, None),
        ("stacks list", 0, None),
        ("compare a.json b.json --drift 1% --out own", 1, "own/report.html"),
    ],
)
@pytest.mark.slow
def test_the_action_gives_a_command_only_the_flags_that_it_has(
    project, compared, args, code, written
):
    (project.folder / "perfgate").symlink_to(Path(sys.executable).parent.parent)
    project.write("other.yaml", "version: 1\n")
    env = {"ARGS": args, "MATRIX": "other.yaml", "RUNNER_TEMP": str(project.folder)}
    env = project.env | env | {"GITHUB_OUTPUT": "said"}
    step = next(step for step in action()["runs"]["steps"] if step.get("id") == "run")
    argv = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(argv, cwd=project.folder, env=env, capture_output=True)
    assert done.returncode == code, done.stderr
    assert (project.folder / "said").read_text().startswith(f"exit-code={code}\n")
    assert not written or (project.folder / written).exists()


@pytest.mark.slow
def test_the_templates_save_a_red_result_and_build_the_site_from_it(project):
    (project.folder / "perfgate").symlink_to(Path(sys.executable).parent.parent)
    stacks = {"old": {}, "new": {"env": {"FAIL": "1"}}}
    skus = {"app": {"baseline": "old", "candidate": "new", "suites": []}}
    benchmarks = {"job": {"command": ["sh", "-c", "exit ${FAIL:-0}"]}}
    matrix = {"version": 1, "stacks": stacks, "skus": skus, "benchmarks": benchmarks}
    project.write("matrix.yaml", json.dumps(matrix))
    here, steps = str(project.folder), action()["runs"]["steps"]
    jobs = YAML(typ="safe").load(ROOT / "deploy/gitlab-ci.yml")
    env = {"ARGS": "gate", "MATRIX": "matrix.yaml", "RUNNER_TEMP": here, "GITHUB_OUTPUT": "said"}
    env |= jobs[".perfgate-pages"]["variables"] | {"tools": f"{here}/perfgate"}
    gate = next(step["run"] for step in steps if step.get("id") == "run")
    for script, code in ((gate, 1), ("\n".join(jobs[".perfgate"]["script"][-2:]), 0)):
        argv = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(argv, cwd=here, env=project.env | env, capture_output=True)
        assert done.returncode == code, done.stderr

    assert "\nresults=" in (project.folder / "said").read_text()
    (save,) = (step for step in steps if "outputs.results" in step.get("if", ""))
    cache = jobs[".perfgate"]["cache"][-1]
    assert ("always()" in save["if"], cache["when"]) == (True, "always")
    for saved in (save["with"]["path"], *cache["paths"]):
        assert len(list((project.folder / saved).glob("*/record.json"))) == 1
    (site,) = jobs[".perfgate-pages"]["artifacts"]["paths"]
    cells = json.loads((project.folder / site / "grid.json").read_text())["cells"]
    assert [cell["outcome"] for cell in cells] == ["untested", "regression"]
    assert (project.folder / site / cells[1]["report"]).exists()


@pytest.mark.parametrize(
    ("args", "added"),
    [
        ("doctor", ""),
        ("baseline accept", ""),
        ("gate", " --out reports/latest"),
        ("gate --out=own", ""),
        ("selftest", " --out reports/latest/selftest.json"),
    ],
)
@pytest.mark.slow
def test_gitlabs_template_gives_out_only_to_a_command_that_has_it(args, added):
    job = YAML(typ="safe").load(ROOT / "deploy/gitlab-ci.yml")[".perfgate"]
    env = os.environ | {"PERFGATE_ARGS": args, "tools": str(Path(sys.executable).parent.parent)}
    script = job["script"][-2] + 'echo "$*"'
    assert subprocess.check_output(["sh", "-ec", script], env=env, text=True) == f"{args}{added}\n"


def test_no_node_replaces_the_kept_drivers_of_another_in_the_cache():
    steps = {step.get("id"): step.get("with") for step in action()["runs"]["steps"]}
    own, alike, _ = steps["drivers"]["restore-keys"].splitlines()
    assert steps["drivers"]["key"].startswith(own)
    assert ("outputs.runner" in own, "outputs.cards" in alike) == (True, True)
    assert "inputs.artifact" in steps["stacks"]["key"]
    stacks, drivers, _ = YAML(typ="safe").load(ROOT / "deploy/gitlab-ci.yml")[".perfgate"]["cache"]
    assert ("$CI_RUNNER_ID" in drivers["key"], "$CI_JOB" in stacks["key"]["prefix"]) == (True, True)


def test_no_action_is_of_a_release_for_node_20():
    first = {"checkout": 5, "cache": 5, "upload-artifact": 6, "download-artifact": 7}
    first |= {"upload-pages-artifact": 5, "deploy-pages": 5, "setup-uv": 7}
    text = (ROOT / "action.yml").read_text() + (ROOT / "docs/ci.md").read_text()
    used = re.findall(r"uses: [\w-]+/([\w-]+)\S*@v(\d+)", text)
    assert {name for name, major in used if int(major) < first[name]} == set()
    assert {name for name, _ in used} == first.keys()
