"""The report of a gate or a comparison: its document, its page and the files of its folder."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from perfgate.model.findings import Code, Outcome, Trait
from perfgate.model.pair import Comparison
from perfgate.model.run import Run
from perfgate.model.units import count, format_value, some
from perfgate.model.verdict import Metric
from perfgate.report import plots, words
from perfgate.report.answers import Answer, overview_of
from perfgate.report.cases import cases_of
from perfgate.report.document import NOTES, Document, Line, Part, Section, Table, Tag, Tone
from perfgate.report.folder import Keep, write_report
from perfgate.report.groups import finding_lines, metric_groups, places, worsened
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
_NUMBERS = ("baseline", "candidate", "change", "bound", "allowed", "of peak")
_LONGEST_PLACE = 24


class GateReport:
    """A verdict in words, worked out once for all that shows it."""

    def __init__(self, comparison: Comparison, made_by: Invocation) -> None:
        self.comparison = comparison
        self.overview = overview_of(comparison, made_by)
        self._made_by = made_by

    @cached_property
    def document(self) -> Document:
        """What a page opens with, above a row for each metric, in which like cards are one."""
        return self._with_evidence(in_full=False)

    @property
    def in_full(self) -> Document:
        """The document with a row for each metric of each device, and with every finding."""
        return self._with_evidence(in_full=True)

    @cached_property
    def brief(self) -> Document:
        """Each pair's verdict, what failed or is open in the worst, and the one next step."""
        overview, worst = self.overview, self.overview.answers[0]
        failures = list(_failures(worst))
        parts: list[Part] = [*failures]
        summary = [*_remedy(worst)]
        if overview.has_several:
            parts = [Section(worst.sides, failures)] if failures else []
            parts += finding_lines(overview.common_findings, True, self._made_by.remedy)
            summary = summary if overview.is_broken_alike else [*self.document.summary, *summary]
        steps = list(overview.joint_steps or worst.steps)[:1]
        return replace(self.document, parts=parts, summary=summary, steps=steps)

    @property
    def summary(self) -> Document:
        """The document for a CI system, where a pass needs no rows."""
        return self.brief if self.comparison.verdict.outcome is Outcome.PASS else self.document

    def _with_evidence(self, in_full: bool) -> Document:
        overview, verdict = self.overview, self.comparison.verdict
        parts: list[Part]
        if overview.has_several:
            parts = [
                Section(answer.sides, [*_evidence(answer, in_full), *_explanation(answer)])
                for answer in overview.answers
            ]
            parts += finding_lines(overview.common_findings, True, self._made_by.remedy, in_full)
            summary = [_pair_line(*numbered) for numbered in enumerate(overview.answers, start=1)]
        else:
            (answer,) = overview.answers
            parts, summary = list(_evidence(answer, in_full)), list(_explanation(answer))
        advice = overview.advice[:1].lower() + overview.advice[1:]
        return Document(
            parts,
            outcome=Tag(verdict.outcome, Tone(verdict.outcome)),
            headline=overview.headline,
            title=f"{verdict.outcome.capitalize()}: {advice}",
            subject=overview.subject,
            error_rates="" if verdict.outcome is Outcome.BROKEN else words.error_rates(verdict),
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
        cases = cases_of(self.overview.verdict, self._made_by)
        files: dict[str, str | bytes] = {
            reports.VERDICT: render_json(verdict),
            reports.REPORT: self.render_html(),
            reports.JUNIT: render_junit(cases, verdict.exit_code),
            reports.SUMMARY: within(render_markdown(self.summary)),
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


def _evidence(answer: Answer, in_full: bool) -> Iterator[Line | Table]:
    """Yields the table of one pair's metrics, its waivers and its findings."""
    if measured := [metric for metric in answer.verdict.metrics if metric.rounds]:
        groups = [[metric] for metric in measured] if in_full else metric_groups(measured)
        shown = groups if in_full else groups[:_MOST_ROWS]
        table = _table(shown, groups[len(shown) :], answer)
        worse = sum(group[0].measured_worse for group in shown)
        others = sum(not metric.measured_worse for metric in measured)
        title = count(others, "other metric" if worse else "metric")
        yield replace(
            table,
            rows=table.rows[:worse],
            folded=table.rows[worse:],
            fold_title=f"{title} of {answer.name}" if answer.name else title,
        )
    yield from _findings(answer, in_full)


def _failures(answer: Answer) -> Iterator[Line | Table]:
    """Yields only the metrics that have the pair's outcome, its findings, and their causes."""
    failed: list[list[Metric]] = []
    others: list[list[Metric]] = []
    for group in metric_groups(metric for metric in answer.verdict.metrics if metric.rounds):
        (failed if group[0].outcome is answer.outcome else others).append(group)
    if failed and answer.outcome is not Outcome.PASS:
        table = _table(worsened(answer.verdict) or failed, others, answer)
        yield replace(table, dispensable=("of peak", "bound", "outcome", "baseline", "candidate"))
    for worse in answer.worse:
        if worse.why:
            yield Line(f"{worse.benchmark}: {worse.why}", "why", Tone.STRONG)
    yield from (Line(reason, "open", Tone.STRONG) for reason in answer.open_questions)
    # Beside a failure, a note that asks for nothing is only named.
    quiet = [f for f in answer.findings if not f.outcome and f.code.has(Trait.NEEDS_NO_ACTION)]
    named = dict.fromkeys(f.code for f in quiet if answer.outcome is not Outcome.PASS)
    named.pop(Code.LIBRARY_CHANGED, None)  # It may be the cause.
    findings = [f for f in answer.findings if f.outcome or f.code not in named]
    yield from _findings(replace(answer, findings=findings), in_full=False)
    if named:
        yield Line(", ".join(named), NOTES, Tone.SOFT)
    if answer.stopped_early:
        yield Line(answer.stopped_early, tone=Tone.SOFT)


def _findings(answer: Answer, in_full: bool) -> Iterator[Line]:
    verdict = answer.verdict
    waived = (f"{m.benchmark} {m.metric}: waiver {m.waiver}" for m in verdict.metrics if m.waiver)
    yield from (Line(text, tone=Tone.SOFT) for text in dict.fromkeys(waived))
    yield from finding_lines(answer.findings, answer.names_places, answer.remedy_of, in_full)


def _explanation(answer: Answer) -> Iterator[Line]:
    """Yields what is worse or open in one pair, why, and what to do where that is no command."""
    for worse in answer.worse[:_MOST_EXPLAINED]:
        why = [Line(f"Why: {worse.why}.")] if worse.why else []
        yield Line(f"{worse.title}: {', '.join(worse.changes)}", "worse", Tone.STRONG, why)
    if rest := len(answer.worse[_MOST_EXPLAINED:]):
        yield Line(count(rest, "more benchmark"), "worse", Tone.STRONG)
    for reason in answer.open_questions[:_MOST_EXPLAINED]:
        yield Line(reason, "open", Tone.STRONG)
    if answer.stopped_early:
        yield Line(answer.stopped_early, tone=Tone.SOFT)
    yield from _remedy(answer)


def _remedy(answer: Answer) -> list[Line]:
    return [Line(answer.remedy, "next", Tone.STRONG, has_code=True)] if answer.remedy else []


def _table(
    groups: Sequence[Sequence[Metric]], left_off: Sequence[Sequence[Metric]], answer: Answer
) -> Table:
    """Returns a row for each group of devices, above the count of the metrics that are left off."""
    header = ["outcome", "where", "benchmark", "metric", *_NUMBERS]
    if not answer.names_places:
        header.remove("where")
    if all(group[0].peak_share is None for group in groups):
        header.remove("of peak")
    counts = Counter(metric.outcome for group in left_off for metric in group)
    tally = ", ".join(f"{number:,} {outcome}" for outcome, number in counts.items())
    remarks = [f"not shown: {tally}"] if tally else []
    if any(len(group) > 1 for group in groups):
        remarks.append("levels are the worst device's")
    with_node = len({metric.node for metric in answer.verdict.metrics}) > 1
    return Table(
        header,
        [[cells[title] for title in header] for cells in (_cells(g, with_node) for g in groups)],
        _NUMBERS,
        dispensable=("of peak", "bound", "baseline", "candidate", "allowed"),
        caption="; ".join(remarks),
    )


def _place(group: Sequence[Metric], with_node: bool) -> str:
    """Returns the devices of a row, in few enough words for a column."""
    targets = [m.target if with_node else replace(m.target, node=None) for m in group]
    if len(named := places(targets)) <= _LONGEST_PLACE or len(group) == 1:
        return named
    return some(list(dict.fromkeys(str(target.node) for target in targets)), most=1)


def _cells(group: Sequence[Metric], with_node: bool) -> dict[str, str | Tag]:
    worst = group[0]
    # Many undecided rows would be a wall of amber.
    tone = Tone.PLAIN if worst.outcome is Outcome.INCONCLUSIVE else Tone(worst.outcome)
    return {
        "outcome": Tag(worst.outcome, tone),
        "where": _place(group, with_node),
        "benchmark": worst.benchmark,
        "metric": words.metric_name(worst),
        "baseline": format_value(worst.baseline, worst.unit),
        "candidate": format_value(worst.candidate, worst.unit),
        "change": words.changes(group),
        "bound": words.interval(worst),
        "allowed": words.allowed(worst),
        "of peak": words.of_peak(worst),
    }
