"""A framework queues work on streams of its own, for which the backend's queue does not wait."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from perfgate.model.fingerprint import Device


def framework_waits(device: Device) -> list[Callable[[], object]]:
    """The calls that wait for the GPU, one for each framework that the user's code has started."""
    waits: list[Callable[[], object]] = []
    if torch := sys.modules.get("torch"):
        # ROCm's build of torch calls itself cuda too.
        started = (getattr(torch, name, None) for name in ("cuda", "xpu"))
        waits += [api.synchronize for api in started if api and api.is_initialized()]
    if cupy := sys.modules.get("cupy"):
        waits.append(cupy.cuda.Device().synchronize)
    if not waits and device.api != "cuda":
        # This serves any other user of CUDA. Without a current context it only returns an error.
        with suppress(OSError):
            waits.append(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuCtxSynchronize)
    return waits
