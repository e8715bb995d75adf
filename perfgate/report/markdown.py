"""This module renders a verdict as Markdown for a pull request, with the worst first."""

import re
from collections.abc import Iterable, Iterator, Sequence

from perfgate.model.findings import Outcome
from perfgate.model.units import count, format_value
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import wording

MOST_BYTES = 60_000  # A comment on GitHub holds 65,536 characters.
MOST_ROWS = 100
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    """Escapes a value, so that it is never read as markup, a link or a mention."""
    line = " ".join(wording.printable(str(value)).split())
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", line).replace("@", "@\u2060")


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
    shown = metrics[:MOST_ROWS]
    columns: dict[str, list[object]] = {
        "": [f"{wording.SYMBOLS[m.outcome]} {m.outcome}" for m in shown],
        "where": [m.target for m in shown],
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
    if len(metrics) > len(shown):
        made += f"\n\n{len(metrics) - len(shown)} more are in verdict.json."
    return made


def summary(verdict: Verdict, steps: Sequence[tuple[str, str]]) -> Iterator[str]:
    outcome = verdict.outcome
    yield f"## {wording.SYMBOLS[outcome]} perfgate: {outcome}. {wording.ADVICE[outcome]}"
    yield f"{text(wording.headline(verdict)[:2000])}. {wording.error_rates(verdict).capitalize()}."
    for diagnosis in verdict.diagnoses[:5]:
        yield f"**Why {text(diagnosis.benchmark)}:** {text(wording.why(diagnosis))}."
    with_place = len({metric.target for metric in verdict.metrics}) > 1
    measured = [metric for metric in verdict.metrics if metric.rounds]
    worst = [m for m in measured if m.outcome is outcome and outcome is not Outcome.PASS]
    if worst:
        yield metrics_table(worst, with_place)
    for finding in wording.without_repeats(verdict.findings)[:30]:
        yield f"- **{finding.code}**: {text(finding.message)}. {finding.remedy}"
    for purpose, command in steps:
        yield f"To {purpose}:\n\n{block(command, 'sh')}"
    if rest := [metric for metric in measured if not worst or metric.outcome is not outcome]:
        inside, others = metrics_table(rest, with_place), count(len(rest), "other metric")
        yield f"<details><summary>{others}</summary>\n\n{inside}\n\n</details>"
