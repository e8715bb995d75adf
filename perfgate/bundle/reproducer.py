"""Writes the files that show a fault without perfgate installed.

run.sh installs the drivers. Under each, reproduce.py has the worker's own code run case.json.
"""

import hashlib
import io
import json
import posixpath
import re
import shlex
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from perfgate.measure.devices import is_from
from perfgate.measure.kept.copies import MANIFEST
from perfgate.measure.kept.files import of_driver
from perfgate.measure.plugins import BACKENDS, PROBES, declared_apis, plugins
from perfgate.measure.stacks.drivers import apis_of
from perfgate.measure.tools import shader_tools
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import HOST, TORCH, Device, StackRecord
from perfgate.model.metrics import series_of
from perfgate.model.pair import Pair, Reference
from perfgate.model.run import Result
from perfgate.model.shaders import is_glsl, is_shader
from perfgate.model.workloads import WorkTrait
from perfgate.node.backends.base import BuildError
from perfgate.node.backends.shaders import needs_compiler, spirv_of
from perfgate.node.benchmarks.catalog import ANY_DEVICE, built_in
from perfgate.node.sources import KERNELS, for_api, is_cuda
from perfgate.progress import Progress
from perfgate.scrubber.digests import without_digest
from perfgate.scrubber.text import HIDDEN

_PACKAGE = Path(__file__).parent.parent
# The worker and the stopwatch import nothing of perfgate but these.
_CARRIED = (
    "__init__.py", "version.py", "model/*.py", "scrubber/*.py", "node/**/*.py",
    "measure/programs/stopwatch.py", "measure/programs/memory_sum.py",
)  # fmt: skip
# Each backend's binding, as its module and the packages that bring that. The others use ctypes.
_BINDINGS = {
    "opencl": ("pyopencl", ["pyopencl"]),
    "cuda": ("cuda", ["cuda-bindings==13.*", "nvidia-cuda-nvrtc==13.*"]),
    "sycl": ("dpctl", ["dpctl"]),
}
_KEPT = "{kept driver}"
_FILLED_BY_SHELL = {"~/": "$HOME/", "{prefix}": "$PWD/$1", _KEPT: "$(of_copy library)"}


def _quoted(word: str) -> str:
    """Quotes a word, but lets the shell fill in the home folder and the stack's folder."""
    quoted = "'" + word.replace("'", "'\\''") + "'"
    if not any(mark in word for mark in _FILLED_BY_SHELL):
        return shlex.quote(word)
    for mark, filled in _FILLED_BY_SHELL.items():
        quoted = quoted.replace(mark, f"'\"{filled}\"'")
    return quoted.removeprefix("''").removesuffix("''")


def _pointing(stack: StackRecord, is_kept: bool) -> tuple[dict[str, str], list[str]]:
    """Returns the manifests of the stack's drivers, and the assignments that name them."""
    apis, drivers = declared_apis(), stack.drivers
    if not drivers and stack.driver:  # An earlier release recorded only the backend's.
        drivers = {apis_of(stack.backend, apis, {})[0]: (stack.driver,)}
    files: dict[str, str] = {}
    variables: dict[str, str] = {}
    for name in sorted(drivers.keys() & apis.keys()):
        libraries = [_KEPT] if is_kept else drivers[name]
        pointing = apis[name].point_at(libraries, "{prefix}-vendors", for_worker=False)
        files |= {_quoted(path): _quoted(text.strip()) for path, text in pointing.files.items()}
        variables |= pointing.variables
    return files, [f"{name}={_quoted(value)}" for name, value in variables.items()]


def _program_paths(stack: StackRecord) -> list[str]:
    """Returns the script's lines that set PATH. A command finds the stack's programs first."""
    if not (stack.installer or stack.unpacking):
        return []
    return ['PATH="$PWD/$1/bin:$PWD/$1/usr/bin:$PWD/$1/usr/local/bin:$PATH"']


def _variables(stack: StackRecord, first: str = "") -> list[str]:
    """Returns the shell's assignments. `first` is a quoted word that starts the library path."""
    settings = {key: without_digest(value) for key, value in stack.settings.items()}
    env = {k[4:]: v for k, v in settings.items() if k.startswith("env.") and v != HIDDEN}
    folders: tuple[str, ...] = ("lib",) if stack.installer else ()
    if stack.unpacking:
        folders = stack.unpacking.library_folders
    if folders:
        path = [f"{{prefix}}/{folder}" for folder in folders]
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [*path, env.get("LD_LIBRARY_PATH")]))
    words = {name: _quoted(value) for name, value in env.items()}
    if first and "LD_LIBRARY_PATH" in words:
        words["LD_LIBRARY_PATH"] = f"{first}:{words['LD_LIBRARY_PATH']}"
    elif first:
        words["LD_LIBRARY_PATH"] = first + '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
    return [f"{name}={word}" for name, word in words.items()]


def sides_of(pair: Pair) -> dict[str, Reference]:
    sides = {"good": pair.baseline, "bad": pair.candidate}
    return {role: side for role, side in sides.items() if side}


