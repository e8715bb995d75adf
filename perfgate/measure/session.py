"""A session measures one reserved device, round by round, within its budget."""

import random
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from perfgate.judge.checks import P99_SAMPLES, Check, plan_checks
from perfgate.measure.effort import Timed, blocks_for, timed_for
from perfgate.measure.fitting import fit_to_device, fit_to_trial
from perfgate.measure.health import CardWatch
from perfgate.measure.pace import Pace, Tuning
from perfgate.measure.pool import WorkerPool
from perfgate.measure.programs.rounds import measure_program
from perfgate.measure.selection import Selection
from perfgate.measure.side import Block, Side
from perfgate.measure.survey import ReservedDevice
from perfgate.measure.telemetry import Telemetry
from perfgate.measure.trial import TrialResult, run_trial
from perfgate.measure.turns import Member
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Measurement, Target
from perfgate.model.units import count
from perfgate.node.benchmarks.catalog import EDITION
from perfgate.node.benchmarks.workload import Samples
from perfgate.progress import Progress

T = TypeVar("T")
Wanted = Mapping[str, Collection[str]]  # These are the series to measure, by benchmark.

FEWEST_ROUNDS = 14  # With fewer, some metrics can never pass.
_IDLE_POLL = 5.0
_PILOT_ROUNDS = 3  # These have the usual blocks, and show how noisy each metric is.
_TAIL_ROUNDS = 5  # A p99 that lacks samples gets this many more rounds at a time.


def wanted_by(checks: Sequence[Check]) -> Wanted:
    wanted: dict[str, set[str]] = defaultdict(set)
    for check in checks:
        benchmark, series = timed_for(check)
        wanted[benchmark].add(series)
    return wanted


def _in_base_units(samples: Samples) -> Samples:
    return {name: [value / 1e9 for value in values] for name, values in samples.items()}


