"""Copies between cards: to the next one in every round, and once between all pairs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from perfgate.model.profile import Setup
from perfgate.node.backends.base import Context, DriverError
from perfgate.node.benchmarks.transfers import Copy
from perfgate.node.benchmarks.workload import WrongResult, expect, run, seeded, timed

_PASSES, _CALLS = 5, 3  # A pair's time is the least of so many calls in each of so many passes.


class PeerCopy(Copy):
    """A workload that copies to the SKU's next card, and says which that is."""

    def described(self) -> Setup:
        rig, route = self.rig, "copies within the device"
        if rig.peer is not None:
            route = f"copies to {rig.backend.devices()[rig.peer].pci or 'the next device'}"
        return replace(super().described(), route=route)


def copies_from(
    here: Context, others: Sequence[tuple[str, Context]], size: int, stream: int
) -> dict[str, float | None]:
    """Verifies a copy to each other device, and returns its seconds by that device's name.

    A device that cannot be reached directly has None.
    """
    data, arrived = seeded(size, np.uint8, stream), np.zeros(size, np.uint8)
    source, copies = here.allocate(size), {}
    run(here, here.writer(source, data))
    for name, there in others:
        if not here.reaches(there):
            continue
        destination = there.allocate(size)
        run(there, there.filler(destination, 0, size))
        copies[name] = partial(run, here, here.copier(destination, source, size))
        try:
            copies[name]()
            run(there, there.reader(arrived, destination))
            expect(arrived, data)
        except (DriverError, WrongResult) as error:
            raise type(error)(f"in a copy to {name}, {error}") from None
    times: dict[str, list[float]] = {name: [] for name, _ in others}
    for _ in range(_PASSES):
        for name, copy in copies.items():
            times[name] += [timed(copy)[1] / 1e9 for _ in range(_CALLS)]
    return {name: min(seconds, default=None) for name, seconds in times.items()}
