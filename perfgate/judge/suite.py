"""The one verdict over all devices: the expected list, then each device, then the worst of all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import Literal, TypeVar

from perfgate.judge.backstop import with_backstops
from perfgate.judge.bits import pairs_with_card_faults
from perfgate.judge.device import Judgement, Terms, judge_devices
from perfgate.judge.diagnosis import diagnose
from perfgate.judge.error_rates import with_splits
from perfgate.judge.expected import as_baseline, audit
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Comparison, Method, Pair, Reference
from perfgate.model.plan import STORED
from perfgate.model.policy import Policy, Rules
from perfgate.model.run import Measurement
from perfgate.model.units import count, some
from perfgate.model.verdict import EXIT_CODES, Diagnosis, Metric, PairOutcome, Verdict
from perfgate.model.workloads import WorkTrait

Part = TypeVar("Part", Finding, Metric, Diagnosis)
_LEAVING_OUT = (Code.NEW_BENCHMARK, Code.OTHER_ROUTE, Code.WAIVED, Code.FAULT_MENDED)


def judge_suite(
    pairs: Sequence[Pair],
    terms: Terms,
    left_out: dict[str, str],
    known: Sequence[Finding] = (),
) -> Comparison:
    """Judges all pairs, and returns the comparison.

    `known` are findings of the caller's own, which count like any other.
    """
    policy, pairs = terms.policy, with_splits(pairs_with_card_faults(_named(pairs)))
    findings = list(known)
    metrics: list[Metric] = []
    diagnoses: list[Diagnosis] = []
    by_pair: dict[tuple[str | None, str | None], list[Pair]] = defaultdict(list)
    judgements = with_backstops(judge_devices(pairs, terms), pairs, terms)
    checked = (check.benchmark for judgement in judgements for check in judgement.checks)
    overheads = {benchmark.name: benchmark for benchmark in checked if benchmark.is_overhead}
    for pair, judged in zip(pairs, judgements, strict=True):
        findings += _of_stack([*judged.findings, *_unjudged(pair, judged)], pair.stack)
        metrics += _of_stack(judged.metrics, pair.stack)
        diagnoses += _of_stack(diagnose(pair, judged.metrics), pair.stack)
        by_pair[pair.target.sku, pair.stack].append(pair)
    for (_, stack), of_pair in by_pair.items():
        findings += _of_stack([*_shortfalls(of_pair), *_unlike_images(of_pair)], stack)
    if all(pair.split.candidates == 1 for pair in pairs):
        findings += _widened(metrics, policy, overheads)
    else:
        for sku, stack in by_pair:
            findings += _of_pair_alone(sku, stack, findings, metrics, policy, overheads)
    if not metrics and not any(finding.outcome for finding in findings):
        causes = [f", as SKU {sku} is left out: {why}" for sku, why in left_out.items()]
        message = "".join(["nothing was measured", *causes[:1]])
        findings.append(Finding(Code.NOTHING_RAN, message, Outcome.BROKEN))
    findings += _notes(left_out, policy, terms.today)
    if len(stacks := {pair.stack for pair in pairs}) == 1:
        (only,) = stacks
        findings = [
            finding if finding.sku else replace(finding, stack=only) for finding in findings
        ]

    findings.sort(key=lambda finding: finding.outcome.rank if finding.outcome else len(Outcome))
    metrics.sort(key=lambda metric: (metric.outcome.rank, -_severity(metric)))
    in_order = dict.fromkeys((m.target, m.stack, m.benchmark) for m in metrics if diagnoses)
    ranks = {place: rank for rank, place in enumerate(in_order)}
    diagnoses.sort(key=lambda one: ranks[one.target, one.stack, one.benchmark])
    outcome = _worst(findings, metrics)
    verdict = Verdict(
        outcome,
        tuple(findings),
        tuple(metrics),
        _exit_code(outcome, findings, metrics, policy),
        policy.false_alarm,
        policy.false_pass,
        _method(pairs),
        tuple(diagnoses),
        tuple(_outcome_of(of_pair, findings, metrics, policy) for of_pair in by_pair.values()),
    )
    return Comparison(verdict, tuple(pairs))


def _named(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the pairs with their candidates' names.

    A pair without a candidate's name, such as a lost device's, takes its SKU's only one.
    """
    names: dict[str | None, set[str]] = defaultdict(set)
    for pair in pairs:
        if pair.stack:
            names[pair.target.sku].add(pair.stack)
    only = {sku: stacks.pop() for sku, stacks in names.items() if len(stacks) == 1}
    return [replace(pair, stack=pair.stack or only.get(pair.target.sku)) for pair in pairs]


