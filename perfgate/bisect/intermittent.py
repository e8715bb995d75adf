"""A fault that spares some processes: one sighting outweighs any number of clean rounds."""

import math
from collections.abc import Sequence
from dataclasses import replace

from perfgate.bisect.bisection import Asked, Mark, Symptom, Trial
from perfgate.model.benchmark import is_below
from perfgate.model.run import Run

_MISSED = 0.01  # the chance that a release with the fault stays clean for long enough
_SPARE = 1.3  # later sightings move the estimate
# For a fault that the gate saw and the ends do not show: one of 1 in 30 hides from these in 3%.
_SECOND_LOOK = 100


def has_fault(run: Run | None, sought: Symptom) -> bool:
    faults = run.faults if run else []
    return any((f.code, f.benchmark) == (sought.code, sought.benchmark) for f in faults)


def _rounds_by_benchmark(run: Run) -> list[tuple[str, int]]:
    return [
        (result.benchmark.name, max(len(series.round_starts) for series in result.series.values()))
        for measurement in run.measurements
        for result in measurement.results
        if result.series
    ]


def clean_rounds(run: Run, sought: Symptom | None) -> int:
    """The rounds that ran before the fault ended its benchmark, or that every benchmark ran.

    A verdict cannot tell this, since a metric counts its rounds only until it is decided.
    """
    ran = _rounds_by_benchmark(run)
    if sought is None:
        return min((rounds for _, rounds in ran), default=0)
    if sought.benchmark:
        ran = [(name, rounds) for name, rounds in ran if is_below(name, sought.benchmark)]
    return max((rounds for _, rounds in ran), default=0)


def _showed_it(trials: Sequence[Trial]) -> list[str]:
    """A stack for each sighting."""
    return [t.stack for t in trials if t.mark is Mark.BAD] + [t.base for t in trials if t.in_base]


def one_in(trials: Sequence[Trial]) -> int | None:
    """The processes for each sighting, or None for what always shows."""
    bad = [trial for trial in trials if trial.mark is Mark.BAD]
    late = sum(trial.clean_rounds > 0 for trial in bad) + sum(trial.in_base for trial in trials)
    if not bad or not any(symptom.code for symptom in bad[0].symptoms[:1]):
        return None
    until_first = trials[: trials.index(bad[0]) + 1]
    waited = any(trial.clean_rounds for trial in until_first if trial.stack == bad[0].stack)
    # Among prompt sightings, a single late one is rather the node's than the release's.
    if not waited and late <= 1:
        return None
    sightings = _showed_it(trials)
    clean = sum(trial.clean_rounds for trial in trials if trial.stack in sightings)
    return 1 + math.ceil(clean / len(sightings))


def _enough(trials: Sequence[Trial], wait: int) -> int:
    """The clean rounds that clear a release. Few sightings leave the wait itself in doubt.

    After k sightings in n processes, m more are all clean with a chance of (n / (n + m)) ** k.
    """
    sightings = max(len(_showed_it(trials)), 2)  # the final pair will add one
    return math.ceil(sightings * wait * (math.pow(_MISSED, -1 / sightings) - 1))


def rounds_wanted(asked: Asked, trials: Sequence[Trial], stack: str) -> int | None:
    if asked.gate_saw and stack == asked.stacks[-1] and {t.mark for t in trials} == {Mark.GOOD}:
        return _SECOND_LOOK
    return (wait := one_in(trials)) and math.ceil(_SPARE * _enough(trials, wait))


def amended(trials: Sequence[Trial]) -> list[Trial]:
    """Each trial, as all of them together say that it must be read."""
    if (wait := one_in(trials)) is None:
        return list(trials)
    good_end, sightings, read = trials[0].base, _showed_it(trials), []
    for trial in trials:
        if trial.mark is Mark.GOOD and trial.stack in sightings and trial.purpose != "confirm":
            trial = replace(trial, mark=Mark.BAD, reason="it showed the fault in another run")
        elif trial.mark is Mark.GOOD and trial.clean_rounds < _enough(trials, wait):
            why = f"{trial.clean_rounds} clean rounds are too few for a fault of one in {wait}"
            trial = replace(trial, mark=Mark.UNSURE, reason=why)
        read.append(trial)
        if trial.in_base and trial.purpose == "confirm" and trial.base != good_end:
            read.append(Trial(good_end, trial.base, "step", Mark.BAD, "it showed the fault too"))
    return read
