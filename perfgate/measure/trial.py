"""The trial runs each benchmark once before the rounds begin. Its timings are not kept.

It proves the pins, checks every output, and finds out what the rounds need to know.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from perfgate.measure.outputs import other_outputs
from perfgate.measure.pace import LONGEST_BLOCK, Pace, Tuning, pace_of
from perfgate.measure.pins import program_pin_faults
from perfgate.measure.pool import WorkerPool
from perfgate.measure.programs.rounds import find_numbers
from perfgate.measure.side import Side
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault

_TIMING_SECONDS, _MOST_CALLS = 0.005, 100  # These bound the block that times a quick call.


@dataclass(frozen=True)
class TrialResult:
    """What the trial has learnt about each benchmark, by its name."""

    paces: dict[str, Pace] = field(default_factory=dict)
    gauge_series: dict[str, set[str]] = field(default_factory=dict)  # A gauge gave these.
    numbers: dict[str, list[Benchmark]] = field(default_factory=dict)  # A program gave these.


class _Cost(NamedTuple):
    call_seconds: float
    cores: float
    check_seconds: float
    may_duet: bool


def run_trial(
    pool: WorkerPool,
    sides: Sequence[Side],
    benchmarks: Sequence[Benchmark],
    tuning: Tuning,
    on_benchmark: Callable[[str], None],
) -> TrialResult:
    result = TrialResult()
    costs: dict[str, list[_Cost]] = {benchmark.name: [] for benchmark in benchmarks}
    tried = [benchmark for benchmark in benchmarks if sides[-1].version_of(benchmark)]
    if all(benchmark.is_program for benchmark in tried):
        pool.prove_each()
    for group, in_phase in pool.phases(sides, tried):
        pool.prove(group)
        turns = _turns(group)
        # What failed on one side is still tried on the other, to know whose fault it is.
        for benchmark in in_phase:
            for turn in turns:
                if pool.start(turn):
                    on_benchmark(benchmark.name)
                    costs[benchmark.name] += _try_on(pool, turn, benchmark, tuning, result)
        pool.prove(group)
        pool.stop(group)

    for benchmark in tried:
        if not pool.is_live(benchmark):
            continue
        if benchmark.is_program:
            on_benchmark(benchmark.name)
            with pool.turns.alone():
                numbers = find_numbers(pool, sides, benchmark)
            if numbers is not None:
                result.numbers[benchmark.name] = numbers
        elif fault := other_outputs(sides[0], sides[-1], benchmark):
            sides[-1].add_fault(fault)
            pool.drop(benchmark.name)
        else:
            call = max(cost.call_seconds for cost in costs[benchmark.name])
            check = max(cost.check_seconds for cost in costs[benchmark.name])
            duet = all(cost.may_duet for cost in costs[benchmark.name])
            pace = pace_of(benchmark, call, check, tuning)
            cores = max(cost.cores for cost in costs[benchmark.name])
            result.paces[benchmark.name] = replace(pace.as_duet() if duet else pace, cores=cores)

    for side in sides:
        if result.numbers and side.fingerprint:
            for fault in program_pin_faults(side.spec.ready, side.fingerprint):
                side.add_fault(fault)
        # What only one side has cannot be compared.
        for name in side.lacking:
            pool.drop(name)
    return result


def _turns(group: Sequence[Side]) -> list[Sequence[Side]]:
    """A hang on a GPU stalls the other side too. To know whose it is, the sides go one by one."""
    if all(side.fingerprint and side.fingerprint.device.type == "cpu" for side in group):
        return [group]
    return [[side] for side in group]


def _try_on(
    pool: WorkerPool,
    sides: Sequence[Side],
    benchmark: Benchmark,
    tuning: Tuning,
    result: TrialResult,
) -> list[_Cost]:
    """Returns what the benchmark costs on each side that survives it."""
    costs = []
    for side, prepared in pool.prepare(sides, benchmark, check=True, pin=tuning.pin).items():
        with pool.turns.timing(benchmark):
            timed = pool.attempt(side, partial(_time_call, side, benchmark, result), benchmark)
        if timed:
            may_duet = len(sides) > 1 and pool.attempt(side, side.may_duet, benchmark)
            costs.append(_Cost(*timed, prepared["check_seconds"], bool(may_duet)))
        if prepared["note"]:
            code, said = prepared["note"]
            side.add_note(Fault(Code(code), f"{benchmark.name} {said}", benchmark.name))
    return costs


def _time_call(side: Side, benchmark: Benchmark, result: TrialResult) -> tuple[float, float]:
    """Returns the seconds that one call takes, and the cores that it keeps busy meanwhile.

    It adds the series of a gauge to the result.
    """

    def cost_of(calls: int) -> tuple[float, float]:
        cpu, start = side.cpu_seconds(), time.perf_counter()
        samples = side.time_block(benchmark, calls, warm_ups=0, series=["latency"])
        if benchmark.is_gauge:
            result.gauge_series.setdefault(benchmark.name, set()).update(samples)
        seconds = time.perf_counter() - start
        return seconds / calls, (side.cpu_seconds() - cpu) / seconds

    side.take_setup(benchmark.name)
    call, cores = cost_of(1)
    if benchmark.is_gauge or call > 10 * LONGEST_BLOCK:
        return call, cores
    calls = min(max(int(_TIMING_SECONDS / call), 1), _MOST_CALLS)
    return min(cost_of(calls), cost_of(calls))
