"""The pool starts and stops a session's workers, and decides what each fault costs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from perfgate.measure.pins import pin_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.side import Side
from perfgate.measure.turns import Member
from perfgate.measure.worker import stop_all
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault, Trait

T = TypeVar("T")


class WorkerPool:
    """The workers of a session's sides. Every request that may fail is made through `attempt`.

    A fault in a benchmark drops that benchmark on all sides. Any other fault halts the session.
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
        self._dropped: set[str] = set()
        self._halted = False

    @property
    def halted(self) -> bool:
        return self._halted

    def is_dropped(self, benchmark: Benchmark) -> bool:
        return benchmark.name in self._dropped

    def is_live(self, benchmark: Benchmark) -> bool:
        return not self._halted and not self.is_dropped(benchmark)

    def drop(self, name: str) -> None:
        self._dropped.add(name)

    def halt(self, side: Side, fault: Fault) -> None:
        side.add_fault(fault)
        self._halted = True

    def phases(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> Iterator[tuple[Sequence[Side], Sequence[Benchmark]]]:
        """Yields each group of sides whose workers are alive together, and what they run."""
        singly = [[side] for side in sides]
        in_workers = [benchmark for benchmark in benchmarks if not benchmark.is_program]
        if shared := [benchmark for benchmark in in_workers if not benchmark.alone]:
            for group in singly if self._solo else [sides]:
                yield group, shared
        # A footprint is that of a fresh process, so it comes first.
        alone = sorted((b for b in in_workers if b.alone), key=lambda b: b.workload != "footprint")
        if not alone:
            return
        for side in sides:
            self.stop(self._sides)
            filling = [benchmark for benchmark in alone if benchmark.fills]
            if filling and (tenants := self._other_tenants()):
                for benchmark in filling:
                    message = f"it fills the device, and {tenants}"
                    side.add_fault(Fault(Code.DEVICE_IN_USE, message, benchmark.name))
                    self.drop(benchmark.name)
                alone = [benchmark for benchmark in alone if not benchmark.fills]
            with self.turns.alone():
                yield [side], alone

    def start(self, group: Sequence[Side]) -> bool:
        """Gives each side a worker if it has none, and tells whether all are ready."""
        fresh = [side for side in group if side not in self._open]
        if fresh and not self._halted:
            with self.turns.untimed():
                for side in fresh:
                    self._attempt(side, side.spawn)
                for side in () if self._halted else fresh:
                    self._attempt(side, side.open)
                self.blame_errors_on(fresh)
        self._open.update(side for side in fresh if side.is_running)
        return not self._halted

    def stop(self, group: Sequence[Side]) -> None:
        with self.turns.untimed():
            stop_all(group)
        self._open.difference_update(group)
        if any(fault.code is Code.WORKER_UNKILLABLE for side in group for fault in side.faults):
            self._halted = True

    def prove(self, group: Sequence[Side]) -> None:
        """Compares what each worker has loaded with its stack's pins. A mismatch halts."""
        if not self.start(group):
            return
        has_run = group[0].fingerprint is not None
        for side in group:
            with self.turns.untimed():
                loaded = self.attempt(side, side.take_fingerprint)
            if loaded:
                for fault in pin_faults(side.spec.ready, loaded, complete=has_run):
                    self.halt(side, fault)

    def prove_each(self) -> None:
        """Proves the pins of one side after the other, and leaves no worker running."""
        for side in self._sides:
            self.prove([side])
            self.stop([side])

    def prepare(
        self, group: Sequence[Side], benchmark: Benchmark, check: bool, pin: bool
    ) -> dict[Side, dict[str, Any]]:
        """This is not timed, so the sides do it at once. Returns the answers of the survivors."""
        having = [side for side in group if side.version_of(benchmark)]
        with self.turns.untimed():
            for side in having:
                side.begin_preparing(benchmark, check, pin)
            return self.answers(having, benchmark)

    def answers(self, group: Sequence[Side], benchmark: Benchmark) -> dict[Side, dict[str, Any]]:
        """Waits for what the sides were told to begin, and leaves out those that fail."""
        answers = {side: self._attempt(side, side.answer, benchmark) for side in group}
        self.blame_errors_on(group)
        return {side: answer for side, answer in answers.items() if answer is not None}

    def attempt(
        self, side: Side, action: Callable[[], T], benchmark: Benchmark | None = None
    ) -> T | None:
        """Returns what the action gives. If it fails, the side gets the fault and this is None."""
        result = self._attempt(side, action, benchmark)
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

    def _attempt(
        self, side: Side, action: Callable[[], T], benchmark: Benchmark | None = None
    ) -> T | None:
        try:
            return action()
        except WorkerFault as error:
            if benchmark is None:
                side.add_fault(replace(error.fault, benchmark=None))
                self.stop([side])
                self._halted = True
            else:
                self._lose(benchmark, side, error.fault)
            return None

    def _lose(self, benchmark: Benchmark, side: Side, fault: Fault) -> None:
        side.add_fault(replace(fault, benchmark=benchmark.name))
        if fault.code.has(Trait.ENDS_WORKER):
            self.stop([side])
        self.drop(benchmark.name)
        if fault.code is Code.HANG and not self._halted:
            self._check_device(side, after=benchmark)

    def _check_device(self, side: Side, after: Benchmark) -> None:
        try:
            side.open()
            side.ping()
        except WorkerFault as error:
            message = f"the device does not answer after the hang in {after.name} ({error})"
            self.halt(side, Fault(Code.DEVICE_LOST, message, log=error.fault.log))
        self.stop([side])
