"""Sorts what was measured into lines, on each of which one run may be compared with the next.

Hosts or stacks that take turns get a line each, since their differences are no steps. One that
takes over from another continues its line, so that a step at an upgrade is seen. A stack that is
only tried takes over from none.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from perfgate.history.model import MIN_RUNS
from perfgate.ledger.encoding import Sheet
from perfgate.model.run import Floats, Target

K = TypeVar("K", bound=Hashable)
Span = tuple[int, int]  # These are a first and a last place.
_HARDWARE = ("CPU", "number of CPUs", "GPU")
_MOST_OFFSETS = 40
_LONGEST_TRIAL = 2  # A stack that runs more often than this in a row is no longer just being tried.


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
    for sku, of_sku in _grouped(_by_card(points), lambda point: point.sheet.target.sku).items():
        hosts = _by_host(of_sku)
        for of_host in hosts:
            node = _name_of_hosts(of_host) if len(hosts) > 1 else None
            for of_device in _by_device(of_host):
                for stack, of_stack in _named_by_stack(of_device):
                    yield Line(Target(sku, node, of_stack[-1].sheet.target.device), stack, of_stack)


def _by_card(points: Iterable[Point]) -> list[Point]:
    """Returns the points under the newest host name and address of each card."""
    points = list(points)
    if not any(point.sheet.card for point in points):
        return points
    newest: dict[str | None, Point] = {}
    runs = []
    for of_host in reversed(_grouped(points, lambda point: (point.run, point.host)).values()):
        known = [newest[point.sheet.card] for point in of_host if point.sheet.card in newest]
        host = (known or of_host)[0].host
        taken = {point.sheet.target.device for point in known}
        moved = []
        for point in of_host:
            card, target = point.sheet.card, point.sheet.target
            if card in newest:
                target = replace(target, device=newest[card].sheet.target.device)
            elif card and target.device in taken:
                target = replace(target, device=card)
            if (host, target) != (point.host, point.sheet.target):
                point = Point(point.run, host, replace(point.sheet, target=target))
            if card:
                newest.setdefault(card, point)
            moved.append(point)
        runs.append(moved)
    return [point for of_host in reversed(runs) for point in of_host]


def _grouped(points: Iterable[Point], key: Callable[[Point], K]) -> dict[K, list[Point]]:
    groups: dict[K, list[Point]] = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return groups


def _numbered(points: Iterable[Point], key: Callable[[Point], K]) -> dict[int, dict[K, int]]:
    """Numbers each run's different keys in the order in which they come."""
    of_run: dict[int, dict[K, int]] = defaultdict(dict)
    for point in points:
        of_run[point.run].setdefault(key(point), len(of_run[point.run]))
    return of_run


def _hardware(point: Point) -> tuple[str | None, ...]:
    return tuple(map(point.sheet.facts.get, _HARDWARE))


def _runs_of(points: Iterable[Point]) -> int:
    return len({point.run for point in points})


def _by_host(points: list[Point]) -> list[list[Point]]:
    """Groups points by host. One with few runs, as a CI job's, is known only by its hardware."""
    if points[0].host and len({point.host for point in points}) == 1:
        return [points]
    of_run = _numbered(points, lambda point: point.host)
    runners: dict[Hashable, list[Point]] = {}
    passing = []
    for host, of_host in _grouped(points, lambda point: point.host).items():
        runs = _runs_of(of_host)
        is_in_fleet = runs > 1 and any(len(of_run[point.run]) > 1 for point in of_host)
        if host and (runs >= MIN_RUNS or is_in_fleet):
            runners[host] = of_host
        else:
            passing += of_host
    # Hosts that share a run cannot share a line, so each has a number among them.
    of_run = _numbered(passing, lambda point: point.host)
    kinds = _grouped(passing, lambda point: (_hardware(point), of_run[point.run][point.host]))
    for (hardware, number), of_host in kinds.items():
        key = hardware if _runs_of(of_host) >= MIN_RUNS else None
        runners.setdefault((key, number), []).extend(of_host)

    spans = {
        key: (min(p.run for p in of_runner), max(p.run for p in of_runner))
        for key, of_runner in runners.items()
    }
    lines: list[list[Point]] = []
    for era in _eras(spans):
        waiting = sorted((runners[key] for key in era), key=len, reverse=True)
        free = sorted(lines, key=len, reverse=True)
        for same_hardware in (True, False):
            for of_host in list(waiting):
                fits = [
                    not same_hardware or _hardware(f[-1]) == _hardware(of_host[0]) for f in free
                ]
                if any(fits):
                    free.pop(fits.index(True)).extend(of_host)
                    waiting = [other for other in waiting if other is not of_host]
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
    """Groups points by device, or by the devices' order if hosts give them other addresses."""
    named = _grouped(points, lambda point: point.sheet.target.device)
    if len(named) == 1 or len({point.host for point in points}) == 1:
        return list(named.values())
    of_run = _numbered(points, lambda point: point.sheet.target.device)
    numbered = _grouped(points, lambda point: of_run[point.run][point.sheet.target.device])
    return list(numbered.values() if len(numbered) < len(named) else named.values())


