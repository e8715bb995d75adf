"""Writes a canary's report folder."""

import time
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.exports import cases_of_fleet, fleet_summary, render_fleet_prometheus
from perfgate.canary.page import render_fleet_html
from perfgate.canary.terminal import render_fleet_json
from perfgate.canary.verdict import FleetVerdict
from perfgate.report import markdown
from perfgate.report.folder import Keep, write_report
from perfgate.report.junit import render_junit
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import (
    JUNIT,
    METRICS,
    REPORT,
    SUMMARY,
)


def publish_fleet(
    out: Path, verdict: FleetVerdict, made_by: Invocation, keep: Keep | None = None
) -> Path:
    files: dict[str, str | bytes] = {
        "canary.json": render_fleet_json(verdict),
        REPORT: render_fleet_html(verdict, datetime.now(UTC), made_by),
        JUNIT: render_junit(cases_of_fleet(verdict), verdict.exit_code),
        SUMMARY: markdown.within(fleet_summary(verdict)),
        METRICS: render_fleet_prometheus(verdict, time.time()),
    }
    return write_report(out, files, keep=keep)
