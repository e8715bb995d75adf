"""Rounds and duels on one device."""

import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

from perfgate.measure.outputs import other_outputs
from perfgate.measure.pace import LONGEST_BLOCK, Pace, Tuning, pace_of
from perfgate.measure.pins import pin_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs.rounds import ProgramRuns
from perfgate.measure.side import Block, Side
from perfgate.measure.telemetry import Clock
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault, Trait

T = TypeVar("T")
Wanted = Mapping[str, Collection[str]]  # the series to measure, by benchmark


class Session:
    """A fault in a benchmark drops that benchmark. Any other fault halts the session."""

    def __init__(
        self,
        sides: Sequence[Side],
        benchmarks: Sequence[Benchmark],
        solo: bool,
        tuning: Tuning = Tuning(),  # noqa: B008 - frozen
        other_tenants: Callable[[], str | None] = lambda: None,
        sense: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        self.sides = sides
        self.benchmarks = benchmarks
        self.programs = ProgramRuns(sides, self._attempt)
        self._clock = Clock(sense)
        self.rounds = 0
        self.halted = False
        self.series: dict[str, set[str]] = {}  # that each gauge gave in the trial, on any side
        self._other_tenants = other_tenants
        self._solo = solo
        self._tuning = tuning
        self._paces: dict[str, Pace] = {}
        self._dropped: set[str] = set()
        self._open: set[Side] = set()
        self._random = random.Random()

    @property
    def live(self) -> list[Benchmark]:
        return [] if self.halted else [b for b in self.benchmarks if b.name not in self._dropped]

    def live_of(self, wanted: Wanted) -> list[Benchmark]:
        """A program is wanted for any of its numbers."""
        return [b for b in self.live if not wanted.keys().isdisjoint(self.programs.names_of(b))]

    def prove(self) -> None:
        """Only the pins."""
        for side in self.sides:
            self._prove([side])
            self._stop([side])

    def trial(self, on_benchmark: Callable[[str], None]) -> None:
        """Proves the pins, checks every output and finds each pace. Its timings are not kept."""
        costs: dict[str, list[tuple[float, float]]] = {b.name: [] for b in self.benchmarks}
        tried = [b for b in self.benchmarks if self.sides[-1].version_of(b)]
        if all(benchmark.is_program for benchmark in tried):
            self.prove()
        for group, benchmarks in self._phases(self.sides, tried):
            self._prove(group)
            # A hang on a GPU stalls the other side too. To know whose it is, they go one by one.
            on_cpu = all(
                side.fingerprint and side.fingerprint.device.type == "cpu" for side in group
            )
            # What failed on one side is still tried on the other, for the same reason.
            for benchmark, sides in product(benchmarks, [group] if on_cpu else zip(group)):
                if self._start(sides):
                    on_benchmark(benchmark.name)
                    costs[benchmark.name] += self._try_on(sides, benchmark)
            self._prove(group)
            self._stop(group)
        for benchmark in (b for b in tried if b in self.live):
            if benchmark.is_program:
                on_benchmark(benchmark.name)
                self.programs.trial(benchmark)
            elif fault := other_outputs(self.sides[0], self.sides[-1], benchmark):
                self.sides[-1].faults.append(fault)
                self._dropped.add(benchmark.name)
            else:
                call, check = map(max, zip(*costs[benchmark.name], strict=True))
                self._paces[benchmark.name] = pace_of(benchmark, call, check, self._tuning)
        # What only one side has is not compared.
        self._dropped |= {n for s in self.sides for n, own in s.versions.items() if own is None}

    def _try_on(self, sides: Sequence[Side], benchmark: Benchmark) -> list[tuple[float, float]]:
        """The seconds of a call and of a check, on each side that survives them."""
        costs = []
        for side, prepared in self._prepare(sides, benchmark, check=True).items():
            if call := self._attempt(side, partial(self._try, side, benchmark), benchmark):
                costs.append((call, prepared["check_seconds"]))
            if path := prepared["path"]:
                message = f"{benchmark.name} goes {path}"
                side.notes.append(Fault(Code.COPY_PATH, message, benchmark.name))
        return costs

    def round(self, wanted: Wanted) -> None:
        order = self.live_of(wanted)
        self._random.shuffle(order)
        measured: dict[Side, dict[str, list[Block]]] = {side: {} for side in self.sides}
        sides = self._random.sample(self.sides, len(self.sides))
        for group, benchmarks in self._phases(sides, order):
            for benchmark in benchmarks:
                if benchmark.name not in self._dropped and self._start(group):
                    for side, blocks in self._duel(
                        group, benchmark, wanted[benchmark.name]
                    ).items():
                        measured[side][benchmark.name] = blocks
            self._stop(group)
        for program in (b for b in order if b.is_program and not self.halted):
            for side in self._random.sample(self.sides, len(self.sides)):
                if program.name not in self._dropped:
                    measured[side] |= self.programs.measure(side, program, self._clock)
        for name in set.intersection(*map(set, measured.values())):
            for side, results in measured.items():
                side.record(name, self.rounds, results[name])
        self.rounds += 1

    def _phases(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> Iterator[tuple[Sequence[Side], Sequence[Benchmark]]]:
        """Which sides are alive together, and what they run."""
        singly = [[side] for side in sides]
        benchmarks = [benchmark for benchmark in benchmarks if not benchmark.is_program]
        if shared := [benchmark for benchmark in benchmarks if not benchmark.alone]:
            for group in singly if self._solo else [sides]:
                yield group, shared
        # A footprint is that of a fresh process, so it comes first.
        alone = sorted((b for b in benchmarks if b.alone), key=lambda b: b.workload != "footprint")
        for group in singly if alone else ():
            self._stop(self.sides)
            if any(benchmark.fills for benchmark in alone) and (tenants := self._other_tenants()):
                for benchmark in (b for b in alone if b.fills):
                    message = f"it fills the device, and {tenants}"
                    group[0].faults.append(Fault(Code.DEVICE_IN_USE, message, benchmark.name))
                    self._dropped.add(benchmark.name)
                alone = [benchmark for benchmark in alone if not benchmark.fills]
            yield group, alone

    def _try(self, side: Side, benchmark: Benchmark) -> float:
        """The seconds of one call."""

        def each(calls: int) -> float:
            start = time.perf_counter()
            samples = side.worker.ask(
                "block", _patience(side, benchmark), calls=calls, warm_ups=0, wanted=["latency"]
            )
            if benchmark.is_gauge:
                self.series.setdefault(benchmark.name, set()).update(samples)
            return (time.perf_counter() - start) / calls

        side.take_setup(benchmark.name)
        call = each(1)
        if benchmark.is_gauge or call > 10 * LONGEST_BLOCK:
            return call
        calls = min(max(int(0.005 / call), 1), 100)
        return min(each(calls) for _ in range(2))

    def _duel(
        self, group: Sequence[Side], benchmark: Benchmark, wanted: Collection[str]
    ) -> dict[Side, list[Block]]:
        pace = self._paces[benchmark.name]
        self._prepare(group, benchmark, check=(self.rounds + 1) % pace.check_every == 0)
        blocks: dict[Side, list[Block]] = {side: [] for side in group}
        request = {"calls": pace.calls, "warm_ups": pace.warm_ups, "wanted": list(wanted)}
        for number in range(pace.blocks):
            # Each pair of blocks has both orders.
            turns = self._random.sample(group, len(group)) if number % 2 == 0 else group[::-1]
            group = turns
            if number and self._tuning.fresh_buffers and benchmark.name not in self._dropped:
                self._prepare(turns, benchmark, check=False)
            for side in turns:
                if benchmark.name in self._dropped:
                    return {}
                ask = partial(side.worker.ask, "block", _patience(side, benchmark), **request)
                start = self._clock.now()
                answer = self._attempt(side, ask, benchmark) or {}
                telemetry = self._clock.since(start, with_sensors=number == pace.blocks - 1)
                samples = {name: [v / 1e9 for v in values] for name, values in answer.items()}
                blocks[side].append(Block(samples, telemetry))
        return {} if benchmark.name in self._dropped else blocks

    def _prepare(self, group: Sequence[Side], benchmark: Benchmark, check: bool) -> dict[Side, Any]:
        """Untimed, so the sides do it at once. Returns the answers of those that survive."""
        versions = {side: own for side in group if (own := side.version_of(benchmark))}
        for side, own in versions.items():
            request = {"benchmark": asdict(own), "check": check, "pin": self._tuning.pin}
            side.worker.send("prepare", _patience(side, benchmark), **request)
        answers = {side: self._attempt(side, side.worker.receive, benchmark) for side in versions}
        return {side: answer for side, answer in answers.items() if answer is not None}

    def _start(self, group: Sequence[Side]) -> bool:
        """Gives each side a worker if it has none, and tells whether all are ready."""
        fresh = [side for side in group if side not in self._open]
        for step in (Side.spawn, Side.open):
            if not self.halted:
                for side in fresh:
                    self._attempt(side, partial(step, side))
        self._open.update(side for side in fresh if side.is_running)
        return not self.halted

    def _prove(self, group: Sequence[Side]) -> None:
        if not self._start(group):
            return
        first = group[0].fingerprint is None
        for side in group:
            if loaded := self._attempt(side, side.take_fingerprint):
                faults = pin_faults(side.ready, loaded, complete=not first)
                side.faults += faults
                self.halted |= bool(faults)

    def _attempt(
        self, side: Side, action: Callable[[], T], benchmark: Benchmark | None = None
    ) -> T | None:
        try:
            return action()
        except WorkerFault as error:
            side.faults.append(
                replace(error.fault, benchmark=benchmark.name if benchmark else None)
            )
            if benchmark is None or error.fault.code.has(Trait.ENDS_WORKER):
                self._stop([side])
            if benchmark is None:
                self.halted = True
            else:
                self._dropped.add(benchmark.name)
                if error.fault.code is Code.HANG and not self.halted:
                    self._check_device(side, benchmark)
            return None

    def _check_device(self, side: Side, after: Benchmark) -> None:
        try:
            side.open()
            side.worker.ask("ping")
        except WorkerFault as error:
            message = f"the device does not answer after the hang in {after.name} ({error})"
            side.faults.append(Fault(Code.DEVICE_LOST, message, log=error.fault.log))
            self.halted = True
        self._stop([side])

    def _stop(self, group: Sequence[Side]) -> None:
        stop_all(group)
        self._open.difference_update(group)
        if any(fault.code is Code.WORKER_UNKILLABLE for side in group for fault in side.faults):
            self.halted = True


def _patience(side: Side, benchmark: Benchmark) -> float:
    """Filling gigabytes takes long enough to look like a hang."""
    return side.timeout * (5 if benchmark.fills else 1)


def stop_all(sides: Sequence[Side]) -> None:
    # All are killed before any is waited for, so that a second Ctrl-C leaves none running.
    for side in sides:
        side.kill()
    for side in sides:
        side.stop()
