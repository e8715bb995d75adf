"""A rollout's journal entries, and the state that they add up to."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from perfgate.canary.verdict import UPGRADED, Decision, FleetVerdict, NodeResult, SkuResult, Status
from perfgate.fleet.events import Hooked, Marked
from perfgate.model.verdict import Metric

Phase = Literal["before", "after", "restored"]


@dataclass(frozen=True)
class Course:
    """One SKU's way from one stack to another."""

    sku: str
    old: str
    new: str
    nodes: tuple[str, ...]
    definition: str = ""  # a digest of both stacks, and of the suites


@dataclass(frozen=True)
class Begun:
    courses: tuple[Course, ...]
    false_alarm: float
    false_pass: float
    globs: tuple[str, ...] = ()
    event: Literal["begun"] = "begun"


@dataclass(frozen=True)
class Batch:
    """Nodes that are out of service together. A recheck or an undo follows an earlier change."""

    number: int
    sku: str
    kind: Literal["change", "recheck", "undo"]
    wave: int
    nodes: tuple[str, ...]
    controls: tuple[str, ...]
    origin: int  # the batch that took these nodes' baselines
    event: Literal["batch"] = "batch"


@dataclass(frozen=True)
class Measured:
    """The readings are in a file of their own."""

    batch: int
    phase: Phase
    event: Literal["measured"] = "measured"


@dataclass(frozen=True)
class Judged:
    sku: str
    nodes: tuple[NodeResult, ...]
    event: Literal["judged"] = "judged"


@dataclass(frozen=True)
class Closed:
    batch: int
    metrics: tuple[Metric, ...] = ()
    slow_before: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    event: Literal["closed"] = "closed"


@dataclass(frozen=True)
class Soaking:
    wave: int
    until: datetime
    event: Literal["soaking"] = "soaking"


@dataclass(frozen=True)
class Decided:
    sku: str
    decision: Decision
    reason: str
    event: Literal["decided"] = "decided"


Event = Begun | Batch | Hooked | Measured | Judged | Closed | Soaking | Decided | Marked
_RETRIED = (Status.SILENT, Status.FAULTY, Status.STALE)


class Rollout:
    def __init__(self, begun: Begun) -> None:
        self.begun = begun
        self.courses = {course.sku: course for course in begun.courses}
        self.nodes = {c.sku: {name: NodeResult(name) for name in c.nodes} for c in begun.courses}
        self.batches: list[Batch] = []
        self.hooks: dict[tuple[int, str, str], Hooked] = {}
        self.measured: set[tuple[int, Phase]] = set()
        self.closed: dict[int, Closed] = {}
        self.soaks: dict[int, datetime] = {}
        self.decided: dict[str, Decided] = {}
        self.changed: set[str] = set()  # an apply began, and no rollback has ended since
        self.reserved: set[str] = set()
        self.drained: set[str] = set()
        self.finished = False

    def add(self, event: Event) -> None:
        self.finished = event == Marked("finished")
        match event:
            case Batch():
                self.batches.append(event)
            case Hooked():
                self._hooked(event)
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

    def _hooked(self, event: Hooked) -> None:
        self.hooks[event.batch, event.node, event.hook] = event
        match event.hook, event.state:
            case "apply", "started":
                self.changed.add(event.node)
            case "rollback", "done":
                self.changed.discard(event.node)
            case "reserve", "started":
                self.reserved.add(event.node)
            case "release", "done":
                self.reserved.discard(event.node)
                self.drained.discard(event.node)
            case "drain", "started":
                self.reserved.discard(event.node)
                self.drained.add(event.node)

    def _reopen(self) -> None:
        self.decided = {k: v for k, v in self.decided.items() if v.decision is Decision.STOP}
        for sku in self.courses.keys() - self.decided.keys():
            for name in self.having(sku, *_RETRIED):
                if name not in self.changed | self.drained:
                    self.nodes[sku][name] = NodeResult(name)

    def having(self, sku: str, *statuses: Status) -> list[str]:
        return [name for name, result in self.nodes[sku].items() if result.status in statuses]

    def batches_of(self, sku: str, kind: str) -> list[Batch]:
        return [batch for batch in self.batches if (batch.sku, batch.kind) == (sku, kind)]

    @property
    def open_batches(self) -> list[Batch]:
        return [batch for batch in self.batches if batch.number not in self.closed]

    def assessment(self, sku: str) -> Closed:
        """The newest one of all that has been changed."""
        numbers = [b.number for b in self.batches_of(sku, "change") if b.number in self.closed]
        return self.closed[numbers[-1]] if numbers else Closed(-1)

    def verdict(self) -> FleetVerdict:
        skus = []
        for sku, course in self.courses.items():
            done = f"{len(self.having(sku, *UPGRADED))} of {len(course.nodes)} nodes"
            going = Decided(sku, Decision.HOLD, f"the rollout is under way, at {done}")
            decided, seen = self.decided.get(sku, going), self.assessment(sku)
            notes = [
                f"{label}: {', '.join(name for name in course.nodes if name in names)}"
                for label, names in (
                    ("still reserved, until a later run releases them", self.reserved),
                    ("drained", self.drained),
                    ("not rolled back", self.changed if decided.decision is Decision.STOP else ()),
                )
                if any(name in names for name in course.nodes)
            ]
            if decided.decision is Decision.STOP:
                notes.append("to try this stack again, give the canary another --state")
            skus.append(
                SkuResult(
                    *(sku, decided.decision, decided.reason, course.old, course.new),
                    *(tuple(self.nodes[sku].values()), seen.metrics, seen.slow_before),
                    (*notes, *seen.notes),
                )
            )
        return FleetVerdict(tuple(skus), self.begun.false_alarm, self.begun.false_pass)
