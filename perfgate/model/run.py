"""A run holds all that was measured on one side, down to each sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Fault
from perfgate.model.fingerprint import Fingerprint, ImageRecord, StackRecord
from perfgate.model.levels import Level
from perfgate.model.policy import Policy
from perfgate.model.profile import Setup
from perfgate.model.target import Target as Target

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
_COLUMNS = [
    "started", "sku", "node", "device", "stack", "driver", "benchmark", "series",
    "round", "block", "value", "unit", "better", "throttled",
]  # fmt: skip


class Series:
    """Samples in time order, in base units, cut into blocks.

    Block `i` belongs to round `rounds[i]`, is numbered `blocks[i]` within it, and holds the next
    `counts[i]` of `values`. Blocks are sorted by round and number.
    """

    def __init__(self, rounds: Ints, blocks: Ints, counts: Ints, values: Floats) -> None:
        self.rounds = rounds
        self.blocks = blocks
        self.counts = counts
        self.values = values

    def keep(self, wanted: NDArray[np.bool_]) -> "Series":
        """Returns the series with only the blocks that are marked."""
        if wanted.all():
            return self
        values = self.values[np.repeat(wanted, self.counts)]
        return Series(self.rounds[wanted], self.blocks[wanted], self.counts[wanted], values)

    def first_rounds(self, rounds: int) -> "Series":
        starts = self.round_starts
        return (
            self
            if rounds >= len(starts)
            else self.keep(np.arange(len(self.rounds)) < starts[rounds])
        )

    @cached_property
    def round_starts(self) -> Ints:
        """The index of each round's first block."""
        return np.flatnonzero(np.concatenate(([True], self.rounds[1:] != self.rounds[:-1])))

    @cached_property
    def round_counts(self) -> Ints:
        """The number of samples in each round."""
        return np.add.reduceat(self.counts, self.round_starts)


def in_a_row(parts: Sequence[Series]) -> Series:
    """Joins series into one. Each part's rounds follow those of the one before."""
    firsts = np.cumsum([0, *(part.rounds[-1] + 1 for part in parts)])
    return Series(
        np.concatenate([part.rounds + first for part, first in zip(parts, firsts, strict=False)]),
        np.concatenate([part.blocks for part in parts]),
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


@dataclass(frozen=True)
class Result:
    """One benchmark's series: latency, queue_wait, device_time, throughput, and each gauge.

    A throughput sample is the time per call of one burst with the queue kept full.
    """

    benchmark: Benchmark
    series: dict[str, Series] = field(default_factory=dict)
    setup: Setup | None = None
    # Each block's `start` and `duration` in seconds, and TELEMETRY after a round's last block.
    telemetry: dict[str, Series] = field(default_factory=dict)
    # A benchmark that was decided early has fewer runs than its measurement.
    runs: int | None = field(default=None, kw_only=True)
    partners: tuple[str, ...] = field(default=(), kw_only=True)  # These nodes ran it too.
    # The driver's compiled kernel, packed. Only a node's answer holds it, and no run file does.
    binary: str | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True)
class RunLevels:
    """One of a switchback's separate runs of a device, reduced to each metric's level."""

    change: int  # The number of the change that loaded its stack. Two runs may share one.
    levels: dict[str, dict[str, Level]]  # The keys are a benchmark and a metric.

    def level(self, benchmark: str, metric: str) -> Level | None:
        return self.levels.get(benchmark, {}).get(metric)


@dataclass(frozen=True)
class Share:
    """The part of a baseline that concerns one of the several candidates that shared it."""

    benchmark_names: tuple[str, ...] = ()  # Another candidate's API may have allowed more.
    faults: tuple[Fault, ...] = ()  # The baseline had these while this pair was measured.


@dataclass(frozen=True)
class Backstop:
    """The stored numbers behind a duel with the kept driver."""

    baseline: Baseline
    decides: tuple[str, ...]  # These benchmarks must also pass against the stored numbers.
    runs: "Measurement | None" = None  # The candidate may also have run by itself.
    is_alone: bool = False  # Only other devices of the gate had a duel.


