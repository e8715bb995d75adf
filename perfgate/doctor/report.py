"""The report of the doctor: its document and its JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from perfgate.model.checkup import PROBED, Checkup, Examination, Health
from perfgate.model.units import count, some
from perfgate.report.document import Document, Line, Tag, Tone
from perfgate.report.groups import LOG_LINES
from perfgate.report.json import dump

_TONES = {Health.FAIL: Tone.REGRESSION, Health.WARN: Tone.INCONCLUSIVE, Health.OK: Tone.PASS}
_FEW_NODES = 3  # With more nodes, only what is wrong is shown.


def doctor_document(found: Examination) -> Document:
    counts = Counter(check.health for check in found.checks)
    tally = ", ".join(f"{counts[health]} {health}" for health in Health if counts[health])
    advice = ". Mend the first failure first" if counts[Health.FAIL] > 1 else ""
    outcome = Health.OK if found else Health.FAIL
    return Document(list(_lines(found)), Tag(outcome, _TONES[outcome]), tally + advice)


def probe_document(found: Examination) -> Document:
    """Returns one line: the first failure, or else what was probed and the first warning."""
    wrong = found.failures or [check for check in found.checks if check.health is Health.WARN]
    said = [check.saw for check in found.checks if found and check.topic == PROBED]
    if wrong:
        more = f" (and {count(len(wrong) - 1, 'other')}; see --json)" if wrong[1:] else ""
        first = f"{wrong[0].topic}: {wrong[0].saw}{more}"
        said.append(f"warning: {first}" if found else f"{first}. {wrong[0].remedy}")
    outcome = Health.OK if found else Health.FAIL
    return Document([Line(" ".join("; ".join(said).split()), outcome, _TONES[outcome])])


def _lines(found: Examination) -> Iterator[Line]:
    """Yields a line for each check, once for all the nodes that have it in common."""
    nodes: dict[Checkup, list[str]] = defaultdict(list)
    for check in found.checks:
        nodes[replace(check, node=None)] += [check.node] if check.node else []
    many = len({check.node for check in found.checks}) > _FEW_NODES
    with_stack = len({check.stack for check in found.checks} - {None}) > 1
    for check, where in nodes.items():
        is_wrong = check.health in (Health.FAIL, Health.WARN)
        if many and not is_wrong:
            continue
        place = " ".join(filter(None, [some(where), check.stack if with_stack else None]))
        topic = f"{check.topic} ({place})" if place else check.topic
        advice = " ".join(filter(None, [check.means, check.remedy]))
        below = [Line(advice, log=check.log.splitlines()[-LOG_LINES // 2 :])] if is_wrong else []
        tone = _TONES.get(check.health, Tone.SOFT)
        yield Line(f"{topic}: {check.saw}", f"{check.health:11}", tone, below, joint=" ")


def render_doctor_json(found: Examination) -> str:
    return dump("doctor", {"ok": bool(found), "checks": list(map(vars, found.checks))})
