"""Reads and writes whole files, so that a kill or a full disk never leaves half of one."""

import bz2
import errno
import gzip
import io
import lzma
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from perfgate.model.errors import InputError, Place
from perfgate.model.units import format_size

AGAIN = "Copy it again from where it was made, or measure again."
MOST_BYTES = 2**31  # The limit of a file, once it is decompressed.
# Measurements shrink about tenfold, and the wordiest JSON sixtyfold. No stretch of a file may have
# shrunk more than this, or a small file could fill the memory.
MOST_PACKED = 150
_STRETCH = 2**25
_HARMLESS_GZIP = _STRETCH // 1032  # Deflate shrinks nothing by a larger factor.
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CHUNK = 2**16
_ENCODINGS = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be",
    "utf-32", "utf-32-le", "utf-32-be", "cp1252",
)  # fmt: skip
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}


def read_bytes(path: Path, if_missing: str = "Check the path.", most: int = MOST_BYTES) -> bytes:
    """Returns the file's content, decompressed if it is gzip, xz or bzip2."""
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) and not file.isatty():
                raise InputError("this is a device", "Name a file.", place)
            if status.st_size > most:
                raise _too_large(format_size(most), place)
            content = _at_most(iter(partial(file.read, _CHUNK), b""), most)
    except OSError as error:
        remedy = if_missing if isinstance(error, FileNotFoundError) else "Name a readable file."
        raise InputError(f"cannot read it: {error.strerror}", remedy, place) from None
    if content is None:
        raise _too_large(format_size(most), place)
    for magic, opener in _OPENERS.items():
        if content.startswith(magic):
            unpacked = _at_most(_decompressed(content, opener, place), most)
            if unpacked is None:
                raise _too_large(f"{format_size(most)}, once it is decompressed", place)
            return unpacked
    return content


def start_of_large(path: Path, size: int) -> bytes | None:
    """Returns the first `size` bytes of a far larger file, unless compressed or unreadable."""
    with suppress(OSError):
        if path.stat().st_size > 8 * size:
            with path.open("rb") as file:
                start = file.read(size)
            return None if start.startswith(tuple(_OPENERS)) else start
    return None


def _too_large(limit: str, place: Place) -> InputError:
    remedy = "Check that it is the right file. docs/limits.md has the limits."
    return InputError(f"it is larger than {limit}", remedy, place)


def _at_most(chunks: Iterable[bytes], most: int) -> bytes | None:
    content = io.BytesIO()
    for chunk in chunks:
        if content.tell() + len(chunk) > most:
            return None
        content.write(chunk)
    return content.getvalue()


def _decompressed(
    content: bytes, opener: Callable[[IO[bytes]], Any], place: Place
) -> Iterator[bytes]:
    """Yields the content's chunks, and refuses a bomb before it has filled the memory."""
    packed, position = io.BytesIO(content), 0
    try:
        if opener is gzip.open and len(content) < _HARMLESS_GZIP:  # A history reads thousands.
            yield gzip.decompress(content)
            return
        with opener(packed) as file:
            while chunk := file.read(_CHUNK):
                yield chunk
                if file.tell() % _STRETCH:
                    continue
                if MOST_PACKED * (packed.tell() - position) < _STRETCH:
                    raise InputError(
                        "once it is decompressed, it is too repetitive to be measurements",
                        "Check that it is the right file. If it is, decompress it first.",
                        place,
                    )
                position = packed.tell()
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError):
        problem = f"the compressed file is cut off or damaged ({len(content):,} bytes)"
        raise InputError(problem, AGAIN, place) from None


def decode_text(content: bytes) -> str:
    """Returns the text of a user's file. Every reader decodes here, and once."""
    import chardet  # Commands that only write files do not wait for it.

    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=MOST_BYTES)
    text = content.decode(found["encoding"] or "utf-8", errors="replace")  # Binary data has none.
    # Beside line feeds, a carriage return is that of a progress bar, and ends no line.
    return text if text.find("\n", 0, -1) >= 0 else text.replace("\r\n", "\n").replace("\r", "\n")


def write_failure(path: Path, error: OSError) -> InputError:
    full = error.errno in FULL_DISK
    remedy = "Free some space there" if full else "Check the path and its permissions"
    return InputError(
        f"cannot write it: {error.strerror}", f"{remedy}, or write elsewhere.", Place(str(path))
    )


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")


def _create_beside(path: Path) -> IO[bytes]:
    """Opens a new file beside the path. What a killed process left there is not written through."""
    _beside(path).unlink(missing_ok=True)
    return _beside(path).open("xb")


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be written, before minutes are spent on measuring."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _create_beside(path) as file:
                file.write(b"\n")
        finally:
            _beside(path).unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from None


def write_atomically(files: Mapping[Path, bytes], mode: int | None = None) -> None:
    """Writes the files. None is replaced until all are on the disk."""
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with _create_beside(path) as file:
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in files:
            _beside(path).replace(path)
    except OSError as error:
        raise write_failure(path, error) from None
    finally:
        for leftover in files:
            with suppress(OSError):
                _beside(leftover).unlink()
