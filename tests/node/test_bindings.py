"""What the backends assume, held against the real headers and compilers."""

import ctypes
import re
import subprocess
import sys

import pytest

from perfgate.node.backends import command_buffers, nvrtc
from perfgate.node.backends import level_zero_api as api
from perfgate.node.backends.base import BuildError
from perfgate.node.benchmarks.catalog import built_in
from perfgate.node.sources import KERNELS, SHIPPED_SALT, for_api, salted, shipped_spirv
from tests.conftest import ROOT
from tests.node.test_node import H100
from tests.support.shim import LEVEL_ZERO_HEADERS, compile_c

sys.path.insert(0, str(ROOT / "scripts"))
import build_spirv


@pytest.fixture
def header(level_zero):
    return re.sub(r"//.*", "", (LEVEL_ZERO_HEADERS / "ze_api.h").read_text())


def test_level_zero_structures_and_constants_are_the_headers(header, tmp_path):
    expected = dict(api.CONSTANTS)
    expected |= {f"ZE_RESULT_ERROR_{name}": code for code, name in api.ERRORS.items()}
    for name, structure in api.STRUCTURES.items():
        if name != "init_driver_type_desc" or name in header:  # it came with version 1.10
            expected[f"ZE_STRUCTURE_TYPE_{name.upper()}"] = structure.STYPE
            expected[f"sizeof(ze_{name}_t)"] = ctypes.sizeof(structure)
            for field, _ in structure._fields_:
                expected[f"offsetof(ze_{name}_t, {field})"] = getattr(structure, field).offset
    prints = "".join(f'printf("%zu\\n", (size_t){value});' for value in expected)
    source = tmp_path / "layout.c"
    source.write_text(
        f"#include <stdio.h>\n#include <level_zero/ze_api.h>\nint main() {{{prints}}}"
    )
    output = subprocess.check_output([compile_c(tmp_path / "layout", source)])
    assert dict(zip(expected, map(int, output.split()), strict=True)) == expected


def test_level_zero_prototypes_are_the_headers(header):
    def letter(parameter):
        if "*" in parameter or "_handle_t" in parameter:
            return "p"
        return {"size_t": "z", "uint64_t": "q"}.get(parameter.split()[0], "u")

    declared = dict(re.findall(r"(?m)^(ze\w+)\(([^)]*)\);", header))
    assert api.FUNCTIONS.keys() - declared.keys() <= {"zeInitDrivers"}
    for name in api.FUNCTIONS.keys() & declared.keys():
        assert api.FUNCTIONS[name] == "".join(map(letter, declared[name].split(","))), name


def test_the_prototypes_of_command_buffers_are_the_headers(pocl):
    header = (pocl / "include/CL/cl_ext.h").read_text()
    for name, letters in command_buffers.FUNCTIONS.items():
        parameters = re.search(rf"(?m)^{name}\(([^)]*)\)", header)[1].split(",")
        assert letters == "".join("u" if re.match(r"\s*cl_uint ", p) else "p" for p in parameters)


def test_the_shipped_spirv_is_that_of_todays_kernels():
    """If not, run scripts/build_spirv.py."""
    assert set(KERNELS.glob("spirv/*")) == build_spirv.wanted()


def test_a_salt_changes_one_word_of_the_spirv():
    source = (KERNELS / "build.cl").read_text()
    shipped, own = (shipped_spirv(salted(source, salt), "") for salt in (SHIPPED_SALT, 2**30 + 1))
    assert sum(a != b for a, b in zip(shipped, own, strict=True)) == 4


@pytest.mark.parametrize("architecture", [80, 90, 100])
@pytest.mark.slow
def test_every_kernel_compiles_with_the_real_nvrtc(architecture):
    nvrtc.load()
    of_cuda = [for_api(benchmark, "cuda") for benchmark in built_in(H100) if benchmark.source]
    kernels = {(b.source, b.options, b.params.get("kernel")) for b in of_cuda}
    # Only an OpenCL compiler is asked for other precisions.
    files = {*KERNELS.glob("*.cl"), *KERNELS.glob("*.cu")} - {KERNELS / "precision.cl"}
    files -= {path.with_suffix(".cl") for path in files if path.suffix == ".cu"}
    assert {source for source, *_ in kernels} == {path.read_text() for path in files}
    for source, options, name in kernels:
        ptx = nvrtc.compiled(salted(source, 1), options, architecture)
        assert f".entry {name or 'salted'}(".encode() in ptx
        assert f".target sm_{architecture}".encode() in ptx


def test_a_device_newer_than_nvrtc_gets_ptx_and_cuda_source_stays_as_it_is():
    source = 'extern "C" __global__ void own(float *local) { local[threadIdx.x] = 1; }'
    assert b".entry own" in nvrtc.compiled(source, "-cl-mad-enable", 990)


def test_an_nvrtc_error_names_the_line_of_the_users_source():
    with pytest.raises(BuildError) as raised:
        nvrtc.compiled("kernel void k(global float *a) {\n  a[0] = missing;\n}", "", 90)
    assert re.search(r'\(2\): error: identifier "missing"', raised.value.log)
