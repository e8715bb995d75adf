"""These checks find what else keeps the host busy, and read its clock and memory settings."""

import os
import re
import resource
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from perfgate.model.checkup import Checkup, Health
from perfgate.model.units import count, format_size
from perfgate.node.probes.files import ROOT, read
from perfgate.node.probes.processor import ticks

WATCH = 0.5  # The host's load is watched for this many seconds.
_COMPILERS = re.compile(r"clang.*|cc1.*|ld(\..*)?|lld|llc|opt|ptxas|cicc|nvcc|ocloc|llvm-spirv")
_LOCKED = 2**26  # With fewer bytes of locked memory, pinned buffers and RDMA fail.
_WAITS = {
    "iowait": ("I/O wait", 0.1, "Cores wait for a disk.", "Find the writer with `iotop`."),
    "steal": ("CPU steal", 0.05, "Other guests take the cores.", "Use a dedicated host."),
}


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
