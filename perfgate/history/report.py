"""The report of a history: its document and its JSON."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter

from perfgate.history import words
from perfgate.history.model import History, Trend
from perfgate.model.units import count, format_percent
from perfgate.report.document import Document, Line, Tag, Tone
from perfgate.report.json import dump
from perfgate.scrubber.records import scrubbed

MOST_EVENTS = 12
MOST_MOVES = 4
MOST_LEFT_OUT = 10
_OF_PAGE = ("intervals", "driver_changes", "hosts", "stacks", "runners", "sheets")
_NUMBERS = TypeAdapter(dict[str, list[Any]])


def history_document(history: History, events: Sequence[words.Event]) -> Document:
    standing = [event for event in events if event.stands]
    if standing:
        title = words.statement(history, standing[0].first)
    elif words.is_too_short(history):
        title = "there are too few runs to tell"
    elif any(event.is_worse for event in events):
        title = "all that got worse has recovered"
    else:
        title = "no change for the worse is shown"
    return Document(
        list(_lines(history, events)),
        outcome=Tag("", Tone.REGRESSION) if standing else None,
        headline=words.headline(history),
        title=f"History: {title}",
        error_rates=(
            "if the runs scatter independently, the chance of a false step or drift is at most "
            f"{format_percent(history.false_alarm)}"
        ),
    )


def _lines(history: History, events: Sequence[words.Event]) -> Iterator[Line]:
    for event in events[:MOST_EVENTS]:
        tone = Tone.REGRESSION if event.stands else Tone.SOFT if event.is_worse else Tone.IMPROVED
        at = "slowly" if event.run is None else f"at {words.run_in_words(history, event.run)}"
        where = f" on {event.where}" if event.where else ""
        moves = [Line(_line(history, event, move)) for move in event.moves[:MOST_MOVES]]
        if more := len(event.moves[MOST_MOVES:]):
            moves.append(Line(f"and {count(more, 'other metric')}", tone=Tone.SOFT))
        yield Line(f"{where} {at}. {words.why(history, event)}", event.tag, tone, moves, joint="")
    if more := len(events[MOST_EVENTS:]):
        yield Line(f"and {count(more, 'other change')}; see the report", tone=Tone.SOFT)
    for why in history.left_out[:MOST_LEFT_OUT]:
        yield Line(f"left out: {why}", tone=Tone.SOFT)
    if len(history.left_out) > MOST_LEFT_OUT:
        yield Line(
            f"and {len(history.left_out) - MOST_LEFT_OUT:,} more; see the report", tone=Tone.SOFT
        )
    if history.order != "date":
        yield Line(f"The runs are in the order of {words.ORDERS[history.order]}.", tone=Tone.SOFT)


def _line(history: History, event: words.Event, move: words.Move) -> str:
    said = words.name(move.trend) + event.where_of(move)
    if not move.change:
        return f"{said}: {move.words} over {count(len(move.trend.runs), 'run')}"
    said += f": {move.words} ({move.levels})"
    if move.is_newest:
        return f"{said} {words.timing(history, move)}"
    undone = move.change.undone
    return said if undone is None else f"{said}, until {words.when(history, undone)}"


def render_history_json(history: History, most_points: float = math.inf) -> str:
    """Renders the JSON. Beyond `most_points`, only the trends that changed list their points.

    Each trend is on one line, since a million numbers are slow to indent and long to read.
    """
    abridged = sum(len(trend.runs) for trend in history.trends) > most_points
    runs = [vars(run) for run in history.runs]
    whole = {field.name: getattr(history, field.name) for field in dataclasses.fields(history)}
    head = dump("history", whole | {"runs": runs, "trends": [], "abridged": abridged})
    trends = ",\n  ".join(
        _trend_json(trend, with_points=not abridged or trend.severity != 0)
        for trend in history.trends
    )
    return head.replace('\n "trends": []', f'\n "trends": [\n  {trends}\n ]', 1)


def _trend_json(trend: Trend, with_points: bool) -> str:
    fields = {name: value for name, value in vars(trend).items() if name not in _OF_PAGE}
    fields |= {"target": vars(trend.target), "changes": [vars(change) for change in trend.changes]}
    fields["newest"] = trend.newest and vars(trend.newest)
    points = {name: fields.pop(name) for name in ("runs", "values", "fitted")}
    # Pydantic writes numbers ten times as fast as the standard library does.
    numbers = _NUMBERS.dump_json({k: v.tolist() if with_points else [] for k, v in points.items()})
    return f"{json.dumps(scrubbed(fields), allow_nan=False)[:-1]}, {numbers[1:].decode()}"
