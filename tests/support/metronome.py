"""Runs the built-in benchmarks in real workers, on a driver whose every cost is known.

The clock moves only by what the driver charges. As on real drivers, the first use of anything costs
far more: a process's first build or copy, and each program's first launch. The driver computes
nothing, so no result is checked. It prints each timed benchmark's median in several circumstances.
"""

import json
import sys
import tempfile
import time
from dataclasses import asdict
from functools import partial
from statistics import median

import numpy as np

NOW = [0]
time.perf_counter_ns = lambda: NOW[0]  # The workloads bind it when they are imported.

from perfgate.measure.pace import Tuning, pace_of  # noqa: E402
from perfgate.model.fingerprint import PATHS, Device  # noqa: E402
from perfgate.node import threads  # noqa: E402
from perfgate.node.backends.base import Backend, Context  # noqa: E402
from perfgate.node.benchmarks import build  # noqa: E402
from perfgate.node.benchmarks.catalog import built_in  # noqa: E402
from perfgate.node.sources import for_api  # noqa: E402
from perfgate.node.worker import Worker  # noqa: E402

LIMITS = {"global_mem_size": 2**24}
ABILITIES = ("kernels", "binaries", *PATHS)
CARD = Device("card", "gpu", "", "", "", "1.2", 1, limits=LIMITS, abilities=ABILITIES)
threads.own_time = time.perf_counter_ns
build.expect = lambda *_: None


class Charging(Context):
    def __init__(self):
        self._used = set()

    def _charge(self, what):
        NOW[0] += 1000 if what in self._used else 50_000
        self._used.add(what)
        return object()

    def finish(self):
        pass

    def allocate(self, size):
        return self._charge("allocate")

    def release(self, buffer):
        self._charge("release")

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def writer(self, *_):
        return partial(self._charge, "write")

    def reader(self, *_):
        return partial(self._charge, "read")

    def filler(self, *_):
        return partial(self._charge, "fill")

    def copier(self, *_):
        return partial(self._charge, "copy")

    def build(self, source, options):
        return self._charge("build")

    def load(self, binary, options):
        return self._charge("load")

    def launcher(self, program, *_):
        return lambda: (self._charge("launch"), self._charge(program))

    def graph(self, commands):
        return partial(self._charge, object())

    def pointer_query(self, buffer):
        return partial(self._charge, "pointer")

    def event_query(self, buffer):
        return partial(self._charge, "event")

    def register(self, array):
        return self._charge("register")

    def allocate_as(self, kind, size):
        return self._charge(kind)


class Metronome(Backend):
    def devices(self):
        return [CARD]

    def open(self, index, shared=False):
        return Charging()


def medians(benchmarks, call_seconds):
    """Returns each one's median in one worker, at the pace that the trial sets for such calls."""
    worker, found = Worker(), {}
    worker.hello("__main__:Metronome", {}, [], {})
    worker.devices([])
    with tempfile.TemporaryDirectory() as scratch:
        worker.open(0, None, scratch, exclusive=False, planted=None)
        for benchmark in benchmarks:
            pace = pace_of(benchmark, call_seconds, 0, Tuning())
            worker.prepare(asdict(for_api(benchmark, CARD.api)), check=False, pin=False)
            blocks = [
                worker.block(pace.calls, pace.warm_ups, ["latency"]) for _ in range(pace.blocks)
            ]
            found[benchmark.name] = median(t for block in blocks for t in block["latency"])
    return found


def main():
    timed = [
        benchmark
        for benchmark in built_in(CARD)
        if not (benchmark.is_gauge or benchmark.alone) and {*benchmark.needs} <= {*CARD.abilities}
    ]
    levels = {}
    for pace, seconds in (("slow", 1.0), ("fast", 0.002)):
        levels[f"{pace}, in the suite"] = medians(timed, seconds)
        levels[f"{pace}, backward"] = medians(timed[::-1], seconds)
        levels[f"{pace}, alone"] = {b.name: medians([b], seconds)[b.name] for b in timed}
    json.dump(levels, sys.stdout)


if __name__ == "__main__":
    main()
