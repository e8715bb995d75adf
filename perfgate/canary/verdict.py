"""The answer of a canary: a decision for each SKU, and what became of each node."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from perfgate.model.findings import Outcome
from perfgate.model.verdict import Cell, Metric


class Decision(StrEnum):
    """From worst to best."""

    STOP = "stop"
    HOLD = "hold"
    GO = "go"


class Status(StrEnum):
    """From most to least in need of a look."""

    HARMED = "harmed"  # worse under the new stack, and better again without it
    WORSE = "worse"  # than before, and not measured after a rollback
    LOST = "lost"  # touched, and not in a known state since
    BAD_NODE = "bad-node"  # as bad after its rollback
    STALE = "stale"  # the new stack was not shown to be loaded
    SILENT = "silent"
    FAULTY = "faulty"  # before it was touched
    CHANGING = "changing"
    UNDECIDED = "undecided"
    ROLLED_BACK = "rolled-back"
    PASSED = "passed"
    CONTROL = "control"
    WAITING = "waiting"


UPGRADED = (Status.PASSED, Status.UNDECIDED)
FAILED = (Status.HARMED, Status.WORSE, Status.LOST, Status.BAD_NODE)
LEFT_OUT = (Status.BAD_NODE, Status.STALE, Status.SILENT, Status.FAULTY)
_EXIT_CODES = {Decision.STOP: 1, Decision.HOLD: 3, Decision.GO: 0}


@dataclass(frozen=True)
class NodeResult:
    node: str
    status: Status = Status.WAITING
    reason: str = ""
    wave: int | None = None  # from 1
    recovery: Outcome | None = None  # after a rollback, against its own baseline
    loaded: str = ""  # what it was last seen to run
    cells: dict[str, Cell] = field(default_factory=dict)


@dataclass(frozen=True)
class SkuResult:
    sku: str
    decision: Decision
    reason: str
    old: str | None
    new: str | None
    nodes: tuple[NodeResult, ...]
    metrics: tuple[Metric, ...] = ()  # over the nodes that keep the new stack
    slow_before: dict[str, str] = field(default_factory=dict)  # by node
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> Counter[Status]:
        return Counter(node.status for node in self.nodes)


@dataclass(frozen=True)
class FleetVerdict:
    skus: tuple[SkuResult, ...]
    false_alarm: float
    false_pass: float

    @property
    def decision(self) -> Decision:
        decisions = {sku.decision for sku in self.skus}
        return next((one for one in Decision if one in decisions), Decision.HOLD)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.decision]
