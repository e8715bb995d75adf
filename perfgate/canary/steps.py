"""Takes a rollout's nodes through the steps of `fleet/change.py`, and journals their results.

The canary changes a node nowhere else: `batches.py` judges, and `rollback.py` orders the nodes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from perfgate.canary.entries import Judged, Phase
from perfgate.canary.journal import RolloutJournal
from perfgate.canary.query_stacks import StackQuery
from perfgate.canary.verdict import UNKNOWN, NodeEvent, NodeResult, Status
from perfgate.canary.words import in_words
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import NodeChanger
from perfgate.fleet.node_states import NO_BATCH, Hook, NodeState
from perfgate.judge.differences import Visits
from perfgate.judge.readings import loaded_by
from perfgate.model.findings import Outcome, Trait
from perfgate.model.fleet_reason import FleetReason
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit, faults_of, is_silent
from perfgate.model.units import some

_ALARMING = (Status.HARMED, Status.LOST, Status.BAD_NODE)


class Steps:
    """Acts on one SKU's nodes. In a batch, a step that has ended gives its journalled result."""

    def __init__(
        self,
        sku: str,
        plan: Plan,
        journal: RolloutJournal,
        access: NodeAccess,
        batch: int = NO_BATCH,
    ) -> None:
        self._sku = sku
        self._batch = batch
        self._plan = plan
        self._journal = journal
        self._access = access
        self._rollout = journal.rollout
        self._hooks = journal.rollout.hooks
        self._course = journal.rollout.courses[sku]
        self._changer = NodeChanger(plan, sku, access, self._hooks, journal.record, batch)

    @cached_property
    def query(self) -> StackQuery:
        return StackQuery(self._sku, self._plan, self._journal, self._access)

    def result(self, node: str) -> NodeResult:
        return self._rollout.nodes[self._sku][node]

    def record(self, results: Iterable[NodeResult]) -> None:
        """Journals and announces the results that are news."""
        known = dict(self._rollout.nodes[self._sku])
        news = tuple(result for result in results if result != known[result.node])
        if news:
            self._journal.record(Judged(self._sku, news))
        for result in news:
            node, status, reason = result.node, result.status, result.reason
            is_same = (known[node].status, known[node].reason) == (status, reason)
            if is_same or status in (Status.CHANGING, Status.WAITING):
                continue
            message = f"{self._sku}: {node} {status}" + (f": {in_words(reason)}" if reason else "")
            code = reason.code if reason else None
            if status in _ALARMING or (code and code.has(Trait.HANGS_NODE)):
                self._access.notify("node", self._sku, node, self._course.new, message)
            else:
                self._access.note(message)

    def has_begun(self, node: str, *hooks: Hook) -> bool:
        return any(self._changer.in_batch(hook, node) for hook in hooks)

    def is_handed_back(self, node: str) -> bool:
        return self.has_begun(node, Hook.RELEASE, Hook.DRAIN)

    def reserve(self, nodes: Sequence[str], anew: bool) -> tuple[list[str], dict[str, str]]:
        """Reserves as many as `max_out` has room for. Returns those, and the failures by node."""
        room, due = self._plan.canary.max_out - len(self._hooks.out_of_service), []
        for node in nodes:
            is_in_service = self._hooks.state(node).is_in_service
            if self._needs_reserving(node, anew) and (room > 0 or not is_in_service):
                room -= is_in_service
                due.append(node)
        self.run(Hook.RESERVE, due)
        held, refused = [], {}
        for node in nodes:
            entry = self._changer.in_batch(Hook.RESERVE, node)
            if entry and entry.state == "failed":
                refused[node] = entry.detail
            elif self._hooks.state(node).is_held or self.is_handed_back(node):
                held.append(node)
        return held, refused

    def _needs_reserving(self, node: str, anew: bool = False) -> bool:
        """Returns whether it is due. A scheduler may run nothing on a drained node without it."""
        entry, state = self._changer.in_batch(Hook.RESERVE, node), self._hooks.state(node)
        if self.is_handed_back(node) or (entry and entry.state == "failed"):
            return False
        if entry and entry.state == "done":
            return not state.is_held
        return anew or not state.is_held or state.is_drained

    def run(
        self, hook: Hook, nodes: Sequence[str], holds_back: Callable[[], bool] = lambda: False
    ) -> dict[str, str]:
        """Runs the hook on all nodes at once, unless an order `holds_back`. Returns failures."""

        def run(node: str) -> str | None:
            return self._run(hook, node) if self.has_begun(node, hook) or not holds_back() else None

        failures = zip(nodes, self._access.each(run, nodes), strict=True)
        return {node: failure for node, failure in failures if failure}

    def roll_back(self, nodes: Sequence[str]) -> dict[str, str]:
        """Rolls the driver back, and then the image, even where the driver's rollback failed."""
        failures = self.run(Hook.ROLLBACK, nodes)
        return self.run(Hook.ROLLBACK_IMAGE, nodes) | failures

    def hand_back(self, is_fit: Mapping[str, bool]) -> None:
        """Drains the nodes that are not fit to serve, and releases the others."""
        closing = {node: self._changer.closing_hook(node, fit) for node, fit in is_fit.items()}
        for hook in (Hook.DRAIN, Hook.RELEASE):
            self.run(hook, [node for node in closing if closing[node] is hook])

    def release(self, node: str) -> None:
        self._run(Hook.RELEASE, node)

    def put_back(self, node: str, with_image: bool, stay_reserved: bool) -> None:
        """Takes a node of a stopped SKU through its whole rollback.

        That holds even if it cannot be reserved, as the stack may do harm.
        """
        if self._needs_reserving(node):
            self._run(Hook.RESERVE, node)
        was = self.result(node)
        loaded, problem = self._switch_back(node, with_image)
        if problem:
            result = was.after(
                NodeEvent.NOT_BACK, reason=problem, recovery=Outcome.BROKEN, loaded=loaded
            )
        else:
            event = NodeEvent.BACK if node in self._rollout.switched else NodeEvent.NEVER_SWITCHED
            result = self.result(node).after(event, reason=None, recovery=None, loaded=loaded)
        self.record([result])
        state = self._hooks.state(node)
        if problem or not (stay_reserved or state.is_drained):
            # A node that merely does not answer, and that nothing was done to now, is not drained.
            is_fit = not problem or state is NodeState.RESERVED
            self._run(self._changer.closing_hook(node, is_fit), node)

    def _switch_back(self, node: str, with_image: bool) -> tuple[str, FleetReason | None]:
        """Returns what the node then has loaded, and why it is not shown to be back."""
        query, state, shown = self.query, self._hooks.state(node), None
        if not state.is_changed or state.is_drained:  # It may be back already.
            shown = self._changer.prove(node, query.switch_back(node), waits=False)
            if found := query.found(node, shown):
                self._journal.record(found)
        why, failure = self._rollout.decided[self._sku].reason, None
        is_back = shown and shown.stack == self._course.old
        if not is_back and self._hooks.state(node).allows(Hook.ROLLBACK):
            shown, failure = None, self._run(Hook.ROLLBACK, node, why)
        if with_image:
            image_failure = self._run(Hook.ROLLBACK_IMAGE, node, why)
            failure = failure or image_failure
        shown = shown or self._changer.prove(node, query.switch_back(node), waits=not failure)
        found = query.found(node, shown)
        if found and found.stack != self._course.old:
            self._journal.record(found)
        problem = FleetReason.quote(failure) if failure else query.why_not_back(shown)
        return found.loaded if found else UNKNOWN, problem

    def _run(self, hook: Hook, node: str, why: FleetReason | None = None) -> str | None:
        """Runs a hook, and tells it `why`, or else the node's own reason."""
        old, new = self._course.old, self._course.new
        stacks = {Hook.APPLY: new, Hook.ROLLBACK: old, Hook.ROLLBACK_IMAGE: old}
        message = "" if hook is Hook.RESERVE else in_words(why or self.result(node).reason)
        return self._changer.run(hook, node, stacks.get(hook) or self._stack_on(node), message)

    def _stack_on(self, node: str) -> str:
        return self._rollout.stack_on(self._sku, node)

    def measure(
        self, phase: Phase, nodes: Sequence[str], switched: Mapping[str, Visit | None]
    ) -> Visits:
        """Measures all nodes at one time, once those that were switched have come up.

        `switched` gives each such node's visit before its switch, if it must now differ from that.
        """
        if (self._batch, phase) not in self._rollout.measured:
            answers = self._access.each(lambda node: self._await(node, switched[node]), switched)
            proofs = dict(zip(switched, answers, strict=True))
            self.record(
                replace(self.result(node), loaded=loaded_by(proof) or UNKNOWN)
                for node, proof in proofs.items()
            )
            # A node that seems unchanged is measured too: a new compiler shows only in a build.
            down = {node: proof for node, proof in proofs.items() if faults_of(proof)}
            up = [node for node in nodes if node not in down]
            self._access.status(f"measuring {some(up)}")
            visits = dict(zip(up, self._access.each(self._read, up), strict=True))
            (batch,) = (batch for batch in self._rollout.batches if batch.number == self._batch)
            stacks = {node: self._stack_on(node) for node in up}
            # A batch that is too small as it was chosen would be chosen again and again. A node
            # that kept the new stack without all of its benchmarks would leave them unproved.
            may_lack = {"before": len(batch.everyone), "after": 0}.get(phase, math.inf)
            visits = self._access.read_together(self._sku, visits, stacks, batch.controls, may_lack)
            self._journal.keep(self._batch, phase, visits | down)
        return self._journal.visits(self._batch, phase)

    def loaded_now(self, node: str) -> str:
        return loaded_by(self._access.prove(self._sku, node, self._course.old)) or UNKNOWN

    def _read(self, node: str) -> Visit:
        visit = self._access.read(self._sku, node, self._stack_on(node))
        # A node may reboot in the middle. Nothing else is tried twice, since it might get lucky.
        is_touched = node in self._rollout.switched
        if is_silent(visit) and is_touched and not faults_of(self._await(node, None)):
            return self._access.read(self._sku, node, self._stack_on(node))
        return visit

    def _await(self, node: str, earlier: Visit | None) -> Visit:
        return self._changer.await_stack(node, self._stack_on(node), earlier)