def runs_both(sides: Mapping[str, Reference]) -> bool:
    """Whether both drivers can be had at once. If not, the reader loads one after the other."""
    good, bad = (sides[role].stack if role in sides else None for role in ("good", "bad"))
    if not (good and bad):
        # Of a good side that is not described, the script can only run the other.
        return bool(bad and "{prefix}" in (bad.driver or ""))
    if good.image and bad.image:
        return good.image.name != bad.image.name or not good.has_settings_of(bad)
    if good.kept or good.image or bad.image:
        return True
    if good.backend == HOST:
        return all(stack.installer or stack.unpacking or stack.drivers for stack in (good, bad))
    if good.backend == TORCH and (good.packages != bad.packages or not good.has_settings_of(bad)):
        return True
    if not (good.driver and bad.driver):
        return False
    ran_apart = isinstance(sides["good"], Baseline) or bool(sides["good"].switchback)
    was_replaced = ran_apart and good.driver == bad.driver
    return not was_replaced or "{prefix}" in good.driver


def copy_folder(stack: StackRecord) -> str:
    """Returns where the kept copy that this stack ran lay during the gate."""
    above, name, _ = (stack.driver or "").partition(f"/{stack.kept}/")
    return above + name.rstrip("/") if name else str(stack.kept)


def _own_folders(side: Reference) -> list[str]:
    """The folders of a node's driver, which the gate may have found by an inherited variable."""
    if not side.fingerprint or not side.stack or side.stack.installer or side.stack.unpacking:
        return []
    libraries = of_driver(side.fingerprint.libraries)
    return list(dict.fromkeys(posixpath.dirname(library.path) for library in libraries))


def backend_of(stack: StackRecord | None) -> str:
    """Returns the stack's backend. One that has none can at least list OpenCL's devices."""
    return stack.backend if stack and stack.backend != HOST else "opencl"


def as_run_by(stack: StackRecord | None, benchmark: Benchmark) -> Benchmark:
    """Returns the benchmark with this stack's source. A run may hold only another API's."""
    for shipped in built_in(ANY_DEVICE):
        if shipped.name == benchmark.name and benchmark.source in shipped.sources.values():
            return for_api(replace(benchmark, sources=shipped.sources), backend_of(stack))
    return benchmark


def _worker_zip() -> bytes:
    """Returns the worker's code and the kernels, without this host's dates or owners."""
    files = {p.relative_to(_PACKAGE): p for pattern in _CARRIED for p in _PACKAGE.glob(pattern)}
    files |= {"kernels" / path.relative_to(KERNELS): path for path in KERNELS.rglob("*.*")}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, path in sorted(files.items()):
            entry = zipfile.ZipInfo(f"perfgate/{name.as_posix()}")
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _source_files(benchmark: Benchmark, binary: bytes | None) -> dict[str, bytes]:
    """Returns the kernel's files by name, of which the last is the one that is run."""
    source, options = benchmark.source, benchmark.options
    if not is_shader(source):
        return {"kernel.cu" if is_cuda(source) else "kernel.cl": source.encode()} if source else {}
    files = {"shader.comp": source.encode()} if is_glsl(source) else {}
    if binary and needs_compiler(source, options):
        return files | {"shader.spv": binary}
    # If it does not compile, the script shows that.
    with suppress(BuildError), shader_tools(["vulkan"], [benchmark], Progress()) as tools:
        files["shader.spv"] = spirv_of(source, options, tools)
    return files


def _portable(benchmark: Benchmark) -> Benchmark:
    """Returns the benchmark without the reporter's folders, references and digests of secrets.

    The script compares the outputs of the two sides, for which it needs no reference.
    """
    if own := benchmark.own:
        function = own.function if benchmark.has(WorkTrait.FUNCTION) else None
        own = replace(own, folder=".", paths=(), variants=(), function=function, reference=None)
    return replace(benchmark, own=own, source="", sources={}, digests={}, source_digests={})


def _side(
    stack: StackRecord, device: Device, benchmark: Benchmark | None, source: str | None
) -> dict[str, Any]:
    """Returns what case.json tells the script of one side."""
    backend, units = backend_of(stack), {}
    if benchmark:
        units = {name: benchmark.unit_of(name)[0] for name in map(series_of, benchmark.metrics)}
    return {
        "backend": plugins(BACKENDS, None).get(backend, backend),
        "options": {"allocation": stack.allocation, "spirv": bool(stack.settings.get("kernels"))},
        "probes": sorted(p for p in plugins(PROBES, None).values() if p.startswith("perfgate.")),
        "pip": stack.installer == "pip",
        "device": {"name": device.name, "type": device.type},
        "benchmark": benchmark and asdict(_portable(benchmark)),
        "source": source,
        "units": units,
    }


def _commands(program: Benchmark) -> list[list[str]]:
    """Returns the program's build command, if it has one, and the command that runs it."""
    words = program.params["argv"]
    if program.has(WorkTrait.PYTEST):
        words = ["{python}", "-m", "pytest", "--benchmark-only", *words]
    if program.params["read"] == {}:
        words = ["{python}", "reproduce.py", "--time", *words]
    values = {"{python}": "python3", "{results}": "results.json", "{device}": "0"}
    commands = filter(None, [program.own.build if program.own else (), words])
    return [[values.get(word, word) for word in command] for command in commands]


