"""The report of a canary: its document, its page, and what CI and Prometheus read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from perfgate.canary.next_steps import fleet_steps
from perfgate.canary.verdict import (
    FAILED,
    LEFT_OUT,
    Control,
    ControllerState,
    Decision,
    FleetVerdict,
    NodeResult,
    SkuResult,
    Status,
)
from perfgate.canary.words import MOST_NAMES, change_of, in_words, why_decided
from perfgate.matrix.hosts import fold_nodes
from perfgate.model.findings import Outcome
from perfgate.model.fleet_reason import NO_ROOM, Because
from perfgate.model.target import Target
from perfgate.model.units import count, format_percent, some
from perfgate.report.cases import Case
from perfgate.report.document import Document, Line, Step, Tag, Tone
from perfgate.report.folder import Files, Keep, write_report
from perfgate.report.html import render_page
from perfgate.report.json import dump
from perfgate.report.junit import render_junit
from perfgate.report.markdown import render_markdown, within
from perfgate.report.next_steps import Invocation
from perfgate.report.nodemap import NodeMap, Reading
from perfgate.report.prometheus import new_gauge
from perfgate.report.words import printable
from perfgate.store.reports import JUNIT, METRICS, REPORT, SUMMARY

TONES = {Decision.STOP: Tone.REGRESSION, Decision.HOLD: Tone.INCONCLUSIVE, Decision.GO: Tone.PASS}
_CELL_KEYS = ("metric", "outcome", "change", "tolerances")
_QUIET = (Status.PASSED, Status.CONTROL, Status.WAITING)
_RECOVERIES = {
    Outcome.PASS: "rolled back, and proved recovered",
    Outcome.INCONCLUSIVE: "rolled back, but too noisy to prove it recovered",
    Outcome.REGRESSION: "rolled back, and not recovered",
    Outcome.BROKEN: "not proved to be rolled back",
}
MOST_MOMENTS = 300  # The timeline shows the newest.
_STATUS_TONES = {
    **dict.fromkeys((*LEFT_OUT, Status.LOST), Tone.BROKEN),
    **dict.fromkeys((Status.HARMED, Status.WORSE), Tone.REGRESSION),
    Status.UNDECIDED: Tone.INCONCLUSIVE,
    Status.PASSED: Tone.PASS,
}
# A SKU without a decision holds for one of these reasons, which say more than HOLD does.
_UNDER_WAY = {
    Because.UNDER_WAY: "running",
    Because.PAUSED: "paused",
    Because.CONTROLLER_GONE: "died",
}


def _stacks(verdict: FleetVerdict) -> str:
    """Returns words such as "550 to 560", or none where the results name no two stacks."""
    changes = (f"{sku.old} to {sku.new}" for sku in verdict.skus if sku.old != sku.new)
    return some(list(dict.fromkeys(changes)), 3)


def _controller_line(control: Control) -> Line:
    tone = Tone.STRONG if control.is_alive else Tone.BROKEN
    return Line(f"The controller is {control.state}: {control.words}.", tone=tone)


def _state(control: Control | None) -> str:
    """Returns what an unfinished controller is doing, in a word or two."""
    if not control or control.state is ControllerState.FINISHED:
        return ""
    if control.state is ControllerState.GONE:
        return "died"
    return "rolling back" if control.is_rollback else control.state


def standing(sku: SkuResult) -> str:
    """Returns the SKU's decision, or else what its controller is doing."""
    return _UNDER_WAY.get(sku.reason.why, sku.decision).upper()


def whereabouts(sku: SkuResult, control: Control | None) -> list[tuple[str, list[str]]]:
    """Returns the nodes that have the new stack, that wait for it, and the others."""
    if not control:
        return []
    new, waiting, old, unknown = f"on {sku.new}", "waiting", f"on {sku.old}", "stack not known"
    groups: dict[str, list[str]] = {label: [] for label in (new, waiting, old, unknown)}
    for node in sku.nodes:
        stack = control.stacks[node.node]
        may_follow = sku.decision is not Decision.STOP and stack == sku.old
        if may_follow and node.status in (Status.WAITING, Status.CONTROL):
            groups[waiting].append(node.node)
        else:
            groups[new if stack == sku.new else old if stack else unknown].append(node.node)
    return [(label, nodes) for label, nodes in groups.items() if nodes]


def listed(nodes: Sequence[str], most: int) -> list[str]:
    """Returns the names, or ranges of them if there are more than `most`."""
    return fold_nodes(nodes) if len(nodes) > most else list(nodes)


def _progress(verdict: FleetVerdict) -> str:
    """Returns words such as "4 of 40 nodes have the new stack"."""
    if not (control := verdict.control):
        return ""
    stacks = [(control.stacks[node.node], sku) for sku in verdict.skus for node in sku.nodes]
    new = sum(stack == sku.new for stack, sku in stacks)
    said = f"{new:,} of {count(len(stacks), 'node')} {'has' if new == 1 else 'have'} the new stack"
    unknown = sum(stack is None for stack, _ in stacks)
    return f"{said}, and {unknown:,} did not show which" if unknown else said


