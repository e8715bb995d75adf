"""The documents that show stored baselines, and which tolerances they can hold."""

import statistics
from collections.abc import Iterable, Sequence

from perfgate.judge.checks import Check
from perfgate.judge.holdable import Holdable
from perfgate.model.baseline import Baseline
from perfgate.model.facts import facts_of
from perfgate.model.metrics import kind_of
from perfgate.model.units import count, format_percent, format_value
from perfgate.report.document import Document, Line, Section, Table


def overview(baselines: Iterable[Baseline]) -> Document:
    rows = [
        (
            baseline.target.sku or "",
            baseline.target.node or "",
            baseline.target.device or "",
            baseline.stack.name if baseline.stack else "",
            facts_of(baseline).get("driver", ""),
            str(len(baseline.benchmarks)),
            str(len(baseline.runs)),
            max((f"{started:%Y-%m-%d}" for started in baseline.runs if started), default=""),
        )
        for baseline in baselines
    ]
    header = ("sku", "node", "device", "stack", "driver", "benchmarks", "runs", "newest")
    return Document([Table(header, rows, ("benchmarks", "runs"))])


def details(title: str, baseline: Baseline, held: Sequence[Holdable]) -> Document:
    facts = facts_of(baseline)
    about = [", ".join(f"{key} {facts.get(key)}" for key in ("device", "driver", "OS kernel"))]
    if baseline.kept_driver:
        about.append(f"kept driver {baseline.kept_driver}")
    about += [f"not gated: {fault.benchmark} ({fault.code})" for fault in baseline.faults]
    holdable = {
        (limit.check.benchmark.name, limit.check.metric): limit
        for limit in held
        if limit.check.target == baseline.target
    }
    rows = []
    for name, summary in baseline.benchmarks.items():
        for metric, levels in summary.levels.items():
            values = [level.value for level in levels]
            kind = kind_of(metric)
            unit = summary.unit if kind.is_main or kind.stays_equal else kind.unit
            mean = kind.scale.to_level(statistics.fmean(map(kind.scale.of_level, values)))
            drift = "unknown"
            if len(values) > 1:
                spread = statistics.stdev(values)
                drift = (
                    f"{spread / mean:.1%}" if kind.scale.is_relative else format_value(spread, unit)
                )
            shown = format_value(mean, unit)
            if kind.work:
                shown += "/call"
            can_hold = written = ""
            if limit := holdable.get((name, metric)):
                can_hold = "" if limit.tolerance is None else in_units(limit.check, limit.tolerance)
                if metric in summary.tolerances:
                    written = in_units(limit.check, summary.tolerances[metric])
            rows.append((name, metric, shown, drift, str(len(values)), can_hold, written))
    header = ("benchmark", "metric", "level", "drift between runs", "runs", "can hold", "widened")
    title = f"{title}: {count(len(baseline.runs), 'run')}"
    return Document([Section(title, [*map(Line, about), Table(header, rows, header[2:])])])


def widening(holdable: Sequence[Holdable]) -> Document:
    """Lists what `baseline widen` would allow, with each metric's widest over a SKU's cards."""
    widest = {
        (held.check.target.sku or "", held.check.benchmark.name, held.check.metric): held
        for held in sorted(holdable, key=_tolerance)
        if held.is_wider
    }
    if not widest:
        return Document([Line("No metric with three runs or more needs a wider tolerance.")])
    rows = [
        (
            *name,
            in_units(held.check, held.check.tolerance),
            in_units(held.check, _tolerance(held)),
        )
        for name, held in sorted(widest.items())
    ]
    header = ("sku", "benchmark", "metric", "the policy allows", "widened")
    warning = "Once widened, a driver that is worse by up to that much may pass by stored numbers"
    if ratios := [held for held in widest.values() if held.check.scale.is_relative]:
        worst = max(ratios, key=lambda held: (held.check.kind.is_steady, _tolerance(held)))
        name = f"{worst.check.benchmark.name} {worst.check.metric}"
        warning += f", such as by {in_units(worst.check, _tolerance(worst))} in {name}"
    return Document([Table(header, rows, header[3:]), Line(f"{warning}.")])


def _tolerance(holdable: Holdable) -> float:
    return holdable.tolerance or 0.0


def in_units(check: Check, tolerance: float) -> str:
    if check.scale.is_relative:
        return f"{tolerance:,.0%}" if tolerance >= 0.1 else format_percent(tolerance)
    return format_value(tolerance, check.unit)
