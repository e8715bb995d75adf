"""Reads a folder of runs in the order in which they were made."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from perfgate.history.model import Entry, History
from perfgate.history.trends import levels_of, trends
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place
from perfgate.model.policy import Policy
from perfgate.store.results import files_of, load_run


def history(paths: Sequence[Path], globs: Sequence[str], policy: Policy | None) -> History:
    """By their own times where all have one, else by name."""
    files = [file for path in paths for file in files_of(path)]
    read, errors, left_out = [], [], []
    for file in files:
        try:
            run = load_run(file)
        except InputError as error:
            errors.append(error)
            left_out.append(f"{error.place}: {error.problem}")
            continue
        left_out += [f"{file}: {f.benchmark or 'all'}: {f.code}: {f.message}" for f in run.faults]
        levels = [
            level
            for one in run.measurements
            for level in levels_of(one, policy or run.policy or Policy())
            if not globs or matches(level.check.benchmark.name, *globs)
        ]
        read.append((Entry(str(file), run.started), levels))
    if errors and not read:
        raise errors[0]
    if not any(levels for _, levels in read):
        problem = "-k matches no benchmark of these runs" if globs else "these runs hold no samples"
        raise InputError(problem, "`perfgate export` shows what a run holds.", Place(str(paths[0])))
    if all(entry.started for entry, _ in read):
        read.sort(key=lambda one: one[0].started or datetime.now(UTC))
    found = trends([levels for _, levels in read], (policy or Policy()).false_alarm)
    return History(tuple(entry for entry, _ in read), tuple(found), tuple(left_out))
