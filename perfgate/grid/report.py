"""The report of the grid: its document, the first page of its site, and its JSON."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

from perfgate.grid.model import Cell, Grid, link_to
from perfgate.ledger.folder import Entry, Ledger
from perfgate.model.record import PairResult, Standing
from perfgate.model.units import count, some
from perfgate.model.verdict import EXIT_CODES
from perfgate.report.document import Document, Line, Row, Table, Tag, Tone
from perfgate.report.html import render_page, render_template
from perfgate.report.json import dump
from perfgate.store.reports import HISTORY_PAGE, INDEX

KNOWN_GOOD = "★"
MOST_NAMED = 20
_MOST_COLUMNS = 6  # With more stacks, tables are cut, and a page's cells fold their details away.
_MOST_LISTED = 100


def label(cell: Cell) -> str:
    """Returns a label such as "✓ pass, partial". A stale one says so, without its symbol."""
    if cell.stale:
        return f"stale, was {cell.outcome}"
    caveats = (", partial" if cell.partial else "") + (", widened" if cell.widened else "")
    return f"{cell.outcome.symbol} {cell.outcome}{caveats}"


def remarks(cell: Cell) -> list[str]:
    """Returns all that a reader must know besides the outcome, as sentences."""
    said = [f"It is stale: {why}" for why in cell.stale]
    said += [f"It is partial: {why}" for why in cell.partial]
    said += [cell.widened] if cell.widened else []
    said += [note[0].upper() + note[1:] for note in cell.notes]
    if cell.evidence and cell.outcome is not Standing.PASS:
        said.insert(len(cell.stale), f"The result: {cell.evidence.pair.reason}")
    return [f"{sentence}." for sentence in said]


def headline(grid: Grid) -> str:
    if not grid.results:
        return "no result is kept yet; `perfgate gate` adds one"
    counts = grid.counts
    parts = [f"{counts[standing]} {standing}" for standing in Standing if counts[standing]]
    if stale := sum(bool(cell.stale) for cell in grid.cells):
        parts.append(f"{stale} stale")
    if partial := sum(bool(cell.partial) and not cell.stale for cell in grid.cells):
        parts[-1] += f" ({partial} of the passes {'is' if partial == 1 else 'are'} partial)"
    size = f"{count(len(grid.skus), 'SKU')} by {count(len(grid.stacks), 'stack')}"
    return f"{size}: {', '.join(parts)}"


def asides(grid: Grid) -> list[str]:
    """Returns what was not used, and why."""
    said = [f"Left out: {line}." for line in grid.left_out[:MOST_NAMED]]
    if more := len(grid.left_out[MOST_NAMED:]):
        said.append(f"{more} more are left out, which the JSON names.")
    if grid.retired:
        said.append(f"The matrix no longer has these stacks with results: {some(grid.retired, 8)}.")
    return said


def _tone(cell: Cell, whole: bool = True) -> Tone:
    return Tone.SOFT if cell.outcome is Standing.UNTESTED else Tone(cell.answer(whole))


def facts(cell: Cell) -> list[str]:
    if not (shown := cell.evidence):
        return []
    said = [f"against {shown.pair.baseline}"] if shown.pair.baseline else []
    said.append(f"{shown.started:%Y-%m-%d}")
    said += [str(shown.pair.worst)] if shown.pair.worst else []
    return [*said, f"driver {cell.driver}"] if cell.driver else said


def sentence(cell: Cell, whole: bool = True) -> Line:
    """Returns all that is known of one cell."""
    known = [*facts(cell), *(["known-good"] if cell.is_known_good else [])]
    about = f" ({', '.join(known)})" if known else ""
    subject = f"{cell.stack} on {cell.sku}: {label(cell)}"
    return Line(" ".join([f"{about}.", *remarks(cell)]), subject, _tone(cell, whole), joint="")


def _tag(cell: Cell, with_link: bool) -> Tag:
    text = f"{label(cell)} {KNOWN_GOOD}" if cell.is_known_good else label(cell)
    shown = cell.evidence
    link = link_to(shown.entry, shown.pair) if shown and with_link else ""
    return Tag(text, _tone(cell), link, facts(cell))


def grid_document(grid: Grid, with_links: bool = False) -> Document:
    """Builds the grid's document. `with_links`, each cell leads to its page in the site."""
    parts: list[Line | Table] = []
    for start in range(0, len(grid.stacks), _MOST_COLUMNS):
        part = slice(start, start + _MOST_COLUMNS)
        rows: list[Row] = [
            [sku, *(_tag(cell, with_links) for cell in grid.row(sku)[part])] for sku in grid.skus
        ]
        parts.append(Table(["SKU", *map(grid.heading, grid.stacks[part])], rows))
    if any(cell.is_known_good for cell in grid.cells):
        parts.append(Line(f"{KNOWN_GOOD} marks a SKU's known-good stack.", tone=Tone.SOFT))
    tested = [cell for cell in grid.cells if cell.evidence]
    if len(tested) > MOST_NAMED:  # The plain passes would bury the others.
        tested = [cell for cell in tested if remarks(cell)]
    parts += [*map(sentence, tested), *map(Line, asides(grid))]
    return Document(parts, headline=headline(grid), title="Which stack is good on which SKU")


