"""The binding and the reader of SPIR-V, held against the real header and compiler."""

import ctypes
import re
import subprocess

import pytest

from perfgate.node.backends.base import BuildError
from perfgate.node.backends.shaders import compiled, needs_compiler, spirv_of
from perfgate.node.backends.spirv import group_counts, interface_of
from perfgate.node.backends.vulkan import api, features
from perfgate.node.benchmarks.catalog import built_in
from perfgate.node.benchmarks.sizes import Sizes
from perfgate.node.probes.memory import Room
from perfgate.node.sources import kernel_source, salted
from tests.node.test_node import H100
from tests.support.shim import compile_c

HEAD = "#version 450\n"


@pytest.fixture
def header(sdk):
    return (sdk / "include/vulkan/vulkan_core.h").read_text()


def test_structures_and_constants_are_the_headers(sdk, tmp_path):
    constants = {k: v for k, v in vars(api).items() if k.isupper() and isinstance(v, int)}
    expected = {f"VK_{name}": value for name, value in constants.items()}
    expected |= {f"-VK_ERROR_{name}": -code for code, name in api.ERRORS.items()}
    for name, kind in api.STRUCTURES.items():
        expected[f"sizeof(Vk{name})"] = ctypes.sizeof(kind)
        if kind.STYPE is not None:
            words = re.sub(r"(?<=[a-z\d])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
            expected[f"VK_STRUCTURE_TYPE_{words.upper()}"] = kind.STYPE
        for field in (field for field, _ in kind._fields_ if field[0] != "_"):
            is_nested = kind is features.STRUCTURES["VK_VERSION_1_0"] and field not in "sType pNext"
            member = f"features.{field}" if is_nested else field
            expected[f"offsetof(Vk{name}, {member})"] = getattr(kind, field).offset
    prints = "".join(f'printf("%zu\\n", (size_t)({value}));' for value in expected)
    source = tmp_path / "layout.c"
    source.write_text(f"#include <stdio.h>\n#include <vulkan/vulkan.h>\nint main() {{{prints}}}")
    output = subprocess.check_output([compile_c(tmp_path / "layout", source, f"-I{sdk}/include")])
    assert dict(zip(expected, map(int, output.split()), strict=True)) == expected


def test_prototypes_are_the_headers(header):
    handles = set(re.findall(r"_HANDLE\((Vk\w+)\)", header))

    def letter(parameter):
        kind = parameter.split()[0]
        if "*" in parameter or kind in handles:
            return "p"
        return {"size_t": "z", "uint64_t": "q", "VkDeviceSize": "q"}.get(kind, "u")

    for name, letters in api.FUNCTIONS.items():
        result, parameters = re.search(rf"(\w+) VKAPI_CALL {name}\((.*?)\)", header, re.S).groups()
        found = "".join(map(letter, parameters.split(",")))
        assert found + "!" * (result == "VkResult") == letters, name


def test_every_built_in_kernel_fits_what_each_vulkan_gpu_must_allow():
    for group in (128, 1024):
        least = {"maxComputeWorkGroupCount.x": 65535, "maxStorageBufferRange": 2**27}
        limits = H100.limits | least | {"max_work_group_size": group}
        device = H100.__class__(**vars(H100) | {"limits": limits, "compute_units": 64})
        assert Sizes(device, Room(2**36, 2**36)).largest == 2**27
        launched = [b for b in built_in(device) if "global" in b.params and "vulkan" in b.sources]
        assert launched
        for benchmark in launched:
            shader, params, name = benchmark.sources["vulkan"], benchmark.params, benchmark.name
            assert not needs_compiler(shader, benchmark.options), name
            (entry,) = interface_of(spirv_of(shader, benchmark.options)).entries.values()
            size = entry.group_size(params["global"], params.get("local"), group)
            assert size[0] * size[1] <= group, name
            assert max(group_counts(params["global"], size)) <= 65535, name


def test_a_salt_changes_the_constant_and_the_header_alone():
    shader = kernel_source("build", "vulkan")
    first, second = (spirv_of(salted(shader, n), "") for n in (2**30, 2**30 + 1))
    assert sum(a != b for a, b in zip(first, second, strict=True)) == 2


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
def test_bindings_constants_and_the_work_group_are_read(sdk, target):
    shader = """layout(local_size_x_id = 7, local_size_y = 4) in;
        layout(binding = 3) buffer Out { float b[]; };
        layout(binding = 1) uniform In { vec4 a; };
        layout(push_constant) uniform P { int n; uvec2 size; double d; float w[2]; };
        void main() { b[0] = a.x + n + size.y + float(d) + w[1]; }"""
    found = interface_of(compiled(HEAD + shader, f"--target-env {target}", sdk / "bin"))
    assert list(found.bindings.items()) == [(1, True), (3, False)]
    kinds = "int32", "uint32", "uint32", "float64", "float32", "float32"
    assert found.constants == list(zip((0, 8, 12, 16, 24, 28), kinds, strict=True))
    assert (found.constant_bytes, found.features) == (32, {"shaderFloat64"})
    entry = found.entries["main"]
    assert (entry.open_axes, entry.group_size([96, 8], None, 256)) == ({0: 7}, (16, 4, 1))
    with pytest.raises(BuildError, match=r"`local` is \[8, 8\], and the shader fixes"):
        entry.group_size([96, 8], [8, 8], 256)


@pytest.mark.parametrize(
    ("declaration", "said"),
    [
        ("layout(binding = 0, r32f) uniform image2D a;", "binding 0 is not a single buffer"),
        ("layout(set = 1, binding = 2) buffer B { int a; };", "binding 2 is not a single buffer"),
        ("layout(push_constant) uniform P { mat2 a; };", "neither a number nor"),
        ("oops", "does not compile"),
    ],
)
def test_what_a_dispatch_cannot_be_given_is_refused(sdk, declaration, said):
    with pytest.raises(BuildError, match=said):
        interface_of(compiled(f"{HEAD}{declaration}\nvoid main() {{}}", "-D A=1", sdk / "bin"))


def test_a_module_that_is_cut_short_is_refused():
    whole = spirv_of(kernel_source("reflect", "vulkan"), "")
    for length in range(0, len(whole), 2):
        with pytest.raises(BuildError):
            interface_of(whole[:length])