@dataclass(frozen=True)
class Measurement:
    """The results and faults of one device under one stack."""

    target: Target = field(default_factory=Target)
    stack: StackRecord | None = None
    fingerprint: Fingerprint | None = None
    results: tuple[Result, ...] = ()
    faults: tuple[Fault, ...] = ()
    seconds: float | None = None
    devices: int = 1  # The SKU matched so many on this node.
    notes: tuple[Fault, ...] = ()  # The user should know these, but they change no outcome.
    context: dict[str, str] = field(default_factory=dict)  # What another tool says of its run.
    granted: int | None = None  # How many devices a scheduler or a variable gave the SKU.
    runs: int = 1  # Its rounds are those of so many separate runs in a row.
    switchback: tuple[RunLevels, ...] = ()  # A switchback keeps the levels of each of those runs.
    edition: int = 1  # It was measured with this edition of the catalog of benchmarks.
    share: Share | None = None  # A candidate has one if others were measured beside it.
    # Each command's results state this work, such as a model or the ranks.
    work: dict[str, dict[str, str]] = field(default_factory=dict)
    backstop: Backstop | None = None  # With it, a duel's run files give the gate's verdict again.
    boot: str | None = None  # It is the same until the node reboots, which is no change of it.

    def without_binaries(self) -> "Measurement":
        results = tuple(replace(result, binary=None) for result in self.results)
        return replace(self, results=results)

    @property
    def stack_name(self) -> str | None:
        return self.stack.name if self.stack else None

    @property
    def image(self) -> ImageRecord | None:
        return self.stack.image if self.stack else None

    @property
    def model(self) -> str | None:
        return self.fingerprint.model if self.fingerprint else None

    @property
    def speaks_for_node(self) -> bool:
        """Whether it has the results of what all of its node's devices ran together."""
        return any(result.benchmark.is_of_node for result in self.results)

    @property
    def failed_as_a_whole(self) -> bool:
        return any(fault.benchmark is None for fault in self.faults)


def first_edition(measurements: Iterable[Measurement]) -> int | None:
    """Returns the edition of the catalog with which the first results were measured."""
    return next((device.edition for device in measurements if device.results), None)


def leader_of(on_node: Sequence[Measurement]) -> Measurement:
    """Returns the device that speaks for the node, or else the one that should."""
    return max(on_node, key=lambda device: device.speaks_for_node)


@dataclass(frozen=True)
class Run:
    """The measurements of all devices under one side's stacks, as a run file stores them."""

    measurements: tuple[Measurement, ...]
    started: datetime | None = None
    duel: str | None = None  # The two sides of one gate share it, which shows that they are paired.
    policy: Policy | None = None
    perfgate: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # Each SKU here has its reason.
    expects_change: bool = False  # Its gate was given --expect-change.

    @property
    def day(self) -> date | None:
        """The day in UTC. Waivers expire by it, and not by when a verdict is asked for."""
        return self.started.astimezone(UTC).date() if self.started else None

    @property
    def has_several_candidates(self) -> bool:
        """Whether it is the candidates' run of a gate that had several for one SKU."""
        return any(measurement.share for measurement in self.measurements)

    @property
    def faults(self) -> list[Fault]:
        return [fault for measurement in self.measurements for fault in measurement.faults]

    def to_frame(self) -> "pd.DataFrame":
        """Returns a table with one row for each sample."""
        import pandas as pd  # Every worker imports this module, and none has pandas.

        frames = [
            pd.DataFrame({"started": self.started} | columns).astype({"throttled": "boolean"})
            for measurement in self.measurements
            for columns in _columns_of(measurement)
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_COLUMNS)


def _columns_of(measurement: Measurement) -> Iterator[dict[str, object]]:
    """Yields the columns of each of a measurement's series."""
    stack, loaded = measurement.stack, measurement.fingerprint
    for result in measurement.results:
        throttle = result.telemetry.get("throttle")
        throttled = throttle.rounds[throttle.values > 0] if throttle else None
        for name, series in result.series.items():
            rounds = np.repeat(series.rounds, series.counts)
            unit, sign = result.benchmark.unit_of(name)
            yield vars(measurement.target) | {
                "stack": stack.name if stack else None,
                "driver": loaded.device.driver if loaded else None,
                "benchmark": result.benchmark.name,
                "series": name,
                "round": rounds,
                "block": np.repeat(series.blocks, series.counts),
                "value": series.values,
                "unit": unit,
                "better": {1: "lower", 0: "equal", -1: "higher"}[sign],
                "throttled": None if throttled is None else np.isin(rounds, throttled),
            }
