"""Drives SYCL through dpctl, with each kind of unified shared memory."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import dpctl
import dpctl.memory
import dpctl.program
import numpy as np
from numpy.typing import NDArray

from perfgate.model.fingerprint import Device
from perfgate.node.backends.base import (
    Backend,
    BuildError,
    Context,
    Handle,
    LocalMemory,
    Options,
    Submit,
    check_arguments,
)
from perfgate.node.backends.level_zero import with_addresses
from perfgate.node.sources import shipped_spirv

LIMITS = ("global_mem_size", "local_mem_size", "max_mem_alloc_size", "max_work_group_size")
_MEMORY = {
    "device": dpctl.memory.MemoryUSMDevice,
    "shared": dpctl.memory.MemoryUSMShared,
    "host": dpctl.memory.MemoryUSMHost,
}
# Aspects get OpenCL's names where it has them, so that one SKU serves both backends.
_ASPECTS = {"fp64": "cl_khr_fp64", "fp16": "cl_khr_fp16", "atomic64": "cl_khr_int64_base_atomics"}
_ASPECTS |= {f"usm_{kind}_allocations": f"usm_{kind}_allocations" for kind in _MEMORY}
# The bits are all that reach a kernel, and dpctl knows only these types.
_SCALARS = {1: ctypes.c_uint8, 2: ctypes.c_ushort, 4: ctypes.c_uint, 8: ctypes.c_ulonglong}


def _renamed(old: str) -> Any:
    """Looks a name up in `dpctl.program`, which is renaming programs to kernel bundles."""
    new = old.replace("program", "kernel_bundle").replace("Program", "KernelBundle")
    return getattr(dpctl.program, new, None) or getattr(dpctl.program, old)


class Sycl(Backend):
    """The devices that dpctl lists, with each GPU under only one of SYCL's own backends."""

    errors = (
        dpctl.memory.USMAllocationError,
        dpctl.SyclContextCreationError,
        dpctl.SyclQueueCreationError,
        dpctl.SyclKernelSubmitError,
        dpctl.SyclKernelInvalidRangeError,
        RuntimeError,  # A failed copy or fill raises this.
    )

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.runtime = {"dpctl": dpctl.__version__}
        listed = dpctl.get_devices()
        # A GPU is listed under both backends. SYCL itself prefers Level Zero.
        native = {d.name for d in listed if d.backend.name == "level_zero"}
        self._devices = [d for d in listed if d.backend.name != "opencl" or d.name not in native]
        self._described = with_addresses(
            [_describe(device, options.spirv) for device in self._devices],
            lambda device: device.api == "sycl over level_zero",
        )

    def devices(self) -> list[Device]:
        return self._described

    def open(self, index: int, shared: bool = False) -> Context:
        device = self._devices[index]
        # A queue made from a bare device would use the context of all devices.
        context = dpctl.SyclContext(device.sycl_platform.get_devices() if shared else [device])
        source = "source" in self._described[index].abilities
        return SyclContext(context, self._devices, index, self.options.allocation, source)


def _describe(device: Any, spirv: bool) -> Device:
    over = device.backend.name
    abilities = ["queries", "peers"] if device.is_gpu else ["queries"]
    if over in ("opencl", "level_zero"):
        abilities.append("kernels")
    if over == "opencl" and not spirv:
        abilities.append("source")
    if device.has_aspect_queue_profiling:
        abilities.append("event-times")
    return Device(
        name=device.name.strip(),
        type=device.device_type.name,
        vendor=device.vendor.strip(),
        platform=device.sycl_platform.name.strip(),
        driver=device.driver_version.strip(),
        opencl_c=None,
        compute_units=device.max_compute_units,
        extensions=tuple(
            sorted(name for key, name in _ASPECTS.items() if getattr(device, f"has_aspect_{key}"))
        ),
        limits={name: int(getattr(device, name)) for name in LIMITS},
        api=f"sycl over {over}",
        abilities=tuple(abilities),
        unified=device.is_cpu or None,
        caveat=None if over == "opencl" else f"sycl over {over} has never met a real driver",
    )


@dataclass
class _Buffer:
    """dpctl frees memory with its last reference, which `release` drops."""

    memory: Any

    def at(self, offset: int) -> Any:
        if not offset:
            return self.memory
        rest = {"offset": offset, "shape": (self.memory.nbytes - offset,)}
        view = self.memory.__sycl_usm_array_interface__ | rest
        return dpctl.memory.as_usm_memory(
            SimpleNamespace(__sycl_usm_array_interface__=view, whole=self.memory)
        )


