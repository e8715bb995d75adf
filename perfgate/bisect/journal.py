"""A bisect's folder: its journal, and the runs that later steps are held against."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from perfgate.bisect.bisection import Asked, Trial
from perfgate.fleet.events import Hooked, Marked
from perfgate.model.errors import InputError
from perfgate.model.run import Run
from perfgate.store.files import write_atomically
from perfgate.store.journal import RESTORE, Appender, entries
from perfgate.store.reports import BISECT, PAIR
from perfgate.store.results import encode_run, load_run

_RUNS = "runs"
Event = Asked | Trial | Hooked | Marked


@dataclass(frozen=True)
class _Entry:
    what: Event
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


def read_events(folder: Path) -> list[Event]:
    events: list[Event] = []
    for entry, place in entries(folder, _Entry):
        asked, what = events[0] if events else entry.what, entry.what
        if not isinstance(asked, Asked) or len(asked.stacks) < 2:
            raise InputError("this is not the journal of a bisect", RESTORE, place)
        of_releases = isinstance(what, Trial) and what.purpose != "mix"
        if of_releases and not {what.base, what.stack} <= set(asked.stacks):  # type: ignore[union-attr]
            raise InputError("it names a stack that the bisect does not have", RESTORE, place)
        events.append(what)
    return events


class BisectJournal:
    """For whoever holds the folder's lock. With only the question, it starts anew."""

    def __init__(self, folder: Path, events: Sequence[Event]) -> None:
        self.folder = folder
        self.events = list(events)
        is_new = len(events) == 1
        if is_new:
            (folder / BISECT).unlink(missing_ok=True)
            for name in (PAIR, _RUNS):
                shutil.rmtree(folder / name, ignore_errors=True)
        self._lines = Appender(folder, "bisect-journal", _Entry(events[0]) if is_new else None)

    @property
    def asked(self) -> Asked:
        return next(event for event in self.events if isinstance(event, Asked))

    @property
    def trials(self) -> list[Trial]:
        return [event for event in self.events if isinstance(event, Trial)]

    @property
    def hooks(self) -> list[Hooked]:
        return [event for event in self.events if isinstance(event, Hooked)]

    def record(self, event: Event) -> None:
        self._lines.append(_Entry(event))
        self.events.append(event)

    def _file(self, key: int, number: int) -> Path:
        return self.folder / _RUNS / f"{key}-{number}.json.gz"

    def keep(self, key: int, number: int, run: Run) -> None:
        path = self._file(key, number)
        write_atomically({path: encode_run(run, path)})

    def runs(self, key: int) -> list[Run]:
        found: list[Run] = []
        while (path := self._file(key, len(found))).exists():
            found.append(load_run(path))
        return found
