"""A fleet from one look before and one after, with no rollback to tell a node from a driver."""

from collections.abc import Collection, Sequence
from datetime import date

from perfgate.canary import decision as rulings
from perfgate.canary.verdict import UPGRADED, Decision, NodeResult, SkuResult, Status
from perfgate.judge import error_rates
from perfgate.judge.differences import Differences, Visits
from perfgate.judge.fleet import Evidence, NodeVerdict
from perfgate.judge.readings import is_unchanged, loaded_by
from perfgate.model.findings import Outcome
from perfgate.model.policy import Policy
from perfgate.model.reading import Visit, faults_of, is_silent
from perfgate.model.units import format_change, some
from perfgate.model.verdict import Metric

MAY_BE_WORSE = 0.05  # of a SKU's nodes, as bad nodes and not as the driver's doing
MOST_DRIFT = 4  # tolerances, of controls that nothing proves to be unchanged
UNCHANGED = "it loads the same driver, modules and libraries as before"
_STATUS_OF = {
    Outcome.PASS: Status.PASSED,
    Outcome.INCONCLUSIVE: Status.UNDECIDED,
    Outcome.REGRESSION: Status.WORSE,
    Outcome.BROKEN: Status.STALE,
}


def unusable(node: str, visit: Visit) -> NodeResult | None:
    """A node whose baseline cannot be used."""
    if not (faults := faults_of(visit)):
        return None
    what = f"{faults[0].benchmark}: " if faults[0].benchmark else ""
    status = Status.SILENT if is_silent(visit) else Status.FAULTY
    reason = f"{faults[0].code}: {what}{faults[0].message}"
    return NodeResult(node, status, reason, loaded=loaded_by(visit))


def unchanged(before: Visit, after: Visit) -> bool:
    return is_unchanged(before[0].measurement, after[0].measurement)


def node_result(node: str, verdict: NodeVerdict, after: Visit, stale: bool) -> NodeResult:
    if is_silent(after):
        return NodeResult(node, Status.LOST, faults_of(after)[0].message)
    if stale and verdict.outcome is not Outcome.BROKEN:
        return NodeResult(node, Status.STALE, UNCHANGED, loaded=loaded_by(after))
    status = _STATUS_OF[verdict.outcome]
    return NodeResult(node, status, verdict.reason, loaded=loaded_by(after), cells=verdict.cells)


def judge_fleet(
    sku: str,
    nodes: Sequence[str],
    before: Visits,
    after: Visits,
    controls: Collection[str],
    policy: Policy,
    split: error_rates.Split,
    may_skip: float,
    today: date | None,
) -> SkuResult:
    results: dict[str, NodeResult] = {}
    for node in nodes:
        if node not in before:
            status = Status.STALE if node in after else Status.SILENT
            results[node] = NodeResult(node, status, "there is no result from before")
        elif bad := unusable(node, before[node]):
            results[node] = bad
        elif node not in after:
            status = Status.SILENT if node in controls else Status.LOST
            results[node] = NodeResult(node, status, "there is no result from after")
    sound = {node: before[node] for node in nodes if node not in results}
    evidence = Evidence(sku, sound, policy, split, today)
    shift = evidence.add(sound, after, controls)
    same = {node for node in shift.nodes if unchanged(before[node], after[node])}
    notes = evidence.notes()
    if same and len(same) == len(shift.nodes):
        same, notes = set(), ("every node loads the same stack as before", *notes)
    if copies := [n for n in shift.nodes if before[n][0].levels == after[n][0].levels]:
        notes = (f"the results of {some(copies)} are the very same as before: copies?", *notes)
    for node in sound:
        if node in controls:
            kept = NodeResult(node, Status.CONTROL, loaded=loaded_by(after[node]))
            results[node] = unusable(node, after[node]) or kept
        else:
            part = error_rates.node_share_among(len(shift.nodes))
            verdict = evidence.judge_node(shift, node, after[node], part)
            results[node] = node_result(node, verdict, after[node], node in same)

    ordered = tuple(results[node] for node in nodes)
    upgraded = {result.node for result in ordered if result.status in UPGRADED}
    metrics = evidence.judge_sku(upgraded, error_rates.MEAN_SHARE)
    decision, reason = _ruling(
        ordered, metrics, error_rates.sku_alpha(policy.false_alarm, split), may_skip
    )
    named = [node for node in nodes if node in controls]
    if decision is Decision.GO and (doubt := _doubtful(named, shift, evidence, before, after)):
        decision, reason = Decision.HOLD, doubt
    stacks = [
        next((one.stack.name for n in shift.nodes if (one := side[n][0].measurement).stack), None)
        for side in (before, after)
    ]
    return SkuResult(
        *(sku, decision, reason, stacks[0], stacks[1], ordered),
        *(tuple(metrics), evidence.slow_before(), notes),
    )


def _doubtful(
    controls: Sequence[str], shift: Differences, evidence: Evidence, before: Visits, after: Visits
) -> str | None:
    """A control that got the new stack would hide all that it does."""
    if controls and not shift.controls:
        return f"no control has a sound result from both times ({some(controls)})"
    known = [node for node in shift.controls if before[node][0].measurement.fingerprint]
    if changed := [node for node in known if not unchanged(before[node], after[node])]:
        return f"{some(changed)} loads another stack than before, and so is no control"
    tolerances, change = evidence.largest_drift()
    if not known and tolerances > MOST_DRIFT:
        return (
            f"the controls moved by {format_change(change)}, and tables do not show that they "
            "kept the old stack; measure with `perfgate run`"
        )
    return None


def _ruling(
    nodes: Sequence[NodeResult], metrics: Sequence[Metric], alarms: float, may_skip: float
) -> rulings.Ruling:
    answering = [node for node in nodes if node.status is not Status.LOST]
    ruling = rulings.stop(answering, metrics, alarms) or rulings.halt(nodes, may_skip)
    stale, worse = ([n for n in nodes if n.status is s] for s in (Status.STALE, Status.WORSE))
    if not ruling and stale:
        names = some([node.node for node in stale])
        hint = "; name a control node with --control" * (stale[0].reason == UNCHANGED)
        ruling = Decision.HOLD, f"{names}: {stale[0].reason}{hint}"
    if not ruling and len(worse) > MAY_BE_WORSE * len(nodes):
        names = some([node.node for node in worse])
        said = f"{names} got worse ({worse[0].reason}); roll back and measure again"
        ruling = Decision.HOLD, f"{said}, to tell a bad node from a bad driver"
    return ruling or rulings.doubt(nodes, metrics) or rulings.go(nodes, metrics)
