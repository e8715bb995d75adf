"""Says what a card's readings mean for its health."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from perfgate.model.checkup import Checkup, Health
from perfgate.model.health import (
    COUNTERS,
    HOT_WITHIN,
    IGNORED_XIDS,
    Card,
    hot_memory,
    narrow_link,
    troubles,
)
from perfgate.model.profile import Throttle
from perfgate.model.units import count, format_size, format_value
from perfgate.node.probes.files import ROOT
from perfgate.node.probes.kernel_log import KernelLog
from perfgate.node.probes.tenants import IDLE_BYTES, is_busy

HOT_ANYWAY = 90  # A card that states no limit is hot from this many °C.
_IF_THROTTLED = {
    Throttle.HEAT: "Check the fans, the airflow and the inlet temperature.",
    Throttle.HARDWARE: "Check the power supply and its cables, and the cooling.",
    Throttle.POWER: "Under full load that is usual. Check that the power limit is the fleet's.",
    Throttle.SETTING: "Reset the application clocks, unless the fleet locks them on purpose.",
}
_EXPECTED = {
    "temperature": "temperature",
    "clock": "clock",
    "power": "power",
    "throttle": "throttle reasons",
    "ecc_uncorrected": "ECC",
    "pcie_sent": "PCIe traffic",
}
_MOST_PROCESSES = 4


def check_card(name: str, card: Card) -> Iterator[Checkup]:
    for check in _checks(card):
        yield replace(check, saw=f"{name}: {check.saw}")


def _checks(card: Card) -> Iterator[Checkup]:
    yield from troubles(card)
    if card.get("unreachable"):
        return
    if card.get("error"):
        yield Checkup("GPU", Health.UNAVAILABLE, card["error"])
        return
    if "temperature" in card:
        yield _temperature(card)
    under_load = narrow_link(card) if is_busy(card) else None
    yield from filter(None, [hot_memory(card), under_load])
    if "clock" in card:
        yield Checkup("clock", Health.OK, _with_limit(card, "Hz", "clock", "max_clock"))
    if "power" in card or "power_limit" in card:
        yield _power(card)
    if "throttle" in card:
        yield _throttling(Throttle(card["throttle"]))
    if "ecc_uncorrected" in card:
        yield _ecc(card["ecc_uncorrected"], card.get("ecc_corrected", 0))
    yield from _counters(card)
    if card.get("exclusive"):
        yield Checkup("compute mode", Health.OK, "exclusive, so a gate runs one side at a time")
    if card.get("persistence") is False:
        means = "Every process waits seconds for the driver to start, and so does every round."
        remedy = "Start nvidia-persistenced, or run `nvidia-smi -pm 1`."
        yield Checkup("persistence", Health.WARN, "persistence mode is off", means, remedy)
    if "memory_used" in card:
        yield _tenants(card["memory_used"], card.get("processes", {}))
    if "pcie_sent" in card and "pcie_received" in card:
        sent, received = (format_value(card[f"pcie_{way}"], "B/s") for way in ("sent", "received"))
        yield Checkup("PCIe traffic", Health.OK, f"{sent} to the host, {received} from it")
    if "firmware" in card:
        yield Checkup("firmware", Health.OK, str(card["firmware"]))
    if absent := [said for key, said in _EXPECTED.items() if key not in card]:
        yield Checkup("GPU", Health.UNAVAILABLE, f"it does not report {', '.join(absent)}")


def _with_limit(card: Card, unit: str, key: str, limit: str) -> str:
    if limit not in card:
        return format_value(card[key], unit)
    return f"{format_value(card[key], unit)} of {format_value(card[limit], unit)}"


def _temperature(card: Card) -> Checkup:
    saw = _with_limit(card, "°C", "temperature", "temperature_limit")
    hot = card["temperature_limit"] - HOT_WITHIN if "temperature_limit" in card else HOT_ANYWAY
    if card["temperature"] < hot:
        return Checkup("temperature", Health.OK, saw)
    means = "It is about to lower its clocks."
    return Checkup("temperature", Health.WARN, saw, means, _IF_THROTTLED[Throttle.HEAT])


def _power(card: Card) -> Checkup:
    if "power" in card:
        saw = _with_limit(card, "W", "power", "power_limit")
    else:
        saw = f"{card['power_limit']:g} W"
    default = card.get("default_power_limit", 0)
    if card.get("power_limit", default) >= 0.98 * default:
        return Checkup("power", Health.OK, saw)
    return Checkup(
        "power",
        Health.WARN,
        f"{saw}, where the default limit is {default:g} W",
        "It is slower under load than its kind.",
        "Restore the limit, unless it is meant.",
    )


def _throttling(reasons: Throttle) -> Checkup:
    if not reasons:
        return Checkup("throttling", Health.OK, "not throttled")
    return Checkup(
        "throttling",
        Health.FAIL if reasons & (Throttle.HEAT | Throttle.HARDWARE) else Health.WARN,
        f"throttled ({reasons})",
        "Its clocks are held down right now.",
        next((remedy for reason, remedy in _IF_THROTTLED.items() if reason in reasons), ""),
    )


def _ecc(uncorrected: float, corrected: float) -> Checkup:
    saw = f"{uncorrected:g} uncorrected and {corrected:g} corrected errors"
    if uncorrected:
        remedy = "Drain and reset it; replace it if they come again."
        return Checkup("ECC", Health.FAIL, saw, "Results may have been wrong.", remedy)
    if corrected:
        return Checkup(
            "ECC", Health.WARN, saw, "Its memory may be wearing out.", "Watch the count."
        )
    return Checkup("ECC", Health.OK, saw)


def _counters(card: Card) -> Iterator[Checkup]:
    for key, (words, _) in COUNTERS.items():
        if key.startswith("nvlink") and card.get(key):
            means, remedy = (
                "Copies between GPUs may stall.",
                "Watch the count; if it rises, reseat.",
            )
            yield Checkup("NVLink", Health.WARN, count(int(card[key]), words), means, remedy)
        elif key in ("rows_remapped", "pages_retired") and key in card:
            yield Checkup("memory repair", Health.OK, count(int(card[key]), words))


def check_kernel_log(cards: Collection[str], root: Path = ROOT) -> Iterator[Checkup]:
    """Looks for each card's Xid errors and resets since the node booted."""
    topic = "kernel log"
    for pci in cards:
        try:
            with closing(KernelLog(from_boot=True, root=root)) as log:
                errors = Counter(error for error in log.errors(pci) if error not in IGNORED_XIDS)
        except OSError as error:
            yield Checkup(topic, Health.UNAVAILABLE, f"/dev/kmsg: {error.strerror}")
            return
        if not errors:
            yield Checkup(topic, Health.OK, f"{pci}: no Xid error and no reset")
            continue
        saw = ", ".join(f"{error} ({count(times, 'time')})" for error, times in errors.items())
        means = "A program, the driver or the card has failed since the node booted."
        yield Checkup(
            topic, Health.WARN, f"{pci}: {saw}", means, "Read `dmesg` for when, and whose."
        )


def _tenants(used: float, by_process: Mapping[str, float]) -> Checkup:
    saw = f"{format_size(used)} in use"
    if by_process:
        largest_first = sorted(by_process, key=by_process.__getitem__)[::-1]
        saw += f", by process {', '.join(largest_first[:_MOST_PROCESSES])}"
    if used <= IDLE_BYTES:
        return Checkup("other tenants", Health.OK, saw)
    means = "A measurement would share the card."
    remedy = "Drain the node before you measure on it."
    return Checkup("other tenants", Health.WARN, saw, means, remedy)
