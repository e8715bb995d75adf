"""This backend drives Level Zero through its loader. It allocates, fills and copies."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import addressof, byref, c_uint8, c_uint32, c_void_p
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from perfgate.model.fingerprint import Device
from perfgate.node.backends import level_zero_api as api
from perfgate.node.backends.base import (
    Backend,
    Context,
    DriverError,
    DriverMissing,
    Handle,
    Options,
    Submit,
)
from perfgate.node.backends.level_zero_api import CONSTANTS, Described, Loader
from perfgate.node.backends.pointers import AddressedContext, Owned, as_array

CAVEAT = "the level_zero backend has met the real loader, but never a real driver"
_TYPES = {CONSTANTS["ZE_DEVICE_TYPE_GPU"]: "gpu", CONSTANTS["ZE_DEVICE_TYPE_CPU"]: "cpu"}
_VENDORS = {0x8086: "Intel", 0x1002: "AMD", 0x10DE: "NVIDIA"}
_EVERY_KIND = 2**32 - 1  # These flags ask for every kind of driver.
_ALIGNMENT = 64


@dataclass(frozen=True)
class _Card:
    driver: int
    handle: int
    device: Device


def _listed(ask: Callable[..., None], kind: Any = c_void_p) -> list[Any]:
    """Asks first for the number, then for the things."""
    number = c_uint32()
    ask(byref(number), None)
    things = (kind * number.value)(*(kind() for _ in range(number.value)))
    if number.value:
        ask(byref(number), things)
    return list(things[: number.value])


def _filled(ask: Callable[..., None], kind: type[Described]) -> Any:
    answer = kind()
    ask(byref(answer))
    return answer


def _made(create: Callable[..., None], *args: Any) -> int | None:
    handle = c_void_p()
    create(*args, byref(handle))
    return handle.value


class LevelZero(Backend):
    """The devices of every driver that the Level Zero loader finds."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._ze = ze = Loader()
        self._cards = []
        for driver in self._drivers():
            # One driver's failure, say that of a CPU's or an NPU's, must not hide the GPUs.
            with suppress(DriverError):
                for handle in _listed(partial(ze.zeDeviceGet, driver)):
                    with suppress(DriverError):
                        self._cards.append(_Card(driver, handle, self._describe(driver, handle)))

    def _drivers(self) -> list[int]:
        ze, wanted = self._ze, api.InitDesc(flags=_EVERY_KIND)
        with suppress(DriverError):  # Older loaders and drivers have only zeInit.
            if drivers := _listed(lambda *found: ze.zeInitDrivers(*found, byref(wanted))):
                return drivers
        try:
            ze.zeInit(0)
            return _listed(ze.zeDriverGet)
        except DriverError as error:
            raise DriverMissing(f"the Level Zero loader finds no driver ({error})") from None

    def _describe(self, driver: int, handle: int) -> Device:
        ze, pci = self._ze, None
        version = _filled(
            partial(ze.zeDriverGetProperties, driver), api.DriverProperties
        ).driverVersion
        own = _filled(partial(ze.zeDeviceGetProperties, handle), api.DeviceProperties)
        memories = _listed(partial(ze.zeDeviceGetMemoryProperties, handle), api.MemoryProperties)
        with suppress(DriverError):
            bus = _filled(partial(ze.zeDevicePciGetPropertiesExt, handle), api.PciProperties)
            pci = "{:04x}:{:02x}:{:02x}.{:x}".format(*bus.address)
        limits = {"max_mem_alloc_size": own.maxMemAllocSize}
        if total := sum(memory.totalSize for memory in memories):
            limits["global_mem_size"] = total
        kind = _TYPES.get(own.type, "accelerator")
        is_integrated = bool(own.flags & CONSTANTS["ZE_DEVICE_PROPERTY_FLAG_INTEGRATED"])
        return Device(
            name=own.name.decode(errors="replace").strip(),
            type=kind,
            vendor=_VENDORS.get(own.vendorId, hex(own.vendorId)),
            platform="Level Zero",
            driver=f"{version >> 24}.{version >> 16 & 255}.{version & 65535}",
            opencl_c=None,
            compute_units=own.numSlices * own.numSubslicesPerSlice * own.numEUsPerSubslice,
            limits=limits,
            uuid=bytes(own.uuid).hex(),
            pci=pci,
            api="level_zero",
            abilities=(),
            unified=kind == "cpu" or is_integrated,
            caveat=CAVEAT,
        )

    def devices(self) -> list[Device]:
        return [card.device for card in self._cards]

    def open(self, index: int, shared: bool = False) -> Context:
        ze, card, desc = self._ze, self._cards[index], byref(api.ContextDesc())
        if shared:
            handle = _made(ze.zeContextCreate, card.driver, desc)
        else:
            handle = _made(ze.zeContextCreateEx, card.driver, desc, 1, byref(c_void_p(card.handle)))
        context = Owned(handle, ze.zeContextDestroy)
        return LevelZeroContext(ze, context, self._cards, index, self.options.allocation)


