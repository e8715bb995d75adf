"""Reads an NVIDIA card through NVML."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import Any

from perfgate.model.health import limit_from_margin
from perfgate.model.profile import Throttle
from perfgate.node.probes import upgrade

# Idle, sync boost and display clocks are reasons too, and slow nothing down.
REASONS = {0x2: Throttle.SETTING, 0x4: Throttle.POWER, 0x20: Throttle.HEAT, 0x40: Throttle.HEAT}
REASONS |= {0x8: Throttle.HARDWARE, 0x80: Throttle.HARDWARE}
_RECOVERY_ACTIONS = (
    "", "Reset", "Reboot", "Drain P2P", "Drain and Reset",
    "Recover IMEX Domain", "Bus Reset", "System Reboot",
)  # fmt: skip
# Each generation counts in fields of its own: the card's totals up to Ampere, and then each link's
# on Hopper and on Blackwell. Another generation's fields fail, or succeed and give zero.
_NVLINK_ERRORS = (
    ("CRC_FLIT_ERROR_COUNT_TOTAL", "CRC_DATA_ERROR_COUNT_TOTAL", "REPLAY_ERROR_COUNT_TOTAL"),
    ("ERROR_DL_CRC", "ERROR_DL_REPLAY"),
    ("COUNT_RCV_ERRORS", "COUNT_SYMBOL_ERRORS", "COUNT_LOCAL_LINK_INTEGRITY_ERRORS"),
)
_NVLINK_RECOVERIES = (
    ("RECOVERY_ERROR_COUNT_TOTAL",),
    ("ERROR_DL_RECOVERY",),
    ("COUNT_LINK_RECOVERY_EVENTS",),
)
_FABRIC_STATES = {1: "Not Started", 2: "In Progress"}
_VALUE_NAMES = (
    "dVal",
    "uiVal",
    "ulVal",
    "ullVal",
    "sllVal",
    "siVal",
)  # In nvmlValueType_t's order.
# Where a reading has two queries, the first that the driver answers counts.
Queries = list[tuple[str, Callable[[], Any]]]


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
    """Returns the reading that stands for an error of NVML.

    A card is unreachable if it has fallen off the bus, or its module and library disagree.
    """
    import pynvml

    fatal = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    reading = {"error": f"NVML: {error}", "unreachable": error.value in fatal}
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        reading["left_to_do"] = upgrade.mismatch("libnvidia-ml", "NVML finds a version mismatch")
    return reading


def _ask(card: Any, name: str, *args: Any, **options: Any) -> Any:
    import pynvml

    return getattr(pynvml, f"nvmlDeviceGet{name}")(card, *args, **options)


def _field(card: Any, name: str) -> Any:
    import pynvml

    (field,) = _ask(card, "FieldValues", [getattr(pynvml, f"NVML_FI_DEV_{name}")])
    if field.nvmlReturn:
        raise pynvml.NVMLError(field.nvmlReturn)
    return _value_of(field)


def _value_of(field: Any) -> Any:
    return getattr(field.value, _VALUE_NAMES[field.valueType])


def _nvlink_count(card: Any, generations: Sequence[Sequence[str]]) -> int | None:
    """Returns the sum over the card's links, from the fields of the generation that counts most."""
    import pynvml as ml

    counts, links = [], 0
    with suppress(ml.NVMLError_NotSupported):
        links = _field(card, "NVLINK_LINK_COUNT")
    for names, scopes in zip(generations, (1, links, links), strict=True):
        # An older binding lacks the newer fields.
        ids = filter(None, (getattr(ml, f"NVML_FI_DEV_NVLINK_{name}", None) for name in names))
        asked = list(product(ids, range(scopes)))
        fields = _ask(card, "FieldValues", asked) if asked else ()
        if values := [_value_of(field) for field in fields if not field.nvmlReturn]:
            counts.append(sum(values))
    return max(counts, default=None)


def _sensors(card: Any) -> Queries:
    import pynvml as ml

    ask = partial(_ask, card)
    return [
        ("clock", lambda: ask("ClockInfo", ml.NVML_CLOCK_SM) * 1e6),
        ("memory_clock", lambda: ask("ClockInfo", ml.NVML_CLOCK_MEM) * 1e6),
        ("temperature", lambda: ask("Temperature", ml.NVML_TEMPERATURE_GPU)),
        ("memory_temperature", lambda: _field(card, "MEMORY_TEMP")),
        ("power", lambda: ask("PowerUsage") / 1e3),
        ("throttle", lambda: throttle_of(ask("CurrentClocksEventReasons"))),
        ("throttle", lambda: throttle_of(ask("CurrentClocksThrottleReasons"))),
        ("link_width", lambda: ask("CurrPcieLinkWidth")),
    ]


def _settings(card: Any) -> Queries:
    import pynvml as ml

    ask, threshold = partial(_ask, card), partial(_ask, card, "TemperatureThreshold")

    def by_margin() -> float | None:
        heat = ask("Temperature", ml.NVML_TEMPERATURE_GPU)
        return limit_from_margin(heat, ask("MarginTemperature"))

    return [
        ("temperature_limit", lambda: threshold(ml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)),
        ("temperature_limit", by_margin),
        ("memory_temperature_limit", lambda: threshold(ml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)),
        ("max_clock", lambda: ask("MaxClockInfo", ml.NVML_CLOCK_SM) * 1e6),
        ("clock_limit", lambda: ask("MaxClockInfo", ml.NVML_CLOCK_SM) * 1e6),
        ("application_clock", lambda: ask("ApplicationsClock", ml.NVML_CLOCK_SM) * 1e6),
        ("application_memory_clock", lambda: ask("ApplicationsClock", ml.NVML_CLOCK_MEM) * 1e6),
        ("max_link_width", lambda: ask("MaxPcieLinkWidth")),
        ("power_limit", lambda: ask("EnforcedPowerLimit") / 1e3),
        ("default_power_limit", lambda: ask("PowerManagementDefaultLimit") / 1e3),
        ("exclusive", lambda: ask("ComputeMode") == ml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS),
        ("persistence", lambda: bool(ask("PersistenceMode"))),
        ("firmware", lambda: ask("VbiosVersion")),
    ]


