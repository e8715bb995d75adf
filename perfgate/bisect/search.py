"""Which two releases to compare next, from all that earlier comparisons said. Any one may be wrong.

Release 0 is the good end. The answer follows from the history alone, so a search can resume.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfgate.bisect.bisection import Found, Mark

UNSURE_TRIES = 2  # after which a release counts as skipped


@dataclass(frozen=True)
class Move:
    index: int
    base: int = 0
    confirms: bool = False  # the final pair, in a comparison that has no part in choosing it


@dataclass(frozen=True)
class Conclusion:
    outcome: Found
    last_good: int | None = None
    first_bad: int | None = None
    is_confirmed: bool = False


History = Sequence[tuple[Move, Mark]]


def _lead(marks: Sequence[Mark]) -> int:
    return marks.count(Mark.BAD) - marks.count(Mark.GOOD)


def belief(marks: Sequence[Mark]) -> Mark | None:
    """The majority's. None while another comparison is due."""
    if lead := _lead(marks):
        return Mark.BAD if lead > 0 else Mark.GOOD
    if Mark.SKIPPED in marks:
        return Mark.SKIPPED
    return Mark.UNSURE if marks.count(Mark.UNSURE) >= UNSURE_TRIES else None


def _wants_second(marks: Sequence[Mark]) -> bool:
    unsure = marks.count(Mark.UNSURE)
    return len(marks) - unsure < 2 and unsure < UNSURE_TRIES


def _marks(releases: int, history: History) -> list[list[Mark]]:
    marks: list[list[Mark]] = [[Mark.GOOD], *([] for _ in range(releases - 1))]
    for move, mark in history:
        if not move.confirms:
            marks[move.index].append(mark)
    return marks


def bounds(releases: int, history: History) -> tuple[int, int] | None:
    """The first release that is believed bad, and the last good one before it."""
    beliefs = list(map(belief, _marks(releases, history)))
    if Mark.BAD not in beliefs:
        return None
    bad = beliefs.index(Mark.BAD)
    return max(index for index in range(bad) if beliefs[index] is Mark.GOOD), bad


def steps_left(good: int, bad: int) -> int:
    return math.ceil(math.log2(bad - good)) + 1


def next_move(releases: int, history: History, sweep: bool = False) -> Move | Conclusion:
    marks, last = _marks(releases, history), releases - 1
    open_ones = [index for index in range(releases) if belief(marks[index]) is None]
    if begun := [index for index in open_ones if marks[index] or index == last]:
        return Move(begun[-1])
    if sweep and open_ones:
        return Move(open_ones[0])
    if (pair := bounds(releases, history)) is None:
        if belief(marks[last]) is Mark.SKIPPED:
            return Conclusion(Found.BROKEN)
        return Move(last) if _wants_second(marks[last]) else Conclusion(Found.NONE)
    good, bad = pair
    if between := [index for index in open_ones if good < index < bad]:
        return Move(min(between, key=lambda index: abs(2 * index - good - bad)))
    confirm = Move(bad, good, confirms=True)
    said = [mark for move, mark in history if move == confirm]
    if _lead(said) > 0:
        return Conclusion(Found.FOUND if bad == good + 1 else Found.RANGE, good, bad, True)
    # A pair that does not differ was chosen by a wrong answer about one of the two.
    if said and (
        doubted := [index for index in (bad, good) if index and _wants_second(marks[index])]
    ):
        return Move(doubted[0])
    if _lead(said) > -2 and said.count(Mark.UNSURE) + said.count(Mark.SKIPPED) < UNSURE_TRIES:
        return confirm
    return Conclusion(Found.RANGE, good, bad)
