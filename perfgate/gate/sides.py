"""Reads the two sides of a comparison from what the user named, and checks their files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfgate.gate import copies, likeness
from perfgate.gate.file_names import Labelled, relative_names, with_file_settings
from perfgate.gate.gaps import Gap, find_gaps, find_shortfalls, with_gaps
from perfgate.gate.hosts import Hosts, as_nodes, baselines_of
from perfgate.judge.expected import audit
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault, naming
from perfgate.model.run import Run, Target
from perfgate.model.units import some
from perfgate.readers.bystanders import Lines
from perfgate.readers.folders import read_appended
from perfgate.readers.globs import names_in, picked, refuse_unmatched
from perfgate.readers.joining import joined, joined_context, with_faults, with_notes
from perfgate.readers.listing import name_pattern
from perfgate.readers.naming import settle_names
from perfgate.readers.results import refuse_several_candidates

Given = Run | Baseline | Path


@dataclass
class _Side:
    """What was read for one side. Each run or baseline comes with the name of its file."""

    runs: list[tuple[str, Run]] = field(default_factory=list)
    baselines: list[tuple[str, Baseline]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)
    logs: dict[Path, Lines] = field(default_factory=dict)
    unjudged: list[Fault] = field(default_factory=list)  # What it holds and no reader understood.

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

    def take_unjudged(self) -> list[Fault]:
        """Takes out what was not understood, which says nothing against the rest of a run."""
        taken, runs = list(self.unjudged), []
        for run in self.bare_runs:
            taken += [fault for fault in run.faults if fault.code is Code.NOT_UNDERSTOOD]
            parts = (
                replace(part, faults=tuple(fault for fault in part.faults if fault not in taken))
                for part in run.measurements
            )
            runs.append(replace(run, measurements=tuple(parts)))
        self.replace_runs(runs)
        return taken

    def pick(self, globs: Sequence[str]) -> None:
        self.runs = [(label, picked(run, globs)) for label, run in self.runs]
        self.baselines = [(label, picked(baseline, globs)) for label, baseline in self.baselines]


def _read(given: Sequence[Given], role: str) -> _Side:
    side = _Side()
    for number, path_or_run in enumerate(given, start=1):
        if not isinstance(path_or_run, Path):
            side.add(f"{role}'s run {number}", path_or_run)
            continue
        found = read_appended(path_or_run, lambda held, _: held, over_time=False)
        side.unjudged += found.faults()
        for file, held in found.results.items():
            if held.damage:
                raise held.damage[0]
            for stored in held.runs:
                side.add(str(file), stored)
        side.files += found.results
        side.notes += found.notes
        side.logs |= found.logs
    return side


def _refuse_baselines(side: _Side) -> None:
    if side.baselines:
        problem = "this is a stored baseline, which holds no samples"
        remedy = "Give a run file, from `perfgate run`."
        raise InputError(problem, remedy, Place(side.baselines[0][0]))


def _refuse_several_candidates(side: _Side, but_alone: bool) -> None:
    """Refuses a run that holds several candidates.

    The candidates of one gate can each be judged, but they make no baseline and no repeats.
    """
    remedy = "Give it alone as the candidate's side, or measure one stack with `perfgate run`."
    if not but_alone or len(side.runs) > 1:
        for label, run in side.runs:
            refuse_several_candidates(run, label, remedy)


def load_joined(path: Path) -> Run:
    """Returns the files under a path as one run, whose rounds are theirs."""
    side = _read([path], "the path")
    _refuse_baselines(side)
    _refuse_several_candidates(side, but_alone=True)
    side.replace_runs(settle_names(side.bare_runs)[0])
    copies.refuse_copies(side.runs, str(path))
    notes = side.notes + _note_on_fewer(
        [shortfall.gap for shortfall in find_shortfalls(side.runs)], str(path)
    )
    likeness.refuse_other_units(side.runs)
    likeness.refuse_shifted_namesakes(side.runs)
    hosts = Hosts.of((), side.runs).after
    for runs in hosts.values():
        likeness.refuse_unlike(runs)
    run = as_nodes(hosts, str(path)) if len(hosts) > 1 else joined(side.bare_runs, str(path))
    return with_notes(with_faults(with_gaps(run, find_gaps(side.runs)), side.unjudged), notes)


def load_sides(
    baseline: Sequence[Given],
    candidate: Sequence[Given],
    globs: Sequence[str] = (),
    paired: bool = False,
) -> tuple[list[Run | Baseline], Run]:
    """Returns the baseline's separate runs, and the candidate's as one run with the findings."""
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(_read, candidate, "the candidate")
        before, after = _read(baseline, "the baseline"), reading.result()
    _refuse_baselines(after)
    _refuse_several_candidates(before, but_alone=False)
    _refuse_several_candidates(after, but_alone=True)
    old_runs, new_runs = settle_names(*with_file_settings(before.runs, after.runs))
    before.replace_runs(old_runs)
    after.replace_runs(new_runs)

    # Gaps and copies show in whole files, so they are looked for before -k picks from those.
    notes = before.notes + after.notes
    copies.refuse_shared_files(before.files, after.files)
    # A run that failed cannot pass, and its failure is what the user must see.
    if not any(_is_picked(fault, globs) for run in old_runs + new_runs for fault in run.faults):
        if any(old is new for old in baseline for new in candidate):
            raise InputError("a run is on both sides", Code.SAME_SAMPLES.remedy)
        copies.refuse_shared_runs(before.runs, after.runs)
    copies.refuse_copies(before.runs, "the baseline")
    copies.refuse_copies(after.runs, "the candidate")
    old_gaps = _picked(find_gaps(before.runs), globs)
    old_short, new_short = _unintended_shortfalls(before.runs, after.runs)
    new_gaps = _picked(find_gaps(after.runs) + new_short, globs)
    names = {name for _, stored in before.stored + after.stored for name in names_in(stored)}
    refuse_unmatched(globs, names | likeness.counter_names(new_runs))
    faults = [*before.take_unjudged(), *after.unjudged]
    faults += likeness.moved_counters(old_runs, new_runs)
    has_folder = any(isinstance(given, Path) and given.is_dir() for given in candidate)
    faults += likeness.unlike_logs(before.logs, after.logs, has_folder)
    faults = [fault for fault in faults if _is_picked(fault, globs)]
    before.pick(globs)
    after.pick(globs)

    likeness.refuse_other_units(before.stored + after.stored)
    likeness.refuse_shifted_namesakes(before.runs + after.runs)
    _refuse_unsound_baseline(before, old_gaps)
    notes += _note_on_fewer(old_gaps + _picked(old_short, globs), "the baseline")
    for _, run in before.runs:
        # These would be lost where the runs are summarised.
        notes += [
            n
            for measurement in run.measurements
            for n in measurement.notes
            if n.code is Code.PASSED_OVER
        ]
    hosts = Hosts.of(before.runs, after.runs)
    missing = hosts.absent()
    if _names(before.runs) <= _names(after.runs):  # Or else the verdict names what is absent.
        missing = missing or _absent_programs(before.runs, after.runs)
    notes += [] if missing else _unmatched_files(before.files, after.files)
    references, run = _by_host(before, after, hosts, paired)
    run = likeness.with_other_work(with_gaps(run, new_gaps), before.bare_runs, after.bare_runs)
    return references, with_notes(with_faults(run, faults + missing), notes)


def _by_host(
    before: _Side, after: _Side, hosts: Hosts, paired: bool
) -> tuple[list[Run | Baseline], Run]:
    """Returns the baseline's runs and the joined candidate, with each host as a node if need be."""
    stored: list[Run | Baseline] = [baseline for _, baseline in before.baselines]
    old_runs = _with_whole_context(before.runs)
    has_faults = any(run.faults for run in old_runs)
    if has_faults:  # They are all in one file, and are to be shown as findings.
        old_runs = [joined(old_runs, "the baseline")]
    if not hosts.are_judged_apart(paired):
        likeness.refuse_unlike(before.runs, after.runs)
        return [*stored, *old_runs], joined(after.bare_runs, "the candidate")
    for host, runs in hosts.after.items():
        likeness.refuse_unlike(hosts.before.get(host, ()), runs)
    candidate = as_nodes(hosts.after, "the candidate")
    if stored or has_faults or len(old_runs) == 1:
        return [*stored, *old_runs], candidate
    if paired:
        return [as_nodes(hosts.before, "the baseline")], candidate
    return list(baselines_of(hosts)), candidate


