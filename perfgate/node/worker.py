"""A worker is a process that loads one stack and does what the gate asks. It sees no other side."""

import ctypes
import math
import os
import signal
import sys
import time
import traceback
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from perfgate.model.benchmark import Benchmark, Own
from perfgate.model.binaries import pack
from perfgate.model.findings import Code
from perfgate.model.fingerprint import HOST, Fingerprint, Role
from perfgate.model.target import Rank
from perfgate.node import threads, wire
from perfgate.node.apis.base import Roles
from perfgate.node.backends.base import (
    Backend,
    BuildError,
    Context,
    DriverError,
    DriverMissing,
    Options,
    Unsupported,
)
from perfgate.node.benchmarks.gauges import MemoryShort
from perfgate.node.benchmarks.workload import (
    OwnError,
    Programs,
    RankFault,
    Rig,
    Samples,
    Workload,
    WrongResult,
    round_trip,
    timed,
    workload_named,
)
from perfgate.node.planting import plant
from perfgate.node.probes import cards, host, libraries, memory, nvml, upgrade
from perfgate.node.probes.setup import node_setup
from perfgate.node.wire import load

if TYPE_CHECKING:
    from perfgate.node.ranks import RankSet

_GRACE = 10  # This many seconds after the gate's deadline, a worker assumes that the gate is gone.
_TRACEBACK_ENTRIES = 10
_FAULTS: dict[type[Exception], Code] = {
    WrongResult: Code.WRONG_RESULT,
    DriverError: Code.DRIVER_ERROR,
    DriverMissing: Code.DEVICE_MISSING,
    Unsupported: Code.NOT_SUPPORTED,
    MemoryShort: Code.MEMORY_SHORT,
}


class _ModuleMissing(Exception):
    """The backend or a probe needs a module that this interpreter does not have."""


