"""Difference in differences: each device's change between two times, less that of the controls."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from perfgate.judge.bits import visits_with_card_faults
from perfgate.judge.checks import Check
from perfgate.judge.expected import Expected, as_baseline, audit
from perfgate.judge.gates import hard_gates
from perfgate.judge.known_faults import settle_known_faults
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading, Visit, faults_of, lacked_partners
from perfgate.model.run import Floats
from perfgate.stats.fleet import MEDIAN_VARIANCE, over_rows

Visits = Mapping[str, Visit]  # By node.
LEVEL, BEST, WORST, VARIANCE, ERROR, SAMPLES, ROUNDS = _QUANTITIES = range(7)


def runs_in(reading: Reading) -> int:
    return max(
        (len(runs) for by_metric in reading.levels.values() for runs in by_metric.values()),
        default=1,
    )


def table_of(readings: Sequence[Reading], checks: Sequence[Check]) -> Floats:
    """Quantities by devices by metrics. A level is on the check's scale, where more is worse."""
    missing = (math.nan,) * len(_QUANTITIES)

    def cells(reading: Reading) -> Iterator[tuple[float, ...]]:
        for check in checks:
            runs = reading.levels.get(check.benchmark.name, {}).get(check.metric)
            if not runs:
                yield missing
                continue
            if len(runs) == 1:  # This is the case of millions of cells in `canary judge`.
                (run,), value = runs, check.scaled(runs[0].value)
                yield value, value, value, math.nan, (run.error or 0) ** 2, run.samples, run.rounds
                continue
            values = [check.scaled(run.value) for run in runs]
            mean = sum(values) / len(runs)
            yield (
                statistics.median(values),
                min(values),
                max(values),
                sum((value - mean) ** 2 for value in values) / (len(runs) - 1),
                (runs[-1].error or 0.0) ** 2,
                sum(run.samples for run in runs),
                sum(run.rounds for run in runs),
            )

    table = np.empty((len(readings), len(checks), len(_QUANTITIES)))
    for row, reading in zip(table, readings, strict=True):
        row[:] = list(cells(reading)) or 0
    return table.transpose(2, 0, 1)


@dataclass(frozen=True)
class NodeChange:
    """One node at two times. Its tables are as `table_of` makes them."""

    devices: list[str | None]
    before: Floats
    after: Floats
    findings: list[Finding]  # They are those of the hard gates.
    runs: int

    @property
    def raw(self) -> Floats:
        return np.asarray(self.after[LEVEL] - self.before[LEVEL])


def _lost_metrics(then: Reading, now: Reading, checks: Sequence[Check]) -> Iterator[Finding]:
    """Yields a finding for each metric that a device had and no longer has.

    A node's mean passes over a device without a level, so that device's loss must be said.
    """
    for check in checks:
        name, metric = check.benchmark.name, check.metric
        if then.levels.get(name, {}).get(metric) and not now.levels.get(name, {}).get(metric):
            message = f"{name} {metric}: it was measured before, and did not come back"
            place = vars(now.measurement.target)
            yield Finding(Code.RESULT_MISSING, message, Outcome.BROKEN, benchmark=name, **place)


def _within(nodes: int, reading: Reading) -> Reading:
    """Returns what a device has measured in jobs over at most so many nodes."""
    results = tuple(r for r in reading.measurement.results if r.benchmark.nodes <= nodes)
    names = {result.benchmark.name for result in results}
    levels = {name: its for name, its in reading.levels.items() if name in names}
    return replace(
        reading, measurement=replace(reading.measurement, results=results), levels=levels
    )


def _node_change(
    before: Visit, after: Visit, checks: Sequence[Check], policy: Policy, today: date | None
) -> NodeChange:
    if lacked_partners(after):  # A metric without levels is not missing then, and never passes.
        spans = (r.benchmark.nodes for reading in after for r in reading.measurement.results)
        widest = max(spans, default=1)
        before = tuple(_within(widest, reading) for reading in before)
    earlier = {reading.measurement.target.device: reading for reading in before}
    later = [reading.measurement.target.device for reading in after]
    if earlier.keys().isdisjoint(later) and len(earlier) == len(later):
        earlier = dict(zip(later, before, strict=True))  # The new driver names them otherwise.
    pairs = [
        (earlier.get(device, before[0]), reading)
        for device, reading in zip(later, after, strict=True)
    ]
    findings = []
    for then, now in pairs:
        whole = Pair(then.with_waived, now.with_waived, Method.UNPAIRED)
        pair, of_known = settle_known_faults(whole, policy.waivers, today)
        findings += [f for f in of_known + hard_gates(pair, policy.waivers, today) if f.outcome]
    expected = [
        as_baseline(then.measurement, replace(after[0].measurement.target, device=device))
        for device, then in earlier.items()
    ]
    findings += audit(expected, [reading.with_waived for reading in after])
    whole_node = Expected(before[0].measurement.target.whole_node)
    findings += audit([whole_node], [reading.measurement for reading in before])
    if not findings:
        findings += [lost for then, now in pairs for lost in _lost_metrics(then, now, checks)]
    tables = (table_of([pair[side] for pair in pairs], checks) for side in (0, 1))
    return NodeChange(later, next(tables), next(tables), findings, runs_in(before[0]))


@dataclass(frozen=True)
class Differences:
    """The nodes and the controls of one batch, each at two times."""

    nodes: dict[str, NodeChange]
    controls: dict[str, NodeChange]  # Only those that were sound both times.
    control_changes: Floats  # By control and metric.
    drift: Floats  # The controls' median change, or zero.

    @property
    def variance_scale(self) -> float:
        """The factor by which taking the controls' median off raises a change's variance."""
        return 1 + (MEDIAN_VARIANCE / len(self.controls) if self.controls else 0)

    def changes(self, node: str) -> Floats:
        """Returns the node's difference in differences, by device and metric."""
        return np.asarray(self.nodes[node].raw - self.drift)

    def gaps(self, node: str) -> Floats:
        """Returns the node's changes from its worst run before to its best run after."""
        change = self.nodes[node]
        return np.asarray(change.after[BEST] - change.before[WORST] - self.drift)


def differences_between(
    before: Visits,
    after: Visits,
    controls: Collection[str],
    checks: Sequence[Check],
    policy: Policy,
    today: date | None,
) -> Differences:
    changed = {
        node: _node_change(before[node], visit, checks, policy, today)
        for node, visit in visits_with_card_faults(after).items()
        if before.get(node) and not (node in controls and faults_of(before[node] + visit))
    }
    sound = {
        node: changed[node] for node in controls if node in changed and not changed[node].findings
    }
    changes = np.array([over_rows(np.nanmean, change.raw) for change in sound.values()])
    changes = changes.reshape(len(sound), len(checks))
    others = {node: change for node, change in changed.items() if node not in controls}
    return Differences(others, sound, changes, np.nan_to_num(over_rows(np.nanmedian, changes)))
