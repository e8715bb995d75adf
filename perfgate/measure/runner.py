"""The runner opens a session on each of a SKU's devices, and hands it to a job.

It measures devices at once where they do not disturb each other. `turns.py` keeps their order.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from perfgate.measure.benchmarks import select
from perfgate.measure.health import CardWatch
from perfgate.measure.masks import prove_masks, with_own_workers
from perfgate.measure.pairs import with_pairs
from perfgate.measure.ranks import with_ranks
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session, Sides
from perfgate.measure.stacks.drivers import refuse_other_api
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.measure.survey import ReservedDevice, ready_stacks, reserve_devices
from perfgate.measure.telemetry import Telemetry
from perfgate.measure.tools import shader_tools
from perfgate.measure.turns import Member, Turns
from perfgate.measure.worker import running, stop_all
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Plan
from perfgate.model.run import Target
from perfgate.model.units import count
from perfgate.model.workloads import WorkTrait
from perfgate.node.probes.cards import card_of
from perfgate.node.probes.memory import room
from perfgate.progress import Brief, Progress

T = TypeVar("T")
Work = Callable[[Session], None]
# A stack that is measured alone gets this many rounds. More do not lessen the drift between runs.
RUN_ROUNDS = 20
_WORKER_BYTES = 2**28  # A worker needs this much of the host besides its inputs.
_INPUT_COPIES = 3  # It holds a benchmark's inputs, what came back, and what it expects.
_END_WAIT = 15.0  # After Ctrl-C, the devices' threads get this many seconds to end.


@dataclass(frozen=True)
class _Watched:
    reserved: ReservedDevice
    telemetry: Telemetry
    watch: CardWatch


def on_each_device(
    selection: Selection,
    sku_name: str,
    stacks: Sequence[str],
    work: Work | None,
    progress: Progress,
) -> list[Sides]:
    """Does the work on each device. Returns, device by device, the sides of each of its pairs.

    The first stack is the baseline of the others, or else it runs by itself.
    """
    plan, sku = selection.plan, selection.plan.skus[sku_name]
    with ExitStack() as held:
        planned = selection.benchmarks_of(sku_name)
        named = [replace(plan.stack(name), is_on_host=not sku.has_device) for name in stacks]
        backends = {name for stack in named for name in (stack.backend, stack.fallback)}
        tools = held.enter_context(shader_tools(backends, planned, progress))
        every = (*planned, *(plan.earlier.benchmarks if plan.earlier else ()))
        code = [path for b in every if b.own for path in (b.own.folder, *b.own.paths)]
        named = [replace(s, tools=tools, folders=(*s.folders, *code)) for s in named]
        ready = held.enter_context(ready_stacks(named, progress))
        _refuse_other_apis(ready, planned)
        devices = held.enter_context(reserve_devices(selection, sku, ready, progress))
        if not work or not any(reserved.device for reserved in devices):
            return [
                sides
                for reserved in devices
                for sides in _unmeasured(selection, reserved, progress)
            ]

        if any(benchmark.is_of_node for benchmark in planned):
            devices = with_ranks(devices, selection.team)
        # Every card is read before any is opened, or its neighbour's worker would seem a tenant.
        watched = _at_once([partial(_watched, reserved, held) for reserved in devices])
        first = next(reserved.device for reserved in devices if reserved.device)
        benchmarks = select(plan, sku, selection.globs, first, room())
        benchmarks = [b for b in benchmarks if selection.span in (None, b.nodes)]
        if selection.team and not selection.team.leads:
            work = Session.follow
        batches = _batches(watched, benchmarks, len(stacks))
        many = f"{len(devices)} x " if len(devices) > 1 else ""
        pace = f", {len(batches[0])} devices at once" if len(batches[0]) > 1 else ""
        progress.detail(
            f"{sku.name}: {_compared(plan, stacks)} on {many}{first.name}, "
            f"{count(len(benchmarks), 'benchmark')}{pace}"
        )
        measured: dict[Target, list[Sides]] = {}
        for batch in batches:
            measured |= _measure_batch(selection, batch, benchmarks, work, progress)
        measured = with_pairs(devices, measured, progress)
        return [sides for reserved in devices for sides in measured[reserved.target]]


def why_unusable(
    selection: Selection, sku_name: str, name: str, progress: Progress
) -> Fault | None:
    """Installs a stack, and returns the fault if `on_each_device` would refuse it.

    Where no other pair is to be spared, it returns none, and the refusal ends the command.
    """
    if not selection.has_several_pairs:
        return None
    plan, sku = selection.plan, selection.plan.skus[sku_name]
    stack = replace(plan.stack(name), is_on_host=not sku.has_device)
    planned = selection.benchmarks_of(sku_name)
    try:
        with ready_stacks([stack], progress) as ready:
            _refuse_other_apis(ready, planned)
    except InputError as error:
        progress.note(f"{sku.name}: {name} is left out: {error.problem}")
        return Fault(Code.STACK_FAILED, error.in_one_line)
    return None


def _refuse_other_apis(ready: Sequence[ReadyStack], planned: Sequence[Benchmark]) -> None:
    if not any(benchmark.is_own_code for benchmark in planned):
        for installed in ready:
            refuse_other_api(installed.stack, installed.drivers)


def _unmeasured(selection: Selection, reserved: ReservedDevice, progress: Progress) -> list[Sides]:
    return list(Session(selection, reserved, Telemetry(None), progress).measurements().values())


def _watched(reserved: ReservedDevice, held: ExitStack) -> _Watched:
    telemetry = held.enter_context(closing(Telemetry(reserved.device)))
    watch = held.enter_context(closing(CardWatch(reserved.device, telemetry)))
    return _Watched(reserved, telemetry, watch)


def _batches(
    devices: Sequence[_Watched], benchmarks: Sequence[Benchmark], sides: int
) -> list[list[_Watched]]:
    """Groups the devices that may be measured at once: each has a card and memory of its own."""
    inputs = max((b.working_set or b.bytes_moved for b in benchmarks), default=0)
    most = room().available // (sides * (_WORKER_BYTES + _INPUT_COPIES * inputs))
    # A copy opens the peer, whose own worker holds the only context that it allows.
    if _copies(benchmarks) and any(watched.watch.is_exclusive for watched in devices):
        most = 1
    batches: list[dict[str, _Watched]] = []
    for watched in devices:
        device = watched.reserved.device
        card = card_of(device.pci) if device and device.pci and not device.unified else "host"
        batch = next((b for b in batches if card not in b and len(b) < most), None)
        if batch is None:
            batches.append(batch := {})
        batch[card] = watched
    return [list(batch.values()) for batch in batches]


def _copies(benchmarks: Sequence[Benchmark]) -> bool:
    return any(benchmark.has(WorkTrait.TO_PEER) for benchmark in benchmarks)


def _measure_batch(
    selection: Selection,
    batch: Sequence[_Watched],
    benchmarks: Sequence[Benchmark],
    work: Work,
    progress: Progress,
) -> dict[Target, list[Sides]]:
    """Runs a session on each of these devices, all at once."""
    turns = Turns(len(batch), cores=len(os.sched_getaffinity(0)))
    masked = [_with_masked_workers(watched, benchmarks) for watched in batch]
    workers = [worker for reserved in masked for worker in reserved.workers]

    def measure(watched: _Watched, reserved: ReservedDevice) -> tuple[Session, bool]:
        try:
            # One device's details stand for all, or eight would fill the screen.
            member, shown = Member(turns), progress if watched is batch[0] else Brief(progress)
            with member.untimed():
                prove_masks(reserved)
            session = Session(selection, reserved, watched.telemetry, shown, member, watched.watch)
            is_rank = bool(reserved.specs[0].ranks)
            if reserved.device and session.benchmarks:
                work(session)
            elif reserved.device and is_rank:
                session.prove()
            return session, bool(reserved.device and (session.benchmarks or is_rank))
        finally:
            stop_all(reserved.workers)
            turns.leave()

    def cancel() -> None:
        turns.cancel()
        for worker in workers:
            worker.kill()

    with running(workers, progress):
        tasks = [partial(measure, *pair) for pair in zip(batch, masked, strict=True)]
        sessions = _at_once(tasks, cancel)
        # A card that has finished may still have been a rank of the first one's.
        _at_once([session.conclude for session, was_used in sessions if was_used], cancel)
    measured = [session.measurements().values() for session, _ in sessions]
    # Only now is no worker left that would seem a tenant of its neighbour's card.
    late = _at_once([watched.watch.late_tenants for watched in batch])
    return {
        reserved.target: [_with_fault(sides, fault) for sides in pairs]
        for reserved, pairs, fault in zip(masked, measured, late, strict=True)
    }


def _with_fault(sides: Sides, fault: Fault | None) -> Sides:
    """Gives the candidate a fault of the device. A stack that runs by itself is one."""
    *baseline, candidate = sides
    return (*baseline, replace(candidate, faults=(*candidate.faults, fault))) if fault else sides


def _with_masked_workers(watched: _Watched, benchmarks: Sequence[Benchmark]) -> ReservedDevice:
    """Returns a GPU with workers of its own. A CPU keeps those that listed it, which still run."""
    reserved, exclusive = watched.reserved, watched.watch.is_exclusive
    if not reserved.device or reserved.device.type == "cpu":
        return reserved
    with_peer = _copies(benchmarks) if exclusive else any(b.needs_peer for b in benchmarks)
    return with_own_workers(reserved, with_peer, exclusive)


def _at_once(
    tasks: Sequence[Callable[[], T]], cancel: Callable[[], None] = lambda: None
) -> list[T]:
    """Runs each task in a thread. The first error, or Ctrl-C, cancels the others and is raised."""
    if len(tasks) == 1:
        return [tasks[0]()]
    futures: list[Future[T]] = [Future() for _ in tasks]

    def run(task: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    try:
        for pair in zip(tasks, futures, strict=True):
            # Unlike those of a thread pool, these do not hold up the exit while a command runs on.
            threading.Thread(target=run, args=pair, daemon=True).start()
        for future in as_completed(futures):
            future.result()
    except BaseException:
        cancel()
        wait(futures, _END_WAIT)
        raise
    return [future.result() for future in futures]


def _compared(plan: Plan, stacks: Sequence[str]) -> str:
    if plan.earlier:
        return f"the working tree against {plan.earlier.name}, under {stacks[0]}"
    baseline, *candidates = stacks
    return f"{', '.join(candidates)} against {baseline}" if candidates else baseline
