"""This probe tells whether anyone else is using a device. Ask it while no worker is alive."""

from collections.abc import Iterator
from pathlib import Path

from perfgate.model.fingerprint import Device
from perfgate.model.units import format_size
from perfgate.node.probes import drm
from perfgate.node.probes.files import ROOT

IDLE_BYTES = 512 * 2**20  # A display, or the driver itself, may hold this much.


def other_tenants(device: Device, used: float | None = None, root: Path = ROOT) -> str | None:
    """Says who holds how much of the device's memory, if that is more than an idle one holds.

    `used` is the number of bytes that the card itself reports.
    """
    if device.type == "cpu":
        return None
    size, who = max(_sightings(device, used, root), default=(0, ""))
    return f"{who} {format_size(size)} of the device" if size > IDLE_BYTES else None


def _sightings(device: Device, used: float | None, root: Path) -> Iterator[tuple[int, str]]:
    # Without root this sees only the user's own processes.
    sizes = {
        process.name: sum(
            client.device or 0
            for client in drm.clients(process)
            if device.pci in (None, client.card)
        )
        for process in root.glob("proc/[0-9]*")
    }
    if sizes:
        yield sum(sizes.values()), f"process {max(sizes, key=sizes.__getitem__)} and others hold"
    if used:
        yield int(used), "other processes hold"
