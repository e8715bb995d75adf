"""This module shows a verdict in a terminal, as a table, the findings and one sentence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from perfgate.model.findings import Code, Finding, Outcome, Trait
from perfgate.model.run import Target
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric
from perfgate.report import wording
from perfgate.report.answers import Answer, Overview
from perfgate.report.groups import FindingGroup, finding_groups, metric_groups

MOST_ROWS = 50
MOST_NOTES = 6
# A kind of finding that has more than these is cut short.
MOST_MESSAGES = 30
MOST_CAPABILITIES = 4
MOST_LOGS = 4
LOG_LINES = 12
STYLES = {
    Outcome.REGRESSION: "bold red",
    Outcome.BROKEN: "bold magenta",
    Outcome.INCONCLUSIVE: "yellow",
    Outcome.IMPROVED: "blue",
    Outcome.PASS: "green",
}


def plain(text: str, style: str = "") -> Text:
    """Returns text that is never read as markup, or as a command to a CI runner."""
    return Text(wording.for_log(text), style)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str | Text]], numbers: Sequence[str] = ()
) -> Table:
    made = Table(
        box=None, pad_edge=False, header_style="dim", collapse_padding=True, padding=(0, 1)
    )
    for title in header:
        made.add_column(title, justify="right" if title in numbers else "left", overflow="fold")
    for row in rows:
        made.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return made


def _lines(group: FindingGroup, with_place: bool, logged: set[str]) -> Iterator[Text]:
    """The messages of one kind, each with its log unless that is among the `logged` ones."""
    first, messages, logs = group.first, group.messages, group.logs
    if len(group.capabilities) > MOST_CAPABILITIES:
        messages = [(f"{group.summary}; --json lists all", group.where)]
    label = plain(f"{first.code}: ", STYLES[first.outcome] if first.outcome else "dim")
    is_placed = first.outcome and (with_place or first.code.has(Trait.NAMES_NODE))
    for message, where in messages[:MOST_MESSAGES]:
        place = " / ".join(filter(None, (first.sku, where))) if is_placed else ""
        yield label + plain(f"{place}: {message}" if place else message)
        for log, owner in logs.items():
            if owner == message and log not in logged and len(logged) < MOST_LOGS:
                logged.add(log)
                lines = [line for line in log.splitlines() if line.strip()]
                lines = lines[:LOG_LINES] if first.code is Code.BUILD_FAILED else lines[-LOG_LINES:]
                yield plain("\n".join(f"  | {line[:300]}" for line in lines), "dim")
    if rest := len(messages[MOST_MESSAGES:]):
        yield plain(f"and {rest:,} more of this kind; --json lists all", "dim")


def findings_text(
    findings: Sequence[Finding], with_place: bool, next_step: str = ""
) -> Iterator[RenderableType]:
    """A remedy that is the `next_step` is left for the caller to say."""
    logged: set[str] = set()
    for group in finding_groups(findings):
        first = group.first
        yield from _lines(group, with_place, logged)
        needs_remedy = first.outcome or not first.code.has(Trait.NEEDS_NO_ACTION)
        if needs_remedy and first.remedy != next_step:
            yield plain(f"  {first.remedy}")


def _metrics_table(rows: Sequence[Sequence[Metric]], with_place: bool, width: int) -> Table:
    """Each row shows the first of its metrics, and counts the devices of the others."""
    metrics = [row[0] for row in rows]
    many_nodes = len({metric.node for row in rows for metric in row}) > 1

    def place(row: Sequence[Metric]) -> Text:
        node = row[0].node if many_nodes else None
        others = f"and {len(row) - 1:,} more" if len(row) > 1 else None
        return plain(" ".join(filter(None, [node, row[0].device, others])))

    # Many undecided rows would be a wall of amber.
    styles = STYLES | {Outcome.INCONCLUSIVE: ""}
    columns = {
        "outcome": [plain(m.outcome, styles[m.outcome]) for m in metrics],
        "device": list(map(place, rows)),
        "benchmark": [plain(m.benchmark) for m in metrics],
        "metric": [plain(wording.metric_name(m)) for m in metrics],
        "baseline": [plain(format_value(m.baseline, m.unit)) for m in metrics],
        "candidate": [plain(format_value(m.candidate, m.unit)) for m in metrics],
        "change": [plain(wording.change(m)) for m in metrics],
        "interval": [plain(wording.interval(m)) for m in metrics],
        "allowed": [plain(wording.allowed(m)) for m in metrics],
        "of peak": [plain(wording.of_peak(m)) for m in metrics],
    }
    if not any(map(len, columns["of peak"])):
        del columns["of peak"]
    if not with_place:
        del columns["device"]
    for dispensable in ("allowed", "baseline", "candidate", "interval"):
        if sum(max(len(title), *map(len, cells)) + 1 for title, cells in columns.items()) > width:
            del columns[dispensable]
    numbers = ("baseline", "candidate", "change", "interval", "allowed", "of peak")
    return table(list(columns), zip(*columns.values(), strict=True), numbers)


def _details(answer: Answer, width: int) -> Iterator[RenderableType]:
    verdict = answer.verdict
    targets = {metric.target for metric in verdict.metrics}
    targets |= {Target(f.sku, f.node, f.device) for f in verdict.findings if f.outcome}
    with_place = len(targets) > 1
    measured = [metric for metric in verdict.metrics if metric.rounds]
    rows = metric_groups(measured) if len(measured) > MOST_ROWS else [[m] for m in measured]
    if rows:
        yield _metrics_table(rows[:MOST_ROWS], with_place, width)
        yield plain("")
    if rest := Counter(metric.outcome for row in rows[MOST_ROWS:] for metric in row):
        counts = ", ".join(f"{number} {outcome}" for outcome, number in rest.items())
        yield plain(f"not shown: {counts}; --json lists all", "dim")
    for worse in [one for one in answer.worse if one.why][:MOST_NOTES]:
        yield plain(f"why {worse.title}: ", "bold") + plain(worse.why)
    waived = (f"{m.benchmark} {m.metric}: waiver {m.waiver}" for m in verdict.metrics if m.waiver)
    for line in dict.fromkeys(waived):
        yield plain(line, "dim")
    if answer.stopped_early:
        yield plain(answer.stopped_early, "dim")
    yield from findings_text(answer.findings, with_place, answer.remedy)
    for reason in answer.open_questions[:MOST_NOTES]:
        yield plain("open: ", "bold") + plain(reason)
    if answer.remedy:
        yield plain("next: ", "bold") + plain(answer.remedy)


def _labelled(outcome: Outcome, text: str) -> Text:
    line = plain(f"{outcome.upper()}{text}")
    line.stylize(STYLES[outcome], 0, len(outcome))
    return line


def render_terminal(overview: Overview, width: int) -> Iterator[RenderableType]:
    """Yields all of the verdict but its next steps and its closing sentence."""
    if not overview.has_several:
        yield from _details(overview.answers[0], width)
        return
    for answer in overview.answers:
        yield _labelled(answer.outcome, f" {answer.name}: {answer.headline}")
    for answer in overview.answers:
        yield plain(f"\n{answer.sides}", "bold")
        yield from _details(answer, width)
    yield plain("")
    yield from findings_text(overview.common_findings, with_place=True)


def closing_line(overview: Overview) -> Text:
    """Says what was compared and when, and then gives the verdict in one sentence."""
    verdict = overview.verdict
    line = _labelled(verdict.outcome, f": {overview.headline}; {wording.error_rates(verdict)}.")
    return Text("\n").join([plain(overview.subject, "bold"), line]) if overview.subject else line
