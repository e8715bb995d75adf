"""A rollout's folder: its journal, and the readings that the journal speaks of."""

import gzip
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perfgate.canary.entries import Begun, Event, Measured, Phase
from perfgate.canary.state import Rollout
from perfgate.model.errors import InputError
from perfgate.model.reading import Visit
from perfgate.model.run import first_edition
from perfgate.store import documents
from perfgate.store.files import write_atomically
from perfgate.store.journal import RESTORE, Entry, Journal, entries


@dataclass(frozen=True)
class _Readings:
    visits: dict[str, Visit]


def read_rollout(folder: Path) -> Rollout | None:
    """Returns the state of the rollout in this folder, or None if it has no journal."""
    rollout = None
    for entry, place in entries(folder, Entry[Event]):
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
        self.folder = folder
        self._visits: dict[tuple[int, Phase], Mapping[str, Visit]] = {}

    def _file(self, batch: int, phase: Phase) -> Path:
        return self.folder / "readings" / f"{batch}-{phase}.json.gz"

    def visits(self, batch: int, phase: Phase) -> Mapping[str, Visit]:
        if (batch, phase) not in self.rollout.measured:
            return {}
        if (batch, phase) not in self._visits:
            stored = documents.load(_Readings, self._file(batch, phase), RESTORE)
            self._visits[batch, phase] = stored.visits
        return self._visits[batch, phase]

    def editions(self) -> dict[str, int]:
        """Returns the edition of the catalog with which each SKU's rollout has begun."""
        editions: dict[str, int] = {}
        for batch in self.rollout.batches:
            if batch.sku not in editions:
                with suppress(InputError):  # A damaged file must not hold up a rollback.
                    visits = self.visits(batch.number, "before").values()
                    if edition := first_edition(r.measurement for visit in visits for r in visit):
                        editions[batch.sku] = edition
        return editions


class RolloutJournal(Readings, Journal[Event]):
    """Writes a rollout's events and readings. Given only `Begun`, it starts anew."""

    FORMAT = "journal"

    def __init__(self, folder: Path, rollout: Rollout | Begun) -> None:
        Journal.__init__(self, folder, rollout if isinstance(rollout, Begun) else None)
        super().__init__(folder, Rollout(rollout) if isinstance(rollout, Begun) else rollout)

    def _add(self, event: Event) -> None:
        self.rollout.add(event)

    def keep(self, batch: int, phase: Phase, visits: Mapping[str, Visit]) -> None:
        content = documents.encode("readings", _Readings(dict(visits)))
        write_atomically({self._file(batch, phase): gzip.compress(content, 3, mtime=0)})
        self._visits[batch, phase] = visits
        self.record(Measured(batch, phase))
