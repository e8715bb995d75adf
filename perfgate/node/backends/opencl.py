"""Drives OpenCL through pyopencl."""

import ctypes
import os
import re
import struct
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from perfgate.model.fingerprint import ABILITIES, Device
from perfgate.node.backends import command_buffers
from perfgate.node.backends.base import (
    Backend,
    BuildError,
    Context,
    Handle,
    LocalMemory,
    Options,
    Submit,
    Unsupported,
    check_arguments,
)
from perfgate.node.probes import kfd

LIMITS = (
    "global_mem_size",
    "local_mem_size",
    "max_compute_units",
    "max_constant_buffer_size",
    "max_mem_alloc_size",
    "max_parameter_size",
    "max_work_group_size",
)
_TYPES = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
_TYPES |= {"accelerator": cl.device_type.ACCELERATOR}
_UUID_KHR, _PCI_BUS_INFO_KHR = 0x106A, 0x410F
_AMD_QUERY = "cl_amd_device_attribute_query"
_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
_KERNEL_FACTS: dict[str, Any] = {
    "private_memory": cl.kernel_work_group_info.PRIVATE_MEM_SIZE,
    "local_memory": cl.kernel_work_group_info.LOCAL_MEM_SIZE,
    "work_group_size": cl.kernel_work_group_info.WORK_GROUP_SIZE,
}
_FLAGS = {
    "device": cl.mem_flags.READ_WRITE,
    "host": cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR,
}


class OpenCL(Backend):
    """The devices of every platform that pyopencl's ICD loader finds."""

    errors = (cl.Error,)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.allocation not in _FLAGS:
            raise Unsupported(f"the opencl backend has no {options.allocation} memory")
        warnings.simplefilter("ignore", cl.CompilerWarning)
        self.runtime = {"pyopencl": cl.VERSION_TEXT}
        self._devices: list[cl.Device] = []
        # The loader raises when it has no platform, and a platform when it has no device.
        with suppress(cl.Error):
            for platform in cl.get_platforms():
                with suppress(cl.Error):
                    self._devices += platform.get_devices()

    def devices(self) -> list[Device]:
        listed = [_describe(device) for device in self._devices]
        of_rocm = [
            n for n, found in enumerate(listed) if found.pci and _AMD_QUERY in found.extensions
        ]
        addresses = kfd.with_domains([str(listed[n].pci) for n in of_rocm], os.environ)
        for number, address in zip(of_rocm, addresses, strict=True):
            listed[number] = replace(listed[number], pci=address)
        return listed

    def open(self, index: int, shared: bool = False) -> Context:
        device = self._devices[index]
        members = [other for other in self._devices if other.platform == device.platform]
        context = cl.Context(members if shared else [device])
        return OpenCLContext(context, self._devices, index, _FLAGS[self.options.allocation])


def _describe(device: Any) -> Device:
    extensions = set(device.extensions.split())
    stated = re.search(r"(\d+)\.(\d+)", device.opencl_c_version)
    versions = [(int(stated[1]), int(stated[2]))] if stated else []
    # From OpenCL 3.0 on, the version string may say 1.2 and the list tell the rest.
    with suppress(cl.Error, AttributeError):
        versions += [
            (v.version >> 22, v.version >> 12 & 1023) for v in device.opencl_c_all_versions
        ]
        extensions |= {feature.name for feature in device.opencl_c_features}
    return Device(
        name=device.name.strip(),
        type=next((name for name, bit in _TYPES.items() if device.type & bit), "custom"),
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        driver=device.driver_version.strip(),
        opencl_c="{}.{}".format(*max(versions, default=(1, 0))),
        compute_units=device.max_compute_units,
        extensions=tuple(sorted(extensions)),
        limits={name: int(getattr(device, name)) for name in LIMITS},
        uuid=_uuid(device, extensions),
        pci=_pci_address(device, extensions),
        abilities=(*ABILITIES, "graphs", "queries", "host-registration", "mapped-memory"),
        unified=_is_unified(device),
    )


def _is_unified(device: Any) -> bool | None:
    try:
        return bool(device.host_unified_memory)
    except (cl.Error, AttributeError):  # The query is deprecated since OpenCL 2.0.
        return None


def _sixteen_bytes(device: Any, query: int) -> bytes | None:
    """Asks pyopencl's own loader what pyopencl has no attribute for."""
    get_info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    pointer = ctypes.c_void_p
    get_info.argtypes = [pointer, ctypes.c_uint32, ctypes.c_size_t, pointer, pointer]
    answer = ctypes.create_string_buffer(16)
    return None if get_info(device.int_ptr, query, 16, answer, None) else answer.raw


def _uuid(device: Any, extensions: set[str]) -> str | None:
    if "cl_khr_device_uuid" in extensions and (uuid := _sixteen_bytes(device, _UUID_KHR)):
        return uuid.hex()
    return None


def _pci_address(device: Any, extensions: set[str]) -> str | None:
    address = "{:04x}:{:02x}:{:02x}.{:x}".format
    if "cl_khr_pci_bus_info" in extensions and (bus := _sixteen_bytes(device, _PCI_BUS_INFO_KHR)):
        return address(*struct.unpack("=4I", bus))
    with suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in extensions:
            slot = device.pci_slot_id_nv
            return address(device.pci_domain_id_nv, device.pci_bus_id_nv, slot >> 3, slot & 7)
        if _AMD_QUERY in extensions:
            place = device.topology_amd
            return address(0, place.bus & 255, place.device, place.function)
    return None


