"""`canary judge` compares a fleet's folders of results from before and after a change."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.before_after import judge_fleet
from perfgate.canary.folders import (
    Hosts,
    NodeResults,
    Side,
    names_in,
    narrowed,
    policy_in,
    read_nodes,
    sides_of,
    with_faults,
)
from perfgate.canary.verdict import FleetVerdict
from perfgate.gate.likeness import with_other_work
from perfgate.judge.differences import Visits
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.fleet import Canary
from perfgate.model.pair import Split
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit
from perfgate.readers.folders import Found
from perfgate.readers.globs import refuse_unmatched


def judge_folders(
    before: Path,
    after: Path,
    controls: Collection[str],
    plan: Plan | None,
    skus: Collection[str] = (),
    globs: Sequence[str] = (),
) -> FleetVerdict:
    """Judges a fleet's results from before and after a change.

    Without a matrix, the policy is the one that the first run of `after` was measured under.
    """
    _refuse_overlap(before, after)
    policy = plan.policy if plan else policy_in(after)
    found = [read_nodes(path, policy) for path in (before, after)]
    found[1] = _with_new_alarms(*found)
    old, new = sides_of((before, after), found, plan)
    nodes = _expected_nodes(old, new, plan)
    named_controls = _known_controls(controls, nodes)
    if unknown := sorted(set(skus) - set(nodes)):
        raise InputError(f"--sku: there is no SKU '{unknown[0]}'", suggest(unknown[0], nodes))
    nodes = {sku: members for sku, members in nodes.items() if not skus or sku in skus}
    passed_over = tuple(note.message for side in found for note in side.notes)
    earlier: dict[str, Visits] = {
        sku: {node: found.visit for node, found in old[sku].items()} for sku in nodes
    }
    later: dict[str, Visits] = {
        sku: {node: _after(old[sku].get(node), found) for node, found in new[sku].items()}
        for sku in nodes
    }
    if globs:
        refuse_unmatched(globs, names_in(*earlier.values(), *later.values()))
    results = []
    for sku, members in nodes.items():
        result = judge_fleet(
            sku,
            members,
            before=narrowed(earlier[sku], globs),
            after=narrowed(later[sku], globs),
            controls=named_controls,
            policy=policy,
            split=Split(len(nodes)),
            may_skip=(plan.canary if plan else Canary()).may_skip,
            today=datetime.now(UTC).date(),
        )
        results.append(replace(result, notes=result.notes + passed_over))
    return FleetVerdict(tuple(results), policy.false_alarm, policy.false_pass)


def _refuse_overlap(before: Path, after: Path) -> None:
    old, new = before.resolve(), after.resolve()
    if old == new:
        raise InputError("before and after are the same", "Name two folders.", Place(str(after)))
    if old.is_relative_to(new) or new.is_relative_to(old):
        problem = "one of the two folders lies inside the other"
        raise InputError(problem, "Keep them side by side.", Place(str(after)))


def _with_new_alarms(
    before: Found[list[NodeResults]], after: Found[list[NodeResults]]
) -> Found[list[NodeResults]]:
    """Counts a later log against its node if it tells of trouble that no earlier log has."""
    usual = {form for lines in before.logs.values() for form, _ in lines}
    alarms = {
        file: InputError(f"it tells of trouble: '{line.text}'", "", Place(str(file)))
        for file, lines in after.logs.items()
        for (form, _), line in reversed(lines.items())
        if line.is_alarm and form not in usual
    }
    passed_over = [file for file in after.passed_over if file not in alarms]
    return replace(after, damaged=after.damaged | alarms, passed_over=passed_over)


def _expected_nodes(before: Side, after: Side, plan: Plan | None) -> dict[str, list[str]]:
    """Returns by SKU the nodes that the matrix lists, or that have a result from either time."""
    listed = {name: sku.nodes for name, sku in plan.skus.items() if sku.nodes} if plan else {}
    return {
        sku: list(dict.fromkeys([*listed.get(sku, ()), *before[sku], *after[sku]]))
        for sku in dict.fromkeys([*before, *after, *listed])
    }


def _known_controls(controls: Collection[str], nodes: Mapping[str, Sequence[str]]) -> set[str]:
    known = [node for members in nodes.values() for node in members]
    hosts, found = Hosts(known), set()
    for name in sorted(controls):
        if (node := hosts.find(name)) is None:
            problem = f"--control: there is no result of '{name}'"
            raise InputError(problem, suggest(name, known[:200]))
        found.add(node)
    return found


def _after(before: NodeResults | None, after: NodeResults) -> Visit:
    """Returns the node's later visit, with a fault for each benchmark that now does other work."""
    if before is None:
        return after.visit
    faults = with_other_work(after.outline, [before.outline], [after.outline]).faults
    return with_faults(faults, after.visit)
