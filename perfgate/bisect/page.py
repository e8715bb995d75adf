"""Renders a bisect's page, and writes its report folder."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from perfgate.bisect import terminal
from perfgate.bisect.bisection import Bisection, BisectOutcome, Mark, Point
from perfgate.bisect.terminal import bisect_steps, in_time_order, render_bisect_json
from perfgate.report import plots
from perfgate.report.folder import Files, Keep, write_report
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import (
    BISECT,
    REPORT,
)

TONES = {
    BisectOutcome.FOUND: "regression",
    BisectOutcome.RANGE: "inconclusive",
    BisectOutcome.BROKEN: "broken",
}
MARKS = {
    Mark.GOOD: ("pass", "✓"),
    Mark.BAD: ("regression", "✕"),
    Mark.UNSURE: ("inconclusive", "?"),
    Mark.SKIPPED: ("note", "–"),
}


def _rows(found: Bisection) -> list[Point | list[str]]:
    """A row for each release that was tried, and one for each stretch of those that were not."""
    points = {point.stack: point for point in found.points}
    rows: list[Point | list[str]] = []
    for name in in_time_order(found, found.asked.stacks):
        if name in points:
            rows.append(points[name])
        elif rows and isinstance(rows[-1], list):
            rows[-1].append(name)
        else:
            rows.append([name])
    return rows


def render_bisect_html(
    found: Bisection, at: datetime, made_by: Invocation, has_pair: bool = True
) -> str:
    metrics = [point.metric for point in found.points if point.metric]
    return render_page(
        "bisect.html",
        found=found,
        has_pair=has_pair,
        words=terminal,
        colour=TONES.get(found.outcome, "note"),
        marks=MARKS,
        rows=_rows(found),
        releases=in_time_order(found, found.asked.stacks),
        plotted=next(iter(metrics), None),
        axis=plots.ChangeAxis([metric for metric in metrics if metric.change is not None]),
        steps=bisect_steps(found, made_by),
        command=str(made_by),
        started=at,
    )


def publish_bisect(
    out: Path, found: Bisection, made_by: Invocation, keep: Keep | None = None
) -> Path:
    page = partial(render_bisect_html, found, datetime.now(UTC), made_by)

    def keep_without_pair(files: Files) -> None:
        """The kept page has no folder of the pair beside it to link to."""
        if keep:
            keep({**files, REPORT: page(has_pair=False)})

    files = {BISECT: render_bisect_json(found), REPORT: page()}
    return write_report(out, files, keep=keep_without_pair)
