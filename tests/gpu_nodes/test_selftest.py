"""`perfgate selftest` on a stand-in node whose only driver is Level Zero's."""

import getpass
import json
import socket
import time

import pytest

from perfgate.selftest import selftest
from tests.support.nodes import B70, NEO_NAMED

pytestmark = pytest.mark.driver
SKU = "intel-arc-pro-b70-graphics-level-zero"


def only_level_zero(on_node, driver):
    node = on_node(B70, driver, cards=1, container=False, COPY_US=0, COPY_US_A_MIB=1500)
    (node.root / "etc/OpenCL/vendors/vendor.icd").unlink()
    next(node.root.rglob("libigdrcl.so")).unlink()
    return node


def outcomes(done):
    return {check["name"]: check["outcome"] for check in done.verdict["checks"]}


@pytest.mark.alone
def test_a_pass_proves_the_backend_and_a_later_failure_takes_that_back(project, on_node, duel):
    node = only_level_zero(on_node, NEO_NAMED)
    duel("level_zero")
    measure = (
        "run",
        "--stack",
        "new",
        "-k",
        "transfer.to-device",
        "--budget",
        "0.01s",
        "-o",
        "run.json",
    )
    assert "never a real driver" in project(*measure).out

    done = project("selftest", "--json")
    assert (done.code, done.verdict["outcome"]) == (0, "pass"), done.out
    for check in ("clean duel", "planted slowdown", "planted wrong result", "memory.largest"):
        assert outcomes(done)[f"{SKU}: {check}"] == "pass"
    assert outcomes(done)[f"{SKU}: kernel.fma"] == "skipped"
    assert "never a real driver" not in project(*measure).out

    node.set(LARGEST=2**21, COPY_US_A_MIB=0)
    done = project("selftest", "--json")
    assert (done.code, outcomes(done)[f"{SKU}: transfer.to-device"]) == (1, "fail")
    assert outcomes(done)[f"{SKU}: alloc.cycle-64k"] == "pass"
    text = (project.folder / "selftest.json").read_text()
    assert (json.loads(text), len(text) < 2**16) == (done.verdict, True)
    private = [f'"{socket.gethostname()}"', f"/{getpass.getuser()}/", "10" * 16]
    assert [word for word in private if word in text] == []
    assert "never a real driver" in project(*measure).out


def test_a_node_without_a_device_fails_and_a_users_file_is_not_replaced(project):
    project.env["OCL_ICD_VENDORS"] = str(project.folder)
    done = project("selftest")
    assert (done.code, "a device is listed" in done.out) == (1, True)
    project.write("notes.json", "{}")
    assert project("selftest", "-o", "notes.json").code == 2


def test_it_goes_on_after_a_step_that_hangs_or_raises():
    (hung,) = selftest._attempt("a", lambda _: time.sleep(60), 1)
    (raised,) = selftest._attempt("b", lambda _: 1 / 0, 9)
    assert (hung.outcome, raised.outcome, "ZeroDivisionError" in raised.log) == (
        "fail",
        "fail",
        True,
    )
