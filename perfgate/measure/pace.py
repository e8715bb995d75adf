"""A pace is how much of a benchmark goes into a round. The trial finds it, for both sides.

A duel then gives each undecided metric as many blocks as its noise calls for. Noise within a
process shrinks with more blocks, which are far cheaper than more processes. It shows as the
difference between the two halves of a round. That is as large whichever side is ahead, so the
choice cannot favour a verdict.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.methods.paired import contrast_of
from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.fingerprint import TORCH
from perfgate.model.run import Measurement, Series
from perfgate.model.workloads import WorkTrait

ROUND_SAMPLES = 100  # With fewer, a round's p99 is only its slowest call.
LONGEST_BLOCK = 0.025
LONGEST_ROUND = 0.5  # One benchmark gets this many seconds on one side.
MOST_CALLS = 100
REQUEST_SECONDS = 0.0003  # Asking a worker for a block takes about this long.
CHECK_SECONDS = 0.02  # A slower check of the output is made only in some rounds.
AIMED_SPREAD = 0.8  # In tolerances. With it, a clean metric mostly passes within 14 rounds.
_AIM_UNTIL = 10  # A metric that is undecided after more rounds is hard, so its aim tightens.
MOST_BLOCKS = 96
_SLOW_CALLS = 3
_TAIL_ROUNDS = 11  # After the first three, so many give a p99 its samples by the 14th.
_ROUNDS_IN_BUDGET = 150  # Added blocks must leave rounds for the noise between processes.
# A process of torch's is dear, so each times more: in longer blocks, and in more of them.
_TORCH_ROUNDS_IN_BUDGET, _TORCH_BLOCK_SECONDS = 50, 0.006
_MEAN_SIZE = 0.8  # This is the mean size of a normal error, in standard deviations.


@dataclass(frozen=True)
class Tuning:
    """The choices that decide how a round is run. benchmarks/noise.py measures the alternatives."""

    blocks: int = 6
    block_seconds: float = 0.002
    warm_up_seconds: float = 0.0005  # Each block starts with untimed calls for this long.
    fresh_buffers: bool = False  # Each block gets new buffers, as each round always does.
    pin: bool = True  # Each thread of a CPU driver is pinned to a core.


@dataclass(frozen=True)
class Pace:
    """The size of one benchmark's round: its blocks, and the calls and warm-ups in each block."""

    blocks: int
    calls: int
    warm_ups: int
    check_every: int  # The output is checked once in this many rounds.
    # What a block of each series takes. It is empty where a duel may add no blocks.
    block_seconds: dict[str, float] = field(default_factory=dict)
    duet: bool = False  # The sides run at once on one core, whose changes of speed then cancel.
    cores: float = 1.0  # A worker keeps so much of the host busy while it times a block.

    def in_one_block(self, samples: float, seconds: float) -> "Pace":
        """Returns this pace as one block of at least so many samples and seconds, if it is quick.

        Only a duel needs short blocks, so that its sides meet the same noise. A block's first calls
        are slow, since the requests to all devices' workers then compete with them for the cores.
        """
        if not self.block_seconds:
            return self
        call = (self.block_seconds["latency"] - REQUEST_SECONDS) / (self.warm_ups + self.calls)
        calls = math.ceil(max(self.blocks * self.calls, samples, seconds / call))
        return replace(self, blocks=1, calls=calls, warm_ups=self.warm_ups + _SLOW_CALLS)

    def as_duet(self) -> "Pace":
        """Returns this pace for a duet. A duet is always one block, so a duel may add none."""
        return replace(self, duet=True, block_seconds={})


