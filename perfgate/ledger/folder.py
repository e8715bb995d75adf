"""Finds the folder of kept results, adds a record to it, and reads all that it holds.

Each record is a folder with a name of its own, and nothing lists them. So two commands may add at
once, and copying one runner's folders among another's merges them.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from perfgate.ledger.encoding import decode_levels, decode_summary, encode_levels, encode_summary
from perfgate.model.errors import InputError, Place
from perfgate.model.record import Record, Sheet
from perfgate.store.files import as_utf8, read_bytes, write_atomically, write_failure
from perfgate.store.reports import KEPT_MARKER, REPORT, VERDICT

FOLDER = "perfgate-results"
VARIABLE = "PERFGATE_RESULTS"
SUMMARY = "record.json"
LEVELS = "levels.jsonl.gz"
MARKER = KEPT_MARKER
UNFINISHED = ".unfinished-"
_MARKER_TEXT = b'{"format": "perfgate-results", "version": 1}\n'
_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(\d{8}T\d{6}Z)-[a-z]+-[0-9a-f]{12}")
_MOST_BYTES = 2**28


@dataclass(frozen=True)
class Entry:
    """A record, and the folder in which it was found."""

    checksum: str
    record: Record
    folder: Path

    @cached_property
    def name(self) -> str:
        """The name that its folder was given, wherever it has been copied to since."""
        started = self.record.started.astimezone(UTC)
        return f"{started:{_STAMP}}-{self.record.kind}-{self.checksum[:12]}"

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def sheets(self) -> list[Sheet]:
        """Reads its levels, or raises an InputError that names their file."""
        path = self.folder / LEVELS
        return decode_levels(read_bytes(path, most=_MOST_BYTES), path)


@dataclass(frozen=True)
class Damage:
    """A record that cannot be read."""

    error: InputError
    started: datetime | None  # Its folder's name tells this, unless that was changed.
    pairs: frozenset[tuple[str, str]] | None = None  # Its verdict names these SKUs and stacks.

    def __str__(self) -> str:
        return f"{self.error.place}: {self.error.problem}"


@dataclass(frozen=True)
class Ledger:
    """All that a folder of kept results holds."""

    entries: tuple[Entry, ...] = ()  # The oldest comes first, and copies count once.
    damaged: tuple[Damage, ...] = ()
    foreign: tuple[Path, ...] = ()  # These files belong to no record.

    @property
    def left_out(self) -> list[str]:
        """A line for each file that was not used, which names it and gives the reason."""
        foreign = [f"{path}: this is not a kept result" for path in self.foreign]
        return [*map(str, self.damaged), *foreign]


def folder_of(matrix: Path) -> Path:
    return Path(os.environ.get(VARIABLE) or matrix.parent / FOLDER)


def is_ledger(folder: Path) -> bool:
    """Whether perfgate keeps results here. A copy may have brought the records alone."""
    try:
        return (folder / MARKER).is_file() or any(
            _NAME.fullmatch(path.name) or (path / MARKER).is_file() for path in folder.iterdir()
        )
    except OSError:
        return False


def add(
    folder: Path,
    record: Record,
    sheets: Sequence[Sheet] = (),
    lasting: Mapping[str, bytes] = {},
    ageing: Mapping[str, bytes] = {},
) -> Entry:
    """Adds a record with its other files. Nobody sees it before all of them are on the disk."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in ageing.items()}
    record = replace(record, files=digests)
    checksum, summary = encode_summary(record)
    entry = Entry(checksum, record, folder)
    entry = replace(entry, folder=folder / entry.name)
    files = {SUMMARY: summary, LEVELS: encode_levels(sheets), **lasting, **ageing}
    unfinished = folder / f"{UNFINISHED}{uuid.uuid4().hex}"
    try:
        _claim(folder)
        write_atomically({unfinished / name: content for name, content in files.items()})
        if not entry.folder.exists():
            unfinished.rename(entry.folder)
    except OSError as error:
        raise write_failure(folder, error) from None
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return entry


def _claim(folder: Path) -> None:
    """Makes the folder, unless the user has one of that name. Git is told to ignore it."""
    if (folder / MARKER).is_file():
        return
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    if any(not name.startswith((".", "lost+found")) for name in names) and not is_ledger(folder):
        remedy = f"Move it away, or name another folder in {VARIABLE}."
        raise InputError("this folder holds files of your own", remedy, Place(str(folder)))
    ignore = {} if ".gitignore" in names else {folder / ".gitignore": b"*\n"}
    write_atomically({folder / MARKER: _MARKER_TEXT} | ignore)


def read(*folders: Path) -> Ledger:
    """Reads each summary, however deep a copy has put it. A folder that is absent holds none."""
    entries: dict[str, Entry] = {}
    damaged: dict[Path, Damage] = {}
    foreign = []
    for path, is_record in (found for folder in folders for found in _walk(folder)):
        if not is_record:
            foreign.append(path)
            continue
        try:
            entry = read_entry(path)
        except InputError as error:
            damaged[path] = Damage(error, time_in(path.name), _pairs_in(path))
        else:
            entries.setdefault(entry.checksum, entry)
    whole = {entry.name for entry in entries.values()} if damaged else set()
    return Ledger(
        tuple(sorted(entries.values(), key=lambda one: (one.record.started, one.checksum))),
        tuple(damage for path, damage in damaged.items() if path.name not in whole),
        (*foreign, *(path for path in damaged if path.name in whole)),
    )


def read_entry(folder: Path) -> Entry:
    path = folder / SUMMARY
    content = read_bytes(path, most=_MOST_BYTES)
    if not content.startswith((b"{\n", b"{\r\n")):
        content = as_utf8(content)
    return Entry(*decode_summary(content, path), folder)


def _pairs_in(folder: Path) -> frozenset[tuple[str, str]] | None:
    try:
        verdict = json.loads(read_bytes(folder / f"{VERDICT}.gz", most=_MOST_BYTES))
        pairs = frozenset((pair["sku"], pair["stack"]) for pair in verdict["pairs"])
        return pairs if pairs and all(map(all, pairs)) else None
    except (InputError, ValueError, LookupError, TypeError):
        return None


def time_in(name: str) -> datetime | None:
    """When the record of this name started."""
    found = _NAME.match(name)
    try:
        return datetime.fromisoformat(found[1]) if found else None
    except ValueError:
        return None


def _walk(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Each record's folder, and each file outside of those. An unreadable folder may be either."""
    try:
        with os.scandir(folder) as listing:
            found = sorted(listing, key=lambda one: one.name)
    except FileNotFoundError:
        return
    except OSError as error:
        yield folder, not isinstance(error, NotADirectoryError)
        return
    if {SUMMARY, LEVELS} <= {one.name for one in found}:
        yield folder, True
        return
    for one in found:
        if one.name.startswith(".") or one.name in (MARKER, "lost+found"):
            continue
        if one.is_dir() and _NAME.match(one.name):
            yield folder / one.name, True
        elif one.is_dir(follow_symlinks=False):
            yield from _walk(folder / one.name)
        else:
            yield folder / one.name, False


def record_folders(folder: Path) -> list[Path]:
    return [path for path, is_record in _walk(folder) if is_record]
