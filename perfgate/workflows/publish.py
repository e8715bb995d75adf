"""Writes a report folder. No file in it is replaced until all are written."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from perfgate.model.bisect import Bisection
from perfgate.model.canary import FleetVerdict
from perfgate.model.history import History
from perfgate.model.pairing import Comparison
from perfgate.model.run import Run
from perfgate.report import markdown
from perfgate.report.bisect import render_bisect_json
from perfgate.report.bisect_html import render_bisect_html
from perfgate.report.cases import cases_of, cases_of_fleet
from perfgate.report.fleet import render_fleet_json
from perfgate.report.fleet_html import render_fleet_html
from perfgate.report.history import render_history_json
from perfgate.report.history_html import render_history_html
from perfgate.report.html import render_html
from perfgate.report.json import render_json
from perfgate.report.junit import render_junit
from perfgate.report.next_steps import Invocation, next_steps
from perfgate.report.prometheus import render_fleet_prometheus, render_prometheus
from perfgate.store.files import write_atomically
from perfgate.store.reports import (
    BASELINE,
    BISECT,
    CANDIDATE,
    JUNIT,
    METRICS,
    REPORT,
    SUMMARY,
    VERDICT,
)
from perfgate.store.results import encode_run


def _write(out: Path, files: Mapping[str, str | bytes]) -> Path:
    """Returns the page's path."""
    encoded = (c.encode(errors="replace") if isinstance(c, str) else c for c in files.values())
    write_atomically(dict(zip((out / name for name in files), encoded, strict=True)))
    return out / REPORT


def publish(
    out: Path,
    comparison: Comparison,
    made_by: Invocation,
    baseline: Run | None,
    candidate: Run | None,
) -> Path:
    """Keeps the runs that it is given. With only a candidate, an earlier gate's baseline goes."""
    verdict, runs = comparison.verdict, {BASELINE: baseline, CANDIDATE: candidate}
    files: dict[str, str | bytes] = {n: encode_run(run, out / n) for n, run in runs.items() if run}
    files |= {
        VERDICT: render_json(verdict),
        REPORT: render_html(comparison, candidate.started if candidate else None, made_by),
        JUNIT: render_junit(cases_of(verdict), verdict.exit_code),
        SUMMARY: markdown.within(markdown.summary(verdict, next_steps(comparison, made_by))),
        METRICS: render_prometheus(comparison, time.time()),
    }
    report = _write(out, files)
    if candidate and not baseline:
        (out / BASELINE).unlink(missing_ok=True)
    return report


def publish_fleet(out: Path, verdict: FleetVerdict, made_by: Invocation) -> Path:
    files: dict[str, str | bytes] = {
        "canary.json": render_fleet_json(verdict),
        REPORT: render_fleet_html(verdict, datetime.now(UTC), made_by),
        JUNIT: render_junit(cases_of_fleet(verdict), verdict.exit_code),
        SUMMARY: markdown.within(markdown.fleet_summary(verdict)),
        METRICS: render_fleet_prometheus(verdict, time.time()),
    }
    return _write(out, files)


def publish_bisect(out: Path, found: Bisection, made_by: Invocation) -> Path:
    page = render_bisect_html(found, datetime.now(UTC), made_by)
    return _write(out, {BISECT: render_bisect_json(found), REPORT: page})


def publish_history(out: Path, history: History, made_by: Invocation) -> Path:
    page = render_history_html(history, made_by)
    return _write(out, {"history.json": render_history_json(history), REPORT: page})
