"""Estimates one side's own level, for unpaired comparisons and for absolute limits."""

import math

import numpy as np
import scipy

from perfgate.model.baseline import Level
from perfgate.model.metrics import scale_of
from perfgate.model.run import Floats, Series
from perfgate.stats.contrasts import resolution, share_above
from perfgate.stats.groups import group_means, group_medians, group_quantiles, merge_starts
from perfgate.stats.means import mean_interval

TAIL_SAMPLES = 200  # With these, a p99 does not depend on how many samples a round had.
BATCHES = 5


def round_values(series: Series, metric: str) -> Floats:
    """The metric in each round; for a p99, in each stretch of rounds that has samples enough."""
    counts = series.round_counts
    if metric == "median":
        return group_medians(series.values, counts)
    if metric == "p99":
        counts = np.add.reduceat(counts, merge_starts(counts, TAIL_SAMPLES))
        positions = np.clip(0.99 * (counts + 1) - 1, 0, counts - 1)
        return group_quantiles(series.values, counts, positions)
    return group_means(series.values, counts)


def _scaled_round_values(series: Series, metric: str) -> Floats:
    return scale_of(metric).of_levels(round_values(series, metric), resolution(series))


def level_value(series: Series, metric: str) -> float:
    """The metric over all rounds: their geometric mean, or their median on the linear scale."""
    scale = scale_of(metric)
    return scale.to_level(scale.centre(_scaled_round_values(series, metric)))


def level(series: Series, metric: str) -> Level:
    """Returns a metric's level in one run, with its standard error by the method of batch means."""
    rounds, samples = len(series.round_starts), len(series.values)
    stretches = series
    if rounds == 1:
        counts = np.array([len(p) for p in np.array_split(series.values, min(BATCHES, samples))])
        stretches = Series(np.arange(len(counts)), np.zeros_like(counts), counts, series.values)
    values, error = _scaled_round_values(stretches, metric), None
    if len(values) > 1:
        # Noise comes in regimes, so neighbouring rounds are alike: means of stretches show that.
        parts = np.array_split(values, min(BATCHES, len(values)))
        means = [scale_of(metric).centre(part) for part in parts]
        error = float(np.std(means, ddof=1)) / math.sqrt(len(means))
    return Level(level_value(series, metric), error, rounds, samples)


def typical_interval(values: Floats, error_rate: float) -> tuple[float, float, float]:
    """The median of the rounds' values, between the order statistics that the sign test gives."""
    ordered, rounds = np.sort(values), len(values)
    outside = int(
        np.searchsorted(
            scipy.special.bdtr(np.arange(rounds), rounds, 0.5), error_rate, side="right"
        )
    )
    if not outside:
        return float(np.median(ordered)), -math.inf, math.inf
    return float(np.median(ordered)), float(ordered[outside - 1]), float(ordered[-outside])


def pooled_p99_interval(series: Series, error_rate: float) -> tuple[float, float, float]:
    """Returns the p99 of all samples, and its ends by Woodruff's method over the rounds.

    The ends are the times that surely more than 1% of the samples exceed, and surely fewer.
    """
    low, high = 0.0, math.inf
    for time in np.quantile(
        series.values, 1 - np.geomspace(1, 1e-5, 200), method="higher"
    ).tolist():
        _, at_least, at_most = mean_interval(share_above(series, time), error_rate)
        if at_least > 0.01:
            low = time
        elif at_most < 0.01:
            high = time
            break
    return float(np.quantile(series.values, 0.99)), low, high
