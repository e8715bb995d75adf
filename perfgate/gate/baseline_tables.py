"""This module shows stored baselines in a terminal."""

import statistics
from collections.abc import Iterable, Iterator

from rich.console import RenderableType

from perfgate.model.baseline import Baseline
from perfgate.model.facts import facts_of
from perfgate.model.metrics import kind_of
from perfgate.model.units import count, format_value
from perfgate.report.terminal import plain, table


def overview(baselines: Iterable[Baseline]) -> RenderableType:
    rows = [
        (
            one.target.sku or "",
            one.target.node or "",
            one.target.device or "",
            one.stack.name if one.stack else "",
            facts_of(one).get("driver", ""),
            str(len(one.benchmarks)),
            str(len(one.runs)),
            max((f"{started:%Y-%m-%d}" for started in one.runs if started), default=""),
        )
        for one in baselines
    ]
    header = ("sku", "node", "device", "stack", "driver", "benchmarks", "runs", "newest")
    return table(header, rows, ("benchmarks", "runs"))


def details(title: str, baseline: Baseline) -> Iterator[RenderableType]:
    facts = facts_of(baseline)
    yield plain(f"{title}: {count(len(baseline.runs), 'run')}", "bold")
    yield plain(", ".join(f"{key} {facts.get(key)}" for key in ("device", "driver", "OS kernel")))
    rows = []
    for name, summary in baseline.benchmarks.items():
        for metric, levels in summary.levels.items():
            values = [level.value for level in levels]
            kind = kind_of(metric)
            mean = kind.scale.to_level(statistics.fmean(map(kind.scale.of_level, values)))
            drift = "unknown"
            if len(values) > 1:
                spread = statistics.stdev(values)
                drift = (
                    f"{spread / mean:.1%}"
                    if kind.scale.is_relative
                    else format_value(spread, kind.unit)
                )
            shown = format_value(mean, summary.unit if metric == "median" else kind.unit)
            if metric == "throughput":
                shown += "/call"
            rows.append((name, metric, shown, drift, str(len(values))))
    header = ("benchmark", "metric", "level", "drift between runs", "runs")
    yield table(header, rows, header[2:])
