"""Drives Level Zero through its loader. It allocates, fills and copies."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from ctypes import addressof, byref, c_size_t, c_uint8, c_uint32, c_void_p
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
_PATHS = ("graphs", "queries", "mapped-memory", "exported-memory")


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
        properties = _filled(partial(ze.zeDeviceGetProperties, handle), api.DeviceProperties)
        memories = _listed(partial(ze.zeDeviceGetMemoryProperties, handle), api.MemoryProperties)
        with suppress(DriverError):
            bus = _filled(partial(ze.zeDevicePciGetPropertiesExt, handle), api.PciProperties)
            pci = "{:04x}:{:02x}:{:02x}.{:x}".format(*bus.address)
        limits = {"max_mem_alloc_size": properties.maxMemAllocSize}
        if total := sum(memory.totalSize for memory in memories):
            limits["global_mem_size"] = total
        kind = _TYPES.get(properties.type, "accelerator")
        is_integrated = bool(properties.flags & CONSTANTS["ZE_DEVICE_PROPERTY_FLAG_INTEGRATED"])
        return Device(
            name=properties.name.decode(errors="replace").strip(),
            type=kind,
            vendor=_VENDORS.get(properties.vendorId, hex(properties.vendorId)),
            platform="Level Zero",
            driver=f"{version >> 24}.{version >> 16 & 255}.{version & 65535}",
            opencl_c=None,
            compute_units=properties.numSlices
            * properties.numSubslicesPerSlice
            * properties.numEUsPerSubslice,
            limits=limits,
            uuid=bytes(properties.uuid).hex(),
            pci=pci,
            api="level_zero",
            abilities=(*_PATHS, "peers") if kind == "gpu" else _PATHS,
            unified=kind == "cpu" or is_integrated,
            caveat=CAVEAT,
            pci_id=f"{properties.vendorId:04x}:{properties.deviceId:04x}"
            if kind == "gpu"
            else None,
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
        return LevelZeroContext(ze, context, self._cards, index, self.options.allocation, shared)


class LevelZeroContext(AddressedContext):
    """A Level Zero context with immediate command lists: one for fills, and one for copies."""

    def __init__(
        self,
        ze: Loader,
        context: Owned,
        cards: Sequence[_Card],
        index: int,
        allocation: str,
        shared: bool,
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
        copy = CONSTANTS["ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY"]
        kinds = [group.flags & (compute | copy) for group in groups]
        computing = next((n for n, kind in enumerate(kinds) if kind & compute), 0)
        self._fills = self._copies = _Queue(ze, context, card, computing)
        if copy in kinds:  # Applications copy on the engine that does nothing else.
            self._copies = _Queue(ze, context, card, kinds.index(copy))
        self.finish = partial(_finish, {self._fills, self._copies})

        others = [other for other in cards if other is not card and other.driver == card.driver]
        gpus = [other for other in others if other.device.type == "gpu"]
        self._peers = [other for other in gpus if shared and self._reaches(other)]

    def sibling(self, index: int) -> Context:
        return LevelZeroContext(
            self._ze, self._context, self._cards, index, self._allocation, shared=True
        )

    def reaches(self, sibling: Context) -> bool:
        assert isinstance(sibling, LevelZeroContext)
        return self._reaches(sibling._card)

    def _reaches(self, other: _Card) -> bool:
        able, cards = c_uint8(), (self._card, other)
        self._ze.zeDeviceCanAccessPeer(cards[0].handle, cards[1].handle, byref(able))
        return bool(able.value) and not any(card.device.unified for card in cards)

    def allocate(self, size: int) -> Handle:
        buffer = self._allocate(self._allocation, size)
        # A bare allocation only reserves addresses, and so always looks clean. So does one that is
        # resident on its own card alone: the host mirror comes with the peers, as under SYCL.
        make_resident = partial(self._ze.zeContextMakeMemoryResident, self._context.handle)
        for card in (self._card, *self._peers):
            make_resident(card.handle, buffer.handle, size)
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
        append, queue = self._ze.zeCommandListAppendMemoryCopy, self._copies
        return lambda: queue.append(append, to, source, size) or keep

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        append, queue, pattern = self._ze.zeCommandListAppendMemoryFill, self._fills, c_uint8(byte)
        return lambda: queue.append(append, buffer.handle, byref(pattern), 1, size)

    def graph(self, commands: Sequence[Submit]) -> Submit:
        return self._copies.recorded(commands)

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        ask, answer = self._ze.zeMemGetAllocProperties, byref(api.AllocProperties())
        return partial(ask, self._context.handle, buffer.handle, answer, None)

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        event = _new_event(self._ze, self._context, self._card)
        self._ze.zeEventHostSignal(event.handle)
        query = self._ze.zeEventQueryStatus
        return lambda: query(event.handle)

    def allocate_as(self, kind: str, size: int) -> Handle:
        ze, context, card = self._ze, self._context.handle, self._card.handle
        if kind == "exported-memory":
            buffer = self._allocate("device", size)
            ze.zeContextMakeMemoryResident(context, card, buffer.handle, size)
            handle = (c_uint8 * CONSTANTS["ZE_MAX_IPC_HANDLE_SIZE"])()
            ze.zeMemGetIpcHandle(context, buffer.handle, handle)  # Freeing the buffer closes it.
            return buffer
        page = c_size_t()
        ze.zeVirtualMemQueryPageSize(context, card, size, byref(page))
        size += -size % page.value
        with ExitStack() as undo:
            memory = _made(
                ze.zePhysicalMemCreate, context, card, byref(api.PhysicalDesc(size=size))
            )
            undo.callback(ze.zePhysicalMemDestroy, context, memory)
            address = _made(ze.zeVirtualMemReserve, context, None, size)
            undo.callback(ze.zeVirtualMemFree, context, address, size)
            access = CONSTANTS["ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE"]
            ze.zeVirtualMemMap(context, address, size, memory, 0, access)
            undo.callback(ze.zeVirtualMemUnmap, context, address, size)
            steps = undo.pop_all()
        return Owned(address, lambda _: steps.close(), self._context)


def _new_event(ze: Loader, context: Owned, card: _Card) -> Owned:
    visible = api.EventPoolDesc(flags=CONSTANTS["ZE_EVENT_POOL_FLAG_HOST_VISIBLE"], count=1)
    device = byref(c_void_p(card.handle))
    handle = _made(ze.zeEventPoolCreate, context.handle, byref(visible), 1, device)
    pool = Owned(handle, ze.zeEventPoolDestroy, context)
    scope = CONSTANTS["ZE_EVENT_SCOPE_FLAG_HOST"]
    handle = _made(ze.zeEventCreate, pool.handle, byref(api.EventDesc(signal=scope, wait=scope)))
    return Owned(handle, ze.zeEventDestroy, pool)


class _Queue:
    """An immediate command list on one group of engines, and a queue for recorded lists."""

    def __init__(self, ze: Loader, context: Owned, card: _Card, group: int) -> None:
        self._ze, self._context, self._card = ze, context, card
        self._has_work = self._has_replay = False
        desc = api.QueueDesc(ordinal=group, mode=CONSTANTS["ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS"])
        self._desc = desc
        handle = _made(ze.zeCommandListCreateImmediate, context.handle, card.handle, byref(desc))
        self._list = Owned(handle, ze.zeCommandListDestroy, context)
        self._event = _new_event(ze, context, card)

    @cached_property
    def _replays(self) -> Owned:
        place = self._context.handle, self._card.handle
        handle = _made(self._ze.zeCommandQueueCreate, *place, byref(self._desc))
        return Owned(handle, self._ze.zeCommandQueueDestroy, self._context)

    def recorded(self, commands: Sequence[Submit]) -> Submit:
        """Has the commands append to a list of their own, and returns what executes that."""
        ze, desc = self._ze, api.ListDesc(commandQueueGroupOrdinal=self._desc.ordinal)
        handle = _made(ze.zeCommandListCreate, self._context.handle, self._card.handle, byref(desc))
        recording = Owned(handle, ze.zeCommandListDestroy, self._context, commands)
        immediate, self._list = self._list, recording
        try:
            for command in commands:
                command()
                ze.zeCommandListAppendBarrier(handle, None, 0, None)
        finally:
            self._list = immediate
        ze.zeCommandListClose(handle)
        queue, lists = self._replays.handle, byref(c_void_p(handle))

        def replay() -> Handle:
            self._has_replay = True
            ze.zeCommandQueueExecuteCommandLists(queue, 1, lists, None)
            return recording

        return replay

    def append(self, command: Callable[..., None], *args: Any) -> Handle:
        self._has_work = True
        command(self._list.handle, *args, None, 0, None)

    def finish(self) -> None:
        """Waits until the queued work is done.

        Waiting on a barrier's event works on every version of the API.
        """
        if self._has_work:
            self._ze.zeCommandListAppendBarrier(self._list.handle, self._event.handle, 0, None)
            self._ze.zeEventHostSynchronize(self._event.handle, api.FOREVER)
            self._ze.zeEventHostReset(self._event.handle)
            self._has_work = False
        if self._has_replay:
            self._ze.zeCommandQueueSynchronize(self._replays.handle, api.FOREVER)
            self._has_replay = False


def _finish(queues: Iterable[_Queue]) -> None:
    for queue in queues:
        queue.finish()


def with_addresses(devices: list[Device], runs_over: Callable[[Device], bool]) -> list[Device]:
    """Returns another backend's devices with their PCI addresses, which SYCL does not give.

    Level Zero does, where it lists the same GPUs as those that run over it.
    """
    ours = [n for n, device in enumerate(devices) if runs_over(device)]
    with suppress(DriverMissing):
        theirs = [d for d in LevelZero(Options()).devices() if d.type == "gpu"] if ours else []
        if [devices[n].name for n in ours] == [device.name for device in theirs]:
            for n, same in zip(ours, theirs, strict=True):
                devices[n] = replace(devices[n], pci=same.pci, uuid=same.uuid, unified=same.unified)
    return devices
