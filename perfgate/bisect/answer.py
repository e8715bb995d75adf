"""Builds a bisect's answer from its trials, and puts the reason for it into words."""

from collections.abc import Sequence
from dataclasses import replace

from perfgate.bisect.bisection import Asked, Bisection, BisectOutcome, Mark, Point, Symptom, Trial
from perfgate.bisect.intermittent import processes_per_failure, reconciled
from perfgate.bisect.search import Conclusion, History, Move, majority
from perfgate.bisect.symptoms import metric_of, sought_in, steps_between
from perfgate.model.findings import Outcome
from perfgate.model.policy import Policy
from perfgate.model.units import count, some


def history_of(asked: Asked, trials: Sequence[Trial]) -> History:
    """Returns the trials of releases as the search sees them, with indices in place of names."""
    index = asked.stacks.index
    return [
        (Move(index(trial.stack), index(trial.base), trial.purpose == "confirm"), trial.mark)
        for trial in reconciled(trials)
        if trial.purpose != "mix"
    ]


def answer(
    asked: Asked, trials: Sequence[Trial], conclusion: Conclusion | None, policy: Policy
) -> Bisection:
    """Returns the bisection that these trials come to.

    Without a conclusion, the answer is `broken` and holds what is known so far.
    """
    points = _points(asked, reconciled(trials), _symptom_to_plot(trials))
    so_far = Bisection(
        outcome=BisectOutcome.BROKEN,
        reason="",
        asked=asked,
        false_alarm=policy.false_alarm,
        false_pass=policy.false_pass,
        points=tuple(points),
        trials=tuple(trials),
    )
    if conclusion is None:
        return so_far
    if conclusion.last_good is None or conclusion.first_bad is None:
        reason = _reason_for_ends(asked, points[-1], trials)
        return replace(so_far, outcome=conclusion.outcome, reason=reason)

    sought, *others = sought_in(trials)
    good, bad = asked.stacks[conclusion.last_good], asked.stacks[conclusion.first_bad]
    shown = _symptoms_of_pair(trials, good, bad) if conclusion.is_confirmed else {}
    if good == points[0].stack and points[0].mark is not Mark.GOOD:
        conclusion = replace(conclusion, outcome=BisectOutcome.RANGE)
    reason = _reason_for_pair(asked, conclusion, points, sought)
    if processes := processes_per_failure(trials):
        reason += f"; the fault shows in about one process of {processes}"
    if points[0].mark is not Mark.GOOD:
        reason += f"; {points[0].stack} showed the fault too, so check the node and the ends"
    return replace(
        so_far,
        outcome=conclusion.outcome,
        reason=reason,
        last_good=good,
        first_bad=bad,
        symptom=shown.get(sought.key, sought),
        with_it=tuple(shown[other.key] for other in others if other.key in shown),
        elsewhere=tuple(other for other in others if other.key not in shown),
        steps=tuple(steps_between(points, sought)),
    )


def _symptom_to_plot(trials: Sequence[Trial]) -> Symptom | None:
    """Returns the sought symptom, or else the first median that was measured."""
    if symptoms := sought_in(trials):
        return symptoms[0]
    medians = (metric for trial in trials for metric in trial.metrics if metric.kind.is_main)
    return next((Symptom(median.target, median.benchmark, median) for median in medians), None)


def _points(asked: Asked, trials: Sequence[Trial], plotted: Symptom | None) -> list[Point]:
    points = [_good_end(asked.stacks[0], trials)]
    for name in asked.stacks[1:]:
        if steps := [trial for trial in trials if (trial.stack, trial.purpose) == (name, "step")]:
            mark = majority([trial.mark for trial in steps]) or Mark.UNSURE
            last = next((trial for trial in reversed(steps) if trial.mark is mark), steps[-1])
            metric = metric_of(plotted, last.metrics) if plotted else None
            points.append(Point(name, mark, last.reason, metric))
    return points


