"""The one table of the kinds of metric. Other code asks a kind for its traits, never its name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from perfgate.model.scale import LINEAR, LOG, Scale

if TYPE_CHECKING:
    from perfgate.model.benchmark import Benchmark

RATED = ("median", "p99", "throughput")
# A number that must stay equal has one series, and a one-sided metric for each way to move.
EQUAL, EQUAL_SERIES = ("rise", "fall"), "value"
# A command's peak memory has this series too, since older baselines hold it in place of the sum.
LARGEST_PROCESS = "largest_process"
TIME_SERIES = ("latency", "throughput", "queue_wait", "device_time")


@dataclass(frozen=True)
class Estimator:
    """How samples become one value: by a quantile or, without one, by their mean."""

    quantile: float = 0.0

    @property
    def is_tail(self) -> bool:
        return self.quantile > 0.5

    @property
    def share_beyond(self) -> float:
        return round(1 - self.quantile, 9)

    def samples_for(self, beyond: float) -> int:
        """Returns how many samples it takes to have so many beyond the quantile."""
        return round(beyond / self.share_beyond)


MEAN, MEDIAN = Estimator(), Estimator(0.5)


@dataclass(frozen=True)
class Kind:
    """What all metrics of one name, or of one ending, have in common."""

    unit: str = "s"
    rule: str = "tolerance"  # The policy's key for its tolerance.
    scale: Scale = LOG
    estimator: Estimator = MEAN
    series: str | None = None  # What it is read from, if that is not named as the metric is.
    sign: int = 1  # It is -1 where more is better.
    may_be_negative: bool = False
    leads: bool = False  # It is enough to keep its benchmark running when only a fault is sought.
    is_main: bool = False  # Most slowdowns move it, so it gets more alpha and is shown first.
    may_spin: bool = False  # A few processes that keep a core busy make it worse.
    stays_equal: bool = False  # It is one of the two ways in which a program's result can move.
    is_optional: bool = False  # Only some devices give it, beside each latency.
    # A rate is sampled as the time of a call. This gives the work of that call, and the unit.
    work: "Callable[[Benchmark], tuple[int, str]] | None" = None

    @property
    def is_tail(self) -> bool:
        return self.estimator.is_tail

    @property
    def is_steady(self) -> bool:
        """Whether its ratio means much in any one round or run, unlike a tail's or a leak's."""
        return self.scale.is_relative and not self.is_tail

    @property
    def is_latency(self) -> bool:
        return self.series == "latency"

    @property
    def is_gauge(self) -> bool:
        """Whether it is read once a round, where the others come from many timed calls."""
        return not (self.series in TIME_SERIES or self.work or self.stays_equal or self.is_optional)

    @property
    def tolerates_bytes(self) -> bool:
        """Whether its tolerance, and a waiver's ceiling, is a size and not a percentage."""
        return self.scale is LINEAR and self.unit in ("B", "B/cycle")


_NEAR_ZERO = Kind(scale=LINEAR, may_be_negative=True)
_EQUAL = replace(_NEAR_ZERO, unit="", series=EQUAL_SERIES, stays_equal=True)
_BY_NAME = {
    "median": Kind(estimator=MEDIAN, series="latency", leads=True, is_main=True),
    "p99": Kind(rule="p99_tolerance", estimator=Estimator(0.99), series="latency"),
    "device_time": Kind(estimator=MEDIAN, series="device_time", is_optional=True),
    "energy": Kind("J", estimator=MEDIAN, series="energy", is_optional=True),
    "throughput": Kind(rule="throughput_tolerance", work=lambda benchmark: benchmark.rate),
    "cpu": Kind("cores", "cpu_tolerance", LINEAR, leads=True, may_spin=True),
    "largest": Kind("B", sign=-1, leads=True),
    "file_leak": replace(_NEAR_ZERO, unit="files/cycle", rule="handle_tolerance"),
    "thread_leak": replace(_NEAR_ZERO, unit="threads/cycle", rule="handle_tolerance"),
    "rise": _EQUAL,
    "fall": replace(_EQUAL, sign=-1),
}
# These follow the name of a probe's signal, as in rss_slope.
_BY_ENDING = {
    "slope": replace(_NEAR_ZERO, unit="B/B", rule="slope_tolerance", leads=True),
    "footprint": replace(_NEAR_ZERO, unit="B", rule="footprint_tolerance", leads=True),
    "leak": replace(_NEAR_ZERO, unit="B/cycle", rule="leak_tolerance", leads=True),
}
# These can have a limit, but are not compared with a baseline.
LIMIT_ONLY = {
    "queue_wait": Kind(estimator=MEDIAN),
    "bandwidth": Kind(series="throughput", work=lambda benchmark: (benchmark.bytes_moved, "B/s")),
    "flops": Kind(series="throughput", work=lambda benchmark: (benchmark.flops, "FLOP/s")),
}
_OF_SIGNAL = re.compile(rf"[a-z][a-z0-9_]*_({'|'.join(_BY_ENDING)})")
METRIC_NAMES = (*_BY_NAME, *(f"SIGNAL_{ending}" for ending in _BY_ENDING))
# Every benchmark has one of these, since every node gives the `rss` signal.
LEADING_METRICS = (
    *(name for name, kind in _BY_NAME.items() if kind.leads),
    *(f"rss_{ending}" for ending, kind in _BY_ENDING.items() if kind.leads),
)


def is_metric(name: str) -> bool:
    return name in _BY_NAME or bool(_OF_SIGNAL.fullmatch(name))


@cache
def kind_of(metric: str) -> Kind:
    """Returns the kind of a metric, or of a limit such as `p99_limit`. Any other name is a time."""
    if metric.endswith("_limit"):
        return replace(kind_of(metric.removesuffix("_limit")), is_main=False, may_spin=False)
    ending = metric.rpartition("_")[2]
    return _BY_NAME.get(metric) or LIMIT_ONLY.get(metric) or _BY_ENDING.get(ending, Kind())


def can_have_limit(name: str) -> bool:
    kind = kind_of(name)
    return name in LIMIT_ONLY or (is_metric(name) and not (kind.work or kind.stays_equal))


def scale_of(metric: str) -> Scale:
    return kind_of(metric).scale


def series_of(metric: str) -> str:
    return kind_of(metric).series or metric.removesuffix("_limit")


def is_of_host(signal: str) -> bool:
    return not signal.startswith("device")