def answer_document(grid: Grid, whole: bool) -> Document:
    """Returns the answer to --stack, which ends in a sentence for each cell."""
    pages = [f"report: {cell.evidence.entry.report}" for cell in grid.cells if cell.evidence]
    answers = [sentence(cell, whole) for cell in grid.cells]
    return Document([*map(Line, asides(grid)), *map(Line, pages), *answers])


def render_grid_json(grid: Grid, link: Callable[[Entry], str], whole: bool = True) -> str:
    def fields(cell: Cell) -> dict[str, Any]:
        shown = cell.evidence
        worst = shown.pair.worst if shown else None
        return {
            "sku": cell.sku,
            "stack": cell.stack,
            "driver": cell.driver,
            "outcome": cell.outcome.value,
            "exit_code": EXIT_CODES[cell.answer(whole)],
            "known_good": cell.is_known_good,
            "stale": bool(cell.stale),
            "stale_because": cell.stale,
            "partial": bool(cell.partial),
            "partial_because": cell.partial,
            "widened": bool(cell.widened),
            "baseline": shown and shown.pair.baseline,
            "date": shown and shown.started.isoformat(),
            "command": shown and shown.entry.record.kind,
            "reason": shown and shown.pair.reason,
            "worst": worst and vars(worst) | {"words": str(worst)},
            "report": shown and link(shown.entry),
            "notes": cell.notes,
        }

    return dump(
        "grid",
        {
            "made": grid.at.isoformat(),
            "results": grid.results,
            "cells": list(map(fields, grid.cells)),
            "retired": grid.retired,
            "left_out": grid.left_out,
        },
    )


def _newest_first(grid: Grid, ledger: Ledger) -> Iterator[tuple[Entry, PairResult | None]]:
    """Lists the records, the newest first, also those that speak for none of the stacks."""
    skus = set(grid.skus)
    for entry in reversed(ledger.entries):
        pairs = [pair for pair in entry.record.pairs if pair.outcome is not Standing.UNTESTED]
        if not pairs:
            yield entry, None
        yield from (
            (entry, pair)
            for pair in pairs
            if pair.sku in skus and grid.asked.has(pair.sku, pair.stack)
        )


def render_grid_html(grid: Grid, ledger: Ledger, in_history: int) -> str:
    """Renders the grid's page. The site's history has the newest `in_history` results."""
    return render_page(
        "grid.html",
        grid_document(grid),
        grid=grid,
        label=label,
        facts=facts,
        remarks=remarks,
        asides=asides(grid),
        known_good=KNOWN_GOOD,
        is_dense=len(grid.stacks) > _MOST_COLUMNS,
        link_to=link_to,
        failed_stacks={cell.stack for cell in grid.cells if cell.is_failure},
        recent=list(islice(_newest_first(grid, ledger), _MOST_LISTED)),
        history=HISTORY_PAGE,
        in_history=in_history,
        started=None,
    )


def render_notice(entry: Entry, cells: Sequence[Cell]) -> str:
    """Renders what stands above a report in the site: the way back, and what it cannot know.

    `cells` are those that open this report.
    """
    caveats = [
        (f"{cell.stack} on {cell.sku}: {label(cell)}", " ".join(remarks(cell)))
        for cell in cells
        if cell.stale or cell.partial
    ]
    in_cells = {(cell.sku, cell.family) for cell in cells}
    caveats += [
        (f"{pair.stack} on {pair.sku}: {pair.outcome}, partial", "")
        for pair in entry.record.pairs
        if pair.outcome.is_good and not pair.is_whole and (pair.sku, pair.stack) not in in_cells
    ]
    word = "Stale" if any(cell.stale for cell in cells) else "Partial"
    return _notice(word, tuple(caveats), entry.record.outcome in ("pass", "go"))


@cache
def _notice(word: str, caveats: tuple[tuple[str, str], ...], is_green: bool) -> str:
    return render_template("notice.html", word=word, caveats=caveats, is_green=is_green, home=INDEX)