class Worker:
    """The state of a worker process. Each public method answers the request of that name."""

    def __init__(self) -> None:
        self._pinner = threads.Pinner()
        self._started_in = os.open(".", os.O_PATH)
        self._backend: Backend | None = None
        self._workload: Workload | None = None
        self._places_threads = False
        self._cards: dict[str, Context] = {}

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        return self._backend.errors if self._backend else ()

    def hello(self, backend: str, options: dict[str, Any], probes: list[str], roles: Roles) -> None:
        """Answers before any driver is loaded: what fails until here is not the driver's fault."""
        try:
            self._make_backend = load(backend)
            self._probes = [load(probe) for probe in probes]
        except ModuleNotFoundError as error:
            raise _ModuleMissing(traceback.format_exception_only(error)[-1].strip()) from error
        self._options, self._roles = Options(**options), roles
        self._python_rss = memory.resident().get("rss", 0)
        # No driver is loaded yet, so all that is mapped is Python's, except for the binding.
        self._python_libraries = {
            path
            for _, path in libraries.mappings()
            if libraries.role_of(path, roles) == "support" and "/pyopencl/" not in path
        }

    def devices(self, cores: list[int]) -> dict[str, Any]:
        """Starts the driver on these cores, so that its threads and its memory are near them."""
        # Some drivers hand each command to a thread of their own, which needs a second core.
        if len(allowed := os.sched_getaffinity(0).intersection(cores)) > 1:
            os.sched_setaffinity(0, allowed)
        clock = threads.calmest_clock()
        began = clock()
        self._backend, took = timed(lambda: self._make_backend(self._options))
        assert self._backend
        listed = self._backend.devices()
        self._loading = clock() - began
        self._listed = [cards.with_pci_id(device) for device in listed]
        return {"devices": [asdict(device) for device in self._listed], "seconds": took / 1e9}

    def variables(self, names: list[str]) -> dict[str, str]:
        """Returns the values that the driver sees, which a launcher may have changed."""
        return {name: os.environ[name] for name in names if name in os.environ}

    def choose(self, index: int, scratch: str) -> None:
        """Names the device that a fingerprint is of, without opening it."""
        self._device, self._scratch = self._listed[index], scratch
        self._driver: str | None = None

    def open(
        self, index: int, peer: int | None, scratch: str, exclusive: bool, planted: str | None
    ) -> str | None:
        """Opens a device, and returns the identity of the driver's library."""
        assert self._backend
        self.choose(index, scratch)
        if self._device.api == HOST:
            return None
        # Where there can be only one context, it must be the one that reaches the peer.
        opener = partial(self._backend.open, index, shared=exclusive and peer is not None)
        context, opening = timed(opener, threads.calmest_clock())
        if planted:
            plant(planted, context)
        self._rig = Rig(
            self._backend,
            index,
            peer,
            self._device,
            context,
            Programs(context, Path(scratch)),
            self._probes,
            self._python_rss,
            exclusive,
            {"driver": self._loading, "context": self._loading + opening},
        )
        self._driver = libraries.library_at(context.driver_address())
        return libraries.identity(self._driver) if self._driver else None

    def copies_from(self, indices: dict[str, int], source: str, size: int) -> dict[str, Any]:
        """Verifies and times a copy from one of these devices to each other. It opens them all."""
        from perfgate.node.benchmarks.peers import copies_from

        assert self._backend
        if not self._cards:
            contexts = self._backend.open_all([*indices.values()])
            self._cards = dict(zip(indices, contexts, strict=True))
        others = [(name, context) for name, context in self._cards.items() if name != source]
        return copies_from(self._cards[source], others, size, stream=indices[source])

    def join(self, rank: int, ranks: int, address: str) -> None:
        """Makes this worker, with the device that it has opened, one of a job's ranks."""
        from perfgate.node.benchmarks.collectives import join

        join(self._rig.context, rank, ranks, address)

    def sense(self, pci: str, whole: bool, mig: str | None, traffic: bool) -> dict[str, Any]:
        """Reads a card's sensors. This is asked only of a worker that loads no driver."""
        return cards.read_card(pci, whole, mig=mig, traffic=traffic)

    def new_xids(self, pci: str) -> list[str] | None:
        return nvml.new_xids(pci)

    def nvidia_refusal(self) -> str | None:
        return upgrade.nvidia_refusal()

    def cpu_seconds(self) -> float:
        return time.process_time()

    def dlopen(self, library: str, symbols: list[str]) -> dict[str, Any]:
        """Tells why the dynamic linker refuses a library, and whether it has a driver's symbols."""
        try:
            loaded = ctypes.CDLL(library, os.RTLD_LAZY)
        except OSError as error:
            return {"refusal": str(error), "is_driver": False}
        return {"refusal": None, "is_driver": any(hasattr(loaded, name) for name in symbols)}

    def test_build(self, salt: int) -> dict[str, Any]:
        from perfgate.node.benchmarks.build import test_build

        return test_build(self._rig, salt)

    def ping(self) -> None:
        if self._device.api != HOST:
            round_trip(self._rig.context)

    def _role_of(self, path: str) -> Role:
        return "driver" if path == self._driver else libraries.role_of(path, self._roles)

    def fingerprint(
        self, modules: list[str], packages: list[str], digests: dict[str, str], hashed: list[str]
    ) -> dict[str, Any]:
        assert self._backend
        paths = {path for _, path in libraries.mappings()} - self._python_libraries
        # Kernels that the driver compiled into its cache, and Python's modules, are no drivers.
        paths = {
            path
            for path in paths
            if not path.startswith(self._scratch)
            and not libraries.is_deleted(path)
            and ("cpython" not in path or "/pyopencl/" in path)
        }
        python = "{}.{}.{}".format(*sys.version_info)
        fingerprint = Fingerprint(
            device=self._device,
            model=host.device_model(self._device),
            os_kernel=os.uname().release,
            modules=host.loaded_modules(modules),
            libraries=tuple(
                libraries.describe(p, self._role_of(p), digests, hashed) for p in sorted(paths)
            ),
            runtime={"python": python, "numpy": np.__version__} | self._backend.runtime,
            driver_path=self._driver,
            firmware=host.firmware(self._device),
            setup=node_setup(self._device.pci),
            packages=host.system_packages(packages) if packages else {},
        )
        return {"fingerprint": asdict(fingerprint), "digests": digests}

    def prepare(self, benchmark: dict[str, Any], check: bool, pin: bool) -> dict[str, Any]:
        self._workload = None
        if benchmark["own"]:
            benchmark["own"] = Own(**benchmark["own"])
        # Relative paths in the user's code are the matrix's. A kernel needs no folder here.
        with suppress(OSError):
            os.chdir(benchmark["own"].folder if benchmark["own"] else self._started_in)
        self._workload = workload = workload_named(benchmark["workload"])(
            self._rig, Benchmark(**benchmark)
        )
        checking = timed(workload.check)[1] / 1e9 if check else 0.0
        outputs = [asdict(output) for output in workload.first_outputs()]
        self._places_threads = pin and self._device.type == "cpu"
        workload.settle()
        if self._places_threads and workload.may_pin:
            self._pinner.spread()
        return {"check_seconds": checking, "note": workload.note, "outputs": outputs}

    def describe(self) -> dict[str, Any]:
        assert self._workload
        return asdict(self._workload.described()) | {"binary": pack(self._workload.binary())}

    def block(self, calls: int, warm_ups: int, wanted: list[str]) -> Samples:
        assert self._workload
        if self._places_threads and not self._workload.may_pin:
            self._pinner.visit_first_core()
        is_pinned = self._places_threads and self._workload.may_pin
        with self._pinner.main_thread() if is_pinned else nullcontext():
            return self._workload.block(calls, warm_ups, wanted)

    def may_duet(self) -> bool:
        """Returns whether the workload may be timed in a duet.

        A GPU's driver may spin while it waits for the card, which a duet would halve.
        """
        assert self._workload
        return self._places_threads and self._workload.may_duet()

    def duet(self, calls: int) -> Samples:
        assert self._workload
        return self._workload.duet(calls, self._pinner)


