import numpy as np
from roots import SIZE, prepared


def test_roots(benchmark, perfgate_device):
    roots = prepared(perfgate_device.context, perfgate_device.queue)
    x = np.full(SIZE, 49, np.float32)
    assert np.allclose(roots(x), 7)  # the first launch compiles
    benchmark(roots, x)
