"""The survey gets stacks ready, finds a SKU's devices under each, and reserves them."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfgate.measure import devices, grants
from perfgate.measure.grants import unlisted_devices
from perfgate.measure.pins import requirement_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.selection import Selection
from perfgate.measure.side import SideSpec
from perfgate.measure.stacks import cache
from perfgate.measure.stacks.environment import ReadyStack, make_ready
from perfgate.measure.stacks.images.container import starting
from perfgate.measure.upgrade import unfinished_upgrade
from perfgate.measure.worker import StackWorker, running, stop_all
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault, Trait
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector, Sku, Stack
from perfgate.model.run import Target
from perfgate.model.units import some
from perfgate.model.workloads import WorkTrait
from perfgate.node.probes.cards import cards, withheld_cards
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.store.locks import DEVICE_WAIT, device_holder, device_locked


@dataclass(frozen=True)
class ReservedDevice:
    """One of a SKU's devices while this process holds its lock, with a worker for each stack."""

    sku: Sku
    target: Target
    specs: tuple[SideSpec, ...]
    workers: tuple[StackWorker, ...]
    device: Device | None = None  # If there is none, the faults of the sides say why.
    device_count: int = 1  # The SKU has this many devices on the node.


@dataclass(frozen=True)
class _Listing:
    """What one stack's driver lists, and which of those devices the SKU means."""

    listed: Sequence[Device] = ()
    indices: dict[str, int] = field(default_factory=dict)  # The keys are the devices' ids.
    granted: int | None = None
    variables: dict[str, str] = field(default_factory=dict)
    fault: Fault | None = None


@contextmanager
def ready_stacks(stacks: Sequence[Stack], progress: Progress) -> Iterator[list[ReadyStack]]:
    """Installs the stacks, and yields them ready for workers.

    Each stack gets compile caches of its own, even where it is compared with itself.
    """
    with ExitStack() as held:
        installs = [held.enter_context(cache.use(stack, progress)) for stack in stacks]
        try:
            begun = []
            for stack, installed in zip(stacks, installs, strict=True):
                scratch = tempfile.TemporaryDirectory(
                    prefix="perfgate-", ignore_cleanup_errors=True
                )
                folder = Path(held.enter_context(scratch)).resolve()
                container = held.enter_context(starting(stack, folder, progress))
                begun.append((stack, installed, folder, container))
            ready = [
                make_ready(s, i, folder, once_started()) for s, i, folder, once_started in begun
            ]
        except OSError as error:
            raise InputError(
                f"cannot write temporary files: {error.strerror}",
                "Free some space there, or set TMPDIR to another folder.",
                Place(error.filename or "TMPDIR"),
            ) from None
        yield ready


@contextmanager
def reserve_devices(
    selection: Selection, sku: Sku, stacks: Sequence[ReadyStack], progress: Progress
) -> Iterator[list[ReservedDevice]]:
    """Locks every device that matches the SKU. The first stack is the baseline of the others."""
    timeout, resources = selection.plan.policy.of(sku.name).timeout, selection.resources
    scouts = [StackWorker(ready, timeout) for ready in stacks]
    # The workers end before the locks are let go.
    with ExitStack() as locks, running(scouts, progress):
        listings = _list_devices(sku, resources, scouts)
        for number, scout in enumerate(scouts):
            fault = listings[number].fault
            if scout.ready.stack.fallback and fault and fault.code.has(Trait.ALLOWS_FALLBACK):
                stop_all([scout])
                scouts[number] = StackWorker(scout.ready.fallen_back(fault.message), timeout)
                (listings[number],) = _list_devices(sku, resources, [scouts[number]])
        if _needs_no_device(selection, sku, listings):
            stop_all(scouts)
            scouts[:] = [StackWorker(scout.ready.on_host(), timeout) for scout in scouts]
            listings = _list_devices(sku, resources, scouts)
        if _leaves_no_pair([bool(listing.fault) for listing in listings]):
            stop_all(scouts)
            yield [_no_device(sku, scouts, listings)]
            return

        common = devices.with_common_ids([listing.indices for listing in listings])
        keys = sorted({key for indices in common for key in indices})
        if len(stacks) > 2:
            keys = sorted(common[0])
            listings = [_within(keys, *pair) for pair in zip(listings, common, strict=True)]
        if selection.most_devices:
            keys = keys[: selection.most_devices]
            listings = [replace(listing, granted=None) for listing in listings]
        if keys != ["cpu"]:
            stop_all(scouts)  # They have opened every GPU.
        unlisted = {} if selection.most_devices else _unlisted(scouts[0], listings[0], keys)
        device_count, reserved = len(keys) + len(unlisted), []
        for number, key in enumerate(keys):
            others = keys[number + 1 :] + keys[:number]
            specs = [
                _spec(sku, scout.ready, listing, indices, key, others)
                for scout, listing, indices in zip(scouts, listings, common, strict=True)
            ]
            # A command may use any GPU that this job can open.
            also = [] if sku.has_device else sorted(cards().keys() - set(withheld_cards()))
            takes_locks = not selection.team or selection.team.takes_locks
            for device_id in (*also, key) if takes_locks else ():
                if busy := locks.enter_context(_locked(device_id, scouts, progress)):
                    specs[0] = replace(specs[0], faults=(*specs[0].faults, busy))
            unfit = _leaves_no_pair([bool(spec.faults) for spec in specs])
            unfit = unfit or any(scout.unkillable for scout in scouts)
            target, device = Target(sku.name, host_name(), key), None if unfit else specs[0].device
            reserved.append(
                ReservedDevice(sku, target, tuple(specs), tuple(scouts), device, device_count)
            )
        for key, fault in unlisted.items():
            absent = _no_device(sku, scouts, [_Listing(fault=fault)] * len(scouts))
            target = replace(absent.target, device=key)
            reserved.append(replace(absent, target=target, device_count=device_count))
        yield reserved


