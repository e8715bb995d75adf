"""Puts a canary's verdict into words for a terminal, and into JSON for programs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType

from perfgate.canary.verdict import (
    NO_ROOM,
    Control,
    ControllerState,
    Decision,
    FleetVerdict,
    NodeResult,
    SkuResult,
    Status,
)
from perfgate.canary.wording import in_words
from perfgate.model.findings import Outcome
from perfgate.model.units import count, format_percent, some
from perfgate.report.json import dump
from perfgate.report.terminal import plain

MOST_NAMES, MOST_GROUPS = 12, 12
_STYLES = {Decision.STOP: "bold red", Decision.HOLD: "bold yellow", Decision.GO: "bold green"}
_CELL_KEYS = ("metric", "outcome", "change", "tolerances")
_QUIET = (Status.PASSED, Status.CONTROL, Status.WAITING)
_RECOVERIES = {
    Outcome.PASS: "rolled back, and proved recovered",
    Outcome.INCONCLUSIVE: "rolled back, but too noisy to prove it recovered",
    Outcome.REGRESSION: "rolled back, and not recovered",
    Outcome.BROKEN: "not proved to be rolled back",
}


def recovery(node: NodeResult) -> str:
    if node.status is Status.ROLLED_BACK and not node.recovery:
        return "it shows the old stack, and has not been measured since"
    return _RECOVERIES.get(node.recovery, "") if node.recovery else ""


def tally(sku: SkuResult) -> str:
    counts = sku.counts
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def troubled(sku: SkuResult) -> list[NodeResult]:
    """The nodes that need a look, the worst first."""
    order = list(Status)
    nodes = (node for node in sku.nodes if node.status not in _QUIET or node.reason == NO_ROOM)
    return sorted(nodes, key=lambda node: order.index(node.status))


def alike(nodes: Iterable[NodeResult]) -> list[tuple[NodeResult, list[str]]]:
    """Gathers the nodes of which the same is to be said: the first of them, and all their names."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.status, node.reason, node.recovery].append(node)
    return [(own[0], [node.node for node in own]) for own in groups.values()]


def stacks_in(sku: SkuResult) -> list[tuple[str, list[str]]]:
    """What is loaded and by which nodes, the most common first."""
    groups = defaultdict(list)
    for node in sku.nodes:
        if node.loaded:
            groups[node.loaded].append(node.node)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def error_rates(verdict: FleetVerdict) -> str:
    return (
        f"a false STOP in at most {format_percent(verdict.false_alarm)} of rollouts, a false GO "
        f"in at most {format_percent(verdict.false_pass)} for each metric"
    )


def render_fleet(verdict: FleetVerdict) -> Iterator[RenderableType]:
    for sku in in_words(verdict).skus:
        stacks = f" ({sku.old} to {sku.new})" if sku.old != sku.new else ""
        label = plain(f"{sku.decision.upper():4}", _STYLES[sku.decision])
        yield label + plain(f" {sku.sku}{stacks}: {sku.reason}")
        yield plain(f"     {tally(sku)}", "dim")
        lines = _lines_of_troubled(sku)
        for line in lines[:MOST_GROUPS]:
            yield plain(f"     {line}")
        if sku.counts[Status.UNDECIDED]:
            meaning = "an undecided node has too much noise or too few samples by itself"
            yield plain(f"     {meaning}", "dim")
        if len(lines) > MOST_GROUPS:
            yield plain("     the report and --json name the rest", "dim")
        if sku.slow_before:
            slow = [f"{node} ({why})" for node, why in sku.slow_before.items()]
            yield plain(f"     slow before: {some(slow)}")
        for loaded, nodes in stacks_in(sku) if verdict.control else ():
            yield plain(f"     loaded on {some(nodes, MOST_NAMES)}: {loaded}", "dim")
        for note in sku.notes:
            yield plain(f"     {note}", "dim")
    if verdict.control and verdict.control.state is not ControllerState.FINISHED:
        yield plain(controller_line(verdict.control), "bold")


def controller_line(control: Control) -> str:
    return f"The controller is {control.state}: {control.words}."


def _lines_of_troubled(sku: SkuResult) -> list[str]:
    """One line for all nodes that have the same status for the same reason."""
    groups = defaultdict(list)
    for node in troubled(sku):
        reason = "" if node.status in (Status.UNDECIDED, Status.ROLLED_BACK) else node.reason
        why = "; ".join(part for part in (reason, recovery(node)) if part)
        groups[node.status, why].append(node.node)
    lines = []
    for (status, why), names in groups.items():
        line = f"{status} {some(names, MOST_NAMES)}"
        lines.append(f"{line}: {why}" if why else line)
    return lines


def closing_line(verdict: FleetVerdict) -> RenderableType:
    decisions = [sku.decision for sku in verdict.skus]
    counts = ", ".join(f"{decisions.count(d)} {d.upper()}" for d in Decision if d in decisions)
    label = plain(verdict.decision.upper(), _STYLES[verdict.decision])
    return label + plain(f": {counts} of {count(len(decisions), 'SKU')}; {error_rates(verdict)}.")


def render_fleet_json(verdict: FleetVerdict) -> str:
    def of_node(node: NodeResult) -> dict[str, object]:
        cells = {
            name: {key: getattr(cell, key) for key in _CELL_KEYS}
            for name, cell in node.cells.items()
        }
        return vars(node) | {"cells": cells}

    skus = [
        vars(sku)
        | {"nodes": list(map(of_node, sku.nodes)), "metrics": list(map(vars, sku.metrics))}
        for sku in verdict.skus
    ]
    document: dict[str, Any] = {"decision": verdict.decision} | vars(verdict) | {"skus": skus}
    if control := document.pop("control"):
        document["controller"] = control.state
    return dump("canary", document)
