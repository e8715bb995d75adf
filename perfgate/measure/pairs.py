"""Verifies the copies between all pairs of a SKU's cards, once their rounds are over.

A round's worker sees only its own card and the next. So each side gets one more process, which
opens all of the cards while no other has any open. Exclusive mode allows that too.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from perfgate.measure.process import WorkerFault
from perfgate.measure.session import Sides
from perfgate.measure.survey import ReservedDevice
from perfgate.model.findings import Fault, Trait
from perfgate.model.run import Measurement, Result, Target
from perfgate.model.workloads import WorkTrait
from perfgate.progress import Progress

Row = dict[str, float | None]  # These are a copy's seconds to each other card, if it is direct.
Found = dict[str, Row | Fault]  # This is what one card gave, by benchmark.
_LARGEST = 2**24  # The host reads each pair's copy back, so a larger one would cost seconds.


def with_pairs(
    devices: Sequence[ReservedDevice], measured: Mapping[Target, list[Sides]], progress: Progress
) -> dict[Target, list[Sides]]:
    """Returns the measurements, each with what its card's copies to all others have shown."""
    found: dict[tuple[Target, int], Found] = {}
    for stack in range(len(devices[0].specs)):
        due = [
            (reserved, results)
            for reserved in devices
            if (results := _due(_of_stack(measured[reserved.target], stack)))
        ]
        if len(due) > 1:
            progress.status(f"{devices[0].sku.name}: copying between all pairs of {len(due)} cards")
            for target, name, row in _rows(due, stack):
                found.setdefault((target, stack), {})[name] = row
    return {
        target: [
            tuple(
                _with_rows(side, found.get((target, stack), {}))
                for side, stack in zip(sides, (0, number), strict=False)
            )
            for number, sides in enumerate(pairs, start=1)
        ]
        for target, pairs in measured.items()
    }


def _of_stack(pairs: Sequence[Sides], stack: int) -> list[Measurement]:
    """Returns a stack's measurements. The baseline has one beside each candidate."""
    return [sides[-1] for sides in pairs[stack - 1 : stack]] if stack else [s[0] for s in pairs]


def _due(sides: Sequence[Measurement]) -> dict[str, int]:
    """Returns the size of each benchmark of all pairs that has run on this card without a fault.

    MIG instances are left out, since they have no links of their own.
    """
    return {
        result.benchmark.name: min(result.benchmark.params["size"], _LARGEST)
        for side in sides
        if side.fingerprint and not side.fingerprint.device.is_mig
        for result in side.results
        if result.setup and result.benchmark.has(WorkTrait.ALL_PAIRS)
        if all(fault.benchmark not in (None, result.benchmark.name) for fault in side.faults)
    }


def _rows(
    due: Sequence[tuple[ReservedDevice, dict[str, int]]], stack: int
) -> Iterator[tuple[Target, str, Row | Fault]]:
    """Yields each card's row for each benchmark, up to a fault that ends the worker."""
    worker = due[0][0].workers[stack]
    cards = {str(reserved.target.device): reserved.specs[stack].index for reserved, _ in due}
    try:
        for reserved, sizes in due:
            for name, size in sizes.items():
                try:
                    worker.devices()
                    request = {"indices": cards, "source": reserved.target.device, "size": size}
                    row = worker.process.ask("copies_from", worker.timeout * 2, **request)
                except WorkerFault as error:
                    yield reserved.target, name, replace(error.fault, benchmark=name)
                    if error.fault.code.has(Trait.ENDS_WORKER):
                        return
                else:
                    yield reserved.target, name, row
    finally:
        worker.stop()


def _with_rows(side: Measurement, found: Found) -> Measurement:
    results = [_with_row(result, found.get(result.benchmark.name)) for result in side.results]
    faults = [row for row in found.values() if isinstance(row, Fault)]
    return replace(side, results=tuple(results), faults=(*side.faults, *faults))


def _with_row(result: Result, row: Row | Fault | None) -> Result:
    if not (result.setup and isinstance(row, dict)):
        return result
    staged = "the driver gives no direct access, so copies are staged through the host"
    setup = replace(
        result.setup,
        capabilities={f"peer-{card}": "" if row[card] is not None else staged for card in row},
        peer_seconds={card: seconds for card, seconds in row.items() if seconds is not None},
    )
    return replace(result, setup=setup)
