"""Sorts what was measured into lines, on each of which one run may be compared with the next.

Hosts or stacks that take turns get a line each, since their differences are no steps. One that
takes over from another continues its line, so that a step at an upgrade is seen.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from perfgate.history.model import MIN_RUNS
from perfgate.model.record import Sheet
from perfgate.model.run import Floats, Target

K = TypeVar("K", bound=Hashable)
Span = tuple[int, int]  # These are a first and a last place.
_HARDWARE = ("CPU", "number of CPUs", "GPU")
_MOST_OFFSETS = 40


class Point(NamedTuple):
    """One device's levels under one stack in one run."""

    run: int
    host: str | None
    sheet: Sheet


@dataclass(frozen=True)
class Line:
    """Points in the order of their runs. It names a node or a stack if there are other lines."""

    target: Target
    stack: str | None
    points: list[Point]


def lines_of(points: Iterable[Point]) -> Iterator[Line]:
    for sku, of_sku in _grouped(points, lambda point: point.sheet.target.sku).items():
        hosts = _by_host(of_sku)
        for of_host in hosts:
            node = _name_of_hosts(of_host) if len(hosts) > 1 else None
            for of_device in _by_device(of_host):
                stacks = _by_stack(of_device)
                for own in stacks:
                    last = own[-1].sheet
                    stack = last.stack if len(stacks) > 1 else None
                    yield Line(Target(sku, node, last.target.device), stack, own)


def _grouped(points: Iterable[Point], key: Callable[[Point], K]) -> dict[K, list[Point]]:
    groups: dict[K, list[Point]] = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return groups


def _numbered(points: Iterable[Point], key: Callable[[Point], K]) -> dict[int, dict[K, int]]:
    """For each run, numbers its different keys in the order in which they come."""
    of_run: dict[int, dict[K, int]] = defaultdict(dict)
    for point in points:
        of_run[point.run].setdefault(key(point), len(of_run[point.run]))
    return of_run


def _hardware(point: Point) -> tuple[str | None, ...]:
    return tuple(map(point.sheet.facts.get, _HARDWARE))


def _runs_of(points: Iterable[Point]) -> int:
    return len({point.run for point in points})


def _by_host(points: list[Point]) -> list[list[Point]]:
    """A host with few runs, as a CI job's is, is known only by its hardware."""
    if points[0].host and len({point.host for point in points}) == 1:
        return [points]
    of_run = _numbered(points, lambda point: point.host)
    runners: dict[Hashable, list[Point]] = {}
    passing = []
    for host, own in _grouped(points, lambda point: point.host).items():
        runs = _runs_of(own)
        is_in_fleet = runs > 1 and any(len(of_run[point.run]) > 1 for point in own)
        if host and (runs >= MIN_RUNS or is_in_fleet):
            runners[host] = own
        else:
            passing += own
    # Hosts that share a run cannot share a line, so each has a number among them.
    of_run = _numbered(passing, lambda point: point.host)
    kinds = _grouped(passing, lambda point: (_hardware(point), of_run[point.run][point.host]))
    for (hardware, number), own in kinds.items():
        key = hardware if _runs_of(own) >= MIN_RUNS else None
        runners.setdefault((key, number), []).extend(own)

    spans = {
        key: (min(p.run for p in own), max(p.run for p in own)) for key, own in runners.items()
    }
    lines: list[list[Point]] = []
    for era in _eras(spans):
        waiting = sorted((runners[key] for key in era), key=len, reverse=True)
        free = sorted(lines, key=len, reverse=True)
        for same_hardware in (True, False):
            for own in list(waiting):
                fits = [not same_hardware or _hardware(f[-1]) == _hardware(own[0]) for f in free]
                if any(fits):
                    free.pop(fits.index(True)).extend(own)
                    waiting = [other for other in waiting if other is not own]
        lines += waiting
    return [sorted(line, key=lambda point: point.run) for line in lines]


def _eras(spans: Mapping[K, Span]) -> list[list[K]]:
    """Groups those whose spans overlap. Between two eras, all were replaced."""
    eras: list[list[K]] = []
    end = -1
    for key, (first, last) in sorted(spans.items(), key=lambda item: item[1]):
        if first > end:
            eras.append([])
        eras[-1].append(key)
        end = max(end, last)
    return eras


