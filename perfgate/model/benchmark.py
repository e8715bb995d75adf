"""The definition of a benchmark, and the rules by which names and globs pick one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from perfgate.model.errors import Place
from perfgate.model.metrics import EQUAL_SERIES, TIME_SERIES, is_metric, kind_of
from perfgate.model.workloads import OF_NODE, WorkTrait, row_of
from perfgate.scrubber.digests import digest, hide_in_glob, hide_in_name, keyed, with_digest
from perfgate.scrubber.records import scrubbed
from perfgate.scrubber.text import HIDDEN, hide_keys

BURST = 8  # So many calls are queued at once for one sample of throughput.
_BULK = 2**20  # A copy of fewer bytes takes little more than the call that starts it.
KERNEL_SOURCE, API_SOURCE = (
    "kernel source",
    "shader or CUDA source",
)  # Keys of `identity`.


def source_digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def is_below(name: str, other: str) -> bool:
    """Returns whether the name is `other`, or lies below it.

    A name also stands for all below it: a sweep's points, or a program's numbers.
    """
    return name == other or name.startswith(f"{other}/")


def matches(name: str, *globs: str) -> bool:
    """Whether any glob picks the name, and no `!GLOB` leaves it out.

    Globs that only leave out pick all else. Brackets, as in pytest's names, may mean themselves.
    """
    if HIDDEN in name:
        globs += tuple(map(hide_in_glob, globs))
    wanted, unwanted = split_globs(globs)

    def is_named(by: Sequence[str]) -> bool:
        return any(
            is_below(name, g) or fnmatchcase(name, g) or fnmatchcase(name, f"{g}/*") for g in by
        )

    return (is_named(wanted) if wanted else bool(unwanted)) and not is_named(unwanted)


def split_globs(globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the globs that pick benchmarks, and those that leave some out, without their `!`."""
    wanted = [glob for glob in globs if not glob.startswith("!")]
    return wanted, [glob[1:] for glob in globs if glob.startswith("!")]


@dataclass(frozen=True)
class Variant:
    """Another version of a benchmark's kernel, for one SKU or for devices with some ability."""

    source: str | None = None
    kernel: str | None = None
    options: str | None = None
    local: tuple[int, ...] | None = None
    place: Place | None = None
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Own:
    """The settings of a user's own benchmark that are no part of its identity."""

    folder: str  # Paths are relative to this, which is the matrix's folder.
    # This is FILE:NAME of a Python benchmark, or of a kernel's reference.
    function: str | None = None
    is_checked: bool = True
    rtol: float | None = None
    atol: float | None = None
    variants: tuple[Variant, ...] = ()
    build: tuple[str, ...] = ()
    timeout: float | None = None
    paths: tuple[str, ...] = ()  # Its Python finds the project's modules here.
    # This is FILE:NAME of the function that returns what a Python benchmark should.
    reference: str | None = None


