"""Reads and writes journal.jsonl, the write-ahead log of a job that can resume after a kill."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from perfgate.model.errors import InputError, Place
from perfgate.store import documents
from perfgate.store.files import read_bytes, write_atomically, write_failure
from perfgate.store.reports import JOURNAL

T = TypeVar("T")
RESTORE = "Restore it from a copy. Its `hook` lines say which nodes were touched."


def entries(folder: Path, kind: type[T]) -> Iterator[tuple[T, Place]]:
    """Each whole entry of the folder's journal, with its line for a message."""
    path = folder / JOURNAL
    # A line without its end was being written at a kill, so its action never began.
    lines = read_bytes(path).split(b"\n")[:-1] if path.exists() else []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = Place(str(path), number)
        try:
            yield documents.decode(kind, line, path), place
        except InputError as error:
            raise InputError(error.problem, RESTORE, place) from None


class Appender:
    """Adds entries to a journal, each of which is on the disk before `append` returns.

    Only one thread may use it, with the folder's lock held. Given a first entry, it starts anew.
    """

    def __init__(self, folder: Path, kind: str, first: object | None) -> None:
        self._path = folder / JOURNAL
        self._kind = kind
        if first:
            write_atomically({self._path: documents.encode(kind, first)})
        self._end = read_bytes(self._path).rfind(b"\n") + 1

    def append(self, entry: object) -> None:
        line = documents.encode(self._kind, entry)
        try:
            with self._path.open("r+b") as file:
                file.seek(self._end)
                file.truncate()  # Drops a line that a kill cut off.
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise write_failure(self._path, error) from None
        self._end += len(line)
