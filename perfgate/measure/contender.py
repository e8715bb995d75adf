"""A contender is one candidate in a session, with the benchmarks and the budget of its pair."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from perfgate.measure.effort import Timed
from perfgate.measure.side import Side
from perfgate.measure.trial import TrialResult
from perfgate.model.benchmark import Benchmark

Wanted = Mapping[str, Collection[str]]  # These are the series to measure, by benchmark.

FEWEST_ROUNDS = 14  # With fewer, some metrics can never pass.


@dataclass(eq=False)
class Contender:
    """A candidate, or a stack that runs by itself."""

    side: Side
    # A program is run as one benchmark, and after the trial it is reported as its numbers.
    to_run: list[Benchmark]
    to_report: list[Benchmark]
    tried: TrialResult = field(default_factory=TrialResult)
    blocks: dict[Timed, int] = field(default_factory=dict)  # Its noise calls for so many.
    fewest_rounds: int = FEWEST_ROUNDS  # A duel raises it to what its error rates take.
    spent: float = 0.0  # These seconds of its budget are gone.
    round_seconds: float = 0.0
    has_stretched: bool = False

    @property
    def name(self) -> str:
        return self.side.spec.ready.stack.name

    def numbers_of(self, benchmark: Benchmark) -> list[Benchmark]:
        return self.tried.numbers.get(benchmark.name, [benchmark])

    def wants(self, benchmark: Benchmark, wanted: Wanted) -> bool:
        """A program is wanted for any of its numbers."""
        return any(number.name in wanted for number in self.numbers_of(benchmark))
