"""A run by itself gets the rounds that it needs, and like devices measure the same ones."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from perfgate.fleet.jobs import by_run
from perfgate.measure.pace import Pace
from perfgate.measure.runs import RunLength, part_of, take_runs
from perfgate.measure.turns import Member, Turns
from perfgate.model.benchmark import Benchmark
from perfgate.model.policy import Limit, Policy, Rules, SkuPolicy
from perfgate.model.run import Result
from tests.support.runs import CARD, fingerprint, measurement, series

KERNEL = Benchmark("kernel", source="kernel void k() {}")
ALLOCATION = Benchmark("alloc", "allocation")


class Contender:
    def __init__(self, paces):
        self.tried, self.spent, self.blocks = SimpleNamespace(paces=paces), 0.0, {}


class MadeUp:
    """A session whose processes read faster and slower in turns, by a share for each benchmark."""

    target, model = CARD, "H100"

    def __init__(self, turns, devices, noise, policy, pace):
        self.turns, self.device_count, self.noise, self.policy = turns, devices, noise, policy
        self.share, self.benchmarks, self.rounds = turns.share, [KERNEL, ALLOCATION], 0
        self.contenders = [Contender({"kernel": pace, "alloc": pace})]
        self.taken = {"kernel": [], "alloc": []}

    def tell(self, text):
        pass

    def begin_run(self, least_rounds):
        return self.rounds

    def measure(self, wanted, until):
        while self.rounds < until:
            self.turns.gather()
            for name in wanted[self.contenders[0]]:
                self.taken[name].append(self.rounds)
            self.rounds += 1
        return wanted

    def measurements(self):
        results = []
        for benchmark in self.benchmarks:
            rounds = np.array(self.taken[benchmark.name], int)
            if not len(rounds):
                continue
            pace = self.contenders[0].tried.paces[benchmark.name]
            levels = 1 + self.noise.get(benchmark.name, 0) * (-1) ** rounds
            made = series(levels[:, None, None] * np.ones((1, pace.blocks, pace.calls)))
            made.rounds = np.repeat(rounds, pace.blocks)
            results.append(Result(benchmark, {"latency": made}))
        return {self.contenders[0]: (measurement(*results, loaded=fingerprint(model=self.model)),)}


def taken(noises, length=RunLength(), runs=1, policy=Policy(), failing=(), pace=None, odd=()):  # noqa: B008
    """Returns each device's runs, where each device has one of these noises."""
    turns, pace = Turns(len(noises)), pace or Pace(6, 2, 1, 1, {"latency": 0.02})

    def device(number):
        session = MadeUp(Member(turns), len(noises), noises[number], policy, pace)
        session.model = "A100" if number in odd else "H100"
        try:
            spans = list(take_runs(session, runs, length, lambda run: number in failing))
        finally:
            turns.leave()
        (whole,) = session.measurements()[session.contenders[0]]
        return [part_of(whole, span) for span in spans]

    with ThreadPoolExecutor(len(noises)) as pool:
        return list(pool.map(device, range(len(noises))))


def rounds_of(devices):
    """Returns the different numbers of rounds that the kernel and the allocation got in a run."""
    return {
        tuple(len(result.series["latency"].round_starts) for result in run.results)
        for runs in devices
        for run in runs
    }


@pytest.mark.parametrize(
    ("devices", "length", "rounds"),
    [
        (8, RunLength(), (1, 2)),
        (1, RunLength(), (8, 8)),
        (8, RunLength(is_judged=True), (2, 2)),
        (2, RunLength(is_judged=True), (7, 7)),
        (1, RunLength(is_judged=True), (14, 14)),
        (8, RunLength(least=20, is_judged=True), (20, 20)),
        (1, RunLength(rounds=3), (3, 3)),
    ],
)
def test_a_quiet_run_has_the_fewest_rounds_and_still_the_samples_for_a_p99(devices, length, rounds):
    runs = taken([{}] * devices, length, runs=2)
    assert rounds_of(runs) == {rounds}
    for result in (result for run in runs[0] for result in run.results):
        assert len(result.series["latency"].values) >= 500
        assert result.series["latency"].rounds[0] == 0


def test_a_noisy_benchmark_gets_more_rounds_on_every_like_device_and_the_others_do_not():
    assert rounds_of(taken([{"kernel": 0.2}, *[{}] * 3])) == {(3, 2)}
    assert rounds_of(taken([{"alloc": 0.2}])) == {(8, 10)}  # Then its batches agree.


def test_noise_that_is_small_beside_the_stated_drift_gets_no_more_rounds():
    drifting = Policy(default=SkuPolicy(drift=0.2))
    assert rounds_of(taken([{"kernel": 0.05}] * 4)) == {(3, 2)}
    assert rounds_of(taken([{"kernel": 0.05}] * 4, policy=drifting)) == {(2, 2)}


def test_slow_calls_get_more_rounds_until_a_p99_has_its_samples():
    assert rounds_of(taken([{}] * 8, pace=Pace(6, 1, 0, 1))) == {(84, 84)}


def test_short_bursts_fill_a_tenth_of_a_second_in_each_run():
    pace = Pace(6, 2, 1, 1, {"latency": 0.002, "throughput": 0.004})
    session = MadeUp(Member(), 8, {}, Policy(), pace)
    session.benchmarks = [replace(KERNEL, metrics=("median", "throughput")), ALLOCATION]
    list(take_runs(session, 1, RunLength(), lambda run: False))
    assert session.contenders[0].blocks == {("kernel", "throughput"): 25}


def test_a_limit_gets_the_rounds_that_prove_it_only_where_it_is_judged():
    limited = Policy(default=SkuPolicy(Rules(limits=(Limit("median", 2.0),))))
    assert rounds_of(taken([{}] * 8, RunLength(is_judged=True), policy=limited)) == {(20, 20)}
    assert rounds_of(taken([{}] * 8, policy=limited)) == {(1, 2)}


def test_a_fault_on_one_device_ends_the_runs_of_all():
    assert [len(runs) for runs in taken([{}] * 4, runs=5, failing=[2])] == [1] * 4
    a1, a2, b1, b2 = (measurement(Result(Benchmark(n), {})) for n in ("a1", "a2", "b1", "b2"))
    assert by_run([(a1, a2), (b1, b2)]) == [[a1, b1], [a2, b2]]
    assert by_run([(a1, a2), (b1,)]) == [[a2, b1]]


def test_a_device_that_waits_to_share_holds_up_no_round_of_the_others():
    turns, shared = Turns(members=2), []
    waiting = threading.Thread(target=lambda: shared.append(turns.share("idle")))
    waiting.start()
    for _ in range(3):
        turns.gather()
    shared.append(turns.share("busy"))
    waiting.join()
    assert shared == [["idle", "busy"]] * 2


def test_a_card_of_another_model_gets_the_processes_that_it_needs_by_itself():
    assert rounds_of(taken([{}] * 4, RunLength(is_judged=True), odd=[0])) == {(14, 14)}
