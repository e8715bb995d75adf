"""The details that are recorded beside a benchmark's samples, to say why it changed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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


FEW = 16  # Fewer values say too little of how far an output that varies can stray.
TEXT = "text"  # This is the form of a string, whose one value is its checksum.


@dataclass(frozen=True)
class Output:
    """What a run keeps of a kernel's buffer, or of one part of what a function returns."""

    argument: int  # It counts from 1, and is 0 for a function.
    values: tuple[float | None, ...]  # They are evenly spaced, with None for what is not finite.
    rtol: float
    atol: float
    sets_atol: bool = False  # The matrix gives `atol`, which else follows from the typical size.
    place: str = ""  # This is where a function's result has it, such as result['loss'].
    form: str = ""  # This is its type and shape, where those are known to repeat.
    means: tuple[float | None, ...] = ()  # Of the sizes in equal parts, so that all values count.
    nans: int = 0
    infinities: int = 0
    spread: float = 0.0  # Two results on fresh inputs have differed by this much.
    varies: bool = False  # They have differed by more than the tolerances.
    step: float = 0.0  # A function's later calls have differed from its first by this much.

    @property
    def name(self) -> str:
        return self.place or f"argument {self.argument}"

    @property
    def is_of_floats(self) -> bool:
        return "float" in self.form or "complex" in self.form

    @property
    def is_comparable(self) -> bool:
        """Whether its values repeat, or are floats enough to show how far they stray."""
        is_noisy = self.is_of_floats and len(self.values) >= FEW
        return not self.varies or (is_noisy and not (self.nans or self.infinities))


CHECKSUMS = "checksums"  # Under this name, a block may also give the checksum of each result.
REPEAT_SECONDS = 10.0  # The trial compares a benchmark's results for at most so long.


@dataclass(frozen=True)
class Bits:
    """How far a benchmark's results were the same, bit for bit."""

    checksum: int  # Most of them had this one.
    results: int
    others: int  # So many had another.

    @classmethod
    def of(cls, counts: Counter[int]) -> "Bits":
        ((checksum, most),) = counts.most_common(1)
        return cls(checksum, counts.total(), counts.total() - most)

    def joined(self, other: "Bits") -> "Bits":
        """Returns the bits of the results of two runs."""
        fewer, more = sorted((self, other), key=lambda bits: bits.results - bits.others)
        others = fewer.others if fewer.checksum == more.checksum else fewer.results
        return Bits(more.checksum, self.results + other.results, more.others + others)


PLAIN_CALLS = "plain calls"  # This is the route of a benchmark whose path the driver refuses.


@dataclass(frozen=True)
class Network:
    """The transport that a library of collectives has chosen between nodes."""

    name: str  # The library calls it so, such as IB or Socket.
    is_rdma: bool
    is_direct: bool = False  # It reads the cards' memory, and not a copy on the host.
    was_rdma: bool = field(default=False, compare=False)  # These held in some of its rounds.
    was_direct: bool = field(default=False, compare=False)


def least_network(networks: Iterable[Network | None]) -> Network | None:
    """Returns the slowest kind of transport among these, with what the best of them had."""
    if not (known := list(filter(None, networks))):
        return None
    return replace(
        min(known, key=lambda network: (network.is_rdma, network.is_direct)),
        was_rdma=any(network.is_rdma or network.was_rdma for network in known),
        was_direct=any(network.is_direct or network.was_direct for network in known),
    )


@dataclass(frozen=True)
class Setup:
    """The facts that the trial learned about a benchmark's build, arguments and outputs."""

    build_seconds: float | None = None
    build_log: str = ""
    kernel: dict[str, int] = field(default_factory=dict)  # The compiler reports these.
    arguments: tuple[dict[str, Any], ...] = ()
    bytes_to_device: int = 0  # These are one call's of a transfer, or else the inputs'.
    bytes_to_host: int = 0  # These are one call's of a transfer, or else the checked outputs'.
    outputs: tuple[Output, ...] = ()  # Only the user's own, without a reference, keeps any.
    idle_cores: float | None = None  # Only `launch.endurance` reads it, after its long haul.
    keeps_outputs: bool | None = None  # It is None where the release that stored it did not say.
    bits: Bits | None = None  # A benchmark has these if it compares every result with its first.
    route: str = ""  # This is what it measures, where that varies. Two routes are not compared.
    # Each capability that was tried has why it failed, or an empty text if it worked.
    capabilities: dict[str, str] = field(default_factory=dict)
    peer_seconds: dict[str, float] = field(default_factory=dict)  # Of a copy to each other card.
    network: Network | None = None  # Only what spans nodes has one.


@dataclass(frozen=True)
class Profile:
    """One side of one benchmark, in as few numbers as a stored baseline can keep."""

    medians: dict[str, float]  # They are of its times and its telemetry.
    throttled: float | None = None  # This is a share of the rounds.
    reasons: int = 0  # These are the bits of a Throttle.
    setup: Setup | None = None
