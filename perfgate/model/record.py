"""A record is what is kept for good of one gate, canary or bisect. Field names are stored keys."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal

from perfgate.model.direction import direction_of

RecordKind = Literal["gate", "watch", "canary", "bisect"]


class Standing(StrEnum):
    """What is known of a stack on a SKU, from worst to best."""

    REGRESSION = "regression"
    BROKEN = "broken"
    INCONCLUSIVE = "inconclusive"
    UNTESTED = "untested"
    WAIVED = "waived"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Standing).index(self)

    @property
    def is_good(self) -> bool:
        return self in (Standing.PASS, Standing.WAIVED)

    @property
    def symbol(self) -> str:
        return "✕!?–≈✓"[self.rank]


@dataclass(frozen=True)
class Worst:
    """The metric that did worst, with its change as a verdict gives it: positive is worse."""

    benchmark: str
    metric: str
    unit: str
    change: float
    sign: int | None = None  # It is -1 where more is better, if the levels showed that.
    at_worst: float | None = None  # An undecided metric has the bad end of its interval here.

    @property
    def size(self) -> str:
        """The change in words, such as "12.0% slower"."""
        direction = direction_of(self.metric, self.unit, self.sign)
        change = direction.change(self.change)
        if self.at_worst is not None:
            change += f", at worst {direction.change(self.at_worst)}"
        return change

    def __str__(self) -> str:
        return f"{self.benchmark} {self.metric.replace('_', ' ')}: {self.size}"


@dataclass(frozen=True)
class Loaded:
    """What one node ran a stack with. Each library has the start of its SHA-256."""

    driver: str
    kernel: str
    system: str  # This is a digest of its kernel modules and firmware.
    libraries: dict[str, str]  # The keys are names.
    on_disk: dict[str, str] = field(default_factory=dict)  # These paths were the host's own.
    setup: dict[str, str] = field(default_factory=dict)  # Each part of it has a digest.
    cards: tuple[str, ...] = ()  # These UUIDs tell the node under any name.
    release: str | None = None  # It names the driver where the version does not, as for ROCm.
    image: str | None = None  # This is the start of its container image's digest.


@dataclass(frozen=True)
class PairResult:
    """What one command found of one stack on one SKU."""

    sku: str
    stack: str
    baseline: str | None
    outcome: Standing
    reason: str = ""
    worst: Worst | None = None
    waivers: tuple[str, ...] = ()  # Each waiver that it needed has a digest here.
    # These digests are of the matrix as it was. A stack that it did not name has none.
    definition: str | None = None
    package_files: str | None = None  # Only the first release wrote it, in place of `installed`.
    baseline_definition: str | None = None
    suite: str | None = None
    left_out: str | None = None  # It says which of the SKU's benchmarks did not run.
    only_nodes: tuple[str, ...] = ()  # It is empty unless some of the SKU's nodes did not run.
    passed: tuple[str, ...] = ()  # These benchmarks passed. A pass of them all lists none.
    # The outcome is owed to these benchmarks and nodes. A whole device's fault names no benchmark.
    failed: tuple[str, ...] = ()
    failed_nodes: tuple[str, ...] = ()
    loaded: dict[str, Loaded] = field(default_factory=dict)  # The keys are nodes.
    baseline_loaded: dict[str, Loaded] = field(default_factory=dict)
    # Records of the first release have none of the rest.
    nodes: tuple[str, ...] = ()  # The command was to run on these.
    query: str | None = (
        None  # If they were all that the scheduler listed, this digest says of what.
    )
    false_pass: float | None = None
    terms: str | None = None  # This is a digest of what a pass rests on, besides the suite.
    widened: str | None = None  # It says how far a stored baseline has widened the tolerances.
    installed: tuple[str, ...] | None = None  # Each package file has the digest that was measured.
    baseline_installed: tuple[str, ...] | None = None
    stored: dict[str, str] | None = None  # Each file of a stored baseline has its digest.
    # These are the tags of the pair's regressions, and of unreadable records, that were already
    # kept when the command began. A pass clears no others.
    seen: tuple[str, ...] | None = None
    devices: dict[str, list[str]] = field(default_factory=dict)  # Those measured on each node.
    is_granted: bool = False  # A scheduler or a variable chose those devices.

    @property
    def ran_on(self) -> tuple[str, ...]:
        return self.only_nodes or self.nodes

    @property
    def is_whole(self) -> bool:
        return not self.left_out and not self.only_nodes and self.baseline != self.stack


@dataclass(frozen=True)
class Record:
    """The summary of one command. Its levels and its report lie beside it."""

    kind: RecordKind
    started: datetime
    outcome: str  # This is the command's own word, such as `regression`, `go` or `found`.
    pairs: tuple[PairResult, ...] = ()
    command: str = ""
    host: str = ""  # The command ran here, and maybe measured elsewhere.
    against: str | None = None  # It compared two revisions of the user's code, and no two stacks.
    perfgate: str = ""
    files: dict[str, str] = field(default_factory=dict)  # What may age out, with its SHA-256.
    follows: datetime | None = None  # This is the `order` of the last record before it began.
    replaces: tuple[str, ...] = ()  # The command kept these tags early, as it found regressions.

    @property
    def failures(self) -> list[PairResult]:
        """The pairs whose older passes no longer stand."""
        pairs = () if self.against else self.pairs
        return [pair for pair in pairs if pair.outcome.rank < Standing.UNTESTED.rank]

    @property
    def order(self) -> datetime:
        """Its time, or just after that of a record which it follows, whatever the clocks said."""
        if self.follows and self.follows >= self.started:
            return self.follows + timedelta.resolution
        return self.started
