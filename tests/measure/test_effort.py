from types import SimpleNamespace

import numpy as np
import pytest

from perfgate.judge.checks import plan_checks
from perfgate.measure import trial
from perfgate.measure.pace import MOST_BLOCKS, Timed, Tuning, blocks_for, pace_of
from perfgate.model.benchmark import Benchmark
from perfgate.model.policy import Policy
from tests.support.runs import CARD, measurement, result, times

USUAL = Tuning().blocks


def sides(**noise):
    return [times(seed, rounds=8, blocks=USUAL, **noise) for seed in (1, 2)]


def blocks(baseline, candidate, budget=600, call=1e-4, duet=False, **benchmark):
    results = [result("b", side, ("median",), benchmark) for side in (baseline, candidate)]
    made = results[0].benchmark
    pace = pace_of(made, call, 0, Tuning())
    chosen = blocks_for(
        plan_checks(CARD, [made], Policy()),
        [measurement(one) for one in results],
        {"b": pace.as_duet() if duet else pace},
        budget,
    )
    return chosen.get(Timed("b", "latency"), USUAL)


def test_noise_within_a_process_gets_more_blocks_in_pairs():
    some, more = (blocks(*sides(jitter=jitter)) for jitter in (0.5, 0.8))
    assert USUAL < some < more < MOST_BLOCKS
    assert some % 2 == more % 2 == 0
    assert blocks(*sides(jitter=3)) == MOST_BLOCKS


@pytest.mark.parametrize("noise", [{}, {"process": 0.5}, {"process": 0, "jitter": 0}])
def test_more_blocks_are_not_spent_where_they_cannot_help(noise):
    assert blocks(*sides(**noise)) == USUAL


def test_the_choice_is_blind_to_which_side_is_ahead():
    baseline, candidate = sides(jitter=0.5)
    is_swapped = (np.arange(len(baseline)) % 3 == 0)[:, None, None]
    swapped = np.where(is_swapped, candidate, baseline), np.where(is_swapped, baseline, candidate)
    assert blocks(baseline, candidate) == blocks(baseline, candidate * 1.3) == blocks(*swapped)


def test_a_quick_duet_has_no_halves_to_compare():
    one_block = [times(seed, rounds=8, blocks=1, jitter=3) for seed in (1, 2)]
    assert blocks(*one_block, duet=True) == USUAL


def test_a_short_budget_is_kept_for_rounds():
    noisy = sides(jitter=3)
    assert USUAL == blocks(*noisy, budget=0.5) < blocks(*noisy, budget=30) < MOST_BLOCKS


@pytest.mark.parametrize("kind", [{"call": 0.1}, {"alone": True}])
def test_slow_calls_and_benchmarks_that_run_alone_keep_their_blocks(kind):
    assert blocks(*sides(jitter=3), **kind) == USUAL


def test_a_stall_in_the_trials_first_call_sets_no_pace(monkeypatch):
    now, stalls = [0.0], iter([0.4])

    def time_block(benchmark, calls, warm_ups, series):
        now[0] += calls * 0.002 + next(stalls, 0)
        return {}

    monkeypatch.setattr(trial, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    side = SimpleNamespace(cpu_seconds=float, time_block=time_block, take_setup=str)
    assert trial._time_call(side, Benchmark("copy"), set())[0] == pytest.approx(0.002)
