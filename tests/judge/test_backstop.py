"""A duel with the kept driver, the stored numbers behind it, and the tolerances that they hold."""

import math
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import numpy as np
import pytest

from perfgate.gate.compare import compare_results
from perfgate.judge.coverage import changes_to_both_sides, driver_changes
from perfgate.judge.device import Terms
from perfgate.judge.holdable import holdable_tolerances, widened
from perfgate.judge.suite import judge_suite
from perfgate.judge.summaries import merge, summarise
from perfgate.model.fingerprint import Library
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Policy
from perfgate.model.run import Backstop
from perfgate.model.sharing import baselines_to_write, candidates_to_write
from perfgate.readers.results import load_run
from perfgate.report.words import headline, note
from perfgate.store.results import encode_run
from tests.support.runs import CARD, TODAY, fingerprint, judged, measurement, result, run, times

NAMES = [f"b{number}" for number in range(6)]


def measured(seed, factor=1.0, drift=0.0, **more):
    levels = factor * np.exp(np.random.default_rng(seed).normal(0, drift, len(NAMES)))
    results = (
        result(name, level * times([seed, number], 20, 1, 10, 0.002, 0.005), ("median",))
        for number, (name, level) in enumerate(zip(NAMES, levels, strict=True))
    )
    return measurement(*results, **more)


def stored(drift, apart=timedelta(minutes=1), seed=0):
    runs = (summarise(measured(seed + n, drift=drift), TODAY + n * apart) for n in range(5))
    return reduce(merge, runs)


def gated(baseline, both=1.0, candidate=1.0, decides=(), drift=0.0, with_runs=True):
    """`both` slows the two sides of the duel, and `candidate` only the new driver."""
    runs = measured(12, both * candidate, drift) if decides and with_runs else None
    backstop = Backstop(baseline, tuple(decides), runs)
    pair = Pair(
        measured(10, both), measured(11, both * candidate), Method.PAIRED, backstop=backstop
    )
    return judge_suite([pair], Terms(Policy()), {}).verdict


@pytest.mark.parametrize(
    ("both", "candidate", "outcome"),
    [(1, 1, "pass"), (1.3, 1, "pass"), (1, 1.1, "regression"), (3, 1, "regression")],
)
def test_the_duel_decides_unless_the_node_became_grossly_slower(both, candidate, outcome):
    assert gated(stored(0.1), both, candidate).outcome == outcome


@pytest.mark.parametrize(
    ("drift", "apart", "both", "outcome"),
    [
        (0.02, timedelta(minutes=1), 1.5, "regression"),
        (0.002, timedelta(minutes=1), 1.25, "regression"),
        (0.002, timedelta(minutes=1), 1.12, "pass"),  # Minutes do not show the drift of days.
        (0.002, timedelta(days=1), 1.12, "regression"),
    ],
)
def test_a_slowdown_of_both_sides_fails_beyond_what_the_runs_hold(drift, apart, both, outcome):
    assert gated(stored(drift, apart), both).outcome == outcome


@pytest.mark.parametrize(("both", "outcome"), [(1.5, "pass"), (3, "regression")])
def test_another_machines_runs_hold_only_a_factor_of_two(both, outcome):
    baseline = replace(stored(0.002), target=replace(CARD, node="gpu02"))
    assert gated(baseline, both).outcome == outcome


def test_a_clean_machine_that_drifts_passes_its_duels():
    for seed in range(0, 200, 10):
        random = np.random.default_rng(seed)
        *earlier, today = np.exp(random.normal(0, 0.1, 6))
        runs = (
            summarise(measured(seed + 100 + n, level, 0.03), TODAY + timedelta(days=n))
            for n, level in enumerate(earlier)
        )
        assert gated(reduce(merge, runs), today).outcome == "pass", seed