def _absent_programs(before: Labelled, after: Labelled) -> list[Fault]:
    """Returns a fault if the sides name their files alike, and one that is no repeat is absent."""
    old, new = (
        {
            name
            for name, (_, run) in zip(relative_names([file for file, _ in side]), side, strict=True)
            if names_in(run)
        }
        for side in (before, after)
    )
    patterns = set(map(name_pattern, new))
    absent = sorted(name for name in old - new if name_pattern(name) not in patterns)
    if len(patterns) < 2 or not new < old or not absent:
        return []
    return [
        Fault(Code.RESULT_MISSING, f"the baseline has {some(absent)}, and the candidate does not")
    ]


def _unmatched_files(before: Sequence[Path], after: Sequence[Path]) -> list[Fault]:
    """Returns a note where both sides name their files alike, and one of them has fewer repeats."""
    old, new = set(relative_names(before)), set(relative_names(after))
    for role, files, other in (("baseline", old, new), ("candidate", new, old)):
        # A single run against numbered repeats is the usual case, and needs no note.
        if files and files < other and (len(files) > 1 or len(set(map(name_pattern, other))) > 1):
            message = f"the {role} has no {some(sorted(other - files))}, and the other side has"
            return [Fault(Code.REPEAT_MISSING, message)]
    return []


