"""The report of the outliers: its document, its JSON, and a page with each metric's devices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from perfgate.canary.outliers.model import Outlier, Spread, Survey
from perfgate.model.direction import direction_of
from perfgate.model.target import Target
from perfgate.model.units import count, format_percent, format_value, some
from perfgate.report.document import Document, Line, Table, Tag, Tone
from perfgate.report.folder import write_report
from perfgate.report.html import render_page
from perfgate.report.json import dump
from perfgate.report.next_steps import Invocation
from perfgate.report.nodemap import NodeMap, Reading
from perfgate.report.plots import MOST_PLOTS, ChangeAxis
from perfgate.report.words import span
from perfgate.store.reports import OUTLIERS, REPORT

_DISPENSABLE = ("SKU", "median", "value")
_TONES = {0: Tone.PASS, 1: Tone.REGRESSION, 3: Tone.INCONCLUSIVE}  # By exit code.
_TOP, _HEIGHT = 6, 44
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread the dots evenly over the strip's height.
_MOST_DOTS = 400
HEADER = ("node", "change", "benchmark", "metric", "device", "SKU", "value", "median")
NUMBERS = ("change", "value", "median")


def grouped(outliers: Sequence[Outlier]) -> list[list[Outlier]]:
    """The devices of one node that differ the same way in one metric, with the largest first."""
    groups = defaultdict(list)
    for outlier in outliers:
        groups[
            outlier.sku, outlier.node, outlier.benchmark, outlier.metric, outlier.change > 0
        ].append(outlier)
    return list(groups.values())


def cells(group: Sequence[Outlier]) -> tuple[str, ...]:
    outlier = group[0]
    device = (outlier.device or "") + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    words = direction_of(outlier.metric, outlier.unit, outlier.sign)
    values = format_value(outlier.value, outlier.unit), format_value(outlier.median, outlier.unit)
    return (
        outlier.node,
        span(words, [card.change for card in group]),
        outlier.benchmark,
        outlier.metric,
        device,
        outlier.sku,
        *values,
    )


def worst(survey: Survey) -> str:
    """Describes the device that is furthest towards the worse."""
    outlier = max(survey.outliers, key=lambda outlier: outlier.change)
    metric = f"{outlier.benchmark} {outlier.metric}"
    return f"{metric} is {outlier.in_words} on {outlier.node} than on its peers"


def headline(survey: Survey) -> str:
    named = list(dict.fromkeys(outlier.node for outlier in survey.outliers))
    gaps = {gap.node for gap in survey.not_compared}
    if not survey.spreads:
        return "No node could be compared with its peers"
    said = f"None of {count(survey.nodes, 'node')} is shown to differ from its peers"
    if named:
        verb = "differs from its" if len(named) == 1 else "differ from their"
        said = f"{len(named):,} of {count(survey.nodes, 'node')} {verb} peers: {some(named)}"
    return f"{said}; {len(gaps):,} could not be compared in full" if gaps else said


def remarks(survey: Survey) -> Iterator[str]:
    """What else a reader must know: other stacks, what was not compared, and what could hide."""
    for node, loaded in {
        outlier.node: outlier.loaded for outlier in survey.outliers if outlier.loaded
    }.items():
        yield f"{node} loads something else than most of its peers: {loaded}"
    by_reason = defaultdict(list)
    for gap in survey.not_compared:
        by_reason[gap.reason].append(gap.node)
    for reason, nodes in by_reason.items():
        yield f"not compared: {some(nodes, 12)}: {reason}"
    if survey.spreads:
        bluntest = max(survey.spreads, key=lambda spread: spread.high or float("inf"))
        size = "any change"
        if bluntest.high:
            words = direction_of(bluntest.metric, bluntest.unit, bluntest.sign)
            size = f"a device that is up to {words.change(bluntest.high)}"
        where = f"{bluntest.benchmark} {bluntest.metric} of SKU {bluntest.sku}"
        yield f"{size} could go unnamed, in {where}"
    yield from survey.notes


def render_survey_json(survey: Survey) -> str:
    for_the_page = ("changes", "places", "sign")
    spreads = [
        {key: value for key, value in vars(spread).items() if key not in for_the_page}
        | {"devices": len(spread.changes)}
        for spread in survey.spreads
    ]
    lists = {
        "outliers": list(map(vars, survey.outliers)),
        "spreads": spreads,
        "not_compared": list(map(vars, survey.not_compared)),
    }
    return dump("outliers", vars(survey) | lists)


def _readings(survey: Survey) -> list[Reading]:
    """Returns a reading for each outlier and gap, and for each device that is not named."""
    named = {}
    for outlier in survey.outliers:
        target, is_worse = Target(outlier.sku, outlier.node, outlier.device), outlier.change > 0
        named[target, outlier.benchmark, outlier.metric] = Reading(
            target,
            outlier.benchmark,
            Tone.REGRESSION if is_worse else Tone.IMPROVED,
            is_worse,
            outlier.metric,
            outlier.in_words,
            outlier.change,
            label="worse" if is_worse else "better",
            numbers=[format_value(v, outlier.unit) for v in (outlier.value, outlier.median)],
        )
    gaps = [
        Reading(Target(gap.sku, gap.node), "not compared", Tone.INCONCLUSIVE, True, note=gap.reason)
        for gap in survey.not_compared
    ]
    peers = [
        reading
        for spread in survey.spreads
        for reading in _peers(spread)
        if (reading.target, reading.benchmark, reading.metric) not in named
    ]
    return sorted([*named.values(), *gaps, *peers], key=lambda reading: -(reading.size or 0))


def _peers(spread: Spread) -> Iterator[Reading]:
    words = direction_of(spread.metric, spread.unit, spread.sign)
    median = format_value(spread.median, spread.unit)
    for target, change in dict(zip(spread.places, spread.changes, strict=False)).items():
        value = format_value(spread.median * (1 + change) ** words.sign, spread.unit)
        yield Reading(
            target,
            spread.benchmark,
            Tone.PASS,
            False,
            spread.metric,
            words.change(change),
            change,
            label="like its peers",
            numbers=(value, median),
        )


@dataclass(frozen=True)
class _Strip:
    spread: Spread
    axis: ChangeAxis
    peers: list[tuple[float, float]]
    named: list[tuple[float, float, Outlier]]


def _height(number: int) -> float:
    return round(_TOP + _HEIGHT * ((0.5 + number * _GOLDEN) % 1), 1)


def _strip(spread: Spread, outliers: list[Outlier]) -> _Strip:
    changes = sorted(spread.changes)
    axis = ChangeAxis((), changes)
    named = {outlier.change for outlier in outliers}
    peers = [change for change in changes if round(change, 4) not in named]
    # A large fleet shows evenly spaced quantiles.
    shown = peers[:: math.ceil(len(peers) / _MOST_DOTS) or 1]
    return _Strip(
        spread,
        axis,
        [(axis.at(change), _height(number)) for number, change in enumerate(shown)],
        [
            (axis.at(outlier.change), _height(n), outlier)
            for n, outlier in enumerate(outliers[:_MOST_DOTS])
        ],
    )


class SurveyReport:
    """A survey in words, worked out once for all that shows it."""

    def __init__(self, survey: Survey, made_by: Invocation) -> None:
        self._survey = survey
        self._made_by = made_by
        self._groups = grouped(survey.outliers)

    @cached_property
    def document(self) -> Document:
        survey, groups, parts = self._survey, self._groups, list[Line | Table]()
        if groups:
            parts.append(Table(HEADER, list(map(cells, groups)), NUMBERS, _DISPENSABLE))
        skus = {spread.sku for spread in survey.spreads} | {gap.sku for gap in survey.not_compared}
        return Document(
            [*parts, *map(Line, remarks(survey))],
            outcome=Tag("", _TONES[survey.exit_code]),
            headline=headline(survey),
            title="Outliers",
            subject=f"{some(sorted(skus))} · compared {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            error_rates=(
                "where devices scatter normally, any is named by chance in at most "
                f"{format_percent(survey.false_alarm)} of fleets"
            ),
            summary=[Line(worst(survey), "worst", Tone.STRONG)] if groups else [],
        )

    def render_html(self) -> str:
        survey, named = self._survey, defaultdict(list)
        for outlier in survey.outliers:
            named[outlier.sku, outlier.benchmark, outlier.metric].append(outlier)
        rows = [
            (spread, named[spread.sku, spread.benchmark, spread.metric])
            for spread in survey.spreads
        ]
        rows.sort(key=lambda pair: -abs(pair[1][0].change) if pair[1] else 0)
        return render_page(
            "outliers.html",
            self.document,
            str(self._made_by),
            survey=survey,
            map=NodeMap(_readings(survey), ("value", "median")),
            remarks=remarks(survey),
            strips=[_strip(spread, outliers) for spread, outliers in rows[:MOST_PLOTS]],
            started=None,
        )

    def publish(self, out: Path) -> Path:
        files = {OUTLIERS: render_survey_json(self._survey), REPORT: self.render_html()}
        return write_report(out, files)
