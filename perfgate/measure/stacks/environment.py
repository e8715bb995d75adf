"""Turns a stack into the command line and the environment of its workers."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from perfgate.children import CONTAINER_VARIABLE
from perfgate.measure.plugins import BACKENDS, PROBES, declared_apis, plugins
from perfgate.measure.process import Command
from perfgate.measure.stacks.cache import Installed, bytecode_folder, known_digests
from perfgate.measure.stacks.drivers import NO_DRIVER, Drivers, apis_of, find_drivers
from perfgate.measure.stacks.images.container import Container
from perfgate.measure.stacks.installers import conda_needs
from perfgate.measure.stacks.variables import (
    OF_HOST,
    collective_settings,
    inherited,
    matching,
    private_values,
)
from perfgate.model.errors import InputError, suggest
from perfgate.model.fingerprint import HOST, ImageRecord, StackRecord, Unpacking
from perfgate.model.plan import Stack
from perfgate.node import bootstrap
from perfgate.node.apis.base import DriverApi, Roles, roles_of
from perfgate.node.probes.libraries import sha256_or_empty
from perfgate.scrubber.digests import hide_in_name, seal
from perfgate.scrubber.records import remember_all
from perfgate.scrubber.text import hide, hide_output, hide_variable, hide_words, remember_variables

# GKE mounts NVIDIA's driver in these folders, and puts neither on the library path.
_UNLISTED_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib")
_OF_APPTAINER = "/.singularity.d/libs"  # It has the host's NVIDIA driver, whatever `env` says.
# The keys of these caches ignore the environment, so one side could get the other's binary.
COMPILE_CACHES = (
    "XDG_CACHE_HOME", "POCL_CACHE_DIR", "NEO_CACHE_DIR", "SYCL_CACHE_DIR", "CUDA_CACHE_PATH",
    "AMD_COMGR_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR",
    "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TMPDIR",
)  # fmt: skip
BOOTSTRAP = Path(bootstrap.__file__)
_ON_HOST = "perfgate.node.backends.host:Host"


@dataclass(frozen=True)
class ReadyStack:
    """An installed stack, with all that is needed to start a worker on it."""

    stack: Stack
    installed: Installed | None
    drivers: Drivers
    scratch: Path
    command: Command
    greeting: dict[str, Any]  # The first message, which tells a worker what to load.
    program_env: dict[str, str]  # The user's commands get these variables.
    fell_back: tuple[str, str] | None = None  # The backend that failed, and why.
    container: Container | None = None

    @property
    def driver(self) -> str | None:
        """The library that the backend's loader is pointed at."""
        return self.drivers.of_backend

    @property
    def backend_apis(self) -> tuple[str, ...]:
        return apis_of(self.stack.backend, self.drivers.apis, self.stack.env)

    @cached_property
    def roles(self) -> Roles:
        framework = self.drivers.apis.get(self.stack.backend, DriverApi()).framework
        return {"framework": framework, **roles_of(self.drivers.apis.values())}

    @property
    def python(self) -> str:
        return self.command.argv[len(self.stack.launcher)]

    def on_host(self) -> "ReadyStack":
        return self._as(replace(self.stack, is_on_host=True), self.scratch)

    def fallen_back(self, why: str) -> "ReadyStack":
        stack = self.stack
        assert stack.fallback
        other = replace(stack, backend=stack.fallback, fallback=None)
        said = f"{stack.name} fell back from {stack.backend} to {stack.fallback}: {why}"
        return replace(self._as(other, self.scratch), fell_back=(stack.backend, said))

    def in_scratch(self, scratch: Path) -> "ReadyStack":
        return replace(self._as(self.stack, scratch), fell_back=self.fell_back)

    def _as(self, stack: Stack, scratch: Path) -> "ReadyStack":
        return make_ready(stack, self.installed, scratch, self.container)

    def hash_files(self, paths: Sequence[str]) -> list[str]:
        """Returns the SHA-256 of each file as the programs see it, or "" if that is unknown."""
        if self.stack.launcher:
            return [""] * len(paths)
        if self.container:
            return self.container.hash_files(paths)
        with known_digests() as digests:
            return [sha256_or_empty(path, digests) for path in paths]

    @property
    def record(self) -> StackRecord:
        stack, expect = self.stack, self.stack.expect
        pin = {
            "pip": "" if stack.may_be_twin else " ".join(sorted(stack.pip)),
            "conda": "" if stack.may_be_twin else " ".join(sorted(stack.conda)),
            "files": "" if stack.may_be_twin else _digests(self.installed),
            "image": "" if stack.may_be_twin else stack.image,
            "icd": stack.icd,
            "expect.driver": expect.driver,
            "expect.platform": expect.platform,
            "expect.kernel": expect.kernel,
            "expect.firmware": expect.firmware,
        }
        pin |= {f"expect.modules.{name}": glob for name, glob in expect.modules.items()}
        pin |= {f"expect.packages.{name}": glob for name, glob in expect.packages.items()}
        pin |= {f"expect.libraries.{name}": digest for name, digest in expect.libraries.items()}
        settings = {f"env.{name}": value for name, value in stack.env.items()}
        settings |= {"launcher": " ".join(stack.launcher), "python": stack.python or ""}
        settings |= {"kernels": "SPIR-V" if stack.spirv else ""}
        shown = {f"env.{name}": hide_variable(name, value) for name, value in stack.env.items()}
        shown["launcher"] = " ".join(hide_words(stack.launcher))
        prefix = str(self.installed.prefix) if self.installed else "{prefix}"
        return StackRecord(
            stack.name,
            pin={hide_in_name(key): seal(key, value) for key, value in pin.items() if value},
            packages=dict(self.installed.packages) if self.installed else {},
            settings={
                key: seal(key, value, self.command.scrub(shown.get(key, value)))
                for key, value in settings.items()
                if value
            },
            backend=HOST if stack.is_on_host else stack.backend,
            allocation=stack.allocation,
            kept=stack.found.kept if stack.found else None,
            fell_back_from=self.fell_back[0] if self.fell_back else None,
            driver=self.driver and self.driver.replace(prefix, "{prefix}"),
            installer=_installer(stack),
            unpacking=self._unpacking(),
            drivers={
                api: tuple(library.replace(prefix, "{prefix}") for library in libraries)
                for api, libraries in self.drivers.by_api.items()
            },
            image=self._image(),
            of_site={
                name: value
                for name, value in collective_settings().items()
                if name not in stack.env | matching(stack.pass_env)
            },
        )

    def _image(self) -> ImageRecord | None:
        if not (container := self.container):
            return None
        return ImageRecord(hide(str(self.stack.image)), container.digest, container.runtime)

    def _unpacking(self) -> Unpacking | None:
        if not self.installed or not self.stack.files:
            return None
        prefix = self.installed.prefix
        folders = _library_path(self.installed, self.drivers)
        return Unpacking(
            sources=tuple(replace(file, location=hide(file.location)) for file in self.stack.files),
            contents=self.installed.unpacked,
            library_folders=tuple(str(folder.relative_to(prefix)) for folder in folders),
        )


