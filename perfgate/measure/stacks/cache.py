"""The cache holds the installed stacks. Each is either all there or not there."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from perfgate.measure.stacks.installers import (
    Cause,
    conda_specs,
    install_conda,
    install_failure,
    install_pip,
)
from perfgate.measure.stacks.packages import sources
from perfgate.model.errors import InputError, Place
from perfgate.model.fingerprint import UnpackedFile
from perfgate.model.plan import Stack
from perfgate.model.units import parse_size
from perfgate.progress import Progress
from perfgate.scrubber.digests import salted
from perfgate.scrubber.text import hide, hide_by_form
from perfgate.store.files import FULL_DISK, write_atomically
from perfgate.store.locks import locked

MANIFEST = "perfgate-stack.json"
MANIFEST_VERSION = 1
DEFAULT_LIMIT = "20GiB"
_INSTALL_SECONDS = 30.0  # A driver of some hundred MB is fetched and unpacked in about this time.
_MOST_LISTED = 3
_MOST_DIGESTS = 1000
_SALT = ".salt"  # It keeps a folder's name from testing a guess of a password in a URL.
_STAGING = ".part"
_STACK_NAME = re.compile(r"[\w.-]*-[0-9a-f]{10}(-[0-9a-f]{8})*")
_MADE_BY_BUILDS = re.compile(r"\..*|build|dist|reports|__pycache__|.*\.egg-info")


@dataclass(frozen=True)
class Installed:
    """A stack's folder in the cache, and the packages in it."""

    prefix: Path
    requested: tuple[str, ...]
    packages: dict[str, str]
    recorded_size: int  # It is 0 where the manifest has no size.
    unpacked: tuple[UnpackedFile, ...] = ()  # There is one for each of the stack's package files.
    unpacked_folders: tuple[str, ...] = ()  # These hold their libraries.

    @property
    def library_folders(self) -> list[Path]:
        if self.unpacked:
            return [self.prefix / folder for folder in self.unpacked_folders]
        compat = self.prefix / "cuda-compat"
        return [compat, self.prefix / "lib"] if compat.is_dir() else [self.prefix / "lib"]

    @property
    def program_folders(self) -> list[Path]:
        if not self.unpacked:
            return [self.prefix / "bin"]
        places = ("bin", "*/bin", "usr/local/bin", "opt/*/bin", "*/usr/bin")
        found = [folder for place in places for folder in sorted(self.prefix.glob(place))]
        return list(dict.fromkeys(found))

    def libraries(self, glob: str) -> list[Path]:
        """Returns the files of this name on the stack's library path."""
        found = (path for folder in self.library_folders for path in sorted(folder.glob(glob)))
        return [path for path in found if path.is_file()]

    @cached_property
    def size(self) -> int:
        return self.recorded_size or _size_of(self.prefix)

    @property
    def last_used(self) -> datetime:
        return datetime.fromtimestamp((self.prefix / MANIFEST).stat().st_mtime, UTC)


def _size_of(folder: Path) -> int:
    files = (path.lstat() for path in folder.rglob("*"))
    return sum({status.st_ino: status.st_size for status in files}.values())


def cache_limit() -> int:
    try:
        return parse_size(os.environ.get("PERFGATE_CACHE_LIMIT") or DEFAULT_LIMIT)
    except ValueError as error:
        raise InputError(f"PERFGATE_CACHE_LIMIT: {error}", "Correct it, or unset it.") from None


def bytecode_folder() -> Path:
    """Returns the folder in which the stacks' interpreters keep what they have compiled."""
    return cache_root() / "bytecode"


def images_folder() -> Path:
    """Returns the folder of what is cached for container images, each in a folder of its own."""
    return cache_root() / "images"


def cache_root() -> Path:
    if named := os.environ.get("PERFGATE_CACHE"):
        return Path(named).resolve()
    # Without a home, platformdirs raises an error, or in older releases leaves the tilde in.
    with suppress(RuntimeError):
        if (root := user_cache_path("perfgate")).parts[0] != "~":
            return root.resolve()
    raise InputError(
        f"user id {os.getuid()} has no home folder, so perfgate has no place for its cache",
        "Set PERFGATE_CACHE or HOME to a folder that you can write to.",
    )


@contextmanager
def known_digests(folder: Path | None = None) -> Iterator[dict[str, str]]:
    """Yields the cached hashes of files, by signature. Losing them costs only time."""
    path, digests = (folder or cache_root()) / "digests-1.json", {}
    with suppress(OSError, ValueError, AttributeError):
        digests = {str(k): str(v) for k, v in json.loads(path.read_bytes()).items()}
    known = len(digests)
    yield digests
    if len(digests) > known:
        newest = dict(list(digests.items())[-_MOST_DIGESTS:])
        with suppress(InputError):
            write_atomically({path: json.dumps(newest).encode()})


