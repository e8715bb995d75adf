"""Puts a history into words, for the terminal and the page alike."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from perfgate.history.model import MIN_RUNS, Change, History, Trend
from perfgate.model.direction import Direction, direction_of
from perfgate.model.metrics import kind_of
from perfgate.model.units import count, format_value, some

ORDERS = {
    "commit": "their commits",
    "date": "their dates",
    "number": "their numbers",
    "name": "their names and lines",
}


@dataclass(frozen=True)
class Move:
    """A step of one metric, or its slow drift if there is no `change`."""

    trend: Trend
    change: Change | None
    devices: int = 1  # So many moved alike, and this one the most.

    @property
    def size(self) -> float:
        return self.change.size if self.change else self.trend.drift or 0

    @property
    def tolerances(self) -> float:
        """Returns how far it went. A halving and a doubling count alike."""
        size = self.size if self.trend.is_absolute else max(self.size, 1 / (1 + self.size) - 1)
        return abs(size) / self.trend.tolerance

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Returns its rank, smallest for the most pressing. A tail or a leak yields to speed."""
        kind = kind_of(self.trend.metric)
        is_speed = kind.is_main or kind.work is not None
        return self.is_undone, not is_speed and self.tolerances < 10, -self.tolerances

    @property
    def is_undone(self) -> bool:
        return self.change is not None and self.change.undone is not None

    @property
    def is_newest(self) -> bool:
        """Tells whether it is of the last runs, which are too few to make a step."""
        return self.change is not None and self.change is self.trend.newest

    @property
    def words(self) -> str:
        """Returns words such as "30.0% slower"."""
        return direction(self.trend).change(self.size)

    @property
    def levels(self) -> str:
        ends = (self.change.before, self.change.after) if self.change else ()
        return " → ".join(format_value(level, self.trend.unit) for level in ends)


@dataclass(frozen=True)
class Event:
    """All that moved one way on one SKU at one run, or that drifts one way there."""

    run: int | None
    cause: str
    moves: list[Move]  # Each metric has one, and the most pressing comes first.
    trends: list[Trend]  # These are of all the devices.

    @property
    def first(self) -> Move:
        return self.moves[0]

    @property
    def is_worse(self) -> bool:
        return self.first.size > 0

    @property
    def stands(self) -> bool:
        """Tells whether it is for the worse, and has not been undone."""
        return self.is_worse and not self.first.is_undone

    @property
    def tag(self) -> str:
        word = direction(self.first.trend).word(self.first.size)
        return word if word in ("slower", "faster") else "worse" if self.is_worse else "better"

    @property
    def where(self) -> str:
        places = list(dict.fromkeys(map(place, self.trends)))
        if len(places) == 1:
            return places[0]
        target, nodes = self.first.trend.target, self.nodes
        devices = count(len(places), "device")
        hosts = some(nodes, 2) if len(nodes) == len(places) else devices
        stack = f" under {self.first.trend.stack}" if self.first.trend.stack else ""
        return " / ".join(filter(None, [target.sku, hosts])) + stack

    def where_of(self, move: Move) -> str:
        """Returns words such as " on 3 devices", unless the event's own place says it."""
        if move.devices > 1:
            return f" on {move.devices} devices"
        return "" if place(move.trend) == self.where else f" on {place(move.trend)}"

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (trend.target.node for trend in self.trends))))


def direction(trend: Trend) -> Direction:
    return direction_of(trend.metric, trend.unit, trend.sign)


def name(trend: Trend) -> str:
    return f"{trend.benchmark} {trend.metric.replace('_', ' ')}"


def place(trend: Trend) -> str:
    target = trend.target
    parts = target.sku, target.node, target.device if target.device != target.sku else None
    where = " / ".join(filter(None, parts))
    return f"{where} under {trend.stack}".lstrip() if trend.stack else where


def events(history: History) -> list[Event]:
    """Returns what is still worse, the largest first, and then the rest, the newest first."""
    grouped: dict[tuple[int | None, str, object], list[Move]] = defaultdict(list)
    for trend in history.trends:
        where = trend.target.sku, trend.stack
        for change in filter(None, (*trend.changes, trend.newest)):
            grouped[change.run, change.cause, (where, change.size > 0)].append(Move(trend, change))
        if trend.drift is not None:
            grouped[None, "", (where, trend.drift > 0)].append(Move(trend, None))
    found = [
        Event(run, cause, _by_metric(moves), [move.trend for move in moves])
        for (run, cause, _), moves in grouped.items()
    ]
    standing = sorted((move for move in found if move.stands), key=lambda move: move.first.rank)
    rest = sorted((move for move in found if not move.stands), key=lambda move: -(move.run or 0))
    return standing + rest


