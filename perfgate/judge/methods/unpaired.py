"""The unpaired method, for a run against earlier runs, as with a stored baseline.

Its interval is a prediction interval for one more run, so the drift between runs enters it, and
the shift between boots (`margins.py`). What that leaves undecided on one card is judged again by
the mean of its like cards, and by the runs of the two sides that lie closest together. A few runs
bound their drift so loosely that they can say less than one run would have.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import among_like_cards
from perfgate.judge.methods import Looks, Sides
from perfgate.judge.methods.margins import (
    GROSS_FACTOR,
    Margins,
    Pooled,
    Runs,
    bears_out,
    boot_variance,
    margins,
    margins_apart,
    margins_of_mean,
    pool,
)
from perfgate.judge.rule import Estimate, Interval, Shown, around, decide
from perfgate.judge.summaries import summarise
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Outcome
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Measurement
from perfgate.stats.drift import MIN_RUNS
from perfgate.stats.levels import batch_levels, levels
from perfgate.stats.means import t_quantile

_DISPROVED = 3  # Runs that differ by more than the gross factor widen it by so many excesses.
_ROOM = 4  # A clean run seldom passes a tolerance of fewer standard deviations of a reboot.
_LONGEST_PAUSE = 1800  # Runs that start within so many seconds of each other are in a row.


def is_one_sitting(baseline: Baseline) -> bool:
    """Whether its runs were made in a row, as a gate makes the candidate's.

    Runs of other days or boots also differ by slow drift, which more runs in a row do not average
    out.
    """
    starts = sorted(started.timestamp() for started in baseline.runs if started)
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    in_a_row = len(starts) == len(baseline.runs) >= MIN_RUNS and max(gaps) < _LONGEST_PAUSE
    return in_a_row and len(set(baseline.boots)) < 2


def likeness(baseline: Baseline) -> Hashable:
    """Returns what is equal for like cards: one model in one node, measured in the same runs."""
    if not baseline.fingerprint:
        return baseline.target
    return baseline.target.whole_node, baseline.fingerprint.model, baseline.runs


def estimate(devices: Sequence[tuple[Sequence[Check], Sides]]) -> list[list[Looks]]:
    """Estimates all metrics of all devices at once, since they tell of each other's drift."""
    entries: list[dict[int, Runs]] = []
    like_cards: dict[Hashable, list[int]] = defaultdict(list)
    on_node: dict[Hashable, list[Measurement]] = defaultdict(list)
    for number, (checks, sides) in enumerate(devices):
        stored, candidate = sides.baseline, sides.candidate
        if not isinstance(stored, Baseline):
            stored = summarise(stored, None)
        on_node[candidate.target.whole_node].append(candidate)
        entries.append(_entries(checks, sides, stored))
        measured_alike = candidate.target.whole_node, candidate.stack_name, candidate.runs
        # Cards that borrow a baseline may all have the same, which is no further evidence.
        like = number if sides.is_other_card else (likeness(stored), measured_alike)
        like_cards[like].append(number)
    unknown = Estimate(if_undecided=Reason(Why.NOT_IN_BASELINE))
    found: list[list[Looks]] = [[[unknown]] * len(checks) for checks, _ in devices]
    for numbers in like_cards.values():
        drifts = pool([list(entries[number].values()) for number in numbers])
        for number, of_card in zip(numbers, drifts, strict=True):
            sides = devices[number][1]
            cards = _of_its_model(sides.candidate, on_node[sides.candidate.target.whole_node])
            spread = sides.policy.card_spread if sides.is_other_card else 0.0
            for (index, entry), pooled in zip(entries[number].items(), of_card, strict=True):
                found[number][index] = [_predicted(entry, pooled, spread)._replace(cards=cards)]
    return found


def _of_its_model(card: Measurement, on_node: Sequence[Measurement]) -> int:
    """Returns how many devices ran what this one did. A driver has other code for another model."""
    unlike = {other.target for other in on_node if other.model != card.model}
    return max(card.devices - len(unlike), 1)


