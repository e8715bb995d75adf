"""Builds the history of result files, or of the kept results and baselines beside a matrix."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.history.lines import Point
from perfgate.history.model import MIN_RUNS, Entry, History
from perfgate.history.order import Ordered, in_order
from perfgate.history.page import HistoryReport
from perfgate.history.sources import Source, Sources, Wanted, sheets_of
from perfgate.history.trends import trends
from perfgate.ledger.encoding import Column, Sheet
from perfgate.ledger.folder import Entry as KeptResult
from perfgate.ledger.folder import Ledger, folder_of, read
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code
from perfgate.model.policy import Policy
from perfgate.readers.globs import refuse_unmatched
from perfgate.readers.naming import settle_names
from perfgate.readers.provenance import unread_date
from perfgate.readers.results import load_result
from perfgate.report.next_steps import Invocation
from perfgate.scrubber.text import hide


def history(paths: Sequence[Path], globs: Sequence[str], policy: Policy | None) -> History:
    """Returns the history of result files, folders of them, and folders of kept results."""
    sources = Sources()
    sources.add_paths(paths, policy)
    found = history_of(sources, globs, policy)
    if not found.trends:
        remedy = "`perfgate export` shows what a run holds."
        raise InputError("these runs hold no samples", remedy, Place(str(paths[0])))
    return found


def history_of(sources: Sources, globs: Sequence[str], policy: Policy | None) -> History:
    stored = sources.runs_of_baselines(policy or Policy())
    ordered = in_order([*stored, *sources.runs])
    runs = _with_sheets([source for source, _ in ordered.runs], policy)
    if globs:
        refuse_unmatched(globs, _names(runs))
    entries = tuple(
        Entry(
            str(source.path), source.started, hide(source.name), source.provenance.commit, committed
        )
        for source, committed in ordered.runs
    )
    notes = [note for run in runs for note in _notes(run)]
    return History(
        runs=entries,
        trends=tuple(trends(list(_points(runs, ordered)), globs, policy)),
        left_out=tuple(dict.fromkeys([*sources.left_out, *ordered.notes, *notes])),
        order=ordered.order,
        false_alarm=(policy or Policy()).false_alarm,
    )


def _with_sheets(sources: list[Source], policy: Policy | None) -> list[Source]:
    """Reduces other tools' runs, whose names can be settled now that all are in order."""
    waiting = {
        n: source.run for n, source in enumerate(sources) if source.run and source.sheets is None
    }
    (settled,) = settle_names(list(waiting.values()), over_time=True)
    for number, run in zip(waiting, settled, strict=True):
        sheets = [_with_commit(sheet, sources[number]) for sheet in sheets_of(run, policy)]
        sources[number] = replace(sources[number], run=run, sheets=sheets)
    return sources


def _with_commit(sheet: Sheet, source: Source) -> Sheet:
    commit = source.provenance.commit
    if not commit or sheet.facts.keys() & {"commit", "build"}:
        return sheet
    return replace(sheet, facts=sheet.facts | {"commit": commit})


def _names(runs: Sequence[Source]) -> set[str]:
    layouts: dict[int, tuple[Column, ...]] = {
        id(sheet.columns): sheet.columns for run in runs for sheet in run.sheets or ()
    }
    failed = {fault.benchmark for run in runs if run.run for fault in run.run.faults}
    measured = {column.benchmark for columns in layouts.values() for column in columns}
    return measured | set(filter(None, failed))


def _notes(source: Source) -> Iterator[str]:
    """Yields a run's faults and what its reader passed over, apart from its date."""
    for measurement in source.run.measurements if source.run else ():
        for fault in measurement.faults:
            yield f"{source.path}: {fault.benchmark or 'all'}: {fault.code}: {fault.message}"
        of_date = unread_date(source.path, source.provenance.date or "")
        yield from (
            n.message for n in measurement.notes if n.code is Code.PASSED_OVER and n != of_date
        )


def _points(runs: Sequence[Source], ordered: Ordered) -> Iterator[Point]:
    """Yields each sheet as a point. Without a host, a folder of dated runs may be a runner's."""
    folders = Counter(run.path.parent for run in runs if run.run) if ordered.order == "date" else {}
    for number, run in enumerate(runs):
        host = run.provenance.host
        if not host and len(folders) > 1 and folders.get(run.path.parent, 0) >= MIN_RUNS:
            host = str(run.path.parent)
        for sheet in run.sheets or ():
            if sheet.columns:
                yield Point(number, sheet.target.node or host, sheet)


def kept_history(
    ledger: Ledger,
    baselines: Path | None,
    globs: Sequence[str],
    policy: Policy | None,
    wanted: Wanted | None = None,
) -> History:
    """Returns the history of kept results and of the baselines in that folder, even if empty."""
    sources = Sources(left_out=ledger.left_out)
    sources.add_kept(ledger.entries)
    for path in sorted(baselines.glob("*/*.json")) if baselines else ():
        try:
            stored = load_result(path)
        except InputError as error:
            sources.leave_out([error])
            continue
        if isinstance(stored, Baseline):
            sources.baselines.append((path, stored))
        else:
            sources.left_out.append(f"{path}: this is a run, not a baseline")
    if wanted:
        sources.narrow(wanted, policy or Policy())
    return history_of(sources, globs, policy)


def history_beside(matrix: Path, globs: Sequence[str], policy: Policy | None) -> History:
    folder = folder_of(matrix)
    found = kept_history(read(folder), matrix.parent / "baselines", globs, policy)
    if not found.trends:
        problem = "; ".join(["no measurement has been kept here", *found.left_out[:1]])
        remedy = "Run `perfgate gate` first, or name results: `perfgate history FOLDER`."
        raise InputError(problem, remedy, Place(str(folder)))
    return found


def render_kept_history(
    ledger: Ledger,
    link: Callable[[KeptResult], str | None],
    baselines: Path | None = None,
    policy: Policy | None = None,
    made_by: Invocation | None = None,
    home: str | None = None,
    wanted: Wanted | None = None,
) -> str:
    """Renders a site's history page. `link` gives a record's address, and `home` the grid's."""
    entries = {str(entry.folder): entry for entry in ledger.entries}
    found = kept_history(ledger, baselines, (), policy, wanted)

    def address(file: str) -> str | None:
        return link(entries[file]) if file in entries else None

    return HistoryReport(found, made_by or Invocation()).render_html(address, home)
