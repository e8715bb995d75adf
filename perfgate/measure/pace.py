"""A pace is how much of a benchmark goes into a round. It is found once, for both sides."""

import math
from dataclasses import dataclass, field, replace

from perfgate.model.benchmark import BURST, Benchmark

ROUND_SAMPLES = 100  # With fewer, a round's p99 is only its slowest call.
LONGEST_BLOCK = 0.025
LONGEST_ROUND = 0.5  # One benchmark gets this many seconds on one side.
MOST_CALLS = 100
REQUEST_SECONDS = 0.0003  # Asking a worker for a block takes about this long.
CHECK_SECONDS = 0.02  # A slower check of the output is made only in some rounds.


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

    def as_duet(self) -> "Pace":
        """A duet is always one block, so a duel may add none."""
        return replace(self, duet=True, block_seconds={})


def pace_of(benchmark: Benchmark, call: float, check: float, tuning: Tuning) -> Pace:
    """Finds a pace from the seconds that the slower side needs for a call, and for a check."""
    check_every = 1 + int(check / CHECK_SECONDS)
    if benchmark.is_gauge:
        return Pace(blocks=1, calls=1, warm_ups=1, check_every=check_every)
    warm_ups = min(round(tuning.warm_up_seconds / call + 1), MOST_CALLS)
    if call > LONGEST_BLOCK:
        # A process's first build is slower than its second, so builds always get just one.
        blocks = round(LONGEST_ROUND / call) if "p99" in benchmark.metrics else 1
        blocks = min(max(blocks, 1), tuning.blocks)
        return Pace(blocks, calls=1, warm_ups=0, check_every=check_every)
    calls = round(tuning.block_seconds / call)
    if "p99" in benchmark.metrics:
        for_tail = math.ceil(ROUND_SAMPLES / tuning.blocks)
        calls = max(calls, min(for_tail, int(LONGEST_BLOCK / call)))
    calls = min(max(calls, 1), MOST_CALLS)
    timed = {"latency": calls, "throughput": benchmark.params.get("burst", BURST)}
    seconds = {series: (warm_ups + n) * call + REQUEST_SECONDS for series, n in timed.items()}
    return Pace(tuning.blocks, calls, warm_ups, check_every, {} if benchmark.alone else seconds)
