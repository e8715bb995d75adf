"""Works out where each metric's level changed along each line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from perfgate.history import causes
from perfgate.history.changes import Fit, Leads, fit_changes, flat_fits
from perfgate.history.lines import Line, Point, lines_of, runner_columns
from perfgate.history.model import MIN_RUNS, Change, DriverChange, Trend
from perfgate.judge.error_rates import lead_alpha, order_alpha, trend_alpha
from perfgate.ledger.encoding import Column
from perfgate.model.benchmark import matches
from perfgate.model.metrics import kind_of, scale_of
from perfgate.model.policy import Policy
from perfgate.model.run import Floats, Ints
from perfgate.model.scale import Scale
from perfgate.stats.peers import two_groups
from perfgate.stats.segments import worse_at_end

_MOST_NAMES = 10
_Key = tuple[str, str, str]  # These are a benchmark, a metric and a unit.


@dataclass(frozen=True, eq=False)
class _Metric:
    """One metric along one line."""

    line: "_Table"
    column: Column  # It is the newest run's.
    tolerance: float
    places: Ints  # These of the line's points have the metric.
    values: Floats  # The rows are the levels and the ends of their intervals.

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.column.metric)

    @cached_property
    def scaled(self) -> Floats:
        """Returns the levels on the scale of the statistics, where more is worse."""
        return self.column.sign * self.scale.of_levels(self.values[0], 1e-30)

    @cached_property
    def smallest(self) -> float:
        """Returns the smallest step that counts, on that scale."""
        return self.scale.of_change(self.tolerance) / 2

    def fit(self, alpha: float, by_order: float, leads: Leads | None = None) -> Fit:
        runners = self.line.runners(self.places)
        return fit_changes(self.scaled, self.smallest, alpha, runners, leads, by_order)


class _Table:
    """One line, with what all of its metrics have in common."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.points = line.points
        self.runs = np.array([point.run for point in line.points])
        self.sheets = {point.run: point.sheet for point in line.points}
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
            indexes = np.array(places)
            table = np.array([self.points[n].sheet.values for n in places]).T.copy()
            for column, values in zip(self.points[places[0]].sheet.columns, table, strict=True):
                parts[_key(column)].append((indexes, values, column))
        for (benchmark, metric, _), found in parts.items():
            if globs and not matches(benchmark, *globs):
                continue
            column = max(found, key=lambda part: part[0][-1])[2]
            tolerance = column.tolerance
            if policy and not kind_of(metric).stays_equal:
                tolerance = (
                    policy.of(self.line.target.sku).rules_for(benchmark).tolerance_of(metric)
                )
            indexes, values, _ = found[0]
            if len(found) > 1 or not np.isfinite(values[0]).all():
                indexes = np.concatenate([part[0] for part in found])
                values = np.concatenate([part[1] for part in found], axis=1)
                order = indexes.argsort()
                order = order[np.isfinite(values[0, order])]
                indexes, values = indexes[order], values[:, order]
            if len(indexes):
                yield _Metric(self, column, tolerance, indexes, values)

    def runners(self, places: Ints) -> Floats | None:
        if (key := places.tobytes()) not in self._runners:
            self._runners[key] = runner_columns([self.points[n] for n in places.tolist()])
        return self._runners[key]

    def what_changed(self, first: int, second: int, column: Column) -> tuple[tuple[str, ...], str]:
        """Returns the facts that differ between two of its points, as a list and in words."""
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
    return next(column for column in point.sheet.columns if column.benchmark == like.benchmark)


def trends(points: Sequence[Point], globs: Sequence[str], policy: Policy | None) -> list[Trend]:
    """Returns one trend for each metric of each line, the worst first."""
    lines = [list(_Table(line).metrics(globs, policy)) for line in lines_of(points)]
    false_alarm, total = (policy or Policy()).false_alarm, sum(map(len, lines))

    def alpha(metric: _Metric) -> float:
        return trend_alpha(false_alarm, total, len(metric.places))

    fits: dict[_Metric, Fit] = {}
    for metrics in lines:
        flat = _flat_fits(metrics)
        fits |= {m: flat.get(m) or m.fit(alpha(m), false_alarm) for m in metrics}
    by_order = false_alarm
    if any(fit.order_p > order_alpha(false_alarm, total) for fit in fits.values()):
        unchanged = [m for m, fit in fits.items() if not fit.steps and fit.slope is None]
        by_order = order_alpha(false_alarm, _erratic(unchanged, false_alarm))
        fits |= {m: m.fit(alpha(m), by_order) for m, fit in fits.items() if fit.order_p > by_order}
    found = []
    for metrics in lines:
        proven: dict[str, dict[int, float]] = defaultdict(dict)
        for metric in metrics:
            for at, size in fits[metric].steps.items():
                proven[metric.column.benchmark][int(metric.places[at])] = size
        for metric in metrics:
            fit, known = fits[metric], proven[metric.column.benchmark]
            steps = {int(metric.places.searchsorted(place)): size for place, size in known.items()}
            if steps.keys() - fit.steps.keys():
                fit = metric.fit(alpha(metric), by_order, Leads(steps, lead_alpha(false_alarm)))
            found.append(_trend(metric, fit, alpha(metric)))
    return sorted(found, key=lambda trend: -trend.severity)


