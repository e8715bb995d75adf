"""These benchmarks measure what it costs to launch a kernel, and to wait for it."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from perfgate.node.benchmarks.kernels import Fma
from perfgate.node.benchmarks.workload import Launched, Samples

_SETTLE = 0.003  # Thread pools may spin for this many seconds, waiting for the next command.
_WATCH = 0.01


class Empty(Launched):
    """A workload that launches a kernel which does nothing."""

    def arguments(self) -> Sequence[Any]:
        return []

    def check(self) -> None:
        self.run(self.submit)


class QueueWait(Empty):
    """A workload that reports how long an empty kernel waits in the queue."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        samples = super().block(calls, warm_ups, wanted)
        return {"latency": samples["queue_wait"]} if "queue_wait" in samples else {}


class Batch(Empty):
    """A workload that times several launches with one wait at their end."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        batch = self.params["batch"]
        return {"latency": [self._burst(batch) * batch for _ in range(warm_ups + calls)][warm_ups:]}


class _CpuMeter:
    """The process's own CPU clock, which the other side's worker cannot run up."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter_ns(), time.process_time_ns()

    def read(self) -> Samples:
        cpu, wall = time.process_time_ns() - self._cpu, time.perf_counter_ns() - self._wall
        return {"cpu": [cpu * 10**9 // wall]}


class IdleCpu(Empty):
    """A workload that measures the CPU that a driver uses while it has nothing to do."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        self.run(self.submit)
        time.sleep(_SETTLE)
        meter = _CpuMeter()
        time.sleep(_WATCH)
        return meter.read()


class WaitCpu(Fma):
    """A workload that measures the CPU that a process uses while it waits for kernels."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        self._latencies(warm_ups)
        meter, deadline = _CpuMeter(), time.perf_counter() + _WATCH
        while time.perf_counter() < deadline:
            self.run(self.submit)
        return meter.read()
