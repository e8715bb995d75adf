"""Jobs that use one stack by itself. Several commands share them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from perfgate.fleet.audit import with_shortfalls
from perfgate.fleet.job import Job
from perfgate.judge.known_faults import unwaived, without
from perfgate.judge.readings import reading_of
from perfgate.measure.duration import cards_of, session_seconds
from perfgate.measure.kept.keep import keep_driver
from perfgate.measure.runner import RUN_ROUNDS, on_each_device
from perfgate.measure.runs import RunLength, Span, part_of, take_runs
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session
from perfgate.model.findings import Fault
from perfgate.model.pair import Split
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Run, Target
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress

Runs = tuple[Measurement, ...]  # One device's separate runs, in their order.


def runs_until_fault(measure: Callable[[], Run], most: int) -> Iterator[Run]:
    """Yields up to `most` runs. A fault ends them, as each further hang would cost a timeout."""
    for _ in range(most):
        yield (run := measure())
        if run.faults:
            return


@dataclass(frozen=True)
class _OneStack(Job[Measurement]):
    result_type = Measurement

    stack: str

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.stack,)

    def failed(self, fault: Fault) -> Measurement:
        return Measurement(faults=(fault,))


@dataclass(frozen=True)
class FindDevices(_OneStack):
    """A job that lists the SKU's devices under a stack, and measures nothing."""

    def perform(self, selection: Selection, progress: Progress) -> list[Measurement]:
        found = on_each_device(selection, self.sku, self.stacks, None, progress)
        return [device for (device,) in found]


@dataclass(frozen=True)
class ProveStack(_OneStack):
    """A job that checks on each device that the stack's pins are loaded, and measures nothing."""

    def perform(self, selection: Selection, progress: Progress) -> list[Measurement]:
        proven = on_each_device(selection, self.sku, self.stacks, Session.prove, progress)
        return [proof for (proof,) in proven]


@dataclass(frozen=True)
class KeepDriver(_OneStack):
    """A job that keeps a copy of the node's driver. Its result names the copy, or has a fault."""

    def perform(self, selection: Selection, progress: Progress) -> list[Measurement]:
        proof = keep_driver(selection, self.sku, selection.plan.stack(self.stack), progress)
        return [replace(proof, target=Target(self.sku, host_name()))]


@dataclass(frozen=True)
class RepeatRuns(Job[Runs]):
    """A job that measures separate runs of one stack on each device, after one trial."""

    result_type = Runs
    measures = True

    stack: str
    runs: int
    length: RunLength
    idle_wait: float | None = None  # Other tenants have this many seconds to leave the device.
    decided: tuple[str, ...] = ()  # These benchmarks need no further run.

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.stack,)

    def _undecided(self, selection: Selection) -> Selection:
        return replace(selection, globs=(*selection.globs, *(f"!{name}" for name in self.decided)))

    def spans(self, selection: Selection) -> set[int]:
        return super().spans(self._undecided(selection))

    def seconds(self, selection: Selection) -> float:
        rounds = self.length.likely(cards_of(selection, self.sku))
        return session_seconds(self._undecided(selection), self.sku, self.runs * rounds)

    def perform(self, selection: Selection, progress: Progress) -> list[Runs]:
        selection, spans = self._undecided(selection), dict[Target, list[Span]]()

        def work(session: Session) -> None:
            if self.idle_wait is None or session.wait_until_idle(self.idle_wait):
                session.trial()
                taken = take_runs(session, self.runs, self.length, partial(has_failed, selection))
                spans[session.target] = list(taken)

        return [
            tuple(part_of(device, span) for span in spans.get(device.target, ())) or (device,)
            for (device,) in on_each_device(selection, self.sku, self.stacks, work, progress)
        ]

    def audited(self, selection: Selection, results: Sequence[Runs]) -> list[Runs]:
        asked = self._undecided(selection)
        runs = (with_shortfalls(asked, self.stack, run) for run in by_run(results))
        return list(zip(*runs, strict=True))

    def failed(self, fault: Fault) -> Runs:
        return (Measurement(faults=(fault,)),)


def by_run(devices: Sequence[Runs]) -> list[list[Measurement]]:
    """Returns each run's devices. Where a fault has ended some early, only the last run counts."""
    most = max(map(len, devices), default=0)
    # A device that is only a rank of another's benchmarks has proved its stack once, for all runs.
    devices = [
        runs * most if len(runs) == 1 and not (runs[0].results or runs[0].faults) else runs
        for runs in devices
    ]
    if len(set(map(len, devices))) > 1:
        return [[runs[-1] for runs in devices if runs]]
    return [list(run) for run in zip(*devices, strict=True)]


def has_failed(selection: Selection, device: Measurement) -> bool:
    """Returns whether the device has a fault that no waiver acknowledges."""
    return bool(unwaived(device, selection.plan.policy.waivers, today=None))


@dataclass(frozen=True)
class RunStack(_OneStack):
    """A job that measures one run of a stack on each device, with a fixed number of rounds."""

    measures = True

    rounds: int | None = None
    idle_wait: float | None = None

    def repeated(self, runs: int) -> RepeatRuns:
        length = RunLength(self.rounds or RUN_ROUNDS)
        return RepeatRuns(self.sku, self.stack, runs, length, self.idle_wait)

    def seconds(self, selection: Selection) -> float:
        return self.repeated(1).seconds(selection)

    def perform(self, selection: Selection, progress: Progress) -> list[Measurement]:
        return [run for (run,) in self.repeated(1).perform(selection, progress)]

    def audited(self, selection: Selection, results: Sequence[Measurement]) -> list[Measurement]:
        return with_shortfalls(selection, self.stack, results)


@dataclass(frozen=True)
class ReadLevels(Job[Reading]):
    """A job that measures one stack in several separate runs, and keeps only their levels."""

    result_type = Reading
    measures = True

    stack: str
    rounds: int | None
    runs: int
    idle_wait: float | None
    split: Split

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.stack,)

    def perform(self, selection: Selection, progress: Progress) -> list[Reading]:
        job = RunStack(self.sku, self.stack, self.rounds, self.idle_wait).repeated(self.runs)
        devices = job.audited(selection, job.perform(selection, progress))
        split = self.split.of_devices(len(devices))
        today = datetime.now(UTC).date()
        return [reading_of(runs, selection.plan.policy, split, today) for runs in devices]

    def audited(self, selection: Selection, results: Sequence[Reading]) -> list[Reading]:
        measured = [reading.with_waived for reading in results]
        devices = zip(results, with_shortfalls(selection, self.stack, measured), strict=True)
        return [
            replace(reading, measurement=without(device, reading.waived))
            for reading, device in devices
        ]

    def failed(self, fault: Fault) -> Reading:
        return Reading(Measurement(faults=(fault,)), {})