def prefix_of(stack: Stack) -> Path | None:
    """Returns a stack's folder, which all stacks with the same packages share."""
    if not stack.requested:
        return None
    root = cache_root() / "stacks"
    if stack.files:
        return _prefix_of_files(stack, root)
    # Conda writes the folder's path into its files, and wheels may be built for one Python.
    basis: list[object]
    basis = [stack.channels, str(root)] if stack.conda else [stack.python or sys.version_info[:2]]
    if stack.exact:
        basis.append("exact")
    conda = sorted(conda_specs(stack))
    key = json.dumps([sorted(stack.pip), conda, platform.machine(), basis])
    name = _folder_name(stack, key)
    paths = [Path(requirement) for requirement in stack.pip if requirement.startswith("/")]
    if not all(path.exists() for path in paths):
        return _last_used(root, name)
    return root / "-".join([name, *(source_digest(path)[:8] for path in paths)])


def _prefix_of_files(stack: Stack, root: Path) -> Path:
    name = _folder_name(stack, json.dumps([sources.key_of(stack.files), platform.machine()]))
    paths = sources.local_paths(stack.files)
    if not paths:
        return root / name
    if not any(map(os.path.lexists, paths)):
        return _last_used(root, name)
    return root / f"{name}-{sources.stamp_of(stack.files)[:8]}"


def _folder_name(stack: Stack, key: str) -> str:
    label = re.sub(r"[^\w.]+", "-", hide_by_form(stack.requested[0]))[:40]
    key = salted(key, cache_root() / "stacks" / _SALT)
    return f"{label}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"


