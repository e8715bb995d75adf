"""The metrics that the policy gates on a device, each with its thresholds and error rates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from perfgate.judge.error_rates import first_look, metric_alphas
from perfgate.model.benchmark import Benchmark, matches
from perfgate.model.metrics import Kind, kind_of, series_of
from perfgate.model.pair import Split
from perfgate.model.policy import Limit, Policy, Rules, Waiver
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Target
from perfgate.model.scale import Scale
from perfgate.model.units import format_percent, format_size
from perfgate.model.verdict import Metric
from perfgate.model.workloads import WorkTrait

_BEYOND_TAIL = 5  # A tail takes so many samples beyond it, which is 500 in all for a p99.
RARE_PROCESS = 0.2  # A tail passes only once a fault in this share of processes would have shown.
_ROUNDING = 1e-9  # It keeps a change of exactly the tolerance from passing by a last digit.
_LEAST_MAGNITUDE = 1e-30  # A number that is zero must stay so, and a tolerance must be above zero.


class Thresholds(NamedTuple):
    """The scaled changes with which the rule compares an estimate."""

    pass_below: float
    fail_above: float
    shows_gains: bool = True  # Otherwise what is better simply passes.


@dataclass(frozen=True)
class Check:
    """One metric or limit that is to be judged. It is fixed before anything is measured."""

    target: Target
    benchmark: Benchmark
    metric: str
    tolerance: float = 0.0
    limit: Limit | None = None
    waiver: Waiver | None = None
    alpha: float = 0.0  # Its part of the suite's false alarms.
    false_pass: float = 0.0
    shows_gains: bool = True

    @property
    def series(self) -> str:
        return series_of(self.metric)

    @property
    def key(self) -> tuple[str, str]:
        """Returns the names of the benchmark and the series that have its samples."""
        return self.benchmark.name, self.series

    @cached_property
    def kind(self) -> Kind:
        kind = kind_of(self.metric)
        if kind.stays_equal:
            return replace(kind, unit=self.benchmark.unit)
        if (self.benchmark.unit, self.benchmark.sign) != ("s", 1):
            return replace(kind, unit=self.benchmark.unit, sign=self.benchmark.sign)
        return kind

    @property
    def unit(self) -> str:
        return self.work[1] if self.work else self.kind.unit

    @property
    def sign(self) -> int:
        """Returns -1 if a higher level in `unit` is better, and otherwise 1."""
        return -1 if self.work else self.kind.sign

    @property
    def scale(self) -> Scale:
        return self.kind.scale

    @property
    def is_tail(self) -> bool:
        return self.kind.is_tail

    @property
    def needs_many_processes(self) -> bool:
        """Whether it is about what only some processes do: a stall, or a thread that spins."""
        return self.is_tail or self.kind.may_spin

    @property
    def work(self) -> tuple[int, str] | None:
        """The work of one call and the unit, if the metric is a rate."""
        return self.kind.work(self.benchmark) if self.kind.work else None

    def scaled(self, level: float) -> float:
        """Returns a level on the scale of the statistics, where more is worse."""
        return self.kind.sign * self.scale.of_level(level)

    def unscaled(self, scaled: float) -> float:
        return self.scale.to_level(self.kind.sign * scaled)

    @cached_property
    def thresholds(self) -> Thresholds:
        if self.limit:
            # Sizes are exact, so one that equals its floor keeps it.
            return Thresholds(math.ulp(0) if self.kind.sign < 0 else 0, 0, shows_gains=False)
        scale = _share_of(self.benchmark, self.metric)
        ceiling = scale * ((self.waiver and self.waiver.ceiling) or 0)
        return Thresholds(
            self.scale.of_change(max(self.tolerance, ceiling)) - scale * _ROUNDING,
            self.scale.of_change(max(self.tolerance / 2, ceiling)) + scale * _ROUNDING,
            self.shows_gains and not self.kind.stays_equal,
        )

    def shown(self, value: float) -> float:
        """Returns a sample in the metric's unit, which for a rate is not the sample's."""
        return self.work[0] / max(value, 1e-12) if self.work else value

    def blank(self, reason: Reason | None = None) -> Metric:
        """Returns the metric with nothing known of it, which is inconclusive."""
        waiver = None
        if self.waiver:
            in_bytes = kind_of(self.metric).tolerates_bytes
            ceiling = (format_size if in_bytes else format_percent)(self.waiver.ceiling or 0)
            waiver = f"up to {ceiling} until {self.waiver.expires}: {self.waiver.reason}"
        return Metric(
            **vars(self.target),
            benchmark=self.benchmark.name,
            metric=self.metric,
            unit=self.unit,
            tolerance=None if self.limit else self.tolerance,
            limit=self.limit.bound if self.limit else None,
            waiver=waiver,
            reason=reason,
            sign=self.sign,
        )

    @property
    def least_samples(self) -> int:
        return self.kind.estimator.samples_for(_BEYOND_TAIL) if self.is_tail else 0

    def too_few_samples(self, samples: int) -> Reason | None:
        if samples < self.least_samples:
            return Reason(Why.FEW_SAMPLES, count=samples, needed=self.least_samples)
        return None

    @property
    def _least_processes(self) -> int:
        return math.ceil(math.log(self.false_pass) / math.log1p(-RARE_PROCESS))

    def least_rounds(self, rounds: int, samples: int) -> int:
        """Returns the fewest rounds for a tail to pass, if so many rounds gave so many samples."""
        for_samples = math.ceil(rounds * self.least_samples / samples)
        return max(for_samples, self._least_processes) if self.is_tail else 0

    def too_few_processes(self, rounds: int) -> Reason | None:
        needed = self._least_processes
        if self.needs_many_processes and rounds < needed:
            why = Why.STALL_COULD_HIDE if self.is_tail else Why.SPIN_COULD_HIDE
            return Reason(why, count=rounds, needed=needed)
        return None


def applies(waiver: Waiver, sku: str | None, today: date | None) -> bool:
    """Returns whether the waiver holds for this SKU today. A waiver holds through its last day."""
    return fnmatchcase(sku or "", waiver.sku) and (today is None or today <= waiver.expires)


def _share_of(benchmark: Benchmark, metric: str) -> float:
    """Returns what a tolerance is multiplied by, which is the size of a number that stays equal."""
    return max(benchmark.magnitude, _LEAST_MAGNITUDE) if kind_of(metric).stays_equal else 1.0


def _checks_of(
    target: Target, benchmark: Benchmark, rules: Rules, waivers: Sequence[Waiver]
) -> Iterator[Check]:
    for metric in benchmark.metrics:
        # A policy or a waiver for the median covers a program's every number.
        names = {metric, "median"} if kind_of(metric).stays_equal else {metric}
        if rules.metrics is None or not names.isdisjoint(rules.metrics):
            if kind_of(metric).is_optional:
                names.add("median")
            covering = [
                waiver
                for waiver in waivers
                if waiver.benchmark
                and not waiver.fault
                and matches(benchmark.name, waiver.benchmark)
                and any(fnmatchcase(name, waiver.metric) for name in names)
            ]
            waiver = max(covering, key=lambda w: w.ceiling or 0, default=None)
            tolerance = rules.tolerance_of(metric) * _share_of(benchmark, metric)
            yield Check(target, benchmark, metric, tolerance, waiver=waiver)
    # Where several rules limit one quantity, the last one holds.
    limits = [*(Limit(*ceiling) for ceiling in benchmark.ceilings.items()), *rules.limits]
    if benchmark.unit != "s" or benchmark.stays_equal:
        limits = []  # A limit on a program is on its times.
    for limit in {limit.on: limit for limit in limits}.values():
        yield Check(target, benchmark, f"{limit.on}_limit", limit=limit)


def plan_checks(
    target: Target,
    benchmarks: Sequence[Benchmark],
    policy: Policy,
    split: Split = Split(),
    today: date | None = None,
    *,
    by_stored: bool = False,
) -> list[Check]:
    """Returns all that the policy gates on one device, each with its alpha.

    `by_stored` says that earlier runs are the baseline, so the overheads get their own tolerances.
    """
    waivers = [waiver for waiver in policy.waivers if applies(waiver, target.sku, today)]
    of_sku = policy.of(target.sku)
    checks: list[Check] = []
    for benchmark in benchmarks:
        stored_overhead = by_stored and benchmark.is_overhead
        coarse = benchmark.has(WorkTrait.COARSE)
        rules = of_sku.rules_for(benchmark.name, stored_overhead=stored_overhead, coarse=coarse)
        checks += _checks_of(target, benchmark, rules, waivers)
    alphas = metric_alphas(policy.false_alarm, split, [check.metric for check in checks])
    return [
        replace(check, alpha=alpha, false_pass=policy.false_pass)
        for check, alpha in zip(checks, alphas, strict=True)
    ]


def first_look_of(checks: Sequence[Check]) -> int:
    """Returns the fewest rounds at which a sequential gate can fail."""
    return first_look(max(check.alpha for check in checks))
