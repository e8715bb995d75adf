"""The report of a canary: its document, its page, and what CI and Prometheus read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from perfgate.canary.verdict import (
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
from perfgate.model.findings import Outcome
from perfgate.model.fleet_reason import NO_ROOM
from perfgate.model.units import count, format_percent, some
from perfgate.model.verdict import Cell
from perfgate.report.cases import Case
from perfgate.report.document import Document, Line, Step, Tag, Tone
from perfgate.report.folder import Keep, write_report
from perfgate.report.html import render_page
from perfgate.report.json import dump
from perfgate.report.junit import render_junit
from perfgate.report.markdown import render_markdown, within
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import new_gauge
from perfgate.report.words import printable
from perfgate.store.reports import JUNIT, METRICS, REPORT, SUMMARY

_MOST_GROUPS = 12
_MOST_STEPS = 6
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
MOST_CELLS = 100_000  # All heat maps together have no more. The worst nodes come first.


def _stacks(verdict: FleetVerdict) -> str:
    """Returns words such as "550 to 560", or none where the results name no two stacks."""
    changes = (f"{sku.old} to {sku.new}" for sku in verdict.skus if sku.old != sku.new)
    return some(list(dict.fromkeys(changes)), 3)


def _controller_line(control: Control) -> Line:
    tone = Tone.STRONG if control.is_alive else Tone.BROKEN
    return Line(f"The controller is {control.state}: {control.words}.", tone=tone)


def _sku_line(sku: SkuResult, with_stacks: bool) -> Line:
    troubles = _lines_of_troubled(sku)
    below = [Line(tally(sku), tone=Tone.SOFT), *map(Line, troubles[:_MOST_GROUPS])]
    asides = []
    if sku.counts[Status.UNDECIDED]:
        asides.append("an undecided node has too much noise or too few samples by itself")
    if len(troubles) > _MOST_GROUPS:
        asides.append("the report and --json name the rest")
    if sku.slow_before:
        slow = [f"{node} ({why})" for node, why in sku.slow_before.items()]
        below.append(Line(f"slow before: {some(slow)}"))
    for loaded, nodes in stacks_in(sku) if with_stacks else ():
        asides.append(f"loaded on {some(nodes, MOST_NAMES)}: {loaded}")
    below += [Line(aside, tone=Tone.SOFT) for aside in (*asides, *sku.notes)]
    change = f" ({sku.old} to {sku.new})" if sku.old != sku.new else ""
    label = f"{sku.decision.upper():4}"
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


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    """Returns the commands to run next, each after its purpose. They all need a rollout's nodes."""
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
    harmed = [node.node for node in sku.nodes if node.status is Status.HARMED]
    unfit = [node.node for node in sku.nodes if node.status in (*LEFT_OUT, Status.LOST)]
    if harmed and verdict.control and sku.sku in verdict.control.to_bisect:
        words = ["--stacks", f"{sku.old},{sku.new}", "--sku", sku.sku, "--node", harmed[0]]
        words += [word for glob in verdict.control.to_bisect[sku.sku] for word in ("-k", glob)]
        bisect = made_by.command("bisect", "--apply", *words)
        yield "find the release, with those between them added", bisect
    if unfit:
        yield f"check {unfit[0]}", made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])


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
        return vars(node) | {"reason": in_words(node.reason), "cells": cells}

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


def _benchmarks(sku: SkuResult) -> list[str]:
    return sorted({name for node in sku.nodes for name in node.cells})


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


def _heat_map_rows(sku: SkuResult, most_cells: int) -> list[NodeResult]:
    statuses = list(Status)

    def worst_first(node: NodeResult) -> tuple[int, float]:
        largest_change = max(cell.tolerances or 0 for cell in node.cells.values())
        return statuses.index(node.status), -largest_change

    measured = sorted((node for node in sku.nodes if node.cells), key=worst_first)
    return measured[: most_cells // max(len(_benchmarks(sku)), 1)]


def _shade(cell: Cell) -> str:
    """The cell's CSS class: failed, or worse or better by so many halves of the tolerance."""
    if cell.outcome is Outcome.REGRESSION:
        return "x"
    halves = max(min(int(2 * (cell.tolerances or 0)), 2), -1)
    return {-1: "b", 0: "", 1: "w", 2: "ww"}[halves]


@dataclass(frozen=True)
class FleetReport:
    """A fleet's verdict in words, worked out once for all that shows it."""

    verdict: FleetVerdict
    made_by: Invocation
    at: datetime = field(default_factory=partial(datetime.now, UTC))

    @cached_property
    def document(self) -> Document:
        verdict, at, control = self.verdict, self.at, self.verdict.control
        decisions = [sku.decision for sku in verdict.skus]
        counts = ", ".join(f"{decisions.count(d)} {d.upper()}" for d in Decision if d in decisions)
        is_running = control and control.state is not ControllerState.FINISHED
        return Document(
            [_sku_line(sku, with_stacks=control is not None) for sku in verdict.skus],
            outcome=Tag(verdict.decision, TONES[verdict.decision]),
            headline=f"{counts} of {count(len(decisions), 'SKU')}",
            title=f"Canary: {verdict.decision.upper()}",
            subject=" · ".join(filter(None, (_stacks(verdict), f"{at:%Y-%m-%d %H:%M} UTC"))),
            error_rates=(
                f"a false STOP in at most {format_percent(verdict.false_alarm)} of rollouts, "
                f"a false GO in at most {format_percent(verdict.false_pass)} for each metric"
            ),
            summary=[_controller_line(control)] if control and is_running else [],
            steps=[Step(*step) for step in fleet_steps(verdict, self.made_by)],
        )

    def render_html(self) -> str:
        verdict = self.verdict
        worst_first = sorted(verdict.skus, key=lambda sku: list(Decision).index(sku.decision))
        return render_page(
            "fleet.html",
            self.document,
            str(self.made_by),
            verdict=replace(verdict, skus=tuple(worst_first)),
            started=self.at,
            tones=TONES,
            control=verdict.control,
            moments=verdict.control.timeline[::-1][:MOST_MOMENTS] if verdict.control else (),
            tally=tally,
            troubled=troubled,
            alike=alike,
            recovery=recovery,
            stacks_in=stacks_in,
            benchmarks_of=_benchmarks,
            waves_of=_waves,
            rows_of=lambda sku: _heat_map_rows(sku, MOST_CELLS // len(verdict.skus)),
            text=change_of,
            in_words=in_words,
            why_decided=why_decided,
            shade=_shade,
        )

    def publish(self, out: Path, keep: Keep | None = None) -> Path:
        files: dict[str, str | bytes] = {
            "canary.json": render_fleet_json(self.verdict),
            REPORT: self.render_html(),
            JUNIT: render_junit(cases_of_fleet(self.verdict), self.verdict.exit_code),
            SUMMARY: within(render_markdown(self.document)),
            METRICS: render_fleet_prometheus(self.verdict, self.at.timestamp()),
        }
        return write_report(out, files, keep=keep)
