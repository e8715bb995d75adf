"""Keeps a hypervisor's steal out of the tails of a stack that runs by itself."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from perfgate.measure.side import Block
from perfgate.measure.telemetry import Telemetry

_RETAKE_SECONDS, _MOST_TAKES = 20.0, 12  # These are for a device's round, and for one block.
_LONG_TAIL = 1.12  # A p99 of fewer medians is too short for steal to matter.
# In ticks for each core. A large host has less in every block, and retakes would then only pick
# the block in which the driver happened not to stall.
_LEAST_STEAL = 0.25


class Retakes:
    """Times a block again if its tail is long and the hypervisor took the cores meanwhile.

    Such steal multiplies a p99 for seconds at a time. The same process repeats the block, so a
    stall of its driver's comes again. If no block is clean, that with the least steal counts.
    """

    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self._seconds_left = _RETAKE_SECONDS

    def of(self, time_block: Callable[[], Block]) -> Block:
        taken: list[tuple[float, Block]] = []
        while True:
            start, before = self._telemetry.now(), self._telemetry.steal()
            block = time_block()
            stolen = self._telemetry.steal() - before
            if stolen < _LEAST_STEAL or not _has_long_tail(block):
                return block
            taken.append((stolen, block))
            self._seconds_left -= self._telemetry.now() - start
            if self._seconds_left < 0 or len(taken) == _MOST_TAKES:
                return min(taken, key=itemgetter(0))[1]


def _has_long_tail(block: Block) -> bool:
    if not (times := block.samples.get("latency")):
        return False
    median, tail = np.quantile(times, [0.5, 0.99], method="higher")
    return bool(tail > _LONG_TAIL * median)
