"""A level is what is left of a metric's samples once a run has been reduced."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """One metric's value in one run."""

    value: float  # It is in base units, which for a throughput are seconds a call.
    error: float | None  # This is the standard error within the run, on the metric's scale.
    rounds: int
    samples: int

    @property
    def is_noisy(self) -> bool:
        """Two separate runs with any noise in them never give the very same level."""
        return (self.error or 0) > 1e-12
