"""Builds the shim that plants faults in a real driver, and the stand-in drivers."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).parent
LEVEL_ZERO_HEADERS = Path("/usr/include/level_zero")
OPENCL_HEADERS = Path("/usr/include/CL")


def compile_c(output, *args, language="c"):
    name = {"c": "cc", "c++": "c++"}[language]
    compiler = [name] if shutil.which(name) else [sys.executable, "-m", "ziglang", name]
    strict = ["-Werror=incompatible-pointer-types"] * (language == "c")
    subprocess.run([*compiler, "-O2", *strict, "-o", output, *args], check=True)
    return output


def _library(output, *args):
    return compile_c(output, "-shared", "-fPIC", *args)


def build_shim(folder):
    return _library(Path(folder) / "libshim.so", HERE / "shim.c", "-ldl", "-lpthread")


def build_front(path, real, kernel, amount):
    defines = [f'-DREAL="{real}"', f'-DKERNEL="{kernel}"', f"-DAMOUNT={amount}"]
    return _library(path, HERE / "front.c", *defines, "-ldl")


@cache
def _scratch():
    """A folder for what the stand-ins compile, which lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="stand-ins-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def kernel_cache():
    """Returns the folder of compiled kernels and of the fork servers, which a test run shares."""
    if "PERFGATE_TEST_KERNELS" not in os.environ:
        os.environ["PERFGATE_TEST_KERNELS"] = str(_scratch())
    return os.environ["PERFGATE_TEST_KERNELS"]


@cache
def _built(source, settings, args):
    lines = "".join(f"{name}={value}\\n" for name, value in settings)
    defines = [f'-DBUILT_IN="{lines}"', f'-DKERNEL_CACHE="{kernel_cache()}"']
    defines.append(f'-DTRANSLATOR="{sys.executable} -P {HERE / "ptx.py"}"')
    output = Path(tempfile.mkdtemp(dir=_scratch()), "library")
    return _library(output, "-O1", "-Wl,-Bsymbolic", HERE / source, *defines, *args)


def _stand_in(path, source, settings, *args):
    """The settings are compiled in. Each such library is built once."""
    return Path(shutil.copy(_built(source, tuple((settings or {}).items()), args), path))


def build_level_zero(folder, settings=None):
    """The loader asks a driver for every table that its headers know, so the rest are empty."""
    headers = "".join(path.read_text() for path in LEVEL_ZERO_HEADERS.glob("*_ddi.h"))
    tables = sorted(set(re.findall(r"\bze[st]?Get\w+ProcAddrTable\b", headers)))
    rest = _scratch() / "rest.c"
    rest.write_text("".join(f"__attribute__((weak)) int {t}() {{ return 0; }}\n" for t in tables))
    return _stand_in(folder / "libze_intel_gpu.so.1", "level_zero.c", settings, rest)


def build_cuda(folder, version="580.1.2", settings=None):
    """Named as NVIDIA's is, since the release is read from the name."""
    package = distribution("nvidia-cuda-runtime")
    header = package.locate_file(next(file for file in package.files if file.name == "cuda.h"))
    args = ("-I", header.parent, "-Wl,-soname,libcuda.so.1")
    library = _stand_in(folder / f"libcuda.so.{version}", "cuda.c", settings, *args)
    (folder / "libcuda.so.1").symlink_to(library.name)
    return folder


def build_opencl(path, settings):
    return _stand_in(path, "opencl.c", settings)


def build_nvml(folder):
    _stand_in(folder / "libnvidia-ml.so.1", "nvml.c", {})
    return folder


def build_driver(path, code, *args):
    """A library that an .icd file can name."""
    path.with_suffix(".c").write_text(code)
    return _library(path, path.with_suffix(".c"), *args)
