"""Takes stopped SKUs back to their old stacks: first every driver, and then the measuring."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from perfgate.canary.batches import BatchRunner
from perfgate.canary.entries import Batch, Found
from perfgate.canary.journal import RolloutJournal
from perfgate.canary.steps import Steps
from perfgate.canary.verdict import UPGRADED, NodeResult, Status
from perfgate.fleet.access import NodeAccess
from perfgate.model.fleet_reason import NO_ROOM, FleetReason
from perfgate.model.plan import Plan
from perfgate.model.units import some

_URGENCY = {Status.CHANGING: 1, Status.UNDECIDED: 2, Status.UNJUDGED: 2, Status.PASSED: 3}


class Rollback:
    """Rolls some SKUs back side by side. It follows the nodes' states, so it can always restart.

    It leaves alone the nodes that are `elsewhere`, which another rollout holds.
    """

    def __init__(
        self,
        plan: Plan,
        journal: RolloutJournal,
        access: NodeAccess,
        runners: Mapping[str, BatchRunner],
        elsewhere: Collection[str],
        with_image: bool = True,
        all_at_once: bool = False,
    ) -> None:
        self._plan = plan
        self._journal = journal
        self._access = access
        self._runners = runners
        self._elsewhere = elsewhere
        self._with_image = with_image
        self._all_at_once = all_at_once
        self._rollout = rollout = journal.rollout
        self._hooks = rollout.hooks
        self._sku_of = {node: sku for sku, nodes in rollout.nodes.items() for node in nodes}
        self._steps = {sku: Steps(sku, plan, journal, access) for sku in rollout.courses}

    def run(self, asks_all: bool = False, in_doubt: Collection[str] = ()) -> bool:
        """Tells whether all are back. With `asks_all`, no node is taken on the journal's word."""
        rollout = self._rollout
        for batch in rollout.open_batches:
            if batch.sku in self._runners:
                self._runners[batch.sku].abandon(batch)
        known = [node for sku in self._runners for node in rollout.not_back(sku)]
        self._take_back(known)
        unproved: set[str] = set()
        if asks_all:
            unproved = self._take_back(self._ask_all_but(set(known), in_doubt))
        for sku in self._runners:
            self._measure(sku)
        self._release(self._back_and_reserved())
        for sku in self._runners:
            unproved.update(rollout.not_back(sku))
            unproved.update(self._hooks.reserved.intersection(rollout.nodes[sku]))
            unproved.update(self._hooks.drained.intersection(rollout.origins(sku)))
        return not unproved

    def _steps_for(self, node: str) -> Steps:
        return self._steps[self._sku_of[node]]

    def _result(self, node: str) -> NodeResult:
        return self._steps_for(node).result(node)

    def _release(self, nodes: Iterable[str]) -> None:
        self._access.each(lambda node: self._steps_for(node).release(node), sorted(nodes))

    def _back_and_reserved(self) -> set[str]:
        nodes = {node for node in self._hooks.reserved if self._sku_of[node] in self._runners}
        return nodes.difference(*map(self._rollout.not_back, self._runners))

    def _ask_all_but(self, taken: Collection[str], in_doubt: Collection[str]) -> list[str]:
        """Returns the nodes that show the new stack, or may have had it and do not show the old."""
        suspects = []
        for sku in self._runners:
            course = self._rollout.courses[sku]
            touched = {*self._rollout.switched, *in_doubt}
            answers = self._steps[sku].query.ask([n for n in course.nodes if n not in taken])
            for node, found in answers.items():
                stack = found.stack if isinstance(found, Found) else None
                is_news = isinstance(found, Found) and found.loaded != self._result(node).loaded
                if isinstance(found, Found) and (is_news or stack == course.new):
                    self._journal.record(found)
                if stack == course.new or (node in touched and stack != course.old):
                    suspects.append(node)
            silent = [node for node, found in answers.items() if isinstance(found, FleetReason)]
            if never_changed := [node for node in silent if node not in touched]:
                self._access.note(f"{sku}: never changed, and no answer: {some(never_changed, 10)}")
        return suspects

    def _worst_first(self, nodes: Sequence[str]) -> list[str]:
        """Orders the nodes: those that have failed come first, and the SKUs take turns."""

        def urgency(node: str) -> tuple[int, float]:
            result = self._result(node)
            has_failed = result.status is Status.CHANGING and result.reason
            worst = max((cell.tolerances or 0 for cell in result.cells.values()), default=0)
            return (0 if has_failed else _URGENCY.get(result.status, 0)), -worst

        turns: dict[tuple[str, int], int] = defaultdict(int)
        places = {}
        for node in sorted(nodes, key=urgency):
            group = self._sku_of[node], urgency(node)[0]
            places[node] = group[1], turns[group]
            turns[group] += 1
        return sorted(places, key=places.__getitem__)

    def _take_back(self, nodes: Sequence[str]) -> set[str]:
        """Puts the old driver on each node as soon as there is room. Returns those it could not."""
        pending = self._worst_first([node for node in nodes if node not in self._elsewhere])
        left = set(nodes).difference(pending)
        if not pending:
            return left
        canary, busy, choosing = self._plan.canary, set[str](), threading.Lock()
        self._access.note(f"rolling back {some(pending, 10)}")
        # A few nodes stay reserved until they are measured, so that none is emptied twice.
        stay_reserved = (
            len(self._hooks.out_of_service.union(pending)) + canary.controls <= canary.max_out
        )
        if not stay_reserved:
            self._release(
                (self._back_and_reserved() | self._unchanged_nodes_of_other_skus()) - set(pending)
            )

        def next_node(finished: str | None) -> str | None:
            with choosing:
                busy.discard(finished or "")
                out = self._hooks.out_of_service | busy
                has_room = self._all_at_once or len(out) < canary.max_out
                node = next((node for node in pending if has_room or node in out), None)
                if node:
                    pending.remove(node)
                    busy.add(node)
                return node

        def work(_: int) -> None:
            node = None
            while node := next_node(node):
                self._steps_for(node).put_back(node, self._with_image, stay_reserved)

        self._access.each(work, range(len(pending)))
        for node in pending:
            self._steps_for(node).record([replace(self._result(node), reason=NO_ROOM)])
        return left.union(pending)

    def _unchanged_nodes_of_other_skus(self) -> set[str]:
        """Returns the sound nodes that another SKU's interrupted batch has only reserved."""
        return {
            node
            for batch in self._rollout.open_batches
            for node in batch.everyone
            if node in self._hooks.reserved
            and self._result(node).status in (Status.WAITING, *UPGRADED)
        }

    def _measure(self, sku: str) -> None:
        """Compares each node that is back with its baseline, as far as `max_out` has room."""
        origins, due = self._rollout.origins(sku), defaultdict[Batch, list[str]](list)
        for node in self._rollout.having(sku, Status.ROLLED_BACK):
            if node in origins and not self._result(node).recovery and node not in self._elsewhere:
                due[origins[node]].append(node)
        may_serve = set(self._rollout.nodes[sku]).difference(self._elsewhere)
        for origin, nodes in due.items():
            while group := self._with_room(nodes):
                self._runners[sku].follow_up("undo", origin, group, may_serve)
                nodes = [node for node in nodes if node not in group]

    def _with_room(self, nodes: Sequence[str]) -> list[str]:
        out = self._hooks.out_of_service
        room = max(self._plan.canary.max_out - len(out), 0)
        return [node for node in nodes if node in out] + [n for n in nodes if n not in out][:room]
