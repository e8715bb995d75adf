"""The data of a history: its runs, and how each metric moved over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import Literal

from perfgate.ledger.encoding import Sheet
from perfgate.model.run import Floats, Ints, Target

MIN_RUNS = 6  # It takes this many runs of a metric to find a change.
WITH_CHANGED_CODE = " with changed code"  # It ends the name of a stack under `gate --against`.
# A pause between runs is a gap if it is this long, and this many times the usual one.
_SHORTEST_GAP, _GAP_FACTOR = timedelta(days=7), 5
Order = Literal["commit", "date", "number", "name"]


@dataclass(frozen=True)
class Entry:
    """One run of a history, with its file and the time at which it started."""

    file: str
    started: datetime | None
    name: str = ""  # It tells the run from the others of its file or folder.
    commit: str | None = None
    committed: datetime | None = None


@dataclass(frozen=True)
class Change:
    """A step in a metric's level."""

    run: int  # The index of the first run after the step.
    size: float  # A fraction, or a difference if the metric is near zero. Positive is worse.
    stack: tuple[str, ...]  # What else changed at that run.
    cause: str = ""  # This says the same in words, and is empty if nothing did.
    before: float | None = None  # These are the levels on either side, in the trend's unit.
    after: float | None = None
    undone: int | None = None  # From this run on, the level is back where it was, or better.


@dataclass(frozen=True)
class DriverChange:
    """A run that had another stack, driver or OS kernel than the run before it."""

    run: int
    label: str  # This is the name or the version of what is new.
    clauses: tuple[str, ...]  # The most telling comes first.


@dataclass(frozen=True, eq=False)
class Trend:
    """How one metric of one benchmark moved over the runs."""

    target: Target
    benchmark: str
    metric: str
    unit: str
    is_absolute: bool
    tolerance: float
    runs: Ints  # The indexes of the runs that have the metric.
    values: Floats
    fitted: Floats
    changes: tuple[Change, ...] = ()
    drift: float | None = None  # The slope from the first run to the last, besides the steps.
    stack: str | None = None  # This is the newest stack of its line, if the device has several.
    sign: int = 1  # It is -1 where more of its unit is better.
    newest: Change | None = None  # Its last runs are far worse, and too few to make a step.
    # Only the page shows the rest. The two rows are the ends of each value's 95% interval, or NaN.
    intervals: Floats | None = None
    driver_changes: tuple[DriverChange, ...] = ()
    # These are the newest hosts and stacks of its line, which the page's filters go by.
    hosts: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ()
    runners: Ints | None = None  # Each point has a number, if its hosts have levels of their own.
    sheets: Mapping[int, Sheet] = field(default_factory=dict)  # Each tells a run's node and stack.

    @property
    def severity(self) -> float:
        """Returns its worst change, in tolerances. An improvement ranks just above no change."""
        sizes = [change.size for change in (*self.changes, self.newest) if change]
        sizes.append(self.drift or 0)
        return max(size if size > 0 else -size / 1000 for size in sizes) / self.tolerance


@dataclass(frozen=True)
class History:
    """All that the `history` command found."""

    runs: tuple[Entry, ...]
    trends: tuple[Trend, ...]  # The worst comes first.
    left_out: tuple[str, ...]  # Each line names a file or a benchmark, and gives the reason.
    order: Order = "date"
    false_alarm: float = 0.01

    def date_of(self, run: int) -> datetime | None:
        """Returns the date by which the run has its place."""
        entry = self.runs[run]
        return (self.order == "commit" and entry.committed) or entry.started

    @cached_property
    def dates(self) -> Sequence[datetime | None]:
        """The date of each run, if the dates are in the runs' order."""
        is_in_order = self.order == "date" or all(run.committed for run in self.runs)
        return [self.date_of(run) if is_in_order else None for run in range(len(self.runs))]

    def gaps(self, trend: Trend) -> dict[int, int]:
        """Returns each of the trend's runs that ends a long pause, with the run that began it."""
        if (key := trend.runs.tobytes()) not in self._gaps:
            pauses = {
                (before, run): end - start
                for before, run in pairwise(trend.runs.tolist())
                if (start := self.dates[before]) and (end := self.dates[run])
            }
            least = max(_SHORTEST_GAP, _GAP_FACTOR * median_low(pauses.values() or [timedelta()]))
            self._gaps[key] = {run: old for (old, run), pause in pauses.items() if pause >= least}
        return self._gaps[key]

    @cached_property
    def _gaps(self) -> dict[bytes, dict[int, int]]:
        return {}  # The metrics of a line mostly have the same runs.
