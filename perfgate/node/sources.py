"""This module finds the kernels that perfgate ships, as OpenCL C and as SPIR-V."""

import hashlib
import re
import struct
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel has the kernels inside the package, a checkout beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
SHIPPED_SALT = 0x5A17C0DE  # It stands in the SPIR-V until a real salt takes its place.
_SALT = re.compile(r"#define SALT (\d+)u\n")


@cache
def kernel_source(name: str, suffix: str = ".cl") -> str:
    return (KERNELS / f"{name}{suffix}").read_text(encoding="utf-8")


def salted(source: str, salt: int) -> str:
    """Adds a constant to a source, so that no compile cache has seen it."""
    return f"#define SALT {salt}u\n{source}"


def unsalted(source: str) -> tuple[str, int | None]:
    """Returns the source without its salt, and the salt if it has one."""
    salt = _SALT.match(source)
    return (source[salt.end() :], int(salt[1])) if salt else (source, None)


def spirv_path(source: str, options: str) -> Path:
    """The file is named after what it was built from, so that a stale one is never found."""
    digest = hashlib.sha256(f"{options}\n{source}".encode()).hexdigest()[:12]
    kernel = re.search(r"kernel void (\w+)", source)
    return KERNELS / "spirv" / f"{kernel[1] if kernel else 'kernel'}-{digest}.spv"


def shipped_spirv(source: str, options: str) -> bytes | None:
    source, salt = unsalted(source)
    path = spirv_path(source if salt is None else salted(source, SHIPPED_SALT), options)
    if not path.is_file():
        return None
    if salt is None:
        return path.read_bytes()
    shipped, wanted = (struct.pack("<I", word) for word in (SHIPPED_SALT, salt))
    return path.read_bytes().replace(shipped, wanted)
