"""Works out what a gate's page shows: its map, its findings, and each pair with its devices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfgate.model.benchmark import is_below
from perfgate.model.facts import Fact, fabric_facts, stack_facts
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.metrics import kind_of
from perfgate.model.pair import Pair
from perfgate.model.run import Target
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric
from perfgate.report import plots, words
from perfgate.report.answers import Answer, Overview
from perfgate.report.document import Tone
from perfgate.report.groups import LOG_LINES, FindingGroup, finding_groups, places
from perfgate.report.nodemap import NodeMap, Reading
from perfgate.report.operator_log import LogEntry, operator_log
from perfgate.report.slopes import slope_plots

MOST_DEVICES = 24  # So many of the worst get plots. The pairs share them.
_MOST_NOTES = 200  # Of one kind. No failure is left off.
_MOST_WHOLE_LOGS = 100  # Of one kind. Further ones are cut to their ends.
_NUMBERS = ("bound", "allowed", "baseline", "candidate", "of peak", "rounds")


class Entry(NamedTuple):
    """One message with its log, and the places and names by which the filters find it."""

    message: str
    log: str
    targets: list[Target]
    names: list[str]

    @property
    def where(self) -> str:
        return places(self.targets)


class Card(NamedTuple):
    """All findings of one kind."""

    group: FindingGroup
    remedy: str
    entries: list[Entry]
    left_off: int


@dataclass(frozen=True)
class DeviceView:
    """The plots and facts of one device."""

    target: Target
    title: str
    failing: set[str]  # These are benchmarks.
    has_failed: bool
    slopes: list[plots.Plot]
    distributions: list[plots.Plot]
    fabric: list[Fact]
    facts: list[Fact]
    log: list[LogEntry]


@dataclass(frozen=True)
class PairView:
    """What the page shows of one candidate of one SKU, apart from its readings."""

    answer: Answer
    stack: str | None  # The answer's name for it may have a version too.
    cards: list[Card]
    not_run: list[str]  # Only other pairs have these benchmarks.
    median_only: list[str]
    devices: list[DeviceView]
    more_devices: int


class GatePage:
    """The parts of a gate's page."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._metrics = overview.verdict.metrics
        self._undecided = {
            (pair.sku, pair.stack)
            for pair in overview.verdict.pairs
            if pair.outcome is Outcome.INCONCLUSIVE
        }
        self._faulted: dict[tuple[Target, str | None, Code], list[str]] = defaultdict(list)
        for metric in self._metrics:
            if metric.reason and metric.reason.fault:
                fault = metric.target, metric.stack, metric.reason.fault
                self._faulted[fault].append(metric.benchmark)
        axis = plots.ChangeAxis([metric for metric in self._metrics if metric.change is not None])
        readings = (self._reading(metric, axis) for metric in self._metrics)
        self.map = NodeMap([*readings, *self._other_failures()], _NUMBERS, axis)
        self.common_cards = self._cards(
            overview.common_findings, overview.answers[0].made_by.remedy
        )
        self.pairs = list(map(self._pair, overview.answers))

    def _fails(self, metric: Metric) -> bool:
        """Whether it counts as a failure. An undecided one does only if nothing is worse."""
        if metric.outcome is Outcome.INCONCLUSIVE:
            return (metric.sku, metric.stack) in self._undecided
        return metric.outcome in (Outcome.REGRESSION, Outcome.BROKEN)

    def _reading(self, metric: Metric, axis: plots.ChangeAxis) -> Reading:
        waiver = f"Waiver {metric.waiver}" if metric.waiver else ""
        numbers = (
            words.interval(metric),
            words.allowed(metric),
            *(format_value(level, metric.unit) for level in metric.levels),
            words.of_peak(metric),
            str(metric.rounds),
        )
        return Reading(
            metric.target,
            metric.benchmark,
            Tone(metric.outcome),
            self._fails(metric),
            metric=words.metric_name(metric),
            change=words.change(metric) if metric.rounds else "",
            size=metric.change,
            note=". ".join(filter(None, (words.note(metric), waiver))),
            stack=metric.stack,
            numbers=numbers,
            bar=axis.bar(metric),
        )

    def _decided_by(self, finding: Finding) -> list[str]:
        """Returns the benchmarks whose metrics have their outcome from this fault."""
        names = self._faulted.get((_target(finding), finding.stack, finding.code), ())
        return [name for name in names if is_below(name, finding.benchmark or name)]

    def _other_failures(self) -> Iterator[Reading]:
        """Yields a reading for each device's findings of one kind, unless a metric shows them."""
        alike = defaultdict(list)
        for finding in self._overview.verdict.findings:
            if finding.outcome and not self._decided_by(finding):
                name = finding.benchmark or finding.code.value
                kind = _target(finding), finding.stack, name, finding.code, Tone(finding.outcome)
                alike[kind].append(finding)
        for (target, stack, name, code, tone), findings in alike.items():
            change, note = "" if name == code else code.value, FindingGroup(tuple(findings)).summary
            yield Reading(target, name, tone, True, change=change, note=note, stack=stack)

    def _cards(
        self, findings: Iterable[Finding], remedy_of: Callable[[Sequence[Finding]], str]
    ) -> list[Card]:
        groups = finding_groups(f for f in findings if f.code is not Code.SKU_LEFT_OUT)
        return [self._card(group, remedy_of(group.findings)) for group in groups]

    def _card(self, group: FindingGroup, remedy: str) -> Card:
        alike = defaultdict(list)
        for finding in group.findings:
            alike[finding.message, finding.log].append(finding)
        shown = list(alike.items())[: None if group.first.outcome else _MOST_NOTES]
        entries = []
        for number, ((message, log), findings) in enumerate(shown):
            names = [group.first.code.value]
            for finding in findings:
                names += filter(None, (finding.capability, finding.benchmark))
                names += self._decided_by(finding)
            kept = log if number < _MOST_WHOLE_LOGS else _ends(log)
            entries.append(Entry(message, kept, list(map(_target, findings)), names))
        return Card(group, remedy, entries, len(alike) - len(entries))

    def _pair(self, answer: Answer) -> PairView:
        by_device: dict[Target, list[Metric]] = defaultdict(list)
        for metric in answer.verdict.metrics:
            by_device[metric.target].append(metric)
        faults = {_target(finding) for finding in answer.verdict.findings if finding.outcome}

        def has_failed(target: Target) -> bool:
            has_fault = not faults.isdisjoint((target, target.whole_node))
            return has_fault or any(map(self._fails, by_device.get(target, [])[:1]))

        order = {target: rank for rank, target in enumerate(by_device)}
        pairs = sorted(
            answer.comparison.pairs,
            key=lambda pair: (not has_failed(pair.target), order.get(pair.target, -1)),
        )
        devices = [
            self._device(pair, by_device.get(pair.target, []), has_failed(pair.target))
            for pair in pairs[: max(MOST_DEVICES // len(self._overview.answers), 1)]
        ]
        names = {(metric.benchmark, metric.metric) for metric in answer.verdict.metrics}
        measured = {benchmark for benchmark, _ in names}
        with_more = {benchmark for benchmark, name in names if not kind_of(name).is_main}
        return PairView(
            answer=answer,
            stack=next((pair.stack for pair in answer.comparison.pairs), None),
            cards=self._cards(answer.findings, answer.remedy_of),
            not_run=sorted({m.benchmark for m in self._metrics} - measured) if measured else [],
            median_only=sorted(measured - with_more),
            devices=devices,
            more_devices=len(pairs) - len(devices),
        )

    def _device(self, pair: Pair, metrics: Sequence[Metric], has_failed: bool) -> DeviceView:
        plotted = list(dict.fromkeys(metric.benchmark for metric in metrics))[: plots.MOST_PLOTS]
        loaded, target = pair.candidate and pair.candidate.fingerprint, pair.target
        where = [target.node, target.device if target.device != target.sku else None]
        return DeviceView(
            target=target,
            title=" · ".join(filter(None, [*where, loaded.device.name if loaded else None])),
            failing={metric.benchmark for metric in metrics if self._fails(metric)},
            has_failed=has_failed,
            slopes=slope_plots(pair, metrics)[: plots.MOST_PLOTS],
            distributions=list(filter(None, (plots.distribution(pair, name) for name in plotted))),
            fabric=fabric_facts(pair),
            facts=stack_facts(pair),
            log=operator_log(pair, plotted),
        )


def _target(finding: Finding) -> Target:
    return Target(finding.sku, finding.node, finding.device)


def _ends(log: str) -> str:
    lines = log.splitlines()
    if len(lines) <= 2 * LOG_LINES:
        return log
    return "\n".join([*lines[:LOG_LINES], "[verdict.json has the rest]", *lines[-LOG_LINES:]])
