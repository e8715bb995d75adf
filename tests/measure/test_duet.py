"""Builds that share one core: which may, what their clock counts, and what a gate then finds."""

import os
import threading
import time
from types import SimpleNamespace

import pytest

from perfgate.model.benchmark import Benchmark
from perfgate.node import threads
from perfgate.node.benchmarks.build import ColdBuild
from perfgate.node.sources import kernel_source
from tests.conftest import HASTY, on_x86


def compute(seconds=0.05):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def compute_in_two_threads():
    helper = threading.Thread(target=compute)
    helper.start()
    compute()
    helper.join()


def cold_build(compiler):
    class WithoutDevice(ColdBuild):
        def set_up(self):
            pass

    context = SimpleNamespace(builder=lambda source, options: compiler)
    rig = SimpleNamespace(context=context, programs=None)
    return WithoutDevice(rig, Benchmark("build.cold", source=kernel_source("build")))


def with_statistics(monkeypatch, *readings):
    texts = iter(readings)
    monkeypatch.setattr(threads, "_SCHEDSTAT", SimpleNamespace(read_bytes=lambda: next(texts)))


@pytest.mark.parametrize(
    ("compiler", "may"),
    [(compute, True), (compute_in_two_threads, False), (lambda: time.sleep(0.05), False)],
)
def test_only_one_threads_computing_may_share_a_core(monkeypatch, compiler, may):
    # Time that the host takes from a virtual machine must not decide this test.
    clock = time.thread_time_ns if may else time.perf_counter_ns
    monkeypatch.setattr("perfgate.node.benchmarks.build.own_time", clock)
    assert any(cold_build(compiler).may_duet() for _ in range(3)) == may


def test_a_build_within_one_time_slice_gets_no_duet(monkeypatch):
    monkeypatch.setattr("perfgate.node.benchmarks.build.own_time", time.thread_time_ns)
    assert not cold_build(lambda: compute(0.004)).may_duet()


def test_a_kernel_without_scheduler_statistics_gets_no_duet(monkeypatch):
    with_statistics(monkeypatch, b"0 0 0\n")
    assert not cold_build(compute).may_duet()


def test_the_clock_leaves_out_waits_for_the_core(monkeypatch):
    # The first reading is interrupted by a wait, so it is taken again.
    with_statistics(monkeypatch, b"5 0 1\n", *[b"10 100 1\n"] * 3, *[b"20 400 2\n"] * 2)
    monkeypatch.setattr(
        threads, "time", SimpleNamespace(perf_counter_ns=iter([990, 1000, 2000]).__next__)
    )
    start = threads.own_time()
    assert threads.own_time() - start == 700


def test_a_thread_that_starts_in_a_duet_gets_all_cores_back():
    allowed, done = os.sched_getaffinity(0), threading.Event()
    helper = threading.Thread(target=done.wait, daemon=True)
    with threads.Pinner().first_core():
        helper.start()
        during = os.sched_getaffinity(helper.native_id)
    after = os.sched_getaffinity(helper.native_id)
    done.set()
    assert (during, after, os.sched_getaffinity(0)) == ({min(allowed)}, allowed, allowed)


@on_x86
@pytest.mark.parametrize("planted", ["heavy-build", "slow-build"])
@pytest.mark.driver
def test_a_build_that_computes_or_sleeps_for_longer_fails(project, fault, planted):
    intel = {"conda": [], "pip": ["intel-opencl-rt==2026.1.1"]}  # it builds ten times faster
    project.matrix(intel, intel | fault(planted, amount=0.4), policy=HASTY)
    done = project.gate("build.cold")
    assert done.metric("build.cold", "median")["outcome"] == "regression"
