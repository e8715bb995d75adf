"""The gate against stored baselines: what each node measures, and with what that is paired.

A node first duels with the copy of its old driver, if it has one. Where it has none, or where the
duel cannot see all that changed, or where both of its sides read slower than the stored numbers,
the candidate also runs by itself, as the baseline's runs did.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from perfgate.fleet.audit import expected_of
from perfgate.fleet.dispatch import Dispatched, dispatch, split_of
from perfgate.fleet.jobs import FindDevices, RepeatRuns
from perfgate.gate.duel import named
from perfgate.gate.repeats import run_until_decided
from perfgate.judge.backstop import with_backstops
from perfgate.judge.coverage import changes_to_both_sides, is_beyond_duel
from perfgate.judge.device import Terms, judge_devices
from perfgate.judge.expected import asked_of
from perfgate.judge.known_faults import is_among
from perfgate.judge.pairing import Baselines
from perfgate.measure.kept.keep import is_of_node, is_tied_to_module
from perfgate.measure.runner import why_unusable
from perfgate.measure.runs import RunLength
from perfgate.measure.selection import Selection
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method, Pair, Split
from perfgate.model.plan import Plan
from perfgate.model.run import Backstop, Measurement, Target
from perfgate.model.units import some
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress

_Place = tuple[Target, str | None]  # This is a node or a device, with the name of a candidate.


@dataclass(frozen=True)
class StoredSku:
    """One SKU's candidate stacks, and the baselines that are stored for its devices."""

    name: str
    stacks: tuple[str, ...]
    baselines: Sequence[Baseline]

    @property
    def _kept(self) -> list[Baseline]:
        # An earlier release also kept NVIDIA's libraries, which no upgrade leaves runnable.
        having = [
            baseline
            for baseline in self.baselines
            if baseline.kept_driver
            and not (baseline.fingerprint and is_tied_to_module(baseline.fingerprint))
        ]
        return sorted(having, key=lambda baseline: baseline.newest, reverse=True)

    @property
    def copies(self) -> tuple[str, ...]:
        """The names of the drivers that its nodes have kept, newest first."""
        return tuple(dict.fromkeys(str(baseline.kept_driver) for baseline in self._kept))

    def stack_of_copies(self, plan: Plan) -> str | None:
        """Returns the stack under which a copy runs: the accepted one, if the matrix has it."""
        if not self._kept:
            return None
        accepted = [baseline.stack.name for baseline in self._kept if baseline.stack]
        usable = [name for name, stack in plan.stacks.items() if is_of_node(stack)]
        return next((name for name in (*accepted, *self.stacks) if name in usable), None)

    def runs_job(self, stack: str) -> RepeatRuns:
        """Returns the job that repeats the stored runs with the candidate.

        Their drift says nothing of a run that has fewer rounds than they had.
        """
        rounds = [
            max(level.rounds for level in levels)
            for baseline in self.baselines
            for summary in baseline.benchmarks.values()
            for levels in summary.levels.values()
        ]
        length = RunLength(least=min(rounds, default=0), is_judged=True)
        runs = max(len(baseline.runs) for baseline in self.baselines)
        return RepeatRuns(self.name, stack, runs, length)

    def baseline_for(self, candidate: Measurement, selection: Selection) -> Baseline | None:
        baseline = Baselines(self.baselines).best_for(candidate)
        if not isinstance(baseline, Baseline):
            return None
        asked = expected_of(selection, candidate.target)
        return asked_of(baseline, candidate, asked, selection.globs)


def pair_with_stored(
    selection: Selection,
    skus: Sequence[StoredSku],
    duels: Sequence[Pair],
    terms: Terms,
    keep_going: bool,
    progress: Progress,
) -> Dispatched[Pair]:
    """Takes the duels with kept drivers, runs what they leave open, and pairs each device."""
    by_name = {sku.name: sku for sku in skus}
    by_node: dict[_Place, list[Pair]] = defaultdict(list)
    for pair in duels:
        by_node[pair.target.whole_node, pair.stack].append(pair)
    pairs: dict[_Place, Pair] = {}
    no_duel: dict[_Place, Fault] = {}
    settled = set()
    for place, of_node in by_node.items():
        node, stack = place
        sku = by_name[str(node.sku)]
        candidates = [pair.candidate for pair in of_node if pair.candidate]
        baselines = [sku.baseline_for(candidate, selection) for candidate in candidates]
        if why := next(_why_no_duel(of_node, baselines), None):
            fault = Fault(Code.DRIVER_NOT_KEPT, f"{why}, so the stored numbers decide")
            if all(no_duel.get((node, other)) != fault for other in sku.stacks):
                progress.note(f"{node}: {fault.message}")
            no_duel[place] = fault
            continue
        split = split_of(selection, sku.name).of_devices(len(of_node)).with_backstop()
        split = replace(split, candidates=len(sku.stacks))
        backed = [_dueled(*both, split) for both in zip(of_node, baselines, strict=True)]
        pairs |= {(pair.target, stack): pair for pair in backed}
        if not _needs_runs(backed, terms):
            settled.add(place)

    left_out = dict(selection.left_out)
    for stack in dict.fromkeys(stack for sku in skus for stack in sku.stacks):
        ran = _run_alone(selection, skus, stack, settled, terms, keep_going, progress)
        left_out |= ran.left_out
        for runs in (named(measurement, selection.plan, stack) for measurement in ran.results):
            place = runs.target, stack
            if (duel := pairs.get(place)) and duel.backstop:
                pairs[place] = replace(duel, backstop=replace(duel.backstop, runs=runs))
                continue
            baseline = by_name[str(runs.target.sku)].baseline_for(runs, selection)
            if note := no_duel.get((runs.target.whole_node, stack)):
                runs = replace(runs, notes=(*runs.notes, note))
            pairs[place] = Pair(baseline, runs, Method.UNPAIRED, stack=stack)
    return Dispatched(list(pairs.values()), left_out)


