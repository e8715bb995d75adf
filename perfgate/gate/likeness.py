"""Checks that a name stands for the same thing in all files: its order, unit, level and work."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from perfgate.gate.file_names import Labelled
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Floats, Run, Target
from perfgate.model.units import format_value, some
from perfgate.readers.bystanders import Lines
from perfgate.readers.listing import name_pattern
from perfgate.readers.naming import imported_results
from perfgate.readers.work import other_work

_UNLIKE = 2.5  # Noisy drivers flip between levels that are up to 2.2 times apart.
_APART = np.log(1.1)  # A smaller difference between two files is common among repeats.
_DEVIATIONS = 8  # A difference stands out if it is this many median absolute deviations.
_IF_DIFFERENT = (
    "Give different benchmarks different names, or compare their files separately. "
    "If they are repeats, name the files alike, as in run-1 and run-2."
)
_STEADY = 0.1  # A number of unknown meaning may move by this share, or by twice its own range.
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
    for label, source in stored:
        if isinstance(source, Baseline):
            for name, summary in source.benchmarks.items():
                units[name].setdefault(summary.unit, label)
            continue
        for result in (r for measurement in source.measurements for r in measurement.results):
            if result.series:
                units[result.benchmark.name].setdefault(result.benchmark.unit, label)
            if not result.benchmark.workload:
                foreign.add(result.benchmark.name)
    for name, files_by_unit in units.items():
        if len(files_by_unit) > 1 and name in foreign:
            said = " and ".join(
                f"in {_UNIT_NAMES.get(u, u)} in {file}" for u, file in files_by_unit.items()
            )
            remedy = "Measure the same thing on both sides, or pick the other benchmarks with -k."
            raise InputError(f"{name} is {said}", remedy)


@dataclass(frozen=True)
class _Level:
    """A benchmark's typical value in the files that are named alike, of which `file` is one."""

    value: float
    file: str


_ByFileName = dict[tuple[str, ...], _Level]


def _levels(runs: Labelled) -> dict[tuple[str, str], _ByFileName]:
    """Returns the levels by benchmark and unit, then by the words that set a file's path apart."""
    words = [re.split(r"[/_. -]+", name_pattern(label)) for label, _ in runs]
    if all(run_words == words[0] for run_words in words):
        return {}
    shared = set(words[0]).intersection(*words) | {"#"}
    medians = defaultdict(list)
    example = {}
    for run_words, (label, run) in zip(words, runs, strict=True):
        key = tuple(word for word in run_words if word not in shared)
        example[key] = label
        # perfgate's own runs record what they measured, and need no guess.
        for result in (
            r
            for measurement in run.measurements
            if measurement.target == Target()
            for r in measurement.results
        ):
            if "latency" in result.series:
                median = np.median(result.series["latency"].values)
                medians[result.benchmark.name, result.benchmark.unit, key].append(median)
    levels: dict[tuple[str, str], _ByFileName] = defaultdict(dict)
    for (name, unit, key), values in medians.items():
        if (value := float(np.median(values))) > 0:
            levels[name, unit][key] = _Level(value, example[key])
    return levels


def refuse_unlike(before: Labelled, after: Labelled = ()) -> None:
    """Refuses files whose names and levels both say that one name stands for several things."""
    old, new = _levels(before), _levels(after)
    for (name, unit), by_file in chain(old.items(), new.items()):
        low = min(by_file.values(), key=lambda level: level.value)
        high = max(by_file.values(), key=lambda level: level.value)
        if high.value > _UNLIKE * low.value:
            raise _ambiguous(f"{name} is {_said(low, unit)} and {_said(high, unit)}")
    for (name, unit), by_file in old.items():
        _refuse_lone_change(name, unit, by_file, new.get((name, unit), {}))


def _refuse_lone_change(name: str, unit: str, old: _ByFileName, new: _ByFileName) -> None:
    """Refuses to pool files of which one changed unlike the others.

    Where both sides name their files alike, pooling would hide what befell only one of them.
    """
    changes = {key: np.log(new[key].value / old[key].value) for key in old if key in new}
    if len(changes) < 2:
        return
    worst = max(changes, key=changes.__getitem__)
    others = np.array([change for key, change in changes.items() if key != worst])
    usual = np.median(others)
    chance = max(_APART, _DEVIATIONS * np.median(np.abs(others - usual)))
    # If the others are slower too, the pooled files show it.
    if usual < _APART / 2 and changes[worst] > max(usual, 0) + chance:
        raise _ambiguous(
            f"{name} goes from {_said(old[worst], unit)} to {_said(new[worst], unit)}, "
            "unlike in most other files"
        )
    absent = [level.file for key, level in old.items() if key not in new]
    keep_their_levels = np.ptp(np.log([old[key].value for key in changes])) > max(
        _APART, _DEVIATIONS * np.ptp(list(changes.values()))
    )
    if absent and keep_their_levels:
        raise _ambiguous(
            f"{name} has a level of its own under each file name, and the candidate has "
            f"nothing to match {some(absent)}"
        )


