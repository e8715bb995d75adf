"""The method for a limit, which compares the candidate with a fixed value and no baseline."""

import math
from collections.abc import Iterator, Sequence

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import Look, looks_until
from perfgate.judge.methods import Looks, Sides
from perfgate.judge.rule import Estimate, Interval, Shown
from perfgate.model.metrics import MEAN, MEDIAN
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Series
from perfgate.stats.levels import pooled_tail_interval, round_values, typical_interval


def estimate(checks: Sequence[Check], sides: Sides) -> list[Looks]:
    return [
        looks(
            check,
            sides.after[check.key],
            sides.before.get(check.key),
            sides.first_look,
            sides.ended,
        )
        for check in checks
    ]


def looks(
    check: Check,
    candidate: Series,
    baseline: Series | None = None,
    first_look: int | None = None,
    ended: bool = True,
) -> Iterator[Estimate]:
    """Yields how far the candidate is beyond the limit at each look. The baseline is only shown."""
    if check.work and not check.work[0]:
        yield Estimate(if_undecided=Reason(Why.NO_SUCH_RATE))
        return
    before = check.shown(_level(check, baseline, check.false_pass)[0]) if baseline else None
    yield Estimate(levels=lambda: Shown(before, None))  # Before the first look.
    rounds = len(candidate.round_starts)
    for look in looks_until(rounds, first_look, ended, passes_late=check.is_tail):
        yield _at_look(check, before, candidate.first_rounds(look.rounds), look)


def _level(check: Check, series: Series, error_rate: float) -> tuple[float, float, float]:
    """Returns the level and the two ends of its interval, in the samples' unit."""
    if check.is_tail:
        return pooled_tail_interval(series, check.kind.estimator, error_rate)
    return typical_interval(round_values(series, MEAN if check.work else MEDIAN), error_rate)


def _at_look(check: Check, before: float | None, candidate: Series, look: Look) -> Estimate:
    assert check.limit
    bound = check.shown(check.limit.bound)  # A floor on a rate is a ceiling on the time.

    def excess(level: float) -> float:
        return check.kind.sign * check.scale.between(bound, level)

    def interval(ends: list[float], error_rate: float) -> Interval:
        low, high = sorted(map(excess, ends))
        return Interval(low, high, error_rate)

    alpha, false_pass = look.spend(check.alpha, check.false_pass)
    level, *ends = _level(check, candidate, false_pass)
    to_pass, to_fail = interval(ends, false_pass), Interval(-math.inf, math.inf, alpha)
    if to_pass.high > 0 and alpha:
        _, *ends = _level(check, candidate, alpha)
        to_fail = interval(ends, alpha)
    return Estimate(
        excess(level),
        to_pass,
        to_fail,
        rounds=look.rounds,
        samples=len(candidate.values),
        levels=lambda: Shown(before, check.shown(level)),
        if_undecided=Reason(Why.NEAR_LIMIT),
    )
