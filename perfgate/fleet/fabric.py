"""Measures the benchmarks that span nodes, and adds their results to those of each node.

A node's first device gets them, as it gets those of all the node's cards. So whatever judges,
stores or shows a node's results takes them like any others.
"""

import math
import resource
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import fmean
from typing import Generic, TypeVar, cast

from perfgate.fleet.job import Answer, Job
from perfgate.fleet.remote import ask, ask_together, at_node
from perfgate.judge.fabric import Group, Key, Search, Trial, least_gap
from perfgate.judge.known_faults import unwaived
from perfgate.measure.selection import Selection
from perfgate.model.benchmark import Benchmark, is_below
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault, Trait
from perfgate.model.levels import Level
from perfgate.model.profile import Network, Setup, least_network
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Result, Target, leader_of
from perfgate.model.units import count, format_percent, some
from perfgate.progress import Progress
from perfgate.stats.levels import levels_of

R = TypeVar("R")
_Join = Callable[[Measurement, Measurement], Measurement]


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


def measurements_in(result: object) -> tuple[Measurement, ...]:
    """Returns the sides or the runs of one of a job's results."""
    if isinstance(result, tuple):
        return result
    return (result.measurement if isinstance(result, Reading) else cast(Measurement, result),)


def is_down(results: Sequence[object]) -> bool:
    """Returns whether a node has results, and each has a side that failed as a whole."""
    sides = map(measurements_in, results)
    return bool(results) and all(any(side.failed_as_a_whole for side in its) for its in sides)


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
            node: its.results if node == leader else _shared(its, led, leader)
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
        return [_with_partners(result, trial.partners_of(node), notes) for result in trial.result]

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
        (place,), other = _leading(first), second[_leading(second)[0]]
        reading, instead = first[place], {r.benchmark.name: r for r in other.measurement.results}
        results = (
            _worse_of(result, instead.get(result.benchmark.name, result), slower)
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


def _worse_of(ours: Result, theirs: Result, slower: Collection[str]) -> Result:
    """Returns the slower result, with the lesser of the two networks."""
    result = theirs if ours.benchmark.name in slower else ours
    return _with_network(result, least_network([ours.setup, theirs.setup]))


def _with_network(result: Result, network: Network | None) -> Result:
    if network is None:
        return result
    return replace(result, setup=replace(result.setup or Setup(), network=network))


def _levels(results: Sequence[object]) -> Iterator[tuple[Key, Benchmark, Sequence[Level]]]:
    """Yields each time or rate under each candidate, with its level in each run."""
    for candidate, result in enumerate(results[place] for place in _leading(results)):
        measured = measurements_in(result)[-1].results
        levels = result.levels if isinstance(result, Reading) else levels_of(measured)
        for benchmark in (its.benchmark for its in measured if its.benchmark.unit != "B"):
            if runs := levels.get(benchmark.name, {}).get("median"):
                yield Key(benchmark.name, candidate), benchmark, runs


def _leading(results: Sequence[R]) -> list[int]:
    """Returns the places of the results of the device that speaks for the node."""
    sides = [measurements_in(result)[-1] for result in results]
    return [n for n, side in enumerate(sides) if side.target == leader_of(sides).target]


def _shared(own: Answer[R], led: Sequence[R], leader: str) -> Sequence[R]:
    """Returns a following node's results, with what its leader has measured of their job."""
    if not own.results or is_down(own.results):
        return own.results

    def for_partner(fault: Fault) -> Fault:
        if fault.benchmark or fault.code is Code.PARTNER_FAILED:
            return fault
        return Fault(Code.PARTNER_FAILED, f"its partner {leader} has failed: {fault.message}")

    def share(mine: Measurement, theirs: Measurement) -> Measurement:
        results = [_with_own_setup(result, mine.results) for result in theirs.results]
        faults = (*mine.faults, *map(for_partner, theirs.faults))
        return replace(
            mine, results=tuple(results), faults=faults, seconds=theirs.seconds, work=theirs.work
        )

    return _joined(own.results, led, share)


def _with_own_setup(result: Result, of_node: Sequence[Result]) -> Result:
    """Returns the job's result with the network that this node's ranks chose, and their bits."""
    name = result.benchmark.name  # A following node knows a program, and not its numbers.
    setup = next((its.setup for its in of_node if is_below(name, its.benchmark.name)), None)
    if setup and setup.bits and result.setup and result.setup.bits:
        return replace(result, setup=replace(setup, bits=setup.bits.joined(result.setup.bits)))
    return _with_network(result, setup.network if setup else None)


def with_fabric(of_node: Sequence[R], across: Sequence[R]) -> Sequence[R]:
    """Returns a node's results, with those of what it has run with other nodes."""

    def add(side: Measurement, more: Measurement) -> Measurement:
        loaded, also = side.fingerprint, more.fingerprint
        if loaded and also:
            loaded = replace(
                loaded,
                libraries=tuple(dict.fromkeys((*loaded.libraries, *also.libraries))),
                of_programs=tuple(dict.fromkeys((*loaded.of_programs, *also.of_programs))),
            )
        faults = [*side.faults, *more.faults]
        if side.image and more.image and side.image.digest != more.image.digest:
            faults.append(Fault(Code.IMAGES_DIFFER, f"{side.image.name} has changed meanwhile"))
        return replace(
            side,
            fingerprint=loaded,
            results=(*side.results, *more.results),
            faults=tuple(dict.fromkeys(faults)),
            notes=tuple(dict.fromkeys((*side.notes, *more.notes))),
            work=side.work | more.work,
        )

    if not of_node:
        return across
    # A fault of any other device is kept too, where the node's own visit has that device.
    failed = {
        side.target: side.faults for result in across for side in measurements_in(result)[-1:]
    }
    joined, leading = _joined(of_node, across, add), _leading(of_node)
    return [
        result if place in leading else _with_faults(result, failed)
        for place, result in enumerate(joined)
    ]


def _with_faults(result: R, failed: Mapping[Target, Sequence[Fault]]) -> R:
    *others, last = measurements_in(result)
    faults = tuple(dict.fromkeys((*last.faults, *failed.get(last.target, ()))))
    return _rebuilt(result, (*others, replace(last, faults=faults)))


def _joined(ours: Sequence[R], theirs: Sequence[R], join: _Join) -> list[R]:
    """Joins the results of the two leading devices, candidate by candidate and side by side.

    A failure stands for all candidates and runs, and so does a follower's only run.
    """
    joined, places = list(ours), _leading(theirs)
    for number, place in enumerate(_leading(ours) if theirs else ()):
        mine, other = ours[place], theirs[places[min(number, len(places) - 1)]]
        sides, more = measurements_in(mine), measurements_in(other)
        if len(sides) != len(more):
            has_run = any(result.series for side in sides for result in side.results)
            length = min(len(sides), len(more)) if has_run else len(more)
            sides, more = (sides * length)[-length:], more[-length:]
        joined[place] = _rebuilt(mine, tuple(map(join, sides, more)))
        if isinstance(reading := joined[place], Reading) and isinstance(other, Reading):
            limits = {(m.benchmark, m.metric): m for m in (*reading.limits, *other.limits)}
            levels, waived = reading.levels | other.levels, (*reading.waived, *other.waived)
            joined[place] = cast(
                R, Reading(reading.measurement, levels, (*limits.values(),), waived)
            )
    return joined


def _rebuilt(result: R, sides: tuple[Measurement, ...]) -> R:
    if isinstance(result, Reading):
        return cast(R, replace(result, measurement=sides[0]))
    return cast(R, sides if isinstance(result, tuple) else sides[0])


def _with_partners(result: R, partners: tuple[str, ...], notes: Sequence[Fault]) -> R:
    def of_side(side: Measurement) -> Measurement:
        if not side.results:
            return side
        results = tuple(replace(measured, partners=partners) for measured in side.results)
        return replace(side, results=results, notes=(*side.notes, *notes))

    return _rebuilt(result, tuple(map(of_side, measurements_in(result))))
