"""A workload is a benchmark that is set up on a device. This is what all workloads share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code
from perfgate.model.fingerprint import Device
from perfgate.model.profile import Output, Setup
from perfgate.model.workloads import row_of
from perfgate.node.backends.base import Backend, Context, Handle, LocalMemory, Submit
from perfgate.node.threads import Pinner, without_core_waits
from perfgate.node.wire import load

# These are the samples of each series. A worker sends them in billionths of the base unit.
Samples = Mapping[str, Sequence[float]]
SEED = 2718
LOG_BYTES = 4000
_PERIOD = 65521  # It is a prime, so that a misplaced tile or row does not look right.


class WrongResult(Exception):
    """The driver has computed or copied something other than what was expected."""


class OwnError(Exception):
    """The user's own code or files failed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class RankFault(Exception):
    """A request has failed on a rank, and the message names it."""

    def __init__(self, code: Code, message: str, log: str = "", begun: int = -1) -> None:
        super().__init__(message)
        self.code = code
        self.begun = begun  # A rank that hangs has begun so many collectives.
        self.log = log


def seeded(size: int, dtype: DTypeLike, stream: int = 0) -> NDArray[Any]:
    """Returns the same non-zero values in every process: floats from 0.5 to 1.5, or integers."""
    generator = np.random.default_rng([SEED, stream])
    period = min(size, _PERIOD)
    if np.dtype(dtype).kind == "f":
        values = generator.uniform(0.5, 1.5, period).astype(dtype)
    else:
        values = generator.integers(1, min(np.iinfo(np.dtype(dtype).name).max, 2**16), period)
    return np.resize(values.astype(dtype), size)


def expect(actual: NDArray[Any], expected: ArrayLike, tolerance: float = 0) -> None:
    """Raises unless every element is within a relative tolerance of numpy's."""
    wanted = np.ravel(expected)
    right = actual == wanted
    if tolerance and not right.all():
        right = np.abs(actual - wanted) <= tolerance * np.abs(wanted)
    if not right.all():
        first = int(right.argmin())
        raise WrongResult(
            f"{np.count_nonzero(~right):,} of {actual.size:,} values are wrong: "
            f"element {first} is {actual[first]}, and should be {wanted[first % wanted.size]}"
        )


class Programs:
    """A cache that compiles each source once for a side, and gives later workers the binary."""

    def __init__(self, context: Context, scratch: Path) -> None:
        self._context = context
        self.scratch = scratch
        self.builds: dict[tuple[str, str], tuple[float, str]] = {}  # Each has its seconds and log.
        self.binaries: dict[tuple[str, str], bytes] = {}

    def get(self, source: str, options: str) -> Handle:
        path = self.scratch / hashlib.sha256(f"{options}\n{source}".encode()).hexdigest()
        if path.exists():
            self.binaries[source, options] = path.read_bytes()
            return self._context.load(self.binaries[source, options], options)
        program, took = timed(lambda: self._context.build(source, options))
        self.builds[source, options] = took / 1e9, self._context.build_log(program)[-LOG_BYTES:]
        # A launcher's container may not see the folder. Then each round compiles.
        with suppress(OSError):
            if binary := self._context.binary(program):
                self.binaries[source, options] = binary
                path.with_suffix(".part").write_bytes(binary)
                path.with_suffix(".part").replace(path)
        return program


@dataclass(frozen=True)
class Rig:
    """The backend, device and context that a worker has opened, for its workloads to use."""

    backend: Backend
    index: int
    peer: int | None  # This is the index of the SKU's next device.
    device: Device
    context: Context
    programs: Programs
    probes: Sequence[Callable[[Device], Mapping[str, int]]]
    python_rss: int  # The process held this much before any driver was loaded.
    exclusive: bool = False  # The device allows only one context.
    # The worker took so many nanoseconds until it had its `driver`, and until its `context`.
    started: Mapping[str, int] = field(default_factory=dict)

    def new_context(self, shared: bool) -> Context:
        """Returns a context beside the worker's own, where the device allows a second one."""
        if self.exclusive:
            return self.context
        is_with_peer = shared and self.peer is not None
        return self._with_peer if is_with_peer else self.backend.open(self.index, shared)

    @cached_property
    def _with_peer(self) -> Context:
        """Opening two cards takes about a second, so the workloads share this context."""
        return self.backend.open(self.index, shared=True)


def round_trip(context: Context) -> None:
    """Checks that the device answers, with no compiler involved."""
    read = np.zeros(4096, np.uint8)
    buffer = context.allocate(read.size)
    run(context, context.filler(buffer, 7, read.size))
    run(context, context.reader(read, buffer))
    expect(read, 7)


def run(context: Context, submit: Submit) -> None:
    event = submit()
    context.finish()
    del event


