"""Writes the grid as a static site, with the history and each report. All links are relative."""

import hashlib
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.grid.model import SITE_REPORTS, Asked, Cell, Grid, page_of
from perfgate.grid.report import grid_document, render_grid_html, render_grid_json, render_notice
from perfgate.history.history import render_kept_history
from perfgate.ledger.ageing import is_as_written, is_short, short_page
from perfgate.ledger.folder import Entry, Ledger
from perfgate.model.plan import Plan
from perfgate.report.folder import encoded
from perfgate.report.markdown import render_markdown
from perfgate.scrubber.text import hide_keys
from perfgate.store.files import write_failure
from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import GRID, GRID_FILES, GRID_TABLE, HISTORY_PAGE, INDEX, REPORT

MOST_IN_HISTORY, FEWEST_OF_SKU = 1200, 60
_NOTICE = re.compile(rb"<!--grid ([0-9a-f]{8})-->(.*?)<!--/grid-->", re.DOTALL)


def publish_site(out: Path, grid: Grid, ledger: Ledger, plan: Plan) -> Path:
    """Writes the site, reports first, so that the index never links to a missing one."""
    folder = OwnedFolder(out)
    folder.prepare(*GRID_FILES)
    ledger = grid.asked.within(ledger)
    _copy_reports(folder.subfolder(SITE_REPORTS).path, ledger, grid.cells)
    wanted = grid.asked.has if grid.asked != Asked() else None
    recent, history = _newest_of_each_sku(ledger), None
    if recent.entries:
        # Stored baselines would reach back into the time that is left off.
        baselines = plan.baselines if len(recent.entries) == len(ledger.entries) else None
        history = render_kept_history(
            recent, page_of, baselines, plan.policy, home=INDEX, wanted=wanted
        )
    files = {
        INDEX: render_grid_html(grid, ledger, len(recent.entries)),
        GRID: render_grid_json(grid, page_of),
        GRID_TABLE: "\n\n".join(render_markdown(grid_document(grid, with_links=True))) + "\n",
        ".nojekyll": "",  # Otherwise GitHub would take a branch's Markdown for a template.
    }
    if history:
        files[HISTORY_PAGE] = history
    folder.write(encoded(files), obsolete=(HISTORY_PAGE,) if wanted else ())
    return out / INDEX


def _newest_of_each_sku(ledger: Ledger) -> Ledger:
    """Returns the part of the ledger that the site's history shows, which halves the wait."""
    skus = {pair.sku for entry in ledger.entries for pair in entry.record.pairs}
    most = max(MOST_IN_HISTORY // max(len(skus), 1), FEWEST_OF_SKU)
    seen, newest = Counter[str](), []
    for entry in reversed(ledger.entries):
        its_skus = {pair.sku for pair in entry.record.pairs}
        if not its_skus or any(seen[sku] < most for sku in its_skus):
            newest.append(entry)
        seen.update(its_skus)
    return replace(ledger, entries=tuple(reversed(newest)))


def _copy_reports(folder: Path, ledger: Ledger, cells: Sequence[Cell]) -> None:
    """Adds each report under its notice. Links may be anywhere by now, so no page is deleted."""
    opened_by = defaultdict(list)
    for cell in cells:
        if cell.evidence:
            opened_by[cell.evidence.entry.checksum].append(cell)
    try:
        folder.mkdir(exist_ok=True)
        with os.scandir(folder) as listing:
            sizes = {child.name: child.stat(follow_symlinks=False).st_size for child in listing}
        for entry in ledger.entries:
            name, its_cells = f"{entry.name}.html", opened_by.get(entry.checksum, ())
            notice = _marked(render_notice(entry, its_cells).encode(errors="replace"))
            if name not in sizes:
                _write(folder / name, _body(entry), notice)
            elif its_cells or sizes[name] != (_size_of(entry.report) or 0) + len(notice):
                _renew(folder / name, entry, notice)
    except OSError as error:
        raise write_failure(Path(error.filename or folder), error) from None


def _marked(notice: bytes) -> bytes:
    """Returns the notice between marks, whose digest shows whether somebody has edited it."""
    digest = hashlib.sha256(notice).hexdigest()[:8]
    return b"<!--grid %s-->%s<!--/grid-->" % (digest.encode(), notice)


def _body(entry: Entry) -> bytes:
    """Returns the kept report, or the short page in place of one that is lost or damaged."""
    content = entry.report.read_bytes() if _is_sound(entry) else short_page(entry)
    if all(pair.seen is None for pair in entry.record.pairs):  # The first release left keys in.
        return hide_keys(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return content


def _is_sound(entry: Entry) -> bool:
    """Tells whether the kept report is as it was written, or as ageing has left it."""
    return bool(_size_of(entry.report)) and (is_short(entry.report) or is_as_written(entry, REPORT))


def _renew(page: Path, entry: Entry, notice: bytes) -> None:
    """Brings a page up to date. One that was edited keeps all but an untouched notice."""
    if _size_of(page) is None:
        return
    content = body = page.read_bytes()
    if (found := _NOTICE.search(content)) and found[0] == _marked(found[2]):
        body = content.replace(found[0], b"", 1)
    newest = _body(entry)
    if hashlib.sha256(body).hexdigest() == entry.record.files.get(REPORT):
        # A report that has aged takes its page with it, and one that is damaged does not.
        if _is_sound(entry):
            body = newest
    elif body in (newest, short_page(entry)):
        body = newest
    elif body == content:
        return
    if _under(notice, body) != content:
        _write(page, body, notice)


def _under(notice: bytes, body: bytes) -> bytes:
    head, start, rest = body.partition(b"<body>")
    return head + start + notice + rest


def _write(page: Path, body: bytes, notice: bytes) -> None:
    unfinished = page.with_name(f".{page.name}.{os.getpid()}.part")
    try:
        unfinished.write_bytes(_under(notice, body))
        unfinished.replace(page)
    finally:
        unfinished.unlink(missing_ok=True)


def _size_of(page: Path) -> int | None:
    """Returns the size of a readable file, and None for a link, which could publish anything."""
    try:
        status = page.lstat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) and os.access(page, os.R_OK) else None
