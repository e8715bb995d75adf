"""Plans a rollout, and opens its journal for one controller at a time."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from perfgate.canary.controller import Controller
from perfgate.canary.journal import Journal, read_rollout
from perfgate.canary.state import Begun, Course, Rollout
from perfgate.canary.verdict import UPGRADED, Decision, FleetVerdict, Status
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import known_good_stack
from perfgate.fleet.hooks import require_hooks
from perfgate.gate.gate import refuse_if_it_cannot_fail
from perfgate.measure.selection import Selection, stack_name
from perfgate.measure.stacks.packages.sources import identity_of
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.plan import STORED, Plan, Sku, Stack
from perfgate.model.units import some
from perfgate.progress import Progress
from perfgate.store.known_good import Promotion, promote, read_known_good
from perfgate.store.locks import alone_in
from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import JOURNALS

_BUSY = ("another controller runs this rollout", "Watch it with `perfgate canary status`.")


def plan_rollout(
    selection: Selection, baseline: str | None, candidate: str | None, state: Path
) -> Begun:
    """Checks that a rollout can be made, and says what it would do. Nothing is changed."""
    plan, earlier = selection.plan, read_rollout(state)
    if not selection.skus or len(selection.nodes) < len(selection.skus):
        remedy = "Add `fleet: {transport: ssh}`, and `nodes` to each SKU; or choose with --sku."
        raise InputError("a canary needs the nodes of each SKU", remedy, Place(str(plan.path)))
    listings = Counter(node for nodes in selection.nodes.values() for node in nodes)
    if shared := [node for node, times in listings.items() if times > 1]:
        remedy = "A node is changed once, so roll out to one of those SKUs at a time, with --sku."
        raise InputError(f"several SKUs have {some(shared)}", remedy, Place(str(plan.path)))
    require_hooks(plan)
    courses = []
    for sku in selection.skus:
        refuse_if_it_cannot_fail(selection, sku, paired=False)
        new = stack_name(sku, "candidate", candidate, "--candidate")
        old = baseline or _old_stack(plan, sku, new, earlier)
        if old in (new, STORED):
            problem = f"SKU '{sku.name}' needs a stack to roll back to, other than '{new}'"
            remedy = "Describe what its nodes run now as a stack, and name that as its `baseline`."
            raise InputError(problem, remedy, sku.place)
        digest = _definition(plan.stack(old), plan.stack(new), sku)
        courses.append(Course(sku.name, old, new, selection.nodes[sku.name], digest))
    return Begun(tuple(courses), plan.policy.false_alarm, plan.policy.false_pass, selection.globs)


def _old_stack(plan: Plan, sku: Sku, new: str, earlier: Rollout | None) -> str:
    """A rollout that has begun keeps the stack that it began from."""
    begun = earlier.courses.get(sku.name) if earlier else None
    if begun and begun.new == new:
        return begun.old
    known_good = known_good_stack(plan, sku, other_than=new)
    return stack_name(sku, "baseline", known_good, "--baseline")


def _definition(old: Stack, new: Stack, sku: Sku) -> str:
    """The digest by which a journal is known. If it changes, no half-done rollout resumes."""
    pins = [
        (stack.pip, stack.conda, stack.icd, sorted(stack.env.items()), vars(stack.expect))
        for stack in (old, new)
    ]
    text = repr((pins, sku.suites)) + identity_of([old, new])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def journalled(state: Path) -> Rollout:
    if rollout := read_rollout(state):
        return rollout
    remedy = "Start one with `perfgate canary --apply`, or name its folder with --state."
    raise InputError("there is no rollout here", remedy, Place(str(state)))


def _is_same(earlier: Rollout, begun: Begun) -> bool:
    """Whether it is the same rollout. The nodes may differ: it keeps those that it began with."""
    old_courses = {replace(course, nodes=()) for course in earlier.begun.courses}
    new_courses = {replace(course, nodes=()) for course in begun.courses}
    return old_courses == new_courses and earlier.begun.globs == begun.globs


def roll_out(selection: Selection, begun: Begun, state: Path, progress: Progress) -> FleetVerdict:
    """Makes the rollout. If the folder holds the same one half done, it goes on with that."""
    require_hooks(selection.plan, "apply", "rollback")
    with alone_in(state, _BUSY):
        earlier = read_rollout(state)
        if earlier and not _is_same(earlier, begun):
            _set_aside(earlier, state)
            earlier = None
        if earlier:
            progress.note(f"going on with the rollout in {state}")
        journal = Journal(state, earlier or begun)
        try:
            Controller(selection.plan, journal, NodeAccess(selection, progress)).roll_out()
        except (SystemExit, InputError):
            out = some(sorted(journal.rollout.hooks.reserved)) or "no node"
            progress.note(
                f"The rollout is not over, and {out} stays reserved. Run the same command to go "
                "on, or `perfgate canary rollback --apply` to undo it."
            )
            raise
        verdict = journal.rollout.verdict()
        _record_known_good(selection.plan, verdict)
        return verdict


def _set_aside(earlier: Rollout, state: Path) -> None:
    """Moves an earlier rollout into a subfolder, unless it has left a node half done."""
    unsettled = [
        sku
        for sku, course in earlier.courses.items()
        if earlier.hooks.changed.intersection(course.nodes)
        and (sku not in earlier.decided or earlier.decided[sku].decision is not Decision.GO)
    ]
    if unsettled or earlier.open_batches:
        courses = "; ".join(f"{c.sku} from {c.old} to {c.new}" for c in earlier.courses.values())
        raise InputError(
            f"another rollout is not over ({courses}), or its stacks or benchmarks have changed",
            "Go on with it as it began, or undo it with `perfgate canary rollback --apply`.",
            Place(str(state)),
        )
    past = state / f"ended-{datetime.now(UTC):%Y%m%dT%H%M%S}"
    OwnedFolder(state).move(*JOURNALS, to=past)


def _record_known_good(plan: Plan, verdict: FleetVerdict) -> None:
    """Writes each GO over all of a SKU's nodes, or the undoing of one, to known-good.json."""
    promotions = read_known_good(plan.path.parent)
    for sku in verdict.skus:
        is_promoted = sku.sku in promotions and promotions[sku.sku].stack == sku.new
        if sku.decision is Decision.GO and not sku.counts[Status.WAITING] and not is_promoted:
            stack = sku.new
            loaded = next(node.loaded for node in sku.nodes if node.status in UPGRADED)
        elif sku.decision is Decision.STOP and is_promoted:
            stack = sku.old
            loaded = next((node.loaded for node in sku.nodes if node.recovery), "")
        else:
            continue
        promote(plan.path.parent, sku.sku, Promotion(str(stack), loaded, datetime.now(UTC)))


def chosen_skus(rollout: Rollout, names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in rollout.courses]:
        remedy = suggest(unknown[0], rollout.courses)
        raise InputError(f"the rollout has no SKU '{unknown[0]}'", remedy)
    return list(names or rollout.courses)


def roll_back(
    selection: Selection, state: Path, skus: Sequence[str], only: str | None, progress: Progress
) -> tuple[FleetVerdict, bool]:
    """Undoes a rollout. Returns its verdict, and whether every node is back."""
    require_hooks(selection.plan, "rollback_image" if only == "image" else "rollback")
    with alone_in(state, _BUSY):
        journal = Journal(state, journalled(state))
        controller = Controller(selection.plan, journal, NodeAccess(selection, progress))
        all_are_back = controller.roll_back(skus, only)
        verdict = journal.rollout.verdict()
        _record_known_good(selection.plan, verdict)
        return verdict, all_are_back