def _entries(checks: Sequence[Check], sides: Sides, stored: Baseline) -> dict[int, Runs]:
    """Returns the levels of each check that the baseline has, by its index."""
    known = [
        (index, check, earlier, sides.after[check.key])
        for index, check in enumerate(checks)
        if (earlier := stored.benchmarks[check.benchmark.name].levels.get(check.metric))
    ]
    now = levels([(samples, check.metric) for _, check, _, samples in known])
    candidate, may_average = sides.candidate, is_one_sitting(stored)
    runs = {r.benchmark.name: r.runs or candidate.runs for r in candidate.results if may_average}
    return {
        index: Runs(
            check,
            earlier,
            level,
            runs.get(check.benchmark.name, 1),
            samples,
            sides.policy.drift,
            stored.boots_of(earlier),
            candidate.boot,
        )
        for (index, check, earlier, samples), level in zip(known, now, strict=True)
    }


def _closest_runs(
    entry: Runs, pooled: Pooled | None, direction: int
) -> Iterator[tuple[float, Margins]]:
    """Yields the change and its margins by the runs that speak least for a change in a direction.

    That is 1 for the worse, and -1 for the better. The candidate's runs have been joined, so its
    batches of rounds stand for them.
    """
    check, candidates = entry.check, [entry]
    if entry.samples is not None:
        values = batch_levels(entry.samples, check.metric)
        nearest = min(values, key=lambda value: direction * check.scaled(value))
        batch = replace(entry.candidate, value=nearest, error=None)
        candidates.append(replace(entry, candidate=batch, candidate_runs=1))
    nearest_run = max(entry.baseline, key=lambda run: direction * check.scaled(run.value))
    trusted = entry.stated if bears_out(entry, pooled) else None
    gap = pooled.widest_gap if pooled and trusted is None else 0.0
    excess = _DISPROVED * max(gap - check.scale.gross(GROSS_FACTOR, check.tolerance), 0.0)
    for part in candidates:
        yield part.change, margins(part, pooled)
        alone = replace(part, baseline=[nearest_run], stated=trusted)
        yield alone.change, Margins(*(size + excess for size in margins(alone, None)))


def _has_like_cards(entry: Runs, pooled: Pooled) -> bool:
    return pooled.cards > 1 and not bears_out(entry, pooled)


def passes_together(entry: Runs, pooled: Pooled) -> bool:
    """Returns whether the card's pass rests on the mean of its like cards.

    An overhead is the host's, which a reboot shifts on all cards alike. Such a shift leaves no room
    to prove each card by itself as well, since the worst of many reads high by chance. The card
    must be shown to lie within half the tolerance of the others.
    """
    check = entry.check
    if not (check.benchmark.is_overhead and _has_like_cards(entry, pooled)):
        return False
    apart = abs(entry.change - pooled.mean_change) + margins_apart(entry, pooled).if_uneven
    from_others = apart * pooled.cards / (pooled.cards - 1)
    is_alike = from_others < check.scale.of_change(check.tolerance / 2)
    return is_alike and boot_variance(entry, pooled) > 0


def _common_regression(entry: Runs, pooled: Pooled | None) -> Estimate | None:
    """Returns the card's change, if it shares in a regression of the like cards' mean.

    The interval is that of the mean, widened to hold the card's own change.
    """
    check = entry.check
    if not pooled or not _has_like_cards(entry, pooled):
        return None
    mean, of_mean = pooled.mean_change, margins_of_mean(entry, pooled)
    common = Estimate(
        mean,
        around(mean, of_mean.to_pass, check.false_pass),
        around(mean, of_mean.to_fail, check.alpha),
        if_decided=Reason(Why.LIKE_CARDS, count=pooled.cards),
    )
    least = max(check.thresholds.fail_above, mean - margins_apart(entry, pooled).to_fail)
    is_shown = decide(common, check.thresholds) is Outcome.REGRESSION
    if not is_shown or entry.change <= least:
        return None
    low, high, alpha = common.to_fail
    to_fail = Interval(min(low, entry.change), max(high, entry.change), alpha)
    return common._replace(change=entry.change, to_fail=to_fail)


