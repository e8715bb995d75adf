from datetime import date
from pathlib import Path

import numpy as np
import pytest

import perfgate
from perfgate.model.policy import Limit, Override, Policy, SkuPolicy, Waiver
from perfgate.report.words import note
from tests.support.runs import codes, judged, metric, result, run, times

TRACES = Path(__file__).parents[3] / "shared" / "traces"


def stalled(values, seed, share, factor, one_round_in=1):
    hit = np.random.default_rng(seed).random(values.shape) < share
    hit[np.arange(len(values)) % one_round_in > 0] = False
    return np.where(hit, values * factor, values)


def with_rules(**rules):
    return Policy(default=SkuPolicy(overrides=(Override("*", **rules),)))


def test_a_slowdown_is_named_and_sized():
    verdict = judged(run(times(0), times(1)), run(times(2), times(3) * 1.1))
    worst = verdict.metrics[0]
    assert (verdict.outcome, verdict.exit_code) == ("regression", 1)
    assert (worst.benchmark, worst.metric, worst.unit) == ("b1", "median", "s")
    assert 0.025 < worst.low < 0.1 < worst.high
    assert (worst.baseline, worst.candidate) == pytest.approx((1e-4, 1.1e-4), rel=0.01)
    assert metric(verdict, "median", "b0").outcome == "pass"


@pytest.mark.parametrize("duel", [None, "sequential"])
def test_the_two_promises_hold_at_their_edges(duel):
    """The median is worse by exactly half its tolerance, and then by all of it."""
    policy = Policy(false_alarm=0.1, false_pass=0.1)
    alarms = passes = 0
    for seed in range(0, 600, 2):
        before, after = (times(seed + n, 40, calls=5, process=0.04) for n in (0, 1))
        for factor in (1.025, 1.05):
            sides = (run(result("b", v, ("median",)), duel=duel) for v in (before, after * factor))
            outcome = judged(*sides, policy=policy).outcome
            alarms += factor == 1.025 and outcome == "regression"
            passes += factor == 1.05 and outcome == "pass"
    assert 0 < alarms <= 36  # 10% of 300, and a little chance
    assert 0 < passes <= 36


def test_false_alarms_are_shared_over_the_suite():
    alone = judged(run(times(0)), run(times(1) * 2))
    among_ten = judged(run(*map(times, range(10))), run(times(10) * 2, *map(times, range(11, 20))))
    assert 1 - alone.metrics[0].confidence <= 0.01
    assert 1 - metric(among_ten, "median", "b0").confidence == pytest.approx(
        (1 - metric(alone, "median").confidence) / 10
    )


def test_a_gate_decides_at_its_first_clear_look_and_a_table_at_its_end():
    before, after = times(0, 60), times(1, 60) * 2
    assert (
        metric(judged(run(before, duel="g"), run(after, duel="g"), paired=False), "median").rounds
        == 12
    )
    assert metric(judged(run(before), run(after)), "median").rounds == 60


@pytest.mark.parametrize("share", [0.02, 0.03])
def test_rare_stalls_fail_the_p99_and_leave_the_median(share):
    verdict = judged(run(times(0)), run(stalled(times(1), 2, share, 5)))
    assert (metric(verdict, "p99").outcome, metric(verdict, "median").outcome) == (
        "regression",
        "pass",
    )


@pytest.mark.parametrize(("factor", "rounds"), [(10, 15), (10, 30), (1.8, 200)])
def test_stalls_in_one_process_of_five_do_not_pass(factor, rounds):
    for seed in range(5):
        after = stalled(times(seed + 9, rounds), seed, 0.1, factor, one_round_in=5)
        assert metric(judged(run(times(seed, rounds)), run(after)), "p99").outcome != "pass"


def test_a_p99_says_how_many_samples_it_takes():
    verdict = judged(run(times(0, calls=2)), run(times(1, calls=2)))
    assert (verdict.outcome, verdict.exit_code) == ("inconclusive", 3)
    assert "takes 500 samples a side, and there are 240" in note(metric(verdict, "p99"))


def test_a_p99_does_not_pass_on_a_few_processes():
    p99 = metric(judged(run(times(0, 10)), run(times(1, 10))), "p99")
    assert p99.outcome == "inconclusive"
    assert "it takes 14" in note(p99)


