"""Reads and writes journal.jsonl, the write-ahead log of a job that can resume after a kill."""

import json
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from perfgate.model.errors import InputError, Place
from perfgate.store import documents
from perfgate.store.files import read_bytes, write_atomically, write_failure
from perfgate.store.reports import JOURNAL

E = TypeVar("E")
RESTORE = "Restore it from a copy. Its `hook` lines say which nodes were touched."
_ENTRY_START = '{"format":"perfgate-'


@dataclass(frozen=True)
class Entry(Generic[E]):
    """One line of a journal: an event, and when it was written."""

    what: E
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


def entries(folder: Path, kind: type[Entry[E]]) -> Iterator[tuple[Entry[E], Place]]:
    """Yields each entry of the folder's journal with its line, or nothing if there is no journal.

    A journal that is there and cannot be read is refused, so that no job starts anew over it.
    """
    path = folder / JOURNAL
    if not os.path.lexists(path):
        return
    lines = _whole_lines(path)
    if not any(line.strip() for line in lines):
        remedy = "Restore it from a copy. If no node was touched, delete it."
        raise InputError("the journal is empty", remedy, Place(str(path)))
    if not any('"perfgate-' in line for line in lines):
        problem = "perfgate did not write this file, so it is not replaced"
        remedy = "Restore it from a copy if it was a journal. Move it away if it is your own."
        raise InputError(problem, remedy, Place(str(path)))
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = Place(str(path), number)
        try:
            yield documents.parse(kind, line, path), place
        except InputError as error:
            remedy = error.remedy if error.remedy == documents.UPGRADE else RESTORE
            raise InputError(error.problem, remedy, place) from None


def _whole_lines(path: Path) -> list[str]:
    """Returns the journal's lines, without a last one that a kill or a power cut left unfinished.

    The action of that line never began. The first line is written at once, so it is always whole.
    """
    lines = re.split(r"\r\n?|\n", documents.text_of(read_bytes(path, RESTORE)))
    if not lines[-1] or (len(lines) > 1 and _is_unfinished(lines[-1])):
        lines.pop()
    return lines


def _is_unfinished(line: str) -> bool:
    """Tells whether this is the start of one entry. A power cut may leave zeros for the rest."""
    written = line.rstrip("\0")
    if not _ENTRY_START.startswith(written[: len(_ENTRY_START)]) or _ENTRY_START in written[1:]:
        return False
    try:
        json.JSONDecoder().raw_decode(written)
    except (ValueError, RecursionError):
        return True
    return False


class Journal(ABC, Generic[E]):
    """Writes a job's events to its folder, and keeps the job's state in step with them.

    The folder's lock must be held. Given a first event, it starts the journal anew.
    """

    FORMAT: ClassVar[str]

    def __init__(self, folder: Path, first: E | None) -> None:
        self.folder = folder
        self.lock = threading.Lock()  # Whoever holds it sees the state between two events.
        self._path = folder / JOURNAL
        self._end: int | None = None  # The next entry starts at this byte.
        if first:
            content = documents.encode(self.FORMAT, Entry(first))
            write_atomically({self._path: content})
            self._end = len(content)

    def record(self, event: E) -> None:
        """Puts the event on the disk, and only then adds it to the state."""
        with self.lock:
            self._append(event)
            self._add(event)

    @abstractmethod
    def _add(self, event: E) -> None:
        """Adds an event that has just been written to the job's state."""

    def _append(self, event: E) -> None:
        line = documents.encode(self.FORMAT, Entry(event))
        try:
            if self._end is None:
                self._end = self._normalise()
            with self._path.open("r+b") as file:
                file.seek(self._end)
                file.truncate()  # Drops a line that a kill cut off.
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise write_failure(self._path, error) from None
        self._end += len(line)

    def _normalise(self) -> int:
        """Undoes what an editor did to the encoding and line ends. Returns where the lines end."""
        content = "".join(f"{line}\n" for line in _whole_lines(self._path)).encode()
        if not self._path.read_bytes().startswith(content):
            write_atomically({self._path: content})
        return len(content)
