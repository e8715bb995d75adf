"""Works out what a gate's page shows of each pair and of each of its devices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from perfgate.model.facts import Fact, stack_facts
from perfgate.model.findings import Finding, Outcome
from perfgate.model.pair import Pair
from perfgate.model.run import Target
from perfgate.model.verdict import Metric
from perfgate.report import plots, words
from perfgate.report.answers import Answer
from perfgate.report.groups import finding_groups, places
from perfgate.report.operator_log import LogEntry, operator_log
from perfgate.report.slopes import slope_plots

# The page shows this many of the worst, and verdict.json has them all.
MOST_DEVICES = 24  # The pairs share these.
MOST_ROWS = 2000
MOST_BENCHMARKS = 300


@dataclass(frozen=True)
class DeviceView:
    """The section of the page that shows one device."""

    number: int
    target: Target
    title: str
    outcome: Outcome
    is_folded: bool
    benchmarks: dict[str, list[Metric]]  # The worst come first.
    left_off: int
    median_only: list[str]
    axis: plots.ChangeAxis
    with_peaks: bool
    slopes: list[plots.Plot]
    distributions: list[plots.Plot]
    facts: list[Fact]
    log: list[LogEntry]


@dataclass(frozen=True)
class DeviceRow:
    """One line for a device, with the worst thing about it."""

    target: Target
    outcome: Outcome
    worst: str
    change: float | None
    names: list[str]  # The filter by name finds it by these.
    number: int | None  # This is its section's, if it has one.


@dataclass(frozen=True)
class Tile:
    """A benchmark's worst metric over the devices of a pair."""

    metric: Metric
    where: str
    is_waived: bool
    device: int | None  # This is the number of the section that shows it.


@dataclass(frozen=True)
class PairView:
    """The section of the page that shows one candidate of one SKU."""

    answer: Answer
    tiles: list[Tile]
    not_run: list[str]  # Only other pairs have these benchmarks.
    rows: list[DeviceRow]
    devices: list[DeviceView]
    more_devices: int

    @property
    def failing(self) -> set[Outcome]:
        """The outcomes that count as failures. Undecided is one only if nothing is worse."""
        return {Outcome.REGRESSION, Outcome.BROKEN, self.answer.outcome} - {Outcome.PASS}

    def fails(self, outcome: Outcome) -> bool:
        return outcome in self.failing


def worst_of(metrics: Iterable[Metric]) -> Metric:
    """Returns the metric that speaks for a benchmark. They must be in a verdict's order."""
    return min(metrics, key=lambda m: (m.outcome.rank, not m.kind.is_main))


def _by_benchmark(metrics: Iterable[Metric]) -> dict[str, list[Metric]]:
    grouped: dict[str, list[Metric]] = defaultdict(list)
    for metric in metrics:
        grouped[metric.benchmark].append(metric)
    return dict(list(grouped.items())[:MOST_BENCHMARKS])


def _row(
    target: Target, metrics: Sequence[Metric], findings: Sequence[Finding], number: int | None
) -> DeviceRow:
    faults = finding_groups(findings)
    outcomes = [m.outcome for m in metrics[:1]] + [f.outcome for f in findings if f.outcome]
    outcome = min(outcomes, key=lambda one: one.rank, default=Outcome.BROKEN)
    names = [group.first.code.value for group in faults]
    said, change = list(names), None
    first = metrics[0] if metrics else None
    if first and first.rounds and (first.outcome is outcome or not faults):
        said.insert(0, f"{words.full_name(first)} {words.change(first)}")
        names, change = [*names, first.benchmark], first.change
    return DeviceRow(target, outcome, "; ".join(said) or "not measured", change, names, number)


