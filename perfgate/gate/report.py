"""The report of a gate or a comparison: its document, its page and the files of its folder."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from perfgate.model.findings import Outcome, Trait
from perfgate.model.pair import Comparison
from perfgate.model.run import Run, Target
from perfgate.model.units import count, format_value
from perfgate.model.verdict import Metric
from perfgate.report import plots, words
from perfgate.report.answers import Answer, overview_of
from perfgate.report.cases import cases_of
from perfgate.report.document import Document, Line, Part, Row, Section, Table, Tag, Tone
from perfgate.report.folder import Keep, write_report
from perfgate.report.groups import finding_lines, metric_groups, places
from perfgate.report.html import render_page
from perfgate.report.json import render_json
from perfgate.report.junit import render_junit
from perfgate.report.markdown import render_markdown, within
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import render_prometheus
from perfgate.report.sections import GatePage
from perfgate.store import reports
from perfgate.store.attachments import encode_attachments
from perfgate.store.results import encode_run

_MOST_ROWS = 50
_MOST_EXPLAINED = 5
_NUMBERS = ("baseline", "candidate", "change", "interval", "allowed", "of peak")


class GateReport:
    """A verdict in words, worked out once for all that shows it."""

    def __init__(self, comparison: Comparison, made_by: Invocation) -> None:
        self.comparison = comparison
        self.overview = overview_of(comparison, made_by)
        self._made_by = made_by

    @cached_property
    def document(self) -> Document:
        overview, verdict = self.overview, self.comparison.verdict
        parts: list[Part]
        if overview.has_several:
            parts = [
                Section(answer.sides, [*_evidence(answer), *_explanation(answer)])
                for answer in overview.answers
            ]
            parts += finding_lines(overview.common_findings, with_place=True)
            summary = [_pair_line(*numbered) for numbered in enumerate(overview.answers, start=1)]
        else:
            (answer,) = overview.answers
            parts, summary = list(_evidence(answer)), list(_explanation(answer))
        advice = overview.advice[:1].lower() + overview.advice[1:]
        return Document(
            parts,
            outcome=Tag(verdict.outcome, Tone(verdict.outcome)),
            headline=overview.headline,
            title=f"{verdict.outcome.capitalize()}: {advice}",
            subject=overview.subject,
            error_rates=words.error_rates(verdict),
            summary=summary,
            steps=overview.steps,
        )

    def render_html(self) -> str:
        return render_page(
            "gate.html",
            self.document,
            str(self._made_by),
            verdict=self.comparison.verdict,
            overview=self.overview,
            page=GatePage(self.overview),
            started=self.overview.started,
            explanation=_explanation,
            plots=plots,
            names_node=Trait.NAMES_NODE,
        )

    def publish(
        self,
        out: Path,
        baseline: Run | None = None,
        candidate: Run | None = None,
        keep: Keep | None = None,
    ) -> Path:
        """Writes the report with the runs that are given, and returns the path of its page."""
        comparison, verdict = self.comparison, self.comparison.verdict
        files: dict[str, str | bytes] = {
            reports.VERDICT: render_json(verdict),
            reports.REPORT: self.render_html(),
            reports.JUNIT: render_junit(cases_of(verdict), verdict.exit_code),
            reports.SUMMARY: within(render_markdown(self.document)),
            reports.METRICS: render_prometheus(comparison, time.time()),
        }
        for name, run in ((reports.BASELINE, baseline), (reports.CANDIDATE, candidate)):
            if run:
                files[name] = encode_run(run, out / name)
        if candidate and (attachments := encode_attachments(comparison, candidate)):
            files[reports.ATTACHMENTS] = attachments
        # An earlier gate's baseline would be taken for this candidate's.
        obsolete = (reports.BASELINE, reports.ATTACHMENTS) if candidate else ()
        return write_report(out, files, obsolete, keep)


def _pair_line(number: int, answer: Answer) -> Line:
    text, tone = f"{answer.name}: {answer.headline}", Tone(answer.outcome)
    return Line(text, answer.outcome.upper(), tone, joint=" ", link=f"#p{number}")


def _evidence(answer: Answer) -> Iterator[Line | Table]:
    """Yields the table of one pair's metrics, its waivers and its findings."""
    verdict = answer.verdict
    targets = {metric.target for metric in verdict.metrics}
    targets |= {Target(f.sku, f.node, f.device) for f in verdict.findings if f.outcome}
    with_place = len(targets) > 1
    if measured := [metric for metric in verdict.metrics if metric.rounds]:
        yield _metrics_table(measured, with_place, answer.name)
    waived = (f"{m.benchmark} {m.metric}: waiver {m.waiver}" for m in verdict.metrics if m.waiver)
    yield from (Line(text, tone=Tone.SOFT) for text in dict.fromkeys(waived))
    yield from finding_lines(answer.findings, with_place, answer.remedy)