def _errors(card: Any) -> Queries:
    import pynvml as ml

    ask, field = partial(_ask, card), partial(_field, card)

    def ecc(kind: int) -> Any:
        return ask("TotalEccErrors", kind, ml.NVML_VOLATILE_ECC)

    def recovery_action() -> str:
        action = field("GET_GPU_RECOVERY_ACTION")
        return _RECOVERY_ACTIONS[action] if action < len(_RECOVERY_ACTIONS) else f"action {action}"

    def fabric_problem() -> str:
        info = ml.c_nvmlGpuFabricInfo_t()
        ask("GpuFabricInfo", ctypes.byref(info))
        if info.state == ml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status:
            return f"status {info.status}"
        return _FABRIC_STATES.get(info.state, "")

    return [
        ("ecc_corrected", lambda: ecc(ml.NVML_MEMORY_ERROR_TYPE_CORRECTED)),
        ("ecc_uncorrected", lambda: ecc(ml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)),
        ("rows_remapped", lambda: sum(ask("RemappedRows")[:2])),
        ("remap_pending", lambda: bool(ask("RemappedRows")[2])),
        ("remap_failed", lambda: bool(ask("RemappedRows")[3])),
        ("pages_retired", lambda: field("RETIRED_SBE") + field("RETIRED_DBE")),
        ("retirement_pending", lambda: bool(ask("RetiredPagesPendingStatus"))),
        ("nvlink_errors", lambda: _nvlink_count(card, _NVLINK_ERRORS)),
        ("nvlink_recoveries", lambda: _nvlink_count(card, _NVLINK_RECOVERIES)),
        ("recovery_action", recovery_action),
        ("recovery_action", lambda: "Reset" if field("RESET_STATUS") else ""),
        ("fabric_problem", fabric_problem),
    ]


def _use(card: Any, mig: str | None) -> Queries:
    import pynvml as ml

    def ask(name: str, *args: Any, **options: Any) -> Any:
        return _ask(ml.nvmlDeviceGetHandleByUUID(mig) if mig else card, name, *args, **options)

    def processes() -> dict[str, int]:
        return {str(p.pid): p.usedGpuMemory or 0 for p in ask("ComputeRunningProcesses")}

    return [
        # The first version counts what the driver reserves as used.
        ("memory_used", lambda: ask("MemoryInfo", version=ml.nvmlMemory_v2).used),
        ("memory_used", lambda: ask("MemoryInfo").used),
        ("processes", processes),
        ("utilisation", lambda: ask("UtilizationRates").gpu / 100),
        ("pcie_sent", lambda: ask("PcieThroughput", ml.NVML_PCIE_UTIL_TX_BYTES) * 1e3),
        ("pcie_received", lambda: ask("PcieThroughput", ml.NVML_PCIE_UTIL_RX_BYTES) * 1e3),
    ]


def _mig_instances(card: Any) -> list[str]:
    """Returns the UUIDs of the card's MIG instances, but for those that this job is denied."""
    import pynvml as ml

    found = []
    for index in range(_ask(card, "MaxMigDeviceCount")):
        with suppress(ml.NVMLError_NotFound, ml.NVMLError_NoPermission):
            found.append(_ask(_ask(card, "MigDeviceHandleByIndex", index), "UUID"))
    return found


def read_card(pci: str, whole: bool, mig: str | None = None) -> dict[str, Any]:
    import pynvml as ml

    if isinstance(card := _handle(pci), ml.NVMLError):
        return _failure(card)
    queries = _sensors(card)
    if whole:
        queries += _settings(card) + _errors(card) + _use(card, mig)
    if mig:
        queries.append(("mig_instances", partial(_mig_instances, card)))
    readings = {}
    for name, query in queries:
        try:
            if name not in readings and (value := query()) is not None:
                readings[name] = value
        except ml.NVMLError as error:
            if error.value == ml.NVML_ERROR_GPU_IS_LOST:
                return _failure(error)
        except (AttributeError, getattr(ml, "NVMLLibraryMismatchError", AttributeError)):
            continue  # The binding is older than this query, or newer than the driver.
    return readings


@cache
def _xid_events(pci: str) -> Any:
    """Returns the card's set of Xid events, or None.

    Unlike the kernel's log, it needs no privileges.
    """
    import pynvml as ml

    if isinstance(card := _handle(pci), ml.NVMLError):
        return None
    try:
        events = ml.nvmlEventSetCreate()
        ml.nvmlDeviceRegisterEvents(card, ml.nvmlEventTypeXidCriticalError, events)
    except ml.NVMLError:
        return None
    return events


def new_xids(pci: str) -> list[str] | None:
    """Returns the card's Xid errors since the last call, or None if NVML does not report them."""
    import pynvml as ml

    if (events := _xid_events(pci)) is None:
        return None
    found = []
    while True:
        try:
            found.append(f"Xid {ml.nvmlEventSetWait_v2(events, 0).eventData}")
        except ml.NVMLError:  # It is a timeout, unless the card is lost, which its readings tell.
            return found
