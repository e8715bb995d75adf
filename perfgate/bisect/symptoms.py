"""Says what a bisect looks for, and decides whether one comparison is good or bad."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from perfgate.bisect.bisection import Mark, Point, Step, Symptom, Trial
from perfgate.model.benchmark import is_below
from perfgate.model.errors import InputError, suggest
from perfgate.model.findings import Finding, Outcome, Trait
from perfgate.model.metrics import LEADING_METRICS, kind_of
from perfgate.model.pair import Comparison
from perfgate.model.policy import Override, Rules, SkuPolicy
from perfgate.model.run import Measurement, Target
from perfgate.model.units import count
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import words

_NO_BOUND: dict[str, Any] = {key: 1e15 for key in vars(Rules()) if key.endswith("tolerance")}
_PASS_ANYTHING = Rules(metrics=LEADING_METRICS, **_NO_BOUND)


def symptoms_of(verdict: Verdict) -> list[Symptom]:
    """All that is worse: faults, then each benchmark's clearest metric, then lost capabilities."""
    found = [
        Symptom(
            Target(finding.sku, finding.node, finding.device),
            finding.benchmark,
            code=finding.code,
            message=finding.message,
            capability=finding.capability,
        )
        for finding in verdict.findings
        if finding.outcome is Outcome.REGRESSION
    ]
    faults = [symptom for symptom in found if not symptom.is_capability]
    faults.sort(key=lambda symptom: not symptom.benchmark)
    capabilities = [symptom for symptom in found if symptom.is_capability]
    return faults + _slowdowns(verdict) + capabilities


def worst_pair(
    verdict: Verdict, candidate: str | None, is_wanted: Callable[[Symptom], bool]
) -> tuple[Verdict, list[str]]:
    """Narrows a gate's verdict to the candidate that is named, or else to the worst one.

    It also returns the other candidates of that SKU which have a wanted symptom.
    """
    stacks = list(dict.fromkeys(pair.stack for pair in verdict.pairs if pair.stack))
    if candidate and stacks and candidate not in stacks:
        problem = f"--candidate: that gate did not measure '{candidate}'"
        raise InputError(problem, suggest(candidate, stacks))
    if not (verdict.pairs and (candidate or verdict.has_several_candidates)):
        return verdict, []
    # A verdict lists its worst findings and metrics first.
    parts: list[Finding | Metric] = [
        f for f in verdict.findings if not f.code.has(Trait.CAPABILITY)
    ]
    parts += [*verdict.metrics, *verdict.findings]
    in_order = dict.fromkeys(
        (part.sku, part.stack) for part in parts if part.outcome is Outcome.REGRESSION
    )
    pairs = {
        (pair.sku, pair.stack): pair for pair in verdict.pairs if candidate in (None, pair.stack)
    }
    failed = [pairs[key] for key in in_order if key in pairs]
    failed = [pair for pair in failed if any(map(is_wanted, symptoms_of(verdict.of_pair(pair))))]
    if not failed:
        return verdict.of_pair(next(iter(pairs.values()))) if candidate else verdict, []
    worst, *others = failed
    return verdict.of_pair(worst), [str(pair.stack) for pair in others if pair.sku == worst.sku]


def _slowdowns(verdict: Verdict) -> list[Symptom]:
    """Returns a slowdown for each benchmark of a device.

    A median is the surest guide, and a tail the noisiest.
    """
    worse = [metric for metric in verdict.metrics if metric.measured_worse]
    clearest: dict[tuple[Target, str], Metric] = {}
    for metric in sorted(worse, key=lambda metric: metric.kind.is_tail):
        if (metric.target, metric.benchmark) not in clearest or metric.kind.is_main:
            clearest[metric.target, metric.benchmark] = metric
    return [Symptom(metric.target, metric.benchmark, metric) for metric in clearest.values()]


def _first_bad(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.mark is Mark.BAD), None)


def sought_in(trials: Sequence[Trial]) -> tuple[Symptom, ...]:
    """Returns the symptoms of the first bad comparison. The search follows the first of them."""
    trial = _first_bad(trials)
    return trial.symptoms if trial else ()


def devices_in(trials: Sequence[Trial]) -> int:
    """Returns how many devices the first bad comparison had.

    Their names may change with the driver.
    """
    trial = _first_bad(trials)
    if trial is None:
        return 1
    devices = {metric.device for metric in trial.metrics}
    devices |= {symptom.target.device for symptom in trial.symptoms}
    return max(len(devices - {None}), 1)


def _scaled_tolerance(metric: Metric) -> float:
    return metric.scale.of_change(metric.tolerance or Rules().tolerance)


def _step_tolerance(metric: Metric) -> float:
    """The tolerance of a step, which lies between the policy's and the change between the ends.

    Far from both it is decided quickly, yet it must be low enough to catch a part of the change.
    """
    tolerance, change = _scaled_tolerance(metric), metric.scaled_interval[0]
    wanted = min(max(change / 4, 3 * tolerance), 2 * change / 3)
    return metric.scale.to_change(max(wanted, tolerance))