def _unlisted(worker: StackWorker, listing: _Listing, keys: Sequence[str]) -> dict[str, Fault]:
    """Returns the devices that no stack lists. Under a launcher, the job's are not known here."""
    if worker.ready.stack.launcher:
        return {}
    faults = unlisted_devices(listing.listed, listing.indices.values(), listing.variables)
    return {key: fault for key, fault in faults.items() if key not in keys}


def _leaves_no_pair(have_failed: Sequence[bool]) -> bool:
    """Whether the baseline has failed, or else each of its candidates."""
    return have_failed[0] or all(have_failed[1:] or have_failed)


def _within(keys: Sequence[str], listing: _Listing, indices: Mapping[str, int]) -> _Listing:
    """Returns the listing, with a fault if it has devices beyond `keys`.

    A device that only one of several candidates lists must not count against the others.
    """
    if more := sorted(indices.keys() - set(keys)):
        message = f"its driver lists {some(more)}, and that of the baseline does not"
        return replace(listing, fault=Fault(Code.STACK_FAILED, message))
    return listing


def _needs_no_device(selection: Selection, sku: Sku, listings: Sequence[_Listing]) -> bool:
    """Commands on a CPU can run although no stack's backend lists that."""
    absent = [
        bool(listing.fault and listing.fault.code is Code.DEVICE_MISSING) for listing in listings
    ]
    is_absent = absent[0] and any(absent[1:] or absent)
    only_commands = all(
        benchmark.has(WorkTrait.COMMAND) for benchmark in selection.benchmarks_of(sku.name)
    )
    return is_absent and sku.device == DeviceSelector("cpu") and only_commands


def _list_devices(
    sku: Sku, resources: Mapping[str, int], workers: Sequence[StackWorker]
) -> list[_Listing]:
    """Returns each worker's listing of devices.

    All workers are started before any is waited for.
    """
    for worker in workers:
        worker.spawn_if_possible()
    first = _listing_of(sku, resources, workers[0], before=())
    before = [first.listed[index] for index in first.indices.values()]
    return [first, *(_listing_of(sku, resources, worker, before) for worker in workers[1:])]


def _listing_of(
    sku: Sku, resources: Mapping[str, int], worker: StackWorker, before: Sequence[Device]
) -> _Listing:
    """Returns the SKU's devices as one worker lists them.

    `before` holds the SKU's devices under the baseline.
    """
    try:
        listed = worker.devices()
        variables = worker.process.ask("variables", names=grants.DRIVER_VARIABLES)
    except WorkerFault as error:
        is_refused = error.fault.code is Code.DEVICE_MISSING
        return _Listing(fault=(is_refused and unfinished_upgrade(sku, worker, ())) or error.fault)
    found = devices.find(sku.device, listed)
    if isinstance(found, Fault) and found.code is Code.DEVICE_MISSING:
        found = devices.renamed(sku.device, listed, before) or found
    cards_found = [] if isinstance(found, Fault) else [listed[index] for index in found.values()]
    found = unfinished_upgrade(sku, worker, cards_found) or found
    if isinstance(found, Fault):
        return _Listing(fault=replace(found, log=worker.process.output()))
    granted = grants.granted_here(listed, found.values(), variables, resources)
    return _Listing(listed, found, granted, variables)


def _no_device(
    sku: Sku, workers: Sequence[StackWorker], listings: Sequence[_Listing]
) -> ReservedDevice:
    specs = tuple(
        SideSpec(worker.ready, faults=(listing.fault,) if listing.fault else ())
        for worker, listing in zip(workers, listings, strict=True)
    )
    return ReservedDevice(sku, Target(sku.name, host_name()), specs, tuple(workers))


def _spec(
    sku: Sku,
    ready: ReadyStack,
    listing: _Listing,
    indices: dict[str, int],
    key: str,
    others: Sequence[str],
) -> SideSpec:
    """Returns how one stack reaches the device `key`.

    `indices` goes by the ids that all stacks share.
    """
    if key not in indices:
        missing = Fault(Code.DEVICE_MISSING, f"the driver does not list {key}")
        return SideSpec(ready, faults=(missing if indices else listing.fault or missing,))
    if listing.fault:
        return SideSpec(ready, faults=(listing.fault,))
    index = indices[key]
    return SideSpec(
        ready,
        device=listing.listed[index],
        index=index,
        device_id=next(key for key, at in listing.indices.items() if at == index),
        selector=sku.device,
        peer=next((indices[other] for other in others if other in indices), None),
        granted=listing.granted,
        listed=listing.listed,
        variables=listing.variables,
        faults=tuple(requirement_faults(sku, listing.listed[index])),
    )


@contextmanager
def _locked(
    device_id: str, workers: Sequence[StackWorker], progress: Progress
) -> Iterator[Fault | None]:
    """Gives a fault if the device does not come free."""

    def on_wait() -> None:
        stop_all(workers)  # Even an idle driver may disturb the other perfgate's measurements.
        holder = device_holder(device_id)
        progress.note(f"waiting for another perfgate to finish with device {device_id} ({holder})")

    message = f"another perfgate has held the device for {DEVICE_WAIT / 60:g} minutes"
    with device_locked(device_id, on_wait) as free:
        yield None if free else Fault(Code.DEVICE_BUSY, message)
