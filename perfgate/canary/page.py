"""Renders the fleet page: each SKU's decision, the timeline, and a heat map of the nodes."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime

from perfgate.canary import terminal
from perfgate.canary.exports import fleet_steps
from perfgate.canary.verdict import Decision, FleetVerdict, NodeResult, SkuResult, Status
from perfgate.canary.wording import cell_direction, in_words, stacks
from perfgate.model.findings import Outcome
from perfgate.model.verdict import Cell
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation

MOST_MOMENTS = 300  # The timeline shows the newest.
MOST_CELLS = 100_000  # All heat maps together have no more. The worst nodes come first.
TONES = {Decision.STOP: "regression", Decision.HOLD: "inconclusive", Decision.GO: "pass"}


def _benchmarks(sku: SkuResult) -> list[str]:
    return sorted({name for node in sku.nodes for name in node.cells})


def _waves(sku: SkuResult) -> list[tuple[int, list[str], str]]:
    """Each wave's number, its nodes, and how many of them have each status."""
    by_wave = defaultdict(list)
    for node in sku.nodes:
        if node.wave:
            by_wave[node.wave].append(node)
    waves = []
    for number, nodes in sorted(by_wave.items()):
        counts = Counter(node.status for node in nodes)
        tally = ", ".join(f"{times} {status}" for status, times in counts.items())
        waves.append((number, [node.node for node in nodes], tally))
    return waves


def _heat_map_rows(sku: SkuResult, most_cells: int) -> list[NodeResult]:
    statuses = list(Status)

    def worst_first(node: NodeResult) -> tuple[int, float]:
        largest_change = max(cell.tolerances or 0 for cell in node.cells.values())
        return statuses.index(node.status), -largest_change

    measured = sorted((node for node in sku.nodes if node.cells), key=worst_first)
    return measured[: most_cells // max(len(_benchmarks(sku)), 1)]


def _text(cell: Cell) -> str:
    return cell_direction(cell).change(cell.change)


def _shade(cell: Cell) -> str:
    """The cell's CSS class: failed, or worse or better by so many halves of the tolerance."""
    if cell.outcome is Outcome.REGRESSION:
        return "x"
    halves = max(min(int(2 * (cell.tolerances or 0)), 2), -1)
    return {-1: "b", 0: "", 1: "w", 2: "ww"}[halves]


def render_fleet_html(verdict: FleetVerdict, at: datetime, made_by: Invocation) -> str:
    steps, verdict = fleet_steps(verdict, made_by), in_words(verdict)
    worst_first = sorted(verdict.skus, key=lambda sku: list(Decision).index(sku.decision))
    return render_page(
        "fleet.html",
        verdict=replace(verdict, skus=tuple(worst_first)),
        started=at,
        command=str(made_by),
        steps=steps,
        stacks=stacks(verdict),
        tones=TONES,
        control=verdict.control,
        moments=verdict.control.timeline[::-1][:MOST_MOMENTS] if verdict.control else (),
        fleet=terminal,
        benchmarks_of=_benchmarks,
        waves_of=_waves,
        rows_of=lambda sku: _heat_map_rows(sku, MOST_CELLS // len(verdict.skus)),
        text=_text,
        shade=_shade,
    )