def narrowed(policy: SkuPolicy, symptoms: Sequence[Symptom]) -> SkuPolicy:
    """Returns a policy that gates only the symptoms. For a fault, any speed passes."""
    overrides = []
    for symptom in reversed(symptoms):  # A later override wins.
        if metric := symptom.metric:
            rules = policy.rules_for(metric.benchmark)
            limits = tuple(limit for limit in rules.limits if f"{limit.on}_limit" == metric.metric)
            tolerances: dict[str, Any] = {}
            if metric.limit is None:
                tolerances[kind_of(metric.metric).rule] = _step_tolerance(metric)
            overrides.append(
                Override(metric.benchmark, metrics=(metric.metric,), limits=limits, **tolerances)
            )
    return replace(policy, rules=_PASS_ANYTHING, overrides=tuple(overrides))


def mark_of(comparison: Comparison, symptoms: Sequence[Symptom], devices: int) -> tuple[Mark, str]:
    """Marks a comparison that was asked for these symptoms on so many devices, and says why.

    It is bad if it shows the first symptom or, while none is known, any regression. It is good
    only if all that was asked for came back.
    """
    verdict, sought = comparison.verdict, next(iter(symptoms), None)
    shown = symptoms_of(verdict)
    if shown and (sought is None or sought.key in [symptom.key for symptom in shown]):
        return Mark.BAD, ""
    if obstacles := [finding for finding in verdict.findings if _is_obstacle(finding, symptoms)]:
        reason = f"{obstacles[0].code}: {obstacles[0].message}"
        # Once the base has been measured well, a fault of its own says nothing about this stack.
        if sought and base_fault(comparison):
            return Mark.UNSURE, reason
        return Mark.SKIPPED, reason

    metrics = list(verdict.metrics)
    if sought and sought.benchmark:
        metrics = [metric for metric in metrics if is_below(metric.benchmark, sought.benchmark)]
    if (returned := len({metric.device for metric in metrics})) < devices:
        what = sought.benchmark if sought and sought.benchmark else "a result"
        return Mark.SKIPPED, f"{what} came back from {returned} of {count(devices, 'device')}"
    if sought and sought.code:
        if len({metric.device for metric in metrics if metric.rounds}) < devices:
            return Mark.UNSURE, "the budget allowed no round"
        return Mark.GOOD, ""
    if sought:
        metrics = [metric for metric in metrics if metric_of(sought, [metric])]
    for metric in metrics:
        if metric.outcome not in (Outcome.PASS, Outcome.IMPROVED):
            why = words.note(metric) or "worse"
            return Mark.UNSURE, f"{metric.benchmark} {metric.metric}: {why}"
    return (Mark.GOOD, "") if metrics else (Mark.SKIPPED, "it did not give that metric")


def _is_obstacle(finding: Finding, symptoms: Sequence[Symptom]) -> bool:
    """Whether it kept something that the trial asked for from being measured."""
    if finding.outcome not in (Outcome.REGRESSION, Outcome.BROKEN):
        return False
    if finding.code.has(Trait.CAPABILITY):
        return False
    if not finding.benchmark or not symptoms or not symptoms[0].benchmark:
        return True
    # A program may give other numbers too, and a fault in one of those does no harm.
    asked = [symptom.benchmark for symptom in symptoms if symptom.benchmark]
    failed = finding.benchmark
    return any(is_below(name, failed) or is_below(failed, name) for name in asked)


def base_fault(comparison: Comparison) -> str:
    """Returns the base's own first fault in words, or nothing if it has none."""
    bases = (pair.baseline for pair in comparison.pairs)
    faults = (fault for base in bases if isinstance(base, Measurement) for fault in base.faults)
    return next((": ".join(filter(None, (f.code, f.benchmark, f.message))) for f in faults), "")


def metric_of(sought: Symptom, metrics: Sequence[Metric]) -> Metric | None:
    """Returns the one of these metrics that the symptom is about."""
    for metric in metrics:
        if Symptom(metric.target, metric.benchmark, metric).key == sought.key:
            return metric
    return None


def steps_between(points: Sequence[Point], sought: Symptom) -> Iterator[Step]:
    """Each change between neighbouring points. The first point is the good end."""
    if sought.metric and sought.metric.limit is None:
        yield from _steps_of_metric(points, sought.metric)
        return
    decided = [point for point in points if point.mark in (Mark.GOOD, Mark.BAD)]
    for before, after in pairwise(decided):
        if before.mark is not after.mark:
            yield Step(before.stack, after.stack, worse=after.mark is Mark.BAD, size=None)


def _steps_of_metric(points: Sequence[Point], metric: Metric) -> Iterator[Step]:
    levels = [(points[0].stack, (0.0, 0.0, 0.0))]
    levels += [(point.stack, point.metric.scaled_interval) for point in points[1:] if point.metric]
    for (before, (old, old_low, old_high)), (after, (new, new_low, new_high)) in pairwise(levels):
        # A large change itself moves with the machine's state, by more than its interval.
        least = max(_scaled_tolerance(metric), min(old, new) / 8)
        are_apart = new_low > old_high or new_high < old_low
        if abs(new - old) > least and are_apart:
            yield Step(before, after, worse=new > old, size=metric.scale.to_change(new - old))
