import itertools
import math

import numpy as np
import pytest
from scipy import stats

from perfgate.judge.error_rates import LEAST_LAST_LOOK, first_look, looks_until, rounds_to_show
from perfgate.stats.flips import flip_chance, proven_low
from perfgate.stats.groups import group_medians, group_quantiles, merge_starts
from perfgate.stats.levels import typical_interval
from perfgate.stats.means import mean_interval
from perfgate.stats.ranks import rank_interval


def all_signs(n):
    return np.array(list(itertools.product([-1, 1], repeat=n)))


@pytest.mark.parametrize("rate", [0.05, 0.01])
def test_rank_interval_misses_at_most_its_rate_over_every_sign_pattern(rate):
    sizes = np.random.default_rng(0).standard_cauchy(11)
    missed = np.mean([rank_interval(signs * sizes, rate)[1] > 0 for signs in all_signs(11)])
    assert rate / 2 < missed <= rate


def test_rank_interval_is_unbounded_when_the_rounds_cannot_show_anything():
    assert rank_interval(np.arange(4.0), 0.05) == (1.5, -math.inf, math.inf)


def test_rank_interval_narrows_smoothly_where_the_normal_curve_takes_over():
    widths = [rank_interval(stats.norm.ppf((np.arange(n) + 0.5) / n), 0.01)[2] for n in (200, 201)]
    assert widths[1] == pytest.approx(widths[0], rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_flip_chance_is_close_to_the_count_of_all_flips(seed):
    scores = np.random.default_rng(seed).normal(0.9, 1, 16)
    exact = np.mean(all_signs(16) @ np.abs(scores) >= scores.sum() - 1e-12)
    assert 0.8 * exact <= flip_chance(scores[None])[0] <= 1.6 * exact


@pytest.mark.parametrize("agreeing", [16, 15, 13])
def test_flip_chance_of_equal_scores_is_the_sign_test(agreeing):
    scores = np.where(np.arange(16) < agreeing, 1.0, -1.0)
    exact = stats.binom.sf(agreeing - 1, 16, 0.5)
    assert exact <= flip_chance(scores[None])[0] <= 1.6 * exact


def test_flip_chance_of_nothing_is_one():
    assert flip_chance(np.zeros((1, 9)))[0] == 1


def test_ten_rounds_prove_nothing_at_one_in_ten_thousand():
    assert proven_low(np.ones(10), np.arange(10), 1.0, 1e-4, 0.08) == -math.inf
    assert proven_low(np.ones(16), np.arange(16), 1.0, 1e-4, 0.08) == pytest.approx(1)


def test_mean_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert mean_interval(values, 0.05)[1:] == pytest.approx(tuple(expected))


def test_typical_interval_is_the_sign_tests():
    assert typical_interval(np.arange(1.0, 21), 0.025) == (10.5, 6, 15)


@pytest.mark.parametrize("counts", [[5, 5, 5], [1, 8, 2, 4]])
def test_group_quantiles_are_numpys_without_ties(counts):
    counts, values = np.array(counts), np.random.default_rng(0).random(15)
    expected = [np.quantile(group, 0.9) for group in np.split(values, np.cumsum(counts)[:-1])]
    assert group_quantiles(values, counts, 0.9 * (counts - 1)) == pytest.approx(expected)


def test_a_median_of_ticks_lies_between_them():
    values = np.array([10.0] * 51 + [11.0] * 49 + [11.0] * 100)
    assert group_medians(values, np.array([100, 100])) == pytest.approx([10.49, 11])


def test_small_groups_merge_and_the_rest_joins_the_last():
    assert merge_starts(np.array([10] * 8), 25).tolist() == [0, 3]
    assert merge_starts(np.array([3, 3]), 25).tolist() == [0]


@pytest.mark.parametrize("rounds", [3, 16, 40, 5000])
def test_the_looks_spend_exactly_the_error_rate(rounds):
    looks = looks_until(rounds, 16, ended=True)
    assert sum(look.alpha_share for look in looks) == pytest.approx(1)
    assert sum(look.pass_share for look in looks) == pytest.approx(1)
    assert looks[-1].alpha_share >= LEAST_LAST_LOOK.alpha_share
    assert looks[-1].pass_share >= LEAST_LAST_LOOK.pass_share
    assert all(look.rounds <= rounds for look in looks)


def test_the_first_look_can_already_fail():
    *_, look = looks_until(first_look(1e-4), first_look(1e-4), ended=False)
    assert look.rounds >= rounds_to_show(1e-4 * look.alpha_share)