def _said(level: _Level, unit: str) -> str:
    return f"{format_value(level.value, unit)} in {level.file}"


def _ambiguous(observation: str) -> InputError:
    doubt = "these may be different benchmarks, and nothing in the files tells them apart"
    return InputError(f"{observation}: {doubt}", _IF_DIFFERENT)


def _counters(runs: Sequence[Run]) -> dict[str, list[tuple[float, float]]]:
    """Returns each run's value of a counter beside its time, by a name below its benchmark's."""
    counters = defaultdict(list)
    for result in (result for run in runs for result in imported_results(run)):
        if result.origin.counters and "latency" in result.series:
            time = float(np.median(result.series["latency"].values))
            for name, value in result.origin.counters.items():
                counters[f"{result.benchmark.name}/{name}"].append((value, time))
    return counters


def counter_names(runs: Sequence[Run]) -> set[str]:
    return set(_counters(runs))


def _is_steady(before: Floats, after: Floats) -> bool:
    centre = np.median(before)
    slack = max(_STEADY * abs(centre), 2 * np.ptp(before))
    return bool(abs(np.median(after) - centre) <= slack and abs(after - centre).max() <= 5 * slack)


def moved_counters(baseline: Sequence[Run], candidate: Sequence[Run]) -> Iterator[Fault]:
    """Yields a fault for each number of unknown meaning that moved, and not just with the time."""
    before = _counters(baseline)
    for name, after in _counters(candidate).items():
        if name not in before:
            continue
        (old, old_times), (new, new_times) = np.array(before[name]).T, np.array(after).T
        with np.errstate(all="ignore"):
            if any(_is_steady(old * old_times**n, new * new_times**n) for n in (0, 1, -1)):
                continue
        if np.isfinite(old).all():
            farthest = new[np.argmax(abs(new - np.median(old)))]
            said = f"it is {farthest:.4g}, and in the baseline {np.median(old):.4g}"
            yield Fault(Code.NOT_UNDERSTOOD, f"{said}; perfgate does not know what it means", name)


def unlike_logs(
    before: Mapping[Path, Lines], after: Mapping[Path, Lines], has_folder: bool
) -> Iterator[Fault]:
    """Yields a fault for each log with an unknown line that the other side lacks or numbers anew.

    `has_folder` says that the candidate was given with all that lies beside its results.
    """
    old, new = _numbers_by_line(before), _numbers_by_line(after)
    forms = {form for form, _ in old}
    for file, lines in after.items():
        for key, line in lines.items():
            if key[0] not in forms:
                yield _unknown_line(file, line.text, "no file of the baseline has such a line")
                break
            if key in old and not all(map(_is_steady, old[key], new[key])):
                earlier = next(log[key].text for log in before.values() if key in log)
                yield _unknown_line(file, line.text, f"the baseline has '{earlier}'")
                break
    repeats = defaultdict(list)
    for file in before if has_folder else ():
        repeats[name_pattern(file.name)].append(file)
    forms = {form for form, _ in new}
    for first, *others in repeats.values():
        # What only some of the baseline's runs said, the candidate need not say.
        always = (key for key in before[first] if all(key in before[file] for file in others))
        if lost := next((key for key in always if key[0] not in forms), None):
            text = before[first][lost].text
            yield _unknown_line(first, text, "no file of the candidate has such a line")


def _numbers_by_line(logs: Mapping[Path, Lines]) -> dict[tuple[str, int], Floats]:
    """Returns a row for each number in a line, with its value in each log."""
    numbers = defaultdict(list)
    for key, line in chain.from_iterable(lines.items() for lines in logs.values()):
        numbers[key].append(line.numbers)
    return {key: np.array(rows).T for key, rows in numbers.items()}


def _unknown_line(file: Path, text: str, difference: str) -> Fault:
    said = f"{file}: perfgate does not know what '{text}' means, and {difference}"
    return Fault(Code.NOT_UNDERSTOOD, said)


def with_other_work(joined: Run, baseline: Sequence[Run], candidate: Sequence[Run]) -> Run:
    """Returns the joined candidate, with a fault where its work or its kind of device differs."""
    faults = other_work(baseline, candidate)
    measurements = tuple(
        replace(
            measurement,
            faults=measurement.faults
            + tuple(
                faults[r.benchmark.name] for r in measurement.results if r.benchmark.name in faults
            ),
        )
        for measurement in joined.measurements
    )
    return replace(joined, measurements=measurements)
