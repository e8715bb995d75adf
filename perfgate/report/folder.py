"""Writes a report folder. No file in it is replaced until all are written."""

from collections.abc import Mapping
from pathlib import Path

from perfgate.store.files import write_atomically
from perfgate.store.reports import (
    REPORT,
)


def write_report(out: Path, files: Mapping[str, str | bytes]) -> Path:
    """Returns the page's path."""
    encoded = (c.encode(errors="replace") if isinstance(c, str) else c for c in files.values())
    write_atomically(dict(zip((out / name for name in files), encoded, strict=True)))
    return out / REPORT
