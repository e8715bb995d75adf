"""Checks that the files of one side are repeats of one another: none short, none doubled."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run, Target
from perfgate.model.units import count, format_value, some

Labelled = Sequence[tuple[str, Run]]  # Each run with what messages call it, such as its file.
_UNLIKE = 2.5  # Noisy drivers flip between levels that are up to 2.2 times apart.


@dataclass(frozen=True)
class Gap:
    """A benchmark that fewer of a side's runs have than should."""

    target: Target
    benchmark: str
    having: tuple[int, ...]  # The indexes of the runs that have it.
    lacking: tuple[int, ...]  # Those of its program's runs that do not, if it is not a whole file.
    message: str

    @property
    def fault(self) -> Fault:
        return Fault(Code.REPEAT_MISSING, self.message, self.benchmark)


def find_gaps(runs: Labelled) -> list[Gap]:
    """Runs that share a benchmark are repeats of one program, and all programs need as many."""
    holders: dict[Target, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (_, run) in enumerate(runs):
        for measurement in run.measurements:
            for result in measurement.results:
                holders[measurement.target][result.benchmark.name].append(index)
    labels = [label for label, _ in runs]
    return [gap for target, own in holders.items() for gap in _gaps_on(target, own, labels)]


def _gaps_on(target: Target, holders: dict[str, list[int]], labels: Sequence[str]) -> Iterator[Gap]:
    programs: list[set[int]] = []
    for having in {frozenset(having) for having in holders.values()}:
        merged = set(having).union(*(program for program in programs if program & having))
        programs = [program for program in programs if not program & having] + [merged]
    most = max(map(len, programs))
    for name, indexes in holders.items():
        program = next(program for program in programs if indexes[0] in program)
        lacking = sorted(program.difference(indexes))
        if lacking:
            absent = some([labels[index] for index in lacking])
            message = f"it is in {len(indexes)} of {len(program)} runs, and not in {absent}"
        elif len(program) < most:
            message = f"it is in {count(len(program), 'run')}, and other benchmarks are in {most}"
        else:
            continue
        yield Gap(target, name, tuple(indexes), tuple(lacking), message)


def with_gaps(run: Run, gaps: Sequence[Gap]) -> Run:
    """The joined run with a fault for each gap, unless another fault explains it."""
    measurements = []
    for one in run.measurements:
        failed = {fault.benchmark for fault in one.faults}
        own = [gap for gap in gaps if gap.target == one.target]
        faults = [gap.fault for gap in own if failed.isdisjoint({None, gap.benchmark})]
        measurements.append(replace(one, faults=(*one.faults, *faults)))
    return replace(run, measurements=tuple(measurements))


def with_notes(run: Run, notes: Sequence[Fault]) -> Run:
    if not notes or not run.measurements:
        return run
    first, *others = run.measurements
    noted = replace(first, notes=tuple(dict.fromkeys((*first.notes, *notes))))
    return replace(run, measurements=(noted, *others))


def digest_of(run: Run) -> bytes | None:
    """What a run and its copies have in common, however they were saved. None without samples."""
    digest, has_samples = hashlib.sha256(str(run.started).encode()), False
    for measurement in run.measurements:
        for result in sorted(measurement.results, key=lambda one: one.benchmark.name):
            digest.update(ascii((measurement.target, result.benchmark.name)).encode())
            for series in result.series.values():
                digest.update(series.values.tobytes())
                has_samples = True
    return digest.digest() if has_samples else None


def has_noise(run: Run) -> bool:
    """Whether its times are so many or so precise that no second run could give the same."""
    for measurement in run.measurements:
        for result in measurement.results:
            if "latency" not in result.series:
                continue
            values = set(result.series["latency"].values[:100].tolist())
            is_precise = any(float(f"{value:.4g}") != float(f"{value:.12g}") for value in values)
            if len(values) > 2 or (is_precise and result.benchmark.unit == "s"):
                return True
    return False


def check_copies(runs: Labelled, side: str) -> list[Fault]:
    """Refuses a run that is there twice. Round numbers may agree by chance, and get a note."""
    first_with: dict[bytes, int] = {}
    notes = []
    for index, (label, run) in enumerate(runs):
        digest = digest_of(run) if len(runs) > 1 else None
        if digest is None or first_with.setdefault(digest, index) == index:
            continue
        both = f"{runs[first_with[digest]][0]} and {label}"
        if has_noise(run):
            remedy = "Only separate runs measure drift: leave the copies out."
            raise InputError(f"{side} holds the same run twice: {both}", remedy)
        notes.append(Fault(Code.SAME_SAMPLES, f"{both} hold the same numbers"))
    return notes[:1]


def name_pattern(file: str) -> str:
    """What the names of numbered repeats have in common."""
    return re.sub(r"[0-9a-f]{7,}|\d+", "#", file)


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
