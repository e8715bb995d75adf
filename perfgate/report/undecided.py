"""This module says why an inconclusive verdict is still open, and what would decide it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from perfgate.model.findings import Code, Outcome
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import wording

_NOISE = "too much noise for so few rounds"
_CAUSES = {
    "in the drift": "too much drift between runs",
    "pairs of runs": "too much noise for so few changes of the node",
    "ceiling": "too close to a waiver's ceiling",
}


def _cause(metric: Metric) -> str | None:
    """Why its interval is too wide, or None if its note has another reason."""
    note = metric.note or ""
    if not note.startswith("up to "):
        return None
    return next((cause for words, cause in _CAUSES.items() if words in note), _NOISE)


def _is_beyond(metric: Metric) -> bool:
    change = metric.interval[0]
    return change is not None and metric.tolerance is not None and change > metric.tolerance


def open_questions(verdict: Verdict) -> Iterator[str]:
    """One clause for each reason why metrics are undecided, with the worst metric first."""
    by_reason = defaultdict(list)
    for metric in verdict.metrics:
        if metric.outcome is Outcome.INCONCLUSIVE:
            # Notes that differ only in their numbers give the same reason.
            reason = _cause(metric) or re.sub(r"[+-]?\d[\d.,]*", "", metric.note or "")
            by_reason[reason].append(metric)
    for metrics in by_reason.values():
        first = next(filter(_is_beyond, metrics), metrics[0])
        name = wording.full_name(first)
        others = len({wording.full_name(metric) for metric in metrics}) - 1
        if cause := _cause(first):
            said = f"{cause} to decide {wording.names(metrics)}"
        else:
            said = f"{name}{f' and {others:,} more' if others else ''}: {wording.note(first)}"
        if _is_beyond(first) and wording.change(first) not in said:
            said += f"; {name} reads {wording.change(first)}, with {wording.allowed(first)} allowed"
        yield said


def remedy(verdict: Verdict, has_command: bool) -> str:
    """The one thing to do, unless a command that measures for longer is that."""
    if any(finding.code is Code.DRIFT_UNKNOWN for finding in verdict.findings):
        return Code.DRIFT_UNKNOWN.remedy
    if has_command:
        return ""
    if not any(m.rounds for m in verdict.metrics if m.outcome is Outcome.INCONCLUSIVE):
        return "Measure what is missing on both sides, or pick the other benchmarks with -k."
    if verdict.method == "unpaired":
        return "Give the baseline more separate runs, or measure both sides in turns with a gate."
    return "Measure more rounds on both sides, and compare again."
