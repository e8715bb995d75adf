"""Follows the way by which a stack's processes find their drivers."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from perfgate.doctor.checks.container import is_container
from perfgate.measure.process import Cause, WorkerFault, WorkerProcess
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.measure.stacks.variables import withheld
from perfgate.model.checkup import Checkup, Health
from perfgate.model.findings import Code
from perfgate.model.units import some
from perfgate.node.apis.base import DriverApi
from perfgate.node.apis.opencl import OpenCL, vendors_under

_HIDING = (
    "ONEAPI_DEVICE_SELECTOR",
    "ZE_AFFINITY_MASK",
    "POCL_DEVICES",
    "RUSTICL_ENABLE",
    "VK_LOADER_DRIVERS_SELECT",
    "VK_LOADER_DRIVERS_DISABLE",
)
_WRAPPERS = ("LD_PRELOAD", "OPENCL_LAYERS", "VK_INSTANCE_LAYERS", "VK_LOADER_LAYERS_ENABLE")
_MAKERS = {
    "nvidia": "NVIDIA",
    "amd": "AMD",
    "intel": "Intel",
    "igdrcl": "Intel",
    "pocl": "PoCL",
    "rusticl": "Mesa",
    "mesa": "Mesa",
}
_TOPIC = "loader"
_PASSED_OVER = "The loader passes it over silently."
_Entries = tuple[list[tuple[str, str]], list[Checkup]]


def check_loader(ready: ReadyStack, timeout: float) -> Iterator[Checkup]:
    env = ready.command.env
    if image := ready.record.image:
        saw = f"{image.runtime} runs {image.name} (sha256 {image.digest[:12]})"
        yield Checkup("image", Health.OK, saw)
    set_here = {name: value for name, value in env.items() if str(ready.scratch) not in value}
    pointers = [name for api in ready.drivers.apis.values() for name in api.pointers]
    named = [
        n
        for n in set_here
        if n in (*pointers, *_WRAPPERS, *_HIDING) or n.endswith("_VISIBLE_DEVICES")
    ]
    if named:
        yield Checkup(
            _TOPIC,
            Health.WARN if set(_WRAPPERS) & set(named) else Health.OK,
            ready.command.scrub(", ".join(f"{name}={env[name]}" for name in named)),
            "These choose or wrap the driver and its devices, so other processes may see others.",
            "Unset those that are not meant.",
        )
    if dropped := [name for name in _WRAPPERS if name in os.environ and name not in env]:
        yield Checkup(
            _TOPIC,
            Health.WARN,
            f"{' and '.join(dropped)} is set here, and a gate's workers do not inherit it",
            "Other programs may see another driver than the one that is gated.",
            "Unset it, or name it in the stack's `pass_env`.",
        )
    if of_launcher := withheld(ready.stack):
        saw = f"{some(of_launcher)} came from perfgate's launcher; only `pass_env` hands them on"
        yield Checkup(_TOPIC, Health.OK, saw)
    for name, api in ready.drivers.apis.items():
        is_of_backend = name == ready.backend_apis[0] and not ready.stack.is_on_host
        if api.manifests and (is_of_backend or name in ready.drivers.by_api):
            yield from _of_api(ready, api, ready.drivers.by_api.get(name, ()), timeout)


def _of_api(
    ready: ReadyStack, api: DriverApi, brought: Sequence[str], timeout: float
) -> Iterator[Checkup]:
    if ready.stack.has_other_files and not brought:
        whose = "image" if ready.stack.image else "launcher"
        yield Checkup(_TOPIC, Health.UNAVAILABLE, f"the {whose} may have manifests of its own")
        return
    libraries = [("the stack", library) for library in brought]
    if not libraries:
        entries = _icd_entries if isinstance(api, OpenCL) else _entries
        libraries, problems = entries(api, ready.command.env)
        yield from problems
    for source, library in libraries:
        yield _library(ready, api, source, library, timeout)
    if isinstance(api, OpenCL):
        yield from _side_by_side([library for _, library in libraries])


def _side_by_side(libraries: Sequence[str]) -> Iterator[Checkup]:
    makers = {
        maker
        for name, maker in _MAKERS.items()
        for lib in libraries
        if name in lib.rpartition("/")[2].lower()
    }
    if len(makers) > 1:
        yield Checkup(
            _TOPIC,
            Health.WARN,
            f"drivers of {' and '.join(sorted(makers))} are installed side by side",
            "A program that takes the first platform may get either.",
            "Choose devices by type and vendor, or point OCL_ICD_VENDORS at one driver.",
        )


def _entries(api: DriverApi, env: Mapping[str, str]) -> _Entries:
    """Returns each library with the place that names it, and what is wrong with the manifests."""
    libraries, problems = [("a variable", library) for library in api.libraries_under(env)], []
    for manifest in api.manifests_under(env):
        try:
            libraries.append((str(manifest), api.library_in(manifest)))
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            saw, remedy = f"{manifest} cannot be read: {why}", "Install that driver again."
            problems.append(Checkup(_TOPIC, Health.FAIL, saw, _PASSED_OVER, remedy))
    if not libraries and not problems:
        remedy = (
            f"Install the vendor's {api.title} driver, or name its manifest in a stack's `icd`."
        )
        if is_container():
            remedy += " A container needs that file mounted too."
        saw, means = f"there is no manifest of a {api.title} driver", "The loader knows no driver."
        problems.append(Checkup(_TOPIC, Health.FAIL, saw, means, remedy))
    return libraries, problems


def _icd_entries(api: DriverApi, env: Mapping[str, str]) -> _Entries:
    """Reads OpenCL's .icd files, whose loaders take every character of the line."""
    place, files, problems = vendors_under(env), api.manifests_under(env), []
    libraries = [
        ("OCL_ICD_VENDORS" if library == str(place) else "OCL_ICD_FILENAMES", library)
        for library in api.libraries_under(env)
    ]
    for file in files:
        try:
            text = file.read_bytes()
        except OSError as error:
            problem = f"{file} cannot be read: {error.strerror}"
        else:
            line = text.decode(errors="replace").partition("\n")[0]
            if line.strip() and line == line.strip().removeprefix("\ufeff"):
                libraries.append((str(file), line))
                continue
            if line.strip():
                problem = f"{file} has a stray character in {line!r}"
            else:
                problem = f"{file} names no library"
        remedy = "Write the path of the driver's library into it: one line, with a plain LF."
        problems.append(Checkup(_TOPIC, Health.FAIL, problem, _PASSED_OVER, remedy))
    if not files and not libraries:
        state = "is empty: it has no .icd file" if place.is_dir() else "does not exist"
        remedy = "Install the vendor's OpenCL driver, or point OCL_ICD_VENDORS at its .icd file."
        if is_container():
            remedy += " A container needs that file mounted too."
        problem = f"the ICD vendor directory {place} {state}"
        means = "The loader knows no driver, so there is no platform."
        problems.append(Checkup(_TOPIC, Health.FAIL, problem, means, remedy))
    return libraries, problems


