"""Finds the drivers among a stack's installed files, whatever their API."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perfgate.measure.stacks.cache import Installed
from perfgate.measure.stacks.installers import package_of
from perfgate.model.errors import StackError
from perfgate.model.plan import Stack
from perfgate.node.apis.base import DriverApi

NO_DRIVER = "none"  # As a stack's `icd`, it says that no driver among its packages is under test.
Apis = Mapping[str, DriverApi]


@dataclass(frozen=True)
class Drivers:
    """The drivers that a stack brings or names."""

    apis: Apis  # These are all the declared ones.
    by_api: dict[str, tuple[str, ...]]
    of_backend: str | None  # This library must serve the device. Without one, the node chooses.


def apis_of(backend: str, apis: Apis, env: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the APIs whose drivers may serve a backend, with the preferred one first."""
    return (backend in apis and apis[backend].runs_over(env)) or (backend,)


def find_drivers(stack: Stack, installed: Installed | None, apis: Apis) -> Drivers:
    stack_apis = apis_of(stack.backend, apis, stack.env)
    by_api: dict[str, tuple[str, ...]] = {}
    if stack.found:
        by_api[_api_of(stack.found.library, stack, apis)] = (stack.found.library,)
    elif stack.icd != NO_DRIVER:
        if stack.icd:
            name = _api_of(stack.icd, stack, apis)
            api = apis.get(name, DriverApi())
            by_api[name] = (_named_driver(stack, stack.icd, api, installed),)
        for name, api in apis.items():
            is_needed = (
                name in stack_apis and not by_api.keys() & set(stack_apis) and not stack.is_on_host
            )
            if installed and name not in by_api:
                by_api[name] = _brought(api, stack, installed, is_needed)
                by_api = {key: libraries for key, libraries in by_api.items() if libraries}
    serving = next((by_api[name] for name in stack_apis if name in by_api), ())
    if stack.is_on_host:
        return Drivers(apis, by_api, None)
    if installed and len(serving) > 1:
        example = serving[0].replace(str(installed.prefix), "{prefix}")
        raise StackError(
            f"stack '{stack.name}' installs several drivers: {', '.join(serving)}",
            f"Choose one, as in `icd: '{example}'`.",
            stack.place,
        )
    if not serving and stack.icd != NO_DRIVER and _is_meant_to_bring_one(stack, apis):
        problem, remedy = f"stack '{stack.name}' holds no driver", "Add its package."
        raise StackError(
            problem, remedy if stack.files else "Take a release with one.", stack.place
        )
    return Drivers(apis, by_api, serving[0] if serving else None)


def _is_meant_to_bring_one(stack: Stack, apis: Apis) -> bool:
    """Returns whether the stack must bring a driver of its own.

    Otherwise the node's own driver would be measured under the stack's name.
    """
    of_drivers = apis.get(stack.backend, DriverApi()).loader_packages
    is_named = any(package_of(spec, conda=True) in of_drivers for spec in stack.conda)
    return is_named or (stack.needs_driver and bool(stack.files))


def refuse_other_api(stack: Stack, drivers: Drivers) -> None:
    """Refuses a stack whose drivers its backend cannot use. Only the user's own code could."""
    if stack.backend != Stack.backend and not stack.files:
        return  # Its backend was written on purpose, and packages bring drivers by the way.
    api = drivers.apis.get(stack.backend)
    if not api or not drivers.by_api:
        return
    if drivers.by_api.keys().isdisjoint((stack.backend, stack.fallback, *api.over)):
        brought = max(drivers.by_api, key=lambda name: bool(drivers.apis[name].pointers))
        raise StackError(
            f"stack '{stack.name}' holds a driver for {brought}, and none for {stack.backend}",
            f"Write `backend: {brought}`, or add the package with the other driver. "
            f"If the node's own is under test, write `icd: {NO_DRIVER}`.",
            stack.place,
        )


def _api_of(file: str, stack: Stack, apis: Apis) -> str:
    """Tells by its name whose library or manifest this is. In doubt, it is the backend's."""
    stack_apis = apis_of(stack.backend, apis, stack.env)
    for name in (*stack_apis, *apis) if stack.backend in apis else ():
        if apis[name].has_driver(file) or apis[name].is_manifest(Path(file)):
            return name
    return stack_apis[0]


def _brought(
    api: DriverApi, stack: Stack, installed: Installed, is_needed: bool
) -> tuple[str, ...]:
    """Returns the stack's drivers of one API. A manifest is often left to an install script."""
    prefix = installed.prefix
    places = ("**/{}",) if stack.files else ("etc/{}", "share/{}")
    globs = [place.format(glob) for place in places for glob in api.manifests]
    manifests = sorted(path for glob in globs for path in prefix.glob(glob) if path.is_file())
    manifests = [path for path in manifests if not path.name.startswith(".")]
    by_name = [path for glob in api.libraries for path in installed.libraries(glob)]
    named = [path for manifest in manifests if (path := _rerooted(manifest, api, stack, installed))]
    # A wheel's manifests do not work, and some are for an emulator.
    found = (by_name or named) if stack.pip else (named or by_name)
    if manifests and not found and is_needed:
        if stack.files:
            raise _lacks_library(manifests[0], api, stack)
        return tuple(_library_in(manifest, api, stack) for manifest in manifests)
    return tuple({path.resolve(): str(path) for path in found}.values())


def _rerooted(manifest: Path, api: DriverApi, stack: Stack, installed: Installed) -> Path | None:
    """Returns the stack's own copy of the library that a manifest names for a real install."""
    named = Path(_library_in(manifest, api, stack))
    copies = [folder / named.name for folder in installed.library_folders]
    if named.is_absolute():
        # An archive may hold its system's root in a folder of its own.
        roots = [root for root in manifest.parents if root.is_relative_to(installed.prefix)]
        copies = [named, *(root / named.relative_to("/") for root in reversed(roots)), *copies]
    for copy in copies:
        if copy.is_file() and copy.resolve().is_relative_to(installed.prefix.resolve()):
            return copy
    return None


def _lacks_library(manifest: Path, api: DriverApi, stack: Stack) -> StackError:
    library = _library_in(manifest, api, stack)
    return StackError(
        f"{manifest.name} in stack '{stack.name}' names {library}, which none of its files holds",
        "Add the package with that library.",
        stack.place,
    )


def _named_driver(stack: Stack, icd: str, api: DriverApi, installed: Installed | None) -> str:
    path = Path(icd.replace("{prefix}", str(installed.prefix)) if installed else icd)
    if path.suffix == ".icd" or api.is_manifest(path):
        if not (stack.files and installed and path.is_relative_to(installed.prefix)):
            return _library_in(path, api, stack)
        if library := _rerooted(path, api, stack, installed):
            return str(library)
        raise _lacks_library(path, api, stack)
    if installed and "/" not in icd and (libraries := installed.libraries(icd)):
        return str(libraries[0])
    # A bare name is for the dynamic linker to find, and a launcher may have files that we do not.
    if path.is_absolute() and not stack.has_other_files and not path.is_file():
        raise StackError(
            f"the `icd` of stack '{stack.name}' is not a file: {path}",
            "Name one .icd file, one Vulkan manifest, or the driver's library.",
            stack.place,
        )
    return str(path)


def _library_in(manifest: Path, api: DriverApi, stack: Stack) -> str:
    try:
        return api.library_in(manifest)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it names no library"
        raise StackError(
            f"cannot use {manifest}, the `icd` of stack '{stack.name}': {reason}",
            "Name a manifest that holds the path of the driver's library, or that library.",
            stack.place,
        ) from None
