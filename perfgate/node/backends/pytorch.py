"""Drives CUDA, ROCm, XPU and the CPU through the stack's own PyTorch."""

import ctypes
import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from perfgate.model.fingerprint import TORCH, Device
from perfgate.node.backends.base import (
    Backend,
    Context,
    DriverError,
    Handle,
    Options,
    Submit,
    Unsupported,
)
from perfgate.node.backends.level_zero import with_addresses
from perfgate.node.probes.files import read
from perfgate.node.probes.libraries import mappings

CAVEAT = "the torch backend has met real releases of PyTorch, but only on a CPU"
_OLDEST = "2.5"
# With one of these flags in /proc/cpuinfo, a processor multiplies that type by itself.
_NATIVE = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "asimdhp"}}
# These architectures of AMD's multiply more types than bf16 and fp16.
_OF_AMD = {"gfx942": ("tf32", "fp8"), "gfx950": ("tf32", "fp8"), "gfx1201": ("fp8",)}
_OF_NVIDIA = {"bf16": (8, 0), "tf32": (8, 0), "fp8": (8, 9)}  # Each needs this compute capability.


class Torch(Backend):
    """The GPUs that this build of PyTorch can use, and the CPU after them."""

    errors = (RuntimeError,)

    def __init__(self, options: Options) -> None:
        self.options = options
        if torch.__version__ < _OLDEST:
            raise Unsupported(f"it needs torch {_OLDEST} or later, and has {torch.__version__}")
        if options.allocation != "device":
            raise Unsupported("torch allocates only `device` memory")
        kind = "xpu" if torch.xpu.is_available() else "cuda"
        gpus = getattr(torch, kind)
        count = gpus.device_count() if gpus.is_available() else 0
        self._places = [*(torch.device(kind, n) for n in range(count)), torch.device("cpu")]
        self._devices = with_addresses(
            [_DESCRIBE[place.type](place.index) for place in self._places],
            lambda device: device.platform == "XPU",
        )
        gc.freeze()  # A collection then skips the many objects of torch's modules.

    @cached_property
    def runtime(self) -> dict[str, str]:  # type: ignore[override]
        """The versions are asked for late, since that is no part of the driver's start."""
        return dict(_versions())

    def devices(self) -> list[Device]:
        return self._devices

    def open(self, index: int, shared: bool = False) -> Context:
        """Makes the device torch's current one. torch has one context for each, and no other."""
        place = self._places[index]
        getattr(torch, place.type).set_device(place)
        context = TorchContext(self._places, index)
        context.trim()
        return context


def _loaded(name: str) -> str | None:
    """Returns the path from which this process has loaded a library, such as libcublas."""
    return next((path for _, path in mappings() if Path(path).name.split(".")[0] == name), None)


def _call(library: ctypes.CDLL, function: str, *args: Any) -> None:
    if status := getattr(library, function)(*args):
        raise DriverError(f"{function} failed with status {status}")


def _gpu_driver() -> tuple[ctypes.CDLL, str]:
    """Returns the driver below `torch.cuda`, and what the names of its functions begin with."""
    if torch.version.hip:
        return ctypes.CDLL(_loaded("libamdhip64")), "hip"
    return ctypes.CDLL("libcuda.so.1"), "cu"


def _describe_cuda(index: int) -> Device:
    """Describes a card of NVIDIA's or of AMD's, since ROCm's build calls itself cuda too."""
    card, (driver, prefix) = torch.cuda.get_device_properties(index), _gpu_driver()
    handle, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    _call(driver, f"{prefix}DeviceGet", ctypes.byref(handle), index)
    _call(driver, f"{prefix}DeviceGetPCIBusId", address, len(address), handle)
    if torch.version.hip:
        vendor, platform, version = "Advanced Micro Devices, Inc.", "ROCm", torch.version.hip
        types = ["bf16", *_OF_AMD.get(card.gcnArchName.partition(":")[0], ())]
    else:
        vendor, platform = "NVIDIA", "CUDA"
        version = (_loaded("libcuda") or "").partition(".so.")[2]
        types = [name for name, first in _OF_NVIDIA.items() if (card.major, card.minor) >= first]
    return Device(
        name=card.name,
        type="gpu",
        vendor=vendor,
        platform=platform,
        driver=version,
        opencl_c=None,
        compute_units=card.multi_processor_count,
        limits={"global_mem_size": card.total_memory},
        uuid=str(card.uuid).replace("-", ""),
        pci=address.value.decode().lower(),
        api=TORCH,
        abilities=(TORCH, "graphs", "peers", "fp64", "fp16", *types),
        unified=bool(card.is_integrated),
        caveat=CAVEAT,
    )


def _describe_xpu(index: int) -> Device:
    card = torch.xpu.get_device_properties(index)
    types = ["bf16", *["fp16"] * card.has_fp16, *["fp64"] * card.has_fp64]
    return Device(
        name=card.name,
        type="gpu",
        vendor=card.vendor,
        platform="XPU",
        driver=card.driver_version,
        opencl_c=None,
        compute_units=card.max_compute_units,
        limits={"global_mem_size": card.total_memory},
        api=TORCH,
        abilities=(TORCH, "peers", *types),
        caveat=CAVEAT,
    )


def _describe_cpu(index: None) -> Device:
    fields = dict(re.findall(r"(?m)^(\w[\w ]*?)\s*: (.*)$", read(Path("/proc/cpuinfo")) or ""))
    flags = set(fields.get("flags", fields.get("Features", "")).split())
    native = [f"native-{name}" for name, wanted in _NATIVE.items() if flags & wanted]
    return Device(
        name=fields.get("model name", f"{os.uname().machine} CPU"),
        type="cpu",
        vendor=fields.get("vendor_id", ""),
        platform="CPU",
        driver=str(torch.__version__),
        opencl_c=None,
        compute_units=len(os.sched_getaffinity(0)),
        api=TORCH,
        abilities=(TORCH, "fp64", "bf16", "fp16", *native),
        unified=True,
    )


