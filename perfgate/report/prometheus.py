"""This module renders a verdict for node_exporter. deploy/alerts.yaml has rules for it."""

from collections import Counter
from functools import partial

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from perfgate.model.findings import Outcome
from perfgate.model.pairing import Comparison
from perfgate.model.run import Target
from perfgate.report.wording import printable

_WHERE = ("sku", "node", "device")
_OUTCOMES = (Outcome.REGRESSION, Outcome.BROKEN, Outcome.INCONCLUSIVE, Outcome.PASS)


def _labels(target: Target, *more: str) -> list[str]:
    return [printable(value or "") for value in (target.sku, target.node, target.device, *more)]


def new_gauge(registry: CollectorRegistry, name: str, about: str, *labels: str) -> Gauge:
    return Gauge(f"perfgate_{name}", about, labels, registry=registry)


def render_prometheus(comparison: Comparison, finished: float) -> bytes:
    verdict, registry = comparison.verdict, CollectorRegistry()
    gauge = partial(new_gauge, registry)
    gauge("finished_timestamp_seconds", "When the verdict was made.").set(finished)
    outcomes = gauge("outcome", "1 for a device's outcome, else 0.", *_WHERE, "outcome")
    changes = gauge("change_ratio", "Positive is worse.", *_WHERE, "benchmark", "metric")
    findings = gauge("findings", "How many hard gates failed.", *_WHERE, "code")

    worst = {pairing.target: Outcome.PASS for pairing in comparison.pairings}
    faults = [(Target(f.sku, f.node, f.device), f.code, f.outcome) for f in verdict.findings]
    seen = [(metric.target, metric.outcome) for metric in verdict.metrics]
    seen += [(target, outcome) for target, _, outcome in faults if outcome]
    for target, outcome in seen:
        if outcome in _OUTCOMES and outcome.rank < worst.get(target, Outcome.PASS).rank:
            worst[target] = outcome
    for target, own in worst.items():
        for outcome in _OUTCOMES:
            outcomes.labels(*_labels(target, outcome)).set(outcome is own)
    for (target, code), number in Counter((t, code) for t, code, bad in faults if bad).items():
        findings.labels(*_labels(target, code)).set(number)
    for metric in verdict.metrics:
        if metric.change is not None:
            labels = _labels(metric.target, metric.benchmark, metric.metric)
            changes.labels(*labels).set(metric.change)
    return generate_latest(registry)
