"""A device's two sides."""

from dataclasses import dataclass

from perfgate.model.baseline import Baseline
from perfgate.model.run import Measurement, Target
from perfgate.model.verdict import Verdict

Reference = Measurement | Baseline  # What a candidate is compared with, live or stored.


@dataclass(frozen=True)
class Pairing:
    """A device's baseline and its candidate. At most one of them is absent."""

    baseline: Reference | None
    candidate: Measurement | None

    @property
    def target(self) -> Target:
        side = self.candidate or self.baseline
        assert side
        return side.target


@dataclass(frozen=True)
class Comparison:
    """A verdict and its evidence: all that a report shows."""

    verdict: Verdict
    pairings: tuple[Pairing, ...]
