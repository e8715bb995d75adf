from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from perfgate.model.policy import Policy, SkuPolicy
from perfgate.model.reason import Why
from perfgate.report.words import note
from tests.support.runs import CARD, codes, judged, measurement, metric, result, run, times


def drifting_runs(seed, drift, shared, count=6, benchmarks=8):
    random = np.random.default_rng(seed)
    levels = np.exp(
        random.normal(0, drift, (count, 1 if shared else benchmarks)) + np.zeros(benchmarks)
    )
    return [
        [times(random.integers(2**31), 20, 1, 40, process=0.003) * level for level in row]
        for row in levels
    ]


def against_five(runs, factor=1.0):
    return judged(
        [run(*one) for one in runs[:5]], run(runs[5][0] * factor, *runs[5][1:]), paired=False
    )


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.slow
def test_five_runs_with_small_drift_are_quiet_and_sharp(shared):
    fleets = [drifting_runs(seed, 0.01, shared) for seed in range(40)]
    clean = [against_five(runs).outcome for runs in fleets]
    slow = [against_five(runs, 1.15).outcome for runs in fleets]
    assert "regression" not in clean
    assert clean.count("pass") >= 34
    assert slow.count("regression") >= 36


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.slow
def test_large_drift_is_no_regression_but_threefold_is(shared):
    fleets = [drifting_runs(seed, 0.1, shared) for seed in range(40)]
    assert [against_five(runs).outcome for runs in fleets].count("regression") <= 1
    assert [against_five(runs, 3).outcome for runs in fleets].count("regression") >= 38


@pytest.mark.parametrize(
    ("factor", "outcome"), [(1, "inconclusive"), (1.6, "inconclusive"), (3, "regression")]
)
def test_with_unknown_drift_nothing_passes_and_only_the_gross_fails(factor, outcome):
    verdict = judged(run(times(0)), run(times(1) * factor), paired=False)
    assert (verdict.outcome, verdict.method) == (outcome, "unpaired")
    assert codes(verdict) == [("drift-unknown", None)]
    assert metric(verdict, "median").confidence is None


@pytest.mark.parametrize(("factor", "outcome"), [(1, "pass"), (1.15, "regression")])
def test_stated_drift_stands_in_for_measured(factor, outcome):
    policy = Policy(default=SkuPolicy(drift=0.01))
    verdict = judged(run(times(0)), run(times(1) * factor), paired=False, policy=policy)
    assert (verdict.outcome, codes(verdict)) == (outcome, [])


def test_another_card_adds_the_spread_between_cards():
    baseline = [run(times(seed)) for seed in range(5)]
    results = [result("b0", times(9) * 1.07)]
    own = judged(baseline, run(measurement(*results)), paired=False)
    other = judged(
        baseline, run(measurement(*results, target=replace(CARD, node="gpu02"))), paired=False
    )
    assert (own.outcome, other.outcome) == ("regression", "inconclusive")
    assert codes(other) == [("other-card", None)]


def test_each_card_is_held_against_its_own_baseline():
    def node(seed, factors):
        return run(
            *(
                measurement(
                    result("b", times(seed + 50 * n) * factor),
                    target=replace(CARD, device=f"card{n}"),
                )
                for n, factor in enumerate(factors)
            )
        )

    verdict = judged([node(seed, (1, 2)) for seed in range(5)], node(9, (2, 2)), paired=False)
    assert {(m.device, m.outcome) for m in verdict.metrics} == {
        ("card0", "regression"),
        ("card1", "pass"),
    }


@pytest.mark.parametrize(("factor", "outcome"), [(1, "inconclusive"), (9, "regression")])
def test_a_single_sample_shows_only_the_gross(factor, outcome):
    verdict = judged(run(times(0, 1, 1, 1)), run(times(1, 1, 1, 1) * factor), paired=False)
    assert (metric(verdict, "median").outcome, metric(verdict, "p99").outcome) == (
        outcome,
        "inconclusive",
    )


def numbers(*rows):
    """A run with one number for each benchmark. Several rows are runs that were joined."""
    columns = np.array(rows, float).T.reshape(-1, len(rows), 1, 1)
    return run(*(result(f"b{n}", 1e-6 * values, ("median",)) for n, values in enumerate(columns)))


