"""Plans a rollout, and says how a request fits the one that a folder already holds."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from perfgate.canary.entries import Begun, Course, Requested
from perfgate.canary.journal import RolloutJournal, read_rollout
from perfgate.canary.state import Rollout
from perfgate.fleet.change import known_good_stack
from perfgate.fleet.fabric import refuse_too_few_nodes
from perfgate.fleet.hooks import require_hooks
from perfgate.fleet.proof import is_pinned
from perfgate.gate.gate import refuse_if_it_cannot_fail
from perfgate.measure.selection import Selection, stack_name
from perfgate.measure.stacks.packages.sources import identity_of
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.plan import STORED, Plan, Sku, Stack
from perfgate.model.units import some
from perfgate.report.next_steps import Invocation
from perfgate.scrubber.digests import Definition
from perfgate.scrubber.text import hide_output, hide_variable
from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import JOURNALS
from perfgate.store.versions import fields_in_version_1, text_in_version_1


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
        nodes = _all_nodes(selection, sku)
        at_hand = min(1 + plan.canary.controls, plan.canary.max_out, len(nodes))
        remedy = "A batch may be one node and its controls: raise `canary.controls` and `max_out`"
        refuse_too_few_nodes(selection, sku.name, at_hand, remedy)
        new = stack_name(sku, "candidate", candidate, "--candidate")
        old = baseline or _old_stack(plan, sku, new, earlier)
        if old in (new, STORED):
            problem = f"SKU '{sku.name}' needs a stack to roll back to, other than '{new}'"
            remedy = "Describe what its nodes run now as a stack, and name that as its `baseline`."
            raise InputError(problem, remedy, sku.place)
        digest = _definition(plan.stack(old), plan.stack(new), sku)
        courses.append(Course(sku.name, old, new, nodes, digest))
    return Begun(tuple(courses), plan.policy.false_alarm, plan.policy.false_pass, selection.globs)


def _all_nodes(selection: Selection, sku: Sku) -> tuple[str, ...]:
    """All of the SKU's nodes, whichever --node has chosen. A SKU that lists none has just those."""
    assert selection.transport
    listed = sku.nodes or (selection.transport.nodes(sku) if sku.query else ())
    return tuple(dict.fromkeys([*listed, *selection.nodes[sku.name]]))


def _old_stack(plan: Plan, sku: Sku, new: str, earlier: Rollout | None) -> str:
    """Returns the stack that the SKU's rollout has begun from, or else would begin from."""
    begun = earlier.courses.get(sku.name) if earlier else None
    if begun and begun.new == new:
        return begun.old
    known_good = known_good_stack(plan, sku, other_than=new)
    return stack_name(sku, "baseline", known_good, "--baseline")


def _definition(old: Stack, new: Stack, sku: Sku) -> str:
    """Returns the digest by which a journal is known.

    If it changes, no half-done rollout resumes.
    """

    def text_of(shown: Callable[[str, str], str]) -> str:
        pins = []
        for stack in (old, new):
            env = sorted((name, shown(name, value)) for name, value in stack.env.items())
            pins.append((stack.pip, stack.conda, stack.icd, env, fields_in_version_1(stack.expect)))
        return text_in_version_1((pins, sku.suites)) + identity_of([old, new])

    clear, hidden = text_of(lambda _, value: value), hide_output(text_of(hide_variable))
    return Definition.of(clear, hidden, digits=16).sealed


def requests_of(selection: Selection, begun: Begun, flags: Sequence[str]) -> list[Requested]:
    def are_pinned(course: Course) -> bool:
        return all(is_pinned(selection.plan.stacks, name) for name in (course.old, course.new))

    return [
        Requested(
            course, selection.nodes[course.sku], begun.globs, tuple(flags), are_pinned(course)
        )
        for course in begun.courses
    ]


def refuse_to_forget(
    earlier: Rollout, requests: Sequence[Requested], state: Path, made_by: Invocation
) -> None:
    """Refuses requests that would end a half-done course.

    A course may only give way once its nodes are all back, or all on a known-good stack.
    """
    for sku in (sku for request in requests for sku in earlier.ended_by(request)):
        course = earlier.courses[sku]
        is_half_done = earlier.not_back(sku) and not earlier.is_whole(sku)
        if is_half_done or not earlier.held.isdisjoint(course.nodes):
            undo = made_by.canary("rollback", "--apply", "--sku", sku)
            raise InputError(
                f"another rollout is not over ({sku} from {course.old} to {course.new}), "
                "or its stacks or benchmarks have changed",
                f"Go on with it as it began, or undo it with `{undo}`.",
                Place(str(state)),
            )


def so_far(
    begun: Begun, requests: Sequence[Requested], state: Path, made_by: Invocation
) -> tuple[Rollout, str | None]:
    """Returns the rollout that the requests would join, and what a plan must say about it."""
    if not (earlier := read_rollout(state)):
        return Rollout(begun), None
    try:
        refuse_to_forget(earlier, requests, state, made_by)
    except InputError as error:
        return earlier, f"This would be refused: {error.in_one_line}"
    return earlier, f"A rollout is in {state} already: `{made_by.canary('status')}` shows it."


def open_journal(state: Path, begun: Begun, requests: Sequence[Requested]) -> RolloutJournal:
    """Adds the requests to the folder's journal. One of which nothing goes on is set aside."""
    earlier = read_rollout(state)
    if earlier:
        ended = {sku for request in requests for sku in earlier.ended_by(request)}
        if ended == earlier.courses.keys():
            _set_aside(earlier, state)
            earlier = None
    journal = RolloutJournal(state, earlier or begun)
    for request in requests:
        journal.record(request)
    return journal


def _set_aside(earlier: Rollout, state: Path) -> None:
    """Moves an earlier rollout into a subfolder, which is named for when it ended."""
    ended = earlier.history[-1][0]
    OwnedFolder(state).move(*JOURNALS, to=state / f"ended-{ended:%Y%m%dT%H%M%S.%f}")


def chosen_skus(rollout: Rollout, names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in rollout.courses]:
        remedy = suggest(unknown[0], rollout.courses)
        raise InputError(f"the rollout has no SKU '{unknown[0]}'", remedy)
    return list(dict.fromkeys(names or rollout.courses))
