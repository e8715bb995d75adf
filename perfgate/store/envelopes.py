"""Wraps a node's answer in lines of text that survive banners, merged logs and a cut connection.

Each line starts with the request's own tag. The first gives perfgate's version, and the last a
count and a checksum: without that one, nothing is believed.
"""

import base64
import binascii
import hashlib
import re
import zlib

_LINE = 720  # Bytes in a line. srun mixes longer lines of several nodes, at 1,024 characters.
MOST_BYTES = 2**29  # The limit of an answer, once it is decompressed.


class Garbled(Exception):
    """An answer that is cut off or damaged, and so cannot be believed."""


def seal(tag: str, version: str, content: bytes) -> bytes:
    packed = zlib.compress(content, 3)
    lines = [
        base64.b64encode(packed[start : start + _LINE]).decode()
        for start in range(0, len(packed), _LINE)
    ]
    lines = [f"version {version}", *lines, f"end {len(lines)} {hashlib.sha256(packed).hexdigest()}"]
    return "".join(f"\n{tag} {line}" for line in lines).encode() + b"\n"


def _lines(tag: str, output: bytes) -> list[bytes]:
    return re.findall(re.escape(tag).encode() + rb" ([^\r\n]*)", output)


def has_end(output: bytes) -> bool:
    """Tells whether the last line of some answer has arrived, whatever came before it."""
    return bool(re.search(rb" end \d+ [0-9a-f]{64}", output))


def version_in(tag: str, output: bytes) -> str | None:
    first = b"".join(_lines(tag, output)[:1]).decode(errors="replace")
    return first.removeprefix("version ")[:40] if first.startswith("version ") else None


def unseal(tag: str, output: bytes) -> bytes:
    *body, last = _lines(tag, output)[1:] or [b""]
    if not last.startswith(b"end "):
        raise Garbled("its answer is cut off")
    unpacker = zlib.decompressobj()
    try:
        packed = b"".join(base64.b64decode(line, validate=True) for line in body)
        if last != f"end {len(body)} {hashlib.sha256(packed).hexdigest()}".encode():
            raise Garbled("its answer does not match its checksum")
        content = unpacker.decompress(packed, MOST_BYTES)
    except (binascii.Error, zlib.error):
        raise Garbled("its answer is damaged") from None
    if not unpacker.eof:
        raise Garbled(f"its answer is cut off, or larger than {MOST_BYTES >> 20} MiB")
    return content
