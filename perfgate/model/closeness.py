"""Decides whether a kernel's output is near enough to what it should be."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_RTOL = {2: 1e-2, 4: 1e-4, 8: 1e-9}  # The key is a float's size in bytes.


def tolerances(
    expected: NDArray[Any], dtype: np.dtype[Any], rtol: float | None, atol: float | None
) -> tuple[float, float]:
    """Integers are exact. A float near zero may be off by as much as a typical one."""
    if rtol is None:
        rtol = _RTOL[dtype.itemsize] if dtype.kind == "f" else 0.0
    if atol is None:
        finite = np.abs(expected[np.isfinite(expected)].astype(np.float64))
        atol = rtol * float(np.median(finite)) if finite.size else 0.0
    return rtol, atol


def mismatch(actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float) -> str | None:
    right = actual == expected
    if actual.dtype.kind == "f" or rtol or atol:
        wide = actual.astype(np.float64), expected.astype(np.float64)
        right |= np.isclose(*wide, rtol, atol, equal_nan=True)
    if right.all():
        return None
    first = int(right.argmin())
    return (
        f"{np.count_nonzero(~right):,} of {actual.size:,} values are off by more than "
        f"rtol {rtol:g} and atol {atol:.2g}, such as {actual[first]:.8g} for {expected[first]:.8g}"
    )
