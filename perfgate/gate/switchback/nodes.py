"""`gate --apply` takes each node in turn, journals its switchback, and hands it back."""

import shlex
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import HeldNode, NodeChanger, known_good_stack
from perfgate.fleet.dispatch import new_run, split_of
from perfgate.fleet.fabric import refuse_too_few_nodes
from perfgate.fleet.hooks import require_provable
from perfgate.fleet.journal import FINISHED, HeldNodeJournal, Marked
from perfgate.fleet.node_states import Hooked
from perfgate.gate.gate import GateResult, refuse_if_it_cannot_fail
from perfgate.gate.switchback.switchback import (
    DEFAULT_CHANGES,
    FEWEST_CHANGES,
    MOST_CHANGES,
    Course,
    Switchback,
    result_of,
    run_once,
    run_order,
    terms_of,
)
from perfgate.measure.duration import CHANGE_SECONDS, session_seconds
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.selection import (
    Selection,
    definition_of,
    install,
    only_stack,
    places_of,
    stack_name,
    with_editions,
)
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault, Outcome
from perfgate.model.pair import Pair
from perfgate.model.plan import STORED, Plan, Sku
from perfgate.model.run import Run, first_edition
from perfgate.node.probes.host import host_name
from perfgate.progress import Brief, Progress
from perfgate.readers.results import load_run
from perfgate.scrubber.digests import Definition, same
from perfgate.store.journal import RESTORE, Entry, entries
from perfgate.store.locks import alone_in
from perfgate.store.owned import OwnedFolder
from perfgate.store.reports import JOURNAL, KEPT_RUNS, kept_run
from perfgate.store.versions import text_in_version_1

_BUSY = ("another switchback uses this folder", "Wait for it, or choose another with --state.")


@dataclass(frozen=True)
class Begun:
    """The first entry, which says all that the switchback is going to do."""

    courses: tuple[Course, ...]
    remote: tuple[str, ...]  # These SKUs are reached through the transport.
    keep_going: bool
    definition: str  # A digest of the nodes, stacks, benchmarks, policy and flags.
    started: datetime
    event: Literal["begun"] = "begun"


@dataclass(frozen=True)
class Measured:
    """An entry that says that a run's file is whole."""

    course: int
    number: int
    event: Literal["measured"] = "measured"


@dataclass(frozen=True)
class HandedBack:
    """An entry that says that a course is over, and its node is in service."""

    course: int
    event: Literal["handed-back"] = "handed-back"


Event = Begun | Measured | HandedBack | Hooked | Marked


def read_events(folder: Path) -> list[Event]:
    events: list[Event] = []
    for entry, place in entries(folder, Entry[Event]):
        if isinstance(entry.what, Begun) == bool(events):
            raise InputError("this is not the journal of a switchback", RESTORE, place)
        events.append(entry.what)
    return events


class SwitchbackJournal(HeldNodeJournal[Event]):
    """Writes a switchback's folder. Given only `Begun`, it clears an earlier one's runs."""

    FORMAT = "switchback-journal"

    def __init__(self, folder: Path, events: Sequence[Event]) -> None:
        super().__init__(folder, events)
        if len(events) == 1:
            OwnedFolder(folder).remove(KEPT_RUNS)

    @property
    def begun(self) -> Begun:
        return next(event for event in self.events if isinstance(event, Begun))

    def is_handed_back(self, course: int) -> bool:
        return HandedBack(course) in self.events

    def save_run(self, series: int, number: int, run: Run) -> None:
        super().save_run(series, number, run)
        self.record(Measured(series, number))

    def runs(self, course: int) -> list[Run]:
        return [
            load_run(self.folder / kept_run(course, event.number))
            for event in self.events
            if isinstance(event, Measured) and event.course == course
        ]


