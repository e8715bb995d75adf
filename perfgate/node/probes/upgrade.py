"""Finds what is left to do of a GPU driver's upgrade. Each answer says that to the operator."""

import ctypes
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perfgate.node.probes.files import ROOT, read
from perfgate.node.probes.libraries import mappings

_MODULES = {"NVIDIA": ("nvidia",), "AMD": ("amdgpu",), "Intel": ("xe", "i915")}
_PACKAGES = {
    "NVIDIA": ("nvidia-*", "libnvidia-*", "cuda-drivers*", "libcuda1"),
    "AMD": ("amdgpu*", "rocm*", "hsa-rocr*"),
    "Intel": ("intel-opencl*", "intel-igc*", "intel-i915*", "intel-level-zero*", "libze*"),
}
_NOT_READY, _OTHER_MODULE = 802, (803, 804)  # These are results of cuInit.
_NVML_MISMATCH, _NVML_NO_ATTACH = 18, 2
_REBOOT = "reboot, or stop all that uses the GPU and load the module again"


def _output(*argv: str) -> str:
    from perfgate.commands import execute  # Few workers need it.

    program = shutil.which(argv[0], path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    return execute([program, *argv[1:]], 20).stdout.decode(errors="replace") if program else ""


def installed_module(module: str, field: str) -> str | None:
    """Returns a field of the module that the running kernel would load now."""
    return _output("modinfo", "--field", field, module).strip() or None


def not_installed(vendor: str, root: Path = ROOT) -> Iterator[str]:
    """Yields where the package manager has stopped, or the loaded module is not its own."""
    shown = "--showformat=${db:Status-Status} ${Package}\\n"
    states = _output("dpkg-query", "--show", shown, "--", *_PACKAGES[vendor])
    if half := re.search(r"(?m)^(unpacked|half-\w+) (\S+)$", states):
        yield f"the package {half[2]} is only {half[1]}: run `dpkg --configure -a`, and reboot"
    for module in _MODULES[vendor]:
        for field in ("version", "srcversion"):
            loaded = read(root / "sys/module" / module / field)
            if loaded and (installed := installed_module(module, field)) not in (None, loaded):
                yield f"module {module} {loaded} is loaded, and {installed} is installed: {_REBOOT}"


def not_loaded(vendor: str, root: Path = ROOT) -> Iterator[str]:
    modules = _MODULES[vendor]
    if not any((root / "sys/module" / module).is_dir() for module in modules):
        yield (
            f"the {vendor} GPU has no kernel module ({' or '.join(modules)}): install or build it "
            "for this OS kernel, and reboot"
        )


def nvidia_refusal() -> str | None:
    """Says why NVIDIA's libraries refuse the node. Of their APIs, only CUDA and NVML tell."""
    status = _result("libcuda.so.1", "cuInit", 0)
    if status == _NOT_READY:
        return (
            f"NVIDIA's fabric is not ready (cuInit gives {status}): install the fabric manager of "
            f"{_nvidia_module()}, run `systemctl restart nvidia-fabricmanager`, and wait for it"
        )
    if status in _OTHER_MODULE:
        return mismatch("libcuda", f"cuInit gives {status}")
    if _result("libnvidia-ml.so.1", "nvmlInitWithFlags", _NVML_NO_ATTACH) == _NVML_MISMATCH:
        return mismatch("libnvidia-ml", "NVML finds a version mismatch")
    return None


def _nvidia_module() -> str:
    return read(ROOT / "sys/module/nvidia/version") or "another release"


def _result(library: str, function: str, flags: int) -> int | None:
    with suppress(OSError, AttributeError):
        return int(ctypes.CDLL(library)[function](flags))
    return None


def mismatch(library: str, sign: str) -> str:
    """Says that a library of NVIDIA's, which this process has loaded, is not the module's."""
    paths = " ".join(path for _, path in mappings())
    release = re.search(rf"/{library}\.so\.(\d+\.[\d.]+)", paths)
    return (
        f"NVIDIA's {library}{f' {release[1]}' if release else ''} does not fit the loaded module, "
        f"{_nvidia_module()} ({sign}): install one release of both, and reboot"
    )