_DESCRIBE: dict[str, Callable[[Any], Device]] = {
    "cuda": _describe_cuda,
    "xpu": _describe_xpu,
    "cpu": _describe_cpu,
}


def _versions() -> Iterator[tuple[str, str]]:
    """Yields the versions of torch and its libraries.

    A loaded library is asked itself, since it need not be the one that torch was built with.
    """
    yield TORCH, str(torch.__version__)
    built = torch.__config__.show()
    for name, before in (("MKL", "Math Kernel Library Version "), ("oneDNN", "MKL-DNN v")):
        if found := re.search(rf"{before}([\d.]+)", built):
            yield name, found[1]
    number = ctypes.c_int()
    for name in ("cuBLAS", "cuDNN"):
        if path := _loaded(f"lib{name.lower()}"):
            parts = []
            for part in range(3):  # These are the major, the minor and the patch level.
                _call(ctypes.CDLL(path), f"{name.lower()}GetProperty", part, ctypes.byref(number))
                parts.append(str(number.value))
            yield name, ".".join(parts)
    for name in ("NCCL", "RCCL"):
        if path := _loaded(f"lib{name.lower()}"):
            _call(ctypes.CDLL(path), "ncclGetVersion", ctypes.byref(number))
            yield name, f"{number.value // 10000}.{number.value // 100 % 100}.{number.value % 100}"
    for name, stem in (("hipBLASLt", "hipblaslt"), ("rocBLAS", "rocblas"), ("MIOpen", "MIOpen")):
        if path := _loaded(f"lib{stem}"):
            # A wheel's files have no version in their names, and come from one release of ROCm.
            yield name, path.partition(".so.")[2] or f"of HIP {torch.version.hip}"


def _bytes_of(array: NDArray[Any]) -> Any:
    return torch.from_numpy(array.reshape(-1).view(np.uint8))


class _UserDevice(str):
    """An `OpenDevice` that is also a text such as `cuda:0`, so that torch takes it as a device."""


class TorchContext(Context):
    """One device of torch's. A buffer is a tensor of bytes."""

    def __init__(self, places: list[Any], index: int) -> None:
        self._places = places
        self.place = places[index]  # This is its `torch.device`.
        self._is_gpu = self.place.type != "cpu"
        self._api = getattr(torch, self.place.type)
        self.finish = partial(self._api.synchronize, self.place)
        # torch keeps a pool for each stream. In a pool of their own, buffers share no segment
        # with a library's workspace, so each is really asked of the driver and given back to it.
        self._pool = self._api.Stream(self.place) if self._is_gpu else None

    def operation(self, call: Submit) -> Submit:
        """Returns a call of torch's, which gives a list of tensors, as a command of this device."""
        return call

    def trim(self) -> None:
        """Gives the memory that torch's allocator has cached back to the driver."""
        gc.collect()
        if self._is_gpu:
            self._api.empty_cache()

    def allocate(self, size: int) -> Handle:
        with self._api.stream(self._pool) if self._is_gpu else nullcontext():
            return torch.empty(size, dtype=torch.uint8, device=self.place)

    def release(self, buffer: Handle) -> None:
        buffer.untyped_storage().resize_(0)
        if self._is_gpu:
            self._api.empty_cache()

    def pinned(self, size: int) -> NDArray[Any]:
        array: NDArray[Any] = torch.empty(size, dtype=torch.uint8, pin_memory=self._is_gpu).numpy()
        return array

    def writer(self, buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit:
        part = buffer[offset : offset + array.nbytes]
        return partial(part.copy_, _bytes_of(array), non_blocking=True)

    def reader(self, array: NDArray[Any], buffer: Handle, offset: int = 0) -> Submit:
        part = buffer[offset : offset + array.nbytes]
        return partial(_bytes_of(array).copy_, part, non_blocking=True)

    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        return partial(buffer.fill_, byte)

    def copier(self, destination: Handle, source: Handle, size: int) -> Submit:
        return partial(destination[:size].copy_, source[:size], non_blocking=True)

    def graph(self, commands: Sequence[Submit]) -> Submit:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._pool):
            for command in commands:
                command()
        return lambda: graph.replay() or commands  # The commands keep their buffers alive.

    def sibling(self, index: int) -> Context:
        return TorchContext(self._places, index)

    def reaches(self, sibling: Context) -> bool:
        assert isinstance(sibling, TorchContext)
        # Up to torch 2.9, torch.xpu lacks this function.
        can_access = getattr(self._api, "can_device_access_peer", None)
        return bool(can_access and can_access(self.place.index, sibling.place.index))

    def memory_used(self) -> int | None:
        if self.place.type != "cuda":  # Many of Intel's cards refuse the question.
            return None
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(self.place)
        return int(total - free)

    def for_user(self, info: Device) -> Any:
        """Also seeds torch, so that the user's random inputs are the same on both sides."""
        self.trim()
        torch.manual_seed(0)
        device = _UserDevice(self.place)
        vars(device).update(info=info, name=info.name, device=self.place, context=None)
        vars(device).update(type=self.place.type, queue=self._api.current_stream(self.place))
        return device

    def driver_address(self) -> int | None:
        if self.place.type != "cuda":
            return None
        driver, prefix = _gpu_driver()
        return ctypes.cast(getattr(driver, f"{prefix}DeviceGet"), ctypes.c_void_p).value
