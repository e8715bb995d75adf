"""What `calibrate` tells the user."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from perfgate.calibrate.calibration import Calibration, Sensitivity
from perfgate.model.metrics import kind_of
from perfgate.model.units import format_percent, format_value
from perfgate.report.terminal import findings_text, plain, table


def suggested_policy(calibration: Calibration) -> str:
    """YAML for the SKU, or nothing where the policy in force suits this node."""
    wider: dict[str, dict[str, float]] = defaultdict(dict)
    for one in calibration.metrics:
        if one.suggested_tolerance and one.suggested_tolerance > one.tolerance:
            own, key = wider[one.benchmark], kind_of(one.metric).rule
            own[key] = max(one.suggested_tolerance, own.get(key, 0))
    lines = [
        f"    {name}: {{{', '.join(f'{k}: {_written(k, v)}' for k, v in own.items())}}}"
        for name, own in wider.items()
    ]
    return "\n".join(["policy:", "  benchmarks:", *lines]) if lines else ""


def _written(rule: str, tolerance: float) -> str:
    in_bytes = rule in ("leak_tolerance", "footprint_tolerance")
    return f"{tolerance / 1024:.0f}KiB" if in_bytes else format_percent(tolerance)


def _size(one: Sensitivity, value: float | None) -> str:
    if value is None:
        return "too few samples"
    kind = kind_of(one.metric)
    return f"{value:.1%}" if kind.scale.is_relative else format_value(value, kind.unit)


def render_calibration(calibration: Calibration) -> Iterator[RenderableType]:
    yield plain(f"\n{calibration.target}: {calibration.stack} against itself", "bold")
    yield from findings_text(calibration.findings, with_place=False)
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
    yield table(header, rows, header[2:])
    yield plain(
        f"\n{calibration.rounds} rounds ended in `{calibration.outcome}`. Of {calibration.replays} "
        f"replays with the sides swapped in random rounds, {calibration.false_alarms} raised a "
        f"false alarm and {calibration.passes} passed whole."
    )
    if calibration.outcome == "regression":
        yield plain(
            "That is a false alarm. If it comes again, the sides do not meet the same machine."
        )
    if any(metric.suggested_tolerance is None for metric in calibration.metrics):
        yield plain(
            "Some metrics had too few samples: raise the budget, or gate only their median."
        )
    if policy := suggested_policy(calibration):
        yield plain(
            "A gate measures undecided metrics only, so it passes more often than this.\n"
            "If it stays inconclusive, raise the budget, "
            f"or put this under SKU {calibration.target.sku}:\n"
        )
        yield plain(policy)
    elif calibration.passes:
        yield plain("The policy suits this node as it is.")
