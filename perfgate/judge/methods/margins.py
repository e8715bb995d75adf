"""How far a change against earlier runs may be off, by their drift and by a reboot.

The drift of like cards has two independent parts: that of their mean, and how each card moves
apart from it. The second is measured on all cards, so it is known far better than one card's five
runs would tell. A single device has only the first.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import (
    boot_false_pass,
    drift_alphas,
    like_cards_alpha,
    pooled_false_pass,
)
from perfgate.model.levels import Level
from perfgate.model.run import Floats, Series
from perfgate.stats.boots import boot_variances, unseen_share
from perfgate.stats.drift import (
    MIN_RUNS,
    Drift,
    drift_unlike,
    estimate_drift,
    noisier_cards,
    widest_gaps,
)
from perfgate.stats.levels import BATCHES
from perfgate.stats.means import t_quantile

# Where drift is unknown, a regression assumes that runs differ by less than this by themselves.
GROSS_FACTOR = 2.0
# Until a baseline shows otherwise, a level has this standard deviation between boots.
BOOT_SPREAD_OF_CARD, BOOT_SPREAD_OF_OVERHEAD = 0.005, 0.03
_BY_CHANCE = 4  # Two rounds overstate their variance so many times, once in twenty.
_MEDIAN_SHARE = 0.455  # Half of the time, they give less than this share of it.


@dataclass(frozen=True)
class Runs:
    """One metric's level in each of a card's baseline runs, and in its candidate's."""

    check: Check
    baseline: Sequence[Level]
    candidate: Level
    candidate_runs: int = 1  # Its level is the mean of so many runs.
    samples: Series | None = None  # These are the candidate's.
    stated: float | None = None  # The policy may state the drift, as a fraction.
    boots: tuple[str | None, ...] = ()  # Each of the baseline's runs has one, unless none can.
    boot: str | None = None  # This is the candidate's.

    @cached_property
    def history(self) -> list[float]:
        """The baseline's scaled levels.

        Anything on the host can move a gauge's one reading by any amount. So one run that is worse
        than all the others by the tolerance counts as the usual run, which makes no pass easier.
        """
        levels = [self.check.scaled(run.value) for run in self.baseline]
        if self.check.kind.is_gauge and len(levels) > MIN_RUNS:
            *_, second, worst = sorted(levels)
            if worst - second > self.check.thresholds.pass_below:
                levels[levels.index(worst)] = median(levels)
        return levels

    @cached_property
    def change(self) -> float:
        return self.check.scaled(self.candidate.value) - fmean(self.history)

    @cached_property
    def within_baseline(self) -> float:
        """The variance of one of the baseline's levels, by the rounds within its run."""
        return fmean([(run.error or 0.0) ** 2 for run in self.baseline])

    @property
    def within_candidate(self) -> float:
        return (self.candidate.error or 0.0) ** 2 * self.candidate_runs

    @cached_property
    def within(self) -> float:
        """The variance of one run's level by its rounds, on the side where that is larger."""
        return max(self.within_baseline, self.within_candidate)

    @property
    def stated_drift(self) -> float | None:
        """The stated drift on the check's scale, which for a number that stays equal is its own."""
        benchmark = self.check.benchmark
        return self.stated and self.stated * (benchmark.magnitude if benchmark.stays_equal else 1)

    @property
    def assumed_boot_variance(self) -> float:
        if self.check.kind.is_gauge:
            return 0.0
        is_overhead = self.check.benchmark.is_overhead
        spread = BOOT_SPREAD_OF_OVERHEAD if is_overhead else BOOT_SPREAD_OF_CARD
        return self.check.scale.of_spread(spread) ** 2


class Margins(NamedTuple):
    """How far an estimate may be off."""

    to_pass: float  # This holds at the rate of false passes.
    to_fail: float  # This holds at the metric's alpha.
    if_uneven: float  # It is `to_pass`, or more if this metric may drift more than the others.


def _combined(*parts: Margins) -> Margins:
    """Returns the margins of a sum of independent parts."""
    return Margins(*map(math.hypot, *parts))


class _Part(NamedTuple):
    """One independent part of a metric's drift, as its pool of like metrics tells it."""

    drift: Drift
    alone: Drift  # This is by the metric's own runs.
    is_unlike: bool  # Some metrics of the pool drift more than others.
    pool_alpha: float
    share: float  # It gets this share of noise that each card has by itself.
    within: float | None  # Like cards have this noise within a run, on average.


