"""This module turns a stack into the command line and the environment of its workers."""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from perfgate.measure.plugins import BACKENDS, PROBES, plugins
from perfgate.measure.process import Command
from perfgate.measure.stacks.cache import Installed, cache_root
from perfgate.measure.stacks.drivers import OVER_OPENCL, find_driver, is_level_zero
from perfgate.model.errors import InputError, suggest
from perfgate.model.fingerprint import StackRecord, Unpacking
from perfgate.model.plan import Stack
from perfgate.node import bootstrap
from perfgate.scrubber.digests import hide_in_name, seal
from perfgate.scrubber.records import remember_all
from perfgate.scrubber.text import hide, hide_output, hide_variable, hide_words, remember_variables

INHERITED = (
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL",
    # How schedulers hand out devices.
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR",
    # How a site sets up its GPUs, and what it means by the masks above.
    "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "HSA_XNACK",
    "HSA_OVERRIDE_GFX_VERSION", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MODULE_LOADING",
    # What numpy and the interpreter may need in order to work at all.
    "OPENBLAS_CORETYPE", "LD_LIBRARY_PATH",
)  # fmt: skip
# How a node points at its own driver. A stack that brings one does not inherit these.
NODE_DRIVER = (
    "OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH", "RUSTICL_ENABLE",
    "ZE_ENABLE_ALT_DRIVERS",
)  # fmt: skip
# GKE mounts NVIDIA's driver in these folders, and puts neither on the library path.
_UNLISTED_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib")
# The keys of these caches ignore the environment, so one side could get the other's binary.
COMPILE_CACHES = (
    "XDG_CACHE_HOME", "POCL_CACHE_DIR", "NEO_CACHE_DIR", "SYCL_CACHE_DIR", "CUDA_CACHE_PATH",
    "AMD_COMGR_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "TMPDIR",
)  # fmt: skip
BOOTSTRAP = Path(bootstrap.__file__)


@dataclass(frozen=True)
class ReadyStack:
    """An installed stack, with all that is needed to start a worker on it."""

    stack: Stack
    installed: Installed | None
    driver: str | None  # The library that the loader is pointed at.
    scratch: Path
    command: Command
    greeting: dict[str, Any]  # The first message, which tells a worker what to load.
    fell_back: tuple[str, str] | None = None  # The backend that failed, and why.

    def fallen_back(self, why: str) -> "ReadyStack":
        stack = self.stack
        assert stack.fallback
        other = replace(stack, backend=stack.fallback, fallback=None)
        said = f"{stack.name} fell back from {stack.backend} to {stack.fallback}: {why}"
        return replace(
            make_ready(other, self.installed, self.scratch), fell_back=(stack.backend, said)
        )

    def in_scratch(self, scratch: Path) -> "ReadyStack":
        return replace(make_ready(self.stack, self.installed, scratch), fell_back=self.fell_back)

    @property
    def record(self) -> StackRecord:
        stack, expect = self.stack, self.stack.expect
        pin = {
            "pip": "" if stack.may_be_twin else " ".join(sorted(stack.pip)),
            "conda": "" if stack.may_be_twin else " ".join(sorted(stack.conda)),
            "files": "" if stack.may_be_twin else _digests(self.installed),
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
            backend=stack.backend,
            allocation=stack.allocation,
            kept=stack.found.kept if stack.found else None,
            fell_back_from=self.fell_back[0] if self.fell_back else None,
            driver=self.driver and self.driver.replace(prefix, "{prefix}"),
            installer=_installer(stack),
            unpacking=self._unpacking(),
        )

    def _unpacking(self) -> Unpacking | None:
        if not self.installed or not self.stack.files:
            return None
        prefix = self.installed.prefix
        folders = _library_path(self.installed, self.driver)
        return Unpacking(
            sources=tuple(replace(one, location=hide(one.location)) for one in self.stack.files),
            contents=self.installed.unpacked,
            library_folders=tuple(str(folder.relative_to(prefix)) for folder in folders),
        )


def _digests(installed: Installed | None) -> str:
    """Package files are pinned by their content, wherever they came from."""
    return " ".join(sorted(file.sha256[:12] for file in installed.unpacked)) if installed else ""


