"""What programs rely on stays, and the manual says only what is so."""

import inspect
import json
import re
import shlex
import shutil
from dataclasses import fields
from importlib import import_module

import pytest
from typer.main import get_command

import perfgate
from perfgate.bisect.bisection import Bisection
from perfgate.calibrate.calibration import Calibration, Sensitivity
from perfgate.canary.verdict import FleetVerdict, NodeResult, SkuResult, Status
from perfgate.cli.app import app
from perfgate.history.model import Change, Entry, History, Trend
from perfgate.model.checkup import Checkup
from perfgate.model.findings import Code, Finding
from perfgate.model.verdict import Cell, Diagnosis, Metric, Verdict
from tests.conftest import ROOT
from tests.readers.test_formats import google
from tests.store.test_documents import FIXTURES
from tests.support.released import interface, printed_fields
from tests.support.runs import times, write_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED = json.loads((FIXTURES / "released.json").read_text())


def commands(command=None, name="perfgate"):
    command = command or get_command(app)
    yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {word}")


def contract():
    flags = {name: [opt for p in one.params for opt in p.opts] for name, one in commands()}
    calls = {
        n: list(inspect.signature(getattr(perfgate, n)).parameters)
        for n in ("load", "compare", "probe")
    }
    kinds = (Verdict, Metric, Finding, Diagnosis, Bisection, Checkup)
    kinds += (FleetVerdict, SkuResult, NodeResult, Cell)
    kinds += (History, Entry, Trend, Change)
    kinds += (Calibration, Sensitivity)
    return (
        flags
        | calls
        | {kind.__name__: [f.name for f in fields(kind)] for kind in kinds}
        | {"codes": list(Code), "statuses": list(Status), "names": perfgate.__all__}
    )


def test_no_command_flag_argument_field_or_code_is_lost():
    now, frozen = contract(), json.loads((FIXTURES / "contract.json").read_text())
    assert [
        (key, name)
        for key, names in frozen.items()
        for name in names
        if name not in now.get(key, ())
    ] == []
    for call in ("load", "compare", "probe"):
        assert now[call][: len(frozen[call])] == frozen[call]


@pytest.mark.parametrize("command", RELEASED["printed"])
def test_the_printed_json_keeps_each_released_field_and_its_type(command):
    assert set(RELEASED["printed"][command]) - set(printed_fields(command)) == set()


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_a_plugin_that_was_written_for_the_release_still_fits(name):
    """It need write no new method, is passed no new argument, and can make its old calls."""
    released, now = RELEASED["classes"][name], interface(*name.split(":"))
    assert set(now["abstract"]) <= set(released["abstract"])
    for method, arguments in released["arguments"].items():
        assert now["arguments"][method][: len(arguments)] == arguments, method
        added = now["arguments"][method][len(arguments) :]
        assert all(method == "__init__" and argument.endswith("?") for argument in added), method


def test_a_backend_finds_the_error_that_it_raises():
    assert issubclass(import_module("perfgate.node.backends.base").DriverError, Exception)


def in_blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_names_only_commands_flags_and_places_that_exist(page):
    known, text = contract(), page.read_text()
    lines = [
        *re.findall(r"`(perfgate [^`]*)`", text),
        *re.findall(r"\bperfgate [^#'\n]*", "".join(in_blocks(page))),
    ]
    for words in map(str.split, lines):
        name = next(n for n in (" ".join(words[:k]) for k in (3, 2, 1)) if n in known)
        assert name != "perfgate" or words[1].startswith("-"), words
        assert {w.strip("[]") for w in words if re.match(r"\[?--?[a-z][\w-]*$", w)} <= {
            "--help",
            *known[name],
        }, words
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_each_whole_command_of_the_manual_parses():
    known, blocks = dict(commands()), "".join(block for page in PAGES for block in in_blocks(page))
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^perfgate .*", blocks)]
    assert len(lines) > 30
    for words in lines:
        length = next(k for k in (3, 2) if " ".join(words[:k]) in known)
        assert known[" ".join(words[:length])].make_context("", words[length:]).args == []


def test_the_manuals_commands_and_python_for_files_run(project, monkeypatch):
    shutil.copytree(FIXTURES / "bisect-1/pair", project.folder / "reports/latest")
    for name, side in (("runs/one.json.gz", "baseline"), ("today.json.gz", "candidate")):
        (project.folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(FIXTURES / f"bisect-1/pair/{side}.json.gz", project.folder / name)
    for seed, (table, folder) in enumerate([("before", "old"), ("after", "new")]):
        write_table(project.folder / f"{table}.csv", times(seed))
        project.write(f"{folder}/1.json", json.dumps(google(1 + 9 * seed)))
    page = ROOT / "docs/files.md"
    lines = "".join(in_blocks(page)).splitlines()
    assert [project(*shlex.split(line)[1:]).code for line in lines] == [1, 0, 1, 1, 0, 0]
    monkeypatch.chdir(project.folder)
    exec(in_blocks(page, "python")[0], names := {})
    assert names["verdict"].outcome == "pass"