def _predicted(entry: Runs, pooled: Pooled | None, card_spread: float) -> Estimate:
    """Returns the estimate by the drift or, if only they decide, by like cards or closest runs."""
    check, change = entry.check, entry.change
    between_cards = check.scale.of_spread(card_spread) * math.sqrt(2)
    knows_drift = pooled is not None or entry.stated is not None
    of_card = margins(entry, pooled)

    def interval(centre: float, margin: float, rate: float) -> Interval:
        margin = math.hypot(margin, between_cards * t_quantile(math.inf, rate))
        return around(centre, margin, rate if knows_drift else None)

    to_pass = interval(change, of_card.to_pass, check.false_pass)
    to_fail = interval(change, of_card.to_fail, check.alpha)
    worst = interval(change, of_card.if_uneven, check.false_pass).high
    is_together = pooled is not None and passes_together(entry, pooled)
    if pooled and is_together:
        mean, of_mean = pooled.mean_change, margins_of_mean(entry, pooled)
        among = margins(entry, pooled, among_like_cards(check.false_pass))
        to_pass = to_pass._replace(high=max(mean + of_mean.to_pass, change + among.to_pass))
        worst = max(mean + of_mean.if_uneven, change + among.if_uneven)
    found = Estimate(change, to_pass, to_fail, knows_drift)
    if decide(found, check.thresholds) is Outcome.INCONCLUSIVE:
        worse, better = (list(_closest_runs(entry, pooled, way)) for way in (1, -1))
        low = max(interval(at, margin.to_fail, check.alpha).low for at, margin in worse)
        high = min(interval(at, margin.to_fail, check.alpha).high for at, margin in better)
        if not is_together:
            worst = min(interval(at, way.if_uneven, check.false_pass).high for at, way in better)
        closest = found._replace(
            to_pass=to_pass._replace(high=min(worst, to_pass.high)),
            to_fail=to_fail._replace(low=low, high=high),
        )
        if common := _common_regression(entry, pooled):
            found = common
        elif decide(closest, check.thresholds) is not Outcome.INCONCLUSIVE:
            found = closest._replace(if_decided=Reason(Why.CLOSEST_RUNS))

    def uneven_drift() -> Reason | None:
        if worst < check.thresholds.pass_below:
            return None
        return Reason(Why.UNEVEN_DRIFT, check.scale.to_bound(worst))

    has_one_tail = check.is_tail and entry.candidate.error is None
    before = check.unscaled(fmean(entry.history))
    return found._replace(
        rounds=entry.candidate.rounds,
        samples=min(run.samples for run in (*entry.baseline, entry.candidate)),
        levels=lambda: Shown(check.shown(before), check.shown(entry.candidate.value)),
        if_undecided=_why_undecided(entry, pooled, found),
        objection=Reason(Why.ONE_TAIL) if has_one_tail else None,
        doubt=uneven_drift,
    )


def _why_undecided(entry: Runs, pooled: Pooled | None, found: Estimate) -> Reason:
    check = entry.check
    if found.knows_noise:
        is_too_tight = check.thresholds.pass_below < _ROOM * math.sqrt(boot_variance(entry, pooled))
        why = Why.REBOOT if is_too_tight and check.benchmark.is_overhead else Why.DRIFT
        return Reason(why, check.scale.to_bound(found.to_pass.high))
    if found.change > check.thresholds.pass_below:
        return Reason(Why.MAY_BE_DRIFT, check.scale.to_bound(found.change))
    return Reason(Why.UNKNOWN_DRIFT)
