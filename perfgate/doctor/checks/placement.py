"""These checks are of how a card is attached: its PCIe link, and the cores that are near it."""

import os
import re
from pathlib import Path

from perfgate.model.checkup import Checkup, Health
from perfgate.model.health import SLOW_LINK
from perfgate.model.machine import HOST, Machine
from perfgate.node.probes.cards import Link, card_folder, near_cores, read_link
from perfgate.node.probes.files import ROOT, number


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
        *SLOW_LINK,
    )


def check_numa(pci: str, root: Path = ROOT) -> Checkup:
    topic, near = "NUMA", near_cores(pci, root)
    if not near:
        return Checkup(topic, Health.UNAVAILABLE, f"{pci} names no NUMA node")
    node, allowed = number(card_folder(pci, root) / "numa_node"), os.sched_getaffinity(0)
    cores = f"{len(allowed & near)} of this process's {len(allowed)} cores"
    saw = f"{pci} is on node {node:g}, with {cores}"
    # A gate binds each worker to the near cores, if it is allowed at least two of them.
    if allowed <= near or len(allowed & near) > 1:
        return Checkup(topic, Health.OK, saw)
    return Checkup(
        topic,
        Health.WARN,
        saw,
        "Launches and transfers from the other cores cross sockets.",
        f"Allow the job cores of that node, as `numactl --cpunodebind={node:g}` does.",
    )
