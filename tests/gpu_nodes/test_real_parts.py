"""The parts of real GPU stacks that run without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.node.backends import nvrtc
from perfgate.node.benchmarks.catalog import built_in
from perfgate.node.sources import for_api, salted
from perfgate.progress import Progress
from tests.conftest import ROOT, installed, on_x86, require
from tests.node.test_node import H100

pytestmark = pytest.mark.driver
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
CHECK_KERNELS = """
import sys, tempfile
from dataclasses import replace
from pathlib import Path
from perfgate.node.backends.opencl import OpenCL, Options
from perfgate.node.benchmarks.catalog import built_in
from perfgate.node.benchmarks.workload import Programs, Rig
from perfgate.node.benchmarks.workload import workload_named

backend = OpenCL(Options())
context, (device,) = backend.open(0), backend.devices()
# The shapes are a GPU's, with groups of 256. The memory bounds how many groups there are.
gpu = replace(device, type="gpu", compute_units=1, limits={"global_mem_size": int(sys.argv[1])})
rig = Rig(backend, 0, None, gpu, context, Programs(context, Path.cwd()), [], 0)
for one in built_in(gpu):
    if one.name.startswith("kernel.") and "opencl" in one.sources:
        workload_named(one.workload)(rig, one).check()
        print(one.name)
"""


def test_oclgrind_finds_no_race_or_overrun_in_any_kernel(tmp_path):
    require(OCLGRIND.exists(), "oclgrind")
    env = os.environ | {"OCL_ICD_VENDORS": str(OCLGRIND), "PYOPENCL_NO_CACHE": "1"}
    env |= {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": "log"}
    argv = [sys.executable, "-c", CHECK_KERNELS, os.environ.get("OCLGRIND_MEMORY", str(2**20))]
    done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (len(done.stdout.split()), done.returncode) == (16, 0), done.stderr
    assert not re.search("race|Invalid|Uninitialized", (tmp_path / "log").read_text())


def test_level_zeros_validation_layer_accepts_every_call(project, level_zero):
    stack = level_zero("gg")
    layers = ("VALIDATION_LAYER", "PARAMETER_VALIDATION", "HANDLE_LIFETIME")
    stack["env"] |= {f"ZE_ENABLE_{name}": "1" for name in layers}
    project.matrix(candidate=stack, sku={"device": {"type": "gpu"}, "suites": ["full"]})
    only = ["-k", "memory.copy*", "-k", "memory.leak-context", "-k", "transfer.to-host-pinned"]
    only += ["-k", "graph.replay", "-k", "call.*", "-k", "memory.leak-exported"]
    done = project("run", "--stack", "new", "--budget", "0.01s", "-o", "run.json", *only)
    assert done.code == 0, done.out
    assert "libze_validation_layer" in (project.folder / "run.json").read_text()


@on_x86
def test_the_ptx_compiler_of_driver_550_takes_every_kernel(tmp_path):
    """Its ptxas is the same compiler as the driver's, which cannot be called without a GPU."""
    nvrtc.load()
    with cache.use(Stack("ptxas", pip=("nvidia-cuda-nvcc-cu12==12.4.131",)), Progress()) as tools:
        ptxas = [next(tools.prefix.rglob("ptxas")), "-arch=sm_90", "k.ptx"]

        def compiles(ptx):
            (tmp_path / "k.ptx").write_bytes(ptx.rstrip(b"\0"))
            return subprocess.run(ptxas, cwd=tmp_path, capture_output=True).returncode == 0

        of_cuda = [for_api(benchmark, "cuda") for benchmark in built_in(H100)]
        for source, options in {(b.source, b.options) for b in of_cuda if b.source}:
            ptx = nvrtc.compiled(salted(source, 1), options, 90)
            assert compiles(nvrtc.for_driver(ptx, 12040)), source
        assert not compiles(ptx)


UNRESOLVED = """
import ctypes, sys
from cuda.bindings import driver
library = ctypes.CDLL("libcuda.so.1")
assert library.cuCtxCreate_v2 and library.cuEventElapsedTime
assert library.cuPointerGetAttributes and library.cuEventQuery and library.cuStreamQuery
assert driver.cuDriverGetVersion()[1] == 12090
try:
    from cuda.bindings._internal.driver import _inspect_function_pointers
except ImportError:
    from cuda.bindings._bindings.cydriver import _inspect_function_pointers
found = _inspect_function_pointers()
for name in sys.argv[1:]:
    if not any(at for key, at in found.items() if key[2:].partition("_")[0] == name):
        print(name)
"""


@on_x86
def test_nvidias_own_driver_575_has_each_function_that_the_backend_needs(project):
    source = (ROOT / "perfgate/node/backends/cuda.py").read_text()
    source = source.replace("cuGraphInstantiate", "cuGraphInstantiateWithFlags")  # As cuda.h does.
    names = set(re.findall(r"cu\.(cu[A-Z]\w+)", source))
    with installed("cuda-compat=12.9.1") as stack:
        env = os.environ | {"LD_LIBRARY_PATH": str(stack.prefix / "cuda-compat")}
        lacking = subprocess.check_output([sys.executable, "-c", UNRESOLVED, *names], env=env)
    # Driver 550 serves CUDA 12.4. The backend calls older versions of these two by itself, and
    # the bindings have another name for the second cuCtxSynchronize.
    assert set(lacking.split()) <= {b"cuCtxCreate", b"cuEventElapsedTime"}
    header = next(Path(sys.prefix).rglob("cudaTypedefs.h")).read_text()
    versions = re.findall(r"\*PFN_(\w+?)_v(\d+)\)", header)
    later = {name for name, version in versions if name in names and int(version) > 12040}
    assert later == {"cuCtxCreate", "cuEventElapsedTime", "cuCtxSynchronize"}
    project.matrix(candidate={"backend": "cuda", "conda": ["cuda-compat=12.9.1"]})
    done = project("run", "--stack", "new", "-k", "launch.empty", "-o", "run.json")
    assert (done.code, "CUDA_ERROR_NO_DEVICE" in done.out) == (4, True), done.out