def _device(pair: Pair, metrics: list[Metric], row: DeviceRow, is_folded: bool) -> DeviceView:
    shown = {
        name: sorted(of_benchmark, key=lambda metric: metric.metric)
        for name, of_benchmark in _by_benchmark(metrics).items()
    }
    plotted = list(shown)[: plots.MOST_PLOTS]
    curves = (plots.distribution(pair, name) for name in plotted)
    loaded, target = pair.candidate and pair.candidate.fingerprint, pair.target
    where = [target.node, target.device if target.device != target.sku else None]
    return DeviceView(
        number=row.number or 0,
        target=target,
        title=" · ".join(filter(None, [*where, loaded.device.name if loaded else None]))
        or "Results",
        outcome=row.outcome,
        is_folded=is_folded,
        benchmarks=shown,
        left_off=len({metric.benchmark for metric in metrics}) - len(shown),
        median_only=[
            name for name, rows in shown.items() if [m.kind.is_main for m in rows] == [True]
        ],
        axis=plots.ChangeAxis(
            [m for of_benchmark in shown.values() for m in of_benchmark if m.change is not None]
        ),
        with_peaks=any(metric.peak_share is not None for metric in metrics),
        slopes=slope_plots(pair, metrics)[: plots.MOST_PLOTS],
        distributions=[curve for curve in curves if curve],
        facts=stack_facts(pair),
        log=operator_log(pair, plotted),
    )


def _tiles(answer: Answer, numbers: dict[Target, int]) -> Iterator[Tile]:
    for metrics in _by_benchmark(answer.verdict.metrics).values():
        worst, where = worst_of(metrics), ""
        if answer.has_several_places and worst.outcome is not Outcome.PASS:
            where = places((m.target for m in metrics if m.outcome is worst.outcome), most=1)
        yield Tile(worst, where, any(m.waiver for m in metrics), numbers.get(worst.target))


def _pair(answer: Answer, numbers: range, everything: set[str], is_alone: bool) -> PairView:
    """Returns what the page shows of one pair.

    `numbers` are for the sections of its devices, and `everything` is all pairs' benchmarks.
    """
    metrics: dict[Target, list[Metric]] = defaultdict(list)
    for metric in answer.verdict.metrics:
        metrics[metric.target].append(metric)
    faults: dict[Target, list[Finding]] = defaultdict(list)
    for finding in answer.verdict.findings:
        if finding.outcome:
            faults[Target(finding.sku, finding.node, finding.device)].append(finding)

    def row(target: Target, number: int | None = None) -> DeviceRow:
        of_target = [
            fault for place in {target, target.whole_node} for fault in faults.get(place, ())
        ]
        return _row(target, metrics.get(target, ()), of_target, number)

    order = {target: place for place, target in enumerate(metrics)}
    pairs = sorted(
        answer.comparison.pairs,
        key=lambda one: (row(one.target).outcome.rank, order.get(one.target, -1)),
    )
    sections = dict(zip((pair.target for pair in pairs), numbers, strict=False))
    rows = [row(pair.target, sections.get(pair.target)) for pair in pairs[:MOST_ROWS]]
    is_open = is_alone or answer.outcome is not Outcome.PASS
    devices = [
        _device(pair, metrics.get(pair.target, []), rows[n], is_folded=n > 0 or not is_open)
        for n, pair in enumerate(pairs[: len(numbers)])
    ]
    measured = {metric.benchmark for metric in answer.verdict.metrics}
    return PairView(
        answer=answer,
        tiles=list(_tiles(answer, sections)),
        not_run=sorted(everything - measured) if measured else [],
        rows=rows if len(rows) > 1 else [],
        devices=devices,
        more_devices=len(pairs) - len(devices),
    )


def pair_views(answers: Sequence[Answer]) -> list[PairView]:
    each = max(MOST_DEVICES // len(answers), 1)
    everything = {metric.benchmark for answer in answers for metric in answer.verdict.metrics}
    return [
        _pair(answer, range(1 + n * each, 1 + (n + 1) * each), everything, len(answers) == 1)
        for n, answer in enumerate(answers)
    ]