def _of_stack(parts: Iterable[Part], stack: str | None) -> list[Part]:
    return [replace(part, stack=stack) for part in parts] if stack else list(parts)


def _unjudged(pair: Pair, judged: Judgement) -> list[Finding]:
    """Returns a finding if all of a device's results were left out. No other can pass for it."""
    is_left_out = any(finding.code in _LEAVING_OUT for finding in judged.findings)
    if judged.metrics or not is_left_out or any(finding.outcome for finding in judged.findings):
        return []
    message = "none of its benchmarks could be compared with the baseline's"
    return [Finding(Code.NOTHING_RAN, message, Outcome.BROKEN, **vars(pair.target))]


def _shortfalls(pairs: Sequence[Pair]) -> list[Finding]:
    """Returns all that one candidate lacks of what its baseline had."""
    return audit(
        [as_baseline(side, pair.target) for pair in pairs for side in pair.references],
        [pair.candidate for pair in pairs if pair.candidate],
    )


def _unlike_images(pairs: Sequence[Pair]) -> Iterator[Finding]:
    """Finds a side whose tag or file is not the same image on all nodes.

    Each runtime has its own kind of digest. A name that holds a digest cannot move.
    """
    for sides in ([pair.baseline for pair in pairs], [pair.candidate for pair in pairs]):
        found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for side in sides:
            if isinstance(side, Measurement) and side.image and "@sha256:" not in side.image.name:
                nodes = found[side.image.name, side.image.runtime]
                nodes.setdefault(side.image.digest, str(side.target.node))
        for (name, _), nodes in found.items():
            if len(nodes) > 1:
                places = some([f"{digest[:12]} on {node}" for digest, node in nodes.items()])
                message = f"{name} is not the same image on all nodes: {places}"
                yield Finding(Code.IMAGES_DIFFER, message, Outcome.BROKEN, sku=pairs[0].target.sku)


def _of_pair_alone(
    sku: str | None,
    stack: str | None,
    findings: Sequence[Finding],
    metrics: Sequence[Metric],
    policy: Policy,
    overheads: Mapping[str, Benchmark],
) -> list[Finding]:
    """Returns the findings that would be about the whole verdict if this pair were the only one."""
    of_pair = [metric for metric in metrics if (metric.sku, metric.stack) == (sku, stack)]
    found = _widened(of_pair, policy, overheads)
    if not of_pair and not any(f.outcome for f in findings if (f.sku, f.stack) == (sku, stack)):
        found.append(Finding(Code.NOTHING_RAN, "nothing was measured", Outcome.BROKEN))
    return [replace(finding, sku=sku, stack=stack) for finding in found]


def _name_of(baseline: Reference) -> str | None:
    if isinstance(baseline, Baseline):
        return STORED
    return baseline.stack.label if baseline.stack else None


def _outcome_of(
    pairs: Sequence[Pair],
    findings: Sequence[Finding],
    metrics: Sequence[Metric],
    policy: Policy,
) -> PairOutcome:
    """Returns what one candidate of a SKU comes to. If nothing of it was measured, it is broken."""
    names = (_name_of(side) for pair in pairs for side in pair.references)
    first, baseline = pairs[0], next(filter(None, names), None)
    broken = PairOutcome(
        first.target.sku, first.stack, baseline, Outcome.BROKEN, EXIT_CODES[Outcome.BROKEN]
    )
    findings, metrics = (
        list(filter(broken.includes, findings)),
        list(filter(broken.includes, metrics)),
    )
    if not metrics and not any(finding.outcome for finding in findings):
        return broken
    outcome = _worst(findings, metrics)
    return replace(
        broken, outcome=outcome, exit_code=_exit_code(outcome, findings, metrics, policy)
    )


