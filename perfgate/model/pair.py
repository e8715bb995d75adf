"""A pair is what is judged: a device's two sides, how they were measured, and its error rates."""

from dataclasses import dataclass, field, replace
from enum import Enum

from perfgate.model.baseline import Baseline
from perfgate.model.run import Backstop, Measurement, Target
from perfgate.model.verdict import PairOutcome, Verdict

Reference = Measurement | Baseline  # What a candidate is compared with, live or stored.


class Method(Enum):
    """How the two sides of a pair were measured."""

    SEQUENTIAL = "sequential"  # In turns within each round, and judged while the rounds came in.
    PAIRED = "paired"  # In turns within each round, and judged only at the end.
    SWITCHBACK = "switchback"  # In separate runs that took turns, and judged while they came in.
    UNPAIRED = "unpaired"  # At different times.

    @property
    def is_paired(self) -> bool:
        return self is not Method.UNPAIRED

    @property
    def is_sequential(self) -> bool:
        return self in (Method.SEQUENTIAL, Method.SWITCHBACK)


@dataclass(frozen=True)
class Split:
    """Into how many even parts the false alarms fall, at each level down to a device."""

    skus: int = 1
    nodes: int = 1  # Of this SKU.
    devices: int = 1  # On this node.
    methods: int = 1  # That judge this device.
    candidates: int = 1  # That are compared with the baseline on this device.

    def of_devices(self, devices: int) -> "Split":
        return replace(self, devices=devices)

    def with_backstop(self) -> "Split":
        """Returns the split for two methods.

        A duel with the kept driver shares the device's part with the stored numbers.
        """
        return replace(self, methods=2)

    @property
    def share(self) -> float:
        return 1 / (self.skus * self.nodes * self.devices * self.methods * self.candidates)


@dataclass(frozen=True)
class Pair:
    """A device's baseline and its candidate. At most one of them is absent."""

    baseline: Reference | None
    candidate: Measurement | None
    method: Method
    split: Split = Split()
    backstop: Backstop | None = field(default=None, kw_only=True)
    stack: str | None = field(default=None, kw_only=True)  # This is the candidate's name.

    def __post_init__(self) -> None:
        if self.stack is None and self.candidate:
            object.__setattr__(self, "stack", self.candidate.stack_name)

    @property
    def target(self) -> Target:
        side = self.candidate or self.baseline
        assert side
        return side.target

    @property
    def references(self) -> list[Reference]:
        """All that the candidate is compared with. A stored baseline comes first."""
        sides = [self.backstop.baseline if self.backstop else None, self.baseline]
        return [side for side in sides if side]


@dataclass(frozen=True)
class Comparison:
    """A verdict and its evidence: all that a report shows."""

    verdict: Verdict
    pairs: tuple[Pair, ...]

    def of_pair(self, outcome: PairOutcome) -> "Comparison":
        """Returns the verdict on one of the verdict's `pairs` alone, with its evidence."""
        place = outcome.sku, outcome.stack
        pairs = (pair for pair in self.pairs if (pair.target.sku, pair.stack) == place)
        return Comparison(self.verdict.of_pair(outcome), tuple(pairs))


def serial_of(side: Reference) -> str | None:
    return side.fingerprint.device.serial if side.fingerprint else None


def is_same_card(first: Reference, second: Reference) -> bool:
    """Returns whether both ran on one device: by their UUIDs, or else by host name and address."""
    if serial_of(first) and serial_of(second):
        return serial_of(first) == serial_of(second)
    return (first.target.node, first.target.device) == (second.target.node, second.target.device)


def identities(side: Reference) -> dict[str, dict[str, str]]:
    """Returns, by benchmark, all that must be equal for its results to be comparable."""
    if isinstance(side, Baseline):
        return {name: summary.identity for name, summary in side.benchmarks.items()}
    return {result.benchmark.name: result.benchmark.identity for result in side.results}


def metrics_in(side: Reference) -> dict[str, tuple[str, ...]]:
    """Returns each benchmark's metrics, by its name."""
    if isinstance(side, Baseline):
        return {name: tuple(summary.levels) for name, summary in side.benchmarks.items()}
    return {result.benchmark.name: result.benchmark.metrics for result in side.results}


def are_revisions(baseline: Reference, candidate: Reference) -> bool:
    """Whether two revisions of the user's code are compared, and not two stacks."""
    before, after = baseline.stack, candidate.stack
    return bool(before and after and before.revision != after.revision)
