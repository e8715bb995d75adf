"""Files under /proc and /sys, any of which may be missing."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
ROOT = Path("/")


def read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def number(*paths: Path, scale: float = 1.0) -> float | None:
    """From the first file that starts with one."""
    found = (re.match(r"-?\d+(\.\d+)?", read(path) or "") for path in paths)
    return next((float(match[0]) * scale for match in found if match), None)


def known(readings: Mapping[str, T | None]) -> dict[str, T]:
    """What is missing is left out, and never zero."""
    return {name: value for name, value in readings.items() if value is not None}


def kilobyte_fields(path: Path) -> dict[str, int]:
    """The `Name: 12 kB` lines, in bytes."""
    lines = re.findall(r"(?m)^(\w+):\s+(\d+) kB$", read(path) or "")
    return {name: int(size) * 1024 for name, size in lines}
