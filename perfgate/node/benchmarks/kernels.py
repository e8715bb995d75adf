"""Each built-in kernel gets its inputs here, and its output is checked against numpy's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.node.backends.base import Handle
from perfgate.node.benchmarks.workload import Launched, WrongResult, expect, seeded


class Elementwise(Launched):
    """A kernel whose buffers are sized by its number of work-items.

    A GPU's buffers hold gigabytes. So the host has the data of only `items` of them, a tile, which
    the buffers repeat. Every repeat must then give the same output.
    """

    @property
    def repeats(self) -> int:
        return int(self.params.get("repeats", 1))

    @property
    def items(self) -> int:
        return int(math.prod(self.params["global"])) // self.repeats

    def layout(self, index: int) -> tuple[int, int]:
        """Returns into how many rows an argument's tile is cut, and how often each is repeated."""
        return 1, self.repeats

    def buffer_for(self, index: int) -> Handle:
        tile, (rows, repeats) = self.inputs[index], self.layout(index)
        if repeats == 1:
            return self.upload(tile)
        size, context = tile.nbytes * repeats, self.context
        self.bytes_to_device += size
        buffer = context.allocate(size)
        if not tile.any():
            self.run(context.filler(buffer, 0, size))
            return buffer
        pinned = context.pinned(tile.nbytes).view(tile.dtype)
        pinned[:] = tile
        for number, row in enumerate(pinned.reshape(rows, -1)):
            for place in range(number * repeats, (number + 1) * repeats):
                self.run(context.writer(buffer, row, place * row.nbytes))
        return buffer

    def output(self, index: int) -> NDArray[Any]:
        tile, (rows, repeats) = self.inputs[index], self.layout(index)
        if repeats == 1:
            return super().output(index)
        self.run(self.submit)
        self.bytes_to_host += tile.nbytes * repeats
        first: NDArray[Any] = np.empty_like(tile).reshape(rows, -1)
        row = self.context.pinned(first[0].nbytes).view(tile.dtype)
        for place in range(rows * repeats):
            self.run(self.context.reader(row, self.bound[index], place * row.nbytes))
            if place % repeats == 0:
                first[place // repeats] = row
            elif (differs := row.view(np.uint32) != first[place // repeats].view(np.uint32)).any():
                at = int(differs.argmax())
                raise WrongResult(
                    f"element {place * row.size + at} is {row[at]}, "
                    f"and another of the same input is {first[place // repeats, at]}"
                )
        return first.ravel()


class Stream(Elementwise):
    """A kernel that scales one buffer in place."""

    settling_calls = 26  # By then its data are constant, which some cards compress.

    def arguments(self) -> Sequence[Any]:
        return [seeded(self.items, np.float32)]

    def check(self) -> None:
        expect(self.output(0), self.inputs[0] * 0.5 + 1, 1e-6)


class Reflect(Stream):
    """A kernel that changes one buffer in place, and leaves its values as varied as they were."""

    settling_calls = 2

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

    def layout(self, index: int) -> tuple[int, int]:
        return 1 if index else self.params["reads"], self.repeats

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
    """A kernel that multiplies a matrix by a square one, in blocks of local memory."""

    def arguments(self) -> Sequence[Any]:
        side = self.params["global"][0]
        a, b = seeded(self.items, np.float32), seeded(side**2, np.float32, stream=1)
        return [a, b, np.zeros_like(a), np.uint32(side)]

    def layout(self, index: int) -> tuple[int, int]:
        return 1, 1 if index == 1 else self.repeats

    def check(self) -> None:
        a, b = (matrix.reshape(-1, self.params["global"][0]) for matrix in self.inputs[:2])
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

    def layout(self, index: int) -> tuple[int, int]:
        return 1, 1 if index else self.repeats

    def check(self) -> None:
        bins = self.params["bins"]
        expect(self.output(1), np.bincount(self.inputs[0] % bins, minlength=bins) * self.repeats)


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
        width = self.params["global"][0]
        cells = (width + 2) * (self.items // width)
        return [seeded(cells, np.float32), np.zeros(self.items, np.float32)]

    def layout(self, index: int) -> tuple[int, int]:
        return 1, self.repeats if index else self.repeats + 1  # The last repeat is the border.

    def check(self) -> None:
        tile = self.inputs[0].reshape(-1, self.params["global"][0] + 2)
        grid = np.concatenate([tile, tile[:2]])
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