class Workload(ABC):
    """A benchmark that is set up on a device, and can be checked and measured."""

    may_pin = True
    settling_calls = 2  # Drivers start threads, compile and load at the first calls.
    note: tuple[Code, str] | None = None  # It says what a workload chose, where it had a choice.

    def __init__(self, rig: Rig, benchmark: Benchmark) -> None:
        self.rig = rig
        self.context = rig.context
        self.programs = rig.programs
        self.benchmark = benchmark
        self.params = benchmark.params
        self.bytes_to_device = self.bytes_to_host = 0
        self.set_up()

    @abstractmethod
    def set_up(self) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Runs once on fresh inputs, and raises WrongResult unless the output is numpy's."""

    @abstractmethod
    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        """Measures the wanted series, after some untimed calls."""

    def settle(self) -> None:
        """Makes the first calls untimed, so that a level is the same at any pace and place."""
        if not self.benchmark.is_gauge:
            self.block(0, self.settling_calls, ())

    def timings(self, sample: Callable[[], int], calls: int) -> list[int]:
        """Returns so many samples. The tail of a GPU's calls leaves out the host's other work."""
        on_card = self.rig.device.type != "cpu" and not self.benchmark.is_own_code
        if on_card and self.benchmark.has_calmed_tail:
            return without_core_waits(sample, calls)
        return [sample() for _ in range(calls)]

    def may_duet(self) -> bool:
        """Whether a call is one thread's computing, so that it can share a core and read true."""
        return False

    def duet(self, calls: int, pinner: Pinner) -> Samples:
        """Measures latencies on the first core, while the other side does the same there."""
        raise NotImplementedError

    def first_outputs(self) -> tuple[Output, ...]:
        """Returns the outputs that every process reports, to show which of them repeat."""
        return ()

    def described(self) -> Setup:
        key = self.benchmark.source, self.benchmark.options
        seconds, log = self.programs.builds.get(key, (None, ""))
        return Setup(
            seconds, log, bytes_to_device=self.bytes_to_device, bytes_to_host=self.bytes_to_host
        )

    def binary(self) -> bytes:
        """Returns its kernel as the driver has already compiled it, or else nothing."""
        return self.programs.binaries.get((self.benchmark.source, self.benchmark.options), b"")

    def upload(self, array: NDArray[Any]) -> Handle:
        self.bytes_to_device += array.nbytes
        buffer = self.context.allocate(array.nbytes)
        self.run(self.context.writer(buffer, array))
        return buffer

    def download(self, buffer: Handle, size: int, dtype: DTypeLike) -> NDArray[Any]:
        array = np.zeros(size, dtype)
        self.bytes_to_host += array.nbytes
        self.run(self.context.reader(array, buffer))
        return array

    def run(self, submit: Submit) -> None:
        run(self.context, submit)


def workload_named(name: str) -> type[Workload]:
    """Imports a workload's class. A worker imports only those that it runs."""
    workload: type[Workload] = load(f"perfgate.node.benchmarks.{row_of(name).code}")
    return workload


class Queued(Workload):
    """A workload whose call is one submission, timed from enqueue to finish."""

    submit: Submit
    one_event = True  # The event that `submit` returns covers the whole call.

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        self._latencies(warm_ups)
        samples = self._latencies(calls) if "latency" in wanted else {}
        if "throughput" in wanted:
            bursts = self._bursts(self.params["burst"], self.params.get("bursts", 1))
            middle = sorted(bursts)[len(bursts) // 2]
            return {**samples, "throughput": [middle // self.params["burst"]]}
        return samples

    def finisher(self) -> Callable[[], object]:
        """Returns the call that waits for all that `submit` has queued."""
        return self.context.finish

    def _latencies(self, calls: int) -> Samples:
        submit = self.context.with_event(self.submit) if self.one_event else self.submit
        finish, times, clock = self.finisher(), self.context.event_times, perf_counter_ns
        queue, device = [], []

        def sample() -> int:
            start = clock()
            event = submit()
            finish()
            end = clock()
            if self.one_event and (parts := times(event)):
                if parts[0] is not None:
                    queue.append(parts[0])
                device.append(parts[1])
            return end - start

        series = {
            "latency": self.timings(sample, calls),
            "queue_wait": queue,
            "device_time": device,
        }
        return {name: values for name, values in series.items() if len(values) == calls}

    def _bursts(self, calls: int, bursts: int) -> list[int]:
        """Returns the time of each burst of so many calls, with one wait at its end."""
        submit, finish = self.submit, self.finisher()

        def sample() -> int:
            start = perf_counter_ns()
            # Dropping a transfer's event would wait for it, and let the queue run dry.
            _events = [submit() for _ in range(calls)]
            finish()
            return perf_counter_ns() - start

        return self.timings(sample, bursts)


class Launched(Queued):
    """A workload that launches a kernel on `arguments`, in which each array becomes a buffer."""

    @abstractmethod
    def arguments(self) -> Sequence[Any]: ...

    def set_up(self) -> None:
        self.program = self.programs.get(self.benchmark.source, self.benchmark.options)
        self.inputs = self.arguments()
        self.bound = [
            self.buffer_for(index) if isinstance(argument, np.ndarray) else argument
            for index, argument in enumerate(self.inputs)
        ]
        self.submit = self.context.launcher(
            self.program,
            self.params["kernel"],
            self.bound,
            self.params["global"],
            self.params.get("local"),
        )

    def buffer_for(self, index: int) -> Handle:
        return self.upload(self.inputs[index])

    def described(self) -> Setup:
        return replace(
            super().described(),
            kernel=self.context.kernel_facts(self.program, self.params["kernel"]),
            arguments=tuple(map(_described, self.inputs)),
        )

    def output(self, index: int) -> NDArray[Any]:
        """Returns an argument's content after one launch."""
        self.run(self.submit)
        return self.download(self.bound[index], self.inputs[index].size, self.inputs[index].dtype)


def _described(argument: Any) -> dict[str, Any]:
    if isinstance(argument, LocalMemory):
        return {"local": argument.size}
    if isinstance(argument, np.ndarray):
        return {"type": argument.dtype.name, "count": argument.size, "zero": not argument.any()}
    return {"type": argument.dtype.name, "value": argument.item()}


class Staged(Workload):
    """A workload that times one stage of a longer cycle itself."""

    @abstractmethod
    def sample(self) -> int: ...

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        return {"latency": self.timings(self.sample, warm_ups + calls)[warm_ups:]}


def timed(action: Callable[[], Any], clock: Callable[[], int] = perf_counter_ns) -> tuple[Any, int]:
    start = clock()
    result = action()
    return result, clock() - start
