"""Each built-in kernel gets its inputs here, and its output is checked against numpy's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfgate.node.benchmarks.workload import Launched, expect, seeded


class Elementwise(Launched):
    """A kernel whose buffers are sized by its number of work-items."""

    @property
    def items(self) -> int:
        return int(math.prod(self.params["global"]))


class Stream(Elementwise):
    """A kernel that scales one buffer in place."""

    def arguments(self) -> Sequence[Any]:
        return [seeded(self.items, np.float32)]

    def check(self) -> None:
        expect(self.output(0), self.inputs[0] * 0.5 + 1, 1e-6)


class Reflect(Stream):
    """A kernel that changes one buffer in place, and leaves its values as varied as they were."""

    def check(self) -> None:
        expect(self.output(0), 2 - self.inputs[0], 1e-6)


class Sweep(Elementwise):
    """A kernel that sums the vectors of a buffer that exceeds any cache."""

    def arguments(self) -> Sequence[Any]:
        floats = self.items * self.params["width"] * self.params["reads"]
        return [seeded(floats, np.float32), np.zeros(self.items, np.float32)]

    def check(self) -> None:
        shape = -1, self.params["reads"], self.params["local"][0], self.params["width"]
        expect(self.output(1), self.inputs[0].reshape(shape).sum(axis=1).sum(axis=-1), 1e-4)


class Bandwidth(Elementwise):
    """A kernel that sums several large streams, and so is bound by memory bandwidth."""

    def arguments(self) -> Sequence[Any]:
        size = self.items * self.params["reads"] * 4
        return [seeded(size, np.float32), np.zeros(self.items, np.float32)]

    def check(self) -> None:
        streams = self.inputs[0].reshape(self.params["reads"], self.items, -1)
        expect(self.output(1), streams.sum(axis=0).sum(axis=1), 1e-4)


class Fma(Elementwise):
    """A kernel of independent chains of fused multiply-adds, which is bound by arithmetic."""

    CHAINS = 8

    def arguments(self) -> Sequence[Any]:
        values = seeded(self.items * self.params["width"], np.float32)
        return [values, np.zeros_like(values), np.float32(0.999), np.float32(0.001)]

    def check(self) -> None:
        values, _, a, b = self.inputs
        decay, limit = float(a) ** self.params["steps"], float(b) / (1 - float(a))
        starts = self.CHAINS * values + sum(range(self.CHAINS))
        expect(self.output(1), starts * decay + self.CHAINS * limit * (1 - decay), 2e-4)


class Matmul(Elementwise):
    """A kernel that multiplies two square matrices in tiles."""

    def arguments(self) -> Sequence[Any]:
        a, b = (seeded(self.items, np.float32, stream) for stream in (0, 1))
        return [a, b, np.zeros_like(a), np.uint32(self.params["global"][0])]

    def check(self) -> None:
        a, b = (matrix.reshape(self.params["global"]) for matrix in self.inputs[:2])
        expect(self.output(2), a @ b, 1e-4)


class Reduce(Elementwise):
    """A kernel in which each work-group sums its items."""

    def arguments(self) -> Sequence[Any]:
        groups = self.items // self.params["local"][0]
        return [seeded(self.items, np.uint32), np.zeros(groups, np.uint32)]

    def check(self) -> None:
        expect(self.output(1), self.inputs[0].reshape(self.inputs[1].size, -1).sum(axis=1))


class Atomics(Elementwise):
    """A kernel that counts a histogram with atomic operations."""

    def arguments(self) -> Sequence[Any]:
        return [seeded(self.items, np.uint32), np.zeros(self.params["bins"], np.uint32)]

    def check(self) -> None:
        bins = self.params["bins"]
        expect(self.output(1), np.bincount(self.inputs[0] % bins, minlength=bins))


class Math(Elementwise):
    """A kernel that calls the driver's sin, exp, log and sqrt."""

    def arguments(self) -> Sequence[Any]:
        return [seeded(self.items, np.float32), np.zeros(self.items, np.float32)]

    def check(self) -> None:
        x = self.inputs[0]
        expected = np.sin(x) * np.exp(-x) + np.log(x + 1) + np.sqrt(x)
        expect(self.output(1), expected, self.context.math_tolerance)


class Stencil(Elementwise):
    """A kernel that applies a five-point stencil to a grid."""

    def arguments(self) -> Sequence[Any]:
        width, height = self.params["global"]
        return [seeded((width + 2) * (height + 2), np.float32), np.zeros(self.items, np.float32)]

    def check(self) -> None:
        grid = self.inputs[0].reshape(self.params["global"][1] + 2, -1)
        around = grid[1:-1, :-2] + grid[1:-1, 2:] + grid[:-2, 1:-1] + grid[2:, 1:-1]
        expect(self.output(1), 0.5 * grid[1:-1, 1:-1] + 0.125 * around, 1e-5)


class Private(Elementwise):
    """A kernel that looks values up in a table in each work-item's private memory."""

    def arguments(self) -> Sequence[Any]:
        return [seeded(self.items, np.uint32), np.zeros(self.items, np.uint32)]

    def check(self) -> None:
        entries, state = self.params["entries"], self.inputs[0]
        table = np.empty((entries, self.items), np.uint32)
        for row in table:
            row[:] = state = state * np.uint32(1664525) + np.uint32(1013904223)
        items = np.arange(self.items)
        for _ in range(entries):
            state = state + table[(state >> 16) % entries, items]
        expect(self.output(1), state)
