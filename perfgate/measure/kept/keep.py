"""Makes the copy of a node's driver and proves it, and turns a copy into a stack for a duel."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.judge.known_faults import unwaived
from perfgate.measure.devices import is_from
from perfgate.measure.kept import copies
from perfgate.measure.kept.files import driver_files, of_driver
from perfgate.measure.pins import is_library
from perfgate.measure.plugins import declared_apis
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session
from perfgate.measure.stacks.drivers import apis_of
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Fingerprint, Library
from perfgate.model.plan import Expect, FoundDriver, Stack
from perfgate.model.run import Measurement
from perfgate.model.units import count, some
from perfgate.progress import Progress


class _NotKept(Exception):
    """The reason why a driver cannot be copied, or why its copy is not the same driver."""


def is_of_node(stack: Stack) -> bool:
    """Whether the stack runs a driver of the node's, which an upgrade would replace."""
    return not (stack.requested or stack.has_other_files)


def is_tied_to_module(loaded: Fingerprint) -> bool:
    """Returns whether the driver runs under only one release of its module, as NVIDIA's does.

    NVIDIA's `cuda-compat` is made to run over other releases.
    """
    is_compat = "compat" in Path(loaded.driver_path or "").parent.name
    return is_from("NVIDIA", loaded.device) and "nvidia" in loaded.modules and not is_compat


def with_stack(selection: Selection, key: str, stack: Stack) -> Selection:
    plan = replace(selection.plan, stacks=selection.plan.stacks | {key: stack})
    return replace(selection, plan=plan)


def under_copy(stack: Stack, copy: FoundDriver) -> Stack:
    """Returns the stack with the copy as its driver.

    The stack's pins may be of a later driver by now, so the copy is not held to them.
    """
    return replace(stack, found=copy, expect=Expect())


def alone(selection: Selection, sku: str, stack: Stack) -> Stack:
    """Returns the stack with only the driver that serves the SKU, though the node may have several.

    A copy runs alone, so the installed driver must too if the two are to be compared.
    """
    if not is_of_node(stack):
        return stack
    selection = replace(selection, most_devices=1)
    first = _measure(selection, sku, stack, Session.prove, Progress())[0]
    if not first.stack or not (loaded := first.fingerprint):
        return stack
    entries = _entry_libraries(stack, first.stack.driver, loaded)
    for entry in entries:
        pinned = replace(stack, found=FoundDriver(entry))
        if len(entries) == 1 or entry == loaded.driver_path:
            return pinned
        now = _measure(selection, sku, pinned, Session.prove, Progress())[0].fingerprint
        if now and (now.device.driver, now.driver_path) == (
            loaded.device.driver,
            loaded.driver_path,
        ):
            return pinned
    return stack


def keep_driver(selection: Selection, sku: str, stack: Stack, progress: Progress) -> Measurement:
    """Returns what a trial under the copy loaded, or else a fault that says why there is none.

    The log of its note lists the node's other copies.
    """
    progress.note(f"{sku}: keeping a copy of the driver, and proving it")
    selection = replace(selection, most_devices=1)
    try:
        return _keep(selection, sku, alone(selection, sku, stack), progress)
    except InputError as error:
        why = error.in_one_line
    except OSError as error:
        why = f"cannot read {error.filename}: {error.strerror}"
    except _NotKept as error:
        why = str(error)
    return Measurement(faults=(Fault(Code.DRIVER_NOT_KEPT, why),))


def _keep(selection: Selection, sku: str, stack: Stack, progress: Progress) -> Measurement:
    if stack.found is None:
        raise _NotKept("none of the loaded libraries is known to be the driver")
    folder, library = copies.kept_folder(selection.plan), Path(stack.found.library)
    installed, original = _trial(selection, sku, stack, progress, "the driver by itself")
    assert installed.fingerprint
    progress.status("finding the driver's files")
    files = driver_files(original, leave_out=folder.resolve())
    name = copies.name_of(files, installed.fingerprint.device.driver)
    library_folders = list(
        dict.fromkeys([library.parent, *(Path(o.path).parent for o in original)])
    )

    def prove(copy: FoundDriver) -> Measurement:
        tried, loaded = _trial(selection, sku, under_copy(stack, copy), progress, "its copy")
        _refuse_other_code(original, loaded)
        return tried

    if (copy := copies.find_copy(folder, name)) and copies.is_whole(folder / name, files):
        proof = prove(copy)
    else:
        progress.status(f"copying {count(len(files), 'file')}")
        with copies.new_copy(folder, name, files, library, library_folders) as copy:
            proof = prove(copy)
    said = f"a copy of driver {installed.fingerprint.device.driver} is kept in {folder / name}"
    note = Fault(Code.KEPT_DRIVER, said, log="\n".join(copies.other_copies(folder, name)))
    return replace(proof, results=(), faults=(), notes=(note,))


def _measure(
    selection: Selection,
    sku: str,
    stack: Stack,
    work: Callable[[Session], None],
    progress: Progress,
) -> list[Measurement]:
    selection = with_stack(selection, stack.name, stack)
    return [
        measurement
        for (measurement,) in on_each_device(selection, sku, [stack.name], work, progress)
    ]


def _trial(
    selection: Selection, sku: str, stack: Stack, progress: Progress, what: str
) -> tuple[Measurement, list[Library]]:
    """Runs and checks every benchmark once, so that the driver loads all that it will."""
    devices = _measure(selection, sku, stack, Session.trial, progress)
    waivers = selection.plan.policy.waivers
    if faults := [fault for device in devices for fault in unwaived(device, waivers, today=None)]:
        where = f" in {faults[0].benchmark}" if faults[0].benchmark else ""
        raise _NotKept(f"{what} fails{where}: {faults[0].message}")
    loaded = {
        lib
        for measurement in devices
        if measurement.fingerprint
        for lib in measurement.fingerprint.libraries
    }
    return devices[0], of_driver(sorted(loaded, key=lambda library: library.path))


def _refuse_other_code(original: Sequence[Library], loaded: Sequence[Library]) -> None:
    folders = {Path(library.path).parent for library in original}
    if strays := [library.path for library in loaded if Path(library.path).parent in folders]:
        raise _NotKept(f"its copy still loads {some(strays)}, which an upgrade would replace")
    before, after = (
        {(library.name, library.sha256) for library in side} for side in (original, loaded)
    )
    if differing := sorted({name for name, _ in before ^ after}):
        raise _NotKept(f"its copy does not load the same code: {some(differing)}")


def _entry_libraries(stack: Stack, pointed_at: str | None, loaded: Fingerprint) -> list[str]:
    """Returns the loaded libraries at which the loader may enter the driver, the likeliest first.

    A manifest may name a thin library in front of the one that does the work. That is part of
    the driver too, so what the loader was given counts before what the worker found.
    """
    named = [pointed_at] if pointed_at else _named_by_node(stack)
    paths = [library.path for library in loaded.libraries]
    entries = [path for path in paths if any(is_library(path, Path(name)) for name in named)]
    entries = entries or [library.path for library in loaded.libraries if library.role == "driver"]
    return sorted(entries, key=lambda path: path != loaded.driver_path)


def _named_by_node(stack: Stack) -> list[str]:
    apis, env = declared_apis(), os.environ | stack.env
    used_apis = [apis[name] for name in apis_of(stack.backend, apis, env) if name in apis]
    return [library for api in used_apis for library in api.drivers_under(env)]
