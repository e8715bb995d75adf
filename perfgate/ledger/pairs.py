"""Sums up what a command found of one stack on one SKU, and how much of the matrix it covered."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from fnmatch import fnmatchcase

from perfgate.judge.checks import applies
from perfgate.ledger import definitions, files, spares
from perfgate.ledger.files import loaded_by_node
from perfgate.measure.benchmarks import is_named, select
from perfgate.measure.selection import Selection
from perfgate.model.benchmark import Benchmark, matches, split_globs
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.plan import STORED, Plan
from perfgate.model.policy import Waiver
from perfgate.model.record import PairResult, Standing, Worst
from perfgate.model.run import Measurement
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric
from perfgate.node.probes.host import host_name

_PASSING = (Outcome.PASS, Outcome.IMPROVED)
_LONGEST_REASON = 300
_FARTHEST_AHEAD = timedelta(days=1)  # A wilder clock must not carry all later records with it.


class Scope:
    """What a command was asked for, with the files and the kept results as it found them.

    Make it before measuring, since all of these may change meanwhile.
    """

    def __init__(
        self,
        matrix: Plan,
        selection: Selection,
        has_node_flag: bool = False,
        candidates: tuple[str, ...] = (),
    ) -> None:
        """Takes the matrix as it is written. `candidates` stand in place of each SKU's."""
        self.matrix, self.selection = matrix, selection
        self.has_node_flag, self.candidates = has_node_flag, candidates
        self._packages = {name: files.package_states(s) for name, s in matrix.stacks.items()}
        self._stored = {sku.name: files.stored_digests(matrix, sku.name) for sku in selection.skus}
        kept, plausible = spares.read_all(matrix.path), datetime.now(UTC) + _FARTHEST_AHEAD
        orders = (entry.record.order for entry in kept.entries)
        self.follows = max((order for order in orders if order < plausible), default=None)
        self._damaged = kept.damaged
        self._regressions: dict[tuple[str, str], list[str]] = defaultdict(list)
        for entry in kept.entries:
            for pair in entry.record.failures:
                if pair.outcome is Standing.REGRESSION:
                    self._regressions[pair.sku, pair.stack].append(entry.tag)

    def pair(
        self,
        sku: str,
        stack: str,
        baseline: str | None,
        outcome: Standing,
        reason: str,
        measured: Sequence[Measurement] = (),
        of_baseline: Sequence[Measurement] = (),
    ) -> PairResult:
        """Returns a result with all that the matrix, the flags and the packages say of it."""
        matrix, defined = self.matrix, self.matrix.skus[sku]
        nodes, only_nodes = self.selection.nodes.get(sku) or (host_name(),), self._only_nodes(sku)
        unread = {damage.tag for damage in self._damaged if damage.concerns(sku, stack)}
        stored = self._stored.get(sku, {}) if baseline == STORED else {}
        return PairResult(
            sku,
            stack,
            baseline,
            outcome,
            reason
            if len(reason) <= _LONGEST_REASON
            else f"{reason[:_LONGEST_REASON].rpartition(' ')[0]} …",
            definition=definitions.stack_definition(matrix, stack),
            baseline_definition=definitions.stack_definition(matrix, baseline),
            suite=definitions.suite_definition(matrix, defined),
            left_out=self._benchmarks_left_out(sku),
            only_nodes=only_nodes,
            loaded=loaded_by_node(measured),
            baseline_loaded=loaded_by_node(of_baseline),
            nodes=nodes,
            query=definitions.digest_of(defined.query)
            if defined.query and not only_nodes
            else None,
            false_pass=matrix.policy.false_pass,
            terms=definitions.terms_definition(matrix, defined),
            installed=self._installed(stack, measured),
            baseline_installed=self._installed(baseline, of_baseline),
            stored=files.stored_of_nodes(stored, nodes),
            seen=(*self._regressions[sku, stack], *sorted(filter(None, unread))),
            devices=_devices_by_node(measured),
            is_granted=any(side.granted for side in measured),
        )

    def _installed(self, name: str | None, sides: Sequence[Measurement]) -> tuple[str, ...]:
        if name not in self._packages:
            return ()
        sides = [side for side in sides if side.stack_name == name]
        return files.installed_digests(self.matrix.stacks[name], self._packages[name], sides)

    def benchmarks(self, sku: str) -> list[Benchmark]:
        """Returns those that the command runs on this SKU."""
        return self.selection.benchmarks_of(sku)

    def _benchmarks_left_out(self, sku: str) -> str | None:
        globs, chosen = self.selection.globs, self.benchmarks(sku)
        asked = {benchmark.name for benchmark in select(self.matrix, self.matrix.skus[sku])}
        ran = asked.intersection(b.name for b in chosen if not globs or _runs_whole(b, globs))
        if ran == asked:
            return None
        share = f"{len(ran)} of the SKU's {count(len(asked), 'benchmark')}"
        return f"only {some([benchmark.name for benchmark in chosen])} ran, which covers {share}"

    def _only_nodes(self, name: str) -> tuple[str, ...]:
        """Returns the nodes that ran, if some did not.

        A SKU that names none may run on any host.
        """
        sku, nodes = self.matrix.skus[name], self.selection.nodes.get(name)
        if sku.nodes:
            ran = nodes or (host_name(),)
            is_whole = len(ran) == len(set(sku.nodes))
            return () if is_whole else ran
        if sku.query and (self.has_node_flag or not nodes):
            return nodes or (host_name(),)
        return ()


