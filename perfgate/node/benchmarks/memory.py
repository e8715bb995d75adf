"""These gauges measure what buffers and contexts cost in memory."""

from collections.abc import Mapping, Sequence

import numpy as np

from perfgate.node.benchmarks.gauges import FILL, Gauge, filled, require_room, signals
from perfgate.node.benchmarks.workload import expect, round_trip, run

# The buffers have this many units. A pool can hide any one size, but not the growth over several.
STEPS = (1, 2, 3, 4)


class Mirror(Gauge):
    """A gauge of the bytes taken for each byte of buffers, as the slope over several sizes."""

    def set_up(self) -> None:
        super().set_up()
        self.context = self.rig.new_context(shared=self.benchmark.needs_peer)
        round_trip(self.context)

    def read(self) -> Mapping[str, Sequence[float]]:
        rig, context, unit = self.rig, self.context, self.benchmark.sizes["unit"]
        temporary, piece = self.params["buffers"] == "temporary", self.params.get("piece")
        asked, readings, held = [0], [signals(rig, context)], []
        for step in STEPS:
            size = step * unit * (2 if temporary else 1)
            require_room(size)
            sizes = [piece] * (size // piece) if piece else [size]
            held += [filled(context, each) for each in sizes]
            asked.append(sum(sizes) + (0 if temporary else asked[-1]))
            readings.append(signals(rig, context))
            end = np.zeros(4096, np.uint8)
            run(context, context.reader(end, held[-1], sizes[-1] - end.size))
            expect(end, FILL)
            if temporary:
                context.release(held.pop())

        found: dict[str, Sequence[float]] = {"asked": asked}
        for name in readings[0].keys() & readings[-1].keys():
            taken = [reading[name] - readings[0][name] for reading in readings]
            found[f"{name}_taken"] = taken
            found[f"{name}_slope"] = [round(np.polyfit(asked, taken, 1)[0], 6)]
        return found


class Footprint(Gauge):
    """A gauge of the memory that a fresh process needs for a driver and a working context."""

    def read(self) -> Mapping[str, Sequence[float]]:
        round_trip(self.context)
        held = signals(self.rig, self.context)
        held.pop("system", None)  # It is the whole machine's, of which this is a small part.
        if "rss" in held:
            held["rss"] -= self.rig.python_rss
        return {f"{name}_footprint": [size] for name, size in held.items()}
