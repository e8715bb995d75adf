"""The bisect's loop. What comes next follows from the journal, so a kill loses one step at most."""

from dataclasses import replace
from pathlib import Path

from perfgate.bisect.answer import answer, history_of
from perfgate.bisect.bisection import Asked, Bisection, Component, Found, Mark, Trial
from perfgate.bisect.intermittent import amended
from perfgate.bisect.journal import BisectJournal, Event, read_events
from perfgate.bisect.mixes import Mixes
from perfgate.bisect.search import UNSURE_TRIES, History, Move, bounds, next_move, steps_left
from perfgate.bisect.subsets import smallest_set
from perfgate.bisect.system import System, holds_node
from perfgate.bisect.terminal import trial_line
from perfgate.bisect.trials import Halted, Trials
from perfgate.fleet.events import Hooked, Marked
from perfgate.measure.selection import Selection, selection_of
from perfgate.model.errors import InputError, Place
from perfgate.model.plan import Plan
from perfgate.model.units import count
from perfgate.progress import Brief, Progress
from perfgate.store.locks import alone_in

_BUSY = ("another bisect uses this folder", "Wait for it, or choose another with --out.")
_GO_ON = "Run the same command to go on"


def _holds_node(events: list[Event]) -> bool:
    return holds_node([event for event in events if isinstance(event, Hooked)])


def bisect(
    selection: Selection, asked: Asked, folder: Path, with_component: bool, progress: Progress
) -> Bisection:
    with alone_in(folder, _BUSY):
        events = read_events(folder)
        is_over = events[-1:] == [Marked("finished")]
        if events and (events[0] != asked or is_over) and _holds_node(events):
            remedy = f"End it with `perfgate bisect --abort --out {folder}`"
            remedy += "." if is_over else ", or go on with it as it began."
            raise InputError("another bisect still holds its node", remedy, Place(str(folder)))
        if events[:1] == [asked] and not is_over:
            progress.note(f"going on with the bisect in {folder}")
        else:
            events = [asked]
        journal, brief = BisectJournal(folder, events), Brief(progress)
        system = System(selection, journal, brief) if asked.on_system else None
        search = _Search(selection, journal, Trials(selection, journal, system, brief), brief)
        kept = f" {system.node} stays reserved; --abort rolls it back." if system else ""
        try:
            if system and (failure := system.reserve(asked.stacks[0])):
                return search.broken(f"{failure}. {_GO_ON}")
            found = search.releases()
            if found.outcome is Found.FOUND and with_component and not system:
                found = search.component(found)
            if system and (problem := system.hand_back(asked.stacks[0])):
                found = replace(found, outcome=Found.BROKEN, reason=f"{found.reason}. {problem}")
        except Halted as halted:
            return search.broken(f"{halted}. {_GO_ON}.{kept}".rstrip("."))
        except (SystemExit, InputError):
            progress.note(f"The bisect is not over. {_GO_ON}.{kept}")
            raise
        journal.record(Marked("finished"))
        return found


def abort(plan: Plan, folder: Path, progress: Progress) -> str | None:
    """Returns why the node is not back in service."""
    events = read_events(folder)
    if not events or not isinstance(asked := events[0], Asked):
        raise InputError(
            "there is no bisect here", "Name its folder with --out.", Place(str(folder))
        )
    if events[-1] == Marked("finished") and not _holds_node(events):
        remedy = "If another is under way, name its folder with --out."
        raise InputError("the bisect here is over already", remedy, Place(str(folder)))
    with alone_in(folder, _BUSY):
        journal, problem = BisectJournal(folder, events), None
        if _holds_node(events):
            nodes = [asked.node] if asked.node else []
            selection = selection_of(plan, [asked.sku], asked.globs, nodes, here=not nodes)
            problem = System(selection, journal, progress).hand_back(asked.stacks[0])
        journal.record(Marked("finished"))
        return problem


class _Search:
    def __init__(
        self,
        selection: Selection,
        journal: BisectJournal,
        trials: Trials,
        progress: Brief,
    ) -> None:
        self._plan = selection.plan
        self._asked = journal.asked
        self._journal = journal
        self._trials = trials
        self._progress = progress

    @property
    def _history(self) -> History:
        return history_of(self._asked, self._journal.trials)

    def broken(self, reason: str) -> Bisection:
        so_far = answer(self._asked, self._journal.trials, None, self._plan.policy)
        return replace(so_far, reason=reason)

    def _range(self) -> str:
        names, history = self._asked.stacks, self._history
        if not (pair := bounds(len(names), history)):
            return ""
        left = steps_left(*pair)
        if self._asked.sweep:
            left = len(names) - len({move.index for move, _ in history})
        ends = " and ".join(names[index] for index in sorted(pair, reverse=self._asked.fix))
        return f"between {ends}, about {count(left, 'step')} left"

    def _tell(self, trial: Trial, left: str = "") -> None:
        said = trial_line(trial, next(iter(self._trials.symptoms), None))
        self._progress.note(said + f"; {left}" * bool(left))
        self._progress.heading = f"{left}: " * bool(left)

    def releases(self) -> Bisection:
        names = self._asked.stacks
        while isinstance(move := next_move(len(names), self._history, self._asked.sweep), Move):
            stack = self._plan.stack(names[move.index])
            trial = self._trials.make(
                names[move.base], stack, "confirm" if move.confirms else "step"
            )
            self._tell(trial, "" if move.confirms else self._range())
        return answer(self._asked, self._journal.trials, move, self._plan.policy)

    def component(self, found: Bisection) -> Bisection:
        pair = [t for t in self._journal.trials if t.purpose == "confirm" and t.mark is Mark.BAD][
            -1
        ]
        mixes = Mixes(self._plan.stack(pair.base), self._plan.stack(pair.stack), pair.packages)

        def trial(factors: tuple[str, ...]) -> Mark:
            stack = mixes.with_bad(factors)
            marks = [t.mark for t in amended(self._journal.trials) if t.stack == stack.name]
            while set(marks) <= {Mark.UNSURE} and len(marks) < UNSURE_TRIES:
                self._tell(made := self._trials.make(pair.base, stack, "mix"))
                marks.append(made.mark)
            return marks[-1]

        left = smallest_set(list(mixes.factors), trial)
        is_smallest = Mark.GOOD in left.values() and Mark.UNSURE not in left.values()
        to_load = [factor for factor in left if is_smallest and left[factor] is Mark.SKIPPED]
        carries = [factor for factor in left if factor not in to_load]
        others = [factor for factor in mixes.factors if factor not in left]
        component = Component(
            mixes.described(carries), mixes.described(to_load), mixes.described(others), is_smallest
        )
        return replace(
            found, component=component if carries else None, trials=tuple(self._journal.trials)
        )