def _named_by_stack(points: list[Point]) -> list[tuple[str | None, list[Point]]]:
    """Returns each line of one device, after its newest stack if there are several."""
    tried = _trials(points)
    if tried:
        of_trials = _by_stack([p for p in points if (p.run, p.sheet.stack) in tried])
        points = [p for p in points if (p.run, p.sheet.stack) not in tried]
    lines = [(line[-1].sheet.stack, line) for line in _by_stack(points)]
    if not tried:
        return lines if len(lines) > 1 else [(None, points)]
    names = {name for name, _ in lines}
    for line in of_trials:
        name = line[-1].sheet.stack
        lines.append((f"{name} on trial" if name in names else name, line))
    return lines


def _trials(points: list[Point]) -> set[tuple[int, str | None]]:
    """Returns the run and the stack of each point that was a trial.

    Trials are brief, and come beside or just after an established stack. Then that one goes on, or
    another takes over. A stack may be tried before it takes over itself.
    """
    stacks = _grouped(points, lambda point: point.sheet.stack)
    if len(stacks) == 1:
        return set()
    runs = list(dict.fromkeys(point.run for point in points))
    places = {run: place for place, run in enumerate(runs)}
    visits: dict[str | None, list[int]] = {}  # These are a stack's places before it settles.
    regular: set[int] = set()
    established: set[int] = set()
    for name, of_stack in stacks.items():
        at = [places[point.run] for point in of_stack]
        ends = enumerate(zip(at, at[_LONGEST_TRIAL:], strict=False))
        settled = next((n for n, (a, b) in ends if b - a == _LONGEST_TRIAL), len(at))
        visits[name] = at[:settled]
        regular.update(at[settled:])
        established.update(at[settled:] if len(at) >= MIN_RUNS else ())
    earlier, later = sorted(established), sorted({*regular, len(runs) - 1})

    def is_trial(place: int) -> bool:
        before = bisect_right(earlier, place)
        if not before or (place == later[-1] and place not in established):
            return False
        return later[bisect_left(later, place)] - earlier[before - 1] <= MIN_RUNS

    return {
        (runs[place], name) for name, at in visits.items() if all(map(is_trial, at)) for place in at
    }


def _by_stack(points: list[Point]) -> list[list[Point]]:
    """Groups points into lines. Each stack continues a line that is free while it runs."""
    stacks = _grouped(points, lambda point: point.sheet.stack or "")
    if len(stacks) == 1:
        return [points]
    places = {run: place for place, run in enumerate(dict.fromkeys(p.run for p in points))}
    taken = {name: _taken([places[p.run] for p in of_stack]) for name, of_stack in stacks.items()}
    lines: list[list[Point]] = []
    owners: list[dict[int, str]] = []  # Each line has the stack that takes each of its places.
    for name, of_stack in stacks.items():
        free = [n for n, owner in enumerate(owners) if owner.keys().isdisjoint(taken[name])]
        if not free:
            free = [len(lines)]
            lines.append([])
            owners.append({})
        chosen = max(free, key=lambda n: _likeness(name, taken[name][0], owners[n]))
        lines[chosen] += of_stack
        owners[chosen] |= dict.fromkeys(taken[name], name)
    return [sorted(line, key=lambda point: point.run) for line in lines]


def _taken(places: list[int]) -> Sequence[int]:
    """Returns the runs for which a stack holds its line, also between returns to it."""
    stints = 1 + int((np.diff(places) > 1).sum())
    takes_turns = stints > 2 or len(places) <= 2 * stints
    return range(places[0], places[-1] + 1) if takes_turns else places


def _likeness(name: str, first: int, owner: Mapping[int, str]) -> tuple[bool, bool, int]:
    """Ranks a line for a stack: by its last stack's family, a recent end, and its use."""
    last = next((place for place in range(first - 1, -1, -1) if place in owner), None)
    if last is None:
        return False, False, 0
    families = {re.split(r"[^A-Za-z]", stack)[0] for stack in (name, owner[last])}
    return len(families) == 1, last == first - 1, len(owner)


def runner_columns(points: Sequence[Point]) -> Floats | None:
    """Returns a column for each host or hardware on a line that may have its own speed.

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
        eras = _eras({runner: (at[0], at[-1]) for runner, at in places.items()})
        others = [
            of_runner
            for era in eras
            for of_runner in sorted(map(places.__getitem__, era), key=len)[:-1]
        ]
        if len(others) <= _MOST_OFFSETS:
            columns = np.zeros((len(points), len(others)))
            for column, of_runner in enumerate(others):
                columns[of_runner, column] = 1
            return columns if others else None
    return None
