"""Builds the shim that plants faults in a real driver, and the stand-in drivers."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).parent
LEVEL_ZERO_HEADERS = Path("/usr/include/level_zero")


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


def build_level_zero(folder):
    """The loader asks a driver for every table that its headers know, so the rest are empty."""
    headers = "".join(path.read_text() for path in LEVEL_ZERO_HEADERS.glob("*_ddi.h"))
    tables = sorted(set(re.findall(r"\bze[st]?Get\w+ProcAddrTable\b", headers)))
    rest = folder / "rest.c"
    rest.write_text("".join(f"__attribute__((weak)) int {t}() {{ return 0; }}\n" for t in tables))
    return _library(folder / "libze_intel_gpu.so.1", HERE / "level_zero.c", rest)


def build_cuda(folder):
    """Named as NVIDIA's is, since the release is read from the name."""
    package = distribution("nvidia-cuda-runtime")
    header = package.locate_file(next(file for file in package.files if file.name == "cuda.h"))
    library = folder / "libcuda.so.580.1.2"
    _library(library, HERE / "cuda.c", "-I", header.parent, "-Wl,-soname,libcuda.so.1")
    (folder / "libcuda.so.1").symlink_to(library)
    return folder


def build_nvml(folder):
    _library(folder / "libnvidia-ml.so.1", HERE / "nvml.c")
    return folder


def build_driver(path, code, *args):
    """A library that an .icd file can name."""
    path.with_suffix(".c").write_text(code)
    return _library(path, path.with_suffix(".c"), *args)
