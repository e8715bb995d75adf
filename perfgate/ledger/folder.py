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
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from perfgate.ledger.encoding import (
    Sheet,
    decode_levels,
    decode_summary,
    encode_levels,
    encode_summary,
)
from perfgate.model.errors import InputError, Place
from perfgate.model.record import Record
from perfgate.store.documents import text_of
from perfgate.store.files import read_bytes, write_atomically, write_failure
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
_MARK = re.compile(rf"{_NAME.pattern}\.failed-([0-9a-f]{{12}})")
_MOST_BYTES = 2**28


@dataclass(frozen=True)
class Entry:
    """A record, and the folder in which it was found."""

    checksum: str
    record: Record
    folder: Path

    @cached_property
    def name(self) -> str:
        """Returns the name that its folder was given, wherever it has been copied to since."""
        started = self.record.started.astimezone(UTC)
        return f"{started:{_STAMP}}-{self.record.kind}-{self.tag}"

    @property
    def tag(self) -> str:
        """Returns the end of its name, by which other records refer to it."""
        return self.checksum[:12]

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def sheets(self) -> list[Sheet]:
        """Reads its levels, or raises an InputError that names their file."""
        path = self.folder / LEVELS
        return decode_levels(read_bytes(path, most=_MOST_BYTES), path)


@dataclass(frozen=True)
class Damage:
    """A record that cannot be read, or the mark of a failure whose record could not be written."""

    error: InputError
    name: str | None  # Its path tells the record's name, unless that was changed.
    pairs: frozenset[str] | None = None  # These are the digests of its pairs, if they are known.
    may_be_regression: bool = True
    is_mark: bool = False

    @property
    def started(self) -> datetime | None:
        return time_in(self.name or "")

    @property
    def tag(self) -> str | None:
        return tag_in(self.name or "")

    def concerns(self, sku: str, stack: str) -> bool:
        return self.pairs is None or _digest_of_pair(sku, stack) in self.pairs

    def __str__(self) -> str:
        return f"{self.error.place}: {self.error.problem}"


@dataclass(frozen=True)
class Ledger:
    """All that a folder of kept results holds."""

    entries: tuple[Entry, ...] = ()  # The oldest by `order` comes first, and copies count once.
    damaged: tuple[Damage, ...] = ()
    foreign: tuple[Path, ...] = ()  # These files belong to no record.

    @property
    def left_out(self) -> list[str]:
        """Returns a line for each file that was not used, with its name and the reason."""
        foreign = [f"{path}: this is not a kept result" for path in self.foreign]
        return [*map(str, self.damaged), *foreign]


def folder_of(matrix: Path) -> Path:
    return Path(os.environ.get(VARIABLE) or matrix.parent / FOLDER)