def _by_metric(moves: list[Move]) -> list[Move]:
    alike: dict[str, list[Move]] = defaultdict(list)
    for move in sorted(moves, key=lambda move: move.rank):
        alike[name(move.trend)].append(move)
    return [replace(group[0], devices=len(group)) for group in alike.values()]


def day(time: datetime) -> str:
    return f"{time.day} {time:%b %Y}"


def when(history: History, run: int) -> str:
    """Returns the run's date, with the time if a neighbour has the same day, and else its name."""
    time = history.date_of(run)
    if not time:
        return history.runs[run].name
    beside = (history.date_of(n) for n in (run - 1, run + 1) if 0 <= n < len(history.runs))
    is_shared = any(other and other.date() == time.date() for other in beside)
    return f"{day(time)}, {time:%H:%M}" if is_shared else day(time)


def run_in_words(history: History, run: int) -> str:
    """Returns words such as "5 Mar 2026 (night-5.json)"."""
    entry, said = history.runs[run], when(history, run)
    return said if said == entry.name or not entry.name else f"{said} ({entry.name})"


def timing(history: History, move: Move) -> str:
    """Returns words such as "since 5 Mar 2026"."""
    if not move.change:
        return f"by a slow drift over {count(len(move.trend.runs), 'run')}"
    if move.is_newest:
        runs = int((move.trend.runs >= move.change.run).sum())
        return f"in the newest {f'{runs} runs' if runs > 1 else 'run'}, which is not yet a step"
    if move.change.undone is not None:
        return f"from {when(history, move.change.run)} until {when(history, move.change.undone)}"
    return f"{'since' if move.size > 0 else 'from'} {when(history, move.change.run)}"


def gap(history: History, before: int, run: int) -> str:
    """Returns words such as "no run for 185 days, from 3 Mar 2026 to 4 Sep 2026"."""
    start, end = history.dates[before], history.dates[run]
    assert start
    assert end
    days = count((end.date() - start.date()).days, "day")
    return f"no run for {days}, from {day(start)} to {day(end)}"


def why(history: History, event: Event) -> str:
    if event.run is None:
        return "No single run stands out."
    said = f"At that run {event.cause}." if event.cause else "The runs record no other change."
    if (before := history.gaps(event.first.trend).get(event.run)) is not None:
        said += f" It may be older: there was {gap(history, before, event.run)}."
    return said


def statement(history: History, move: Move) -> str:
    """Returns words such as "launch.empty median is 4.4× slower since 5 Mar 2026"."""
    verb = "is" if move.size > 0 and not move.is_undone else "was" if move.size > 0 else "got"
    if direction(move.trend).worse in ("more", "less"):
        verb = {"is": "shows", "was": "showed", "got": "showed"}[verb]
    return f"{name(move.trend)} {verb} {move.words} {timing(history, move)}"


def is_too_short(history: History) -> bool:
    return all(len(trend.runs) < MIN_RUNS for trend in history.trends)


def headline(history: History) -> str:
    over = f"{count(len(history.trends), 'metric')} over {count(len(history.runs), 'run')}"
    if newest := sum(trend.newest is not None for trend in history.trends):
        over += f"; the newest run is far worse in {count(newest, 'metric')}"
    if is_too_short(history):
        return f"{over}; it takes {MIN_RUNS} runs of a metric to find a change"
    steps = [change.size for trend in history.trends for change in trend.changes]
    drifts = sum((trend.drift or 0) > 0 for trend in history.trends)
    worse = sum(size > 0 for size in steps)
    said = (
        f"{count(worse, 'step')} for the worse, {len(steps) - worse:,} for the better and "
        f"{count(drifts, 'slow drift')} for the worse, in {over}"
    )
    if short := sum(len(trend.runs) < MIN_RUNS for trend in history.trends):
        said += f"; too few runs to tell for {short:,} of the metrics"
    return said
