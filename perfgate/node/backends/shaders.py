"""This module turns a benchmark's source into the SPIR-V that a Vulkan driver is given."""

import hashlib
import os
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from perfgate.model.shaders import is_glsl, spirv_in
from perfgate.node.backends.base import BuildError
from perfgate.node.sources import KERNELS, SHIPPED_SALT, kernel_source, unsalted

COMPILER = "glslangValidator"
# A compute shader may need the features that match this. Others, such as robust access,
# would change what is timed.
FEATURES = (
    r"shader(Float|Int|Subgroup|Zero|Expect|(Buffer|Shared).*Atomic)|storage(Buffer|Push)|uniform"
    r"|variablePointers|scalarBlock|vulkanMemory|subgroup|computeFull|maintenance4"
    r"|cooperativeMatrix$"
)
_GENERATOR = slice(8, 12)  # No driver reads this word of the header, but their caches hash it.


@cache
def _counterparts() -> dict[str, str]:
    names = (path.stem for path in (KERNELS / "glsl").glob("*.comp"))
    return {kernel_source(name): kernel_source(f"glsl/{name}", ".comp") for name in names}


def glsl_of(source: str) -> str | None:
    """Returns GLSL as it is, and for a built-in kernel the shader that does the same work."""
    return source if is_glsl(source) else _counterparts().get(source)


def shipped_path(glsl: str, options: str) -> Path:
    """The file is named after what it was built from, so that a stale one is never found."""
    digest = hashlib.sha256(f"{options}\n{glsl}".encode()).hexdigest()[:12]
    return KERNELS / "glsl" / "built" / f"{digest}.spv"


def needs_compiler(source: str, options: str) -> bool:
    glsl = glsl_of(source)
    return glsl is not None and not shipped_path(glsl, options).is_file()


def spirv_of(source: str, options: str, tools: str | None = None) -> bytes:
    """A salt in front of the source makes a module that no cache has seen."""
    source, salt = unsalted(source)
    spirv = spirv_in(source) or _from_glsl(source, options, tools)
    if salt is None:
        return spirv
    word = struct.pack("<I", salt)
    salted = bytearray(spirv.replace(struct.pack("<I", SHIPPED_SALT), word))
    salted[_GENERATOR] = word
    return bytes(salted)


def _from_glsl(source: str, options: str, tools: str | None) -> bytes:
    if (glsl := glsl_of(source)) is None:
        raise BuildError("Vulkan takes GLSL, which starts with #version, or SPIR-V")
    path = shipped_path(glsl, options)
    return path.read_bytes() if path.is_file() else compiled(glsl, options, tools)


def compiled(glsl: str, options: str, tools: str | None = None) -> bytes:
    """Optimising is left to the driver. The compiler is in the folder `tools`, or on the PATH."""
    if not (compiler := shutil.which(COMPILER, path=tools)):
        raise BuildError(f"{COMPILER} is not on the worker's PATH; install it, or give SPIR-V")
    argv = [compiler, "-V", *shlex.split(re.sub(r"(?<!\S)(-[DUI])\s+", r"\1", options))]
    if "--target-env" not in options:
        argv += ["--target-env", "vulkan1.2"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shader.comp").write_text(glsl, encoding="utf-8")
        # The stack's libraries and preloads are for the driver.
        env = {"PATH": os.environ.get("PATH", "")}
        argv += ["-o", "shader.spv", "shader.comp"]
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True)
        if done.returncode or not Path(folder, "shader.spv").exists():
            log = (done.stdout + done.stderr).decode(errors="replace").strip()
            raise BuildError("the shader does not compile", log.removeprefix("shader.comp\n"))
        return Path(folder, "shader.spv").read_bytes()