@pytest.mark.parametrize(("globs", "failed"), [((), NAMES), (("b1",), ["b1"])])
def test_the_run_files_of_a_duel_hold_the_stored_numbers_behind_it(tmp_path, globs, failed):
    kept, path = measured(10, 1.5), tmp_path / "candidate.json"
    kept = replace(kept, stack=replace(kept.stack, kept="550-0123456789ab"))
    backstop = Backstop(stored(0.002), (), measured(12, 1.5))
    path.write_bytes(encode_run(run(measured(11, 1.5, backstop=backstop), duel="d"), path))
    verdict = compare_results([run(kept, duel="d")], load_run(path), globs=globs).verdict
    assert sorted(m.benchmark for m in verdict.metrics if m.outcome == "regression") == failed
    assert not any(finding.outcome for finding in verdict.findings)


@pytest.mark.parametrize(
    ("factor", "expects_change", "outcome"),
    [(1, False, "pass"), (1.2, False, "regression"), (1, True, "broken")],
)
def test_the_run_files_judge_a_device_that_had_no_duel_too(factor, expects_change, outcome):
    kept, other = measured(10), replace(CARD, sku="other")
    kept = replace(kept, stack=replace(kept.stack, kept="550-0123456789ab"))
    pairs = [
        Pair(kept, measured(11), Method.SEQUENTIAL, backstop=Backstop(stored(0.002), ())),
        Pair(
            replace(stored(0.002), target=other),
            measured(12, factor, target=other),
            Method.UNPAIRED,
        ),
    ]
    candidate = replace(run(*candidates_to_write(pairs), duel="d"), expects_change=expects_change)
    verdict = compare_results([run(*baselines_to_write(pairs), duel="d")], candidate).verdict
    assert (verdict.outcome, verdict.method) == (outcome, "mixed")


@pytest.mark.parametrize(
    ("drift", "both", "outcome"),
    [
        (0.002, 1, "pass"),
        (0.002, 1.25, "regression"),
        (0.1, 1, "inconclusive"),
        (0.1, 1.25, "inconclusive"),
        (0.1, 3, "regression"),
    ],
)
def test_after_a_change_to_both_sides_the_duel_alone_is_no_pass(drift, both, outcome):
    assert gated(stored(drift), both, decides=NAMES, drift=drift).outcome == outcome


def test_stored_numbers_that_were_not_measured_are_no_pass():
    assert gated(stored(0.002), decides=NAMES, with_runs=False).outcome == "broken"


def test_the_headline_states_the_bound_of_undecided_stored_numbers():
    verdict = gated(stored(0.05), decides=NAMES, drift=0.05)
    undecided = [metric for metric in verdict.metrics if metric.outcome == "inconclusive"]
    assert verdict.outcome == "inconclusive"
    assert all(note(metric).startswith("by the stored numbers: ") for metric in undecided)
    worst = math.ceil(100 * max(metric.high for metric in undecided))
    assert headline(verdict).startswith(f"nothing is more than {worst}% slower; ")


def test_widened_tolerances_are_in_the_headline_and_leave_the_duel_sharp():
    baseline = widened([stored(0.1)], Policy())[0]
    verdict = gated(baseline, decides=NAMES, drift=0.1)
    assert (verdict.outcome, "under widened tolerances" in headline(verdict)) == ("pass", True)
    assert gated(baseline, candidate=1.1, decides=NAMES, drift=0.1).outcome == "regression"
    assert "widened" not in headline(gated(baseline))