def _last_used(root: Path, name: str) -> Path:
    """Returns the folder for a stack whose local files are gone, since it may still be cached."""
    kept = sorted(root.glob(f"{name}-*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
    return kept[-1].parent if kept else root / name


def source_digest(path: Path) -> str:
    """Returns the digest of a local wheel or source tree, so that a change makes a new stack."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        parts = file.relative_to(path).parts
        if file.is_file() and not any(_MADE_BY_BUILDS.fullmatch(part) for part in parts):
            with suppress(OSError), file.open("rb") as content:
                digest.update(repr(parts).encode() + hashlib.file_digest(content, "sha1").digest())
    return digest.hexdigest()


def _read(prefix: Path) -> Installed | None:
    try:
        manifest = json.loads((prefix / MANIFEST).read_text(encoding="utf-8"))
        return _installed(prefix, manifest)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _installed(prefix: Path, manifest: dict[str, Any]) -> Installed:
    return Installed(
        prefix,
        requested=tuple(manifest["requested"]),
        packages=dict(manifest["packages"]),
        recorded_size=int(manifest.get("size") or 0),
        unpacked=tuple(UnpackedFile(**file) for file in manifest.get("files", ())),
        unpacked_folders=tuple(manifest.get("library_folders", ())),
    )


def is_ready(stack: Stack) -> bool:
    prefix = prefix_of(stack)
    return prefix is None or _read(prefix) is not None


def _beside(prefix: Path, suffix: str) -> Path:
    return prefix.with_name(prefix.name + suffix)


@contextmanager
def use(stack: Stack, progress: Progress) -> Iterator[Installed | None]:
    """Installs the stack if need be, and keeps `prune` away from it meanwhile."""
    prefix = prefix_of(stack)
    if prefix is None:
        yield None
        return
    with ExitStack() as held:
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(_beside(prefix, ".use"), shared=True))
            installed = _read(prefix) or _install(stack, prefix, progress)
        except OSError as error:
            if (
                isinstance(error, PermissionError | NotADirectoryError)
                or not prefix.parent.exists()
            ):
                raise _unwritable(error) from None
            cause = Cause.FULL_DISK if error.errno in FULL_DISK else Cause.PACKAGES
            raise install_failure(stack, str(error), cause) from None
        with suppress(OSError):
            (prefix / MANIFEST).touch()
        yield installed


def _unwritable(error: OSError) -> InputError:
    return InputError(
        f"cannot write to the stack cache: {error.strerror}",
        "Set PERFGATE_CACHE to a folder that you can write to.",
        Place(str(cache_root() / "stacks")),
    )


def _install(stack: Stack, prefix: Path, progress: Progress) -> Installed:
    def on_wait() -> None:
        progress.note(f"waiting for another perfgate to install {stack.name}")

    with locked(_beside(prefix, ".install"), on_wait=on_wait):
        if installed := _read(prefix):
            return installed
        requested = tuple(map(hide, stack.requested))
        listed = f" ({', '.join(requested)})" if len(requested) <= _MOST_LISTED else ""
        progress.note(f"installing {stack.name}{listed}")
        progress.expect(_INSTALL_SECONDS)
        staging = _beside(prefix, _STAGING)
        if prefix.is_symlink() or staging.is_symlink():
            link = prefix if prefix.is_symlink() else staging
            problem = f"stack '{stack.name}' belongs here, and this link leads to no stack"
            raise InputError(problem, "Mend the link, or delete it.", Place(str(link)))
        _hide_from_git(prefix.parent)
        _remove(prefix)
        _make_room(max((entry.size for entry in cached()), default=0), progress)
        try:
            new, downloads = staging / "new", staging / "downloads"
            downloads.mkdir(parents=True)
            manifest = _fill(stack, new, prefix, downloads, progress)
            if stack.files and prefix_of(stack) != prefix:
                problem = f"a file of stack '{stack.name}' was replaced while it was installed"
                raise InputError(problem, "Run the command again once it is in place.", stack.place)
            manifest |= {"version": MANIFEST_VERSION, "requested": requested, "size": _size_of(new)}
            (new / MANIFEST).unlink(missing_ok=True)  # An archive of a cached stack has one.
            (new / MANIFEST).write_text(json.dumps(manifest, indent=1, sort_keys=True))
            # The files are hard links to these, so a later removal would look like a new driver.
            shutil.rmtree(downloads, ignore_errors=True)
            os.sync()  # Otherwise a power cut could leave a stack of empty files.
            new.rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _make_room(0, progress)
        return _installed(prefix, manifest)


def _fill(
    stack: Stack, folder: Path, final: Path, downloads: Path, progress: Progress
) -> dict[str, Any]:
    """Installs the packages into the folder, and returns what its manifest must say of them."""
    if stack.files:
        from perfgate.measure.stacks.packages.install import install_files

        files, library_folders = install_files(stack, folder, downloads, progress)
        return {
            "packages": {file.package: file.version for file in files},
            "files": [asdict(file) for file in files],
            "library_folders": library_folders,
        }
    if stack.pip:
        packages = install_pip(stack, folder, downloads, progress)
    else:
        packages = install_conda(stack, folder, final, downloads, progress)
    _hide_urls(folder)
    return {"packages": packages}


def _hide_from_git(folder: Path) -> None:
    """Lets git ignore the cache, which GitLab needs within the checkout, unless users share it."""
    if all(_STACK_NAME.match(path.name) or path.name == _SALT for path in folder.iterdir()):
        (folder / ".gitignore").write_text("*\n")


def _hide_urls(prefix: Path) -> None:
    """Installers note where each package came from, and CI systems upload the cache."""
    for note in (*prefix.glob("*.dist-info/direct_url.json"), *prefix.glob("conda-meta/*.json")):
        text = note.read_text(encoding="utf-8")
        hidden = re.sub(r'\w+://[^"]+', lambda url: hide_by_form(url[0]), text)
        if hidden != text:
            note.write_text(hidden, encoding="utf-8")


def _make_room(wanted: int, progress: Progress) -> None:
    """Removes the stacks that were used longest ago, but none that is in use."""
    with suppress(FileNotFoundError):  # Another perfgate is doing the same.
        ours = [entry for entry in cached() if _is_ours(entry.prefix)]
        stacks = sorted(ours, key=lambda one: one.last_used)
        excess = wanted + sum(entry.size for entry in stacks) - cache_limit()
        for entry in stacks:
            if excess > 0 and _remove_if_idle(entry.prefix):
                excess -= entry.size
                progress.status(f"removed {entry.prefix.name} to stay under PERFGATE_CACHE_LIMIT")


def _remove_if_idle(prefix: Path) -> bool:
    try:
        with locked(_beside(prefix, ".use"), wait=0):
            _remove(prefix)
    except TimeoutError:
        return False
    return True


def _remove(prefix: Path) -> None:
    """Renames a stack and then deletes it, so that a kill leaves no half under its real name."""
    staging = _beside(prefix, _STAGING)
    shutil.rmtree(staging, ignore_errors=True)
    if _is_ours(prefix):
        prefix.rename(staging)
        shutil.rmtree(staging)


def _is_ours(folder: Path) -> bool:
    """Tells whether perfgate made this folder. A link or a renamed stack is the user's."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    prefix = _without_staging(folder)
    if _STACK_NAME.fullmatch(prefix.name):
        return os.path.lexists(folder / MANIFEST) or _beside(prefix, ".install").exists()
    return folder != prefix and _is_killed_install(folder)


def _is_killed_install(staging: Path) -> bool:
    has_digest = re.search(rf"-[0-9a-f]+{re.escape(_STAGING)}$", staging.name)
    inside = {path.name for path in staging.glob("*")}
    return bool(has_digest) and inside - {"downloads"} == {"new"}


def _without_staging(folder: Path) -> Path:
    return folder.with_name(folder.name.removesuffix(_STAGING))


def _entries() -> list[Path]:
    return sorted((cache_root() / "stacks").glob("*"))


def cached() -> list[Installed]:
    prefixes = [path for path in _entries() if _STACK_NAME.fullmatch(path.name)]
    return [installed for prefix in prefixes if (installed := _read(prefix))]


def prune(keep: set[Path]) -> tuple[list[Path], list[Path]]:
    """Removes all other stacks and what killed installs left. Returns the removed and the busy."""
    prefixes = sorted({_without_staging(path) for path in _entries() if _is_ours(path)})
    others = [prefix for prefix in prefixes if not (prefix in keep and _read(prefix))]
    try:
        removed = [prefix for prefix in others if _remove_if_idle(prefix)]
    except OSError as error:
        raise _unwritable(error) from None
    return removed, [prefix for prefix in others if prefix not in removed]
