"""Builds the grid from the matrix and the kept results."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

from perfgate.grid.choice import Row
from perfgate.grid.model import Asked, Cell, Evidence, Grid
from perfgate.grid.staleness import Present
from perfgate.grid.verdicts import completed
from perfgate.ledger.folder import Entry, Ledger
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.plan import Plan
from perfgate.model.record import PairResult, Standing
from perfgate.store.known_good import read_known_good

_Kept = dict[tuple[str, str], list[tuple[Entry, PairResult]]]


def grid(
    plan: Plan,
    ledger: Ledger,
    now: datetime,
    skus: Sequence[str] = (),
    stacks: Sequence[str] = (),
) -> Grid:
    """Returns the cells of these SKUs and stacks, or else of all that the matrix has."""
    kept: _Kept = defaultdict(list)
    for entry in ledger.entries:
        for pair in () if entry.record.against else entry.record.pairs:
            if pair.definition and pair.outcome is not Standing.UNTESTED:
                kept[pair.sku, pair.stack].append((entry, pair))
    _refuse_unknown(plan, "SKU", skus, plan.skus, {sku for sku, _ in kept})
    tested = {stack for _, stack in kept}
    asked = [_stack_and_version(name, {*plan.stacks, *tested}) for name in stacks]
    _refuse_unknown(plan, "stack", [stack for stack, _ in asked], plan.stacks, tested)
    present, promoted = Present(plan, ledger, now), read_known_good(plan.path.parent)
    baselines = {(pair.sku, pair.baseline) for of_cell in kept.values() for _, pair in of_cell}
    cells = []
    for name in dict.fromkeys(skus or plan.skus):
        sku = plan.skus.get(name)
        baseline = sku.baseline if sku else None
        known_good = promoted[name].stack if name in promoted else baseline
        results = cache(partial(_results, kept, present, plan, name))
        nodes = present.nodes_of(sku) if sku else ()
        row = Row(name, baseline, known_good, nodes, results, ledger.damaged, present)
        for stack, version in dict.fromkeys(asked or [(stack, None) for stack in plan.stacks]):
            cell = _cell(row, stack, _is_installed(plan, stack))
            if not cell.evidence and (name, stack) in baselines:
                cell = replace(cell, notes=("it has only served as a baseline",))
            of_stack = kept.get((name, stack), []) if _is_installed(plan, stack) else []
            if version and version != cell.driver:
                cell = _of_earlier_driver(row, stack, version, of_stack)
            elif not asked:
                versions = dict.fromkeys(_version(pair) for _, pair in of_stack)
                earlier = [version for version in versions if version not in ("", cell.driver)]
                cells += [_of_earlier_driver(row, stack, old, of_stack) for old in earlier]
            cells.append(cell)
    part = Asked(tuple(skus), tuple(stack for stack, _ in asked))
    retired = {stack for sku, stack in kept if sku in (skus or [sku])}.difference(
        plan.stacks, stacks
    )
    return Grid(
        cells=tuple(cells),
        at=now,
        results=len(part.within(ledger).entries),
        left_out=tuple(ledger.left_out),
        retired=tuple(sorted(retired)),
        asked=part,
    )


def _stack_and_version(name: str, stacks: Collection[str]) -> tuple[str, str | None]:
    stack, _, version = name.partition("@")
    return (name, None) if name in stacks else (stack, version or None)


def _is_installed(plan: Plan, name: str) -> bool:
    """Returns whether the stack stands for whichever driver its nodes have."""
    stack = plan.stacks.get(name)
    return bool(stack and not (stack.requested or stack.image or stack.expect.driver))


def _results(kept: _Kept, present: Present, plan: Plan, sku: str, stack: str) -> list[Evidence]:
    """Returns a stack's results, but for the stale ones of drivers that it has had before."""
    results = [
        Evidence(entry, pair, present.why_stale(pair, entry.record))
        for entry, pair in completed(kept.get((sku, stack), []))
    ]
    if not _is_installed(plan, stack):
        return results
    today = next(filter(None, (_drivers(result.pair) for result in reversed(results))), None)
    return [
        result
        for result in results
        if not (result.stale and today and (had := _drivers(result.pair)) and had.isdisjoint(today))
    ]


def _drivers(pair: PairResult) -> set[str]:
    return {loaded.driver for loaded in pair.loaded.values() if loaded.driver}


def _version(pair: PairResult) -> str:
    """Returns the version of the driver that its nodes loaded, as far as that is known."""
    versions = {loaded.release or loaded.driver for loaded in pair.loaded.values()}
    return ", ".join(sorted(filter(None, versions)))


def _cell(row: Row, stack: str, is_installed: bool) -> Cell:
    cell = row.cell(stack)
    if not (shown := cell.evidence):
        return cell
    cell = _explained(cell, shown, row.results(stack), row.present)
    return replace(cell, driver=_version(shown.pair) or None) if is_installed else cell


def _of_earlier_driver(
    row: Row, stack: str, version: str, kept: Sequence[tuple[Entry, PairResult]]
) -> Cell:
    """Returns the cell of a driver that the nodes no longer have, which does not make it stale."""
    results = [
        Evidence(entry, pair, row.present.why_stale(replace(pair, loaded={}), entry.record))
        for entry, pair in completed([found for found in kept if _version(found[1]) == version])
    ]
    of_version = replace(row, results=lambda name: results if name == stack else row.results(name))
    cell = _cell(of_version, stack, is_installed=True)
    return replace(cell, stack=f"{stack}@{version}", driver=version, is_known_good=False)


def _refuse_unknown(
    plan: Plan, kind: str, names: Sequence[str], defined: Collection[str], kept: Collection[str]
) -> None:
    for name in names:
        if name not in defined and name not in kept:
            problem = f"no {kind} is named '{name}'"
            raise InputError(problem, suggest(name, defined), Place(str(plan.path)))


def _explained(cell: Cell, shown: Evidence, results: Sequence[Evidence], present: Present) -> Cell:
    notes, newest = [], results[-1]
    if shown.pair.outcome.is_good:
        if not shown.stale and (until := present.waived_until(shown.pair)):
            notes.append(f"its waiver holds until {until}")
        failures = [
            result
            for result in results
            if result.pair.outcome is Standing.REGRESSION and not result.stale
        ]
        if failures:
            last = failures[-1]
            against = f", against {last.pair.baseline}" if last.pair.baseline else ""
            notes.append(f"it had a regression on {last.started:%Y-%m-%d}{against}")
            cell = replace(cell, earlier_regression=notes[-1])
    elif newest.entry is not shown.entry:
        kind, outcome = newest.entry.record.kind, newest.pair.outcome
        later = f"a later {kind} ({outcome}, {newest.started:%Y-%m-%d})"
        notes.append(f"{later} does not clear this")
        is_unseen = newest.pair.seen is not None and shown.entry.tag not in newest.pair.seen
        if is_unseen and shown.pair.outcome is Standing.REGRESSION:
            notes[-1] += ", since it began without this result in its folder"
    return replace(cell, notes=tuple(notes))
