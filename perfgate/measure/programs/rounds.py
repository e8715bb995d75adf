"""A session's programs. The trial fixes which numbers each one gives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from perfgate.measure.process import WorkerFault
from perfgate.measure.programs import runner
from perfgate.measure.programs.numbers import numbers_of
from perfgate.measure.side import Block, Side
from perfgate.measure.telemetry import Clock
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault

Attempt = Callable[[Side, Callable[[], Any], Benchmark], Any]  # gives None after a fault


class ProgramRuns:
    def __init__(self, sides: Sequence[Side], attempt: Attempt) -> None:
        self.numbers: dict[str, list[Benchmark]] = {}  # of the programs that passed their trial
        self._sides = sides
        self._attempt = attempt

    def names_of(self, benchmark: Benchmark) -> list[str]:
        return [one.name for one in self.numbers.get(benchmark.name, [benchmark])]

    def trial(self, program: Benchmark) -> None:
        given: dict[Side, dict[str, Benchmark] | None] = {}
        for side in self._sides:
            own = side.version_of(program)
            given[side] = (
                self._attempt(side, partial(_first_run, side, own), program) if own else {}
            )
        sound = {side: numbers for side, numbers in given.items() if numbers is not None}
        if len(sound) == len(given):
            every = {name: one for numbers in sound.values() for name, one in numbers.items()}
            self.numbers[program.name] = list(every.values())
            for side, numbers in sound.items():
                side.versions |= {name: numbers.get(name) for name in every}

    def measure(self, side: Side, program: Benchmark, clock: Clock) -> dict[str, list[Block]]:
        def run() -> dict[str, list[Block]]:
            own, start = side.version_of(program), clock.now()
            assert own
            ran = runner.run(side, own)
            telemetry = clock.since(start, with_sensors=True)
            given = {number.name: values for number, values in numbers_of(own, ran)}
            wanted = [name for name in self.names_of(program) if side.versions[name]]
            for name in (name for name in wanted if name not in given):
                raise WorkerFault(Fault(Code.BENCHMARK_FAILED, f"this time it gave no {name}"))
            return {name: [Block({"latency": given[name]}, telemetry)] for name in wanted}

        blocks: dict[str, list[Block]] | None = self._attempt(side, run, program)
        return blocks or {}


def _first_run(side: Side, program: Benchmark) -> dict[str, Benchmark]:
    runner.build(side, program)
    return {one.name: one for one, _ in numbers_of(program, runner.run_and_prove(side, program))}