def _good_end(name: str, trials: Sequence[Trial]) -> Point:
    """Returns what is known of the good end, which is good only as far as it was seen to work."""
    as_base = [trial for trial in trials if trial.base == name]
    fault = next((trial.base_fault for trial in as_base if trial.base_fault), "")
    if any(trial.in_base for trial in as_base):
        return Point(name, Mark.UNSURE, "it was taken for the good end, and showed the fault too")
    if any(t.mark in (Mark.GOOD, Mark.BAD) or (t.metrics and not fault) for t in as_base):
        return Point(name, Mark.GOOD, "the good end" + (fault and f", apart from {fault}"))
    if fault:
        return Point(name, Mark.SKIPPED, f"it was taken for the good end, and fails: {fault}")
    return Point(name, Mark.UNSURE, "it was taken for the good end, and was not measured")


def _symptoms_of_pair(trials: Sequence[Trial], good: str, bad: str) -> dict[object, Symptom]:
    return {
        symptom.key: symptom
        for trial in trials
        if (trial.base, trial.stack, trial.purpose) == (good, bad, "confirm")
        for symptom in trial.symptoms
    }


def _reason_for_ends(asked: Asked, bad_end: Point, trials: Sequence[Trial]) -> str:
    """Returns why there is nothing to search between the two ends."""
    good, bad = asked.stacks[0], asked.stacks[-1]
    if bad_end.mark is Mark.SKIPPED and (fault := trials[-1].base_fault):
        reason = f"{good} is no good end, since it fails itself: {fault}. Choose other ends"
        return reason if asked.fix else f"{reason}, or add --fix to find the release that mends it"
    if bad_end.mark is Mark.SKIPPED:
        reason = f"{bad} cannot be compared with {good}: {bad_end.reason}. Choose other ends"
        return reason if asked.fix else f"{reason}, or add --fix if {good} is the bad one"
    on = f" on {some(asked.globs)}" if asked.globs else ""
    if bad_end.mark is Mark.UNSURE:
        not_worse = f"{bad} is not shown to be worse than {good}{on}"
        return f"{not_worse}, but {bad_end.reason}. Raise --budget"
    of_bad_end = [trial for trial in trials if trial.stack == bad]
    better = [
        metric
        for trial in of_bad_end
        for metric in trial.metrics
        if metric.outcome is Outcome.IMPROVED
    ]
    if better:
        remedy = "Swap the ends, or " + ("leave out --fix" if asked.fix else "add --fix")
        return f"{bad} is no worse than {good}, and better on {better[0].benchmark}. {remedy}"
    within = f"{bad} is shown to be within tolerance of {good}{on}"
    if asked.gate_saw:
        rounds = count(sum(trial.clean_rounds for trial in of_bad_end), "round")
        unseen = f"the gate's {asked.gate_saw} did not come in {rounds}"
        return f"{within}, and {unseen}. If it is rarer, run this again; or check the node"
    return within if asked.sweep else f"{within}. For a fault that came and went, add --sweep"


def _reason_for_pair(
    asked: Asked, conclusion: Conclusion, points: Sequence[Point], sought: Symptom
) -> str:
    """Names the release, or else the range and why it is no narrower."""
    assert conclusion.last_good is not None
    assert conclusion.first_bad is not None
    good, *between, bad = asked.stacks[conclusion.last_good : conclusion.first_bad + 1]
    if conclusion.outcome is BisectOutcome.FOUND:
        if asked.fix:
            return f"it is fixed in {good}, after {bad}"
        return f"the first bad is {bad}, and the last good {good}"

    doubts = []
    for mark, why in ((Mark.SKIPPED, "could not be measured"), (Mark.UNSURE, "stayed undecided")):
        if names := [
            point.stack for point in points if point.stack in between and point.mark is mark
        ]:
            doubts.append(f"{some(names)} {why}")
    if not conclusion.is_confirmed:
        crept = ", so it may have crept in" if sought.metric else ""
        doubts.append(f"side by side the two are not shown to differ{crept}")
    if asked.fix:
        return "; ".join([f"it is fixed between {bad} and {good}", *doubts])
    return "; ".join([f"it came between {good} and {bad}", *doubts])