def _names(runs: Labelled) -> set[str]:
    return {name for _, run in runs for name in names_in(run)}


def _is_picked(fault: Fault, globs: Sequence[str]) -> bool:
    return not fault.benchmark or not globs or matches(fault.benchmark, *globs)


def _picked(gaps: Sequence[Gap], globs: Sequence[str]) -> list[Gap]:
    return [gap for gap in gaps if _is_picked(gap.fault, globs)]


def _unintended_shortfalls(before: Labelled, after: Labelled) -> tuple[list[Gap], list[Gap]]:
    """Returns each side's shortfalls, but for those of a program that is run seldom on both."""
    old = {
        (shortfall.target, shortfall.benchmark): shortfall for shortfall in find_shortfalls(before)
    }
    new = {
        (shortfall.target, shortfall.benchmark): shortfall for shortfall in find_shortfalls(after)
    }
    both = old.keys() & new.keys()
    of_old = [
        shortfall
        for key, shortfall in old.items()
        if key not in both or shortfall.repeats < new[key].repeats
    ]
    of_new = [
        shortfall
        for key, shortfall in new.items()
        if key not in both or shortfall.repeats < old[key].repeats
    ]
    return [shortfall.gap for shortfall in of_old], [shortfall.gap for shortfall in of_new]


def _note_on_fewer(gaps: Sequence[Gap], side: str) -> list[Fault]:
    if not gaps:
        return []
    names = dict.fromkeys(gap.fault.benchmark or str(gap.target) for gap in gaps)
    return [Fault(Code.REPEAT_MISSING, f"not all runs of {side} have {some(list(names))}")]


def _refuse_unsound_baseline(side: _Side, gaps: Sequence[Gap]) -> None:
    """Refuses a doubled result, and separate runs with a fault or a gap that nothing explains."""
    for label, run in side.runs:
        if doubled := audit([], run.measurements):
            raise InputError(doubled[0].message, doubled[0].remedy, Place(label))
        if run.faults and len(dict(side.stored)) > 1:
            problem = f"this run of the baseline has a fault: {_said(run.faults[0])}"
            remedy = "Leave that run out, or that benchmark with -k '!NAME'."
            remedy = naming(remedy, [run.faults[0].benchmark])
            if not run.faults[0].benchmark:
                remedy = "Measure that run again, or move its file away."
            raise InputError(problem, remedy, Place(label))
    for gap in gaps:
        # perfgate's own runs may be of different suites or nodes, and they record any failure.
        if gap.target == Target() and not gap.is_new:
            problem = f"the baseline's runs differ: {_said(gap.fault)}"
            raise InputError(problem, Code.REPEAT_MISSING.remedy)


def _said(fault: Fault) -> str:
    return f"{fault.benchmark}: {fault.message}" if fault.benchmark else fault.message


def _with_whole_context(labelled: Labelled) -> list[Run]:
    """Returns the runs, with the context of every program in the last.

    The last run speaks for the baseline, so it takes in the other programs' circumstances.
    """
    runs = [run for _, run in labelled]
    if not runs or any(
        [measurement.target for measurement in run.measurements] != [Target()] for run in runs
    ):
        return runs
    newest = set({name: label for label, run in labelled for name in names_in(run)}.values())
    context = joined_context([run.measurements[0] for label, run in labelled if label in newest])
    last = replace(runs[-1].measurements[0], context=context)
    return [*runs[:-1], replace(runs[-1], measurements=(last,))]
