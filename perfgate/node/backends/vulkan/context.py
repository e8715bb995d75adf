"""A context gives the benchmarks one queue of a logical device."""

import struct
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p, memmove
from functools import partial
from typing import Any, cast

from numpy.typing import NDArray

from perfgate.node.backends.base import Context, Handle, Submit
from perfgate.node.backends.pointers import Owned, as_array
from perfgate.node.backends.shaders import spirv_of
from perfgate.node.backends.vulkan import api
from perfgate.node.backends.vulkan.device import Buffer, LogicalDevice
from perfgate.node.backends.vulkan.program import Program
from perfgate.node.backends.vulkan.queue import Command, Queue
from perfgate.node.probes.libraries import library_at


class VulkanContext(Context):
    """A queue of a logical device. That spans one card, so it reaches no sibling."""

    math_tolerance = 5e-3  # Vulkan allows sin and cos an error of 2**-11, whatever their value.
    has_costly_events = True  # Resetting and writing timestamps are commands of their own.

    def __init__(self, device: LogicalDevice, allocation: str, queue: int, cards: Any) -> None:
        self._device, self._vk, self._allocation, self._cards = device, device.vk, allocation, cards
        self._queue = Queue(device, queue)
        self.finish = self._queue.finish

    def second_queue(self) -> Context:
        if self._device.queue_count == 1:
            return self
        return VulkanContext(self._device, self._allocation, 1, self._cards)

    def sibling(self, index: int) -> Context:
        device = LogicalDevice(self._vk, self._device.instance, self._cards[index])
        return VulkanContext(device, self._allocation, 0, self._cards)

    def wait(self, event: Handle) -> None:
        self._queue.finish_by_fence()

    def drain(self) -> None:
        self._vk.vkDeviceWaitIdle(self._device.handle)

    def allocate(self, size: int) -> Handle:
        return self._device.buffer(size, self._allocation)

    def release(self, buffer: Handle) -> None:
        buffer.buffer.free()
        buffer.memory.free()

    def memory_used(self) -> int | None:
        return self._device.memory_used()

    def pinned(self, size: int) -> NDArray[Any]:
        buffer = self._device.buffer(size, "host", mapped=True)
        return as_array(Owned(buffer.address, lambda address: None, buffer), size)

    def writer(self, buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit:
        address, size = array.ctypes.data, array.nbytes
        if pinned := self._device.mapped_at(address):
            return self._copy(buffer, offset, pinned, address - pinned.address, size)
        staging = self._device.buffer(size, "host", mapped=True)
        stage = partial(memmove, staging.address, address, size)
        return self._copy(buffer, offset, staging, 0, size, array, before=stage)

    def reader(self, array: NDArray[Any], buffer: Handle, offset: int = 0) -> Submit:
        address, size = array.ctypes.data, array.nbytes
        if pinned := self._device.mapped_at(address):
            return self._copy(pinned, address - pinned.address, buffer, offset, size)
        staging = self._device.buffer(size, "host", mapped=True)
        fetch = partial(memmove, address, staging.address, size)
        return self._copy(staging, 0, buffer, offset, size, array, after=fetch)

    def copier(self, destination: Handle, source: Handle, size: int) -> Submit:
        return self._copy(destination, 0, source, 0, size)

    def _copy(
        self, to: Buffer, at: int, source: Buffer, start: int, size: int, *keep: Any, **host: Any
    ) -> Submit:
        copy, region = self._vk.vkCmdCopyBuffer, api.BufferCopy(srcOffset=start, dstOffset=at)
        region.size = size

        def record(commands: int | None) -> None:
            copy(commands, source.handle, to.handle, 1, byref(region))

        return Command(self._queue, record, *keep, **host)

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        fill, (word,) = self._vk.vkCmdFillBuffer, struct.unpack("I", bytes([byte] * 4))
        return Command(self._queue, lambda to: fill(to, buffer.handle, 0, api.WHOLE_SIZE, word))

    def build(self, source: str, options: str) -> Handle:
        return self.builder(source, options)()

    def builder(self, source: str, options: str) -> Submit:
        return Program.builder(self._device, spirv_of(source, options))

    def binary(self, program: Handle) -> bytes:
        return bytes(program.spirv)

    def load(self, binary: bytes, options: str) -> Handle:
        return Program.builder(self._device, binary)()

    def launcher(
        self,
        program: Handle,
        kernel: str,
        args: Sequence[Any],
        grid: Sequence[int],
        group: Sequence[int] | None,
    ) -> Submit:
        return Command(self._queue, program.dispatch(kernel, args, grid, group))

    def with_event(self, submit: Submit) -> Submit:
        return submit.timed() if isinstance(submit, Command) else submit

    def event_times(self, event: Handle) -> tuple[None, int] | None:
        if not event.is_timed:
            return None
        self._queue.reset_fence()
        return (None, self._queue.device_time()) if self._queue.stamps else None

    def native(self) -> dict[str, Any]:
        device = self._device
        queue = self._queue.handle.value
        return {"device": device.card.handle, "context": device.handle, "queue": queue}

    def graph(self, commands: Sequence[Submit]) -> Submit:
        records = [cast(Command, command).record for command in commands]
        return Command(self._queue, partial(self._queue.in_order, records), commands)

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        handles = map(c_void_p, (self._device.handle, buffer.handle))
        ask = self._vk.unchecked("vkGetBufferMemoryRequirements")
        return partial(ask, *handles, byref(api.MemoryRequirements()))

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        fence = self._device.create("Fence", api.FenceInfo(flags=api.FENCE_CREATE_SIGNALED_BIT))
        ask = self._vk.unchecked("vkGetFenceStatus")
        query = partial(ask, *map(c_void_p, (self._device.handle, fence.handle)))
        query.fence = fence  # type: ignore[attr-defined]
        return query

    def allocate_as(self, kind: str, size: int) -> Handle:
        buffer, device = self._device.buffer(size, "host"), self._device.handle
        api.made(self._vk.vkMapMemory, device, buffer.memory.handle, 0, api.WHOLE_SIZE, 0)
        self._vk.vkUnmapMemory(device, buffer.memory.handle)
        return buffer

    def driver_address(self) -> int | None:
        address: int | None = self._vk.vkGetDeviceProcAddr(self._device.handle, b"vkCmdDispatch")
        return None if "VkLayer" in (library_at(address) or "") else address
