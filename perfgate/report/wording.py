"""This module holds the sentences and table cells that all reports share."""

import re
from collections.abc import Sequence

from perfgate.model.findings import Code, Finding, Outcome, Trait
from perfgate.model.metrics import is_of_host
from perfgate.model.units import (
    count,
    format_difference,
    format_percent,
    format_value,
)
from perfgate.model.verdict import Cause, Diagnosis, Metric, Verdict
from perfgate.scrubber.text import hide

SYMBOLS = {
    Outcome.REGRESSION: "✕",
    Outcome.BROKEN: "!",
    Outcome.INCONCLUSIVE: "?",
    Outcome.IMPROVED: "▼",
    Outcome.PASS: "✓",
}
ADVICE = {
    Outcome.REGRESSION: "Do not ship",
    Outcome.BROKEN: "Nothing sound to compare",
    Outcome.INCONCLUSIVE: "Not shown to be safe",
    Outcome.PASS: "Safe to ship, as far as measured",
}
_CAUSES = {
    Cause.DEVICE: "it ran on another device",
    Cause.BUILD: "the build, not the run",
    Cause.TRANSFER: "the transfer",
    Cause.MEMORY: "how memory is allocated",
    Cause.SUBMISSION: "submission, not execution",
    Cause.KERNEL: "the kernel's execution",
    Cause.THROTTLING: "the card is throttled",
    Cause.UNKNOWN: "cause unknown",
}
# These are the control characters, those that reverse text, and those that XML cannot hold.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A CI runner obeys a line of the log that starts like this, or has this in it.
_COMMAND = re.compile(r"(?m)(?:^[^\S\n]*:(?=:)|#(?=#\w*\[))")
_SIGNALS = {"rss": "RSS", "system": "MemAvailable", "drm": "DRM fdinfo", "heap": "malloc's count"}


def printable(text: str) -> str:
    """Returns the text as any report may show it, without secrets or control characters."""
    return without_controls(hide(text))


def without_controls(text: str) -> str:
    """Replaces control characters, so that a name or a driver's log cannot steer a terminal."""
    return _CONTROL.sub("?", text)


def for_log(text: str) -> str:
    return _COMMAND.sub(r"\g<0> ", printable(text))


def why(diagnosis: Diagnosis) -> str:
    return f"{_CAUSES[diagnosis.cause]} ({'; '.join(diagnosis.evidence)})"


def without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """Keeps only one of the equal notes that the devices of a SKU have."""
    return list({f if f.outcome else (f.code, f.sku, f.message): f for f in findings}.values())


def metric_name(metric: Metric) -> str:
    return metric.metric.replace("_", " ")


def signal_name(signal: str) -> str:
    return _SIGNALS.get(signal, signal.replace("_", " "))


def change(metric: Metric) -> str:
    change = metric.interval[0]
    return "–" if change is None else metric.scale.format_change(change, metric.unit)


def of_peak(metric: Metric) -> str:
    return "" if metric.peak_share is None else f"{metric.peak_share:.0%}"


def interval(metric: Metric) -> str:
    _, low, high = metric.interval
    ends = [metric.scale.format_change(end, metric.unit) for end in (low, high) if end is not None]
    if len(ends) == 1:
        return f"{'at least' if high is None else 'at most'} {ends[0]}"
    return " to ".join(ends) or "–"


def allowed(metric: Metric) -> str:
    if metric.tolerance is None:
        return format_value(metric.limit, metric.unit)
    plain = format_percent(metric.tolerance)
    if not metric.scale.is_relative:
        plain = format_difference(metric.tolerance, metric.unit)
    return f"{plain}, waived" if metric.waiver else plain


