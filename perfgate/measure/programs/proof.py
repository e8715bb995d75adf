"""The dynamic linker tells what a program has loaded. This module holds that against its stack."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from perfgate.measure.pins import displaced_faults, is_library, library_faults, pins_met_by
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.measure.usage import added_to, search_path
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Fingerprint, Library
from perfgate.node.probes.libraries import locate, path_matches, role_of

_LOG = "linker"
_LOADED = re.compile(r"(?:calling init|transferring control): (.+)")


def tracing(ready: ReadyStack) -> dict[str, str]:
    """Returns the variables under which a program and its children log what they load."""
    for file in ready.scratch.glob(f"{_LOG}.*"):
        file.unlink()
    # Of the logs that name each file, this is the shortest, and no longer for a longer search path.
    return {"LD_DEBUG": "reloc", "LD_DEBUG_OUTPUT": str(ready.scratch / _LOG)}


def traced(ready: ReadyStack, command: str, folder: str) -> set[str]:
    """Returns the files that ran. The command counts too, since a script or a static one is not."""
    names = {command}
    for file in ready.scratch.glob(f"{_LOG}.*"):
        with suppress(OSError):
            names.update(_LOADED.findall(file.read_text(errors="replace")))
    find = ready.container.locate if ready.container else locate
    return find(names, _path_in(ready, folder), folder)


def worth_recording(ready: ReadyStack, loaded: Collection[str], folder: str) -> list[str]:
    """Returns the drivers and their parts, the stack's own files, and all that a pin names."""
    folders = {*search_path(ready, "LD_LIBRARY_PATH", folder), *search_path(ready, "PATH", folder)}
    return sorted(
        path
        for path in loaded
        if role_of(path, ready.roles) != "support"
        or Path(path).parent in folders
        or _is_own(ready, path)
        or _is_pinned(ready, path)
    )


def faults_of_run(
    ready: ReadyStack, libraries: Sequence[Library], loaded: set[str], first: set[str], folder: str
) -> list[Fault]:
    """Returns what is wrong with the files of one run. The program's `first` run loaded those.

    A later run may do without a compiler, whose work is cached by then.
    """
    needed = {path for path in first if role_of(path, ready.roles) != "compiler"}
    faults = library_faults(ready, libraries, due=pins_met_by(ready, needed))
    faults += displaced_faults(ready, libraries)
    faults += filter(None, [_library_path_fault(ready, loaded, folder)])
    places = added_to(ready, "LD_LIBRARY_PATH", folder, None)
    places += [ready.installed.prefix] if ready.installed else []
    below = tuple(f"{place}/" for place in places)
    drivers = {path for path in needed if role_of(path, ready.roles) == "driver"}
    for files in (drivers, {path for path in needed if path.startswith(below)}):
        if files and files.isdisjoint(loaded):
            message = f"its first run loaded {min(files)}, and a later one did not"
            faults.append(Fault(Code.PIN_MISMATCH, message))
    return faults


def stand_ins(ready: ReadyStack, folder: str) -> dict[str, Fault]:
    """Returns the programs that the PATH finds in place of the stack's own of the same name.

    Each has the fault that it is to run it.
    """
    added_folders = [] if ready.container else added_to(ready, "PATH", folder, None)
    offered = [file for place in added_folders for file in place.glob("*")]
    if (installed := ready.installed) and installed.unpacked:
        offered += [file for place in installed.program_folders for file in place.glob("*")]
        offered += [file for file in installed.prefix.rglob("*") if os.access(file, os.X_OK)]
    programs = {file.name: file for file in offered if file.is_file() and ".so" not in file.name}
    path, faults = _path_in(ready, folder), {}
    for name, file in programs.items():
        found = shutil.which(name, path=path)
        if not found or _is_own(ready, found) or Path(found).parent.resolve() in added_folders:
            continue
        if not file.samefile(found):
            why = "is not first on the PATH" if os.access(file, os.X_OK) else "is not executable"
            message = f"it runs {found}, as the stack's {file} {why}"
            faults[os.path.realpath(found)] = Fault(Code.STACK_UNUSED, message)
    return faults


def _path_in(ready: ReadyStack, folder: str) -> str:
    """Returns the programs' PATH as it reads in the folder in which they run."""
    entries = ready.program_env.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(str(Path(folder, entry)) for entry in entries)


def _is_own(ready: ReadyStack, path: str) -> bool:
    return bool(ready.installed and Path(path).is_relative_to(ready.installed.prefix))


