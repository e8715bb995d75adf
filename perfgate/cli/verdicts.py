"""This module shows the verdict of a gate or a canary in the terminal and on GitHub."""

from functools import partial
from pathlib import Path

from perfgate.canary import terminal
from perfgate.canary.exports import cases_of_fleet, fleet_steps, fleet_summary
from perfgate.canary.verdict import FleetVerdict
from perfgate.cli.common import conclude, console
from perfgate.cli.github import tell_github
from perfgate.model.pairing import Comparison
from perfgate.report import markdown
from perfgate.report.annotations import grouped_cases
from perfgate.report.answers import overview_of
from perfgate.report.json import render_json
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import closing_line, render_terminal


def show_verdict(
    comparison: Comparison, as_json: bool, report: Path | None, made_by: Invocation
) -> None:
    verdict, overview = comparison.verdict, overview_of(comparison, made_by)
    tell_github(verdict.exit_code, partial(grouped_cases, overview), markdown.summary(overview))
    conclude(
        document=partial(render_json, verdict) if as_json else None,
        parts=render_terminal(overview, console().width),
        steps=overview.steps,
        report=report,
        closing=closing_line(overview),
    )


def show_fleet(verdict: FleetVerdict, as_json: bool, report: Path, made_by: Invocation) -> None:
    tell_github(verdict.exit_code, partial(cases_of_fleet, verdict), fleet_summary(verdict))
    conclude(
        document=partial(terminal.render_fleet_json, verdict) if as_json else None,
        parts=terminal.render_fleet(verdict),
        steps=fleet_steps(verdict, made_by),
        report=report,
        closing=terminal.closing_line(verdict),
    )
