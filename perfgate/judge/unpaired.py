"""A run against earlier runs, where drift between runs enters every interval."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.error_rates import drift_alphas, pooled_false_pass
from perfgate.model.baseline import Level
from perfgate.model.findings import Outcome
from perfgate.model.policy import SkuPolicy
from perfgate.model.verdict import Metric
from perfgate.stats.drift import MIN_RUNS, Drift, estimate_drift
from perfgate.stats.levels import BATCHES
from perfgate.stats.means import t_quantile

# Where drift is unknown, a regression assumes that runs differ by less than this by themselves.
GROSS_FACTOR = 2.0
UNKNOWN_DRIFT = "drift between runs is unknown, so nothing can pass"


@dataclass(frozen=True)
class Levels:
    check: Check
    baseline: Sequence[Level]
    candidate: Level

    def scaled(self, level: Level) -> float:
        check = self.check
        return level.value if check.is_absolute else check.kind.sign * math.log(level.value)

    @property
    def history(self) -> list[float]:
        return [self.scaled(level) for level in self.baseline]


def judge_unpaired(entries: Sequence[Levels], policy: SkuPolicy, other_card: bool) -> list[Metric]:
    """All metrics of a device at once, since they tell of each other's drift."""
    pools: dict[tuple[bool, str, bool, int], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if len(entry.baseline) >= MIN_RUNS:
            kind = entry.check.kind
            pools[entry.check.is_tail, kind.unit, kind.absolute, len(entry.baseline)].append(index)
    measured: dict[int, tuple[Drift, float]] = {}
    for members in pools.values():
        drifts = estimate_drift(np.array([entries[index].history for index in members]))
        pool_false_alarm = sum(entries[index].check.false_alarm for index in members)
        measured |= {i: (drift, pool_false_alarm) for i, drift in zip(members, drifts, strict=True)}
    spread = policy.card_spread if other_card else 0.0
    return [_judge(entry, measured.get(i), policy.drift, spread) for i, entry in enumerate(entries)]


def _reaches(
    entry: Levels, measured: tuple[Drift, float] | None, stated: float | None
) -> tuple[float, float]:
    """How far the estimate may be off: at the rate of false passes, and at that of false alarms."""
    check, runs = entry.check, len(entry.baseline)
    within_baseline = float(np.mean([(level.error or 0.0) ** 2 for level in entry.baseline]))
    within_candidate = (entry.candidate.error or 0.0) ** 2
    if measured:
        drift, pool_false_alarm = measured
        # Runs cannot agree better than the stretches of one run do, except by luck.
        floor = max(within_baseline, within_candidate, (stated or 0.0) ** 2)
        drift = replace(drift, own=max(drift.own, floor - drift.shared))
        alphas = drift_alphas(check.false_alarm, pool_false_alarm, bool(drift.shared))
        loose = pooled_false_pass(check.false_pass)
        both_runs = math.sqrt(1 + 1 / runs)
        return (
            both_runs * drift.reach(loose, loose),
            both_runs * drift.reach(*alphas),
        )
    within = within_baseline / runs + within_candidate
    drift = Drift(within, 2 * (BATCHES - 1), (stated or 0.0) ** 2 * (1 + 1 / runs))
    if stated is not None:
        loose, strict = check.false_pass, check.false_alarm
        return drift.reach(loose, loose), drift.reach(strict, strict)
    gross = check.tolerance if check.is_absolute else math.log(GROSS_FACTOR)
    reach = gross + drift.reach(check.false_pass, check.false_pass)
    return reach, reach


def _judge(
    entry: Levels, measured: tuple[Drift, float] | None, stated: float | None, card_spread: float
) -> Metric:
    check, centre = entry.check, float(np.mean(entry.history))
    estimate = entry.scaled(entry.candidate) - centre
    between_cards = 0.0 if check.is_absolute else card_spread * math.sqrt(2)
    loose, strict = (
        math.hypot(reach, between_cards * t_quantile(math.inf, rate))
        for reach, rate in zip(
            _reaches(entry, measured, stated), (check.false_pass, check.false_alarm), strict=True
        )
    )
    known = measured is not None or stated is not None
    samples = min(level.samples for level in (*entry.baseline, entry.candidate))

    outcome, reach, rate = Outcome.INCONCLUSIVE, loose, check.false_pass
    note = check.too_few_samples(samples)
    if not note and check.is_tail and entry.candidate.error is None:
        note = "these samples give one p99, which says nothing of its noise; it takes more rounds"
    if note:
        pass
    elif estimate + loose >= check.pass_below and estimate - strict > check.fail_above:
        outcome, reach, rate = Outcome.REGRESSION, strict, check.false_alarm
    elif estimate - loose <= -check.pass_below and estimate + strict < -check.fail_above:
        outcome, reach, rate = Outcome.IMPROVED, strict, check.false_alarm
    elif not known:
        note = UNKNOWN_DRIFT
        if estimate > check.pass_below:
            note = f"it reads {check.in_words(estimate)}, which unknown drift could explain"
    elif estimate + loose >= check.pass_below:
        hidden = check.in_words(estimate + loose)
        note = (
            f"up to {hidden} could hide in the drift; more baseline runs, or a duel, would decide"
        )
    elif not (note := check.too_few_processes(entry.candidate.rounds)):
        outcome = Outcome.PASS

    metric = replace(
        check.blank(note),
        baseline=check.shown(centre if check.is_absolute else math.exp(check.kind.sign * centre)),
        candidate=check.shown(entry.candidate.value),
        outcome=outcome,
        confidence=1 - rate if known else None,
        rounds=entry.candidate.rounds,
        samples=samples,
    )
    return check.with_interval(metric, estimate, estimate - reach, estimate + reach)
