"""Square roots on an OpenCL device."""

import time
from pathlib import Path

import numpy as np
import pyopencl as cl

SIZE = 2**16


def reference(x, out):
    return np.sqrt(x)


def prepared(context, queue):
    """A function from an array to its roots."""
    source = Path(__file__).with_name("root.cl").read_text()
    kernel = cl.Kernel(cl.Program(context, source).build(), "root")
    there, back = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * SIZE) for _ in range(2))
    kernel.set_args(there, back)

    def roots(x):
        out = np.empty_like(x)
        cl.enqueue_copy(queue, there, x)
        cl.enqueue_nd_range_kernel(queue, kernel, (SIZE,), None)
        cl.enqueue_copy(queue, out, back)
        return out

    return roots


def round_trip(device):
    """For perfgate: what to time, and a check."""
    roots, x = prepared(device.context, device.queue), np.full(SIZE, 49, np.float32)
    return lambda: roots(x), lambda: np.allclose(roots(x), 7)


if __name__ == "__main__":
    context = cl.create_some_context(interactive=False)
    roots, x = prepared(context, cl.CommandQueue(context)), np.full(SIZE, 49, np.float32)
    for _ in range(30):
        start = time.perf_counter()
        roots(x)
        print(f"took {(time.perf_counter() - start) * 1e3:.4f} ms")
