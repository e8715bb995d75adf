"""These benchmarks time each stage of a buffer's life, since creating one may only reserve it."""

from functools import partial

import numpy as np

from perfgate.node.benchmarks.workload import Staged, expect, timed

_BYTE = 0xA5


class Allocation(Staged):
    """A workload that creates, first touches and releases a buffer, with no pool."""

    def set_up(self) -> None:
        self.size = self.params["size"]

    def sample(self) -> int:
        buffer, create = timed(partial(self.context.allocate, self.size))
        _, touch = timed(partial(self.run, self.context.filler(buffer, _BYTE, self.size)))
        _, release = timed(partial(self.context.release, buffer))
        stages = {"create": create, "touch": touch, "release": release}
        return stages.get(self.params["stage"], create + touch + release)

    def check(self) -> None:
        buffer = self.context.allocate(self.size)
        self.run(self.context.filler(buffer, _BYTE, self.size))
        expect(self.download(buffer, self.size, np.uint8), _BYTE)
