"""Finds steps and a slope in a series of levels, by binary segmentation and least squares."""

import math
from dataclasses import dataclass

import numpy as np
from ruptures import Binseg
from scipy.ndimage import median_filter

from perfgate.history.model import MIN_RUNS
from perfgate.model.run import Floats
from perfgate.stats.means import t_quantile

_SHORTEST = 2  # A level must last this many runs, since a single run is an outlier.


@dataclass(frozen=True)
class Fit:
    """A series as steps on an optional slope."""

    values: Floats
    steps: dict[int, float]  # Each step's size, by the first index after it.
    slope: float | None  # The change over the whole series.
    cost: float = 0.0


def fit_changes(levels: Floats, smallest: float, alpha: float) -> Fit:
    """The best fit in which each step is at least `smallest`, and a slope adds up to twice that."""
    runs = len(levels)
    if runs < MIN_RUNS:
        return Fit(np.full(runs, np.median(levels)), {}, None)
    # The median absolute difference between neighbours estimates the noise, whatever the steps.
    noise = max(1.4826 * float(np.median(np.abs(np.diff(levels)))) / math.sqrt(2), smallest / 100)
    usual = median_filter(levels, size=3, mode="mirror")
    # A spike is cut down to where it cannot pose as two steps.
    levels = np.where(np.abs(levels - usual) > 6 * noise, usual, levels)
    search = Binseg(model="l2", min_size=_SHORTEST, jump=1).fit(levels / noise)
    proposed = [int(start) for start in search.predict(pen=2 * math.log(runs))[:-1]]
    flat = _pruned(levels, proposed, smallest, noise, alpha, with_slope=False)
    sloped = _pruned(levels, proposed, smallest, noise, alpha, with_slope=True)
    return sloped if sloped.slope is not None and sloped.cost < flat.cost else flat


def _pruned(
    levels: Floats, starts: list[int], smallest: float, noise: float, alpha: float, with_slope: bool
) -> Fit:
    """Backward elimination: drops the weakest step until all pass a t-test and are large enough."""
    runs, starts = len(levels), list(starts)
    index = np.arange(runs)
    while True:
        columns = [*(index >= start for start in starts), np.ones(runs)]
        if with_slope:
            columns.append(index / (runs - 1))
        design = np.column_stack(columns).astype(float)
        inverse = np.linalg.pinv(design)
        sizes = inverse @ levels
        degrees = max(runs - design.shape[1], 1)
        squares = max(float(((levels - design @ sizes) ** 2).sum()), degrees * (noise / 2) ** 2)
        errors = np.linalg.norm(inverse, axis=1) * math.sqrt(squares / degrees)
        strength = np.abs(sizes) / np.maximum(errors * t_quantile(degrees, alpha / 2), smallest)
        if not starts or strength[: len(starts)].min() >= 1:
            break
        del starts[int(strength[: len(starts)].argmin())]
    shown = with_slope and strength[-1] >= 1 and abs(sizes[-1]) >= 2 * smallest
    # This is Schwarz's criterion (BIC). A step has two parameters, its place and its size.
    parameters = 2 * len(starts) + (1 if with_slope else 0)
    cost = runs * math.log(squares) + parameters * math.log(runs)
    steps = dict(zip(starts, sizes.tolist(), strict=False))
    return Fit(design @ sizes, steps, float(sizes[-1]) if shown else None, cost)
