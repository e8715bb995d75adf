"""Every link, command and matrix in the manual works, and it names all that users can type."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

from perfgate.matrix.schema import json_schema
from perfgate.measure.selection import read_plan
from perfgate.model.findings import Code
from tests.conftest import ROOT
from tests.readers.test_formats import google
from tests.store.test_documents import FIXTURES
from tests.support.runs import times, write_table
from tests.test_contract import commands

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "baselines/README.md"]
COMMANDS = dict(commands())
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def typed_commands(page):
    """Returns the words of each perfgate command in a shell block, also inside another's quotes."""
    text = re.sub(r"\$\(.*?\)", "NAME", "".join(blocks(page)))
    quoted = re.findall(r"'(perfgate [^']*)'", text)
    plain = re.findall(r"(?m)(?:^|run )(perfgate .*)", text)
    return [shlex.split(line, comments=True) for line in plain + quoted]


def resolved(words):
    """Returns the command that the words name, and its arguments."""
    length = next(k for k in (3, 2, 1) if len(words) >= k and " ".join(words[:k]) in COMMANDS)
    return COMMANDS[" ".join(words[:length])], words[length:]


def flags_of(command):
    return [flag for param in command.params for flag in param.opts + param.secondary_opts]


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@each_page
def test_every_file_of_the_repository_that_a_page_names_exists(page):
    folders = [path.name for path in (ROOT / "perfgate").iterdir() if path.is_dir()]
    folders += ["benchmarks", "deploy", "examples", "scripts", "tests"]
    named = re.findall(rf"[` ]((?:{'|'.join(folders)})/[\w/.-]*\w)", page.read_text())
    roots = (ROOT, ROOT / "perfgate")
    missing = {name for name in named if not any((root / name).exists() for root in roots)}
    assert missing - {"tests/speed", "machines/NAME.yaml"} == set()  # Those are the reader's.


def test_the_code_points_only_to_pages_that_exist():
    files = [ROOT / "action.yml", ROOT / "matrix.schema.json", *ROOT.glob("perfgate/**/*.py")]
    for folder in ("benchmarks", "deploy", "examples"):
        files += [p for p in (ROOT / folder).rglob("*") if p.suffix in (".py", ".sh", ".yaml")]
    pointers = {
        (file.name, page)
        for file in files
        for page in re.findall(r"\bdocs/[\w-]+\.md", file.read_text())
    }
    assert len(pointers) > 5
    assert {(file, page) for file, page in pointers if not (ROOT / page).exists()} == set()


@each_page
def test_every_whole_command_parses(page):
    for words in typed_commands(page):
        command, arguments = resolved(words)
        assert not re.match(r"\w", " ".join(arguments)) or not hasattr(command, "commands"), words
        assert command.make_context("", arguments).args == [], words


@each_page
def test_a_command_in_a_sentence_has_only_flags_of_its_own(page):
    firsts = "|".join({name.split()[1] for name in COMMANDS if " " in name})
    for span in re.findall(rf"`(perfgate [^`]*|(?:{firsts}) [^`]*)`", prose(page)):
        command, arguments = resolved(["perfgate", *span.removeprefix("perfgate ").split()])
        assert not hasattr(command, "commands") or not re.match("[a-z]", " ".join(arguments)), span
        flags = {word for word in arguments if word.startswith("-")}
        assert flags <= {"--help", *flags_of(command)}, span


def test_every_flag_that_the_manual_names_exists():
    known = {flag for command in COMMANDS.values() for flag in flags_of(command)}
    named = {flag for page in MANUAL for flag in re.findall(r"`(--[a-z][\w-]*)", prose(page))}
    of_others = {"--all", "--lf", "--hostname", "--reservation", "--benchmark-max-time"}
    assert {flag for flag in named - known - of_others if "--perfgate-" not in flag} == set()


@each_page
def test_every_matrix_loads(page, tmp_path):
    np.save(tmp_path / "weights.npy", np.ones(3, np.float32))
    for name in ("blur.cl", "blur.py", "bench.py", "debs/old/driver.deb"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    (tmp_path / "scale.comp").write_text("#version 450\n")
    for text in blocks(page, "yaml"):
        if "spaces:" in text:
            (tmp_path / "own.yaml").write_text(text)
            text = "skus: {own: {device: {type: gpu}, machine: own.yaml}}"
        matrix = tmp_path / "matrix.yaml"
        matrix.write_text(text if "version: 1" in text else f"version: 1\n{text}")
        read_plan(matrix)


def test_the_readmes_stacks_are_in_the_clones_matrix():
    pages = (ROOT / "README.md", ROOT / "docs/bisect.md")
    shell = "".join(block for page in pages for block in blocks(page))
    named = re.findall(r"--(?:baseline|candidate) (\S+)", shell)
    assert named and set(named) <= read_plan(ROOT / "matrix.yaml").stacks.keys()


def test_the_manual_names_every_command_flag_key_and_finding():
    words = set(re.findall(r"[\w-]+", "".join(page.read_text() for page in MANUAL)))
    listed = (ROOT / "docs/commands.md").read_text()
    shown = {name: command for name, command in COMMANDS.items() if not command.hidden}
    names = [name.removeprefix("perfgate ") for name in shown if name != "perfgate"]
    assert [name for name in names if not re.search(rf"`{name}[ `]", listed)] == []
    options = [param for command in shown.values() for param in command.params]
    spellings = [{*p.opts, *p.secondary_opts} for p in options if p.opts[0].startswith("-")]
    assert [flags for flags in spellings if not flags & words] == []
    schema = json.loads(json_schema())
    sections = [schema, *schema["$defs"].values()]
    assert {key for section in sections for key in section.get("properties", ())} - words == set()
    verdicts = (ROOT / "docs/verdicts.md").read_text()
    assert [code for code in Code if f"`{code}`" not in verdicts] == []


def test_the_commands_and_the_python_for_files_run(project, monkeypatch):
    shutil.copytree(FIXTURES / "bisect-1/pair", project.folder / "reports/latest")
    for name, side in (("runs/one.json.gz", "baseline"), ("today.json.gz", "candidate")):
        (project.folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(FIXTURES / f"bisect-1/pair/{side}.json.gz", project.folder / name)
    for seed, (table, folder) in enumerate([("before", "old"), ("after", "new")]):
        write_table(project.folder / f"{table}.csv", times(seed))
        project.write(f"{folder}/1.json", json.dumps(google(1 + 9 * seed)))
    typed = typed_commands(ROOT / "docs/compare.md")
    assert [project(*words[1:]).code for words in typed] == [1, 0, 1, 1, 0]
    monkeypatch.chdir(project.folder)
    exec(blocks(ROOT / "docs/commands.md", "python")[0], names := {})
    assert names["verdict"].outcome == "pass"


def test_the_rollouts_plan_and_the_grids_question_run_on_its_matrix(project):
    page = ROOT / "docs/canary.md"
    matrix = blocks(page, "yaml")[0].replace("transport: ssh", "transport: local")
    project.write("matrix.yaml", re.sub(r"kubectl|ansible-playbook", "echo", matrix))
    assert ["perfgate", "canary"] in typed_commands(page)
    plan = project("canary")
    assert (plan.code, "r580" in plan.out) == (0, True), plan.err
    (question,) = [words for words in typed_commands(ROOT / "docs/ci.md") if "--stack" in words]
    answer = project(*question[1:])
    assert (answer.code, "untested" in answer.out) == (3, True)
