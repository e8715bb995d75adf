"""The report of a bisect: its document, its page and its JSON."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from textwrap import shorten
from typing import TypeVar

from perfgate.bisect.bisection import (
    Bisection,
    BisectOutcome,
    Component,
    Mark,
    Point,
    Step,
    Symptom,
    Trial,
)
from perfgate.model.units import format_percent, some
from perfgate.report import document, plots, words
from perfgate.report.document import Document, Line, Table, Tag, Tone
from perfgate.report.folder import Files, Keep, write_report
from perfgate.report.html import render_page
from perfgate.report.json import dump
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import BISECT, REPORT

T = TypeVar("T")

_TONES = {
    BisectOutcome.FOUND: Tone.REGRESSION,
    BisectOutcome.RANGE: Tone.INCONCLUSIVE,
    BisectOutcome.BROKEN: Tone.BROKEN,
}
_MARKS = {
    Mark.GOOD: Tone.PASS,
    Mark.BAD: Tone.REGRESSION,
    Mark.UNSURE: Tone.INCONCLUSIVE,
    Mark.SKIPPED: Tone.SOFT,
}


def symptom_text(symptom: Symptom) -> str:
    return words.what_happened(symptom.metric) if symptom.metric else symptom.message


def trial_line(trial: Trial, sought: Symptom | None) -> str:
    """One trial in one line, with the size of the sought symptom or the reason for its mark."""
    against = f" against {trial.base}" if trial.purpose == "confirm" else ""
    line = f"{trial.stack}{against}: {trial.mark}"
    detail = _detail(trial, sought)
    # A reason may name the stack, and a mix's name is long.
    return f"{line} ({shorten(detail, 200 + len(trial.stack))})" if detail else line


def _detail(trial: Trial, sought: Symptom | None) -> str:
    if sought and sought.metric:
        for metric in trial.metrics:
            if (metric.benchmark, metric.metric) == (sought.metric.benchmark, sought.metric.metric):
                return f"{metric.benchmark} {words.change(metric)}"
    if trial.mark is Mark.BAD and trial.symptoms:
        return str(trial.symptoms[0].code)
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
    return f"from {older} to {newer}: {words.direction(metric).change(size)}"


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
    if found.outcome is BisectOutcome.RANGE:
        yield "suspects", f"{some(found.suspects, 12)}; no single release is established"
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


def render_bisect_json(found: Bisection) -> str:
    return dump("bisect", vars(found) | {"suspects": found.suspects, "exit_code": found.exit_code})


def _rows(found: Bisection) -> list[Point | list[str]]:
    """A row for each release that was tried, and one for each stretch of those that were not."""
    points = {point.stack: point for point in found.points}
    rows: list[Point | list[str]] = []
    for name in in_time_order(found, found.asked.stacks):
        if name in points:
            rows.append(points[name])
        elif rows and isinstance(rows[-1], list):
            rows[-1].append(name)
        else:
            rows.append([name])
    return rows


def _kept_pair(found: Bisection) -> Trial:
    """Returns the comparison whose report is kept: the closest pair that was shown to differ."""
    bad = [trial for trial in found.trials if trial.mark is Mark.BAD]
    return next((trial for trial in reversed(bad) if trial.purpose == "confirm"), bad[0])


@dataclass(frozen=True)
class BisectReport:
    """A bisect's answer in words, worked out once for all that shows it."""

    found: Bisection
    made_by: Invocation
    at: datetime = field(default_factory=partial(datetime.now, UTC))

    @cached_property
    def document(self) -> Document:
        found, at = self.found, f"{self.at:%Y-%m-%d %H:%M} UTC"
        rows = [
            (
                point.stack,
                Tag(point.mark, _MARKS[point.mark]),
                words.change(point.metric) if point.metric else "",
                words.interval(point.metric) if point.metric else "",
                shorten(point.reason, 100),
            )
            for point in in_time_order(found, found.points)
        ]
        releases = in_time_order(found, found.asked.stacks)
        bundle = shlex.join(["perfgate", "bundle", str(self.made_by.out)])
        return Document(
            [Table(("stack", "", "change", "bound", ""), rows, ("change", "bound"))],
            outcome=Tag(found.outcome, _TONES.get(found.outcome, Tone.STRONG)),
            headline=found.reason,
            title=f"Bisect: {found.outcome}",
            subject=f"{releases[0]} to {releases[-1]} on {found.asked.sku} · {at}",
            error_rates="" if found.outcome is BisectOutcome.BROKEN else error_rates(found),
            summary=[Line(text, label, Tone.STRONG) for label, text in findings_of(found)],
            steps=[document.Step("write the vendor's report (seconds)", bundle)]
            if found.first_bad
            else [],
        )

    def render_html(self, has_pair: bool = True) -> str:
        found = self.found
        metrics = [point.metric for point in found.points if point.metric]
        return render_page(
            "bisect.html",
            self.document,
            str(self.made_by),
            found=found,
            pair=_kept_pair(found) if has_pair and found.first_bad else None,
            trial_line=trial_line,
            tones=_MARKS,
            rows=_rows(found),
            plotted=next(iter(metrics), None),
            axis=plots.ChangeAxis([metric for metric in metrics if metric.change is not None]),
            started=self.at,
        )

    def publish(self, out: Path, keep: Keep | None = None) -> Path:
        def keep_without_pair(files: Files) -> None:
            if keep:  # The kept page has no folder of the pair beside it to link to.
                keep({**files, REPORT: self.render_html(has_pair=False)})

        files = {BISECT: render_bisect_json(self.found), REPORT: self.render_html()}
        return write_report(out, files, keep=keep_without_pair)
