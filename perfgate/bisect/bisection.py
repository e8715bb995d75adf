"""A bisect's question, its trials and its answer."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from perfgate.model.findings import Code, Trait
from perfgate.model.run import Target
from perfgate.model.verdict import Metric


class Mark(StrEnum):
    """What one comparison said of a stack."""

    GOOD = "good"
    BAD = "bad"
    UNSURE = "unsure"
    SKIPPED = "skipped"  # it does not install or load, or has another fault


class Found(StrEnum):
    FOUND = "found"
    RANGE = "range"
    NONE = "none"
    BROKEN = "broken"


_EXIT_CODES = {Found.FOUND: 0, Found.RANGE: 3, Found.NONE: 1, Found.BROKEN: 4}


@dataclass(frozen=True)
class Symptom:
    """One way to be worse: a metric, or else a fault."""

    target: Target
    benchmark: str | None
    metric: Metric | None = None
    code: Code | None = None
    message: str = ""

    @property
    def is_capability(self) -> bool:
        return self.code is not None and self.code.has(Trait.CAPABILITY)

    @property
    def key(self) -> tuple[object, ...]:
        """Equal wherever it shows."""
        subject = self.message.partition(" fell ")[0] if self.is_capability else None
        return (
            self.target.device,
            self.benchmark,
            self.metric and self.metric.metric,
            self.code,
            subject,
        )


@dataclass(frozen=True)
class Asked:
    """`stacks` run from the good end to the bad one: backward in time, where a fix is sought."""

    sku: str
    node: str | None
    stacks: tuple[str, ...]
    globs: tuple[str, ...]
    fix: bool
    sweep: bool
    on_system: bool
    definition: str  # a digest of the stacks, the benchmarks and the policy
    gate_saw: Code | None = field(default=None, compare=False)  # a fault that may be a rare one
    event: Literal["asked"] = "asked"


@dataclass(frozen=True)
class Trial:
    base: str
    stack: str
    purpose: Literal["step", "confirm", "mix"]
    mark: Mark
    reason: str = ""
    metrics: tuple[Metric, ...] = ()
    symptoms: tuple[Symptom, ...] = ()  # worst first
    packages: tuple[dict[str, str], ...] = ()  # as installed for each side
    clean_rounds: int = 0  # where a fault is sought: before it showed, or in all
    in_base: bool = False  # the base showed that fault
    event: Literal["trial"] = "trial"


@dataclass(frozen=True)
class Point:
    """A release against the good end."""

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
    size: float | None  # a fraction, or a difference as the metric's is; None for a fault


@dataclass(frozen=True)
class Component:
    """The differences between the last good and the first bad stack that carry the fault."""

    carries: tuple[str, ...]
    to_load: tuple[str, ...]  # without which those do not load
    others: tuple[str, ...]
    is_smallest: bool  # else some smaller mixes could not be judged


@dataclass(frozen=True)
class Bisection:
    outcome: Found
    reason: str
    asked: Asked
    false_alarm: float
    false_pass: float
    last_good: str | None = None
    first_bad: str | None = None
    symptom: Symptom | None = None  # as the two above show it, where they were compared
    with_it: tuple[Symptom, ...] = ()  # the ends' other symptoms that the same pair shows
    elsewhere: tuple[Symptom, ...] = ()
    component: Component | None = None
    points: tuple[Point, ...] = ()
    steps: tuple[Step, ...] = ()
    trials: tuple[Trial, ...] = ()

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.outcome]
