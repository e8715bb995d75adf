"""A canary's verdict for CI systems, pull requests and Prometheus, and what to run next."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest

from perfgate.canary import terminal as fleet
from perfgate.canary.verdict import LEFT_OUT, Decision, FleetVerdict, Status
from perfgate.model.findings import Outcome
from perfgate.report.cases import Case
from perfgate.report.markdown import MOST_ROWS, table
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import new_gauge
from perfgate.report.wording import printable


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    if "judge" in made_by.words[:2]:
        return []
    steps = []
    for sku in verdict.skus:
        harmed = [node.node for node in sku.nodes if node.status is Status.HARMED]
        unfit = [node.node for node in sku.nodes if node.status in (*LEFT_OUT, Status.LOST)]
        if harmed:
            where = ("--sku", sku.sku, "--node", harmed[0])
            bisect = made_by.command(
                "bisect", "--apply", "--stacks", f"{sku.old},{sku.new}", *where
            )
            steps.append(("find the release, with those between them added", bisect))
        if unfit:
            doctor = made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])
            steps.append((f"check {unfit[0]}", doctor))
        if sku.decision is Decision.HOLD:
            undo = made_by.command("canary", "rollback", "--apply", "--sku", sku.sku)
            steps.append((f"undo {sku.sku}, in place of going on with the same command", undo))
    return steps[:4]


_OF_DECISION = {Decision.STOP: Outcome.REGRESSION, Decision.HOLD: Outcome.INCONCLUSIVE}


def cases_of_fleet(verdict: FleetVerdict) -> list[Case]:
    """A GO may leave nodes out, so only the SKU's decision passes or fails."""
    return [
        Case(
            sku.sku,
            "rollout",
            _OF_DECISION.get(sku.decision, Outcome.PASS),
            f"{sku.decision.upper()}: {sku.reason}",
            "\n".join(
                [
                    fleet.tally(sku),
                    *(f"{n.node} {n.status}: {n.reason}" for n in fleet.troubled(sku)),
                ]
            ),
        )
        for sku in verdict.skus
    ]


def fleet_summary(verdict: FleetVerdict) -> Iterator[str]:
    yield f"## perfgate canary: {verdict.decision.upper()}"
    yield f"With {fleet.error_rates(verdict)}."
    rows = ((s.decision.upper(), s.sku, s.reason, fleet.tally(s)) for s in verdict.skus)
    yield table(("", "SKU", "why", "nodes"), rows)
    for sku in verdict.skus:
        if nodes := fleet.troubled(sku)[:MOST_ROWS]:
            troubled = ((sku.sku, n.node, n.status, n.reason, fleet.recovery(n)) for n in nodes)
            yield table(("SKU", "node", "status", "why", "now"), troubled)


def render_fleet_prometheus(verdict: FleetVerdict, finished: float) -> bytes:
    gauge = partial(new_gauge, registry := CollectorRegistry())
    gauge("canary_finished_timestamp_seconds", "When the verdict was made.").set(finished)
    decisions = gauge("canary_decision", "1 for a SKU's decision, else 0.", "sku", "decision")
    nodes = gauge("canary_nodes", "How many have each status.", "sku", "status")
    for sku in verdict.skus:
        for decision in Decision:
            decisions.labels(printable(sku.sku), decision).set(decision is sku.decision)
        for status in Status:
            nodes.labels(printable(sku.sku), status).set(sku.counts[status])
    return generate_latest(registry)