class OpenCLContext(Context):
    """An OpenCL context and queue. It reaches no sibling, since OpenCL hides how data move."""

    def __init__(
        self, context: cl.Context, devices: Sequence[cl.Device], index: int, flags: int
    ) -> None:
        self._context = context
        self._devices = devices
        self._device = devices[index]
        self._flags = flags
        self._queue = cl.CommandQueue(
            context, self._device, cl.command_queue_properties.PROFILING_ENABLE
        )
        self.finish = self._queue.finish

    def sibling(self, index: int) -> Context:
        return OpenCLContext(self._context, self._devices, index, self._flags)

    def second_queue(self) -> Context:
        return self.sibling(self._devices.index(self._device))

    def wait(self, event: Handle) -> None:
        event.wait()

    def allocate(self, size: int) -> Handle:
        return cl.Buffer(self._context, self._flags, size)

    def release(self, buffer: Handle) -> None:
        buffer.release()

    def pinned(self, size: int) -> NDArray[Any]:
        array: NDArray[Any] = self._mapped(cl.Buffer(self._context, _FLAGS["host"], size), size)
        return array

    def _mapped(self, buffer: Handle, size: int) -> Any:
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self._queue, buffer, access, 0, (size,), np.dtype(np.uint8))[0]

    # These are what enqueue_copy and enqueue_fill_buffer end in, after microseconds of Python.
    def writer(self, buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit:
        write = cl._cl._enqueue_write_buffer
        return partial(write, self._queue, buffer, array, offset, None, False)

    def reader(self, array: NDArray[Any], buffer: Handle, offset: int = 0) -> Submit:
        return partial(cl._cl._enqueue_read_buffer, self._queue, buffer, array, offset, None, False)

    def blocking_writer(self, buffer: Handle, array: NDArray[Any]) -> Callable[[], object]:
        return partial(cl._cl._enqueue_write_buffer, self._queue, buffer, array, 0, None, True)

    def blocking_reader(self, array: NDArray[Any], buffer: Handle) -> Callable[[], object]:
        return partial(cl._cl._enqueue_read_buffer, self._queue, buffer, array, 0, None, True)

    def copier(self, destination: Handle, source: Handle, size: int) -> Submit:
        return partial(cl._cl._enqueue_copy_buffer, self._queue, source, destination, size)

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        pattern = np.full(4, byte, np.uint8)
        return partial(cl._cl._enqueue_fill_buffer, self._queue, buffer, pattern, 0, size, None)

    def build(self, source: str, options: str) -> Handle:
        return self._built(cl.Program(self._context, source), options)

    def build_log(self, program: Handle) -> str:
        return str(program.get_build_info(self._device, cl.program_build_info.LOG)).strip()

    def kernel_facts(self, program: Handle, kernel: str) -> dict[str, int]:
        facts, function = {}, cl.Kernel(program, kernel)
        for name, query in _KERNEL_FACTS.items():
            with suppress(cl.Error):
                facts[name] = int(function.get_work_group_info(query, self._device))
        return facts

    def native(self) -> dict[str, Any]:
        return {"device": self._device, "context": self._context, "queue": self._queue}

    def binary(self, program: Handle) -> bytes:
        return bytes(program.get_info(cl.program_info.BINARIES)[0])

    def load(self, binary: bytes, options: str) -> Handle:
        return self._built(cl.Program(self._context, [self._device], [binary]), options)

    def _built(self, program: cl.Program, options: str) -> Handle:
        try:
            return program.build(options)
        except cl.Error as error:
            raise BuildError("the kernel does not build", str(error)) from None

    def launcher(
        self,
        program: Handle,
        kernel: str,
        args: Sequence[Any],
        grid: Sequence[int],
        group: Sequence[int] | None,
    ) -> Submit:
        names = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
        if kernel not in names:
            raise BuildError(f"the source has no kernel '{kernel}', only: {', '.join(names)}")
        function = cl.Kernel(program, kernel)
        check_arguments(kernel, function.num_args, args)
        for index, value in enumerate(args):
            try:
                bound: Any = cl.LocalMemory(value.size) if isinstance(value, LocalMemory) else value
                function.set_arg(index, bound)
            except cl.Error as error:
                message = f"argument {index + 1} is not of the type that '{kernel}' takes"
                raise BuildError(message, str(error)) from None
        local = tuple(group) if group else None
        return partial(cl.enqueue_nd_range_kernel, self._queue, function, tuple(grid), local)

    def event_times(self, event: Handle) -> tuple[int, int] | None:
        try:
            info = event.get_profiling_info
            queued, start, end = info(_QUEUED), info(_START), info(_END)
        except cl.Error:
            return None
        return (start - queued, end - start) if 0 < queued <= start <= end else None

    def graph(self, commands: Sequence[Submit]) -> Submit:
        launches = [cast("partial[Handle]", command).args[1:] for command in commands]
        return command_buffers.recorded(self._queue, launches)

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        return partial(buffer.get_info, cl.mem_info.SIZE)

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        event = self.filler(buffer, 0, 4)()
        event.wait()
        return partial(event.get_info, cl.event_info.COMMAND_EXECUTION_STATUS)

    def register(self, array: NDArray[Any]) -> Handle:
        return cl.Buffer(self._context, _FLAGS["device"] | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def allocate_as(self, kind: str, size: int) -> Handle:
        buffer = self.allocate(size)
        self._mapped(buffer, size).base.release(self._queue).wait()
        return buffer

    def driver_address(self) -> int | None:
        # Under cl_khr_icd, every object starts with a pointer to its driver's table of functions,
        # whose second entry is clGetPlatformInfo.
        platform = self._device.platform
        if "cl_khr_icd" not in platform.extensions:
            return None
        table = ctypes.POINTER(ctypes.c_void_p).from_address(platform.int_ptr)
        address: int | None = table[1]
        return address
