"""What a bisect looks for, and what one comparison says of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from perfgate.bisect.bisection import Mark, Point, Step, Symptom, Trial
from perfgate.model.benchmark import is_below
from perfgate.model.findings import Outcome, Trait
from perfgate.model.metrics import LEADING_METRICS, kind_of
from perfgate.model.pairing import Comparison
from perfgate.model.policy import Override, Rules, SkuPolicy
from perfgate.model.run import Measurement, Target
from perfgate.model.verdict import Metric, Verdict

_ANYTHING = Rules(
    **{key: 1e15 for key in vars(Rules()) if key.endswith("tolerance")},  # type: ignore[arg-type]
    metrics=LEADING_METRICS,
)


def symptoms_of(verdict: Verdict) -> list[Symptom]:
    """Faults, then each benchmark's clearest metric, then lost capabilities."""
    faults = [
        Symptom(
            Target(f.sku, f.node, f.device),
            f.benchmark,
            code=f.code,
            message=f.message,
            capability=f.capability,
        )
        for f in verdict.findings
        if f.outcome is Outcome.REGRESSION
    ]
    worse: dict[tuple[Target, str], Metric] = {}
    measured = [m for m in verdict.metrics if m.measured_worse]
    # A tail is the noisiest guide, and a median the surest.
    for metric in sorted(measured, key=lambda m: m.metric.startswith("p99")):
        if (metric.target, metric.benchmark) not in worse or metric.metric == "median":
            worse[metric.target, metric.benchmark] = metric
    return [
        *sorted((s for s in faults if not s.is_capability), key=lambda s: not s.benchmark),
        *(Symptom(target, name, metric) for (target, name), metric in worse.items()),
        *(symptom for symptom in faults if symptom.is_capability),
    ]


def sought_in(trials: Sequence[Trial]) -> tuple[Symptom, ...]:
    """Those of the first bad comparison. The search follows the first of them."""
    return next((trial.symptoms for trial in trials if trial.mark is Mark.BAD), ())


def _tolerance(metric: Metric) -> float:
    return metric.scale.of_change(metric.tolerance or Rules().tolerance)


def _bar(metric: Metric) -> float:
    """A step's tolerance, scaled: between no change and the ends', yet low enough for a part."""
    own, whole = _tolerance(metric), metric.scaled_interval[0]
    return max(own, min(2 * whole / 3, max(whole / 4, 3 * own)))


def narrowed(policy: SkuPolicy, symptoms: Sequence[Symptom]) -> SkuPolicy:
    """Gates only the symptoms. For a fault, anything passes once it has had rounds to show in."""
    overrides = []
    for symptom in reversed(symptoms):
        if metric := symptom.metric:
            rules = policy.rules_for(metric.benchmark)
            limits = tuple(one for one in rules.limits if f"{one.on}_limit" == metric.metric)
            own = Override(metric.benchmark, metrics=(metric.metric,), limits=limits)
            if metric.limit is None:
                rule = kind_of(metric.metric).rule
                own = replace(own, **{rule: metric.scale.to_change(_bar(metric))})  # type: ignore[arg-type]
            overrides.append(own)
    return replace(policy, rules=_ANYTHING, overrides=tuple(overrides))


def mark_of(comparison: Comparison, sought: Symptom | None) -> tuple[Mark, str]:
    """Until a symptom is known, any regression is bad."""
    verdict = comparison.verdict
    shown = symptoms_of(verdict)
    if shown and (sought is None or sought.key in [one.key for one in shown]):
        return Mark.BAD, ""
    benchmark = sought and sought.benchmark
    obstacles = [
        finding
        for finding in verdict.findings
        if finding.outcome in (Outcome.REGRESSION, Outcome.BROKEN)
        and not finding.code.has(Trait.CAPABILITY)
        and (not benchmark or not finding.benchmark or is_below(benchmark, finding.benchmark))
    ]
    if obstacles:
        # Once the base has been measured, a fault of its own says nothing about this stack.
        sides = [pairing.baseline for pairing in comparison.pairings]
        of_base = sought and any(isinstance(side, Measurement) and side.faults for side in sides)
        said = f"{obstacles[0].code}: {obstacles[0].message}"
        return Mark.UNSURE if of_base else Mark.SKIPPED, said
    if sought and sought.code:
        ran = any(metric.rounds for metric in verdict.metrics)
        return (Mark.GOOD, "") if ran else (Mark.UNSURE, "the budget allowed no round")
    own = [m for m in verdict.metrics if sought is None or metric_of(sought, [m])]
    undecided = [metric for metric in own if metric.outcome is Outcome.INCONCLUSIVE]
    if undecided:
        first = undecided[0]
        return Mark.UNSURE, f"{first.benchmark} {first.metric}: {first.note}"
    return (Mark.GOOD, "") if own else (Mark.SKIPPED, "it did not give that metric")


def metric_of(sought: Symptom, metrics: Sequence[Metric]) -> Metric | None:
    keyed = (m for m in metrics if Symptom(m.target, m.benchmark, m).key == sought.key)
    return next(keyed, None)


def steps_between(points: Sequence[Point], sought: Symptom) -> Iterator[Step]:
    """The first point is the good end, against which the others were measured."""
    if not sought.metric or sought.metric.limit is not None:
        decided = [point for point in points if point.mark in (Mark.GOOD, Mark.BAD)]
        for before, after in pairwise(decided):
            if before.mark is not after.mark:
                yield Step(before.stack, after.stack, after.mark is Mark.BAD, None)
        return
    levels = [(points[0].stack, (0.0, 0.0, 0.0))]
    levels += [(point.stack, point.metric.scaled_interval) for point in points[1:] if point.metric]
    for (first, old), (second, new) in pairwise(levels):
        size = new[0] - old[0]
        # A large change itself moves with the machine's state, by more than its interval.
        least = max(_tolerance(sought.metric), min(old[0], new[0]) / 8)
        if abs(size) > least and (new[1] > old[2] or new[2] < old[1]):
            yield Step(first, second, size > 0, sought.metric.scale.to_change(size))
