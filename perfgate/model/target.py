"""The places at which something is measured."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Target:
    """The SKU, node and device of a measurement. An imported table may name none."""

    sku: str | None = None
    node: str | None = None
    device: str | None = None

    @property
    def whole_node(self) -> "Target":
        return Target(self.sku, self.node)

    def __str__(self) -> str:
        return " / ".join(part for part in (self.sku, self.node, self.device) if part)


class Rank(NamedTuple):
    """The device on which one rank runs."""

    card: str  # Messages call it so.
    place: int  # This is its index in the driver's list, under no mask of perfgate's.
    cores: list[int]  # These are near it.
    # A rank of a job over several nodes has these too.
    node: str = ""
    first: int = 0  # This is the number of its node's first rank.
    interface: str = ""  # Its node reaches the others through it.
