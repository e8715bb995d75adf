"""Reads many runs in the order in which they were made, and builds their history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from perfgate.history.model import Entry, History
from perfgate.history.trends import Observed, levels_of, trends
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code
from perfgate.model.policy import Policy
from perfgate.model.run import Run
from perfgate.store.folders import read_folder
from perfgate.store.globs import refuse_unmatched
from perfgate.store.naming import imported_results, settle_names
from perfgate.store.results import as_run


@dataclass(frozen=True)
class _File:
    """One file's run. Only its levels are kept, unless other files may yet change its names."""

    path: Path
    run: Run
    levels: list[Observed]


def history(paths: Sequence[Path], globs: Sequence[str], policy: Policy | None) -> History:
    """The runs are ordered by their own times if all have one, and otherwise by their names."""
    files, left_out = _read(paths, policy)
    if all(file.run.started for file in files):
        files.sort(key=lambda file: file.run.started or datetime.now(UTC))
    (runs,) = settle_names([file.run for file in files], over_time=True)
    entries, levels, names = [], [], set()
    for file, run in zip(files, runs, strict=True):
        own = file.levels or _levels(run, policy)
        names |= {level.check.benchmark.name for level in own}
        names |= {fault.benchmark for fault in run.faults if fault.benchmark}
        for fault in run.faults:
            subject = fault.benchmark or "all"
            left_out.append(f"{file.path}: {subject}: {fault.code}: {fault.message}")
        notes = (note for one in run.measurements for note in one.notes)
        left_out += [note.message for note in notes if note.code is Code.PASSED_OVER]
        entries.append(Entry(str(file.path), run.started))
        levels.append([o for o in own if not globs or matches(o.check.benchmark.name, *globs)])
    refuse_unmatched(globs, names)
    if not any(levels):
        remedy = "`perfgate export` shows what a run holds."
        raise InputError("these runs hold no samples", remedy, Place(str(paths[0])))
    found = trends(levels, (policy or Policy()).false_alarm)
    return History(tuple(entries), tuple(found), tuple(left_out))


def _read(paths: Sequence[Path], policy: Policy | None) -> tuple[list[_File], list[str]]:
    """The files, and why each of the others is left out. One that is named twice counts once."""
    files, errors, notes = dict[Path, _File](), [], []
    for path in paths:
        try:
            found = read_folder(path, partial(_reduced, policy))
        except InputError as error:
            if path.is_dir():
                raise
            errors.append(error)
            continue
        files |= {file.resolve(): kept for file, kept in found.results.items()}
        errors += found.damaged.values()
        notes += [note.message for note in found.notes]
    if not files:
        raise errors[0]
    return list(files.values()), [f"{error.place}: {error.problem}" for error in errors] + notes


def _reduced(policy: Policy | None, stored: Run | Baseline, path: Path) -> _File:
    run = as_run(stored, path)
    if any(imported_results(run)):
        return _File(path, run, [])
    bare = tuple(replace(one, results=()) for one in run.measurements)
    return _File(path, replace(run, measurements=bare), _levels(run, policy))


def _levels(run: Run, policy: Policy | None) -> list[Observed]:
    policy = policy or run.policy or Policy()
    return [level for one in run.measurements for level in levels_of(one, policy)]
