"""Renders a history as an HTML page, with what changed and a chart of each metric."""

import os
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from perfgate.history import chart, words
from perfgate.history.chart import Chart, chart_of
from perfgate.history.model import WITH_CHANGED_CODE, History, Trend
from perfgate.history.report import history_document, render_history_json
from perfgate.report.addresses import view_of
from perfgate.report.folder import write_report
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation
from perfgate.scrubber.text import hide
from perfgate.store.reports import CANDIDATE, HISTORY, REPORT

# The page shows this much, and `--json` prints it all.
MOST_CHARTS = 240
MOST_EVENTS = 200
MOST_MOVES = 30
MOST_RUNS = 300
MOST_DOTS = 12_000
MOST_POINTS = 1_000_000  # More would make a history.json of over 50 MB.
_REACH = 12  # A click this far from a dot still opens it.
Link = Callable[[str], str | None]  # It gives the address of the run in a file.


def _charted(history: History, events: list[words.Event]) -> list[Trend]:
    """Returns the trends to chart: those that lead an event, then those of each SKU in turn."""
    devices: Counter[tuple[str | None, str, str | None]] = Counter()
    turns: Counter[str | None] = Counter()

    def repeats(trend: Trend) -> tuple[int, bool]:
        key = trend.target.sku, words.name(trend), trend.stack
        devices[key] += 1
        return devices[key], trend.severity == 0

    def turn(trend: Trend) -> int:
        turns[trend.target.sku] += 1
        return turns[trend.target.sku]

    leading = [move.trend for event in events for move in event.moves[:3]][: MOST_CHARTS // 2]
    rest = sorted(sorted(history.trends, key=repeats), key=turn)[:MOST_CHARTS]
    room = MOST_CHARTS - len(leading)
    rest = [trend for trend in rest if trend not in leading][:room]
    chosen = [*leading, *sorted(rest, key=lambda trend: (-trend.severity, words.place(trend)))]
    return list(dict.fromkeys(chosen))


def _dots(name: Callable[[int], str], address: Callable[[Trend, int], str], drawn: Chart) -> Markup:
    """Renders a chart's dots without a template, which would look for secrets in each number.

    Close dots overlap, so a click goes to a strip that each has to itself.
    """
    radius = 3.5 if len(drawn.dots) <= 30 else 2.5 if len(drawn.dots) <= 70 else 1.8
    has_secret = hide(drawn.trend.unit) != drawn.trend.unit
    bars = "".join(f"M{dot.x} {dot.ends[0]}V{dot.ends[1]}" for dot in drawn.dots if dot.ends)
    parts, width = [f'<path class="bars" d="{bars}"/>'], min(drawn.pitch, 2 * _REACH)
    for dot in drawn.dots:
        said = Markup.escape(hide(dot.words) if has_secret else dot.words)
        shapes = (
            f"<title>{name(dot.run)}: {said}</title>"
            f'<circle cx="{dot.x}" cy="{dot.y}" r="{radius}"/>'
            f'<rect x="{dot.x - width / 2:.2f}" y="{dot.y - _REACH:.0f}" width="{width:.2f}" '
            f'height="{2 * _REACH}"/>'
        )
        way = address(drawn.trend, dot.run)
        parts.append(f'<a href="{way}" tabindex="-1">{shapes}</a>' if way else f"<g>{shapes}</g>")
    return Markup("".join(parts))


def _addresses(out: Path) -> Link:
    """Gives the way from the page to a run's report, or to its file if it has none."""
    way_to = cache(lambda folder: os.path.relpath(folder.resolve(), out.resolve()))

    def address(file: str) -> str:
        path = Path(file)
        folder, name = way_to(path.parent), path.name
        if name == CANDIDATE and folder != "." and path.with_name(REPORT).is_file():
            name = REPORT
        elif (path / REPORT).is_file():
            name += f"/{REPORT}"
        return quote(os.fsencode(f"{folder}/{name}"))

    return address


class HistoryReport:
    """A history in words, worked out once for all that shows it."""

    def __init__(self, history: History, made_by: Invocation) -> None:
        self._history = history
        self._made_by = made_by
        self._events = words.events(history)
        self.document = history_document(history, self._events)

    def render_html(self, link: Link = lambda _: None, home: str | None = None) -> str:
        history, events = self._history, self._events

        @cache
        def name(run: int) -> str:
            return Markup.escape(hide(words.run_in_words(history, run)))

        @cache
        def page(run: int) -> str:
            return Markup.escape(hide(link(history.runs[run].file) or ""))

        def address(trend: Trend | None, run: int) -> str:
            """Returns the way to a run, and within its report to the trend's own part."""
            sheet = trend and trend.sheets.get(run)
            if not sheet or not page(run).endswith(".html"):
                return page(run)
            stack = None if (sheet.stack or "").endswith(WITH_CHANGED_CODE) else sheet.stack
            return page(run) + view(sku=sheet.target.sku, stack=stack, node=sheet.target.node)

        view = cache(lambda **filters: Markup.escape(view_of(**filters)))
        trends = _charted(history, events)
        numbers = {trend: number for number, trend in enumerate(trends, start=1)}
        most_dots = MOST_DOTS // max(len(trends), 1)
        return render_page(
            "history.html",
            self.document,
            str(self._made_by),
            history=history,
            trend_words=words,
            events=events[:MOST_EVENTS],
            more_events=len(events[MOST_EVENTS:]),
            standing=[event for event in events if event.stands],
            most_moves=MOST_MOVES,
            charts=[chart_of(history, trend, most_dots) for trend in trends],
            chart_number=numbers.get,
            move_of=words.Move,
            frame=chart,
            dots=partial(_dots, name, address),
            address=address,
            listed=range(len(history.runs))[: -MOST_RUNS - 1 : -1],
            home=home,
            started=None,
        )

    def publish(self, out: Path) -> Path:
        page = self.render_html(_addresses(out))
        json = render_history_json(self._history, MOST_POINTS)
        return write_report(out, {HISTORY: json, REPORT: page})
