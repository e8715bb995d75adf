"""Renders the outliers' page, with a strip plot of each metric's devices."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.outliers import terminal
from perfgate.canary.outliers.model import Outlier, Spread, Survey
from perfgate.report.folder import write_report
from perfgate.report.html import render_page
from perfgate.report.next_steps import Invocation
from perfgate.report.plots import MOST_PLOTS, ChangeAxis
from perfgate.store.reports import OUTLIERS, REPORT

MOST_ROWS = 1000
_TOP, _HEIGHT = 6, 44
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread the dots evenly over the strip's height.
_MOST_DOTS = 400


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
    named = {one.change for one in outliers}
    peers = [change for change in changes if round(change, 4) not in named]
    # A large fleet shows evenly spaced quantiles.
    shown = peers[:: math.ceil(len(peers) / _MOST_DOTS) or 1]
    return _Strip(
        spread,
        axis,
        [(axis.at(change), _height(number)) for number, change in enumerate(shown)],
        [(axis.at(one.change), _height(n), one) for n, one in enumerate(outliers[:_MOST_DOTS])],
    )


def render_survey_html(survey: Survey, made_by: Invocation) -> str:
    named = defaultdict(list)
    for one in survey.outliers:
        named[one.sku, one.benchmark, one.metric].append(one)
    own = [(one, named[one.sku, one.benchmark, one.metric]) for one in survey.spreads]
    own.sort(key=lambda pair: -abs(pair[1][0].change) if pair[1] else 0)
    return render_page(
        "outliers.html",
        survey=survey,
        words=terminal,
        groups=terminal.grouped(survey.outliers),
        most_rows=MOST_ROWS,
        strips=[_strip(spread, outliers) for spread, outliers in own[:MOST_PLOTS]],
        skus=sorted({one.sku for one in survey.spreads} | {one.sku for one in survey.not_compared}),
        today=datetime.now(UTC),
        command=str(made_by),
        started=None,
    )


def publish_survey(out: Path, survey: Survey, made_by: Invocation) -> Path:
    page = render_survey_html(survey, made_by)
    return write_report(out, {OUTLIERS: terminal.render_survey_json(survey), REPORT: page})
