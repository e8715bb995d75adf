"""Measures what it costs to launch a kernel, and to wait for it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from perfgate.model.profile import Setup
from perfgate.node.backends.base import Context, Submit
from perfgate.node.benchmarks.kernels import Fma, Reflect
from perfgate.node.benchmarks.workload import Launched, Samples, Staged, run, timed

_SETTLE = 0.003  # Thread pools may spin for this many seconds, waiting for the next command.
_WATCH = 0.01
_LONG_SETTLE, _LONG_WATCH = 0.3, 0.2  # OpenMP's threads spin for 0.2 s by default.
_RESTING = 0.1  # A process that uses fewer cores than this has no thread that spins.
_LONGEST_HAUL = 10.0  # After these seconds a driver with slow launches is spared the rest.
_HEAVY_LAUNCHES = 200


class Empty(Launched):
    """A workload that launches a kernel which does nothing."""

    def set_up(self) -> None:
        super().set_up()
        self.one_event = not self.context.has_costly_events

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
        return {"latency": self._bursts(self.params["batch"], warm_ups + calls)[warm_ups:]}


class _CpuMeter:
    """The process's own CPU clock, which the other side's worker cannot run up."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter_ns(), time.process_time_ns()

    def cores(self) -> float:
        return (time.process_time_ns() - self._cpu) / (time.perf_counter_ns() - self._wall)

    def read(self) -> Samples:
        return {"cpu": [int(self.cores() * 1e9)]}


def _idle(settle: float, watch: float) -> _CpuMeter:
    time.sleep(settle)
    meter = _CpuMeter()
    time.sleep(watch)
    return meter


class IdleCpu(Empty):
    """A workload that measures the CPU that a driver uses while it has nothing to do."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        self.run(self.submit)
        return _idle(_SETTLE, _WATCH).read()


class Endurance(Staged, Reflect):
    """A workload that times a launch and the wait for its event. Its check is a long haul."""

    def sample(self) -> int:
        return timed(lambda: self.context.wait(self.submit()))[1]

    def check(self) -> None:
        """Launches many times, and then on a second queue.

        Some drivers hang after many launches or waits, or spin after a second queue's work.
        """
        light = self._launcher(self.context, [self.params["light items"]])
        deadline = time.monotonic() + _LONGEST_HAUL
        for _ in range(self.params["launches"] // 2):
            light()
            self.context.wait(light())
            self.context.finish()
            if time.monotonic() > deadline:
                break
        super().check()  # An even number of launches has left the data as they were.

        second = self.context.second_queue()
        submit = self._launcher(second, self.params["global"])
        for _ in range(_HEAVY_LAUNCHES):
            run(second, submit)
        self.second = second  # It stays open, as an application's would.

    def _launcher(self, queue: Context, grid: Sequence[int]) -> Submit:
        return queue.launcher(self.program, self.params["kernel"], self.bound, grid, None)

    def described(self) -> Setup:
        cores = _idle(_SETTLE, _WATCH).cores()
        if cores > _RESTING:
            cores = _idle(_LONG_SETTLE, _LONG_WATCH).cores()
        return replace(super().described(), idle_cores=round(cores, 3))


class WaitCpu(Fma):
    """A workload that measures the CPU that a process uses while it waits for kernels."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        self._latencies(warm_ups)
        meter, deadline = _CpuMeter(), time.perf_counter() + _WATCH
        while time.perf_counter() < deadline:
            self.run(self.submit)
        return meter.read()