class LevelZeroContext(AddressedContext):
    """A Level Zero context with one immediate command list."""

    def __init__(
        self, ze: Loader, context: Owned, cards: Sequence[_Card], index: int, allocation: str
    ) -> None:
        self._ze = ze
        self._context = context
        self._cards = cards
        self._card = card = cards[index]
        self._allocation = allocation

        groups = _listed(
            partial(ze.zeDeviceGetCommandQueueGroupProperties, card.handle), api.GroupProperties
        )
        compute = CONSTANTS["ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE"]
        queue = api.QueueDesc(
            ordinal=next((n for n, group in enumerate(groups) if group.flags & compute), 0),
            mode=CONSTANTS["ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS"],
        )
        handle = _made(ze.zeCommandListCreateImmediate, context.handle, card.handle, byref(queue))
        self._list = Owned(handle, ze.zeCommandListDestroy, context)

        # Waiting on a barrier's event works on every version of the API.
        visible = api.EventPoolDesc(flags=CONSTANTS["ZE_EVENT_POOL_FLAG_HOST_VISIBLE"], count=1)
        device = byref(c_void_p(card.handle))
        handle = _made(ze.zeEventPoolCreate, context.handle, byref(visible), 1, device)
        pool = Owned(handle, ze.zeEventPoolDestroy, context)
        scope = CONSTANTS["ZE_EVENT_SCOPE_FLAG_HOST"]
        handle = _made(
            ze.zeEventCreate, pool.handle, byref(api.EventDesc(signal=scope, wait=scope))
        )
        self.finish = partial(_finish, ze, self._list, Owned(handle, ze.zeEventDestroy, pool))

    def sibling(self, index: int) -> Context:
        return LevelZeroContext(self._ze, self._context, self._cards, index, self._allocation)

    def reaches(self, sibling: Context) -> bool:
        assert isinstance(sibling, LevelZeroContext)
        able, cards = c_uint8(), (self._card, sibling._card)
        self._ze.zeDeviceCanAccessPeer(cards[0].handle, cards[1].handle, byref(able))
        return bool(able.value) and not any(card.device.unified for card in cards)

    def allocate(self, size: int) -> Handle:
        buffer = self._allocate(self._allocation, size)
        # A bare allocation only reserves addresses, and so always looks clean.
        self._ze.zeContextMakeMemoryResident(
            self._context.handle, self._card.handle, buffer.handle, size
        )
        return buffer

    def _allocate(self, kind: str, size: int) -> Owned:
        ze, context, device = self._ze, self._context.handle, self._card.handle
        relaxed = api.RelaxedLimits(
            flags=CONSTANTS["ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE"]
        )
        large = size > self._card.device.limits["max_mem_alloc_size"]
        chain = addressof(relaxed) if large else None
        there, here = byref(api.DeviceAllocDesc(pNext=chain)), byref(api.HostAllocDesc(pNext=chain))
        if kind == "device":
            address = _made(ze.zeMemAllocDevice, context, there, size, _ALIGNMENT, device)
        elif kind == "shared":
            address = _made(ze.zeMemAllocShared, context, there, here, size, _ALIGNMENT, device)
        else:
            address = _made(ze.zeMemAllocHost, context, here, size, _ALIGNMENT)
        return Owned(address, partial(ze.zeMemFree, context), self._context)

    def release(self, buffer: Handle) -> None:
        buffer.free()

    def pinned(self, size: int) -> NDArray[Any]:
        return as_array(self._allocate("host", size), size)

    def _copy(self, to: int, source: int, size: int, *keep: object) -> Submit:
        append, queue = self._ze.zeCommandListAppendMemoryCopy, self._list
        return lambda: append(queue.handle, to, source, size, None, 0, None) or keep

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        append, queue, pattern = self._ze.zeCommandListAppendMemoryFill, self._list, c_uint8(byte)
        return lambda: append(queue.handle, buffer.handle, byref(pattern), 1, size, None, 0, None)


def _finish(ze: Loader, queue: Owned, event: Owned) -> None:
    ze.zeCommandListAppendBarrier(queue.handle, event.handle, 0, None)
    ze.zeEventHostSynchronize(event.handle, api.FOREVER)
    ze.zeEventHostReset(event.handle)
