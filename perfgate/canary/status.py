"""Says where a rollout stands: its timeline, its controller, and what nodes in doubt now show."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from perfgate.canary.decision import doubt
from perfgate.canary.entries import (
    Approved,
    Batch,
    Decided,
    Event,
    Found,
    Judged,
    Requested,
    Soaking,
    Steered,
)
from perfgate.canary.journal import Readings
from perfgate.canary.query_stacks import StackQuery
from perfgate.canary.siblings import disputed, journalled, siblings_of
from perfgate.canary.state import Rollout
from perfgate.canary.steering import Action, last_presence, live_presence, order_for
from perfgate.canary.verdict import (
    RETRIED,
    UNKNOWN,
    UPGRADED,
    Control,
    ControllerState,
    Decision,
    FleetVerdict,
    Status,
)
from perfgate.canary.waves import most_in_doubt
from perfgate.canary.words import in_words
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.node_states import Hook, Hooked
from perfgate.measure.selection import Selection, places_of
from perfgate.model.errors import InputError, Place
from perfgate.model.fleet_reason import Because
from perfgate.model.plan import Plan
from perfgate.model.units import count, some
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.store.locks import folder_holder

_UNDECIDED = {
    ControllerState.RUNNING: Because.UNDER_WAY,
    ControllerState.PAUSED: Because.PAUSED,
    ControllerState.GONE: Because.CONTROLLER_GONE,
    ControllerState.FINISHED: Because.NO_DECISION,
}


def verdict_so_far(
    rollout: Rollout, state: Path, holder: str | None, skus: Collection[str] = ()
) -> FleetVerdict:
    """Returns the verdict on these SKUs, or else on all. `holder` says who runs the rollout now."""
    skus = [sku for sku in rollout.courses if not skus or sku in skus]
    control = _control(rollout, state, holder, skus)
    verdict = rollout.verdict(_UNDECIDED[control.state])
    return replace(verdict, skus=tuple(s for s in verdict.skus if s.sku in skus), control=control)


def _control(rollout: Rollout, folder: Path, holder: str | None, skus: Sequence[str]) -> Control:
    undecided = [sku for sku in skus if sku not in rollout.decided]
    presence = live_presence(folder) if holder else last_presence(folder)
    last_entry = rollout.history[-1][0]
    heartbeat = max(last_entry, presence.heartbeat) if presence else last_entry
    if holder and presence and presence.waits_for:
        state, words = ControllerState.PAUSED, f"{presence.waits_for}; it is {holder}"
    elif holder:
        state, words = ControllerState.RUNNING, f"it is {holder}"
        order = order_for(folder, presence) if presence else None
        if order and order.action in (Action.PAUSE, Action.STOP):
            words += f"; {order.by} has asked it to {order.action}"
    elif rollout.finished and not undecided:
        state, words = ControllerState.FINISHED, f"it ended at {last_entry:%Y-%m-%d %H:%M} UTC"
    else:
        state = ControllerState.GONE
        words = f"it was last heard of at {heartbeat:%Y-%m-%d %H:%M} UTC"

    def needs_undoing(sku: str) -> bool:
        is_reserved = not rollout.hooks.reserved.isdisjoint(rollout.nodes[sku])
        is_left = bool(rollout.not_back(sku)) or is_reserved
        return is_left and not rollout.has_decision(sku, Decision.GO)

    requests = [rollout.requests[sku] for sku in skus]
    held = [sku for sku in skus if _could_go_on(rollout, sku)]
    return Control(
        state=state,
        words=words,
        heartbeat=heartbeat,
        timeline=timeline(rollout, skus),
        go_on=tuple(dict.fromkeys(rollout.requests[sku].flags for sku in undecided + held)),
        to_undo=tuple(filter(needs_undoing, skus)),
        to_bisect={request.course.sku: request.globs for request in requests if request.is_pinned},
        stacks={
            node: rollout.known_stack(sku, node) for sku in skus for node in rollout.nodes[sku]
        },
        is_rollback=bool(presence and presence.is_rollback),
    )


def _could_go_on(rollout: Rollout, sku: str) -> bool:
    """Whether the SKU has a HOLD that another run could get past."""
    if not rollout.has_decision(sku, Decision.HOLD) or rollout.having(sku, Status.HARMED):
        return False
    nodes = rollout.nodes[sku].values()
    may_learn = len(rollout.having(sku, *UPGRADED)) < most_in_doubt(len(nodes))
    has_work = bool(rollout.requested(sku, Status.WAITING, Status.LOST, *RETRIED))
    return has_work and (may_learn or not doubt(nodes, rollout.assessment(sku).metrics))


def selection_for(plan: Plan, rollout: Rollout, skus: Sequence[str]) -> Selection:
    """Reaches the nodes that the rollout has, whichever the matrix or the scheduler lists now."""
    place = Place(str(plan.path))
    if not plan.fleet:
        raise InputError("the matrix has no `fleet`", "Put the rollout's `fleet` back.", place)
    if missing := [sku for sku in skus if sku not in plan.skus]:
        remedy = "Put it back, or choose the others with --sku."
        raise InputError(f"the matrix lacks the rollout's SKU '{missing[0]}'", remedy, place)
    with_nodes = {sku: replace(plan.skus[sku], nodes=rollout.courses[sku].nodes) for sku in skus}
    return places_of(replace(plan, skus=plan.skus | with_nodes), skus, (), here=False)


def access_for(selection: Selection, rollout: Rollout, progress: Progress) -> NodeAccess:
    globs = {sku: request.globs for sku, request in rollout.requests.items()}
    return NodeAccess(selection, progress, globs)


def status(
    read_plan: Callable[[], Plan],
    home: Path,
    state: Path,
    asks_all: bool,
    made_by: Invocation,
    progress: Progress,
) -> FleetVerdict:
    """Returns the rollout's verdict so far.

    Where no controller is at work, the nodes in doubt are asked. The journal stays as it is.
    """
    holder = folder_holder(state)
    rollout = journalled(home, state, made_by)
    verdict = verdict_so_far(rollout, state, holder)
    assert verdict.control
    if verdict.control.state is ControllerState.RUNNING:
        if asks_all:
            progress.note("no node is asked while the controller is at work")
        return verdict
    in_doubt = disputed(rollout, siblings_of(home, state))
    for sku in rollout.courses:
        in_doubt.update(rollout.having(sku, Status.CHANGING, Status.LOST))
    entries, finished = len(rollout.history), rollout.finished
    for sku, results in rollout.nodes.items():
        unknown = [replace(results[node], loaded=UNKNOWN) for node in results if node in in_doubt]
        rollout.add(Judged(sku, tuple(unknown)))
        if nodes := [node for node in results if asks_all or node in in_doubt]:
            try:
                _ask(read_plan(), Readings(state, rollout), sku, nodes, progress)
            except InputError as error:  # A report needs no matrix, unless it is told to ask.
                if asks_all:
                    raise
                progress.note(f"{sku}: {some(nodes)} cannot be asked: {error.problem}")
    del rollout.history[entries:]
    rollout.finished = finished
    return verdict_so_far(rollout, state, holder)


def _ask(plan: Plan, readings: Readings, sku: str, nodes: list[str], progress: Progress) -> None:
    progress.note(f"{sku}: asking {some(nodes, 10)} what is loaded")
    access = access_for(selection_for(plan, readings.rollout, [sku]), readings.rollout, progress)
    for node, found in StackQuery(sku, plan, readings, access).ask(nodes).items():
        if isinstance(found, Found):
            readings.rollout.add(found)
        else:
            progress.note(f"{sku}: {node} does not show it: {in_words(found)}")


def timeline(rollout: Rollout, skus: Collection[str]) -> tuple[tuple[datetime, str], ...]:
    """Returns what has happened to these SKUs, oldest first."""
    nodes = {node for sku in skus for node in rollout.nodes[sku]}
    statuses: dict[str, Status] = {}
    return tuple(
        (at, line)
        for at, event in rollout.history
        if not isinstance(event, Hooked) or event.node in nodes
        for line in _lines(event, skus, statuses)
    )


def _lines(event: Event, skus: Collection[str], statuses: dict[str, Status]) -> Iterator[str]:
    """Yields the timeline's lines for one event.

    `statuses` has what each node was last said to be, and is brought up to date.
    """
    match event:
        case Requested(course=course) if course.sku in skus:
            size = count(len(event.nodes), "node")
            yield f"{course.sku}: a run begins, to take {size} from {course.old} to {course.new}"
        case Batch() if event.sku in skus:
            yield f"{event.sku}: {event.in_words}"
        case Hooked(state="failed"):
            yield f"{event.node}: {event.detail}"
        case Hooked(state="done", hook=Hook.ROLLBACK | Hook.DRAIN, is_absent=False):
            yield f"{event.node}: the {event.hook} hook has run"
        case Judged() if event.sku in skus:
            groups = defaultdict(list)
            for result in event.nodes:
                if statuses.get(result.node, Status.WAITING) is not result.status:
                    statuses[result.node] = result.status
                    groups[result.status].append(result.node)
            for status, names in groups.items():
                if status not in (Status.CHANGING, Status.WAITING):
                    yield f"{event.sku}: {some(names, 10)} {status}"
        case Found() if event.sku in skus:
            yield f"{event.sku}: {event.node} shows {event.stack or 'another stack'}"
        case Soaking():
            yield f"wave {event.wave} soaks until {event.until:%H:%M} UTC"
        case Steered():
            yield f"{event.action} by {event.by}"
        case Approved():
            yield f"wave {event.wave} approved by {event.by}"
        case Decided() if event.sku in skus:
            yield f"{event.sku}: {event.decision.upper()}: {in_words(event.reason)}"
