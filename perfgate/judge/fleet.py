"""The fleet method, which judges one SKU's nodes, each and all together, by their changes."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from numpy.typing import NDArray

from perfgate.judge.checks import Check, plan_checks
from perfgate.judge.differences import (
    ERROR,
    LEVEL,
    ROUNDS,
    SAMPLES,
    VARIANCE,
    Differences,
    Visits,
    differences_between,
    runs_in,
    table_of,
)
from perfgate.judge.error_rates import device_alphas
from perfgate.judge.methods.margins import GROSS_FACTOR
from perfgate.judge.rule import Estimate, Shown, around, decide, judge_metric
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Finding, Outcome
from perfgate.model.fleet_reason import Because, FleetReason
from perfgate.model.pair import Split
from perfgate.model.policy import Policy
from perfgate.model.reading import Visit
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Floats, Target
from perfgate.model.scale import LOG
from perfgate.model.verdict import Cell, Metric
from perfgate.stats import fleet
from perfgate.stats.fleet import Noise, over_rows

SLOW_SPREADS = 3.5  # A node that was so many spreads between cards slower was slow before.


@dataclass(frozen=True)
class NodeVerdict:
    """What a change did to one node."""

    outcome: Outcome  # It is broken where nothing could be compared.
    reason: FleetReason | None
    findings: list[Finding]
    failing: NDArray[np.bool_]  # By device and metric.
    cells: dict[str, Cell]


class Evidence:
    """All that has been measured of one SKU's nodes. The first visits fix what is gated."""

    def __init__(
        self, sku: str, first: Visits, policy: Policy, split: Split, today: date | None = None
    ) -> None:
        checks = plan_checks(Target(sku), benchmarks_in(first), policy, split, today)
        self.checks = [replace(check, shows_gains=False) for check in checks if not check.limit]
        self._policy, self._of_sku, self._today = policy, policy.of(sku), today
        self._alphas = np.array([check.alpha for check in self.checks])
        self._pass_below = np.array([check.thresholds.pass_below for check in self.checks])
        self._of_node = np.array([check.benchmark.is_of_node for check in self.checks], dtype=bool)
        self._batches: list[Differences] = []
        self._limits: dict[str, list[Metric]] = {}
        self._noise: Noise | None = None
        readings = [reading for visit in first.values() for reading in visit]
        if (runs := min(map(runs_in, readings), default=1)) > 1:
            # A rollback may have to be judged before any change was.
            variances = table_of(readings, self.checks)[VARIANCE]
            self._noise = fleet.from_repeats(variances, runs, len(first))

    def between(self, before: Visits, after: Visits, controls: Collection[str]) -> Differences:
        return differences_between(before, after, controls, self.checks, self._policy, self._today)

    def add(self, before: Visits, after: Visits, controls: Collection[str]) -> Differences:
        """Takes in the change of one more batch."""
        self._batches.append(batch := self.between(before, after, controls))
        self._limits |= {node: _limits(after[node]) for node in batch.nodes}
        self._noise = self._estimate_noise()
        return batch

    def _estimate_noise(self) -> Noise | None:
        """Returns the largest of what repeats, controls, the runs themselves and the policy say."""
        every = [
            measured
            for batch in self._batches
            for measured in (*batch.nodes.values(), *batch.controls.values())
        ]
        if not every or not self.checks:
            return None
        # What the new stack does to the noise is not to excuse it.
        tables = [measured.before for measured in every]
        tables += [
            measured.after for batch in self._batches for measured in batch.controls.values()
        ]
        old, runs = np.concatenate(tables, axis=1), min(measured.runs for measured in every)
        groups = [batch.control_changes for batch in self._batches]
        estimates = [fleet.from_repeats(old[VARIANCE], runs, len(tables))] if runs > 1 else []
        if not estimates:
            groups += [self._node_changes(batch, batch.nodes) for batch in self._batches]
        residuals = [g - over_rows(np.nanmedian, g) for g in groups if len(g) >= fleet.MIN_NODES]
        estimates += [fleet.from_spread(np.concatenate(residuals))] if residuals else []
        if self._of_sku.drift is not None:
            estimates.append(Noise(2 * self._spreads(self._of_sku.drift) ** 2, math.inf))
        if not estimates:
            return None
        within = 2 * over_rows(np.nanmedian, old[ERROR]) / runs
        variance = over_rows(
            np.nanmax, np.array([within, *(noise.variance for noise in estimates)])
        )
        return Noise(np.maximum(variance, 1e-18), estimates[0].degrees)

    def _node_changes(self, batch: Differences, nodes: Collection[str]) -> Floats:
        """Returns each node's mean change, by metric.

        A node's devices share a host, so they count as one.
        """
        rows = [over_rows(np.nanmean, batch.changes(node)) for node in batch.nodes if node in nodes]
        return np.array(rows).reshape(len(rows), len(self.checks))

    def _spreads(self, fraction: float) -> Floats:
        return np.array([check.scale.of_spread(fraction) for check in self.checks])

    def _margins(self, variance_scale: float, error_rates: Floats | float) -> Floats:
        """Returns each metric's margin.

        Where nothing is known of the noise, only a gross change counts.
        """
        if self._noise:
            return self._noise.margin(error_rates, variance_scale)
        return np.array([c.scale.gross(GROSS_FACTOR, c.thresholds.pass_below) for c in self.checks])

    def _estimate(self, change: float, to_pass: float, to_fail: float) -> Estimate:
        knows_noise = self._noise is not None
        return Estimate(change, around(change, to_pass), around(change, to_fail), knows_noise)

    def _outcomes(self, batch: Differences, node: str, share: float) -> list[list[Outcome]]:
        """Returns a node's outcomes, by device and metric."""
        measured, changes = batch.nodes[node], batch.changes(node)
        # One device has the levels of the whole node, and speaks for the others.
        is_spoken_for = self._of_node & np.isnan(changes) & np.isfinite(changes).any(axis=0)
        alphas = device_alphas(self._alphas, share, len(changes), self._policy.false_pass)
        to_pass = self._margins(batch.variance_scale, self._policy.false_pass).tolist()
        to_fail = self._margins(batch.variance_scale, alphas).tolist()
        samples = np.nan_to_num(np.minimum(measured.before[SAMPLES], measured.after[SAMPLES]))

        def outcome(column: int, change: float, gap: float, samples: float) -> Outcome:
            check = self.checks[column]
            # Some real cards flip between two speeds, far more than the pooled noise allows for.
            runs_overlap = gap < check.thresholds.pass_below
            margin = math.inf if runs_overlap else to_fail[column]
            estimate = self._estimate(change, to_pass[column], margin)
            if objection := check.too_few_samples(int(samples)):
                estimate = estimate._replace(objection=objection)
            return decide(estimate, check.thresholds)

        table = np.stack([changes, batch.gaps(node), samples], axis=-1).tolist()
        return [
            [Outcome.PASS if spared[n] else outcome(n, *cell) for n, cell in enumerate(row)]
            for row, spared in zip(table, is_spoken_for.tolist(), strict=True)
        ]

    def _cells(
        self, batch: Differences, node: str, ranks: NDArray[np.int_]
    ) -> tuple[dict[str, Cell], FleetReason | None]:
        """Returns each benchmark's worst metric, and the worst of all unless it passed."""
        devices, changes = batch.nodes[node].devices, batch.changes(node)
        severity = np.nan_to_num(changes / self._pass_below, nan=-np.inf)
        order = np.lexsort((-severity.ravel(), ranks.ravel())).tolist()
        gaps = np.nan_to_num(batch.gaps(node) / self._pass_below).round(2)
        cells: dict[str, Cell] = {}
        reason = None
        for row, column in (divmod(index, len(self.checks)) for index in order):
            check, change = self.checks[column], float(changes[row, column])
            if check.benchmark.name in cells:
                continue
            outcome = Outcome.of_rank(ranks[row, column])
            cell = Cell(check.metric, outcome, None, None)
            if math.isfinite(change):
                tolerances = round(float(severity[row, column]), 2)
                shown = round(check.scale.to_change(change), 4)
                cell = Cell(check.metric, outcome, shown, tolerances, check.unit, check.kind.sign)
            if outcome is Outcome.INCONCLUSIVE and batch.nodes[node].runs >= 3:
                cell = replace(cell, gap=float(gaps[row, column]))
            cells[check.benchmark.name] = cell
            if not reason and outcome is not Outcome.PASS:
                reason = _changed(
                    check, outcome, change, devices[row] if len(devices) > 1 else None
                )
        return cells, reason

    def judge_node(self, batch: Differences, node: str, after: Visit, share: float) -> NodeVerdict:
        """Returns the verdict on one node.

        `share` is the part of the SKU's alpha that this node may spend.
        """
        outcomes = self._outcomes(batch, node, share)
        ranks = np.array([[outcome.rank for outcome in row] for row in outcomes], dtype=int)
        # Where nothing sound was compared, a regression means nothing.
        findings = sorted(batch.nodes[node].findings, key=lambda f: f.outcome is not Outcome.BROKEN)
        if findings and (outcome := findings[0].outcome):
            none_failing = np.zeros_like(ranks, dtype=bool)
            return NodeVerdict(
                outcome, FleetReason.quote(findings[0].message), findings, none_failing, {}
            )
        cells, reason = self._cells(batch, node, ranks)
        outcome = Outcome.of_rank(ranks.min()) if ranks.size else Outcome.PASS
        for limit in _limits(after):
            if limit.outcome.rank < outcome.rank:
                outcome, reason = limit.outcome, FleetReason(Because.LIMIT, metric=limit)
        return NodeVerdict(outcome, reason, [], ranks == Outcome.REGRESSION.rank, cells)

    def is_still_worse(self, batch: Differences, node: str, failing: NDArray[np.bool_]) -> bool:
        """Whether a metric that failed is also worse at the batch's second time than its first."""
        changes = batch.changes(node)
        margins = self._margins(batch.variance_scale, self._policy.false_pass)
        low = np.minimum(changes - margins, batch.gaps(node))
        fail_above = np.array([check.thresholds.fail_above for check in self.checks])
        return changes.shape == failing.shape and bool((low > fail_above)[failing].any())

    def _margins_of_mean(
        self, batches: Mapping[str, Differences], changes: Floats, error_rates: Floats | float
    ) -> Floats:
        """Returns the wider of the noise's prediction and Student's interval over the nodes."""
        nodes = len(batches)
        # Each batch's nodes share the error of its controls.
        of_controls = sum(
            (sum(other is batch for other in batches.values()) / nodes) ** 2
            * fleet.MEDIAN_VARIANCE
            / len(batch.controls)
            for batch in self._batches
            if batch.controls
        )
        margins = self._margins(1 / nodes + of_controls, error_rates)
        if nodes < fleet.MIN_NODES:
            return margins
        seen = Noise(changes.var(axis=0, ddof=1), nodes - 1)
        return np.asarray(np.maximum(margins, seen.margin(error_rates, 1 / nodes)))

    def judge_sku(self, nodes: Collection[str], share: float) -> list[Metric]:
        """Judges the mean change of these nodes, each from the batch that changed it last."""
        batches = {node: batch for batch in self._batches for node in batch.nodes if node in nodes}
        if not batches:
            return []
        # A metric that one device lacks stays NaN, so that it cannot pass on the others' numbers.
        changes = np.array([batch.changes(node).mean(axis=0) for node, batch in batches.items()])
        changes = changes.reshape(len(batches), len(self.checks))
        if self._of_node.any():
            of_nodes = [self._node_changes(batch, [node])[0] for node, batch in batches.items()]
            changes = np.where(self._of_node, of_nodes, changes)
        to_pass = self._margins_of_mean(batches, changes, self._policy.false_pass).tolist()
        to_fail = self._margins_of_mean(batches, changes, self._alphas * share).tolist()
        before = np.concatenate([b.nodes[node].before for node, b in batches.items()], axis=1)
        after = np.concatenate([b.nodes[node].after for node, b in batches.items()], axis=1)
        metrics = []
        for n, change in enumerate(changes.mean(axis=0).tolist()):
            estimate = self._estimate(change, to_pass[n], to_fail[n])
            metrics.append(_judge_mean(self.checks[n], estimate, before[..., n], after[..., n]))
        # A limit must hold on every node, so the worst speaks for all.
        limits = [limit for node in batches for limit in self._limits[node]]
        limits.sort(key=lambda limit: -limit.outcome.rank)
        metrics += {(limit.benchmark, limit.metric): limit for limit in limits}.values()
        return sorted(metrics, key=lambda metric: (metric.outcome.rank, -(metric.change or 0)))

    def slow_before(self) -> dict[str, FleetReason]:
        """Nodes that were slower than their kind before anything changed."""
        tables: Mapping[str, Floats] = {
            node: measured.before[LEVEL]
            for batch in reversed(self._batches)
            for node, measured in (*batch.controls.items(), *batch.nodes.items())
        }
        if len(tables) < fleet.MIN_NODES or not self.checks:
            return {}
        devices = np.concatenate(list(tables.values()))
        usual = over_rows(np.nanmedian, devices)
        spread = np.maximum(fleet.robust_spread(devices - usual), self._of_sku.card_spread)
        comparable = [check.kind.is_steady for check in self.checks]
        bar = np.where(comparable, SLOW_SPREADS * spread, np.inf)
        found = {}
        for node, levels in tables.items():
            excess = np.nan_to_num(over_rows(np.nanmax, levels - usual))
            beyond = np.where(excess > np.maximum(bar, self._pass_below), excess, 0)
            if beyond.any():
                check = self.checks[beyond.argmax()]
                found[node] = _changed(check, Outcome.INCONCLUSIVE, float(beyond.max()))
        return found

    def largest_drift(self) -> tuple[float, float]:
        """Returns how far the controls moved at most, in tolerances and as a fraction."""
        relative = [check.scale.is_relative for check in self.checks]
        drifts = np.array([np.where(relative, batch.drift, 0) for batch in self._batches])
        if not drifts.size:
            return 0.0, 0.0
        sizes = np.abs(drifts / self._pass_below)
        return float(sizes.max()), LOG.to_change(drifts.ravel()[sizes.argmax()])

    def notes(self) -> tuple[FleetReason, ...]:
        if any(batch.nodes and not batch.controls for batch in self._batches):
            return (FleetReason(Because.WITHOUT_CONTROLS),)
        tolerances, change = self.largest_drift()
        return (FleetReason(Because.DRIFT_TAKEN_OFF, fraction=change),) if tolerances > 1 else ()


