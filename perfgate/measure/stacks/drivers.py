"""This module finds the driver among a stack's installed files."""

from pathlib import Path

from perfgate.measure.stacks.cache import Installed
from perfgate.model.errors import StackError
from perfgate.model.plan import Stack

OVER_OPENCL = ("opencl", "sycl")
# Drivers whose wheels ship no .icd file that works.
_IN_WHEELS = ("lib/libintelocl.so",)
_IN_CONDA_COMPAT = "cuda-compat/libcuda.so.1"
# The libraries that serve each API. An .icd file is often left to an install script.
_LIBRARIES = {
    "opencl": (
        "libigdrcl.so", "libintelocl.so", "libamdocl64.so*", "libnvidia-opencl.so.1",
        "libRusticlOpenCL.so.1", "libMesaOpenCL.so.1", "libpocl.so.?",
    ),
    "level_zero": ("libze_intel_gpu.so.1", "libze_intel_gpu_legacy1.so.1"),
    "cuda": ("libcuda.so.1",),
}  # fmt: skip


def find_driver(stack: Stack, installed: Installed | None) -> str | None:
    """Returns the library that must serve the device, or None to leave that to the node."""
    if stack.found:
        return stack.found.library
    if stack.icd:
        return _named_driver(stack, stack.icd, installed)
    if installed is None:
        return None
    drivers = _unpacked_drivers(stack, installed) if stack.files else _drivers(stack, installed)
    if len(drivers) > 1:
        example = drivers[0].replace(str(installed.prefix), "{prefix}")
        raise StackError(
            f"stack '{stack.name}' installs several drivers: {', '.join(drivers)}",
            f"Choose one, as in `icd: '{example}'`.",
            stack.place,
        )
    return drivers[0] if drivers else None


def is_level_zero(driver: str) -> bool:
    return Path(driver).name.startswith("libze_")


def _drivers(stack: Stack, installed: Installed) -> list[str]:
    """Returns the drivers among a stack's wheels or conda packages."""
    prefix = installed.prefix
    if stack.backend == "cuda" and (prefix / _IN_CONDA_COMPAT).exists():
        return [str(prefix / _IN_CONDA_COMPAT)]
    if stack.backend not in OVER_OPENCL:
        return []
    if known := [str(prefix / name) for name in _IN_WHEELS if (prefix / name).exists()]:
        return known
    return [_library_in(icd, stack) for icd in sorted(prefix.glob("etc/OpenCL/vendors/*.icd"))]


def _unpacked_drivers(stack: Stack, installed: Installed) -> list[str]:
    """Returns the drivers among a stack's package files. It may hold only a compiler, and none."""
    apis = [stack.backend]
    if stack.backend == "sycl":
        apis = ["opencl", "level_zero"]
        if stack.env.get("ONEAPI_DEVICE_SELECTOR", "").startswith("level_zero"):
            apis = ["level_zero"]
    for api in apis:
        if drivers := _drivers_of(api, stack, installed):
            return drivers
    if stack.needs_driver:
        raise StackError(f"stack '{stack.name}' holds no driver", "Add its package.", stack.place)
    others = [api for api in _LIBRARIES if _libraries_of(api, installed)]
    if others and apis[0] in _LIBRARIES:
        raise StackError(
            f"stack '{stack.name}' holds a driver for {others[0]}, and none for {apis[0]}",
            f"Add the package with that driver, or write `backend: {others[0]}`.",
            stack.place,
        )
    return []


def _drivers_of(api: str, stack: Stack, installed: Installed) -> list[str]:
    found = []
    if api == "opencl":
        icds = sorted(installed.prefix.rglob("OpenCL/vendors/*.icd"))
        icds = [icd for icd in icds if icd.is_file() and not icd.name.startswith(".")]
        found = [path for icd in icds if (path := _rerooted(icd, stack, installed))]
        if icds and not found and not _libraries_of(api, installed):
            raise _lacks_library(icds[0], stack)
    by_file = {path.resolve(): str(path) for path in found or _libraries_of(api, installed)}
    return list(by_file.values())


def _libraries_of(api: str, installed: Installed) -> list[Path]:
    return [path for name in _LIBRARIES.get(api, ()) for path in installed.libraries(name)]


def _rerooted(icd: Path, stack: Stack, installed: Installed) -> Path | None:
    """Returns the stack's own copy of the library that an .icd file names for a real install."""
    named = Path(_library_in(icd, stack))
    copies = [folder / named.name for folder in installed.library_folders]
    if named.is_absolute():
        # An archive may hold its system's root in a folder of its own.
        roots = [root for root in icd.parents if root.is_relative_to(installed.prefix)]
        copies = [root / named.relative_to(named.anchor) for root in reversed(roots)] + copies
    for copy in copies:
        if copy.is_file() and copy.resolve().is_relative_to(installed.prefix.resolve()):
            return copy
    return None


def _lacks_library(icd: Path, stack: Stack) -> StackError:
    library = _library_in(icd, stack)
    return StackError(
        f"{icd.name} in stack '{stack.name}' names {library}, which none of its files holds",
        "Add the package with that library.",
        stack.place,
    )


def _named_driver(stack: Stack, icd: str, installed: Installed | None) -> str:
    path = Path(icd.replace("{prefix}", str(installed.prefix)) if installed else icd)
    if path.suffix == ".icd":
        if not (stack.files and installed and path.is_relative_to(installed.prefix)):
            return _library_in(path, stack)
        if library := _rerooted(path, stack, installed):
            return str(library)
        raise _lacks_library(path, stack)
    if stack.files and installed and "/" not in icd and (own := installed.libraries(icd)):
        return str(own[0])
    # A bare name is for the dynamic linker to find, and a launcher may have files that we do not.
    if path.is_absolute() and not stack.launcher and not path.is_file():
        raise StackError(
            f"the `icd` of stack '{stack.name}' is not a file: {path}",
            "Name one .icd file, or the driver's library.",
            stack.place,
        )
    return str(path)


def _library_in(icd: Path, stack: Stack) -> str:
    try:
        return icd.read_text(encoding="utf-8-sig").strip().splitlines()[0].strip()
    except (OSError, UnicodeError, IndexError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it names no library"
        raise StackError(
            f"cannot use {icd}, the `icd` of stack '{stack.name}': {reason}",
            "Name an .icd file that holds the path of the driver's library, or that library.",
            stack.place,
        ) from None
