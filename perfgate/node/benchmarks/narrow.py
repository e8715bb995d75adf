"""Checks results in half precision, in bf16 and on packed bytes, bit for bit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.node.benchmarks.kernels import Elementwise
from perfgate.node.benchmarks.workload import SEED, WrongResult, expect

_ROWS = 11


def _bf16(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Returns the bits of each float in bf16, rounded to the nearest and then to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


class Narrow(Elementwise):
    """A kernel that writes one row of words for each operation on narrow types.

    Its numbers are odd eighths below 4. Their results are never zero, and are exact in half
    precision, so they are the same however an API lets a driver round or fuse.
    """

    def arguments(self) -> Sequence[Any]:
        generator = np.random.default_rng(SEED)
        odd = 2 * generator.integers(-16, 16, (self.items, 2)) + 1
        self.pairs = odd.astype(np.float32) / 8
        self.bytes = generator.integers(0, 256, (self.items, 4), np.uint8)
        rows = self.pairs.astype(np.float16), _bf16(self.pairs), self.bytes
        given = np.concatenate([row.view(np.uint32).ravel() for row in rows])
        return [given, np.zeros(_ROWS * self.items, np.uint32)]

    def _expected(self) -> dict[str, NDArray[Any]]:
        (a, b), fused = self.pairs.T, self.pairs * self.pairs[:, ::-1] + self.pairs
        signed = self.bytes.view(np.int8).astype(np.int32)
        return {
            "multiply-add in half precision": fused.astype(np.float16),
            "conversion from half precision": a - 2 * b,
            "multiply-add in bf16": _bf16(fused),
            "rounding to bf16": _bf16(np.stack([a * b, a - 2 * b], axis=1)),
            **{f"signed byte {lane} of a word": signed[:, lane] for lane in range(4)},
            "unsigned bytes of a word": (self.bytes @ np.array([1, 3, 5, 7])).astype(np.int32),
            "dot product of bytes": (signed * np.roll(signed, -1, 1)).sum(1, dtype=np.int32),
            "nibbles of a word": np.roll(self.bytes, -1, 1) >> 4,
        }

    def check(self) -> None:
        rows = self.output(1).reshape(_ROWS, -1)
        for (name, expected), row in zip(self._expected().items(), rows, strict=True):
            try:
                expect(row.view(expected.dtype), expected)
            except WrongResult as error:
                raise WrongResult(f"{name}: {error}") from None