def is_ledger(folder: Path) -> bool:
    """Tells whether perfgate keeps results here. A copy may have brought the records alone."""
    try:
        return (folder / MARKER).is_file() or any(
            _NAME.match(path.name) or (path / MARKER).is_file() for path in folder.iterdir()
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
    _write(entry.folder, {SUMMARY: summary, LEVELS: encode_levels(sheets), **lasting, **ageing})
    return entry


def _write(to: Path, files: Mapping[str, bytes]) -> None:
    folder = to.parent
    unfinished = folder / f"{UNFINISHED}{uuid.uuid4().hex}"
    try:
        _claim(folder)
        write_atomically({unfinished / name: content for name, content in files.items()})
        if not to.exists():
            unfinished.rename(to)
    except OSError as error:
        raise write_failure(folder, error) from None
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def move(entry: Entry, folder: Path) -> None:
    """Moves a record into another folder, which may be on another disk."""
    _write(folder / entry.name, {path.name: path.read_bytes() for path in entry.folder.iterdir()})
    remove(entry.folder)
    for mark in folder.glob(f"{entry.name}.failed-*"):
        remove(mark)


def remove(path: Path) -> None:
    """Removes a record or a mark, so that nobody sees half of it."""
    if path.is_dir():
        shutil.rmtree(path.rename(path.with_name(f"{UNFINISHED}{uuid.uuid4().hex}")))
    else:
        path.unlink(missing_ok=True)


def mark_failures(folder: Path, record: Record) -> list[Path]:
    """Leaves an empty file for each failed pair, if it can. Only a folder of results gets any."""
    name, marks = Entry(encode_summary(record)[0], record, folder).name, []
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for pair in record.failures if _may_claim(folder) else ():
            mark = folder / f"{name}.failed-{_digest_of_pair(pair.sku, pair.stack)}"
            mark.touch()
            marks.append(mark)
    return marks


def _digest_of_pair(sku: str, stack: str) -> str:
    return hashlib.sha256(json.dumps([sku, stack]).encode()).hexdigest()[:12]


def _may_claim(folder: Path) -> bool:
    names = (path.name for path in folder.iterdir())
    return all(name.startswith((".", "lost+found")) for name in names) or is_ledger(folder)


def _claim(folder: Path) -> None:
    """Makes the folder, unless the user has one of that name. Git is told to ignore it."""
    if (folder / MARKER).is_file():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if not _may_claim(folder):
        remedy = f"Move it away, or name another folder in {VARIABLE}."
        raise InputError("this folder holds files of your own", remedy, Place(str(folder)))
    ignore = {} if os.path.lexists(folder / ".gitignore") else {folder / ".gitignore": b"*\n"}
    write_atomically({folder / MARKER: _MARKER_TEXT} | ignore)


def read(*folders: Path) -> Ledger:
    """Reads each summary, however deep a copy has put it. A folder that is absent holds none."""
    entries: dict[str, Entry] = {}
    damaged: dict[Path, Damage] = {}
    foreign = []
    visited: set[str] = set()
    for path, is_record in (found for folder in folders for found in _walk(folder, visited)):
        if is_record:
            try:
                entry = read_entry(path)
            except InputError as error:
                damaged[path] = _damage_of(path, error)
            else:
                entries.setdefault(entry.checksum, entry)
        elif mark := _MARK.fullmatch(path.name):
            problem = "a command found a failure, and could not keep its result"
            unkept = InputError(problem, "Gate again.", Place(str(path)))
            damaged[path] = Damage(unkept, path.stem, frozenset([mark[2]]), is_mark=True)
        else:
            foreign.append(path)
    whole = {entry.name for entry in entries.values()} if damaged else set()
    # A copy that was made while a gate ran may still have that gate's early records.
    replaced = {tag for entry in entries.values() for tag in entry.record.replaces}
    final = (entry for entry in entries.values() if entry.tag not in replaced)
    return Ledger(
        tuple(sorted(final, key=lambda entry: (entry.record.order, entry.checksum))),
        tuple(d for d in damaged.values() if d.name not in whole and d.tag not in replaced),
        (*foreign, *(path for path in damaged if path.name in whole)),
    )


def read_entry(folder: Path) -> Entry:
    path = folder / SUMMARY
    content = text_of(read_bytes(path, most=_MOST_BYTES)).encode()
    return Entry(*decode_summary(content, path), folder)


def _damage_of(folder: Path, error: InputError) -> Damage:
    """Describes a damaged record, with what the verdict beside it still tells of it."""
    named = _NAME.match(folder.name)
    damage = Damage(error, named[0] if named else None)
    with suppress(InputError, ValueError, LookupError, TypeError):
        verdict = json.loads(read_bytes(folder / f"{VERDICT}.gz", most=_MOST_BYTES))
        pairs = [(pair["sku"], pair["stack"]) for pair in verdict["pairs"]]
        if pairs and all(map(all, pairs)):
            digests = frozenset(_digest_of_pair(*pair) for pair in pairs)
            return Damage(error, damage.name, digests, verdict["outcome"] == "regression")
    return damage


def tag_in(name: str) -> str | None:
    """Returns the tag of the record that has this name, or this mark."""
    found = _NAME.match(name)
    return found[0].rpartition("-")[2] if found else None


def time_in(name: str) -> datetime | None:
    """Returns when the record of this name started."""
    found = _NAME.match(name)
    try:
        return datetime.fromisoformat(found[1]) if found else None
    except ValueError:
        return None


def _walk(folder: Path, visited: set[str] | None) -> Iterator[tuple[Path, bool]]:
    """Lists each record's folder and each other file. An unreadable folder may be either.

    With `visited`, which ends loops, it follows links to other runners' folders.
    """
    if visited is not None:
        if (real := os.path.realpath(folder)) in visited:
            return
        visited.add(real)
    try:
        with os.scandir(folder) as listing:
            found = sorted(listing, key=lambda child: child.name)
    except FileNotFoundError:
        return
    except OSError as error:
        yield folder, not isinstance(error, NotADirectoryError)
        return
    if {SUMMARY, LEVELS} <= {child.name for child in found}:
        yield folder, True
        return
    for child in found:
        if child.name.startswith(".") or child.name in (MARKER, "lost+found"):
            continue
        path = folder / child.name
        if child.is_symlink() and not os.path.exists(path):  # noqa: PTH110 - Path.exists can raise
            yield path, True  # It may lead to a runner's disk that is not mounted.
        elif child.is_dir() and _NAME.match(child.name):
            yield path, True
        elif child.is_dir(follow_symlinks=visited is not None):
            yield from _walk(path, visited)
        else:
            yield path, False


def record_folders(folder: Path) -> list[Path]:
    """Returns the records that are this folder's to clean, which those behind a link are not."""
    return [path for path, is_record in _walk(folder, None) if is_record]
