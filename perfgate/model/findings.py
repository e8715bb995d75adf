"""The closed set of things that perfgate can find besides a change in a metric."""

from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    """From worst to best."""

    REGRESSION = "regression"
    BROKEN = "broken"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {outcome: rank for rank, outcome in enumerate(Outcome)}


class Code(StrEnum):
    # Faults of one side: a regression in the candidate alone, broken in the baseline.
    DEVICE_MISSING = "device-missing"
    DEVICE_TYPE = "device-type"
    DEVICE_LOST = "device-lost"
    REQUIREMENT_MISSING = "requirement-missing"
    BUILD_FAILED = "build-failed"
    WRONG_RESULT = "wrong-result"
    DRIVER_ERROR = "driver-error"
    BENCHMARK_FAILED = "benchmark-failed"
    CRASH = "crash"
    HANG = "hang"
    # The candidate can do less than the baseline.
    EXTENSION_LOST = "extension-lost"
    LIMIT_LOWERED = "limit-lowered"
    # Nothing sound to compare.
    PIN_MISMATCH = "pin-mismatch"
    SAME_DRIVER = "same-driver"
    DEVICE_AMBIGUOUS = "device-ambiguous"
    DEVICE_BUSY = "device-busy"
    DEVICE_IN_USE = "device-in-use"
    MEMORY_SHORT = "memory-short"
    NODE_SILENT = "node-silent"
    NODE_FAILED = "node-failed"
    VERSION_MISMATCH = "version-mismatch"
    MACHINE_MISMATCH = "machine-mismatch"
    NOT_SUPPORTED = "not-supported"
    FELL_BACK = "fell-back"
    WORKER_FAILED = "worker-failed"
    WORKER_UNKILLABLE = "worker-unkillable"
    BASELINE_MISSING = "baseline-missing"
    BASELINE_MISMATCH = "baseline-mismatch"
    RESULT_MISSING = "result-missing"
    NOTHING_RAN = "nothing-ran"
    # Too little to decide.
    TOO_FEW_ROUNDS = "too-few-rounds"
    # Notes, which change no outcome.
    DRIFT_UNKNOWN = "drift-unknown"
    OTHER_CARD = "other-card"
    OTHER_ALLOCATOR = "other-allocator"
    BACKEND_UNPROVEN = "backend-unproven"
    SIGNAL_UNAVAILABLE = "signal-unavailable"
    COPY_PATH = "copy-path"
    ABOVE_PEAK = "above-peak"
    BENCHMARK_CHANGED = "benchmark-changed"
    CONFOUNDER = "confounder"
    DRIVER_UNPROVEN = "driver-unproven"
    OUTPUT_UNCHECKED = "output-unchecked"
    SHARED_FILE = "shared-file"
    THIN_EVIDENCE = "thin-evidence"
    THROTTLED = "throttled"
    NEW_BENCHMARK = "new-benchmark"
    NOT_GATED = "not-gated"
    ROUNDS_UNMATCHED = "rounds-unmatched"
    SKU_LEFT_OUT = "sku-left-out"
    WAIVED = "waived"
    WAIVER_EXPIRED = "waiver-expired"


