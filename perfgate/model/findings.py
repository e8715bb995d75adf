"""The one table of all that perfgate can find besides a change in a metric.

To add a finding, add a row to `Code`. Other modules ask for a code's traits, and list no codes.
A report gives each `perfgate ...` in a remedy the user's flags, and puts the benchmark for NAME.
"""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Flag, StrEnum, auto
from typing import Any, NamedTuple, Self

from perfgate.scrubber.digests import hide_in_name

_MOST_NAMED = 8


class Outcome(StrEnum):
    """What a metric, a finding or a whole verdict comes to, from worst to best."""

    REGRESSION = "regression"
    BROKEN = "broken"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @classmethod
    def of_rank(cls, rank: int) -> "Outcome":
        return _IN_ORDER[rank]


_IN_ORDER = tuple(Outcome)
_RANKS = {outcome: rank for rank, outcome in enumerate(Outcome)}


class Trait(Flag):
    """How the rest of perfgate treats a finding. Each is a column of the table."""

    NONE = 0
    UNSOUND = auto()  # The measurement is at fault, so the candidate is never blamed.
    NEVER_BLAMED = auto()  # It is broken and no regression, though a stack may be its cause.
    VOIDS_DEVICE = auto()  # Unless it names a benchmark, no number of the device means anything.
    CAPABILITY = auto()  # The device can do less, but all that was measured still stands.
    TRANSIENT = auto()  # A node shows it while it reboots or loads a module, so waiting may help.
    INTERMITTENT = auto()  # It may spare some processes, so a clean round proves little.
    UNLIKE_SIDES = auto()  # It names what differs between the sides, so no note repeats that.
    ENDS_WORKER = auto()  # The worker cannot be trusted afterwards, and is replaced.
    HANGS_NODE = auto()  # Any job would meet it too, so a canary drains the node and notifies.
    BUSY = auto()  # Another program has the device, which says nothing against its node.
    ALLOWS_FALLBACK = auto()  # A stack that has a `fallback` tries that backend next.
    HALTS_BISECT = auto()  # It says nothing about a stack, so a bisect would skip every one.
    HALTS_GIT_BISECT = auto()  # It would be the same for every commit, as an UNSOUND one would.
    SKIPS_COMMIT = auto()  # `git bisect` cannot test such a commit.
    SEE_DOCTOR = auto()  # The report's next step is `perfgate doctor`.
    NAMES_NODE = auto()  # It is shown with its node's name, even where there is one node.
    IN_HEADLINE = auto()  # Even as a note, it is said in the verdict's first sentence.
    WAIVABLE = auto()  # A waiver may acknowledge it in one benchmark of the baseline's driver.
    NEEDS_NO_ACTION = auto()  # As a note, it is printed without its remedy.


class Row(NamedTuple):
    """One row of the table. The doctor has words of its own, since it compares no two sides."""

    code: str
    remedy: str
    traits: Trait = Trait.NONE
    doctor_means: str = "Programs will meet the same error."
    doctor_remedy: str = ""