def plan_switchback(
    selection: Selection,
    baseline: str | None,
    candidates: tuple[str, ...],
    changes: int | None,
    keep_going: bool,
) -> Begun:
    """Draws each node's order of runs. It refuses what could not be proved or handed back."""
    if changes is None:
        changes = DEFAULT_CHANGES
    if not FEWEST_CHANGES <= changes <= MOST_CHANGES:
        problem = f"--changes: a switchback takes {FEWEST_CHANGES} to {MOST_CHANGES}, not {changes}"
        raise InputError(problem, f"Leave it out for {DEFAULT_CHANGES}.")
    plan, courses, definitions = selection.plan, list[Course](), []
    for sku in selection.skus:
        old = stack_name(sku, "baseline", baseline, "--baseline")
        new = only_stack(sku, "candidate", candidates, "--candidate")
        remedy = "A switchback changes one node at a time: gate it against a stored baseline"
        refuse_too_few_nodes(selection, sku.name, 1, remedy)
        _refuse_unless_switchable(plan, sku, old, new)
        refuse_if_it_cannot_fail(selection, sku, paired=False)
        for node in selection.nodes.get(sku.name) or [host_name()]:
            order = run_order(old, new, changes, seed=uuid.uuid4().hex)
            courses.append(Course(sku.name, node, old, new, order))
        stacks = [plan.stack(old), plan.stack(new)]
        definitions.append((sku.name, definition_of(plan, sku, stacks, selection.globs)))
    # This host may have another name after a reboot, so its name is no part of the definition.
    flags = selection.nodes, changes, keep_going, plan.canary.rounds
    clear = [(sku, definition.clear) for sku, definition in definitions]
    hidden = [(sku, definition.hidden) for sku, definition in definitions]
    texts = text_in_version_1((clear, *flags)), text_in_version_1((hidden, *flags))
    digest = Definition.of(*texts).sealed
    return Begun(tuple(courses), tuple(selection.nodes), keep_going, digest, datetime.now(UTC))


def _refuse_unless_switchable(plan: Plan, sku: Sku, old: str, new: str) -> None:
    if old in (STORED, new):
        problem = f"--apply switches between two stacks, and the baseline of '{sku.name}' is {old}"
        raise InputError(problem, "Name the old driver's stack with --baseline.", sku.place)
    require_provable(plan, [plan.stack(old), plan.stack(new)])
    if plan.stack(old).expect == plan.stack(new).expect:
        raise InputError(
            f"stacks '{old}' and '{new}' expect the same, so no change could be proved",
            "Let each `expect` what sets it apart, such as its driver, module or kernel.",
            plan.stack(new).place,
        )
    known_good_stack(plan, sku)


def switchback(selection: Selection, begun: Begun, folder: Path, progress: Progress) -> GateResult:
    """Runs the courses. If the folder holds the same switchback half done, it goes on with that."""
    OwnedFolder(folder).check(JOURNAL, KEPT_RUNS)
    here = [course for course in begun.courses if course.sku not in begun.remote]
    names = [name for course in here for name in (course.baseline, course.candidate)]
    install([selection.plan.stack(name) for name in names], progress)
    with alone_in(folder, _BUSY):
        journal = _open_journal(folder, begun, progress)
        try:
            result = _run_courses(selection, journal, progress)
        except (SystemExit, InputError):
            held = "".join(f" {node} stays reserved." for node in journal.hooks.out_of_service)
            progress.note(
                f"The switchback is not over.{held} Run the same command to go on, "
                f"or end it with `{_abort_command(folder)}`."
            )
            raise
        if not journal.hooks.out_of_service:
            journal.record(FINISHED)
    return result


def abort(plan: Plan, folder: Path, progress: Progress) -> str | None:
    """Ends the switchback in this folder. Returns why its node is not back in service."""
    if read_events(folder)[-1:] in ([], [FINISHED]):
        remedy = "If one is under way elsewhere, name its folder with --state."
        raise InputError("no switchback is under way here", remedy, Place(str(folder)))
    with alone_in(folder, _BUSY):
        journal, problem = SwitchbackJournal(folder, read_events(folder)), None
        if journal.hooks.out_of_service:
            courses = enumerate(journal.begun.courses)
            course = next(
                planned for number, planned in courses if not journal.is_handed_back(number)
            )
            nodes = [course.node] if course.sku in journal.begun.remote else []
            selection = places_of(plan, [course.sku], nodes, here=not nodes)
            problem = _held_node(selection, journal, course, progress).hand_back()
        if not problem:
            journal.record(FINISHED)
        return problem