def first_outcome(old, new, policy=None):
    verdict = judged([numbers(row) for row in old], numbers(*new), False, policy)
    return metric(verdict, "median", "b0").outcome


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ((250, 255, 400), (1900, 1400, 1750), "regression"),
        ((100, 125, 160), (1100,), "regression"),
        ((100, 100, 220), (1100,), "regression"),  # One run met the driver's other speed.
        ((250, 255, 400), (700,), "inconclusive"),
        ((100, 500, 250), (1100,), "inconclusive"),  # These runs differ fivefold by themselves.
        ((100, 100.5, 101), (130, 131, 900), "regression"),
        ((100, 100.5, 101), (100, 60, 61), "pass"),
        ((250, 255, 480), (100,), "improved"),
    ],
)
def test_runs_that_scatter_hide_no_change_beyond_them_all(old, new, outcome):
    assert first_outcome([[value] for value in old], [[value] for value in new]) == outcome


def test_a_hiccup_in_one_benchmark_hides_no_slowdown_of_another():
    old = [[250, 150, 2100, 900, 40], [255, 151, 2099, 901, 400], [400, 149, 2101, 902, 41]]
    assert first_outcome(old, [[1400, 150, 2100, 900, 40]]) == "regression"


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ((99, 100, 101), 115, "regression"),
        ((99, 100, 101.5), 102, "pass"),
        ((80, 100, 120), 135, "inconclusive"),
    ],
)
def test_a_stated_drift_holds_for_three_runs_unless_they_disprove_it(old, new, outcome):
    policy = Policy(default=SkuPolicy(drift=0.01))
    assert first_outcome([[value] for value in old], [[new]], policy) == outcome


@pytest.mark.slow
def test_what_every_choice_of_fewer_runs_decides_is_decided_by_them_all():
    random, decided = np.random.default_rng(0), 0
    for _ in range(60):
        runs, repeats, benchmarks = random.integers(2, 6), random.integers(1, 4), random.choice(6)
        # Runs of one stack differ by less than twofold, as the verdict on one run assumes.
        spread = random.uniform(0, np.log(2), benchmarks + 1)
        old = 100 * np.exp(random.uniform(0, spread, (runs, benchmarks + 1)))
        new = 100 * np.exp(random.uniform(0, spread, (repeats, benchmarks + 1)))
        new[:, 0] *= random.uniform(2, 9, repeats) ** random.choice([1, 1, -1])
        fewer = random.integers(1, min(runs, 3))
        outcomes = {first_outcome(part, [row]) for part in combinations(old, fewer) for row in new}
        if outcomes in ({"regression"}, {"improved"}):
            decided += 1
            allowed = {"improved", "pass"} if "improved" in outcomes else outcomes
            assert first_outcome(old, new) in allowed, (old, new)
    assert decided > 30


@pytest.mark.parametrize(("drift", "shared"), [(0.2, True), (0.4, False)])
@pytest.mark.slow
def test_the_closest_runs_keep_the_rate_of_false_alarms_under_large_drift(drift, shared):
    random, alarms = np.random.default_rng(1), 0
    for _ in range(100):
        *old, new = np.exp(random.normal(0, drift, (4, 1 if shared else 8)) + np.zeros(8))
        alarms += judged([numbers(row) for row in old], numbers(new), False).outcome == "regression"
    assert alarms <= 2


def test_a_metric_among_steadier_ones_passes_only_by_its_own_runs():
    steps = np.array([-1.2, -0.6, 0, 0.6, 1.2])
    random = np.random.default_rng(0)
    spreads = np.geomspace(0.024, 0.004, 12)
    old = 100 * np.exp([spread * random.permutation(steps) for spread in spreads]).T
    verdict = judged([numbers(row) for row in old], numbers([100] * 12), False)
    assert "it drifts more than the others" in note(metric(verdict, "median", "b0"))
    assert metric(verdict, "median", "b4").outcome == "pass"


def test_separate_runs_are_not_paired_for_a_metric_that_the_baseline_does_not_state():
    baseline = run(result("b", times(1), ("median",)))
    p99 = metric(judged(baseline, run(result("b", times(2))), paired=False), "p99")
    assert (p99.outcome, p99.reason.code) == ("inconclusive", Why.NOT_IN_BASELINE)
