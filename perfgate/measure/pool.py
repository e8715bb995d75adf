"""The pool starts and stops a session's workers, and decides what each fault costs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from perfgate.measure.pins import pin_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.side import Side
from perfgate.measure.turns import Member
from perfgate.measure.worker import stop_all
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault, Trait
from perfgate.model.workloads import WorkTrait

T = TypeVar("T")
_TIMING_CORES = 3  # One is for a timed worker, one for its driver's thread, and one for the gate.


class WorkerPool:
    """The workers of a session's sides. Every request that may fail is made through `attempt`.

    The first side is the baseline, and the others are candidates. A side that runs by itself is
    both. A fault in a benchmark drops that benchmark, and any other fault halts the side. A
    candidate's fault costs only its own pair, and the baseline's costs every pair.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        solo: bool,
        turns: Member,
        other_tenants: Callable[[], str | None],
        new_errors: Callable[[], Sequence[Fault]],
    ) -> None:
        self.turns = turns
        self._new_errors = new_errors
        self._sides = sides
        self._solo = solo
        self._other_tenants = other_tenants
        self._open: set[Side] = set()
        self._dropped: set[tuple[Side, str]] = set()
        self._halted: set[Side] = set()
        self._faults_on_leaving: dict[Side, tuple[Fault, ...]] = {}
        self.baseline, self.candidates = sides[0], sides[1:] or sides
        self._halted.update(side for side in sides if side.spec.faults)

    @property
    def halted(self) -> bool:
        """Whether no pair is left."""
        return self.baseline in self._halted or self._halted.issuperset(self.candidates)

    def working(self, group: Sequence[Side]) -> list[Side]:
        return [] if self.halted else [side for side in group if side not in self._halted]

    def is_live(self, benchmark: Benchmark, *sides: Side) -> bool:
        """Whether the baseline and each of these sides can still run it."""
        return not self.halted and not any(
            side in self._halted or (side, benchmark.name) in self._dropped
            for side in (self.baseline, *sides)
        )

    def drop(self, name: str, side: Side) -> None:
        self._dropped.add((side, name))

    def halt(self, side: Side, fault: Fault) -> None:
        side.add_fault(fault)
        self._halted.add(side)

    def finish_candidate(self, candidate: Side) -> None:
        """Records the baseline's faults so far. Later ones do not count against this candidate."""
        self._faults_on_leaving.setdefault(candidate, self.baseline.faults)

    def faults_beside(self, candidate: Side) -> tuple[Fault, ...]:
        """Returns the faults that the baseline had while this candidate was measured."""
        return self._faults_on_leaving.get(candidate, self.baseline.faults)

    def fail_all(self, fault: Fault) -> None:
        """Records a fault of the device, which no side has caused."""
        for side in self.candidates:
            side.add_fault(fault)

    def phases(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> Iterator[tuple[Sequence[Side], Sequence[Benchmark]]]:
        """Yields each group of sides whose workers are alive together, and what they run."""
        groups = [[side] for side in sides] if self._solo else [sides]
        in_workers = [b for b in benchmarks if not (b.is_program or b.is_of_node)]
        if shared := [benchmark for benchmark in in_workers if not benchmark.alone]:
            yield from ((group, shared) for group in groups)
        if alone := [benchmark for benchmark in in_workers if benchmark.alone]:
            yield from self._alone(sides, alone)
        if not self.baseline.spec.ranks:
            return
        # The node's other devices, which have none of these, wait with no worker meanwhile.
        self.stop(self._sides)
        self.turns.gather()
        if of_node := [b for b in benchmarks if b.is_of_node and not b.is_program]:
            with ExitStack() as leading:
                for side in sides:
                    leading.enter_context(side.as_ranks())
                yield from ((group, of_node) for group in groups)
        self.turns.gather()

    def _alone(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> Iterator[tuple[Sequence[Side], Sequence[Benchmark]]]:
        alone = sorted(benchmarks, key=lambda b: not b.has(WorkTrait.FRESH_PROCESS))
        for side in sides:
            self.stop(self._sides)
            filling = [benchmark for benchmark in alone if benchmark.fills]
            if filling and (tenants := self._other_tenants()):
                for benchmark in filling:
                    message = f"it fills the device, and {tenants}"
                    # Only a fault of the baseline concerns every pair.
                    blamed = self.baseline if len(self.candidates) > 1 else side
                    blamed.add_fault(Fault(Code.DEVICE_IN_USE, message, benchmark.name))
                    self.drop(benchmark.name, self.baseline)
                alone = [benchmark for benchmark in alone if not benchmark.fills]
            with self.turns.alone():
                yield [side], alone

    def start(self, group: Sequence[Side]) -> list[Side]:
        """Gives each side a worker if it has none, and returns those that are ready."""
        if fresh := [side for side in self.working(group) if side not in self._open]:
            with self.turns.untimed():
                for side in fresh:
                    with self._catching(side):
                        side.spawn()
                for side in self.working(fresh):
                    with self._catching(side):
                        side.open()
                self.blame_errors_on(fresh)
        self._open.update(side for side in fresh if side.is_running)
        return self.working(group)

    @contextmanager
    def starting_next(self, group: Sequence[Side], timed: Benchmark) -> Iterator[None]:
        """Starts Python for the sides' next workers during the block, if that disturbs nothing.

        So a card must be timing work of its own, while the host has cores to spare.
        """
        on_cards = all(map(has_card, group))
        is_of_card = timed.stays_on_device and not (timed.is_overhead or timed.is_gauge)
        with ExitStack() as started:
            if on_cards and is_of_card and self.turns.has_cores(_TIMING_CORES + len(group)):
                for side in group:
                    started.enter_context(side.starting_next())
            yield

    def stop(self, group: Sequence[Side]) -> None:
        with self.turns.untimed():
            stop_all(group)
        self._open.difference_update(group)
        for side in group:
            if any(fault.code is Code.WORKER_UNKILLABLE for fault in side.faults):
                self._abandon_device(side)

    def _abandon_device(self, stuck: Side) -> None:
        """Halts all sides on the device of a stuck worker.

        A worker that cannot be killed may disturb whatever runs beside it.
        """
        self._halted.add(stuck)
        if not self.halted:
            self.finish_candidate(stuck)
            message = f"a worker of {stuck.spec.ready.stack.name} is stuck on the device"
            self.halt(self.baseline, Fault(Code.DEVICE_IN_USE, message))

    def prove(self, group: Sequence[Side]) -> None:
        """Compares what each worker has loaded with its stack's pins. A mismatch halts it."""
        for side in self.start(group):
            with self.turns.untimed():
                loaded = self.attempt(side, side.take_fingerprint)
            if loaded:
                for fault in pin_faults(side.spec.ready, loaded):
                    self.halt(side, fault)

    def prove_each(self) -> None:
        """Proves the pins of one side after the other, and leaves no worker running."""
        for side in self._sides:
            self.prove([side])
            self.stop([side])

    def prepare(
        self, group: Sequence[Side], benchmark: Benchmark, check: bool, pin: bool
    ) -> dict[Side, dict[str, Any]]:
        """Prepares a benchmark on these sides, and returns the answers of the survivors.

        This is not timed, so the sides do it at once.
        """
        having = [side for side in group if side.version_of(benchmark)]
        with self.turns.untimed():
            for side in having:
                side.begin_preparing(benchmark, check, pin, len(having))
            return self.answers(having, benchmark)

    def answers(self, group: Sequence[Side], benchmark: Benchmark) -> dict[Side, dict[str, Any]]:
        """Waits for what the sides were told to begin, and leaves out those that fail."""
        answers = {}
        for side in group:
            with self._catching(side, benchmark):
                answers[side] = side.answer()
        self.blame_errors_on(group)
        return answers

    def attempt(
        self, side: Side, action: Callable[[], T], benchmark: Benchmark | None = None
    ) -> T | None:
        """Returns what the action gives. If it fails, the side gets the fault and this is None."""
        result = None
        with self._catching(side, benchmark):
            result = action()
        self.blame_errors_on([side])
        return result

    def blame_errors_on(self, group: Sequence[Side]) -> None:
        """Gives the card's new errors to all sides that were at work since it was last asked.

        If one of those sides is known to cause an error, the others are not suspected of it.
        """
        for fault in self._new_errors():
            if not any(fault in side.faults for side in group):
                for side in group:
                    side.add_fault(fault)

    @contextmanager
    def _catching(self, side: Side, benchmark: Benchmark | None = None) -> Iterator[None]:
        """Gives the side its worker's fault, which drops the benchmark or else halts the side."""
        try:
            yield
        except WorkerFault as error:
            if benchmark is None:
                side.add_fault(replace(error.fault, benchmark=None))
                self._halted.add(side)
                self.stop([side])
            else:
                self._lose(benchmark, side, error.fault)

    def _lose(self, benchmark: Benchmark, side: Side, fault: Fault) -> None:
        side.add_fault(replace(fault, benchmark=benchmark.name))
        if fault.code.has(Trait.ENDS_WORKER):
            self.stop([side])
        self.drop(benchmark.name, side)
        if fault.code is Code.HANG and self.working([side]):
            self._check_device(side, after=benchmark)

    def _check_device(self, side: Side, after: Benchmark) -> None:
        try:
            side.open()
            side.ping()
        except WorkerFault as error:
            message = f"the device does not answer after the hang in {after.name} ({error})"
            self.halt(side, Fault(Code.DEVICE_LOST, message, log=error.fault.log))
            if not self.halted:
                self.finish_candidate(side)
        self.stop([side])


def has_card(side: Side) -> bool:
    """Returns whether its device has processors and memory of its own."""
    device = side.spec.device
    return bool(device and device.type != "cpu" and not device.unified)
