"""Finds the node's GPUs on the PCI bus, whether or not a driver lists them.

A card's readings are in base units. A whole reading adds limits, errors and tenants to TELEMETRY.
"""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfgate.model.fingerprint import Device
from perfgate.node.probes import kfd, nvml, sysfs
from perfgate.node.probes.files import ROOT, known, number, read

VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
# These are the PCI classes of VGA, 3D and other display controllers, and of accelerators.
_CLASSES = ("0x0300", "0x0302", "0x0380", "0x1200")
_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # The keys are in GT/s.
# NVIDIA's driver is seen to need 6.5 s without persistence mode, and a second for each more GPU.
_START_SECONDS, _START_SECONDS_A_CARD = 10.0, 2.0
Link = tuple[int, int]  # A link is its PCIe generation and its number of lanes.


def card_of(pci: str) -> str:
    """Returns the address of the whole card.

    An AMD partition has its number in the PCI function.
    """
    return f"{pci.rpartition('.')[0]}.0"


def card_folder(pci: str, root: Path = ROOT) -> Path:
    folder = root / "sys/bus/pci/devices" / pci
    return folder if folder.exists() else folder.with_name(card_of(pci))


def cards(root: Path = ROOT) -> dict[str, str]:
    """Returns each card's vendor by its address. A server's management display is left out."""
    return {
        folder.name: VENDORS[vendor]
        for folder in sorted(root.glob("sys/bus/pci/devices/*"))
        if (vendor := read(folder / "vendor")) in VENDORS
        and (read(folder / "class") or "").startswith(_CLASSES)
    }


def start_allowance() -> float:
    """Returns the seconds that a healthy driver may need to open all of the node's GPUs."""
    on_bus = len(cards())
    return _START_SECONDS + _START_SECONDS_A_CARD * on_bus if on_bus else 0.0


def pci_id(pci: str, root: Path = ROOT) -> str | None:
    ids = [read(card_folder(pci, root) / name) for name in ("vendor", "device")]
    return ":".join(str(part).removeprefix("0x") for part in ids) if all(ids) else None


def with_pci_id(device: Device) -> Device:
    """Returns the device with what the kernel knows of it: its PCI ids, and an AMD card's UUID."""
    if not device.pci:
        return device
    uuid = kfd.uuids().get(device.pci, device.uuid)
    return replace(device, pci_id=pci_id(device.pci) or device.pci_id, uuid=uuid)


def serials(root: Path = ROOT) -> set[str]:
    """Returns the UUIDs of this host's cards, as far as the kernel tells them without a driver."""
    files = root.glob("proc/driver/nvidia/gpus/*/information")
    of_nvidia = re.findall(r"GPU UUID:\s*GPU-(\S+)", "\n".join(read(f) or "" for f in files))
    return {uuid.replace("-", "") for uuid in of_nvidia} | set(kfd.uuids(root).values())


def near_cores(pci: str, root: Path = ROOT) -> set[int]:
    """Returns the cores of the card's NUMA node. There are none if Linux does not know its node."""
    card = card_folder(pci, root)
    node = number(card / "numa_node")
    if node is None or node < 0:
        return set()
    spans = re.findall(r"(\d+)(?:-(\d+))?", read(card / "local_cpulist") or "")
    return {core for first, last in spans for core in range(int(first), int(last or first) + 1)}


def _device_files(pci: str, root: Path) -> list[Path]:
    """Returns the files that the kernel's module offers for the card. An unbound card has none."""
    information = read(root / "proc/driver/nvidia/gpus" / pci / "information") or ""
    if minor := re.search(r"Device Minor:\s*(\d+)", information):
        return [root / f"dev/nvidia{minor[1]}"]
    return [root / "dev/dri" / node.name for node in card_folder(pci, root).glob("drm/renderD*")]


def open_cards(root: Path = ROOT) -> set[str]:
    """Returns the cards whose device files this job may open."""
    return {
        pci
        for pci in cards(root)
        if any(os.access(file, os.R_OK | os.W_OK) for file in _device_files(pci, root))
    }


def withheld_cards(root: Path = ROOT) -> set[str]:
    """The cards that a cgroup or a container keeps from this job, while it has others of them."""
    on_bus, held = cards(root), open_cards(root)
    vendors = {on_bus[pci] for pci in held}
    return {
        pci for pci in on_bus.keys() - held if on_bus[pci] in vendors and _device_files(pci, root)
    }


def _outer_port(card: Path) -> Path:
    """Returns the PCI device whose link leaves the card.

    Arc and Radeon cards hold a switch, and their endpoint reports the link inside the card.
    """
    endpoint = card.resolve()
    ports = endpoint.parents[:3]
    own_switch = all(read(port / "vendor") == read(endpoint / "vendor") for port in ports[:2])
    return ports[1] if own_switch and read(ports[2] / "vendor") else endpoint


def read_link(pci: str, kind: str = "current", root: Path = ROOT) -> Link | None:
    port = _outer_port(card_folder(pci, root))
    speed, lanes = (number(port / f"{kind}_link_{what}") for what in ("speed", "width"))
    return (_GENERATIONS[speed], int(lanes)) if speed in _GENERATIONS and lanes else None


def read_card(
    pci: str, whole: bool, root: Path = ROOT, mig: str | None = None, traffic: bool = True
) -> dict[str, Any]:
    """Reads a card's sensors, from NVML or sysfs.

    A container may have NVML and no sysfs, so NVML is asked about any other card.

    `mig` names a MIG instance. The memory in use and the processes are then that instance's.
    amdgpu takes a second to count its PCIe `traffic`.
    """
    folder = card_folder(pci, root)
    if VENDORS.get(read(folder / "vendor") or "") not in ("AMD", "Intel"):
        return nvml.read_card(pci, whole, mig)
    now, most = (read_link(pci, kind, root) for kind in ("current", "max"))
    slot = number(_outer_port(folder).parent / "max_link_width")  # It may have fewer lanes.
    widest = min(most[1], int(slot or most[1])) if most else None
    lanes = {"link_width": now[1] if now else None, "max_link_width": widest}
    return sysfs.read_card(folder, whole, traffic) | known(lanes)
