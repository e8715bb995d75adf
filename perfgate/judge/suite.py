"""The one verdict over all devices: the expected list, then each device, then the worst of all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Literal

from perfgate.judge.backstop import with_backstop
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.diagnosis import diagnose
from perfgate.judge.error_rates import Split
from perfgate.judge.expected import as_baseline, audit
from perfgate.judge.switchback import is_switchback
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pairing import Comparison, Pairing
from perfgate.model.policy import Policy, Rules
from perfgate.model.units import count
from perfgate.model.verdict import EXIT_CODES, Diagnosis, Metric, Verdict


def judge_suite(
    pairings: Sequence[Pairing],
    terms: Terms,
    left_out: dict[str, str],
    known: Sequence[Finding] = (),
) -> Comparison:
    """`known` are findings of the caller's own, which count like any other."""
    policy = terms.policy
    devices = Counter((pairing.target.sku, pairing.target.node) for pairing in pairings)
    nodes = Counter(sku for sku, _ in devices)
    findings = list(known)
    metrics: list[Metric] = []
    diagnoses: list[Diagnosis] = []
    for pairing in pairings:
        paired, sku, node = _is_paired(pairing, terms), pairing.target.sku, pairing.target.node
        split = Split(len(nodes), nodes[sku], devices[sku, node])
        if pairing.baseline and pairing.baseline.stack and pairing.baseline.stack.kept:
            split = split.with_backstop()
        own = replace(terms, paired=paired, sequential=paired and terms.sequential, split=split)
        judged = judge_device(pairing, own)
        if pairing.backstop and pairing.candidate:
            judged = with_backstop(judged, pairing.candidate, pairing.backstop, own)
        findings += judged.findings
        metrics += judged.metrics
        diagnoses += diagnose(pairing, judged.metrics)
    findings += audit(
        [as_baseline(side, pairing.target) for pairing in pairings for side in pairing.references],
        [pairing.candidate for pairing in pairings if pairing.candidate],
    )
    findings += _widened(metrics, policy)
    if not metrics and not any(finding.outcome for finding in findings):
        findings.append(Finding(Code.NOTHING_RAN, "nothing was measured", Outcome.BROKEN))
    findings += _notes(left_out, policy, terms.today)

    findings.sort(key=lambda finding: finding.outcome.rank if finding.outcome else len(Outcome))
    metrics.sort(key=lambda metric: (metric.outcome.rank, -_severity(metric)))
    places = dict.fromkeys((m.target, m.benchmark) for m in metrics) if diagnoses else {}
    ranks = {place: rank for rank, place in enumerate(places)}
    diagnoses.sort(key=lambda diagnosis: ranks[diagnosis.target, diagnosis.benchmark])
    outcome = _worst(findings, metrics)
    verdict = Verdict(
        outcome,
        tuple(findings),
        tuple(metrics),
        _exit_code(outcome, findings, metrics, policy),
        policy.false_alarm,
        policy.false_pass,
        _method(pairings, terms),
        tuple(diagnoses),
    )
    return Comparison(verdict, tuple(pairings))


def _is_paired(pairing: Pairing, terms: Terms) -> bool:
    return terms.paired and not isinstance(pairing.baseline, Baseline)


def _method(
    pairings: Sequence[Pairing], terms: Terms
) -> Literal["sequential", "paired", "unpaired", "mixed", "switchback"]:
    if terms.paired and any(is_switchback(one.baseline, one.candidate) for one in pairings):
        return "switchback"
    paired = [_is_paired(pairing, terms) for pairing in pairings]
    if all(paired):
        return "sequential" if terms.sequential else "paired"
    return "mixed" if any(paired) else "unpaired"


def _worst(findings: Sequence[Finding], metrics: Sequence[Metric]) -> Outcome:
    outcomes = [metric.outcome for metric in metrics] + [f.outcome for f in findings if f.outcome]
    worst = min(outcomes, key=lambda outcome: outcome.rank)
    return Outcome.PASS if worst is Outcome.IMPROVED else worst


def _severity(metric: Metric) -> float:
    """A difference of one tolerance counts as a change of the usual one."""
    allowed = metric.tolerance or metric.limit or 1
    return metric.change or Rules().tolerance * (metric.difference or 0) / allowed


def _widened(metrics: Sequence[Metric], policy: Policy) -> list[Finding]:
    """A note on the metrics that passed under a wider tolerance than the policy's."""
    widened = [
        metric
        for metric in metrics
        if metric.outcome in (Outcome.PASS, Outcome.IMPROVED)
        and metric.tolerance
        and metric.tolerance
        > policy.of(metric.sku).rules_for(metric.benchmark).tolerance_of(metric.metric)
    ]
    if not widened:
        return []
    message = f"{count(len(widened), 'metric')} passed under widened tolerances"
    if medians := [metric.tolerance or 0 for metric in widened if metric.metric == "median"]:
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
    """`warn` forgives a metric that was measured at a known error rate and may well be fine.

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
