"""Measures the benchmarks that span nodes, in the groups and passes that the search asks for."""

import math
import resource
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import fmean
from typing import Generic, TypeVar

from perfgate.fleet.job import Answer, Job
from perfgate.fleet.merging import (
    leading_places,
    measurements_in,
    shared_with,
    with_partners,
    worse_of,
)
from perfgate.fleet.remote import ask, ask_together, at_node
from perfgate.judge.fabric import Group, Key, Search, Trial, least_gap
from perfgate.judge.known_faults import unwaived
from perfgate.measure.selection import Selection
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault, Trait
from perfgate.model.levels import Level
from perfgate.model.reading import Reading
from perfgate.model.units import count, format_percent, some
from perfgate.progress import Progress
from perfgate.stats.levels import levels_of

R = TypeVar("R")


def refuse_too_few_nodes(selection: Selection, sku: str, nodes: int, remedy: str) -> None:
    """Refuses the benchmarks that span more nodes than so many."""
    if wide := [benchmark for benchmark in selection.benchmarks_of(sku) if benchmark.nodes > nodes]:
        name = wide[0].name.partition("/")[0]
        glob = name if wide[0].own else f"{name.partition('.')[0]}.*"
        raise InputError(
            f"{name} spans {wide[0].nodes} nodes, and SKU '{sku}' runs on {nodes} here",
            f"{remedy}, or leave it out with -k '!{glob}'.",
            selection.plan.skus[sku].place,
        )


def ask_alone(selection: Selection, node: str, job: Job[R]) -> Answer[R]:
    """Has a node do that part of a job which needs no other node."""
    spans = job.spans(selection)
    if spans <= {1}:
        return ask(selection, node, job)
    return ask(replace(selection, span=1), node, job) if 1 in spans else Answer()


