"""The closed set of reasons for a node's status and a SKU's decision, with their numbers.

`canary/words.py` makes English of them.
"""

from dataclasses import dataclass
from enum import StrEnum

from perfgate.model.findings import Code
from perfgate.model.verdict import Cell, Metric


class Because(StrEnum):
    """The kind of a reason. Journals store these values."""

    QUOTE = "quote"  # It has the words of a hook, a finding or an old journal, as they were.

    # These are for a node.
    FAULT = "fault"
    CHANGE = "change"
    LIMIT = "limit"
    UNCHANGED = "unchanged"
    NO_BEFORE = "no-before"
    NO_AFTER = "no-after"
    HAS_STACK = "has-stack"
    GOT_NEW = "got-new"
    LOST_NEW = "lost-new"
    NO_ROOM = "no-room"
    NO_PROOF = "no-proof"
    ALIKE = "alike"
    STILL_NEW = "still-new"
    NOT_OLD = "not-old"
    BROKEN_AFTER_ROLLBACK = "broken-after-rollback"

    # These are for a STOP.
    HARMS = "harms"
    HARMS_SOME = "harms-some"
    TOO_MANY_FAILED = "too-many-failed"
    MEAN_WORSE = "mean-worse"
    BY_OPERATOR = "by-operator"  # Such a STOP has measured nothing.

    # These are for a HOLD.
    NODES_LOST = "nodes-lost"
    NOT_JUDGED = "not-judged"
    TOO_MANY_LEFT_OUT = "too-many-left-out"
    HARM_UNCONFIRMED = "harm-unconfirmed"
    MAY_BE_FAR_WORSE = "may-be-far-worse"
    NONE_SOUND = "none-sound"
    OF_NODES = "of-nodes"
    METRICS_UNPROVED = "metrics-unproved"
    MAX_OUT = "max-out"
    NOT_RECHECKED = "not-rechecked"
    STOPPED = "stopped"
    UNDER_WAY = "under-way"
    PAUSED = "paused"
    CONTROLLER_GONE = "controller-gone"
    NO_DECISION = "no-decision"
    NO_RESULTS = "no-results"
    COPIES_OF_BEFORE = "copies-of-before"
    COPIES_OF_ONE = "copies-of-one"
    NONE_CHANGED = "none-changed"
    NO_SOUND_CONTROL = "no-sound-control"
    CONTROL_CHANGED = "control-changed"
    CONTROLS_MOVED = "controls-moved"
    MAY_BE_CONTROL = "may-be-control"
    GOT_WORSE = "got-worse"

    # These are for a GO.
    WITHIN_TOLERANCE = "within-tolerance"
    NOT_PASSED = "not-passed"
    NOT_CHANGED = "not-changed"

    # These are for a SKU's notes.
    WITHOUT_CONTROLS = "without-controls"
    DRIFT_TAKEN_OFF = "drift-taken-off"


@dataclass(frozen=True)
class FleetReason:
    """A reason, with those of the facts that its kind speaks of."""

    why: Because
    text: str = ""  # These are someone else's words, or a name. They are never reworded.
    stack: str = ""
    code: Code | None = None
    benchmark: str | None = None
    device: str | None = None
    cell: Cell | None = None  # It has the change of one node's metric.
    metric: Metric | None = None
    nodes: tuple[str, ...] = ()
    count: int = 0
    total: int = 0  # The count is out of so many nodes.
    metrics: int = 0
    fraction: float = 0.0
    cause: "FleetReason | None" = None  # For a SKU, this is the reason of the first of its `nodes`.
    earlier: "FleetReason | None" = None  # It still holds, and is said first.

    @classmethod
    def quote(cls, text: str) -> "FleetReason":
        return cls(Because.QUOTE, text)


BY_OPERATOR, NO_ROOM = FleetReason(Because.BY_OPERATOR), FleetReason(Because.NO_ROOM)
