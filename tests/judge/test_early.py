"""What a duel decides before its first look, and what it must not."""

import numpy as np
import pytest

from perfgate.gate.compare import compare_results
from perfgate.model.policy import Policy, Rules, SkuPolicy
from perfgate.report.next_steps import Invocation, next_steps
from perfgate.report.words import note
from tests.support.runs import judged, measurement, metric, result, run, times

SUITE = 40  # So many benchmarks share the false alarms, which is twice the default suite.


def duel(baseline, candidate, metrics=("median", "p99"), policy=None, series="latency"):
    def side(values):
        results = [result("b", metrics=metrics, **{series: values})]
        results += [result(f"quiet{n}", times(0, len(values), 1)) for n in range(SUITE)]
        return run(*results, duel="one")

    return judged(side(baseline), side(candidate), policy=policy)


@pytest.mark.parametrize("factor", [3, 70])
def test_a_large_change_fails_within_five_rounds_and_names_its_assumption(factor):
    verdict = duel(times(1, 5), factor * times(2, 5))
    found = metric(verdict, "median", "b")
    assert (verdict.outcome, found.outcome) == ("regression", "regression")
    assert found.change == pytest.approx(factor - 1, rel=0.05)
    assert "at most one round of ten" in note(found)


def test_a_few_wild_rounds_are_no_regression():
    candidate = times(2, 14)
    candidate[[0, 1, 3]] *= 10
    assert metric(duel(times(1, 14), candidate), "median", "b").outcome != "regression"


def test_a_large_change_within_a_wide_tolerance_is_no_regression():
    wide = Policy(default=SkuPolicy(Rules(tolerance=3, p99_tolerance=3)))
    assert duel(times(1, 14), 3 * times(2, 14), ("median",), wide).outcome != "regression"


def test_a_clean_median_passes_in_seven_rounds_and_its_p99_in_fourteen():
    verdict = duel(times(1), times(2))
    found = [metric(verdict, name, "b") for name in ("median", "p99")]
    assert [(one.outcome, one.rounds) for one in found] == [("pass", 7), ("pass", 14)]


def test_a_gain_is_not_hidden_by_an_early_pass():
    assert metric(duel(times(1), 0.7 * times(2)), "median", "b").outcome == "improved"


def idle(seed, rounds, spins_every=None):
    cores = 0.02 * np.random.default_rng(seed).random((rounds, 1, 1))
    if spins_every:
        cores[spins_every - 1 :: spins_every] += 1
    return cores


def cpu_of(baseline, candidate):
    return metric(duel(baseline, candidate, ("cpu",), series="cpu"), "cpu")


def test_spinning_in_one_process_of_seven_never_passes_and_fails_in_time():
    early, late = (cpu_of(idle(1, rounds), idle(2, rounds, 7)) for rounds in (29, 160))
    assert (early.outcome, note(early)) == (
        "inconclusive",
        "the candidate spins in 4 of 29 processes",
    )
    assert late.outcome == "regression" and "spins in" in note(late)


@pytest.mark.parametrize(("baseline", "candidate"), [(None, None), (5, 7), (None, 40)])
def test_spinning_on_both_sides_or_in_a_stray_round_passes(baseline, candidate):
    assert cpu_of(idle(1, 60, baseline), idle(2, 60, candidate)).outcome == "pass"


def test_the_advised_budget_holds_the_rounds_that_a_metric_asks_for():
    sides = [
        run(measurement(result("b", times(seed, process=0.3)), seconds=90), duel="one")
        for seed in (1, 2)
    ]
    comparison = compare_results([sides[0]], sides[1], True, Policy())
    needed = max(one.rounds_needed or 0 for one in comparison.verdict.metrics)
    advice = next_steps(comparison, Invocation(("gate",)))[0].command
    seconds = int(advice.split()[-1].removesuffix("s"))
    assert needed > 100
    assert 3 * needed <= seconds <= 2 * 3 * needed  # A round took 3 s.


def test_a_look_that_confirms_a_large_change_drops_the_assumption():
    found = metric(duel(times(1), 3 * times(2)), "median", "b")
    assert (found.outcome, found.reason) == ("regression", None)
