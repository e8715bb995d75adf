"""What a card's readings mean."""

from collections.abc import Iterator, Mapping
from typing import Any

from perfgate.model.checkup import Checkup, Health
from perfgate.model.profile import Throttle
from perfgate.model.units import format_size, format_value
from perfgate.node.probes.tenants import IDLE_BYTES

HOT_WITHIN, HOT_ANYWAY = 5, 90  # °C: of the card's own limit, and where it gives none
_IF_THROTTLED = {
    Throttle.HEAT: "Check the fans, the airflow and the inlet temperature.",
    Throttle.HARDWARE: "Check the power supply and its cables, and the cooling.",
    Throttle.POWER: "Under full load that is usual. Check that the power limit is the fleet's.",
    Throttle.SETTING: "Reset the application clocks, unless the fleet locks them on purpose.",
}


def check_card(name: str, card: Mapping[str, Any]) -> Iterator[Checkup]:
    def checkup(topic: str, saw: str, health: Health = Health.OK, *advice: str) -> Checkup:
        return Checkup(topic, health, f"{name}: {saw}", *advice if health is not Health.OK else ())

    def shown(unit: str, key: str, limit: str) -> str:
        bound = f" of {format_value(card[limit], unit)}" if limit in card else ""
        return format_value(card[key], unit) + bound

    def warn_if(condition: object) -> Health:
        return Health.WARN if condition else Health.OK

    if error := card.get("error"):
        broken = any(word in error.lower() for word in ("mismatch", "lost", "no answer", "died"))
        remedy = "Reboot the node. If it comes again, read `dmesg` for Xid errors."
        health = Health.FAIL if broken else Health.UNAVAILABLE
        yield checkup("GPU", error, health, *("The driver cannot reach the card.", remedy) * broken)
        return
    if "temperature" in card:
        hot = (
            card["temperature"]
            >= card.get("temperature_limit", HOT_ANYWAY + HOT_WITHIN) - HOT_WITHIN
        )
        saw = shown("°C", "temperature", "temperature_limit")
        advice = "It is about to lower its clocks.", _IF_THROTTLED[Throttle.HEAT]
        yield checkup("temperature", saw, warn_if(hot), *advice)
    if "clock" in card:
        yield checkup("clock", shown("Hz", "clock", "max_clock"))
    if "power" in card or "power_limit" in card:
        saw = (
            shown("W", "power", "power_limit") if "power" in card else f"{card['power_limit']:g} W"
        )
        lowered = card.get("power_limit", 1e9) < 0.98 * card.get("default_power_limit", 0)
        saw += f", where the default limit is {card.get('default_power_limit', 0):g} W" * lowered
        advice = "It is slower under load than its kind.", "Restore the limit, unless it is meant."
        yield checkup("power", saw, warn_if(lowered), *advice)
    if "throttle" in card:
        reasons = Throttle(card["throttle"])
        health = Health.FAIL if reasons & (Throttle.HEAT | Throttle.HARDWARE) else warn_if(reasons)
        remedy = next((said for why, said in _IF_THROTTLED.items() if why in reasons), "")
        saw = f"throttled ({reasons})" if reasons else "not throttled"
        yield checkup("throttling", saw, health, "Its clocks are held down right now.", remedy)
    if "ecc_uncorrected" in card:
        lost, mended = card["ecc_uncorrected"], card.get("ecc_corrected", 0)
        yield checkup(
            *("ECC", f"{lost:g} uncorrected and {mended:g} corrected errors"),
            Health.FAIL if lost else warn_if(mended),
            "Results may have been wrong." if lost else "Its memory may be wearing out.",
            "Drain and reset it; replace it if they come again." if lost else "Watch the count.",
        )
    if "memory_used" in card:
        others = card.get("processes", {})
        whose = f", by process {', '.join(sorted(others, key=others.get)[::-1][:4])}" * bool(others)
        yield checkup(
            *("other tenants", f"{format_size(card['memory_used'])} in use{whose}"),
            warn_if(card["memory_used"] > IDLE_BYTES),
            *("A measurement would share the card.", "Drain the node before you measure on it."),
        )
    if "pcie_sent" in card and "pcie_received" in card:
        sent, received = (format_value(card[f"pcie_{way}"], "B/s") for way in ("sent", "received"))
        yield checkup("PCIe traffic", f"{sent} to the host, {received} from it")
    if "firmware" in card:
        yield checkup("firmware", str(card["firmware"]))
    topics = {"temperature": "temperature", "clock": "clock", "power": "power"}
    topics |= {
        "throttle": "throttle reasons",
        "ecc_uncorrected": "ECC",
        "pcie_sent": "PCIe traffic",
    }
    if absent := [said for key, said in topics.items() if key not in card]:
        yield checkup("GPU", f"it does not report {', '.join(absent)}", Health.UNAVAILABLE)
