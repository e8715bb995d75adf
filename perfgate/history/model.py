"""Many runs over time."""

from dataclasses import dataclass
from datetime import datetime

from perfgate.model.run import Target

MIN_RUNS = 6  # to find a change in


@dataclass(frozen=True)
class Entry:
    file: str
    started: datetime | None


@dataclass(frozen=True)
class Change:
    """A size is a fraction, or a difference where the metric is near zero. Positive is worse."""

    run: int  # the first one after it
    size: float
    stack: tuple[str, ...]  # what else changed there


@dataclass(frozen=True)
class Trend:
    target: Target
    benchmark: str
    metric: str
    unit: str
    is_absolute: bool
    tolerance: float
    runs: tuple[int, ...]  # those that have it
    values: tuple[float, ...]
    fitted: tuple[float, ...]
    changes: tuple[Change, ...] = ()
    drift: float | None = None  # from the first run to the last, besides the changes

    @property
    def severity(self) -> float:
        sizes = [change.size for change in self.changes] + [self.drift or 0]
        return max(size if size > 0 else -size / 1000 for size in sizes) / self.tolerance


@dataclass(frozen=True)
class History:
    runs: tuple[Entry, ...]
    trends: tuple[Trend, ...]  # worst first
    left_out: tuple[str, ...]  # files and benchmarks, and why