REMEDIES = {
    Code.DEVICE_MISSING: "Run `perfgate doctor`, and check the SKU's `device`.",
    Code.DEVICE_TYPE: "Run `perfgate doctor`: it checks the kernel module and the device nodes.",
    Code.DEVICE_LOST: "Read `dmesg`, and reset the device or the node before measuring again.",
    Code.REQUIREMENT_MISSING: "Use a driver that has it, or take it out of the SKU.",
    Code.BUILD_FAILED: "Read the log. A kernel that only one SKU cannot build may have `variants`.",
    Code.WRONG_RESULT: "Do not ship this. For a driver's vendor, run `perfgate bundle`.",
    Code.DRIVER_ERROR: "Repeat it alone with -k. For your own kernel, check `args` and `local`.",
    Code.BENCHMARK_FAILED: "Read what it said, and run it by hand under that stack.",
    Code.CRASH: "Repeat it alone with -k, and read the driver's output.",
    Code.HANG: "Repeat it alone with -k. If it is only slow, raise `policy.timeout`.",
    Code.EXTENSION_LOST: "If nothing of yours needs it, add a waiver with `capability`.",
    Code.LIMIT_LOWERED: "If nothing of yours needs it, add a waiver with `capability`.",
    Code.PIN_MISMATCH: "Load the pinned driver (a new module needs a reboot), or correct the pin.",
    Code.SAME_DRIVER: (
        "Check that each stack's `icd`, `env` and `launcher` take effect. "
        "If they do, the two releases ship the same files, and there is nothing to gate."
    ),
    Code.DEVICE_AMBIGUOUS: "Narrow the SKU's `device`, or give the stack an `icd`.",
    Code.DEVICE_BUSY: "Run again when the other perfgate has ended.",
    Code.DEVICE_IN_USE: "Stop what uses the device, or measure at another time.",
    Code.MEMORY_SHORT: "Free some host memory, or raise the cgroup's limit.",
    Code.NODE_SILENT: "Check that the node is up, and `fleet.command`, `wait` and `deadline`.",
    Code.NODE_FAILED: "Do on that node what its message says.",
    Code.VERSION_MISMATCH: "Install one version everywhere, or pin it in `fleet.command`.",
    Code.MACHINE_MISMATCH: "Check the hardware, and the SKU's `machine` (`perfgate machines`).",
    Code.NOT_SUPPORTED: "Measure those under another `backend`.",
    Code.FELL_BACK: "Mend the stack's own backend: nothing here speaks for it.",
    Code.WORKER_FAILED: (
        "Check the stack's `python` and `launcher`: they need numpy and the backend's binding."
    ),
    Code.WORKER_UNKILLABLE: "It is stuck in the kernel's driver: the node needs a reset.",
    Code.BASELINE_MISSING: "Store one with `perfgate baseline accept --stack STACK`.",
    Code.BASELINE_MISMATCH: "Measure the baseline again (`perfgate baseline accept --replace`).",
    Code.RESULT_MISSING: "Measure it on both sides; if it is meant to go, pick the rest with -k.",
    Code.NOTHING_RAN: "Check that both sides have a benchmark, and the SKU's `when` and `nodes`.",
    Code.TOO_FEW_ROUNDS: "Measure more rounds (--budget), or fewer benchmarks (-k).",
    Code.DRIFT_UNKNOWN: (
        "Give the baseline three or more separate runs, state it (`policy.drift`, --drift), "
        "or use --paired if equal rounds ran back to back."
    ),
    Code.OTHER_CARD: "Accept a baseline on this card for a sharper verdict.",
    Code.OTHER_ALLOCATOR: "A difference may be the API's, and not the driver's.",
    Code.BACKEND_UNPROVEN: "Run `perfgate calibrate` on this node before you rely on it.",
    Code.SIGNAL_UNAVAILABLE: "The other signals are gated; a vendor's probe can add this one.",
    Code.COPY_PATH: "A direct copy needs two discrete devices with peer access.",
    Code.ABOVE_PEAK: "A cache serves it, the timer is wrong, or the machine file is.",
    Code.BENCHMARK_CHANGED: "Check that both revisions still do the same work.",
    Code.CONFOUNDER: "Unless that is the change under test, measure again without it.",
    Code.DRIVER_UNPROVEN: "If it is meant to use the stack's driver, check how it finds one.",
    Code.OUTPUT_UNCHECKED: "Give it a `reference`, mark its `output`s, or set `check: false`.",
    Code.SHARED_FILE: "Git ignores it. If your code goes into it, make it in a `build`.",
    Code.THIN_EVIDENCE: "Give each side a folder of three or more runs, or let a gate run it.",
    Code.THROTTLED: "Those samples are kept. `perfgate doctor` shows the limits and the cooling.",
    Code.NEW_BENCHMARK: "It is gated once the baseline has it too.",
    Code.NOT_GATED: "If that is not meant, check `metrics` under `policy.benchmarks`.",
    Code.ROUNDS_UNMATCHED: "Check that neither file is cut off.",
    Code.SKU_LEFT_OUT: "Gate it on a node that it applies to.",
    Code.WAIVED: "Remove the waiver once the driver is fixed.",
    Code.WAIVER_EXPIRED: "Remove it, or renew it with a later `expires`.",
}

# These say that the measurement is unsound, whichever side they happen on.
UNSOUND = frozenset(
    {
        Code.PIN_MISMATCH,
        Code.DEVICE_AMBIGUOUS,
        Code.DEVICE_BUSY,
        Code.DEVICE_IN_USE,
        Code.MEMORY_SHORT,
        Code.NODE_SILENT,
        Code.NODE_FAILED,
        Code.VERSION_MISMATCH,
        Code.MACHINE_MISMATCH,
        Code.NOT_SUPPORTED,
        Code.WORKER_FAILED,
        Code.WORKER_UNKILLABLE,
    }
)


@dataclass(frozen=True)
class Fault:
    """What went wrong on one side, before it is known whom to blame."""

    code: Code
    message: str
    benchmark: str | None = None
    log: str = ""


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    outcome: Outcome | None = None  # None is a note
    sku: str | None = None
    node: str | None = None
    device: str | None = None
    benchmark: str | None = None
    log: str = ""

    @property
    def remedy(self) -> str:
        if self.code is Code.WRONG_RESULT and self.outcome is Outcome.BROKEN:
            return (
                "No side is known to be right. Check your own reference, or try another baseline."
            )
        return REMEDIES[self.code]