def _digests(installed: Installed | None) -> str:
    """Returns the short digests of a stack's package files.

    Package files are pinned by their content, wherever they came from.
    """
    return " ".join(sorted(file.sha256[:12] for file in installed.unpacked)) if installed else ""


def _library_path(installed: Installed, drivers: Drivers) -> list[Path]:
    """Returns the stack's library folders.

    A driver's folder comes first, since CUDA's is found by its name alone.
    """
    first = [drivers.of_backend] if drivers.of_backend else chain(*drivers.by_api.values())
    folders = {Path(library).parent for library in first}
    return sorted(installed.library_folders, key=lambda folder: folder not in folders)


def _installer(stack: Stack) -> Literal["pip", "conda"] | None:
    if stack.pip:
        return "pip"
    return "conda" if stack.conda else None


def make_ready(
    stack: Stack, installed: Installed | None, scratch: Path, container: Container | None = None
) -> ReadyStack:
    """Prepares a stack for its workers. `scratch` is an empty folder that no other side uses."""
    pinned = stack
    if container and stack.icd not in (None, NO_DRIVER):
        pinned = replace(stack, icd=container.driver_of(stack))
    drivers = find_drivers(pinned, installed, declared_apis(_plugin_folder(stack, installed)))
    env = _environment(stack, installed, drivers, scratch, container, for_worker=True)
    if stack.tools:
        _append(env, "PATH", stack.tools)
    program_env = _environment(stack, installed, drivers, scratch, container, for_worker=False)
    for folder in reversed(installed.program_folders if installed else []):
        _prepend(program_env, "PATH", folder)
    python = _python_of(stack, installed, container) or sys.executable
    argv = (*stack.launcher, python, "-P", str(BOOTSTRAP))
    remember_all(stack)
    remember_variables(env)
    passed_on = [*private_values(stack), *(env[n] for n in stack.pass_env if n in stack.env)]
    command = Command(argv, env, partial(hide_output, also=passed_on))
    greeting = greeting_of(stack, installed)
    return ReadyStack(
        stack, installed, drivers, scratch, command, greeting, program_env, None, container
    )


