"""Works out the geometry of the plots that the template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfgate.model.baseline import QUANTILES, Baseline
from perfgate.model.pair import Pair
from perfgate.model.run import Measurement
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric

# Changes lie on an inverse-sinh axis: linear within a few percent, logarithmic beyond.
_LINEAR_WITHIN = 0.05
# A factor is true of a rate and of a time alike. Where ticks would crowd, the earlier one stays.
_TICK_FACTORS = (1.1, 2, 10, 100, 1.3)
_TICK_GAP = 15
MOST_PLOTS = 60
_PERCENTILE_TICKS = {0.01: "p1", 0.5: "p50", 0.9: "p90", 0.99: "p99", 0.999: "p99.9"}
WIDTH, HEIGHT = 300, 170
LEFT, RIGHT = 56, 274
TOP, BOTTOM = 10, 148
_LETTER = 7  # No digit of a label is wider.
Bar = tuple[int, int, int]  # Where a metric's tolerance, change and bound lie on an axis.


def _stretch(change: float) -> float:
    return math.asinh(math.log1p(max(change, -0.999)) / _LINEAR_WITHIN)


class ChangeAxis:
    """The axis of relative changes, which gives positions in percent of the plot's width."""

    def __init__(self, metrics: Sequence[Metric], changes: Sequence[float] = ()) -> None:
        values = [v for m in metrics for v in (m.change, m.bound, m.tolerance) if v is not None]
        values += changes
        self.is_used = bool(metrics)
        self._low = _stretch(max(min([-0.15, *values]), -0.95)) - 0.3
        self._high = _stretch(min(max([0.3, *values]), 99)) + 0.3

    def at(self, change: float | None, if_none: float = 0) -> float:
        if change is None:
            return if_none
        share = (_stretch(change) - self._low) / (self._high - self._low)
        return round(100 * min(max(share, 0), 1), 1)

    def bar(self, metric: Metric) -> Bar | None:
        if metric.change is None:
            return None
        tolerance, change = self.at(metric.tolerance or 0), self.at(metric.change)
        return round(tolerance), round(change), round(self.at(metric.bound, 100))

    @cached_property
    def ticks(self) -> list[tuple[float, str]]:
        ticks = [(self.at(0), "0")]
        for factor in _TICK_FACTORS:
            for x in (self.at(factor - 1), self.at(1 / factor - 1)):
                if 7 < x < 93 and all(abs(x - other) >= _TICK_GAP for other, _ in ticks):
                    ticks.append((x, f"{factor}×"))
        return sorted(ticks)


@dataclass(frozen=True)
class Plot:
    """A line chart, in the coordinates of its SVG."""

    title: str
    lines: dict[str, str]  # Each side's points.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    caption: str
    benchmark: str = ""

    @property
    def view_box(self) -> str:
        """The SVG's viewBox. It grows to the left where a label would be clipped."""
        longest = max((len(label) for _, label in self.y_ticks), default=0)
        more = max(_LETTER * longest + 5 - LEFT, 0)
        return f"{-more} 0 {WIDTH + more} {HEIGHT}"


def _x(quantile: float) -> float:
    first, last, here = (math.log(q / (1 - q)) for q in (QUANTILES[0], QUANTILES[-1], quantile))
    return round(LEFT + (RIGHT - LEFT) * (here - first) / (last - first), 1)


def _quantiles(side: Measurement | Baseline | None, benchmark: str) -> Sequence[float]:
    if isinstance(side, Baseline):
        return side.benchmarks[benchmark].quantiles if benchmark in side.benchmarks else ()
    for result in side.results if side else ():
        if result.benchmark.name == benchmark and "latency" in result.series:
            values = result.series["latency"].values
            # A percentile needs samples beyond it.
            known = [q for q in QUANTILES if q <= 0.5 or (1 - q) * len(values) >= 1]
            return list(np.quantile(values, known))
    return ()


def _median_time(side: Measurement | Baseline | None, benchmark: str, series: str) -> str | None:
    for result in side.results if isinstance(side, Measurement) else ():
        if result.benchmark.name == benchmark and series in result.series:
            return format_value(float(np.median(result.series[series].values)), "s")
    return None


def distribution(pair: Pair, benchmark: str) -> Plot | None:
    """Plots time by percentile, on a log and a logit axis so that the tail shows."""
    sides = {"baseline": pair.baseline, "candidate": pair.candidate}
    curves = {
        role: [math.log10(max(value, 1e-9)) for value in values]
        for role, side in sides.items()
        if (values := _quantiles(side, benchmark))
    }
    # One value a process says nothing of a distribution.
    if all(min(curve) == max(curve) for curve in curves.values()):
        return None
    low = min(min(curve) for curve in curves.values()) - 0.05
    high = max(max(curve) for curve in curves.values()) + 0.05

    def y(exponent: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (exponent - low) / (high - low), 1)

    results = pair.candidate.results if pair.candidate else ()
    unit = next((r.benchmark.unit for r in results if r.benchmark.name == benchmark), "s")
    # A long unit is said once, below the plot.
    suffix = unit if len(unit) > 3 else ""
    captions = [f"in {suffix}"] if suffix else []
    for series in ("queue_wait", "device_time"):
        before, after = (_median_time(side, benchmark, series) for side in sides.values())
        if after:
            times = f"{before} → {after}" if before else after
            captions.append(f"{series.replace('_', ' ')} {times}")
    return Plot(
        benchmark,
        {
            role: " ".join(
                f"{_x(q)},{y(value)}" for q, value in zip(QUANTILES, curve, strict=False)
            )
            for role, curve in curves.items()
        },
        [(_x(quantile), label) for quantile, label in _PERCENTILE_TICKS.items()],
        [
            (y(math.log10(tick)), format_value(tick, unit).removesuffix(suffix).strip())
            for tick in _round_times(low, high)
        ],
        "; ".join(captions),
        benchmark,
    )


def _round_times(low: float, high: float) -> list[float]:
    """Returns the finest round numbers between two exponents that do not crowd the axis."""
    ticks: list[float] = []
    for steps in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)):
        times = (
            step * 10.0**power
            for power in range(math.floor(low), math.ceil(high))
            for step in steps
        )
        ticks = [time for time in times if low <= math.log10(time) <= high]
        if len(ticks) <= 5:
            break
    return ticks
