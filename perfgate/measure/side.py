"""One stack on one device: its current worker, and all that its workers have reported."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfgate.measure.process import WorkerFault, WorkerProcess
from perfgate.measure.stacks.cache import cache_root
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device, Fingerprint, Library
from perfgate.model.plan import DeviceSelector
from perfgate.model.profile import Output, Setup
from perfgate.model.run import Measurement, Result, Series, Target
from perfgate.node.benchmarks.workload import Samples
from perfgate.store.files import write_atomically

START_TIMEOUT = 120.0  # a launcher may have to pull an image
_PACKAGES = {"sycl": "dpctl", "cuda": "cuda-bindings and nvidia-cuda-nvrtc"}


def _device(fields: dict[str, Any]) -> Device:
    extensions, abilities = tuple(fields["extensions"]), tuple(fields["abilities"])
    return replace(Device(**fields), extensions=extensions, abilities=abilities)


@dataclass(frozen=True)
class Block:
    """In base units."""

    samples: Samples
    telemetry: Samples


class Side:
    def __init__(
        self, ready: ReadyStack, timeout: float, start_timeout: float = START_TIMEOUT
    ) -> None:
        self._start_timeout = max(start_timeout, timeout)
        self.ready = ready
        self.index = -1  # of the device, in the driver's list
        self.device_id = ""  # as this side's driver identifies it
        self.selector = DeviceSelector()
        self.peer: int | None = None  # the index of the SKU's next device
        self.faults: list[Fault] = []
        self.notes = [Fault(Code.FELL_BACK, ready.fell_back[1])] if ready.fell_back else []
        self.fingerprint: Fingerprint | None = None
        self.timeout = timeout
        self.revision: str | None = None
        self.versions: dict[str, Benchmark | None] = {}  # where it has its own, or has none
        self.setups: dict[str, Setup] = {}
        self._worker: WorkerProcess | None = None
        self._listed: list[Device] | None = None
        self._identity: tuple[Device, str | None] | None = None
        self._blocks: dict[str, list[tuple[int, int, Block]]] = defaultdict(list)

    @property
    def worker(self) -> WorkerProcess:
        assert self._worker
        return self._worker

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    def spawn(self) -> None:
        """Returns at once, so that two sides can start together."""
        if self._worker is None:
            self._worker, self._listed = WorkerProcess(self.ready.command, self.timeout), None
            self._worker.send("hello", self._start_timeout, **self.ready.greeting)
            self._worker.send("devices")

    def devices(self) -> list[Device]:
        if self._listed is None:
            self.spawn()
            try:
                self.worker.receive()
            except WorkerFault as error:
                last = error.fault.log.rpartition("\n")[2] or error.fault.message
                message = f"the worker did not start: {last}"
                if "ModuleNotFoundError" in last and self.ready.stack.backend in _PACKAGES:
                    message += f"; add {_PACKAGES[self.ready.stack.backend]} to the stack's `pip`"
                raise WorkerFault(Fault(Code.WORKER_FAILED, message, log=error.fault.log)) from None
            self._listed = [_device(fields) for fields in self.worker.receive()]
        return self._listed

    def open(self) -> None:
        """Every fresh worker must find the device and the driver that the first one found."""
        listed = self.devices()
        if self.index >= len(listed):
            raise WorkerFault(Fault(Code.DEVICE_LOST, "the driver no longer lists the device"))
        scratch = str(self.ready.scratch)
        driver = self.worker.ask("open", index=self.index, peer=self.peer, scratch=scratch)
        # Some drivers report what memory is free, so limits may move.
        identity = replace(listed[self.index], limits={}), driver
        self._identity = self._identity or identity
        if identity[1] != self._identity[1]:
            raise WorkerFault(Fault(Code.PIN_MISMATCH, "the driver changed during the run"))
        if identity[0] != self._identity[0]:
            message = f"the driver now lists {identity[0].name} in the device's place"
            raise WorkerFault(Fault(Code.DEVICE_LOST, message))

    def take_fingerprint(self, hashed: Sequence[str] = ("*",)) -> Fingerprint:
        """Adds to the last one: a driver loads its compiler only when it needs it."""
        with _known_digests() as digests:
            expect = self.ready.stack.expect
            pinned = {"modules": list(expect.modules), "packages": list(expect.packages)}
            reply = self.worker.ask("fingerprint", digests=digests, hashed=list(hashed), **pinned)
            digests |= reply["digests"]
        fields = reply["fingerprint"]
        libraries = {Library(**library) for library in fields["libraries"]}
        libraries |= set(self.fingerprint.libraries if self.fingerprint else ())
        fields["libraries"] = tuple(sorted(libraries, key=lambda library: library.path))
        self.fingerprint = Fingerprint(**fields | {"device": _device(fields["device"])})
        return self.fingerprint

    def version_of(self, benchmark: Benchmark) -> Benchmark | None:
        return self.versions.get(benchmark.name, benchmark)

    def take_setup(self, benchmark: str) -> None:
        fields = self.worker.ask("describe")
        outputs = tuple(
            Output(**one | {"values": tuple(one["values"])}) for one in fields["outputs"]
        )
        log, arguments = self.ready.command.scrub(fields["build_log"]), tuple(fields["arguments"])
        self.setups[benchmark] = replace(
            Setup(**fields), build_log=log, arguments=arguments, outputs=outputs
        )

    def kill(self) -> None:
        if self._worker:
            self._worker.kill()

    def stop(self) -> None:
        worker, self._worker, self._listed = self._worker, None, None
        if worker and (fault := worker.stop()):
            self.faults.append(fault)

    def record(self, benchmark: str, round_number: int, blocks: Sequence[Block]) -> None:
        self._blocks[benchmark] += [(round_number, n, block) for n, block in enumerate(blocks)]

    def _result(self, benchmark: Benchmark) -> Result:
        blocks = self._blocks[benchmark.name]
        return Result(
            benchmark,
            _series([(r, n, block.samples) for r, n, block in blocks]),
            self.setups.get(benchmark.name),
            _series([(r, n, block.telemetry) for r, n, block in blocks]),
        )

    def measurement(self, target: Target, benchmarks: Sequence[Benchmark]) -> Measurement:
        results = tuple(self._result(own) for own in map(self.version_of, benchmarks) if own)
        return Measurement(
            target,
            replace(self.ready.record, revision=self.revision),
            self.fingerprint,
            results,
            tuple(self.faults),
            notes=tuple(self.notes),
        )


def _series(blocks: Sequence[tuple[int, int, Samples]]) -> dict[str, Series]:
    series = {}
    for name in dict.fromkeys(name for *_, samples in blocks for name in samples):
        rows = [(r, b, samples[name]) for r, b, samples in blocks if name in samples]
        rounds, numbers, values = zip(*rows, strict=True)
        counts = np.array([len(block) for block in values])
        joined = np.concatenate(values).astype(np.float64)
        series[name] = Series(np.array(rounds), np.array(numbers), counts, joined)
    return series


@contextmanager
def _known_digests() -> Iterator[dict[str, str]]:
    """Hashes of libraries by signature. Losing them costs only time."""
    path, digests = cache_root() / "digests-1.json", {}
    with suppress(OSError, ValueError, AttributeError):
        digests = {str(k): str(v) for k, v in json.loads(path.read_bytes()).items()}
    known = len(digests)
    yield digests
    if len(digests) > known:
        with suppress(InputError):
            write_atomically({path: json.dumps(dict(list(digests.items())[-1000:])).encode()})