def _own_python(stack: StackRecord) -> str | None:
    """Returns the quoted interpreter of an image, or with a torch that pip does not install."""
    if not stack.image and (stack.backend != TORCH or stack.installer == "pip"):
        return None
    default = "{prefix}/bin/python" if stack.installer == "conda" else "python3"
    return _quoted(without_digest(stack.settings.get("python") or default))


def _entering(stack: StackRecord, side: Reference | None) -> str:
    """Returns the words that run a command in the stack's image, in the script's folder."""
    if not (image := stack.image):
        return ""
    device = side.fingerprint.device if side and side.fingerprint else None
    loaded = side.fingerprint.of_programs if side and side.fingerprint else ()
    has_nvidia = bool(device and is_from("NVIDIA", device))
    has_nvidia |= any(library.name.startswith("libcuda.") for library in loaded)
    name = image.name.removeprefix("docker://").replace("#", "/")
    if image.runtime in ("podman", "docker"):
        cards = "--gpus all" if image.runtime == "docker" else "--device nvidia.com/gpu=all"
        if not has_nvidia:
            cards = "$(find /dev/kfd /dev/dri -type c -printf '--device %p ' 2>/dev/null)"
        flags = '--rm --ipc host --security-opt label=disable -v "$PWD:$PWD" -w "$PWD"'
        return f"{image.runtime} run {flags} {cards} --entrypoint= {_quoted(name)} "
    # Apptainer runs Enroot's files too.
    source = _quoted(name if re.match(r"[/~]|[\w-]+://", name) else f"docker://{name}")
    runtime = "singularity" if image.runtime == "singularity" else "apptainer"
    flags = f'--cleanenv --no-home {"--nv " * has_nvidia}--bind "$PWD" --pwd "$PWD"'
    return f"{runtime} exec {flags} {source} "


def _run_script(
    sides: Mapping[str, Reference], stacks: Mapping[str, StackRecord], commands: list[list[str]]
) -> str:
    """Returns run.sh, which runs the commands under each stack, or else reproduce.py."""
    variables = {role: _variables(stack) for role, stack in stacks.items()}
    kept = stacks["good"] if "good" in stacks and stacks["good"].kept else None
    if kept:
        variables["good"] = _variables(kept, first='"$(of_copy folders)"')
        folders = ":".join(map(_quoted, _own_folders(sides["bad"])))
        variables["bad"] = _variables(stacks["bad"], first=folders)
    manifests = {}
    for role, stack in stacks.items():
        manifests[role], pointers = _pointing(stack, is_kept=stack is kept and role == "good")
        variables[role] = pointers + variables[role] + (_program_paths(stack) if commands else [])
    bindings = dict(filter(None, (_BINDINGS.get(backend_of(stack)) for stack in stacks.values())))
    environment = Environment(
        loader=PackageLoader("perfgate.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["sh"] = _quoted
    return environment.get_template("run.sh.j2").render(
        stacks=stacks,
        variables=variables,
        pythons={role: _own_python(stack) for role, stack in stacks.items()},
        entering={role: _entering(stack, sides.get(role)) for role, stack in stacks.items()},
        manifests=manifests,
        bindings={"numpy": ["numpy"]} | bindings,
        copy=kept and copy_folder(kept),
        manifest=MANIFEST,
        runs_both=runs_both(sides),
        commands=commands,
    )


def reproducer(
    sides: Mapping[str, Reference],
    result: Result | None,
    binaries: Mapping[str, bytes] | None = None,
) -> dict[str, bytes]:
    """Returns the files by name, for the sides `good` and `bad`.

    Without a result, the script only lists the devices. `binaries` are what each side compiled.
    """
    stacks = {role: side.stack for role, side in sides.items() if side.stack}
    if "bad" in stacks and "{prefix}" not in (stacks["bad"].driver or ""):
        # A stored baseline that the report does not describe had the node's own driver too.
        stacks = {"good": stacks["bad"]} | stacks
    devices = {role: side.fingerprint.device for role, side in sides.items() if side.fingerprint}
    benchmark = result.benchmark if result and result.benchmark.workload else None
    commands = _commands(benchmark) if benchmark and benchmark.is_program else []
    files, described = {"worker.zip": _worker_zip()}, {}
    for role, stack in stacks.items():
        version = as_run_by(stack, benchmark) if benchmark and devices and not commands else None
        sources = _source_files(version, (binaries or {}).get(role)) if version else {}
        device = devices.get(role) or next(iter(devices.values()), ANY_DEVICE)
        described[role] = _side(stack, device, version, next(reversed(sources), None))
        files |= sources
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    case = {"format": "perfgate-case", "sha256": digests, "sides": described}
    return {
        "run.sh": _run_script(sides, stacks, commands).encode(),
        "reproduce.py": Path(__file__).with_name("reproduce.py").read_bytes(),
        "case.json": f"{json.dumps(case, indent=1, default=str)}\n".encode(),
    } | files
