"""Checks the host: its load and settings, its kernel and packages, and the compile caches."""

import os
import re
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from perfgate.measure.stacks.environment import COMPILE_CACHES
from perfgate.model.checkup import Checkup, Health
from perfgate.model.units import count, format_size
from perfgate.node.probes.cards import card_folder
from perfgate.node.probes.files import ROOT, read
from perfgate.node.probes.host import loaded_modules, system_packages
from perfgate.node.probes.processor import ticks
from perfgate.node.probes.upgrade import installed_module

WATCH = 0.5  # The host's load is watched for this many seconds.
_COMPILERS = re.compile(r"clang.*|cc1.*|ld(\..*)?|lld|llc|opt|ptxas|cicc|nvcc|ocloc|llvm-spirv")
_LOCKED = 2**26  # With fewer bytes of locked memory, pinned buffers and RDMA fail.
_WAITS = {
    "iowait": ("I/O wait", 0.1, "Cores wait for a disk.", "Find the writer with `iotop`."),
    "steal": ("CPU steal", 0.05, "Other guests take the cores.", "Use a dedicated host."),
}
_PACKAGES = (
    "ocl-icd*",
    "*opencl-icd*",
    "*-opencl",
    "nvidia-driver*",
    "libnvidia-compute*",
    "amdgpu-dkms",
    "rocm-core",
    "libze*1",
    "level-zero",
    "linux-firmware",
    "firmware-*-graphics",
)
SWITCHES = {
    "POCL_KERNEL_CACHE": "0",
    "NEO_CACHE_PERSISTENT": "0",
    "SYCL_CACHE_PERSISTENT": "0",
    "CUDA_CACHE_DISABLE": "1",
    "AMD_COMGR_CACHE": "0",
    "MESA_SHADER_CACHE_DISABLE": "true",
}
_USUAL = ("pocl", "pocl/kcache", "neo_compiler_cache", "comgr", "mesa_shader_cache")
_TOPIC = "compile cache"


def check_waits(before: Mapping[str, int], after: Mapping[str, int]) -> Iterator[Checkup]:
    total = sum(after.values()) - sum(before.values())
    for state, (topic, most, means, remedy) in _WAITS.items():
        if total <= 0 or state not in after:
            yield Checkup(topic, Health.UNAVAILABLE, "/proc/stat does not tell")
        elif (share := (after[state] - before[state]) / total) > most:
            yield Checkup(topic, Health.WARN, f"{share:.0%} of all cores' time", means, remedy)
        else:
            yield Checkup(topic, Health.OK, f"{share:.0%} of all cores' time")


def check_host(has_gpu: bool, root: Path = ROOT) -> Iterator[Checkup]:
    before = ticks(root)
    time.sleep(WATCH)
    yield from check_waits(before, ticks(root))
    yield _compilers(root)
    yield _governor(root)
    mode = re.search(r"\[(\w+)\]", read(root / "sys/kernel/mm/transparent_hugepage/enabled") or "")
    reserved = read(root / "proc/sys/vm/nr_hugepages") or "no"
    saw = f"transparent ones: {mode[1] if mode else 'unknown'}; {reserved} reserved"
    if mode and mode[1] == "never" and reserved in ("0", "no"):
        means = "Large host buffers take longer to pin and to touch."
        yield Checkup("hugepages", Health.WARN, saw, means, "Set transparent_hugepage=madvise.")
    else:
        yield Checkup("hugepages", Health.OK if mode else Health.UNAVAILABLE, saw)
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    saw = "no limit" if limit == resource.RLIM_INFINITY else f"at most {format_size(limit)}"
    if has_gpu and 0 <= limit < _LOCKED:
        means, remedy = "Pinned buffers and RDMA may fail.", "Raise it: `ulimit -l unlimited`."
        yield Checkup("locked memory", Health.WARN, saw, means, remedy)
    else:
        yield Checkup("locked memory", Health.OK, saw)


