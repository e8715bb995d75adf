"""Drives CUDA's driver API through NVIDIA's own bindings."""

import ctypes
import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from time import perf_counter_ns
from typing import Any

import numpy as np
from cuda import bindings
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from perfgate.model.fingerprint import Device
from perfgate.node.backends import nvrtc
from perfgate.node.backends.base import (
    Backend,
    BuildError,
    Context,
    DriverError,
    DriverMissing,
    Handle,
    LocalMemory,
    Options,
    Submit,
    Unsupported,
    check_arguments,
)
from perfgate.node.backends.pointers import AddressedContext, Owned, as_array
from perfgate.node.probes.libraries import mappings

CAVEAT = "the cuda backend has met the real bindings and NVRTC, but never a real driver"
_BLOCK = 256  # A block has this many threads if the benchmark gives no local size.
_MOST_ARGUMENTS = 256
# What CUDA calls local is private to a thread.
_KERNEL_FACTS = {
    "private_memory": "LOCAL_SIZE_BYTES",
    "local_memory": "SHARED_SIZE_BYTES",
    "work_group_size": "MAX_THREADS_PER_BLOCK",
}
# A device has each of these paths only if this attribute says so.
_ATTRIBUTES = {
    "host-registration": "HOST_REGISTER_SUPPORTED",
    "mapped-memory": "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
    "exported-memory": "IPC_EVENT_SUPPORTED",
    "managed-memory": "MANAGED_MEMORY",
    "pooled-memory": "MEMORY_POOLS_SUPPORTED",
}


def _call(function: Callable[..., Any], *args: Any) -> Any:
    try:
        status, *values = function(*args)
    except RuntimeError as error:  # The bindings have not found the function in the driver.
        newer = f"cuda-bindings {bindings.__version__} is newer than the driver"
        raise Unsupported(f"{newer} ({error}); {nvrtc.PIN_CUDA_12}") from None
    if status:
        raise DriverError(f"{function.__name__} failed: {getattr(status, 'name', status)}")
    return values[0] if len(values) == 1 else values


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call_directly(name: str, answer: Any, *args: Any) -> Any:
    """Calls an older version of a function than the bindings do, and returns its first argument."""
    if status := getattr(_library(), name)(ctypes.byref(answer), *args):
        raise DriverError(f"{name} failed: {cu.CUresult(status).name}")
    return answer.value


@cache
def _cuda_version() -> int:
    """Returns the newest CUDA that the driver serves, such as 12040 for 12.4."""
    return int(_call(cu.cuDriverGetVersion))


def _attribute(device: Any, name: str) -> int:
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_call(cu.cuDeviceGetAttribute, attribute, device))


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")


class _Current:
    """CUDA's calls act on the thread's current context."""

    context: Any = None

    @classmethod
    def call(cls, context: Any, function: Callable[..., Any], *args: Any) -> Any:
        if cls.context is not context:
            _call(cu.cuCtxSetCurrent, context)
            cls.context = context
        return _call(function, *args)


