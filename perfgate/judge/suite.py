"""Two whole runs: which device is held against which, and the one outcome of all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from perfgate.judge.device import Terms, judge_device
from perfgate.judge.diagnosis import diagnose
from perfgate.judge.error_rates import Split
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pairing import Comparison, Pairing, Reference
from perfgate.model.policy import Policy, Rules
from perfgate.model.run import Measurement
from perfgate.model.verdict import EXIT_CODES, Diagnosis, Metric, Verdict


class Baselines:
    def __init__(self, sides: Sequence[Reference]) -> None:
        self._sides = sides
        self._own = {side.target: side for side in sides}

    def best_for(self, candidate: Measurement) -> Reference | None:
        """The device's own, or else the best-known one of the SKU's other cards."""

        def fitness(baseline: Reference) -> tuple[bool, bool, int]:
            ours, theirs = baseline.fingerprint, candidate.fingerprint
            return (
                bool(ours and theirs and ours.model == theirs.model),
                baseline.target.node == candidate.target.node,
                len(baseline.runs) if isinstance(baseline, Baseline) else 1,
            )

        of_sku = (side for side in self._sides if side.target.sku == candidate.target.sku)
        return self._own.get(candidate.target) or max(of_sku, key=fitness, default=None)


def pair_up(baselines: Sequence[Reference], candidates: Sequence[Measurement]) -> list[Pairing]:
    if len(baselines) == len(candidates) == 1:
        return [Pairing(baselines[0], candidates[0])]
    known = Baselines(baselines)
    pairings = [Pairing(known.best_for(candidate), candidate) for candidate in candidates]
    # Other cards of a SKU need not be there, but a SKU must not vanish.
    measured = {candidate.target.sku for candidate in candidates}
    return pairings + [Pairing(side, None) for side in baselines if side.target.sku not in measured]


def judge_suite(pairings: Sequence[Pairing], terms: Terms, left_out: dict[str, str]) -> Comparison:
    policy = terms.policy
    devices = Counter((pairing.target.sku, pairing.target.node) for pairing in pairings)
    nodes = Counter(sku for sku, _ in devices)
    findings: list[Finding] = []
    metrics: list[Metric] = []
    diagnoses: list[Diagnosis] = []
    methods = set()
    for pairing in pairings:
        live = terms.paired and not isinstance(pairing.baseline, Baseline)
        sku, node = pairing.target.sku, pairing.target.node
        split = Split(len(nodes), nodes[sku], devices[sku, node])
        own = replace(terms, paired=live, sequential=live and terms.sequential, split=split)
        judged = judge_device(pairing, own)
        findings += judged.findings
        metrics += judged.metrics
        diagnoses += diagnose(pairing, judged.metrics)
        methods.add(live)
    if not metrics and not any(finding.outcome for finding in findings):
        findings.append(Finding(Code.NOTHING_RAN, "nothing was measured", Outcome.BROKEN))
    findings += _notes(left_out, policy, terms.today)

    findings.sort(key=lambda finding: finding.outcome.rank if finding.outcome else len(Outcome))
    metrics.sort(key=lambda metric: (metric.outcome.rank, -_severity(metric)))
    outcomes = [metric.outcome for metric in metrics] + [f.outcome for f in findings if f.outcome]
    outcome = min(outcomes, key=lambda one: one.rank)
    outcome = Outcome.PASS if outcome is Outcome.IMPROVED else outcome
    places = [(m.target, m.benchmark) for m in metrics] if diagnoses else []
    ranks = {place: rank for rank, place in enumerate(dict.fromkeys(places))}
    verdict = Verdict(
        outcome,
        tuple(findings),
        tuple(metrics),
        _exit_code(outcome, findings, metrics, policy),
        policy.false_alarm,
        policy.false_pass,
        "sequential" if terms.sequential else "paired",
        tuple(sorted(diagnoses, key=lambda one: ranks[one.target, one.benchmark])),
    )
    if False in methods:
        verdict = replace(verdict, method="mixed" if True in methods else "unpaired")
    return Comparison(verdict, tuple(pairings))


def _severity(metric: Metric) -> float:
    """A difference of one tolerance counts as a change of the usual one."""
    allowed = metric.tolerance or metric.limit or 1
    return metric.change or Rules().tolerance * (metric.difference or 0) / allowed


def _notes(left_out: dict[str, str], policy: Policy, today: date | None) -> list[Finding]:
    expired = [waiver for waiver in policy.waivers if today and waiver.expires < today]
    return [
        Finding(
            Code.WAIVER_EXPIRED,
            f"the waiver for {w.benchmark or w.capability} ended on {w.expires} ({w.reason})",
        )
        for w in expired
    ] + [
        Finding(Code.SKU_LEFT_OUT, f"SKU {sku} is left out: {why}", sku=sku)
        for sku, why in left_out.items()
    ]


def _exit_code(
    outcome: Outcome, findings: Sequence[Finding], metrics: Sequence[Metric], policy: Policy
) -> int:
    """`warn` forgives what was measured and stayed undecided, not a gate that could never fail."""
    if outcome is Outcome.INCONCLUSIVE and not any(finding.outcome for finding in findings):
        undecided = [metric for metric in metrics if metric.outcome is Outcome.INCONCLUSIVE]
        if all(m.rounds and policy.of(m.sku).on_inconclusive == "warn" for m in undecided):
            return 0
    return EXIT_CODES[outcome]
