"""The Vulkan backend on lavapipe and on SwiftShader."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

import perfgate
from perfgate.bundle.reproducer import reproducer
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.session import Session
from perfgate.progress import Progress
from tests.conftest import LENIENT, installed
from tests.support.shim import compile_c
from tests.vulkan.conftest import LAVAPIPE, LOADER, MESA

pytestmark = pytest.mark.driver
SCALE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Given { float given[]; };
layout(binding = 1) writeonly buffer Results { float results[]; };
layout(push_constant) uniform Scalars { float factor; };
void main() { results[gl_GlobalInvocationID.x] = factor * given[gl_GlobalInvocationID.x] + PLUS; }
"""
BUFFER = {"buffer": "float32", "count": 4096}
ARGS = [BUFFER, {"float32": 3}, BUFFER | {"fill": 0, "output": True}]
# It stands in front of the real loader, and makes each dispatch many times.
REPEATING = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
typedef void *(*Find)(void *, const char *);
static void (*real_dispatch)(void *, uint32_t, uint32_t, uint32_t);
static Find real_for_device;
static void *real(const char *name) { return dlsym(dlopen(REAL, RTLD_NOW), name); }
static void dispatch(void *commands, uint32_t x, uint32_t y, uint32_t z) {
    for (int n = 0; n < 41; n++) real_dispatch(commands, x, y, z);
}
static void *for_device(void *device, const char *name) {
    void *found = real_for_device(device, name);
    return strcmp(name, "vkCmdDispatch") ? found : (real_dispatch = found, dispatch);
}
void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    void *found = ((Find)real("vk_icdGetInstanceProcAddr"))(instance, name);
    return strcmp(name, "vkGetDeviceProcAddr") ? found : (real_for_device = found, for_device);
}
int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    *version = *version < 6 ? *version : 6;
    return ((int (*)(uint32_t *))real("vk_icdNegotiateLoaderICDInterfaceVersion"))(version);
}
"""


@pytest.fixture(scope="module")
def slow_driver(mesa, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    (folder / "slow.c").write_text(REPEATING)
    real = f'-DREAL="{mesa}/lib/libvulkan_lvp.so"'
    return compile_c(folder / "libvulkan_slow.so", folder / "slow.c", "-shared", "-fPIC", real)


def trial(project, *globs):
    selection = selection_of(read_plan(project.folder / "matrix.yaml"), globs=globs)
    return on_each_device(selection, "cpu", ["new"], Session.trial, Progress())[0][0]


@pytest.mark.parametrize("driver", ["lavapipe", "swiftshader"])
def test_every_benchmark_is_right_and_clean_under_the_validation_layer(
    project, sdk, swiftshader, driver, monkeypatch
):
    log = project.folder / "validation.log"
    project.write(
        "vk_layer_settings.txt",
        "khronos_validation.validate_sync = true\n"
        "khronos_validation.report_flags = error,warn\n"
        "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK\n"
        f"khronos_validation.log_filename = {log}\n",
    )
    env = {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_PATH": sdk / "share/vulkan/explicit_layer.d",
        "VK_LAYER_SETTINGS_PATH": project.folder,
        "LD_LIBRARY_PATH": sdk / "lib",
    }
    stack = LAVAPIPE | {"env": env}
    if driver == "swiftshader":
        stack |= {"conda": [LOADER], "icd": swiftshader}
    project.matrix(candidate=stack)
    monkeypatch.setenv("PERFGATE_LOCKS", project.env["PERFGATE_LOCKS"])
    globs = "kernel.*", "transfer.*", "alloc.*-64k", "build.*", "memory.[cms]*", "memory.leak-*"
    measured = trial(project, "launch.[ebi][mad]*", "graph.*", "call.*", *globs)
    assert (measured.faults, log.read_text()) == ((), "")
    families = {one.benchmark.name.partition(".")[0] for one in measured.results}
    assert families == {"launch", "kernel", "transfer", "alloc", "build", "memory", "graph", "call"}
    loaded = {one.name.partition(".so")[0]: one.role for one in measured.fingerprint.libraries}
    assert "libVkLayer_khronos_validation" in loaded
    assert loaded["libvulkan_lvp" if driver == "lavapipe" else "libvk_swiftshader"] == "driver"


def test_a_lavapipe_that_needs_a_runtime_folder_gets_one(project, monkeypatch):
    project.matrix(candidate=LAVAPIPE | {"conda": ["mesalib=25.2.8"]})
    monkeypatch.setenv("PERFGATE_LOCKS", project.env["PERFGATE_LOCKS"])
    measured = trial(project, "kernel.math")
    assert (measured.faults, measured.fingerprint.device.driver) == ((), "25.2.8")


def test_own_shaders_are_checked_and_each_mistake_is_named(project, sdk):
    project.write("scale.comp", SCALE)
    project.write(
        "right.py", "def scaled(given, factor, results):\n    return factor * given + 1\n"
    )
    argv = [sdk / "bin/glslangValidator", "-V", "-DPLUS=1", "scale.comp", "-o", "scale.spv"]
    subprocess.run(argv, cwd=project.folder, check=True, capture_output=True)
    glsl = {"source": "scale.comp", "options": "-DPLUS=1", "global": [4096], "args": ARGS}
    glsl["check"] = {"reference": "right.py:scaled"}
    spirv = glsl | {"source": "scale.spv", "options": ""}
    benchmarks = {
        "glsl": glsl,
        "spirv": spirv,
        "wrong": glsl | {"options": "-DPLUS=2"},
        "undefined": glsl | {"options": ""},
        "scalar": spirv | {"args": [ARGS[0], {"int32": 3}, ARGS[2]]},
        "buffers": spirv | {"args": ARGS[1:]},
        "grid": spirv | {"global": [100]},
    }
    project.matrix(candidate=LAVAPIPE, benchmarks=benchmarks)
    chosen = [word for name in [*benchmarks, "launch.empty"] for word in ("-k", name)]
    project("run", *chosen, "--rounds", "2", "--budget", "0.5s", "-o", "run.json")
    (measured,) = perfgate.load(project.folder / "run.json").measurements
    faults = {one.benchmark: f"{one.code}: {one.message} {one.log}" for one in measured.faults}
    assert faults.pop("wrong").startswith("wrong-result: argument 3")
    assert "'PLUS' : undeclared identifier" in faults.pop("undefined")
    assert "push constant 1 is float32, and is given int32" in faults.pop("scalar")
    assert "binds 2 buffers, and is given 1" in faults.pop("buffers")
    assert "[100] is no multiple of the shader's work-group" in faults.pop("grid")
    assert faults == {}
    by_name = {one.benchmark.name: one.series for one in measured.results}
    series = by_name["spirv"]
    assert series.keys() - by_name["launch.empty"].keys() == {"device_time"}
    assert (series["device_time"].values > 0).all()
    assert (series["device_time"].values < series["latency"].values).all()
    device = measured.fingerprint.device
    assert (device.driver, device.platform, device.api) == ("26.2.3", "llvmpipe", "vulkan")
    assert {"VK_VERSION_1_3", "VK_KHR_16bit_storage", "shaderFloat64"} <= set(device.extensions)
    assert "compiler" in {one.role for one in measured.fingerprint.libraries}


def test_a_slow_driver_fails_and_the_reproducer_shows_it_without_perfgate(
    project, mesa, slow_driver
):
    on_node = {"backend": "vulkan", "conda": [], "env": {"LD_LIBRARY_PATH": mesa / "lib"}}
    good = on_node | {"icd": mesa / "lib/libvulkan_lvp.so"}
    project.matrix(good, on_node | {"icd": slow_driver}, policy=LENIENT)
    done = project.gate("kernel.math")
    assert done.outcomes("kernel.math")["median"] == "regression"
    assert done.verdict["diagnoses"][0]["cause"] == "kernel"
    for _ in range(2):  # The second replaces the first, whose files it must know for its own.
        assert project("bundle").code == 0
    folder = project.folder / "reports/bundle/reproducer"
    assert "sin(x)" in (folder / "shader.comp").read_text()
    python = folder / "tools/bin/python"
    project.write(python, f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    script = (folder / "run.sh").read_text().replace("in 1 2 3", "in 1")
    (folder / "run.sh").write_text(script)
    said = subprocess.check_output(["sh", folder / "run.sh"], text=True)
    assert float(said.partition("bad takes ")[2].split()[0]) > 4
    assert "wrong" not in said


def test_each_kind_of_reproducer_runs(project, mesa, monkeypatch):
    project.matrix(candidate=LAVAPIPE)
    monkeypatch.setenv("PERFGATE_LOCKS", project.env["PERFGATE_LOCKS"])
    names = "kernel.matmul", "transfer.to-host", "transfer.blocking", "alloc.touch-64k"
    names += "build.first-launch", "memory.copy-staged", "memory.leak-context"
    measured = trial(project, *names)
    env = {"LD_LIBRARY_PATH": str(mesa / "lib")}
    env["VK_DRIVER_FILES"] = str(mesa / "share/vulkan/icd.d")
    for result in (*measured.results, None):
        files = reproducer({"bad": replace(measured, results=())}, result)
        files["reproduce.py"] = files["reproduce.py"].replace(b"SECONDS = 2.0", b"SECONDS = 0")
        for name, content in files.items():
            (project.folder / name).write_bytes(content)
        argv = [sys.executable, "reproduce.py"]
        said = subprocess.check_output(argv, cwd=project.folder, env=env, text=True)
        assert "llvmpipe" in said
        assert "26.2.3" in said
        assert ("median" in said) == bool(result)
    assert len(measured.results) == len(names)
    assert "shaderFloat64" in said


def test_init_finds_the_nodes_driver_and_its_kept_copy_duels_with_it(project, mesa):
    project.env["VK_DRIVER_FILES"] = str(mesa / "share/vulkan/icd.d")
    project.env["LD_LIBRARY_PATH"] = str(mesa / "lib")
    project.env["OCL_ICD_VENDORS"] = str(project.folder)
    assert project("init").code == 0
    (sku,) = read_plan(project.folder / "matrix.yaml").skus.values()
    assert (sku.name, sku.device.platform, *sku.candidates) == ("cpu-vulkan", "llvmpipe", "vulkan")
    checks = json.loads(project("doctor", "--json").out)["checks"]
    own = {check["topic"]: check["health"] for check in checks if check["stack"]}
    assert own | {"compile cache": "ok"} == dict.fromkeys(own, "ok")
    assert {"loader", "devices", "test build", "pin"} <= own.keys()


def test_the_doctor_names_each_broken_manifest(project):
    project.write("icd.d/cut.json", '{"ICD": {"library_path"')
    project.write("icd.d/gone.json", '{"ICD": {"library_path": "./libvulkan_gone.so"}}')
    project.write("icd.d/other.json", '{"ICD": {"library_path": "libm.so.6"}}')
    stack = {
        "backend": "vulkan",
        "conda": [LOADER],
        "env": {"VK_DRIVER_FILES": project.folder / "icd.d"},
    }
    project.matrix(candidate=stack)
    done = project("doctor", "--json")
    failed = " ".join(c["saw"] for c in json.loads(done.out)["checks"] if c["health"] == "fail")
    assert "cut.json cannot be read" in failed
    assert "icd.d/libvulkan_gone.so, which is missing" in failed
    assert "libm.so.6, which is no Vulkan driver" in failed
    assert "the Vulkan loader finds no driver" in failed


def test_a_stack_is_not_measured_under_the_name_of_a_driver_that_it_does_not_use(project):
    project.matrix({"conda": [MESA]}, {"conda": [MESA]})
    done = project("gate")
    assert done.code == 2
    assert "holds a driver for vulkan, and none for opencl" in done.err
    with installed(MESA) as stack:
        assert LOADER in stack.packages