def _open_journal(folder: Path, begun: Begun, progress: Progress) -> SwitchbackJournal:
    events = read_events(folder)
    if events and events[-1] != FINISHED:
        earlier = SwitchbackJournal(folder, events)
        if same(earlier.begun.definition, begun.definition):
            progress.note(f"going on with the switchback in {folder}")
            return earlier
        if node := next(iter(earlier.hooks.out_of_service), None):
            remedy = f"Go on with it as it began, or end it with `{_abort_command(folder)}`."
            raise InputError(f"another switchback still holds {node}", remedy, Place(str(folder)))
    return SwitchbackJournal(folder, [begun])


def _run_courses(
    selection: Selection, journal: SwitchbackJournal, progress: Progress
) -> GateResult:
    """Runs the courses one at a time, until a regression or a lost node ends them."""
    begun, pairs = journal.begun, list[Pair]()
    run = replace(new_run(selection), started=begun.started, left_out=selection.left_out)
    for number, course in enumerate(begun.courses):
        one_run = session_seconds(selection, course.sku, selection.plan.canary.rounds or RUN_ROUNDS)
        progress.expect(len(course.order) * (CHANGE_SECONDS / 2 + one_run))  # Two runs a change.
        switch = _switchback_of(selection, journal, course, run, progress)
        node_pairs = switch.run(journal.runs(number), partial(journal.save_run, number))
        if has_regressed := switch.has_regressed(node_pairs):
            progress.regression(course.sku, course.candidate, course.baseline)
        if not journal.is_handed_back(number):
            if problem := switch.node.hand_back():
                pairs += _with_fault(node_pairs, Fault(Code.CHANGE_FAILED, problem))
                reason = f"{course.node} is not back in service"
                return result_of(_without(run, begun.courses[number + 1 :], reason), pairs)
            journal.record(HandedBack(number))
        pairs += node_pairs
        if not begun.keep_going and has_regressed:
            reason = f"{course.node} has shown a regression, and --keep-going was not given"
            result = result_of(_without(run, begun.courses[number + 1 :], reason), pairs)
            if result.comparison.verdict.outcome is Outcome.REGRESSION:
                return result
    return result_of(run, pairs)


def _switchback_of(
    selection: Selection, journal: SwitchbackJournal, course: Course, run: Run, progress: Progress
) -> Switchback:
    nodes: dict[str, tuple[str, ...]] = {}
    if course.sku in selection.nodes:
        nodes = {course.sku: (course.node,)}
    on_node = replace(selection, skus=(selection.plan.skus[course.sku],), nodes=nodes, left_out={})
    # An earlier release may have begun the course, and all its runs must do the same work.
    kept = journal.runs(journal.begun.courses.index(course))
    if edition := first_edition(device for earlier in kept for device in earlier.measurements):
        on_node = with_editions(on_node, {course.sku: edition}, omits_later=True)
    return Switchback(
        course,
        _held_node(on_node, journal, course, progress),
        measure=partial(run_once, on_node, Brief(progress), selection.plan.canary.rounds),
        terms=terms_of(run),
        split=split_of(selection, course.sku),
        keep_going=journal.begun.keep_going,
        progress=progress,
    )


def _held_node(
    selection: Selection, journal: SwitchbackJournal, course: Course, progress: Progress
) -> HeldNode:
    access = NodeAccess(selection, progress)
    changer = NodeChanger(selection.plan, course.sku, access, journal.hooks, journal.record)
    return HeldNode(changer, course.node, fallback=course.baseline)


def _with_fault(pairs: Sequence[Pair], fault: Fault) -> list[Pair]:
    """Adds a node's fault to the candidate of its first device."""
    first, *others = pairs
    assert first.candidate
    candidate = replace(first.candidate, faults=(*first.candidate.faults, fault))
    return [replace(first, candidate=candidate), *others]


def _without(run: Run, courses: Sequence[Course], reason: str) -> Run:
    untouched = {f"{course.sku} on {course.node}": reason for course in courses}
    return replace(run, left_out=run.left_out | untouched)


def _abort_command(folder: Path) -> str:
    return shlex.join(["perfgate", "gate", "--abort", "--state", str(folder)])
