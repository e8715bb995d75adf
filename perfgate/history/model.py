"""These types describe a history: its runs, and how each metric moved over them."""

from dataclasses import dataclass
from datetime import datetime

from perfgate.model.run import Target

MIN_RUNS = 6  # It takes this many runs of a metric to find a change.


@dataclass(frozen=True)
class Entry:
    """One run of a history, with its file and the time at which it started."""

    file: str
    started: datetime | None


@dataclass(frozen=True)
class Change:
    """A step in a metric's level."""

    run: int  # The index of the first run after the step.
    size: float  # A fraction, or a difference if the metric is near zero. Positive is worse.
    stack: tuple[str, ...]  # What else changed at that run.


@dataclass(frozen=True)
class Trend:
    """How one metric of one benchmark moved over the runs."""

    target: Target
    benchmark: str
    metric: str
    unit: str
    is_absolute: bool
    tolerance: float
    runs: tuple[int, ...]  # The indexes of the runs that have the metric.
    values: tuple[float, ...]
    fitted: tuple[float, ...]
    changes: tuple[Change, ...] = ()
    drift: float | None = None  # The slope from the first run to the last, besides the steps.

    @property
    def severity(self) -> float:
        """Its worst change, in tolerances. An improvement ranks just above no change."""
        sizes = [change.size for change in self.changes] + [self.drift or 0]
        return max(size if size > 0 else -size / 1000 for size in sizes) / self.tolerance


@dataclass(frozen=True)
class History:
    """All that the `history` command found."""

    runs: tuple[Entry, ...]
    trends: tuple[Trend, ...]  # The worst comes first.
    left_out: tuple[str, ...]  # Each line names a file or a benchmark, and gives the reason.
