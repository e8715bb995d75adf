"""How much a device differs from itself between two times, with nothing changed.

Arrays have one column for each metric, and NaN for what was not measured.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from perfgate.model.run import Floats

MIN_NODES = 3  # to tell a spread from
_MAD_TO_SD, _MAD_EFFICIENCY = 1.4826, 0.37
MEDIAN_VARIANCE = math.pi / 2  # over that of a mean


def over_rows(reduce: Callable[..., Any], table: Floats) -> Floats:
    """One of numpy's nan-functions, which may find a column empty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(reduce(table, axis=0)) if len(table) else np.full(table.shape[1], np.nan)


def robust_spread(residuals: Floats) -> Floats:
    """A standard deviation that a few bad nodes leave alone."""
    return _MAD_TO_SD * over_rows(np.nanmedian, np.abs(residuals))


@dataclass(frozen=True)
class Noise:
    """The variance of one device's change, and the degrees of freedom behind it."""

    variance: Floats
    degrees: float

    def margin(self, error_rates: Floats | float, scale: Floats | float = 1.0) -> Floats:
        """For a quantity whose variance is `scale` times this one."""
        return np.asarray(
            -scipy.special.stdtrit(self.degrees, error_rates) * np.sqrt(self.variance * scale)
        )


def from_repeats(variances: Floats, runs: int, nodes: int) -> Noise:
    """Runs in a row understate what an hour or a reboot does, so one run's variance is added."""
    return Noise(over_rows(np.nanmean, variances) * (2 / runs + 1), nodes * (runs - 1))


def from_spread(residuals: Floats) -> Noise:
    """From the changes of nodes that were treated alike, each less their median."""
    nodes = len(residuals)
    variance = robust_spread(residuals) ** 2 * (nodes / (nodes - 1)) ** 2
    return Noise(variance, max(_MAD_EFFICIENCY * (nodes - 1), 2))


def chance_of_so_many(failed: int, tried: int, rate: float) -> float:
    return float(scipy.special.bdtrc(failed - 1, tried, rate)) if failed else 1.0
