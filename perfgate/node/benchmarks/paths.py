"""Measures a driver's own paths: its start, its cheap calls, its kinds of memory and its graphs."""

import mmap
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.model.findings import Code
from perfgate.model.profile import PLAIN_CALLS, Setup
from perfgate.node.backends.base import DriverError, Handle, Submit, Unsupported
from perfgate.node.benchmarks.gauges import FILL, Gauge, require_room, signals
from perfgate.node.benchmarks.memory import Leak
from perfgate.node.benchmarks.workload import (
    Queued,
    Samples,
    Staged,
    Workload,
    expect,
    round_trip,
    seeded,
    timed,
)

_PAGE = 4096
_MARKS = 16  # Oversubscribed memory is written and read back in so many places.


class Start(Workload):
    """A workload that reports how long its worker's own start took, up to a stage."""

    may_pin = False

    def set_up(self) -> None:
        self.took = self.rig.started[self.params["stage"]]

    def check(self) -> None:
        round_trip(self.context)

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        return {"latency": [self.took]}


class OnPath(Workload):
    """A workload on a path that its API has, and that a driver or a sandbox may still refuse.

    Only a try tells. A refusal is a capability that the side lacks, and no fault: the workload
    then makes plain calls, whose level is never gated.
    """

    route = ""
    refusal = ""

    def refusal_of(self, attempt: Callable[[], object]) -> str:
        """Returns why the driver refuses the attempt, which is empty if it does not."""
        refusals: tuple[type[Exception], ...] = (DriverError, Unsupported, *self.rig.backend.errors)
        try:
            attempt()
        except refusals as error:
            return str(error) or "the driver refuses it"
        return ""

    def works(self, attempt: Callable[[], object]) -> bool:
        """Tries the path. Once that has worked for a side, a refusal is a fault."""
        self.refusal = self.refusal_of(attempt)
        has_worked = self.programs.scratch / f"{self.benchmark.name}.works"
        if not self.refusal:
            with suppress(OSError):  # A launcher's container may not see the folder.
                has_worked.touch()
        elif has_worked.exists():
            raise DriverError(self.refusal)
        else:
            self.route = PLAIN_CALLS
            self.note = Code.NOT_SUPPORTED, f"makes plain calls instead: {self.refusal}"
        return not self.refusal

    def further_capabilities(self) -> dict[str, Callable[[], object]]:
        """Returns what else the trial tries, once, by the name of the capability."""
        return {}

    def described(self) -> Setup:
        further = {} if self.refusal else self.further_capabilities()
        tried = {name: self.refusal_of(attempt) for name, attempt in further.items()}
        (ability,) = self.benchmark.needs
        capabilities = {ability: self.refusal} | tried
        return replace(super().described(), route=self.route, capabilities=capabilities)


class Query(OnPath, Staged):
    """A workload whose call asks many times about a buffer or about finished work."""

    def set_up(self) -> None:
        context = self.context
        self.buffer = self.upload(np.zeros(_PAGE, np.uint8))
        bind = context.pointer_query if self.params["about"] == "pointer" else context.event_query
        works = self.works(lambda: bind(self.buffer)())
        self.queries = [bind(self.buffer) if works else context.finish] * self.params["queries"]

    def check(self) -> None:
        round_trip(self.context)

    def sample(self) -> int:
        start = perf_counter_ns()
        for query in self.queries:
            query()
        return perf_counter_ns() - start


def _pages(size: int, flags: int = mmap.MAP_PRIVATE) -> NDArray[Any]:
    """Returns seeded bytes in pages of their own."""
    array = np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)
    array[:] = seeded(size, np.uint8)
    return array


class Registration(OnPath, Staged):
    """A workload whose call registers some of the host's memory with the driver, and ends that."""

    def set_up(self) -> None:
        self.array = _pages(self.params["size"])
        self.register = self.context.register
        if not self.works(self._cycle):
            self.register = lambda array: self.context.allocate(array.nbytes)

    def _cycle(self) -> None:
        self.context.release(self.register(self.array))

    def sample(self) -> int:
        return timed(self._cycle)[1]

    def check(self) -> None:
        self._copy_from(self.array)

    def _copy_from(self, array: NDArray[Any]) -> None:
        sent, registration = array[-self.array.size :].copy(), self.register(array)
        buffer = self.upload(array[-sent.size :])
        self.context.release(registration)
        expect(self.download(buffer, sent.size, np.uint8), sent)

    def further_capabilities(self) -> dict[str, Callable[[], object]]:
        size, large = self.params["size"], self.params["large size"]
        require_room(large)
        return {
            "host-registration-shared": lambda: self._copy_from(_pages(size, mmap.MAP_SHARED)),
            "host-registration-unaligned": lambda: self._copy_from(_pages(size)[64:-64]),
            "host-registration-large": lambda: self._copy_from(_pages(large)),
        }


