"""Makes English of a canary's reasons. Nothing reads these words back."""

from perfgate.canary.verdict import FAILED, UPGRADED, Decision, SkuResult
from perfgate.model.direction import Direction, direction_of
from perfgate.model.findings import Outcome
from perfgate.model.fleet_reason import Because, FleetReason
from perfgate.model.metrics import kind_of
from perfgate.model.units import count, format_percent, format_value, some
from perfgate.model.verdict import Cell
from perfgate.report.words import change, is_bounded, known, note

MOST_NAMES = 12
_ANY_METRIC = Direction("worse", "better")
_AS_BEFORE = "loads the same driver, modules and libraries as before"
_SENTENCES = {
    Because.QUOTE: "{text}",
    Because.FAULT: "{fault}: {text}",
    Because.CHANGE: "{metric} {change}{on_device}",
    Because.LIMIT: "{metric}: {note}",
    Because.UNCHANGED: f"it {_AS_BEFORE}",
    Because.NO_BEFORE: "there is no result from before",
    Because.NO_AFTER: "there is no result from after",
    Because.HAS_STACK: "it has {found} loaded",
    Because.GOT_NEW: "it has {stack} loaded, though this rollout did not leave it there",
    Because.LOST_NEW: "it has {found} loaded, and no longer {stack}",
    Because.NO_ROOM: "`max_out` leaves no room to roll it back",
    Because.NO_PROOF: "it does not show what it has loaded: {cause}",
    Because.ALIKE: "what it loads does not tell the two stacks apart; give each an `expect`",
    Because.STILL_NEW: "after its rollback, it still loads the new stack",
    Because.NOT_OLD: "after its rollback, it does not load {stack}",
    Because.BROKEN_AFTER_ROLLBACK: "after its rollback, {cause}",
    Because.HARMS: "it harms {nodes}: {cause}",
    Because.HARMS_SOME: "it harms {nodes}, though not {others}: {cause}",
    Because.TOO_MANY_FAILED: "{named} of {total} nodes failed, too many for bad luck ({nodes}): "
    "{cause}",
    Because.MEAN_WORSE: "{metric} is {change} over {total} nodes",
    Because.BY_OPERATOR: "the operator rolled it back",
    Because.NODES_LOST: "{nodes} did not come back sound: {cause}",
    Because.NOT_JUDGED: "{nodes} could not be judged: {cause}",
    Because.TOO_MANY_LEFT_OUT: "{named} of {total} nodes are left out ({nodes}), "
    "and `may_skip` allows {percent}",
    Because.HARM_UNCONFIRMED: "it harms {nodes}, and no second node confirms that: {cause}",
    Because.MAY_BE_FAR_WORSE: "{nodes} may be far worse ({cause}), "
    "though the runs scatter too much to prove it; measure again",
    Because.NONE_SOUND: "no node is shown to be sound under the new stack",
    Because.OF_NODES: "{nodes}: {cause}",
    Because.METRICS_UNPROVED: "{count} of {metrics} not shown to be within tolerance, "
    "such as {metric}: {note}",
    Because.MAX_OUT: "`max_out` allows no more nodes out of service than {nodes}",
    Because.NOT_RECHECKED: "{nodes} could not be reserved, to be measured after the soak",
    Because.STOPPED: "{text} stopped the rollout",
    Because.UNDER_WAY: "the rollout is under way, at {count} of {total} nodes",
    Because.PAUSED: "the rollout is paused, at {count} of {total} nodes",
    Because.CONTROLLER_GONE: "its controller is gone, at {count} of {total} nodes",
    Because.NO_DECISION: "it has no decision, at {count} of {total} nodes",
    Because.NO_RESULTS: "none of its nodes has a result; "
    "if that is meant, pick the others with --sku",
    Because.COPIES_OF_BEFORE: "the results of {nodes} are copies of those from before; "
    "measure again",
    Because.COPIES_OF_ONE: "all later results are copies of one; gather each node's own",
    Because.NONE_CHANGED: f"no node took a new stack: each {_AS_BEFORE}",
    Because.NO_SOUND_CONTROL: "no control has a sound result from both times ({nodes})",
    Because.CONTROL_CHANGED: "{nodes} loads another stack than before, and so is no control",
    Because.CONTROLS_MOVED: "the controls moved by {drift}, and tables do not show that they kept "
    "the old stack; measure with `perfgate run`",
    Because.MAY_BE_CONTROL: "name a control node with --control",
    Because.GOT_WORSE: "{nodes} got worse ({cause}); roll back and measure again, "
    "to tell a bad node from a bad driver",
    Because.WITHIN_TOLERANCE: "{all_are} shown to be within tolerance "
    "over {count} of {total} nodes",
    Because.NOT_PASSED: "not passed: {nodes}",
    Because.NOT_CHANGED: "not changed: {many_nodes}",
    Because.WITHOUT_CONTROLS: "without control nodes, any drift of the whole fleet counts as the "
    "stack's",
    Because.DRIFT_TAKEN_OFF: "the controls moved by up to {drift}, which is taken off",
}