class Session:
    """The owner of one reserved device, of the sides on it, and of their rounds and budget.

    A job calls `trial` once, then `measure` as often as it wants more rounds, and may read
    `measurements` at any time. Each round starts fresh workers.
    """

    def __init__(
        self,
        selection: Selection,
        reserved: ReservedDevice,
        telemetry: Telemetry,
        progress: Progress,
        turns: Member | None = None,
        watch: CardWatch | None = None,
        tuning: Tuning = Tuning(),  # noqa: B008 - it is frozen
    ) -> None:
        self._selection = selection
        self._reserved = reserved
        self._telemetry = telemetry
        self._progress = progress
        self._tuning = tuning
        self._turns = turns or Member()
        self._watch = watch = watch or CardWatch(None, Telemetry(None))
        policy = selection.plan.policy.of(reserved.sku.name)
        # A program is run as one benchmark, and after the trial it is reported as its numbers.
        self._to_run, specs = fit_to_device(selection, reserved, watch.is_exclusive)
        self._to_report = self._to_run
        self._sides = [Side(*pair) for pair in zip(specs, reserved.workers, strict=True)]
        solo = policy.schedule == "solo" or watch.is_exclusive
        # Later readings of a card would count the contexts that its neighbour's workers open on it.
        has_peer = any(spec.peer is not None for spec in specs)
        tenants = (lambda: watch.tenants) if has_peer else telemetry.other_tenants
        self._pool = WorkerPool(self._sides, solo, self._turns, tenants, watch.new_errors)
        self._tried = TrialResult()
        self._blocks: dict[Timed, int] = {}
        self._random = random.Random()
        self._rounds = 0
        self._budget = policy.budget
        self._may_stretch = policy.may_stretch
        self._has_stretched = False
        self.fewest_rounds = FEWEST_ROUNDS  # A duel raises it to what its error rates take.
        self._spent = 0.0
        self._round_seconds = 0.0

    @property
    def rounds(self) -> int:
        return self._rounds

    @property
    def target(self) -> Target:
        return self._reserved.target

    @property
    def device_count(self) -> int:
        """How many devices the SKU has on this node. They share its error rates."""
        return self._reserved.device_count

    @property
    def benchmarks(self) -> Sequence[Benchmark]:
        """There are none if a fault rules out all measuring."""
        return self._to_report

    @property
    def checks(self) -> list[Check]:
        return plan_checks(self._reserved.target, self._to_report, self._selection.plan.policy)

    def tell(self, text: str) -> None:
        device = f" / {self.target.device}" if self.device_count > 1 else ""
        self._progress.detail(f"{self.target.sku}{device}: {text}")

    def measurements(self) -> list[Measurement]:
        """All that has been measured so far, for each side."""
        return [
            replace(
                side.measurement(self._reserved.target, self._to_report),
                seconds=round(self._spent, 3),
                devices=self.device_count,
                edition=EDITION,
            )
            for side in self._sides
        ]

    def prove(self) -> None:
        """Checks the pins, and measures nothing."""
        if not self._is_shut_out():
            self._pool.prove_each()

    def wait_until_idle(self, seconds: float) -> bool:
        """Tells whether other tenants have left the device in time. If not, that is a fault."""
        self._pool.stop(self._sides)
        deadline = time.monotonic() + seconds
        while self._watch.tenants and time.monotonic() < deadline:
            time.sleep(_IDLE_POLL)
            self._watch.look_again()
        self._turns.gather()  # No device is opened while its neighbour still looks for tenants.
        if tenants := self._watch.tenants:
            message = f"after {seconds:g} s of waiting, {tenants}"
            self._sides[-1].add_fault(Fault(Code.DEVICE_IN_USE, message))
        return not tenants

    def _is_shut_out(self) -> bool:
        """A tenant of an exclusive device leaves no context for a worker."""
        if self._watch.tenants and self._watch.is_exclusive:
            message = f"{self._watch.tenants}, which is in exclusive mode"
            self._pool.halt(self._sides[-1], Fault(Code.DEVICE_IN_USE, message))
        return self._pool.halted

    def _heed_tenants(self) -> None:
        """A duel cancels what a tenant does to the times. A stack that runs by itself cannot."""
        if self._is_shut_out() or not self._watch.tenants:
            return
        fault = Fault(Code.DEVICE_IN_USE, self._watch.tenants)
        if self._watch.has_busy_tenants and len(self._sides) == 1:
            self._pool.halt(self._sides[0], fault)
        else:
            self._note(fault)

    def conclude(self) -> None:
        """Ends the workers, and records what has become of the card."""
        self._pool.stop(self._sides)
        self._pool.blame_errors_on(self._sides)
        faults, notes = self._watch.conclude()
        for fault in faults:
            self._sides[-1].add_fault(fault)
        for note in notes:
            self._note(note)

    def _note(self, note: Fault) -> None:
        for side in self._sides:
            side.add_note(note)

    def trial(self) -> None:
        """Proves the pins, checks every output and finds each pace. It costs no budget."""

        def show(name: str) -> None:
            self._progress.status(f"{self._reserved.sku.name}: checking {name}")

        self._heed_tenants()
        if self._watch.is_exclusive and len(self._sides) > 1:
            message = "the device is in exclusive mode, so each round runs one side after the other"
            self._note(Fault(Code.EXCLUSIVE_MODE, message))
        self._tried = run_trial(self._pool, self._sides, self._to_run, self._tuning, show)
        self._to_report, note = fit_to_trial(
            self._selection, self._reserved, self._to_run, self._tried
        )
        if note:
            self._note(note)

    def measure(self, wanted: Wanted, until: float) -> bool:
        """Measures up to that round. It is False if the budget or the benchmarks run out first."""
        while self._rounds < until:
            live = self._live(wanted)
            if not live or not self._can_afford_round():
                return False
            self._progress.status(
                f"{self._reserved.sku.name}: round {self._rounds + 1}, "
                f"{count(len(live), 'benchmark')}",
                self._spent / self._budget,
            )
            faults, start = self._fault_count(), self._turns.clock()
            self.measure_round(wanted)
            # Waiting for a hang is not measuring, and must not cost the others their budget.
            if self._fault_count() == faults:
                self._round_seconds = self._turns.clock() - start
            self._spent += self._round_seconds
        return True

    def _can_afford_round(self) -> bool:
        """The default budget stretches to the fewest rounds that can decide."""
        if self._spent + self._round_seconds <= self._budget:
            return True
        if not self._may_stretch or self._rounds >= self.fewest_rounds:
            return False
        if not self._has_stretched:
            self._has_stretched = True
            message = (
                f"the default budget of {self._budget:g} s is stretched to "
                f"{self.fewest_rounds} rounds, the fewest that can decide"
            )
            self._note(Fault(Code.BUDGET_STRETCHED, message))
            self.tell(message)
        return True

    def measure_duel(self, checks: Sequence[Check], until: float) -> bool:
        """The same for these checks, each with the blocks that its noise so far calls for."""
        wanted = wanted_by(checks)
        going = self.measure(wanted, min(until, _PILOT_ROUNDS))
        self._blocks = blocks_for(checks, self.measurements(), self._tried.paces, self._budget)
        return going and self.measure(wanted, until)

    def measure_alone(self, rounds: int) -> None:
        """Measures that many rounds of everything, then more of each p99 that lacks samples."""
        everything = {
            b.name: {"latency", "throughput"} if "throughput" in b.metrics else {"latency"}
            for b in self._to_report
        }
        going = self.measure(everything, until=rounds)
        while going:
            going = self.measure(wanted_by(self._thin_tails()), until=self._rounds + _TAIL_ROUNDS)

    def measure_round(self, wanted: Wanted) -> None:
        """Measures one round in a random order, whatever the budget says."""
        pool = self._pool
        order = sorted(self._live(wanted), key=partial(self._turns.rank, self._rounds))
        self._turns.gather()  # All devices start their workers together.
        measured: dict[Side, dict[str, list[Block]]] = {side: {} for side in self._sides}
        for group, benchmarks in pool.phases(self._shuffled(self._sides), order):
            for benchmark in benchmarks:
                if not pool.is_dropped(benchmark) and pool.start(group):
                    blocks = self._take_turns(group, benchmark, wanted[benchmark.name])
                    for side, own in blocks.items():
                        measured[side][benchmark.name] = own
            pool.stop(group)
        for program in order:
            if program.is_program and not pool.halted:
                for side in self._shuffled(self._sides):
                    measured[side] |= self._run_program(side, program)
        self._turns.gather()  # No device is still timing while the others' rounds are judged.
        # A benchmark's round counts only if every side has finished it.
        for name in set.intersection(*map(set, measured.values())):
            for side, results in measured.items():
                side.add_blocks(name, self._rounds, results[name])
        self._rounds += 1

    def _take_turns(
        self, group: Sequence[Side], benchmark: Benchmark, series: Collection[str]
    ) -> dict[Side, list[Block]]:
        """The sides time one block each, in turns. A fault voids all blocks of this round."""
        pool, pace = self._pool, self._tried.paces[benchmark.name]
        check = (self._rounds + 1) % pace.check_every == 0
        pool.prepare(group, benchmark, check, self._tuning.pin)
        if pace.duet and len(group) > 1:
            return {} if pool.is_dropped(benchmark) else self._duet(group, benchmark, pace)
        with self._turns.timing(benchmark, pace.cores):
            return self._time_blocks(group, benchmark, series, pace)

    def _time_blocks(
        self, group: Sequence[Side], benchmark: Benchmark, series: Collection[str], pace: Pace
    ) -> dict[Side, list[Block]]:
        pool = self._pool
        blocks: dict[Side, list[Block]] = {side: [] for side in group}
        turns = group
        sizes = {
            name: self._blocks.get(Timed(benchmark.name, name), pace.blocks) for name in series
        }
        last = max(sizes.values()) - 1
        for number in range(last + 1):
            due = [name for name, size in sizes.items() if number < size]
            # Each pair of blocks has both orders.
            turns = self._shuffled(turns) if number % 2 == 0 else turns[::-1]
            if number and self._tuning.fresh_buffers and not pool.is_dropped(benchmark):
                pool.prepare(turns, benchmark, check=False, pin=self._tuning.pin)
            for side in turns:
                if pool.is_dropped(benchmark):
                    return {}
                time_block = partial(side.time_block, benchmark, pace.calls, pace.warm_ups, due)
                start = self._telemetry.now()
                answer = pool.attempt(side, time_block, benchmark) or {}
                telemetry = self._telemetry.since(start, with_sensors=number == last)
                blocks[side].append(Block(_in_base_units(answer), telemetry))
        return {} if pool.is_dropped(benchmark) else blocks

    def _duet(
        self, group: Sequence[Side], benchmark: Benchmark, pace: Pace
    ) -> dict[Side, list[Block]]:
        """The sides time one block together, on one core. This is called duet benchmarking."""
        pool, start = self._pool, self._telemetry.now()
        for side in self._shuffled(group):
            side.begin_duet(pace.calls)
        answers = pool.answers(group, benchmark)
        telemetry = self._telemetry.since(start, with_sensors=True)
        if pool.is_dropped(benchmark):
            return {}
        return {side: [Block(_in_base_units(own), telemetry)] for side, own in answers.items()}

    def _run_program(self, side: Side, program: Benchmark) -> dict[str, list[Block]]:
        if self._pool.is_dropped(program):
            return {}
        run = partial(measure_program, side, program, self._numbers_of(program), self._telemetry)
        with self._turns.alone():
            return self._pool.attempt(side, run, program) or {}

    def _numbers_of(self, benchmark: Benchmark) -> list[Benchmark]:
        return self._tried.numbers.get(benchmark.name, [benchmark])

    def _live(self, wanted: Wanted) -> list[Benchmark]:
        """The wanted benchmarks that can still run. A program is wanted for any of its numbers."""
        return [
            benchmark
            for benchmark in self._to_run
            if self._pool.is_live(benchmark)
            and any(number.name in wanted for number in self._numbers_of(benchmark))
        ]

    def _thin_tails(self) -> list[Check]:
        results = self.measurements()[0].results
        latencies = {result.benchmark.name: result.series.get("latency") for result in results}
        return [
            check
            for check in self.checks
            if check.is_tail
            and (samples := latencies.get(check.benchmark.name))
            and len(samples.values) < P99_SAMPLES
        ]

    def _fault_count(self) -> int:
        return sum(len(side.faults) for side in self._sides)

    def _shuffled(self, items: Sequence[T]) -> list[T]:
        return self._random.sample(items, len(items))
