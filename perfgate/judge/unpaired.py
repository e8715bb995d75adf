"""The unpaired method, for a run against earlier runs, as with a stored baseline.

Its interval is a prediction interval for one more run, so the drift between runs enters it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import drift_alphas, pooled_false_pass, undecided_rate
from perfgate.judge.rule import Estimate, Interval, around, judge_estimate
from perfgate.model.baseline import Baseline, Level
from perfgate.model.policy import SkuPolicy
from perfgate.model.scale import Scale
from perfgate.model.verdict import Metric
from perfgate.stats.drift import MIN_RUNS, Drift, estimate_drift
from perfgate.stats.levels import BATCHES
from perfgate.stats.means import t_quantile

# Where drift is unknown, a regression assumes that runs differ by less than this by themselves.
GROSS_FACTOR = 2.0
_LONGEST_PAUSE = 1800  # Runs that start within so many seconds of each other are in a row.
UNKNOWN_DRIFT = "drift between runs is unknown, so nothing can pass"


@dataclass(frozen=True)
class Levels:
    """One metric's level in each of the baseline's runs, and in the candidate's."""

    check: Check
    baseline: Sequence[Level]
    candidate: Level
    candidate_runs: int = 1  # Its level is the mean of so many runs.

    @property
    def history(self) -> list[float]:
        return [self.check.scaled(level.value) for level in self.baseline]


@dataclass(frozen=True)
class _Pooled:
    """A metric's drift as its pool of like metrics tells it, and the alpha of that whole pool."""

    drift: Drift
    pool_alpha: float


class _Margins(NamedTuple):
    """How far an estimate may be off."""

    to_pass: float  # This holds at the rate of false passes.
    to_fail: float  # This holds at the metric's alpha.
    if_uneven: float  # It is `to_pass`, or more if the common drift hits this metric hardest.


def is_one_sitting(baseline: Baseline) -> bool:
    """Whether its runs were made in a row, as a gate makes the candidate's.

    Runs of other days also differ by slow drift, which more runs in a row do not average out.
    """
    starts = sorted(started.timestamp() for started in baseline.runs if started)
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    return len(starts) == len(baseline.runs) >= MIN_RUNS and max(gaps) < _LONGEST_PAUSE


def judge_unpaired(entries: Sequence[Levels], policy: SkuPolicy, other_card: bool) -> list[Metric]:
    """Judges all metrics of a device at once, since they tell of each other's drift."""
    pooled = _pooled(entries)
    spread = policy.card_spread if other_card else 0.0
    return [_judge(entry, pooled.get(n), policy.drift, spread) for n, entry in enumerate(entries)]


def holdable_changes(entries: Sequence[Levels], stated: float | None) -> list[float | None]:
    """For each metric, the scaled tolerance that one more run of the same stack would pass.

    It is the margin of a pass, plus as much as the run itself may drift. All metrics together
    then pass about 19 times in 20. Where drift is unknown, there is no such tolerance.
    """
    pooled, holdable = _pooled(entries), list[float | None]()
    for number, entry in enumerate(entries):
        if number not in pooled and stated is None:
            holdable.append(None)
            continue
        own = pooled.get(number)
        rarely = replace(entry, check=replace(entry.check, false_pass=undecided_rate(len(entries))))
        holdable.append(sum(_margins(one, own, stated).if_uneven for one in (entry, rarely)))
    return holdable