def _python_of(
    stack: Stack, installed: Installed | None, container: Container | None
) -> str | None:
    """Returns the stack's own interpreter, if it has one. Others use perfgate's."""
    if container:
        return container.python
    if installed and conda_needs(stack):
        return str(installed.prefix / "bin/python")
    return stack.python


def _environment(
    stack: Stack,
    installed: Installed | None,
    drivers: Drivers,
    scratch: Path,
    container: Container | None,
    for_worker: bool,
) -> dict[str, str]:
    of_host, of_others = [*OF_HOST], list[str]()
    for name, api in drivers.apis.items():
        if stack.found or name not in drivers.by_api:
            of_host += [*api.pointers, *api.variables]
        else:
            of_others += api.pointers
    env = dict(drivers.apis.get(stack.backend, DriverApi()).defaults)
    env |= _of_image(stack, container, of_others) if container else matching(of_host)
    env |= inherited(stack)
    env |= dict.fromkeys(COMPILE_CACHES, str(scratch))
    env |= {
        "PYOPENCL_NO_CACHE": "1",
        "OPENBLAS_NUM_THREADS": "1",  # Its idle threads would spin.
        # Without bytecode a worker takes three times as long to start.
        "PYTHONPYCACHEPREFIX": str(
            container.cache / "bytecode" if container else bytecode_folder()
        ),
    }
    if stack.backend == "sycl":
        env["DPCTL_VERBOSITY"] = "error"  # Its exceptions give no reason.
    pointing = _pointing(stack, drivers, scratch, for_worker)
    env |= pointing | {name: with_prefix(value, installed) for name, value in stack.env.items()}
    add_unlisted_folders(env)
    if container and _OF_APPTAINER in container.env.get("LD_LIBRARY_PATH", ""):
        _append(env, "LD_LIBRARY_PATH", _OF_APPTAINER)
    if not (python := _python_of(stack, installed, container)):
        _add_own_packages(env)
    elif "/" in python and (tools := Path(python).parent) not in map(Path, os.defpath.split(":")):
        env.setdefault("PATH", os.defpath)
        (_append if "PATH" in stack.env else _prepend)(env, "PATH", tools)
    if python != stack.python and not container:
        env["PYTHONNOUSERSITE"] = "1"  # The packages in ~/.local would come before conda's.
    if stack.found:
        # The stack's own variables may lead to other drivers, or to the one that was copied.
        for name in drivers.by_api.keys() & drivers.apis.keys():
            env = {key: env[key] for key in env if key not in drivers.apis[name].pointers}
        env |= pointing
        for folder in reversed(stack.found.folders):
            _prepend(env, "LD_LIBRARY_PATH", Path(folder))
    if installed:
        for path in reversed(_library_path(installed, drivers)):
            _prepend(env, "LD_LIBRARY_PATH", path)
        if stack.pip:
            _prepend(env, "PYTHONPATH", installed.prefix)
    return env


