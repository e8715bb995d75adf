"""This module renders a verdict as Markdown for a pull request, with the worst first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from perfgate.model.findings import Finding
from perfgate.model.units import count, format_value
from perfgate.model.verdict import Metric
from perfgate.report import wording
from perfgate.report.answers import Answer, Overview
from perfgate.report.groups import finding_groups, metric_groups, places

MOST_BYTES = 60_000  # A comment on GitHub holds 65,536 characters.
MOST_ROWS = 100
_MOST_UNFOLDED = 12
_MOST_REASONS = 5
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    """Escapes a value, so that it is never read as markup, a link or a mention."""
    line = " ".join(wording.printable(str(value)).split())
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", line).replace("@", "@\u2060")


def _in_html(value: str) -> str:
    """Like `text`, for inside a tag, where a backslash escapes nothing."""
    return escape(" ".join(wording.printable(value).split())).replace("@", "@\u2060")


def block(content: str, language: str = "") -> str:
    """Returns a fenced block. A kernel's source stays as it is written."""
    shown = wording.without_controls(content) if language == "c" else wording.printable(content)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{shown.strip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def within(parts: Iterable[str], most: int = MOST_BYTES) -> str:
    """Joins as many whole parts as fit into `most` bytes, so that no table or fence stays open."""
    kept, cut = [], "The rest is in report.html."
    for part in parts:
        most -= len(part.encode()) + 2
        if most < len(cut) + 1:
            kept.append(cut)
            break
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def metrics_table(metrics: Sequence[Metric], with_place: bool = False) -> str:
    """A long table has one row for all devices of a metric, with the numbers of the worst."""
    rows = metric_groups(metrics) if len(metrics) > _MOST_UNFOLDED else [[m] for m in metrics]
    shown = [row[0] for row in rows[:MOST_ROWS]]
    columns: dict[str, list[object]] = {
        "": [f"{wording.SYMBOLS[m.outcome]} {m.outcome}" for m in shown],
        "where": [places(m.target for m in row) for row in rows[:MOST_ROWS]],
        "benchmark": [m.benchmark[:200] for m in shown],
        "metric": [wording.metric_name(m) for m in shown],
        "baseline": [format_value(m.baseline, m.unit) for m in shown],
        "candidate": [format_value(m.candidate, m.unit) for m in shown],
        "change": [wording.change(m) for m in shown],
        "interval": [wording.interval(m) for m in shown],
        "allowed": [wording.allowed(m) for m in shown],
    }
    if not with_place:
        del columns["where"]
    made = table(list(columns), zip(*columns.values(), strict=True))
    if len(rows) > len(shown):
        made += f"\n\n{len(rows) - len(shown)} more are in verdict.json."
    return made


def _findings(findings: Iterable[Finding], with_place: bool) -> Iterator[str]:
    for group in finding_groups(findings):
        first = group.first
        where = f" on {text(group.where)}" if with_place and first.outcome and group.where else ""
        yield f"- **{first.code}**{where}: {text(group.summary)}. {first.remedy}"


def _details(answer: Answer) -> Iterator[str]:
    verdict = answer.verdict
    for worse in [one for one in answer.worse if one.why][:_MOST_REASONS]:
        yield f"**Why {text(worse.title)}:** {text(worse.why)}."
    for reason in answer.open_questions[:_MOST_REASONS]:
        yield f"**Open:** {text(reason)}."
    if worst := [metric for metric in verdict.metrics if metric.measured_worse]:
        yield metrics_table(worst, answer.has_several_places)
    yield from _findings(answer.findings, answer.has_several_places)
    if answer.remedy:
        yield f"**Next:** {answer.remedy}"
    for purpose, command in answer.steps:
        yield f"To {purpose}:\n\n{block(command, 'sh')}"


def _other_metrics(answer: Answer, name: str) -> Iterator[str]:
    if rest := [m for m in answer.verdict.metrics if m.rounds and not m.measured_worse]:
        noun = "other metric" if answer.worse else "metric"
        inside = metrics_table(rest, answer.has_several_places)
        title = count(len(rest), noun) + (f" of {_in_html(name)}" if name else "")
        yield f"<details><summary>{title}</summary>\n\n{inside}\n\n</details>"


def summary(overview: Overview) -> Iterator[str]:
    verdict = overview.verdict
    symbol = wording.SYMBOLS[verdict.outcome]
    yield f"## {symbol} perfgate: {verdict.outcome}. {text(overview.advice)}"
    if overview.subject:
        yield f"**{text(overview.subject)}**"
    rates = f"{wording.error_rates(verdict).capitalize()}."
    if not overview.has_several:
        yield f"{text(wording.printable(overview.headline)[:2000])}. {rates}"
        yield from _details(overview.answers[0])
        yield from _other_metrics(overview.answers[0], "")
        return
    rows = [
        (
            f"{wording.SYMBOLS[one.outcome]} {one.outcome}",
            one.name,
            wording.printable(one.headline)[:500],
        )
        for one in overview.answers
    ]
    yield table(("", "candidate", "why"), rows)
    yield rates
    yield from _findings(overview.common_findings, with_place=True)
    for answer in overview.answers:
        if details := list(_details(answer)):
            yield f"### {wording.SYMBOLS[answer.outcome]} {text(answer.sides)}"
            yield from details
    # The long tables come last, since a summary that is too long is cut off.
    yield "### Measurements"
    for answer in overview.answers:
        yield from _other_metrics(answer, answer.name)
