"""A rollout's folder: its journal, and the readings that the journal speaks of."""

import gzip
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.entries import Begun, Event, Measured, Phase
from perfgate.canary.state import Rollout
from perfgate.model.errors import InputError
from perfgate.model.reading import Visit
from perfgate.store import documents
from perfgate.store.files import write_atomically
from perfgate.store.journal import RESTORE, Appender, entries


@dataclass(frozen=True)
class _Entry:
    what: Event
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class _Readings:
    visits: dict[str, Visit]


def read_rollout(folder: Path) -> Rollout | None:
    """The state of the rollout in this folder, or None if it has no journal."""
    rollout = None
    for entry, place in entries(folder, _Entry):
        if rollout:
            try:
                rollout.add(entry.what, entry.at)
            except KeyError as error:
                problem = f"it names {error}, which it never began"
                raise InputError(problem, RESTORE, place) from None
        elif isinstance(entry.what, Begun):
            rollout = Rollout(entry.what, entry.at)
        else:
            raise InputError("the journal has lost its first line", RESTORE, place)
    return rollout


class Readings:
    """Gives the visits that a rollout's journal speaks of, and writes nothing."""

    def __init__(self, folder: Path, rollout: Rollout) -> None:
        self.rollout = rollout
        self._folder = folder
        self._visits: dict[tuple[int, Phase], Mapping[str, Visit]] = {}

    def _file(self, batch: int, phase: Phase) -> Path:
        return self._folder / "readings" / f"{batch}-{phase}.json.gz"

    def visits(self, batch: int, phase: Phase) -> Mapping[str, Visit]:
        if (batch, phase) not in self.rollout.measured:
            return {}
        if (batch, phase) not in self._visits:
            stored = documents.load(_Readings, self._file(batch, phase), RESTORE)
            self._visits[batch, phase] = stored.visits
        return self._visits[batch, phase]


class Journal(Readings):
    """Writes a rollout's entries and readings, and keeps its state in step with them."""

    def __init__(self, folder: Path, rollout: Rollout | Begun) -> None:
        first_entry = None
        if isinstance(rollout, Begun):
            first_entry = _Entry(rollout)
            rollout = Rollout(rollout)
        super().__init__(folder, rollout)
        self.lock = threading.Lock()  # Whoever holds it sees the state between two entries.
        self._lines = Appender(folder, "journal", first_entry)

    def record(self, event: Event) -> None:
        with self.lock:  # The rollout must take the events in the order of the file.
            self._lines.append(_Entry(event))
            self.rollout.add(event)

    def keep(self, batch: int, phase: Phase, visits: Mapping[str, Visit]) -> None:
        content = documents.encode("readings", _Readings(dict(visits)))
        write_atomically({self._file(batch, phase): gzip.compress(content, 3, mtime=0)})
        self._visits[batch, phase] = visits
        self.record(Measured(batch, phase))