def test_more_samples_on_one_side_do_not_look_like_a_longer_tail():
    before, after = times(0, 200, 1, 30, jitter=0.5), times(1, 200, 1, 1000, jitter=0.5)
    assert abs(metric(judged(run(before), run(after)), "p99").change) < 0.1


def test_throughput_counts_the_stalls_that_the_median_ignores():
    def side(seed, bursts):
        rated = ("median", "throughput")
        return run(result("b", times(seed), rated, {"bytes_moved": 10**6}, throughput=bursts))

    bursts = times(3, blocks=6, calls=1)
    bursts[:, 0] *= 3
    verdict = judged(side(0, times(2, blocks=6, calls=1)), side(1, bursts))
    rate = metric(verdict, "throughput")
    assert (rate.outcome, rate.unit, metric(verdict, "median").outcome) == (
        "regression",
        "B/s",
        "pass",
    )
    assert (rate.baseline, rate.candidate, rate.change) == pytest.approx(
        (1e10, 7.5e9, 1 / 3), rel=0.05
    )


@pytest.mark.parametrize(("cores", "outcome"), [(0.01, "pass"), (1.0, "regression")])
def test_cpu_near_zero_has_an_absolute_tolerance(cores, outcome):
    before, after = (
        run(result("idle", None, ("cpu",), cpu=np.full((20, 1, 1), c))) for c in (0.0, cores)
    )
    (cpu,) = judged(before, after).metrics
    assert (cpu.outcome, cpu.change, cpu.low, cpu.high, cpu.unit) == (
        outcome,
        None,
        None,
        None,
        "cores",
    )


def test_an_undecided_metric_says_what_could_hide_and_what_it_takes():
    median = metric(judged(run(times(0, process=0.2)), run(times(1, process=0.2))), "median")
    assert median.outcome == "inconclusive"
    assert f"a slowdown of up to {median.high:.1%} could hide" in note(median)
    assert "more rounds would decide" in note(median)


def test_warn_forgives_the_undecided_but_not_a_gate_that_could_never_fail():
    warn = Policy(default=SkuPolicy(on_inconclusive="warn"))
    noisy = judged(run(times(0, process=0.2)), run(times(1, process=0.2)), policy=warn)
    short = judged(run(times(0, 5)), run(times(1, 5) * 9), policy=warn)
    assert (noisy.outcome, noisy.exit_code) == ("inconclusive", 0)
    assert (short.exit_code, codes(short)) == (3, [("too-few-rounds", "inconclusive")])


def test_a_tolerance_can_be_set_for_one_benchmark():
    policy = Policy(default=SkuPolicy(overrides=(Override("b1", tolerance=0.3),)))
    verdict = judged(run(times(0), times(1)), run(times(2) * 1.1, times(3) * 1.1), policy=policy)
    assert [metric(verdict, "median", name).outcome for name in ("b0", "b1")] == [
        "regression",
        "pass",
    ]


@pytest.mark.parametrize(
    ("limit", "outcome"),
    [
        (Limit("p99", 200e-6), "pass"),
        (Limit("p99", 102e-6), "regression"),
        (Limit("median", 102e-6), "pass"),
        (Limit("median", float(np.median(times(0)))), "inconclusive"),
        (Limit("queue_wait", 5e-6), "regression"),
        (Limit("device_time", 1.0), "inconclusive"),
        (Limit("bandwidth", 9e9), "pass"),
        (Limit("bandwidth", 11e9), "regression"),
        (Limit("flops", 1.0), "inconclusive"),
    ],
)
def test_limits_hold_whatever_the_baseline_does(limit, outcome):
    parts = {"queue_wait": times(1) / 10, "throughput": times(2, calls=1)}
    side = run(result("b", times(0), benchmark={"bytes_moved": 10**6}, **parts))
    verdict = judged(side, side, policy=with_rules(limits=(limit,)))
    assert metric(verdict, f"{limit.on}_limit").outcome == verdict.outcome == outcome


