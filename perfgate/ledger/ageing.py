"""Bounds the folder's growth. Samples go first and full pages later, and all else stays.

A page is never deleted: a short one takes its place, so that no link to it goes dead.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from perfgate.ledger.folder import UNFINISHED, Entry, read_entry, record_folders, time_in
from perfgate.model.errors import InputError
from perfgate.model.units import parse_size
from perfgate.report.html import render_template
from perfgate.store.files import write_atomically
from perfgate.store.reports import ATTACHMENTS, BASELINE, CANDIDATE, REPORT

LIMIT_VARIABLE, DEFAULT_LIMIT = "PERFGATE_RESULTS_LIMIT", "400MB"
SAMPLES = (BASELINE, CANDIDATE, ATTACHMENTS)
SAMPLES_LAST, PAGES_LAST = timedelta(days=30), timedelta(days=90)
SHORT_MARK = b'<meta name="perfgate-page" content="short">'
_ABANDONED = timedelta(days=1)


def short_page(entry: Entry) -> bytes:
    return render_template("record.html", record=entry.record).encode(errors="replace")


def is_short(page: Path) -> bool:
    with page.open("rb") as file:
        return SHORT_MARK in file.read(256)


def is_as_written(entry: Entry, name: str) -> bool:
    path = entry.folder / name
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == entry.record.files.get(name)


def age(folder: Path, now: datetime, spared: Path | None = None) -> None:
    """Samples and full pages each get half of the limit. The `spared` record stays whole."""
    try:
        limit = parse_size(os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT)
    except ValueError as error:
        raise InputError(f"{LIMIT_VARIABLE}: {error}", "Correct it, or unset it.") from None
    dated = [(at, path) for path in record_folders(folder) if (at := time_in(path.name))]
    dated.sort(reverse=True)
    for names, lasts in ((SAMPLES, SAMPLES_LAST), ((REPORT,), PAGES_LAST)):
        room = limit // 2
        for started, path in dated:
            size = _size(path, names)
            room -= size
            if size and path != spared and (room < 0 or started < now - lasts):
                # Another gate may be at the same record, and a damaged one is left as it is.
                with suppress(OSError, InputError):
                    _shed(read_entry(path), names)
    for path in folder.glob(f"{UNFINISHED}{'[0-9a-f]' * 32}"):
        with suppress(OSError):
            if path.stat().st_mtime < (now - _ABANDONED).timestamp():
                shutil.rmtree(path)


def _size(folder: Path, names: Sequence[str]) -> int:
    size = 0
    for name in names:
        with suppress(OSError):
            if name != REPORT or not is_short(folder / name):
                size += (folder / name).stat().st_size
    return size


def _shed(entry: Entry, names: Sequence[str]) -> None:
    for name in names:
        if not is_as_written(entry, name):
            continue
        if name == REPORT:
            write_atomically({entry.report: short_page(entry)})
        else:
            (entry.folder / name).unlink()