def _library_path_fault(ready: ReadyStack, loaded: Collection[str], start: str) -> Fault | None:
    """Returns a fault if the stack's LD_LIBRARY_PATH has no effect.

    A mistyped folder, or a program's RPATH, would leave both sides the same libraries.
    """
    folders = search_path(ready, "LD_LIBRARY_PATH", start)
    if not folders or not ready.stack.is_on_host or ready.stack.has_other_files:
        return None
    offered = [file for folder in folders for file in folder.glob("*.so*")]
    if not {str(file.resolve()) for file in offered}.isdisjoint(loaded):
        return None
    stems = {file.name.partition(".so")[0] for file in offered}
    if others := sorted(path for path in loaded if Path(path).name.partition(".so")[0] in stems):
        message = f"it loads {', '.join(others)}, and nothing from the stack's LD_LIBRARY_PATH"
        return Fault(Code.PIN_MISMATCH, message)
    message = f"the stack's LD_LIBRARY_PATH names {folders[0]}, which holds no library"
    return None if offered else Fault(Code.PIN_MISMATCH, message)


def _is_pinned(ready: ReadyStack, path: str) -> bool:
    return any(path_matches(path, glob) for glob in ready.stack.expect.libraries)


def _claims(ready: ReadyStack) -> dict[str, Sequence[str]]:
    """Returns the drivers that the stack brings, or that its own variables name, by their API."""
    stack, apis = ready.stack, ready.drivers.apis
    named: dict[str, Sequence[str]] = {
        name: api.drivers_under(ready.program_env)
        for name, api in apis.items()
        if stack.env.keys() & set(api.pointers) and not stack.has_other_files
    }
    return named | ready.drivers.by_api


def driver_fault(ready: ReadyStack, worker: Fingerprint, loaded: Collection[str]) -> Fault | None:
    """Returns a pin mismatch if the program has not used the stack's drivers.

    It returns `driver-unproven`, which is a note, if the program has loaded no driver where the
    stack's is there for the worker's sake, or if the node's own drivers are under test.
    """
    claims = _claims(ready)
    claimed = [library for libraries in claims.values() for library in libraries]
    served = {library.path for library in worker.libraries if library.role == "driver"}
    of_stack = {path for path in loaded if any(is_library(path, Path(claim)) for claim in claimed)}
    drivers = of_stack | {path for path in loaded if role_of(path, ready.roles) == "driver"}
    is_of_node = not claims or ready.stack.found is not None
    is_for_worker = not ready.stack.is_on_host and claims.keys() <= set(ready.backend_apis)
    if is_for_worker:
        of_stack |= drivers & served
    others = sorted(drivers - of_stack - served)
    if of_stack:
        problems = [] if is_of_node else list(_rivals(ready, claims, of_stack, others))
    elif is_of_node:
        problems = _of_apis(ready, () if ready.stack.is_on_host else ready.backend_apis, others)
    else:
        problems = sorted(drivers)
    if problems:
        how = "beside" if of_stack else "and not"
        whose = f"the stack's driver ({', '.join(claimed)})" if claimed else "the stack's driver"
        return Fault(Code.PIN_MISMATCH, f"it loads {', '.join(problems)}, {how} {whose}")
    if of_stack or (is_of_node and ready.stack.is_on_host):
        return None
    if is_for_worker:
        what = f"only {', '.join(others)}" if others else "no driver"
        return Fault(Code.DRIVER_UNPROVEN, f"was seen to load {what}")
    named = ", ".join(claimed) or "one that its `env` names"
    return Fault(Code.PIN_MISMATCH, f"it loads no driver at all, and the stack brings {named}")


def _of_apis(ready: ReadyStack, names: Collection[str], drivers: Sequence[str]) -> list[str]:
    apis = [api for name, api in ready.drivers.apis.items() if name in names]
    return [path for path in drivers if any(api.has_driver(path) for api in apis)]


def _rivals(
    ready: ReadyStack,
    claims: Mapping[str, Sequence[str]],
    own: Collection[str],
    others: Sequence[str],
) -> Iterator[str]:
    """Yields the drivers that may have done the work in place of the stack's.

    A library beside the stack's driver is a part of that, unless a loader could enter there.
    """
    apis = [api for name, api in ready.drivers.apis.items() if name in claims]
    entries = [re.sub(r"\.so.*", ".so*", glob) for api in apis for glob in api.libraries]
    folders = {Path(path).parent for path in own}
    for path in others:
        is_part = Path(path).parent in folders and not any(path_matches(path, g) for g in entries)
        if not (is_part or _is_own(ready, path) or _is_pinned(ready, path)):
            yield path
