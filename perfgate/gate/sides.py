"""The two sides of a comparison, read from what the user named and made ready to be judged."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run, Target
from perfgate.model.units import some
from perfgate.store import likeness, repeats
from perfgate.store.folders import read_folder
from perfgate.store.globs import names_in, picked, refuse_unmatched
from perfgate.store.joining import joined, joined_context
from perfgate.store.naming import settle_names
from perfgate.store.repeats import Gap, Labelled

Given = Run | Baseline | Path


@dataclass
class _Side:
    """What was read for one side. Each run or baseline comes with the name of its file."""

    runs: list[tuple[str, Run]] = field(default_factory=list)
    baselines: list[tuple[str, Baseline]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)

    @property
    def stored(self) -> list[tuple[str, Run | Baseline]]:
        return [*self.baselines, *self.runs]

    @property
    def bare_runs(self) -> list[Run]:
        return [run for _, run in self.runs]

    def add(self, label: str, stored: Run | Baseline) -> None:
        if isinstance(stored, Run):
            self.runs.append((label, stored))
        else:
            self.baselines.append((label, stored))

    def replace_runs(self, runs: Sequence[Run]) -> None:
        self.runs = [(label, run) for (label, _), run in zip(self.runs, runs, strict=True)]

    def pick(self, globs: Sequence[str]) -> None:
        self.runs = [(label, picked(run, globs)) for label, run in self.runs]
        self.baselines = [(label, picked(one, globs)) for label, one in self.baselines]


def _read(given: Sequence[Given], role: str) -> _Side:
    side = _Side()
    for number, one in enumerate(given, start=1):
        if not isinstance(one, Path):
            side.add(f"{role}'s run {number}", one)
            continue
        found = read_folder(one, lambda stored, _: stored)
        found.refuse_damaged()
        for file, stored in found.results.items():
            side.add(str(file), stored)
        side.files += found.results
        side.notes += found.notes
    return side


def _refuse_baselines(side: _Side) -> None:
    if side.baselines:
        problem = "this is a stored baseline, which holds no samples"
        remedy = "Give a run file, from `perfgate run`."
        raise InputError(problem, remedy, Place(side.baselines[0][0]))


def load_joined(path: Path) -> Run:
    """The files under a path as one run, whose rounds are theirs."""
    side = _read([path], "the path")
    _refuse_baselines(side)
    side.replace_runs(settle_names(side.bare_runs)[0])
    notes = side.notes + repeats.check_copies(side.runs, str(path))
    likeness.refuse_other_units(side.runs)
    likeness.refuse_shifted_namesakes(side.runs)
    repeats.refuse_unlike(side.runs)
    run = repeats.with_gaps(joined(side.bare_runs, str(path)), repeats.find_gaps(side.runs))
    return repeats.with_notes(run, notes)


def load_sides(
    baseline: Sequence[Given], candidate: Sequence[Given], globs: Sequence[str] = ()
) -> tuple[list[Run | Baseline], Run]:
    """The baseline's separate runs, and the candidate's as one run that carries the findings."""
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(_read, candidate, "the candidate")
        before, after = _read(baseline, "the baseline"), reading.result()
    _refuse_baselines(after)
    _refuse_shared_files(before, after)
    old_runs, new_runs = settle_names(before.bare_runs, after.bare_runs)
    before.replace_runs(old_runs)
    after.replace_runs(new_runs)

    # Gaps and copies show in whole files, so they are looked for before -k picks from those.
    notes = before.notes + after.notes
    notes += repeats.check_copies(before.runs, "the baseline")
    notes += repeats.check_copies(after.runs, "the candidate")
    notes += _check_shared_runs(before.runs, after.runs)
    notes += _unmatched_files(before.files, after.files)
    old_gaps, new_gaps = _gaps(before.runs, after.runs, globs)
    stored = before.stored + after.stored
    refuse_unmatched(globs, {name for _, one in stored for name in names_in(one)})
    before.pick(globs)
    after.pick(globs)

    likeness.refuse_other_units(before.stored + after.stored)
    likeness.refuse_shifted_namesakes(before.runs + after.runs)
    repeats.refuse_unlike(before.runs)
    repeats.refuse_unlike(after.runs)
    notes += _check_baseline(before, old_gaps)
    run = repeats.with_gaps(joined(after.bare_runs, "the candidate"), new_gaps)
    run = likeness.with_changed_work(run, before.bare_runs, after.bare_runs)
    baselines = [one for _, one in before.baselines]
    return [*baselines, *_with_whole_context(before.bare_runs)], repeats.with_notes(run, notes)


def _refuse_shared_files(before: _Side, after: _Side) -> None:
    """Refuses a file on both sides, unless it is plainly being compared with itself."""
    if len(before.files) == 1 and before.files == after.files:
        return

    def inode(file: Path) -> tuple[int, int]:
        status = file.stat()
        return status.st_dev, status.st_ino

    of_baseline = {inode(file) for file in before.files if file.is_file()}
    for file in after.files:
        if file.is_file() and inode(file) in of_baseline:
            remedy = "Keep the candidate's results outside the baseline's folder or glob."
            raise InputError("this file is on both sides", remedy, Place(str(file)))


def _check_shared_runs(before: Labelled, after: Labelled) -> list[Fault]:
    """Refuses a copy of the candidate among the baseline's own runs, and notes any other copy."""
    old = {repeats.digest_of(run): (label, run) for label, run in before}
    new = {repeats.digest_of(run): label for label, run in after}
    genuine = {name for key, (_, run) in old.items() if key not in new for name in names_in(run)}
    notes = []
    for key, (label, run) in old.items():
        if key is None or key not in new or not repeats.has_noise(run):
            continue
        said = f"{new[key]} holds the same samples as {label}"
        if genuine.intersection(names_in(run)):
            remedy = "Take the candidate's run out of the baseline."
            raise InputError(f"a run is on both sides: {said}", remedy)
        notes.append(Fault(Code.SAME_SAMPLES, said))
    return notes[:1]


