import numpy as np
import pytest

from perfgate.model.benchmark import Benchmark
from perfgate.model.profile import Setup, Throttle
from perfgate.model.run import Result
from perfgate.report import words
from tests.support.runs import codes, fingerprint, judged, measurement, run, series, times


def side(seed, host=1, queue=1, device=1, workload="stream", private=0, **telemetry):
    """Of 100 µs, 80 are the device's and 10 the queue's."""
    base = times(seed)
    parts = {"queue_wait": base * 0.1 * queue, "device_time": base * 0.8 * device}
    parts["latency"] = sum(parts.values()) + base * 0.1 * host
    source = "kernel" * (workload == "stream")
    return Result(
        Benchmark(workload, workload, source=source),
        {name: series(values) for name, values in parts.items()},
        Setup(kernel={"private_memory": private}),
        {name: series(np.full((30, 1, 1), float(value))) for name, value in telemetry.items()},
    )


def why(before, after, stored=False):
    baseline = [run(*(make(seed) for make in before)) for seed in range(5 if stored else 1)]
    verdict = judged(baseline, run(*after), paired=not stored)
    return {one.benchmark: words.why(one) for one in verdict.diagnoses}


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"queue": 4},
            "not execution (device time and host overhead unchanged; queue wait from 9.9",
        ),
        ({"device": 1.5, "private": 512}, "kernel's execution"),
        ({"device": 1.5, "private": 512}, "private memory from 0 B to 512 B"),
        ({"device": 1.3, "host": 3.5}, "cause unknown"),
        ({"device": 1.5, "clock": 1e9, "throttle": Throttle.HEAT}, "the card is throttled"),
        ({"device": 1.5, "clock": 1e9}, "clock from 1.50 GHz to 1.00 GHz"),
        ({"device": 3, "clock": 1.4e9, "throttle": Throttle.POWER}, "kernel's execution"),
    ],
)
def test_each_part_is_named_with_its_evidence(change, said, stored):
    cool = {"clock": 1.5e9, "throttle": 0}
    found = why([lambda seed: side(seed, **cool)], [side(9, **cool | change)], stored)
    assert said in found["stream"]


@pytest.mark.parametrize(("launches", "said"), [(1, "the transfer"), (9, "submission")])
def test_a_delay_that_kernels_share_is_not_the_transfers(launches, said):
    before = [side, lambda seed: side(seed, workload="transfer")]
    found = why(before, [side(9, host=launches), side(9, host=9, workload="transfer")])
    assert found["transfer"].startswith(said)


def test_a_kernel_that_is_slower_by_itself_does_not_excuse_a_transfer():
    before = [side, lambda seed: side(seed, workload="transfer")]
    found = why(before, [side(9, host=9, device=20), side(9, host=9, workload="transfer")])
    assert found["transfer"].startswith("the transfer")


def test_an_empty_launch_without_event_times_can_only_be_slow_to_submit():
    def empty(seed, factor=1):
        latency = series(times(seed) * factor)
        return Result(Benchmark("empty", "empty"), {"latency": latency}, Setup())

    assert why([empty], [empty(9, 2)])["empty"].startswith("submission")


def test_a_queue_wait_that_is_longer_than_its_call_hides_no_slower_kernel():
    def wrongly_clocked(seed, device=1):
        made = side(seed, device=device)
        made.series["queue_wait"] = series(np.full_like(times(seed), 0.5))
        return made

    assert "kernel's execution" in why([wrongly_clocked], [wrongly_clocked(9, 1.6)])["stream"]


def test_stalls_are_split_within_the_slowest_calls():
    stalls = np.where(np.random.default_rng(0).random((30, 4, 25)) < 0.03, 50, 1)
    assert why([side], [side(9, queue=stalls)])["stream"].startswith(
        "submission, not execution (in the slowest"
    )


def test_another_device_comes_first_and_throttled_samples_are_kept():
    after = measurement(
        side(9, device=2, throttle=Throttle.POWER), loaded=fingerprint(compute_units=66)
    )
    verdict = judged(run(side(0)), run(after))
    assert verdict.diagnoses[0].evidence[0] == "compute units from 132 to 66"
    assert (verdict.diagnoses[0].cause, verdict.metrics[0].samples) == ("device", 3000)
    assert codes(verdict) == [("throttled", None)]