def _answer(worker: "Worker | RankSet", request: wire.Message) -> wire.Message:
    try:
        return {"value": getattr(worker, request["do"])(**request["args"])}
    except _ModuleMissing as error:
        log = "".join(traceback.format_exception(error.__cause__)[-_TRACEBACK_ENTRIES:]).strip()
        fault = {"fault": Code.WORKER_FAILED, "message": str(error), "log": log}
        return fault | {"module_missing": True}
    except RankFault as error:
        return {"fault": error.code, "message": str(error), "log": error.log, "begun": error.begun}
    except (BuildError, OwnError) as error:
        code = Code.BUILD_FAILED if isinstance(error, BuildError) else Code.BENCHMARK_FAILED
        return {"fault": code, "message": str(error), "log": error.log}
    except (*_FAULTS, *worker.errors) as error:
        return {"fault": _FAULTS.get(type(error), Code.DRIVER_ERROR), "message": str(error)}
    except MemoryError:
        return {"fault": Code.DRIVER_ERROR, "message": "the host ran out of memory"}


def _leader_of(ranks: list[list[Any]]) -> "RankSet":
    from perfgate.node.ranks import RankSet

    return RankSet([Rank(*rank) for rank in ranks])


def serve(replies: int) -> None:
    # Linux then kills this process first if a driver uses up the memory of the node.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker: Worker | RankSet = Worker()
    with os.fdopen(replies, "wb") as pipe:
        for line in sys.stdin.buffer:
            if request := wire.decode(line):
                signal.alarm(math.ceil(request["timeout"]) + _GRACE)
                if ranks := request["args"].pop("as_ranks", None):
                    worker = _leader_of(ranks)
                if not isinstance(worker, Worker):
                    worker.allow(request["timeout"])
                pipe.write(wire.encode(_answer(worker, request)))
                pipe.flush()
                signal.alarm(0)
    os._exit(0)  # Drivers hang and crash in their exit handlers, which are not under test.
