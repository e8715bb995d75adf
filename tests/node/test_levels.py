"""A level means the same in every run, and a GPU's kernels are work on the card."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from perfgate.gate.compare import compare_results
from perfgate.judge.summaries import merge, summarise
from perfgate.model.policy import Policy
from perfgate.node.benchmarks.catalog import DEFAULT_SUITE, EDITION, built_in
from tests.conftest import ROOT
from tests.node.test_node import H100, LIMITS
from tests.support.runs import TODAY, codes, measurement, result, run, times

# These are MiB, compute units, bytes and FLOP a second, and the bytes of the largest cache.
CARDS = {
    "a100": (40_960, 108, 1.555e12, 19.5e12, 40e6),
    "h100": (81_559, 132, 3.35e12, 66.9e12, 50e6),
    "h200": (143_771, 132, 4.8e12, 67e12, 50e6),
    "b200": (183_359, 148, 7.7e12, 75e12, 126e6),
    "mi300x": (196_592, 304, 5.3e12, 163.4e12, 2**28),
    "b70": (32_656, 256, 608e9, 22.94e12, 24e6),
}
# These wait for barriers, atomics or private memory, and get nowhere near either peak.
FAR_FROM_PEAK = {"kernel.reduce": 2, "kernel.matmul": 4, "kernel.atomics": 8, "kernel.private": 16}
CHECK_REPEATS = """
from dataclasses import replace
from pathlib import Path
from perfgate.node.backends.opencl import OpenCL, Options
from perfgate.node.benchmarks import catalog, sizes
from perfgate.node.benchmarks.workload import Programs, Rig, WrongResult, workload_named

sizes._TILE = 2**9
backend = OpenCL(Options())
context, (device,) = backend.open(0), backend.devices()
gpu = replace(device, type="gpu", unified=False, abilities=(), limits={"global_mem_size": 2**22})
rig = Rig(backend, 0, None, gpu, context, Programs(context, Path.cwd()), [], 0)
for benchmark in catalog.built_in(replace(gpu, limits={"global_mem_size": 2**23})):
    if benchmark.params.get("repeats", 1) > 1 and "-size" not in benchmark.name:
        workload = workload_named(benchmark.workload)(rig, benchmark)
        if benchmark.name.startswith("kernel."):
            workload.check()
            # The same again, but the last repeat is left out.
            workload = workload_named(benchmark.workload)(rig, benchmark)
            *rest, last = benchmark.params["global"]
            grid = [*rest, last - last // workload.repeats]
            kernel, local = benchmark.params["kernel"], benchmark.params["local"]
            launcher = workload.program, kernel, workload.bound, grid, local
            workload.submit = context.launcher(*launcher)
            try:
                workload.check()
            except WrongResult:
                print(benchmark.name)
"""


def test_no_level_depends_on_its_pace_or_on_its_neighbours():
    argv = [sys.executable, "-m", "tests.support.metronome"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, *others = json.loads(done.stdout).values()
    assert first["build.cold"] == 1000 and len(first) > 35
    assert others == [first] * 5


@pytest.mark.parametrize("card", CARDS)
def test_a_gpus_kernels_take_a_millisecond_over_more_than_its_cache(card):
    mebibytes, units, bandwidth, flops, cache = CARDS[card]
    limits = LIMITS | {"global_mem_size": mebibytes << 20, "max_mem_alloc_size": mebibytes << 18}
    benchmarks = built_in(replace(H100, compute_units=units, limits=limits))
    kernels = [benchmark for benchmark in benchmarks if benchmark.name.startswith("kernel.")]
    assert "kernel.bandwidth" in DEFAULT_SUITE
    for kernel in (kernel for kernel in kernels if kernel.bytes_moved):
        at_peak = max(kernel.bytes_moved / bandwidth, kernel.flops / flops)
        assert 1e-3 <= at_peak * FAR_FROM_PEAK.get(kernel.name, 1) < 0.02, kernel.name
        assert kernel.bytes_moved > cache, kernel.name
        assert "device_time" in kernel.metrics


@pytest.mark.driver
def test_each_kernel_is_right_on_repeated_data_and_a_missing_repeat_is_found(pocl, tmp_path):
    argv = [sys.executable, "-c", CHECK_REPEATS]
    env = os.environ | {
        "OCL_ICD_VENDORS": str(pocl / "etc/OpenCL/vendors"),
        "PYOPENCL_NO_CACHE": "1",
    }
    done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (len(done.stdout.split()), done.returncode) == (13, 0), done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_a_released_baseline_is_still_met_with_its_own_sizes(kind):
    released = json.loads((ROOT / "tests/fixtures/sizes-4576e22.json").read_text())[kind]
    today = {
        b.name: [b.params, [*b.metrics]] for b in built_in(replace(H100, type=kind), edition=2)
    }
    assert {name: today[name] for name in released} == released


@pytest.mark.parametrize(("edition", "outcome"), [(2, "pass"), (EDITION, "regression")])
def test_a_level_from_before_builds_were_settled_fails_no_driver(edition, outcome):
    def side(seed, factor):
        settled = {"settled_in": EDITION}
        build = result("build", times(seed, process=0.001) * factor, ("median",), settled)
        return measurement(build, result("copy", times(seed, process=0.001)), edition=edition)

    stored = summarise(side(0, 1), TODAY)
    for seed in range(1, 5):
        stored = merge(stored, summarise(side(seed, 1), TODAY))
    verdict = compare_results([stored], run(side(5, 5)), False, Policy()).verdict
    assert verdict.outcome == outcome
    assert (("new-benchmark", None) in codes(verdict)) == (edition == 2)
