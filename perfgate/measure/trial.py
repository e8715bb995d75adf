"""The trial runs each benchmark once before the rounds begin. Its timings are not kept.

It proves the pins, checks every output, and finds out what the rounds need to know.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from perfgate.measure.pace import LONGEST_BLOCK, Pace, Tuning, pace_of
from perfgate.measure.pool import WorkerPool
from perfgate.measure.programs.rounds import find_numbers
from perfgate.measure.proving import noting_modules
from perfgate.measure.side import Side
from perfgate.model.benchmark import Benchmark
from perfgate.model.closeness import Array, difference, with_spread
from perfgate.model.findings import Code, Fault
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.own import outputs_file
from perfgate.scrubber.text import hide

_TIMING_SECONDS, _MOST_CALLS = 0.005, 100  # These bound the block that times a quick call.
# A candidate this many times slower than the others would take too long at their pace.
_FAR_SLOWER = 10
_LONGEST_STALL = 3.0  # A call that takes more seconds is not timed again.
_REPEATS = 4  # A function's baseline must repeat itself in so many more processes to be right.


@dataclass(frozen=True)
class TrialResult:
    """What the trial has learnt about each of one pair's benchmarks, by its name."""

    paces: dict[str, Pace] = field(default_factory=dict)
    series: dict[str, set[str]] = field(default_factory=dict)  # A block gave these.
    numbers: dict[str, list[Benchmark]] = field(default_factory=dict)  # A program gave these.


class _Cost(NamedTuple):
    call_seconds: float
    cores: float
    check_seconds: float
    may_duet: bool
    series: set[str]


def run_trial(
    pool: WorkerPool,
    sides: Sequence[Side],
    benchmarks: Sequence[Benchmark],
    tuning: Tuning,
    on_benchmark: Callable[[str], None],
) -> dict[Side, TrialResult]:
    """Returns a result for each candidate. The baseline is tried once, for all of them."""
    results = {candidate: TrialResult() for candidate in pool.candidates}
    costs: dict[str, dict[Side, _Cost]] = {benchmark.name: {} for benchmark in benchmarks}
    tried = [b for b in benchmarks if any(side.version_of(b) for side in pool.candidates)]
    if all(benchmark.is_program for benchmark in tried):
        pool.prove_each()
    for group, in_phase in pool.phases(sides, tried):
        pool.prove(group)
        turns = _turns(pool.working(group))
        # What failed on one side is still tried on the others, to know whose fault it is.
        for benchmark in in_phase:
            for turn in turns:
                if ready := pool.start(turn):
                    on_benchmark(benchmark.name)
                    with noting_modules(ready, benchmark):
                        costs[benchmark.name] |= _try_on(pool, ready, benchmark, tuning)
        pool.prove(group)
        pool.stop(group)

    for benchmark in tried:
        name, by_side = benchmark.name, costs[benchmark.name]
        for candidate, result in results.items():
            given = [by_side[side].series for side in (pool.baseline, candidate) if side in by_side]
            result.series[name] = set().union(*given)
        live = [s for s in results if s.version_of(benchmark) and pool.is_live(benchmark, s)]
        if live and benchmark.is_program:
            on_benchmark(name)
            with pool.turns.alone():
                for candidate, numbers in find_numbers(pool, live, benchmark).items():
                    results[candidate].numbers[name] = numbers
        elif right := [side for side in live if _has_right_outputs(pool, side, benchmark, tuning)]:
            paces = _paces(
                benchmark, by_side.get(pool.baseline), {s: by_side[s] for s in right}, tuning
            )
            for candidate, pace in paces.items():
                results[candidate].paces[name] = pace

    for side in sides:
        # What only one side has cannot be compared.
        for name in side.lacking:
            pool.drop(name, side)
    return results


def _has_right_outputs(
    pool: WorkerPool, candidate: Side, benchmark: Benchmark, tuning: Tuning
) -> bool:
    if fault := other_outputs(pool, candidate, benchmark, tuning.pin):
        candidate.add_fault(fault)
        pool.drop(benchmark.name, candidate)
    return pool.is_live(benchmark, candidate)


def _paces(
    benchmark: Benchmark, baseline: _Cost | None, candidates: Mapping[Side, _Cost], tuning: Tuning
) -> dict[Side, Pace]:
    """Returns each candidate's pace.

    All go at that of the fastest pair, so none costs the others samples.

    Only a candidate that is far slower makes fewer calls than the baseline does.
    """
    pairs = {side: (cost, baseline or cost) for side, cost in candidates.items()}
    calls = {side: max(cost.call_seconds for cost in pair) for side, pair in pairs.items()}
    check = min(max(cost.check_seconds for cost in pair) for pair in pairs.values())
    fastest, paces = min(calls.values()), {}
    for side, pair in pairs.items():
        is_far_slower = calls[side] > _FAR_SLOWER * fastest
        pace = pace_of(benchmark, calls[side] if is_far_slower else fastest, check, tuning)
        if is_far_slower:
            pace = replace(pace, block_seconds={})
        if all(cost.may_duet for cost in pair):
            pace = pace.as_duet()
        paces[side] = replace(pace, cores=max(cost.cores for cost in pair))
    return paces


