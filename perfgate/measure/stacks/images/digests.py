"""The digest of an image that is a file or a folder. A copy has the same one on any node."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from perfgate.measure.stacks.cache import known_digests
from perfgate.model.plan import Stack
from perfgate.node.probes.libraries import signature


def image_digest(image: Path) -> str:
    """Returns the SHA-256 of an image's content, which is read again only after a write."""
    entries = sorted(_entries(os.fspath(image), "")) if image.is_dir() else []
    stamps = [(name, s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns) for name, s in entries]
    key = f"{signature(str(image))}:{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}"
    with known_digests() as digests:
        if key not in digests:
            digests[key] = _of_folder(image, entries) if entries else _of_file(image)
        return digests[key]


def _entries(root: str, below: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields all but the folders, in which a runtime may make mount points."""
    with suppress(PermissionError), os.scandir(root + below) as listing:
        for entry in listing:
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(root, f"{below}/{entry.name}")
            else:
                yield f"{below}/{entry.name}", entry.stat(follow_symlinks=False)


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_folder(root: Path, entries: list[tuple[str, os.stat_result]]) -> str:
    digest = hashlib.sha256()
    for name, status in entries:
        path, content = Path(f"{root}{name}"), ""
        if stat.S_ISLNK(status.st_mode):
            content = str(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            with suppress(PermissionError):  # What this user cannot read, no worker can load.
                content = _of_file(path)
        digest.update(repr((name, status.st_mode & stat.S_IXUSR, content)).encode())
    return digest.hexdigest()


def stamp_of(stacks: Iterable[Stack]) -> str:
    """Returns what the images that lie on this disk add to a journal's identity."""
    paths = [stack.image_path for stack in stacks if stack.image_path]
    return "".join(image_digest(path) for path in paths if os.access(path, os.R_OK))
