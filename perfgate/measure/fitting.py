"""Fitting adapts a SKU's benchmarks to what its device, its APIs and its probes turn out to be."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from perfgate.matrix.admission import informed, mismatches
from perfgate.measure.benchmarks import is_named, select, select_earlier
from perfgate.measure.proof import is_proven
from perfgate.measure.selection import Selection
from perfgate.measure.side import Side, SideSpec
from perfgate.measure.survey import ReservedDevice
from perfgate.measure.trial import TrialResult
from perfgate.model.benchmark import Benchmark, matches, split_globs
from perfgate.model.errors import InputError, suggest
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import LACKS, TORCH, Device
from perfgate.model.metrics import is_metric, kind_of, series_of
from perfgate.model.plan import Plan, Sku
from perfgate.model.profile import PLAIN_CALLS
from perfgate.model.units import some
from perfgate.model.workloads import OF_NODE, WorkTrait
from perfgate.node.benchmarks.ai_catalog import for_ranks
from perfgate.node.probes.memory import room
from perfgate.node.sources import source_for

WORKING_TREE = "working tree"


class Fitted(NamedTuple):
    """A side with its faults and notes, and the benchmarks that it is to run."""

    spec: SideSpec
    benchmarks: list[Benchmark]


def fit_to_device(selection: Selection, reserved: ReservedDevice, exclusive: bool) -> list[Fitted]:
    """Returns each side with the benchmarks that it runs on this device.

    Each candidate runs what both it and the baseline can, and the baseline all of that.
    """
    plan, sku, specs = selection.plan, reserved.sku, list(reserved.specs)
    if not reserved.device:
        return [Fitted(spec, []) for spec in specs]
    free = room()
    chosen = select(plan, sku, selection.globs, reserved.device, free)
    if plan.earlier:
        earlier = select_earlier(plan, sku, selection.globs, reserved.device, free)
        chosen, specs = _with_revisions(plan, sku, earlier, chosen, specs)

    ranks = specs[0].ranks
    span = selection.team.size if selection.team else 1
    in_other_visits = [benchmark for benchmark in chosen if benchmark.nodes != span]
    chosen = [benchmark for benchmark in chosen if benchmark.nodes == span]
    chosen = [for_ranks(b, len(ranks)) if b.has(OF_NODE) else b for b in chosen]
    leads = bool(ranks) and ranks[0].card == reserved.target.device

    def fit(spec: SideSpec, offered: list[Benchmark], is_candidate: bool) -> Fitted:
        if spec.faults or not spec.device:
            return Fitted(spec, [])
        faults, notes = list[Fault](), list(spec.notes)
        if spec.device.caveat and not is_proven(spec.device):
            notes.append(Fault(Code.BACKEND_UNPROVEN, spec.device.caveat))
        if sku.machine and is_candidate:
            problems = mismatches(sku.machine, spec.device, reserved.device_count, spec.granted)
            faults += [Fault(Code.MACHINE_MISMATCH, problem) for problem in problems]
        lacking = beyond_device(offered, spec.device, exclusive, len(ranks))
        able = [b for b in offered if not any(b.name in names for names in lacking.values())]
        # Another API may well do less than the baseline's. A driver of the same one has lost it.
        before = specs[0].device if spec is not specs[0] else None
        is_lost = before is not None and before.api == spec.device.api
        # Only a suite or a glob that names them brings torch's benchmarks to another backend.
        is_lost = is_lost or (spec.device.api != TORCH and any(TORCH in b.needs for b in offered))
        for reason, names in lacking.items():
            fault = Fault(Code.NOT_SUPPORTED, f"{reason}, which leaves out {some(names)}")
            is_asked_for = _asked_for(selection, names, [*able, *in_other_visits])
            (faults if is_lost or is_asked_for else notes).append(fault)
        able = [benchmark for benchmark in able if leads or not benchmark.is_of_node]
        return Fitted(replace(spec, faults=tuple(faults), notes=tuple(notes)), able)

    first = fit(specs[0], chosen, is_candidate=len(specs) == 1)
    if len(specs) == 1:
        return [Fitted(first.spec, [] if first.spec.faults else first.benchmarks)]
    baseline, candidates = first.spec, []
    for spec in specs[1:]:
        spec, able = fit(spec, first.benchmarks, is_candidate=True)
        able = [] if spec.faults or baseline.faults else able
        # Neither side of a pair runs what one of them cannot, so each must say why.
        baseline = _with_notes(baseline, _left_out(spec))
        spec = _with_notes(spec, _left_out(first.spec))
        lacking = {benchmark.name: None for benchmark in first.benchmarks if benchmark not in able}
        candidates.append(Fitted(replace(spec, versions={**spec.versions, **lacking}), able))
    every = [
        benchmark
        for benchmark in chosen
        if any(benchmark in candidate.benchmarks for candidate in candidates)
    ]
    return [Fitted(baseline, every), *candidates]


def _left_out(spec: SideSpec) -> list[Fault]:
    return [note for note in spec.notes if note.code is Code.NOT_SUPPORTED]


def _with_notes(spec: SideSpec, notes: Sequence[Fault]) -> SideSpec:
    return replace(spec, notes=tuple(dict.fromkeys((*spec.notes, *notes))))


def _with_revisions(
    plan: Plan,
    sku: Sku,
    earlier: Sequence[Benchmark],
    later: Sequence[Benchmark],
    specs: Sequence[SideSpec],
) -> tuple[list[Benchmark], list[SideSpec]]:
    """Returns both revisions' benchmarks, and the sides. The baseline gets the earlier ones."""
    assert plan.earlier
    before = {benchmark.name: benchmark for benchmark in earlier}
    after = {benchmark.name: benchmark for benchmark in later}
    every = before | after
    in_use = {("benchmarks", name.partition("/")[0]) for name in every}
    in_use |= {("skus", sku.name), ("stacks", specs[0].ready.stack.name)}
    shared = {
        Fault(Code.SHARED_FILE, f"both sides use {use.path}"): use.is_data
        for use in plan.earlier.shared
        if use.named_by in in_use or (use.is_data and use.named_by[0] != "stacks")
    }
    notes = tuple(fault for fault, is_data in shared.items() if is_data)
    faults = tuple(fault for fault, is_data in shared.items() if not is_data)

    def at(revision: str, own: Mapping[str, Benchmark], spec: SideSpec) -> SideSpec:
        versions = {name: own.get(name) for name in every if own.get(name) != every[name]}
        return replace(spec, revision=revision, versions=versions, notes=spec.notes + notes)

    baseline, candidate = specs
    candidate = replace(candidate, faults=candidate.faults + faults)
    revised = [at(plan.earlier.commit, before, baseline), at(WORKING_TREE, after, candidate)]
    return list(every.values()), revised


