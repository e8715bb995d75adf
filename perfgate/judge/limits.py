"""The candidate against an absolute limit."""

import math
from dataclasses import replace

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import Look, looks_until
from perfgate.model.findings import Outcome
from perfgate.model.policy import FLOORS
from perfgate.model.run import Series
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric
from perfgate.stats.levels import pooled_p99_interval, round_values, typical_interval


def judge_limit(
    check: Check, baseline: Series | None, candidate: Series, first_look: int | None, ended: bool
) -> Metric:
    if check.work and not check.work[0]:
        return check.blank("the benchmark states no such work, so it has no such rate")
    metric = check.blank()
    for look in looks_until(len(candidate.round_starts), first_look, ended):
        metric = _at_look(check, candidate.first_rounds(look.rounds), look)
        if metric.outcome is not Outcome.INCONCLUSIVE:
            break
    if baseline is None:
        return metric
    return replace(metric, baseline=check.shown(_interval(check, baseline, check.false_pass)[0]))


def _interval(check: Check, series: Series, error_rate: float) -> tuple[float, float, float]:
    """In the samples' unit."""
    if check.is_tail:
        return pooled_p99_interval(series, error_rate)
    return typical_interval(
        round_values(series, "throughput" if check.work else "median"), error_rate
    )


def _beyond(check: Check, bound: float, levels: tuple[float, float, float]) -> list[float]:
    """Estimate, low and high against the bound, on the check's scale: positive is worse."""
    value, *ends = (
        check.kind.sign
        * (
            level - bound
            if check.is_absolute
            else math.log(level / bound)
            if level > 0
            else -math.inf
        )
        for level in levels
    )
    return [value, *sorted(ends)]


def _at_look(check: Check, candidate: Series, look: Look) -> Metric:
    assert check.limit
    bound = check.shown(check.limit.bound)  # a floor on a rate is a ceiling on the time
    side = "floor" if check.limit.on in FLOORS else "limit"
    stated = f"the {side} of {format_value(check.limit.bound, check.unit)}"
    error_rate = check.false_pass * look.share
    levels = _interval(check, candidate, error_rate)
    estimate, low, high = _beyond(check, bound, levels)
    outcome, note = Outcome.INCONCLUSIVE, check.too_few_samples(len(candidate.values))
    # Sizes are exact, so one that equals its floor keeps it.
    if not note and (high < 0 or (high == 0 and check.kind.sign < 0)):
        note = check.too_few_processes(look.rounds)
        outcome = outcome if note else Outcome.PASS
    elif not note:
        note = f"not shown to be on either side of {stated}; it takes more rounds"
        strict = _beyond(check, bound, _interval(check, candidate, check.false_alarm * look.share))
        if strict[1] > 0:
            error_rate, (_, low, high) = check.false_alarm * look.share, strict
            outcome, note = Outcome.REGRESSION, f"misses {stated}"
    metric = replace(
        check.blank(note),
        candidate=check.shown(levels[0]),
        outcome=outcome,
        confidence=1 - error_rate,
        rounds=look.rounds,
        samples=len(candidate.values),
    )
    return check.with_interval(metric, estimate, low, high)