@dataclass(frozen=True)
class Benchmark:
    """A benchmark with all its sizes decided, so that both sides run exactly the same."""

    name: str
    workload: str = ""  # A worker runs this routine. Imported results have none.
    metrics: tuple[str, ...] = ("median", "p99")
    params: dict[str, Any] = field(default_factory=dict)
    source: str = ""
    options: str = ""
    bytes_moved: int = 0  # These, the flops and the tokens are the work of one call.
    flops: int = 0
    working_set: int = 0  # These are bytes of device memory, where the user chose them.
    sizes: dict[str, int] = field(default_factory=dict)  # These follow the free memory.
    needs: tuple[str, ...] = ()  # A device must have these abilities.
    alone: bool = False  # It is measured with no other worker alive.
    fills: bool = False  # It takes most of the device's memory.
    peak: float | None = None  # The machine file allows no higher rate.
    ceilings: dict[str, float] = field(default_factory=dict)  # The machine file sets these limits.
    unit: str = "s"  # This is the unit of its samples.
    sign: int = 1  # It is -1 where more is better.
    tokens: int = 0
    own: Own | None = None
    digests: dict[str, str] = field(
        default_factory=dict
    )  # Of each part of `identity` that is hidden.
    edition: int = 1  # A baseline of an earlier edition of the catalog need not have it.
    settled_in: int = 1  # Before this edition, its level depended on its pace or its neighbours.
    raw_tail: bool = False  # Its tail keeps waits for a core and steal, as its baseline's does.
    # The tolerance of a number that must stay equal is a share of this size.
    magnitude: float = 0.0
    # A built-in kernel has a source for each API that it is written for, and `source` is the first.
    # A side keeps only the one that it runs, as `source`, and the digests that its identity needs.
    sources: dict[str, str] = field(default_factory=dict)
    source_digests: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A name is a key everywhere, so it loses its secrets before anything is filed under it.
        object.__setattr__(self, "name", hide_in_name(self.name, self.params.get("argv", ())))

    def has(self, traits: WorkTrait) -> bool:
        """Tells whether its workload has any of these traits."""
        return bool(row_of(self.workload).traits & traits)

    @cached_property
    def is_overhead(self) -> bool:
        """Whether it times one of the host's overheads, and not work on the card.

        A copy does if it is small, or if the host must first copy it into pinned memory.
        """
        if self.has(WorkTrait.BULK_COPY):
            return self.params.get("size", _BULK) < _BULK or not self.params.get("pinned", True)
        return self.has(WorkTrait.OVERHEAD)

    @property
    def is_program(self) -> bool:
        """Whether it runs in a process of its own.

        It stands for each number that the process gives.
        """
        return self.has(WorkTrait.COMMAND | WorkTrait.PYTEST)

    @property
    def is_own_code(self) -> bool:
        """Whether it runs the user's code on the host. That may load any driver and any package."""
        return self.is_program or self.has(WorkTrait.FUNCTION)

    @property
    def stays_on_device(self) -> bool:
        """Whether it only builds and launches kernels, its own or torch's.

        Other devices may then do the same meanwhile.
        """
        return (bool(self.source) or self.has(WorkTrait.TENSORS)) and not self.alone

    @property
    def is_of_node(self) -> bool:
        """Whether ranks run it on all of the SKU's devices together, for one result."""
        return self.has(OF_NODE) or self.nodes > 1

    @property
    def nodes(self) -> int:
        """How many nodes run it together. Another tool's result counts as one node's."""
        return int(self.params.get("nodes", 1)) if self.workload else 1

    @property
    def needs_peer(self) -> bool:
        return self.has(WorkTrait.TO_PEER) or self.params.get("context") == "all devices"

    @property
    def is_gauge(self) -> bool:
        """Whether it reads a level once a round, where the others time many calls."""
        return any(kind_of(metric).is_gauge for metric in self.metrics)

    @property
    def stays_equal(self) -> bool:
        """Whether it is a program's number of which neither more nor less is better."""
        return any(kind_of(metric).stays_equal for metric in self.metrics)

    @property
    def has_tail(self) -> bool:
        return any(kind_of(metric).is_tail for metric in self.metrics)

    @property
    def has_calmed_tail(self) -> bool:
        """Whether on a card, what the host's other work adds to its tail is left out."""
        return self.has_tail and not self.raw_tail

    @property
    def rate(self) -> tuple[int, str]:
        """The work of one call, and the unit of its throughput."""
        if self.tokens:
            return self.tokens, "tokens/s"
        if self.flops:
            return self.flops, "FLOP/s"
        return (self.bytes_moved, "B/s") if self.bytes_moved else (1, "calls/s")

    def unit_of(self, series: str) -> tuple[str, int]:
        """Returns the unit and the sign of one of its series.

        The sign is -1 where more is better, and 0 where neither is.
        """
        if series == "latency":
            return self.unit, self.sign
        if series == EQUAL_SERIES:
            return self.unit, 0
        if is_metric(series):
            return kind_of(series).unit, kind_of(series).sign
        return "s" if series in TIME_SERIES else "B", 1

    @cached_property
    def identity(self) -> dict[str, str]:
        """All that must be equal for two results to be comparable."""
        identity = {key: str(value) for key, value in self.params.items()}
        if self.source:
            identity[KERNEL_SOURCE] = source_digest(hide_keys(self.source))
            identity |= self.source_digests
        if self.options:
            identity["build options"] = self.options
        if self.unit != "s":
            identity["unit"] = self.unit
        return {key: with_digest(text, self.digests.get(key)) for key, text in identity.items()}

    def without_secrets(self) -> "Benchmark":
        """Returns the benchmark as it is stored.

        It cannot be run, but its identity is still the `same`.
        """
        parts: dict[str, Any] = {"params": self.params, "options": self.options, "own": self.own}
        hidden = replace(self, source=hide_keys(self.source), **scrubbed(parts))
        digests = {
            key: digest(clear)
            for key, clear in self.identity.items()
            if clear != hidden.identity[key] and HIDDEN not in clear
        }
        stored = {key: keyed(value) for key, value in self.digests.items()}
        return replace(hidden, digests=stored | digests)
