"""Judges devices: first the hard gates, and then each metric by the pair's method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from perfgate.judge.checks import Check, first_look_of, plan_checks
from perfgate.judge.circumstances import circumstances, other_place
from perfgate.judge.error_rates import rounds_to_advise, rounds_to_show
from perfgate.judge.expected import to_judge
from perfgate.judge.gates import hard_gates, voids_device
from perfgate.judge.known_faults import settle_known_faults
from perfgate.judge.methods import (
    AllSeries,
    Estimating,
    Looks,
    Sides,
    limit,
    paired,
    switchback,
    unpaired,
)
from perfgate.judge.methods.margins import (
    BOOT_SPREAD_OF_CARD,
    BOOT_SPREAD_OF_OVERHEAD,
    GROSS_FACTOR,
)
from perfgate.judge.rule import judge_metric
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import is_below
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.metrics import LARGEST_PROCESS
from perfgate.model.pair import Method, Pair, Reference
from perfgate.model.policy import Policy
from perfgate.model.reason import Reason, Why
from perfgate.model.run import Measurement
from perfgate.model.units import count, format_percent
from perfgate.model.verdict import Metric

_METHODS: dict[Method, Estimating] = {
    Method.SEQUENTIAL: paired.estimate,
    Method.PAIRED: paired.estimate,
    Method.SWITCHBACK: switchback.estimate,
}


@dataclass(frozen=True)
class Terms:
    """The policy that a judgement is made under, and when it is made."""

    policy: Policy
    ended: bool = True  # No more rounds will come, so the last look may be taken.
    today: date | None = None


@dataclass(frozen=True)
class Judgement:
    """All findings and metrics of one device."""

    findings: list[Finding]
    metrics: list[Metric]
    checks: list[Check]  # There is one for each metric.

    @property
    def has_failed(self) -> bool:
        """Whether no further measurement could make it a pass."""
        outcomes = {m.outcome for m in self.metrics} | {f.outcome for f in self.findings}
        return not outcomes.isdisjoint({Outcome.REGRESSION, Outcome.BROKEN})


@dataclass(frozen=True)
class _Open:
    """A device whose hard gates are judged, and whose metrics come in one method after another."""

    pair: Pair
    findings: list[Finding]
    sides: Sides
    checks: list[Check]
    metrics: dict[int, Metric]  # The keys are indexes of the checks.

    def pending(self, *, limits: bool) -> dict[int, Check]:
        """Returns the limits, or else the other checks, that have no metric yet."""
        return {
            index: check
            for index, check in enumerate(self.checks)
            if index not in self.metrics and bool(check.limit) == limits
        }

    def judge(self, checks: dict[int, Check], estimates: Sequence[Looks]) -> None:
        for (index, check), looks in zip(checks.items(), estimates, strict=True):
            self.metrics[index] = judge_metric(check, looks)


def judge_device(pair: Pair, terms: Terms) -> Judgement:
    return judge_devices([pair], terms)[0]


def judge_devices(pairs: Sequence[Pair], terms: Terms) -> list[Judgement]:
    """Returns each pair's judgement. Against earlier runs, like cards are evidence together."""
    judged: dict[int, Judgement] = {}
    waiting: dict[int, _Open] = {}
    for number, whole in enumerate(pairs):
        pair, findings = settle_known_faults(whole, terms.policy.waivers, terms.today)
        findings += hard_gates(pair, terms.policy.waivers, terms.today)
        if not (device := _opened(pair, findings, terms)):
            judged[number] = Judgement(findings, [], [])
            continue
        for limits, estimate in ((True, limit.estimate), (False, _METHODS.get(pair.method))):
            if estimate and (checks := device.pending(limits=limits)):
                device.judge(checks, estimate(list(checks.values()), device.sides))
        if pair.method.is_paired:
            judged[number] = _closed(device)
        else:
            waiting[number] = device
    asked = [(list(d.pending(limits=False).values()), d.sides) for d in waiting.values()]
    for (number, device), estimates in zip(waiting.items(), unpaired.estimate(asked), strict=True):
        device.judge(device.pending(limits=False), estimates)
        judged[number] = _closed(device)
    return [judged[number] for number in range(len(pairs))]


def _opened(pair: Pair, findings: list[Finding], terms: Terms) -> _Open | None:
    baseline, candidate = pair.baseline, pair.candidate
    if baseline is None or candidate is None:
        return None
    benchmarks, by_stored = to_judge(baseline, candidate), not pair.method.is_paired
    checks = plan_checks(
        pair.target, benchmarks, terms.policy, pair.split, terms.today, by_stored=by_stored
    )
    policy = terms.policy.of(candidate.target.sku)
    if isinstance(baseline, Baseline):
        checks = [_as_widened(check, baseline) for check in checks]
    first_look = first_look_of(checks) if checks and pair.method.is_sequential else None
    after = _like_with_like(baseline, _series(candidate), pair.method)
    sides = Sides(baseline, candidate, _series(baseline), after, policy, first_look, terms.ended)
    unjudged = (_without_estimate(check, sides, findings) for check in checks)
    return _Open(pair, findings, sides, checks, {n: m for n, m in enumerate(unjudged) if m})


