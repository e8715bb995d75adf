"""The bisect's main loop, and what surrounds it: the journal, and the node that it may hold.

`Search.find_release` is the loop. `search.next_move` decides what it compares and when it ends, and
`symptoms.mark_of` decides what each comparison says. What comes next always follows from the
journal, so a kill loses one trial at most.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from perfgate.bisect.answer import answer, history_of
from perfgate.bisect.bisection import Asked, Bisection, BisectOutcome, Component, Mark, Trial
from perfgate.bisect.intermittent import reconciled
from perfgate.bisect.journal import BisectJournal, Event, read_events
from perfgate.bisect.mixes import Mixes
from perfgate.bisect.report import trial_line
from perfgate.bisect.search import UNSURE_TRIES, History, Move, bounds, next_move, steps_left
from perfgate.bisect.subsets import smallest_set
from perfgate.bisect.system import SystemStacks
from perfgate.bisect.trials import Halted, Measure, Trials, duel
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import HeldNode, NodeChanger
from perfgate.fleet.journal import FINISHED
from perfgate.fleet.node_states import Hook, HookLog
from perfgate.measure.duration import CHANGE_SECONDS, duel_seconds
from perfgate.measure.selection import Selection, selection_of
from perfgate.model.errors import InputError, Place
from perfgate.model.plan import Plan
from perfgate.model.units import count
from perfgate.node.probes.host import host_name
from perfgate.progress import Brief, Progress
from perfgate.report.next_steps import Invocation
from perfgate.scrubber.digests import same
from perfgate.store.locks import alone_in

_BUSY = ("another bisect uses this folder", "Wait for it, or choose another with --out.")


class Search:
    """Makes trials until it knows the first bad release, and then the component."""

    def __init__(
        self, selection: Selection, journal: BisectJournal, measure: Measure, progress: Brief
    ) -> None:
        self._plan = selection.plan
        self._asked = journal.asked
        self._journal = journal
        self._trials = Trials(selection, journal, measure)
        self._progress = progress

    def find_release(self) -> Bisection:
        names = self._asked.stacks
        while True:
            move = next_move(len(names), self._history(), self._asked.sweep)
            if not isinstance(move, Move):
                return answer(self._asked, self._journal.trials, move, self._plan.policy)
            base, stack = names[move.base], self._plan.stack(names[move.index])
            if move.confirms:
                self._report(self._trials.make(base, stack, "confirm"))
            else:
                trial = self._trials.make(base, stack, "step")
                self._report(trial, self._what_is_left())

    def find_component(self, found: Bisection) -> Bisection:
        """Adds to the answer which of the final pair's differences carry the fault."""
        trials = reversed(self._journal.trials)
        pair = next(
            trial for trial in trials if trial.purpose == "confirm" and trial.mark is Mark.BAD
        )
        good, bad = self._plan.stack(pair.base), self._plan.stack(pair.stack)
        mixes = Mixes(good, bad, pair.packages, pair.files)

        def mark_of_mix(factors: tuple[str, ...]) -> Mark:
            # Where the driver's package was renamed, a mix may have neither release of it.
            stack = replace(mixes.with_bad(factors), needs_driver=pair.own_drivers)
            earlier = reconciled(self._journal.trials)
            marks = [trial.mark for trial in earlier if trial.stack == stack.name]
            while set(marks) <= {Mark.UNSURE} and len(marks) < UNSURE_TRIES:
                trial = self._trials.make(pair.base, stack, "mix")
                self._report(trial)
                marks.append(trial.mark)
            return marks[-1]

        left = smallest_set(list(mixes.factors), mark_of_mix)
        is_smallest = Mark.GOOD in left.values() and Mark.UNSURE not in left.values()
        to_load = [factor for factor in left if is_smallest and left[factor] is Mark.SKIPPED]
        carries = [factor for factor in left if factor not in to_load]
        smallest = mixes.with_bad(tuple(left)).name
        for trial in self._journal.trials:
            if trial.stack == smallest and trial.mark is Mark.BAD:
                to_load += [
                    factor for factor in mixes.held_by(trial.packages[1]) if factor not in left
                ]
                break
        others = [factor for factor in mixes.factors if factor not in (*left, *to_load)]
        component = Component(
            carries=mixes.described(carries),
            to_load=mixes.described(to_load),
            others=mixes.described(others),
            is_smallest=is_smallest,
        )
        return replace(
            found, component=component if carries else None, trials=tuple(self._journal.trials)
        )

    def broken(self, reason: str) -> Bisection:
        """Returns the answer of a search that could not be finished."""
        so_far = answer(self._asked, self._journal.trials, None, self._plan.policy)
        return replace(so_far, reason=reason)

    def _history(self) -> History:
        return history_of(self._asked, self._journal.trials)

    def _what_is_left(self) -> str:
        names, history = self._asked.stacks, self._history()
        if not (pair := bounds(len(names), history)):
            return ""
        left = steps_left(*pair)
        if self._asked.sweep:
            left = len(names) - len({move.index for move, _ in history})
        ends = " and ".join(names[index] for index in sorted(pair, reverse=self._asked.fix))
        return f"between {ends}, about {count(left, 'step')} left"

    def _report(self, trial: Trial, left: str = "") -> None:
        line = trial_line(trial, next(iter(self._trials.symptoms), None))
        self._progress.note(f"{line}; {left}" if left else line)
        self._progress.heading = f"{left}: " if left else ""


