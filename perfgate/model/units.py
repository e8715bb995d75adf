"""Converts quantities as people write them to base units, and back."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

SECONDS = {
    "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3,
    "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0,
}  # fmt: skip
SIZES = {
    "B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12,
    "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40,
}  # fmt: skip
BYTE_RATES = {f"{unit}/s": size for unit, size in SIZES.items()}
FLOP_RATES = {"flop/s": 1.0, "mflop/s": 1e6, "gflop/s": 1e9, "tflop/s": 1e12}

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(\S*)\s*")


def _parse(written: object, units: Mapping[str, float], example: str, fold: bool = True) -> float:
    match = _QUANTITY.fullmatch(str(written))
    unit = match and (match[2].lower() if fold else match[2])
    if not match or unit is None or unit not in units or not math.isfinite(float(match[1])):
        raise ValueError(f"'{written}' is not {example}")
    return float(match[1]) * units[unit]


def parse_fraction(written: object) -> float:
    """Parses `5%` or 0.05. A bare 5 could mean either, and is refused."""
    example = "a percentage such as 5%"
    if str(written).strip().endswith("%"):
        return _parse(written, {"%": 1.0}, example) / 100
    fraction = _parse(written, {"": 1.0}, example)
    if fraction >= 1:
        raise ValueError(f"'{written}' could mean {fraction:g}% or {fraction:.0%}: add the % sign")
    return fraction


def parse_seconds(written: object) -> float:
    return _parse(written, SECONDS, "a time with its unit, such as 200us, 90s or 2min")


def parse_number(written: object) -> float:
    return _parse(written, {"": 1.0, "%": 0.01}, "a number such as 0.5")


def parse_size(written: object) -> int:
    """Parses a size into exact bytes. Case matters: Gb is not GB, and GB is not GiB."""
    example = "a size with its unit, such as 64KiB, 40GiB or 40GB"
    match = _QUANTITY.fullmatch(str(written))
    if _parse(written, SIZES, example, fold=False) >= 2**63 or not match:
        raise ValueError(f"'{written}' is not {example}")
    size = Decimal(match[1]) * SIZES[match[2]]
    if size != int(size):
        raise ValueError(f"'{written}' is not a whole number of bytes")
    return int(size)


def parse_byte_rate(written: object) -> float:
    # Case matters here: Gb/s is not GB/s.
    return _parse(written, BYTE_RATES, "a bandwidth such as 20GB/s or 20GiB/s", fold=False)


def parse_flop_rate(written: object) -> float:
    rates = FLOP_RATES | {"pflop/s": 1e15}
    as_in_data_sheets = {unit.replace("/", ""): size for unit, size in rates.items()}
    return _parse(written, rates | as_in_data_sheets, "a rate such as 500GFLOP/s or 1979TFLOPS")


def base_unit(written: str) -> tuple[str, float]:
    """Returns the unit that results are kept in, and this one's size in it. Unknown ones stay."""
    rate = written.lower().replace("flops", "flop/s")
    for unit, scale in (
        ("s", SECONDS.get(written.lower())),
        ("B", SIZES.get(written)),
        ("B/s", BYTE_RATES.get(written.replace("Bps", "B/s").replace("BPS", "B/s"))),
        ("FLOP/s", FLOP_RATES.get(rate)),
    ):
        if scale:
            return unit, float(scale)
    return written, 1.0


_IN_HUNDREDTHS = ("cores", "B/B", "files/cycle", "threads/cycle")  # Less of these is only noise.


def _digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def format_value(value: float | None, unit: str) -> str:
    """Formats a value in base units, to three digits, with a prefix that suits it."""
    if value is None:
        return "–"
    if unit in ("B", "B/cycle"):
        return format_size(value) + unit.removeprefix("B")
    if unit in ("°C", "W"):
        return f"{value:.0f} {unit}"
    if not unit:
        return f"{round(value, 30):z.7g}"  # The tolerance of a zero is less, and reads as none.
    if unit not in ("s", "Hz") and not unit.endswith("/s"):
        digits = "z.3g" if 0 < abs(value) < 0.1 and unit not in _IN_HUNDREDTHS else "z.2f"
        return f"{value:{digits}} {unit}" if abs(value) < 1000 else f"{value:,.0f} {unit}"
    prefixes = (
        [(1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n")]
        if unit == "s"
        else [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")]
    )
    prefixes = prefixes[-1:] if unit == "tokens/s" else prefixes
    scale, prefix = next((p for p in prefixes if abs(value) >= 0.9995 * p[0]), prefixes[-1])
    return f"{_digits(value / scale)} {prefix}{unit}"


def format_difference(difference: float, unit: str) -> str:
    """Formats the difference of a metric that is near zero.

    It is short, since the levels beside it carry the unit.
    """
    if unit in ("B", "B/cycle"):
        sign = "+" if difference > -0.5 else ""
        return sign + format_size(difference)
    if unit in _IN_HUNDREDTHS:
        return f"{difference:+z.2f}"
    shown = format_value(float(f"{difference:.3g}"), unit)
    return shown if difference < 0 else f"+{shown}"


def format_percent(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 99 else f"{fraction * 100:.4g}%"


def format_size(size: float) -> str:
    scale, name = next(
        ((SIZES[unit], unit) for unit in ("GiB", "MiB", "KiB") if abs(size) >= SIZES[unit]),
        (1, "B"),
    )
    return f"{round(size) / scale:.4g} {name}"


def format_duration(seconds: float) -> str:
    """Returns a span of time as people say it: 40 s, 12 min or 1.5 h."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def some(names: Sequence[str], most: int = 4) -> str:
    more = f" and {count(len(names) - most, 'other')}" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
