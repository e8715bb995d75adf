"""Shows a document in a terminal. The answer comes last, where the reader's eye is."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import rich.table
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from perfgate.model.units import count, some
from perfgate.report.document import NOTES, Document, Line, Part, Section, Table, Tag, Tone
from perfgate.report.words import for_log

_STYLES = {
    Tone.REGRESSION: "bold red",
    Tone.BROKEN: "bold magenta",
    Tone.INCONCLUSIVE: "yellow",
    Tone.IMPROVED: "blue",
    Tone.PASS: "green",
    Tone.STRONG: "bold",
    Tone.SOFT: "dim",
}
_LONGEST_LOG_LINE = 300
_LONGEST_ANSWER = 160  # In a longer last line, the error rates would bury the verdict.
SCREEN_LINES = 24
_FEW = 3  # So many passes, or lines of a summary, are worth their room on any screen.
_CUT = "This is cut to one screen; --verbose prints all."
Kept = TypeVar("Kept", bound=Part)


def styled(text: str, tone: Tone = Tone.PLAIN) -> Text:
    """Returns text that is never read as markup, or as a command to a CI runner."""
    return Text(for_log(text), _STYLES.get(tone, ""))


def render_body(document: Document, width: int) -> Iterator[RenderableType]:
    """Yields the parts and the summary, for a terminal of so many columns."""
    yield from _render_parts(document.parts, width)
    if document.headline and document.parts and not isinstance(document.parts[-1], Line):
        yield Text()
    yield from _render_parts(document.summary, width)


def render_ending(document: Document, report: str = "") -> Iterator[RenderableType]:
    """Yields the next steps, the path of the report, what was compared, and the answer."""
    for purpose, command in document.steps:
        yield styled(f"to {purpose}: {command}")
    if report:
        yield styled(f"report: {report}")
    outcome = document.outcome or Tag("", Tone.PLAIN)
    sentence = "; ".join(filter(None, (document.headline, document.error_rates)))
    if document.error_rates and len(f"{outcome.text}: {sentence}.") > _LONGEST_ANSWER:
        yield styled(document.error_rates, Tone.SOFT)
        sentence = document.headline
    if document.subject:
        yield styled(document.subject, Tone.STRONG)
    if document.headline:
        label, tone = outcome.text.upper(), outcome.tone if outcome.text else Tone.PLAIN
        yield from _render_line(Line(f"{sentence}.", label, tone))


def in_one_screen(document: Document, width: int, report: str = "") -> Document:
    """Returns as much of the document as fits a screen. Its steps and its answer stay whole.

    Notes give way first, and then what has passed. Then all lists are cut to one length.
    """
    console = Console(width=width)

    def fits(shown: Document) -> bool:
        height = 0
        for part in chain(render_body(shown, width), render_ending(shown, report)):
            if isinstance(part, Text):  # The terminal wraps it, in the middle of a word too.
                height += sum(math.ceil(cell_len(s) / width) or 1 for s in part.plain.split("\n"))
            else:
                height += len(console.render_lines(part))
        return height <= SCREEN_LINES

    def cut(limits: tuple[int, int], names_notes: bool = True) -> Document:
        cutter = _Cutter(*limits, width, names_notes)
        summary = replace(cutter, most=max(cutter.most, _FEW)).parts(document.summary)
        summary += [Line(_CUT, tone=Tone.SOFT)] if names_notes else []
        return replace(document, parts=cutter.parts(document.parts), summary=summary)

    # A list that is longer than the screen never fits, and it may take seconds to render.
    if fits(cut((SCREEN_LINES, SCREEN_LINES), names_notes=False)):
        return document
    limits = [(SCREEN_LINES, passes) for passes in range(SCREEN_LINES, _FEW, -1)]
    limits += [(most, min(most, _FEW)) for most in range(SCREEN_LINES, 0, -1)]
    first = bisect_left(limits, True, hi=len(limits) - 1, key=lambda tried: fits(cut(tried)))
    return cut(limits[first])


@dataclass(frozen=True)
class _Cutter:
    """Keeps the `most` first rows of a table, and so many lines of each tone."""

    most: int
    passes: int  # It keeps so many lines that say that something is well.
    width: int
    names_notes: bool  # Notes that have a label shrink to one line of those.

    def parts(self, parts: Iterable[Kept]) -> list[Kept | Line]:
        kept: list[Kept | Line] = []
        seen, notes = Counter[object](), []
        for part in parts:
            line = part if isinstance(part, Line) else Line("")
            seen[kind := (type(part), line.tone, line.has_code)] += 1
            if self.names_notes and line.label and line.tone is Tone.SOFT:
                notes.append(line.text if line.label == NOTES else line.label.strip())
            elif seen[kind] <= (self.passes if line.tone is Tone.PASS else self.most):
                kept.append(self._part(part))
        if notes:
            kept.append(Line(some(list(dict.fromkeys(notes)), 6), NOTES, Tone.SOFT))
        return kept

    def _part(self, part: Kept) -> Kept:
        if isinstance(part, Section):
            return replace(part, parts=self.parts(part.parts))
        if isinstance(part, Table):
            rows = [*part.rows, *part.folded]
            rest = count(len(rows) - self.most, "more row") if rows[self.most :] else ""
            caption = "; ".join(filter(None, (rest, part.caption)))
            return replace(part, rows=rows[: self.most], folded=(), caption=caption)
        text, longest, end = part.text, (self.most + 2) * self.width, self.most // 2
        if len(text) > longest and not part.has_code:
            text = f"{text[:longest]}…"
        # A compiler says the most in its first lines, and a traceback in its last.
        log = [*part.log[:end], *part.log[max(end, len(part.log) - end) :]]
        return replace(part, text=text, below=self.parts(part.below), log=log)


def _render_parts(parts: Sequence[Part], width: int) -> Iterator[RenderableType]:
    for number, part in enumerate(parts):
        if number and (isinstance(part, Section) or not isinstance(parts[number - 1], Line)):
            yield Text()
        match part:
            case Line():
                yield from _render_line(part)
            case Table():
                yield from _render_table(part, width)
            case Section():
                yield styled(part.title, part.tone)
                yield from _render_parts(part.parts, width)


def _render_line(line: Line, indent: str = "") -> Iterator[Text]:
    if line.label:
        yield Text.assemble(indent, styled(line.label, line.tone), line.joint, styled(line.text))
    else:
        yield Text.assemble(indent, styled(line.text, line.tone))
    for logged in line.log:
        yield styled(f"{indent}  | {logged[:_LONGEST_LOG_LINE]}", Tone.SOFT)
    # What follows a label that stands in a column begins under the text.
    step = " " * (len(line.label) + 1 if line.joint == " " else 2)
    for below in line.below:
        yield from _render_line(below, indent + step)


def _render_table(table: Table, width: int) -> Iterator[RenderableType]:
    rows = [
        [styled(cell.text, cell.tone) if isinstance(cell, Tag) else styled(cell) for cell in row]
        for row in chain(table.rows, table.folded)
    ]
    widths = {
        number: max([len(title), *(len(row[number]) for row in rows)]) + 1
        for number, title in enumerate(table.header)
    }
    for title in table.dispensable:
        if title in table.header and sum(widths.values()) > width:
            del widths[table.header.index(title)]
    made = rich.table.Table(
        box=None, pad_edge=False, header_style="dim", collapse_padding=True, padding=(0, 1)
    )
    for title in (table.header[number] for number in widths):
        justify = "right" if title in table.numbers else "left"
        made.add_column(styled(title), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        made.add_row(*(row[number] for number in widths))
    yield made
    if table.caption:
        yield styled(table.caption, Tone.SOFT)