def bisect(
    selection: Selection, asked: Asked, folder: Path, with_component: bool, progress: Progress
) -> Bisection:
    """Answers the question. If the folder holds the same one half done, it goes on with that."""
    with alone_in(folder, _BUSY):
        journal, brief = _open_journal(folder, asked, selection.plan, progress), Brief(progress)
        node = None
        measure: Measure = partial(duel, brief)
        if asked.on_system:
            node = _held_node(selection, journal, brief)
            measure = SystemStacks(node, selection, journal, brief).compare
        progress.expect(_seconds_left(selection, journal))
        search = Search(selection, journal, measure, brief)
        try:
            found = search.find_release()
            if found.outcome is BisectOutcome.FOUND and with_component and not node:
                found = search.find_component(found)
            if node and (problem := _hand_back(node, folder, selection.plan)):
                found = replace(
                    found, outcome=BisectOutcome.BROKEN, reason=f"{found.reason}. {problem}"
                )
        except Halted as halted:
            return search.broken(f"{halted}. {_how_to_go_on(node)}")
        except (SystemExit, InputError):
            progress.note(f"The bisect is not over. {_how_to_go_on(node)}.")
            raise
        journal.record(FINISHED)
        return found


def _seconds_left(selection: Selection, journal: BisectJournal) -> float:
    """Returns about how long the comparisons take: that of the two ends, and then the steps."""
    asked = journal.asked
    steps = len(asked.stacks) if asked.sweep else 1 + steps_left(0, len(asked.stacks) - 1)
    each = duel_seconds(selection, asked.sku) + (CHANGE_SECONDS if asked.on_system else 0)
    return max(steps - len(journal.trials), 1) * each


def abort(plan: Plan, folder: Path, progress: Progress) -> str | None:
    """Ends the bisect in this folder. Returns why its node is not back in service."""
    if not read_events(folder):
        remedy = "Name its folder with --out."
        raise InputError("there is no bisect here", remedy, Place(str(folder)))
    with alone_in(folder, _BUSY):
        events = read_events(folder)
        if events[-1] == FINISHED and not _holds_a_node(events):
            remedy = "If another is under way, name its folder with --out."
            raise InputError("the bisect here is over already", remedy, Place(str(folder)))
        journal, problem = BisectJournal(folder, events), None
        if _holds_a_node(events):
            asked = journal.asked
            nodes = [asked.node] if asked.node else []
            selection = selection_of(plan, [asked.sku], asked.globs, nodes, here=not nodes)
            problem = _hand_back(_held_node(selection, journal, progress), folder, plan)
        journal.record(FINISHED)
        return problem


def _open_journal(folder: Path, asked: Asked, plan: Plan, progress: Progress) -> BisectJournal:
    events = read_events(folder)
    is_over = events[-1:] == [FINISHED]
    if events and _is_same_question(events[0], asked) and not is_over:
        progress.note(f"going on with the bisect in {folder}")
        return BisectJournal(folder, events)
    if _holds_a_node(events):
        remedy = f"End it with `{_abort_command(folder, plan)}`"
        remedy += "." if is_over else ", or go on with it as it began."
        raise InputError("another bisect still holds its node", remedy, Place(str(folder)))
    return BisectJournal(folder, [asked])


def _is_same_question(first: Event, asked: Asked) -> bool:
    return (
        isinstance(first, Asked)
        and same(first.definition, asked.definition)
        and replace(first, definition=asked.definition) == asked
    )


def _holds_a_node(events: list[Event]) -> bool:
    return bool(HookLog(events).out_of_service)


def _held_node(selection: Selection, journal: BisectJournal, progress: Progress) -> HeldNode:
    asked, access = journal.asked, NodeAccess(selection, progress)
    changer = NodeChanger(selection.plan, asked.sku, access, journal.hooks, journal.record)
    # This host may have another name after a reboot, so the journal's name for it comes first.
    name = next(iter(journal.hooks.out_of_service), asked.node or host_name())
    return HeldNode(changer, name, fallback=asked.stacks[0])


def _hand_back(node: HeldNode, folder: Path, plan: Plan) -> str | None:
    problem = node.hand_back()
    return f"{problem}. Mend that, and run `{_abort_command(folder, plan)}`" if problem else None


def _abort_command(folder: Path, plan: Plan) -> str:
    return Invocation(matrix=plan.path).command("bisect", "--abort", "--out", str(folder))


def _how_to_go_on(node: HeldNode | None) -> str:
    go_on = "Run the same command to go on"
    if not node or node.state.is_in_service:
        return go_on
    if node.state.allows(Hook.ROLLBACK):
        return f"{go_on}. {node.name} stays reserved; --abort rolls it back"
    return f"{go_on}. {node.name} may still be reserved; --abort releases it"