def _compilers(root: Path) -> Checkup:
    names = (read(path) or "" for path in root.glob("proc/[0-9]*/comm"))
    running = Counter(name for name in names if _COMPILERS.fullmatch(name))
    saw = f"{count(running.total(), 'compiler')} running"
    if running:
        saw += f" ({', '.join(running)})"
    if running.total() <= max(len(os.sched_getaffinity(0)) // 2, 2):
        return Checkup("compilers", Health.OK, saw)
    return Checkup(
        "compilers",
        Health.WARN,
        saw,
        "Many processes compile at once, and starve the rest.",
        "If they build kernels, give them one warm compile cache.",
    )


def _governor(root: Path) -> Checkup:
    files = root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor")
    governors = sorted({read(path) or "" for path in files})
    if not governors:
        return Checkup("governor", Health.UNAVAILABLE, "this host has no cpufreq")
    if governors == ["performance"]:
        return Checkup("governor", Health.OK, "performance")
    return Checkup(
        "governor",
        Health.WARN,
        ", ".join(governors),
        "Cores slow down while they wait for a device, so launches vary.",
        "Run `cpupower frequency-set -g performance`.",
    )


def check_software(
    cards: Mapping[str, str],
    root: Path = ROOT,
    on_disk: Callable[[str, str], str | None] = installed_module,
) -> Iterator[Checkup]:
    topic, modules = "kernel module", loaded_modules(root=root)
    for name, loaded in modules.items():
        field = "version" if read(root / "sys/module" / name / "version") else "srcversion"
        installed = on_disk(name, field)
        if installed and installed != loaded:
            yield Checkup(
                topic,
                Health.FAIL,
                f"{name} {loaded} is loaded, and {installed} is installed",
                "The node runs the old module, which the new libraries may refuse.",
                "Reboot, or stop all that uses the GPU and load the module again.",
            )
        else:
            known = "as installed" if installed else "and modinfo does not tell what is installed"
            yield Checkup(topic, Health.OK, f"{name} {loaded} is loaded, {known}")
    for pci, vendor in cards.items():
        bound = card_folder(pci, root) / "driver"
        driver = bound.resolve().name if bound.exists() else None
        if driver in (None, "nouveau", "vfio-pci"):
            yield Checkup(
                topic,
                Health.WARN,
                f"the {vendor} GPU {pci} is bound to {driver or 'no driver'}",
                "The vendor's compute libraries cannot use it.",
                "Install and load the vendor's module; `dmesg` says why it did not bind.",
            )
    if not modules and not cards:
        yield Checkup(
            topic, Health.UNAVAILABLE, "no GPU is on the bus, and no GPU module is loaded"
        )
    yield Checkup("OS kernel", Health.OK, os.uname().release)
    packages = ", ".join(f"{name} {v}" for name, v in system_packages(_PACKAGES).items())
    health = Health.OK if packages else Health.UNAVAILABLE
    yield Checkup("packages", health, packages or "dpkg and rpm know of no driver or loader")


def _why_not(folder: Path) -> tuple[Health, str] | None:
    """Says why a folder cannot be written. Drivers make it, so the nearest that exists counts."""
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    where = "" if nearest == folder else f"cannot be made, since {nearest} "
    if not nearest.is_dir():
        return Health.FAIL, f"{where}is not a folder"
    # Root may write anywhere but into the kernel's own files, or onto a read-only mount.
    if not os.access(nearest, os.W_OK | os.X_OK) or nearest.parts[1:2] in (("proc",), ("sys",)):
        return Health.FAIL, f"{where}is read-only"
    if not nearest.stat().st_mode & 0o222:
        return Health.WARN, f"{where}is read-only to all but root"
    return (Health.FAIL, "is on a full disk") if not os.statvfs(nearest).f_bavail else None


def check_caches(env: Mapping[str, str]) -> Iterator[Checkup]:
    """Checks the compile caches under an application's `env`, not a worker's."""
    base = Path(env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or "/", ".cache")).absolute()
    usual = [base, *(base / name for name in _USUAL if os.access(base / name, os.F_OK))]
    folders = dict.fromkeys(usual, "")
    folders |= {
        Path(env[name]).absolute(): f" ({name})" for name in COMPILE_CACHES if env.get(name)
    }
    problems = {folder: problem for folder in folders if (problem := _why_not(folder))}
    for folder, (health, why) in problems.items():
        yield Checkup(
            _TOPIC,
            health,
            f"{folder}{folders[folder]} {why}",
            "Every process compiles its kernels again, and PoCL does not work at all.",
            "Make it writable, or point that variable or XDG_CACHE_HOME at a folder that is.",
        )
    if not problems:
        yield Checkup(_TOPIC, Health.OK, f"can be written: {', '.join(map(str, folders))}")
    if off := [f"{k}={env[k]}" for k, v in SWITCHES.items() if env.get(k, "").lower() == v]:
        said = f"{', '.join(off)} switches it off"
        means = "Every process compiles its kernels again."
        yield Checkup(_TOPIC, Health.WARN, said, means, "Unset it, unless that is meant.")
