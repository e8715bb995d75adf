"""Reading and writing whole files, so that a kill or a full disk leaves each old or new."""

import bz2
import errno
import gzip
import io
import lzma
import os
import stat
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from perfgate.model.errors import InputError, Place
from perfgate.model.units import format_size

AGAIN = "Copy it again from where it was made, or measure again."
MOST_BYTES = 2**31  # of a file, once it is decompressed
MOST_PACKED = 500  # times smaller; measurements shrink some tenfold
_ANY_RATIO = 2**26  # bytes
_CHUNK = 2**22
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}


def read_bytes(path: Path, if_missing: str = "Check the path.", most: int = MOST_BYTES) -> bytes:
    """The file's content, decompressed if it is gzip, xz or bzip2."""
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) and not file.isatty():
                raise InputError("this is a device", "Name a file.", place)
            content = None if status.st_size > most else _at_most(file, most)
    except OSError as error:
        remedy = if_missing if isinstance(error, FileNotFoundError) else "Name a readable file."
        raise InputError(f"cannot read it: {error.strerror}", remedy, place) from None
    packed = ""
    for magic, opener in _OPENERS.items():
        if content and content.startswith(magic):
            size, packed = len(content), ", once it is decompressed"
            most = min(most, max(_ANY_RATIO, size * MOST_PACKED))
            try:
                content = _at_most(opener(io.BytesIO(content)), most)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError):
                problem = f"the compressed file is cut off or damaged ({size:,} bytes)"
                raise InputError(problem, AGAIN, place) from None
            break
    if content is None:
        remedy = "Check that it is the right file. docs/limits.md has the limits."
        raise InputError(f"it is larger than {format_size(most)}{packed}", remedy, place)
    return content


def _at_most(file: IO[bytes], most: int) -> bytes | None:
    content = io.BytesIO()
    while chunk := file.read(_CHUNK):
        if content.tell() + len(chunk) > most:
            return None
        content.write(chunk)
    return content.getvalue()


def as_utf8(content: bytes) -> bytes:
    """Text as Windows and spreadsheets save it, in plain UTF-8."""
    content = _decoded(content)
    return (
        content
        if b"\n" in content[:4096]
        else content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    )


def _decoded(content: bytes) -> bytes:
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return content.decode("utf-16", errors="replace").encode()
    if b"\x00" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be", errors="replace").encode()
    content = content.removeprefix(b"\xef\xbb\xbf")
    if not content.isascii():
        try:
            content.decode()
        except UnicodeDecodeError:
            return content.decode("cp1252", errors="replace").encode()
    return content


def write_failure(path: Path, error: OSError) -> InputError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some space there" if full else "Check the path and its permissions"
    return InputError(
        f"cannot write it: {error.strerror}", f"{remedy}, or write elsewhere.", Place(str(path))
    )


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")


def check_writable(path: Path) -> None:
    """Finds out before minutes of measuring, not after."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _beside(path).write_bytes(b"\n")
        finally:
            _beside(path).unlink(missing_ok=True)
    except OSError as error:
        raise write_failure(path, error) from None


def write_atomically(files: Mapping[Path, bytes], mode: int | None = None) -> None:
    """No file is replaced until all are on the disk."""
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with _beside(path).open("wb") as file:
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
