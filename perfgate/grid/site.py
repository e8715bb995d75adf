"""Writes the grid as a static site, with the history and each report. All links are relative."""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from perfgate.grid import terminal
from perfgate.grid.model import SITE_REPORTS, Grid, page_of
from perfgate.grid.page import render_grid_html
from perfgate.history.kept import render_kept_history
from perfgate.ledger.ageing import is_as_written, short_page
from perfgate.ledger.folder import Ledger, time_in
from perfgate.model.plan import Plan
from perfgate.report.folder import encoded
from perfgate.store.files import write_failure
from perfgate.store.owned import OwnedFolder
from perfgate.store.recognition import is_page
from perfgate.store.reports import GRID, GRID_FILES, GRID_TABLE, HISTORY_PAGE, INDEX, REPORT

MOST_IN_HISTORY, FEWEST_OF_SKU = 1200, 60


def publish_site(out: Path, grid: Grid, ledger: Ledger, plan: Plan) -> Path:
    """The reports go first, so that the index never links to one that is not there."""
    folder = OwnedFolder(out)
    folder.prepare(*GRID_FILES)
    linked = {cell.evidence.entry.checksum for cell in grid.cells if cell.evidence}
    _copy_reports(folder.subfolder(SITE_REPORTS).path, ledger, linked)
    recent, history = _newest_of_each_sku(ledger), None
    if recent.entries:
        # Stored baselines would reach back into the time that is left off.
        baselines = plan.baselines if len(recent.entries) == len(ledger.entries) else None
        history = render_kept_history(recent, page_of, baselines, plan.policy, home=INDEX)
    files = {
        INDEX: render_grid_html(grid, ledger, len(recent.entries)),
        GRID: terminal.render_grid_json(grid, page_of),
        GRID_TABLE: "\n\n".join(terminal.render_grid_markdown(grid)) + "\n",
        ".nojekyll": "",  # Otherwise GitHub would take a branch's Markdown for a template.
    }
    if history:
        files[HISTORY_PAGE] = history
    folder.write(encoded(files), obsolete=(HISTORY_PAGE,))
    return out / INDEX


def _newest_of_each_sku(ledger: Ledger) -> Ledger:
    """The part that the site's history shows. All of a large ledger would double the wait."""
    skus = {pair.sku for entry in ledger.entries for pair in entry.record.pairs}
    most = max(MOST_IN_HISTORY // max(len(skus), 1), FEWEST_OF_SKU)
    seen, newest = Counter[str](), []
    for entry in reversed(ledger.entries):
        own = {pair.sku for pair in entry.record.pairs}
        if not own or any(seen[sku] < most for sku in own):
            newest.append(entry)
        seen.update(own)
    return replace(ledger, entries=tuple(reversed(newest)))


def _copy_reports(folder: Path, ledger: Ledger, linked: Collection[str]) -> None:
    """A report's name holds its record's checksum, so no file of the user's has it by chance."""
    try:
        folder.mkdir(exist_ok=True)
        with os.scandir(folder) as listing:
            sizes = {one.name: one.stat(follow_symlinks=False).st_size for one in listing}
        for entry in ledger.entries:
            name = f"{entry.name}.html"
            present, size = sizes.pop(name, None), _size_of(entry.report)
            if size and entry.checksum in linked and not is_as_written(entry, REPORT):
                size = None
            if size and size == present and entry.checksum not in linked:
                continue
            if present is not None:
                (folder / name).unlink()
            if size:
                _link_or_copy(entry.report, folder / name)
            else:  # The page is lost, or it is a cell's and is not as it was written.
                (folder / name).write_bytes(short_page(entry))
        for name in sizes:
            if name.endswith(".html") and time_in(name) and is_page(folder / name):
                (folder / name).unlink()
    except OSError as error:
        raise write_failure(Path(error.filename or folder), error) from None


def _link_or_copy(page: Path, to: Path) -> None:
    """Ageing replaces a page and never writes into it, so a hard link is as good as a copy."""
    try:
        to.hardlink_to(page)
    except OSError:
        shutil.copyfile(page, to)


def _size_of(page: Path) -> int | None:
    """None unless it is a readable file. A link could publish anything."""
    try:
        status = page.lstat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) and os.access(page, os.R_OK) else None
