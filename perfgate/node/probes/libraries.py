"""Finds the shared libraries that a process has really mapped."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from perfgate.model.fingerprint import Library, Role
from perfgate.node.apis.base import Roles

_SHARED_OBJECT = re.compile(r"\.so(\.[\w.]+)?( \(deleted\))?$")


def mappings(process: Path = Path("/proc/self")) -> list[tuple[range, str]]:
    """Returns the address range and path of each executable mapping of a shared library."""
    found = []
    for line in (process / "maps").read_text(errors="replace").splitlines():
        addresses, permissions, *_, path = line.split(maxsplit=5)
        if "x" in permissions and path.startswith("/") and _SHARED_OBJECT.search(path):
            start, end = (int(address, 16) for address in addresses.split("-"))
            found.append((range(start, end), path))
    return found


def library_at(address: int | None) -> str | None:
    return next(
        (path for span, path in mappings() if address and address in span and not is_deleted(path)),
        None,
    )


def is_preloaded(path: str) -> bool:
    preloads = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return Path(path).name.startswith(tuple(Path(file).resolve().name for file in preloads))


def role_of(path: str, roles: Roles) -> Role:
    name = Path(path).name
    for role, globs in roles.items():
        if any(fnmatchcase(name, glob) for glob in globs):
            return role
    return "preloaded" if is_preloaded(path) else "support"


def is_deleted(path: str) -> bool:
    """Tells whether the file was replaced while the process keeps the old one."""
    return path.endswith(" (deleted)")


def identity(path: str) -> str:
    """Returns a text that changes when the file is replaced or written, and not when linked."""
    status = Path(path).stat()
    return f"{path}:{status.st_size}:{status.st_ino}:{status.st_mtime_ns}"


def signature(path: str) -> str:
    """Returns a text that changes whenever the file may have, and that costs nothing to read."""
    return f"{identity(path)}:{Path(path).stat().st_ctime_ns}"


def path_matches(path: str, glob: str) -> bool:
    return fnmatchcase(path, glob) or fnmatchcase(path.rpartition("/")[2], glob)


def describe(path: str, role: Role, digests: dict[str, str], hashed: Sequence[str]) -> Library:
    """Describes a library. `digests` caches hashes by signature, since drivers are very large."""
    key = signature(path)
    if key not in digests and any(path_matches(path, glob) for glob in hashed):
        with Path(path).open("rb") as file:
            digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return Library(path, role, digests.get(key, ""))


def sha256_or_empty(path: str, digests: dict[str, str]) -> str:
    try:
        return describe(path, "support", digests, ["*"]).sha256
    except OSError:
        return ""


def locate(names: Iterable[str], path: str, folder: str) -> set[str]:
    """Returns the real paths of files that are named as a command in `folder` would name them."""
    found = (Path(folder, name) if "/" in name else shutil.which(name, path=path) for name in names)
    return {os.path.realpath(file) for file in found if file}
