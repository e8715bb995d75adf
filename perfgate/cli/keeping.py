"""This module gives each command the function by which its report's files are kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from perfgate.cli import common
from perfgate.cli.selection import SelectionFlags
from perfgate.ledger import keeper
from perfgate.ledger.pairs import Scope
from perfgate.measure.selection import Selection, read_plan
from perfgate.model.plan import Plan, as_names
from perfgate.model.record import RecordKind
from perfgate.report.folder import Keep

if TYPE_CHECKING:
    from perfgate.bisect.bisection import Bisection
    from perfgate.canary.verdict import FleetVerdict
    from perfgate.gate.gate import GateResult


def scope_of(
    flags: SelectionFlags, chosen: Selection, candidate: str | Sequence[str] | None
) -> Scope:
    """Call it before measuring, since the matrix may be edited meanwhile."""
    matrix = read_plan(flags.matrix) if flags.suites else chosen.plan
    return Scope(matrix, chosen, bool(flags.nodes), as_names(candidate))


def _keep(plan: Plan, summed_up: Callable[[], keeper.SummedUp]) -> Keep:
    def with_command() -> keeper.SummedUp:
        record, sheets = summed_up()
        return replace(record, command=str(common.invocation())), sheets

    return partial(keeper.keep, plan.path, with_command, partial(common.say, stderr=True))


def of_gate(kind: RecordKind, scope: Scope, result: "GateResult") -> Keep:
    summed_up = partial(keeper.sum_up_gate, kind, scope, result.comparison, result.candidate)
    return _keep(scope.matrix, summed_up)


def of_bisect(plan: Plan, chosen: Selection, found: "Bisection") -> Keep:
    from perfgate.bisect.record import record_of

    return _keep(plan, lambda: (record_of(Scope(plan, chosen), found), ()))


def of_rollout(chosen: Selection, verdict: "FleetVerdict", state: Path) -> Keep:
    from perfgate.canary.record import pairs_of, record_of

    scope = Scope(chosen.plan, chosen)
    return _keep(chosen.plan, lambda: (record_of(verdict, pairs_of(scope, verdict, state)), ()))


def of_rollback(plan: Plan, named: Sequence[str], verdict: "FleetVerdict", state: Path) -> Keep:
    """A STOP of the canary's own was kept when it came, with the matrix as it was then."""
    from perfgate.canary.verdict import BY_OPERATOR

    undone = [one.sku for one in verdict.skus if one.reason == BY_OPERATOR]
    skus = [sku for name, sku in plan.skus.items() if name in undone and name in (named or undone)]
    return of_rollout(Selection(plan, tuple(skus), (), {}), verdict, state)


def of_folders(plan: Plan, verdict: "FleetVerdict") -> Keep:
    """Nothing proves which stacks such files are of, so the record speaks for none."""
    from perfgate.canary.record import record_of

    return _keep(plan, lambda: (record_of(verdict), ()))