def _of_image(stack: Stack, container: Container, left_out: Sequence[str]) -> dict[str, str]:
    """Returns the image's own variables, which stand in place of the host's.

    The job's cards are told by the host. What is written to a home that is not mounted is lost.
    """
    left_out = [*left_out, "NVIDIA_VISIBLE_DEVICES"]
    env = {name: value for name, value in container.env.items() if name not in left_out}
    home = os.environ.get("HOME", "")
    has_home = any(map(Path(home).is_relative_to, (*stack.mounts, *stack.folders)))
    return env | {
        CONTAINER_VARIABLE: str(container.address),
        "HOME": home if has_home else str(container.address.parent),
        "USER": str(os.getuid()),  # torch asks for a name, and the image may know none.
        "PYTHONNOUSERSITE": "1",
    }


def with_prefix(text: str, installed: Installed | None) -> str:
    return text.replace("{prefix}", str(installed.prefix)) if installed else text


def _pointing(stack: Stack, drivers: Drivers, scratch: Path, for_worker: bool) -> dict[str, str]:
    """Writes the manifests of the stack's drivers, and returns the variables that name them."""
    variables: dict[str, str] = {}
    for name, api in drivers.apis.items():
        if libraries := drivers.by_api.get(name):
            is_for_binding = for_worker and name == stack.backend and not stack.is_on_host
            pointing = api.point_at(libraries, str(scratch), is_for_binding)
            for path, text in pointing.files.items():
                Path(path).write_text(text, encoding="utf-8")
            variables |= pointing.variables
    return variables


def _plugin_folder(stack: Stack, installed: Installed | None) -> Path | None:
    return installed.prefix if installed and stack.pip else None


def greeting_of(stack: Stack, installed: Installed | None) -> dict[str, Any]:
    prefix = _plugin_folder(stack, installed)
    backends = plugins(BACKENDS, prefix)
    for name in (stack.backend, stack.fallback):
        if name and name not in backends:
            problem = f"stack '{stack.name}' names the backend '{name}', which is not installed"
            remedy = suggest(name, sorted(backends))
            if name in declared_apis(prefix):
                remedy = "Commands need none: remove the key, and the `device` of their SKU."
            raise InputError(problem, remedy, stack.place)
    probes = sorted(plugins(PROBES, prefix).values())  # An image lacks the host's plugins.
    return {
        "backend": _ON_HOST if stack.is_on_host else backends[stack.backend],
        "options": {"allocation": stack.allocation, "spirv": stack.spirv},
        "probes": [probe for probe in probes if not stack.image or probe.startswith("perfgate.")],
    }


def add_unlisted_folders(env: dict[str, str]) -> None:
    for folder in filter(os.path.isdir, _UNLISTED_FOLDERS):
        _append(env, "LD_LIBRARY_PATH", folder)


def _add_own_packages(env: dict[str, str]) -> None:
    """Lets perfgate's interpreter find the packages that a module or Spack has installed.

    Other folders on PYTHONPATH stay out, or the working tree's code would reach both revisions.
    """
    env |= {
        name: os.environ[name] for name in ("PYTHONHOME", "PYTHONUSERBASE") if name in os.environ
    }
    for entry in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        folder = Path(entry).absolute()
        if folder.name.endswith("-packages") or any(folder.glob("*.dist-info")):
            _append(env, "PYTHONPATH", str(folder))


def _append(env: dict[str, str], variable: str, folder: str | Path) -> None:
    env[variable] = os.pathsep.join(filter(None, [env.get(variable), str(folder)]))


def _prepend(env: dict[str, str], variable: str, folder: Path) -> None:
    env[variable] = os.pathsep.join(filter(None, [str(folder), env.get(variable)]))
