"""Works out where each metric's level changed along each line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfgate.history import causes
from perfgate.history.changes import Fit, Leads, fit_changes
from perfgate.history.lines import Line, Point, lines_of, runner_columns
from perfgate.history.model import Change, DriverChange, Trend
from perfgate.judge.error_rates import lead_alpha, trend_alpha
from perfgate.model.benchmark import matches
from perfgate.model.metrics import scale_of
from perfgate.model.policy import Policy
from perfgate.model.record import Column
from perfgate.model.run import Floats, Ints

_MOST_NAMES = 10
_Key = tuple[str, str, str]  # These are a benchmark, a metric and a unit.


@dataclass(frozen=True)
class _Metric:
    """One metric along one line."""

    line: "_Table"
    column: Column  # It is the newest run's.
    tolerance: float
    places: Ints  # These of the line's points have the metric.
    values: Floats  # The rows are the levels and the ends of their intervals.

    def fit(self, alpha: float, leads: Leads | None = None) -> Fit:
        scale = scale_of(self.column.metric)
        scaled = self.column.sign * scale.of_levels(self.values[0], floor=1e-30)
        smallest = scale.of_change(self.tolerance) / 2
        return fit_changes(scaled, smallest, alpha, self.line.runners(self.places), leads)


class _Table:
    """One line, with what all of its metrics have in common."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.points = line.points
        self.runs = np.array([point.run for point in line.points])
        self.hosts = _newest(point.host for point in line.points)
        self.stacks = _newest(point.sheet.stack for point in line.points)
        self._visits = Counter(point.host for point in line.points)
        self._runners: dict[bytes, Floats | None] = {}
        self._causes: dict[tuple[int, int, str], tuple[tuple[str, ...], str]] = {}
        found = (causes.driver_change(*pair) for pair in pairwise(line.points))
        self.driver_changes: tuple[DriverChange, ...] = tuple(filter(None, found))

    def metrics(self, globs: Sequence[str], policy: Policy | None) -> Iterator[_Metric]:
        # Most sheets share their columns, and are stacked in one call.
        alike: dict[int, list[int]] = defaultdict(list)
        for place, point in enumerate(self.points):
            alike[id(point.sheet.columns)].append(place)
        parts: dict[_Key, list[tuple[Ints, Floats, Column]]] = defaultdict(list)
        for places in alike.values():
            table, own = np.stack([self.points[n].sheet.values for n in places]).T, np.array(places)
            for column, values in zip(self.points[places[0]].sheet.columns, table, strict=True):
                parts[_key(column)].append((own, values, column))
        for (benchmark, metric, _), found in parts.items():
            if globs and not matches(benchmark, *globs):
                continue
            column = max(found, key=lambda part: part[0][-1])[2]
            tolerance = column.tolerance
            if policy:
                tolerance = (
                    policy.of(self.line.target.sku).rules_for(benchmark).tolerance_of(metric)
                )
            own = np.concatenate([part[0] for part in found])
            values = np.concatenate([part[1] for part in found], axis=1)
            order = own.argsort()
            order = order[np.isfinite(values[0, order])]
            if len(order):
                yield _Metric(self, column, tolerance, own[order], values[:, order])

    def runners(self, places: Ints) -> Floats | None:
        if (key := places.tobytes()) not in self._runners:
            self._runners[key] = runner_columns([self.points[n] for n in places.tolist()])
        return self._runners[key]

    def what_changed(self, first: int, second: int, column: Column) -> tuple[tuple[str, ...], str]:
        """The facts that differ between two of its points, as a list and in words."""
        if (key := (first, second, column.benchmark)) not in self._causes:
            before, after = self.points[first], self.points[second]
            columns = _column_of(before, column), _column_of(after, column)
            moved_host = max(self._visits[before.host], self._visits[after.host]) > 2
            words = causes.cause(before, after, columns, moved_host)
            self._causes[key] = causes.differences(before, after, columns), words
        return self._causes[key]


def _newest(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))[-_MOST_NAMES:]


def _key(column: Column) -> _Key:
    return column.benchmark, column.metric, column.unit


def _column_of(point: Point, like: Column) -> Column:
    return next(one for one in point.sheet.columns if one.benchmark == like.benchmark)


def trends(points: Sequence[Point], globs: Sequence[str], policy: Policy | None) -> list[Trend]:
    """One trend for each metric of each line, the worst first."""
    benchmarks: dict[tuple[int, str], list[_Metric]] = defaultdict(list)
    for number, line in enumerate(lines_of(points)):
        for metric in _Table(line).metrics(globs, policy):
            benchmarks[number, metric.column.benchmark].append(metric)
    false_alarm, total = (policy or Policy()).false_alarm, sum(map(len, benchmarks.values()))
    found = []
    for metrics in benchmarks.values():
        alphas = [trend_alpha(false_alarm, total, len(one.places)) for one in metrics]
        fits = [one.fit(alpha) for one, alpha in zip(metrics, alphas, strict=True)]
        proven = {
            int(one.places[at]): size
            for one, fit in zip(metrics, fits, strict=True)
            for at, size in fit.steps.items()
        }
        for one, alpha, fit in zip(metrics, alphas, fits, strict=True):
            places = one.places.searchsorted(list(proven)).tolist() if proven else []
            steps = dict(zip(places, proven.values(), strict=True))
            if steps.keys() - fit.steps.keys():
                fit = one.fit(alpha, Leads(steps, lead_alpha(false_alarm)))
            found.append(_trend(one, fit))
    return sorted(found, key=lambda trend: -trend.severity)


def _trend(metric: _Metric, fit: Fit) -> Trend:
    column, table, scale = metric.column, metric.line, scale_of(metric.column.metric)
    runs, places = table.runs[metric.places].tolist(), metric.places
    smallest, changes = scale.of_change(metric.tolerance) / 2, []
    starts, totals = list(fit.steps), np.cumsum([0, *fit.steps.values()])
    for number, (at, step) in enumerate(fit.steps.items()):
        stack, cause = table.what_changed(int(places[at - 1]), int(places[at]), column)
        # It is undone once the level is back, give or take noise.
        is_back = totals[number + 2 :] - totals[number] < max(smallest, step / 5)
        undone = starts[number + 1 + int(is_back.argmax())] if step > 0 and is_back.any() else None
        changes.append(
            Change(
                run=runs[at],
                size=scale.to_change(step),
                stack=stack,
                cause=cause,
                before=scale.to_level(column.sign * (fit.values[at] - step)),
                after=scale.to_level(column.sign * fit.values[at]),
                undone=None if undone is None else runs[undone],
            )
        )
    return Trend(
        target=table.line.target,
        benchmark=column.benchmark,
        metric=column.metric,
        unit=column.unit,
        is_absolute=not scale.is_relative,
        tolerance=metric.tolerance,
        runs=tuple(runs),
        values=tuple(metric.values[0].tolist()),
        fitted=tuple(scale.to_levels(column.sign * fit.values).tolist()),
        changes=tuple(changes),
        drift=None if fit.slope is None else scale.to_change(fit.slope),
        stack=table.line.stack,
        sign=column.sign,
        intervals=metric.values[1:],
        driver_changes=table.driver_changes,
        hosts=table.hosts,
        stacks=table.stacks,
    )