def _sku_line(sku: SkuResult, control: Control | None) -> Line:
    below = [Line(tally(sku), tone=Tone.SOFT)]
    for label, nodes in whereabouts(sku, control):
        names = some(listed(nodes, MOST_NAMES), MOST_NAMES)
        below.append(Line(f"{label}: {names if len(names) <= 300 else some(nodes, MOST_NAMES)}"))
    below += [Line(trouble, tone=Tone.STRONG) for trouble in _lines_of_troubled(sku)]
    asides = []
    if sku.counts[Status.UNDECIDED]:
        asides.append("an undecided node has too much noise or too few samples by itself")
    if sku.slow_before:
        slow = [f"{node} ({why})" for node, why in sku.slow_before.items()]
        below.append(Line(f"slow before: {some(slow)}"))
    for loaded, nodes in stacks_in(sku) if control else ():
        asides.append(f"loaded on {some(nodes, MOST_NAMES)}: {loaded}")
    below += [Line(aside, tone=Tone.SOFT) for aside in (*asides, *sku.notes)]
    change = f" ({sku.old} to {sku.new})" if sku.old != sku.new else ""
    label = f"{standing(sku):4}"
    return Line(
        f"{sku.sku}{change}: {why_decided(sku)}", label, TONES[sku.decision], below, joint=" "
    )


def _lines_of_troubled(sku: SkuResult) -> list[str]:
    """Returns one line for all nodes that have the same status for the same reason."""
    groups = defaultdict(list)
    for node in troubled(sku):
        reason = (
            "" if node.status in (Status.UNDECIDED, Status.ROLLED_BACK) else in_words(node.reason)
        )
        why = "; ".join(part for part in (reason, recovery(node)) if part)
        groups[node.status, why].append(node.node)
    lines = []
    for (status, why), names in groups.items():
        line = f"{status} {some(names, MOST_NAMES)}"
        lines.append(f"{line}: {why}" if why else line)
    return lines


def recovery(node: NodeResult) -> str:
    if node.status is Status.ROLLED_BACK and not node.recovery:
        return "it shows the old stack, and has not been measured since"
    return _RECOVERIES.get(node.recovery, "") if node.recovery else ""


def tally(sku: SkuResult) -> str:
    counts = sku.counts
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def troubled(sku: SkuResult) -> list[NodeResult]:
    """Returns the nodes that need a look, the worst first."""
    order = list(Status)
    nodes = (node for node in sku.nodes if node.status not in _QUIET or node.reason == NO_ROOM)
    return sorted(nodes, key=lambda node: order.index(node.status))


def alike(nodes: Iterable[NodeResult]) -> list[tuple[NodeResult, list[str]]]:
    """Gathers the nodes of which the same is to be said: the first of them, and all their names."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.status, in_words(node.reason), node.recovery].append(node)
    return [(group[0], [node.node for node in group]) for group in groups.values()]


def stacks_in(sku: SkuResult) -> list[tuple[str, list[str]]]:
    """Returns what is loaded and by which nodes, the most common first."""
    groups = defaultdict(list)
    for node in sku.nodes:
        if node.loaded:
            groups[node.loaded].append(node.node)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def cases_of_fleet(verdict: FleetVerdict) -> list[Case]:
    """Returns a test case for each SKU. A GO may leave nodes out, so no node is a case."""
    cases = []
    for sku in verdict.skus:
        headline = f"{sku.decision.upper()}: {why_decided(sku)}"
        lines = [tally(sku)]
        lines += [
            f"{', '.join(names)} {node.status}: {in_words(node.reason)}"
            for node, names in alike(troubled(sku))
        ]
        outcome = Outcome(TONES[sku.decision])
        cases.append(Case(sku.sku, "rollout", outcome, headline, "\n".join(lines)))
    return cases


def render_fleet_json(verdict: FleetVerdict) -> str:
    def of_node(node: NodeResult) -> dict[str, object]:
        cells = {
            name: {key: getattr(cell, key) for key in _CELL_KEYS}
            for name, cell in node.cells.items()
        }
        stack = {"stack": verdict.control.stacks[node.node]} if verdict.control else {}
        return vars(node) | {"reason": in_words(node.reason), "cells": cells} | stack

    skus = [
        vars(sku) | {"reason": in_words(sku.reason), "nodes": list(map(of_node, sku.nodes))}
        for sku in verdict.skus
    ]
    document: dict[str, Any] = {"decision": verdict.decision} | vars(verdict) | {"skus": skus}
    if control := document.pop("control"):
        document["controller"] = control.state
    return dump("canary", document)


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


def _waves(sku: SkuResult) -> list[tuple[int, list[str], str]]:
    """Returns each wave's number, its nodes, and how many of them have each status."""
    by_wave = defaultdict(list)
    for node in sku.nodes:
        if node.wave:
            by_wave[node.wave].append(node)
    waves = []
    for number, nodes in sorted(by_wave.items()):
        counts = Counter(node.status for node in nodes)
        statuses = ", ".join(f"{times} {status}" for status, times in counts.items())
        waves.append((number, [node.node for node in nodes], statuses))
    return waves


