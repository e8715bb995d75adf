"""Works out the geometry of one trend's chart, in the coordinates of its SVG."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfgate.history import words
from perfgate.history.model import DriverChange, History, Trend
from perfgate.model.run import Floats
from perfgate.model.units import format_value

WIDTH, HEIGHT = 360, 190
TOP, BOTTOM, RIGHT = 22, 166, 352
_LETTER = 7.2  # No digit or usual letter of a label is wider.
_LONGEST_LABEL = 16
_MOST_MARKS = 12
MOST_DOTS = 150  # With more, a dot would have less than a pixel and a half to be clicked on.
_MOST_GAPS = 3
_GAP_SHARE = 0.06  # A gap takes this share of the dots' width.
_LOG_FROM = 20  # Levels that span this factor get a logarithmic axis.


@dataclass(frozen=True)
class Dot:
    """One run's level, with the ends of its interval if it has one."""

    run: int
    x: float
    y: float
    ends: tuple[float, float] | None
    words: str


@dataclass(frozen=True)
class Mark:
    """A change of the driver. It has a label where there is room for one."""

    x: float
    words: str
    label: str = ""
    anchor: str = "start"


@dataclass(frozen=True)
class Gap:
    """A long time without a run."""

    x: float
    width: float
    words: str


@dataclass(frozen=True)
class Chart:
    """All that is drawn for one trend."""

    trend: Trend
    left: float
    dots: list[Dot]
    pitch: float  # Each dot has this much of the width to itself.
    gaps: list[Gap]  # These are the newest.
    earlier_gaps: int
    fitted: list[str]  # These are the points of each host's line.
    marks: list[Mark]
    driver_changes: list[DriverChange]
    x_ticks: list[tuple[float, str, str]]  # Each has its place, its label and the label's anchor.
    y_ticks: list[tuple[float, str]]
    unit: str  # It is set if the unit is too long for the labels.


