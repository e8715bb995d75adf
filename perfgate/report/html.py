"""This module renders a report as one HTML page, which works offline and has no scripts."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perfgate.model.baseline import Baseline
from perfgate.model.facts import Fact, stack_facts
from perfgate.model.findings import Outcome
from perfgate.model.pairing import Comparison, Pairing
from perfgate.model.run import Measurement, Target
from perfgate.model.units import count, format_value
from perfgate.model.verdict import Diagnosis, Metric, Verdict
from perfgate.report import plots, wording
from perfgate.report.next_steps import Invocation, next_steps
from perfgate.report.operator_log import LogEntry, operator_log
from perfgate.report.slopes import slope_plots
from perfgate.scrubber.text import hide
from perfgate.version import __version__

# The page shows this many of the worst, and verdict.json has them all.
MOST_DEVICES = 24
MOST_BENCHMARKS = 300
MOST_PLOTS = 60
MOST_ON_TOP = 4


@dataclass(frozen=True)
class DeviceView:
    """The section of the page that shows one device."""

    title: str
    sides: str
    benchmarks: dict[str, list[Metric]]  # The worst come first.
    left_off: int
    median_only: list[str]
    axis: plots.ChangeAxis
    with_peaks: bool
    slopes: list[plots.Plot]
    distributions: list[plots.Plot]
    facts: list[Fact]
    log: list[LogEntry]


def _prose(text: str) -> Markup:
    """Escapes a message, and sets what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(hide(text)))))


def _side_name(side: Measurement | Baseline | None) -> str:
    if side is None:
        return "nothing"
    name = side.stack.label if side.stack else "file"
    if isinstance(side, Baseline):
        return f"{name} (stored, {count(len(side.runs), 'run')})"
    return name


def _view(pairing: Pairing, metrics: list[Metric]) -> DeviceView:
    grouped: dict[str, list[Metric]] = defaultdict(list)
    for metric in metrics:
        grouped[metric.benchmark].append(metric)
    shown = {
        name: sorted(own, key=lambda metric: metric.metric)
        for name, own in list(grouped.items())[:MOST_BENCHMARKS]
    }
    curves = (plots.distribution(pairing, name) for name in list(shown)[:MOST_PLOTS])
    loaded = pairing.candidate and pairing.candidate.fingerprint
    sides = f"{_side_name(pairing.baseline)} → {_side_name(pairing.candidate)}"
    target = pairing.target
    where = [target.node, target.device if target.device != target.sku else None]
    return DeviceView(
        title=target.sku or "Results",
        sides=" · ".join(filter(None, [sides, loaded.device.name if loaded else None, *where])),
        benchmarks=shown,
        left_off=len(grouped) - len(shown),
        median_only=[name for name, own in shown.items() if [m.metric for m in own] == ["median"]],
        axis=plots.ChangeAxis([m for own in shown.values() for m in own if m.change is not None]),
        with_peaks=any(metric.peak_share is not None for metric in metrics),
        slopes=slope_plots(pairing, metrics)[:MOST_PLOTS],
        distributions=[curve for curve in curves if curve],
        facts=stack_facts(pairing),
        log=operator_log(pairing, list(shown)[:MOST_PLOTS]),
    )


def _worst_benchmarks(verdict: Verdict) -> list[tuple[str, list[Metric], Diagnosis | None]]:
    worse: dict[tuple[Target, str], list[Metric]] = defaultdict(list)
    for metric in verdict.metrics:
        if metric.measured_worse:
            worse[metric.target, metric.benchmark].append(metric)
    why = {(d.target, d.benchmark): d for d in verdict.diagnoses}
    with_place = len({metric.target for metric in verdict.metrics}) > 1
    return [
        (
            f"{name} on {target}" if with_place else name,
            sorted(own, key=lambda m: m.metric),
            why.get((target, name)),
        )
        for (target, name), own in list(worse.items())[:MOST_ON_TOP]
    ]


def render_html(comparison: Comparison, started: datetime | None, made_by: Invocation) -> str:
    verdict = comparison.verdict
    by_target: dict[Target, list[Metric]] = defaultdict(list)
    for metric in verdict.metrics:
        by_target[metric.target].append(metric)
    worst = {target: metrics[0].outcome.rank for target, metrics in by_target.items()}
    pairings = comparison.pairings
    if len(pairings) > MOST_DEVICES:
        pairings = tuple(sorted(pairings, key=lambda one: worst.get(one.target, len(Outcome))))
    devices = [_view(pairing, by_target[pairing.target]) for pairing in pairings[:MOST_DEVICES]]
    return render_page(
        "gate.html",
        verdict=verdict,
        devices=devices,
        more_devices=len(pairings) - len(devices),
        benchmarks=sorted({name for device in devices for name in device.benchmarks}),
        started=started,
        command=str(made_by),
        steps=next_steps(comparison, made_by),
        worse=_worst_benchmarks(verdict),
        advice=wording.ADVICE[verdict.outcome],
        plots=plots,
        worst=lambda metrics: min(metrics, key=lambda m: (m.outcome.rank, m.metric != "median")),
    )


def _without_secrets(value: object) -> str:
    """Hides the secrets in a value. Markup is made of values that have been through here."""
    return value if isinstance(value, Markup) else hide(str(value))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("perfgate.report"),
        autoescape=True,
        finalize=_without_secrets,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = _prose
    return environment


def render_page(template: str, **values: object) -> str:
    page = (
        _environment()
        .get_template(template)
        .render(
            version=__version__,
            symbols=wording.SYMBOLS,
            wording=wording,
            format_value=format_value,
            **values,
        )
    )
    return wording.without_controls(page)