def _explanation(answer: Answer) -> Iterator[Line]:
    """Yields what is worse or open in one pair, why, and what to do where that is no command."""
    for worse in answer.worse[:_MOST_EXPLAINED]:
        changes = (f"{words.metric_name(m)} {words.change(m)}" for m in worse.metrics)
        why = [Line(f"Why: {worse.why}.")] if worse.why else []
        yield Line(f"{worse.title}: {', '.join(changes)}", "worse", Tone.STRONG, why)
    if rest := len(answer.worse[_MOST_EXPLAINED:]):
        yield Line(count(rest, "more benchmark"), "worse", Tone.STRONG)
    for reason in answer.open_questions[:_MOST_EXPLAINED]:
        yield Line(reason, "open", Tone.STRONG)
    if answer.stopped_early:
        yield Line(answer.stopped_early, tone=Tone.SOFT)
    if answer.remedy:
        yield Line(answer.remedy, "next", Tone.STRONG, has_code=True)


def _metrics_table(metrics: Sequence[Metric], with_place: bool, pair: str) -> Table:
    """Returns the metrics' table. A long one shows only the worst device of each metric."""
    groups = metric_groups(metrics) if len(metrics) > _MOST_ROWS else [[m] for m in metrics]
    header = ["outcome", "where", "benchmark", "metric", *_NUMBERS]
    if not with_place:
        header.remove("where")
    if all(metric.peak_share is None for metric in metrics):
        header.remove("of peak")

    def rows(are_worse: bool) -> list[Row]:
        shown = (group for group in groups[:_MOST_ROWS] if group[0].measured_worse is are_worse)
        return [[cells[title] for title in header] for cells in map(_cells, shown)]

    left_off = Counter(metric.outcome for group in groups[_MOST_ROWS:] for metric in group)
    counts = ", ".join(f"{number} {outcome}" for outcome, number in left_off.items())
    others = sum(not metric.measured_worse for metric in metrics)
    noun = "other metric" if others < len(metrics) else "metric"
    return Table(
        header,
        rows(are_worse=True),
        _NUMBERS,
        dispensable=("allowed", "baseline", "candidate", "interval"),
        folded=rows(are_worse=False),
        fold_title=count(others, noun) + (f" of {pair}" if pair else ""),
        caption=f"not shown: {counts}; --json lists all" if counts else "",
    )


def _cells(group: Sequence[Metric]) -> dict[str, str | Tag]:
    worst = group[0]
    # Many undecided rows would be a wall of amber.
    tone = Tone.PLAIN if worst.outcome is Outcome.INCONCLUSIVE else Tone(worst.outcome)
    return {
        "outcome": Tag(worst.outcome, tone),
        "where": places(metric.target for metric in group),
        "benchmark": worst.benchmark,
        "metric": words.metric_name(worst),
        "baseline": format_value(worst.baseline, worst.unit),
        "candidate": format_value(worst.candidate, worst.unit),
        "change": words.change(worst),
        "interval": words.interval(worst),
        "allowed": words.allowed(worst),
        "of peak": words.of_peak(worst),
    }
