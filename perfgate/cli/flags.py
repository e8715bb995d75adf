"""Reads the flags before typer does, which keeps one value of each and stops at an error."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import Any

from typer.core import TyperGroup, TyperOption

from perfgate.model.errors import InputError


def values_by_flag(words: Sequence[str]) -> defaultdict[str, list[str]]:
    """Returns what follows each flag, as in `--out report`, `--out=report` and `-mmatrix.yaml`."""
    words, values = list(takewhile("--".__ne__, words)), defaultdict[str, list[str]](list)
    for word, following in zip_longest(words, words[1:], fillvalue=""):
        flag, joined = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        if value := following if word == flag else joined:
            values[flag].append(value)
    return values


class StrictGroup(TyperGroup):
    """The root command, which refuses a flag that takes one value and is given two.

    Typer would keep the last, and a matrix or candidate that was dropped would seem to have passed.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # A shell's completion must not fail.
            _refuse_repeats(self, args)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Any, words: Sequence[str]) -> None:
    values, options = values_by_flag(words), []
    for word in words:
        if word in getattr(command, "commands", ()):
            command = command.commands[word]
            options += [option for option in command.params if isinstance(option, TyperOption)]
    for option in options:
        given = {value: flag for flag in option.opts for value in values[flag]}
        if len(given) > 1 and not (option.is_flag or option.multiple):
            problem = f"{given.popitem()[1]} is given more than once, and takes one value here"
            raise InputError(problem, "Leave all but one out, or run the command once for each.")
