"""The `perfgate_device` fixture. Every pytest run loads this module, so it imports little."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from perfgate.node.backends.base import OpenDevice

_OF_THE_GATE = "PERFGATE_DEVICE"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("perfgate", "outside a gate, where `perfgate_device` looks")
    group.addoption("--perfgate-matrix", default="matrix.yaml", metavar="FILE", help="The matrix.")
    group.addoption("--perfgate-sku", metavar="NAME", help="Else the one that fits this node.")


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_benchmark_generate_machine_info() -> dict[str, Any] | None:
    """A gate knows its machine, and py-cpuinfo would take a second of every round."""
    return {} if _OF_THE_GATE in os.environ else None


@pytest.fixture(scope="session")
def perfgate_device(pytestconfig: pytest.Config) -> Iterator["OpenDevice"]:
    """The SKU's device, with the binding's `device`, `context` and `queue`. Never a skip."""
    from perfgate.measure.fixture import opened, wanted_by_matrix
    from perfgate.model.errors import InputError

    try:
        wanted = json.loads(os.environ.get(_OF_THE_GATE, "null")) or wanted_by_matrix(
            Path(pytestconfig.getoption("--perfgate-matrix")),
            pytestconfig.getoption("--perfgate-sku"),
        )
        context, device = opened(wanted)
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    yield device
    context.finish()
