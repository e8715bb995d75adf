"""Finds a SKU's devices among those that a stack lists, and tells them apart."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.plan import DeviceSelector

# Drivers spell out what people abbreviate.
_VENDOR_NAMES = {"amd": "advanced micro devices"}


def _contains(text: str, wanted: str | None) -> bool:
    text, wanted = text.lower(), (wanted or "").lower()
    return wanted in text or fnmatchcase(text, f"*{wanted}*")


def is_from(vendor: str | None, device: Device) -> bool:
    long_name = _VENDOR_NAMES.get((vendor or "").lower(), vendor)
    return _contains(device.vendor, vendor) or _contains(device.vendor, long_name)


def _has_name(device: Device, name: str | None) -> bool:
    """Returns whether the device has this name.

    Intel's driver calls a card by its id, as in `Graphics [0xe223]`, until it learns a name.
    """
    placeholder = re.search(r"\[0x([0-9a-f]{4})]", (name or "").lower())
    if placeholder and device.pci_id:
        return device.pci_id.endswith(placeholder[1])
    return _contains(device.name, name)


def matches(selector: DeviceSelector, device: Device) -> bool:
    # torch always lists the CPU, which must not join or replace the cards of the same vendor.
    needs_type = device.api == TORCH and device.type == "cpu"
    return (
        (selector.type == device.type if selector.type else not needs_type)
        and selector.pci_id in (None, device.pci_id)
        and is_from(selector.vendor, device)
        and _has_name(device, selector.name)
        and _contains(device.platform, selector.platform)
    )


def device_id(listed: Sequence[Device], index: int) -> str:
    """Returns an id that stays the same from one driver to the next, unlike a name or an index.

    MIG instances and tiles share their card's address, so they go by their UUIDs.
    """
    device = listed[index]
    if device.type == "cpu":
        return "cpu"
    on_card = [
        other for other in listed if (other.pci, other.platform) == (device.pci, device.platform)
    ]
    if device.uuid and (device.is_mig or len(on_card) > 1):
        return device.uuid
    ordinal = sum(other.type == device.type for other in listed[:index])
    return device.pci or device.uuid or f"{device.type}{ordinal}"


def renamed(
    selector: DeviceSelector, listed: Sequence[Device], before: Sequence[Device]
) -> dict[str, int]:
    """Finds the cards that another driver listed `before`, under whatever name they have now."""
    found = find(replace(selector, name=None, platform=None), listed)
    places = {device.pci for device in before} - {None}
    if isinstance(found, Fault):
        return {}
    return {key: index for key, index in found.items() if listed[index].pci in places}


def find(selector: DeviceSelector, listed: Sequence[Device]) -> dict[str, int] | Fault:
    """Returns the index of each matching device by its id, or the reason why there is none."""
    found: dict[str, int] = {}
    for index, device in enumerate(listed):
        if matches(selector, device):
            key = device_id(listed, index)
            if key in found:
                both = " and ".join(
                    f"{d.name} ({d.platform})" for d in (listed[found[key]], device)
                )
                return Fault(Code.DEVICE_AMBIGUOUS, f"one device is listed twice, as {both}")
            found[key] = index
    if found:
        return found
    seen = "; ".join(f"{d.name} ({d.type}, {d.vendor})" for d in listed) or "no device at all"
    if listed and selector.type and all(device.type != selector.type for device in listed):
        return Fault(Code.DEVICE_TYPE, f"no {selector.type} device; the driver offers only {seen}")
    return Fault(Code.DEVICE_MISSING, f"no device matches ({selector}); the driver lists {seen}")


def with_common_ids(found: Sequence[dict[str, int]]) -> list[dict[str, int]]:
    """Gives every stack's devices the ids of the first stack's.

    If two drivers identify devices in different ways and list equally many, they match in order.
    """
    first = found[0]

    def in_common(ids: dict[str, int]) -> dict[str, int]:
        other_way = {_kind(key) for key in ids}.isdisjoint(map(_kind, first))
        if other_way and len(ids) == len(first):
            return dict(zip(first, ids.values(), strict=True))
        return ids

    return [in_common(ids) for ids in found]


def _kind(key: str) -> str:
    if ":" in key:
        return "pci"
    return "uuid" if len(key) == 32 else "ordinal"
