"""Reads an AMD or Intel card through the files of amdgpu, xe and i915."""

import re
import time
from pathlib import Path
from typing import Any

from perfgate.model.profile import Throttle
from perfgate.node.probes.files import known, number, read

_REASONS = {"pl1": Throttle.POWER, "pl2": Throttle.POWER, "pl4": Throttle.POWER}
_REASONS |= {"vr_tdc": Throttle.POWER, "prochot": Throttle.HARDWARE}
_REASONS |= dict.fromkeys(("thermal", "ratl", "vr_thermalert"), Throttle.HEAT)
_XE, _I915 = "tile0/gt0/freq0", "drm/card*/gt/gt0"
_energies: dict[Path, tuple[float, float]] = {}  # These are the last reading's time and joules.


def read_card(card: Path, whole: bool, with_traffic: bool = True) -> dict[str, Any]:
    def files(*globs: str) -> list[Path]:
        return [path for glob in globs for path in sorted(card.glob(glob))]

    def monitor(*names: str, scale: float) -> float | None:
        return number(*files(*(f"hwmon/hwmon*/{name}" for name in names)), scale=scale) or None

    # amdgpu's second sensor is the junction, and xe's is the package.
    heat = files("hwmon/hwmon*/temp2_input", "hwmon/hwmon*/temp1_input")[:1]
    actual = number(*files(f"{_XE}/act_freq", f"{_I915}/rps_act_freq_mhz"), scale=1e6)
    flags = files(f"{_XE}/throttle/reason_*", f"{_I915}/throttle_reason_*")
    active = {_REASONS.get(f.name.partition("reason_")[2], 0) for f in flags if read(f) == "1"}
    readings: dict[str, Any] = {
        "clock": actual or monitor("freq1_input", scale=1),  # A sleeping card reads zero.
        "memory_clock": monitor("freq2_input", scale=1),
        "temperature": number(*heat, scale=1e-3),
        "memory_temperature": monitor("temp3_input", scale=1e-3),  # It is the third on both.
        "power": monitor("power1_input", "power1_average", scale=1e-6) or _from_energy(card),
        "throttle": int(sum(active)) if flags else None,
    }
    if whole:
        levels = re.findall(r"(?i)(\d+)mhz", read(card / "pp_dpm_sclk") or "")
        highest = number(*files(f"{_XE}/rp0_freq", f"{_I915}/rps_RP0_freq_mhz"), scale=1e6)
        ceilings = files(f"{_XE}/max_freq", f"{_I915}/rps_max_freq_mhz")
        counted = read(card / "ras/aca_umc") or read(card / "ras/umc_err_count") or ""
        errors = {kind: int(found) for kind, found in re.findall(r"(ue|ce|de): (\d+)", counted)}
        bad_pages = read(card / "ras/gpu_vram_bad_pages")
        limits = (path.with_name(path.name.replace("input", "crit")) for path in heat)
        readings |= {
            "temperature_limit": number(*limits, scale=1e-3),
            "memory_temperature_limit": monitor("temp3_crit", scale=1e-3),
            "utilisation": number(card / "gpu_busy_percent", scale=0.01),
            "pages_retired": None if bad_pages is None else len(bad_pages.splitlines()),
            "max_clock": highest or max((int(level) * 1e6 for level in levels), default=None),
            "clock_limit": number(*ceilings, scale=1e6) or _amdgpu_clock_limit(card),
            "performance_level": read(card / "power_dpm_force_performance_level"),
            "power_limit": monitor("power1_cap", "power1_max", scale=1e-6),
            "default_power_limit": monitor("power1_cap_default", "power1_rated_max", scale=1e-6),
            "ecc_corrected": errors.get("ce"),
            # A deferred error is an uncorrected one that nothing has read yet.
            "ecc_uncorrected": errors["ue"] + errors.get("de", 0) if "ue" in errors else None,
            "memory_used": number(card / "mem_info_vram_used"),
            "firmware": read(card / "vbios_version"),
        }
        # This counts the last second's messages each way at their largest size: an upper bound.
        messages = read(card / "pcie_bw") if with_traffic else None
        if traffic := re.fullmatch(r"(\d+) (\d+) (\d+)", messages or ""):
            received, sent, size = map(int, traffic.groups())
            readings |= {"pcie_received": received * size, "pcie_sent": sent * size}
    return known(readings)


def _amdgpu_clock_limit(card: Path) -> float | None:
    """Returns the highest clock that is set. `pp_dpm_sclk` mixes the current one into its list."""
    ranges = read(card / "pp_od_clk_voltage") or ""
    levels = re.search(r"(?i)(?:OD_SCLK|GFXCLK):(?:\s+\d: +(\d+)mhz.*)+", ranges)
    return int(levels[1]) * 1e6 if levels else None


def _from_energy(card: Path) -> float | None:
    """Returns the card's mean power since the last reading.

    Intel counts microjoules, so the first reading gives no power.
    """
    joules = number(*card.glob("hwmon/hwmon*/energy1_input"), scale=1e-6)
    if joules is None:
        return None
    before, _energies[card] = _energies.get(card), (time.monotonic(), joules)
    if before is None or joules < before[1]:
        return None
    return (joules - before[1]) / (_energies[card][0] - before[0])