class Code(StrEnum):
    """The kind of a finding. Its value is the name that users see and programs match."""

    _row: Row

    def __new__(cls, *columns: Any) -> Self:
        row = Row(*columns)
        member = str.__new__(cls, row.code)
        member._value_, member._row = row.code, row
        return member

    def has(self, trait: Trait) -> bool:
        """Whether it has this trait, or any of several."""
        return bool(self._row.traits & trait)

    @property
    def remedy(self) -> str:
        return self._row.remedy

    @property
    def doctor_means(self) -> str:
        return self._row.doctor_means

    @property
    def doctor_remedy(self) -> str:
        return self._row.doctor_remedy or self.remedy

    # Faults of one side: a regression in the candidate alone, and broken in the baseline.
    DEVICE_MISSING = Row(
        "device-missing",
        "Run `perfgate doctor`, and check the SKU's `device`.",
        Trait.TRANSIENT | Trait.ALLOWS_FALLBACK | Trait.SEE_DOCTOR,
        doctor_means="Nothing can run on it.",
        doctor_remedy="Check the driver's kernel module, the variables that choose its devices, "
        "and the SKU's `device`.",
    )
    DEVICE_TYPE = Row(
        "device-type",
        "Run `perfgate doctor`: it checks the kernel module and the device nodes.",
        Trait.TRANSIENT | Trait.ALLOWS_FALLBACK | Trait.SEE_DOCTOR,
        doctor_means="A program that takes any device would run on the wrong kind, slowly.",
        doctor_remedy="Install the GPU's driver, or correct the SKU's `device`.",
    )
    DEVICE_LOST = Row(
        "device-lost",
        "Read `dmesg`, and reset the device or the node before measuring again.",
        Trait.INTERMITTENT | Trait.HANGS_NODE,
    )
    DEVICE_ERROR = Row(
        "device-error",
        "Read `dmesg`, and repeat the gate. If it comes again, do not ship this driver.",
        Trait.INTERMITTENT | Trait.SEE_DOCTOR,
    )
    REQUIREMENT_MISSING = Row(
        "requirement-missing",
        "Use a driver that has it, or take it out of the SKU.",
        doctor_means="Kernels that need it will not build.",
    )
    BUILD_FAILED = Row(
        "build-failed",
        "Read the log. A kernel that only one SKU cannot build may have `variants`.",
        Trait.SKIPS_COMMIT | Trait.WAIVABLE,
        doctor_remedy="Read the log, and check the variables that add build options.",
    )
    WRONG_RESULT = Row(
        "wrong-result",
        "Do not ship this: programs would get wrong numbers, and no error.",
        Trait.INTERMITTENT | Trait.WAIVABLE,
    )
    NOT_REPEATABLE = Row(
        "not-repeatable",
        "Do not ship this: it may corrupt data silently. Repeat the gate on another card, to tell"
        " the stack from the hardware.",
        Trait.INTERMITTENT,
    )
    DRIVER_ERROR = Row(
        "driver-error",
        "Gate it alone with -k NAME. For your own kernel, check `args` and `local`.",
        Trait.INTERMITTENT | Trait.ENDS_WORKER | Trait.WAIVABLE,
    )
    BENCHMARK_FAILED = Row(
        "benchmark-failed",
        "Read what it said, and run it by hand under that stack.",
        Trait.SKIPS_COMMIT | Trait.WAIVABLE,
    )
    CRASH = Row(
        "crash",
        "Read the driver's output. To see it again, gate it alone with -k NAME.",
        Trait.INTERMITTENT | Trait.ENDS_WORKER | Trait.WAIVABLE,
        doctor_means="The driver crashed, and so will any program that uses it.",
        doctor_remedy="Install the driver again; to find which one, point OCL_ICD_VENDORS at each.",
    )
    HANG = Row(
        "hang",
        "Read `dmesg`, and gate it alone with -k NAME. If it is only slow, raise `policy.timeout`.",
        Trait.INTERMITTENT | Trait.ENDS_WORKER | Trait.HANGS_NODE | Trait.WAIVABLE,
        doctor_means="The driver hangs, and so will any program that uses it.",
        doctor_remedy="Read `dmesg`, and reset the device or the node. "
        "If that is only slow or busy, give --probe a longer --timeout.",
    )
    # The candidate can do less than the baseline.
    EXTENSION_LOST = Row(
        "extension-lost",
        "If nothing of yours needs it, add a waiver with `capability`.",
        Trait.CAPABILITY,
    )
    LIMIT_LOWERED = Row(
        "limit-lowered",
        "If nothing of yours needs it, add a waiver with `capability`.",
        Trait.CAPABILITY,
    )
    SLOW_BUILD = Row(
        "slow-build",
        "If you can wait for it, add a waiver with `capability: build-time`.",
        Trait.CAPABILITY,
    )
    SLOW_PAIR = Row(
        "slow-pair",
        "Check the link between those cards. To accept it, add a waiver with "
        "`capability: pair-speed`.",
        Trait.CAPABILITY,
    )
    TRANSPORT_FELL = Row(
        "transport-fell",
        "Check the network cards and `nvidia-peermem` with `perfgate doctor`, and the stack's "
        "NCCL_* variables. To accept it, add a waiver with `capability: rdma` or `gpudirect`.",
        Trait.CAPABILITY | Trait.SEE_DOCTOR,
    )
    THREAD_SPINS = Row(
        "thread-spins",
        "If you can spare the cores, add a waiver with `capability: idle-cpu`.",
        Trait.CAPABILITY,
    )
    # There is nothing sound to compare.
    PIN_MISMATCH = Row(
        "pin-mismatch",
        "Load the pinned driver (a new module needs a reboot), or correct the pin. For a command,"
        " see docs/workloads.md.",
        Trait.UNSOUND | Trait.VOIDS_DEVICE | Trait.TRANSIENT | Trait.SEE_DOCTOR,
        doctor_means="The node does not run the stack that the matrix says.",
    )
    UPGRADE_UNFINISHED = Row(
        "upgrade-unfinished",
        "Finish the upgrade as its message says, and run the same command again.",
        Trait.UNSOUND | Trait.VOIDS_DEVICE | Trait.TRANSIENT | Trait.NAMES_NODE,
    )
    IMAGES_DIFFER = Row(
        "images-differ",
        "Give each node the same image, or name it by its digest, and run the gate again.",
        Trait.UNSOUND,
    )
    SAME_DRIVER = Row(
        "same-driver",
        "Check that each stack's `icd`, `env` and `launcher` take effect. If they"
        " do, the two releases ship the same files, and there is nothing to gate.",
        Trait.VOIDS_DEVICE | Trait.HALTS_GIT_BISECT,
    )
    DEVICE_AMBIGUOUS = Row(
        "device-ambiguous", "Narrow the SKU's `device`, or give the stack an `icd`.", Trait.UNSOUND
    )
    DEVICE_UNMEASURED = Row(
        "device-unmeasured",
        "Gate each by itself, with its UUID from `nvidia-smi -L` in CUDA_VISIBLE_DEVICES.",
        Trait.UNSOUND | Trait.HALTS_BISECT,
    )
    DEVICE_BUSY = Row(
        "device-busy",
        "Run again when the other perfgate has ended.",
        Trait.UNSOUND | Trait.HALTS_BISECT | Trait.BUSY,
    )
    DEVICE_IN_USE = Row(
        "device-in-use",
        "Stop what uses the device, or measure at another time.",
        Trait.UNSOUND | Trait.HALTS_BISECT | Trait.BUSY,
    )
    CARD_UNHEALTHY = Row(
        "card-unhealthy",
        "Run `perfgate doctor`, and mend the card or gate on another.",
        Trait.UNSOUND | Trait.SEE_DOCTOR,
    )
    CARD_DISAGREES = Row(
        "card-disagrees",
        "The card is at fault, and not the stack. Take it out of service, and run its vendor's"
        " diagnostics.",
        Trait.UNSOUND | Trait.NAMES_NODE,
    )
    MEMORY_SHORT = Row(
        "memory-short",
        "Free some host memory, or raise the cgroup's limit.",
        Trait.UNSOUND | Trait.HALTS_BISECT,
    )
    NODE_SILENT = Row(
        "node-silent",
        "Check that the node is up, and `fleet.command`, `wait` and `deadline`.",
        Trait.UNSOUND | Trait.TRANSIENT | Trait.HALTS_BISECT | Trait.NAMES_NODE,
    )
    NODE_FAILED = Row(
        "node-failed",
        "Do on that node what its message says.",
        Trait.UNSOUND | Trait.HALTS_BISECT | Trait.NAMES_NODE,
    )
    PARTNER_FAILED = Row(
        "partner-failed",
        "Mend the node that it names. A job's nodes must reach each other over TCP, on any port.",
        Trait.UNSOUND | Trait.ENDS_WORKER | Trait.HALTS_BISECT | Trait.NAMES_NODE,
    )
    CHANGE_FAILED = Row(
        "change-failed",
        "Mend the hook or the node, and run the same command again.",
        Trait.UNSOUND | Trait.NAMES_NODE,
    )
    STACK_FAILED = Row(
        "stack-failed",
        "Correct the stack as its message says, or choose another.",
        Trait.UNSOUND | Trait.NAMES_NODE | Trait.SKIPS_COMMIT,
        doctor_means="Nothing runs under it.",
    )
    VERSION_MISMATCH = Row(
        "version-mismatch",
        "Install one version everywhere, or pin it in `fleet.command`.",
        Trait.UNSOUND | Trait.HALTS_BISECT | Trait.NAMES_NODE,
    )
    MACHINE_MISMATCH = Row(
        "machine-mismatch",
        "Check the hardware, and the SKU's `machine` (`perfgate machines`).",
        Trait.UNSOUND,
    )
    NOT_SUPPORTED = Row(
        "not-supported",
        "Give it the device, driver or backend that its message names, or gate the rest with "
        "-k '!NAME', which leaves it unchecked.",
        Trait.UNSOUND | Trait.NEEDS_NO_ACTION,
    )
    FELL_BACK = Row(
        "fell-back", "Mend the stack's own backend: nothing here speaks for it.", Trait.VOIDS_DEVICE
    )
    WORKER_FAILED = Row(
        "worker-failed",
        "Check the stack's `python`, `image` and `launcher`. A worker needs numpy and its binding.",
        Trait.UNSOUND | Trait.ALLOWS_FALLBACK | Trait.SEE_DOCTOR,
    )
    WORKER_UNKILLABLE = Row(
        "worker-unkillable",
        "It is stuck in the kernel's driver: the node needs a reset.",
        Trait.UNSOUND | Trait.HALTS_BISECT,
    )
    BASELINE_MISSING = Row(
        "baseline-missing",
        "Measure it under a driver that you trust. `perfgate baseline accept` stores the one that "
        "is loaded now, so after an upgrade go back first.",
        Trait.VOIDS_DEVICE | Trait.HALTS_GIT_BISECT,
    )
    BASELINE_MISMATCH = Row(
        "baseline-mismatch",
        "Measure the baseline again, under a driver that you trust. For a stored one, "
        "`perfgate baseline accept --replace` drops its runs for those of the driver now loaded.",
        Trait.VOIDS_DEVICE,
    )
    RESULT_MISSING = Row(
        "result-missing",
        "Measure it on both sides. If it is meant to go, leave it out with -k '!NAME', "
        "or take it out of the baseline.",
        Trait.NEVER_BLAMED | Trait.NAMES_NODE,
    )
    RESULT_DOUBLED = Row(
        "result-doubled",
        "Keep one result of each benchmark for each device, or give them different names.",
        Trait.UNSOUND,
    )
    REPEAT_MISSING = Row(
        "repeat-missing",
        "Measure the missing runs again, or leave the benchmark out with -k '!NAME'.",
        Trait.UNSOUND,
    )
    LESS_WORK = Row(
        "less-work",
        "Give both sides the same work, or leave the benchmark out with -k '!NAME'.",
        Trait.UNSOUND | Trait.UNLIKE_SIDES,
    )
    OTHER_WORK = Row(
        "other-work",
        "Give both sides the same work, or leave the benchmark out with -k '!NAME'.",
        Trait.UNSOUND | Trait.UNLIKE_SIDES,
    )
    OTHER_DEVICE = Row(
        "other-device",
        "Measure both sides on the same kind of device.",
        Trait.UNSOUND | Trait.UNLIKE_SIDES,
    )
    NOT_UNDERSTOOD = Row(
        "not-understood",
        "If it does not matter, leave it out: a benchmark with -k '!NAME', a file by moving it.",
        Trait.UNSOUND,
    )
    STACK_UNUSED = Row(
        "stack-unused",
        "Correct the stack's `env`, `archive` or packages, so that the benchmark runs its files.",
        Trait.UNSOUND,
    )
    SAME_SAMPLES = Row(
        "same-samples", "One is a copy of the other: measure it for real.", Trait.UNSOUND
    )
    ROUNDS_UNMATCHED = Row(
        "rounds-unmatched",
        "Check that neither file is cut off. If the rounds are not pairs, leave out --paired.",
        Trait.UNSOUND,
    )
    BENCHMARK_CHANGED = Row(
        "benchmark-changed",
        "Give both revisions the same work, or leave it out of this gate with -k '!NAME'.",
        Trait.UNSOUND,
    )
    DRIVER_UNPROVEN = Row(
        "driver-unproven",
        "If it is meant to use the stack's driver, check how it finds one.",
        Trait.UNSOUND,
    )
    SHARED_FILE = Row(
        "shared-file",
        "Make code in a `build`, by a relative path. Keep data outside the checkout.",
        Trait.UNSOUND,
    )
    NOTHING_RAN = Row(
        "nothing-ran",
        "Check that both sides have a benchmark, and the SKU's `when` and `nodes`.",
        Trait.HALTS_BISECT | Trait.HALTS_GIT_BISECT,
    )
    # There is too little to decide.
    TOO_FEW_ROUNDS = Row(
        "too-few-rounds", "Measure more rounds; in a gate, raise --budget or pick fewer with -k."
    )
    # Notes, which change no outcome.
    DRIFT_UNKNOWN = Row(
        "drift-unknown",
        "Give the baseline three or more separate runs, or state the drift as `policy.drift`. "
        "`compare` also takes --drift, or --paired if equal rounds ran back to back.",
    )
    DRIVER_CHANGED = Row(
        "driver-changed",
        "If it passes, make it the baseline with `perfgate baseline accept --replace`.",
        Trait.IN_HEADLINE | Trait.NEEDS_NO_ACTION,
    )
    DRIVER_UNCHANGED = Row(
        "driver-unchanged",
        "If it was meant to change, the upgrade did not take; a new module needs a reboot.",
        Trait.IN_HEADLINE | Trait.SEE_DOCTOR,
    )
    KEPT_DRIVER = Row(
        "kept-driver",
        "A duel cannot see a change that hits both of its sides.",
        Trait.NEEDS_NO_ACTION,
    )
    DRIVER_NOT_KEPT = Row(
        "driver-not-kept",
        "Stored numbers are blunter than a duel. Point `kept_drivers` at a folder that lasts "
        "before `baseline accept`, or let `gate --apply` switch the drivers back and forth.",
        Trait.UNSOUND,
    )
    TOLERANCE_WIDENED = Row(
        "tolerance-widened",
        "`baseline widen` wrote them, and `baseline accept --replace` drops them.",
        Trait.IN_HEADLINE | Trait.NEEDS_NO_ACTION,
    )
    OVERHEAD_TOLERANCE = Row(
        "overhead-tolerance",
        "The matrix sets these. A duel or a switchback holds the overheads as it does all else.",
        Trait.NEEDS_NO_ACTION,
    )
    BOOT_ASSUMED = Row(
        "boot-assumed",
        "To measure it, run `perfgate baseline accept --runs 1` after a reboot of the old driver.",
        Trait.NEEDS_NO_ACTION,
    )
    SLOW_NODE = Row(
        "slow-node",
        "Run `perfgate doctor` on that node, and check its network cards, cables and switch ports.",
        Trait.IN_HEADLINE | Trait.NAMES_NODE,
    )
    SLOW_LINK = Row(
        "slow-link",
        "If it comes again, check the switches between those nodes, and what else ran on them.",
    )
    OTHER_CARD = Row(
        "other-card", "A baseline of this very card, under the old driver, is sharper."
    )
    OTHER_ALLOCATOR = Row(
        "other-allocator",
        "A difference may be the API's, and not the driver's.",
        Trait.NEEDS_NO_ACTION,
    )
    BACKEND_UNPROVEN = Row(
        "backend-unproven", "Run `perfgate selftest` on this node before you rely on it."
    )
    EXCLUSIVE_MODE = Row(
        "exclusive-mode",
        "That takes more rounds. `nvidia-smi -c DEFAULT` allows a duel in turns.",
        Trait.NEEDS_NO_ACTION,
    )
    BUDGET_STRETCHED = Row(
        "budget-stretched",
        "Another `budget` in the policy, or --budget, is never stretched.",
        Trait.NEEDS_NO_ACTION,
    )
    SIGNAL_UNAVAILABLE = Row(
        "signal-unavailable", "The other signals are gated; a vendor's probe can add this one."
    )
    COPY_PATH = Row(
        "copy-path",
        "A direct copy needs two discrete devices with peer access.",
        Trait.NEEDS_NO_ACTION,
    )
    DEVICE_FILLED = Row(
        "device-filled",
        "A fault that only a fuller device shows goes unseen.",
        Trait.NEEDS_NO_ACTION,
    )
    ABOVE_PEAK = Row("above-peak", "A cache serves it, the timer is wrong, or the machine file is.")
    CONFOUNDER = Row(
        "confounder", "Unless that is the change under test, measure again without it."
    )
    BITS_CHANGED = Row(
        "bits-changed", "Tell the teams that need it: their earlier runs will not repeat exactly."
    )
    LIBRARY_CHANGED = Row(
        "library-changed", "Look at these first if a benchmark changed.", Trait.NEEDS_NO_ACTION
    )
    OUTPUT_UNCHECKED = Row(
        "output-unchecked",
        "Make it repeat and accept a new baseline, give it a `reference`, or set `check: false`.",
    )
    THIN_EVIDENCE = Row(
        "thin-evidence", "Give each side a folder of three or more runs, or let a gate run it."
    )
    THROTTLED = Row("throttled", "`perfgate doctor` shows the limits and the cooling.")
    NEW_BENCHMARK = Row("new-benchmark", "It is gated once the baseline has it too.")
    OTHER_ROUTE = Row("other-route", "Its level is gated where both sides take the same path.")
    NOT_GATED = Row("not-gated", "If that is not meant, check `metrics` under `policy.benchmarks`.")
    PASSED_OVER = Row(
        "passed-over",
        "If one of them holds results, name it alone to learn why it is not read.",
        Trait.NEEDS_NO_ACTION,
    )
    SKU_LEFT_OUT = Row(
        "sku-left-out", "Gate it on a node that it applies to.", Trait.NEEDS_NO_ACTION
    )
    WAIVED = Row("waived", "Remove the waiver once the driver is fixed.", Trait.NEEDS_NO_ACTION)
    FAULT_MENDED = Row(
        "fault-mended",
        "Make this driver the baseline to gate those times too, and then remove the waiver.",
        Trait.IN_HEADLINE,
    )
    WAIVER_EXPIRED = Row("waiver-expired", "Remove it, or renew it with a later `expires`.")


