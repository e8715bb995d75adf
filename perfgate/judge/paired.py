"""One metric of two sides that were measured back to back."""

import math
from dataclasses import replace

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import Look, looks_until, rounds_to_show
from perfgate.model.findings import Outcome
from perfgate.model.run import Series
from perfgate.model.units import count
from perfgate.model.verdict import Metric
from perfgate.stats import contrasts
from perfgate.stats.levels import level_value
from perfgate.stats.means import t_quantile

_CONTRASTS = {"median": contrasts.median_contrast, "p99": contrasts.tail_contrast}


def contrast_of(check: Check, baseline: Series, candidate: Series) -> contrasts.Contrast:
    """Positive is worse."""
    by_means = contrasts.level_contrast if check.is_absolute else contrasts.throughput_contrast
    return _CONTRASTS.get(check.metric, by_means)(*(baseline, candidate)[:: check.kind.sign])


def judge_paired(
    check: Check, baseline: Series, candidate: Series, first_look: int | None, ended: bool
) -> Metric:
    """The first look that decides a metric stands, whatever was measured after it."""
    baseline, candidate = contrasts.align(baseline, candidate)
    if not len(baseline.values):
        return check.blank("the sides have no round and block in common, so they are not paired")
    metric, before, after = check.blank(), baseline, candidate
    for look in looks_until(len(baseline.round_starts), first_look, ended):
        before, after = baseline.first_rounds(look.rounds), candidate.first_rounds(look.rounds)
        metric = _at_look(check, before, after, look)
        if metric.outcome is not Outcome.INCONCLUSIVE:
            break
    if check.is_tail:
        levels = [math.exp(logs.mean()) for logs in contrasts.round_tails(before, after)]
    else:
        levels = [check.shown(level_value(side, check.metric)) for side in (before, after)]
    return replace(metric, baseline=levels[0], candidate=levels[1])


def _at_look(check: Check, baseline: Series, candidate: Series, look: Look) -> Metric:
    false_pass, false_alarm = check.false_pass * look.share, check.false_alarm * look.share
    samples = min(len(baseline.values), len(candidate.values))
    contrast = contrast_of(check, baseline, candidate)
    estimate, low, high = contrast.interval(false_pass)

    def result(
        outcome: Outcome, ends: tuple[float, float], error_rate: float, note: str | None = None
    ) -> Metric:
        metric = replace(
            check.blank(note),
            outcome=outcome,
            confidence=1 - error_rate,
            rounds=look.rounds,
            samples=samples,
        )
        return check.with_interval(metric, estimate, *ends)

    if note := check.too_few_samples(samples):
        return result(Outcome.INCONCLUSIVE, (low, high), false_pass, note)

    worse = low > check.fail_above and high >= check.pass_below
    better = high < -check.fail_above and low <= -check.pass_below
    if worse or better:
        strict = contrast.strict_interval(low, high, false_alarm, check.scaled(check.tolerance))
        if strict[0] > check.fail_above:
            return result(Outcome.REGRESSION, strict, false_alarm)
        if strict[1] < -check.fail_above and not _doubt(check, baseline, candidate, look):
            return result(Outcome.IMPROVED, strict, false_alarm)
    if high >= check.pass_below:
        note = _what_it_takes(check, contrast.rounds, look, estimate, high)
    elif not (note := _doubt(check, baseline, candidate, look)):
        return result(Outcome.PASS, (low, high), false_pass)
    return result(Outcome.INCONCLUSIVE, (low, high), false_pass, note)


def _doubt(check: Check, baseline: Series, candidate: Series, look: Look) -> str | None:
    """Why a p99 whose interval is within the tolerance does not pass yet."""
    if note := check.too_few_processes(look.rounds):
        return note
    if check.is_tail and contrasts.pooled_tail_is_worse(
        baseline, candidate, math.exp(check.pass_below), check.false_pass
    ):
        return "some processes stall: over all samples together, the p99 is beyond the tolerance"
    return None


def _what_it_takes(check: Check, groups: int, look: Look, estimate: float, high: float) -> str:
    false_pass, false_alarm = check.false_pass * look.share, check.false_alarm * look.share
    fewest = rounds_to_show(false_alarm) * look.rounds / groups
    if not math.isfinite(high):
        return f"{count(look.rounds, 'round')} can show nothing; it takes {math.ceil(fewest)}"
    # An interval narrows with the square root of the rounds.
    reach, needed = high - estimate, []
    if estimate < check.pass_below:
        needed.append(look.rounds * (reach / (check.pass_below - estimate)) ** 2)
    if estimate > check.fail_above:
        stricter = t_quantile(groups, false_alarm) / t_quantile(groups, false_pass)
        narrow_enough = look.rounds * (stricter * reach / (estimate - check.fail_above)) ** 2
        needed.append(max(narrow_enough, fewest))
    hidden = check.in_words(high)
    if not needed:
        return f"up to {hidden} could hide; the change is right at the waiver's ceiling"
    more = max(math.ceil(min(needed)) - look.rounds, math.ceil(look.rounds / 4))
    return f"up to {hidden} could hide; about {count(more, 'more round')} would decide"