def _pooled(entries: Sequence[Levels]) -> dict[int, _Pooled]:
    """The drift of each entry that has runs enough, by its index."""
    pools: dict[tuple[bool, str, Scale, int], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if len(entry.baseline) >= MIN_RUNS:
            check = entry.check
            pools[check.is_tail, check.kind.unit, check.scale, len(entry.baseline)].append(index)
    pooled: dict[int, _Pooled] = {}
    for members in pools.values():
        drifts = estimate_drift(np.array([entries[index].history for index in members]))
        pool_alpha = sum(entries[index].check.alpha for index in members)
        for index, drift in zip(members, drifts, strict=True):
            pooled[index] = _Pooled(drift, pool_alpha)
    return pooled


def _margins(entry: Levels, pooled: _Pooled | None, stated: float | None) -> _Margins:
    check, runs = entry.check, len(entry.baseline)
    within_baseline = float(np.mean([(level.error or 0.0) ** 2 for level in entry.baseline]))
    within_candidate = (entry.candidate.error or 0.0) ** 2
    if pooled:
        # Runs cannot agree better than the stretches of one run do, except by luck.
        floor = max(within_baseline, within_candidate * entry.candidate_runs, (stated or 0.0) ** 2)
        drift = replace(pooled.drift, own=max(pooled.drift.own, floor - pooled.drift.common))
        false_pass = pooled_false_pass(check.false_pass)
        alphas = drift_alphas(check.alpha, pooled.pool_alpha, bool(drift.common))
        both_runs = math.sqrt(1 / entry.candidate_runs + 1 / runs)
        uneven = replace(drift, common=drift.common + drift.uneven)
        return _Margins(
            both_runs * drift.margin(false_pass, false_pass),
            both_runs * drift.margin(*alphas),
            both_runs * uneven.margin(false_pass, false_pass),
        )
    within = within_baseline / runs + within_candidate
    drift = Drift(within, 2 * (BATCHES - 1), (stated or 0.0) ** 2 * (1 + 1 / runs))
    to_pass = drift.margin(check.false_pass, check.false_pass)
    if stated is not None:
        return _Margins(to_pass, drift.margin(check.alpha, check.alpha), to_pass)
    assumed = check.scale.gross(GROSS_FACTOR, check.tolerance) + to_pass
    return _Margins(assumed, assumed, assumed)


def _judge(
    entry: Levels, pooled: _Pooled | None, stated: float | None, card_spread: float
) -> Metric:
    check, centre = entry.check, float(np.mean(entry.history))
    change = check.scaled(entry.candidate.value) - centre
    between_cards = check.scale.of_spread(card_spread) * math.sqrt(2)
    knows_drift = pooled is not None or stated is not None
    margins = _margins(entry, pooled, stated)

    def interval(margin: float, rate: float) -> Interval:
        margin = math.hypot(margin, between_cards * t_quantile(math.inf, rate))
        return around(change, margin, rate if knows_drift else None)

    def uneven_drift() -> str | None:
        high = interval(margins.if_uneven, check.false_pass).high
        if high < check.thresholds.pass_below:
            return None
        return f"it drifts more than the others, so up to {check.in_words(high)} could hide"

    to_pass = interval(margins.to_pass, check.false_pass)
    estimate = Estimate(change, to_pass, interval(margins.to_fail, check.alpha), knows_drift)
    objection = None
    if check.is_tail and entry.candidate.error is None:
        objection = (
            "these samples give one p99, which says nothing of its noise; it takes more rounds"
        )
    metric = judge_estimate(
        check,
        estimate,
        rounds=entry.candidate.rounds,
        samples=min(level.samples for level in (*entry.baseline, entry.candidate)),
        why_undecided=lambda: _why_undecided(check, estimate),
        objection=objection,
        doubt=uneven_drift,
    )
    baseline, candidate = check.shown(check.unscaled(centre)), check.shown(entry.candidate.value)
    return replace(metric, baseline=baseline, candidate=candidate)


def _why_undecided(check: Check, estimate: Estimate) -> str:
    if estimate.knows_noise:
        hidden = check.in_words(estimate.to_pass.high)
        remedy = "more baseline runs, or a duel, would decide"
        return f"up to {hidden} could hide in the drift; {remedy}"
    if estimate.change > check.thresholds.pass_below:
        return f"it reads {check.in_words(estimate.change)}, which unknown drift could explain"
    return UNKNOWN_DRIFT