def pace_of(benchmark: Benchmark, call: float, check: float, tuning: Tuning) -> Pace:
    """Finds a pace from the seconds that the slower side needs for a call, and for a check."""
    check_every = 1 + int(check / CHECK_SECONDS)
    if benchmark.is_gauge or benchmark.has(WorkTrait.AT_START):
        return Pace(blocks=1, calls=1, warm_ups=1, check_every=check_every)
    warm_ups = min(round(tuning.warm_up_seconds / call + 1), MOST_CALLS)
    if call > LONGEST_BLOCK:
        wants_many = benchmark.has_tail or benchmark.is_of_node  # Ranks are dear to start.
        blocks = round(LONGEST_ROUND / call) if wants_many else 1
        blocks = min(max(blocks, 1), tuning.blocks)
        return Pace(blocks, calls=1, warm_ups=0, check_every=check_every)
    calls = round(
        (_TORCH_BLOCK_SECONDS if TORCH in benchmark.needs else tuning.block_seconds) / call
    )
    if benchmark.has_tail:
        for_tail = math.ceil(ROUND_SAMPLES / tuning.blocks)
        calls = max(calls, min(for_tail, int(LONGEST_BLOCK / call)))
    calls = min(max(calls, 1), MOST_CALLS)
    queued = benchmark.params.get("burst", BURST) * benchmark.params.get("bursts", 1)
    timed = {"latency": calls, "throughput": queued}
    seconds = {series: (warm_ups + n) * call + REQUEST_SECONDS for series, n in timed.items()}
    return Pace(tuning.blocks, calls, warm_ups, check_every, {} if benchmark.alone else seconds)


class Timed(NamedTuple):
    """A series that is timed in blocks of its own: a benchmark's latency or its throughput."""

    benchmark: str
    series: str


def timed_for(check: Check) -> Timed:
    """Returns the timed series that gives a check's samples.

    The queue wait and the device time come with each latency.
    """
    return Timed(check.benchmark.name, "throughput" if check.series == "throughput" else "latency")


def blocks_for(
    checks: Sequence[Check], sides: Sequence[Measurement], paces: Mapping[str, Pace], budget: float
) -> dict[Timed, int]:
    """Returns the next rounds' blocks, for each series whose pace allows more than the usual."""
    series = [{result.benchmark.name: result.series for result in side.results} for side in sides]
    needed: dict[Timed, float] = {}
    for check in checks:
        timed = timed_for(check)
        pace = paces.get(timed.benchmark)
        before, after = (side.get(timed.benchmark, {}).get(timed.series) for side in series)
        if pace and pace.block_seconds and before and after and not check.limit:
            blocks = min(_blocks_needed(check, before, after), MOST_BLOCKS)
            needed[timed] = max(blocks, needed.get(timed, 0))

    def added_seconds(timed: Timed) -> float:
        return (needed[timed] - paces[timed.benchmark].blocks) * _seconds(paces, timed)

    # The cheapest go first, and what they leave of their even share goes to the others.
    on_torch = any(TORCH in check.benchmark.needs for check in checks)
    rounds = _TORCH_ROUNDS_IN_BUDGET if on_torch else _ROUNDS_IN_BUDGET
    spare, chosen = budget / rounds / len(sides), dict[Timed, int]()
    for timed in sorted(needed, key=added_seconds):
        usual, seconds = paces[timed.benchmark].blocks, _seconds(paces, timed)
        affordable = usual + spare / (len(needed) - len(chosen)) / seconds
        pairs = round(min(needed[timed], affordable) / 2)  # A pair has both orders.
        chosen[timed] = max(2 * pairs, usual)
        spare -= (chosen[timed] - usual) * seconds
    # Long calls give a block few samples, and a p99 must not wait dozens of rounds for them.
    for check in (check for check in checks if timed_for(check) in chosen):
        timed = timed_for(check)
        pairs = math.ceil(check.least_samples / _TAIL_ROUNDS / paces[timed.benchmark].calls / 2)
        chosen[timed] = max(chosen[timed], 2 * pairs)
    return chosen


def _seconds(paces: Mapping[str, Pace], timed: Timed) -> float:
    return paces[timed.benchmark].block_seconds[timed.series]


def _blocks_needed(check: Check, baseline: Series, candidate: Series) -> float:
    """Returns how many blocks would bring the spread within a round down to `AIMED_SPREAD`."""
    blocks = np.diff(baseline.round_starts, append=len(baseline.blocks))
    is_early = baseline.blocks < np.repeat(blocks, blocks) / 2
    early, late = (
        contrast_of(check, baseline.keep(half), candidate.keep(half)).by_round
        for half in (is_early, ~is_early)
    )
    if not len(early) == len(late) == len(blocks):
        return MOST_BLOCKS  # Its rounds have so few samples that they had to be joined.
    # The halves differ by twice the error of the whole, and that error falls as the root of blocks.
    of_one_block = np.mean(np.abs(early - late) / 2 * np.sqrt(blocks)) / _MEAN_SIZE
    aim = AIMED_SPREAD * min(_AIM_UNTIL / len(blocks), 1) * check.thresholds.pass_below
    return float(of_one_block / aim) ** 2