def _readings(sku: SkuResult) -> Iterator[Reading]:
    """Yields each node's status, and its worst change in each benchmark."""
    is_held = sku.decision is Decision.HOLD and sku.reason.why not in _UNDER_WAY
    for node in sku.nodes:
        target, tone = Target(sku.sku, node.node), _STATUS_TONES.get(node.status, Tone.SOFT)
        is_open = is_held and node.status is Status.UNDECIDED
        failed = is_open or node.status in (*FAILED, *LEFT_OUT) or node.reason == NO_ROOM
        why = "; ".join(filter(None, (in_words(node.reason), recovery(node))))
        in_cell = node.status if failed else ""
        yield Reading(target, "node status", tone, failed, "", in_cell, label=node.status, note=why)
        for name, cell in node.cells.items():
            tone = Tone(cell.outcome)
            failed = tone is Tone.REGRESSION or (is_open and tone is Tone.INCONCLUSIVE)
            yield Reading(target, name, tone, failed, cell.metric, change_of(cell), cell.tolerances)


@dataclass(frozen=True)
class FleetReport:
    """A fleet's verdict in words, worked out once for all that shows it."""

    verdict: FleetVerdict
    made_by: Invocation
    at: datetime = field(default_factory=partial(datetime.now, UTC))

    @cached_property
    def document(self) -> Document:
        verdict, at, control = self.verdict, self.at, self.verdict.control
        skus, state, decision = self._worst_first, _state(control), verdict.decision.upper()
        counts = ", ".join(f"{n} {word}" for word, n in Counter(map(standing, skus)).items())
        # Until the controller has ended, only a STOP is final.
        title = [decision] if verdict.decision is Decision.STOP or not state else []
        return Document(
            [_sku_line(sku, control) for sku in verdict.skus],
            outcome=Tag(verdict.decision, TONES[verdict.decision]),
            headline="; ".join(
                filter(None, (f"{counts} of {count(len(skus), 'SKU')}", _progress(verdict)))
            ),
            title=f"Canary: {', '.join(filter(None, [*title, state]))}",
            subject=" · ".join(filter(None, (_stacks(verdict), f"{at:%Y-%m-%d %H:%M} UTC"))),
            error_rates=(
                f"a false STOP in at most {format_percent(verdict.false_alarm)} of rollouts, "
                f"a false GO in at most {format_percent(verdict.false_pass)} for each metric"
            ),
            summary=[_controller_line(control)] if control and state else [],
            steps=[Step(*step) for step in fleet_steps(verdict, self.made_by)],
        )

    @cached_property
    def _worst_first(self) -> list[SkuResult]:
        return sorted(self.verdict.skus, key=lambda sku: list(Decision).index(sku.decision))

    def render_html(self, is_kept: bool = False) -> str:
        """Renders the page. That of a rollout reloads itself, unless it is a copy to be kept."""
        verdict = self.verdict
        readings = [reading for sku in verdict.skus for reading in _readings(sku)]
        return render_page(
            "fleet.html",
            self.document,
            str(self.made_by),
            skus=self._worst_first,
            map=NodeMap(sorted(readings, key=lambda reading: -(reading.size or 0))),
            reloads=verdict.control and not is_kept,
            started=self.at,
            tones=TONES,
            control=verdict.control,
            moments=verdict.control.timeline[::-1][:MOST_MOMENTS] if verdict.control else (),
            tally=tally,
            troubled=troubled,
            alike=alike,
            recovery=recovery,
            stacks_in=stacks_in,
            standing=standing,
            whereabouts=whereabouts,
            listed=listed,
            waves_of=_waves,
            in_words=in_words,
            why_decided=why_decided,
        )

    def publish(self, out: Path, keep: Keep | None = None) -> Path:
        def keep_at_rest(files: Files) -> None:
            if keep:
                keep(
                    {**files, REPORT: self.render_html(is_kept=True)}
                    if self.verdict.control
                    else files
                )

        files: dict[str, str | bytes] = {
            "canary.json": render_fleet_json(self.verdict),
            REPORT: self.render_html(),
            JUNIT: render_junit(cases_of_fleet(self.verdict), self.verdict.exit_code),
            SUMMARY: within(render_markdown(self.document)),
            METRICS: render_fleet_prometheus(self.verdict, self.at.timestamp()),
        }
        return write_report(out, files, keep=keep_at_rest)
