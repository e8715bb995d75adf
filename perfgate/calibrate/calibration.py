"""What a stack against itself says about a node."""

from dataclasses import dataclass

from perfgate.model.findings import Finding
from perfgate.model.run import Target


@dataclass(frozen=True)
class Sensitivity:
    """As the metric's tolerance is. None where the budget gave too little to tell."""

    benchmark: str
    metric: str
    tolerance: float
    passes: float  # the share of replays
    smallest_change: float | None  # that is found in four gates of five
    suggested_tolerance: float | None


@dataclass(frozen=True)
class Calibration:
    target: Target
    stack: str
    findings: tuple[Finding, ...]
    rounds: int = 0
    outcome: str | None = None  # of the duel as it was measured
    replays: int = 0
    false_alarms: int = 0
    passes: int = 0
    metrics: tuple[Sensitivity, ...] = ()
