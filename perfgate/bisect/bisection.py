"""The data of a bisect: its question, its trials and its answer. Field names are stored keys."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from perfgate.model.findings import Code, Trait
from perfgate.model.fingerprint import UnpackedFile
from perfgate.model.run import Target
from perfgate.model.verdict import Metric
from perfgate.scrubber.digests import hide_in_name

# A trial compares a release with the good end, or the final pair, or a mix of that pair.
Purpose = Literal["step", "confirm", "mix"]


class Mark(StrEnum):
    """What one comparison said of a stack."""

    GOOD = "good"
    BAD = "bad"
    UNSURE = "unsure"
    SKIPPED = "skipped"  # It does not install or load, has another fault, or lacks a result.


class BisectOutcome(StrEnum):
    """How a bisect ended: with one release, a range of them, no fault, or no answer."""

    FOUND = "found"
    RANGE = "range"
    NONE = "none"
    BROKEN = "broken"


_EXIT_CODES = {
    BisectOutcome.FOUND: 0,
    BisectOutcome.RANGE: 3,
    BisectOutcome.NONE: 1,
    BisectOutcome.BROKEN: 4,
}


@dataclass(frozen=True)
class Symptom:
    """One way in which a stack is worse: a metric, a fault, or a lost capability."""

    target: Target
    benchmark: str | None
    metric: Metric | None = None
    code: Code | None = None
    message: str = ""
    capability: str | None = None  # The extension or limit, where the code is about one.

    @property
    def is_capability(self) -> bool:
        return self.code is not None and self.code.has(Trait.CAPABILITY)

    @property
    def key(self) -> tuple[object, ...]:
        """What is equal for one symptom in all the comparisons that show it."""
        metric = self.metric.metric if self.metric else None
        return self.target.device, self.benchmark, metric, self.code, self.capability


@dataclass(frozen=True)
class Asked:
    """A bisect's question, which is also the first entry of its journal.

    `stacks` run from the good end to the bad one. Where a fix is sought, that is backward in time.
    """

    sku: str
    node: str | None
    stacks: tuple[str, ...]
    globs: tuple[str, ...]
    fix: bool
    sweep: bool
    on_system: bool
    definition: str  # A digest of the stacks, the benchmarks and the policy.
    gate_saw: Code | None = field(default=None, compare=False)  # A fault that may be a rare one.
    event: Literal["asked"] = "asked"

    def __post_init__(self) -> None:
        # The journal holds no secrets, and a resumed job must still equal its first entry.
        object.__setattr__(self, "globs", tuple(map(hide_in_name, self.globs)))


@dataclass(frozen=True)
class Trial:
    """One comparison of a stack with a base, as the journal keeps it."""

    base: str
    stack: str
    purpose: Purpose
    mark: Mark
    reason: str = ""
    metrics: tuple[Metric, ...] = ()
    symptoms: tuple[Symptom, ...] = ()  # The worst comes first.
    packages: tuple[dict[str, str], ...] = ()  # As they were installed for each side.
    clean_rounds: int = 0  # The rounds before the sought fault showed, or else all of them.
    in_base: bool = False  # Whether the base showed that fault.
    files: tuple[tuple[UnpackedFile, ...], ...] = ()  # What each side's package files held.
    own_drivers: bool = False  # Whether each side brought its driver.
    base_fault: str = ""  # The base's own first fault, of whatever kind.
    event: Literal["trial"] = "trial"


@dataclass(frozen=True)
class Point:
    """What is known of one release, compared with the good end."""

    stack: str
    mark: Mark
    reason: str = ""
    metric: Metric | None = None


@dataclass(frozen=True)
class Step:
    """A change between two measured releases, with none measured between them."""

    before: str
    after: str
    worse: bool
    size: float | None  # A fraction or a difference, as the metric's change is. A fault has none.


@dataclass(frozen=True)
class Component:
    """The differences between the last good and the first bad stack that carry the fault."""

    carries: tuple[str, ...]
    to_load: tuple[str, ...]  # Without these, the ones that carry it do not load.
    others: tuple[str, ...]
    is_smallest: bool  # If not, some smaller mixes could not be judged.


@dataclass(frozen=True)
class Bisection:
    """A bisect's answer, which bisect.json holds."""

    outcome: BisectOutcome
    reason: str
    asked: Asked
    false_alarm: float
    false_pass: float
    # Unless the outcome is `found`, these two are only the ends of a range.
    last_good: str | None = None
    first_bad: str | None = None
    symptom: Symptom | None = None  # As those two show it, if they were compared directly.
    with_it: tuple[Symptom, ...] = ()  # The ends' other symptoms that the same pair shows.
    elsewhere: tuple[Symptom, ...] = ()
    component: Component | None = None
    points: tuple[Point, ...] = ()
    steps: tuple[Step, ...] = ()
    trials: tuple[Trial, ...] = ()

    @property
    def suspects(self) -> tuple[str, ...]:
        """The releases that may have brought the fault, or with --fix mended it, oldest first."""
        if not (self.last_good and self.first_bad):
            return ()
        stacks = self.asked.stacks
        good, bad = stacks.index(self.last_good), stacks.index(self.first_bad)
        return stacks[good:bad][::-1] if self.asked.fix else stacks[good + 1 : bad + 1]

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.outcome]
