"""The README's commands on stand-in nodes, and nodes that are between two drivers."""

import pytest

from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, R550, R580, ROCM_6

pytestmark = pytest.mark.driver
ONLY = ("-k", "alloc.cycle-1m")


def accept(project, backend):
    project.write(
        "matrix.yaml",
        f"version: 1\nstacks: {{installed: {{backend: {backend}}}}}\n"
        "skus: {gpu: {device: {type: gpu}, baseline: stored, candidate: installed}}\n",
    )
    done = project("baseline", "accept", "--runs", 1, "--rounds", 2, *ONLY)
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