def _library_path(installed: Installed, driver: str | None) -> list[Path]:
    """The driver's folder comes first, since CUDA's is found by its name alone."""
    folders = installed.library_folders
    return sorted(folders, key=lambda folder: not driver or folder != Path(driver).parent)


def _installer(stack: Stack) -> Literal["pip", "conda"] | None:
    if stack.pip:
        return "pip"
    return "conda" if stack.conda else None


def make_ready(stack: Stack, installed: Installed | None, scratch: Path) -> ReadyStack:
    """Prepares a stack for its workers. `scratch` is an empty folder that no other side uses."""
    driver = find_driver(stack, installed)
    inherited = list(INHERITED)
    if stack.found or not driver:
        inherited += NODE_DRIVER
    inherited += stack.pass_env
    env = {name: os.environ[name] for name in inherited if name in os.environ}
    env |= dict.fromkeys(COMPILE_CACHES, str(scratch))
    env |= {
        "PYOPENCL_NO_CACHE": "1",
        "OPENBLAS_NUM_THREADS": "1",  # Its idle threads would spin.
        # Without bytecode a worker takes three times as long to start.
        "PYTHONPYCACHEPREFIX": str(cache_root() / "bytecode"),
    }
    if stack.backend == "sycl":
        env["DPCTL_VERBOSITY"] = "error"  # Its exceptions give no reason.
    if driver:
        env |= _pointing_at(driver, stack.backend, scratch)
    env |= stack.env
    add_unlisted_folders(env)
    if not stack.python:
        _add_own_packages(env)
    if stack.found:
        # The stack's own variables may lead to other drivers, or to the one that was copied.
        env |= _pointing_at(stack.found.library, stack.backend, scratch)
        env.pop("OCL_ICD_FILENAMES", None)
        for folder in reversed(stack.found.folders):
            _prepend(env, "LD_LIBRARY_PATH", Path(folder))
    if installed:
        for path in reversed(_library_path(installed, driver)):
            _prepend(env, "LD_LIBRARY_PATH", path)
        if stack.pip:
            _prepend(env, "PYTHONPATH", installed.prefix)
    argv = (*stack.launcher, stack.python or sys.executable, "-P", str(BOOTSTRAP))
    remember_all(stack)
    remember_variables(env)
    passed_on = [env[name] for name in stack.pass_env if name in env]
    command = Command(argv, env, partial(hide_output, also=passed_on))
    return ReadyStack(stack, installed, driver, scratch, command, greeting_of(stack, installed))


def _pointing_at(driver: str, backend: str, scratch: Path) -> dict[str, str]:
    if backend == "level_zero" or (backend == "sycl" and is_level_zero(driver)):
        return {"ZE_ENABLE_ALT_DRIVERS": driver}
    if backend not in OVER_OPENCL:
        return {}
    icd = scratch / "driver.icd"
    icd.write_text(f"{driver}\n", encoding="utf-8")
    # Given a folder, pyopencl's loader also finds drivers of its own. SYCL's takes only a folder.
    return {"OCL_ICD_VENDORS": str(icd if backend == "opencl" else scratch)}


def greeting_of(stack: Stack, installed: Installed | None) -> dict[str, Any]:
    prefix = installed.prefix if installed and stack.pip else None
    backends = plugins(BACKENDS, prefix)
    for name in (stack.backend, stack.fallback):
        if name and name not in backends:
            problem = f"stack '{stack.name}' names the backend '{name}', which is not installed"
            raise InputError(problem, suggest(name, sorted(backends)), stack.place)
    return {
        "backend": backends[stack.backend],
        "options": {"allocation": stack.allocation, "spirv": stack.spirv},
        "probes": sorted(plugins(PROBES, prefix).values()),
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


def _append(env: dict[str, str], variable: str, folder: str) -> None:
    env[variable] = os.pathsep.join(filter(None, [env.get(variable), folder]))


def _prepend(env: dict[str, str], variable: str, folder: Path) -> None:
    env[variable] = os.pathsep.join(filter(None, [str(folder), env.get(variable)]))
