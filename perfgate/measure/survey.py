"""Gets stacks ready, finds a SKU's devices under each, and reserves them one after the other."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from perfgate.measure import devices
from perfgate.measure.pins import requirement_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.session import stop_all
from perfgate.measure.side import Side
from perfgate.measure.stacks import cache
from perfgate.measure.stacks.environment import ReadyStack, make_ready
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault, Trait
from perfgate.model.fingerprint import Device
from perfgate.model.plan import Sku, Stack
from perfgate.model.run import Target
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.store.locks import DEVICE_WAIT, device_locked


@dataclass(frozen=True)
class Station:
    """One device and a side for each stack. Without `device`, the sides' faults say why not."""

    target: Target
    sides: list[Side]
    listed: tuple[Device, ...] = ()  # the device as each side describes it
    devices: int = 1  # how many the SKU matched

    @property
    def device(self) -> Device | None:
        return self.listed[0] if self.listed else None


@contextmanager
def ready_stacks(stacks: Sequence[Stack], progress: Progress) -> Iterator[list[ReadyStack]]:
    """Each gets compile caches of its own, even where a stack is held against itself."""
    with ExitStack() as held:
        ready = []
        for stack in stacks:
            installed = held.enter_context(cache.use(stack, progress))
            try:
                scratch = tempfile.TemporaryDirectory(
                    prefix="perfgate-", ignore_cleanup_errors=True
                )
                ready.append(
                    make_ready(stack, installed, Path(held.enter_context(scratch)).resolve())
                )
            except OSError as error:
                raise InputError(
                    f"cannot write temporary files: {error.strerror}",
                    "Free some space there, or set TMPDIR to another folder.",
                    Place(error.filename or "TMPDIR"),
                ) from None
        yield ready


@contextmanager
def running(sides: list[Side], progress: Progress) -> Iterator[list[Side]]:
    """However the block ends, the sides' workers end with it."""
    try:
        yield sides
    finally:
        stop_all(sides)
        for fault in (fault for side in sides for fault in side.faults):
            if fault.code is Code.WORKER_UNKILLABLE:
                progress.note(f"{fault.message}: the node needs a reset")


def list_devices(sides: Sequence[Side]) -> list[list[Device]]:
    """What each side's driver lists. A side that fails lists nothing, and has a fault."""
    listed: dict[Side, list[Device]] = {side: [] for side in sides}
    for step in (Side.spawn, Side.devices):
        for side in sides:
            try:
                if not side.faults:
                    listed[side] = step(side) or []
            except WorkerFault as error:
                side.faults.append(error.fault)
    return list(listed.values())


def stations(
    sku: Sku, stacks: Sequence[ReadyStack], timeout: float, with_peers: bool, progress: Progress
) -> Generator[Station, None, None]:
    """Every device that matches the SKU under any of the stacks. Close it after use.

    `with_peers` reserves all of them while any is measured.
    """
    with running([Side(ready, timeout) for ready in stacks], progress) as scouts:
        listed = list_devices(scouts)
        found = [_find(sku, side, offered) for side, offered in zip(scouts, listed, strict=True)]
        for number, scout in enumerate(scouts):
            if (
                scout.ready.stack.fallback
                and scout.faults
                and scout.faults[0].code.has(Trait.ALLOWS_FALLBACK)
            ):
                stop_all([scout])
                scouts[number] = other = Side(
                    scout.ready.fallen_back(scout.faults[0].message), timeout
                )
                (listed[number],) = list_devices([other])
                found[number] = _find(sku, other, listed[number])
        if not all(found):
            stop_all(scouts)
            yield Station(Target(sku.name, host_name()), scouts)
            return
        own_ids = [{index: key for key, index in ids.items()} for ids in found]
        found = devices.with_common_ids(found)
        keys = sorted({key for ids in found for key in ids})
        for number, key in enumerate(keys):
            # The scouts' workers are running already, so they serve for the first device.
            sides = [Side(scout.ready, timeout) for scout in scouts] if number else scouts
            for side, ids, own, offered in zip(sides, found, own_ids, listed, strict=True):
                if key in ids:
                    side.index, side.device_id, side.selector = ids[key], own[ids[key]], sku.device
                    later = [ids[k] for k in (*keys[number + 1 :], *keys[:number]) if k in ids]
                    side.peer = later[0] if later else None
                    side.faults += requirement_faults(sku, offered[side.index])
                else:
                    side.faults.append(
                        Fault(Code.DEVICE_MISSING, f"the driver does not list {key}")
                    )
            target = Target(sku.name, host_name(), key)
            with running(sides, progress), ExitStack() as reserved:
                for one in keys if with_peers else [key]:
                    reserved.enter_context(_reserved(one, sides, progress))
                sound = (
                    [] if any(side.faults for side in sides) else zip(sides, listed, strict=True)
                )
                described = tuple(offered[side.index] for side, offered in sound)
                yield Station(target, sides, described, len(keys))


def _find(sku: Sku, side: Side, offered: list[Device]) -> dict[str, int]:
    if side.faults:
        return {}
    found = devices.find(sku.device, offered)
    if isinstance(found, Fault):
        side.faults.append(Fault(found.code, found.message, log=side.worker.output()))
        return {}
    return found


@contextmanager
def _reserved(device_id: str, sides: Sequence[Side], progress: Progress) -> Iterator[None]:
    def on_wait() -> None:
        stop_all(sides)  # even an idle driver may disturb the other's measurements
        progress.note(f"waiting for another perfgate to finish with device {device_id}")

    with device_locked(device_id, on_wait) as free:
        if not free:
            message = f"another perfgate has held the device for {DEVICE_WAIT / 60:g} minutes"
            sides[0].faults.append(Fault(Code.DEVICE_BUSY, message))
        try:
            yield
        finally:
            stop_all(sides)
