"""Finds the library at which a loader enters the driver that serves a device."""

import os
from contextlib import suppress
from pathlib import Path

from perfgate.measure.stacks.drivers import OVER_OPENCL
from perfgate.model.fingerprint import Fingerprint, Library
from perfgate.model.plan import Stack

_VENDORS = "/etc/OpenCL/vendors"


def entry_libraries(stack: Stack, pointed_at: str | None, loaded: Fingerprint) -> list[str]:
    """The loaded libraries that it may be, the likeliest first.

    An .icd file may name a thin library in front of the one that does the work. That is part of
    the driver too, so what the loader was given counts before what the worker found.
    """
    named = [pointed_at] if pointed_at else _named_by_icd_files(stack)
    entries = [one.path for one in loaded.libraries if any(_is(one, name) for name in named)]
    entries = entries or [one.path for one in loaded.libraries if one.role == "driver"]
    return sorted(entries, key=lambda path: path != loaded.driver_path)


def _is(library: Library, name: str) -> bool:
    if "/" in name:
        return library.path == os.path.realpath(name)
    return library.name.partition(".so")[0] == name.partition(".so")[0]


def _named_by_icd_files(stack: Stack) -> list[str]:
    if stack.backend not in OVER_OPENCL:
        return []
    env = os.environ | stack.env
    vendors = Path(env.get("OCL_ICD_VENDORS") or env.get("OPENCL_VENDOR_PATH") or _VENDORS)
    if not vendors.is_dir() and vendors.suffix != ".icd":
        return [str(vendors)]
    names = list(filter(None, env.get("OCL_ICD_FILENAMES", "").split(":")))
    for icd in vendors.glob("*.icd") if vendors.is_dir() else [vendors]:
        with suppress(OSError):
            names += os.fsdecode(icd.read_bytes()).split()[:1]
    return names
