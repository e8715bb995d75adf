"""What is recorded beside a benchmark's samples, to say why it changed."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any


class Throttle(IntFlag):
    """What holds a device's clock down. An idle one is not throttled."""

    POWER = 1
    HEAT = 2
    HARDWARE = 4  # a brake from outside the chip, such as the power supply's
    SETTING = 8  # clocks that an administrator has set

    def __str__(self) -> str:
        return ", ".join(str(reason.name).lower() for reason in self)


# What a node may give once a round, with the units.
TELEMETRY = {
    "clock": "Hz",
    "memory_clock": "Hz",
    "temperature": "°C",
    "power": "W",
    "throttle": "",
    "host_load": "cores",
    "host_steal": "cores",
}


@dataclass(frozen=True)
class Output:
    """Evenly spaced values of a buffer, with None for what is not finite."""

    argument: int  # from 1
    values: tuple[float | None, ...]
    rtol: float
    atol: float


@dataclass(frozen=True)
class Setup:
    """How a benchmark came to run, as of the trial."""

    build_seconds: float | None = None
    build_log: str = ""
    kernel: dict[str, int] = field(default_factory=dict)  # what the compiler made of it
    arguments: tuple[dict[str, Any], ...] = ()
    bytes_to_device: int = 0  # of one call of a transfer; else of the inputs
    bytes_to_host: int = 0  # or of the outputs that were checked
    outputs: tuple[Output, ...] = ()  # of a kernel that has no reference


@dataclass(frozen=True)
class Profile:
    """One side of one benchmark, in as few numbers as a stored baseline can keep."""

    medians: dict[str, float]  # of its times and its telemetry
    throttled: float | None = None  # the share of rounds
    reasons: int = 0  # a Throttle
    setup: Setup | None = None
