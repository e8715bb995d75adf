"""A candidate's runs against stored numbers: one, and more only of what that leaves undecided."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from perfgate.fleet.audit import with_shortfalls
from perfgate.fleet.dispatch import Dispatched, dispatch
from perfgate.fleet.job import Failure
from perfgate.fleet.jobs import RepeatRuns, by_run, has_failed
from perfgate.judge.device import Terms
from perfgate.judge.error_rates import EARLY_SHARE
from perfgate.judge.suite import judge_suite
from perfgate.measure.selection import Selection
from perfgate.model.errors import InputError
from perfgate.model.findings import Finding, Outcome
from perfgate.model.pair import Pair
from perfgate.model.reason import Why
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric
from perfgate.progress import Progress
from perfgate.readers.joining import joined

_FEW_PROCESSES = (Why.STALL_COULD_HIDE, Why.SPIN_COULD_HIDE)


def run_until_decided(
    selection: Selection,
    jobs: Sequence[RepeatRuns],
    pair_of: Callable[[Measurement], Pair],
    terms: Terms,
    keep_going: bool,
    progress: Progress,
) -> Dispatched[Measurement]:
    """Takes up to each job's runs on its nodes, within the budget, and joins each node's runs.

    Each turn has a trial of its own, so it takes twice as many runs as there are so far.
    """
    most = {job.sku: job for job in jobs}
    runs: dict[Target, list[list[Measurement]]] = defaultdict(list)
    left_out, turn = dict(selection.left_out), [replace(job, runs=1) for job in jobs]
    measured: dict[Target, list[Measurement]] = {}
    while turn:
        done = dispatch(selection, turn, progress)
        left_out |= done.left_out
        by_node = defaultdict(list)
        for device in done.results:
            by_node[device[0].target.whole_node].append(device)
        for node, devices in by_node.items():
            runs[node] += by_run(devices)
            measured[node] = _joined(selection, most[str(node.sku)].stack, runs[node])
        more = {
            node: _affordable(selection, runs[node], most[str(node.sku)].runs)
            for node in by_node
            if not any(has_failed(selection, device) for device in measured[node])
        }
        undecided: dict[Target, set[str]] = {}
        if any(more.values()):
            pairs = [pair_of(device) for devices in measured.values() for device in devices]
            undecided = _undecided(pairs, terms, len(jobs) / len(selection.skus), keep_going)
        selection, turn = _next_turn(selection, jobs, more, undecided, progress)
    return Dispatched([device for devices in measured.values() for device in devices], left_out)


def _joined(
    selection: Selection, stack: str, runs: Sequence[Sequence[Measurement]]
) -> list[Measurement]:
    """Returns a node's runs as one. If the last has failed, or lost a device, it stands for all."""
    first = {device.target: device for device in runs[0]}
    last = [_completed(device, first.get(device.target, device)) for device in runs[-1]]
    last = with_shortfalls(selection, stack, last, max(map(len, runs)))
    if len(runs) == 1 or any(has_failed(selection, device) for device in last):
        return last
    try:
        whole = joined([Run(tuple(run)) for run in runs], f"the runs of {stack}")
    except InputError as error:
        return [replace(device, faults=(Failure.of(error).fault,)) for device in last]
    taken = Counter((d.target, r.benchmark.name) for run in runs for d in run for r in d.results)
    return [
        replace(
            _completed(device, first.get(device.target, device)),
            results=tuple(
                replace(result, runs=taken[device.target, result.benchmark.name])
                for result in device.results
            ),
            runs=len(runs),
            seconds=_spent(runs),
        )
        for device in whole.measurements
    ]


def _completed(later: Measurement, first: Measurement) -> Measurement:
    """Adds what only the first run has: the decided benchmarks, and the libraries they load."""
    repeated = {result.benchmark.name for result in later.results}
    decided = [result for result in first.results if result.benchmark.name not in repeated]
    return replace(
        later,
        fingerprint=first.fingerprint,
        results=(*later.results, *decided),
        notes=tuple(dict.fromkeys((*first.notes, *later.notes))),
    )


def _spent(runs: Sequence[Sequence[Measurement]]) -> float:
    return sum(max(device.seconds or 0.0 for device in run) for run in runs)


def _affordable(selection: Selection, runs: Sequence[Sequence[Measurement]], most: int) -> int:
    """Returns how many runs a node's next turn may take. The default budget stretches."""
    policy, spent = selection.plan.policy.of(runs[0][0].target.sku), _spent(runs)
    is_bound = spent and not policy.may_stretch
    fitting = int((policy.budget - spent) * len(runs) / spent) if is_bound else most
    return max(min(2 * len(runs), most - len(runs), fitting), 0)


def _undecided(
    pairs: Sequence[Pair], terms: Terms, share: float, keep_going: bool
) -> dict[Target, set[str]]:
    """Returns, by node, the benchmarks that more runs may decide.

    These pairs have this `share` of the false alarms.

    Each look is a chance to err, so only a verdict that holds at far lower rates ends the runs.
    """
    policy = replace(terms.policy, false_alarm=terms.policy.false_alarm * share)
    strict = replace(
        policy,
        false_alarm=policy.false_alarm * EARLY_SHARE,
        false_pass=policy.false_pass * EARLY_SHARE,
    )
    early, usual = (
        judge_suite(pairs, replace(terms, policy=rates), {}).verdict for rates in (strict, policy)
    )
    # How many processes a pass takes is no matter of chance, so the usual rates say that.
    noisy = [m for m in early.metrics if not (m.reason and m.reason.code in _FEW_PROCESSES)]
    undecided = [m for m in (*noisy, *usual.metrics) if m.outcome is Outcome.INCONCLUSIVE]
    undecided += [m for m in early.metrics if m.measured_worse and _rests_on_few(m)]
    steady = [m for m in early.metrics if not _rests_on_few(m)]
    parts: list[Metric | Finding] = [*steady, *early.findings]
    failed = [
        Target(part.sku, part.node)
        for part in parts
        if part.outcome in (Outcome.REGRESSION, Outcome.BROKEN) and not keep_going
    ]
    by_node = defaultdict(set)
    for metric in (metric for metric in undecided if metric.target.whole_node not in failed):
        by_node[metric.target.whole_node].add(metric.benchmark)
    return by_node


def _rests_on_few(metric: Metric) -> bool:
    """Returns whether a few readings make it, which anything on the host can move by any amount."""
    return metric.kind.is_gauge or metric.kind.is_tail


def _next_turn(
    selection: Selection,
    jobs: Sequence[RepeatRuns],
    more: Mapping[Target, int],
    undecided: Mapping[Target, set[str]],
    progress: Progress,
) -> tuple[Selection, list[RepeatRuns]]:
    """Returns the jobs that take these further runs, and a selection of only their nodes."""
    more, turn = {node: runs for node, runs in more.items() if runs and node in undecided}, []
    for job in jobs:
        if wanted := {node: runs for node, runs in more.items() if node.sku == job.sku}:
            names = {name for node in wanted for name in undecided[node]}
            runs = min(wanted.values())
            # The user's own benchmarks always run again, since a program's numbers are not listed.
            shipped = [b.name for b in selection.benchmarks_of(job.sku) if not b.own]
            decided = tuple(name for name in shipped if name not in names)
            turn.append(replace(job, runs=runs, decided=decided))
            progress.detail(f"{job.sku}: {count(runs, 'more run')} of {some(sorted(names))}")
    nodes = {
        sku: tuple(node for node in of_sku if Target(sku, node) in more)
        for sku, of_sku in selection.nodes.items()
    }
    return replace(selection, nodes=nodes), turn
