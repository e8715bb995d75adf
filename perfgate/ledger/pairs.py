"""Sums up what a command found of one stack on one SKU, and how much of the matrix it covered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from fnmatch import fnmatchcase

from perfgate.judge.checks import applies
from perfgate.ledger import definitions
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import Selection
from perfgate.model.benchmark import matches
from perfgate.model.direction import sign_shown
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.plan import Plan
from perfgate.model.policy import Waiver
from perfgate.model.record import PairResult, Standing, Worst
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric
from perfgate.node.probes.host import host_name

_PASSING = (Outcome.PASS, Outcome.IMPROVED)
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Scope:
    """The matrix as it is written, and the part of it that a command was asked for."""

    matrix: Plan
    selection: Selection
    has_node_flag: bool = False
    candidates: tuple[str, ...] = ()  # These stand in place of each SKU's.

    def pair(
        self, sku: str, stack: str, baseline: str | None, outcome: Standing, reason: str
    ) -> PairResult:
        """A result with all that the matrix and the flags say of it."""
        matrix, defined = self.matrix, self.matrix.stacks.get(stack)
        return PairResult(
            sku,
            stack,
            baseline,
            outcome,
            reason
            if len(reason) <= _LONGEST_REASON
            else f"{reason[:_LONGEST_REASON].rpartition(' ')[0]} …",
            definition=definitions.stack_definition(matrix, stack),
            package_files=definitions.package_files(defined) if defined else None,
            baseline_definition=definitions.stack_definition(matrix, baseline),
            suite=definitions.suite_definition(matrix, matrix.skus[sku]),
            left_out=self._benchmarks_left_out(sku),
            only_nodes=self._only_nodes(sku),
        )

    def _benchmarks_left_out(self, sku: str) -> str | None:
        plan, globs = self.selection.plan, self.selection.globs
        asked = [one.name for one in select(self.matrix, self.matrix.skus[sku])]
        chosen = [one.name for one in select(plan, plan.skus[sku], globs)]
        # A glob that picks one of a program's numbers leaves the others out.
        ran = [name for name in asked if name in chosen and (not globs or matches(name, *globs))]
        if ran == asked:
            return None
        share = f"{len(ran)} of the SKU's {count(len(asked), 'benchmark')}"
        return f"only {some(chosen)} ran, which covers {share}"

    def _only_nodes(self, name: str) -> tuple[str, ...]:
        """Any host stands for a SKU that names no nodes, since CI runners change their names."""
        sku, nodes = self.matrix.skus[name], self.selection.nodes.get(name)
        if sku.nodes:
            ran = nodes or (host_name(),)
            is_whole = len(ran) == len(set(sku.nodes))
            return () if is_whole else ran
        if sku.query and (self.has_node_flag or not nodes):
            return nodes or (host_name(),)
        return ()


def with_evidence(
    pair: PairResult,
    metrics: Sequence[Metric],
    findings: Sequence[Finding],
    waivers: Sequence[Waiver],
    day: date | None,
) -> PairResult:
    """Adds the worst change, what passed and what did not, and the waivers that a pass needed."""
    parts: list[Metric | Finding] = [*metrics, *(one for one in findings if one.outcome)]
    waived = [one for one in metrics if _needed_waiver(one)]
    excused = [one for one in findings if one.code is Code.WAIVED]
    causes = [one for one in parts if one.outcome == pair.outcome.value]
    used = _waivers_of(waived, excused, [one for one in waivers if applies(one, pair.sku, day)])
    if pair.outcome is Standing.PASS:
        causes = [*waived, *excused]
        pair = replace(pair, outcome=Standing.WAIVED) if causes else pair
    not_passed = {one.benchmark for one in parts if one.outcome not in _PASSING}
    passed = {one.benchmark for one in metrics} - not_passed
    if None in not_passed or (pair.outcome.is_good and not pair.left_out):
        passed = set()
    # Beside a crash or a lost device, the change of some other metric would mislead.
    measured = [one for one in causes if isinstance(one, Metric)]
    return replace(
        pair,
        worst=_worst(metrics if pair.outcome.is_good and not measured else measured),
        waivers=tuple(sorted(set(map(definitions.waiver_definition, used)))),
        passed=tuple(sorted(passed)),
        failed=tuple(sorted({one.benchmark for one in causes if one.benchmark})),
        failed_nodes=tuple(sorted({one.node for one in causes if one.node})),
    )


def _needed_waiver(metric: Metric) -> bool:
    """A metric that is shown to be within its own tolerance would have passed without."""
    high = metric.interval[2]
    is_within = high is not None and high < (metric.tolerance or 0)
    return bool(metric.waiver) and metric.outcome in _PASSING and not is_within


def _waivers_of(
    metrics: Sequence[Metric], findings: Sequence[Finding], waivers: Sequence[Waiver]
) -> list[Waiver]:
    """Of several that cover one thing, the gate goes by the highest ceiling, or else the first."""
    covering = [
        [
            one
            for one in waivers
            if one.benchmark
            and matches(metric.benchmark, one.benchmark)
            and fnmatchcase(metric.metric, one.metric)
        ]
        for metric in metrics
    ]
    covering += [
        [one for one in waivers if fnmatchcase(str(finding.capability), one.capability or "")]
        for finding in findings
    ]
    return [max(own, key=lambda one: one.ceiling or 0) for own in covering if own]


def _worst(metrics: Sequence[Metric]) -> Worst | None:
    """The largest loss in units of what each metric is allowed, or else the smallest gain."""

    def severity(metric: Metric) -> float:
        change = metric.interval[0]
        if change is None:
            return -math.inf
        return change / (metric.tolerance or 1) if change > 0 else change

    # A limit's change is against the limit, and would read as one against the baseline.
    worst = max((one for one in metrics if one.limit is None), key=severity, default=None)
    if worst is None or (change := worst.interval[0]) is None:
        return None
    sign = sign_shown(worst.change, worst.baseline, worst.candidate)
    at_worst = worst.interval[2] if worst.outcome is Outcome.INCONCLUSIVE else None
    return Worst(worst.benchmark, worst.metric, worst.unit, change, sign, at_worst)
