"""The methods, each of which estimates how much metrics changed. None of them gives an outcome.

A method is a module with a function `estimate(checks, sides)`. For each check, that returns the
estimates at the looks that were taken, and `judge/rule.py` stops at the first that decides.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from perfgate.judge.checks import Check
from perfgate.judge.rule import Estimate
from perfgate.model.pair import Reference, is_same_card
from perfgate.model.policy import SkuPolicy
from perfgate.model.run import Measurement, Series

AllSeries = dict[tuple[str, str], Series]  # The key is a benchmark and the name of a series.


@dataclass(frozen=True)
class Sides:
    """A device's baseline and candidate, with their samples. A stored baseline has none."""

    baseline: Reference
    candidate: Measurement
    before: AllSeries
    after: AllSeries
    policy: SkuPolicy
    first_look: int | None  # It is None where nobody looked at the data on the way.
    ended: bool  # No more rounds will come, so the last look may be taken.

    @property
    def is_other_card(self) -> bool:
        are_named = bool(self.baseline.target.device and self.candidate.target.device)
        return are_named and not is_same_card(self.baseline, self.candidate)


Looks = Iterable[Estimate]
Estimating = Callable[[Sequence[Check], Sides], Sequence[Looks]]
