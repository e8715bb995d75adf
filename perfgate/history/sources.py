"""Reads the runs of a history from result files, kept results and stored baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from perfgate.history.model import MIN_RUNS, WITH_CHANGED_CODE
from perfgate.ledger import folder as ledger
from perfgate.ledger.encoding import Column, Sheet
from perfgate.ledger.sheets import sheet_of, sheets_of_baseline
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError
from perfgate.model.policy import Policy
from perfgate.model.run import Run
from perfgate.readers.appended import Appended, is_one_sitting
from perfgate.readers.folders import read_appended
from perfgate.readers.naming import imported_results
from perfgate.readers.provenance import Provenance, provenance_of
from perfgate.readers.results import as_one
from perfgate.store.reports import CANDIDATE

Wanted = Callable[[str | None, str | None], bool]  # It takes a SKU and a stack.


@dataclass(frozen=True)
class Source:
    """One run. Only its levels are held, unless other files may yet change its names."""

    path: Path
    name: str
    started: datetime | None
    sheets: Sequence[Sheet] | None
    run: Run | None = None  # This has its faults and notes, and the samples if it has no sheets.
    provenance: Provenance = field(default_factory=Provenance)


@dataclass
class Sources:
    """All that has been read for a history."""

    runs: list[Source] = field(default_factory=list)
    baselines: list[tuple[Path, Baseline]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def add_kept(self, entries: Iterable[ledger.Entry]) -> None:
        """Adds kept results, but no bisect, which tries old releases out of their order."""
        for entry in entries:
            record = entry.record
            try:
                sheets = entry.sheets() if record.kind != "bisect" else []
            except InputError as error:
                self.leave_out([error])
                continue
            if record.against:  # A proposed change of the user's code is no step of the stack.
                sheets = [
                    replace(sheet, stack=f"{sheet.stack}{WITH_CHANGED_CODE}") for sheet in sheets
                ]
            if sheets:
                self.runs.append(Source(entry.folder, record.kind, record.started, sheets))

    def add_paths(self, paths: Sequence[Path], policy: Policy | None) -> None:
        """Adds result files, folders of kept results, and folders that hold both."""
        ledgers, others = [], []
        for path in paths:
            markers = sorted(path.rglob(ledger.MARKER)) if _may_hold_ledgers(path) else []
            if markers or not ledger.is_ledger(path):
                others.append(path)
            ledgers += [marker.parent for marker in markers] if path in others else [path]
        found = ledger.read(*ledgers)
        self.left_out += found.left_out
        self.add_kept(found.entries)
        self._add_files(others, policy)

    def _add_files(self, paths: Sequence[Path], policy: Policy | None) -> None:
        """Adds result files. One that is named twice counts once, as does a gate that was kept."""
        kept = {source.started for source in self.runs}
        files: dict[Path, tuple[Path, Appended, list[Source]]] = {}
        errors: list[InputError] = []
        notes = []
        for path in paths:
            try:
                found = read_appended(path, lambda held, file: _reduced(held, file, policy))
            except InputError as error:
                if path.is_dir() and not kept:
                    raise
                errors.append(error)
                continue
            files |= {file.resolve(): (file, *kept) for file, kept in found.results.items()}
            errors += found.damaged.values()
            notes += [note.message for note in found.notes]
        if errors and not files and not self.runs:
            raise errors[0]
        for file, rest, runs in files.values():
            errors += rest.damage
            self.baselines += [
                (file, stored) for stored in rest.runs if isinstance(stored, Baseline)
            ]
            of_file = _as_repeats(runs, len(files)) or runs
            self.runs += [source for source in of_file if source.started not in kept]
        self.leave_out(errors)
        self.left_out += notes

    def runs_of_baselines(self, policy: Policy) -> list[Source]:
        """Returns the runs that the baselines were made of, but for those already in `runs`."""
        if not self.baselines:
            return []
        sheets = [(run.started, sheet) for run in self.runs for sheet in run.sheets or ()]
        held = {(started, sheet.target, sheet.stack) for started, sheet in sheets if started}
        layouts = {(sheet.target.sku, id(sheet.columns)): sheet.columns for _, sheet in sheets}
        known: dict[str | None, dict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))
        for (sku, _), columns in layouts.items():
            for column in columns:
                known[sku][column.benchmark].append(column)
        runs: dict[object, Source] = {}
        for path, baseline in self.baselines:
            stored = sheets_of_baseline(baseline, known[baseline.target.sku], policy)
            for number, (started, sheet) in enumerate(zip(baseline.runs, stored, strict=True)):
                if (started, sheet.target, sheet.stack) not in held:
                    key = started or (path, number)
                    run = runs.get(key) or Source(path, "stored baseline", started, ())
                    runs[key] = replace(run, sheets=(*(run.sheets or ()), sheet))
        return list(runs.values())

    def narrow(self, wanted: Wanted, policy: Policy) -> None:
        """Keeps only some SKUs and stacks of the kept results and the baselines."""
        runs, self.runs = [*self.runs_of_baselines(policy), *self.runs], []
        self.baselines = []
        for run in runs:
            if sheets := [s for s in run.sheets or () if wanted(s.target.sku, s.stack)]:
                self.runs.append(replace(run, sheets=sheets))

    def leave_out(self, errors: Iterable[InputError]) -> None:
        self.left_out += [f"{error.place}: {error.problem}" for error in errors]


def _may_hold_ledgers(path: Path) -> bool:
    return path.is_dir() and not any(path.glob(ledger.MARKER))


def _reduced(held: Appended, path: Path, policy: Policy | None) -> tuple[Appended, list[Source]]:
    """Returns the file's baselines and damage, and its runs."""
    baselines = [stored for stored in held.runs if isinstance(stored, Baseline)]
    runs = [run for run in held.runs if isinstance(run, Run)]
    return replace(held, runs=baselines), list(_sources(runs, path, policy))


def _sources(runs: Sequence[Run], path: Path, policy: Policy | None) -> Iterator[Source]:
    file = path.parent.name if path.name == CANDIDATE else path.name
    for number, run in enumerate(runs, start=1):
        name = f"run {number} of {file}" if len(runs) > 1 else file
        source = Source(path, name, run.started, None, run, provenance_of(run))
        if any(imported_results(run)) or (len(runs) > 1 and not run.perfgate):
            yield source
        else:
            bare = tuple(replace(measurement, results=()) for measurement in run.measurements)
            yield replace(
                source, sheets=sheets_of(run, policy), run=replace(run, measurements=bare)
            )


def sheets_of(run: Run, policy: Policy | None) -> list[Sheet]:
    return [
        sheet_of(measurement, policy or run.policy or Policy()) for measurement in run.measurements
    ]


def _as_repeats(sources: Sequence[Source], files: int) -> list[Source]:
    """Joins the outputs within a file into one run, where each of many files is one night's."""
    runs = [source.run for source in sources if source.run and source.sheets is None]
    if len(runs) < max(len(sources), 2) or files < MIN_RUNS or not is_one_sitting(runs):
        return []
    first = sources[0]
    if len(runs) > files and not first.provenance.date:
        return []
    try:
        return [replace(first, name=first.path.name, run=as_one(runs, first.path))]
    except InputError:
        return []
