"""The document in which every command reports: a headline, tables, findings and next steps.

A job builds one in its `report.py`. The terminal, Markdown and the head of each page show any.
All of its text is plain, and whatever shows it escapes it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

NOTES = "notes"  # The label of a line that only names some notes.


class Tone(StrEnum):
    """How a piece of text stands out. Each `Outcome` has the tone of its name."""

    REGRESSION = "regression"
    BROKEN = "broken"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    PASS = "pass"
    STRONG = "strong"
    SOFT = "note"
    PLAIN = ""

    @property
    def symbol(self) -> str:
        """Returns the sign that tells an outcome without its colour, if this is one."""
        return _SYMBOLS.get(self, "")


_SYMBOLS = {
    Tone.REGRESSION: "✕",
    Tone.BROKEN: "!",
    Tone.INCONCLUSIVE: "?",
    Tone.IMPROVED: "▼",
    Tone.PASS: "✓",
}


class Tag(NamedTuple):
    """A word with a tone, such as an outcome."""

    text: str
    tone: Tone
    link: str = ""  # Where it leads in Markdown.
    details: Sequence[str] = ()  # Markdown sets these below it, where a terminal has no room.


class Step(NamedTuple):
    """A command to run next, with what for and what it costs, as in "check it (seconds)"."""

    purpose: str
    command: str


@dataclass(frozen=True)
class Line:
    """A statement, perhaps after a label and above further lines that belong to it."""

    text: str
    label: str = ""
    tone: Tone = Tone.PLAIN  # That of the label, or of the text if there is none.
    below: Sequence["Line"] = ()
    log: Sequence[str] = ()  # A program's own lines. Markdown leaves them to the page.
    joint: str = ": "  # What stands between the label and the text.
    link: str = ""  # Where the label leads on a page.
    has_code: bool = False  # It is advice, and Markdown takes what it has in backticks for code.


Row = Sequence[str | Tag]


@dataclass(frozen=True)
class Table:
    """Rows under a header."""

    header: Sequence[str]
    rows: Sequence[Row]
    numbers: Collection[str] = ()  # The columns that are aligned to the right.
    dispensable: Sequence[str] = ()  # The columns that a narrow terminal drops, in this order.
    folded: Sequence[Row] = ()  # Further rows, which Markdown hides behind `fold_title`.
    fold_title: str = ""
    caption: str = ""


@dataclass(frozen=True)
class Section:
    """Lines and tables under a title."""

    title: str
    parts: Sequence[Line | Table]
    tone: Tone = Tone.STRONG


Part = Line | Table | Section


@dataclass(frozen=True)
class Document:
    """All that a command has to say. One that only lists something has nothing but `parts`."""

    parts: Sequence[Part] = ()
    outcome: Tag | None = None
    headline: str = ""  # The answer in one sentence, without its full stop.
    title: str = ""  # The heading of a page, such as "Regression: do not ship".
    subject: str = ""  # What was compared, and when.
    error_rates: str = ""  # How often the answer can be wrong.
    summary: Sequence[Line] = ()  # What explains the headline, and stands next to it.
    steps: Sequence[Step] = ()
