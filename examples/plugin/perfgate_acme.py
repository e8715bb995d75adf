"""A whole backend and a memory probe, for a make-believe device in the host's memory.

With `backend: acme` it runs the transfer, allocation and memory suites. For kernels, add `build`
and `launcher`, and list `kernels` and `source` in `abilities`. Both run inside each round's
worker, so keep their imports light.
"""

from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from perfgate.model.fingerprint import Device
from perfgate.node.backends.base import Backend, Context

USED = WeakValueDictionary()  # a real driver keeps this count


class Acme(Backend):
    def devices(self):
        return [
            Device(
                "Acme 1", "accelerator", "Acme", "AcmeRT", "1.0", None, 4, api="acme", abilities=()
            )
        ]

    def open(self, index, shared=False):
        return AcmeContext()


class AcmeContext(Context):
    """Each method that ends in -er binds its arguments, and returns the call that is timed."""

    def finish(self):
        """Waits for the queue."""

    def allocate(self, size):
        buffer = np.empty(size, np.uint8)
        USED[id(buffer)] = buffer
        return buffer

    def release(self, buffer):
        del USED[id(buffer)]

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def writer(self, buffer, array, offset=0):
        return partial(np.copyto, buffer[offset : offset + array.nbytes], array.view(np.uint8))

    def reader(self, array, buffer, offset=0):
        return partial(np.copyto, array.view(np.uint8), buffer[offset : offset + array.nbytes])

    def filler(self, buffer, byte, size):
        return partial(buffer.fill, byte)

    def copier(self, destination, source, size):
        return partial(np.copyto, destination, source)


def memory(device):
    """A probe: bytes in use, by signal. It leaves out what it cannot read."""
    used = sum(buffer.nbytes for buffer in USED.values())
    return {"device_acme": used} if device.vendor == "Acme" else {}
