"""Gives each command the function by which its report's files are kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from perfgate.cli import common
from perfgate.cli.selection import SelectionFlags
from perfgate.ledger.keeper import Keeper, sum_up_gate
from perfgate.ledger.pairs import Scope
from perfgate.measure.selection import Selection, read_plan
from perfgate.model.findings import Outcome
from perfgate.model.fleet_reason import BY_OPERATOR
from perfgate.model.plan import Plan
from perfgate.model.record import Record, RecordKind
from perfgate.progress import Progress
from perfgate.report.folder import Keep

if TYPE_CHECKING:
    from perfgate.bisect.bisection import Bisection
    from perfgate.canary.verdict import FleetVerdict
    from perfgate.gate.gate import GateResult


def scope_of(flags: SelectionFlags, chosen: Selection, candidates: tuple[str, ...]) -> Scope:
    """Returns the scope of the result to keep.

    Call it before measuring, since the matrix and its files may change meanwhile.
    """
    matrix = read_plan(flags.matrix) if flags.suites else chosen.plan
    return Scope(matrix, chosen, bool(flags.nodes), candidates)


def _keeper(plan: Plan) -> Keeper:
    return Keeper(plan.path, partial(common.say, stderr=True), str(common.invocation()))


class GateKeeping(Progress):
    """Listens to a gate, so that each regression is kept as soon as it is found."""

    def __init__(self, kind: RecordKind, scope: Scope, shown: Progress) -> None:
        self._kind, self._scope, self._shown = kind, scope, shown
        self._keeper = _keeper(scope.matrix)

    def note(self, text: str) -> None:
        self._shown.note(text)

    def status(self, text: str, done: float | None = None) -> None:
        self._shown.status(text, done)

    def expect(self, seconds: float) -> None:
        self._shown.expect(seconds)

    def regression(self, sku: str, stack: str, baseline: str | None) -> None:
        self._keeper.keep_regression(self._kind, self._scope, sku, stack, baseline)

    def of_result(self, result: "GateResult") -> Keep:
        """Records a gate's regressions, and returns the function that keeps its result.

        Call it before anything else is done with the verdict.
        """
        for pair in result.comparison.verdict.pairs:
            if pair.outcome is Outcome.REGRESSION and pair.sku and pair.stack:
                self.regression(pair.sku, pair.stack, pair.baseline)
        parts = self._kind, self._scope, result.comparison, result.candidate
        return partial(self._keeper.keep, partial(sum_up_gate, *parts))


class RolloutKeeping:
    """Keeps a STOP as soon as it is decided, since the rollback after it may be cut off."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._keeper = scope, _keeper(scope.matrix)

    def so_far(self, verdict: "FleetVerdict") -> None:
        from perfgate.canary.verdict import Decision

        chosen = {sku.name for sku in self._scope.selection.skus}
        for sku in verdict.skus:
            if sku.sku in chosen and sku.decision is Decision.STOP and sku.reason != BY_OPERATOR:
                self._keeper.keep_regression("canary", self._scope, sku.sku, str(sku.new), sku.old)

    def of_verdict(self, verdict: "FleetVerdict", state: Path) -> Keep:
        from perfgate.canary.record import pairs_of, record_of

        scope = self._scope
        return _keep(
            self._keeper, scope, lambda: record_of(verdict, pairs_of(scope, verdict, state))
        )


def _keep(keeper: Keeper, scope: Scope, record: Callable[[], Record]) -> Keep:
    return partial(keeper.keep, lambda: (replace(record(), follows=scope.follows), ()))


def of_bisect(plan: Plan, chosen: Selection, found: "Bisection") -> Keep:
    from perfgate.bisect.record import record_of

    scope = Scope(plan, chosen, has_node_flag=True)  # A bisect runs on one node.
    return _keep(_keeper(plan), scope, partial(record_of, scope, found))


def of_rollback(plan: Plan, named: Sequence[str], verdict: "FleetVerdict", state: Path) -> Keep:
    """Returns the function that keeps an operator's rollback.

    A STOP of the canary's own was kept when it came, with the matrix as it was then.
    """
    undone = [sku.sku for sku in verdict.skus if sku.reason == BY_OPERATOR]
    skus = [sku for name, sku in plan.skus.items() if name in undone and name in (named or undone)]
    scope = Scope(plan, Selection(plan, tuple(skus), (), {}))
    return RolloutKeeping(scope).of_verdict(verdict, state)


def of_folders(plan: Plan, verdict: "FleetVerdict") -> Keep:
    """Returns the function that keeps a verdict on folders of results.

    Nothing proves which stacks such files are of, so the record speaks for none.
    """
    from perfgate.canary.record import record_of

    return partial(_keeper(plan).keep, lambda: (record_of(verdict), ()))
