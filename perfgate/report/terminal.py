"""This module shows a verdict in a terminal, as a table, the findings and one sentence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from perfgate.model.findings import Code, Finding, Outcome, Trait
from perfgate.model.run import Target
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import wording

MOST_ROWS = 50
MOST_NOTES = 6
MOST_FINDINGS = 30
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


def findings_text(findings: Sequence[Finding], with_place: bool) -> Iterator[RenderableType]:
    findings = wording.without_repeats(findings)
    shown = findings[:MOST_FINDINGS]
    logged: set[str] = set()
    for finding, following in zip(shown, [*shown[1:], None], strict=False):
        where = Target(finding.sku, finding.node, finding.device)
        alone = not with_place and not finding.code.has(Trait.NAMES_NODE)
        place = "" if alone or not finding.outcome else str(where)
        label = plain(f"{finding.code}: ", STYLES[finding.outcome] if finding.outcome else "dim")
        yield label + plain(f"{place}: {finding.message}" if place else finding.message)
        if finding.log and finding.log not in logged and len(logged) < MOST_LOGS:
            logged.add(finding.log)
            lines = [line for line in finding.log.splitlines() if line.strip()]
            lines = lines[:LOG_LINES] if finding.code is Code.BUILD_FAILED else lines[-LOG_LINES:]
            yield plain("\n".join(f"  | {line[:300]}" for line in lines), "dim")
        needs_remedy = finding.outcome or not finding.code.has(Trait.NEEDS_NO_ACTION)
        if needs_remedy and (following is None or following.code is not finding.code):
            yield plain(f"  {finding.remedy}")
    if len(findings) > len(shown):
        yield plain(f"and {len(findings) - len(shown)} more findings; --json lists all", "dim")


def _metrics_table(metrics: Sequence[Metric], with_place: bool, width: int) -> Table:
    many_nodes = len({metric.node for metric in metrics}) > 1
    columns = {
        "outcome": [plain(m.outcome, STYLES[m.outcome]) for m in metrics],
        "device": [plain(f"{m.node if many_nodes else m.sku} {m.device}") for m in metrics],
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
    for dispensable in ("allowed", "baseline", "candidate"):
        if sum(max(len(title), *map(len, cells)) + 1 for title, cells in columns.items()) > width:
            del columns[dispensable]
    numbers = ("baseline", "candidate", "change", "interval", "allowed", "of peak")
    return table(list(columns), zip(*columns.values(), strict=True), numbers)


def _notes(verdict: Verdict) -> Iterator[Text]:
    """Names the waivers, and says why metrics are undecided if nothing worse has happened."""
    for metric in verdict.metrics:
        if metric.waiver:
            yield plain(f"{metric.benchmark} {metric.metric}: waiver {metric.waiver}", "dim")
    if early := wording.stopped_early(verdict):
        yield plain(early, "dim")
    if verdict.outcome is Outcome.INCONCLUSIVE:
        noted = [m for m in verdict.metrics if m.note and m.outcome is Outcome.INCONCLUSIVE]
        times = Counter(metric.note for metric in noted)
        firsts = {metric.note: metric for metric in reversed(noted)}
        for note in list(times)[:MOST_NOTES]:
            others = f" and {times[note] - 1} more" if times[note] > 1 else ""
            yield plain(
                f"{firsts[note].benchmark} {wording.metric_name(firsts[note])}{others}: {note}"
            )


def render_terminal(verdict: Verdict, width: int) -> Iterator[RenderableType]:
    """Yields all of the verdict but its closing sentence."""
    places = {metric.target for metric in verdict.metrics}
    places |= {Target(f.sku, f.node, f.device) for f in verdict.findings if f.outcome}
    with_place = len(places) > 1
    measured = [metric for metric in verdict.metrics if metric.rounds]
    if measured:
        yield _metrics_table(measured[:MOST_ROWS], with_place, width)
        yield plain("")
    if rest := Counter(metric.outcome for metric in measured[MOST_ROWS:]):
        counts = ", ".join(f"{number} {outcome}" for outcome, number in rest.items())
        yield plain(f"not shown: {counts}; --json lists all", "dim")
    for diagnosis in verdict.diagnoses[:MOST_NOTES]:
        where = f" on {diagnosis.node} {diagnosis.device}" if with_place else ""
        yield plain(f"why {diagnosis.benchmark}{where}: ", "bold") + plain(wording.why(diagnosis))
    yield from _notes(verdict)
    yield from findings_text(verdict.findings, with_place)


def closing_line(verdict: Verdict) -> Text:
    line = plain(wording.closing_sentence(verdict))
    line.stylize(STYLES[verdict.outcome], 0, len(verdict.outcome))
    return line
