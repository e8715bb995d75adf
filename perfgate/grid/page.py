"""Renders the grid as the first page of its site."""

from collections.abc import Iterator
from itertools import islice

from perfgate.grid import terminal
from perfgate.grid.model import Grid, link_to
from perfgate.ledger.folder import Entry, Ledger
from perfgate.model.record import PairResult, Standing
from perfgate.report.html import render_page
from perfgate.store.reports import HISTORY_PAGE

MOST_LISTED = 100
MOST_ROOMY = 6  # With more stacks, a cell folds its details away so that all columns fit.


def _newest_first(grid: Grid, ledger: Ledger) -> Iterator[tuple[Entry, PairResult | None]]:
    """A record that speaks for none of the SKUs' stacks, as some bisects, still gets a row."""
    skus = set(grid.skus)
    for entry in reversed(ledger.entries):
        pairs = [pair for pair in entry.record.pairs if pair.outcome is not Standing.UNTESTED]
        if not pairs:
            yield entry, None
        yield from ((entry, pair) for pair in pairs if pair.sku in skus)


def render_grid_html(grid: Grid, ledger: Ledger, in_history: int) -> str:
    """The site's history has the newest `in_history` results."""
    failed = {
        cell.sku for cell in grid.cells if cell.stale or cell.outcome.rank < Standing.UNTESTED.rank
    }
    return render_page(
        "grid.html",
        grid=grid,
        words=terminal,
        is_dense=len(grid.stacks) > MOST_ROOMY,
        link_to=link_to,
        failed_skus=failed,
        recent=list(islice(_newest_first(grid, ledger), MOST_LISTED)),
        history=HISTORY_PAGE,
        in_history=in_history,
        started=None,
    )