def _method(
    pairs: Sequence[Pair],
) -> Literal["sequential", "paired", "unpaired", "mixed", "switchback"]:
    """Returns the name of the method that all pairs have, or else "mixed"."""
    methods = {pair.method for pair in pairs} or {Method.SEQUENTIAL}
    return methods.pop().value if len(methods) == 1 else "mixed"


def _worst(findings: Sequence[Finding], metrics: Sequence[Metric]) -> Outcome:
    outcomes = [metric.outcome for metric in metrics] + [f.outcome for f in findings if f.outcome]
    worst = min(outcomes, key=lambda outcome: outcome.rank)
    return Outcome.PASS if worst is Outcome.IMPROVED else worst


def _severity(metric: Metric) -> float:
    """Returns the size of a metric's change, for sorting.

    A difference of one tolerance counts as a change of the usual one.
    """
    allowed = metric.tolerance or metric.limit or 1
    return metric.change or Rules().tolerance * (metric.difference or 0) / allowed


def _widened(
    metrics: Sequence[Metric], policy: Policy, overheads: Mapping[str, Benchmark]
) -> list[Finding]:
    """Returns a note on the metrics that passed under a wider tolerance than the policy's."""

    @cache
    def widest(sku: str | None, benchmark: str, metric: str) -> float:
        coarse = benchmark in overheads and overheads[benchmark].has(WorkTrait.COARSE)
        rules_for = partial(policy.of(sku).rules_for, benchmark, coarse=coarse)
        return max(
            rules_for(stored_overhead=stored).tolerance_of(metric)
            for stored in {False, benchmark in overheads}
        )

    widened = [
        metric
        for metric in metrics
        if metric.outcome in (Outcome.PASS, Outcome.IMPROVED)
        and not metric.kind.stays_equal  # Its tolerance is in its own unit.
        and metric.tolerance
        and metric.tolerance > widest(metric.sku, metric.benchmark, metric.metric)
    ]
    if not widened:
        return []
    message = f"{count(len(widened), 'metric')} passed under widened tolerances"
    if medians := [metric.tolerance or 0 for metric in widened if metric.kind.is_main]:
        message += f", of up to {max(medians):.0%} for a median"
    return [Finding(Code.TOLERANCE_WIDENED, message)]


def _notes(left_out: dict[str, str], policy: Policy, today: date | None) -> list[Finding]:
    notes = []
    for waiver in policy.waivers:
        if today and waiver.expires < today:
            subject = waiver.benchmark or waiver.capability
            message = f"the waiver for {subject} ended on {waiver.expires} ({waiver.reason})"
            notes.append(Finding(Code.WAIVER_EXPIRED, message))
    for sku, why in left_out.items():
        notes.append(Finding(Code.SKU_LEFT_OUT, f"SKU {sku} is left out: {why}", sku=sku))
    return notes


def _exit_code(
    outcome: Outcome, findings: Sequence[Finding], metrics: Sequence[Metric], policy: Policy
) -> int:
    if outcome is Outcome.INCONCLUSIVE and not any(finding.outcome for finding in findings):
        undecided = [metric for metric in metrics if metric.outcome is Outcome.INCONCLUSIVE]
        if all(_is_forgiven(metric, policy) for metric in undecided):
            return 0
    return EXIT_CODES[outcome]


def _is_forgiven(metric: Metric, policy: Policy) -> bool:
    """Returns whether the policy forgives an inconclusive metric.

    `warn` forgives a metric that was measured at a known error rate and may well be fine.

    That is not so where even the best end of its interval is beyond what is allowed. An open
    interval could never have failed, so there the estimate itself must be within the tolerance.
    """
    if policy.of(metric.sku).on_inconclusive != "warn" or metric.confidence is None:
        return False
    change, low, _ = metric.interval
    allowed = metric.tolerance or 0.0  # A limit allows nothing beyond itself.
    if low is None:
        return change is not None and change <= allowed
    return low <= allowed or metric.waiver is not None
