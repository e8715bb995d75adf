"""Estimates how much a device differs from itself between two times, with nothing changed.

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

MIN_NODES = 3  # Fewer say nothing of their spread.
_MAD_TO_SD, MAD_EFFICIENCY = 1.4826, 0.37
MEDIAN_VARIANCE = math.pi / 2  # A median's variance is so many times a mean's.


def over_rows(reduce: Callable[..., Any], table: Floats) -> Floats:
    """Applies one of numpy's nan-functions to each column, of which some may be empty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(reduce(table, axis=0)) if len(table) else np.full(table.shape[1], np.nan)


def robust_spread(residuals: Floats) -> Floats:
    """Returns the median absolute deviation (MAD), scaled to a standard deviation."""
    return _MAD_TO_SD * over_rows(np.nanmedian, np.abs(residuals))


@dataclass(frozen=True)
class Noise:
    """The variance of one device's change, and the degrees of freedom behind it."""

    variance: Floats
    degrees: Floats | float

    def margin(self, error_rates: Floats | float, scale: Floats | float = 1.0) -> Floats:
        """Returns Student's margin for a quantity whose variance is `scale` times this one."""
        return np.asarray(
            -scipy.special.stdtrit(self.degrees, error_rates) * np.sqrt(self.variance * scale)
        )


def from_repeats(variances: Floats, runs: int, nodes: int) -> Noise:
    """Pools the variance of repeated runs.

    Runs in a row understate what an hour or a reboot does, so one run's variance is added.
    """
    return Noise(over_rows(np.nanmean, variances) * (2 / runs + 1), nodes * (runs - 1))


def from_spread(residuals: Floats) -> Noise:
    """Takes the MAD of the changes of nodes that were treated alike, each less their median."""
    nodes = len(residuals)
    variance = robust_spread(residuals) ** 2 * (nodes / (nodes - 1)) ** 2
    return Noise(variance, max(MAD_EFFICIENCY * (nodes - 1), 2))


def chance_of_so_many(failed: int, tried: int, rate: float) -> float:
    """Returns the p-value of the one-sided binomial test."""
    return float(scipy.special.bdtrc(failed - 1, tried, rate)) if failed else 1.0
