"""Writes the grid as a static site, with the history and each report. All links are relative."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from perfgate.grid import terminal
from perfgate.grid.model import SITE_REPORTS, Grid, page_of
from perfgate.grid.page import render_grid_html
from perfgate.history.kept import render_kept_history
from perfgate.ledger.ageing import is_as_written, short_page
from perfgate.ledger.folder import Entry, Ledger, time_in
from perfgate.model.plan import Plan
from perfgate.report.folder import encoded
from perfgate.store.files import write_failure
from perfgate.store.owned import OwnedFolder
from perfgate.store.recognition import is_page
from perfgate.store.reports import GRID, GRID_FILES, GRID_TABLE, HISTORY_PAGE, INDEX


def publish_site(out: Path, grid: Grid, ledger: Ledger, plan: Plan) -> Path:
    """The reports go first, so that the index never links to one that is not there."""
    folder = OwnedFolder(out)
    folder.prepare(*GRID_FILES)
    linked = {cell.evidence.entry.checksum for cell in grid.cells if cell.evidence}
    _copy_reports(folder.subfolder(SITE_REPORTS).path, ledger, linked)
    history = (
        render_kept_history(ledger, page_of, plan.baselines, plan.policy, home=INDEX)
        if ledger.entries
        else None
    )
    files = {
        INDEX: render_grid_html(grid, ledger, bool(history)),
        GRID: terminal.render_grid_json(grid, page_of),
        GRID_TABLE: "\n\n".join(terminal.render_grid_markdown(grid)) + "\n",
    }
    if history:
        files[HISTORY_PAGE] = history
    folder.write(encoded(files), obsolete=(HISTORY_PAGE,))
    return out / INDEX


def _copy_reports(folder: Path, ledger: Ledger, linked: Collection[str]) -> None:
    """A report's name holds its record's checksum, so no file of the user's has it by chance."""
    wanted = {folder.parent / page_of(entry): entry for entry in ledger.entries}
    try:
        folder.mkdir(exist_ok=True)
        for path, entry in wanted.items():
            _copy_report(entry, path, is_checked=entry.checksum in linked)
        for path in folder.glob("*.html"):
            if path not in wanted and time_in(path.name) and is_page(path):
                path.unlink()
    except OSError as error:
        raise write_failure(Path(error.filename or folder), error) from None


def _copy_report(entry: Entry, to: Path, is_checked: bool) -> None:
    """The short page stands in for one that is lost, and for a cell's that is damaged."""
    source = entry.report
    is_usable = os.access(source, os.R_OK) and source.is_file() and not source.is_symlink()
    is_usable = is_usable and (not is_checked or is_as_written(entry, source.name))
    with suppress(FileNotFoundError):
        if is_usable and _stamp(to) == _stamp(source):
            return
        to.unlink()
    if is_usable:
        shutil.copy2(source, to)
    else:
        to.write_bytes(short_page(entry))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_size, status.st_mtime_ns
