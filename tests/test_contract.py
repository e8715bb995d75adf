"""What programs rely on stays."""

import inspect
import json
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
from tests.store.test_documents import FIXTURES
from tests.support.released import interface, printed_fields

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
