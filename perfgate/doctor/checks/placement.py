"""These checks are of how a card is attached: its PCIe link, and the cores that are near it."""

import os
import re
from pathlib import Path

from perfgate.model.checkup import Checkup, Health
from perfgate.model.machine import HOST, Machine
from perfgate.node.probes.cards import card_folder
from perfgate.node.probes.files import ROOT, number, read

_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # The keys are in GT/s.
Link = tuple[int, int]  # A link is its PCIe generation and its number of lanes.


def _outer_port(card: Path) -> Path:
    """Arc and Radeon cards hold a switch, and their endpoint reports the link inside the card."""
    endpoint = card.resolve()
    ports = endpoint.parents[:3]
    own_switch = all(read(port / "vendor") == read(endpoint / "vendor") for port in ports[:2])
    return ports[1] if own_switch and read(ports[2] / "vendor") else endpoint


def read_link(pci: str, kind: str = "current", root: Path = ROOT) -> Link | None:
    port = _outer_port(card_folder(pci, root))
    speed, lanes = (number(port / f"{kind}_link_{what}") for what in ("speed", "width"))
    return (_GENERATIONS[speed], int(lanes)) if speed in _GENERATIONS and lanes else None


def check_link(
    pci: str, under_load: Link | None, machine: Machine | None, root: Path = ROOT
) -> Checkup:
    topic = "PCIe link"
    described = machine.link(HOST) if machine else None
    stated = re.search(r"PCIe\D*(\d)\b.*x(\d+)", described.via) if described else None
    wanted = (int(stated[1]), int(stated[2])) if stated else read_link(pci, "max", root)
    if not under_load or not wanted:
        return Checkup(topic, Health.UNAVAILABLE, f"{pci} reports no link")
    saw = f"{pci}: PCIe {under_load[0]} x{under_load[1]} under load"
    if under_load[0] >= wanted[0] and under_load[1] >= wanted[1]:
        return Checkup(topic, Health.OK, saw)
    whose = f"{machine.name} has" if stated and machine else "the card can do"
    return Checkup(
        topic,
        Health.FAIL if stated else Health.WARN,
        f"{saw}, where {whose} PCIe {wanted[0]} x{wanted[1]}",
        "Transfers to and from the host are slower by as much.",
        "Seat the card and its riser again, and check the slot and the BIOS's settings.",
    )


def check_numa(pci: str, root: Path = ROOT) -> Checkup:
    topic, card = "NUMA", card_folder(pci, root)
    node, listed = number(card / "numa_node"), read(card / "local_cpulist") or ""
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
    near = {core for first, last in spans for core in range(int(first), int(last or first) + 1)}
    if node is None or node < 0 or not near:
        return Checkup(topic, Health.UNAVAILABLE, f"{pci} names no NUMA node")
    allowed = os.sched_getaffinity(0)
    cores = f"{len(allowed & near)} of this process's {len(allowed)} cores"
    saw = f"{pci} is on node {node:g}, with {cores}"
    if allowed <= near:
        return Checkup(topic, Health.OK, saw)
    return Checkup(
        topic,
        Health.WARN,
        saw,
        "Launches and transfers from the other cores cross sockets.",
        f"Bind the process: `launcher: [numactl, --cpunodebind={node:g}, --membind={node:g}]`.",
    )