def what_happened(metric: Metric) -> str:
    subject = f"{metric.benchmark} {metric_name(metric).removesuffix(' limit')}"
    before, after = (
        format_value(value, metric.unit) for value in (metric.baseline, metric.candidate)
    )
    if metric.limit is not None:
        return f"{subject} is {after}, and {metric.note}"
    if metric.unit == "B/B" and metric.baseline is not None and metric.candidate is not None:
        signal = metric.metric.removesuffix("_slope")
        whose = f"host bytes by {signal_name(signal)}" if is_of_host(signal) else "device bytes"
        return (
            f"{metric.benchmark}: each byte allocated takes {metric.candidate:.2f} {whose}, "
            f"up from {metric.baseline:z.2f}"
        )
    if metric.change is None or not (metric.unit == "s" or metric.unit.endswith("/s")):
        fell = (metric.candidate or 0) < (metric.baseline or 0)
        return f"{subject} {'fell' if fell else 'rose'} from {before} to {after}"
    if metric.change >= 1:
        size = f"{metric.change + 1:.1f} times"
    elif metric.change >= 0.1:
        size = f"{metric.change:.0%}"
    else:
        size = f"{metric.change:.1%}"
    return f"{subject} is {size} slower ({before} to {after})"


def headline(verdict: Verdict) -> str:
    """Sums the verdict up in one sentence, without the name of its outcome."""
    asides: dict[Code, str] = {}
    for finding in verdict.findings:
        if finding.code.has(Trait.IN_HEADLINE) and not finding.outcome:
            asides.setdefault(finding.code, finding.message)
    return "; ".join([_what_decided(verdict), *asides.values()])


def _what_decided(verdict: Verdict) -> str:
    total, counts = count(len(verdict.metrics), "metric"), verdict.counts
    causes = [finding for finding in verdict.findings if finding.outcome is verdict.outcome]
    if verdict.outcome is Outcome.PASS:
        extras = []
        if improved := counts[Outcome.IMPROVED]:
            extras.append(f"{improved} improved")
        if waived := [metric for metric in verdict.metrics if metric.waiver]:
            extras.append(f"{len(waived)} under a waiver")
        which = f"all {total} are" if len(verdict.metrics) > 1 else "the one metric is"
        aside = f" ({', '.join(extras)})" if extras else ""
        return f"{which} shown to be within tolerance{aside}"
    if verdict.outcome is Outcome.INCONCLUSIVE and not causes:
        undecided = counts[Outcome.INCONCLUSIVE]
        forgiven = " (exit 0, as `on_inconclusive: warn` asks)" if verdict.exit_code == 0 else ""
        return (
            f"no regression is shown, but {undecided} of {total} "
            f"{'is' if undecided == 1 else 'are'} undecided{forgiven}"
        )
    slower = [m for m in verdict.metrics if m.measured_worse and m.outcome is verdict.outcome]
    # The median is what people mean by slower, so it speaks first.
    slower.sort(key=lambda metric: metric.metric != "median")
    said = []
    if slower:
        said.append(what_happened(slower[0]))
    if causes:
        said.append(causes[0].message)
    more = len(slower[1:]) + len(causes[1:])
    return "; ".join(said) + (f", with {count(more, 'more failure')}" if more else "")


def stopped_early(verdict: Verdict) -> str | None:
    undecided = [m for m in verdict.metrics if m.outcome is Outcome.INCONCLUSIVE and m.rounds]
    slower = {(m.target, m.rounds) for m in verdict.metrics if m.outcome is Outcome.REGRESSION}
    # A metric with more rounds than the regression had was stopped by the budget.
    is_sequential = verdict.method in ("sequential", "switchback")
    if is_sequential and any((m.target, m.rounds) in slower for m in undecided):
        return (
            f"{count(len(undecided), 'metric')} stayed undecided. "
            "A gate stops at its first regression, unless it is given `--keep-going`."
        )
    return None


def error_rates(verdict: Verdict) -> str:
    if any(finding.code is Code.DRIFT_UNKNOWN for finding in verdict.findings):
        return "no error rate holds where drift is unknown"
    return (
        f"false alarms at most {format_percent(verdict.false_alarm)} of suites, "
        f"false passes at most {format_percent(verdict.false_pass)} for each metric"
    )


def closing_sentence(verdict: Verdict) -> str:
    return f"{verdict.outcome.upper()}: {headline(verdict)}; {error_rates(verdict)}."
