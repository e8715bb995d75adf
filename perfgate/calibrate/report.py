"""The report of a calibration, with the policy that would suit the node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from perfgate.calibrate.calibration import Calibration, Sensitivity
from perfgate.model.findings import Outcome
from perfgate.model.metrics import kind_of
from perfgate.model.units import format_percent, format_value
from perfgate.report.document import Document, Line, Section, Table
from perfgate.report.groups import finding_lines
from perfgate.report.next_steps import Invocation


def suggested_policy(calibration: Calibration) -> str:
    """Returns YAML for the SKU, or nothing if the policy in force suits this node."""
    wider: dict[str, dict[str, Sensitivity]] = defaultdict(dict)
    for metric in calibration.metrics:
        if _suggested(metric) > metric.tolerance:
            by_rule, rule = wider[metric.benchmark], kind_of(metric.metric).rule
            by_rule[rule] = max(by_rule.get(rule, metric), metric, key=_suggested)
    if not wider:
        return ""
    lines = ["policy:", "  benchmarks:"]
    for name, by_rule in wider.items():
        rules = ", ".join(f"{rule}: {_written(metric)}" for rule, metric in by_rule.items())
        lines.append(f"    {name}: {{{rules}}}")
    return "\n".join(lines)


def _suggested(one: Sensitivity) -> float:
    return one.suggested_tolerance or 0.0


def _written(one: Sensitivity) -> str:
    if kind_of(one.metric).tolerates_bytes:
        return f"{_suggested(one) / 1024:.0f}KiB"
    return format_percent(_suggested(one))


def _size(one: Sensitivity, value: float | None) -> str:
    if value is None:
        return "too few samples"
    kind = kind_of(one.metric)
    return f"{value:.1%}" if kind.scale.is_relative else format_value(value, kind.unit)


def calibration_document(calibrations: Iterable[Calibration]) -> Document:
    return Document(
        [
            Section(f"{device.target}: {device.stack} against itself", list(_parts(device)))
            for device in calibrations
        ]
    )


def _parts(calibration: Calibration) -> Iterator[Line | Table]:
    yield from finding_lines(calibration.findings, False, Invocation().remedy)
    if not calibration.replays:
        return
    header = ("benchmark", "metric", "tolerance", "passes", "smallest change found")
    rows = [
        (
            m.benchmark,
            m.metric,
            _size(m, m.tolerance),
            f"{m.passes:.0%}",
            _size(m, m.smallest_change),
        )
        for m in calibration.metrics
    ]
    yield Table(header, rows, header[2:])
    yield Line(
        f"{calibration.rounds} rounds ended in `{calibration.outcome}`. Of {calibration.replays} "
        f"replays with the sides swapped in random rounds, {calibration.false_alarms} raised a "
        f"false alarm and {calibration.passes} passed whole."
    )
    if calibration.outcome == Outcome.REGRESSION.value:
        yield Line(
            "That is a false alarm. If it comes again, the sides do not meet the same machine."
        )
    if any(metric.suggested_tolerance is None for metric in calibration.metrics):
        yield Line("Some metrics had too few samples: raise the budget, or gate only their median.")
    if policy := suggested_policy(calibration):
        yield Line(
            "A gate measures undecided metrics only, so it passes more often than this.\n"
            "If it stays inconclusive, raise the budget, "
            f"or put this under SKU {calibration.target.sku}:\n"
        )
        yield Line(policy)
    elif calibration.passes:
        yield Line("The policy suits this node as it is.")
