"""A rollout's journal entries, and the state that they add up to."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from perfgate.canary.verdict import UPGRADED, Decision, FleetVerdict, NodeResult, SkuResult, Status
from perfgate.fleet.events import Hook, Hooked, Marked
from perfgate.fleet.node_states import HookLog
from perfgate.model.verdict import Metric
from perfgate.scrubber.digests import hide_in_name

Phase = Literal["before", "after", "restored"]
BatchKind = Literal["change", "recheck", "undo"]


@dataclass(frozen=True)
class Course:
    """What a rollout is to do for one SKU: take these nodes from the old stack to the new."""

    sku: str
    old: str
    new: str
    nodes: tuple[str, ...]
    definition: str = ""  # A digest of both stacks, and of the suites.


@dataclass(frozen=True)
class Begun:
    """The first entry of a journal, which says what the rollout is to do."""

    courses: tuple[Course, ...]
    false_alarm: float
    false_pass: float
    globs: tuple[str, ...] = ()
    event: Literal["begun"] = "begun"

    def __post_init__(self) -> None:
        # The journal holds no secrets, and a resumed job must still equal its first entry.
        object.__setattr__(self, "globs", tuple(map(hide_in_name, self.globs)))


@dataclass(frozen=True)
class Batch:
    """Nodes that are out of service together. A recheck or an undo follows an earlier change."""

    number: int
    sku: str
    kind: BatchKind
    wave: int
    nodes: tuple[str, ...]
    controls: tuple[str, ...]
    origin: int  # The batch that took these nodes' baselines.
    event: Literal["batch"] = "batch"

    @property
    def everyone(self) -> tuple[str, ...]:
        return self.nodes + self.controls


@dataclass(frozen=True)
class Measured:
    """An entry that says that a batch was measured. The readings are in a file of their own."""

    batch: int
    phase: Phase
    event: Literal["measured"] = "measured"


@dataclass(frozen=True)
class Judged:
    """An entry with the new results of some nodes."""

    sku: str
    nodes: tuple[NodeResult, ...]
    event: Literal["judged"] = "judged"


@dataclass(frozen=True)
class Closed:
    """The entry that ends a batch. After a change, it has the SKU's metrics so far."""

    batch: int
    metrics: tuple[Metric, ...] = ()
    slow_before: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    event: Literal["closed"] = "closed"


@dataclass(frozen=True)
class Soaking:
    """An entry that says until when a wave serves before it is measured again."""

    wave: int
    until: datetime
    event: Literal["soaking"] = "soaking"


@dataclass(frozen=True)
class Decided:
    """An entry with the decision for one SKU."""

    sku: str
    decision: Decision
    reason: str
    event: Literal["decided"] = "decided"


Event = Begun | Batch | Hooked | Measured | Judged | Closed | Soaking | Decided | Marked
_RETRIED = (Status.SILENT, Status.FAULTY, Status.STALE)


class Rollout:
    """The state of a rollout: the sum of its journal's entries."""

    def __init__(self, begun: Begun) -> None:
        self.begun = begun
        self.courses = {course.sku: course for course in begun.courses}
        self.nodes = {
            course.sku: {name: NodeResult(name) for name in course.nodes}
            for course in begun.courses
        }
        self.batches: list[Batch] = []
        self.hooks = HookLog()
        self.measured: set[tuple[int, Phase]] = set()
        self.closed: dict[int, Closed] = {}
        self.soaks: dict[int, datetime] = {}
        self.decided: dict[str, Decided] = {}
        self.finished = False

    def add(self, event: Event) -> None:
        self.finished = event == Marked("finished")
        match event:
            case Batch():
                self.batches.append(event)
            case Hooked():
                self.hooks.add(event)
            case Measured():
                self.measured.add((event.batch, event.phase))
            case Judged():
                self.nodes[event.sku] |= {result.node: result for result in event.nodes}
            case Closed():
                self.closed[event.batch] = event
            case Soaking():
                self.soaks[event.wave] = event.until
            case Decided():
                self.decided[event.sku] = event
            case Marked(event="reopened"):
                self._reopen()

    def _reopen(self) -> None:
        """Forgets each GO and HOLD, and gives the nodes that were left out another turn."""
        self.decided = {sku: entry for sku, entry in self.decided.items() if self.is_stopped(sku)}
        for sku in self.courses.keys() - self.decided.keys():
            for name in self.having(sku, *_RETRIED):
                if name not in self.hooks.changed | self.hooks.drained:
                    self.nodes[sku][name] = NodeResult(name)

    def having(self, sku: str, *statuses: Status) -> list[str]:
        return [name for name, result in self.nodes[sku].items() if result.status in statuses]

    def batches_of(self, sku: str, kind: BatchKind) -> list[Batch]:
        return [batch for batch in self.batches if (batch.sku, batch.kind) == (sku, kind)]

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for batch in self.batches if batch.number not in self.closed]

    def assessment(self, sku: str) -> Closed:
        """The entry with the newest metrics over all the nodes that have been changed."""
        for batch in reversed(self.batches_of(sku, "change")):
            if batch.number in self.closed:
                return self.closed[batch.number]
        return Closed(batch=-1)

    def is_stopped(self, sku: str) -> bool:
        return sku in self.decided and self.decided[sku].decision is Decision.STOP

    def unsettled(self, batch: Batch, with_lost: bool = False) -> list[str]:
        """The nodes that this batch changed and that have not been judged after a rollback.

        `with_lost` adds those that were judged then, and were not shown to be rid of the stack.
        """
        statuses = (Status.CHANGING, Status.LOST) if with_lost else (Status.CHANGING,)
        unproved = self.hooks.changed.union(self.having(batch.sku, *statuses))
        return [
            node
            for node in batch.nodes
            if node in unproved and self.hooks.in_batch(batch.origin, node, Hook.APPLY)
        ]

    def verdict(self) -> FleetVerdict:
        skus = tuple(map(self._result_of, self.courses.values()))
        return FleetVerdict(skus, self.begun.false_alarm, self.begun.false_pass)

    def _result_of(self, course: Course) -> SkuResult:
        sku, assessment = course.sku, self.assessment(course.sku)
        done = f"{len(self.having(sku, *UPGRADED))} of {len(course.nodes)} nodes"
        under_way = Decided(sku, Decision.HOLD, f"the rollout is under way, at {done}")
        decided = self.decided.get(sku, under_way)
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
        groups = {
            "still reserved, until a later run releases them": self.hooks.reserved,
            "drained": self.hooks.drained,
        }
        if self.is_stopped(course.sku):
            groups["not rolled back"] = self.hooks.changed
        notes = [
            f"{label}: {', '.join(names)}"
            for label, group in groups.items()
            if (names := [name for name in course.nodes if name in group])
        ]
        if self.is_stopped(course.sku):
            notes.append("to try this stack again, give the canary another --state")
        return notes
