"""The one rule, which gives every measured metric its outcome.

Each method in `methods/` works out an `Estimate`. A pass is a non-inferiority test: the change is
shown to be below the tolerance. A regression is a minimum-effect test: it is shown to be above half
the tolerance, and might be above all of it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from perfgate.judge.checks import Check, Thresholds
from perfgate.model.findings import Outcome
from perfgate.model.reason import Reason, Why
from perfgate.model.verdict import Metric


class Shown(NamedTuple):
    """A metric's levels in its unit. The fields are those of `Metric`."""

    baseline: float | None = None
    candidate: float | None = None
    typical: tuple[float, float] | None = None


class Interval(NamedTuple):
    """A confidence interval, each end of which is wrong at `error_rate`, if that is known."""

    low: float
    high: float
    error_rate: float | None = None


OPEN = Interval(-math.inf, math.inf)


class Estimate(NamedTuple):
    """What a method found out about one metric's scaled change at one look. Positive is worse.

    Without rounds it is no estimate, and only says why. What is dear to work out is a function,
    since most looks never need it.
    """

    change: float = math.nan
    to_pass: Interval = OPEN  # At the rate of false passes.
    to_fail: Interval = OPEN  # At the metric's alpha, which makes it wider.
    knows_noise: bool = True  # Otherwise the intervals rest on an assumption, and nothing passes.
    rounds: int = 0
    samples: int = 0
    rounds_needed: int | None = None
    cards: int = 1  # So many like cards ran each round, each in a process of its own.
    levels: Callable[[], Shown] = Shown
    if_undecided: Reason | None = None
    if_decided: Reason | None = None
    objection: Reason | None = None  # It leaves the metric undecided, whatever the intervals say.
    doubt: Callable[[], Reason | None] = lambda: None  # It only keeps the metric from passing.


def around(change: float, margin: float, error_rate: float | None = None) -> Interval:
    return Interval(change - margin, change + margin, error_rate)


def decide(estimate: Estimate, thresholds: Thresholds) -> Outcome:
    """Returns what the intervals show. A change that is not a number is inconclusive."""
    if estimate.objection:
        return Outcome.INCONCLUSIVE
    to_pass, to_fail = estimate.to_pass, estimate.to_fail
    if to_pass.high >= thresholds.pass_below and to_fail.low > thresholds.fail_above:
        return Outcome.REGRESSION
    is_better = to_pass.low <= -thresholds.pass_below and to_fail.high < -thresholds.fail_above
    if is_better and thresholds.shows_gains:
        return Outcome.IMPROVED
    if to_pass.high < thresholds.pass_below and estimate.knows_noise:
        return Outcome.PASS
    return Outcome.INCONCLUSIVE


def outcome_of(check: Check, estimate: Estimate) -> tuple[Outcome, Reason | None]:
    """Returns the outcome and its reason, once the data are known to be enough for it."""
    if not estimate.rounds:
        return Outcome.INCONCLUSIVE, estimate.if_undecided
    if objection := check.too_few_samples(estimate.samples) or estimate.objection:
        return Outcome.INCONCLUSIVE, objection
    outcome = decide(estimate, check.thresholds)
    if outcome is Outcome.INCONCLUSIVE:
        return outcome, estimate.if_undecided
    if outcome is Outcome.REGRESSION:
        return outcome, Reason(Why.MISSES_LIMIT) if check.limit else estimate.if_decided
    if doubt := check.too_few_processes(estimate.rounds * estimate.cards) or estimate.doubt():
        return Outcome.INCONCLUSIVE, doubt
    return outcome, estimate.if_decided


def judge_metric(check: Check, looks: Iterable[Estimate]) -> Metric:
    """Returns the metric by the first look that decides it, or else by the last."""
    estimate, outcome, reason = Estimate(), Outcome.INCONCLUSIVE, None
    for estimate in looks:
        outcome, reason = outcome_of(check, estimate)
        if outcome is not Outcome.INCONCLUSIVE:
            break
    is_change = outcome in (Outcome.REGRESSION, Outcome.IMPROVED)
    shown = estimate.to_fail if is_change else estimate.to_pass
    metric = replace(
        check.blank(reason),
        **estimate.levels()._asdict(),
        outcome=outcome,
        confidence=None if shown.error_rate is None else 1 - shown.error_rate,
        rounds=estimate.rounds,
        samples=estimate.samples,
        rounds_needed=estimate.rounds_needed if outcome is Outcome.INCONCLUSIVE else None,
    )
    return metric.with_change(estimate.change, shown.low, shown.high)


def weaker_part(duel: Metric, stored: Metric, stored_decides: bool, widened: float) -> Metric:
    """Returns the judgement that counts, of a duel's and that of the stored numbers behind it.

    `widened` is the tolerance that the user had written into the baseline, or else 0.
    """
    if stored.limit is not None:
        return duel  # A limit needs no baseline, so the duel has judged it.
    is_worse = stored.outcome.rank < duel.outcome.rank
    if stored_decides:
        # A pass is only as good as its weaker part.
        is_wider = (stored.tolerance or 0) > (duel.tolerance or 0)
        counts = is_worse or (is_wider and _is_within(duel, widened))
    else:
        # A tail, or a level near zero, differs too much between a duel and a run by itself.
        counts = is_worse and stored.measured_worse and stored.kind.is_steady
    if not counts:
        return duel
    reason = replace(stored.reason, by_stored=True) if stored.reason else Reason(Why.STORED_NUMBERS)
    return replace(stored, reason=reason)


def _is_within(duel: Metric, widened: float) -> bool:
    """Whether the duel passed, or reads as a pass and is sharp enough for the widened tolerance.

    A duel that is undecided although its interval is narrow has seen something else, like stalls.
    """
    if duel.outcome is not Outcome.INCONCLUSIVE:
        return duel.outcome in (Outcome.PASS, Outcome.IMPROVED)
    change, _, high = duel.interval
    if change is None or high is None:
        return False
    return change <= (duel.tolerance or 0) < high <= widened
