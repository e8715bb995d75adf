"""This probe reads an NVIDIA card through NVML."""

from collections.abc import Callable
from functools import cache
from typing import Any

from perfgate.model.profile import Throttle

# Idle, sync boost and display clocks are reasons too, and slow nothing down.
REASONS = {0x2: Throttle.SETTING, 0x4: Throttle.POWER, 0x20: Throttle.HEAT, 0x40: Throttle.HEAT}
REASONS |= {0x8: Throttle.HARDWARE, 0x80: Throttle.HARDWARE}


def throttle_of(bits: int) -> int:
    return sum({reason.value for bit, reason in REASONS.items() if bits & bit})


@cache
def _handle(pci: str) -> Any:
    """Returns the card's handle, or NVML's error, so that a failure is cached as well."""
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByPciBusId(pci)
    except pynvml.NVMLError as error:
        return error


def _failure(error: Any) -> dict[str, Any]:
    """A card is unreachable if it has fallen off the bus, or its module and library disagree."""
    import pynvml

    fatal = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    return {"error": f"NVML: {error}", "unreachable": error.value in fatal}


def read_card(pci: str, whole: bool) -> dict[str, Any]:
    import pynvml as ml

    if isinstance(card := _handle(pci), ml.NVMLError):
        return _failure(card)

    def ask(name: str, *args: Any, **options: Any) -> Any:
        return getattr(ml, f"nvmlDeviceGet{name}")(card, *args, **options)

    def ecc(kind: int) -> Any:
        return ask("TotalEccErrors", kind, ml.NVML_VOLATILE_ECC)

    def processes() -> dict[str, int]:
        return {str(p.pid): p.usedGpuMemory or 0 for p in ask("ComputeRunningProcesses")}

    # Where a reading has two queries, the first that the driver answers counts.
    queries: list[tuple[str, Callable[[], Any]]] = [
        ("clock", lambda: ask("ClockInfo", ml.NVML_CLOCK_SM) * 1e6),
        ("memory_clock", lambda: ask("ClockInfo", ml.NVML_CLOCK_MEM) * 1e6),
        ("temperature", lambda: ask("Temperature", ml.NVML_TEMPERATURE_GPU)),
        ("power", lambda: ask("PowerUsage") / 1e3),
        ("throttle", lambda: throttle_of(ask("CurrentClocksEventReasons"))),
        ("throttle", lambda: throttle_of(ask("CurrentClocksThrottleReasons"))),
    ]
    slowdown = ml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
    when_whole: list[tuple[str, Callable[[], Any]]] = [
        ("temperature_limit", lambda: ask("TemperatureThreshold", slowdown)),
        ("max_clock", lambda: ask("MaxClockInfo", ml.NVML_CLOCK_SM) * 1e6),
        ("power_limit", lambda: ask("EnforcedPowerLimit") / 1e3),
        ("default_power_limit", lambda: ask("PowerManagementDefaultLimit") / 1e3),
        ("ecc_corrected", lambda: ecc(ml.NVML_MEMORY_ERROR_TYPE_CORRECTED)),
        ("ecc_uncorrected", lambda: ecc(ml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)),
        # The first version counts what the driver reserves as used.
        ("memory_used", lambda: ask("MemoryInfo", version=ml.nvmlMemory_v2).used),
        ("memory_used", lambda: ask("MemoryInfo").used),
        ("processes", processes),
        ("pcie_sent", lambda: ask("PcieThroughput", ml.NVML_PCIE_UTIL_TX_BYTES) * 1e3),
        ("pcie_received", lambda: ask("PcieThroughput", ml.NVML_PCIE_UTIL_RX_BYTES) * 1e3),
        ("firmware", lambda: ask("VbiosVersion")),
    ]
    if whole:
        queries += when_whole
    readings = {}
    for name, query in queries:
        try:
            if name not in readings:
                readings[name] = query()
        except ml.NVMLError as error:
            if error.value == ml.NVML_ERROR_GPU_IS_LOST:
                return _failure(error)
        except (AttributeError, getattr(ml, "NVMLLibraryMismatchError", AttributeError)):
            continue  # The binding is older than this query, or newer than the driver.
    return readings
