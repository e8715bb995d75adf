"""The answer of a canary: a decision for each SKU, and what became of each node."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from perfgate.model.findings import Outcome
from perfgate.model.fleet_reason import FleetReason
from perfgate.model.verdict import Cell, Metric


class Decision(StrEnum):
    """What a canary decides for a SKU, from worst to best."""

    STOP = "stop"
    HOLD = "hold"
    GO = "go"


class Status(StrEnum):
    """What has become of a node, from most to least in need of a look."""

    HARMED = "harmed"  # It was worse under the new stack, and better again without it.
    WORSE = "worse"  # It is worse than before, and was not measured after a rollback.
    LOST = "lost"  # It was touched, and has not been in a known state since.
    BAD_NODE = "bad-node"  # It was just as bad after its rollback.
    STALE = "stale"  # It was not shown to load the new stack, or could not be judged under it.
    SILENT = "silent"  # It did not answer before it was touched.
    FAULTY = "faulty"  # It had a fault before it was touched.
    UNJUDGED = "unjudged"  # It has the new stack, though this rollout did not leave it there.
    CHANGING = "changing"
    UNDECIDED = "undecided"  # It is shown to be neither within tolerance nor beyond it.
    ROLLED_BACK = "rolled-back"  # It had not failed, and followed its SKU's STOP.
    PASSED = "passed"
    CONTROL = "control"
    WAITING = "waiting"


UPGRADED = (Status.PASSED, Status.UNDECIDED)
FAILED = (Status.HARMED, Status.WORSE, Status.LOST, Status.BAD_NODE)
LEFT_OUT = (Status.BAD_NODE, Status.STALE, Status.SILENT, Status.FAULTY, Status.UNJUDGED)
RETRIED = (Status.SILENT, Status.FAULTY, Status.STALE)
UNSETTLED = (Status.CHANGING, Status.LOST)  # Such a node may have either stack.
UNKNOWN = "not known"  # A node has this `loaded` from a hook's start until it next answers.
_EXIT_CODES = {Decision.STOP: 1, Decision.HOLD: 3, Decision.GO: 0}


class NodeEvent(Enum):
    """What happens to a node, and may change its status."""

    FAULT_BEFORE = auto()  # It could not be reserved, or its first visit has a fault.
    NO_ANSWER_BEFORE = auto()
    PASSED_OVER = auto()  # Its batch ended before it was changed.
    RETRIED = auto()  # The command was run again.
    SERVED_AS_CONTROL = auto()
    SWITCH_BEGAN = auto()  # The hook `apply` or `rollback` has started.
    NOT_COMPARABLE = auto()  # Its apply failed or did nothing, or its results cannot be judged.
    UNSOUND_AFTER = auto()  # It may have the new stack, and gives no sound answer.
    WITHIN_TOLERANCE = auto()
    IN_DOUBT = auto()
    BEYOND_TOLERANCE = auto()
    NOT_BACK = auto()  # Its rollback failed, or is not proved.
    BETTER_WITHOUT = auto()
    NO_BETTER_WITHOUT = auto()
    BACK = auto()  # It shows the old stack after a STOP.
    NEVER_SWITCHED = auto()  # The same is so of a node that no hook has changed.
    SHOWS_NEW = auto()  # By the journal it should have the old stack.
    LACKS_NEW = auto()


class Transition(NamedTuple):
    """The statuses in which an event counts, and the status that it leads to."""

    sources: tuple[Status, ...]
    status: Status


_ANY = tuple(Status)
_SETTLED = tuple(status for status in Status if status not in UNSETTLED)

# Every change of a node's status is a row here. In any other status, the event changes nothing.
TRANSITIONS = {
    NodeEvent.FAULT_BEFORE: Transition(_ANY, Status.FAULTY),
    NodeEvent.NO_ANSWER_BEFORE: Transition(_ANY, Status.SILENT),
    NodeEvent.PASSED_OVER: Transition(_ANY, Status.WAITING),
    NodeEvent.RETRIED: Transition(RETRIED, Status.WAITING),
    NodeEvent.SERVED_AS_CONTROL: Transition((Status.WAITING,), Status.CONTROL),
    NodeEvent.SWITCH_BEGAN: Transition(_ANY, Status.CHANGING),
    NodeEvent.NOT_COMPARABLE: Transition(_ANY, Status.STALE),
    NodeEvent.UNSOUND_AFTER: Transition(_ANY, Status.LOST),
    NodeEvent.WITHIN_TOLERANCE: Transition(_ANY, Status.PASSED),
    NodeEvent.IN_DOUBT: Transition(_ANY, Status.UNDECIDED),
    NodeEvent.BEYOND_TOLERANCE: Transition(_ANY, Status.WORSE),
    NodeEvent.NOT_BACK: Transition(_ANY, Status.LOST),
    NodeEvent.BETTER_WITHOUT: Transition((Status.WORSE, Status.LOST), Status.HARMED),
    NodeEvent.NO_BETTER_WITHOUT: Transition((Status.WORSE, Status.LOST), Status.BAD_NODE),
    NodeEvent.BACK: Transition(UNSETTLED, Status.ROLLED_BACK),
    NodeEvent.NEVER_SWITCHED: Transition(UNSETTLED, Status.WAITING),
    NodeEvent.SHOWS_NEW: Transition(_SETTLED, Status.UNJUDGED),
    NodeEvent.LACKS_NEW: Transition((*UPGRADED, Status.UNJUDGED), Status.STALE),
}


@dataclass(frozen=True)
class NodeResult:
    """What became of one node."""

    node: str
    status: Status = Status.WAITING
    reason: FleetReason | None = None
    wave: int | None = None  # The first wave is 1.
    recovery: Outcome | None = None  # How it compared with its own baseline after a rollback.
    loaded: str = ""  # What it was last seen to run.
    cells: dict[str, Cell] = field(default_factory=dict)

    def allows(self, event: NodeEvent) -> bool:
        return self.status in TRANSITIONS[event].sources

    def after(self, event: NodeEvent, **changes: Any) -> "NodeResult":
        """Returns the result with its next status and these changes, if the table allows it."""
        if not self.allows(event):
            return self
        return replace(self, status=TRANSITIONS[event].status, **changes)

    def anew(self, event: NodeEvent, **changes: Any) -> "NodeResult":
        """Like `after`, and forgets all else that was known of the node."""
        if not self.allows(event):
            return self
        return NodeResult(self.node, self.status).after(event, **changes)


@dataclass(frozen=True)
class SkuResult:
    """The decision for one SKU, with the results behind it."""

    sku: str
    decision: Decision
    reason: FleetReason
    old: str | None
    new: str | None
    nodes: tuple[NodeResult, ...]
    metrics: tuple[Metric, ...] = ()  # They are over the nodes that keep the new stack.
    slow_before: dict[str, str] = field(default_factory=dict)  # The reason for each such node.
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> Counter[Status]:
        return Counter(node.status for node in self.nodes)


class ControllerState(StrEnum):
    """What the process that runs a rollout is doing."""

    RUNNING = "running"
    PAUSED = "paused"  # It waits for `canary resume`, after a pause or for an approval.
    GONE = "gone"  # It ended before its work was done.
    FINISHED = "finished"


@dataclass(frozen=True)
class Control:
    """What a rollout's report says besides the decisions."""

    state: ControllerState
    words: str  # They say who the controller is, or when it was last heard of.
    heartbeat: datetime
    timeline: tuple[tuple[datetime, str], ...]
    go_on: tuple[tuple[str, ...], ...]  # With these flags, `canary --apply` ends what is half done.
    to_undo: tuple[str, ...]  # These SKUs have no GO, and a node that a rollback would put right.
    to_bisect: dict[str, tuple[str, ...]]  # Each SKU whose stacks allow a bisect has its globs.
    stacks: dict[str, str | None]  # Each node has the stack that it runs, unless that is in doubt.
    is_rollback: bool = False

    @property
    def is_alive(self) -> bool:
        return self.state in (ControllerState.RUNNING, ControllerState.PAUSED)


@dataclass(frozen=True)
class FleetVerdict:
    """The decisions for all SKUs, which canary.json holds. The worst of them counts."""

    skus: tuple[SkuResult, ...]
    false_alarm: float
    false_pass: float
    control: Control | None = None  # `canary judge` has no controller.

    @property
    def decision(self) -> Decision:
        decisions = {sku.decision for sku in self.skus}
        return min(decisions, key=list(Decision).index, default=Decision.HOLD)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.decision]
