"""Writes the grid as a static site, with the history and each report. All links are relative."""

import hashlib
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.grid.model import SITE_REPORTS, Asked, Cell, Grid, page_of
from perfgate.grid.report import grid_document, render_grid_html, render_grid_json, render_notice
from perfgate.history.history import render_kept_history
from perfgate.ledger.ageing import SHORT_MARK, short_page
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
    wanted = grid.asked.has if grid.asked != Asked() else None
    recent, history = _newest_of_each_sku(ledger), None
    listed = {entry.checksum for entry in recent.entries}
    _copy_reports(folder.subfolder(SITE_REPORTS).path, ledger, grid.cells, listed)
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


def _copy_reports(
    folder: Path, ledger: Ledger, cells: Sequence[Cell], listed: Collection[str]
) -> None:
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
            # Thousands of old pages to which nothing leads are quicker to link than to copy.
            may_be_link = not (its_cells or entry.checksum in listed or _may_hold_keys(entry))
            size = _size_of(entry.report) or 0
            if size and may_be_link and (sizes.get(name) == size or _linked(folder / name, entry)):
                continue
            notice = _marked(render_notice(entry, its_cells).encode(errors="replace"))
            if name not in sizes:
                _write(folder / name, _under(notice, _body(entry, _kept(entry))))
            elif its_cells or sizes[name] != size + len(notice):
                _renew(folder / name, entry, notice)
    except OSError as error:
        raise write_failure(Path(error.filename or folder), error) from None


def _may_hold_keys(entry: Entry) -> bool:
    """Tells whether the first release, which left keys in its pages, wrote this record."""
    return all(pair.seen is None for pair in entry.record.pairs)


def _linked(page: Path, entry: Entry) -> bool:
    """Makes the page a link to the kept report, unless it exists or the disk does not allow it."""
    try:
        page.hardlink_to(entry.report)
    except OSError:
        return False
    return True


def _marked(notice: bytes) -> bytes:
    """Returns the notice between marks, whose digest shows whether somebody has edited it."""
    digest = hashlib.sha256(notice).hexdigest()[:8]
    return b"<!--grid %s-->%s<!--/grid-->" % (digest.encode(), notice)


def _body(entry: Entry, kept: bytes) -> bytes:
    """Returns the kept report, or the short page in place of one that is lost or damaged."""
    content = kept or short_page(entry)
    if _may_hold_keys(entry):
        return hide_keys(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return content


def _kept(entry: Entry) -> bytes:
    """Returns the kept report, if it is as it was written or as ageing has left it."""
    content = entry.report.read_bytes() if _size_of(entry.report) else b""
    return content if SHORT_MARK in content[:256] or _is_whole(content, entry) else b""


def _is_whole(content: bytes, entry: Entry) -> bool:
    return hashlib.sha256(content).hexdigest() == entry.record.files.get(REPORT)


def _renew(page: Path, entry: Entry, notice: bytes) -> None:
    """Brings a page up to date. One that was edited keeps all but an untouched notice."""
    if _size_of(page) is None:
        return
    content = body = page.read_bytes()
    if (found := _NOTICE.search(content)) and found[0] == _marked(found[2]):
        body = content.replace(found[0], b"", 1)
    kept = _kept(entry)
    newest = _body(entry, kept)
    if _is_whole(body, entry):
        # A report that has aged takes its page with it, and one that is damaged does not.
        body = newest if kept else body
    elif body in (newest, short_page(entry)):
        body = newest
    elif body == content:
        return
    if (renewed := _under(notice, body)) != content:
        _write(page, renewed)


def _under(notice: bytes, body: bytes) -> bytes:
    head, start, rest = body.partition(b"<body>")
    return head + start + notice + rest


def _write(page: Path, content: bytes) -> None:
    unfinished = page.with_name(f".{page.name}.{os.getpid()}.part")
    try:
        unfinished.write_bytes(content)
        unfinished.replace(page)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise


def _size_of(page: Path) -> int | None:
    """Returns the size of a readable file, and None for a link, which could publish anything."""
    try:
        status = page.lstat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) and os.access(page, os.R_OK) else None
