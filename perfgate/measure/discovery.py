"""Discovery finds each way in which this node's own drivers reach its devices."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfgate.commands import execute
from perfgate.measure.devices import is_from
from perfgate.measure.process import Cause, WorkerFault
from perfgate.measure.survey import ready_stacks
from perfgate.measure.worker import StackWorker, running
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.plan import Stack
from perfgate.model.policy import SkuPolicy
from perfgate.node.probes.cards import VENDORS, cards
from perfgate.node.probes.files import ROOT
from perfgate.progress import Progress

INSTALLED = Stack("installed")
_APIS = {"NVIDIA": "cuda", "Intel": "level_zero"}
# It finds torch without importing it, and not in the current folder.
_HAS_TORCH = "import importlib.util as u, sys; del sys.path[0]; sys.exit(not u.find_spec('torch'))"
_ASK_SECONDS = 20.0
# A container often has a driver's library and no .icd file. A bare name is left to the linker.
_INTEL_FOLDERS = ("usr/lib/*-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib")
# From 7.14 on, ROCm has it in lib/opencl. A path with no release in it outlasts an upgrade.
_ROCM_FOLDERS = (
    "rocm/lib", "rocm/lib/opencl", "rocm/core/lib/opencl", "rocm/core-?/lib/opencl",
    "rocm*/core-*/lib/opencl", "rocm*/lib", "rocm*/lib/opencl",
)  # fmt: skip
_OPENCL_LIBRARIES = {
    "NVIDIA": ("libnvidia-opencl.so.1",),
    "AMD": (*(f"/opt/{folder}/libamdocl64.so" for folder in _ROCM_FOLDERS), "libamdocl64.so"),
    "Intel": tuple(f"/{folder}/intel-opencl/libigdrcl.so" for folder in _INTEL_FOLDERS),
}


@dataclass(frozen=True)
class Attempt:
    """A stack that was tried, and the devices that it lists or else the reason why it has none."""

    stack: Stack
    devices: tuple[Device, ...] = ()
    fault: Fault | None = None
    lacks_binding: bool = False

    @property
    def problem(self) -> str:
        if self.lacks_binding and (extra := self.stack.backend) in ("cuda", "sycl"):
            return f"its bindings are not installed; install perfgate with the extra `{extra}`"
        if self.stack.backend == TORCH and self.devices:
            return f"the torch of {self.stack.python or sys.executable} lists no GPU"
        return self.fault.message if self.fault else "no driver lists a device"


def discover(progress: Progress, also: Sequence[str] = ()) -> list[Attempt]:
    """Tries OpenCL, Vulkan, torch, the API of each vendor on the bus, and the backends in `also`.

    Where the loader knows no OpenCL driver for a vendor's cards, it tries the usual libraries.
    """
    vendors = set(cards().values())
    # A sandbox may hide the bus, so without a card on it every API is worth a try.
    apis = [api for vendor, api in _APIS.items() if vendor in vendors or not vendors]
    apis += ["vulkan", *also]
    stacks = [INSTALLED, *(Stack(api.replace("_", "-"), backend=api) for api in apis)]
    attempts = try_stacks(stacks, progress)
    for vendor in sorted(vendors or ["NVIDIA"]):
        if any(device.type != "cpu" and is_from(vendor, device) for device in attempts[0].devices):
            continue
        for library in dict.fromkeys(_libraries(vendor)):
            (attempt,) = try_stacks([Stack(f"{vendor.lower()}-opencl", icd=library)], progress)
            if attempt.devices:
                attempts.append(attempt)
                break
    return attempts + _with_torch(progress)


def main_vendor() -> str | None:
    """Returns the vendor of most of the node's GPUs. A sandbox may show only their files."""
    on_bus = list(cards().values())
    if on_bus:
        return max(VENDORS.values(), key=on_bus.count)
    return "NVIDIA" if any(ROOT.glob("dev/nvidia[0-9]*")) else None


def stacks_for(vendor: str) -> list[Stack]:
    """Returns the ways in which the node's own driver may reach these GPUs, with the best first."""
    native = [Stack(_APIS[vendor], backend=_APIS[vendor])] if vendor in _APIS else []
    libraries = dict.fromkeys(_libraries(vendor))
    opencl = [INSTALLED, *(replace(INSTALLED, icd=library) for library in libraries)]
    # Level Zero's backend runs no kernels.
    return native + opencl if vendor == "NVIDIA" else opencl + native


def _with_torch(progress: Progress) -> list[Attempt]:
    """Tries each Python on the PATH that has torch, and then perfgate's, until one has a GPU.

    Returns the best attempt, or none if no Python has torch.
    """
    pythons = [Path(folder, "python3").absolute() for folder in os.get_exec_path()]
    by_folder = {path.parent.resolve(): str(path) for path in pythons if os.access(path, os.X_OK)}
    by_folder.pop(Path(sys.executable).parent.resolve(), None)
    attempts = []
    for python in (*by_folder.values(), None):
        if not execute([python or sys.executable, "-c", _HAS_TORCH], _ASK_SECONDS).failure:
            attempts += try_stacks([Stack(TORCH, backend=TORCH, python=python)], progress)
            if any(device.type != "cpu" for device in attempts[-1].devices):
                return attempts[-1:]
    return sorted(attempts, key=lambda attempt: not attempt.devices)[:1]


def _libraries(vendor: str, root: Path = ROOT) -> Iterator[str]:
    for name in _OPENCL_LIBRARIES[vendor]:
        if name.startswith("/"):
            yield from sorted(map(str, root.glob(name[1:])), key=_numbers_in, reverse=True)
        else:
            yield name


def _numbers_in(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]


def try_stacks(stacks: Sequence[Stack], progress: Progress) -> list[Attempt]:
    progress.status(f"looking for devices through {', '.join(stack.backend for stack in stacks)}")
    with (
        ready_stacks(stacks, progress) as ready,
        running([StackWorker(stack, SkuPolicy().timeout) for stack in ready], progress) as workers,
    ):
        for worker in workers:
            worker.spawn_if_possible()
        return [_attempt(worker) for worker in workers]


def _attempt(worker: StackWorker) -> Attempt:
    attempt = Attempt(worker.ready.stack)
    try:
        return replace(attempt, devices=tuple(worker.devices()))
    except WorkerFault as error:
        return replace(
            attempt, fault=error.fault, lacks_binding=error.cause is Cause.MODULE_MISSING
        )


def unreached_cards(attempts: Sequence[Attempt]) -> Mapping[str, str]:
    """Returns the cards on the bus, with their vendors, of which vendor no API lists any GPU."""
    gpus = [device for attempt in attempts for device in attempt.devices if device.type != "cpu"]
    on_bus = cards().items()
    return {pci: vendor for pci, vendor in on_bus if not any(is_from(vendor, gpu) for gpu in gpus)}


def has_failed(attempt: Attempt) -> bool:
    """Whether a worker or a driver broke down, as opposed to there being no driver."""
    absent = (Code.DEVICE_MISSING, Code.NOT_SUPPORTED)
    is_optional = attempt.lacks_binding and attempt.stack.backend != INSTALLED.backend
    if attempt.stack.backend == TORCH:  # A Python on the PATH may be too old, or lack numpy.
        is_optional = bool(attempt.fault and attempt.fault.code is Code.WORKER_FAILED)
    return bool(attempt.fault and attempt.fault.code not in absent and not is_optional)
