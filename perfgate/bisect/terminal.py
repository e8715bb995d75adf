"""A bisect, for a terminal and for programs."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from textwrap import shorten

from rich.console import RenderableType

from perfgate.bisect.bisection import Bisection, Found, Mark, Point, Step, Symptom, Trial
from perfgate.model.units import format_percent
from perfgate.report import wording
from perfgate.report.json import dump
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import plain, table

_STYLES = {Found.FOUND: "bold green", Found.RANGE: "bold yellow", Found.BROKEN: "bold magenta"}
_MARKS = {Mark.GOOD: "green", Mark.BAD: "bold red", Mark.UNSURE: "yellow", Mark.SKIPPED: "dim"}


def symptom_text(symptom: Symptom) -> str:
    return wording.what_happened(symptom.metric) if symptom.metric else symptom.message


def trial_line(trial: Trial, sought: Symptom | None) -> str:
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


def in_time_order(found: Bisection) -> list[Point]:
    return list(found.points[:: -1 if found.asked.fix else 1])


def step_text(found: Bisection, step: Step) -> str:
    metric, size, fix = found.symptom and found.symptom.metric, step.size, found.asked.fix
    older, newer = (step.after, step.before) if fix else (step.before, step.after)
    said = "worse" if step.worse != fix else "better"
    if metric and size is not None:
        forward = metric.scale.to_change(-metric.scale.of_change(size)) if fix else size
        said += f", {metric.scale.format_change(forward, metric.unit)}"
    return f"from {older} to {newer}: {said}"


def findings_of(found: Bisection) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    if found.symptom:
        yield "symptom", symptom_text(found.symptom)
    if component := found.component:
        doubt = "" if component.is_smallest else "; smaller mixes did not load or were not decided"
        beside = f", which loads only with {' and '.join(component.to_load)}"
        yield (
            "component",
            " and ".join(component.carries) + beside * bool(component.to_load) + doubt,
        )
        if component.others:
            yield "not needed", ", ".join(component.others)
    for symptom in found.with_it:
        yield "with it", symptom_text(symptom)
    for symptom in found.elsewhere:
        again = f"; bisect it with -k {symptom.benchmark}" * bool(symptom.benchmark)
        yield "elsewhere", symptom_text(symptom) + again
    for step in found.steps[:: -1 if found.asked.fix else 1] if len(found.steps) > 1 else ():
        yield "step", step_text(found, step)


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
        for point in in_time_order(found)
    ]
    yield table(("stack", "", "change", "interval", ""), rows, ("change", "interval"))
    yield plain("")
    for label, text in findings_of(found):
        yield plain(f"{label}: ", "bold") + plain(text)


def closing_line(found: Bisection) -> RenderableType:
    label = plain(found.outcome.upper(), _STYLES.get(found.outcome, "bold"))
    rates = "" if found.outcome is Found.BROKEN else f" ({error_rates(found)})"
    return label + plain(f": {found.reason}{rates}.")


def render_bisect_json(found: Bisection) -> str:
    return dump("bisect", asdict(found) | {"exit_code": found.exit_code})


def bisect_steps(found: Bisection, made_by: Invocation) -> list[tuple[str, str]]:
    bundle = shlex.join(["perfgate", "bundle", str(made_by.out)])
    return [("write the vendor's report", bundle)] if found.first_bad else []
