"""The paired method, for two sides that were measured back to back, as in a duel."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import LEAST_LAST_LOOK, Look, looks_until, rounds_to_show
from perfgate.judge.methods import Looks, Sides, sprt
from perfgate.judge.rule import Estimate, Interval, Shown, decide, outcome_of
from perfgate.model.findings import Outcome
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Floats, Series
from perfgate.stats import contrasts
from perfgate.stats.levels import scaled_rounds
from perfgate.stats.means import t_quantile
from perfgate.stats.ranks import rank_interval


def estimate(checks: Sequence[Check], sides: Sides) -> list[Looks]:
    return [_looks(check, sides) for check in checks]


def contrast_of(check: Check, baseline: Series, candidate: Series) -> contrasts.Contrast:
    """Returns the paired differences of this metric. Positive is worse."""
    if check.kind.sign < 0:
        baseline, candidate = candidate, baseline
    return contrasts.contrast(baseline, candidate, check.kind)


def _looks(check: Check, sides: Sides) -> Iterator[Estimate]:
    if check.key not in sides.before:
        yield Estimate(if_undecided=Reason(Why.NOT_IN_BASELINE))
        return
    baseline, candidate = contrasts.align(sides.before[check.key], sides.after[check.key])
    if not len(baseline.values):
        yield Estimate(if_undecided=Reason(Why.NOT_PAIRED))
        return
    yield Estimate(levels=partial(_levels, check, baseline, candidate))  # Before the first look.

    early, may_stop_early = None, sides.first_look is not None and not check.is_tail
    if may_stop_early:
        early = sprt.estimate(check, contrast_of(check, baseline, candidate).by_round)
    for look in looks_until(
        len(baseline.round_starts),
        sides.first_look,
        sides.ended,
        passes_late=check.needs_many_processes,
        beside_sprt=may_stop_early,
    ):
        before, after = baseline.first_rounds(look.rounds), candidate.first_rounds(look.rounds)
        found = _of_samples(_at_look(check, before, after, look), check, before, after)
        # A look that confirms an early regression takes its place, since it assumes less.
        is_after_stop = early is not None and early.rounds <= look.rounds
        if not is_after_stop or outcome_of(check, found)[0] is Outcome.REGRESSION:
            yield found
    if early:
        before, after = baseline.first_rounds(early.rounds), candidate.first_rounds(early.rounds)
        yield _of_samples(early, check, before, after)


def _of_samples(found: Estimate, check: Check, baseline: Series, candidate: Series) -> Estimate:
    """Returns the estimate with the count and the levels of the samples that it rests on."""
    samples = min(len(baseline.values), len(candidate.values))
    needed = found.rounds_needed
    return found._replace(
        samples=samples,
        rounds_needed=needed and max(needed, check.least_rounds(found.rounds, samples)),
        levels=partial(_levels, check, baseline, candidate, found.change),
    )


def _by_round(check: Check, baseline: Series, candidate: Series) -> tuple[Floats, Floats]:
    """Returns each side's level in each round, on the check's scale."""
    if check.is_tail:
        return contrasts.round_tails(baseline, candidate, check.kind.estimator)
    return scaled_rounds(baseline, check.metric), scaled_rounds(candidate, check.metric)


def _levels(check: Check, baseline: Series, candidate: Series, change: float = math.nan) -> Shown:
    """Returns both sides' levels and, if those do not differ by the change, two that do.

    The change is the typical round's, and stray rounds pull a side's own mean away from that. So
    the steadier side keeps its level, and the other's follows from the change. Near zero the lower
    side counts as the steadier, so that no level falls below zero.
    """

    def shown(before: float, after: float) -> tuple[float, float]:
        return check.shown(scale.to_level(before)), check.shown(scale.to_level(after))

    scale, shift = check.scale, check.kind.sign * change
    old, new = _by_round(check, baseline, candidate)
    before, after = float(scale.centre(old)), float(scale.centre(new))
    if not math.isfinite(shift) or math.isclose(after, before + shift):
        return Shown(*shown(before, after))
    keeps_baseline = old.std() <= new.std() if scale.is_relative else shift >= 0
    typical = shown(before, before + shift) if keeps_baseline else shown(after - shift, after)
    return Shown(*shown(before, after), typical)


def _at_look(check: Check, baseline: Series, candidate: Series, look: Look) -> Estimate:
    contrast = contrast_of(check, baseline, candidate)
    found = _intervals(check, contrast, look)
    if check.is_tail:
        found = _of_typical_process(check, contrast, found, baseline, candidate)
    needed = _rounds_needed(check, contrast.rounds, look, found)
    hidden = check.scale.to_bound(found.to_pass.high)
    if needed is None:
        reason = Reason(Why.AT_CEILING, hidden)
    else:
        why = Why.NOISY_ROUNDS if math.isfinite(found.to_pass.high) else Why.FEW_ROUNDS
        reason = Reason(why, hidden, look.rounds, needed)

    def doubt() -> Reason | None:
        if not look.alpha_share and found.change <= -check.thresholds.pass_below:
            return Reason(Why.MAY_BE_BETTER)
        if check.kind.may_spin:
            return sprt.spinning(check, contrast.by_round)
        return stalls(check, baseline, candidate)

    return found._replace(
        rounds=look.rounds, rounds_needed=needed, if_undecided=reason, doubt=doubt
    )


def _intervals(check: Check, contrast: contrasts.Contrast, look: Look) -> Estimate:
    alpha, false_pass = look.spend(check.alpha, check.false_pass)
    change, low, high = contrast.interval(false_pass)
    # The randomization test is dear and only widens, so it is spared where it could show nothing.
    ends = -math.inf, math.inf
    if alpha and max(low, -high) > check.thresholds.fail_above:
        ends = contrast.strict_interval(low, high, alpha, check.scale.of_change(check.tolerance))
    return Estimate(change, Interval(low, high, false_pass), Interval(*ends, alpha))


def _of_typical_process(
    check: Check,
    contrast: contrasts.Contrast,
    of_mean: Estimate,
    baseline: Series,
    candidate: Series,
) -> Estimate:
    """Bounds a tail by signed ranks, which the machine's stalls in a few rounds hardly widen.

    Where one of the candidate's processes stalls, the mean over all rounds must pass too.
    """
    if decide(of_mean, check.thresholds) in (Outcome.REGRESSION, Outcome.IMPROVED):
        return of_mean
    mean_low, mean_high, false_pass = of_mean.to_pass
    change, low, high = rank_interval(contrast.differences, false_pass or 0)
    if contrasts.has_stalling_process(baseline, candidate, check.kind.estimator):
        change, high = of_mean.change, max(high, mean_high)
    if contrasts.has_stalling_process(candidate, baseline, check.kind.estimator):
        change, low = of_mean.change, min(low, mean_low)
    to_pass = Interval(min(low, change), max(high, change), false_pass)
    return of_mean._replace(change=change, to_pass=to_pass)


def stalls(check: Check, baseline: Series, candidate: Series) -> Reason | None:
    """Returns why a tail whose interval is within the tolerance may still not pass."""
    if check.is_tail and contrasts.pooled_tail_is_worse(
        baseline,
        candidate,
        check.kind.estimator,
        math.exp(check.thresholds.pass_below),
        check.false_pass,
    ):
        return Reason(Why.STALLS)
    return None


def _rounds_needed(check: Check, groups: int, look: Look, found: Estimate) -> int | None:
    """Returns about how many rounds would decide. An interval narrows with their square root."""
    alpha, false_pass = LEAST_LAST_LOOK.spend(check.alpha, check.false_pass)
    change, high, thresholds = found.change, found.to_pass.high, check.thresholds
    fewest = rounds_to_show(alpha) * look.rounds / groups
    if not math.isfinite(high):
        return max(math.ceil(fewest), look.rounds + 1)
    error = (high - change) / t_quantile(groups, check.false_pass * look.pass_share)
    needed = []
    if change < thresholds.pass_below:
        margin = t_quantile(groups, false_pass) * error
        needed.append(look.rounds * (margin / (thresholds.pass_below - change)) ** 2)
    if change > thresholds.fail_above:
        margin = t_quantile(groups, alpha) * error
        needed.append(max(look.rounds * (margin / (change - thresholds.fail_above)) ** 2, fewest))
    return math.ceil(max(min(needed), 1.25 * look.rounds)) if needed else None
