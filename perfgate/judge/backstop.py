"""Joins a duel against the kept driver with the stored numbers, which see what a duel cannot.

The two share the device's false alarms. A pass needs both, so `false_pass` is not divided.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from perfgate.judge.device import Judgement, Terms, judge_devices
from perfgate.judge.holdable import Holdable, holdable_tolerances
from perfgate.judge.methods.unpaired import is_one_sitting
from perfgate.judge.rule import weaker_part
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Method, Pair, is_same_card
from perfgate.model.run import Backstop, Measurement, Target

# Where the duel decides, the stored numbers fail a node beyond the tolerance that they can hold.
_WIDEST_TOLERANCE = 1.0
# Runs in a row show only minutes of drift. Over days, a shared host is seen to move by up to 14%.
_LEAST_OF_HOST = 0.2


def with_backstops(
    duels: Sequence[Judgement], pairs: Sequence[Pair], terms: Terms
) -> list[Judgement]:
    """Returns each pair's joint judgement, or just its own where no stored numbers stand behind."""
    backed = {
        number: (pair.backstop, pair.candidate)
        for number, pair in enumerate(pairs)
        if pair.backstop and pair.candidate
    }
    baselines = {backstop.baseline.target: backstop.baseline for backstop, _ in backed.values()}
    holdable: dict[Target, list[Holdable]] = defaultdict(list)
    for held in holdable_tolerances(list(baselines.values()), terms.policy):
        holdable[held.check.target].append(held)
    alone = [
        Pair(
            _with_held_tolerances(backstop, candidate, holdable[backstop.baseline.target]),
            backstop.runs or candidate,
            Method.UNPAIRED,
            pairs[number].split,
        )
        for number, (backstop, candidate) in backed.items()
    ]
    joint = list(duels)
    for number, stored in zip(backed, judge_devices(alone, terms), strict=True):
        joint[number] = _joined(duels[number], stored, *backed[number])
    return joint


def _deciding(backstop: Backstop) -> tuple[str, ...]:
    """Returns the benchmarks that must pass by the stored numbers, if the candidate ran alone."""
    return backstop.decides if backstop.runs else ()


def _joined(
    duel: Judgement, stored: Judgement, backstop: Backstop, candidate: Measurement
) -> Judgement:
    """Returns the joint judgement. A metric passes only under a tolerance that both parts hold."""
    findings, decides = list(duel.findings), _deciding(backstop)
    if backstop.decides and not decides and not duel.has_failed:
        message = "the duel alone is no pass, and the candidate did not run by itself"
        findings.append(
            Finding(Code.RESULT_MISSING, message, Outcome.BROKEN, **vars(candidate.target))
        )
    others = {(metric.benchmark, metric.metric): metric for metric in stored.metrics}
    metrics = []
    for metric in duel.metrics:
        if other := others.pop((metric.benchmark, metric.metric), None):
            written = backstop.baseline.benchmarks[metric.benchmark].tolerances
            widened = written.get(metric.metric, 0.0)
            metrics.append(weaker_part(metric, other, metric.benchmark in decides, widened))
        else:
            metrics.append(metric)
    metrics += others.values()

    said = {(f.code, f.benchmark, f.capability, f.outcome) for f in duel.findings}
    for finding in stored.findings:
        is_new = (finding.code, finding.benchmark, finding.capability, finding.outcome) not in said
        if is_new and (finding.outcome or decides):
            findings.append(finding)
    return Judgement(findings, metrics, duel.checks)


def _with_held_tolerances(
    backstop: Backstop, candidate: Measurement, holdable: Sequence[Holdable]
) -> Baseline:
    """Returns the baseline, with what its runs can hold for each benchmark that the duel decides.

    Where drift is unknown, only a gross change fails in any case.
    """
    baseline, loaded = backstop.baseline, candidate.fingerprint
    is_card = loaded and loaded.device.type == "gpu"
    on_card = {
        result.benchmark.name
        for result in candidate.results
        if is_card and result.benchmark.stays_on_device and not result.benchmark.is_overhead
    }
    least_of_host = _LEAST_OF_HOST if is_one_sitting(baseline) else 0.0
    # The runs say nothing of how another machine differs.
    least = 0.0 if is_same_card(baseline, candidate) else _WIDEST_TOLERANCE
    benchmarks, decides = dict(baseline.benchmarks), _deciding(backstop)
    for check, held, *_ in holdable:
        name = check.benchmark.name
        if held is not None and check.scale.is_relative and name not in decides:
            written = benchmarks[name].tolerances
            floors = least, 0 if name in on_card else least_of_host, written.get(check.metric, 0)
            tolerances = written | {check.metric: min(max(held, *floors), _WIDEST_TOLERANCE)}
            benchmarks[name] = replace(benchmarks[name], tolerances=tolerances)
    return replace(baseline, benchmarks=benchmarks)
