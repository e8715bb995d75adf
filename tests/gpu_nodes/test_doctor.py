"""The doctor and the probe fail for a card that is missing or sick, unless it is another job's."""

import fcntl
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from perfgate.doctor.probe import _open
from perfgate.measure.process import WorkerFault
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Fault
from perfgate.model.target import Target
from perfgate.node.benchmarks.catalog import ANY_DEVICE
from perfgate.store.baselines import write_baselines
from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, R550, R580, ROCM_6

pytestmark = pytest.mark.driver


def probed(project, *args):
    done = project("doctor", "--probe", *args)
    (line,) = done.out.splitlines()
    assert (done.code, line.partition(":")[0]) in [(0, "ok"), (1, "fail")]
    return line


def test_the_probe_counts_eight_cards_without_a_matrix(project, on_node):
    node = on_node(H100, R580)
    assert probed(project, "--cards", "8") == (
        "ok: 8 x NVIDIA H100 80GB HBM3, driver 580.65.06; health checked; a kernel ran right on 8"
    )
    assert len(node.starts()) == 1
    node.set(HELD="0123567")
    assert "lists 7: it lacks 0000:9a:00.0" in probed(project)
    project.env["CUDA_VISIBLE_DEVICES"] = "2,3"
    assert probed(project, "--cards", "8").startswith("ok: 2 x")
    shutil.rmtree(node.root / "sys/bus/pci/devices/0000:9a:00.0")
    assert "the node has 7 cards, and should have 8" in probed(project, "--cards", "8")
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1,2,3,4,5,6,7"
    assert "7 devices, and 8 were granted" in probed(project)
    del project.env["CUDA_VISIBLE_DEVICES"]
    assert "fail: devices: 0000:9a:00.0 fell off the bus" in probed(project)


def test_the_probe_misses_a_card_that_never_came_up(project, on_node, duel):
    node = on_node(H100, R580, cards=2)
    node.set(HELD="0")
    card = node.root / "sys/bus/pci/devices" / H100.addresses[1]
    shutil.rmtree(node.root / "proc/driver/nvidia/gpus" / card.name)
    (card / "driver").unlink()
    assert f"no kernel module has taken {card.name}" in probed(project)
    shutil.rmtree(card)
    duel("cuda", sku={"baseline": "stored"})
    stored = Baseline(Target("gpu", "an-earlier-container", card.name), None, None, (), devices=2)
    write_baselines(project.folder / "baselines", [stored])
    assert "1 device, and the stored baseline had 2" in probed(project)


def test_the_probe_names_the_card_that_errs_or_hangs_or_is_sick(project, on_node):
    node = on_node(H100, R580, cards=3, FAULT_KERNEL="salted", FAULT_CARD=1, WRONG=1)
    assert probed(project).startswith("fail: kernel: 0000:2a:00.0: ")
    node.set(HANGS=1)
    assert "fail: kernel: 0000:2a:00.0: no answer within 8 s" in probed(project)
    node.set(FAULT_KERNEL="", UNCORRECTED_2=1, LOST_0=1)
    checks = project("doctor", "--probe", "--json").verdict["checks"]
    failures = [
        (check["topic"], check["saw"][:12]) for check in checks if check["health"] == "fail"
    ]
    assert failures == [("GPU", "0000:18:00.0"), ("ECC", "0000:3a:00.0")]
    project.env["CUDA_VISIBLE_DEVICES"] = "1"
    node.set(CORRECTED_1=3)
    assert "ran right on 1; warning: ECC: 0000:2a:00.0" in probed(project)
    node.set(FABRIC=2)
    assert "fail: devices: NVIDIA's fabric is not ready" in probed(project)


def test_the_probe_opens_no_card_that_a_job_is_on_and_still_checks_the_pin(project, on_node, duel):
    node = on_node(H100, R580, cards=2, EXCLUSIVE=1, USED_0=2**28)
    with (node.root / "dev/stand-in/context-0").open("w") as context:
        fcntl.flock(context, fcntl.LOCK_EX)
        assert probed(project).endswith("ran right on 1; in use and left alone: 0000:18:00.0")
        node.set(USED_0=0)
        assert "fail: kernel: 0000:18:00.0" in probed(project)
    node.set(USED=2**35, USED_0=2**35)
    stacks = {"new": {"backend": "cuda", "expect": {"driver": "550.*"}}, "old": {}}
    duel(top={"stacks": stacks})
    assert "fail: pin: expected driver 550.*" in probed(project)


def test_the_probe_does_not_take_its_own_half_opened_context_for_a_job():
    worker = Mock(timeout=1, start_up=0, devices=lambda: [replace(ANY_DEVICE, pci="0000:18:00.0")])
    worker.process.ask.side_effect = WorkerFault(Fault(Code.DRIVER_ERROR, "an ECC error"))
    reader = Mock(read=lambda *_, **__: {"memory_used": 0 if worker.stop.called else 2**33})
    with pytest.raises(WorkerFault, match="an ECC error"):
        _open(worker, reader, 0)


def test_without_a_matrix_a_grant_that_nothing_enforces_excuses_no_card(project, on_node):
    on_node(H100, R580, cards=3).set(HELD="02")
    project.env |= {"SLURM_GPUS_ON_NODE": "1", "NVIDIA_VISIBLE_DEVICES": "all"}
    done = project("doctor")
    assert (done.code, "it lacks 0000:2a:00.0" in done.out) == (1, True), done.out


def test_a_container_that_shows_only_its_own_cards_lacks_none(project, on_node, duel):
    node = on_node(H100, R550, cards=3, held=[1], container=True)
    for address in H100.addresses[0], H100.addresses[2]:
        (node.root / "proc/driver/nvidia/gpus" / address / "information").unlink()
    duel("cuda")
    assert project("doctor", "--probe").code == 0


def test_an_old_driver_may_show_one_mig_instance_of_two_cards(project, on_node, duel):
    on_node(H100, R550.having(NAME="NVIDIA H100 80GB HBM3 MIG 1g.10gb"), cards=2, MIG=2)
    duel("cuda")
    assert project("doctor", "--probe").code == 0


@pytest.mark.parametrize(
    ("hardware", "driver", "backend"), [(B70, NEO_NAMED, "level_zero"), (MI300X, ROCM_6, "opencl")]
)
def test_integrated_graphics_and_a_bmc_are_not_missed_and_a_card_is(
    project, on_node, duel, hardware, driver, backend
):
    node = on_node(hardware, driver, cards=2)
    displays = {"0000:00:02.0": (hardware.ids[0], "a780"), "0000:44:00.0": ("1a03", "2000")}
    for minor, (address, ids) in enumerate(displays.items(), start=140):
        files = zip(("vendor", "device", "class"), (*ids, "030000"), strict=True)
        for name, value in (*files, (f"drm/renderD{minor}/dev", "0")):
            node.write(f"sys/bus/pci/devices/{address}/{name}", f"0x{value}")
        node.write(f"dev/dri/renderD{minor}", "")
    assert "a kernel ran right on 2" in probed(project)
    duel(backend)
    assert project("doctor", "--probe").code == 0
    node.set(HELD="1")
    done = project("doctor", "--probe")
    assert (done.code, "2 cards" in done.out) == (1, True), done.out
