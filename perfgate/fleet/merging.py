"""Merges the results of a job over several nodes into those of each of its nodes.

A node's first device gets them, as it gets those of all the node's cards. So whatever judges,
stores or shows a node's results takes them like any others.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from perfgate.fleet.job import Answer
from perfgate.model.benchmark import is_below
from perfgate.model.findings import Code, Fault
from perfgate.model.profile import Network, Setup, least_network
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Result, Target, leader_of

R = TypeVar("R")
_Join = Callable[[Measurement, Measurement], Measurement]


def measurements_in(result: object) -> tuple[Measurement, ...]:
    """Returns the sides or the runs of one of a job's results."""
    if isinstance(result, tuple):
        return result
    return (result.measurement if isinstance(result, Reading) else cast(Measurement, result),)


def is_down(results: Sequence[object]) -> bool:
    """Returns whether a node has results, and each has a side that failed as a whole."""
    sides = map(measurements_in, results)
    return bool(results) and all(any(side.failed_as_a_whole for side in its) for its in sides)


def worse_of(ours: Result, theirs: Result, slower: Collection[str]) -> Result:
    """Returns the slower result, with the lesser of the two networks."""
    result = theirs if ours.benchmark.name in slower else ours
    networks = (its.setup.network for its in (ours, theirs) if its.setup)
    return _with_network(result, least_network(networks))


def _with_network(result: Result, network: Network | None) -> Result:
    if network is None:
        return result
    return replace(result, setup=replace(result.setup or Setup(), network=network))


def leading_places(results: Sequence[R]) -> list[int]:
    """Returns the places of the results of the device that speaks for the node."""
    sides = [measurements_in(result)[-1] for result in results]
    return [n for n, side in enumerate(sides) if side.target == leader_of(sides).target]


def shared_with(own: Answer[R], led: Sequence[R], leader: str) -> Sequence[R]:
    """Returns a following node's results, with what its leader has measured of their job."""
    if not own.results or is_down(own.results):
        return own.results

    def for_partner(fault: Fault) -> Fault:
        if fault.benchmark or fault.code is Code.PARTNER_FAILED:
            return fault
        return Fault(Code.PARTNER_FAILED, f"its partner {leader} has failed: {fault.message}")

    def share(mine: Measurement, theirs: Measurement) -> Measurement:
        results = [_with_own_setup(result, mine.results) for result in theirs.results]
        faults = (*mine.faults, *map(for_partner, theirs.faults))
        return replace(
            mine, results=tuple(results), faults=faults, seconds=theirs.seconds, work=theirs.work
        )

    return _joined(own.results, led, share)


def _with_own_setup(result: Result, of_node: Sequence[Result]) -> Result:
    """Returns the job's result with the network that this node's ranks chose, and their bits."""
    name = result.benchmark.name  # A following node knows a program, and not its numbers.
    setup = next((its.setup for its in of_node if is_below(name, its.benchmark.name)), None)
    if setup and setup.bits and result.setup and result.setup.bits:
        return replace(result, setup=replace(setup, bits=setup.bits.joined(result.setup.bits)))
    return _with_network(result, setup.network if setup else None)


def with_fabric(of_node: Sequence[R], across: Sequence[R]) -> Sequence[R]:
    """Returns a node's results, with those of what it has run with other nodes."""

    def add(side: Measurement, more: Measurement) -> Measurement:
        loaded, also = side.fingerprint, more.fingerprint
        if loaded and also:
            loaded = replace(
                loaded,
                libraries=tuple(dict.fromkeys((*loaded.libraries, *also.libraries))),
                of_programs=tuple(dict.fromkeys((*loaded.of_programs, *also.of_programs))),
            )
        faults = [*side.faults, *more.faults]
        if side.image and more.image and side.image.digest != more.image.digest:
            faults.append(Fault(Code.IMAGES_DIFFER, f"{side.image.name} has changed meanwhile"))
        return replace(
            side,
            fingerprint=loaded,
            results=(*side.results, *more.results),
            faults=tuple(dict.fromkeys(faults)),
            notes=tuple(dict.fromkeys((*side.notes, *more.notes))),
            work=side.work | more.work,
        )

    if not of_node:
        return across
    # A fault of any other device is kept too, where the node's own visit has that device.
    failed = {
        side.target: side.faults for result in across for side in measurements_in(result)[-1:]
    }
    joined, leading = _joined(of_node, across, add), leading_places(of_node)
    return [
        result if place in leading else _with_faults(result, failed)
        for place, result in enumerate(joined)
    ]


def _with_faults(result: R, failed: Mapping[Target, Sequence[Fault]]) -> R:
    *others, last = measurements_in(result)
    faults = tuple(dict.fromkeys((*last.faults, *failed.get(last.target, ()))))
    return _rebuilt(result, (*others, replace(last, faults=faults)))


def _joined(ours: Sequence[R], theirs: Sequence[R], join: _Join) -> list[R]:
    """Joins the results of the two leading devices, candidate by candidate and side by side.

    A failure stands for all candidates and runs, and so does a follower's only run.
    """
    joined, places = list(ours), leading_places(theirs)
    for number, place in enumerate(leading_places(ours) if theirs else ()):
        mine, other = ours[place], theirs[places[min(number, len(places) - 1)]]
        sides, more = measurements_in(mine), measurements_in(other)
        if len(sides) != len(more):
            has_run = any(result.series for side in sides for result in side.results)
            length = min(len(sides), len(more)) if has_run else len(more)
            sides, more = (sides * length)[-length:], more[-length:]
        joined[place] = _rebuilt(mine, tuple(map(join, sides, more)))
        if isinstance(reading := joined[place], Reading) and isinstance(other, Reading):
            limits = {(m.benchmark, m.metric): m for m in (*reading.limits, *other.limits)}
            levels, waived = reading.levels | other.levels, (*reading.waived, *other.waived)
            joined[place] = cast(
                R, Reading(reading.measurement, levels, (*limits.values(),), waived)
            )
    return joined


def _rebuilt(result: R, sides: tuple[Measurement, ...]) -> R:
    if isinstance(result, Reading):
        return cast(R, replace(result, measurement=sides[0]))
    return cast(R, sides if isinstance(result, tuple) else sides[0])


def with_partners(result: R, partners: tuple[str, ...], notes: Sequence[Fault]) -> R:
    def of_side(side: Measurement) -> Measurement:
        if not side.results:
            return side
        results = tuple(replace(measured, partners=partners) for measured in side.results)
        return replace(side, results=results, notes=(*side.notes, *notes))

    return _rebuilt(result, tuple(map(of_side, measurements_in(result))))
