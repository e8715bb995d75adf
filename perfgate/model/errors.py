"""The one error that reaches the user as a message and exit code 2."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from perfgate.scrubber.text import hide


@dataclass(frozen=True)
class Place:
    """A file, and a line in it, for an error to name."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class InputError(Exception):
    """Something the user can put right: what is wrong, what to do, and where.

    `to_paste` ends the message, and is shown with its own indentation.
    """

    def __init__(
        self, problem: str, remedy: str, place: Place | None = None, to_paste: str = ""
    ) -> None:
        problem, remedy = hide(problem), hide(remedy)
        super().__init__(problem, remedy, place)
        self.problem = problem
        self.remedy = remedy
        self.place = place
        self.to_paste = hide(to_paste)

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return f"{where}{self.problem}\n{self.remedy}"

    @property
    def in_one_line(self) -> str:
        return f"{self.problem}. {self.remedy}"


class StackError(InputError):
    """An error that rules out one stack, where another might work."""


def suggest(word: str, choices: Iterable[str], most: int | None = None) -> str:
    """Returns a remedy for a name that is not among the choices."""
    known = list(choices)
    if close := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7):
        return f"Did you mean '{close[0]}'?"
    if most and len(known) > most:
        known = [*known[:most], f"and {len(known) - most:,} more"]
    return f"Choose from: {', '.join(known)}." if known else "None is defined yet."
