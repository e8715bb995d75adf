"""Puts the runs of a history in order: by their commits, else their dates, else their names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise

from perfgate.history.model import Order
from perfgate.history.sources import Source
from perfgate.store.dates import date_in_name, possible_times
from perfgate.store.provenance import unread_date

_NEVER = datetime.min.replace(tzinfo=UTC)
Times = list[datetime | None]


@dataclass(frozen=True)
class Ordered:
    """The runs in order, each with the best that is known of its start and of its commit's date."""

    runs: list[tuple[Source, datetime | None]]
    order: Order
    notes: list[str]


def in_order(sources: Sequence[Source]) -> Ordered:
    """The sources come in the order of their names, and of their places within a file."""
    readings = _readings(sources)
    started = _agreed(readings)
    committed = _agreed(possible_times([one.provenance.committed for one in sources]))
    notes = [
        unread_date(one.path, one.provenance.date).message
        for one, time in zip(sources, started, strict=True)
        if one.provenance.date and not time
    ]
    places = list(range(len(sources)))
    by_date = [sorted(places, key=lambda n: times[n] or _NEVER) for times in readings]
    is_dated = [all(times[n] for times in readings) for n in places]
    dated = [n for n in by_date[0] if is_dated[n]]
    order: Order = "date"
    # Dates that are in doubt still give an order, if each way to read them gives the same.
    if any(other != by_date[0] for other in by_date) or 2 * len(dated) <= len(places):
        order = "name"
    elif len(dated) == len(places):
        places = dated
    elif any(before > after for before, after in pairwise(dated)):
        # The names run against the dates, so nothing tells where a run without a date belongs.
        lost = [n for n in places if not is_dated[n] and not committed[n]]
        notes += [f"{sources[n].path}: it has no date, and so no place in order" for n in lost]
        places = dated + [n for n in places if not is_dated[n] and committed[n]]

    numbers = _build_numbers([sources[n] for n in places])
    if numbers:
        ranks = dict(zip(places, numbers, strict=True))
        by_commit = sorted(places, key=ranks.__getitem__)
    elif any(committed) and all(committed[n] or started[n] for n in places):
        by_commit = sorted(places, key=lambda n: committed[n] or started[n] or _NEVER)
    else:
        by_commit = places
    if by_commit != places or (order == "name" and (numbers or all(committed))):
        order = "commit"
    runs = [(_with_start(sources[n], started[n]), committed[n]) for n in by_commit]
    return Ordered(runs, order, notes)


def _with_start(source: Source, started: datetime | None) -> Source:
    return source if source.started == started else replace(source, started=started)


def _readings(sources: Sequence[Source]) -> list[Times]:
    """Each way to read the dates. The name of a file or its folder may stand in for one."""
    written = [
        one.provenance.date or (None if one.started else date_in_name(one.path.parts[:-4:-1]))
        for one in sources
    ]
    # One date above all files, or in the name of one appended file, is not each run's own.
    in_names = [text for one, text in zip(sources, written, strict=True) if not one.provenance.date]
    if len(set(in_names) - {None}) == 1 and len(in_names) - in_names.count(None) > 1:
        written = [one.provenance.date for one in sources]
    return [
        [one.started or time for one, time in zip(sources, times, strict=True)]
        for times in possible_times(written)
    ]


def _agreed(readings: Sequence[Times]) -> Times:
    return [times[0] if len(set(times)) == 1 else None for times in zip(*readings, strict=True)]


def _build_numbers(sources: Sequence[Source]) -> list[int]:
    """Each run's count of commits, unless one is unknown or a shallow clone has spoilt them."""
    commits: dict[int, str] = {}
    numbers = []
    for one in sources:
        written, commit = one.provenance.build_number or "", (one.provenance.commit or "")[:7]
        if not written.isdecimal() or len(written) > 18 or int(written) < 1:
            return []
        if commits.setdefault(int(written), commit) != commit:
            return []
        numbers.append(int(written))
    is_shallow = 1 in commits and 2 not in commits
    return [] if is_shallow or len(commits) < 2 else numbers
