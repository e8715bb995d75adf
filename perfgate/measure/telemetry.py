"""Telemetry is clocks, heat, power and host load. It is read while nothing is being timed."""

import os
import sys
import time
from typing import Any

from perfgate.measure.process import Cause, Command, WorkerFault, WorkerProcess
from perfgate.measure.stacks.environment import BOOTSTRAP, add_unlisted_folders
from perfgate.model.findings import Code
from perfgate.model.fingerprint import Device
from perfgate.model.health import Card
from perfgate.model.profile import TELEMETRY
from perfgate.node.probes.cards import start_allowance
from perfgate.node.probes.processor import Processor, ticks
from perfgate.node.probes.tenants import other_tenants
from perfgate.scrubber.text import hide_output

_TIMEOUT = 20.0
_WATCHED = {"memory_temperature", "link_width"}


def _start_reader(timeout: float | None) -> WorkerProcess:
    argv, env = (sys.executable, "-P", str(BOOTSTRAP)), dict(os.environ)
    add_unlisted_folders(env)
    return WorkerProcess(Command(argv, env, hide_output), timeout or _TIMEOUT + start_allowance())


class CardReader:
    """A process of its own that reads cards, since NVML and sysfs hang when a driver does."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._failure: dict[str, Any] | None = None
        self._process: WorkerProcess | None = None

    def read(
        self, pci: str, whole: bool, mig: str | None = None, traffic: bool = True
    ) -> dict[str, Any]:
        """Returns a reading of the card's sensors.

        Once the process has failed, every reading is that error, in the form of a card's own.
        """
        reading = self._ask("sense", pci=pci, whole=whole, mig=mig, traffic=traffic)
        return dict(reading or self._failure or {})

    def new_xids(self, pci: str) -> list[str] | None:
        xids: list[str] | None = self._ask("new_xids", pci=pci)
        return xids

    def _ask(self, request: str, **args: Any) -> Any:
        if self._failure is None:
            try:
                self._process = self._process or _start_reader(self._timeout)
                return self._process.ask(request, **args)
            except WorkerFault as error:
                # A hang or a signal comes from the driver. An exit is a failure of Python's.
                ours = error.fault.code is Code.WORKER_FAILED or error.cause is Cause.EXITED
                self._failure = {"error": error.fault.message, "unreachable": not ours}
                self.close()
        return None

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()


class Telemetry:
    """The sensors of one device and its host, and the timeline that a session's sides share."""

    def __init__(self, device: Device | None) -> None:
        self._device = device
        self._cards = CardReader()
        self._processor = Processor()
        self._zero = time.perf_counter()
        self.peaks: dict[str, float] = {}  # These are the highest of the card's readings so far.

    def now(self) -> float:
        return time.perf_counter() - self._zero

    def steal(self) -> float:
        """Returns the clock ticks that a hypervisor has taken from the average core since boot."""
        return ticks().get("steal", 0) / (os.cpu_count() or 1)

    def since(self, start: float, with_sensors: bool) -> dict[str, list[float]]:
        """Returns the telemetry of a block that began at `start` and has just ended."""
        # Whole microseconds keep a run file short.
        readings = {"start": round(start, 6), "duration": round(self.now() - start, 6)}
        if with_sensors:
            readings |= self.sense()
        return {name: [value] for name, value in readings.items()}

    def sense(self) -> dict[str, float]:
        device, readings = self._device, self._processor.load()
        if device and device.type == "cpu":
            readings |= self._processor.state()
        elif device and device.pci:
            readings |= self._cards.read(device.pci, whole=False)
            for name in readings.keys() & _WATCHED:
                self.peaks[name] = max(self.peaks.get(name, 0), readings[name])
        return {name: value for name, value in readings.items() if name in TELEMETRY}

    def whole_card(self) -> dict[str, Any]:
        device = self._device
        if not device or not device.pci:
            return {}
        mig = device.nvidia_uuid if device.is_mig else None
        return self._cards.read(device.pci, whole=True, mig=mig)

    def new_xids(self) -> list[str] | None:
        return self._cards.new_xids(self._device.pci) if self._device and self._device.pci else None

    def other_tenants(self, card: Card | None = None) -> str | None:
        """Says who else uses the device, if anyone does, by this reading or by a new one."""
        if self._device is None:
            return None
        return other_tenants(self._device, self.whole_card() if card is None else card)

    def close(self) -> None:
        self._cards.close()
