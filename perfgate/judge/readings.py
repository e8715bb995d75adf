"""Reduces runs to what a canary compares, and says what a node had loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from perfgate.judge.checks import plan_checks
from perfgate.judge.error_rates import Split
from perfgate.judge.gates import loaded_alike
from perfgate.judge.limits import judge_limit
from perfgate.judge.setbacks import is_judged
from perfgate.model.baseline import Level
from perfgate.model.metrics import series_of
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading, Visit
from perfgate.model.run import Measurement, Result, Series, in_a_row
from perfgate.stats.levels import level


def reading_of(runs: Sequence[Measurement], policy: Policy, split: Split) -> Reading:
    """Reduces one device's runs. Limits need samples, so they are judged now, over all rounds."""
    last, series = runs[-1], dict[tuple[str, str], list[Series]]()
    for result in (result for run in runs for result in run.results):
        for name, one in result.series.items():
            series.setdefault((result.benchmark.name, name), []).append(one)
    benchmarks = [result.benchmark for result in last.results]
    levels: dict[str, dict[str, tuple[Level, ...]]] = {
        b.name: {
            metric: tuple(level(one, metric) for one in series[b.name, series_of(metric)])
            for metric in b.metrics
            if (b.name, series_of(metric)) in series
        }
        for b in benchmarks
    }
    limits = tuple(
        judge_limit(check, None, in_a_row(series[key]), None, ended=True)
        if (key := (check.benchmark.name, check.series)) in series
        else check.blank("not measured")
        for check in plan_checks(last.target, benchmarks, policy, split)
        if check.limit
    )
    faults = tuple(fault for run in runs for fault in run.faults)
    results = tuple(
        Result(r.benchmark, setup=r.setup if is_judged(r) else None) for r in last.results
    )
    return Reading(replace(last, results=results, faults=faults), levels, limits)


def is_unchanged(before: Measurement, after: Measurement) -> bool:
    """Whether the same files are loaded in the same way."""
    if not (before.fingerprint and after.fingerprint and before.stack and after.stack):
        return False
    return (
        before.stack.has_settings_of(after.stack)
        and before.stack.allocator == after.stack.allocator
        and before.fingerprint.device.driver == after.fingerprint.device.driver
        and loaded_alike(before.fingerprint, after.fingerprint, same_benchmarks=False)
    )


def loaded_by(visit: Visit) -> str:
    """Describes what a node loaded, in words that are equal for nodes with the same stack."""
    loaded = next(filter(None, (one.measurement.fingerprint for one in visit)), None)
    if loaded is None:
        return ""
    files = sorted(library.sha256 for library in loaded.libraries if library.role == "driver")
    digest = hashlib.sha256("".join(files).encode()).hexdigest()[:8]
    modules = [f"{name} {version}" for name, version in sorted(loaded.modules.items())]
    return ", ".join(
        [f"driver {loaded.device.driver} ({digest})", *modules, f"Linux {loaded.os_kernel}"]
    )