def _name_of_hosts(points: list[Point]) -> str:
    last = points[-1]
    recent = {point.host for point in points[-MIN_RUNS:]}
    if last.host and len(recent) == 1:
        return last.host
    kinds = {_hardware(point) for point in points[-MIN_RUNS:]}
    cpu, cpus, gpu = _hardware(last)
    hardware = ", ".join(filter(None, [cpu, cpus and f"{cpus} CPUs", gpu]))
    return f"hosts with {hardware}" if hardware and len(kinds) == 1 else "other hosts"


def _by_device(points: list[Point]) -> list[list[Point]]:
    """Each host may give its devices other addresses. They are then known by their order."""
    named = _grouped(points, lambda point: point.sheet.target.device)
    if len(named) == 1 or len({point.host for point in points}) == 1:
        return list(named.values())
    of_run = _numbered(points, lambda point: point.sheet.target.device)
    numbered = _grouped(points, lambda point: of_run[point.run][point.sheet.target.device])
    return list(numbered.values() if len(numbered) < len(named) else named.values())


def _by_stack(points: list[Point]) -> list[list[Point]]:
    """Each stack continues a line that is free while it runs, if there is one."""
    stacks = _grouped(points, lambda point: point.sheet.stack or "")
    if len(stacks) == 1:
        return [points]
    places = {run: place for place, run in enumerate(dict.fromkeys(p.run for p in points))}
    taken = {name: _taken([places[p.run] for p in own]) for name, own in stacks.items()}
    lines: list[list[Point]] = []
    owners: list[dict[int, str]] = []  # Each line has the stack that takes each of its places.
    for name, own in stacks.items():
        free = [n for n, owner in enumerate(owners) if owner.keys().isdisjoint(taken[name])]
        if not free:
            free = [len(lines)]
            lines.append([])
            owners.append({})
        chosen = max(free, key=lambda n: _likeness(name, taken[name][0], owners[n]))
        lines[chosen] += own
        owners[chosen] |= dict.fromkeys(taken[name], name)
    return [sorted(line, key=lambda point: point.run) for line in lines]


def _taken(places: list[int]) -> Sequence[int]:
    """A stack that keeps coming back holds its line meanwhile. After one rollback it does not."""
    stints = 1 + int((np.diff(places) > 1).sum())
    takes_turns = stints > 2 or len(places) <= 2 * stints
    return range(places[0], places[-1] + 1) if takes_turns else places


def _likeness(name: str, first: int, owner: Mapping[int, str]) -> tuple[bool, bool, int]:
    """Whether the line's last stack is of this one's family, whether it just ended, and its use."""
    last = next((place for place in range(first - 1, -1, -1) if place in owner), None)
    if last is None:
        return False, False, 0
    families = {re.split(r"[^A-Za-z]", one)[0] for one in (name, owner[last])}
    return len(families) == 1, last == first - 1, len(owner)


def runner_columns(points: Sequence[Point]) -> Floats | None:
    """A column for each host or kind of hardware on a line that may have a speed of its own.

    Each era's busiest runner has none, so a change between eras remains a step.
    """
    visits = Counter(point.host for point in points)
    if len(visits) == 1 and None not in visits:
        return None
    by_hardware: list[Hashable] = [_hardware(point) for point in points]
    by_host: list[Hashable] = [
        point.host if point.host and visits[point.host] > 1 else hardware
        for point, hardware in zip(points, by_hardware, strict=True)
    ]
    for runners in (by_host, by_hardware):
        places: dict[Hashable, list[int]] = defaultdict(list)
        for place, runner in enumerate(runners):
            places[runner].append(place)
        eras = _eras({runner: (own[0], own[-1]) for runner, own in places.items()})
        others = [own for era in eras for own in sorted(map(places.__getitem__, era), key=len)[:-1]]
        if len(others) <= _MOST_OFFSETS:
            columns = np.zeros((len(points), len(others)))
            for column, own in enumerate(others):
                columns[own, column] = 1
            return columns if others else None
    return None
