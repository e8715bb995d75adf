"""The two scales on which levels are compared: by their ratio, or by their difference.

A level is a metric's value in its unit. A change is what users read: a fraction on the log scale,
and a difference on the linear one. The statistics work on scaled values, which add up on both.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_LARGEST_LOG = 700  # The exponential of more would overflow.


@dataclass(frozen=True)
class Scale(ABC):
    """Converts levels and changes to scaled values, and back."""

    is_relative: bool  # Whether its changes are fractions of the level.

    @abstractmethod
    def of_level(self, level: float) -> float: ...

    @abstractmethod
    def of_levels(self, levels: Floats, floor: float | Floats) -> Floats:
        """Returns the levels on this scale, with `floor` for any too small to have a ratio."""

    @abstractmethod
    def to_level(self, scaled: float) -> float: ...

    @abstractmethod
    def to_levels(self, scaled: Floats) -> Floats: ...

    @abstractmethod
    def of_change(self, change: float) -> float: ...

    @abstractmethod
    def to_change(self, scaled: float) -> float: ...

    @abstractmethod
    def to_bound(self, scaled: float) -> float | None:
        """One end of an interval as a change, or None where the interval is open."""

    @abstractmethod
    def between(self, reference: float, level: float) -> float:
        """The scaled change from the reference to the level."""

    @abstractmethod
    def centre(self, scaled: Floats) -> Floats:
        """The typical value of the rounds in each row."""

    @abstractmethod
    def of_spread(self, fraction: float) -> float:
        """A standard deviation that is known as a fraction of the level, if that means anything."""

    @abstractmethod
    def gross(self, factor: float, tolerance: float) -> float:
        """The scaled change that is too large to be noise, where nothing is known of the noise."""


class _Log(Scale):
    def of_level(self, level: float) -> float:
        return math.log(level)

    def of_levels(self, levels: Floats, floor: float | Floats) -> Floats:
        return np.asarray(np.log(np.maximum(levels, floor)))

    def to_level(self, scaled: float) -> float:
        return math.exp(scaled)

    def to_levels(self, scaled: Floats) -> Floats:
        return np.exp(scaled)

    def of_change(self, change: float) -> float:
        return math.log1p(max(change, -0.999999))

    def to_change(self, scaled: float) -> float:
        return math.expm1(min(scaled, _LARGEST_LOG))

    def to_bound(self, scaled: float) -> float | None:
        return math.expm1(scaled) if -math.inf < scaled <= _LARGEST_LOG else None

    def between(self, reference: float, level: float) -> float:
        return math.log(level / reference) if level > 0 else -math.inf

    def centre(self, scaled: Floats) -> Floats:
        """The log of the geometric mean."""
        return np.asarray(scaled.mean(axis=-1))

    def of_spread(self, fraction: float) -> float:
        return fraction

    def gross(self, factor: float, tolerance: float) -> float:
        return math.log(factor)


class _Linear(Scale):
    def of_level(self, level: float) -> float:
        return level

    def of_levels(self, levels: Floats, floor: float | Floats) -> Floats:
        return levels

    def to_level(self, scaled: float) -> float:
        return scaled

    def to_levels(self, scaled: Floats) -> Floats:
        return scaled

    def of_change(self, change: float) -> float:
        return change

    def to_change(self, scaled: float) -> float:
        return scaled

    def to_bound(self, scaled: float) -> float | None:
        return scaled if math.isfinite(scaled) else None

    def between(self, reference: float, level: float) -> float:
        return level - reference

    def centre(self, scaled: Floats) -> Floats:
        """The median, since whatever else the machine allocates can throw a round far off."""
        return np.asarray(np.median(scaled, axis=-1))

    def of_spread(self, fraction: float) -> float:
        return 0.0

    def gross(self, factor: float, tolerance: float) -> float:
        return tolerance


LOG: Scale = _Log(is_relative=True)  # For times, rates and sizes.
LINEAR: Scale = _Linear(is_relative=False)  # For what is near zero, such as a leak.
