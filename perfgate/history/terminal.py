"""Renders a history as lines for a terminal, and as JSON for programs."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import PurePath

from rich.console import RenderableType

from perfgate.history.model import MIN_RUNS, History, Trend
from perfgate.model.metrics import scale_of
from perfgate.model.units import count
from perfgate.report.json import dump
from perfgate.report.terminal import plain
from perfgate.store.reports import CANDIDATE

MOST_LINES = 40


def run_name(history: History, number: int) -> str:
    path = PurePath(history.runs[number].file)
    return path.parent.name if path.name == CANDIDATE else path.name


def title(trend: Trend) -> str:
    return " ".join(
        filter(None, [str(trend.target), trend.benchmark, trend.metric.replace("_", " ")])
    )


def events(history: History, trend: Trend) -> Iterator[tuple[bool, str]]:
    """A sentence on each step and drift, after whether it is for the worse."""

    def size(value: float) -> str:
        return scale_of(trend.metric).format_change(value, trend.unit)

    for change in trend.changes:
        stack = "; ".join(change.stack) or "nothing that the runs record changed there"
        yield change.size > 0, f"{size(change.size)} at {run_name(history, change.run)}: {stack}"
    if trend.drift is not None:
        yield trend.drift > 0, f"drifts by {size(trend.drift)} over {count(len(trend.runs), 'run')}"


def headline(history: History) -> str:
    over = f"{count(len(history.trends), 'metric')} over {count(len(history.runs), 'run')}"
    if max(len(trend.runs) for trend in history.trends) < MIN_RUNS:
        return f"{over}; it takes {MIN_RUNS} runs of a metric to find a change"
    steps = [change.size for trend in history.trends for change in trend.changes]
    drifts = sum((trend.drift or 0) > 0 for trend in history.trends)
    worse = sum(size > 0 for size in steps)
    return (
        f"{count(worse, 'step')} for the worse, {len(steps) - worse} for the better and "
        f"{count(drifts, 'slow drift')} for the worse, in {over}"
    )


def render_history(history: History) -> Iterator[RenderableType]:
    lines = [
        plain("worse  " if worse else "better ", "bold red" if worse else "blue")
        + plain(f"{title(trend)}: {text}")
        for trend in history.trends
        for worse, text in events(history, trend)
    ]
    yield from lines[:MOST_LINES]
    if len(lines) > MOST_LINES:
        yield plain(f"and {len(lines) - MOST_LINES} more; the report has all", "dim")
    for why in history.left_out[:10]:
        yield plain(f"left out: {why}", "dim")


def render_history_json(history: History) -> str:
    return dump("history", asdict(history))