def beyond_device(
    benchmarks: Sequence[Benchmark], device: Device, exclusive: bool, ranks: int = 1
) -> dict[str, list[str]]:
    """Returns the names of the benchmarks that the device cannot run, by the reason."""
    lacking = defaultdict(list)
    for benchmark in benchmarks:
        if missing := [need for need in benchmark.needs if need not in device.abilities]:
            lacking[f"{device.api} {LACKS[missing[0]]}"].append(benchmark.name)
        elif source_for(benchmark, device.api) is None:
            apis = " or ".join(benchmark.sources)
            lacking[f"{device.api} runs no kernel written for {apis}"].append(benchmark.name)
        elif exclusive and benchmark.has(WorkTrait.SECOND_CONTEXT):
            lacking["exclusive mode allows no second context"].append(benchmark.name)
        elif device.api == TORCH and benchmark.has(WorkTrait.SECOND_CONTEXT):
            lacking["torch opens no second context"].append(benchmark.name)
        elif benchmark.is_of_node and device.is_mig:
            lacking["a MIG instance is no whole card"].append(benchmark.name)
        elif benchmark.has(WorkTrait.COLLECTIVE) and ranks * benchmark.nodes < 2:
            lacking["the SKU has only one card here"].append(benchmark.name)
    return lacking