class OfKind(OnPath):
    """A workload whose cycle allocates, fills and releases the kind of memory that it needs."""

    def set_up(self) -> None:
        self.size = self.params["size"]
        (kind,) = self.benchmark.needs
        self.allocate: Callable[[int], Handle] = partial(self.context.allocate_as, kind)
        if not self.works(self.cycle):
            self.allocate = self.context.allocate

    def cycle(self) -> None:
        buffer = self.allocate(self.size)
        self.run(self.context.filler(buffer, FILL, self.size))
        self.context.release(buffer)
        self.context.finish()  # A pool frees in the order of its queue.

    def check(self) -> None:
        data, buffer = seeded(self.size, np.uint8), self.allocate(self.size)
        self.run(self.context.writer(buffer, data))
        expect(self.download(buffer, self.size, np.uint8), data)


class KindAllocation(OfKind, Staged):
    """A workload that times the cycle."""

    def sample(self) -> int:
        return timed(self.cycle)[1]


class ManagedAllocation(KindAllocation):
    """A workload on managed memory, of which there may be more than the device has."""

    def further_capabilities(self) -> dict[str, Callable[[], object]]:
        return {"oversubscription": self._oversubscribe}

    def _oversubscribe(self) -> None:
        """Touches only a few pages, so that it takes no memory from the other side."""
        step = self.rig.device.limits["global_mem_size"] // (_MARKS - 2)
        buffer, found = self.allocate(step * _MARKS), np.zeros(_PAGE, np.uint8)
        marks = {step * n - _PAGE: seeded(_PAGE, np.uint8, n) for n in range(1, _MARKS + 1)}
        for offset, mark in marks.items():
            self.run(self.context.writer(buffer, mark, offset))
        for offset, mark in marks.items():
            self.run(self.context.reader(found, buffer, offset))
            expect(found, mark)


class KindLeak(OfKind, Leak):
    """A gauge of what the cycle leaves behind."""

    def set_up(self) -> None:
        Leak.set_up(self)
        super().set_up()

    def read(self) -> Mapping[str, Sequence[float]]:
        require_room(self.size * self.params["cycles"])  # All of it may leak.
        # A thread or a piece of the heap that leaks shows in the RSS, and each metric costs rounds.
        leaked = super().read()
        return {name: leaked[name] for name in leaked.keys() - {"heap_leak", "thread_leak"}}


class Recorded(OnPath):
    """A workload on graphs: of launches that count, or without kernels of a chain of copies."""

    def set_up(self) -> None:
        self.data = seeded(self.params["global"][0], np.uint32)
        self.has_kernels = "kernels" in self.rig.device.abilities
        self.route = "launches" if self.has_kernels else "copies"
        self.commands = self._launches() if self.has_kernels else self._copies()
        self.works(partial(self.context.graph, self.commands))
        self.submit = self.record()

    def record(self) -> Submit:
        return self._one_by_one if self.refusal else self.context.graph(self.commands)

    def _launches(self) -> list[Submit]:
        program = self.programs.get(self.benchmark.source, self.benchmark.options)
        self.buffers = [self.upload(self.data), self.upload(self._counts() * 0)]
        kernel, grid, nodes = (self.params[key] for key in ("kernel", "global", "length"))
        return [self.context.launcher(program, kernel, self.buffers, grid, None)] * int(nodes)

    def _copies(self) -> list[Submit]:
        contents = [self.data, *[np.zeros_like(self.data)] * self.params["length"]]
        self.buffers = [self.upload(content) for content in contents]
        links = zip(self.buffers[1:], self.buffers, strict=False)
        return [self.context.copier(*link, self.data.nbytes) for link in links]

    def _one_by_one(self) -> None:
        for command in self.commands:
            self.run(command)

    def _counts(self) -> NDArray[np.uint32]:
        bins = self.params["bins"]
        return np.bincount(self.data % bins, minlength=bins).astype(np.uint32)

    def check(self) -> None:
        """Replays twice, each time on other data, as a model's steps do."""
        counted = self._counts() * 0
        for stream in (1, 2):
            self.data = seeded(self.data.size, np.uint32, stream)
            self.run(self.context.writer(self.buffers[0], self.data))
            self.run(self.submit)
            counted += self._counts() * len(self.commands)
            expected = counted if self.has_kernels else self.data
            expect(self.download(self.buffers[-1], expected.size, np.uint32), expected)


class Replay(Recorded, Queued):
    """A workload that replays a graph and waits for it."""

    one_event = False


class GraphMemory(Recorded, Gauge):
    """A gauge of the memory that many graphs take, once each has been replayed."""

    def set_up(self) -> None:
        Gauge.set_up(self)
        super().set_up()

    def read(self) -> Mapping[str, Sequence[float]]:
        self.run(self.submit)  # The first replay loads the kernel.
        before = signals(self.rig, self.context)
        graphs = [self.record() for _ in range(self.params["graphs"]) if not self.refusal]
        for graph in graphs:
            self.run(graph)
        after = signals(self.rig, self.context)
        names = before.keys() & after.keys() - {"system"}  # That is the whole machine's.
        return {f"{name}_footprint": [after[name] - before[name]] for name in names}
