"""The answer of `perfgate outliers`."""

from dataclasses import dataclass

from perfgate.model.direction import direction_of
from perfgate.model.target import Target


@dataclass(frozen=True)
class Outlier:
    """One metric of one device, which differs from the SKU's median."""

    sku: str
    node: str
    device: str | None
    benchmark: str
    metric: str
    change: float  # This is a fraction of the median, and positive is worse.
    value: float
    median: float
    unit: str
    loaded: str = ""  # What the node had loaded, if most of its peers had something else.
    sign: int | None = None  # It is -1 where a higher level is better.

    @property
    def in_words(self) -> str:
        """The change, such as "30.0% slower"."""
        return direction_of(self.metric, self.unit, self.sign).change(self.change)


@dataclass(frozen=True)
class Spread:
    """How one metric scatters over a SKU's devices. All changes are from their median."""

    sku: str
    benchmark: str
    metric: str
    unit: str
    median: float
    nodes: int
    low: float | None  # A typical device would be named below this change.
    high: float | None  # And above this one. None means that no change would do.
    changes: tuple[float, ...]  # There is one for each device.
    places: tuple[Target, ...] = ()  # These are the devices that have the changes.
    sign: int | None = None  # It is -1 where a higher level is better.


@dataclass(frozen=True)
class Gap:
    """A node that could not be compared in full, and why."""

    sku: str
    node: str
    reason: str


@dataclass(frozen=True)
class Survey:
    """All that comparing nodes with their peers has found. The largest outliers come first."""

    outliers: tuple[Outlier, ...]
    spreads: tuple[Spread, ...]
    not_compared: tuple[Gap, ...]
    nodes: int
    false_alarm: float
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        if self.outliers:
            return 1
        return 3 if self.not_compared else 0
