"""Works out each metric's level in each run, and where that level changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfgate.history.changes import fit_changes
from perfgate.history.model import Change, Trend
from perfgate.judge.checks import Check, plan_checks
from perfgate.judge.error_rates import trend_alpha
from perfgate.model.facts import facts_of
from perfgate.model.policy import Policy
from perfgate.model.run import Measurement, Target
from perfgate.scrubber.digests import differing
from perfgate.stats.levels import level_value

_MOST_FACTS = 6


@dataclass(frozen=True)
class Observed:
    """One metric in one run, without its samples."""

    check: Check
    value: float
    facts: dict[str, str]


def levels_of(measurement: Measurement, policy: Policy) -> Iterator[Observed]:
    results = {result.benchmark.name: result for result in measurement.results}
    benchmarks, facts = [r.benchmark for r in results.values()], facts_of(measurement)
    if measurement.target.node:
        facts |= {"node": measurement.target.node}
    for check in plan_checks(measurement.target, benchmarks, policy):
        series = results[check.benchmark.name].series.get(check.series)
        if series and not check.limit and not check.too_few_samples(len(series.values)):
            value = level_value(series, check.metric)
            yield Observed(check, value, check.benchmark.identity | facts)


def _differences(before: dict[str, str], after: dict[str, str]) -> tuple[str, ...]:
    keys = differing(before, after)
    said = [f"{key} {before.get(key, 'none')} to {after.get(key, 'none')}" for key in keys]
    if len(said) > _MOST_FACTS:
        said[_MOST_FACTS:] = [f"and {len(said) - _MOST_FACTS} more"]
    return tuple(said)


def _trend(target: Target, runs: Sequence[tuple[int, Observed]], alpha: float) -> Trend:
    numbers = [number for number, _ in runs]
    levels = [level for _, level in runs]
    check = levels[-1].check
    scale, sign = check.scale, check.kind.sign
    raw = np.array([level.value for level in levels])
    scaled = sign * scale.of_levels(raw, floor=1e-30)
    fit = fit_changes(scaled, smallest=scale.of_change(check.tolerance) / 2, alpha=alpha)
    fitted = scale.to_levels(sign * fit.values)
    changes = [
        Change(
            run=numbers[at],
            size=scale.to_change(step),
            stack=_differences(levels[at - 1].facts, levels[at].facts),
        )
        for at, step in fit.steps.items()
    ]
    return Trend(
        target=target,
        benchmark=check.benchmark.name,
        metric=check.metric,
        unit=check.unit,
        is_absolute=not scale.is_relative,
        tolerance=check.tolerance,
        runs=tuple(numbers),
        values=tuple(map(check.shown, raw.tolist())),
        fitted=tuple(map(check.shown, fitted.tolist())),
        changes=tuple(changes),
        drift=None if fit.slope is None else scale.to_change(fit.slope),
    )


def trends(runs: Sequence[Sequence[Observed]], false_alarm: float) -> list[Trend]:
    """One trend for each metric of each device, the worst first.

    CI runners change their names, so nodes are told apart only where their runs overlap in time.
    """
    spans: dict[Target, list[int]] = {}
    for number, levels in enumerate(runs):
        for target in {level.check.target for level in levels}:
            spans.setdefault(target, []).append(number)
    shared = {
        target.sku
        for target, own in spans.items()
        for other, theirs in spans.items()
        if other.sku == target.sku and other.node != target.node and own[0] <= theirs[0] <= own[-1]
    }
    series: dict[tuple[Target, str, str], list[tuple[int, Observed]]] = {}
    for number, levels in enumerate(runs):
        for level in levels:
            target = level.check.target
            target = target if target.sku in shared else replace(target, node=None)
            key = target, level.check.benchmark.name, level.check.metric
            series.setdefault(key, []).append((number, level))
    found = [
        _trend(key[0], own, trend_alpha(false_alarm, len(series), len(own)))
        for key, own in series.items()
    ]
    return sorted(found, key=lambda trend: -trend.severity)
