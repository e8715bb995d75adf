"""What is left when a command ends badly: no stale verdict, a true exit code, and a message."""

import os
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from perfgate.store.reports import VERDICT_FILES
from tests.conftest import wait_for
from tests.support.folders import FIXTURES, copy_fixture, snapshot, visible

PASS = "compare a.csv same.csv --paired"


@pytest.mark.parametrize(
    "command",
    [
        "gate",
        "gate --no-such-flag",
        "--json gate",
        "gate --budget",
        "gate -m broken.yaml",
        "gate -m broken.yaml --git-bisect",
        "gate --sku typo --out elsewhere --out=reports/latest",
        "compare a.csv missing.csv --out reports/latest",
        "compare --out reports/latest",
        "canary watch --out reports/latest",
    ],
)
def test_no_verdict_stays_after_bad_input(tables, command):
    assert tables(*PASS.split(), "--out", "reports/latest").code == 0
    tables.write("broken.yaml", "version: [")
    tables.write("reports/latest/notes.txt", "mine")
    assert tables(*command.split()).code in (2, 128)
    assert set(snapshot(tables.folder / "reports/latest")) == {"notes.txt"}


@pytest.mark.parametrize(
    ("fixture", "out", "command", "stays"),
    [
        ("duel", "latest", "gate", {"baseline.json.gz", "candidate.json.gz"}),
        ("stored", "watch", "canary watch --prometheus p.prom", {"candidate.json.gz"}),
        ("canary", "canary", "canary", set()),
        ("canary", "canary", "canary --apply", set()),
        ("canary", "canary", "canary judge before after", set()),
        ("history", "history", "history missing", set()),
    ],
)
def test_the_first_releases_verdicts_are_withdrawn_too(project, fixture, out, command, stays):
    copy_fixture(f"reports-1/{fixture}", project.folder / "reports" / out)
    assert project(*command.split()).code == 2
    assert visible(project.folder / "reports" / out) == stays


@pytest.mark.parametrize("command", ["gate --help", "canary", PASS, "bisect --typo", "bundle"])
def test_what_gives_no_new_verdict_leaves_the_last_one(site, command):
    copy_fixture("reports-1/duel", site.folder / "reports/latest")
    copy_fixture("reports-1/canary", site.folder / "reports/canary")
    copy_fixture("bisect-1", site.folder / "reports/bisect")
    before = snapshot(site.folder / "reports")
    site(*command.split())
    assert before.items() <= snapshot(site.folder / "reports").items()


def test_no_verdict_stays_after_a_kill(tables):
    tables(*PASS.split(), "--out", "out")
    assert visible(tables.folder / "out") == set(VERDICT_FILES)
    os.mkfifo(tables.folder / "matrix.yaml")  # The gate waits for its matrix until it is killed.
    with tables.start("gate", "--out", "out") as gate:
        try:
            wait_for(lambda: not visible(tables.folder / "out"))
            assert gate.poll() is None
        finally:
            gate.kill()
    (tables.folder / "matrix.yaml").unlink()
    assert tables(*PASS.split(), "--out", "out").code == 0


def test_a_watch_that_fails_takes_back_its_pass_and_keeps_its_alerts(project):
    metrics = (FIXTURES / "reports-1/duel/metrics.prom").read_text()
    passed = 'perfgate_outcome{device="d",node="n",outcome="pass",sku="s"} 1.0\n'
    project.write(
        "p.prom", metrics.replace("# HELP perfgate_change", passed + "# HELP perfgate_change")
    )
    assert passed in (project.folder / "p.prom").read_text()
    assert project("canary", "watch", "--prometheus", "p.prom").code == 2
    families = text_string_to_metric_families((project.folder / "p.prom").read_text())
    samples = [sample for family in families for sample in family.samples if sample.value]
    assert [s.labels["outcome"] for s in samples if s.name == "perfgate_outcome"] == ["regression"]
    assert [s.name for s in samples].count("perfgate_unfinished_since_timestamp_seconds") == 1


def run_with(project, command, **streams):
    argv = [sys.executable, "-m", "perfgate", *command.split()]
    return subprocess.run(argv, cwd=project.folder, env=project.env, text=True, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (PASS, 0),
        (f"{PASS} --json", 0),
        ("compare a.csv slow.csv --paired", 1),
        ("compare a.csv same.csv", 3),
        ("canary status --state journalled", 1),
        ("export a.csv", 0),
        ("--help", 0),
    ],
)
@pytest.mark.slow
def test_a_reader_that_leaves_early_changes_no_exit_code(site, closed_pipe, command, code):
    done = run_with(site, command, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert done.returncode == code
    assert "pipe" not in done.stderr.lower()


@pytest.mark.parametrize(("command", "code"), [("gate --sku typo", 2), ("gate --here", 4)])
@pytest.mark.slow
def test_nor_does_one_that_reads_stderr_too(project, closed_pipe, command, code):
    project.matrix(sku={"when": {"arch": "pdp11"}})
    assert run_with(project, command, stdout=closed_pipe, stderr=closed_pipe).returncode == code


def test_a_closed_stdout_costs_no_report(tables):
    assert run_with(tables, f"{PASS} --out out", preexec_fn=lambda: os.close(1)).returncode == 0
    assert visible(tables.folder / "out") == set(VERDICT_FILES)


@pytest.mark.parametrize(("command", "code"), [(f"{PASS} --json", 0), ("export a.csv", 2)])
@pytest.mark.slow
def test_output_that_a_full_disk_loses_is_pointed_out(tables, command, code):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run_with(tables, command, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count("cannot write to stdout")) == (code, 1)


@pytest.fixture(scope="module")
def without_passwd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    (folder / "sitecustomize.py").write_text("import pwd\npwd.getpwuid = {}.__getitem__\n")
    return folder


@pytest.fixture
def homeless(site, without_passwd):
    """As under `docker run --user 12345`, the user has neither HOME nor an entry in passwd."""
    for name in ("HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "PERFGATE_CACHE"):
        site.env.pop(name, None)
    site.matrix()
    site.env["PYTHONPATH"], site.must_fork = str(without_passwd), True
    return site


@pytest.mark.parametrize(
    "command",
    [
        "gate",
        "run -o run.json",
        "calibrate",
        "baseline accept",
        "bisect --stacks old,new -k launch.empty",
        "doctor",
        "init --force",
        "stacks",
        "stacks install old",
        "stacks prune --all",
    ],
)
@pytest.mark.slow
def test_a_user_without_a_home_is_told_where_to_put_the_cache(homeless, command):
    done = homeless(*command.split())
    assert (done.code, "Set PERFGATE_CACHE" in done.err) == (2, True), done.err
    assert not (homeless.folder / "~").exists()


@pytest.mark.parametrize("command", [PASS, "bundle failed", "history a.csv", "machines"])
@pytest.mark.slow
def test_what_needs_no_cache_needs_no_home(homeless, command):
    assert homeless(*command.split()).code == 0


@pytest.mark.parametrize(
    ("command", "said"), [("gate", "'~/driver.icd'"), ("--install-completion", "Set HOME")]
)
def test_a_path_in_a_home_that_is_not_there(homeless, command, said):
    homeless.matrix(candidate={"icd": "~/driver.icd"})
    done = homeless(*command.split())
    assert (done.code, said in done.err) == (2, True), done.err
