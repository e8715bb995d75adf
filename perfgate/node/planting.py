"""The selftest plants faults between a benchmark and a real driver, to see a gate find them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.node.backends.base import Context, Handle, Submit

SLOWDOWN, WRONG_RESULT = "slowdown", "wrong result"
_REPEATS = 3


def plant(fault: str, context: Context) -> None:
    """Plants a fault in the context.

    A slowdown repeats each launch, upload and operation of torch's. A wrong result spoils a value
    in each upload, and in what each operation gives.
    """
    has_operations = hasattr(context, "operation")
    if fault == SLOWDOWN:
        for name in ("launcher", "writer", *["operation"] * has_operations):
            setattr(context, name, _repeating(getattr(context, name)))
        return
    if has_operations:
        context.operation = _spoiling  # type: ignore[attr-defined]
    writer = context.writer

    def spoiling(buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit:
        spoilt = array.copy()
        spoilt.view(np.uint8)[3] ^= 0x40  # In a float, this bit is the exponent's highest.
        return writer(buffer, spoilt, offset)

    context.writer = spoiling  # type: ignore[method-assign]


def _spoiling(call: Submit) -> Submit:
    def spoilt() -> Handle:
        results = call()
        results[0][(0,) * results[0].ndim] += 1000
        return results

    return spoilt


def _repeating(bind: Callable[..., Submit]) -> Callable[..., Submit]:
    def bind_repeated(*args: Any) -> Submit:
        submit = bind(*args)
        return lambda: [submit() for _ in range(_REPEATS)][-1]

    return bind_repeated
