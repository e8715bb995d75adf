"""Puts a bisect into words for a terminal, and into JSON for programs."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from textwrap import shorten
from typing import TypeVar

from rich.console import RenderableType

from perfgate.bisect.bisection import (
    Bisection,
    BisectOutcome,
    Component,
    Mark,
    Step,
    Symptom,
    Trial,
)
from perfgate.model.units import format_percent
from perfgate.report import wording
from perfgate.report.json import dump
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import plain, table

T = TypeVar("T")

_STYLES = {
    BisectOutcome.FOUND: "bold green",
    BisectOutcome.RANGE: "bold yellow",
    BisectOutcome.BROKEN: "bold magenta",
}
_MARKS = {Mark.GOOD: "green", Mark.BAD: "bold red", Mark.UNSURE: "yellow", Mark.SKIPPED: "dim"}


def symptom_text(symptom: Symptom) -> str:
    return wording.what_happened(symptom.metric) if symptom.metric else symptom.message


def trial_line(trial: Trial, sought: Symptom | None) -> str:
    """One trial in one line, with the size of the sought symptom or the reason for its mark."""
    against = f" against {trial.base}" if trial.purpose == "confirm" else ""
    line = f"{trial.stack}{against}: {trial.mark}"
    detail = _detail(trial, sought)
    return f"{line} ({shorten(detail, 200)})" if detail else line


def _detail(trial: Trial, sought: Symptom | None) -> str:
    if sought and sought.metric:
        for metric in trial.metrics:
            if (metric.benchmark, metric.metric) == (sought.metric.benchmark, sought.metric.metric):
                return f"{metric.benchmark} {wording.change(metric)}"
    if trial.mark is Mark.BAD and trial.symptoms:
        return str(trial.symptoms[0].code)
    if trial.purpose == "mix":  # A mix's name is long, and the line has just given it.
        return trial.reason.replace(trial.stack, "this mix")
    return trial.reason


def in_time_order(found: Bisection, items: Sequence[T]) -> list[T]:
    """Puts the oldest first. A search for a fix keeps its releases in the opposite order."""
    return list(reversed(items) if found.asked.fix else items)


def _step_text(found: Bisection, step: Step) -> str:
    metric = found.symptom.metric if found.symptom else None
    older, newer = in_time_order(found, [step.before, step.after])
    is_worse = not step.worse if found.asked.fix else step.worse
    if metric is None or step.size is None:
        return f"from {older} to {newer}: {'worse' if is_worse else 'better'}"
    size = step.size
    if found.asked.fix:
        size = metric.scale.to_change(-metric.scale.of_change(size))
    return f"from {older} to {newer}: {wording.direction(metric).change(size)}"


def _component_text(component: Component) -> str:
    text = " and ".join(component.carries)
    if component.to_load:
        text += f", which loads only with {' and '.join(component.to_load)}"
    if not component.is_smallest:
        text += "; smaller mixes did not load or were not decided"
    return text


def findings_of(found: Bisection) -> Iterator[tuple[str, str]]:
    """All that the bisect learned besides the release, as pairs of a label and a text."""
    if found.symptom:
        yield "symptom", symptom_text(found.symptom)
    if found.component:
        yield "component", _component_text(found.component)
        if found.component.others:
            yield "not needed", ", ".join(found.component.others)
    for symptom in found.with_it:
        yield "with it", symptom_text(symptom)
    for symptom in found.elsewhere:
        again = f"; bisect it with -k {symptom.benchmark}" if symptom.benchmark else ""
        yield "elsewhere", symptom_text(symptom) + again
    if len(found.steps) > 1:
        for step in in_time_order(found, found.steps):
            yield "step", _step_text(found, step)


def error_rates(found: Bisection) -> str:
    return (
        f"each comparison has at most {format_percent(found.false_alarm)} false alarms and "
        f"{format_percent(found.false_pass)} false passes, and an answer takes two that agree"
    )


def render_bisect(found: Bisection) -> Iterator[RenderableType]:
    rows = [
        (
            point.stack,
            plain(point.mark, _MARKS[point.mark]),
            wording.change(point.metric) if point.metric else "",
            wording.interval(point.metric) if point.metric else "",
            shorten(point.reason, 100),
        )
        for point in in_time_order(found, found.points)
    ]
    yield table(("stack", "", "change", "interval", ""), rows, ("change", "interval"))
    yield plain("")
    for label, text in findings_of(found):
        yield plain(f"{label}: ", "bold") + plain(text)


def closing_line(found: Bisection) -> RenderableType:
    label = plain(found.outcome.upper(), _STYLES.get(found.outcome, "bold"))
    rates = "" if found.outcome is BisectOutcome.BROKEN else f" ({error_rates(found)})"
    return label + plain(f": {found.reason}{rates}.")


def render_bisect_json(found: Bisection) -> str:
    return dump("bisect", asdict(found) | {"exit_code": found.exit_code})


def bisect_steps(found: Bisection, made_by: Invocation) -> list[tuple[str, str]]:
    bundle = shlex.join(["perfgate", "bundle", str(made_by.out)])
    return [("write the vendor's report", bundle)] if found.first_bad else []
