"""Prediction intervals for a new run against a few earlier ones, which drift by themselves.

Five runs say little about one metric's drift. So drift is split into a part that all metrics have
in common, which needs no correction for their number, and a part of each metric's own, whose
variance borrows strength from the others (empirical Bayes, as in Smyth's moderated t-test).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from perfgate.model.run import Floats
from perfgate.stats.means import t_quantile

MIN_RUNS = 3
MIN_METRICS_TO_POOL = 4
_PLAINLY_TOGETHER = 0.125  # Independent metrics seldom seem to share this much of their variance.
_UNLIKE_RATE = 0.1  # So often, metrics that drift alike are taken for unlike ones.
_NOISIER_RATE = 0.001  # So often, a card's metric is taken to drift more than on its like cards.
_LIKELY_GAP = 6  # Among many metrics, two runs of one may lie so many standard deviations apart.


@dataclass(frozen=True)
class Drift:
    """Variance between runs, each part with the degrees of freedom behind its estimate."""

    own: float
    own_degrees: float
    common: float = 0.0
    common_degrees: float = math.inf
    uneven: float = 0.0  # This adds to the common part, where that hits this metric harder.

    def margin(self, own_error_rate: float, common_error_rate: float) -> float:
        """Returns how far one run may lie from the true level by drift alone."""
        return math.hypot(
            t_quantile(self.own_degrees, own_error_rate) * math.sqrt(self.own),
            t_quantile(self.common_degrees, common_error_rate) * math.sqrt(self.common),
        )

    def times(self, factor: float) -> "Drift":
        """Returns the drift with each variance multiplied."""
        own, common, uneven = self.own * factor, self.common * factor, self.uneven * factor
        return Drift(own, self.own_degrees, common, self.common_degrees, uneven)

    def exceeds(self, variance: float, error_rate: float) -> bool:
        """Returns whether a chi-squared test shows the drift to be more than this variance."""
        limit = scipy.special.chdtri(self.own_degrees, error_rate) / self.own_degrees
        return bool(self.own + self.common > variance * limit)


def drift_unlike(variances: Floats, degrees: int) -> bool:
    """Returns whether Bartlett's test finds the metrics' variances unequal."""
    metrics, variances = len(variances), np.maximum(variances, 1e-12)
    statistic = metrics * degrees * (np.log(variances.mean()) - np.log(variances).mean())
    statistic /= 1 + (metrics + 1) / (3 * metrics * degrees)
    return bool(metrics > 1 and scipy.special.chdtrc(metrics - 1, statistic) < _UNLIKE_RATE)


def noisier_cards(deviations: Floats) -> Floats:
    """Returns, by metric and card, how many times the like cards' variance a card's is, or 1.

    The table has metrics by cards by runs. A card counts as noisier by what all of its metrics
    show together, or by one metric's runs if these are no accident.
    """
    degrees = deviations.shape[2] - 1
    squares = (deviations**2).sum(axis=2) + 1e-24
    ratios = squares / squares.mean(axis=1, keepdims=True)
    usual = np.median(squares, axis=1, keepdims=True) / scipy.special.chdtri(degrees, 0.5)
    is_plain = squares > usual * scipy.special.chdtri(degrees, _NOISIER_RATE)
    return np.asarray(np.maximum(np.where(is_plain, ratios, 1), ratios.mean(axis=0)))


def widest_gaps(levels: Floats) -> list[float]:
    """Returns how far apart each row's runs are seen to lie, in a table of metrics by runs.

    Another row's wider gap counts too, as far as the typical row's spread makes it no accident.
    """
    gaps = np.ptp(levels, axis=1)
    likely = _LIKELY_GAP * float(np.median(levels.std(axis=1, ddof=1)))
    return [float(gap) for gap in np.maximum(gaps, min(gaps.max(), likely))]


def estimate_drift(residuals: Floats, degrees: int) -> list[Drift]:
    """Returns one estimate for each metric's row of residuals, which has so many degrees."""
    metrics = len(residuals)
    spread = (residuals**2).sum(axis=1) / degrees
    if metrics < MIN_METRICS_TO_POOL:
        return [Drift(float(variance), degrees) for variance in spread]
    # Weights keep one noisy metric from passing its noise on to all.
    common = np.average(residuals, axis=0, weights=1 / (spread + np.median(spread) + 1e-18))
    residuals = residuals - common
    variances = np.maximum((residuals**2).sum(axis=1) / degrees * metrics / (metrics - 1), 1e-12)
    prior, prior_degrees = _fit_prior(variances, degrees)
    together = _shared_variance(residuals, degrees)
    independent = metrics / (1 + (metrics - 1) * together)  # This is the effective sample size.
    prior_degrees = min(prior_degrees, degrees * (independent - 1))
    pooled = (prior_degrees * prior + degrees * variances) / (prior_degrees + degrees)
    # Residuals that still move together show that the common drift hits the metrics unevenly.
    # The variance of a sum then includes twice the covariance of its parts.
    covariances = np.maximum(residuals @ common / degrees, 0)
    uneven = 2 * covariances * min(together / _PLAINLY_TOGETHER, 1)
    of_common = float(common @ common) / degrees
    return [
        Drift(float(variance), prior_degrees + degrees, of_common, degrees, float(more))
        for variance, more in zip(pooled, uneven, strict=True)
    ]


def moderated(variances: Floats, degrees: int) -> Floats:
    """Returns each metric's variance, averaged with the others' as far as they are alike."""
    if len(variances) < MIN_METRICS_TO_POOL:
        return variances
    prior, prior_degrees = _fit_prior(np.maximum(variances, 1e-12), degrees)
    return np.asarray(prior + (variances - prior) * degrees / (prior_degrees + degrees))


def _fit_prior(variances: Floats, degrees: int) -> tuple[float, float]:
    """Fits a scaled inverse chi-squared prior to the variances, by the method of moments."""
    half = degrees / 2
    logs = np.log(variances) - scipy.special.digamma(half) + math.log(half)
    excess = float(logs.var(ddof=1) - scipy.special.polygamma(1, half))
    if excess <= 1e-3:
        return float(variances.mean()), math.inf
    prior_half = scipy.optimize.brentq(
        lambda x: float(scipy.special.polygamma(1, x)) - excess, 1e-3, 1e4
    )
    log_prior = logs.mean() + scipy.special.digamma(prior_half) - math.log(prior_half)
    return math.exp(log_prior), 2 * prior_half


def _shared_variance(residuals: Floats, degrees: int) -> float:
    """Returns the rows' mean squared correlation, from 0 where it is as by chance to 1."""
    rows = len(residuals)
    unit = residuals / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), 1e-300)
    mean_square = (float(((unit.T @ unit) ** 2).sum()) - rows) / (rows * (rows - 1))
    by_chance = 1 / degrees
    return min(max((mean_square - by_chance) / (1 - by_chance), 0.0), 1.0)