def _closed(device: _Open) -> Judgement:
    pair, sides, checks = device.pair, device.sides, device.checks
    metrics = [_with_peak(check, device.metrics[index]) for index, check in enumerate(checks)]
    notes = list(_caveats(sides, pair.method, checks, metrics))
    notes += circumstances(sides.baseline, sides.candidate)
    findings = [*device.findings, *(replace(note, **vars(pair.target)) for note in notes)]
    return Judgement(findings, metrics, checks)


def _as_widened(check: Check, baseline: Baseline) -> Check:
    written = baseline.benchmarks[check.benchmark.name].tolerances.get(check.metric, 0)
    return replace(check, tolerance=written) if written > check.tolerance else check


def _without_estimate(check: Check, sides: Sides, findings: list[Finding]) -> Metric | None:
    """Returns the metric if a fault decides it, or if it has no samples that a method could use."""
    fault = _deciding_fault(check.benchmark.name, findings)
    if fault and fault.outcome:
        return replace(check.blank(Reason(Why.FAULT, fault=fault.code)), outcome=fault.outcome)
    if check.key not in sides.after:
        return check.blank(Reason(Why.NOT_MEASURED))
    if _is_timer_coarse(check, sides):
        return check.blank(Reason(Why.COARSE_TIMER))
    return None


def _deciding_fault(benchmark: str, findings: list[Finding]) -> Finding | None:
    """Returns the fault of the device, benchmark or program that decides all its metrics."""
    faults = [finding for finding in findings if finding.outcome]
    of_device = [fault for fault in faults if voids_device([fault])]
    of_benchmark = [fault for fault in faults if fault.benchmark == benchmark]
    above = [fault for fault in faults if fault.benchmark and is_below(benchmark, fault.benchmark)]
    return next(iter(of_device + of_benchmark + above), None)


def _with_peak(check: Check, metric: Metric) -> Metric:
    if check.work and not check.limit and check.benchmark.peak and metric.candidate:
        return replace(metric, peak_share=metric.candidate / check.benchmark.peak)
    return metric


def _series(side: Reference) -> AllSeries:
    results = side.results if isinstance(side, Measurement) else ()
    return {
        (result.benchmark.name, name): series
        for result in results
        for name, series in result.series.items()
    }


def _like_with_like(baseline: Reference, after: AllSeries, method: Method) -> AllSeries:
    """Returns the candidate's series, with its largest process where the baseline has only that."""
    if isinstance(baseline, Baseline):
        older = [name for name, kept in baseline.benchmarks.items() if not kept.largest_process]
    elif not method.is_paired:
        older = [r.benchmark.name for r in baseline.results if LARGEST_PROCESS not in r.series]
    else:
        return after
    return after | {
        (name, "latency"): after[name, LARGEST_PROCESS]
        for name in older
        if (name, LARGEST_PROCESS) in after
    }


def _is_timer_coarse(check: Check, sides: Sides) -> bool:
    """Whether half of a side's samples are zero, which leaves no ratio to judge."""
    samples = [side[check.key].values for side in (sides.before, sides.after) if check.key in side]
    return check.scale.is_relative and any(np.count_nonzero(s) * 2 <= len(s) for s in samples)