@pytest.mark.parametrize(
    ("widen", "decides", "reads", "noise", "outcome"),
    [
        (True, NAMES, 1.0, 0.2, "pass"),
        (True, NAMES, 1.08, 0.2, "inconclusive"),
        (True, NAMES, 1.0, 3.0, "inconclusive"),
        (True, (), 1.0, 0.2, "inconclusive"),
        (False, NAMES, 1.0, 0.2, "inconclusive"),
    ],
)
def test_an_undecided_duel_that_reads_clean_holds_a_widened_tolerance(
    widen, decides, reads, noise, outcome
):
    by_round = reads * np.exp(noise * np.linspace(-1, 1, 20)).reshape(20, 1, 1)
    samples = by_round * times(1, 20, 1, 10, 0.002, 0.005)
    candidate = measurement(*(result(name, samples, ("median",)) for name in NAMES))
    baseline = widened([stored(0.1)], Policy())[0] if widen else stored(0.002)
    backstop = Backstop(baseline, tuple(decides), measured(12))
    pair = Pair(measured(10), candidate, Method.PAIRED, backstop=backstop)
    verdict = judge_suite([pair], Terms(Policy()), {}).verdict
    assert verdict.outcome == outcome
    assert ("under widened tolerances" in headline(verdict)) == (outcome == "pass")


def test_clean_runs_pass_the_tolerances_that_their_baseline_can_hold():
    outcomes = [
        judged(
            widened([stored(0.1, seed=seed)], Policy()), run(measured(seed + 5, drift=0.1)), False
        )
        for seed in range(0, 400, 10)
    ]
    assert sum(verdict.outcome == "pass" for verdict in outcomes) >= 36


def test_a_steady_baseline_needs_no_wider_tolerance():
    assert not any(one.is_wider for one in holdable_tolerances([stored(0.002)], Policy()))


@pytest.mark.parametrize(("apart", "ratio"), [(timedelta(minutes=1), 0.61), (timedelta(days=1), 1)])
def test_repeats_narrow_the_interval_only_against_runs_in_a_row(apart, ratio):
    def width(runs):
        verdict = judged([stored(0.1, apart)], run(measured(9, runs=runs)), False)
        _, low, high = next(m for m in verdict.metrics if m.benchmark == "b0").scaled_interval
        return high - low

    assert width(4) / width(1) == pytest.approx(ratio, abs=0.01)


@pytest.mark.slow
def test_a_metric_that_shared_drift_hits_hardest_seldom_passes_at_the_tolerance():
    random, loads, passes = np.random.default_rng(0), np.linspace(0, 2, 12), []
    for _ in range(150):
        logs = random.normal(0, 0.01, (6, 1)) * loads + random.normal(0, 0.003, (6, 12))
        logs[-1] += np.log(1.05)
        *before, after = (
            run(*(result(f"b{n}", np.full((2, 1, 1), v), ("median",)) for n, v in enumerate(row)))
            for row in np.exp(logs)
        )
        metrics = judged(before, after, False).metrics
        passes += [m.outcome == "pass" for m in metrics if m.benchmark in ("b9", "b10", "b11")]
    assert np.mean(passes) < 0.065


HWLOC = Library("/lib/libhwloc.so.15", "support", "cc")


@pytest.mark.parametrize(
    ("loaded", "said"),
    [
        (fingerprint(), None),
        (fingerprint(modules={"nvidia": "580"}), "module nvidia went from none to 580"),
        (replace(fingerprint(), firmware="96.0"), "firmware went from none to 96.0"),
        (replace(fingerprint(), os_kernel="6.9"), "the OS kernel went from 6.8.0 to 6.9"),
        (
            replace(fingerprint(), libraries=(HWLOC,)),
            "libhwloc.so.15 changed outside the kept driver",
        ),
    ],
)
def test_what_a_duel_cannot_see_is_named_and_counts_as_a_change(loaded, said):
    baseline, now = stored(0), measurement(loaded=loaded)
    assert changes_to_both_sides(baseline, now) == ([said] if said else [])
    (finding,) = driver_changes([Pair(baseline, now, Method.UNPAIRED)], is_expected=True)
    assert finding.outcome == (None if said else "broken")


def test_other_settings_of_the_stack_hit_both_sides():
    now = measurement()
    now = replace(now, stack=replace(now.stack, settings={"env.THREADS": "1"}))
    assert changes_to_both_sides(stored(0), now) == ["the stack's settings changed"]
