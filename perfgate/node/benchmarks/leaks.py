"""These gauges measure what stays behind after a cycle that should leave nothing."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence

from perfgate.node.benchmarks.build import new_salt
from perfgate.node.benchmarks.gauges import Gauge, filled, require_room, signals
from perfgate.node.benchmarks.workload import Rig, round_trip
from perfgate.node.probes.memory import heap
from perfgate.node.sources import salted


def holdings(rig: Rig) -> dict[str, int]:
    held = signals(rig, rig.context) | heap()
    held.pop("system", None)  # The rest of the machine moves it by more than a leak does.
    for name, folder in (("file", "fd"), ("thread", "task")):
        held[name] = len(os.listdir(f"/proc/self/{folder}"))  # noqa: PTH208
    return held


def leaks(
    before: Mapping[str, int], after: Mapping[str, int], cycles: int
) -> dict[str, list[float]]:
    return {
        f"{name}_leak": [(after[name] - before[name]) / cycles] for name in before if name in after
    }


class Leak(Gauge):
    """A gauge of the memory, files and threads that each cycle leaves behind."""

    @abstractmethod
    def cycle(self) -> None: ...

    def read(self) -> Mapping[str, Sequence[float]]:
        held = []
        # The first cycles fill caches and start threads, once.
        for cycles in (self.params["warm-up cycles"], self.params["cycles"]):
            for _ in range(cycles):
                self.cycle()
            held.append(holdings(self.rig))
        return leaks(held[0], held[1], self.params["cycles"])


class AllocationLeak(Leak):
    """A leak gauge whose cycle allocates, fills and releases a buffer."""

    def read(self) -> Mapping[str, Sequence[float]]:
        require_room(self.params["size"] * self.params["cycles"])  # All of it may leak.
        return super().read()

    def cycle(self) -> None:
        self.context.release(filled(self.context, self.params["size"]))


class BuildLeak(Leak):
    """A leak gauge whose cycle builds a program and drops it."""

    def cycle(self) -> None:
        self.context.build(salted(self.benchmark.source, new_salt()), self.benchmark.options)


class ContextLeak(Leak):
    """A leak gauge whose cycle opens a context, uses it and drops it."""

    def cycle(self) -> None:
        round_trip(self.rig.backend.open(self.rig.index))
