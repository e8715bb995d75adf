"""Reduces a measurement to its levels, which are all that a history needs of it."""

import math

import numpy as np

from perfgate.judge.checks import Check, plan_checks
from perfgate.model.facts import facts_of
from perfgate.model.level import Level
from perfgate.model.policy import Policy
from perfgate.model.record import Column, Sheet
from perfgate.model.run import Measurement
from perfgate.stats.levels import BATCHES, levels
from perfgate.stats.means import t_quantile


def sheet_of(measurement: Measurement, policy: Policy) -> Sheet:
    """The level of each gated metric that has samples enough."""
    results = {result.benchmark.name: result for result in measurement.results}
    checks, wanted = [], []
    for check in plan_checks(measurement.target, [r.benchmark for r in results.values()], policy):
        series = results[check.benchmark.name].series.get(check.series)
        if series and not check.limit and not check.too_few_samples(len(series.values)):
            checks.append(check)
            wanted.append((series, check.metric))
    values = [interval_of(*pair) for pair in zip(checks, levels(wanted), strict=True)]
    return Sheet(
        measurement.target,
        measurement.stack_name,
        tuple(map(column_of, checks)),
        facts_of(measurement),
        np.array(values, dtype=float).reshape(-1, 3).T,
    )


def column_of(check: Check) -> Column:
    sign = -1 if check.work else check.kind.sign
    benchmark, work = check.benchmark, check.work[0] if check.work else 0
    return Column(
        benchmark.name, check.metric, check.unit, sign, check.tolerance, benchmark.identity, work
    )


def interval_of(check: Check, level: Level) -> tuple[float, float, float]:
    """The level and its ends, in the metric's unit."""
    if level.error is None or (check.scale.is_relative and level.value <= 0):
        return check.shown(level.value), math.nan, math.nan
    batches = min(BATCHES, level.rounds if level.rounds > 1 else level.samples)
    margin = level.error * t_quantile(batches - 1, 0.025)
    middle = check.scale.of_level(level.value)
    ends = [check.shown(check.scale.to_level(middle + step)) for step in (-margin, margin)]
    return check.shown(level.value), min(ends), max(ends)
