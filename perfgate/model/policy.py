"""The policy says what counts as a regression, and how sure a verdict must be."""

from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

from perfgate.model.benchmark import matches
from perfgate.model.metrics import kind_of

COARSE_TOLERANCE = 0.3  # A time that each process has its own level of is held to no less.


def is_floor(on: str) -> bool:
    """Whether more of this quantity is better, so that a limit on it is a floor."""
    kind = kind_of(on)
    return kind.work is not None or kind.sign < 0


@dataclass(frozen=True)
class Limit:
    """A ceiling or a floor in base units, which holds whatever the baseline does."""

    on: str
    bound: float


@dataclass(frozen=True)
class Rules:
    """The tolerances, metrics and limits by which one benchmark is judged."""

    tolerance: float = 0.05
    throughput_tolerance: float | None = None  # Without it, `tolerance` holds.
    p99_tolerance: float = 0.25
    cpu_tolerance: float = 0.25  # This is in cores.
    slope_tolerance: float = 0.1  # This is in bytes for each byte asked for.
    footprint_tolerance: float = 64 * 2**20  # This is in bytes.
    leak_tolerance: float = 16 * 2**10  # This is in bytes a cycle.
    handle_tolerance: float = 0.1  # This is in files or threads a cycle.
    metrics: tuple[str, ...] | None = None  # Without it, all of a benchmark's are gated.
    limits: tuple[Limit, ...] = ()
    # Where stored numbers decide, these two hold for the host's overheads.
    overhead_tolerance: float | None = None
    overhead_p99_tolerance: float | None = None

    def tolerance_of(self, metric: str) -> float:
        tolerance: float = getattr(self, kind_of(metric).rule) or self.tolerance
        return tolerance


@dataclass(frozen=True)
class Override:
    """Rules for the benchmarks that match a glob. None leaves a rule as it is."""

    benchmark: str
    tolerance: float | None = None
    throughput_tolerance: float | None = None
    p99_tolerance: float | None = None
    cpu_tolerance: float | None = None
    slope_tolerance: float | None = None
    footprint_tolerance: float | None = None
    leak_tolerance: float | None = None
    handle_tolerance: float | None = None
    metrics: tuple[str, ...] | None = None
    limits: tuple[Limit, ...] = ()
    overhead_tolerance: float | None = None
    overhead_p99_tolerance: float | None = None


def _for_overheads(layer: Rules | Override) -> dict[str, Any]:
    """Returns the tolerances that one layer of rules replaces for an overhead."""
    changes: dict[str, Any] = {}
    if layer.overhead_tolerance:
        changes |= {"tolerance": layer.overhead_tolerance, "throughput_tolerance": None}
    if layer.overhead_p99_tolerance:
        changes["p99_tolerance"] = layer.overhead_p99_tolerance
    return changes


@dataclass(frozen=True)
class Waiver:
    """An accepted slowdown up to a ceiling, lost capability, or fault of the baseline's driver."""

    reason: str
    expires: date
    sku: str = "*"
    benchmark: str | None = None
    metric: str = "*"
    ceiling: float | None = None
    capability: str | None = None
    fault: str | None = None  # This is the code of a finding.


@dataclass(frozen=True)
class SkuPolicy:
    """The part of the policy that may differ from SKU to SKU."""

    rules: Rules = Rules()
    overrides: tuple[Override, ...] = ()
    budget: float = 90.0
    timeout: float = 60.0
    sustain: float = 60.0  # A sustained load lasts so many seconds.
    schedule: Literal["duel", "solo"] = "duel"
    on_inconclusive: Literal["fail", "warn"] = "fail"
    drift: float | None = None  # The user may state how much separate runs differ.
    card_spread: float = 0.02
    may_stretch: bool = True  # Nobody has chosen the budget.

    def rules_for(
        self, benchmark: str, *, stored_overhead: bool = False, coarse: bool = False
    ) -> Rules:
        """Returns a benchmark's rules. Later overrides win; limits add up.

        With `stored_overhead`, it is an overhead that stored numbers judge. A tolerance that names
        the benchmark then still wins over the one for all overheads, and over a `coarse` one's.
        """
        rules = replace(self.rules, **_for_overheads(self.rules)) if stored_overhead else self.rules
        if coarse:
            rules = replace(rules, tolerance=max(rules.tolerance, COARSE_TOLERANCE))
        for override in self.overrides:
            if matches(benchmark, override.benchmark):
                changes = {k: v for k, v in vars(override).items() if v is not None}
                del changes["benchmark"]
                changes["limits"] = rules.limits + override.limits
                changes |= _for_overheads(override) if stored_overhead else {}
                rules = replace(rules, **changes)
        return rules


@dataclass(frozen=True)
class Policy:
    """The two error rates, each SKU's rules, and the waivers."""

    false_alarm: float = 0.01
    false_pass: float = 0.05
    default: SkuPolicy = SkuPolicy()
    skus: dict[str, SkuPolicy] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()

    def of(self, sku: str | None) -> SkuPolicy:
        return self.skus.get(sku or "", self.default)

    def with_each(self, **changes: Any) -> "Policy":
        """Makes the same changes for every SKU."""
        if "budget" in changes:
            changes["may_stretch"] = False
        return replace(
            self,
            default=replace(self.default, **changes),
            skus={name: replace(policy, **changes) for name, policy in self.skus.items()},
        )
