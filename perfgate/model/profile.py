"""The details that are recorded beside a benchmark's samples, to say why it changed."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any


class Throttle(IntFlag):
    """The reasons for which a device's clock is held down. An idle device is not throttled."""

    POWER = 1
    HEAT = 2
    HARDWARE = 4  # Something outside the chip brakes it, such as the power supply.
    SETTING = 8  # An administrator has set the clocks.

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

    argument: int  # It counts from 1.
    values: tuple[float | None, ...]
    rtol: float
    atol: float


@dataclass(frozen=True)
class Setup:
    """The facts that the trial learned about a benchmark's build, arguments and outputs."""

    build_seconds: float | None = None
    build_log: str = ""
    kernel: dict[str, int] = field(default_factory=dict)  # The compiler reports these.
    arguments: tuple[dict[str, Any], ...] = ()
    bytes_to_device: int = 0  # These are one call's of a transfer, or else the inputs'.
    bytes_to_host: int = 0  # These are one call's of a transfer, or else the checked outputs'.
    outputs: tuple[Output, ...] = ()  # Only a kernel that has no reference keeps any.
    idle_cores: float | None = None  # Only `launch.endurance` reads it, after its long haul.


@dataclass(frozen=True)
class Profile:
    """One side of one benchmark, in as few numbers as a stored baseline can keep."""

    medians: dict[str, float]  # They are of its times and its telemetry.
    throttled: float | None = None  # This is a share of the rounds.
    reasons: int = 0  # These are the bits of a Throttle.
    setup: Setup | None = None
