"""The bisect page."""

from datetime import UTC, datetime
from pathlib import Path

from perfgate.bisect import terminal as bisect
from perfgate.bisect.bisection import Bisection, Found, Mark
from perfgate.bisect.terminal import bisect_steps, render_bisect_json
from perfgate.report import plots
from perfgate.report.folder import write_report
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import (
    BISECT,
    REPORT,
)

TONES = {Found.FOUND: "regression", Found.RANGE: "inconclusive", Found.BROKEN: "broken"}
MARKS = {
    Mark.GOOD: ("pass", "✓"),
    Mark.BAD: ("regression", "✕"),
    Mark.UNSURE: ("inconclusive", "?"),
    Mark.SKIPPED: ("note", "–"),
}


def render_bisect_html(found: Bisection, at: datetime, made_by: Invocation) -> str:
    points = {point.stack: point for point in found.points}
    metrics = [point.metric for point in found.points if point.metric]
    # A stretch of releases that were not measured takes one row.
    rows: list[object] = []
    for name in found.asked.stacks[:: -1 if found.asked.fix else 1]:
        if name in points:
            rows.append(points[name])
        elif rows and isinstance(rows[-1], list):
            rows[-1].append(name)
        else:
            rows.append([name])
    return render_page(
        "bisect.html",
        found=found,
        words=bisect,
        tone=TONES.get(found.outcome, "note"),
        marks=MARKS,
        rows=rows,
        plotted=next(iter(metrics), None),
        axis=plots.ChangeAxis([metric for metric in metrics if metric.change is not None]),
        steps=bisect_steps(found, made_by),
        command=str(made_by),
        started=at,
    )


def publish_bisect(out: Path, found: Bisection, made_by: Invocation) -> Path:
    page = render_bisect_html(found, datetime.now(UTC), made_by)
    return write_report(out, {BISECT: render_bisect_json(found), REPORT: page})