class Fabric(Generic[R]):
    """One job's benchmarks that span so many nodes. `stacks` are those of nodes that differ."""

    def __init__(
        self,
        selection: Selection,
        job: Job[R],
        span: int,
        progress: Progress,
        stacks: Mapping[str, str] | None = None,
    ) -> None:
        self.left_out: dict[str, str] = {}
        self._selection = replace(selection, span=span)
        self._job, self._span, self._progress, self._stacks = job, span, progress, stacks or {}
        self._gaps: dict[Key, float] = {}

    def measure(
        self, nodes: Sequence[str], helpers: Sequence[str] = (), mixed: bool = False
    ) -> dict[str, Sequence[R]]:
        """Returns each node's results. With `mixed`, its first partners are all helpers."""
        job, span = self._job, self._span
        if len(nodes) + len(helpers) < span:
            message = f"it takes {span} sound nodes to run {self._names}, and fewer are at hand"
            failed = job.failed(Fault(Code.PARTNER_FAILED, message))
            return {node: [at_node(failed, job.sku, node)] for node in nodes}
        first = []
        if mixed:
            starts = range(0, len(helpers) - span + 2, span - 1)
            first = [
                (n, *helpers[at : at + span - 1]) for n, at in zip(nodes, starts, strict=False)
            ]
            nodes = nodes[: len(first)]
        if not nodes:
            return {}
        search = Search[Sequence[R]](nodes, helpers, span, self._gaps)
        search.run(self._pass, first)
        measured = [node for node in nodes if search.trials[node] and node not in self.left_out]
        found = {node: self._of_node(search, node) for node in measured}
        # Only its own answer tells that a node is not of the SKU, which is no fault of a partner's.
        unpaired = [n for n in measured if self.left_out.keys() & search.verdict_on(n).group]
        others = [n for n in (*nodes, *helpers) if n not in unpaired and n not in self.left_out]
        return found | (self.measure(unpaired, others) if unpaired else {})

    @property
    def _names(self) -> str:
        return some([benchmark.name for benchmark in self._selection.benchmarks_of(self._job.sku)])

    def _pass(self, groups: list[Group]) -> dict[str, Trial[Sequence[R]]]:
        transport, shown = self._selection.transport, [" with ".join(group) for group in groups]
        assert transport
        self._progress.status(f"{self._job.sku}: across nodes: {some(shown)}")
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        with ThreadPoolExecutor(len(groups)) as pool:
            try:
                return dict(trial for trials in pool.map(self._trials, groups) for trial in trials)
            except BaseException:
                transport.cancel.set()
                raise

    def _trials(self, group: Group) -> list[tuple[str, Trial[Sequence[R]]]]:
        leader, answers = ask_together(self._selection, group, self._job, self._stacks)
        self.left_out |= {node: its.left_out for node, its in answers.items() if its.left_out}
        absent = Fault(Code.PARTNER_FAILED, f"its partner {leader} is left out")
        led = answers[leader].results or [self._job.failed(absent)]
        shared = {
            node: its.results if node == leader else shared_with(its, led, leader)
            for node, its in answers.items()
        }
        return [(node, self._trial(results, group)) for node, results in shared.items()]

    def _trial(self, results: Sequence[R], group: Group) -> Trial[Sequence[R]]:
        policy, levels, errors = self._selection.plan.policy, {}, {}
        for key, benchmark, runs in _levels(results):
            self._gaps[key] = least_gap(benchmark, policy.of(self._job.sku))
            levels[key] = benchmark.sign * fmean(math.log(run.value) for run in runs)
            errors[key] = math.hypot(*(run.error or 0.0 for run in runs)) / len(runs)
        sides = [side for result in results for side in measurements_in(result)]
        faults = [fault for side in sides for fault in unwaived(side, policy.waivers, today=None)]
        is_evidence = any(not fault.code.has(Trait.UNSOUND) for fault in faults)
        is_evidence |= self._job.is_paired and not faults
        return Trial(results, group, levels, bool(faults) or not results, is_evidence, errors)

    def _of_node(self, search: Search[Sequence[R]], node: str) -> Sequence[R]:
        trial = search.verdict_on(node)
        partners = [other for tried in search.trials[node] for other in tried.partners_of(node)]
        notes = []
        if slow := search.slow_in(node):
            key = max(slow, key=slow.__getitem__)
            message = (
                f"{node} is slow on the network: {key.benchmark} is "
                f"{format_percent(math.expm1(slow[key]))} slower than on other nodes, with each of "
                f"{count(len(set(partners)), 'partner')} ({some(list(dict.fromkeys(partners)))})"
            )
            notes.append(Fault(Code.SLOW_NODE, message))
        if others := search.slow_only_with(node):
            group = " and ".join(sorted((node, *others)))
            message = f"{group} were slow together, and not with others"
            notes.append(Fault(Code.SLOW_LINK, message))
        return [with_partners(result, trial.partners_of(node), notes) for result in trial.result]

    def worse(
        self: "Fabric[Reading]", first: Sequence[Reading], second: Sequence[Reading]
    ) -> Sequence[Reading]:
        """Returns those of a node's two visits that has failed, or else each benchmark's worse.

        The gain of a new stack in one benchmark thus hides no loss in another.
        """
        ours, theirs = self._trial(first, ()), self._trial(second, ())
        if ours.has_failed or theirs.has_failed:
            return first if ours.has_failed else second
        slower = {k.benchmark for k, v in ours.levels.items() if theirs.levels.get(k, v) > v}
        (place,), other = leading_places(first), second[leading_places(second)[0]]
        reading, instead = first[place], {r.benchmark.name: r for r in other.measurement.results}
        results = (
            worse_of(result, instead.get(result.benchmark.name, result), slower)
            for result in reading.measurement.results
        )
        limits = sorted((*reading.limits, *other.limits), key=lambda limit: -limit.outcome.rank)
        reading = replace(
            reading,
            measurement=replace(reading.measurement, results=tuple(results)),
            levels=reading.levels | {name: other.levels[name] for name in slower},
            limits=tuple({(limit.benchmark, limit.metric): limit for limit in limits}.values()),
        )
        return [*first[:place], reading, *first[place + 1 :]]


def _levels(results: Sequence[object]) -> Iterator[tuple[Key, Benchmark, Sequence[Level]]]:
    """Yields each time or rate under each candidate, with its level in each run."""
    for candidate, result in enumerate(results[place] for place in leading_places(results)):
        measured = measurements_in(result)[-1].results
        levels = result.levels if isinstance(result, Reading) else levels_of(measured)
        for benchmark in (its.benchmark for its in measured if its.benchmark.unit != "B"):
            if runs := levels.get(benchmark.name, {}).get("median"):
                yield Key(benchmark.name, candidate), benchmark, runs
