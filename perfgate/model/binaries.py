"""A kernel's binary travels from its worker to a gate's report as compressed text."""

import base64
import re
import zlib

LARGEST = 4 * 2**20  # A larger binary is not kept, since it would burden every node's answer.
STRINGS = re.compile(rb"[ -~]{6,}")  # These are the texts within a binary, as `strings` finds them.


def pack(binary: bytes) -> str | None:
    if not 0 < len(binary) <= LARGEST:
        return None
    return base64.b64encode(zlib.compress(binary)).decode()


def unpack(packed: str) -> bytes:
    """Raises ValueError if the text is not one that `pack` returned."""
    unpacker = zlib.decompressobj()
    try:
        binary = unpacker.decompress(base64.b64decode(packed), LARGEST + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not unpacker.eof:
        raise ValueError("it is cut off, or too large")
    return binary
