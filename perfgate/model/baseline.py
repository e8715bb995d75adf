"""A stored baseline: several separate runs of one device, reduced to what judging needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean

from perfgate.model.findings import Fault
from perfgate.model.fingerprint import Fingerprint, StackRecord
from perfgate.model.levels import Level, Levels
from perfgate.model.metrics import EQUAL
from perfgate.model.profile import Profile
from perfgate.model.target import Target
from perfgate.model.workloads import OF_NODE, row_of


@dataclass(frozen=True)
class Summary:
    """One benchmark's levels over the runs of a baseline."""

    identity: dict[str, str]
    levels: dict[str, tuple[Level, ...]]  # Each metric has one for each run.
    quantiles: tuple[float, ...] = ()  # Plots show these QUANTILES of the newest run's latency.
    profile: Profile | None = None  # It is the newest run's.
    unit: str = "s"
    # By metric, the wider tolerances that the user asked `baseline widen` to write.
    tolerances: dict[str, float] = field(default_factory=dict)
    # A peak memory without this level of the newest run is itself that of the largest process.
    largest_process: Level | None = None
    workload: str = ""  # Older baselines have none.

    @property
    def is_of_node(self) -> bool:
        spans_nodes = self.workload and "nodes" in self.identity
        return bool(row_of(self.workload).traits & OF_NODE or spans_nodes)

    @property
    def magnitude(self) -> float:
        """The size of a number that must stay equal, of which its tolerance is a share."""
        sizes = [abs(level.value) for metric in EQUAL for level in self.levels.get(metric, ())]
        return fmean(sizes) if sizes else 0.0


QUANTILES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)


@dataclass(frozen=True)
class Baseline:
    """A device's separate runs under one stack, with a summary of each benchmark."""

    target: Target
    stack: StackRecord | None
    fingerprint: Fingerprint | None
    runs: tuple[datetime | None, ...]
    benchmarks: dict[str, Summary] = field(default_factory=dict)
    devices: int = 1  # The SKU matched so many on this node.
    context: dict[str, str] = field(default_factory=dict)
    kept_driver: str | None = None  # The node has a runnable copy of the driver by this name.
    edition: int = 1  # Its first run was measured with this edition of the catalog.
    # Each command's results state this work, such as a model or the ranks.
    work: dict[str, dict[str, str]] = field(default_factory=dict)
    faults: tuple[Fault, ...] = ()  # Waivers acknowledged these. Their benchmarks have no levels.
    boots: tuple[str | None, ...] = ()  # Each run has one. Older baselines have none.

    def boots_of(self, levels: Sequence[Level]) -> tuple[str | None, ...]:
        """Returns the boot of each of a metric's levels, or None where that is unknown.

        Another tool's results say nothing of their node, and get none at all.
        """
        if not self.fingerprint:
            return ()
        if len(levels) == len(self.boots):
            return self.boots
        return (self.boots[0] if len(set(self.boots)) == 1 else None,) * len(levels)

    @property
    def levels(self) -> Levels:
        return {name: summary.levels for name, summary in self.benchmarks.items()}

    @property
    def newest(self) -> float:
        """The time of its last run, in seconds since 1970."""
        return max((started.timestamp() for started in self.runs if started), default=0.0)

    def runs_of(self, benchmark: str) -> int:
        """Returns how many of its runs measured all metrics of this benchmark."""
        return min(map(len, self.benchmarks[benchmark].levels.values()), default=0)


def newest_editions(baselines: Iterable[Baseline]) -> dict[str, int]:
    """Returns, by SKU, the edition of the catalog whose sizes its newest baseline has."""
    by_age = sorted(baselines, key=lambda baseline: baseline.newest)
    return {str(baseline.target.sku): baseline.edition for baseline in by_age}
