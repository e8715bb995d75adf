"""Runs one controller in a rollout's folder, and gives it an operator's orders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.controller import Controller
from perfgate.canary.entries import Atypical, Begun, Requested
from perfgate.canary.forecast import forecast
from perfgate.canary.journal import RolloutJournal, read_rollout
from perfgate.canary.monitor import monitored
from perfgate.canary.rollout import open_journal, refuse_to_forget
from perfgate.canary.siblings import (
    Sibling,
    disputed,
    journalled,
    refuse_held,
    register,
    siblings_of,
)
from perfgate.canary.state import Rollout
from perfgate.canary.status import access_for, selection_for, verdict_so_far
from perfgate.canary.steering import Action, FolderSteering, order_for, reach, send
from perfgate.canary.verdict import UPGRADED, FleetVerdict, Status
from perfgate.commands import Cancelled
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.hooks import require_hooks
from perfgate.measure.selection import Selection, with_editions
from perfgate.model.errors import InputError, Place
from perfgate.model.plan import Plan
from perfgate.model.units import some
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.store.known_good import Promotion, promote, read_known_good
from perfgate.store.locks import alone_in, folder_holder

_BUSY = "another controller runs this rollout"
_TAKEOVER_WAIT = 120.0  # A controller may need a minute for its last notify hook.
_FIRST = "It changes no further node. It judges and hands back those that it has reserved"


class TakenOver(Exception):
    """A rollback has taken the rollout over, and reports on it from now on."""

    def __init__(self, verdict: FleetVerdict) -> None:
        self.verdict = verdict


@dataclass(frozen=True)
class Outlets:
    """Where a controller tells what it is doing."""

    progress: Progress
    publish: Callable[[FleetVerdict], object]
    made_by: Invocation


def roll_out(
    selection: Selection,
    begun: Begun,
    requests: Sequence[Requested],
    atypical: Mapping[str, dict[str, str]],
    state: Path,
    outlets: Outlets,
) -> FleetVerdict:
    """Makes the rollout. If the folder holds the same one half done, it goes on with that."""
    plan, made_by, log = selection.plan, outlets.made_by, outlets.progress
    require_hooks(plan, "apply", "rollback")
    skus = [request.course.sku for request in requests]
    nodes = [node for request in requests for node in request.nodes]
    remedy = (
        f"Watch it with `{made_by.canary('status')}`, or end it with `{made_by.steer('stop')}`."
    )
    with alone_in(state, (_BUSY, remedy)):
        # Of two controllers that start at once in two folders, at least one sees the other.
        steering = FolderSteering(state, is_rollback=False, nodes=nodes)
        register(plan.path.parent, state)
        siblings = siblings_of(plan.path.parent, state)
        refuse_held(siblings, nodes, made_by)
        if earlier := read_rollout(state):
            refuse_to_forget(earlier, requests, state, made_by)
        outlook = forecast(plan, earlier or Rollout(begun), requests, atypical)
        log.expect(outlook.seconds)
        journal = open_journal(state, begun, requests)
        if journal.rollout.batches:
            log.note(f"going on with the rollout in {state}")
        for sku, found in atypical.items():
            journal.record(Atypical(sku, found))
        access = _access(selection, journal, log)
        elsewhere, resume = _held_by(siblings), made_by.steer("resume")
        controller = Controller(plan, journal, access, skus, steering, elsewhere, resume)
        with _reporting_progress(journal, state, skus, steering, access, log, outlets):
            controller.roll_out(disputed(journal.rollout, siblings))
        _record_known_good(plan, journal.rollout, skus)
        if others := [sku for sku in journal.rollout.courses if sku not in journal.rollout.decided]:
            log.note(f"the rollout of {some(others)} is not over: see `{made_by.canary('status')}`")
        return verdict_so_far(journal.rollout, state, None, skus)


def roll_back(
    plan: Plan, state: Path, skus: Sequence[str], only: str | None, at_once: bool, outlets: Outlets
) -> tuple[FleetVerdict, bool]:
    """Undoes a rollout, even one that is running. Returns its verdict, and whether all are back."""
    home, made_by, log = plan.path.parent, outlets.made_by, outlets.progress
    require_hooks(plan, "rollback_image" if only == "image" else "rollback")
    so_far = journalled(home, state, made_by)
    # A matrix that the rollback could not work with must not cost the controller its place.
    selection_for(plan, so_far, skus or list(so_far.courses))
    if presence := reach(state):
        log.note(f"taking over from {folder_holder(state)}")
        send(state, presence, Action.YIELD)
    remedy = "It has not given way. End that process with `kill`, and run this again."
    with alone_in(state, (_BUSY, remedy), wait=_TAKEOVER_WAIT):
        journal = RolloutJournal(state, journalled(home, state, made_by))
        rollout, skus = journal.rollout, skus or list(journal.rollout.courses)
        nodes = [node for sku in skus for node in rollout.nodes[sku]]
        steering = FolderSteering(state, is_rollback=True, nodes=nodes)
        siblings = siblings_of(home, state)
        access = _access(selection_for(plan, rollout, skus), journal, log)
        controller = Controller(plan, journal, access, skus, steering, _held_by(siblings))
        if only != "image":
            controller.stop_for_rollback()
        with _reporting_progress(journal, state, (), steering, access, log, outlets):
            all_are_back = controller.roll_back(only, at_once, disputed(rollout, siblings))
        for sibling in siblings:
            if only != "image" and (problem := sibling.holds(nodes)):
                theirs = replace(made_by, state=sibling.folder).canary("rollback", "--apply")
                log.note(f"{problem}; undo that one with `{theirs}`")
                all_are_back = False
        _record_known_good(plan, rollout, skus)
        return verdict_so_far(rollout, state, None), all_are_back


def _access(selection: Selection, journal: RolloutJournal, log: Progress) -> NodeAccess:
    """Returns the way to the nodes. A rollout of an earlier release goes on with its benchmarks."""
    selection = with_editions(selection, journal.editions(), omits_later=True)
    return access_for(selection, journal.rollout, log)


def _held_by(siblings: Sequence[Sibling]) -> set[str]:
    return {node for sibling in siblings for node in sibling.held}


@contextmanager
def _reporting_progress(
    journal: RolloutJournal,
    state: Path,
    skus: Sequence[str],
    steering: FolderSteering,
    access: NodeAccess,
    log: Progress,
    outlets: Outlets,
) -> Iterator[None]:
    """Keeps the report current, and tells the operator if the controller ends before its time."""
    holder, rollout = folder_holder(state), journal.rollout

    def verdict(holder: str | None) -> FleetVerdict:
        with journal.lock:
            return verdict_so_far(rollout, state, holder, skus)

    def announce(message: str) -> None:
        access.notify("ending", ",".join(skus or rollout.courses), "", "", message)

    def report() -> None:
        outlets.publish(verdict(holder))

    try:
        with monitored(journal, steering, log, report, access.let_go):
            yield
    except Cancelled:
        order = steering.order()
        announce(f"the controller is ending, as a rollback by {order and order.by} takes over")
        raise TakenOver(verdict(None)) from None
    except (SystemExit, Exception):
        out = some(sorted(rollout.hooks.reserved)) or "no node"
        undo = outlets.made_by.canary("rollback", "--apply")
        announce(
            f"the controller is ending before its work is done, and {out} stays reserved. Run the "
            f"same command to go on, or undo it with `{undo}`"
        )
        with suppress(InputError):  # The first error matters more.
            outlets.publish(verdict(None))
        raise


def _record_known_good(plan: Plan, rollout: Rollout, skus: Sequence[str]) -> None:
    """Writes each GO over all of a SKU's nodes, or the undoing of one, to known-good.json."""
    promotions = read_known_good(plan.path.parent)
    for sku in skus:
        course, nodes = rollout.courses[sku], rollout.nodes[sku].values()
        is_promoted = sku in promotions and promotions[sku].stack == course.new
        if rollout.is_whole(sku) and not is_promoted:
            stack = course.new
            loaded = next(node.loaded for node in nodes if node.status in UPGRADED)
        elif rollout.is_stopped(sku) and is_promoted:
            stack = course.old
            loaded = next(
                (result.loaded for result in nodes if result.status is Status.ROLLED_BACK), ""
            )
        else:
            continue
        promote(plan.path.parent, sku, Promotion(stack, loaded, datetime.now(UTC)))