def _changed(
    check: Check, outcome: Outcome, scaled: float, device: str | None = None
) -> FleetReason:
    """Returns the reason that says how far one metric of a node has moved."""
    change = check.scale.to_change(scaled) if math.isfinite(scaled) else None
    cell = Cell(check.metric, outcome, change, None, check.unit, check.kind.sign)
    return FleetReason(Because.CHANGE, benchmark=check.benchmark.name, device=device, cell=cell)


def benchmarks_in(visits: Visits) -> list[Benchmark]:
    """Returns each benchmark that any device has, with each metric that any device has of it."""
    known: dict[str, Benchmark] = {}
    metrics: dict[str, list[str]] = defaultdict(list)
    readings = [reading for visit in visits.values() for reading in visit]
    for benchmark in (
        result.benchmark for reading in readings for result in reading.measurement.results
    ):
        known[benchmark.name] = benchmark
        metrics[benchmark.name] += benchmark.metrics
    return [
        replace(benchmark, metrics=tuple(dict.fromkeys(metrics[benchmark.name])))
        for benchmark in known.values()
    ]


def _limits(visit: Visit) -> list[Metric]:
    return [limit for reading in visit for limit in reading.limits]


def _judge_mean(check: Check, estimate: Estimate, before: Floats, after: Floats) -> Metric:
    """Judges one metric's mean change over the nodes.

    `before` and `after` are this metric's quantities by device.
    """
    if not math.isfinite(estimate.change):
        return check.blank(Reason(Why.NOT_ON_EVERY_NODE))

    reason = Reason(Why.UNKNOWN_FLEET_DRIFT)
    if estimate.knows_noise:
        reason = Reason(Why.NOISY_NODES, check.scale.to_bound(estimate.to_pass.high))

    def level(table: Floats) -> float:
        return check.shown(check.unscaled(float(np.nanmean(table[LEVEL]))))

    estimate = estimate._replace(
        rounds=int(np.nansum(after[ROUNDS])),
        samples=int(np.nansum(np.minimum(before[SAMPLES], after[SAMPLES]))),
        levels=lambda: Shown(level(before), level(after)),
        if_undecided=reason,
    )
    return judge_metric(check, [estimate])
