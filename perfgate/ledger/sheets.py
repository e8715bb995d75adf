"""Turns levels into sheets, the form in which they are kept and charted: in users' units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfgate.judge.checks import Check, plan_checks
from perfgate.ledger.encoding import Column, Sheet
from perfgate.model.baseline import Baseline, Summary
from perfgate.model.benchmark import Benchmark
from perfgate.model.facts import facts_of
from perfgate.model.levels import Level, Levels
from perfgate.model.metrics import kind_of
from perfgate.model.pair import serial_of
from perfgate.model.policy import Policy
from perfgate.model.run import Measurement
from perfgate.scrubber.digests import differing
from perfgate.stats.levels import BATCHES, levels_of
from perfgate.stats.means import t_quantile

_WORK = {"tokens/s": "tokens", "FLOP/s": "flops", "B/s": "bytes_moved"}


def sheet_of(measurement: Measurement, policy: Policy) -> Sheet:
    """Returns the sheet of one run of a device."""
    benchmarks = [result.benchmark for result in measurement.results]
    identities = {benchmark.name: benchmark.identity for benchmark in benchmarks}
    checks = plan_checks(measurement.target, benchmarks, policy)
    return _sheets(measurement, checks, identities, levels_of(measurement.results), runs=1)[0]


def sheets_of_baseline(
    baseline: Baseline, known: Mapping[str, list[Column]], policy: Policy
) -> list[Sheet]:
    """Returns a sheet for each run of a baseline. `known` has other runs' columns by name."""
    summaries = baseline.benchmarks
    benchmarks = [_benchmark(name, summaries[name], known.get(name, ())) for name in summaries]
    identities = {name: summary.identity for name, summary in summaries.items()}
    checks = plan_checks(baseline.target, benchmarks, policy)
    return _sheets(baseline, checks, identities, baseline.levels, len(baseline.runs))


def _benchmark(name: str, summary: Summary, known: Sequence[Column]) -> Benchmark:
    """Rebuilds a stored benchmark. Only other runs say its work, and which way is better."""
    sign, work = -1 if summary.unit.endswith("/s") else 1, {}
    for column in known:
        if kind_of(column.metric).is_main and column.unit == summary.unit:
            sign = column.sign
        is_rate = column.work and column.unit in _WORK
        if is_rate and not differing(column.identity, summary.identity):
            work = {_WORK[column.unit]: column.work}
    metrics, magnitude = tuple(summary.levels), summary.magnitude
    benchmark = Benchmark(name, metrics=metrics, unit=summary.unit, sign=sign, magnitude=magnitude)
    return replace(benchmark, **work)  # type: ignore[arg-type]


def _sheets(
    side: Measurement | Baseline,
    checks: Sequence[Check],
    identities: dict[str, dict[str, str]],
    levels: Levels,
    runs: int,
) -> list[Sheet]:
    """Returns each run's sheet, with a column for each gated metric that had samples enough."""
    values = np.full((runs, 3, len(checks)), np.nan)
    for index, check in enumerate(checks):
        of_metric = levels[check.benchmark.name].get(check.metric, ())
        # A metric with fewer levels than there are runs was added later.
        for run, level in zip(values[::-1], of_metric[::-1], strict=False):
            if not check.too_few_samples(level.samples):
                run[:, index] = _interval(check, level)
    measured = np.flatnonzero(~np.isnan(values[:, 0]).all(axis=0)).tolist()
    columns = tuple(_column(checks[i], identities[checks[i].benchmark.name]) for i in measured)
    stack, facts = side.stack.name if side.stack else None, facts_of(side)
    card = serial_of(side)
    return [Sheet(side.target, stack, columns, facts, run[:, measured], card) for run in values]


def _column(check: Check, identity: dict[str, str]) -> Column:
    sign, work = (-1, check.work[0]) if check.work else (check.kind.sign, 0)
    name = check.benchmark.name
    return Column(name, check.metric, check.unit, sign, check.tolerance, identity, work)


def _interval(check: Check, level: Level) -> tuple[float, float, float]:
    """Returns the level and the ends of its 95% interval, in the metric's unit."""
    if level.error is None or (check.scale.is_relative and level.value <= 0):
        return check.shown(level.value), math.nan, math.nan
    batches = min(BATCHES, level.rounds if level.rounds > 1 else level.samples)
    margin = level.error * t_quantile(batches - 1, 0.025)
    middle = check.scale.of_level(level.value)
    ends = [check.shown(check.scale.to_level(middle + step)) for step in (-margin, margin)]
    return check.shown(level.value), min(ends), max(ends)
