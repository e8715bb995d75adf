"""How much of a benchmark goes into a round. It is found once, then fixed for both sides."""

from dataclasses import dataclass

from perfgate.model.benchmark import Benchmark

ROUND_SAMPLES = 100  # with fewer, a round's p99 is only its slowest call
LONGEST_BLOCK = 0.025
LONGEST_ROUND = 0.5  # of one benchmark on one side
MOST_CALLS = 100
CHECK_SECONDS = 0.02  # a dearer check of the output is made only every so many rounds


@dataclass(frozen=True)
class Tuning:
    """benchmarks/noise.py measures the alternatives."""

    blocks: int = 6
    block_seconds: float = 0.002
    warm_up_seconds: float = 0.0005  # untimed, at the start of each block
    fresh_buffers: bool = False  # for each block; each round always has new ones
    pin: bool = True  # a CPU driver's threads, each to a core


@dataclass(frozen=True)
class Pace:
    blocks: int
    calls: int
    warm_ups: int
    check_every: int


def pace_of(benchmark: Benchmark, call: float, check: float, tuning: Tuning) -> Pace:
    """From the seconds that the slower side needs for a call, and for checking the output."""
    check_every = 1 + int(check / CHECK_SECONDS)
    if benchmark.is_gauge:
        return Pace(1, 1, 1, check_every)
    warm_ups = min(round(tuning.warm_up_seconds / call + 1), MOST_CALLS)
    if call > LONGEST_BLOCK:
        # A process's first build is slower than its second, so builds always get just one.
        blocks = round(LONGEST_ROUND / call) if "p99" in benchmark.metrics else 1
        return Pace(min(max(blocks, 1), tuning.blocks), 1, 0, check_every)
    calls = round(tuning.block_seconds / call)
    if "p99" in benchmark.metrics:
        calls = max(calls, min(-(-ROUND_SAMPLES // tuning.blocks), int(LONGEST_BLOCK / call)))
    return Pace(tuning.blocks, min(max(calls, 1), MOST_CALLS), warm_ups, check_every)
