"""Finds the files that make up an installed driver, from the libraries that it loaded.

Those libraries alone are not enough, since a driver opens data files and loads other libraries
late. So a driver or compiler brings its whole package, or its whole folder if it has no package.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from perfgate.measure.kept.packages import PackageManager, package_managers
from perfgate.model.fingerprint import Library

# These belong to the operating system, and an old copy would not work beside a new C library.
_OF_SYSTEM = re.compile(r"ld-|lib(c|m|dl|rt|pthread|util|resolv|mvec|nss_\w+|stdc\+\+|gcc_s)[.-]")
_SHARED_FOLDER = re.compile(r"(/usr(/local)?)?/lib(32|64)?(/[^/]+-linux-[^/]+)?")
_SHARED_PREFIXES = ("/", "/usr", "/usr/local", "/opt")
_BESIDE_LIB = ("share", "libexec", "amdgcn")  # Drivers look for these in the folder above theirs.
_NEVER_NEEDED = re.compile(
    r"/(site-packages|dist-packages|\.git|\.build-id|share/(doc|man|info|locale)|usr/src)(/|$)"
)


def of_driver(libraries: Iterable[Library]) -> list[Library]:
    """Returns the loaded libraries that a copy must hold."""
    return [
        library
        for library in libraries
        if library.role not in ("loader", "preloaded", "framework")
        and not library.is_of_python
        and not _OF_SYSTEM.match(library.name)
    ]


def driver_files(libraries: Sequence[Library], leave_out: Path) -> list[Path]:
    """Returns the files and links to copy, each in its real folder. None lies below `leave_out`."""
    loaded = {Path(library.path): library for library in libraries}
    unowned = [path for path, library in loaded.items() if library.role != "support"]
    found = set(loaded)
    managers = package_managers()
    for manager in managers:
        owners = manager.owners(unowned) if unowned else {}
        drivers = {package for path, package in owners.items() if loaded[path].role == "driver"}
        found.update(_of_packages(manager, set(owners.values()), drivers))
        unowned = [path for path in unowned if path not in owners]
    for folder in {path.parent for path in unowned}:
        found.update(_of_folder(folder, managers))
    for folder in {path.parent for path in loaded}:
        found.update(entry for entry in folder.iterdir() if _is_link_to(entry, loaded))
    real = {path.parent.resolve() / path.name for path in found}
    return sorted(
        path
        for path in real
        if (path.is_file() or path.is_symlink())
        and not path.is_relative_to(leave_out)
        and (path in loaded or not _NEVER_NEEDED.search(str(path)))
    )


def _is_link_to(entry: Path, targets: Iterable[Path]) -> bool:
    return entry.is_symlink() and Path(os.path.realpath(entry)) in targets


def _of_packages(manager: PackageManager, packages: set[str], drivers: set[str]) -> list[Path]:
    """Returns the files of these packages and of the driver's sibling packages.

    A driver's data is often in another package that was built from the same source.
    """
    if not packages:
        return []
    sources = manager.sources()
    wanted = {sources[package] for package in drivers if package in sources}
    siblings = {package for package, source in sources.items() if source in wanted}
    return manager.files(sorted(packages | siblings))


def _is_shared(folder: Path) -> bool:
    personal = (os.path.expanduser("~"), tempfile.gettempdir())  # noqa: PTH111 - it cannot fail
    return str(folder) in (*_SHARED_PREFIXES, *personal)


def _of_folder(folder: Path, managers: Sequence[PackageManager]) -> Iterator[Path]:
    if _is_shared(folder) or _SHARED_FOLDER.fullmatch(str(folder)):
        # A vendor's installer or a container toolkit put it among the system's own libraries.
        libraries = list(folder.glob("*.so*"))
        owned = {path for manager in managers for path in manager.owners(libraries)}
        yield from (path for path in libraries if path not in owned)
        return
    trees = [folder]
    if folder.name in ("lib", "lib64") and not _is_shared(folder.parent):
        trees += [folder.parent / name for name in _BESIDE_LIB]
    for tree in trees:
        for parent, folders, names in os.walk(tree):
            yield from (Path(parent, name) for name in (*folders, *names))