@dataclass(frozen=True)
class Pooled:
    """What like metrics and like cards tell of one metric's drift on one card."""

    shared: _Part  # This is the drift of the cards' mean.
    apart: _Part | None  # This is how the card moves apart from that mean.
    cards: int
    mean_change: float  # This is over the cards.
    widest_gap: float  # Runs of the same stack are seen to differ by so much.
    boot_variance: float


def pool(cards: Sequence[Sequence[Runs]]) -> list[list[Pooled | None]]:
    """Returns the drift of each entry of these like cards, where it has runs enough."""
    by_metric: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for card, entries in enumerate(cards):
        for index, entry in enumerate(entries):
            if len(entry.baseline) >= MIN_RUNS:
                name = entry.check.benchmark.name, entry.check.metric
                by_metric[name, len(entry.baseline), entry.boots][card] = index
    pools: dict[Hashable, list[dict[int, int]]] = defaultdict(list)
    for key, places in by_metric.items():
        card, index = next(iter(places.items()))
        entry = cards[card][index]
        check = entry.check
        kind = (check.is_tail and check.kind.estimator, check.kind.unit, check.scale)
        alike = (kind, check.benchmark.is_overhead, len(entry.baseline), entry.boots, *places)
        # Numbers that must stay equal are of any size, so they tell nothing of each other.
        pools[key if check.benchmark.stays_equal else alike].append(places)
    found: list[list[Pooled | None]] = [[None] * len(entries) for entries in cards]
    for members in pools.values():
        rows = [[cards[card][index] for card, index in places.items()] for places in members]
        for places, of_metric in zip(members, _of_pool(rows), strict=True):
            for (card, index), pooled in zip(places.items(), of_metric, strict=True):
                found[card][index] = pooled
    return found


def _of_pool(rows: Sequence[Sequence[Runs]]) -> list[list[Pooled]]:
    """Returns the drift of each entry in a table of like metrics by like cards."""
    levels = np.array([[entry.history for entry in row] for row in rows])
    metrics, cards, runs = levels.shape
    residuals = levels - levels.mean(axis=2, keepdims=True)
    of_mean = residuals.mean(axis=1)
    alpha = like_cards_alpha(sum(entry.check.alpha for row in rows for entry in row), cards)
    within = [_within(row) for row in rows]
    shared = _parts(of_mean, runs - 1, alpha, 1 / cards, within)
    apart: list[list[_Part | None]] = [[None]] * metrics
    if cards > 1:
        deviations, share = residuals - of_mean[:, None], (cards - 1) / cards
        degrees = (cards - 1) * (runs - 1)
        parts = _parts(deviations.reshape(metrics, -1), degrees, alpha / cards, share, within)
        apart = [
            [_scaled(part, share * factor) for factor in factors]
            for part, factors in zip(parts, noisier_cards(deviations).tolist(), strict=True)
        ]
    gaps = [widest_gaps(levels[:, card]) for card in range(cards)]
    boots = boot_variances(levels, rows[0][0].boots, rows[0][0].assumed_boot_variance)
    means = [fmean([entry.change for entry in row]) for row in rows]
    return [
        [
            Pooled(shared[n], apart[n][card], cards, means[n], gaps[card][n], boots[n])
            for card in range(cards)
        ]
        for n in range(metrics)
    ]


def _within(cards: Sequence[Runs]) -> float | None:
    """Returns `Runs.within` as all like cards tell it, since each may have only two rounds."""
    if len(cards) == 1:
        return None
    of_baseline = [(run.error or 0.0) ** 2 for card in cards for run in card.baseline]
    return max(_usual(of_baseline), _usual([card.within_candidate for card in cards]))


def _usual(variances: Sequence[float]) -> float:
    """Returns their mean, unless a few hiccups make most of it. The drift holds what those did."""
    return min(fmean(variances), median(variances) / _MEDIAN_SHARE)


def _parts(
    residuals: Floats, degrees: int, pool_alpha: float, share: float, within: Sequence[float | None]
) -> list[_Part]:
    variances = (residuals**2).sum(axis=1) / degrees
    is_unlike, drifts = drift_unlike(variances, degrees), estimate_drift(residuals, degrees)
    return [
        _Part(drift, Drift(variance, degrees), is_unlike, pool_alpha, share, of_metric)
        for drift, variance, of_metric in zip(drifts, variances.tolist(), within, strict=True)
    ]


def _scaled(part: _Part, factor: float) -> _Part:
    return part._replace(drift=part.drift.times(factor), alone=part.alone.times(factor))