def _unmatched_files(before: Sequence[Path], after: Sequence[Path]) -> list[Fault]:
    """A note where both sides name their files alike, and one of them lacks some."""
    old, new = {file.name for file in before}, {file.name for file in after}
    for role, own, other in (("baseline", old, new), ("candidate", new, old)):
        if len(own) > 1 and own < other:
            message = f"the {role} has no {some(sorted(other - own))}, and the other side has"
            return [Fault(Code.REPEAT_MISSING, message)]
    return []


def _gaps(before: Labelled, after: Labelled, globs: Sequence[str]) -> tuple[list[Gap], list[Gap]]:
    """Each side's gaps. A program that both sides repeat equally seldom has none."""
    old, new = repeats.find_gaps(before), repeats.find_gaps(after)

    def key(gap: Gap) -> tuple[Target, str, int]:
        return gap.target, gap.benchmark, len(gap.having)

    intended = {key(gap) for gap in old if not gap.lacking}
    intended &= {key(gap) for gap in new if not gap.lacking}

    def counts(gap: Gap) -> bool:
        return key(gap) not in intended and (not globs or matches(gap.benchmark, *globs))

    return list(filter(counts, old)), list(filter(counts, new))


def _check_baseline(side: _Side, gaps: Sequence[Gap]) -> list[Fault]:
    """Refuses faults and unexplained gaps in separate runs, and returns the notes on the rest."""
    runs = side.bare_runs
    for label, run in side.runs:
        if run.faults and len(side.stored) > 1:
            fault = run.faults[0]
            said = f"{fault.benchmark}: {fault.message}" if fault.benchmark else fault.message
            remedy = "Leave that run out, or pick the other benchmarks with -k."
            raise InputError(f"this run of the baseline has a fault: {said}", remedy, Place(label))
    for gap in gaps:
        # perfgate's own runs are of different suites on purpose, and record any failure.
        if gap.target == Target() and not _was_added(gap, runs):
            problem = f"the baseline has too few runs of {gap.benchmark}: {gap.message}"
            raise InputError(problem, Code.REPEAT_MISSING.remedy)
    notes = [note for run in runs for one in run.measurements for note in one.notes]
    notes = [note for note in notes if note.code in (Code.PASSED_OVER, Code.REPEAT_MISSING)]
    if gaps:
        names = some(list(dict.fromkeys(gap.benchmark for gap in gaps)))
        notes.append(Fault(Code.REPEAT_MISSING, f"not all of the baseline's runs have {names}"))
    return notes


def _was_added(gap: Gap, runs: Sequence[Run]) -> bool:
    """Whether all runs that lack the benchmark are older than all that have it."""
    dates = {index: run.started for index, run in enumerate(runs) if run.started}
    if not gap.lacking or len(dates) < len(runs):
        return False
    return max(dates[index] for index in gap.lacking) < min(dates[index] for index in gap.having)


def _with_whole_context(runs: list[Run]) -> list[Run]:
    """The last run speaks for the baseline, so it takes in the other programs' circumstances."""
    if not runs or any([one.target for one in run.measurements] != [Target()] for run in runs):
        return runs
    newest = {name: index for index, run in enumerate(runs) for name in names_in(run)}
    context = joined_context([runs[i].measurements[0] for i in sorted(set(newest.values()))])
    last = replace(runs[-1].measurements[0], context=context)
    return [*runs[:-1], replace(runs[-1], measurements=(last,))]