def _runs_whole(benchmark: Benchmark, globs: Sequence[str]) -> bool:
    """Tells whether all of a benchmark runs. A glob may pick one of a program's numbers."""
    _, unwanted = split_globs(globs)
    # A star reaches across the slash, so `!*time` may mean a number of any program.
    starts = tuple(glob.partition("*")[0] for glob in unwanted if "*" in glob)
    is_cut = any(is_named(benchmark, glob) for glob in unwanted)
    is_cut = is_cut or (benchmark.is_program and benchmark.name.startswith(starts))
    return matches(benchmark.name, *globs) and not is_cut


def with_evidence(
    pair: PairResult,
    metrics: Sequence[Metric],
    findings: Sequence[Finding],
    waivers: Sequence[Waiver],
    day: date | None,
) -> PairResult:
    """Adds the worst change, what passed and what did not, and the waivers that a pass needed."""
    parts: list[Metric | Finding] = [
        *metrics,
        *(finding for finding in findings if finding.outcome),
    ]
    waived = [metric for metric in metrics if _needed_waiver(metric)]
    excused = [finding for finding in findings if finding.code is Code.WAIVED]
    causes = [part for part in parts if part.outcome == pair.outcome.value]
    used = _waivers_of(
        waived, excused, [waiver for waiver in waivers if applies(waiver, pair.sku, day)]
    )
    if pair.outcome is Standing.PASS:
        causes = [*waived, *excused]
        pair = replace(pair, outcome=Standing.WAIVED) if causes else pair
    not_passed = {part.benchmark for part in parts if part.outcome not in _PASSING}
    passed = {metric.benchmark for metric in metrics} - not_passed
    if None in not_passed or (pair.outcome.is_good and not pair.left_out):
        passed = set()
    # Beside a crash or a lost device, the change of some other metric would mislead.
    measured = [cause for cause in causes if isinstance(cause, Metric)]
    if not pair.outcome.is_good:  # A gate ends at its first regression, with the rest undecided.
        causes = [part for part in parts if part.outcome not in _PASSING]
    return replace(
        pair,
        widened=next((f.message for f in findings if f.code is Code.TOLERANCE_WIDENED), None),
        worst=_worst(metrics if pair.outcome.is_good and not measured else measured),
        waivers=tuple(sorted(set(map(definitions.waiver_definition, used)))),
        passed=tuple(sorted(passed)),
        failed=tuple(sorted({cause.benchmark for cause in causes if cause.benchmark})),
        failed_nodes=tuple(sorted({cause.node for cause in causes if cause.node})),
    )


def _needed_waiver(metric: Metric) -> bool:
    """Tells whether a metric passed only by its waiver, and not within its own tolerance."""
    high = metric.interval[2]
    is_within = high is not None and high < (metric.tolerance or 0)
    return bool(metric.waiver) and metric.outcome in _PASSING and not is_within


def _waivers_of(
    metrics: Sequence[Metric], findings: Sequence[Finding], waivers: Sequence[Waiver]
) -> list[Waiver]:
    """Returns the waivers that were used: of several, the highest ceiling or else the first."""
    covering = [
        [
            waiver
            for waiver in waivers
            if waiver.benchmark
            and not waiver.fault
            and matches(metric.benchmark, waiver.benchmark)
            and fnmatchcase(metric.metric, waiver.metric)
        ]
        for metric in metrics
    ]
    covering += [
        [
            waiver
            for waiver in waivers
            if fnmatchcase(str(finding.capability), waiver.capability or "")
        ]
        for finding in findings
        if finding.capability
    ]
    covering += [
        [waiver]
        for waiver in waivers
        for finding in findings
        if waiver.fault and finding.benchmark and matches(finding.benchmark, str(waiver.benchmark))
    ]
    return [max(fitting, key=lambda waiver: waiver.ceiling or 0) for fitting in covering if fitting]


def _worst(metrics: Sequence[Metric]) -> Worst | None:
    """Returns the largest loss relative to its tolerance, or else the smallest gain."""

    def severity(metric: Metric) -> float:
        change = metric.interval[0]
        if change is None:
            return -math.inf
        return change / (metric.tolerance or 1) if change > 0 else change

    # A limit's change is against the limit, and would read as one against the baseline.
    worst = max((metric for metric in metrics if metric.limit is None), key=severity, default=None)
    if worst is None or (change := worst.interval[0]) is None:
        return None
    at_worst = worst.interval[2] if worst.outcome is Outcome.INCONCLUSIVE else None
    return Worst(worst.benchmark, worst.metric, worst.unit, change, worst.sign, at_worst)


def _devices_by_node(sides: Sequence[Measurement]) -> dict[str, list[str]]:
    devices = defaultdict(list)
    for target in dict.fromkeys(side.target for side in sides):
        if target.node and target.device:
            devices[target.node].append(target.device)
    return dict(devices)
