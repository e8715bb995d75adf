"""This module states each metric's change once, and in one form.

The change is estimated round by round, so it is not quite the ratio of the two sides' levels.
Beside both levels it would read as a second figure, and so only the good side's level is shown.
"""

from collections.abc import Sequence
from dataclasses import replace

from perfgate.bisect.bisection import Bisection, Symptom
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric
from perfgate.report import wording
from perfgate.report.markdown import MOST_ROWS, table


def _is_ratio(metric: Metric) -> bool:
    return metric.change is not None and metric.limit is None


def title(metric: Metric) -> str:
    if not _is_ratio(metric):
        return wording.what_happened(metric)
    return f"{wording.full_name(metric)} is {wording.change(metric)}"


def as_of_pair(found: Bisection, pair: Sequence[str], worse: Sequence[Metric]) -> Bisection:
    """A bisect measures its last two stacks more than once. Here their own comparison counts."""
    shown = {Symptom(one.target, one.benchmark, one).key: one for one in worse}
    found = replace(found, with_it=tuple(one for one in found.with_it if one.key not in shown))
    metric = shown.get(found.symptom.key) if found.symptom else None
    if metric is None:
        return found
    steps = (
        replace(step, size=metric.interval[0]) if [step.before, step.after] == list(pair) else step
        for step in found.steps
    )
    points = (
        replace(one, metric=metric) if [found.points[0].stack, one.stack] == list(pair) else one
        for one in found.points
    )
    return replace(found, steps=tuple(steps), points=tuple(points))


def changes_table(metrics: Sequence[Metric]) -> str:
    rows = [
        (
            metric.benchmark[:200],
            wording.metric_name(metric),
            format_value(metric.baseline if metric.limit is None else metric.limit, metric.unit),
            wording.change(metric),
            wording.interval(metric),
            wording.note(metric),
        )
        for metric in metrics[:MOST_ROWS]
    ]
    made = table(("benchmark", "metric", "good level, or limit", "change", "interval", ""), rows)
    if len(metrics) > len(rows):
        made += f"\n\n{len(metrics) - len(rows)} more regressed."
    return made
