"""Records launches with cl_khr_command_buffer, which pyopencl does not wrap.

The extension is provisional. These five functions have had the same form in all its versions.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

import pyopencl as cl

from perfgate.node.backends.base import DriverError, Submit, Unsupported
from perfgate.node.backends.pointers import Owned

EXTENSION = "cl_khr_command_buffer"
# Each function's arguments: p is a pointer or a handle, and u 32 bits.
FUNCTIONS = {
    "clCreateCommandBufferKHR": "uppp",
    "clCommandNDRangeKernelKHR": "ppppupppuppp",
    "clFinalizeCommandBufferKHR": "p",
    "clEnqueueCommandBufferKHR": "uppupp",
    "clReleaseCommandBufferKHR": "p",
}
_TYPES = {"p": c_void_p, "u": c_uint32}
_SIMULTANEOUS_USE = (ctypes.c_uint64 * 3)(
    0x1293, 1, 0
)  # These are a property, its flag, and the end.


def _function(platform: cl.Platform, name: str, result: Any = c_int32) -> Callable[..., Any]:
    # A preloaded library comes before pyopencl's own loader, as it does for pyopencl's calls.
    lookup = "clGetExtensionFunctionAddressForPlatform"
    find = getattr(ctypes.CDLL(None), lookup, None) or ctypes.CDLL(cl._cl.__file__)[lookup]
    find.argtypes, find.restype = [c_void_p, c_char_p], c_void_p
    if not (address := find(platform.int_ptr, name.encode())):
        raise DriverError(f"the driver has no {name}")
    return ctypes.CFUNCTYPE(result, *(_TYPES[letter] for letter in FUNCTIONS[name]))(address)


def _check(status: int, doing: str) -> None:
    if status:
        raise DriverError(f"{doing} a command buffer failed with error {status}")


def recorded(queue: cl.CommandQueue, launches: Sequence[tuple[Any, ...]]) -> Submit:
    """Returns the replay of these launches, each of which is a kernel with its two sizes."""
    if EXTENSION not in queue.device.extensions.split():
        raise Unsupported(f"the driver has no {EXTENSION}")
    platform, status = queue.device.platform, c_int32()
    create = _function(platform, "clCreateCommandBufferKHR", c_void_p)
    append, finalize, enqueue, release = (_function(platform, n) for n in [*FUNCTIONS][1:])
    queues = 1, byref(c_void_p(queue.int_ptr))
    # PoCL may count a replay as pending just after `finish`, and would then refuse the next.
    handle = create(*queues, _SIMULTANEOUS_USE, byref(status)) or create(
        *queues, None, byref(status)
    )
    _check(status.value, "creating")
    commands, last = Owned(handle, release, queue, launches), c_uint32()
    for number, (kernel, *sizes) in enumerate(launches):
        grid, group = (size and (c_size_t * len(size))(*size) for size in sizes)
        # Early versions order two commands only by a sync point.
        after = (1, byref(c_uint32(last.value))) if number else (0, None)
        launch = kernel.int_ptr, len(sizes[0]), None, grid, group
        _check(append(handle, None, None, *launch, *after, byref(last), None), "recording")
    _check(finalize(handle), "finalizing")
    return lambda: _check(enqueue(0, None, commands.handle, 0, None, None), "enqueueing")
