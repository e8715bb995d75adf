"""An upgrade with a reboot, against stored numbers: the overheads, the boots and the like cards."""

import json
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import numpy as np
import pytest

from perfgate.gate.baseline_tables import widening
from perfgate.gate.compare import compare_results
from perfgate.judge.device import Terms
from perfgate.judge.holdable import holdable_tolerances, sharpness
from perfgate.judge.suite import judge_suite
from perfgate.judge.summaries import merge, summarise
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Override, Policy, Rules, SkuPolicy
from perfgate.model.run import Backstop, Measurement, Result
from perfgate.node.benchmarks.catalog import built_in
from perfgate.node.probes.host import boot
from perfgate.report.json import render_json
from perfgate.report.next_steps import Invocation, next_steps
from perfgate.report.words import headline, remedy
from perfgate.stats.boots import boot_variances, unseen_share
from tests.support.runs import (
    CARD,
    TODAY,
    codes,
    fingerprint,
    measurement,
    metric,
    result,
    run,
    series,
    times,
)

RULES = Rules(overhead_tolerance=0.25, overhead_p99_tolerance=1.0)
INIT = Policy(default=SkuPolicy(RULES))
WORKLOADS = {"kernel": {"workload": "fma", "source": "x"}, "launch": {"workload": "empty"}}
NOISE = 0.003, 0.02


def node(seed, factors=(1, 1), cards=8, noise=NOISE, boot="old"):
    """Returns one run of each card. `factors` slow the kernel and the launch, by card."""
    random = np.random.default_rng(seed)
    shifts = np.array([np.broadcast_to(factor, cards) for factor in factors]).T
    levels = shifts * np.exp(random.normal(0, noise, (cards, 2)) + 0.02 * np.c_[:cards] - 9)
    return [
        measurement(
            *(
                result(name, np.full((2, 1, 1), level), ("median",), made)
                for (name, made), level in zip(WORKLOADS.items(), of_card, strict=True)
            ),
            target=replace(CARD, device=f"card{card}"),
            devices=cards,
            boot=boot,
        )
        for card, of_card in enumerate(levels)
    ]


def baselines_of(runs):
    starts = [TODAY + timedelta(minutes=n) for n in range(len(runs))]
    return [reduce(merge, map(summarise, card, starts)) for card in zip(*runs, strict=True)]


def stored(**more):
    return baselines_of([node(seed, **more) for seed in range(5)])


def compared(baselines, cards, policy=INIT):
    return compare_results(baselines, run(*cards), policy=policy)


def failed(verdict):
    return sorted((m.benchmark, m.device) for m in verdict.metrics if m.outcome == "regression")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (Override("other"), (0.25, 0.25, 1.0)),
        (Override("launch", tolerance=0.1), (0.1, 0.1, 1.0)),
        (Override("launch", throughput_tolerance=0.08, p99_tolerance=0.3), (0.25, 0.08, 0.3)),
        (Override("launch", tolerance=0.1, overhead_tolerance=0.4), (0.4, 0.4, 1.0)),
    ],
)
def test_a_tolerance_that_names_a_benchmark_wins(override, expected):
    rules = SkuPolicy(RULES, (override,)).rules_for("launch", stored_overhead=True)
    assert tuple(map(rules.tolerance_of, ("median", "throughput", "p99"))) == expected


def test_a_stored_benchmark_keeps_its_class():
    shipped = [benchmark for benchmark in built_in(fingerprint().device) if not benchmark.is_gauge]
    results = (Result(b, {"latency": series(times(0, 1))}) for b in shipped)
    holdable = holdable_tolerances([summarise(measurement(*results), TODAY)], INIT)
    overheads = {held.check.benchmark.name for held in holdable if held.check.tolerance == 1}
    assert overheads == {b.name for b in shipped if b.is_overhead and b.has_tail}
    assert {"launch.empty", "transfer.to-host-small", "transfer.to-host"} <= overheads
    assert overheads.isdisjoint({"transfer.to-host-pinned", "kernel.matmul", "memory.copy"})


@pytest.mark.parametrize(
    ("paired", "policy", "outcome"),
    [(False, INIT, "pass"), (False, Policy(), "regression"), (True, INIT, "regression")],
)
def test_the_overheads_tolerance_holds_only_where_stored_numbers_decide(paired, policy, outcome):
    def side(seed, factor):
        return run(result("launch", factor * times(seed), benchmark=WORKLOADS["launch"]))

    before = [side(seed, 1) for seed in range(1 if paired else 5)]
    verdict = compare_results(before, side(9, 1.12), paired, policy).verdict
    said = [finding["message"] for finding in json.loads(render_json(verdict))["findings"]]
    assert (verdict.outcome, len(said)) == (outcome, outcome == "pass")
    assert all("25% in a median or throughput, and 100% in a p99" in text for text in said)


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [("a", "a", "regression"), ("a", "b", "inconclusive"), (None, None, "inconclusive")],
)
def test_a_shift_that_a_reboot_explains_is_no_regression(old, new, outcome):
    verdict = compared(stored(boot=old), node(9, (1, 1.09), boot=new), Policy()).verdict
    assert verdict.outcome == outcome
    assert (("boot-assumed", None) in codes(verdict)) == (outcome == "inconclusive")
    assert ("overhead_tolerance: 50%" in remedy(verdict, True)) == (outcome == "inconclusive")
    advised = Policy(default=SkuPolicy(Rules(overhead_tolerance=0.5)))
    assert compared(stored(boot=old), node(9, (1, 1.09), boot=new), advised).verdict.exit_code == 0


