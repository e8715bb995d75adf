"""The state of a rollout, which its journal's entries add up to."""

from dataclasses import replace
from datetime import UTC, datetime

from perfgate.canary.entries import (
    Approved,
    Atypical,
    Batch,
    BatchKind,
    Begun,
    Closed,
    Course,
    Decided,
    Event,
    Found,
    Judged,
    Measured,
    Phase,
    Requested,
    Soaking,
)
from perfgate.canary.verdict import (
    RETRIED,
    UNKNOWN,
    UNSETTLED,
    UPGRADED,
    Decision,
    FleetVerdict,
    NodeEvent,
    NodeResult,
    SkuResult,
    Status,
)
from perfgate.fleet.journal import FINISHED, Marked
from perfgate.fleet.node_states import Hook, Hooked, HookLog, NodeState
from perfgate.model.fleet_reason import Because, FleetReason


class Rollout:
    """The state of a rollout: the sum of its journal's entries."""

    def __init__(self, begun: Begun, at: datetime | None = None) -> None:
        self.begun = begun
        self.history: list[tuple[datetime, Event]] = [(at or datetime.now(UTC), begun)]
        self.courses: dict[str, Course] = {}
        self.requests: dict[str, Requested] = {}  # Each SKU has its newest.
        self.nodes: dict[str, dict[str, NodeResult]] = {}
        self.atypical: dict[str, dict[str, str]] = {}
        self.batches: list[Batch] = []
        self.next_batch = 0
        self.hooks = HookLog()
        self.switched: dict[str, datetime] = {}  # When a node's last apply or rollback began.
        self.shown: dict[str, str | None] = {}  # The stack that a node has shown since then.
        self.measured: set[tuple[int, Phase]] = set()
        self.closed: dict[int, Closed] = {}
        self.soaks: dict[int, datetime] = {}
        self.approved: set[tuple[str, int]] = set()  # These are SKUs and waves.
        self.decided: dict[str, Decided] = {}
        self.finished = False
        for course in begun.courses:
            self._request(Requested(course, course.nodes, begun.globs, _flags_for(course, begun)))

    def add(self, event: Event, at: datetime | None = None) -> None:
        at = at or datetime.now(UTC)
        self.history.append((at, event))
        self.finished = event == FINISHED
        match event:
            case Requested():
                self._request(event)
            case Batch():
                self.batches.append(event)
                self.next_batch = event.number + 1
                if event.kind == "change":
                    self.soaks.pop(event.wave, None)  # An earlier soak did not have these nodes.
            case Hooked():
                self.hooks.add(event)
                if event.hook in (Hook.APPLY, Hook.ROLLBACK) and event.state == "started":
                    self._switch(event, at)
            case Measured():
                self.measured.add((event.batch, event.phase))
            case Judged():
                self.nodes[event.sku] |= {result.node: result for result in event.nodes}
            case Found():
                self._find(event)
            case Atypical():
                self.atypical[event.sku] |= event.nodes
            case Closed():
                self.closed[event.batch] = event
            case Soaking():
                self.soaks[event.wave] = event.until
            case Approved():
                self.approved |= {(sku, event.wave) for sku in event.skus}
            case Decided():
                self.decided[event.sku] = event
            case Marked(event="reopened"):  # Earlier releases wrote this in place of a request.
                for sku in self.courses:
                    self._reopen(sku)

    def ended_by(self, request: Requested) -> list[str]:
        """Returns the SKUs whose course cannot go on beside this request's."""
        course, ended = request.course, []
        for sku, earlier in self.requests.items():
            if sku != course.sku:
                if not set(course.nodes).isdisjoint(self.courses[sku].nodes):
                    ended.append(sku)
            elif not earlier.course.is_like(course) or earlier.globs != request.globs:
                ended.append(sku)
        return ended

    def _request(self, request: Requested) -> None:
        """Takes a request into the rollout.

        A node that the SKU no longer lists stays in its course if it was ever touched.
        """
        for ended in self.ended_by(request):
            self._forget(ended)
        sku, listed = request.course.sku, request.course.nodes
        if sku in self.requests and self.requests[sku].nodes != request.nodes:
            self.approved = {(other, wave) for other, wave in self.approved if other != sku}
        earlier = self.nodes.get(sku, {})
        touched = [name for name in earlier if self.hooks.entries(name, *Hook)]
        names = tuple(dict.fromkeys([*listed, *touched]))
        self.requests[sku] = request
        self.courses[sku] = replace(request.course, nodes=names)
        self.nodes[sku] = {name: earlier.get(name, NodeResult(name)) for name in names}
        self.atypical.setdefault(sku, {})
        if sku in self.decided:
            self._reopen(sku)

    def _forget(self, sku: str) -> None:
        for name in self.courses[sku].nodes:
            self.hooks.forget(name)
            self.shown.pop(name, None)
        self.batches = [batch for batch in self.batches if batch.sku != sku]
        self.approved = {(other, wave) for other, wave in self.approved if other != sku}
        for by_sku in (self.courses, self.requests, self.nodes, self.atypical, self.decided):
            by_sku.pop(sku, None)

    def _reopen(self, sku: str) -> None:
        """Forgets a GO or a HOLD, and gives the nodes that were left out another turn."""
        if self.is_stopped(sku):
            return
        self.decided.pop(sku, None)
        for name in self.requested(sku, *RETRIED):
            state = self.hooks.state(name)
            if not state.is_changed and state is not NodeState.DRAINED:
                self.nodes[sku][name] = self.nodes[sku][name].anew(NodeEvent.RETRIED)

    def _switch(self, started: Hooked, at: datetime) -> None:
        """Marks the node as changing. What it has is not known until it has been asked."""
        self.switched[started.node] = at
        self.shown.pop(started.node, None)
        for results in self.nodes.values():
            if result := results.get(started.node):
                results[result.node] = result.after(
                    NodeEvent.SWITCH_BEGAN, loaded=UNKNOWN, recovery=None
                )

    def _find(self, found: Found) -> None:
        """Takes in what a node has shown, which outweighs what the journal remembers of it."""
        course, name = self.courses[found.sku], found.node
        result = replace(self.nodes[found.sku][name], loaded=found.loaded)
        has_new = found.stack == course.new
        if result.status in UNSETTLED:
            result = replace(
                result, reason=result.reason or FleetReason(Because.HAS_STACK, found.stack)
            )
        elif not has_new:
            reason = FleetReason(Because.LOST_NEW, found.stack, course.new)
            result = result.anew(NodeEvent.LACKS_NEW, reason=reason, loaded=found.loaded)
        elif not self.hooks.state(name).is_changed:
            reason = FleetReason(Because.GOT_NEW, stack=course.new)
            result = result.anew(NodeEvent.SHOWS_NEW, reason=reason, loaded=found.loaded)
        self.nodes[found.sku][name] = result
        self.shown[name] = found.stack or None
        if found.stack:
            self.hooks.correct(name, is_changed=has_new)

    def having(self, sku: str, *statuses: Status) -> list[str]:
        return [name for name, result in self.nodes[sku].items() if result.status in statuses]

    def requested(self, sku: str, *statuses: Status) -> list[str]:
        """Like `having`, for the nodes that the newest request allows to be changed."""
        results = self.nodes[sku]
        return [name for name in self.requests[sku].nodes if results[name].status in statuses]

    def batches_of(self, sku: str, kind: BatchKind) -> list[Batch]:
        return [batch for batch in self.batches if (batch.sku, batch.kind) == (sku, kind)]

    def origins(self, sku: str) -> dict[str, Batch]:
        """Returns the batch of the newest apply, for each node on which one has begun."""
        return {
            node: batch
            for batch in self.batches_of(sku, "change")
            for node in batch.nodes
            if self.hooks.in_batch(batch.number, node, Hook.APPLY)
        }

    def stack_on(self, sku: str, node: str) -> str:
        """Returns the stack that the node should have, by the journal."""
        course = self.courses[sku]
        return course.new if self.hooks.state(node).is_changed else course.old

    def known_stack(self, sku: str, node: str) -> str | None:
        """Returns the stack that the node has, or None if that is in doubt."""
        result = self.nodes[sku][node]
        if result.loaded == UNKNOWN:
            return None
        if result.status in (*UPGRADED, Status.UNJUDGED):
            return self.courses[sku].new
        is_in_doubt = result.status in (*UNSETTLED, *RETRIED)
        return self.shown.get(node, None if is_in_doubt else self.stack_on(sku, node))

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for batch in self.batches if batch.number not in self.closed]

    @property
    def held(self) -> set[str]:
        """The nodes that are in the middle of their turn."""
        return self.hooks.reserved.union(*(batch.everyone for batch in self.open_batches))

    def assessment(self, sku: str) -> Closed:
        """Returns the entry with the newest metrics over all the nodes that have been changed."""
        for batch in reversed(self.batches_of(sku, "change")):
            if batch.number in self.closed:
                return self.closed[batch.number]
        return Closed(batch=-1)

    def has_decision(self, sku: str, decision: Decision) -> bool:
        return sku in self.decided and self.decided[sku].decision is decision

    def is_stopped(self, sku: str) -> bool:
        return self.has_decision(sku, Decision.STOP)

    def is_whole(self, sku: str) -> bool:
        """Whether it has a GO that leaves no node waiting, which makes its stack known-good."""
        return self.has_decision(sku, Decision.GO) and not self.having(sku, Status.WAITING)

    def not_back(self, sku: str) -> list[str]:
        """The nodes that have the new stack, or may have it."""
        return [
            name
            for name, result in self.nodes[sku].items()
            if self.hooks.state(name).is_changed or result.status in UNSETTLED
        ]

    def verdict(self, undecided: Because = Because.UNDER_WAY) -> FleetVerdict:
        """Returns the verdict so far. `undecided` is why a SKU has no decision yet."""
        skus = tuple(self._result_of(course, undecided) for course in self.courses.values())
        return FleetVerdict(skus, self.begun.false_alarm, self.begun.false_pass)

    def _result_of(self, course: Course, undecided: Because) -> SkuResult:
        sku, assessment = course.sku, self.assessment(course.sku)
        so_far = FleetReason(
            undecided, count=len(self.having(sku, *UPGRADED)), total=len(course.nodes)
        )
        decided = self.decided.get(sku, Decided(sku, Decision.HOLD, so_far))
        return SkuResult(
            sku=sku,
            decision=decided.decision,
            reason=decided.reason,
            old=course.old,
            new=course.new,
            nodes=tuple(self.nodes[sku].values()),
            metrics=assessment.metrics,
            slow_before=assessment.slow_before,
            notes=tuple(self._notes_on(course)) + assessment.notes,
        )

    def _notes_on(self, course: Course) -> list[str]:
        groups = {"still reserved": self.hooks.reserved}
        for node in sorted(self.hooks.drained):
            instead = self.hooks.why_not_drained(node)
            groups.setdefault(f"unfit, and {instead}" if instead else "drained", set()).add(node)
        groups["unlike their peers, and so no canaries or controls"] = set(
            self.atypical[course.sku]
        )
        if self.is_stopped(course.sku):
            groups["not rolled back"] = set(self.not_back(course.sku))
        notes = [
            f"{label}: {', '.join(names)}"
            for label, group in groups.items()
            if (names := [name for name in course.nodes if name in group])
        ]
        if self.is_stopped(course.sku):
            notes.append("to try this stack again, give the canary another --state")
        return notes


def _flags_for(course: Course, begun: Begun) -> tuple[str, ...]:
    """Returns the flags that ask for just this course, for a journal that did not record any."""
    flags = ["--sku", course.sku, "--candidate", course.new, "--node", ",".join(course.nodes)]
    for glob in begun.globs:
        flags += ["-k", glob]
    return tuple(flags)
