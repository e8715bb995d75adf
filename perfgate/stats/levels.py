"""Estimates one side's own level, for unpaired comparisons and for absolute limits."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy

from perfgate.model.levels import Level, Levels
from perfgate.model.metrics import MEDIAN, Estimator, kind_of, scale_of, series_of
from perfgate.model.run import Floats, Ints, Result, Series
from perfgate.stats.contrasts import resolution, share_above
from perfgate.stats.groups import group_means, group_medians, group_quantiles, merge_starts
from perfgate.stats.means import mean_interval

_BEYOND_TAIL = 2  # With so many samples beyond it, a tail does not depend on how many a round had.
BATCHES = 5


def _of_stretches(samples: Floats, counts: Ints, estimator: Estimator) -> Floats:
    """Returns the metric in each stretch of each row of samples.

    All rows are cut by the same counts.
    """
    if estimator.is_tail:
        counts = np.add.reduceat(counts, merge_starts(counts, estimator.samples_for(_BEYOND_TAIL)))
    values, counts = samples.ravel(), np.tile(counts, len(samples))
    if estimator == MEDIAN:
        found = group_medians(values, counts)
    elif estimator.quantile:
        ranks = np.clip(estimator.quantile * (counts + 1) - 1, 0, counts - 1)
        found = group_quantiles(values, counts, ranks)
    else:
        found = group_means(values, counts)
    return found.reshape(len(samples), -1)


def round_values(series: Series, estimator: Estimator) -> Floats:
    """Returns each round's value; for a tail, that of each stretch with samples enough."""
    return _of_stretches(series.values[None], series.round_counts, estimator).ravel()


def scaled_rounds(series: Series, metric: str) -> Floats:
    """Returns each round's value of the metric, on the metric's scale."""
    values = round_values(series, kind_of(metric).estimator)
    return scale_of(metric).of_levels(values, resolution(series))


def level_value(series: Series, metric: str) -> float:
    """The metric over all rounds: their geometric mean, or their median on the linear scale."""
    scale, scaled = scale_of(metric), scaled_rounds(series, metric)
    return scale.to_level(float(scale.centre(scaled)))


def batch_levels(series: Series, metric: str) -> list[float]:
    """Returns the metric in each batch of neighbouring rounds."""
    scale, scaled = scale_of(metric), scaled_rounds(series, metric)
    batches = np.array_split(scaled, min(BATCHES, len(scaled)))
    return [scale.to_level(float(scale.centre(batch))) for batch in batches]


def levels_of(results: Sequence[Result]) -> Levels:
    """Reduces results to their metrics' levels. Each further result of a benchmark is a run."""
    wanted = [
        (result.benchmark.name, metric, series)
        for result in results
        for metric in result.benchmark.metrics
        if (series := result.series.get(series_of(metric)))
    ]
    reduced = levels([(series, metric) for _, metric, series in wanted])
    found: Levels = {result.benchmark.name: {} for result in results}
    for (name, metric, _), of_run in zip(wanted, reduced, strict=True):
        found[name][metric] = (*found[name].get(metric, ()), of_run)
    return found


def level(series: Series, metric: str) -> Level:
    return levels([(series, metric)])[0]


def levels(wanted: Sequence[tuple[Series, str]]) -> list[Level]:
    """Each metric's level in one run, with its standard error by the method of batch means.

    A fleet has millions of small series, so those that are cut alike are reduced together.
    """
    alike: dict[tuple[str, bytes, bytes], list[int]] = defaultdict(list)
    for index, (series, metric) in enumerate(wanted):
        alike[metric, series.rounds.tobytes(), series.counts.tobytes()].append(index)
    found: dict[int, Level] = {}
    for (metric, *_), indexes in alike.items():
        found.update(zip(indexes, _alike([wanted[n][0] for n in indexes], metric), strict=True))
    return [found[index] for index in range(len(wanted))]


def _alike(many: Sequence[Series], metric: str) -> list[Level]:
    scale, counts = scale_of(metric), many[0].round_counts
    samples = np.array([series.values for series in many])
    rounds, size = len(counts), samples.shape[1]
    floors = 0.0 if samples.min() > 0 else np.array([[resolution(series)] for series in many])
    stretches = scale.of_levels(_of_stretches(samples, counts, kind_of(metric).estimator), floors)
    values = [scale.to_level(centre) for centre in scale.centre(stretches).tolist()]
    if rounds == 1:
        counts = np.array([len(part) for part in np.array_split(samples[0], min(BATCHES, size))])
        stretches = scale.of_levels(
            _of_stretches(samples, counts, kind_of(metric).estimator), floors
        )
    batches = min(BATCHES, stretches.shape[1])
    if batches == 1:
        return [Level(value, None, rounds, size) for value in values]
    # Noise comes in regimes, so neighbouring rounds are alike: means of stretches show that.
    means = [scale.centre(part) for part in np.array_split(stretches, batches, axis=1)]
    errors = (np.std(means, axis=0, ddof=1) / math.sqrt(batches)).tolist()
    return [Level(value, error, rounds, size) for value, error in zip(values, errors, strict=True)]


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


def pooled_tail_interval(
    series: Series, tail: Estimator, error_rate: float
) -> tuple[float, float, float]:
    """Returns the tail of all samples, and its ends by Woodruff's method over the rounds.

    For a p99, the ends are the times that surely over 1% of the samples exceed, and surely fewer.
    """
    low, high = 0.0, math.inf
    for time in np.quantile(
        series.values, 1 - np.geomspace(1, 1e-5, 200), method="higher"
    ).tolist():
        _, at_least, at_most = mean_interval(share_above(series, time), error_rate)
        if at_least > tail.share_beyond:
            low = time
        elif at_most < tail.share_beyond:
            high = time
            break
    return float(np.quantile(series.values, tail.quantile)), low, high
