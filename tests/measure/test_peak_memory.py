"""A command's peak memory is that of all of its processes, with shared pages counted once."""

import os
import subprocess
import sys

import numpy as np
import pytest

from perfgate.judge.summaries import merge, summarise
from perfgate.measure.programs.memory_sum import Family
from perfgate.model.benchmark import Benchmark
from perfgate.model.run import Result
from tests.conftest import HASTY
from tests.support.runs import TODAY, judged, measurement, run, series

SIZE = 30_000_000
# Three forks do as the argument says, and then all four hold their memory until the input ends.
APP = f"""
import mmap, os, sys
how = sys.argv[1]
held = mmap.mmap(-1, {SIZE}, mmap.MAP_SHARED if how == "map" else mmap.MAP_PRIVATE)
def fill(pages):
    pages[::4096] = bytes(len(pages[::4096]))
fill(held)
for _ in range(3):
    if not os.fork():
        if how == "allocate":
            held = b"x" * {SIZE}
        elif how != "share":
            fill(held)
        break
os.write(1, b".")
os.read(0, 1)
"""


@pytest.mark.parametrize(
    ("how", "copies"), [("allocate", 4), ("write", 4), ("share", 1), ("map", 1)]
)
def test_each_page_counts_once(how, copies):
    family = Family({os.getpid()})
    argv = [sys.executable, "-IS", "-c", APP, how]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as app:
        assert app.stdout.read(4) == b"...."
        family.find_new()
        family.add_up()
        family.read_shares()
        family.add_up()
    assert copies * SIZE <= family.peak < copies * SIZE + 20_000_000


WORKERS = f"""
import os, time
ready, done = os.pipe(), os.pipe()
for _ in range(workers := int(os.environ["WORKERS"])):
    if not os.fork():
        os.close(done[1])
        held = b"x" * {SIZE}
        os.write(ready[1], b".")
        os._exit(len(os.read(done[0], 1)))
for _ in range(workers):
    os.read(ready[0], 1)
time.sleep(0.3)
"""


@pytest.mark.slow
def test_four_workers_against_one_are_a_regression(project):
    project.write("app.py", WORKERS)
    project.matrix(
        stacks={"old": {"env": {"WORKERS": "1"}}, "new": {"env": {"WORKERS": "4"}}},
        skus={"app": {"baseline": "old", "candidate": "new", "suites": []}},
        benchmarks={"app": {"command": "{python} -S app.py"}},
        policy=HASTY,
    )
    memory = project.gate("app/peak-memory").metric("app/peak-memory", "median")
    assert memory["outcome"] == "regression"
    assert memory["candidate"] - memory["baseline"] == pytest.approx(3 * SIZE, rel=0.1)


def test_a_baseline_of_the_largest_process_is_compared_and_joined_with_that():
    def side(**sizes):
        number = Benchmark("app/peak-memory", metrics=("median",), unit="B")
        samples = {name: series(np.full((10, 1, 1), size)) for name, size in sizes.items()}
        return measurement(Result(number, samples))

    def exit_code(runs, candidate):
        stored = summarise(runs[0], TODAY)
        for later in runs[1:]:
            stored = merge(stored, summarise(later, None))
        return judged(stored, run(candidate), paired=False).exit_code

    earlier, today = side(latency=1e8), side(latency=4e8, largest_process=1e8)
    assert exit_code([earlier] * 3, today) == exit_code([earlier, earlier, today], today) == 0
    assert exit_code([earlier] * 3, side(latency=8e8, largest_process=2e8)) == 1
    assert exit_code([today] * 3, side(latency=8e8, largest_process=1e8)) == 1
