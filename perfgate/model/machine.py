"""The contents of a machine file: memory spaces, the links between them, and peaks."""

from dataclasses import dataclass, field
from typing import Literal

HOST = "host"  # Every machine has this space.


@dataclass(frozen=True)
class Figure:
    """A size or a rate, with the source that states it."""

    value: int  # It counts bytes, or bytes or FLOPs a second.
    source: str | None = None  # Without one, the figure is unverified.


@dataclass(frozen=True)
class Space:
    """A pool of memory. Each device has its own discrete one; a unified one is the host's too."""

    name: str
    kind: Literal["discrete", "unified"]
    capacity: Figure
    bandwidth: Figure | None = None


@dataclass(frozen=True)
class Link:
    """A connection between two spaces. One from a space to itself joins two devices."""

    between: tuple[str, str]
    via: str
    bandwidth: Figure | None = None  # It counts one direction.


@dataclass(frozen=True)
class Machine:
    """One kind of node, as its machine file describes it."""

    name: str
    title: str
    device_names: tuple[str, ...]  # These globs match any part of what a driver calls the device.
    devices: int | None  # Without it, a node may have any number.
    spaces: tuple[Space, ...]
    links: tuple[Link, ...]
    fp32: Figure | None = None
    matrix: dict[str, Figure] = field(default_factory=dict)  # Its dense peak in each precision.

    @property
    def memory(self) -> Space:
        """Where a device's buffers live."""
        return self.spaces[0]

    def link(self, other: str) -> Link | None:
        """Returns the link from a device's memory to that space."""
        ends = sorted((self.memory.name, other))
        return next((link for link in self.links if sorted(link.between) == ends), None)