def _turns(group: Sequence[Side]) -> list[Sequence[Side]]:
    """Returns the groups of sides that take their turn together.

    A hang on a GPU stalls the other side too. To know whose it is, the sides go one by one.
    """
    if all(side.fingerprint and side.fingerprint.device.type == "cpu" for side in group):
        return [group]
    return [[side] for side in group]


def _try_on(
    pool: WorkerPool, sides: Sequence[Side], benchmark: Benchmark, tuning: Tuning
) -> dict[Side, _Cost]:
    """Returns what the benchmark costs on each side that survives it."""
    costs = {}
    for side, prepared in pool.prepare(sides, benchmark, check=True, pin=tuning.pin).items():
        series: set[str] = set()
        with pool.turns.timing(benchmark):
            timed = pool.attempt(side, partial(_time_call, side, benchmark, series), benchmark)
        if timed:
            may_duet = len(sides) > 1 and pool.attempt(side, side.may_duet, benchmark)
            costs[side] = _Cost(*timed, prepared["check_seconds"], bool(may_duet), series)
        if prepared["note"]:
            code, said = prepared["note"]
            side.add_note(Fault(Code(code), f"{benchmark.name} {said}", benchmark.name))
    return costs


def _time_call(side: Side, benchmark: Benchmark, series: set[str]) -> tuple[float, float]:
    """Returns the seconds that one call takes, and the cores that it keeps busy meanwhile.

    It adds the series that a block gives to `series`.
    """

    def cost_of(calls: int) -> tuple[float, float]:
        cpu, start = side.cpu_seconds(), time.perf_counter()
        samples = side.time_block(benchmark, calls, warm_ups=0, series=["latency"])
        series.update(samples)
        seconds = time.perf_counter() - start
        return seconds / calls, (side.cpu_seconds() - cpu) / seconds

    side.take_setup(benchmark.name)
    call, cores = cost_of(1)
    # One stalled call must not set a pace at which a tail never gets its samples.
    if benchmark.is_gauge or call > (_LONGEST_STALL if benchmark.has_tail else 10 * LONGEST_BLOCK):
        return call, cores
    calls = min(max(int(_TIMING_SECONDS / call), 1), _MOST_CALLS)
    return min(cost_of(calls), cost_of(calls))


def other_outputs(
    pool: WorkerPool, candidate: Side, benchmark: Benchmark, pin: bool
) -> Fault | None:
    name, baseline = benchmark.name, pool.baseline
    before, after = (side.version_of(benchmark) for side in (baseline, candidate))
    if not (
        before and after and baseline is not candidate and _are_kept(name, baseline, candidate)
    ):
        return None
    if any(before.params.get(key) != after.params.get(key) for key in ("args", "parameters")):
        return None
    whole = _whole(baseline, name), _whole(candidate, name)
    # Only more processes show that a function draws its inputs at random, or returns an address.
    repeats = _REPEATS if benchmark.has(WorkTrait.FUNCTION) else 0
    while problem := difference(baseline.outputs_of(name), candidate.outputs_of(name), whole):
        if not repeats:
            return Fault(Code.WRONG_RESULT, problem, name)
        if not _repeat(pool, benchmark, pin, whole[0]):
            break
        repeats -= 1
    return None


def _are_kept(name: str, *sides: Side) -> bool:
    return all((setup := side.setup_of(name)) and setup.keeps_outputs for side in sides)


def _whole(side: Side, name: str) -> dict[str, Array]:
    """Returns nothing where a launcher hides the folder. The values that runs keep decide then."""
    try:
        with np.load(outputs_file(side.spec.ready.scratch, name)) as saved:
            return {hide(str(key)): saved[f"arr_{n}"] for n, key in enumerate(saved["names"])}
    except OSError:
        return {}


def _repeat(pool: WorkerPool, benchmark: Benchmark, pin: bool, first: dict[str, Array]) -> bool:
    """Adds the baseline's outputs in a fresh worker to its first. Returns False after a fault."""
    side, name = pool.baseline, benchmark.name
    if pool.start([side]) and pool.prepare([side], benchmark, check=True, pin=pin):
        with pool.turns.timing(benchmark):
            pool.attempt(side, partial(side.take_setup, name), benchmark)
    pool.stop([side])
    again = _whole(side, name)
    side.set_outputs(
        name,
        [
            with_spread(output, first[output.name], again[output.name])
            if output.form and output.name in first.keys() & again.keys()
            else output
            for output in side.outputs_of(name)
        ],
    )
    return pool.is_live(benchmark)
