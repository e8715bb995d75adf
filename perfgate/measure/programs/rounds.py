"""A program's part in a session: the trial fixes which numbers it gives, and each round runs it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

from perfgate.measure.pool import WorkerPool
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs import runner
from perfgate.measure.programs.builds import Product, product_of, prove_own_build
from perfgate.measure.programs.numbers import Ran, numbers_of, results_of, samples_of
from perfgate.measure.side import Block, Side
from perfgate.measure.telemetry import Telemetry
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run


@runtime_checkable
class _Spanning(Protocol):
    """A side that runs a program on several nodes at once."""

    def run_program(self, program: Benchmark, is_first: bool) -> Ran: ...


class _FirstRun(NamedTuple):
    """What a program gave in the trial on one side."""

    numbers: dict[str, Benchmark]
    results: Run | None  # It has them under `read: results`.
    product: Product


def find_numbers(
    pool: WorkerPool, candidates: Sequence[Side], program: Benchmark
) -> dict[Side, list[Benchmark]]:
    """Builds and runs a program on the baseline and on each of these candidates.

    Returns the numbers of each candidate's pair, unless one of its two sides had a fault.
    """
    given: dict[Side, dict[str, Benchmark]] = {}
    first: _FirstRun | None = None
    for side in dict.fromkeys([pool.baseline, *candidates]):
        if not (version := side.version_of(program)):
            given[side] = {}
        elif run := pool.attempt(side, partial(_first_run, side, version, first), program):
            given[side] = run.numbers
            first = run if side is pool.baseline else first
    if pool.baseline not in given:
        return {}
    pairs = {side: given[pool.baseline] | given[side] for side in candidates if side in given}
    for candidate, every in pairs.items():
        for side in (pool.baseline, candidate):
            side.add_numbers({name: given[side].get(name) for name in every})
    return {candidate: list(every.values()) for candidate, every in pairs.items()}


def _run(side: Side, program: Benchmark, is_first: bool) -> Ran:
    if isinstance(side, _Spanning):
        return side.run_program(program, is_first)
    return runner.run_first(side, program) if is_first else runner.run(side, program)


def _first_run(side: Side, program: Benchmark, baseline: _FirstRun | None) -> _FirstRun:
    """Raises `WorkerFault` if it fails, or cannot be compared with the baseline's run."""
    ran = _run(side, program, is_first=True)
    numbers = {number.name: number for number, _ in numbers_of(program, ran)}
    product = product_of(side, program)
    if baseline:
        prove_own_build(baseline.product, product)
    if program.params["read"] != "results":
        return _FirstRun(numbers, None, product)
    from perfgate.readers.work import other_work, stated_work

    results = results_of(ran)
    if baseline and baseline.results:
        for name, fault in other_work([baseline.results], [results]).items():
            raise WorkerFault(Fault(fault.code, f"{name}: {fault.message}"))
    scrub = side.spec.ready.command.scrub
    side.work[program.name] = {key: scrub(value) for key, value in stated_work(results).items()}
    return _FirstRun(numbers, results, product)


def measure_program(
    side: Side, program: Benchmark, numbers: Sequence[Benchmark], telemetry: Telemetry
) -> dict[str, list[Block]]:
    """Runs a program once. Each number that it gave in the trial becomes one block."""
    version, start = side.version_of(program), telemetry.now()
    assert version
    ran = _run(side, version, is_first=False)
    readings = telemetry.since(start, with_sensors=True)
    given = samples_of(version, ran)
    wanted = [number.name for number in numbers if side.version_of(number)]
    if missing := [name for name in wanted if name not in given]:
        raise WorkerFault(Fault(Code.BENCHMARK_FAILED, f"this time it gave no {missing[0]}"))
    return {name: [Block(given[name], readings)] for name in wanted}
