"""This module writes the report folder of a gate or a comparison."""

import time
from dataclasses import replace
from pathlib import Path

from perfgate.model.pairing import Comparison
from perfgate.model.run import Run
from perfgate.report import markdown
from perfgate.report.answers import overview_of
from perfgate.report.cases import cases_of
from perfgate.report.folder import Keep, write_report
from perfgate.report.html import render_html
from perfgate.report.json import render_json
from perfgate.report.junit import render_junit
from perfgate.report.next_steps import Invocation
from perfgate.report.prometheus import render_prometheus
from perfgate.store.attachments import encode_attachments
from perfgate.store.reports import (
    ATTACHMENTS,
    BASELINE,
    CANDIDATE,
    JUNIT,
    METRICS,
    REPORT,
    SUMMARY,
    VERDICT,
)
from perfgate.store.results import encode_run


def publish(
    out: Path,
    comparison: Comparison,
    made_by: Invocation,
    baseline: Run | None,
    candidate: Run | None,
    keep: Keep | None = None,
) -> Path:
    """Writes the report with the runs that are given, and returns the path of its page."""
    verdict = comparison.verdict
    if candidate:
        made_by = replace(made_by, started=candidate.started)
    files: dict[str, str | bytes] = {
        VERDICT: render_json(verdict),
        REPORT: render_html(comparison, made_by.started, made_by),
        JUNIT: render_junit(cases_of(verdict), verdict.exit_code),
        SUMMARY: markdown.within(markdown.summary(overview_of(comparison, made_by))),
        METRICS: render_prometheus(comparison, time.time()),
    }
    for name, run in ((BASELINE, baseline), (CANDIDATE, candidate)):
        if run:
            files[name] = encode_run(run, out / name)
    if candidate and (attachments := encode_attachments(comparison, candidate)):
        files[ATTACHMENTS] = attachments
    # An earlier gate's baseline would be taken for this candidate's.
    return write_report(out, files, (BASELINE, ATTACHMENTS) if candidate else (), keep)
