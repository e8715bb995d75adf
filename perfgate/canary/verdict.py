"""The answer of a canary: a decision for each SKU, and what became of each node."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from perfgate.model.findings import Outcome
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
UNKNOWN = "not known"  # A node has this `loaded` from a hook's start until it next answers.
BY_OPERATOR = "the operator rolled it back"  # A STOP for this reason measured nothing.
NO_ROOM = "`max_out` leaves no room to roll it back"
_EXIT_CODES = {Decision.STOP: 1, Decision.HOLD: 3, Decision.GO: 0}


@dataclass(frozen=True)
class NodeResult:
    """What became of one node."""

    node: str
    status: Status = Status.WAITING
    reason: str = ""
    wave: int | None = None  # The first wave is 1.
    recovery: Outcome | None = None  # How it compared with its own baseline after a rollback.
    loaded: str = ""  # What it was last seen to run.
    cells: dict[str, Cell] = field(default_factory=dict)


@dataclass(frozen=True)
class SkuResult:
    """The decision for one SKU, with the results behind it."""

    sku: str
    decision: Decision
    reason: str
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
        return next((one for one in Decision if one in decisions), Decision.HOLD)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.decision]
