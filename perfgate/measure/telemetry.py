"""Clocks, heat, power and host load. They are read between blocks, while nothing is timed."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from perfgate.measure.process import Command, WorkerFault, WorkerProcess
from perfgate.measure.stacks.environment import BOOTSTRAP
from perfgate.measure.stacks.secrets import without_credentials
from perfgate.model.fingerprint import Device
from perfgate.model.profile import TELEMETRY
from perfgate.node.probes.processor import Processor

_TIMEOUT = 20.0


def _start_reader() -> WorkerProcess:
    argv = (sys.executable, "-P", str(BOOTSTRAP))
    return WorkerProcess(Command(argv, dict(os.environ), without_credentials), _TIMEOUT)


class Cards:
    """Reads cards from a process of its own, since NVML and sysfs hang when a driver does."""

    def __init__(self) -> None:
        self.failure: str | None = None  # after which nothing more is read
        self._worker: WorkerProcess | None = None

    def read(self, pci: str, whole: bool) -> dict[str, Any]:
        try:
            if not self.failure:
                self._worker = self._worker or _start_reader()
                return dict(self._worker.ask("sense", pci=pci, whole=whole))
        except WorkerFault as error:
            self.failure = error.fault.message
            self.close()
        return {}

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.stop()


def sensors_of(device: Device | None, cards: Cards) -> Callable[[], dict[str, float]]:
    processor = Processor()

    def sense() -> dict[str, float]:
        readings = processor.load()
        if device and device.type == "cpu":
            readings |= processor.state()
        elif device and device.pci:
            readings |= cards.read(device.pci, whole=False)
        return {name: value for name, value in readings.items() if name in TELEMETRY}

    return sense


class Clock:
    """The timeline that a session's sides share."""

    def __init__(self, sense: Callable[[], Mapping[str, float]]) -> None:
        self._sense = sense
        self._zero = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._zero

    def since(self, start: float, with_sensors: bool) -> dict[str, list[float]]:
        # Whole microseconds keep a run file short.
        readings = {"start": round(start, 6), "duration": round(self.now() - start, 6)}
        readings |= self._sense() if with_sensors else {}
        return {name: [value] for name, value in readings.items()}
