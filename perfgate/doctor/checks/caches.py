"""These checks see that the drivers' compile caches are switched on and can be written."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from perfgate.measure.stacks.environment import COMPILE_CACHES
from perfgate.model.checkup import Checkup, Health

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
    """`env` is what an application would have, and not a gate's worker, whose caches are fresh."""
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
