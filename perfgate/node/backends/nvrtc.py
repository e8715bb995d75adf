"""This module compiles OpenCL C for one NVIDIA architecture with NVRTC, which needs no driver."""

import ctypes
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from perfgate.node.backends.base import BuildError, Unsupported
from perfgate.node.sources import kernel_source

_QUALIFIERS = {"kernel": 'extern "C" __global__', "global": "", "local": "__shared__"}
_QUALIFIER = re.compile(rf"\b(?:__)?({'|'.join(_QUALIFIERS)})\b")


def as_cuda(source: str) -> str:
    """Translates OpenCL C to CUDA. A source that is CUDA already stays as it is."""
    if "__global__" in source:
        return source
    return kernel_source("opencl", ".cuh") + _QUALIFIER.sub(lambda m: _QUALIFIERS[m[1]], source)


def load() -> str:
    """Loads NVRTC, and returns its version."""
    # The bindings look in site-packages first, and would pass over the one that a stack pins.
    for folder in sys.path:
        if libraries := sorted(Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")):
            ctypes.CDLL(str(libraries[0]))
            break
    try:
        return "{}.{}".format(*nvrtc.nvrtcVersion()[1:])
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise Unsupported(f"NVRTC does not load; pin nvidia-cuda-nvrtc ({reason})") from None


def _fetched(program: Any, what: str) -> bytes:
    size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
    content = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, content)
    return bytes(content)


def compiled(source: str, options: str, architecture: int) -> bytes:
    """Returns a cubin or, if NVRTC is older than the device, PTX for the driver to finish."""
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    older = [one for one in known if one < architecture]
    target = (
        f"compute_{max(older)}" if architecture not in known and older else f"sm_{architecture}"
    )
    # OpenCL's own options mean nothing here.
    flags = [flag for flag in shlex.split(options) if not flag.startswith("-cl-")]
    flags += [f"--gpu-architecture={target}", "--device-as-default-execution-space"]
    program = nvrtc.nvrtcCreateProgram(as_cuda(source).encode(), b"kernel.cu", 0, [], [])[1]
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])[0]:
            log = _fetched(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise BuildError("the kernel does not build", log)
        return _fetched(program, "CUBIN" if target.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
