"""The paired method, for two sides that were measured back to back, as in a duel."""

import math
from dataclasses import replace

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import Look, looks_until, rounds_to_show
from perfgate.judge.rule import Estimate, Interval, judge_estimate
from perfgate.model.findings import Outcome
from perfgate.model.run import Series
from perfgate.model.units import count
from perfgate.model.verdict import Metric
from perfgate.stats import contrasts
from perfgate.stats.levels import level_value
from perfgate.stats.means import t_quantile


def contrast_of(check: Check, baseline: Series, candidate: Series) -> contrasts.Contrast:
    """The paired differences of this metric. Positive is worse."""
    if check.kind.sign < 0:
        baseline, candidate = candidate, baseline
    if check.metric == "median":
        return contrasts.median_contrast(baseline, candidate)
    if check.is_tail:
        return contrasts.tail_contrast(baseline, candidate)
    return contrasts.mean_contrast(baseline, candidate, check.scale)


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
    contrast = contrast_of(check, baseline, candidate)
    estimate = _estimate(check, contrast, look)
    return judge_estimate(
        check,
        estimate,
        rounds=look.rounds,
        samples=min(len(baseline.values), len(candidate.values)),
        why_undecided=lambda: _what_it_takes(check, contrast.rounds, look, estimate),
        doubt=lambda: stalls(check, baseline, candidate),
    )


def _estimate(check: Check, contrast: contrasts.Contrast, look: Look) -> Estimate:
    false_pass, alpha = look.spend(check.false_pass), look.spend(check.alpha)
    change, low, high = contrast.interval(false_pass)
    # The randomization test is dear and only widens, so it is spared where it could show nothing.
    ends = -math.inf, math.inf
    if max(low, -high) > check.thresholds.fail_above:
        ends = contrast.strict_interval(low, high, alpha, check.scale.of_change(check.tolerance))
    return Estimate(change, Interval(low, high, false_pass), Interval(*ends, alpha))


def stalls(check: Check, baseline: Series, candidate: Series) -> str | None:
    """Why a p99 whose interval is within the tolerance may still not pass."""
    if check.is_tail and contrasts.pooled_tail_is_worse(
        baseline, candidate, math.exp(check.thresholds.pass_below), check.false_pass
    ):
        return "some processes stall: over all samples together, the p99 is beyond the tolerance"
    return None


def _what_it_takes(check: Check, groups: int, look: Look, estimate: Estimate) -> str:
    """How many more rounds would decide. An interval narrows with their square root."""
    false_pass, alpha = look.spend(check.false_pass), look.spend(check.alpha)
    change, high, thresholds = estimate.change, estimate.to_pass.high, check.thresholds
    fewest = rounds_to_show(alpha) * look.rounds / groups
    if not math.isfinite(high):
        return f"{count(look.rounds, 'round')} can show nothing; it takes {math.ceil(fewest)}"
    margin, needed = high - change, []
    if change < thresholds.pass_below:
        needed.append(look.rounds * (margin / (thresholds.pass_below - change)) ** 2)
    if change > thresholds.fail_above:
        stricter = t_quantile(groups, alpha) / t_quantile(groups, false_pass)
        narrow_enough = look.rounds * (stricter * margin / (change - thresholds.fail_above)) ** 2
        needed.append(max(narrow_enough, fewest))
    hidden = check.in_words(high)
    if not needed:
        return f"up to {hidden} could hide; the change is right at the waiver's ceiling"
    more = max(math.ceil(min(needed)) - look.rounds, math.ceil(look.rounds / 4))
    return f"up to {hidden} could hide; about {count(more, 'more round')} would decide"
