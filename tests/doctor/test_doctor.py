"""doctor and the diagnosis of a regression, on real drivers."""

import os
import subprocess
import sys

import pytest

import perfgate
from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.progress import Progress
from tests.conftest import HASTY, empty_cache, on_x86
from tests.support.shim import build_driver

pytestmark = pytest.mark.driver


@pytest.fixture
def node(project, pocl):
    """A node whose vendor directory names PoCL."""
    project.write("vendors/pocl.icd", f"{pocl}/lib/libpocl.so.2\n")
    project.env |= {"OCL_ICD_VENDORS": str(project.folder / "vendors")}
    empty_cache(project.folder / "cache/perfgate")
    project.env |= {"XDG_CACHE_HOME": str(project.folder / "cache")}
    return project


def first_line(project, *args):
    done = project("doctor", *args)
    assert (done.code, done.out[:4]) == (1, "fail"), done.out
    return " ".join(done.out.splitlines()[:2])


@pytest.mark.smoke
def test_a_healthy_node_has_no_failure_and_stays_as_it_was(node):
    service = (
        "import pyopencl; pyopencl.get_platforms()[0].get_devices(); print(flush=True)\nwhile 1: 0"
    )
    env = node.env | {"XDG_CACHE_HOME": str(node.folder / "its-own")}
    with subprocess.Popen(
        [sys.executable, "-c", service], env=env, stdout=subprocess.PIPE
    ) as running:
        try:
            running.stdout.readline()
            done = node("doctor", "--json", "--pid", running.pid)
        finally:
            running.kill()
    checks = {check["topic"]: check for check in done.verdict["checks"] if check["health"] == "ok"}
    assert (done.code, done.verdict["ok"]) == (0, True), done.out
    assert "OpenCL C 3.0" in checks["devices"]["saw"]
    assert "libpocl" in checks["its driver"]["saw"]
    assert {"loader", "test build", "compile cache", "pin"} < set(checks)
    assert [
        path
        for path in node.folder.glob("cache/**/*")
        if "perfgate" not in path.parts[len(node.folder.parts) :]
    ] == []


def test_a_read_only_cache_and_an_icd_that_names_a_missing_library(node):
    node.env["POCL_CACHE_DIR"] = "/proc/sys" if os.geteuid() == 0 else "/usr"
    node.write("vendors/gone.icd", "/opt/gone/libgone.so\n")
    done = node("doctor", "--json")
    cache, icd = (check["saw"] for check in done.verdict["checks"] if check["health"] == "fail")
    assert (done.code, "(POCL_CACHE_DIR) is read-only" in cache) == (1, True)
    assert "gone.icd names /opt/gone/libgone.so, which is missing" in icd


def test_an_icd_that_names_a_library_which_is_no_driver(node):
    node.write("vendors/pocl.icd", "libm.so.6\n")
    assert "libm.so.6, which is no OpenCL driver" in first_line(node)


def test_an_empty_vendor_directory(node):
    (node.folder / "vendors/pocl.icd").unlink()
    assert "vendors is empty" in first_line(node)
    assert "no platform lists a device" in first_line(node, "--probe", "--timeout", "30s")


@on_x86
def test_intels_runtime_without_libimf(node):
    with cache.use(Stack("intel", pip=("intel-opencl-rt==2026.1.1",)), Progress()) as intel:
        (node.folder / "lib").mkdir()
        for file in intel.prefix.glob("lib/*"):
            if not file.name.startswith("libimf"):
                (node.folder / "lib" / file.name).symlink_to(file)
        node.write("vendors/pocl.icd", f"{node.folder}/lib/libintelocl.so\n")
        node.env["LD_LIBRARY_PATH"] = str(node.folder / "lib")
        said = first_line(node)
    assert ("libimf.so is missing" in said, "intel-cmplr-lib-rt" in said) == (True, True), said


def test_a_cpu_where_a_gpu_is_asked_for(project):
    project.matrix(sku={"device": {"type": "gpu"}})
    assert "no gpu device; the driver offers only cpu" in first_line(project)


def test_a_driver_that_crashes_on_load(node):
    code = "#include <signal.h>\n__attribute__((constructor)) void die(void) { raise(SIGSEGV); }"
    node.write("vendors/bad.icd", f"{build_driver(node.folder / 'libbad.so', code)}\n")
    assert "libbad.so, which crashes as it is loaded" in first_line(node)


def test_over_nodes_what_they_share_is_said_once(project):
    project.matrix(
        sku={"nodes": ["one", "two"], "requires": ["cl_nope"]}, fleet={"transport": "local"}
    )
    assert "devices (one, two): SKU cpu: the device lacks cl_nope" in first_line(project)


def test_a_probe_on_the_controller_says_that_it_checks_only_this_host(project):
    project.matrix(sku={"nodes": ["elsewhere"]})
    done = project("doctor", "--probe")
    assert (done.code, "Run it on the node" in done.err) == (2, True)


def test_the_probe_answers_by_its_exit_code_and_in_python(node, fault):
    stacks = {
        "right": {"expect": {"driver": "7.1", "libraries": {"libpocl.so*": "*"}}},
        "wrong": {"expect": {"packages": {"dpkg": "0.0"}}},
        "hung": fault("hang-on-load"),
        "absent": {"conda": ["pocl-cpu=0.1"]},
    }
    node.matrix(sku={"baseline": "right", "candidate": "right"}, stacks=stacks)
    probe = ["--probe", "--sku", "cpu"]
    assert node("doctor", *probe, "--timeout", "30s").code == 0
    assert "expected package dpkg 0.0" in first_line(
        node, *probe, "--timeout", "30s", "--stack", "wrong"
    )
    assert "the driver hangs" in first_line(node, *probe, "--stack", "hung")
    found = perfgate.probe("cpu", matrix=node.folder / "matrix.yaml", stack="absent")
    assert (bool(found), "perfgate stacks install absent" in str(found)) == (False, True)


@pytest.mark.parametrize(
    ("planted", "amount", "benchmark", "cause", "evidence"),
    [
        ("slow-build", 0.2, "build.binary", "build", "median from"),
        ("slow-write", 0.005, "transfer.to-device", "transfer", "device time"),
        ("slow-submit", 0.01, "kernel.math", "submission", "device time"),
    ],
)
def test_a_planted_slowdown_gets_its_diagnosis(
    project, fault, planted, amount, benchmark, cause, evidence
):
    policy = HASTY | {"tolerance": "50%", "benchmarks": {"*": {"metrics": ["median"]}}}
    project.matrix(candidate=fault(planted, amount=amount), policy=policy)
    (diagnosis,) = project.gate(benchmark).verdict["diagnoses"]
    assert (diagnosis["cause"], evidence in diagnosis["evidence"][0]) == (cause, True), diagnosis
