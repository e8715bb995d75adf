"""A stored baseline: several separate runs of one device, reduced to what judging needs."""

from dataclasses import dataclass, field
from datetime import datetime

from perfgate.model.fingerprint import Fingerprint, StackRecord
from perfgate.model.profile import Profile
from perfgate.model.run import Target
from perfgate.scrubber.digests import hide_in_name


@dataclass(frozen=True)
class Level:
    """One metric in one run."""

    value: float  # in base units; for throughput, seconds a call
    error: float | None  # standard error within the run, relative unless near zero; None if unknown
    rounds: int
    samples: int

    @property
    def is_noisy(self) -> bool:
        """Two separate runs with any noise in them never give the very same level."""
        return (self.error or 0) > 1e-12


@dataclass(frozen=True)
class Summary:
    """One benchmark over the runs."""

    identity: dict[str, str]
    levels: dict[str, tuple[Level, ...]]  # by metric, one for each run
    quantiles: tuple[float, ...] = ()  # of the newest run's latency, at QUANTILES, for plots
    profile: Profile | None = None  # of the newest run
    unit: str = "s"


QUANTILES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)


@dataclass(frozen=True)
class Baseline:
    target: Target
    stack: StackRecord | None
    fingerprint: Fingerprint | None
    runs: tuple[datetime | None, ...]
    benchmarks: dict[str, Summary] = field(default_factory=dict)
    devices: int = 1  # how many the SKU matched on this node
    context: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # An earlier release stored the secrets in a name, which a `Benchmark` now hides.
        named = {
            hide_in_name(name, [summary.identity.get("argv", "")]): summary
            for name, summary in self.benchmarks.items()
        }
        object.__setattr__(self, "benchmarks", named)

    def runs_of(self, benchmark: str) -> int:
        """Not every run need have measured every benchmark."""
        return min(map(len, self.benchmarks[benchmark].levels.values()), default=0)
