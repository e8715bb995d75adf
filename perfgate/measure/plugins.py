"""Backends and probes are entry points, perfgate's own too. The gate finds them for its workers."""

from importlib.metadata import distributions, entry_points
from pathlib import Path

BACKENDS, PROBES = "perfgate.backends", "perfgate.probes"


def plugins(group: str, prefix: Path | None) -> dict[str, str]:
    """Returns each plugin's `module:name`. A stack's own packages replace the installed ones."""
    points = list(entry_points(group=group))
    for package in distributions(path=[str(prefix)] if prefix else []):
        points += package.entry_points.select(group=group)
    return {point.name: point.value for point in points}
