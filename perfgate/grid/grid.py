"""Builds the grid from the matrix and the kept results."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from perfgate.grid.choice import Chooser
from perfgate.grid.model import Cell, Evidence, Grid
from perfgate.grid.staleness import Present
from perfgate.ledger.folder import Damage, Entry, Ledger
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.plan import Plan, Sku
from perfgate.model.record import PairResult, Standing
from perfgate.model.units import some
from perfgate.store.known_good import read_known_good

_Kept = dict[tuple[str, str], list[tuple[Entry, PairResult]]]
_NAMED_TO = timedelta(seconds=1)  # A record's name gives its time to the second.


def grid(
    plan: Plan,
    ledger: Ledger,
    now: datetime,
    skus: Sequence[str] = (),
    stacks: Sequence[str] = (),
) -> Grid:
    """The cells of these SKUs and stacks, or else of all that the matrix has."""
    kept: _Kept = defaultdict(list)
    for entry in ledger.entries:
        for pair in () if entry.record.against else entry.record.pairs:
            if pair.definition and pair.outcome is not Standing.UNTESTED:
                kept[pair.sku, pair.stack].append((entry, pair))
    _refuse_unknown(plan, "SKU", skus, plan.skus, {sku for sku, _ in kept})
    _refuse_unknown(plan, "stack", stacks, plan.stacks, {stack for _, stack in kept})
    present, promoted = Present(plan, ledger, now), read_known_good(plan.path.parent)
    baselines = {(pair.sku, pair.baseline) for own in kept.values() for _, pair in own}
    cells = []
    for name in dict.fromkeys(skus or plan.skus):
        sku = plan.skus.get(name)
        baseline = sku.baseline if sku else None
        known_good = promoted[name].stack if name in promoted else baseline
        own = set(filter(None, (known_good, baseline)))
        chooser = Chooser(own, present.is_as_defined, bool(sku and (sku.nodes or sku.query)))
        for stack in dict.fromkeys(stacks or plan.stacks):
            results = [
                Evidence(entry, pair, present.why_stale(pair, entry.record.started))
                for entry, pair in kept.get((name, stack), ())
            ]
            cell = Cell(name, stack, chooser.choose(results), stack == known_good)
            if cell.evidence:
                cell = _explained(cell, cell.evidence, results, sku, present)
                cell = _in_doubt(cell, ledger.damaged)
            elif (name, stack) in baselines:
                cell = replace(cell, notes=("it has only served as a baseline",))
            cells.append(cell)
    retired = sorted({stack for _, stack in kept}.difference(plan.stacks, stacks))
    return Grid(tuple(cells), now, len(ledger.entries), tuple(ledger.left_out), tuple(retired))


def _refuse_unknown(
    plan: Plan, kind: str, names: Sequence[str], defined: Collection[str], kept: Collection[str]
) -> None:
    for name in names:
        if name not in defined and name not in kept:
            problem = f"no {kind} is named '{name}'"
            raise InputError(problem, suggest(name, defined), Place(str(plan.path)))


def _explained(
    cell: Cell, shown: Evidence, results: Sequence[Evidence], sku: Sku | None, present: Present
) -> Cell:
    notes, newest = [], results[-1]
    if shown.pair.outcome.is_good:
        cell = replace(cell, partial=tuple(_not_covered(shown.pair, results, sku)))
        if not shown.stale and (until := present.waived_until(shown.pair)):
            notes.append(f"its waiver holds until {until}")
        failures = [
            one for one in results if one.pair.outcome is Standing.REGRESSION and not one.stale
        ]
        if failures:
            last = failures[-1]
            against = f", against {last.pair.baseline}" if last.pair.baseline else ""
            notes.append(f"it had a regression on {last.started:%Y-%m-%d}{against}")
            cell = replace(cell, earlier_regression=notes[-1])
    elif newest is not shown:
        kind, outcome = newest.entry.record.kind, newest.pair.outcome
        later = f"a later {kind} ({outcome}, {newest.started:%Y-%m-%d})"
        notes.append(f"{later} does not clear this")
    return replace(cell, notes=tuple(notes))


def _not_covered(pair: PairResult, results: Sequence[Evidence], sku: Sku | None) -> Iterator[str]:
    """Passes add up over the nodes, since each node may gate itself."""
    if pair.left_out:
        yield pair.left_out
    if pair.baseline == pair.stack:
        yield "it was compared only with itself"
    if not pair.only_nodes:
        return
    nodes = set(pair.only_nodes)
    for other in (one.pair for one in results if not one.stale):
        if other.outcome.is_good and replace(other, only_nodes=()).is_whole:
            nodes.update(other.only_nodes)
    if not (sku and sku.nodes and nodes.issuperset(sku.nodes)):
        yield f"it ran only on {some(sorted(nodes))}"


def _in_doubt(cell: Cell, damaged: Sequence[Damage]) -> Cell:
    """An unreadable record may have been a failure, which only a later whole pass clears."""
    shown = cell.evidence
    if not shown or not cell.outcome.is_good:
        return cell
    for damage in damaged:
        is_cleared = damage.started and damage.started + _NAMED_TO < shown.started
        is_about_it = damage.pairs is None or (cell.sku, cell.stack) in damage.pairs
        if is_about_it and (cell.partial or not is_cleared):
            why = f"{damage.error.place} cannot be read, and may have been a failure"
            return replace(cell, evidence=replace(shown, stale=(*shown.stale, why)))
    return cell
