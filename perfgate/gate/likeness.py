"""Checks that a name stands for the same thing in all files: its order, unit, level and work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from perfgate.gate.gaps import Labelled
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run, Target
from perfgate.model.units import format_value
from perfgate.store.folders import name_pattern
from perfgate.store.joining import with_notes
from perfgate.store.naming import imported_results

_SAME_WORK = 1.03  # Work is worked out from a rate and a time, and both are rounded.
_UNLIKE = 2.5  # Noisy drivers flip between levels that are up to 2.2 times apart.
_UNIT_NAMES = {"s": "seconds", "B": "bytes"}


def refuse_shifted_namesakes(runs: Labelled) -> None:
    """Benchmarks of one name are matched by their order, so each file must have as many."""
    first: dict[str, tuple[str, int]] = {}
    for label, run in runs:
        for result in imported_results(run):
            origin = result.origin
            named_by = tuple(key for key in origin.named_by if key != "occurrence")
            name = replace(origin, named_by=named_by).full_name if origin.named_by else origin.name
            other, expected = first.setdefault(name, (label, origin.namesakes))
            if origin.namesakes != expected:
                raise InputError(
                    f"the benchmarks named {name} are {expected} in {other} and "
                    f"{origin.namesakes} in {label}, and only their order tells them apart",
                    "Give each a name of its own, or pick the other benchmarks with -k.",
                )


def refuse_other_units(stored: Sequence[tuple[str, Run | Baseline]]) -> None:
    """Refuses a name that has two units. Between perfgate's own runs, that is a finding."""
    units: dict[str, dict[str, str]] = defaultdict(dict)
    foreign = set()
    for label, one in stored:
        if isinstance(one, Baseline):
            for name, summary in one.benchmarks.items():
                units[name].setdefault(summary.unit, label)
            continue
        for result in (r for measurement in one.measurements for r in measurement.results):
            if result.series:
                units[result.benchmark.name].setdefault(result.benchmark.unit, label)
            if not result.benchmark.workload:
                foreign.add(result.benchmark.name)
    for name, own in units.items():
        if len(own) > 1 and name in foreign:
            said = " and ".join(f"in {_UNIT_NAMES.get(u, u)} in {file}" for u, file in own.items())
            remedy = "Measure the same thing on both sides, or pick the other benchmarks with -k."
            raise InputError(f"{name} is {said}", remedy)


def refuse_unlike(runs: Labelled) -> None:
    """Refuses files whose names and levels both say that one name stands for several things."""
    if len({name_pattern(label) for label, _ in runs}) < 2:
        return
    levels: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    example = {}
    for label, run in runs:
        pattern = name_pattern(label)
        example[pattern] = label
        for measurement in run.measurements:
            for result in measurement.results:
                # perfgate's own runs record what they measured, and need no guess.
                if measurement.target == Target() and "latency" in result.series:
                    level = float(np.median(result.series["latency"].values))
                    levels[result.benchmark.name, result.benchmark.unit][pattern].append(level)
    for (name, unit), own in levels.items():
        typical = sorted((float(np.median(values)), pattern) for pattern, values in own.items())
        (low, quickest), (high, slowest) = typical[0], typical[-1]
        if high > _UNLIKE * low > 0:
            raise InputError(
                f"{name} is {format_value(low, unit)} in {example[quickest]} and "
                f"{format_value(high, unit)} in {example[slowest]}: these may be different "
                "benchmarks, and nothing in the files tells them apart",
                "Give different benchmarks different names, or compare their files separately. "
                "If they are repeats, name the files alike, as in run-1 and run-2.",
            )


def _work(runs: Sequence[Run]) -> dict[tuple[str, str], list[tuple[float, ...]]]:
    work = defaultdict(list)
    for run in runs:
        for result in imported_results(run):
            for unit, amounts in result.origin.work.items():
                work[result.benchmark.name, unit].append(amounts)
    return work


def with_changed_work(joined: Run, baseline: Sequence[Run], candidate: Sequence[Run]) -> Run:
    """The joined candidate, with a fault where it did less work and a note where it did more."""
    before, faults, notes = _work(baseline), {}, {}
    for (name, unit), after in _work(candidate).items():
        if len({len(amounts) for amounts in [*after, *before[name, unit]]}) > 1:
            continue
        if not before[name, unit]:
            continue
        old, new = np.median(before[name, unit], axis=0), np.median(after, axis=0)
        change = f"a call handles {new[0]:,.0f} {unit}, and in the baseline {old[0]:,.0f}"
        if (new * _SAME_WORK < old).all():
            faults[name] = Fault(Code.LESS_WORK, change, name)
        elif (new > old * _SAME_WORK).all():
            notes[name] = Fault(Code.BENCHMARK_CHANGED, f"{name}: {change}", name)
    measurements = tuple(
        replace(
            one,
            faults=one.faults
            + tuple(faults[r.benchmark.name] for r in one.results if r.benchmark.name in faults),
        )
        for one in joined.measurements
    )
    return with_notes(replace(joined, measurements=measurements), list(notes.values()))
