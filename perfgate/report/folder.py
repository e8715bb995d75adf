"""This module writes the files of a report into their folder."""

from collections.abc import Mapping
from pathlib import Path

from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import REPORT


def encoded(files: Mapping[str, str | bytes]) -> dict[str, bytes]:
    return {
        name: content.encode(errors="replace") if isinstance(content, str) else content
        for name, content in files.items()
    }


def write_report(
    out: Path, files: Mapping[str, str | bytes], obsolete: tuple[str, ...] = ()
) -> Path:
    """Writes all of the files or none, and returns the path of the page."""
    OwnedFolder(out).write(encoded(files), obsolete)
    return out / REPORT
