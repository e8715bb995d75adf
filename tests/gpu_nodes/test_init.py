"""What `init` and `doctor` make of whole stand-in nodes."""

import shutil
import site
import subprocess
import sys

import pytest

from perfgate.matrix.load import load_plan
from tests.conftest import ROOT
from tests.support.nodes import B70, H100, MI300X, NEO_UNNAMED, R550, R580, ROCM_6

pytestmark = pytest.mark.driver


def written(project):
    plan = load_plan(project.folder / "matrix.yaml")
    stacks = (plan.stack(name) for sku in plan.skus.values() for name in sku.candidates)
    selectors = {str(sku.device) for sku in plan.skus.values()}
    return sorted((stack.backend, stack.icd or "") for stack in stacks), selectors


@pytest.mark.parametrize(
    ("hardware", "driver", "container", "stacks"),
    [
        (H100, R550, True, [("cuda", ""), ("opencl", "libnvidia-opencl.so.1")]),
        (MI300X, ROCM_6, True, [("opencl", "/opt/rocm/lib/libamdocl64.so")]),
        (B70, NEO_UNNAMED, False, [("level_zero", ""), ("opencl", "")]),
    ],
)
def test_init_writes_a_sku_for_each_api_and_the_doctor_agrees(
    project, on_node, hardware, driver, container, stacks
):
    on_node(hardware, driver, cards=2, container=container)
    assert project("init").code == 0
    assert written(project) == (stacks, {"type: gpu, pci_id: {}:{}".format(*hardware.ids)})
    done = project("doctor", "--verbose")
    assert done.code == 0, done.out
    assert all(f"{address}: a kernel builds" in done.out for address in hardware.addresses[:2])


def test_init_writes_no_cpu_gate_beside_a_gpu_that_no_driver_lists(project, on_node, pocl):
    node = on_node(H100, R580)
    node.set(MODULE="550.54.14")
    shutil.copy(pocl / "etc/OpenCL/vendors/pocl.icd", node.root / "etc/OpenCL/vendors")
    done = project("init")
    assert (done.code, "SYSTEM_DRIVER_MISMATCH" in done.err) == (2, True), done.err
    assert not (project.folder / "matrix.yaml").exists()


def test_init_writes_nothing_after_a_worker_failed_to_start(project):
    project.write("site-packages/pyopencl.py", "raise ImportError('it is damaged')")
    project.env["PYTHONPATH"] = str(project.folder / "site-packages")
    done = project("init")
    assert (done.code, "it is damaged" in done.err) == (2, True), done.err
    assert not (project.folder / "matrix.yaml").exists()


def test_workers_find_packages_that_are_only_on_pythonpath(project, pocl):
    (project.folder / "packages").symlink_to(site.getsitepackages()[0])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "bare"])
    env = project.env | {"PYTHONPATH": f"{ROOT}:packages"}
    env["OCL_ICD_VENDORS"] = str(pocl / "etc/OpenCL/vendors")
    argv = ["bare/bin/python", "-m", "perfgate", "init"]
    done = subprocess.run(argv, cwd=project.folder, env=env, capture_output=True, text=True)
    assert "(cpu) through opencl" in done.stdout, done.stderr


def test_the_doctor_the_probe_and_the_gate_see_one_environment(project, on_node, duel):
    on_node(H100, R580, cards=1, START_US=1_500_000)
    duel("cuda")
    project.env["STAND_IN"] = "x"  # It would break the driver, but no worker inherits it.
    assert (project("doctor").code, project("doctor", "--probe").code) == (0, 0)
    project.env["CUDA_VISIBLE_DEVICES"] = "-1"
    assert (project("doctor").code, project("doctor", "--probe").code) == (1, 1)


def test_the_doctor_reads_health_and_the_kernel_log(project, on_node):
    node = on_node(H100, R580, cards=4, FIELD230_0=1, REMAP_FAILED_1=1, LOST_2=1, FIELD82_3=94)
    node.set(RETIREMENT_PENDING_3=1, FIELD162_3=2)
    lines = [f"4,1,1,-;NVRM: Xid (PCI:0000:5d:00): {xid}, pid=1\n" for xid in (45, 31)]
    node.write("dev/stand-in/kmsg", "".join(lines))
    checks = project("doctor", "--json").verdict["checks"]
    wrong = {
        (check["saw"][5:7], check["topic"], check["health"])
        for check in checks
        if check["health"] in ("warn", "fail") and check["saw"].startswith("0000:")
    }
    assert wrong == {
        ("18", "recovery", "fail"),
        ("2a", "memory repair", "fail"),
        ("3a", "GPU", "fail"),
        ("5d", "memory temperature", "warn"),
        ("5d", "memory repair", "warn"),
        ("5d", "NVLink", "warn"),
        ("5d", "kernel log", "warn"),
    }
    assert "0000:5d:00.0: Xid 31 (1 time)" in [check["saw"] for check in checks]
