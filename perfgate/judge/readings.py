"""Reduces runs to what a canary compares, and says what a node had loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from perfgate.judge.checks import plan_checks
from perfgate.judge.gates import loaded_alike
from perfgate.judge.known_faults import waiver_for, without
from perfgate.judge.methods import limit
from perfgate.judge.rule import judge_metric
from perfgate.judge.setbacks import is_judged
from perfgate.model.closeness import of_all_runs
from perfgate.model.pair import Split
from perfgate.model.policy import Policy
from perfgate.model.profile import Setup
from perfgate.model.reading import Reading, Visit
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Measurement, Result, Series, in_a_row
from perfgate.stats.levels import levels_of


def reading_of(
    runs: Sequence[Measurement], policy: Policy, split: Split, today: date | None = None
) -> Reading:
    """Reduces one device's runs. Limits need samples, so they are judged now, over all rounds."""
    sku = runs[-1].target.sku
    every = dict.fromkeys(fault for run in runs for fault in run.faults)
    waived = tuple(fault for fault in every if waiver_for(fault, policy.waivers, sku, today))
    runs = [without(run, waived) for run in runs]
    last, series = runs[-1], dict[tuple[str, str], list[Series]]()
    for result in (result for run in runs for result in run.results):
        for name, samples in result.series.items():
            series.setdefault((result.benchmark.name, name), []).append(samples)
    benchmarks = [result.benchmark for result in last.results]
    rules = policy.of(last.target.sku)
    has_limits = any(
        benchmark.ceilings or rules.rules_for(benchmark.name).limits for benchmark in benchmarks
    )
    checks = plan_checks(last.target, benchmarks, policy, split) if has_limits else []
    limits = tuple(
        judge_metric(check, limit.looks(check, in_a_row(series[check.key])))
        if check.key in series
        else check.blank(Reason(Why.NOT_MEASURED))
        for check in checks
        if check.limit
    )
    faults = tuple(fault for run in runs for fault in run.faults)
    setups = dict[str, list[Setup | None]]()
    for result in filter(is_judged, (result for run in runs for result in run.results)):
        setups.setdefault(result.benchmark.name, []).append(result.setup)
    results = tuple(
        Result(benchmark, setup=of_all_runs(setups.get(benchmark.name, [None])))
        for benchmark in benchmarks
    )
    measurement = replace(last, results=results, faults=faults)
    levels = levels_of([result for run in runs for result in run.results])
    return Reading(measurement, {b.name: levels[b.name] for b in benchmarks}, limits, waived)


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
    loaded = next(filter(None, (reading.measurement.fingerprint for reading in visit)), None)
    if loaded is None:
        return ""
    files = sorted(library.sha256 for library in loaded.libraries if library.role == "driver")
    digest = hashlib.sha256("".join(files).encode()).hexdigest()[:8]
    modules = [f"{name} {version}" for name, version in sorted(loaded.modules.items())]
    modules += [f"image {loaded.image[:12]}"] if loaded.image else []
    return ", ".join(
        [f"driver {loaded.device.driver} ({digest})", *modules, f"Linux {loaded.os_kernel}"]
    )
