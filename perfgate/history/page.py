"""Renders a history as an HTML page, with a plot of each metric."""

from pathlib import Path

from perfgate.history import terminal as words
from perfgate.history.model import History, Trend
from perfgate.history.terminal import render_history_json
from perfgate.model.units import format_value
from perfgate.report import plots
from perfgate.report.folder import write_report
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation
from perfgate.report.plots import BOTTOM, LEFT, RIGHT, TOP, Plot
from perfgate.store.reports import REPORT

MOST_PLOTS = 120


def _plot(history: History, trend: Trend) -> Plot:
    low, high = min(*trend.values, *trend.fitted), max(*trend.values, *trend.fitted)
    # The plot spans at least two tolerances, so that noise does not look like a change.
    least = 2 * trend.tolerance * (1 if trend.is_absolute else high)
    margin = max(0.08 * (high - low), (least - (high - low)) / 2, 1e-30)
    last = max(len(history.runs) - 1, 1)

    def x(run: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * run / last, 1)

    def y(value: float) -> float:
        return round(
            BOTTOM - (BOTTOM - TOP) * (value - low + margin) / (high - low + 2 * margin), 1
        )

    def label(run: int) -> str:
        started = history.runs[run].started
        return f"{started:%m-%d}" if started else f"run {run + 1}"

    lines = {
        role: " ".join(f"{x(run)},{y(value)}" for run, value in zip(trend.runs, own, strict=True))
        for role, own in (("candidate", trend.values), ("baseline", trend.fitted))
    }
    ticks = {low, (low + high) / 2, high} if margin < (high - low) else {(low + high) / 2}
    return Plot(
        words.title(trend),
        lines,
        [
            (x(run), label(run))
            for run in sorted({0, len(history.runs) // 2, len(history.runs) - 1})
        ],
        [(y(tick), format_value(tick, trend.unit)) for tick in sorted(ticks)],
        "; ".join(text.partition(": ")[0] for _, text in words.events(history, trend)),
    )


def render_history_html(history: History, made_by: Invocation) -> str:
    events = [(trend, *event) for trend in history.trends for event in words.events(history, trend)]
    return render_page(
        "history.html",
        history=history,
        words=words,
        events=events,
        is_worse=any(worse for _, worse, _ in events),
        curves=[_plot(history, trend) for trend in history.trends[:MOST_PLOTS]],
        plots=plots,
        command=str(made_by),
        started=None,
    )


def publish_history(out: Path, history: History, made_by: Invocation) -> Path:
    page = render_history_html(history, made_by)
    return write_report(out, {"history.json": render_history_json(history), REPORT: page})