def _why_no_duel(pairs: Sequence[Pair], baselines: Sequence[Baseline | None]) -> Iterator[str]:
    for pair, baseline in zip(pairs, baselines, strict=True):
        kept = pair.baseline
        assert isinstance(kept, Measurement)
        known = baseline.faults if baseline else ()
        for fault in (fault for fault in kept.faults if not is_among(fault, known)):
            is_missing = fault.code is Code.DRIVER_NOT_KEPT
            yield fault.message if is_missing else f"the kept driver fails now ({fault.message})"
        loaded, stored = kept.fingerprint, baseline and baseline.fingerprint
        if loaded and stored and loaded.device.driver != stored.device.driver:
            yield f"the kept driver is {loaded.device.driver}, and not {stored.device.driver}"


def _dueled(pair: Pair, baseline: Baseline | None, split: Split) -> Pair:
    """Returns the duel, with the stored numbers behind it and a note on what each covers."""
    kept, candidate = pair.baseline, pair.candidate
    assert isinstance(kept, Measurement) and candidate
    if baseline is None:
        return replace(pair, baseline=None)
    benchmarks = [result.benchmark for result in candidate.results]
    decides = [benchmark.name for benchmark in benchmarks if is_beyond_duel(benchmark)]
    said = "the stored numbers catch a node that became slower than their drift explains"
    if decides:
        said = f"the stored numbers must pass too for your own code ({some(decides)})"
    if changes := changes_to_both_sides(baseline, kept):
        decides = [benchmark.name for benchmark in benchmarks]
        said = (
            f"{' and '.join(changes)}, which hits both sides, so the stored numbers must pass too"
        )
    if benchmarks:
        note = Fault(Code.KEPT_DRIVER, f"the duel with the kept driver covers user space; {said}")
        candidate = replace(candidate, notes=(*candidate.notes, note))
    backstop = Backstop(baseline, tuple(decides))
    return replace(pair, candidate=candidate, split=split, backstop=backstop)


def _needs_runs(of_node: Sequence[Pair], terms: Terms) -> bool:
    """Returns whether a node's candidate must also be run for the stored numbers.

    Once the duel rules out a pass, further runs would only cost time.

    A side of a duel may be slower than a stack by itself, so only such runs can blame the node.
    """
    duels = judge_devices(of_node, terms)
    return any(
        pair.backstop.decides or any(metric.measured_worse for metric in joint.metrics)
        for pair, duel, joint in zip(
            of_node, duels, with_backstops(duels, of_node, terms), strict=True
        )
        if pair.backstop and not duel.has_failed
    )


def _run_alone(
    selection: Selection,
    skus: Sequence[StoredSku],
    stack: str,
    settled: Set[_Place],
    terms: Terms,
    keep_going: bool,
    progress: Progress,
) -> Dispatched[Measurement]:
    """Runs one candidate by itself on each node where no duel has settled it."""
    nodes = {
        sku: tuple(node for node in nodes if (Target(sku, node), stack) not in settled)
        for sku, nodes in selection.nodes.items()
    }
    jobs, listings, unusable = [], [], []
    for sku in (sku for sku in skus if stack in sku.stacks):
        here, is_here = Target(sku.name, host_name()), sku.name not in selection.nodes
        if is_here and (here, stack) in settled:
            continue
        if is_here and (fault := why_unusable(selection, sku.name, stack, progress)):
            unusable.append(Measurement(here, faults=(fault,)))
        elif sku.baselines:
            jobs.append(sku.runs_job(stack))
        else:
            listings.append(FindDevices(sku.name, stack))  # No run could be compared.
    by_name, unsettled = {sku.name: sku for sku in skus}, replace(selection, nodes=nodes)

    def pair_of(runs: Measurement) -> Pair:
        baseline = by_name[str(runs.target.sku)].baseline_for(runs, selection)
        return Pair(baseline, runs, Method.UNPAIRED, stack=stack)

    listed = dispatch(unsettled, listings, progress)
    ran = run_until_decided(unsettled, jobs, pair_of, terms, keep_going, progress)
    return Dispatched([*listed.results, *ran.results, *unusable], listed.left_out | ran.left_out)
