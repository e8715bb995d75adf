"""Puts a change into words, such as "12.0% slower" or "4 MiB more".

A stored change is a change in cost, and positive is worse. A reader checks it against the two
levels, so a percentage in words is always how far the level moved: a time that goes from 100 to
125 is 25% slower, and a rate that goes from 100 to 80 is 20% slower. Both are stored as +0.25.
"""

from dataclasses import dataclass
from functools import cache, cached_property

from perfgate.model.metrics import kind_of
from perfgate.model.units import format_difference, format_percent

_TWOFOLD = 1.9995  # From here on a change in speed is a factor, since "100% slower" misleads.
_LEAST_COST = 1e-6


@dataclass(frozen=True)
class Direction:
    """The words for the changes of one metric. Each method takes changes as they are stored."""

    worse: str
    better: str
    sign: int = 1  # It is -1 where more is better.
    difference_unit: str | None = None  # It is set where changes are differences, not fractions.

    @property
    def is_speed(self) -> bool:
        return self.worse == "slower"

    def word(self, change: float) -> str:
        return self.worse if change > 0 else self.better

    def moved(self, change: float) -> float:
        """Returns the fraction of the baseline's level by which the level moved, without a sign."""
        return abs(max(1 + change, _LEAST_COST) ** self.sign - 1)

    def size(self, change: float) -> str:
        """Returns the amount alone, such as "12.0%", "2.2×" or "4 MiB"."""
        if self.difference_unit is not None:
            return format_difference(abs(change), self.difference_unit).removeprefix("+")
        cost = max(1 + change, _LEAST_COST)
        factor = max(cost, 1 / cost)
        if self.is_speed and factor >= _TWOFOLD:
            return f"{factor:,.0f}×" if factor >= 99.95 else f"{factor:.1f}×"
        moved = self.moved(change)
        return f"{moved:,.0%}" if moved >= 0.9995 else f"{moved:.1%}"

    def change(self, change: float | None) -> str:
        """Returns a change in words, such as "12.0% slower", "2.2× faster" or "no change"."""
        if change is None:
            return "–"
        size = self.size(change)
        return "no change" if size == self._nil else f"{size} {self.word(change)}"

    def allowed(self, tolerance: float) -> str:
        """Returns a tolerance in the terms of `size`, so 5% more time is 4.8% of a rate."""
        size = self.size(tolerance)
        if size.endswith("%") and self.sign > 0:
            return format_percent(tolerance)
        return size

    @cached_property
    def _nil(self) -> str:
        return self.size(0)


@cache
def direction_of(metric: str, unit: str, sign: int | None = None) -> Direction:
    """Returns the words for a metric whose levels are shown in `unit`.

    Give `sign` for a user's own number, where the unit may not tell whether more is better.
    """
    kind = kind_of(metric)
    if kind.stays_equal:
        words = ("higher", "lower")[:: kind.sign]
        return Direction(words[0], words[1], difference_unit=unit)
    if not kind.scale.is_relative:
        return Direction("more", "less", difference_unit=unit)
    if unit.endswith("/s") and (kind.work or sign != 1):
        return Direction("slower", "faster", -1)
    sign = sign or kind.sign
    if unit == "s" and sign > 0:
        return Direction("slower", "faster")
    if unit == "B":
        return Direction("more", "less") if sign > 0 else Direction("less", "more", -1)
    return Direction("worse", "better", sign)
