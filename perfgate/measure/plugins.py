"""Backends, probes and the declarations of APIs are entry points, perfgate's own too."""

import runpy
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, distributions, entry_points
from pathlib import Path

from perfgate.node.apis.base import DriverApi

BACKENDS, PROBES, APIS = "perfgate.backends", "perfgate.probes", "perfgate.apis"


@cache
def _installed(group: str) -> tuple[EntryPoint, ...]:
    """Returns the entry points beside perfgate. Finding them reads every package's metadata."""
    return tuple(entry_points(group=group))


def _of_stack(group: str, prefix: Path | None) -> Iterator[EntryPoint]:
    for package in distributions(path=[str(prefix)] if prefix else []):
        yield from package.entry_points.select(group=group)


def plugins(group: str, prefix: Path | None) -> dict[str, str]:
    """Returns each plugin's `module:name`. A stack's own packages replace the installed ones."""
    points = [*_installed(group), *_of_stack(group, prefix)]
    return {point.name: point.value for point in points}


def declared_apis(prefix: Path | None = None) -> dict[str, DriverApi]:
    """Returns the APIs that plugins declare, by name.

    A stack's own module is run and not imported, since another stack may have another.
    """
    kinds = {point.name: point.load() for point in _installed(APIS)}
    for point in _of_stack(APIS, prefix):
        module = Path(str(prefix), *point.module.split("."))
        file = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
        kinds[point.name] = runpy.run_path(str(file))[point.attr]
    return {name: kinds[name]() for name in sorted(kinds)}
