"""The entries of a rollout's journal."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from perfgate.canary.verdict import Decision, NodeResult
from perfgate.fleet.journal import Marked
from perfgate.fleet.node_states import Hooked
from perfgate.model.fleet_reason import FleetReason
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric
from perfgate.scrubber.digests import hide_in_name, same

Phase = Literal["before", "after", "restored"]
BatchKind = Literal["change", "recheck", "undo"]
_DOING = {"change": "changing", "recheck": "measuring again", "undo": "measuring the recovery of"}


@dataclass(frozen=True)
class Course:
    """What a rollout is to do for one SKU: take these nodes from the old stack to the new."""

    sku: str
    old: str
    new: str
    nodes: tuple[str, ...]
    definition: str = ""  # A digest of both stacks, and of the suites.

    def is_like(self, other: "Course") -> bool:
        """Whether both make the same change, whatever their nodes."""
        is_same_change = (self.sku, self.old, self.new) == (other.sku, other.old, other.new)
        return is_same_change and same(self.definition, other.definition)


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
class Requested:
    """An entry that says what one run of the command is to do for a SKU.

    Its course has all of the SKU's nodes. Any earlier course that it conflicts with ends here.
    """

    course: Course
    nodes: tuple[str, ...]  # Only these may be changed.
    globs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # The same command with these flags goes on with it.
    is_pinned: bool = False  # Both stacks have an `expect`, which a bisect needs.
    event: Literal["requested"] = "requested"

    def __post_init__(self) -> None:
        object.__setattr__(self, "globs", tuple(map(hide_in_name, self.globs)))
        object.__setattr__(self, "flags", tuple(map(hide_in_name, self.flags)))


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

    @property
    def in_words(self) -> str:
        beside = count(len(self.controls), "control")
        return f"wave {self.wave}: {_DOING[self.kind]} {some(self.nodes, 10)}, beside {beside}"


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
    reason: FleetReason
    event: Literal["decided"] = "decided"


@dataclass(frozen=True)
class Atypical:
    """An entry with nodes that differ from their peers, and so are no canaries or controls."""

    sku: str
    nodes: dict[str, str]  # It says how each differs.
    event: Literal["atypical"] = "atypical"


@dataclass(frozen=True)
class Found:
    """An entry that says what a node had loaded when it was asked."""

    sku: str
    node: str
    stack: str  # It is the course's old or new stack, or empty for any other.
    loaded: str
    event: Literal["found"] = "found"


@dataclass(frozen=True)
class Steered:
    """An entry that says that an operator has paused the rollout, or let it go on."""

    action: Literal["paused", "resumed"]
    by: str
    event: Literal["steered"] = "steered"


@dataclass(frozen=True)
class Approved:
    """An entry that says that an operator has let these SKUs go into a wave."""

    wave: int
    skus: tuple[str, ...]
    by: str
    event: Literal["approved"] = "approved"


Event = (
    Begun
    | Requested
    | Batch
    | Hooked
    | Measured
    | Judged
    | Closed
    | Soaking
    | Decided
    | Atypical
    | Found
    | Steered
    | Approved
    | Marked
)
