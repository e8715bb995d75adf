"""A pin says what a stack must load. This module compares it with what a worker has loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from perfgate.measure.stacks.environment import ReadyStack
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import HOST, Device, Fingerprint, Library
from perfgate.model.plan import Expect, Sku
from perfgate.node.probes.libraries import path_matches

_PINNED = ("driver", "compiler", "runtime")


def pin_faults(ready: ReadyStack, loaded: Fingerprint, complete: bool) -> list[Fault]:
    """Returns a fault for each pin that the loaded libraries and versions do not meet.

    `complete` says that the benchmarks have run, so the driver has loaded all that it will.
    """
    expect = ready.stack.expect
    due = {
        glob: digest
        for glob, digest in expect.libraries.items()
        if (complete and not ready.stack.is_on_host)
        or any(path_matches(library.path, glob) for library in loaded.libraries)
    }
    expect = replace(expect, libraries=due)
    problems = [*_wrong_libraries(ready, loaded), *_unexpected(expect, loaded)]
    if complete and not problems and _is_unused(ready, loaded):
        problems.append("the stack's files hold no driver, and none of their libraries was loaded")
    return [Fault(Code.PIN_MISMATCH, problem) for problem in problems]


def displaced_faults(ready: ReadyStack, libraries: Sequence[Library]) -> list[Fault]:
    """Returns a fault for each of a program's libraries that stands in for the stack's own."""
    return [Fault(Code.PIN_MISMATCH, problem) for problem in _displaced(ready, libraries)]


def program_pin_faults(ready: ReadyStack, loaded: Fingerprint) -> list[Fault]:
    """On the host, only the programs can meet a pin on a library. One of them is enough."""
    expect = Expect(libraries=ready.stack.expect.libraries if ready.stack.is_on_host else {})
    problems = _unexpected(expect, replace(loaded, libraries=loaded.of_programs))
    return [Fault(Code.PIN_MISMATCH, problem) for problem in problems]


def is_library(path: str, pinned: Path) -> bool:
    """A bare name stands for any version of that library, in any folder."""
    if pinned.is_absolute():
        return path == str(pinned.resolve())
    return Path(path).name.partition(".so")[0] == pinned.name.partition(".so")[0]


def _is_unused(ready: ReadyStack, loaded: Fingerprint) -> bool:
    """Package files without a driver leave the node's own to be measured under their name.

    That is wanted where they hold a part of it, such as its compiler, or a program to be timed.
    """
    installed = ready.installed
    if not installed or not installed.unpacked:
        return False
    if ready.drivers.by_api or installed.program_folders or ready.stack.is_on_host:
        return False
    return not any(Path(one.path).is_relative_to(installed.prefix) for one in loaded.libraries)


def _wrong_libraries(ready: ReadyStack, loaded: Fingerprint) -> Iterator[str]:
    drivers = [library for library in loaded.libraries if library.role == "driver"]
    if ready.driver:
        pinned = Path(ready.driver)
        if not any(is_library(library.path, pinned) for library in loaded.libraries):
            found = ", ".join(library.path for library in drivers) or "an unknown library"
            yield f"the pinned driver is {pinned}, but the device is served by {found}"
            return
    yield from _displaced(ready, loaded.libraries)


def _displaced(ready: ReadyStack, libraries: Sequence[Library]) -> Iterator[str]:
    """Pinning the driver does not pin the compiler that it loads."""
    if ready.installed:
        prefix = ready.installed.prefix
        for library in libraries:
            if library.role in _PINNED and not Path(library.path).is_relative_to(prefix):
                stem = library.name.partition(".so")[0]
                if ready.installed.libraries(f"{stem}.so*"):
                    yield f"{library.path} was loaded in place of the stack's own {stem}"


def _unexpected(expect: Expect, loaded: Fingerprint) -> Iterator[str]:
    versions: list[tuple[str, str | None, str | None]] = [
        ("driver", expect.driver, loaded.device.driver),
        ("platform", expect.platform, loaded.device.platform),
        ("OS kernel", expect.kernel, loaded.os_kernel),
        ("firmware", expect.firmware, loaded.firmware),
    ]
    versions += [(f"module {m}", glob, loaded.modules.get(m)) for m, glob in expect.modules.items()]
    versions += [(f"package {p}", v, loaded.packages.get(p)) for p, v in expect.packages.items()]
    for what, glob, found in versions:
        if glob is not None and not (found is not None and fnmatchcase(found, glob)):
            if loaded.device.api == HOST and what in ("driver", "platform") and not found:
                yield (
                    f"expected {what} {glob}, which a SKU without `device` cannot ask; "
                    "expect `modules`, `packages` or `libraries` instead"
                )
            else:
                yield f"expected {what} {glob}, but {found or 'none'} is loaded"
    for glob, digest in expect.libraries.items():
        named = [library for library in loaded.libraries if path_matches(library.path, glob)]
        if not named:
            yield f"expected a library {glob}, but none is loaded"
        elif digest != "*" and not any(lib.sha256.startswith(digest.lower()) for lib in named):
            yield f"expected {glob} with SHA-256 {digest}, but it has {named[0].sha256}"


def requirement_faults(sku: Sku, device: Device) -> list[Fault]:
    """Returns a fault for each extension or language version that the SKU needs in vain."""
    problems = [
        f"the device lacks {name}" for name in sku.requires if name not in device.extensions
    ]
    if sku.opencl_c and device.opencl_c and float(device.opencl_c) < float(sku.opencl_c):
        problems.append(f"the device has OpenCL C {device.opencl_c}, not {sku.opencl_c}")
    return [Fault(Code.REQUIREMENT_MISSING, problem) for problem in problems]