def in_words(reason: FleetReason | None) -> str:
    """Returns the reason as a person reads it, or nothing if there is none."""
    if reason is None:
        return ""
    fraction, metrics = reason.fraction, reason.metrics
    # The cause is the first node's, and the others may have changed by more or by less.
    is_of_first = reason.cause and reason.cause.cell and len(reason.nodes) > 1
    said = _SENTENCES[reason.why].format(
        **_of_metric(reason),
        text=reason.text,
        stack=reason.stack,
        found=reason.text or "another stack",
        fault=": ".join(filter(None, (reason.code, reason.benchmark))),
        on_device=f" on {reason.device}" if reason.device else "",
        nodes=some(reason.nodes),
        many_nodes=some(reason.nodes, MOST_NAMES),
        named=len(reason.nodes),
        count=reason.count,
        total=reason.total,
        others=count(reason.count, "other"),
        metrics=count(metrics, "metric"),
        all_are=f"all {metrics} metrics are" if metrics > 1 else "the one metric is",
        percent=format_percent(fraction),
        drift=f"{_ANY_METRIC.size(fraction)} for the {_ANY_METRIC.word(fraction)}",
        cause=in_words(reason.cause) + (f" (on {reason.nodes[0]})" if is_of_first else ""),
    )
    return f"{in_words(reason.earlier)}; {said}" if reason.earlier else said


def _of_metric(reason: FleetReason) -> dict[str, str]:
    if cell := reason.cell:
        return {"metric": f"{reason.benchmark} {cell.metric}", "change": _with_unit(cell)}
    if metric := reason.metric:
        return {
            "metric": f"{metric.benchmark} {metric.metric}",
            "change": "worse" if metric.interval[0] is None else change(metric),
            "note": note(metric) or "worse",
        }
    return {}


def _direction(cell: Cell) -> Direction:
    return direction_of(cell.metric, cell.unit or kind_of(cell.metric).unit, cell.sign)


def change_of(cell: Cell) -> str:
    """Returns a node's change for a table, such as "12.0% slower"."""
    return _direction(cell).change(cell.change)


def _with_unit(cell: Cell) -> str:
    """Returns a node's change for a sentence, where a difference needs its whole unit."""
    words = _direction(cell)
    if cell.change is None:
        return "not measured"
    if words.difference_unit is None:
        return words.change(cell.change)
    return f"{format_value(abs(cell.change), words.difference_unit)} {words.word(cell.change)}"


def why_decided(sku: SkuResult) -> str:
    """Returns the reason for a SKU's decision. A HOLD first says what it has shown."""
    upgraded = sum(node.status in UPGRADED for node in sku.nodes)
    is_worse = any(node.status in FAILED for node in sku.nodes) or any(
        metric.outcome.rank < Outcome.INCONCLUSIVE.rank for metric in sku.metrics
    )
    has_bounds = upgraded and any(map(is_bounded, sku.metrics))
    if sku.decision is not Decision.HOLD or is_worse or not has_bounds:
        return in_words(sku.reason)
    bounds = "; ".join(known(sku.metrics))
    return f"on average over {count(upgraded, 'node')}, {bounds}; {in_words(sku.reason)}"
