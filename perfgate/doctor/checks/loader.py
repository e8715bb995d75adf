"""These checks follow the way by which a stack's processes find their OpenCL driver."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from perfgate.doctor.checks.container import is_container
from perfgate.measure.process import Cause, WorkerFault, WorkerProcess
from perfgate.measure.stacks.drivers import OVER_OPENCL
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.model.checkup import Checkup, Health
from perfgate.model.findings import Code

VENDORS = "/etc/OpenCL/vendors"
_REDIRECTS = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH", "OPENCL_LAYERS")
_HIDING = (
    "LD_PRELOAD",
    "ZE_ENABLE_ALT_DRIVERS",
    "ONEAPI_DEVICE_SELECTOR",
    "ZE_AFFINITY_MASK",
    "POCL_DEVICES",
    "RUSTICL_ENABLE",
)
_WRAPPERS = ("LD_PRELOAD", "OPENCL_LAYERS")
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


def check_loader(ready: ReadyStack, timeout: float) -> Iterator[Checkup]:
    env = ready.command.env
    set_here = {name: value for name, value in env.items() if str(ready.scratch) not in value}
    named = [n for n in set_here if n in (*_REDIRECTS, *_HIDING) or n.endswith("_VISIBLE_DEVICES")]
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
    if ready.stack.backend not in OVER_OPENCL:
        return
    if ready.stack.launcher and not ready.driver:
        yield Checkup(_TOPIC, Health.UNAVAILABLE, "the launcher may have .icd files of its own")
        return
    libraries = {"the stack": ready.driver} if ready.driver else {}
    if not libraries:
        libraries, problems = _entries(env)
        yield from problems
    for source, library in libraries.items():
        yield _library(ready, source, library, timeout)
    makers = {
        maker
        for name, maker in _MAKERS.items()
        for lib in libraries.values()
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


def _entries(env: Mapping[str, str]) -> tuple[dict[str, str], list[Checkup]]:
    """Returns each library under the place that names it, and what is wrong with the .icd files."""
    place = Path(env.get("OCL_ICD_VENDORS") or env.get("OPENCL_VENDOR_PATH") or VENDORS)
    extra = filter(None, env.get("OCL_ICD_FILENAMES", "").split(":"))
    libraries = {f"OCL_ICD_FILENAMES, entry {n}": lib for n, lib in enumerate(extra, start=1)}
    files, problems = [], []
    if place.is_dir():
        files = sorted(place.glob("*.icd"))
    elif place.suffix == ".icd":
        files = [place]
    if ".so" in place.name and not place.is_dir():
        libraries["OCL_ICD_VENDORS"] = str(place)
    for file in files:
        is_bare_name = len(file.parts) == 1 and not file.exists()
        try:
            text = (Path(VENDORS) / file if is_bare_name else file).read_bytes()
        except OSError as error:
            problem = f"{file} cannot be read: {error.strerror}"
        else:
            line = text.decode(errors="replace").partition("\n")[0]
            if line.strip() and line == line.strip().removeprefix("\ufeff"):
                libraries[str(file)] = line
                continue
            if line.strip():
                problem = f"{file} has a stray character in {line!r}"
            else:
                problem = f"{file} names no library"
        remedy = "Write the path of the driver's library into it: one line, with a plain LF."
        means = "The loader passes it over silently."
        problems.append(Checkup(_TOPIC, Health.FAIL, problem, means, remedy))
    if not files and not libraries:
        state = "is empty: it has no .icd file" if place.is_dir() else "does not exist"
        remedy = "Install the vendor's OpenCL driver, or point OCL_ICD_VENDORS at its .icd file."
        if is_container():
            remedy += " A container needs that file mounted too."
        problem = f"the ICD vendor directory {place} {state}"
        means = "The loader knows no driver, so there is no platform."
        problems.append(Checkup(_TOPIC, Health.FAIL, problem, means, remedy))
    return libraries, problems


def _library(ready: ReadyStack, source: str, library: str, timeout: float) -> Checkup:
    """Loads one library in a process of its own, with the stack's environment."""
    said, skipped = f"{source} names {library}", "The loader skips this driver silently."
    try:
        with closing(WorkerProcess(ready.command, timeout)) as worker:
            loaded = worker.ask("dlopen", library=library)
    except WorkerFault as error:
        if error.fault.code is Code.WORKER_FAILED or error.cause is Cause.EXITED:
            return Checkup(_TOPIC, Health.UNAVAILABLE, f"{said}: {error}", log=error.fault.log)
        does = "hangs" if error.fault.code is Code.HANG else "crashes"
        return Checkup(
            _TOPIC,
            Health.FAIL,
            f"{said}, which {does} as it is loaded ({error})",
            "It takes down every OpenCL program, whichever device that wants.",
            "Install that driver again, or remove its .icd file.",
            error.fault.log,
        )
    if loaded["is_driver"]:
        return Checkup(_TOPIC, Health.OK, f"{said}, which loads")
    refusal = loaded["refusal"]  # These are the dynamic linker's words.
    if refusal is None:
        remedy = "Write the path of the driver's own library there, or remove it."
        return Checkup(_TOPIC, Health.FAIL, f"{said}, which is no OpenCL driver", skipped, remedy)
    missing = re.match(r"(.+?): cannot open shared object file: No such", refusal)
    if missing and missing[1] == library:
        remedy = "Install that driver again, or correct the path."
        if is_container():
            remedy += " In this container the .icd file may be mounted, and its library not."
        return Checkup(_TOPIC, Health.FAIL, f"{said}, which is missing", skipped, remedy)
    if missing:
        is_intels = re.match("lib(imf|svml|irng|intlc)", missing[1])
        package = " (in intel-cmplr-lib-rt)" if is_intels else ""
        remedy = f"Install it{package}, and put its folder on LD_LIBRARY_PATH."
        said = f"{missing[1]} is missing, which {library} needs ({source} names that)"
        return Checkup(_TOPIC, Health.FAIL, said, skipped, remedy)
    remedy = "Install a driver that was built for this system."
    return Checkup(_TOPIC, Health.FAIL, f"{said}, which does not load: {refusal}", skipped, remedy)