def test_a_baseline_that_spans_boots_measures_their_shift():
    def width(shift):
        runs = [node(n, (1 + shift * (n > 3), 1), boot=str(n > 3)) for n in range(5)]
        verdict = compared(baselines_of(runs), node(9, boot="new")).verdict
        assert ("boot-assumed", None) not in codes(verdict)
        return max(m.high - m.change for m in verdict.metrics if m.benchmark == "kernel")

    assert width(0) < 0.015 < 0.05 < width(0.04)


def test_the_variance_between_boots_is_recovered():
    random, boots = np.random.default_rng(0), tuple("aaabbcdd")
    shifts = random.normal(0, 0.04, (200, 1, 4))[..., [0, 0, 0, 1, 1, 2, 3, 3]]
    variances = boot_variances(shifts + random.normal(0, 0.02, (200, 8, 8)), boots, 0.005**2)
    assert np.sqrt(np.mean(variances)) == pytest.approx(0.04, rel=0.1)


@pytest.mark.parametrize(
    ("boots", "today", "share"), [("aaaaa", "a", 0), ("aaaaa", "b", 2), ("abcde", "f", 0)]
)
def test_a_boot_counts_only_as_far_as_the_runs_do_not_show_it(boots, today, share):
    assert unseen_share(tuple(boots), today, True) == share


def test_a_boot_is_named_without_its_id(tmp_path):
    assert boot(tmp_path) is None
    (folder := tmp_path / "proc/sys/kernel/random").mkdir(parents=True)
    names = []
    for boot_id in ("0ba998c6-6ca3-49b8-963a-dff466f8fd17", "1ba998c6-6ca3-49b8-963a-dff466f8fd17"):
        (folder / "boot_id").write_text(f"{boot_id}\n")
        names.append(boot(tmp_path))
    assert len(set(names)) == 2 and not any("ba998c6" in name for name in names)


def test_runs_that_were_stored_without_a_boot_keep_their_places():
    (older,), (later,) = stored(cards=1), node(9, cards=1, boot="new")
    assert merge(replace(older, boots=()), summarise(later, TODAY)).boots == (None,) * 5 + ("new",)


def test_like_cards_show_together_what_none_shows_alone():
    noise = 0.05, 0.02
    before, after = stored(noise=noise), node(9, (1.23, 1), noise=noise, boot="new")
    assert len(failed(compared(before, after).verdict)) == 8
    alone = replace(before[0], devices=1), replace(after[0], devices=1)
    assert compared([alone[0]], [alone[1]]).verdict.outcome == "inconclusive"


@pytest.mark.parametrize(
    ("slow", "said"),
    [
        (8, "all 8 cards read 22 to 24% slower in kernel median"),
        (3, "3 of 8 cards read 23 to 24% slower in kernel median"),
        (1, " on card0"),
    ],
)
def test_only_the_slow_cards_fail_and_one_line_says_so(slow, said):
    factors = np.r_[np.linspace(1.24, 1.22, 8)[:slow], np.ones(8 - slow)]
    quiet = 1e-4, 0.02
    verdict = compared(stored(noise=quiet), node(9, (factors, 1), noise=quiet, boot="new")).verdict
    assert failed(verdict) == [("kernel", f"card{card}") for card in range(slow)]
    assert verdict.counts["pass"] == 16 - slow
    assert headline(verdict).endswith(said)


def test_two_cards_are_both():
    after = node(9, (1.5, 1), cards=2, boot="new")
    assert headline(compared(stored(cards=2), after).verdict).startswith("both cards read")


def test_a_node_that_reached_no_card_under_a_new_host_name_is_in_no_other_place():
    unfinished = Fault(Code.UPGRADE_UNFINISHED, "reboot")
    after = Measurement(replace(CARD.whole_node, node="new"), faults=(unfinished,))
    verdict = judge_suite([Pair(stored()[0], after, Method.UNPAIRED)], Terms(INIT), {}).verdict
    assert codes(verdict) == [("upgrade-unfinished", "broken")]


def test_a_card_that_is_noisier_than_the_others_does_not_borrow_their_quiet():
    runs = [node(n, (np.r_[level, np.ones(7)], 1)) for n, level in enumerate((0.95, 1, 1.05) * 2)]
    verdict = compared(baselines_of(runs), node(9, (np.r_[1.06, np.ones(7)], 1))).verdict
    assert verdict.outcome == "inconclusive"


