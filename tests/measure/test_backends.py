"""SYCL on Intel's real runtime; Level Zero and CUDA on real loaders over stand-in drivers."""

import re
import shutil
import sys

import pytest

import perfgate
from tests.conftest import LENIENT, ROOT, on_x86
from tests.support.shim import compile_c

pytestmark = pytest.mark.driver
GPU = {"device": {"type": "gpu"}}
SMALL = {"capacity": 2**27}  # The buffers of a stand-in's benchmarks shrink with its memory.
SYCL = {
    "conda": [],
    "backend": "sycl",
    "pip": ["dpctl==0.22.1", "intel-sycl-rt==2026.1.1", "intel-opencl-rt==2026.1.1"],
}
EACH_PATH = ["transfer.*", "alloc.cycle-1m", "memory.copy*", "memory.mirror", "memory.leak-context"]


def measured(project, *globs, expect=0):
    """The trial checks every output."""
    globs = [word for glob in globs for word in ("-k", glob)]
    full = ["--suite", "full"] * bool(globs)
    done = project("run", "--stack", "new", "--budget", "0.1s", "-o", "run.json", *globs, *full)
    assert done.code == expect, done.out + done.err
    return perfgate.load(project.folder / "run.json").measurements, done.out


@on_x86
@pytest.mark.parametrize("own", [{}, {"allocation": "shared", "spirv": True}], ids=str)
def test_sycl_runs_every_kernel_from_source_and_from_spirv(project, own):
    globs = ["launch.*", "kernel.*", "build.*", "memory.leak-build", "call.pointer", "call.event"]
    project.matrix(candidate=SYCL | own, sku={"requires": ["cl_khr_fp64"]})
    (one,), said = measured(project, *globs, *EACH_PATH)
    assert len(one.results) == 39
    assert all(result.series for result in one.results)
    assert "no program binaries, which leaves out build.binary" in said
    roles = {lib.name.partition(".so")[0]: lib.role for lib in one.fingerprint.libraries}
    assert (roles["libsycl"], roles["libintelocl"]) == ("runtime", "driver")


@on_x86
def test_sycl_runs_a_kernel_and_each_path_on_host_memory(project):
    project.matrix(candidate=SYCL | {"allocation": "host"})
    (one,), _ = measured(project, "kernel.stream-int", "call.pointer", *EACH_PATH)
    assert len(one.results) > len(EACH_PATH) and all(result.series for result in one.results)


@on_x86
def test_one_allocator_against_another(project):
    project.matrix(SYCL | {"backend": "opencl"}, SYCL | {"allocation": "shared"}, policy=LENIENT)
    done = project.gate("alloc.cycle-1m")
    assert (done.code, done.faults) == (0, [])
    assert (
        done.notes["other-allocator"] == "sycl shared memory is compared with opencl device memory"
    )


@pytest.mark.parametrize("allocation", ["device", "shared", "host"])
def test_level_zero_finds_the_gpus_behind_a_cpu_and_a_broken_device(
    project, level_zero, allocation
):
    project.matrix(candidate=level_zero("cxgg", **SMALL) | {"allocation": allocation}, sku=GPU)
    cards, said = measured(project, *EACH_PATH)
    assert [card.target.device for card in cards] == ["000f:05:00.0", "000f:06:00.0"]
    assert cards[0].fingerprint.device.driver == "1.3.29735"
    assert "never a real driver" in said
    assert "memory.copy goes to the next device, directly" in said
    assert "no reading of device or drm memory" in said


@on_x86
def test_level_zero_through_a_pinned_loader_that_has_zeinitdrivers(project, level_zero):
    project.matrix(candidate=level_zero() | {"conda": ["level-zero>=1.20"]}, sku=GPU)
    (card,), _ = measured(project, "transfer.to-host")
    (loader,) = (lib for lib in card.fingerprint.libraries if lib.role == "loader")
    assert "/stacks/" in loader.path


@pytest.mark.parametrize("backend", ["level_zero", "cuda"])
def test_a_copy_to_an_integrated_gpu_is_staged(project, request, backend):
    project.matrix(candidate=request.getfixturevalue(backend)("gi", **SMALL), sku=GPU)
    assert "staged through the host, for want of peer access" in measured(project, "memory.copy")[1]


def test_a_suite_loses_its_kernels_on_level_zero_but_asking_for_one_is_broken(project, level_zero):
    project.matrix(level_zero(), level_zero(), GPU)
    assert "level_zero runs no kernels, which leaves out launch.empty" in measured(project)[1]
    done = project.gate("kernel.fma", "transfer.to-host")
    assert (done.code, {finding["code"] for finding in done.faults}) == (4, {"not-supported"})