def _asked_for(selection: Selection, names: Sequence[str], kept: Sequence[Benchmark]) -> bool:
    """Returns whether the user asked for benchmarks that would be left out.

    A suite may lose benchmarks. The user's own may not, and -k must not come to nothing.
    """
    wanted, _ = split_globs(selection.globs)
    return any(benchmark.name in names for benchmark in selection.plan.benchmarks) or any(
        not any(is_named(benchmark, glob) for benchmark in kept) for glob in wanted
    )


def refused_paths(selection: Selection, side: Side, benchmarks: Sequence[Benchmark]) -> list[Fault]:
    """Returns a fault for each path that the driver has refused, where -k has come to nothing."""
    refusals = {
        benchmark.name: "; ".join(setup.capabilities.values())
        for benchmark in benchmarks
        if (setup := side.setup_of(benchmark.name)) and setup.route == PLAIN_CALLS
    }
    kept = [benchmark for benchmark in benchmarks if benchmark.name not in refusals]
    wanted, _ = split_globs(selection.globs)
    in_vain = [glob for glob in wanted if not any(is_named(benchmark, glob) for benchmark in kept)]
    return [
        Fault(Code.NOT_SUPPORTED, f"the driver refuses its path: {refusal}", name)
        for name, refusal in refusals.items()
        if any(matches(name, glob) for glob in in_vain)
    ]


def fit_to_trial(
    selection: Selection,
    reserved: ReservedDevice,
    candidate: SideSpec,
    benchmarks: Sequence[Benchmark],
    tried: TrialResult,
) -> tuple[list[Benchmark], Fault | None]:
    """Returns a pair's benchmarks as they are reported, and a note if a gauge lacks a signal.

    Each program gives way to its numbers, and each gauge's metrics become those that it gave.
    The device's own time is gated only where the API gave it.
    """
    fitted, unavailable = [], set()
    for benchmark in _with_numbers(benchmarks, tried.numbers, selection.globs):
        given = tried.series.get(benchmark.name, set())
        metrics = [metric for metric in benchmark.metrics if series_of(metric) in given]
        if benchmark.is_gauge:
            metrics += sorted(name for name in given if is_metric(name) and name not in metrics)
            if metrics:
                unavailable |= {m.rpartition("_")[0] for m in benchmark.metrics if m not in metrics}
        elif metrics:
            metrics = [m for m in benchmark.metrics if m in metrics or not kind_of(m).is_optional]
        benchmark = replace(benchmark, metrics=tuple(metrics or benchmark.metrics))
        if machine := reserved.sku.machine:
            allocation = candidate.ready.stack.allocation
            benchmark = informed(machine, benchmark, reserved.device_count, allocation)
        fitted.append(benchmark)
    if not unavailable:
        return fitted, None
    message = f"this node gives no reading of {' or '.join(sorted(unavailable))} memory"
    return fitted, Fault(Code.SIGNAL_UNAVAILABLE, message)


def _with_numbers(
    benchmarks: Sequence[Benchmark], numbers: Mapping[str, list[Benchmark]], globs: Sequence[str]
) -> list[Benchmark]:
    """Replaces each program by its numbers, or by those of them that -k names."""
    fitted = []
    for benchmark in benchmarks:
        numbered = numbers.get(benchmark.name, [benchmark])
        named = [number for number in numbered if matches(number.name, *globs)]
        if globs and not named and benchmark.name in numbers:
            names = [number.name for number in numbered]
            wanted, _ = split_globs(globs)
            remedy = f"To leave out all of them, use -k '!{benchmark.name}'."
            if wanted and not any(matches(name, *wanted) for name in names):
                remedy = suggest(wanted[0], names)
            raise InputError(f"-k matches no number of {benchmark.name}", remedy)
        fitted += named or numbered
    return fitted