def _as_argument(arg: Any) -> Any:
    if isinstance(arg, LocalMemory):
        return dpctl.LocalAccessor("u1", (arg.size,))
    if isinstance(arg, _Buffer):
        return arg.memory
    return _SCALARS[arg.itemsize].from_buffer_copy(arg.tobytes())


class SyclContext(Context):
    """A SYCL context with one in-order queue."""

    def __init__(
        self, context: Any, devices: Sequence[Any], index: int, allocation: str, source: bool
    ) -> None:
        self._context = context
        self._devices = devices
        self._device = device = devices[index]
        self._allocation = allocation
        self._compiles_source = source
        self._reached: set[Any] = set()
        self._profiled = device.has_aspect_queue_profiling
        properties = ("in_order", "enable_profiling") if self._profiled else ("in_order",)
        self._queue = dpctl.SyclQueue(context, device, property=properties)
        self.finish = self._queue.wait

    def sibling(self, index: int) -> Context:
        return SyclContext(
            self._context, self._devices, index, self._allocation, self._compiles_source
        )

    def second_queue(self) -> Context:
        return self.sibling(self._devices.index(self._device))

    def wait(self, event: Handle) -> None:
        event.wait()

    def reaches(self, sibling: Context) -> bool:
        assert isinstance(sibling, SyclContext)
        # dpctl raises for backends that have no peer access.
        with suppress(ValueError, AttributeError):
            peer = sibling._device
            if peer not in self._reached and self._device.can_access_peer(peer):
                self._device.enable_peer_access(peer)
                self._reached.add(peer)
        return sibling._device in self._reached

    def allocate(self, size: int) -> Handle:
        return _Buffer(_MEMORY[self._allocation](size, queue=self._queue))

    def release(self, buffer: Handle) -> None:
        buffer.memory = None

    def pinned(self, size: int) -> NDArray[Any]:
        return np.frombuffer(_MEMORY["host"](size, queue=self._queue), np.uint8)

    def writer(self, buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit:
        return partial(self._queue.memcpy_async, buffer.at(offset), array, array.nbytes)

    def reader(self, array: NDArray[Any], buffer: Handle, offset: int = 0) -> Submit:
        return partial(self._queue.memcpy_async, array, buffer.at(offset), array.nbytes)

    def copier(self, destination: Handle, source: Handle, size: int) -> Submit:
        return partial(self._queue.memcpy_async, destination.memory, source.memory, size)

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        return partial(buffer.memory.memset, byte)

    def build(self, source: str, options: str) -> Handle:
        try:
            if self._compiles_source:
                return _renamed("create_program_from_source")(self._queue, source, options)
            if module := shipped_spirv(source, options):
                return _renamed("create_program_from_spirv")(self._queue, module, "")
        except _renamed("SyclProgramCompilationError"):
            message = "the kernel does not build; dpctl keeps no log, but `backend: opencl` does"
            raise BuildError(message) from None
        raise BuildError("no SPIR-V is shipped for a SKU's own `variants` or `options`")

    def kernel_facts(self, program: Handle, kernel: str) -> dict[str, int]:
        function = program.get_sycl_kernel(kernel)
        return {
            "private_memory": int(function.private_mem_size),
            "work_group_size": int(function.work_group_size),
        }

    def native(self) -> dict[str, Any]:
        return {"device": self._device, "context": self._context, "queue": self._queue}

    def launcher(
        self,
        program: Handle,
        kernel: str,
        args: Sequence[Any],
        grid: Sequence[int],
        group: Sequence[int] | None,
    ) -> Submit:
        if not program.has_sycl_kernel(kernel):
            raise BuildError(f"the source has no kernel '{kernel}'")
        function = program.get_sycl_kernel(kernel)
        check_arguments(kernel, function.num_args, args)
        bound = [_as_argument(arg) for arg in args]
        # SYCL's last dimension is OpenCL's first.
        local = list(reversed(group)) if group else None
        return partial(self._queue.submit_async, function, bound, list(reversed(grid)), local)

    def event_times(self, event: Handle) -> tuple[int, int] | None:
        if not self._profiled:
            return None
        queued, start = event.profiling_info_submit, event.profiling_info_start
        end = event.profiling_info_end
        return (start - queued, end - start) if 0 < queued <= start <= end else None

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        return partial(buffer.memory.get_usm_type)

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        event = self.writer(buffer, zeros := np.zeros(4, np.uint8))()
        event.wait()
        del zeros  # The copy has read it only by now.
        return partial(getattr, event, "execution_status")
