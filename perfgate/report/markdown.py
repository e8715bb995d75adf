"""Shows a document as Markdown for a pull request, with the answer first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from perfgate.report import words
from perfgate.report.document import Document, Line, Part, Row, Section, Table, Tag, Tone

MOST_BYTES = 60_000  # A comment on GitHub holds 65,536 characters.
MOST_ROWS = 100
_LONGEST_TEXT = 2000
_CODE = re.compile(r"(?<!`)(`[^`]+`)(?!`)")
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    """Escapes a value, so that it is never read as markup, a link or a mention."""
    return _escaped(" ".join(words.printable(str(value)).split())[:_LONGEST_TEXT])


def _escaped(line: str) -> str:
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", line).replace("@", "@\u2060")


def _with_code(value: str) -> str:
    """Escapes like `text`, apart from what stands in backticks, which becomes code."""
    pieces = _CODE.split(" ".join(words.printable(value).split()))
    return "".join(piece if n % 2 else _escaped(piece) for n, piece in enumerate(pieces))


def _in_html(value: str) -> str:
    """Escapes like `text`, for inside a tag, where a backslash escapes nothing."""
    return escape(" ".join(words.printable(value).split())).replace("@", "@\u2060")


def block(content: str, language: str = "") -> str:
    """Returns a fenced block. A kernel's source stays as it is written."""
    shown = words.without_controls(content) if language == "c" else words.printable(content)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{shown.strip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(cell: object) -> str:
    if not isinstance(cell, Tag):
        return text(cell)
    head = text(_marked(cell.text, cell.tone))
    return "<br>".join([f"[{head}]({cell.link})" if cell.link else head, *map(text, cell.details)])


def within(parts: Iterable[str], most: int = MOST_BYTES) -> str:
    """Joins as many whole parts as fit into `most` bytes, so that no table or fence stays open."""
    kept, cut = [], "The rest is in report.html."
    for part in parts:
        most -= len(part.encode()) + 2
        if most < len(cut) + 1:
            kept.append(cut)
            break
        kept.append(part)
    return "\n\n".join(kept) + "\n"


def render_markdown(document: Document) -> Iterator[str]:
    """Yields its blocks. The folded rows come last, since a summary that is too long is cut off."""
    symbol = document.outcome.tone.symbol if document.outcome else ""
    yield " ".join(filter(None, ("##", symbol, f"perfgate: {text(document.title)}")))
    if document.subject:
        yield f"**{text(document.subject)}**"
    sentences = filter(None, (document.headline, words.capitalized(document.error_rates)))
    yield " ".join(f"{text(sentence)}." for sentence in sentences)
    yield from _render_parts(document.summary)
    for purpose, command in document.steps:
        yield f"To {text(purpose)}:\n\n{block(command, 'sh')}"
    yield from _render_parts(document.parts)
    for folding in _tables_in(document.parts):
        if folding.folded:
            inside = _render_rows(folding, folding.folded)
            title = _in_html(folding.fold_title)
            yield f"<details><summary>{title}</summary>\n\n{inside}\n\n</details>"


def _render_parts(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        match part:
            case Line():
                yield "\n".join(_render_line(part))
            case Table() if part.rows:
                yield _render_rows(part, part.rows)
            case Section():
                if blocks := list(_render_parts(part.parts)):
                    yield f"### {text(_marked(part.title, part.tone))}"
                    yield from blocks


def _render_line(line: Line, indent: str = "") -> Iterator[str]:
    label = f"**{text(_marked(line.label, line.tone))}**{line.joint}" if line.label else ""
    yield f"{indent}- {label}{_with_code(line.text) if line.has_code else text(line.text)}"
    for below in line.below:
        yield from _render_line(below, f"{indent}  ")


def _render_rows(of_table: Table, rows: Sequence[Row]) -> str:
    is_last = rows is of_table.folded or not of_table.folded
    caption = text(of_table.caption) if is_last else ""
    return "\n\n".join(filter(None, (table(of_table.header, rows), caption)))


def _marked(words: str, tone: Tone) -> str:
    """Returns the words after the symbol that stands for their colour, unless they have one."""
    return f"{tone.symbol} {words}".strip() if words[:1].isalpha() else words


def _tables_in(parts: Iterable[Part]) -> Iterator[Table]:
    for part in parts:
        if isinstance(part, Section):
            yield from _tables_in(part.parts)
        elif isinstance(part, Table):
            yield part
