"""A gauge is a benchmark that reads memory and not time. This is what all gauges share."""

import gc
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from perfgate.model.units import format_size
from perfgate.node.backends.base import Context, Handle
from perfgate.node.benchmarks.workload import Rig, Samples, Workload, round_trip, run
from perfgate.node.probes.memory import room

FILL = 0xA5
RESERVE = 128 * 2**20  # This much host memory is always left free.
USUAL_COST = 2  # A byte may cost the host this many: one of unified memory, and one of a mirror.


class MemoryShort(Exception):
    """The host has too little memory left to make an allocation safely."""


def require_room(size: int, cost: float = USUAL_COST) -> None:
    """Raises MemoryShort unless the host could spare the memory, as a faulty driver may need."""
    if size * cost + RESERVE > (available := room().available):
        raise MemoryShort(
            f"{format_size(size)} of buffers could take {format_size(size * cost)} of the host, "
            f"which has {format_size(available)} available"
        )


def filled(context: Context, size: int) -> Handle:
    """Allocates a buffer and writes to it, since until then it may only be reserved."""
    buffer = context.allocate(size)
    run(context, context.filler(buffer, FILL, size))
    return buffer


def signals(rig: Rig, context: Context) -> dict[str, int]:
    """Returns the bytes in use, according to every probe that has an answer."""
    gc.collect()
    read = {name: size for probe in rig.probes for name, size in probe(rig.device).items()}
    used = context.memory_used()
    return read if used is None else read | {"device": used}


def in_billionths(readings: Mapping[str, Sequence[float]]) -> Samples:
    return {name: [float(value) * 1e9 for value in values] for name, values in readings.items()}


class Gauge(Workload):
    """A workload whose block is one reading of each metric. It keeps no buffer afterwards."""

    may_pin = False

    @abstractmethod
    def read(self) -> Mapping[str, Sequence[float]]:
        """Returns the readings of each series, in base units."""

    def set_up(self) -> None:
        gc.freeze()  # A collection then looks only at what is new.

    def check(self) -> None:
        round_trip(self.context)

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        return in_billionths(self.read())