def naming(remedy: str, benchmarks: Iterable[str | None]) -> str:
    """Returns the remedy with these benchmarks for its NAME, or with words where none is known."""
    names = list(dict.fromkeys(filter(None, benchmarks)))
    for blank, sign, unknown in (
        ("-k '!NAME'", "!", "-k and a ! before the benchmark's name"),
        ("-k NAME", "", "-k and the benchmark's name"),
    ):
        flags = shlex.join(word for name in names[:_MOST_NAMED] for word in ("-k", sign + name))
        rest = " and so on" if names[_MOST_NAMED:] else ""
        remedy = remedy.replace(blank, f"`{flags}`{rest}" if names else unknown)
    return remedy


@dataclass(frozen=True)
class Fault:
    """What went wrong on one side, before it is known whom to blame."""

    code: Code
    message: str
    benchmark: str | None = None
    log: str = ""

    def __post_init__(self) -> None:
        if self.benchmark:
            object.__setattr__(self, "benchmark", hide_in_name(self.benchmark))


@dataclass(frozen=True)
class Finding:
    """A fault or a note as a verdict reports it: with its place, and what it comes to."""

    code: Code
    message: str
    outcome: Outcome | None = None  # A note has none.
    sku: str | None = None
    node: str | None = None
    device: str | None = None
    benchmark: str | None = None
    log: str = ""
    capability: str | None = None  # The extension or limit, where the finding is about one.
    stack: str | None = None  # This is the candidate. Without one, it concerns them all.

    @property
    def remedy(self) -> str:
        if self.code is Code.WRONG_RESULT and self.outcome is Outcome.BROKEN:
            return (
                "The baseline is not known to compute it rightly either. Check any reference of "
                "your own or, to gate the rest, add a waiver with `fault: wrong-result`."
            )
        if self.code is Code.NOT_SUPPORTED and not self.outcome:
            return "Nothing is to be done: the rest is gated, and nothing speaks for these."
        return self.code.remedy
