"""A verdict is the answer of a gate or a comparison."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from perfgate.model.findings import Finding, Outcome
from perfgate.model.metrics import Kind, kind_of
from perfgate.model.reason import Reason
from perfgate.model.run import Target
from perfgate.model.scale import Scale

EXIT_CODES = {Outcome.PASS: 0, Outcome.REGRESSION: 1, Outcome.INCONCLUSIVE: 3, Outcome.BROKEN: 4}


@dataclass(frozen=True)
class Metric:
    """One gated number. `change`, `low` and `high` are fractions, and positive is worse."""

    sku: str | None
    node: str | None
    device: str | None
    benchmark: str
    metric: str
    unit: str
    baseline: float | None = None
    candidate: float | None = None
    change: float | None = None
    low: float | None = None
    high: float | None = None
    outcome: Outcome = Outcome.INCONCLUSIVE
    confidence: float | None = None  # It holds for each end of the interval.
    tolerance: float | None = None  # It is a fraction, or in `unit` where `change` is null.
    difference: float | None = None  # It is in `unit`, and set where `change` is null.
    difference_low: float | None = None
    difference_high: float | None = None
    limit: float | None = None  # It is in `unit`, and `change` is then against the limit.
    peak_share: float | None = None  # This is the candidate's rate over the machine file's.
    rounds: int = 0
    samples: int = 0
    waiver: str | None = None
    note: str | None = None  # Only a metric that was read from a report has its words here.
    rounds_needed: int | None = None  # About so many in all would decide an undecided duel.
    stack: str | None = None  # This is the candidate. Another tool's results name none.
    reason: Reason | None = None
    sign: int | None = None  # It is -1 where a higher level is better. Older files have none.
    typical: tuple[float, float] | None = None  # A typical round's levels differ by the change.

    @property
    def target(self) -> Target:
        return Target(self.sku, self.node, self.device)

    @property
    def levels(self) -> tuple[float | None, float | None]:
        """The baseline's and the candidate's level, as they are shown beside the change."""
        return self.typical or (self.baseline, self.candidate)

    @property
    def kind(self) -> Kind:
        return kind_of(self.metric)

    @property
    def scale(self) -> Scale:
        return self.kind.scale

    @property
    def interval(self) -> tuple[float | None, float | None, float | None]:
        """The change and its two ends, from whichever fields its scale uses."""
        if self.scale.is_relative:
            return self.change, self.low, self.high
        return self.difference, self.difference_low, self.difference_high

    @property
    def bound(self) -> float | None:
        """The end of its interval on which the outcome rests, if one is known to hold.

        A regression rests on the better end, at a far stricter error rate than a pass does on the
        worse end. Whole intervals of the two kinds would seem to contradict each other.
        """
        _, low, high = self.interval
        if self.outcome is not Outcome.INCONCLUSIVE:
            return low if self.outcome is Outcome.REGRESSION else high
        return high if self.confidence and self.reason and self.reason.code.keeps_bound else None

    @property
    def scaled_interval(self) -> tuple[float, float, float]:
        """`interval` on the scale of the statistics. An end that is not known is infinite."""
        change, low, high = (None if v is None else self.scale.of_change(v) for v in self.interval)
        return change or 0.0, -math.inf if low is None else low, math.inf if high is None else high

    def with_change(self, *scaled_interval: float) -> "Metric":
        change, low, high = map(self.scale.to_bound, scaled_interval)
        if self.scale.is_relative:
            return replace(self, change=change, low=low, high=high)
        return replace(self, difference=change, difference_low=low, difference_high=high)

    @property
    def measured_worse(self) -> bool:
        """Whether rounds showed a regression.

        A fault makes a metric a regression too, without a round.
        """
        return self.outcome is Outcome.REGRESSION and self.rounds > 0

    @property
    def both_miss_limit(self) -> bool:
        """Whether it fails a limit that the baseline is beyond too."""
        if self.limit is None or self.baseline is None or self.candidate is None:
            return False
        is_same_side = (self.baseline - self.limit) * (self.candidate - self.limit) > 0
        return self.outcome is Outcome.REGRESSION and is_same_side


class Cause(StrEnum):
    """The places where a regression may lie, in the order in which they are looked for."""

    DEVICE = "device"
    START_UP = "start-up"
    CALLS = "calls"
    BUILD = "build"
    TRANSFER = "transfer"
    MEMORY = "memory"
    SUBMISSION = "submission"
    KERNEL = "kernel"
    THROTTLING = "throttling"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Diagnosis:
    """The cause of one benchmark's regression, and the evidence for it."""

    sku: str | None
    node: str | None
    device: str | None
    benchmark: str
    cause: Cause
    evidence: tuple[str, ...]
    stack: str | None = None  # This is the candidate.

    @property
    def target(self) -> Target:
        return Target(self.sku, self.node, self.device)


@dataclass(frozen=True)
class PairOutcome:
    """What one candidate of one SKU came to, over all of the SKU's nodes and devices."""

    sku: str | None
    stack: str | None  # This is the candidate. Another tool's results name none.
    baseline: str | None  # This is the stack that the baseline ran, or `stored`.
    outcome: Outcome
    exit_code: int

    def includes(self, part: Metric | Finding | Diagnosis) -> bool:
        """Returns whether the part concerns this pair.

        A finding that names no SKU or no stack concerns each of them.
        """
        return part.sku in (None, self.sku) and part.stack in (None, self.stack)


@dataclass(frozen=True)
class Verdict:
    """The outcome, with all findings and metrics that led to it and its two error rates."""

    outcome: Outcome
    findings: tuple[Finding, ...]
    metrics: tuple[Metric, ...]
    exit_code: int
    false_alarm: float
    false_pass: float
    method: Literal["sequential", "paired", "unpaired", "mixed", "switchback"]
    diagnoses: tuple[Diagnosis, ...] = ()
    pairs: tuple[PairOutcome, ...] = ()  # They are in the order in which they were asked for.

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(metric.outcome for metric in self.metrics)

    @property
    def has_several_candidates(self) -> bool:
        """Whether any SKU has more than one, so that a place is not told without its stack."""
        return len({pair.sku for pair in self.pairs}) < len(self.pairs)

    def of_pair(self, pair: PairOutcome) -> "Verdict":
        """Returns the verdict on one of `pairs` alone.

        Its error rates hold over all pairs together.
        """
        return replace(
            self,
            outcome=pair.outcome,
            exit_code=pair.exit_code,
            findings=tuple(filter(pair.includes, self.findings)),
            metrics=tuple(filter(pair.includes, self.metrics)),
            diagnoses=tuple(filter(pair.includes, self.diagnoses)),
            pairs=(pair,),
        )


@dataclass(frozen=True)
class Cell:
    """A node's worst metric of one benchmark, over its devices."""

    metric: str
    outcome: Outcome
    change: float | None  # It is a fraction, or the difference of a metric near zero.
    tolerances: float | None  # This is the change in units of what is allowed.
    # These two choose the words for the change. The report's JSON leaves them out.
    unit: str | None = field(default=None, compare=False)
    sign: int | None = field(default=None, compare=False)
    # Each of three or more later runs is worse than each earlier one by so many tolerances.
    gap: float | None = field(default=None, compare=False)
