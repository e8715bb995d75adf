"""Checks how cards are attached: whether the driver lists each, its PCIe link, its near cores."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from perfgate.measure import grants
from perfgate.measure.devices import is_from
from perfgate.model.checkup import Checkup, Health
from perfgate.model.fingerprint import Device
from perfgate.model.health import SLOW_LINK
from perfgate.model.machine import HOST, Machine
from perfgate.model.units import some
from perfgate.node.probes.cards import (
    Link,
    card_folder,
    card_of,
    cards,
    near_cores,
    open_cards,
    pci_id,
    read_link,
)
from perfgate.node.probes.files import ROOT, number

# These hide devices too, and do not say how many cards they leave.
SELECTORS = ("ONEAPI_DEVICE_SELECTOR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME")


def check_bus(
    listed: Sequence[Device], chosen: Collection[int], variables: Mapping[str, str]
) -> Iterator[Checkup]:
    """Fails for each model of the chosen devices of which this job has more cards than are listed.

    Only cards of that model count, so integrated graphics and a display card do not.
    """
    models = {pci: pci_id(pci) for pci in sorted(open_cards())}
    groups: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for index, device in enumerate(listed):
        if device.type == "gpu":
            groups[device.platform, _model_of(device, models)].append(index)
    for (platform, model), indices in groups.items():
        on_bus = [pci for pci in models if models[pci] == model]
        addresses = {card_of(listed[index].pci or "") for index in indices}
        has_addresses = addresses <= set(map(card_of, on_bus))
        found = len(addresses if has_addresses else indices)
        is_short = found < len(set(map(card_of, on_bus))) and not set(indices).isdisjoint(chosen)
        if is_short and not _is_narrowed(listed, indices, found, variables):
            saw = f"{len(on_bus)} cards ({model}) are on the bus, and {platform} lists {found}"
            absent = [pci for pci in on_bus if card_of(pci) not in addresses]
            yield missing_card(f"{saw}: it lacks {some(absent)}" if has_addresses else saw)


def check_unreachable(found: Sequence[Device], root: Path = ROOT) -> Iterator[Checkup]:
    """Fails for cards like these that no job can open: they are off the bus, or unbound."""
    models = {device.pci_id for device in found} - {None}
    alike = [pci for pci in cards(root) if pci_id(pci, root) in models]
    if unbound := [pci for pci in alike if not (card_folder(pci, root) / "driver").exists()]:
        yield missing_card(f"no kernel module has taken {some(unbound)}")
    known = sorted(folder.name for folder in root.glob("proc/driver/nvidia/gpus/*"))
    gone = [pci for pci in known if not card_folder(pci, root).exists()]
    if gone and alike and is_from("NVIDIA", found[0]):
        yield missing_card(f"{some(gone)} fell off the bus")


def missing_card(saw: str) -> Checkup:
    means = "No scheduler or mask hides it, so a card has failed or has not come up."
    remedy = "Read `dmesg`. Reset it or reboot; if it stays away, drain the node."
    return Checkup("devices", Health.FAIL, saw, means, remedy)


def _model_of(device: Device, models: Mapping[str, str | None]) -> str | None:
    """Returns the device's PCI id. If its driver does not tell, that of most of its vendor's."""
    if device.pci_id:
        return device.pci_id
    of_vendor = (pci for pci, vendor in cards().items() if is_from(vendor, device))
    counts = Counter(models[pci] for pci in of_vendor if pci in models)
    return max(counts, key=counts.__getitem__, default=None)


def _is_narrowed(
    listed: Sequence[Device], indices: Sequence[int], found: int, variables: Mapping[str, str]
) -> bool:
    """Tells whether a grant or a mask leaves this job no more than the `found` cards."""
    api = listed[indices[0]].api
    if any(listed[index].is_mig for index in indices):
        return True  # The driver then shows only instances, and an older one a single instance.
    sycl, *vulkan = (variables.get(name, "") for name in SELECTORS)
    if api.startswith("sycl") and any(map(str.isdigit, sycl)):
        return True
    if api == "vulkan" and any(selector.endswith("!") for selector in vulkan):
        return True
    if found < len(indices) and variables.get("ZE_AFFINITY_MASK"):
        return True  # The mask counts cards or tiles, depending on the hierarchy.
    return grants.granted_here(listed, indices, variables, resources={}) == len(indices)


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
