"""The real worker as a program of fork_server.py. Each fork loads its driver afresh.

PoCL takes seconds to compile even an empty kernel. So a side's cache starts with the kernels that
two earlier sides have compiled under the same settings. A salted kernel is never among them.
"""

import os
import sys
import tempfile
import zlib
from contextlib import suppress
from importlib import import_module, invalidate_caches
from pathlib import Path

import numpy as np

from perfgate.node import bootstrap

IDLE_SECONDS = 15


def load(backend, _):
    workloads = Path(bootstrap.__file__).with_name("benchmarks").glob("[!_]*.py")
    names = ["numpy.random", "perfgate.node.worker"]
    sys.modules["torch"] = None  # It reads its variables and loads its libraries as it is imported.
    for name in (*names, *(f"perfgate.node.benchmarks.{path.stem}" for path in workloads)):
        with suppress(ImportError):
            import_module(name)
    del sys.modules["torch"]
    # These bindings load no driver as they are imported. One that fails does so again in the fork.
    if backend.partition(":")[2] in ("OpenCL", "Cuda", "LevelZero", "Vulkan"):
        with suppress(Exception):
            import_module(backend.partition(":")[0])


def main(folder, env):
    tempfile.tempdir = None
    np.random.seed()  # noqa: NPY002 - a user's function may draw from it
    invalidate_caches()
    if (scratch := env.get("POCL_CACHE_DIR")) and not any(_programs(Path(scratch))):
        shared = _shared(folder, env)
        for program in _programs(shared):
            _link(program, Path(scratch, program.relative_to(shared)))
    bootstrap.main()


def ended(folder, env):
    if scratch := env.get("POCL_CACHE_DIR"):
        shared = _shared(folder, env)
        for program in _programs(Path(scratch)):
            first = shared / "first" / program.name
            with suppress(OSError):
                if not first.is_symlink():
                    first.parent.mkdir(parents=True, exist_ok=True)
                    first.symlink_to(scratch)
                elif first.readlink() != Path(scratch):
                    _link(program, shared / program.relative_to(scratch))


def _shared(folder, env):
    settings = sorted(item for item in env.items() if item[0].startswith("POCL_"))
    settings.remove(("POCL_CACHE_DIR", env["POCL_CACHE_DIR"]))
    return Path(folder, f"pocl-{zlib.crc32(repr(settings).encode()):x}")


def _programs(cache):
    """Returns the folder of each program. PoCL names it by a hash, cut after two letters."""
    with suppress(OSError):
        return list(cache.glob("[A-P][A-P]/*"))
    return []


def _link(program, copy):
    """Links the finished files. PoCL writes each under another name, and then renames it."""
    for folder, _, names in os.walk(program):
        for name in names:
            if name == "program.bc" or name.endswith(".so"):
                target = copy / os.path.relpath(folder, program) / name
                if not target.exists():
                    with suppress(OSError):
                        target.parent.mkdir(parents=True, exist_ok=True)
                        os.link(f"{folder}/{name}", target)