def _erratic(metrics: Sequence[_Metric], alpha: float) -> int:
    """Counts the metrics with two speeds or a wild run, in which chance could make a step."""
    alike: dict[int, list[_Metric]] = defaultdict(list)
    for metric in metrics:
        if len(metric.places) >= MIN_RUNS:
            alike[len(metric.places)].append(metric)
    found = 0
    for group in alike.values():
        speeds = two_groups(np.array([metric.scaled for metric in group]).T)
        is_apart = speeds.higher - speeds.lower >= [metric.smallest for metric in group]
        found += int((is_apart & (speeds.p_value <= alpha)).sum())
    return found


def _flat_fits(metrics: Sequence[_Metric]) -> dict[_Metric, Fit | None]:
    """Looks at all metrics of one length in one call, unless their runners may differ in speed."""
    alike: dict[int, list[_Metric]] = defaultdict(list)
    for metric in metrics:
        if metric.line.runners(metric.places) is None:
            alike[len(metric.places)].append(metric)
    found: dict[_Metric, Fit | None] = {}
    for group in alike.values():
        table, smallest = np.array([m.scaled for m in group]), np.array([m.smallest for m in group])
        found.update(zip(group, flat_fits(table, smallest), strict=True))
    return found


def _trend(metric: _Metric, fit: Fit, alpha: float) -> Trend:
    column, table, scale = metric.column, metric.line, metric.scale
    runs, places = table.runs[metric.places], metric.places
    columns = table.runners(places)
    runners = None if columns is None else columns.astype(int) @ np.arange(1, columns.shape[1] + 1)

    def change(at: int, step: float, after: float, undone: int | None = None) -> Change:
        # Where hosts take turns, the run to compare with is the same host's last one.
        earlier = [] if runners is None else np.flatnonzero(runners[:at] == runners[at]).tolist()
        last = earlier[-1] if earlier else at - 1
        stack, cause = table.what_changed(int(places[last]), int(places[at]), column)
        return Change(
            run=int(runs[at]),
            size=scale.to_change(step),
            stack=stack,
            cause=cause,
            before=scale.to_level(column.sign * (after - step)),
            after=scale.to_level(column.sign * after),
            undone=undone,
        )

    starts, totals, changes = list(fit.steps), [0, *accumulate(fit.steps.values())], []
    for number, (at, step) in enumerate(fit.steps.items()):
        # It is undone once the level is back, give or take noise.
        back = totals[number] + max(metric.smallest, step / 5)
        later = (n for n in range(number + 1, len(starts)) if step > 0 and totals[n + 1] < back)
        undone = next((int(runs[starts[n]]) for n in later), None)
        changes.append(change(at, step, float(fit.values[at]), undone))
    newest, levels = None, metric.scaled
    if levels[-1] - fit.values[-1] > metric.smallest and (
        worse := worse_at_end(levels - fit.values, metric.smallest, alpha)
    ):
        last, size = worse
        newest = change(len(runs) - last, size, float(np.median(levels[-last:])))
    return Trend(
        target=table.line.target,
        benchmark=column.benchmark,
        metric=column.metric,
        unit=column.unit,
        is_absolute=not scale.is_relative,
        tolerance=metric.tolerance,
        runs=runs,
        values=metric.values[0],
        fitted=scale.to_levels(column.sign * fit.values),
        changes=tuple(changes),
        drift=None if fit.slope is None else scale.to_change(fit.slope),
        stack=table.line.stack,
        sign=column.sign,
        newest=newest,
        intervals=metric.values[1:],
        driver_changes=table.driver_changes,
        hosts=table.hosts,
        stacks=table.stacks,
        runners=runners,
        sheets=table.sheets,
    )
