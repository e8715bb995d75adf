"""This module renders the doctor's checks, for a terminal and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType

from perfgate.model.checkup import Checkup, Examination, Health
from perfgate.model.units import some
from perfgate.report.json import dump
from perfgate.report.terminal import LOG_LINES, plain

_STYLES = {Health.FAIL: "bold red", Health.WARN: "bold yellow", Health.OK: "green"}
_INDENT = " " * 12
_FEW_NODES = 3  # With more nodes, only what is wrong is shown.


def render_doctor(found: Examination) -> Iterator[RenderableType]:
    """What several nodes have in common is said once."""
    nodes: dict[Checkup, list[str]] = defaultdict(list)
    for check in found.checks:
        nodes[replace(check, node=None)] += [check.node] if check.node else []
    many = len({check.node for check in found.checks}) > _FEW_NODES
    with_stack = len({check.stack for check in found.checks} - {None}) > 1
    for check, where in nodes.items():
        is_wrong = check.health in (Health.FAIL, Health.WARN)
        if is_wrong or not many:
            place = " ".join(filter(None, [some(where), check.stack if with_stack else None]))
            label = plain(f"{check.health:11} ", _STYLES.get(check.health, "dim"))
            topic = f"{check.topic} ({place})" if place else check.topic
            yield label + plain(f"{topic}: {check.saw}")
        if is_wrong:
            yield plain(_INDENT + " ".join(filter(None, [check.means, check.remedy])))
            for line in check.log.splitlines()[-LOG_LINES // 2 :]:
                yield plain(f"{_INDENT}| {line[:200]}", "dim")
    counts = Counter(check.health for check in found.checks)
    tally = ", ".join(f"{counts[health]} {health}" for health in Health if counts[health])
    label = plain("OK", _STYLES[Health.OK]) if found else plain("FAIL", _STYLES[Health.FAIL])
    advice = " Mend the first failure first." if counts[Health.FAIL] > 1 else ""
    yield label + plain(f": {tally}.{advice}")


def render_doctor_json(found: Examination) -> str:
    return dump("doctor", {"ok": bool(found), "checks": list(map(vars, found.checks))})