def give_order(word: str, home: Path, state: Path, made_by: Invocation) -> str:
    """Returns what the controller will now do. It does not wait for that."""
    action, presence, place = Action(word), reach(state), Place(str(state))
    if not presence:
        journalled(home, state, made_by)
        remedy = f"`{made_by.canary('status')}` says where it stands, and how to go on."
        raise InputError("no controller runs this rollout", remedy, place)
    who = f"The controller is {folder_holder(state) or 'ending'}."
    if presence.is_rollback:
        problem = f"a rollback is under way, which cannot be told to {action}"
        raise InputError(problem, f"{who} If it must end, end that process.", place)
    standing = order_for(state, presence)
    is_pausing = standing is not None and standing.action is Action.PAUSE
    if action is Action.RESUME and not (presence.waits_for or is_pausing):
        # An order that stood now would approve a wave that nobody has been asked about.
        return f"{who} It is not paused, and waits for no approval."
    order = send(state, presence, action)
    if order.action is not action:
        problem = f"the controller is ending already, by an order of {order.by}"
        raise InputError(problem, f"See `{made_by.canary('status')}`.", place)
    if action is Action.PAUSE:
        return f"{who} {_FIRST}, and then waits for `{made_by.steer('resume')}`."
    if action is Action.STOP:
        undo = made_by.canary("rollback", "--apply")
        return f"{who} {_FIRST}, and then ends. Changed nodes keep the new stack until `{undo}`."
    return f"{who} It goes on."
