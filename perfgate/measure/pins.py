"""A pin says what a stack must load. This module compares it with what a worker has loaded."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from perfgate.measure.stacks.environment import ReadyStack
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import HOST, Device, Fingerprint, Library
from perfgate.model.plan import Expect, Sku
from perfgate.node.probes.libraries import path_matches

_PINNED = ("driver", "compiler", "runtime", "framework")


def pin_faults(ready: ReadyStack, loaded: Fingerprint, complete: bool = False) -> list[Fault]:
    """Returns a fault for each pin that a worker's libraries and versions do not meet.

    `complete` says that the driver has loaded all that it will. Until then, a pin on a library
    that is not loaded is left to `library_faults`.
    """
    expect = ready.stack.expect
    problems = [*_wrong_libraries(ready, loaded), *_other_versions(expect, loaded)]
    faults = [Fault(Code.PIN_MISMATCH, problem) for problem in problems]
    is_due = complete and not ready.stack.is_on_host
    return faults + library_faults(ready, loaded.libraries, expect.libraries if is_due else ())


def library_faults(
    ready: ReadyStack, libraries: Sequence[Library], due: Collection[str]
) -> list[Fault]:
    """Returns a fault for each pinned library that has another digest, or is `due` and absent."""
    problems = []
    for glob, digest in ready.stack.expect.libraries.items():
        named = [library for library in libraries if path_matches(library.path, glob)]
        if not named:
            problems += [f"expected a library {glob}, but none is loaded"] * (glob in due)
        elif digest != "*" and not any(lib.sha256.startswith(digest.lower()) for lib in named):
            problems.append(f"expected {glob} with SHA-256 {digest}, but it has {named[0].sha256}")
    return [Fault(Code.PIN_MISMATCH, problem) for problem in problems]


def pinnable(ready: ReadyStack, loaded: Fingerprint) -> tuple[Library, ...]:
    """Returns the libraries that can meet a pin. On the host, only the programs' can."""
    return (*(() if ready.stack.is_on_host else loaded.libraries), *loaded.of_programs)


def pins_met_by(ready: ReadyStack, paths: Collection[str]) -> set[str]:
    """Returns the globs of the pinned libraries that are among these files, of whatever digest."""
    globs = ready.stack.expect.libraries
    return {glob for glob in globs if any(path_matches(path, glob) for path in paths)}


def displaced_faults(ready: ReadyStack, libraries: Sequence[Library]) -> list[Fault]:
    """Returns a fault for each of a program's libraries that stands in for the stack's own."""
    return [Fault(Code.PIN_MISMATCH, problem) for problem in _displaced(ready, libraries)]


def is_library(path: str, pinned: Path) -> bool:
    """Returns whether the path is the pinned library.

    A bare name stands for any version of that library, in any folder.
    """
    if pinned.is_absolute():
        return path in (str(pinned), str(pinned.resolve()))  # An image has resolved its own.
    return Path(path).name.partition(".so")[0] == pinned.name.partition(".so")[0]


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
    """Yields a message for each library that was loaded in place of the stack's own.

    Pinning the driver does not pin the compiler that it loads.
    """
    if ready.installed:
        prefix = ready.installed.prefix
        for library in libraries:
            if library.role in _PINNED and not Path(library.path).is_relative_to(prefix):
                stem = library.name.partition(".so")[0]
                if ready.installed.libraries(f"{stem}.so*"):
                    yield f"{library.path} was loaded in place of the stack's own {stem}"


def _other_versions(expect: Expect, loaded: Fingerprint) -> Iterator[str]:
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


def requirement_faults(sku: Sku, device: Device) -> list[Fault]:
    """Returns a fault for each extension or language version that the SKU needs in vain."""
    problems = [
        f"the device lacks {name}" for name in sku.requires if name not in device.extensions
    ]
    if sku.opencl_c and device.opencl_c and float(device.opencl_c) < float(sku.opencl_c):
        problems.append(f"the device has OpenCL C {device.opencl_c}, not {sku.opencl_c}")
    return [Fault(Code.REQUIREMENT_MISSING, problem) for problem in problems]
