"""Reduces runs to baselines, which keep each metric's level and no samples."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from perfgate.judge.known_faults import is_among, is_spoilt
from perfgate.model.baseline import QUANTILES, Baseline, Summary
from perfgate.model.closeness import of_all_runs
from perfgate.model.metrics import LARGEST_PROCESS, TIME_SERIES
from perfgate.model.profile import TELEMETRY, Profile
from perfgate.model.run import Measurement, Result
from perfgate.stats.levels import level, level_value, levels_of


def summarise(measurement: Measurement, started: datetime | None) -> Baseline:
    """Returns a baseline of this one run."""
    return Baseline(
        measurement.target,
        measurement.stack,
        measurement.fingerprint,
        runs=(started,),
        benchmarks={result.benchmark.name: _summary(result) for result in measurement.results},
        devices=measurement.devices,
        context=measurement.context,
        work=measurement.work,
        edition=measurement.edition,
        boots=(measurement.boot,),
    )


def _summary(result: Result) -> Summary:
    levels = levels_of([result])[result.benchmark.name]
    latency = result.series.get("latency")
    quantiles = np.quantile(latency.values, QUANTILES).tolist() if latency else ()
    identity, unit = result.benchmark.identity, result.benchmark.unit
    summary = Summary(identity, levels, tuple(quantiles), profile_of(result), unit)
    summary = replace(summary, workload=result.benchmark.workload)
    if largest := result.series.get(LARGEST_PROCESS):
        return replace(summary, largest_process=level(largest, "median"))
    return summary


def profile_of(result: Result) -> Profile | None:
    """Returns what a diagnosis needs of one result. Other tools' results have none."""
    if not result.setup and not result.telemetry:
        return None
    series = {k: s for k, s in result.series.items() if k in TIME_SERIES}
    series |= {k: s for k, s in result.telemetry.items() if k in TELEMETRY}
    bits = series.pop("throttle").values.astype(int) if "throttle" in series else None
    return Profile(
        # Times are summed up as the metric's own level is, or a part could exceed the whole.
        {
            name: level_value(samples, "median")
            if name in TIME_SERIES
            else float(np.median(samples.values))
            for name, samples in series.items()
        },
        None if bits is None else np.count_nonzero(bits) / len(bits),
        0 if bits is None else int(np.bitwise_or.reduce(bits)),
        result.setup,
    )


def _following(old: Summary, new: Summary) -> Summary:
    """Returns a run's summary as it joins older ones, whose outputs count too."""
    if old.profile and new.profile:
        setup = of_all_runs([old.profile.setup, new.profile.setup])
        new = replace(new, profile=replace(new.profile, setup=setup))
    # A command's memory stays that of its largest process, if it was before.
    if new.largest_process and not old.largest_process:
        return replace(new, levels={"median": (new.largest_process,)}, largest_process=None)
    return new


def merge(old: Baseline, new: Baseline) -> Baseline:
    """Returns a baseline with the runs of both, which must be comparable."""
    benchmarks = dict(old.benchmarks)
    for name, summary in new.benchmarks.items():
        if name in benchmarks:
            summary = _following(benchmarks[name], summary)
        levels = dict(benchmarks[name].levels) if name in benchmarks else {}
        levels |= {metric: levels.get(metric, ()) + more for metric, more in summary.levels.items()}
        written = benchmarks[name].tolerances if name in benchmarks else {}
        benchmarks[name] = replace(summary, levels=levels, tolerances=written | summary.tolerances)
    kept = new.kept_driver or old.kept_driver
    runs, edition = old.runs + new.runs, min(old.edition, new.edition)
    faults = old.faults + tuple(fault for fault in new.faults if not is_among(fault, old.faults))
    benchmarks = {name: held for name, held in benchmarks.items() if not is_spoilt(name, faults)}
    boots = tuple(boot for part in (old, new) for boot in part.boots or [None] * len(part.runs))
    merged = replace(new, faults=faults, runs=runs, boots=boots, benchmarks=benchmarks)
    return replace(merged, kept_driver=kept, edition=edition)
