"""Puts the outliers into words for a terminal, and into JSON for programs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from perfgate.canary.outliers.model import Outlier, Survey
from perfgate.model.direction import direction_of
from perfgate.model.units import count, format_percent, format_value, some
from perfgate.report.json import dump
from perfgate.report.terminal import plain, table

MOST_ROWS = 40
HEADER = ("node", "change", "benchmark", "metric", "device", "SKU", "value", "median")
NUMBERS = ("change", "value", "median")


def grouped(outliers: Sequence[Outlier]) -> list[list[Outlier]]:
    """The devices of one node that differ the same way in one metric, with the largest first."""
    groups = defaultdict(list)
    for one in outliers:
        groups[one.sku, one.node, one.benchmark, one.metric, one.change > 0].append(one)
    return list(groups.values())


def cells(group: Sequence[Outlier]) -> tuple[str, ...]:
    one = group[0]
    device = (one.device or "") + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    values = format_value(one.value, one.unit), format_value(one.median, one.unit)
    return (one.node, one.in_words, one.benchmark, one.metric, device, one.sku, *values)


def worst(survey: Survey) -> str:
    """The device that is furthest towards the worse."""
    one = max(survey.outliers, key=lambda one: one.change)
    return f"{one.benchmark} {one.metric} is {one.in_words} on {one.node} than on its peers"


def headline(survey: Survey) -> str:
    named = list(dict.fromkeys(one.node for one in survey.outliers))
    gaps = {gap.node for gap in survey.not_compared}
    if not survey.spreads:
        return "No node could be compared with its peers"
    said = f"None of {count(survey.nodes, 'node')} is shown to differ from its peers"
    if named:
        verb = "differs from its" if len(named) == 1 else "differ from their"
        said = f"{len(named):,} of {count(survey.nodes, 'node')} {verb} peers: {some(named)}"
    return f"{said}; {len(gaps):,} could not be compared in full" if gaps else said


def error_rate(survey: Survey) -> str:
    rate = format_percent(survey.false_alarm)
    return f"Where devices scatter normally, any is named by chance in at most {rate} of fleets"


def remarks(survey: Survey) -> Iterator[str]:
    """What else a reader must know: other stacks, what was not compared, and what could hide."""
    for node, loaded in {one.node: one.loaded for one in survey.outliers if one.loaded}.items():
        yield f"{node} loads something else than most of its peers: {loaded}"
    by_reason = defaultdict(list)
    for gap in survey.not_compared:
        by_reason[gap.reason].append(gap.node)
    for reason, nodes in by_reason.items():
        yield f"not compared: {some(nodes, 12)}: {reason}"
    if survey.spreads:
        bluntest = max(survey.spreads, key=lambda one: one.high or float("inf"))
        size = "any change"
        if bluntest.high:
            words = direction_of(bluntest.metric, bluntest.unit)
            size = f"a device that is up to {words.change(bluntest.high)}"
        where = f"{bluntest.benchmark} {bluntest.metric} of SKU {bluntest.sku}"
        yield f"{size} could go unnamed, in {where}"
    yield from survey.notes


def render_survey(survey: Survey) -> Iterator[RenderableType]:
    if groups := grouped(survey.outliers):
        yield table(HEADER, map(cells, groups[:MOST_ROWS]), numbers=NUMBERS)
    if len(groups) > MOST_ROWS:
        yield plain("the report and --json name the rest", "dim")
    for remark in remarks(survey):
        yield plain(remark)


def render_survey_json(survey: Survey) -> str:
    spreads = [
        {key: value for key, value in vars(one).items() if key != "changes"}
        | {"devices": len(one.changes)}
        for one in survey.spreads
    ]
    lists = {
        "outliers": list(map(vars, survey.outliers)),
        "spreads": spreads,
        "not_compared": list(map(vars, survey.not_compared)),
    }
    return dump("outliers", vars(survey) | lists)
