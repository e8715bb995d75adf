"""The memory suite, against faults planted in real drivers and in stand-ins."""

import pytest

from perfgate.model.profile import Throttle
from tests.conftest import HASTY, LENIENT, on_x86
from tests.measure.test_backends import GPU, SMALL, measured
from tests.support.shim import build_nvml

pytestmark = pytest.mark.driver
MIB = 2**20
MACHINE = """\
version: 1
title: Stand-in
device_names: stand-in
spaces: {vram: {kind: discrete, capacity: 128MiB}}
links: [{between: [host, vram], via: a slow bus, bandwidth: 1MB/s}]
"""


@pytest.mark.alone
def test_a_mirror_outside_rss_fails_the_gate_with_its_slope_and_its_plot(project, fault):
    project.matrix(candidate=fault("mirror", amount=2), policy=HASTY)
    done = project.gate("memory.mirror")
    system, rss = (done.metric("memory.mirror", f"{name}_slope") for name in ("system", "rss"))
    assert (done.code, system["outcome"], rss["outcome"]) == (1, "regression", "pass")
    assert system["candidate"] - system["baseline"] == pytest.approx(2, rel=0.15)
    assert "host bytes by MemAvailable" in done.err
    assert (
        "memory.mirror, by MemAvailable"
        in (project.folder / "reports/latest/report.html").read_text()
    )


def test_a_mirror_for_peers_shows_only_in_the_context_of_all_devices(project, level_zero):
    only_rss = {"benchmarks": {"*": {"metrics": ["rss_slope"]}}}
    old, new = level_zero("gg", **SMALL), level_zero("gg", mirror=1, **SMALL)
    project.matrix(old, new, GPU, policy=HASTY | only_rss)
    done = project.gate("memory.mirror*", args=["--keep-going", "--suite", "memory"])
    assert {m["benchmark"]: m["outcome"] for m in done.verdict["metrics"]} == {
        "memory.mirror": "regression",
        "memory.mirror-temporary": "regression",
        "memory.mirror-one": "pass",
        "memory.mirror-one-temporary": "pass",
    }


@on_x86
def test_a_leak_of_64_kib_a_build_is_found(project, fault):
    intel = {"conda": [], "pip": ["intel-opencl-rt==2026.1.1"]}  # it builds ten times faster
    project.matrix(intel, intel | fault("leak", amount=65536), policy=HASTY)
    done = project.gate("memory.leak-build")
    leak = done.metric("memory.leak-build", "heap_leak")
    assert (done.code, leak["outcome"]) == (1, "regression")
    assert leak["candidate"] - leak["baseline"] == pytest.approx(65536, rel=0.15)


def test_leaked_files_and_threads_are_found(project, fault):
    project.matrix(candidate=fault("leak-handles"), policy=HASTY)
    done = project.gate("memory.leak-context")
    for name in ("file_leak", "thread_leak"):
        leak = done.metric("memory.leak-context", name)
        assert (leak["outcome"], leak["baseline"], leak["candidate"]) == ("regression", 0, 1)


def test_device_memory_wasted_on_small_buffers_is_found(project, cuda):
    project.matrix(cuda(), cuda(step=2**18), GPU, policy=HASTY)
    slope = project.gate("memory.small").metric("memory.small", "device_slope")
    assert (slope["outcome"], slope["candidate"]) == ("regression", pytest.approx(2.62, abs=0.01))


def test_a_smaller_largest_buffer_is_a_regression_and_misses_its_floor(project, level_zero):
    floor = {"benchmarks": {"memory.largest": {"limits": ["largest over 64MiB"]}}}
    old, new = level_zero(largest=96 * MIB), level_zero(largest=48 * MIB)
    project.matrix(old, new, GPU, policy=HASTY | floor)
    done = project.gate("memory.largest")
    assert done.outcomes("memory.largest") == dict.fromkeys(
        ["largest", "largest_limit"], "regression"
    )
    largest = done.metric("memory.largest", "largest")
    assert [largest[key] for key in ("baseline", "candidate", "change")] == pytest.approx(
        [96 * MIB, 48 * MIB, 1]
    )
    assert "fell from 96 MiB to 48 MiB" in done.err


def test_a_buffer_whose_offsets_wrap_is_a_wrong_result(project, level_zero):
    project.matrix(candidate=level_zero(largest=320 * MIB, wrap=256 * MIB), sku=GPU)
    assert (
        "wrong-result: memory.largest: from byte 0 on"
        in measured(project, "memory.largest", expect=4)[1]
    )


def test_a_device_that_others_use_is_not_filled_and_its_state_is_recorded(project, cuda):
    project.env |= {
        "LD_LIBRARY_PATH": str(build_nvml(project.folder)),
        "STAND_IN_PCI": "000f:03:00.0",
    }
    project.env |= {
        "STAND_IN_USED": str(30000 * MIB),
        "STAND_IN_UTILISATION": "0",
        "STAND_IN_TEMP": "88",
        "STAND_IN_REASONS": "0x20",
    }
    project.matrix(candidate=cuda(), sku=GPU)
    (card,), said = measured(project, "memory.largest", "soak.*", "memory.footprint", expect=4)
    assert said.count("it fills the device, and other processes hold 29.3 GiB") == 3
    assert [result.benchmark.name for result in card.results if result.series] == [
        "memory.footprint"
    ]
    telemetry = next(result.telemetry for result in card.results if result.series)
    assert (telemetry["temperature"].values[0], telemetry["throttle"].values[0]) == (
        88,
        Throttle.HEAT,
    )


def test_a_machine_file_makes_a_mirror_a_fault_and_gives_shares_of_peak(project, level_zero):
    (project.folder / "card.yaml").write_text(MACHINE)
    sku = GPU | {"machine": "card.yaml"}
    only = {"memory.*": {"metrics": ["rss_slope"]}, "transfer.*": {"metrics": ["throughput"]}}
    card = level_zero(**SMALL)
    project.matrix(card, card, sku, policy=LENIENT | {"benchmarks": only})
    done = project.gate("memory.mirror", "transfer.to-host")
    # The stand-in's memory is the host's, on both sides.
    outcomes = done.outcomes("memory.mirror")
    assert (outcomes["rss_slope"], outcomes["rss_slope_limit"]) == ("pass", "regression")
    rate = done.metric("transfer.to-host", "throughput")
    assert rate["peak_share"] == pytest.approx(rate["candidate"] / 1e6)
    assert "transfer.to-host runs at" in done.notes["above-peak"]

    project.matrix(card, card, sku | {"machine": "h100"})
    done = project.gate("transfer.to-host")
    assert (done.code, {finding["code"] for finding in done.faults}) == (4, {"machine-mismatch"})
