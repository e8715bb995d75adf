"""This module finds a SKU's devices among those that a stack lists, and tells them apart."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector

# Drivers spell out what people abbreviate.
_VENDOR_NAMES = {"amd": "advanced micro devices"}


def _contains(text: str, wanted: str | None) -> bool:
    text, wanted = text.lower(), (wanted or "").lower()
    return wanted in text or fnmatchcase(text, f"*{wanted}*")


def matches(selector: DeviceSelector, device: Device) -> bool:
    long_name = _VENDOR_NAMES.get((selector.vendor or "").lower(), selector.vendor)
    return (
        selector.type in (None, device.type)
        and (_contains(device.vendor, selector.vendor) or _contains(device.vendor, long_name))
        and _contains(device.name, selector.name)
        and _contains(device.platform, selector.platform)
    )


def device_id(device: Device, ordinal: int) -> str:
    """Returns an id that stays the same from one driver to the next, unlike a name or an index."""
    if device.type == "cpu":
        return "cpu"
    return device.pci or device.uuid or f"{device.type}{ordinal}"


def find(selector: DeviceSelector, listed: Sequence[Device]) -> dict[str, int] | Fault:
    """Returns the index of each matching device by its id, or the reason why there is none."""
    found: dict[str, int] = {}
    for index, device in enumerate(listed):
        if matches(selector, device):
            key = device_id(device, sum(other.type == device.type for other in listed[:index]))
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

    def renamed(ids: dict[str, int]) -> dict[str, int]:
        other_way = {_kind(key) for key in ids}.isdisjoint(map(_kind, first))
        if other_way and len(ids) == len(first):
            return dict(zip(first, ids.values(), strict=True))
        return ids

    return [renamed(ids) for ids in found]


def _kind(key: str) -> str:
    if ":" in key:
        return "pci"
    return "uuid" if len(key) == 32 else "ordinal"
