"""The closed set of reasons that a metric can have. `report/words.py` makes English of them."""

from dataclasses import dataclass
from enum import StrEnum

from perfgate.model.findings import Code


class Why(StrEnum):
    """The code of a reason. Programs read these in the JSON, so none may be removed."""

    # Nothing could be compared.
    FAULT = "fault"
    NOT_MEASURED = "not-measured"
    NOT_IN_BASELINE = "not-in-baseline"
    NOT_IN_EVERY_RUN = "not-in-every-run"
    NOT_ON_EVERY_NODE = "not-on-every-node"
    NOT_PAIRED = "not-paired"
    COARSE_TIMER = "coarse-timer"
    NO_SUCH_RATE = "no-such-rate"
    # Too little was measured.
    FEW_SAMPLES = "few-samples"
    FEW_ROUNDS = "few-rounds"
    FEW_RUNS = "few-runs"
    ONE_TAIL = "one-tail"
    STALL_COULD_HIDE = "stall-could-hide"
    SPIN_COULD_HIDE = "spin-could-hide"
    # The interval holds, and is too wide.
    NOISY_ROUNDS = "noisy-rounds"
    NOISY_RUNS = "noisy-runs"
    NOISY_NODES = "noisy-nodes"
    DRIFT = "drift"
    REBOOT = "reboot"
    AT_CEILING = "at-ceiling"
    MAY_BE_BETTER = "may-be-better"
    # The interval is no bound on the change.
    NEAR_LIMIT = "near-limit"
    UNEVEN_DRIFT = "uneven-drift"
    UNKNOWN_DRIFT = "unknown-drift"
    MAY_BE_DRIFT = "may-be-drift"
    UNKNOWN_FLEET_DRIFT = "unknown-fleet-drift"
    STALLS = "stalls"
    SPINS = "spins"
    # These say how a metric was decided.
    LARGE_CHANGE = "large-change"
    CLOSEST_RUNS = "closest-runs"
    LIKE_CARDS = "like-cards"
    MISSES_LIMIT = "misses-limit"
    STORED_NUMBERS = "stored-numbers"

    @property
    def keeps_bound(self) -> bool:
        """Whether the interval of a metric that is undecided for this reason still holds."""
        return self in _BOUNDED


_BOUNDED = frozenset(
    [
        Why.NOISY_ROUNDS,
        Why.NOISY_RUNS,
        Why.NOISY_NODES,
        Why.DRIFT,
        Why.REBOOT,
        Why.AT_CEILING,
        Why.MAY_BE_BETTER,
    ]
)


@dataclass(frozen=True)
class Reason:
    """Why a metric is undecided, or how it was decided, with the numbers that say how much."""

    code: Why
    change: float | None = None  # The change that could hide, or that unknown drift could explain.
    count: int = 0  # The samples, rounds, pairs of runs, cards or spinning processes.
    needed: int = 0  # How many of them it takes in all.
    fault: Code | None = None
    by_stored: bool = False  # It is about the stored numbers that stand behind a duel.