def _library(
    ready: ReadyStack, api: DriverApi, source: str, library: str, timeout: float
) -> Checkup:
    """Loads one library in a process of its own, with the stack's environment."""
    said, skipped = f"{source} names {library}", "The loader skips this driver silently."
    try:
        with closing(WorkerProcess(ready.command, timeout)) as worker:
            loaded = worker.ask("dlopen", library=library, symbols=api.symbols)
    except WorkerFault as error:
        if error.fault.code is Code.WORKER_FAILED or error.cause is Cause.EXITED:
            return Checkup(_TOPIC, Health.UNAVAILABLE, f"{said}: {error}", log=error.fault.log)
        does = "hangs" if error.fault.code is Code.HANG else "crashes"
        return Checkup(
            _TOPIC,
            Health.FAIL,
            f"{said}, which {does} as it is loaded ({error})",
            f"It takes down every {api.title} program, whichever device that wants.",
            "Install that driver again, or remove the file that names it.",
            error.fault.log,
        )
    if loaded["is_driver"]:
        return Checkup(_TOPIC, Health.OK, f"{said}, which loads")
    refusal = loaded["refusal"]  # These are the dynamic linker's words.
    if refusal is None:
        remedy = "Write the path of the driver's own library there, or remove it."
        return Checkup(
            _TOPIC, Health.FAIL, f"{said}, which is no {api.title} driver", skipped, remedy
        )
    missing = re.match(r"(.+?): cannot open shared object file: No such", refusal)
    if missing and missing[1] == library:
        remedy = "Install that driver again, or correct the path."
        if is_container():
            remedy += " In this container that file may be mounted, and its library not."
        return Checkup(_TOPIC, Health.FAIL, f"{said}, which is missing", skipped, remedy)
    if missing:
        is_intels = re.match("lib(imf|svml|irng|intlc)", missing[1])
        package = " (in intel-cmplr-lib-rt)" if is_intels else ""
        remedy = f"Install it{package}, and put its folder on LD_LIBRARY_PATH."
        said = f"{missing[1]} is missing, which {library} needs ({source} names that)"
        return Checkup(_TOPIC, Health.FAIL, said, skipped, remedy)
    remedy = "Install a driver that was built for this system."
    return Checkup(_TOPIC, Health.FAIL, f"{said}, which does not load: {refusal}", skipped, remedy)
