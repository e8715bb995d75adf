"""All that has been measured of one SKU's nodes, and what it shows of each and of all."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from perfgate.judge.checks import P99_SAMPLES, Check, plan_checks
from perfgate.judge.error_rates import Split
from perfgate.judge.shifts import (
    ERROR,
    LEVEL,
    ROUNDS,
    SAMPLES,
    VARIANCE,
    Shift,
    Visits,
    runs_in,
    shift_between,
    table_of,
)
from perfgate.judge.unpaired import GROSS_FACTOR, UNKNOWN_DRIFT
from perfgate.model.findings import Finding, Outcome
from perfgate.model.policy import Policy
from perfgate.model.reading import Visit
from perfgate.model.run import Floats, Target
from perfgate.model.units import format_change
from perfgate.model.verdict import Cell, Metric
from perfgate.stats import fleet
from perfgate.stats.fleet import Noise, over_rows

SLOW_SPREADS = 3.5  # of the spread between cards, beyond which a node was slow before
_FOR_DRIFT = "measure three nodes or more, or state `policy.drift`"
_OUTCOMES = list(Outcome)


@dataclass(frozen=True)
class NodeVerdict:
    outcome: Outcome  # broken where it could not be compared
    reason: str
    findings: list[Finding]
    failing: NDArray[np.bool_]  # by device and metric
    cells: dict[str, Cell]


class Evidence:
    """The gated metrics are those of the first sound visits."""

    def __init__(
        self, sku: str, first: Visits, policy: Policy, split: Split, today: date | None = None
    ) -> None:
        results = (r for visit in first.values() for one in visit for r in one.measurement.results)
        benchmarks = list({result.benchmark.name: result.benchmark for result in results}.values())
        checks = plan_checks(Target(sku), benchmarks, policy, split, today)
        self.checks = [check for check in checks if not check.limit]
        self._policy, self._own, self._today = policy, policy.of(sku), today
        self._alarms, self._pass_below, self._fail_above = (
            np.array([getattr(check, name) for check in self.checks])
            for name in ("false_alarm", "pass_below", "fail_above")
        )
        self._is_tail = np.array([check.is_tail for check in self.checks], dtype=bool)
        self._is_absolute = np.array([check.is_absolute for check in self.checks], dtype=bool)
        self._shifts: list[Shift] = []
        self._limits: dict[str, list[Metric]] = {}
        self._noise: Noise | None = None
        readings = [reading for visit in first.values() for reading in visit]
        if (runs := min(map(runs_in, readings), default=1)) > 1:
            # A rollback may have to be judged before any change was.
            variances = table_of(readings, self.checks)[VARIANCE]
            self._noise = fleet.from_repeats(variances, runs, len(first))

    def between(self, before: Visits, after: Visits, controls: Collection[str]) -> Shift:
        return shift_between(before, after, controls, self.checks, self._policy, self._today)

    def add(self, before: Visits, after: Visits, controls: Collection[str]) -> Shift:
        """A batch's change."""
        self._shifts.append(shift := self.between(before, after, controls))
        self._limits |= {node: _limits(after[node]) for node in shift.nodes}
        self._noise = self._estimate_noise()
        return shift

    def _estimate_noise(self) -> Noise | None:
        """The largest of what repeats, controls, the runs themselves and the policy say."""
        every = [one for s in self._shifts for one in (*s.nodes.values(), *s.controls.values())]
        if not every or not self.checks:
            return None
        # What the new stack does to the noise is not to excuse it.
        tables = [one.before for one in every]
        tables += [one.after for shift in self._shifts for one in shift.controls.values()]
        old, runs = np.concatenate(tables, axis=1), min(one.runs for one in every)
        groups = [shift.control_changes for shift in self._shifts]
        estimates = [fleet.from_repeats(old[VARIANCE], runs, len(tables))] if runs > 1 else []
        if not estimates:
            groups += [self._node_changes(s, s.nodes) for s in self._shifts]
        residuals = [g - over_rows(np.nanmedian, g) for g in groups if len(g) >= fleet.MIN_NODES]
        estimates += [fleet.from_spread(np.concatenate(residuals))] if residuals else []
        if self._own.drift is not None:
            estimates.append(
                Noise(np.where(self._is_absolute, 0, 2 * self._own.drift**2), math.inf)
            )
        if not estimates:
            return None
        within = 2 * over_rows(np.nanmedian, old[ERROR]) / runs
        variance = over_rows(np.nanmax, np.array([within, *(one.variance for one in estimates)]))
        return Noise(np.maximum(variance, 1e-18), estimates[0].degrees)

    def _node_changes(self, shift: Shift, nodes: Collection[str]) -> Floats:
        """A node's devices share a host, so they count as one."""
        rows = [over_rows(np.nanmean, shift.changes(node)) for node in shift.nodes if node in nodes]
        return np.array(rows).reshape(len(rows), len(self.checks))

    def _reaches(self, scale: float, alarms: Floats) -> tuple[Floats, Floats]:
        """At the rate of false passes, and at these rates of false alarms."""
        if self._noise is None:
            gross = np.where(self._is_absolute, self._pass_below, math.log(GROSS_FACTOR))
            return gross, gross
        return self._noise.reach(self._policy.false_pass, scale), self._noise.reach(alarms, scale)

    def _ranks(
        self, change: Floats, loose: Floats, strict: Floats, samples: Floats
    ) -> NDArray[np.int_]:
        enough = ~self._is_tail | (samples >= P99_SAMPLES)
        passes = (change + loose < self._pass_below) & enough & (self._noise is not None)
        fails = (change + loose >= self._pass_below) & (change - strict > self._fail_above) & enough
        undecided = np.where(passes, Outcome.PASS.rank, Outcome.INCONCLUSIVE.rank)
        return np.where(fails, Outcome.REGRESSION.rank, undecided)

    def judge_node(self, shift: Shift, node: str, after: Visit, part: float) -> NodeVerdict:
        """`part` is this node's of the SKU's false alarms."""
        own, changes = shift.nodes[node], shift.changes(node)
        alarms = np.minimum(self._alarms * part / len(changes), self._policy.false_pass)
        samples = np.minimum(own.before[SAMPLES], own.after[SAMPLES])
        ranks = self._ranks(changes, *self._reaches(shift.variance_scale, alarms), samples)
        # Some real cards flip between two speeds, far more than the pooled noise allows for.
        overlap = (ranks == Outcome.REGRESSION.rank) & (shift.gaps(node) < self._pass_below)
        ranks[overlap] = Outcome.INCONCLUSIVE.rank

        severity = np.nan_to_num(changes / self._pass_below, nan=-np.inf)
        order = np.lexsort((-severity.ravel(), ranks.ravel())).tolist()
        cells: dict[str, Cell] = {}
        reason = ""
        for row, column in (divmod(index, len(self.checks)) for index in order):
            check, change = self.checks[column], float(changes[row, column])
            if check.benchmark.name in cells:
                continue
            known, outcome = math.isfinite(change), _OUTCOMES[ranks[row, column]]
            cells[check.benchmark.name] = Cell(
                check.metric,
                outcome,
                round(change if check.is_absolute else math.expm1(min(change, 700)), 4)
                if known
                else None,
                round(float(severity[row, column]), 2) if known else None,
            )
            if not reason and outcome is not Outcome.PASS:
                where = f" on {own.devices[row]}" * (len(own.devices) > 1)
                size = check.in_words(change) if known else "not measured"
                reason = f"{check.benchmark.name} {check.metric} {size}{where}"

        # Where nothing sound was compared, a regression means nothing.
        findings = sorted(own.findings, key=lambda f: f.outcome is not Outcome.BROKEN)
        if findings and findings[0].outcome:
            return NodeVerdict(findings[0].outcome, findings[0].message, findings, ranks < 0, {})
        outcome = _OUTCOMES[ranks.min()] if ranks.size else Outcome.PASS
        for limit in _limits(after):
            if limit.outcome.rank < outcome.rank:
                outcome, reason = limit.outcome, f"{limit.benchmark} {limit.metric}: {limit.note}"
        return NodeVerdict(outcome, reason, [], ranks == Outcome.REGRESSION.rank, cells)

    def is_still_worse(self, shift: Shift, node: str, failing: NDArray[np.bool_]) -> bool:
        """Whether a metric that failed is also worse at the shift's second time than its first."""
        changes = shift.changes(node)
        low = np.minimum(
            changes - self._reaches(shift.variance_scale, self._alarms)[0], shift.gaps(node)
        )
        return changes.shape == failing.shape and bool((low > self._fail_above)[failing].any())

    def judge_sku(self, nodes: Collection[str], part: float) -> list[Metric]:
        """The mean change of these nodes, each from the batch that changed it last."""
        shifts = {node: shift for shift in self._shifts for node in shift.nodes if node in nodes}
        if not shifts:
            return []
        owns = [shift.nodes[node] for node, shift in shifts.items()]
        changes = np.array([over_rows(np.nanmean, s.changes(node)) for node, s in shifts.items()])
        changes = changes.reshape(len(shifts), len(self.checks))
        # Each batch's nodes share the error of its controls.
        of_controls = sum(
            (sum(own is shift for own in shifts.values()) / len(shifts)) ** 2
            * fleet.MEDIAN_VARIANCE
            / len(shift.controls)
            for shift in self._shifts
            if shift.controls
        )
        scale, alarms = 1 / len(shifts) + of_controls, self._alarms * part
        loose, strict = self._reaches(scale, alarms)
        if len(shifts) >= fleet.MIN_NODES:
            seen = Noise(changes.var(axis=0, ddof=1), len(shifts) - 1)
            loose = np.maximum(loose, seen.reach(self._policy.false_pass, 1 / len(shifts)))
            strict = np.maximum(strict, seen.reach(alarms, 1 / len(shifts)))
        before, after = (
            np.concatenate([getattr(o, t) for o in owns], 1) for t in ("before", "after")
        )
        change, samples = changes.mean(axis=0), np.minimum(before[SAMPLES], after[SAMPLES]).sum(0)
        ranks = self._ranks(change, loose, strict, samples)
        metrics = []
        for n, check in enumerate(self.checks):
            if not math.isfinite(change[n]):
                metrics.append(check.blank("not measured on every node"))
                continue
            outcome, rounds = _OUTCOMES[ranks[n]], int(np.nansum(after[ROUNDS, :, n]))
            reach = float((strict if outcome is Outcome.REGRESSION else loose)[n])
            note = check.too_few_samples(int(np.nan_to_num(samples[n])))
            note = note or (check.too_few_processes(rounds) if outcome is Outcome.PASS else None)
            outcome = Outcome.INCONCLUSIVE if note else outcome
            if outcome is Outcome.INCONCLUSIVE and not note:
                hidden = f"up to {check.in_words(change[n] + reach)} could hide"
                note = hidden if self._noise else f"{UNKNOWN_DRIFT}; {_FOR_DRIFT}"
            metric = replace(
                check.blank(note),
                baseline=_shown(check, float(np.nanmean(before[LEVEL, :, n]))),
                candidate=_shown(check, float(np.nanmean(after[LEVEL, :, n]))),
                outcome=outcome,
                rounds=rounds,
                samples=int(np.nan_to_num(samples[n])),
            )
            mean = float(change[n])
            metrics.append(check.with_interval(metric, mean, mean - reach, mean + reach))
        # A limit must hold on every node, so the worst speaks for all.
        limits = sorted((m for n in shifts for m in self._limits[n]), key=lambda m: -m.outcome.rank)
        metrics += {(limit.benchmark, limit.metric): limit for limit in limits}.values()
        return sorted(metrics, key=lambda metric: (metric.outcome.rank, -(metric.change or 0)))

    def slow_before(self) -> dict[str, str]:
        """Nodes that were slower than their kind before anything changed."""
        tables: Mapping[str, Floats] = {
            node: one.before[LEVEL]
            for shift in reversed(self._shifts)
            for node, one in (*shift.controls.items(), *shift.nodes.items())
        }
        if len(tables) < fleet.MIN_NODES or not self.checks:
            return {}
        devices = np.concatenate(list(tables.values()))
        usual = over_rows(np.nanmedian, devices)
        spread = np.maximum(fleet.robust_spread(devices - usual), self._own.card_spread)
        bar = np.where(self._is_absolute | self._is_tail, np.inf, SLOW_SPREADS * spread)
        found = {}
        for node, levels in tables.items():
            excess = np.nan_to_num(over_rows(np.nanmax, levels - usual))
            beyond = np.where(excess > np.maximum(bar, self._pass_below), excess, 0)
            if beyond.any():
                check, worst = self.checks[beyond.argmax()], math.expm1(min(beyond.max(), 700))
                found[node] = f"{check.benchmark.name} {check.metric} {format_change(worst)}"
        return found

    def largest_drift(self) -> tuple[float, float]:
        """Of the controls: in tolerances, and as a change."""
        drifts = np.array([np.where(self._is_absolute, 0, shift.drift) for shift in self._shifts])
        if not drifts.size:
            return 0.0, 0.0
        sizes = np.abs(drifts / self._pass_below)
        return float(sizes.max()), math.expm1(min(drifts.ravel()[sizes.argmax()], 700))

    def notes(self) -> tuple[str, ...]:
        if any(shift.nodes and not shift.controls for shift in self._shifts):
            return ("without control nodes, any drift of the whole fleet counts as the stack's",)
        tolerances, change = self.largest_drift()
        said = f"the controls moved by up to {format_change(change)}, which is taken off"
        return (said,) if tolerances > 1 else ()


def _limits(visit: Visit) -> list[Metric]:
    return [limit for reading in visit for limit in reading.limits]


def _shown(check: Check, level: float) -> float:
    return check.shown(level if check.is_absolute else math.exp(check.kind.sign * level))
