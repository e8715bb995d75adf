"""A fault that spares some processes: one sighting outweighs any number of clean rounds."""

import math
from collections.abc import Sequence
from dataclasses import replace

from perfgate.model.benchmark import is_below
from perfgate.model.bisect import Mark, Symptom, Trial
from perfgate.model.run import Run

# Clean rounds, in usual waits for the fault. Three would do if that wait were known, but it comes
# from a few sightings; with three, one search in fifteen names a later release.
_ENOUGH, _AIMED_AT = 6, 10


def has_fault(run: Run | None, sought: Symptom) -> bool:
    faults = (fault for one in (run.measurements if run else ()) for fault in one.faults)
    return any((f.code, f.benchmark) == (sought.code, sought.benchmark) for f in faults)


def clean_rounds(run: Run, sought: Symptom) -> int:
    """A fault ends its benchmark's rounds."""
    return max(
        (
            len(series.round_starts)
            for one in run.measurements
            for result in one.results
            if not sought.benchmark or is_below(result.benchmark.name, sought.benchmark)
            for series in result.series.values()
        ),
        default=0,
    )


def _showed_it(trials: Sequence[Trial]) -> list[str]:
    """A stack for each sighting."""
    return [t.stack for t in trials if t.mark is Mark.BAD] + [t.base for t in trials if t.in_base]


def one_in(trials: Sequence[Trial]) -> int | None:
    """The processes for each sighting, or None for what always shows."""
    bad = [trial for trial in trials if trial.mark is Mark.BAD]
    late = sum(trial.clean_rounds > 0 for trial in bad) + sum(trial.in_base for trial in trials)
    # Among prompt sightings, a single late one is rather the node's than the release's.
    if not bad or not (bad[0].clean_rounds or late > 1):
        return None
    sightings = _showed_it(trials)
    clean = sum(trial.clean_rounds for trial in trials if trial.stack in sightings)
    return 1 + math.ceil(clean / len(sightings))


def rounds_wanted(trials: Sequence[Trial]) -> int | None:
    return (wait := one_in(trials)) and _AIMED_AT * wait


def amended(trials: Sequence[Trial]) -> list[Trial]:
    """Each trial, as all of them together say that it must be read."""
    if (wait := one_in(trials)) is None:
        return list(trials)
    good_end, sightings, read = trials[0].base, _showed_it(trials), []
    for trial in trials:
        if trial.mark is Mark.GOOD and trial.stack in sightings and trial.purpose != "confirm":
            trial = replace(trial, mark=Mark.BAD, reason="it showed the fault in another run")
        elif trial.mark is Mark.GOOD and trial.clean_rounds < _ENOUGH * wait:
            why = f"{trial.clean_rounds} clean rounds are too few for a fault of one in {wait}"
            trial = replace(trial, mark=Mark.UNSURE, reason=why)
        read.append(trial)
        if trial.in_base and trial.purpose == "confirm" and trial.base != good_end:
            read.append(Trial(good_end, trial.base, "step", Mark.BAD, "it showed the fault too"))
    return read
