"""The gated metrics of a device, fixed before measuring, with thresholds and error rates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from fnmatch import fnmatchcase

from perfgate.judge.error_rates import Split, first_look, metric_alphas
from perfgate.model.benchmark import Benchmark, matches
from perfgate.model.metrics import Kind, kind_of, series_of
from perfgate.model.policy import LIMIT_SERIES, Limit, Policy, Rules, Waiver
from perfgate.model.run import Target
from perfgate.model.units import format_change, format_percent, format_size, format_value
from perfgate.model.verdict import Metric

P99_SAMPLES = 500  # five samples beyond the p99
RARE_PROCESS = 0.2  # a p99 passes only once a fault in this share of processes would have shown
_ROUNDING = 1e-9  # keeps a change of exactly the tolerance from passing by a last digit


@dataclass(frozen=True)
class Check:
    target: Target
    benchmark: Benchmark
    metric: str
    tolerance: float = 0.0
    limit: Limit | None = None
    waiver: Waiver | None = None
    false_alarm: float = 0.0  # this check's part of the suite's
    false_pass: float = 0.0

    @property
    def quantity(self) -> str:
        return self.limit.on if self.limit else self.metric

    @property
    def series(self) -> str:
        return LIMIT_SERIES.get(self.quantity) or series_of(self.quantity)

    @property
    def kind(self) -> Kind:
        kind = kind_of("median" if self.quantity in LIMIT_SERIES else self.quantity)
        if (self.benchmark.unit, self.benchmark.sign) != ("s", 1):
            return replace(kind, unit=self.benchmark.unit, sign=self.benchmark.sign)
        return kind

    @property
    def unit(self) -> str:
        return self.work[1] if self.work else self.kind.unit

    @property
    def is_absolute(self) -> bool:
        return self.kind.absolute

    @property
    def is_tail(self) -> bool:
        return self.quantity == "p99"

    @property
    def work(self) -> tuple[int, str] | None:
        """The work of one call and the unit, if the metric is a rate."""
        if self.quantity == "bandwidth":
            return self.benchmark.bytes_moved, "B/s"
        if self.quantity == "flops":
            return self.benchmark.flops, "FLOP/s"
        return self.benchmark.rate if self.metric == "throughput" else None

    def scaled(self, change: float) -> float:
        """A change on the scale of the statistics."""
        return change if self.is_absolute else math.log1p(change)

    def in_words(self, scaled: float) -> str:
        if self.is_absolute:
            return format_value(scaled, self.unit)
        return format_change(math.expm1(min(scaled, 700)))

    @property
    def pass_below(self) -> float:
        ceiling = self.waiver.ceiling if self.waiver else None
        return self.scaled(max(self.tolerance, ceiling or 0)) - _ROUNDING

    @property
    def fail_above(self) -> float:
        ceiling = self.waiver.ceiling if self.waiver else None
        return self.scaled(max(self.tolerance / 2, ceiling or 0)) + _ROUNDING

    def shown(self, value: float) -> float:
        """A sample in the metric's unit, which for a rate is not the sample's."""
        return self.work[0] / max(value, 1e-12) if self.work else value

    def blank(self, note: str | None = None) -> Metric:
        waiver = None
        if self.waiver:
            in_bytes = self.kind.tolerates_bytes
            ceiling = (format_size if in_bytes else format_percent)(self.waiver.ceiling or 0)
            waiver = f"up to {ceiling} until {self.waiver.expires}: {self.waiver.reason}"
        return Metric(
            *(self.target.sku, self.target.node, self.target.device),
            *(self.benchmark.name, self.metric, self.unit),
            tolerance=None if self.limit else self.tolerance,
            limit=self.limit.bound if self.limit else None,
            waiver=waiver,
            note=note,
        )

    def with_interval(self, metric: Metric, estimate: float, low: float, high: float) -> Metric:
        def unscaled(value: float) -> float | None:
            if not math.isfinite(value) or (value > 700 and not self.is_absolute):
                return None
            return value if self.is_absolute else math.expm1(value)

        if self.is_absolute:
            return replace(
                metric,
                difference=estimate,
                difference_low=unscaled(low),
                difference_high=unscaled(high),
            )
        return replace(metric, change=unscaled(estimate), low=unscaled(low), high=unscaled(high))

    def too_few_samples(self, samples: int) -> str | None:
        if self.is_tail and samples < P99_SAMPLES:
            return (
                f"a p99 takes {P99_SAMPLES} samples a side, and there are {samples}; "
                "gate a slow benchmark with `metrics: [median]`"
            )
        return None

    def too_few_processes(self, rounds: int) -> str | None:
        needed = math.ceil(math.log(self.false_pass) / math.log1p(-RARE_PROCESS))
        if self.is_tail and rounds < needed:
            return (
                f"a stall in one process of five could hide in {rounds} rounds; it takes {needed}"
            )
        return None


def applies(waiver: Waiver, sku: str | None, today: date | None) -> bool:
    """A waiver holds through its last day."""
    return fnmatchcase(sku or "", waiver.sku) and (today is None or today <= waiver.expires)


def _checks_of(
    target: Target, benchmark: Benchmark, rules: Rules, waivers: Sequence[Waiver]
) -> Iterator[Check]:
    for metric in benchmark.metrics:
        if rules.metrics is None or metric in rules.metrics:
            covering = [
                waiver
                for waiver in waivers
                if waiver.benchmark
                and matches(benchmark.name, waiver.benchmark)
                and fnmatchcase(metric, waiver.metric)
            ]
            waiver = max(covering, key=lambda w: w.ceiling or 0, default=None)
            tolerance = getattr(rules, kind_of(metric).rule) or rules.tolerance
            yield Check(target, benchmark, metric, tolerance, None, waiver)
    # Where several rules limit one quantity, the last one holds.
    limits = [*(Limit(*ceiling) for ceiling in benchmark.ceilings.items()), *rules.limits]
    if benchmark.unit != "s":
        limits = []  # a limit on a program is on its times
    for limit in {limit.on: limit for limit in limits}.values():
        yield Check(target, benchmark, f"{limit.on}_limit", limit=limit)


def plan_checks(
    target: Target,
    benchmarks: Sequence[Benchmark],
    policy: Policy,
    split: Split = Split(),
    today: date | None = None,
) -> list[Check]:
    """All that the policy gates on one device, each with its alpha."""
    waivers = [waiver for waiver in policy.waivers if applies(waiver, target.sku, today)]
    own = policy.of(target.sku)
    checks = [
        check
        for benchmark in benchmarks
        for check in _checks_of(target, benchmark, own.rules_for(benchmark.name), waivers)
    ]
    alphas = metric_alphas(policy.false_alarm, split, [check.metric for check in checks])
    return [
        replace(check, false_alarm=alpha, false_pass=policy.false_pass)
        for check, alpha in zip(checks, alphas, strict=True)
    ]


def first_look_of(checks: Sequence[Check]) -> int:
    """The fewest rounds at which a sequential gate can fail."""
    return first_look(max(check.false_alarm for check in checks))
