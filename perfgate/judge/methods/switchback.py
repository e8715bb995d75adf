"""The switchback's method, for two sides whose separate runs took turns on one device.

The pair of neighbouring runs is the unit, and a paired t-test gives the intervals. Each metric
keeps its own variance: one that borrowed from quiet metrics would raise false alarms if it is not.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import FIRST_PAIRS, Look, looks_until
from perfgate.judge.methods import Looks, Sides
from perfgate.judge.methods.paired import stalls
from perfgate.judge.rule import Estimate, Shown, around
from perfgate.model.levels import Level
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Measurement
from perfgate.stats.contrasts import align
from perfgate.stats.pairs import Loads, mean_difference


def estimate(checks: Sequence[Check], sides: Sides) -> list[Looks]:
    return [_looks(check, sides) for check in checks]


def _looks(check: Check, sides: Sides) -> Iterator[Estimate]:
    if check.key not in sides.before or not isinstance(sides.baseline, Measurement):
        yield Estimate(if_undecided=Reason(Why.NOT_IN_BASELINE))
        return
    pairs = list(zip(sides.baseline.switchback, sides.candidate.switchback, strict=False))
    before = [old.level(check.benchmark.name, check.metric) for old, _ in pairs]
    after = [new.level(check.benchmark.name, check.metric) for _, new in pairs]
    baseline, candidate = list(filter(None, before)), list(filter(None, after))
    if not pairs or min(len(baseline), len(candidate)) < len(pairs):
        yield Estimate(if_undecided=Reason(Why.NOT_IN_EVERY_RUN))
    elif len(pairs) < FIRST_PAIRS:
        reason = Reason(Why.FEW_RUNS, count=len(pairs), needed=FIRST_PAIRS)
        yield Estimate(levels=partial(_levels, check, baseline, candidate), if_undecided=reason)
    else:
        loads = [(old.change, new.change) for old, new in pairs]
        for look in looks_until(len(pairs), FIRST_PAIRS, sides.ended):
            seen = slice(look.rounds)
            yield _at_look(check, sides, baseline[seen], candidate[seen], loads[seen], look)


def _scaled(check: Check, levels: Sequence[Level]) -> list[float]:
    return [check.scaled(level.value) for level in levels]


def _levels(check: Check, baseline: Sequence[Level], candidate: Sequence[Level]) -> Shown:
    before, after = (
        check.shown(check.unscaled(sum(_scaled(check, side)) / len(side)))
        for side in (baseline, candidate)
    )
    return Shown(before, after)


def _at_look(
    check: Check,
    sides: Sides,
    baseline: Sequence[Level],
    candidate: Sequence[Level],
    loads: Sequence[Loads],
    look: Look,
) -> Estimate:
    differences = np.subtract(_scaled(check, candidate), _scaled(check, baseline))
    found = mean_difference(differences, loads)
    alpha, false_pass = look.spend(check.alpha, check.false_pass)
    to_pass = around(found.mean, found.margin(false_pass), false_pass)
    rounds = min(sum(level.rounds for level in side) for side in (baseline, candidate))

    def doubt() -> Reason | None:
        if not check.is_tail:
            return None
        samples = (side[check.key].first_rounds(rounds) for side in (sides.before, sides.after))
        return stalls(check, *align(*samples))

    return Estimate(
        found.mean,
        to_pass,
        around(found.mean, found.margin(alpha), alpha),
        rounds=rounds,
        samples=min(sum(level.samples for level in side) for side in (baseline, candidate)),
        levels=partial(_levels, check, baseline, candidate),
        if_undecided=Reason(Why.NOISY_RUNS, check.scale.to_bound(to_pass.high), len(loads)),
        doubt=doubt,
    )