@pytest.mark.parametrize("allocation", ["device", "shared", "host"])
def test_cuda_runs_the_suites(project, cuda, allocation):
    project.matrix(candidate=cuda("gg", **SMALL) | {"allocation": allocation}, sku=GPU)
    cards, said = measured(
        project, "launch.empty", "kernel.stream-int", "kernel.matmul", *EACH_PATH
    )
    assert [card.target.device for card in cards] == ["000f:03:00.0", "000f:04:00.0"]
    assert cards[0].fingerprint.device.driver == "580.1.2"
    assert all(result.series for result in cards[0].results)
    assert "never a real driver" in said
    assert "memory.copy goes to the next device, directly" in said


def test_cuda_checks_a_kernels_arguments_before_it_launches(project, cuda):
    (project.folder / "k.cl").write_text("kernel void stream(global float *a) {}")
    own = {"source": "k.cl", "kernel": "stream", "global": 8, "args": [{"int32": 1}]}
    project.matrix(candidate=cuda(), sku=GPU, benchmarks={"own": own})
    assert "argument 1 is not of the type" in measured(project, "own", expect=4)[1]


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        ({"backend": "sycl"}, "add dpctl to the stack's `pip`"),
        ({"allocation": "shared"}, "the opencl backend has no shared memory"),
        ({"backend": "cuda", "env": {"CUDA_VISIBLE_DEVICES": ""}}, "driver does not start"),
    ],
)
def test_a_missing_library_is_a_clear_message(project, stack, said):
    project.matrix(candidate=stack)
    assert said in measured(project, "transfer.to-host", expect=4)[1]


def test_a_backend_that_finds_no_device_falls_back_only_when_allowed(project, cuda):
    lost = cuda("x") | {"conda": ["pocl-cpu=7.1"]}
    project.matrix(candidate=lost)
    assert [f["code"] for f in project.gate("transfer.to-host").faults] == ["device-missing"]

    project.matrix(candidate=lost | {"fallback": "opencl"})
    done = project.gate("transfer.to-host")
    assert (done.code, [f["code"] for f in done.faults]) == (4, ["stack-unused", "fell-back"])
    assert set(done.outcomes("transfer.to-host").values()) == {"broken"}

    project.matrix(*[lost | {"fallback": "opencl"}] * 2, policy=LENIENT)
    done = project.gate("transfer.to-host")
    assert done.code == 0
    assert "fell back from cuda to opencl" in done.notes["fell-back"]


def test_the_example_declaration_sets_up_and_proves_a_vendors_driver(project):
    shutil.copytree(ROOT / "examples/plugin", project.folder / "acme")
    source = project.folder / "empty.c"
    source.write_text("int nothing;")
    own = compile_c(project.folder / "libacme.so.1", source, "-shared", "-fPIC")
    other = compile_c(project.folder / "libacme.so.2", source, "-shared", "-fPIC")
    load = [sys.executable, "-ISc", "import ctypes, os; ctypes.CDLL(os.environ['ACME_DRIVER'])"]
    benchmarks = {"right": {"command": load}}
    benchmarks["other"] = {"command": ["env", f"ACME_DRIVER={other}", *load]}
    stack = {"conda": [], "pip": ["./acme"], "backend": "acme", "icd": own}
    skus = {"app": {"candidate": "new", "suites": []}}
    project.matrix(candidate=stack, skus=skus, benchmarks=benchmarks)
    (one,), _ = measured(project, expect=4)
    assert [(fault.benchmark, fault.code) for fault in one.faults] == [("other", "pin-mismatch")]


def test_the_example_vendor_package_adds_a_backend_and_a_probe(project):
    shutil.copytree(ROOT / "examples/plugin", project.folder / "acme")
    manifest = (project.folder / "acme/pyproject.toml").read_text()
    project.write("acme/pyproject.toml", re.sub(r".*perfgate\.apis.*\n", "", manifest))
    stack = {"conda": [], "pip": ["./acme"], "backend": "acme"}
    project.matrix(candidate=stack, sku={"device": {"vendor": "acme"}})
    (one,), _ = measured(project, "transfer.to-host", "memory.mirror")
    assert one.results[1].series["device_acme_slope"].values == pytest.approx(1)

    project.matrix(candidate={"backend": "opncl"})
    done = project("gate")
    assert (done.code, "Did you mean 'opencl'?" in done.err) == (2, True)
