"""Exports a canary's verdict to CI, pull requests and Prometheus, and says what to run next."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest

from perfgate.canary.terminal import error_rates, recovery, tally, troubled
from perfgate.canary.verdict import LEFT_OUT, Decision, FleetVerdict, SkuResult, Status
from perfgate.model.findings import Outcome
from perfgate.report.cases import Case
from perfgate.report.markdown import MOST_ROWS, table
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import new_gauge
from perfgate.report.wording import printable

_MOST_STEPS = 4
_OUTCOMES = {
    Decision.STOP: Outcome.REGRESSION,
    Decision.HOLD: Outcome.INCONCLUSIVE,
    Decision.GO: Outcome.PASS,
}


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    """The commands to run next, each after its purpose. They all need a rollout's nodes."""
    if "judge" in made_by.words[:2]:
        return []
    steps = [step for sku in verdict.skus for step in _steps_of(sku, made_by)]
    return steps[:_MOST_STEPS]


def _steps_of(sku: SkuResult, made_by: Invocation) -> Iterator[tuple[str, str]]:
    harmed = [one.node for one in sku.nodes if one.status is Status.HARMED]
    unfit = [one.node for one in sku.nodes if one.status in LEFT_OUT or one.status is Status.LOST]
    if harmed:
        stacks = f"{sku.old},{sku.new}"
        bisect = made_by.command(
            "bisect", "--apply", "--stacks", stacks, "--sku", sku.sku, "--node", harmed[0]
        )
        yield "find the release, with those between them added", bisect
    if unfit:
        yield f"check {unfit[0]}", made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])
    if sku.decision is Decision.HOLD:
        undo = made_by.command("canary", "rollback", "--apply", "--sku", sku.sku)
        yield f"undo {sku.sku}, in place of going on with the same command", undo


def cases_of_fleet(verdict: FleetVerdict) -> list[Case]:
    """One test case for each SKU. A GO may leave nodes out, so no node is a case of its own."""
    cases = []
    for sku in verdict.skus:
        headline = f"{sku.decision.upper()}: {sku.reason}"
        lines = [tally(sku)]
        lines += [f"{node.node} {node.status}: {node.reason}" for node in troubled(sku)]
        cases.append(Case(sku.sku, "rollout", _OUTCOMES[sku.decision], headline, "\n".join(lines)))
    return cases


def fleet_summary(verdict: FleetVerdict) -> Iterator[str]:
    """The blocks of the Markdown summary."""
    yield f"## perfgate canary: {verdict.decision.upper()}"
    yield f"With {error_rates(verdict)}."
    skus = [(sku.decision.upper(), sku.sku, sku.reason, tally(sku)) for sku in verdict.skus]
    yield table(("", "SKU", "why", "nodes"), skus)
    for sku in verdict.skus:
        if nodes := troubled(sku)[:MOST_ROWS]:
            rows = [(sku.sku, one.node, one.status, one.reason, recovery(one)) for one in nodes]
            yield table(("SKU", "node", "status", "why", "now"), rows)


def render_fleet_prometheus(verdict: FleetVerdict, finished: float) -> bytes:
    registry = CollectorRegistry()
    gauge = partial(new_gauge, registry)
    gauge("canary_finished_timestamp_seconds", "When the verdict was made.").set(finished)
    decisions = gauge("canary_decision", "1 for a SKU's decision, else 0.", "sku", "decision")
    nodes = gauge("canary_nodes", "How many have each status.", "sku", "status")
    for sku in verdict.skus:
        for decision in Decision:
            decisions.labels(printable(sku.sku), decision).set(decision is sku.decision)
        for status in Status:
            nodes.labels(printable(sku.sku), status).set(sku.counts[status])
    return generate_latest(registry)