def _caveats(
    sides: Sides, method: Method, checks: list[Check], metrics: list[Metric]
) -> Iterator[Finding]:
    """Yields the notes that qualify the metrics, and the finding that rounds were too few."""
    baseline, candidate = sides.baseline, sides.candidate
    for metric in metrics:
        if metric.peak_share and metric.peak_share > 1:
            message = f"{metric.benchmark} runs at {metric.peak_share:.0%} of the machine's peak"
            # A gain that the hardware cannot give is work left undone, or a broken timer.
            was_possible = (metric.baseline or 0) * metric.peak_share <= (metric.candidate or 0)
            is_new = was_possible and metric.outcome is Outcome.IMPROVED
            outcome = Outcome.BROKEN if is_new else None
            yield Finding(Code.ABOVE_PEAK, message, outcome, benchmark=metric.benchmark)
    gated = {check.benchmark.name for check in checks}
    if ungated := {benchmark.name for benchmark in to_judge(baseline, candidate)} - gated:
        yield Finding(Code.NOT_GATED, f"the policy gates no metric of {', '.join(sorted(ungated))}")
    if method.is_paired or not sides.is_other_card:
        yield from other_place(baseline, candidate)
    if method is Method.SWITCHBACK:
        return  # Its runs are paired, and not its rounds.
    if method.is_paired and isinstance(baseline, Measurement):
        if sides.ended and not (baseline.faults or candidate.faults):
            yield from _unmatched(sides.before, sides.after)
            yield from _too_few_rounds(checks, metrics, sides)
        return
    if any(m.rounds and m.limit is None and not m.confidence for m in metrics):
        message = (
            "drift between runs is unknown: no change is small enough to pass, and a regression "
            f"assumes that runs differ by less than a factor of {GROSS_FACTOR:g} "
            "by themselves"
        )
        yield Finding(Code.DRIFT_UNKNOWN, message)
    if metrics and sides.is_other_card:
        spread = format_percent(sides.policy.card_spread)
        where = "another card in this place" if baseline.target == candidate.target else None
        message = (
            f"the baseline is from {where or baseline.target}; "
            f"{spread} of spread between cards is added"
        )
        yield Finding(Code.OTHER_CARD, message)
    yield from _overhead_tolerances(sides, checks)
    if any(metric.confidence and metric.change is not None for metric in metrics):
        yield from _assumed_boot(baseline, candidate)


def _overhead_tolerances(sides: Sides, checks: list[Check]) -> Iterator[Finding]:
    """Yields a note if the policy gave any overhead another tolerance than a duel would."""
    given: dict[bool, set[float]] = {False: set(), True: set()}  # The key tells a tail.
    for check in checks:
        if check.benchmark.is_overhead and not check.limit:
            name, rules_for = check.benchmark.name, sides.policy.rules_for
            tolerance = rules_for(name, stored_overhead=True).tolerance_of(check.metric)
            if tolerance != rules_for(name).tolerance_of(check.metric):
                given[check.is_tail].add(tolerance)
    sizes = [
        f"{' or '.join(map(format_percent, sorted(given[is_tail])))} in {statistic}"
        for is_tail, statistic in ((False, "a median or throughput"), (True, "a p99"))
        if given[is_tail]
    ]
    if sizes:
        message = (
            f"stored numbers decide, so the host's overheads are allowed {', and '.join(sizes)}"
        )
        yield Finding(Code.OVERHEAD_TOLERANCE, message)


def _assumed_boot(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    """Yields a note if the baseline is of one boot, which is not known to be the candidate's."""
    boots = set(baseline.boots if isinstance(baseline, Baseline) else [baseline.boot]) or {None}
    if baseline.fingerprint and len(boots) == 1 and (None in boots or candidate.boot not in boots):
        message = (
            f"the baseline {'is' if candidate.boot and None not in boots else 'may be'} from "
            f"another boot; a shift between boots of {format_percent(BOOT_SPREAD_OF_CARD)} is "
            f"assumed, and of {format_percent(BOOT_SPREAD_OF_OVERHEAD)} in the host's overheads"
        )
        yield Finding(Code.BOOT_ASSUMED, message)


def _unmatched(before: AllSeries, after: AllSeries) -> Iterator[Finding]:
    """Finds the blocks that only one side has. They are not judged, and could hide a regression."""
    # A driver may give its own times for only some blocks.
    for key in (key for key in after if key in before and key[1] == "latency"):
        old, new = before[key], after[key]
        if not (np.array_equal(old.rounds, new.rounds) and np.array_equal(old.blocks, new.blocks)):
            had, has = (
                f"{count(len(side.rounds), 'block')} in {count(len(side.round_starts), 'round')}"
                for side in (old, new)
            )
            message = f"{key[0]}: the baseline has {had}, and the candidate {has}"
            message += ", numbered differently" if had == has else ""
            yield Finding(Code.ROUNDS_UNMATCHED, message, Outcome.BROKEN, benchmark=key[0])


def _too_few_rounds(checks: list[Check], metrics: list[Metric], sides: Sides) -> Iterator[Finding]:
    undecided = (
        check
        for check, metric in zip(checks, metrics, strict=True)
        if metric.outcome is Outcome.INCONCLUSIVE
    )
    if any(not _is_timer_coarse(check, sides) for check in undecided):
        rounds = max(metric.rounds for metric in metrics)
        alpha = max(check.alpha for check in checks)
        if rounds < rounds_to_show(alpha) and not any(metric.measured_worse for metric in metrics):
            needed = rounds_to_advise(alpha)
            message = f"{count(rounds, 'round')} could never show a regression; it takes {needed}"
            yield Finding(Code.TOO_FEW_ROUNDS, message, Outcome.INCONCLUSIVE)