class _Axis:
    """The vertical axis. It spans two tolerances or more, so that noise looks like no change."""

    def __init__(self, trend: Trend, levels: Floats, ends: Floats) -> None:
        low, high = float(levels.min()), float(levels.max())
        self._is_log = not trend.is_absolute and 0 < _LOG_FROM * low < high
        least = 2 * trend.tolerance * (1 if trend.is_absolute else abs(high) or 1)
        # An interval that is far wider than all levels is cut off at the edge.
        reach = max(high - low, least) / 2
        known = ends[np.isfinite(ends)]
        if not self._is_log:
            low, high = (
                max(float(known.min(initial=low)), low - reach),
                min(float(known.max(initial=high)), high + reach),
            )
        spare = max(least - (high - low), 0) / 2
        self.low = low - spare if trend.is_absolute or low < 0 else max(low - spare, 0)
        self.high = high + spare
        self._span = self._scaled(np.array([self.low, self.high])).tolist()
        self._unit = trend.unit

    def _scaled(self, levels: Floats) -> Floats:
        return np.log(np.maximum(levels, self.low / 2)) if self._is_log else levels

    def at(self, levels: Floats) -> list[float]:
        low, high = self._span
        shares = np.clip(0.05 + 0.9 * (self._scaled(levels) - low) / (high - low), 0, 1)
        places: list[float] = (BOTTOM - (BOTTOM - TOP) * shares).round(1).tolist()
        return places

    def ticks(self) -> list[float]:
        """Returns two to seven round numbers."""
        if self._is_log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            ticks = [
                m * 10.0**power
                for power in powers
                for m in ((1, 2, 5) if len(powers) < 5 else (1,))
            ]
            ticks = [tick for tick in ticks if self.low <= tick <= self.high]
            return ticks[:: math.ceil(len(ticks) / 5)]
        size = max(abs(self.low), abs(self.high))
        is_binary = self._unit in ("B", "B/cycle") and size >= 1024
        base = 1024 ** min(int(math.log(size, 1024)), 3) if is_binary else 1
        rough = (self.high - self.low) / base / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = base * next(m * power for m in (1, 2, 5, 10) if m * power >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [n * step for n in range(first, last + 1)]


def chart_of(history: History, trend: Trend, most_dots: int) -> Chart:
    values, fitted, runs = trend.values, trend.fitted, trend.runs.tolist()
    steps = [bisect_left(runs, change.run) for change in trend.changes]
    pauses = history.gaps(trend)
    gaps = [bisect_left(runs, run) for run in pauses][-_MOST_GAPS:]
    shown = _thinned(np.abs(values - fitted), [*steps, *gaps], min(most_dots, MOST_DOTS))
    ends = (
        np.full((2, len(shown)), np.nan) if trend.intervals is None else trend.intervals[:, shown]
    )
    axis = _Axis(trend, np.concatenate([values[shown], fitted[shown]]), ends)
    labels, unit = _labels(axis.ticks(), trend.unit)
    left = round(8 + _LETTER * max(map(len, labels.values()), default=0))

    skipped = _GAP_SHARE * len(shown)
    pitch = (RIGHT - left - 12) / (len(shown) + skipped * len(gaps))

    def x(place: float) -> float:
        """Returns the middle of a run's dot, or for half a run less the edge before it."""
        at = math.ceil(place)
        slots = bisect_left(shown, at) + skipped * bisect_right(gaps, at) + place - at + 0.5
        return round(left + 6 + pitch * slots, 2)

    dots = []
    for at, y, low, high, bounds in zip(
        shown, axis.at(values[shown]), *map(axis.at, ends), ends.T.tolist(), strict=True
    ):
        said = format_value(float(values[at]), trend.unit)
        if has_interval := all(map(math.isfinite, bounds)):
            said += f" ({' to '.join(format_value(end, trend.unit) for end in bounds)})"
        dots.append(Dot(runs[at], x(at), y, (low, high) if has_interval else None, said))
    lines: dict[int, list[str]] = defaultdict(list)
    last: dict[int, tuple[int, float]] = {}
    for at, y in zip(shown, axis.at(fitted[shown]), strict=True):
        runner = 0 if trend.runners is None else int(trend.runners[at])
        before, height = last.get(runner, (at, y))
        if step := next((start for start in steps if before < start <= at), None):
            lines[runner] += [f"{x(step - 0.5)},{height}", f"{x(step - 0.5)},{y}"]
        lines[runner].append(f"{x(at)},{y}")
        last[runner] = at, y

    drivers = [change for change in trend.driver_changes if runs[0] < change.run <= runs[-1]]
    marked = drivers
    if len(drivers) > _MOST_MARKS:
        marked = [change for change in drivers if bisect_left(runs, change.run) in steps][
            -_MOST_MARKS:
        ]
    return Chart(
        trend=trend,
        left=left,
        dots=dots,
        pitch=pitch,
        gaps=[
            Gap(
                round(x(at - 0.5) - skipped * pitch, 1),
                round(skipped * pitch, 1),
                words.gap(history, pauses[runs[at]], runs[at]),
            )
            for at in gaps
        ],
        earlier_gaps=len(pauses) - len(gaps),
        fitted=[" ".join(points) for points in lines.values()],
        marks=_marks([(x(bisect_left(runs, change.run) - 0.5), change) for change in marked]),
        driver_changes=drivers,
        x_ticks=_dates(history, [dot.run for dot in dots], left, dots[(len(dots) - 1) // 2].x),
        y_ticks=list(zip(axis.at(np.array(list(labels))), labels.values(), strict=True)),
        unit=unit,
    )


def _thinned(residuals: Floats, breaks: list[int], most: int) -> list[int]:
    """Returns the runs to draw: the ends, those around breaks, an even choice, and outliers."""
    runs = len(residuals)
    if runs <= most:
        return list(range(runs))
    edges = np.linspace(0, runs, most // 2 + 1).astype(int).tolist()
    wildest = {first + int(residuals[first:end].argmax()) for first, end in pairwise(edges)}
    return sorted({*edges[:-1], *wildest, *breaks, *(at - 1 for at in breaks), runs - 1})


def _labels(ticks: list[float], unit: str) -> tuple[dict[float, str], str]:
    """Returns each tick's label, and the unit if the labels lack it.

    No two labels read the same.
    """
    labels = {tick: format_value(tick, unit) for tick in ticks}
    if len(set(labels.values())) == len(ticks) and all(
        len(label) <= _LONGEST_LABEL for label in labels.values()
    ):
        return labels, ""
    return {tick: f"{tick:z.6g}" for tick in ticks}, unit


def _marks(changes: list[tuple[float, DriverChange]]) -> list[Mark]:
    """Labels the newest mark first, and then each that has room before the last label."""
    marks, free_until = [], float(WIDTH)
    for x, change in reversed(changes):
        width, said = _LETTER * 1.1 * len(change.label), "; ".join(change.clauses)
        if x + width <= free_until:
            marks.append(Mark(x, said, change.label))
            free_until = x - 6
        elif width <= x and not marks:
            marks.append(Mark(x, said, change.label, "end"))
            free_until = x - width - 6
        else:
            marks.append(Mark(x, said))
            free_until = min(free_until, x)
    return marks


def _dates(
    history: History, runs: list[int], left: float, middle: float
) -> list[tuple[float, str, str]]:
    """Labels the first, middle and last run, in the coarsest way that tells them apart."""
    chosen = {runs[-1]: (RIGHT, "end"), runs[0]: (left, "start")}
    if len(runs) > 2:
        chosen[runs[(len(runs) - 1) // 2]] = (middle, "middle")
    labels = [f"run {run + 1:,}" for run in chosen]
    times = [time for run in chosen if (time := history.date_of(run))]
    is_in_order = history.order == "date" or all(history.runs[run].committed for run in chosen)
    if len(times) == len(chosen) and is_in_order:
        for spell in (words.day, "{0.day} {0:%b %H:%M}".format, "{:%H:%M:%S}".format):
            if len(set(spelt := [spell(time) for time in times])) == len(times):
                labels = spelt
                break
    ticks = [(x, label, anchor) for (x, anchor), label in zip(chosen.values(), labels, strict=True)]
    needed = _LETTER * 1.5 * max(map(len, labels))
    return ticks if min(middle - left, RIGHT - middle) >= needed else ticks[:2]
