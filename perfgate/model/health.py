"""The rules for what a card's readings say of its health. The doctor and every run share them."""

from collections.abc import Iterator, Mapping
from typing import Any

from perfgate.model.checkup import Checkup, Health

Card = Mapping[str, Any]  # These are the readings that a card gives, by their names.

HOT_WITHIN = 5  # A card is hot within this many °C of its own limit.
_LEAST_LIMIT = 65  # Some cool cards report a margin of 0, and no real limit is below this many °C.
_RESET = "Drain the node and reset the GPU; replace the card if it comes again."
_REBOOT = "Reboot the node. If it comes again, read `dmesg` for Xid errors."
# Each counter has its words, and says whether a rise spoils a run. A link mends a few by itself.
COUNTERS = {
    "ecc_uncorrected": ("uncorrected ECC error", True),
    "rows_remapped": ("remapped row", True),
    "pages_retired": ("retired page", True),
    "nvlink_recoveries": ("NVLink recovery error", True),
    "nvlink_errors": ("NVLink CRC or replay error", False),
    "ecc_corrected": ("corrected ECC error", False),
}
# NVIDIA's Xid catalog puts these down to the hardware. Any other may be the driver's doing.
_NVLINK_5_XIDS = range(144, 151)
_HARDWARE_XIDS = {f"Xid {n}" for n in (48, 54, 63, 64, 74, 79, 92, 94, 95, 140, *_NVLINK_5_XIDS)}
# 45 is logged when a process with an open context is killed. 154 follows another Xid, and only
# repeats the recovery action, which is read from the card.
IGNORED_XIDS = ("Xid 45", "Xid 154")
_SETTINGS = {
    "power_limit": (1, "W"),
    "clock_limit": (1e6, "MHz"),
    "application_clock": (1e6, "MHz"),
    "application_memory_clock": (1e6, "MHz"),
    "performance_level": (1, ""),
}
_IMEX = "Restart nvidia-imex on the nodes of its NVLink domain, and read its log."


def settings_of(card: Card) -> dict[str, str]:
    """Returns what the card is set to, in words. None of it moves with the load."""
    return {
        key.replace("_", " "): f"{card[key] / scale:g} {unit}" if unit else card[key]
        for key, (scale, unit) in _SETTINGS.items()
        if key in card
    }


def is_of_hardware(error: str) -> bool:
    return error in _HARDWARE_XIDS


def limit_from_margin(temperature: float | None, margin: float | None) -> float | None:
    """Returns a card's temperature limit, from its margin.

    Newer cards give only the distance to their temperature limit.
    """
    if temperature is None or margin is None or temperature + margin < _LEAST_LIMIT:
        return None
    return temperature + margin


def troubles(card: Card) -> Iterator[Checkup]:
    """Yields each state in which the card says that it needs attention."""
    if card.get("unreachable"):
        means = "The driver cannot reach the card."
        yield Checkup("GPU", Health.FAIL, card["error"], means, _REBOOT)
    if action := card.get("recovery_action"):
        remedy = _REBOOT if "reboot" in action.lower() else _IMEX if "IMEX" in action else _RESET
        saw = f"the driver asks for recovery ({action})"
        yield Checkup("recovery", Health.FAIL, saw, "Work on it may fail until then.", remedy)
    if card.get("remap_failed"):
        means = "It has bad memory that it cannot set aside."
        saw = "the remapping of a row has failed"
        yield Checkup("memory repair", Health.FAIL, saw, means, "Drain it, and replace the card.")
    for key, what in (("remap_pending", "row is"), ("retirement_pending", "page is")):
        if card.get(key):
            means = "It stays in use until the next reset."
            saw = f"a bad {what} waiting to be set aside"
            yield Checkup("memory repair", Health.WARN, saw, means, _RESET)
    if state := card.get("fabric_problem"):
        yield Checkup(
            "fabric",
            Health.FAIL,
            f"the NVLink fabric is not ready ({state})",
            "CUDA does not start until it is.",
            "Start nvidia-fabricmanager, in the same version as the driver, and read its log.",
        )


def hot_memory(card: Card) -> Checkup | None:
    heat, limit = card.get("memory_temperature"), card.get("memory_temperature_limit")
    if not heat or not limit or heat < limit - HOT_WITHIN:
        return None
    return Checkup(
        "memory temperature",
        Health.WARN,
        f"its memory is at {heat:g} °C, with a limit of {limit:g} °C",
        "It lowers its clocks at that limit.",
        "Check the fans, the airflow and the inlet temperature.",
    )


def narrow_link(card: Card) -> Checkup | None:
    """Returns a warning if the PCIe link has fewer lanes than it could.

    Ask this only of a reading under load, since an idle link may drop lanes.
    """
    lanes, most = card.get("link_width"), card.get("max_link_width")
    if not lanes or not most or lanes >= most:
        return None
    return Checkup(
        "PCIe link",
        Health.WARN,
        f"its link has {lanes:g} of {most:g} lanes under load",
        *SLOW_LINK,
    )


SLOW_LINK = (
    "Transfers to and from the host are slower by as much.",
    "Seat the card and its riser again, and check the slot and the BIOS's settings.",
)
