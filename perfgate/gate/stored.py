"""The gate against stored baselines: what each node measures, and with what that is paired.

A node first duels with the copy of its old driver, if it has one. Where it has none, or where the
duel cannot see all that changed, the candidate also runs by itself, as the baseline's runs did.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from perfgate.fleet.audit import expected_of
from perfgate.fleet.dispatch import Dispatched, dispatch, split_of
from perfgate.fleet.job import Job
from perfgate.fleet.jobs import FindDevices, RunStack
from perfgate.judge.coverage import changes_to_both_sides, is_beyond_duel
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.expected import asked_of
from perfgate.judge.pairing import Baselines
from perfgate.measure.kept.keep import is_of_node
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.selection import Selection
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Fault
from perfgate.model.pairing import Backstop, Pair, Pairing
from perfgate.model.plan import Plan
from perfgate.model.run import Measurement, Target
from perfgate.model.units import some
from perfgate.progress import Progress


@dataclass(frozen=True)
class StoredSku:
    """One SKU's candidate stack, and the baselines that are stored for its devices."""

    name: str
    stack: str
    baselines: Sequence[Baseline]

    @property
    def _kept(self) -> list[Baseline]:
        having = [one for one in self.baselines if one.kept_driver]
        return sorted(having, key=lambda one: one.newest, reverse=True)

    @property
    def copies(self) -> tuple[str, ...]:
        """The names of the drivers that its nodes have kept, newest first."""
        return tuple(dict.fromkeys(str(one.kept_driver) for one in self._kept))

    def stack_of_copies(self, plan: Plan) -> str | None:
        """The stack under which a copy runs: the one that was accepted, if the matrix has it."""
        if not self._kept:
            return None
        accepted = [one.stack.name for one in self._kept if one.stack]
        usable = [name for name, stack in plan.stacks.items() if is_of_node(stack)]
        return next((name for name in (*accepted, self.stack) if name in usable), None)

    def runs_job(self) -> Job[Measurement]:
        """The candidate repeats the stored runs, as the budget allows. Without any, it need not."""
        if not self.baselines:
            return FindDevices(self.name, self.stack)
        rounds = [
            levels[-1].rounds
            for baseline in self.baselines
            for summary in baseline.benchmarks.values()
            for levels in summary.levels.values()
        ]
        most_runs = max(len(baseline.runs) for baseline in self.baselines)
        each = max(min(rounds, default=0), RUN_ROUNDS)
        return RunStack(self.name, self.stack, each, most_runs=most_runs)

    def baseline_for(self, candidate: Measurement, selection: Selection) -> Baseline | None:
        baseline = Baselines(self.baselines).best_for(candidate)
        if not isinstance(baseline, Baseline):
            return None
        asked = expected_of(selection, candidate.target)
        return asked_of(baseline, candidate, asked, selection.globs)


def pair_with_stored(
    selection: Selection,
    skus: Mapping[str, StoredSku],
    duels: Sequence[Pair],
    terms: Terms,
    progress: Progress,
) -> Dispatched[Pairing]:
    """Takes the duels with kept drivers, runs what they leave open, and pairs each device."""
    by_node: dict[Target, list[Pair]] = defaultdict(list)
    for pair in duels:
        by_node[pair[1].target.whole_node].append(pair)
    pairings: dict[Target, Pairing] = {}
    no_duel: dict[Target, Fault] = {}
    settled = set()
    for node, pairs in by_node.items():
        sku = skus[str(node.sku)]
        baselines = [sku.baseline_for(candidate, selection) for _, candidate in pairs]
        if why := next(_why_no_duel(pairs, baselines), None):
            no_duel[node] = Fault(Code.DRIVER_NOT_KEPT, f"{why}, so the stored numbers decide")
            progress.note(f"{node}: {no_duel[node].message}")
            continue
        own = [_dueled(pair, baseline) for pair, baseline in zip(pairs, baselines, strict=True)]
        pairings |= {pairing.target: pairing for pairing in own}
        split = split_of(selection, sku.name).of_devices(len(own)).with_backstop()
        if not any(_needs_runs(pairing, replace(terms, split=split)) for pairing in own):
            settled.add(node)

    ran = _run_alone(selection, skus, settled, progress)
    for runs in ran.results:
        duel = pairings.get(runs.target)
        if duel and duel.backstop:
            pairings[runs.target] = replace(duel, backstop=replace(duel.backstop, runs=runs))
            continue
        baseline = skus[str(runs.target.sku)].baseline_for(runs, selection)
        if note := no_duel.get(runs.target.whole_node):
            runs = replace(runs, notes=(*runs.notes, note))
        pairings[runs.target] = Pairing(baseline, runs)
    return Dispatched(list(pairings.values()), ran.left_out)


def _why_no_duel(pairs: Sequence[Pair], baselines: Sequence[Baseline | None]) -> Iterator[str]:
    for (kept, _), baseline in zip(pairs, baselines, strict=True):
        for fault in kept.faults:
            is_missing = fault.code is Code.DRIVER_NOT_KEPT
            yield fault.message if is_missing else f"the kept driver fails now ({fault.message})"
        loaded, stored = kept.fingerprint, baseline and baseline.fingerprint
        if loaded and stored and loaded.device.driver != stored.device.driver:
            yield f"the kept driver is {loaded.device.driver}, and not {stored.device.driver}"


def _dueled(pair: Pair, baseline: Baseline | None) -> Pairing:
    """The duel, with the stored numbers behind it and a note on what each of them covers."""
    kept, candidate = pair
    if baseline is None:
        return Pairing(None, candidate)
    benchmarks = [result.benchmark for result in candidate.results]
    decides = [benchmark.name for benchmark in benchmarks if is_beyond_duel(benchmark)]
    said = "the stored numbers only catch a node that became about twice as slow"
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
    return Pairing(kept, candidate, backstop=Backstop(baseline, frozenset(decides)))


def _needs_runs(pairing: Pairing, terms: Terms) -> bool:
    """Once the duel rules out a pass, further runs would only cost time."""
    if not (pairing.backstop and pairing.backstop.decides):
        return False
    return not judge_device(pairing, terms).has_failed


def _run_alone(
    selection: Selection, skus: Mapping[str, StoredSku], settled: Set[Target], progress: Progress
) -> Dispatched[Measurement]:
    """Runs the candidate by itself on each node that no duel has settled."""
    nodes = {
        sku: tuple(node for node in own if Target(sku, node) not in settled)
        for sku, own in selection.nodes.items()
    }
    settled_here = {node.sku for node in settled if node.sku not in selection.nodes}
    jobs = [sku.runs_job() for sku in skus.values() if sku.name not in settled_here]
    return dispatch(replace(selection, nodes=nodes), jobs, progress)
