from dataclasses import replace

import numpy as np
import pytest

from perfgate.model.policy import Policy, SkuPolicy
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
def test_five_runs_with_small_drift_are_quiet_and_sharp(shared):
    fleets = [drifting_runs(seed, 0.01, shared) for seed in range(40)]
    clean = [against_five(runs).outcome for runs in fleets]
    slow = [against_five(runs, 1.15).outcome for runs in fleets]
    assert "regression" not in clean
    assert clean.count("pass") >= 34
    assert slow.count("regression") >= 36


@pytest.mark.parametrize("shared", [False, True])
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
