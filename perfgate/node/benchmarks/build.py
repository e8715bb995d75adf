"""Times the way from source, or from a binary, to a kernel that has run."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from perfgate.model.benchmark import Benchmark
from perfgate.node.backends.base import Handle
from perfgate.node.benchmarks.workload import Rig, Samples, Staged, expect, timed
from perfgate.node.sources import for_api, salted, with_kernel
from perfgate.node.threads import Pinner, own_time

_ITEMS = 64
_SERIAL_SHARE = 0.9  # One thread does so much of a build that may share a core.
_SHORTEST_DUET = 10_000_000  # In ns. Shorter builds would not take turns on the core.
_SALTS = random.SystemRandom()


def new_salt() -> int:
    return _SALTS.randrange(2**30, 2**31)


class Build(Staged):
    """A workload around a small kernel whose output depends on a salt in its source."""

    may_pin = False  # A compiler's own threads and processes would inherit the one core.
    settling_calls = 1  # A process's first build also loads the compiler.

    def set_up(self) -> None:
        self.out = self.upload(np.zeros(_ITEMS, np.uint32))

    def source(self, salt: int) -> str:
        return salted(self.benchmark.source, salt)

    def compile(self, clock: Callable[[], int] = time.perf_counter_ns) -> tuple[Handle, int, int]:
        """Builds a program that no cache has seen. Returns it, its salt, and the time taken."""
        salt = new_salt()
        build = self.context.builder(self.source(salt), self.benchmark.options)
        program, took = timed(build, clock)
        return program, salt, took

    def launch(self, program: Handle, salt: int) -> int:
        """Times the first launch, and checks its output."""
        submit = self.context.launcher(program, self.params["kernel"], [self.out], [_ITEMS], None)
        _, took = timed(partial(self.run, submit))
        expected = np.arange(_ITEMS, dtype=np.uint32) * np.uint32(2654435761) + np.uint32(salt)
        expect(self.download(self.out, _ITEMS, np.uint32), expected)
        return took

    def check(self) -> None:
        """Does nothing. Each sample checks its own program."""


class ColdBuild(Build):
    """A workload that times a build which no cache can serve."""

    def sample(self) -> int:
        program, salt, took = self.compile()
        self.launch(program, salt)
        return took

    def may_duet(self) -> bool:
        """Returns whether the build is long and serial enough for a duet.

        One core would hide what a compiler gains from its other threads or processes.
        """
        thread, process = time.thread_time_ns(), time.process_time_ns()
        try:
            _, _, took = self.compile(own_time)
        except OSError:
            return False
        thread, process = time.thread_time_ns() - thread, time.process_time_ns() - process
        return thread >= max(_SHORTEST_DUET, _SERIAL_SHARE * max(took, process))

    def duet(self, calls: int, pinner: Pinner) -> Samples:
        with pinner.first_core():
            built = [self.compile(own_time) for _ in range(calls)]
        for program, salt, _ in built:
            self.launch(program, salt)
        return {"latency": [took for *_, took in built]}


class FirstLaunch(Build):
    """A workload that times a new program's first launch, at which some drivers compile again."""

    def sample(self) -> int:
        program, salt, _ = self.compile()
        return self.launch(program, salt)


class BinaryLoad(Build):
    """A workload that times the loading of a program's binary."""

    def set_up(self) -> None:
        super().set_up()
        binary = self.context.binary(self.programs.get(self.source(1), self.benchmark.options))
        self.load = partial(self.context.load, binary, self.benchmark.options)

    def binary(self) -> bytes:
        return self.programs.binaries.get((self.source(1), self.benchmark.options), b"")

    def sample(self) -> int:
        return timed(self.load)[1]

    def check(self) -> None:
        self.launch(self.load(), 1)


def test_build(rig: Rig, salt: int) -> dict[str, Any]:
    """Builds a kernel that depends on the salt alone, runs it and checks its output."""
    benchmark = with_kernel(Benchmark("", params={"kernel": "salted"}), "build")
    build = ColdBuild(rig, for_api(benchmark, rig.device.api))
    program, took = timed(rig.context.builder(build.source(salt), ""))
    took += build.launch(program, salt)
    return {"seconds": took / 1e9, "log": rig.context.build_log(program)}
