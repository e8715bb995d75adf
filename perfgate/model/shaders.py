"""A benchmark's source is text. This module tells shaders from kernels, and SPIR-V from GLSL."""

import base64
import re

SPIRV_MAGIC = b"\x03\x02\x23\x07"
_HEADING = "// SPIR-V in base64\n"
_VERSION = re.compile(r"(?m)^[ \t]*#[ \t]*version[ \t]+\d")


def as_source(spirv: bytes) -> str:
    return _HEADING + base64.encodebytes(spirv).decode()


def spirv_in(source: str) -> bytes | None:
    return base64.b64decode(source.removeprefix(_HEADING)) if source.startswith(_HEADING) else None


def is_glsl(source: str) -> bool:
    return bool(_VERSION.search(source))


def is_shader(source: str) -> bool:
    return source.startswith(_HEADING) or is_glsl(source)