def bears_out(entry: Runs, pooled: Pooled | None) -> bool:
    """Returns whether a drift is stated, and the baseline's runs do not show that it is larger."""
    if entry.stated_drift is None or pooled is None:
        return entry.stated_drift is not None
    drift = pooled.shared.drift
    if pooled.apart:
        drift = replace(drift, own=drift.own + pooled.apart.drift.own + pooled.apart.drift.common)
    return not drift.exceeds(entry.stated_drift**2 + entry.within_baseline, entry.check.false_pass)


def margins(entry: Runs, pooled: Pooled | None, false_pass: float | None = None) -> Margins:
    """Returns the margins of one card's change, at the check's rate of false passes or another."""
    check, runs, stated = entry.check, len(entry.baseline), entry.stated_drift
    false_pass = false_pass or check.false_pass
    alpha = like_cards_alpha(check.alpha, pooled.cards if pooled else 1)
    of_boot = _of_boot(entry, pooled, false_pass, alpha)
    if pooled and not bears_out(entry, pooled):
        parts = filter(None, (pooled.shared, pooled.apart))
        return _combined(of_boot, *(_of_part(entry, part, false_pass, alpha) for part in parts))
    within = entry.within_baseline / runs + (entry.candidate.error or 0.0) ** 2
    drift = Drift(within, 2 * (BATCHES - 1), (stated or 0.0) ** 2 * (1 + 1 / runs))
    to_pass = drift.margin(false_pass, false_pass)
    if stated is not None:
        return _combined(of_boot, Margins(to_pass, drift.margin(alpha, alpha), to_pass))
    to_nearest_run = (max(entry.history) - min(entry.history)) / 2
    assumed = check.scale.gross(GROSS_FACTOR, check.tolerance) + to_pass + to_nearest_run
    return Margins(assumed, assumed, assumed)


def margins_of_mean(entry: Runs, pooled: Pooled, false_pass: float | None = None) -> Margins:
    """Returns the margins of the like cards' mean change. A reboot may shift them all alike."""
    false_pass = false_pass or entry.check.false_pass
    alpha = like_cards_alpha(entry.check.alpha * pooled.cards, pooled.cards)
    of_boot = _of_boot(entry, pooled, false_pass, alpha)
    return _combined(of_boot, _of_part(entry, pooled.shared, false_pass, alpha))


def margins_apart(entry: Runs, pooled: Pooled) -> Margins:
    """Returns the margins of how far a card's change lies from the like cards' mean."""
    assert pooled.apart
    return _of_part(entry, pooled.apart, entry.check.false_pass, entry.check.alpha)


def boot_variance(entry: Runs, pooled: Pooled | None) -> float:
    """Returns the variance that boots add to the change, beyond what the runs' drift holds."""
    variance = pooled.boot_variance if pooled else entry.assumed_boot_variance
    drifts_by_runs = pooled is not None and not bears_out(entry, pooled)
    return variance * unseen_share(entry.boots, entry.boot, drifts_by_runs)


def _of_boot(entry: Runs, pooled: Pooled | None, false_pass: float, alpha: float) -> Margins:
    spread = math.sqrt(boot_variance(entry, pooled))
    to_pass = spread * t_quantile(math.inf, boot_false_pass(false_pass))
    return Margins(to_pass, spread * t_quantile(math.inf, alpha), to_pass)


def _of_part(entry: Runs, part: _Part, false_pass: float, alpha: float) -> Margins:
    drift, rate = part.drift, pooled_false_pass(false_pass)

    def at_least(within: float, uneven: float = 0.0) -> Drift:
        """Runs cannot agree better than the stretches of one run do, except by luck."""
        floor = max(within, (entry.stated_drift or 0.0) ** 2) * part.share
        own = max(drift.own, floor - drift.common)
        return Drift(own, drift.own_degrees, drift.common + uneven, drift.common_degrees)

    # A hiccup in one card's run must not fail it, and chance in its few rounds not keep it open.
    usual = entry.within
    if part.within is not None:
        usual = max(part.within, entry.within_candidate / _BY_CHANCE)
    if_uneven = at_least(usual, drift.uneven).margin(rate, rate)
    # Pooling flatters a metric that drifts more than the rest, so it must pass by its own runs
    # too. Only a single run, which can seldom afford that, leans on a pool that looks alike.
    if part.is_unlike or entry.candidate_runs > 1:
        if_uneven = max(if_uneven, part.alone.margin(rate, rate))
    both_runs = math.sqrt(1 / entry.candidate_runs + 1 / len(entry.baseline))
    return Margins(
        both_runs * at_least(usual).margin(rate, rate),
        both_runs
        * at_least(max(usual, entry.within)).margin(*drift_alphas(alpha, part.pool_alpha)),
        both_runs * if_uneven,
    )