@pytest.mark.parametrize(
    ("launch", "outcomes"),
    [
        (1.11, {"pass"}),  # The worst of eight cards alone would stay undecided.
        (1.2, {"inconclusive"}),
        (np.r_[1.2, np.ones(7)], {"pass", "inconclusive"}),
        (np.r_[2, np.ones(7)], {"pass", "regression"}),
    ],
)
def test_an_overhead_passes_by_the_mean_only_of_cards_that_are_alike(launch, outcomes):
    verdict = compared(stored(), node(9, (1, launch), boot="new")).verdict
    assert {m.outcome for m in verdict.metrics if m.benchmark == "launch"} == outcomes


@pytest.mark.parametrize("cards", [1, 8])
@pytest.mark.slow
def test_both_promises_hold_across_reboots(cards):
    random, passes, alarms, gates = np.random.default_rng(cards), 0, 0, 400 // (3 + cards)
    for seed in range(0, 10 * gates, 10):
        before = baselines_of([node(seed + n, cards=cards) for n in range(5)])
        shift = np.exp(random.normal(0, np.sqrt(2) * np.array([0.005, 0.03])))
        half, whole = shift * (1.025, 1.125), shift * (1.05, 1.25)
        alarms += bool(failed(compared(before, node(seed + 5, half, cards, boot="new")).verdict))
        verdict = compared(before, node(seed + 6, whole, cards, boot="new")).verdict
        passes += verdict.counts["pass"]
    assert alarms <= 2
    assert passes / (2 * cards * gates) < 0.07


def test_the_processes_of_all_like_cards_count_for_a_tail():
    def cards(seed, devices):
        made = (result("b", times([seed, n], 2, 1, 250, 0.001)) for n in range(devices))
        return [
            measurement(found, target=replace(CARD, device=f"card{n}"), devices=devices)
            for n, found in enumerate(made)
        ]

    for devices, outcome in ((8, "pass"), (2, "inconclusive")):
        before = baselines_of([cards(seed, devices) for seed in range(5)])
        assert compared(before, cards(9, devices)).verdict.outcome == outcome


@pytest.mark.parametrize(("both", "slower"), [((1.1, 1), ["kernel"]), ((1, 1.15), [])])
def test_a_slowdown_of_both_sides_fails_on_the_card_beyond_the_policy(both, slower):
    def side(seed):
        return measurement(
            *(
                result(name, factor * times(seed, process=0.002), ("median",), made)
                for (name, made), factor in zip(
                    WORKLOADS.items(), both if seed > 4 else (1, 1), strict=True
                )
            )
        )

    (baseline,) = baselines_of([[side(seed)] for seed in range(5)])
    pair = Pair(side(5), side(6), Method.PAIRED, backstop=Backstop(baseline, (), side(7)))
    verdict = judge_suite([pair], Terms(INIT), {}).verdict
    assert [name for name, _ in failed(verdict)] == slower
    assert metric(verdict, "median", "launch").tolerance == 0.05


def test_sharpness_foretells_the_gate():
    (sharp,), (strict,) = (sharpness(stored(), policy) for policy in (INIT, Policy()))
    assert strict.passes < 0.5 < 0.95 < sharp.passes
    assert (sharp.card.tolerance, sharp.overheads.tolerance, sharp.boots) == (0.05, 0.25, 1)
    assert sharp.card.holds <= 0.05 < sharp.card.finds < 0.1
    assert sharpness(baselines_of([node(0)]), INIT)[0].passes is None


def test_widening_lists_each_metric_once_with_what_it_would_allow():
    table, _ = widening(holdable_tolerances(stored(noise=(0.05, 0.01)), INIT)).parts
    ((*name, allowed, widened),) = table.rows
    assert (name, allowed) == (["h100", "kernel", "median"], "5%")
    assert 15 < int(widened.removesuffix("%")) < 60


@pytest.mark.parametrize(
    ("noise", "reads", "is_advised"), [(0.03, 1.03, True), (0.03, 1.08, False), (0.3, 1, False)]
)
def test_widening_is_the_advice_only_where_it_would_hide_nothing(noise, reads, is_advised):
    runs = [node(n, (np.exp(noise * (n - 2) / 1.6), 1), 1, (0, 0.002)) for n in range(5)]
    comparison = compared(baselines_of(runs), node(9, (reads, 1), 1, (0, 0.002)))
    commands = [command for _, command in next_steps(comparison, Invocation(("gate",)))]
    assert comparison.verdict.outcome == "inconclusive"
    assert commands == ["perfgate baseline widen --dry-run"] * is_advised


def test_a_card_that_fails_by_the_mean_of_its_like_has_its_own_change():
    noise = 0.02, 0.02
    verdict = compared(stored(noise=noise), node(9, (1.09, 1), noise=noise)).verdict
    by_mean = [m for m in verdict.metrics if m.reason and m.reason.code == "like-cards"]
    assert len(by_mean) > 1
    for card in by_mean:
        assert card.candidate / card.baseline == pytest.approx(1 + card.change)
        assert card.low <= card.change <= card.high
