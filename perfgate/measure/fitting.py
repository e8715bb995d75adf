"""Fits a SKU's benchmarks to what its device, its APIs and its probes turn out to be."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from perfgate.matrix.admission import informed, mismatches
from perfgate.measure.benchmarks import is_named, select, select_earlier
from perfgate.measure.selection import Selection
from perfgate.measure.survey import Station
from perfgate.model.benchmark import Benchmark, matches
from perfgate.model.errors import InputError, suggest
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import LACKS
from perfgate.model.metrics import is_metric, series_of
from perfgate.model.plan import Sku
from perfgate.model.units import some
from perfgate.node.probes.memory import room

WORKING_TREE = "working tree"


def runnable(selection: Selection, sku: Sku, station: Station) -> list[Benchmark]:
    """What every side can run. The sides get the faults and notes that say what cannot."""
    if not station.device:
        return []
    chosen = select(selection.plan, sku, selection.globs, station.device, free := room())
    if earlier := selection.plan.earlier:
        before = {
            b.name: b
            for b in select_earlier(selection.plan, sku, selection.globs, station.device, free)
        }
        after = {benchmark.name: benchmark for benchmark in chosen}
        chosen = list((before | after).values())
        for side, own, name in zip(
            station.sides, (before, after), (earlier.commit, WORKING_TREE), strict=True
        ):
            side.revision = name
            side.notes += [
                Fault(Code.SHARED_FILE, f"both sides use {one}") for one in earlier.shared
            ]
            side.versions = {
                b.name: own.get(b.name) for b in chosen if own.get(b.name) != after.get(b.name, b)
            }
    for side, device in zip(station.sides, station.listed, strict=True):
        side.notes += [Fault(Code.BACKEND_UNPROVEN, device.caveat)] if device.caveat else []
        if sku.machine and side is station.sides[-1]:
            problems = mismatches(sku.machine, device, station.devices)
            side.faults += [Fault(Code.MACHINE_MISMATCH, problem) for problem in problems]
        lacking = defaultdict(list)
        for benchmark in chosen:
            if missing := [need for need in benchmark.needs if need not in device.abilities]:
                lacking[missing[0]].append(benchmark.name)
        kept = [b for b in chosen if not any(b.name in names for names in lacking.values())]
        for ability, names in lacking.items():
            message = f"{device.api} {LACKS[ability]}, which leaves out {some(names)}"
            if _asked_for(selection, names, kept):
                side.faults.append(Fault(Code.NOT_SUPPORTED, message))
            else:
                for each in station.sides:  # No side runs them, so each must say why.
                    each.notes.append(Fault(Code.NOT_SUPPORTED, message))
        chosen = kept
    return [] if any(side.faults for side in station.sides) else chosen


def _asked_for(selection: Selection, names: Sequence[str], kept: Sequence[Benchmark]) -> bool:
    """A suite may lose benchmarks. The user's own may not, and -k must not come to nothing."""
    return any(own.name in names for own in selection.plan.benchmarks) or any(
        not any(is_named(benchmark, glob) for benchmark in kept) for glob in selection.globs
    )


def with_numbers(
    benchmarks: Sequence[Benchmark], numbers: Mapping[str, list[Benchmark]], globs: Sequence[str]
) -> list[Benchmark]:
    """Each program gives way to its numbers, or to those of them that -k names."""
    fitted = []
    for benchmark in benchmarks:
        own = numbers.get(benchmark.name, [benchmark])
        named = [one for one in own if matches(one.name, *globs)]
        if globs and not named and benchmark.name in numbers:
            names = [one.name for one in own]
            raise InputError(f"-k matches no number of {benchmark.name}", suggest(globs[0], names))
        fitted += named or own
    return fitted


def settled(
    benchmarks: Sequence[Benchmark], series: Mapping[str, set[str]], sku: Sku, station: Station
) -> list[Benchmark]:
    """After the trial and before any round: each gauge's metrics are those that it gave."""
    fitted, unavailable = [], set()
    for benchmark in benchmarks:
        given = series.get(benchmark.name, set())
        metrics = [metric for metric in benchmark.metrics if series_of(metric) in given]
        metrics += sorted(name for name in given if is_metric(name) and name not in metrics)
        if metrics:
            unavailable |= {m.rpartition("_")[0] for m in benchmark.metrics if m not in metrics}
            benchmark = replace(benchmark, metrics=tuple(metrics))
        if sku.machine:
            allocation = station.sides[-1].ready.stack.allocation
            benchmark = informed(sku.machine, benchmark, station.devices, allocation)
        fitted.append(benchmark)
    if unavailable:
        message = f"this node gives no reading of {' or '.join(sorted(unavailable))} memory"
        for side in station.sides:
            side.notes.append(Fault(Code.SIGNAL_UNAVAILABLE, message))
    return fitted