@pytest.mark.parametrize(
    ("factor", "scope", "outcome"),
    [
        (1.13, {}, "pass"),
        (1.2, {}, "regression"),
        (1.13, {"sku": "a100"}, "regression"),
        (1.13, {"metric": "p99"}, "regression"),
        (1.13, {"expires": date(2026, 6, 1)}, "pass"),
        (1.13, {"expires": date(2026, 5, 31)}, "regression"),
    ],
)
def test_a_waiver_has_a_scope_a_ceiling_and_an_expiry(factor, scope, outcome):
    fields = {"expires": date(2026, 12, 1), "benchmark": "b*", "ceiling": 0.15} | scope
    policy = Policy(waivers=(Waiver("the vendor knows", **fields),))
    verdict = judged(run(times(0)), run(times(1) * factor), policy=policy)
    assert verdict.outcome == outcome
    assert (("waiver-expired", None) in codes(verdict)) == (fields["expires"] < date(2026, 6, 1))
    if outcome == "pass":
        assert "the vendor knows" in metric(verdict, "median").waiver


@pytest.mark.skipif(not TRACES.is_dir(), reason="the recordings are not beside this checkout")
@pytest.mark.parametrize("driver", ["intel", "pocl"])
def test_recordings_of_a_driver_against_itself_raise_no_alarm(driver):
    before, after = (perfgate.load(TRACES / f"{driver}-{side}.csv.xz") for side in "ab")
    verdict = perfgate.compare(before, after, paired=True)
    assert len(verdict.metrics) == 22
    assert verdict.counts["regression"] == 0
    assert verdict.counts["pass"] >= 20


@pytest.mark.parametrize(("before", "after"), [(30, 15), (15, 30), (30, 29)])
def test_rounds_that_one_side_lacks_are_no_pass(before, after):
    verdict = judged(run(times(0, before)), run(times(1, after)))
    assert (verdict.outcome, codes(verdict)) == ("broken", [("rounds-unmatched", "broken")])
    assert f"the candidate {4 * after} blocks in {after} rounds" in verdict.findings[0].message


def test_a_regression_shows_in_the_rounds_that_both_sides_have():
    assert judged(run(times(0, 30)), run(2 * times(1, 15))).outcome == "regression"


def test_a_benchmark_that_the_policy_leaves_ungated_is_noted():
    policy = Policy(default=SkuPolicy(overrides=(Override("b1", metrics=("throughput",)),)))
    verdict = judged(run(times(0), times(1)), run(times(2), times(3)), policy=policy)
    assert codes(verdict) == [("not-gated", None)]


@pytest.mark.parametrize("paired", [True, False])
def test_times_of_zero_on_either_side_decide_nothing(paired):
    zero, real = run(times(0) * 0), run(times(1))
    warn = Policy(default=SkuPolicy(on_inconclusive="warn"))
    assert [judged(*sides, paired, warn).exit_code for sides in ((zero, real), (real, zero))] == [
        3,
        3,
    ]


def test_throughput_can_have_a_tolerance_of_its_own():
    def side(factor):
        return run(
            result("b", times(0) * factor, ("median", "throughput"), throughput=times(1) * factor)
        )

    verdict = judged(side(1), side(1.2), policy=with_rules(throughput_tolerance=0.5))
    assert [(m.metric, m.outcome) for m in verdict.metrics] == [
        ("median", "regression"),
        ("throughput", "pass"),
    ]


@pytest.mark.parametrize("duel", [None, "sequential"])
@pytest.mark.parametrize("stray", ["baseline", "candidate"])
def test_the_levels_differ_by_the_change_though_one_side_has_stray_rounds(stray, duel):
    sides = {"baseline": times(0), "candidate": 60 * times(1)}
    sides[stray][::7] *= 5
    verdict = judged(*(run(side, duel=duel) for side in sides.values()))
    median = metric(verdict, "median")
    assert median.levels == pytest.approx((1e-4, 60e-4), rel=0.03)
    assert getattr(median, stray) > 1.2 * median.levels[stray == "candidate"]
    for found in verdict.metrics:
        assert found.levels[1] / found.levels[0] == pytest.approx(1 + found.change)


def test_an_outcome_rests_on_one_end_of_its_interval():
    slower, noisy = 1.2 * times(3), times(4, process=0.3)
    verdict = judged(run(times(0), times(1), times(2)), run(slower, noisy, times(5)))
    worse, undecided, fine = (metric(verdict, "median", f"b{n}") for n in range(3))
    assert (worse.outcome, undecided.outcome) == ("regression", "inconclusive")
    assert (worse.bound, undecided.bound, fine.bound) == (worse.low, undecided.high, fine.high)
    assert metric(judged(run(times(0)), run(times(1)), paired=False), "median").bound is None
