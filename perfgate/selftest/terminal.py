"""This module renders the selftest's checks, for a terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from perfgate.model.units import count
from perfgate.report.terminal import LOG_LINES, plain
from perfgate.selftest.record import Record
from perfgate.store import documents

_STYLES = {"pass": "green", "warn": "bold yellow", "fail": "bold red", "skipped": "dim"}


def render_checks(record: Record) -> Iterator[RenderableType]:
    """The benchmarks that gave the right result are only counted."""
    right: Counter[str] = Counter()
    for check in record.checks:
        if check.outcome == "pass" and not check.detail:
            right[check.name.partition(": ")[0]] += 1
            continue
        label = plain(f"{check.outcome:8}", _STYLES[check.outcome])
        yield label + plain(f"{check.name}: {check.detail}")
        for line in check.log.splitlines()[-LOG_LINES // 2 :] if check.outcome == "fail" else ():
            yield plain(f"{'':8}| {line[:200]}", "dim")
    for subject, number in right.items():
        said = f"{subject}: {count(number, 'benchmark')} gave the right result"
        yield plain(f"{'pass':8}", _STYLES["pass"]) + plain(said)


def closing_line(record: Record) -> RenderableType:
    counts = Counter[str](check.outcome for check in record.checks)
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _STYLES if counts[outcome])
    said = f": {tally}, in {record.seconds:g} s."
    if record.outcome == "fail":
        said += " Send the report to perfgate's maintainers; it names no host, user or card."
    return plain(record.outcome.upper(), _STYLES[record.outcome]) + plain(said)


def render_selftest_json(record: Record) -> str:
    return documents.encode("selftest", record, indent=1).decode()
