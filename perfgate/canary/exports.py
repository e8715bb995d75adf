"""Exports a canary's verdict to CI, pull requests and Prometheus, and says what to run next."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest

from perfgate.canary.terminal import MOST_NAMES, alike, error_rates, recovery, tally, troubled
from perfgate.canary.verdict import (
    LEFT_OUT,
    NO_ROOM,
    ControllerState,
    Decision,
    FleetVerdict,
    SkuResult,
    Status,
)
from perfgate.canary.wording import in_words, stacks
from perfgate.model.findings import Outcome
from perfgate.model.units import some
from perfgate.report.cases import Case
from perfgate.report.markdown import MOST_ROWS, table, text
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import new_gauge
from perfgate.report.wording import printable

_MOST_STEPS = 6
_OUTCOMES = {
    Decision.STOP: Outcome.REGRESSION,
    Decision.HOLD: Outcome.INCONCLUSIVE,
    Decision.GO: Outcome.PASS,
}


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    """The commands to run next, each after its purpose. They all need a rollout's nodes."""
    if "judge" in made_by.words[:2]:
        return []
    steps = list(_steering_steps(verdict, made_by))
    if not (verdict.control and verdict.control.is_alive):
        steps += [step for sku in verdict.skus for step in _steps_of(sku, verdict, made_by)]
    return steps[:_MOST_STEPS]


def _steering_steps(verdict: FleetVerdict, made_by: Invocation) -> Iterator[tuple[str, str]]:
    if not (control := verdict.control):
        return
    if control.is_alive:
        if control.state is ControllerState.PAUSED:
            yield "go on", made_by.steer("resume")
        elif any(sku.decision is not Decision.STOP for sku in verdict.skus):
            yield "pause it", made_by.steer("pause")
        yield "take over and undo it", made_by.canary("rollback", "--apply")
        return
    for flags in control.go_on:
        yield "go on", made_by.canary("--apply", *flags)
    if control.to_undo:
        words = [word for sku in control.to_undo for word in ("--sku", sku)]
        purpose = f"undo {some(control.to_undo)}"
        if any(node.reason == NO_ROOM for sku in verdict.skus for node in sku.nodes):
            words.append("--all-at-once")
            purpose += ", beyond `max_out`"
        yield purpose, made_by.canary("rollback", "--apply", *words)


def _steps_of(
    sku: SkuResult, verdict: FleetVerdict, made_by: Invocation
) -> Iterator[tuple[str, str]]:
    harmed = [one.node for one in sku.nodes if one.status is Status.HARMED]
    unfit = [one.node for one in sku.nodes if one.status in LEFT_OUT or one.status is Status.LOST]
    if harmed and verdict.control and sku.sku in verdict.control.to_bisect:
        words = ["--stacks", f"{sku.old},{sku.new}", "--sku", sku.sku, "--node", harmed[0]]
        words += [word for glob in verdict.control.to_bisect[sku.sku] for word in ("-k", glob)]
        bisect = made_by.command("bisect", "--apply", *words)
        yield "find the release, with those between them added", bisect
    if unfit:
        yield f"check {unfit[0]}", made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])


def cases_of_fleet(verdict: FleetVerdict) -> list[Case]:
    """One test case for each SKU. A GO may leave nodes out, so no node is a case of its own."""
    cases = []
    for sku in in_words(verdict).skus:
        headline = f"{sku.decision.upper()}: {sku.reason}"
        lines = [tally(sku)]
        lines += [f"{', '.join(names)} {n.status}: {n.reason}" for n, names in alike(troubled(sku))]
        cases.append(Case(sku.sku, "rollout", _OUTCOMES[sku.decision], headline, "\n".join(lines)))
    return cases


def fleet_summary(verdict: FleetVerdict) -> Iterator[str]:
    """The blocks of the Markdown summary."""
    verdict = in_words(verdict)
    yield f"## perfgate canary: {verdict.decision.upper()}"
    date = f"{verdict.control.heartbeat:%Y-%m-%d %H:%M} UTC" if verdict.control else ""
    if subject := " · ".join(filter(None, (stacks(verdict), date))):
        yield f"**{text(subject)}**"
    yield f"With {error_rates(verdict)}."
    skus = [(sku.decision.upper(), sku.sku, sku.reason, tally(sku)) for sku in verdict.skus]
    yield table(("", "SKU", "why", "nodes"), skus)
    for sku in verdict.skus:
        if groups := alike(troubled(sku))[:MOST_ROWS]:
            rows = [
                (sku.sku, some(names, MOST_NAMES), one.status, one.reason, recovery(one))
                for one, names in groups
            ]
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
    if control := verdict.control:
        about = "When the controller was last known to be alive."
        gauge("canary_heartbeat_timestamp_seconds", about).set(control.heartbeat.timestamp())
        states = gauge("canary_controller", "1 for the controller's state, else 0.", "state")
        for state in ControllerState:
            states.labels(state).set(state is control.state)
    return generate_latest(registry)
