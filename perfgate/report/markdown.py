"""Summaries for a pull request, worst first."""

import re
from collections.abc import Iterable, Iterator, Sequence

from perfgate.model.findings import Outcome
from perfgate.model.units import count, format_value
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import wording

MOST_BYTES = 60_000  # a comment holds 65,536 characters
MOST_ROWS = 100
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    """Never markup, a link or a mention."""
    line = " ".join(wording.printable(str(value)).split())
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", line).replace("@", "@\u2060")


def block(content: str, language: str = "") -> str:
    """A kernel's source stays as it is written."""
    shown = wording.without_controls(content) if language == "c" else wording.printable(content)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{shown.strip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def within(parts: Iterable[str], most: int = MOST_BYTES) -> str:
    """Cut between two parts, so that no table or fence is left open."""
    kept, cut = [], "The rest is in report.html."
    for part in parts:
        most -= len(part.encode()) + 2
        if most < len(cut) + 1:
            kept.append(cut)
            break
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def metrics_table(
    metrics: Sequence[Metric], with_place: bool = False, with_allowed: bool = True
) -> str:
    header = ["", *["where"] * with_place, "benchmark", "metric", "baseline", "candidate", "change"]
    rows = (
        [
            f"{wording.SYMBOLS[m.outcome]} {m.outcome}",
            *[m.target] * with_place,
            *(m.benchmark[:200], wording.metric_name(m)),
            *(format_value(m.baseline, m.unit), format_value(m.candidate, m.unit)),
            *(wording.change(m), wording.interval(m), *[wording.allowed(m)] * with_allowed),
        ]
        for m in metrics[:MOST_ROWS]
    )
    more = f"\n\n{len(metrics) - MOST_ROWS} more are in verdict.json." * (len(metrics) > MOST_ROWS)
    return table([*header, "interval", *["allowed"] * with_allowed], rows) + more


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
