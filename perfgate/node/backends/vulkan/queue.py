"""A queue submits commands that were recorded beforehand, so that only the driver is timed."""

from collections.abc import Callable, Sequence
from ctypes import byref, c_uint64, c_void_p
from functools import partial
from typing import Any

from perfgate.node.backends.pointers import Owned
from perfgate.node.backends.vulkan import api
from perfgate.node.backends.vulkan.device import LogicalDevice

Record = Callable[[int | None], None]  # It records into the command buffer that it is given.
_WORK = api.PIPELINE_STAGE_COMPUTE_SHADER_BIT | api.PIPELINE_STAGE_TRANSFER_BIT
_FOREVER = c_uint64(2**64 - 1)


class Queue:
    """A VkQueue with its command pool, one fence, and a pair of timestamps."""

    def __init__(self, device: LogicalDevice, index: int) -> None:
        self._device, self._vk = device, device.vk
        vk, family = device.vk, device.card.family
        self.handle = c_void_p(api.made(vk.vkGetDeviceQueue, device.handle, family, index))
        self._pool = device.create("CommandPool", api.CommandPoolInfo(queueFamilyIndex=family))
        self._fence = device.create("Fence", api.FenceInfo())
        self.stamps: Owned | None = None
        if device.card.queues.timestampValidBits:
            pair = api.QueryPoolInfo(queryType=api.QUERY_TYPE_TIMESTAMP, queryCount=2)
            self.stamps = device.create("QueryPool", pair)
        self.fence = c_void_p(self._fence.handle)
        self.submit = partial(vk.unchecked("vkQueueSubmit"), self.handle, 1)
        on_fence = c_void_p(device.handle), 1, byref(self.fence)
        self._await_fence = partial(vk.unchecked("vkWaitForFences"), *on_fence, 1, _FOREVER)
        self._reset_fence = partial(vk.vkResetFences, *on_fence)
        self._await_idle = partial(vk.unchecked("vkQueueWaitIdle"), self.handle)
        self.is_fenced = False  # The last submission signals the fence.
        self.afterwards: list[Callable[[], object]] = []  # These run once the queue is empty.

    def recorded(self, record: Record, flags: int) -> tuple[Owned, Any]:
        """Returns a new command buffer, and the argument of `submit` for it."""
        vk, device = self._vk, self._device.handle
        info = api.CommandBufferInfo(commandPool=self._pool.handle, commandBufferCount=1)
        handle = api.made(vk.vkAllocateCommandBuffers, device, byref(info))
        commands = Owned(handle, partial(_free, vk, device, self._pool.handle), self._pool)
        vk.vkBeginCommandBuffer(handle, byref(api.BeginInfo(flags=flags)))
        record(handle)
        self._order(handle)
        vk.vkEndCommandBuffer(handle)
        buffers = api.array(c_void_p, [handle])
        return commands, byref(api.Submission(commandBufferCount=1, pCommandBuffers=buffers))

    def _order(self, commands: int | None) -> None:
        """Puts the commands so far before all later ones and the host's reads."""
        both = api.ACCESS_MEMORY_READ_BIT | api.ACCESS_MEMORY_WRITE_BIT
        barrier = byref(api.Barrier(srcAccessMask=api.ACCESS_MEMORY_WRITE_BIT, dstAccessMask=both))
        later = _WORK | api.PIPELINE_STAGE_HOST_BIT
        self._vk.vkCmdPipelineBarrier(commands, _WORK, later, 0, 1, barrier, 0, None, 0, None)

    def in_order(self, records: Sequence[Record], commands: int | None) -> None:
        for number, record in enumerate(records):
            if number:
                self._order(commands)
            record(commands)

    def stamped(self, record: Record, commands: int | None) -> None:
        assert self.stamps
        vk, pool = self._vk, self.stamps.handle
        vk.vkCmdResetQueryPool(commands, pool, 0, 2)
        vk.vkCmdWriteTimestamp(commands, api.PIPELINE_STAGE_TOP_OF_PIPE_BIT, pool, 0)
        record(commands)
        vk.vkCmdWriteTimestamp(commands, api.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, 1)

    def finish(self) -> None:
        if result := self._await_fence() if self.is_fenced else self._await_idle():
            raise api.failure("the wait for the queue", result)
        while self.afterwards:
            self.afterwards.pop(0)()

    def reset_fence(self) -> None:
        if self.is_fenced:
            self.is_fenced = False
            self._reset_fence()

    def finish_by_fence(self) -> None:
        self._vk.vkQueueSubmit(self.handle, 0, None, self.fence)
        self.is_fenced = True
        self.finish()
        self.reset_fence()

    def device_time(self) -> int:
        """Returns the nanoseconds between the two timestamps."""
        assert self.stamps
        card, ticks = self._device.card, (c_uint64 * 2)()
        flags = api.QUERY_RESULT_64_BIT | api.QUERY_RESULT_WAIT_BIT
        read = self._vk.vkGetQueryPoolResults
        read(self._device.handle, self.stamps.handle, 0, 2, 16, ticks, 8, flags)
        passed = (ticks[1] - ticks[0]) % 2**card.queues.timestampValidBits
        return int(passed * card.limits.timestampPeriod)


def _free(vk: api.Loader, device: int | None, pool: int | None, commands: int | None) -> None:
    vk.vkFreeCommandBuffers(device, pool, 1, byref(c_void_p(commands)))


class Command:
    """A recorded command. A call submits it and returns it, and it must outlive the `finish`.

    `before` and `after` are the host's own part, which is to copy to or from a staging buffer.
    """

    def __init__(
        self,
        queue: Queue,
        record: Record,
        *keep: object,
        before: Callable[[], object] | None = None,
        after: Callable[[], object] | None = None,
        is_timed: bool = False,
    ) -> None:
        self._queue, self.record, self._keep = queue, record, keep
        self._before, self._after, self.is_timed = before, after, is_timed
        self._fence = queue.fence if is_timed else None
        self._timed: Command | None = None
        flags = 0 if is_timed else api.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
        self._commands, self._submission = queue.recorded(record, flags)

    def __call__(self) -> "Command":
        queue = self._queue
        if self._before:
            self._before()
        if result := queue.submit(self._submission, self._fence):
            raise api.failure("vkQueueSubmit", result)
        queue.is_fenced = self.is_timed
        if self._after:
            queue.afterwards.append(self._after)
        return self

    def timed(self) -> "Command":
        """Returns its form with timestamps and the fence. After each call, reset the fence."""
        if self._timed is None:
            queue = self._queue
            record = partial(queue.stamped, self.record) if queue.stamps else self.record
            self._timed = Command(
                queue, record, self._keep, before=self._before, after=self._after, is_timed=True
            )
        return self._timed
