"""One round: fresh workers time the baseline once, in turns with each candidate that is open.

A process remembers what it has run: its first build is slower than its second, for one. So all
sides run the same benchmarks in the same order. A candidate leaves after the last that it needs.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from perfgate.measure.pace import Pace, Timed, Tuning
from perfgate.measure.pool import WorkerPool, has_card
from perfgate.measure.programs.rounds import measure_program
from perfgate.measure.retakes import Retakes
from perfgate.measure.side import Block, Side
from perfgate.measure.telemetry import Telemetry
from perfgate.measure.trial import TrialResult
from perfgate.model.benchmark import Benchmark
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.workload import Samples

Wanted = Mapping[str, Collection[str]]  # These are the series to measure, by benchmark.

FEWEST_ROUNDS = 14  # With fewer, some metrics can never pass.
SUSTAINED_ROUNDS = 2  # A stack that runs by itself takes only so many of a sustained load.
_LITTLE, _OVERTIME = 1 / 3, 2  # This share of the benchmarks may take so many more budgets.
T = TypeVar("T")
Blocks = dict[Side, list[Block]]
_RANDOM = random.Random()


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
    overtime: float = 0.0  # These seconds beyond the budget have gone to its last benchmarks.

    @property
    def name(self) -> str:
        return self.side.spec.ready.stack.name

    def stretch(self, rounds: int, benchmarks: int, budget: float) -> bool:
        """Grants a round beyond the budget if so many are too few to decide, or little is open."""
        if rounds < self.fewest_rounds:
            return True
        self.overtime += self.round_seconds
        return benchmarks <= _LITTLE * len(self.to_run) and self.overtime <= _OVERTIME * budget

    def numbers_of(self, benchmark: Benchmark) -> list[Benchmark]:
        return self.tried.numbers.get(benchmark.name, [benchmark])

    def wants(self, benchmark: Benchmark, wanted: Wanted) -> bool:
        """Returns whether the benchmark is still wanted.

        A program is wanted for any of its numbers.
        """
        return any(number.name in wanted for number in self.numbers_of(benchmark))


def _in_base_units(samples: Samples) -> Samples:
    return {name: [value / 1e9 for value in values] for name, values in samples.items()}


def _shuffled(items: Sequence[T]) -> list[T]:
    return _RANDOM.sample(items, len(items))


class Round:
    """The measuring of one round, and the record of whose time it took."""

    def __init__(
        self,
        number: int,
        wanted: Mapping[Contender, Wanted],
        pool: WorkerPool,
        telemetry: Telemetry,
        tuning: Tuning,
    ) -> None:
        self._number = number
        self._wanted = wanted
        self._pool = pool
        self._telemetry = telemetry
        self._tuning = tuning
        self._sides = list(
            dict.fromkeys([pool.baseline, *(contender.side for contender in wanted)])
        )
        self._seconds: dict[tuple[Side, str], float] = defaultdict(float)
        self._elapsed = 0.0
        self._retakes = Retakes(telemetry)
        self._needed: dict[Contender, set[str]] = {}
        self._loads: set[str] = set()  # Their rounds are counted, and they cost no budget.

    def measure(self, benchmarks: Sequence[Benchmark]) -> None:
        """Measures those of the benchmarks that are wanted, in a random order."""
        pool, start = self._pool, self._pool.turns.clock()
        order = sorted(
            filter(self._wanting, benchmarks), key=partial(pool.turns.rank, self._number)
        )
        self._needed = {
            contender: {b.name for b in order if contender in self._wanting(b)}
            for contender in self._wanted
        }
        self._loads = {b.name for b in order if b.has(WorkTrait.SUSTAINED)}
        pool.turns.gather()  # All devices start their workers together.
        measured: dict[Side, dict[str, list[Block]]] = {side: {} for side in self._sides}
        for group, in_phase in pool.phases(_shuffled(self._sides), order):
            for place, benchmark in enumerate(in_phase):
                for side, blocks in self._in_workers(group, benchmark, in_phase[place:]).items():
                    measured[side][benchmark.name] = blocks
            pool.stop(group)
        for program in (benchmark for benchmark in order if benchmark.is_program):
            for side in _shuffled(self._sides):
                measured[side] |= self._run_program(side, program)
        pool.turns.gather()  # No device is still timing while the others' rounds are judged.
        self._record(measured)
        self._elapsed = pool.turns.clock() - start

    def seconds_of(self, contender: Contender) -> float:
        """Returns the round's cost to a pair.

        That is the candidate's time, and what it needed of the baseline.
        """
        candidate, baseline = contender.side, self._pool.baseline
        metered = sum(
            seconds
            for (side, name), seconds in self._seconds.items()
            if name not in self._loads
            if side is candidate or (side is baseline and name in self._needed[contender])
        )
        each = (self._elapsed - sum(self._seconds.values())) / len(self._sides)
        return metered + each * len({candidate, baseline})

    def _record(self, measured: Mapping[Side, Mapping[str, list[Block]]]) -> None:
        """Adds the round's blocks to the sides.

        A benchmark's round counts for a pair only if both of its sides have finished it.
        """
        baseline = self._pool.baseline
        finished = {
            (side, name)
            for contender in self._wanted
            for name in measured[contender.side].keys() & measured[baseline].keys()
            for side in (baseline, contender.side)
        }
        for side, name in finished:
            side.add_blocks(name, self._number, measured[side][name])

    def _wanting(self, benchmark: Benchmark) -> list[Contender]:
        return [
            contender
            for contender, wanted in self._wanted.items()
            if contender.wants(benchmark, wanted) and self._pool.is_live(benchmark, contender.side)
        ]

    def _taking_part(self, benchmark: Benchmark, to_come: Sequence[Benchmark]) -> list[Contender]:
        """Returns the contenders that want this benchmark, and those that want a later one."""
        if not self._wanting(benchmark):
            return []
        staying = {contender for later in to_come for contender in self._wanting(later)}
        return [o for o in self._wanted if o in staying and self._pool.is_live(benchmark, o.side)]

    def _in_workers(
        self, group: Sequence[Side], benchmark: Benchmark, to_come: Sequence[Benchmark]
    ) -> Blocks:
        """Times a benchmark. If a candidate fails, the others begin it again in fresh workers."""
        pool = self._pool
        while contenders := self._taking_part(benchmark, to_come):
            paces = {
                contender.side: contender.tried.paces[benchmark.name] for contender in contenders
            }
            paces[pool.baseline] = max(paces.values(), key=lambda pace: (pace.calls, pace.blocks))
            sides = [side for side in group if side in paces]
            if not sides:
                break
            pool.start(sides)
            if pool.is_live(benchmark, *sides) and self._prepare(sides, benchmark, paces):
                if len(sides) > 1 and all(pace.duet for pace in paces.values()):
                    blocks = self._duet(sides, benchmark, paces)
                else:
                    cores = max(pace.cores for pace in paces.values())
                    with pool.turns.timing(benchmark, cores), pool.starting_next(sides, benchmark):
                        blocks = self._time_blocks(sides, benchmark, paces)
                if blocks:
                    return blocks
            if len(pool.candidates) > 1:
                pool.stop(group)  # A hang may have reset the device under the other workers.
        return {}

    def _prepare(
        self, sides: Sequence[Side], benchmark: Benchmark, paces: Mapping[Side, Pace]
    ) -> bool:
        """Builds the benchmark in each side's worker, and tells whether all can time it."""
        pool = self._pool
        check = (self._number + 1) % paces[pool.baseline].check_every == 0
        with self._metered(sides, benchmark):
            for side, prepared in pool.prepare(sides, benchmark, check, self._tuning.pin).items():
                side.add_outputs(benchmark.name, prepared["outputs"])
        return pool.is_live(benchmark, *sides)

    def _sizes(self, benchmark: Benchmark, pace: Pace) -> dict[str, int]:
        """Returns the blocks of each series: as many as any pair needs, and the pace allows."""
        sizes: dict[str, int] = {}
        for contender in self._wanting(benchmark):
            for series in self._wanted[contender][benchmark.name]:
                added = (
                    contender.blocks.get(Timed(benchmark.name, series), 0)
                    if pace.block_seconds
                    else 0
                )
                sizes[series] = max(sizes.get(series, 0), pace.blocks, added)
        return sizes

    def _time_blocks(
        self, sides: Sequence[Side], benchmark: Benchmark, paces: Mapping[Side, Pace]
    ) -> Blocks:
        """Has the sides time one block each, in turns. A fault voids all of their blocks."""
        pool, turns = self._pool, sides
        sizes = {side: self._sizes(benchmark, paces[side]) for side in sides}
        counts = {side: max(by_variant.values()) for side, by_variant in sizes.items()}
        blocks: Blocks = {side: [] for side in sides}
        for number in range(max(counts.values())):
            # In each pair of blocks, any two sides have both orders.
            turns = _shuffled(turns) if number % 2 == 0 else turns[::-1]
            if number and self._tuning.fresh_buffers and pool.is_live(benchmark, *sides):
                pool.prepare(turns, benchmark, check=False, pin=self._tuning.pin)
            for side in (side for side in turns if number < counts[side]):
                if not pool.is_live(benchmark, *sides):
                    return {}
                due = [name for name, size in sizes[side].items() if number < size]
                is_last = number + 1 == counts[side]
                time_block = partial(self._time_block, side, benchmark, paces[side], due, is_last)
                # In a duel both sides meet the same steal. A CPU's tail is always long.
                is_exposed = len(self._sides) == 1 and benchmark.has_calmed_tail and has_card(side)
                with self._metered([side], benchmark):
                    blocks[side].append(
                        self._retakes.of(time_block) if is_exposed else time_block()
                    )
        return blocks if pool.is_live(benchmark, *sides) else {}

    def _time_block(
        self, side: Side, benchmark: Benchmark, pace: Pace, due: Sequence[str], with_sensors: bool
    ) -> Block:
        start = self._telemetry.now()
        time_block = partial(side.time_block, benchmark, pace.calls, pace.warm_ups, due)
        answer = self._pool.attempt(side, time_block, benchmark) or {}
        return Block(_in_base_units(answer), self._telemetry.since(start, with_sensors))

    def _duet(
        self, sides: Sequence[Side], benchmark: Benchmark, paces: Mapping[Side, Pace]
    ) -> Blocks:
        """Has the sides time one block together, on one core. This is called duet benchmarking."""
        pool, start = self._pool, self._telemetry.now()
        with self._metered(sides, benchmark):
            for side in _shuffled(sides):
                side.begin_duet(paces[side].calls, len(sides))
            answers = pool.answers(sides, benchmark)
        telemetry = self._telemetry.since(start, with_sensors=True)
        if not pool.is_live(benchmark, *sides):
            return {}
        return {
            side: [Block(_in_base_units(samples), telemetry)] for side, samples in answers.items()
        }

    def _run_program(self, side: Side, program: Benchmark) -> dict[str, list[Block]]:
        """Runs a program on one side, and returns its blocks.

        Each run is a process of its own, so only the pairs that want the program run it.
        """
        pairs = [
            contender
            for contender in self._wanting(program)
            if side in (contender.side, self._pool.baseline)
        ]
        if not pairs:
            return {}
        numbers = [number for contender in pairs for number in contender.numbers_of(program)]
        run = partial(measure_program, side, program, numbers, self._telemetry)
        with self._pool.turns.alone(), self._metered([side], program):
            return self._pool.attempt(side, run, program) or {}

    @contextmanager
    def _metered(self, sides: Sequence[Side], benchmark: Benchmark) -> Iterator[None]:
        """Puts the time down to these sides, in even parts."""
        start = self._pool.turns.clock()
        yield
        seconds = (self._pool.turns.clock() - start) / len(sides)
        for side in sides:
            self._seconds[side, benchmark.name] += seconds
