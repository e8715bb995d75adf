"""The README's commands on stand-in nodes, and nodes that are between two drivers."""

from types import SimpleNamespace

import pytest

from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, R550, R580, ROCM_6, ROCM_7

pytestmark = pytest.mark.driver
ONLY = ("-k", "alloc.cycle-1m")


def accept(project, backend, more="", only=ONLY):
    project.write(
        "matrix.yaml",
        f"version: 1\nstacks: {{installed: {{backend: {backend}}}}}\n"
        "skus: {gpu: {device: {type: gpu}, baseline: stored, candidate: installed}}\n" + more,
    )
    done = project("baseline", "accept", "--runs", 1, "--rounds", 2, *only)
    assert done.code == 0, done.err
    return " ".join(done.out.split())


def left_to_do(project):
    done = project("gate", "--json", *ONLY)
    assert (done.code, {fault["code"] for fault in done.faults}) == (4, {"upgrade-unfinished"})
    return done.faults[0]["message"]


@pytest.mark.parametrize("backend", ["cuda", "opencl"])
def test_nvidia_keeps_no_copy_and_is_broken_until_its_upgrade_has_ended(project, on_node, backend):
    node = on_node(H100, R550, cards=1)
    assert "the stored numbers will decide" in accept(project, backend)
    assert not list(project.folder.glob("**/perfgate-driver.json"))
    node.install(R580)
    node.set(MODULE=R550.version)
    node.write("sys/module/nvidia/version", R550.version)
    assert "580.65.06 does not fit the loaded module, 550.54.14" in left_to_do(project)
    if backend == "cuda":
        node.install(R580)
        node.set(FABRIC=2)
        assert "the fabric manager of 580.65.06" in left_to_do(project)
        node.set(FABRIC=3, MISMATCH=1)
        assert "NVML finds a version mismatch" in left_to_do(project)


@pytest.mark.parametrize(("hardware", "driver"), [(MI300X, ROCM_6), (B70, NEO_NAMED)])
def test_a_module_that_waits_for_a_reboot_is_broken(project, on_node, hardware, driver):
    on_node(hardware, driver, cards=1)
    assert "the gate will duel" in accept(project, "opencl")
    project.write("bin/modinfo", "#!/bin/sh\necho FEDCBA\n")
    (project.folder / "bin/modinfo").chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    assert "and FEDCBA is installed: reboot" in left_to_do(project)


def rename_host(project, node, name):
    launcher = ["unshare", "-ru", "sh", "-c", f'hostname {name} && exec "$@"', "sh"]
    project.node = SimpleNamespace(launcher=[*launcher, *node.launcher])


def test_a_container_with_a_new_name_and_other_addresses_meets_its_own_baselines(project, on_node):
    node = on_node(H100, R550, cards=2, container=True)
    accept(project, "cuda")
    node.install(R580)
    node.set(PCI=",".join(reversed(node.addresses)))
    rename_host(project, node, "pod-2")
    done = project("gate", "--json", "--expect-change", "--budget", "1s", *ONLY)
    assert {metric["node"] for metric in done.verdict["metrics"]} == {"pod-2"}
    assert (done.faults, {"other-card", "confounder"} & done.notes.keys()) == ([], set())


def test_a_kept_driver_with_a_waived_fault_duels_with_one_that_mends_it(project, on_node):
    node = on_node(MI300X, ROCM_6.having(FAULT_KERNEL="stream", WRONG=1), cards=1)
    waiver = "{benchmark: kernel.stream-int, fault: wrong-result, expires: 2099-01-01, reason: old}"
    both = (*ONLY, "-k", "kernel.stream-int")
    assert "the gate will duel" in accept(project, "opencl", f"waivers: [{waiver}]", both)
    for driver, note in ((None, "waived"), (ROCM_7, "fault-mended")):
        if driver:
            node.install(driver)
        done = project("gate", "--json", "--budget", "2s", *both)
        assert (done.verdict["method"], note in done.notes) == ("sequential", True), done.out
        assert {fault["code"] for fault in done.faults} <= {"too-few-rounds"}
