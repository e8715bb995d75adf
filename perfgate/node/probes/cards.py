"""This probe finds the node's GPUs on the PCI bus, whether or not a driver lists them.

A card's readings are in base units. A whole reading adds limits, errors and tenants to TELEMETRY.
"""

from pathlib import Path
from typing import Any

from perfgate.node.probes import nvml, sysfs
from perfgate.node.probes.files import ROOT, read

VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
# These are the PCI classes of VGA, 3D and other display controllers, and of accelerators.
_CLASSES = ("0x0300", "0x0302", "0x0380", "0x1200")


def card_folder(pci: str, root: Path = ROOT) -> Path:
    return root / "sys/bus/pci/devices" / pci


def cards(root: Path = ROOT) -> dict[str, str]:
    """Returns each card's vendor by its address. A server's management display is left out."""
    return {
        folder.name: VENDORS[vendor]
        for folder in sorted(root.glob("sys/bus/pci/devices/*"))
        if (vendor := read(folder / "vendor")) in VENDORS
        and (read(folder / "class") or "").startswith(_CLASSES)
    }


def read_card(pci: str, whole: bool, root: Path = ROOT) -> dict[str, Any]:
    """A container may have NVML and no sysfs, so NVML is asked about any other card."""
    folder = card_folder(pci, root)
    if VENDORS.get(read(folder / "vendor") or "") in ("AMD", "Intel"):
        return sysfs.read_card(folder, whole)
    return nvml.read_card(pci, whole)
