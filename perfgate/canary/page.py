"""The fleet page."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime

from perfgate.canary import terminal as fleet
from perfgate.canary.exports import fleet_steps
from perfgate.canary.verdict import Decision, FleetVerdict, SkuResult, Status
from perfgate.model.findings import Outcome
from perfgate.model.metrics import kind_of
from perfgate.model.units import some
from perfgate.model.verdict import Cell
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation

MOST_CELLS = 100_000  # of all heat maps together; the worst nodes come first
TONES = {Decision.STOP: "regression", Decision.HOLD: "inconclusive", Decision.GO: "pass"}


def _benchmarks(sku: SkuResult) -> list[str]:
    return sorted({name for node in sku.nodes for name in node.cells})


def _waves(sku: SkuResult) -> list[tuple[int, list[str], str]]:
    waves = defaultdict(list)
    for node in sku.nodes:
        if node.wave:
            waves[node.wave].append(node)
    return [
        (
            number,
            [node.node for node in nodes],
            ", ".join(f"{n} {status}" for status, n in Counter(x.status for x in nodes).items()),
        )
        for number, nodes in sorted(waves.items())
    ]


def _text(cell: Cell) -> str:
    if cell.change is None:
        return "–"
    kind = kind_of(cell.metric)
    return kind.scale.format_change(cell.change, kind.unit)


def _shade(cell: Cell) -> str:
    """A class: failed, or by how many halves of the tolerance it is worse or better."""
    if cell.outcome is Outcome.REGRESSION:
        return "x"
    halves = max(min(int(2 * (cell.tolerances or 0)), 2), -1)
    return {-1: "b", 0: "", 1: "w", 2: "ww"}[halves]


def render_fleet_html(verdict: FleetVerdict, at: datetime, made_by: Invocation) -> str:
    order = list(Status)
    worst_first = sorted(verdict.skus, key=lambda sku: list(Decision).index(sku.decision))

    def rows(sku: SkuResult) -> list[object]:
        measured = sorted(
            (node for node in sku.nodes if node.cells),
            key=lambda n: (
                order.index(n.status),
                -max(c.tolerances or 0 for c in n.cells.values()),
            ),
        )
        return list(measured[: MOST_CELLS // (len(verdict.skus) * max(len(_benchmarks(sku)), 1))])

    return render_page(
        "fleet.html",
        verdict=replace(verdict, skus=tuple(worst_first)),
        started=at,
        command=str(made_by),
        steps=fleet_steps(verdict, made_by),
        tones=TONES,
        fleet=fleet,
        some=some,
        benchmarks_of=_benchmarks,
        waves_of=_waves,
        rows_of=rows,
        text=_text,
        shade=_shade,
    )
