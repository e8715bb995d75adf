"""Joins a duel against the kept driver with the stored numbers, which see what a duel cannot.

The two share the device's false alarms. A pass needs both, so `false_pass` is not divided.
"""

from dataclasses import replace

from perfgate.judge.device import Judgement, Terms, judge_device
from perfgate.judge.holdable import holdable_tolerances
from perfgate.judge.methods.unpaired import is_one_sitting
from perfgate.judge.rule import weaker_part
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Method, Pair, is_same_card
from perfgate.model.policy import Policy
from perfgate.model.run import Backstop, Measurement

# Where the duel decides, the stored numbers fail a node beyond the tolerance that they can hold.
_WIDEST_TOLERANCE = 1.0
# Runs in a row show only minutes of drift. Over days, a shared host is seen to move by up to 14%.
_LEAST_IN_ONE_SITTING = 0.2


def with_backstop(duel: Judgement, pair: Pair, terms: Terms) -> Judgement:
    """Returns the joint judgement. A metric passes only under a tolerance that both parts hold."""
    candidate, backstop = pair.candidate, pair.backstop
    if not candidate or not backstop:
        return duel
    findings = list(duel.findings)
    if backstop.decides and backstop.runs is None:
        backstop = replace(backstop, decides=())
        if not duel.has_failed:
            message = "the duel alone is no pass, and the candidate did not run by itself"
            findings.append(
                Finding(Code.RESULT_MISSING, message, Outcome.BROKEN, **vars(candidate.target))
            )
    baseline = _with_held_tolerances(backstop, candidate, terms.policy)
    alone = Pair(baseline, backstop.runs or candidate, Method.UNPAIRED, pair.split)
    stored = judge_device(alone, terms)
    others = {(metric.benchmark, metric.metric): metric for metric in stored.metrics}
    metrics = []
    for metric in duel.metrics:
        other = others.pop((metric.benchmark, metric.metric), None)
        decides = metric.benchmark in backstop.decides
        metrics.append(weaker_part(metric, other, decides) if other else metric)
    metrics += others.values()

    said = {(f.code, f.benchmark, f.capability, f.outcome) for f in duel.findings}
    for finding in stored.findings:
        is_new = (finding.code, finding.benchmark, finding.capability, finding.outcome) not in said
        if is_new and (finding.outcome or backstop.decides):
            findings.append(finding)
    return Judgement(findings, metrics, duel.checks)


def _with_held_tolerances(backstop: Backstop, candidate: Measurement, policy: Policy) -> Baseline:
    """Returns the baseline, with what its runs can hold for each benchmark that the duel decides.

    Where drift is unknown, only a gross change fails in any case.
    """
    baseline = backstop.baseline
    least = _LEAST_IN_ONE_SITTING if is_one_sitting(baseline) else 0.0
    if not is_same_card(baseline, candidate):
        least = _WIDEST_TOLERANCE  # The runs say nothing of how another machine differs.
    benchmarks = dict(baseline.benchmarks)
    for check, held in holdable_tolerances(baseline, policy):
        name = check.benchmark.name
        if held is not None and check.scale.is_relative and name not in backstop.decides:
            written = benchmarks[name].tolerances
            tolerance = min(max(held, least, written.get(check.metric, 0)), _WIDEST_TOLERANCE)
            tolerances = written | {check.metric: tolerance}
            benchmarks[name] = replace(benchmarks[name], tolerances=tolerances)
    return replace(baseline, benchmarks=benchmarks)
