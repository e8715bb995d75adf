"""A bisect's answer, from its trials."""

from collections.abc import Sequence
from dataclasses import replace

from perfgate.bisect.bisection import Asked, Bisection, Found, Mark, Point, Symptom, Trial
from perfgate.bisect.intermittent import amended, one_in
from perfgate.bisect.search import Conclusion, History, Move, belief
from perfgate.bisect.symptoms import metric_of, sought_in, steps_between
from perfgate.model.findings import Outcome
from perfgate.model.policy import Policy
from perfgate.model.units import count, some


def history_of(asked: Asked, trials: Sequence[Trial]) -> History:
    index = asked.stacks.index
    return [
        (Move(index(trial.stack), index(trial.base), trial.purpose == "confirm"), trial.mark)
        for trial in amended(trials)
        if trial.purpose != "mix"
    ]


def _points(asked: Asked, trials: Sequence[Trial], sought: Symptom | None) -> list[Point]:
    points = [Point(asked.stacks[0], Mark.GOOD, "the good end")]
    for name in asked.stacks[1:]:
        if own := [trial for trial in trials if (trial.stack, trial.purpose) == (name, "step")]:
            mark = belief([trial.mark for trial in own]) or Mark.UNSURE
            last = next((trial for trial in reversed(own) if trial.mark is mark), own[-1])
            metric = metric_of(sought, last.metrics) if sought else None
            points.append(Point(name, mark, last.reason, metric))
    return points


def answer(
    asked: Asked, trials: Sequence[Trial], conclusion: Conclusion | None, policy: Policy
) -> Bisection:
    """Without a conclusion, what is known so far."""
    symptoms = sought_in(trials)
    medians = (m for trial in trials for m in trial.metrics if m.metric == "median")
    plotted = next(iter(symptoms), None) or next(
        (Symptom(m.target, m.benchmark, m) for m in medians), None
    )
    points = _points(asked, amended(trials), plotted)
    so_far = Bisection(
        *(Found.BROKEN, "", asked, policy.false_alarm, policy.false_pass),
        points=tuple(points),
        trials=tuple(trials),
    )
    if conclusion is None:
        return so_far
    if conclusion.last_good is None or conclusion.first_bad is None:
        return replace(
            so_far, outcome=conclusion.outcome, reason=_of_ends(asked, points[-1], trials)
        )
    good, bad = asked.stacks[conclusion.last_good], asked.stacks[conclusion.first_bad]
    wait = one_in(trials)
    rare = f"; the fault shows in about one process of {wait}" if wait else ""
    shown: dict[object, Symptom] = {}
    if conclusion.is_confirmed:
        shown = {
            symptom.key: symptom
            for trial in trials
            if (trial.base, trial.stack, trial.purpose) == (good, bad, "confirm")
            for symptom in trial.symptoms
        }
    return replace(
        so_far,
        outcome=conclusion.outcome,
        reason=_of_pair(asked, conclusion, points, symptoms[0]) + rare,
        last_good=good,
        first_bad=bad,
        symptom=shown.get(symptoms[0].key, symptoms[0]),
        with_it=tuple(shown[one.key] for one in symptoms[1:] if one.key in shown),
        elsewhere=tuple(one for one in symptoms[1:] if one.key not in shown),
        steps=tuple(steps_between(points, symptoms[0])),
    )


def _of_ends(asked: Asked, end: Point, trials: Sequence[Trial]) -> str:
    good, bad = asked.stacks[0], asked.stacks[-1]
    if end.mark is Mark.SKIPPED:
        turn = f", or add --fix if {good} is the bad one" * (not asked.fix)
        return f"{bad} cannot be compared with {good}: {end.reason}. Choose other ends{turn}"
    on = f" on {some(asked.globs)}" * bool(asked.globs)
    if end.mark is Mark.UNSURE:
        return f"{bad} is not shown to be worse than {good}{on}, but {end.reason}. Raise --budget"
    measured = (metric for trial in trials if trial.stack == bad for metric in trial.metrics)
    if better := next((m for m in measured if m.outcome is Outcome.IMPROVED), None):
        turn = "Swap the ends, or " + ("leave out --fix" if asked.fix else "add --fix")
        return f"{bad} is no worse than {good}, and better on {better.benchmark}. {turn}"
    within = f"{bad} is shown to be within tolerance of {good}{on}"
    if asked.gate_saw:
        rounds = count(sum(trial.clean_rounds for trial in trials if trial.stack == bad), "round")
        unseen = f"the gate's {asked.gate_saw} did not come in {rounds}"
        return f"{within}, and {unseen}. If it is rarer, run this again; or check the node"
    more = "" if asked.sweep else ". For a fault that came and went, add --sweep"
    return within + more


def _of_pair(asked: Asked, conclusion: Conclusion, points: Sequence[Point], sought: Symptom) -> str:
    assert conclusion.last_good is not None
    good, *between, bad = asked.stacks[conclusion.last_good : (conclusion.first_bad or 0) + 1]
    older, newer = (bad, good) if asked.fix else (good, bad)
    said = f"it is fixed in {good}, after {bad}"
    said = said if asked.fix else f"the first bad is {bad}, and the last good {good}"
    if conclusion.outcome is Found.FOUND:
        return said
    doubts = [
        f"{some(names)} {why}"
        for mark, why in (
            (Mark.SKIPPED, "could not be measured"),
            (Mark.UNSURE, "stayed undecided"),
        )
        if (names := [p.stack for p in points if p.stack in between and p.mark is mark])
    ]
    if not conclusion.is_confirmed:
        crept = ", so it may have crept in" * bool(sought.metric)
        doubts.append(f"side by side the two are not shown to differ{crept}")
    return (
        f"it {'is fixed' if asked.fix else 'came'} between {older} and {newer}; {'; '.join(doubts)}"
    )