class Cuda(Backend):
    """The GPUs that NVIDIA's driver lists."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.runtime = {"cuda-bindings": bindings.__version__, "nvrtc": nvrtc.load()}
        try:
            _library()["cuInit"]  # A library without it is no driver, however old.
            _call(cu.cuInit, 0)
        except (OSError, AttributeError, DriverError) as error:
            raise DriverMissing(f"NVIDIA's driver does not start: {error}") from None
        self._devices = [_call(cu.cuDeviceGet, n) for n in range(_call(cu.cuDeviceGetCount))]
        self._has_opened = False

    def devices(self) -> list[Device]:
        return [_describe(device) for device in self._devices]

    def open(self, index: int, shared: bool = False) -> Context:
        """Opens a context on the device.

        The first is the device's primary context, which torch and CuPy use as well.

        No CUDA context spans devices. A shared one has the next device as its peer.
        """
        opener = _new_context if self._has_opened else _primary_context
        self._has_opened = True
        context = CudaContext(self._devices, index, self.options.allocation, opener)
        if shared and len(self._devices) > 1:
            context.sibling((index + 1) % len(self._devices))
        return context

    def open_all(self, indices: Sequence[int]) -> list[Context]:
        allocation = self.options.allocation
        return [CudaContext(self._devices, n, allocation, _primary_context) for n in indices]


def _driver_version() -> str:
    """Returns the driver's release, or else its version of CUDA.

    The release, such as 550.54.14, is only in the library's name.
    """
    names = (re.search(r"/libcuda\.so\.(\d+\.[\d.]+)$", path) for _, path in mappings())
    api = _cuda_version()
    return next((name[1] for name in names if name), f"CUDA {api // 1000}.{api % 1000 // 10}")


def _describe(device: Any) -> Device:
    attribute = partial(_attribute, device)
    place = (attribute(f"PCI_{part}_ID") for part in ("DOMAIN", "BUS", "DEVICE"))
    # Every CUDA device has doubles. With OpenCL's name for that, one SKU serves both backends.
    extensions = ["cl_khr_fp64"]
    if attribute("MANAGED_MEMORY"):
        extensions.append("managed_memory")
    return Device(
        name=_text(_call(cu.cuDeviceGetName, 256, device)),
        type="gpu",
        vendor="NVIDIA",
        platform="CUDA",
        driver=_driver_version(),
        opencl_c=None,
        compute_units=attribute("MULTIPROCESSOR_COUNT"),
        extensions=tuple(extensions),
        limits={
            "global_mem_size": int(_call(cu.cuDeviceTotalMem, device)),
            "local_mem_size": attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            "max_work_group_size": attribute("MAX_THREADS_PER_BLOCK"),
        },
        uuid=bytes(_call(cu.cuDeviceGetUuid, device).bytes).hex(),
        pci="{:04x}:{:02x}:{:02x}.0".format(*place),
        api="cuda",
        abilities=("kernels", "source", "binaries", "peers", "graphs", "queries", *_ATTRIBUTES),
        unified=bool(attribute("INTEGRATED")),
        caveat=CAVEAT,
        exclusive=attribute("COMPUTE_MODE") == cu.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )


def _end(function: Callable[..., Any], handle: Any) -> None:
    _Current.context = None
    _call(function, handle)


def _primary_context(device: Any) -> Owned:
    handle = _call(cu.cuDevicePrimaryCtxRetain, device)
    return Owned(handle, lambda _: _end(cu.cuDevicePrimaryCtxRelease, device))


def _new_context(device: Any) -> Owned:
    _Current.context = None  # Making a context changes the current one.
    if int(bindings.__version__.partition(".")[0]) < 13:
        handle = _call(cu.cuCtxCreate, 0, device)
    elif _cuda_version() >= 13000:
        handle = _call(cu.cuCtxCreate, None, 0, device)
    else:
        # Bindings 13 know only cuCtxCreate_v4, which driver 550 lacks.
        handle = cu.CUcontext(_call_directly("cuCtxCreate_v2", ctypes.c_void_p(), 0, int(device)))
    return Owned(handle, partial(_end, cu.cuCtxDestroy))


def _elapsed_milliseconds(start: Any, end: Any) -> float:
    if _cuda_version() >= 12080:
        return float(_call(cu.cuEventElapsedTime, start, end))
    # Bindings 13 know only the second version, which came with CUDA 12.8.
    events = (ctypes.c_void_p(int(event)) for event in (start, end))
    return float(_call_directly("cuEventElapsedTime", ctypes.c_float(), *events))


@dataclass(frozen=True)
class _Stamps:
    """Two events around a command, and the nanoseconds that the host took to submit it."""

    start: Any
    end: Any
    submitting: int
    keep: object


@dataclass(frozen=True)
class _Program:
    image: bytes
    module: Owned


class CudaContext(AddressedContext):
    """A CUDA context with one stream."""

    def __init__(
        self, devices: Sequence[Any], index: int, allocation: str, opener: Callable[[Any], Owned]
    ) -> None:
        self._devices = devices
        self._device = devices[index]
        self._allocation = allocation
        self._siblings: dict[int, CudaContext] = {}
        self._reached: dict[int, bool] = {}  # The keys are the addresses of other contexts.
        self._context = opener(self._device)
        self._call = partial(_Current.call, self._context.handle)
        self._events = [self._call(cu.cuEventCreate, 0) for _ in ("start", "end")]
        self._open_stream()

    def _open_stream(self) -> None:
        self._stream = self._call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.finish = partial(self._call, cu.cuStreamSynchronize, self._stream)

    def drain(self) -> None:
        _Current.context = None  # The user's code may have made another context current.
        self._call(cu.cuCtxSynchronize)

    def second_queue(self) -> Context:
        other = copy(self)
        other._open_stream()
        return other

    def sibling(self, index: int) -> Context:
        if index not in self._siblings:
            other = CudaContext(self._devices, index, self._allocation, _new_context)
            self._siblings[index] = other
            self.reaches(other)
            other.reaches(self)
        return self._siblings[index]

    def reaches(self, sibling: Context) -> bool:
        """Enables the access, which has one direction, when it is first asked for."""
        assert isinstance(sibling, CudaContext)
        peer = sibling._context.handle
        if int(peer) not in self._reached:
            self._reached[int(peer)] = False
            with suppress(DriverError):
                if _call(cu.cuDeviceCanAccessPeer, self._device, sibling._device):
                    self._call(cu.cuCtxEnablePeerAccess, peer, 0)
                    self._reached[int(peer)] = True
        return self._reached[int(peer)]

    def memory_used(self) -> int | None:
        free, total = self._call(cu.cuMemGetInfo)
        return int(total - free)

    def allocate(self, size: int) -> Handle:
        return self._allocate(self._allocation, size)

    def _allocate(self, kind: str, size: int) -> Owned:
        if kind == "device":
            address = self._call(cu.cuMemAlloc, size)
        elif kind == "shared":
            everywhere = cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL
            address = self._call(cu.cuMemAllocManaged, size, everywhere)
        else:
            address = self._call(cu.cuMemAllocHost, size)
        free = cu.cuMemFreeHost if kind == "host" else cu.cuMemFree
        return Owned(int(address), partial(self._call, free), self._context)

    def release(self, buffer: Handle) -> None:
        buffer.free()

    def pinned(self, size: int) -> NDArray[Any]:
        return as_array(self._allocate("host", size), size)

    def _submit(self, keep: object, function: Callable[..., Any], *args: Any) -> Submit:
        """Returns a function that makes this call. `keep` holds what the arguments point to."""
        call = partial(self._call, function, *args)
        return lambda: call() or keep

    def _copy(self, to: int, source: int, size: int, *keep: object) -> Submit:
        # With unified addresses the driver knows each side's kind of memory.
        ends = cu.CUdeviceptr(to), cu.CUdeviceptr(source)
        return self._submit(keep, cu.cuMemcpyAsync, *ends, size, self._stream)

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        return self._submit(buffer, cu.cuMemsetD8Async, buffer.handle, byte, size, self._stream)

    def with_event(self, submit: Submit) -> Submit:
        (start, end), stream = self._events, self._stream
        record = partial(self._call, cu.cuEventRecord)

        def stamped() -> _Stamps:
            record(start, stream)
            began = perf_counter_ns()
            keep = submit()
            submitting = perf_counter_ns() - began
            record(end, stream)
            return _Stamps(start, end, submitting, keep)

        return stamped

    def event_times(self, event: Handle) -> tuple[int | None, int] | None:
        """Returns no queue wait, and the device's time in nanoseconds.

        An idle stream stamps the start at once, so the submission lies between the events.
        """
        milliseconds = _elapsed_milliseconds(event.start, event.end)
        return None, max(round(milliseconds * 1e6) - event.submitting, 1)

    def build(self, source: str, options: str) -> Handle:
        return self.builder(source, options)()

    def builder(self, source: str, options: str) -> Callable[[], Handle]:
        major, minor = (
            _attribute(self._device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        ptx = nvrtc.compiled(source, options, 10 * major + minor)
        return partial(self.load, nvrtc.for_driver(ptx, _cuda_version()), options)

    def binary(self, program: Handle) -> bytes:
        return bytes(program.image)

    def load(self, binary: bytes, options: str) -> Handle:
        try:
            module = self._call(cu.cuModuleLoadData, binary)
        except DriverError as error:
            raise BuildError("the driver does not compile the kernel's PTX", str(error)) from None
        unload = partial(self._call, cu.cuModuleUnload)
        return _Program(binary, Owned(module, unload, self._context))

    def kernel_facts(self, program: Handle, kernel: str) -> dict[str, int]:
        function = self._call(cu.cuModuleGetFunction, program.module.handle, kernel.encode())
        facts = {}
        for name, attribute in _KERNEL_FACTS.items():
            with suppress(DriverError, Unsupported):
                query = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
                facts[name] = int(self._call(cu.cuFuncGetAttribute, query, function))
        return facts

    def native(self) -> dict[str, Any]:
        self.drain()  # That makes the context current.
        return {"device": self._device, "context": self._context.handle, "queue": self._stream}

    def launcher(
        self,
        program: Handle,
        kernel: str,
        args: Sequence[Any],
        grid: Sequence[int],
        group: Sequence[int] | None,
    ) -> Submit:
        try:
            function = self._call(cu.cuModuleGetFunction, program.module.handle, kernel.encode())
        except DriverError as error:
            raise BuildError(f"the source has no kernel '{kernel}'", str(error)) from None
        if any(isinstance(arg, LocalMemory) for arg in args):
            raise Unsupported("CUDA takes no local memory as an argument; declare it in the kernel")
        values = [np.array(np.uint64(a.handle) if isinstance(a, Owned) else a) for a in args]
        _check_sizes(function, kernel, values)
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        threads = [*(group or [math.gcd(grid[0], _BLOCK)]), 1, 1][:3]
        blocks = [items // each for items, each in zip([*grid, 1, 1][:3], threads, strict=True)]
        return self._submit(
            (program, args, values, pointers),
            cu.cuLaunchKernel,
            function,
            *blocks,
            *threads,
            0,
            self._stream,
            pointers.ctypes.data if args else 0,
            0,
        )

    def graph(self, commands: Sequence[Submit]) -> Submit:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call(cu.cuStreamBeginCapture, self._stream, mode)
        try:
            for command in commands:
                command()
        finally:
            captured = self._call(cu.cuStreamEndCapture, self._stream)
        runnable = self._call(cu.cuGraphInstantiate, captured, 0)
        self._call(cu.cuGraphDestroy, captured)
        owner = Owned(runnable, partial(self._call, cu.cuGraphExecDestroy), self._context, commands)
        return self._submit(owner, cu.cuGraphLaunch, runnable, self._stream)

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        """Asks in both ways, as MPI does of each message, about the buffer and the host's memory.

        The bindings would take far longer than the driver does, so ctypes makes the calls.
        """
        kind = int(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        answer = ctypes.c_uint()
        self._call(cu.cuPointerGetAttribute, cu.CUpointer_attribute(kind), buffer.handle)
        place, kinds = ctypes.byref(answer), (ctypes.c_int * 1)(kind)
        places = (ctypes.c_void_p * 1)(ctypes.addressof(answer))
        device, host = ctypes.c_uint64(buffer.handle), ctypes.c_uint64(ctypes.addressof(answer))
        single, several = _library().cuPointerGetAttribute, _library().cuPointerGetAttributes

        def query() -> None:
            single(place, kind, host)  # This one fails, which tells that it is the host's.
            status = single(place, kind, device) or several(1, kinds, places, device)
            if status := status or several(1, kinds, places, host):
                raise DriverError(f"a pointer's query failed: {cu.CUresult(status).name}")

        return query

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        self._call(cu.cuEventRecord, self._events[0], self._stream)
        self.finish()
        event, stream = (ctypes.c_void_p(int(it)) for it in (self._events[0], self._stream))
        of_event, of_stream = _library().cuEventQuery, _library().cuStreamQuery

        def query() -> None:
            if status := of_event(event) or of_stream(stream):
                raise DriverError(f"a query of finished work gave {cu.CUresult(status).name}")

        return query

    def _require(self, ability: str) -> None:
        if not _attribute(self._device, _ATTRIBUTES[ability]):
            raise Unsupported(f"CU_DEVICE_ATTRIBUTE_{_ATTRIBUTES[ability]} is 0")

    def register(self, array: NDArray[Any]) -> Handle:
        self._require("host-registration")
        flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
        self._call(cu.cuMemHostRegister, array.ctypes.data, array.nbytes, flags)
        unregister = partial(self._call, cu.cuMemHostUnregister)
        return Owned(array.ctypes.data, unregister, self._context, array)

    def allocate_as(self, kind: str, size: int) -> Handle:
        self._require(kind)
        if kind == "mapped-memory":
            return self._mapped(size, exported=False)
        if kind == "managed-memory":
            is_larger = size > _call(cu.cuDeviceTotalMem, self._device)
            if is_larger and not _attribute(self._device, "CONCURRENT_MANAGED_ACCESS"):
                raise Unsupported("CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS is 0")
            return self._allocate("shared", size)
        if kind == "pooled-memory":
            address = int(self._call(cu.cuMemAllocAsync, size, self._stream))
            call, stream = self._call, self._stream
            return Owned(address, lambda at: call(cu.cuMemFreeAsync, at, stream), self._context)
        # There are two ways to export, and NCCL uses both.
        if _attribute(self._device, "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"):
            self._mapped(size, exported=True).free()
        buffer = self._allocate("device", size)
        self._call(cu.cuIpcGetMemHandle, buffer.handle)
        return buffer

    def _mapped(self, size: int, exported: bool) -> Owned:
        """Maps new memory into reserved addresses, as PyTorch's expandable segments do."""
        call, wanted, access = self._call, cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
        wanted.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (wanted.location, access.location):
            location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = int(self._device)
        as_file = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        if exported:
            wanted.requestedHandleTypes = as_file
        least = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        size += -size % call(cu.cuMemGetAllocationGranularity, wanted, least)
        with ExitStack() as undo:
            memory = call(cu.cuMemCreate, size, wanted, 0)
            undo.callback(call, cu.cuMemRelease, memory)
            address = int(call(cu.cuMemAddressReserve, size, 0, 0, 0))
            undo.callback(call, cu.cuMemAddressFree, address, size)
            call(cu.cuMemMap, address, size, 0, memory, 0)
            undo.callback(call, cu.cuMemUnmap, address, size)
            call(cu.cuMemSetAccess, address, size, [access], 1)
            if exported:
                os.close(int(call(cu.cuMemExportToShareableHandle, memory, as_file, 0)))
            steps = undo.pop_all()
        return Owned(address, lambda _: steps.close(), self._context)


def _check_sizes(function: Any, kernel: str, values: Sequence[NDArray[Any]]) -> None:
    """Refuses arguments that do not fit the kernel's.

    A launch reads as many arguments as the kernel takes, whatever it is given.
    """
    sizes = []
    try:
        for index in range(_MOST_ARGUMENTS):
            status, _, size = cu.cuFuncGetParamInfo(function, index)
            if status:
                break
            sizes.append(size)
    except RuntimeError:  # The driver is older than CUDA 12.4.
        return
    check_arguments(kernel, len(sizes), values)
    for number, (size, value) in enumerate(zip(sizes, values, strict=True), start=1):
        if size != value.nbytes:
            raise BuildError(f"argument {number} is not of the type that '{kernel}' takes")
