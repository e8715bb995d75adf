"""What counts as a step, and how often noise is taken for one."""

from itertools import combinations, pairwise

import numpy as np
import pytest

from perfgate.history.changes import fit_changes
from perfgate.history.lines import Point
from perfgate.history.trends import trends
from perfgate.judge.error_rates import trend_alpha
from perfgate.ledger.encoding import Column, Sheet
from perfgate.model.run import Target
from perfgate.stats.segments import order_p

COLUMNS = (
    Column("stream", "median", "s", 1, 0.05, {}),
    Column("stream", "throughput", "B/s", -1, 0.05, {}),
)
# These are twelve real runs of one kernel on a busy machine. Stalls ruled the throughput of three.
MEDIAN = np.array([1, 0.82, 0.56, 0.61, 0.68, 0.56, 0.57, 0.56, 0.63, 0.51, 0.69, 0.51])
THROUGHPUT = np.array([1, 1.98, 3.12, 2.88, 2.39, 3.09, 3.28, 3.3, 3.11, 3.96, 1.92, 4.26])
FOURFOLD = np.repeat([1, 4], 6)


def two_speeds(share):
    return lambda random, runs: random.normal(0, 0.02, runs) + 0.7 * (random.random(runs) < share)


def trends_of(table):
    """Each row holds the logarithms of one benchmark's times."""
    columns = tuple(Column(f"b{n}", "median", "s", 1, 0.05, {}) for n in range(len(table)))
    sheets = (Sheet(Target(), None, columns, {}, np.exp([levels] * 3)) for levels in table.T)
    return trends([Point(n, None, sheet) for n, sheet in enumerate(sheets)], (), None)


def steps(median, throughput, hosts=None):
    points = [
        Point(n, hosts and hosts[n], Sheet(Target(), None, COLUMNS, {}, np.array([levels] * 3)))
        for n, levels in enumerate(zip(median, throughput, strict=True))
    ]
    return {t.metric: [change.run for change in t.changes] for t in trends(points, (), None)}


def test_a_fourfold_step_in_the_median_is_found_in_a_throughput_that_stalls_too():
    assert not fit_changes(np.log(FOURFOLD / THROUGHPUT), 0.024, trend_alpha(0.01, 2, 12)).steps
    assert steps(MEDIAN * FOURFOLD, THROUGHPUT / FOURFOLD) == {"median": [6], "throughput": [6]}


def test_a_step_in_the_median_seldom_brings_a_false_one_in_the_throughput():
    random = np.random.default_rng(0)
    found = [steps(MEDIAN * FOURFOLD, random.lognormal(0, 0.3, 12)) for _ in range(300)]
    assert all(one["median"] == [6] for one in found)
    assert sum(bool(one["throughput"]) for one in found) <= 6


def test_hosts_of_different_speed_keep_the_false_alarm_rate():
    random, alarms = np.random.default_rng(1), 0
    for _ in range(300):
        hosts = random.integers(4, size=14)
        levels = (1 + hosts / 2) * random.lognormal(0, 0.04, (2, 14))
        alarms += any(steps(*levels, [f"host{n}" for n in hosts]).values())
    assert alarms <= 6


def test_three_bad_nights_show_in_a_long_history():
    levels = np.random.default_rng(2).normal(0, 0.01, 2000)
    levels[900:903] += 0.15
    assert list(fit_changes(levels, 0.024, trend_alpha(0.01, 100, 2000)).steps) == [900, 903]


def test_slow_runs_that_fall_in_a_row_by_chance_are_no_steps():
    random = np.random.default_rng(3)
    levels = random.normal(0, 0.02, 300) + 0.7 * (random.random(300) < 0.1)
    levels[150:] += 0.2
    assert list(fit_changes(levels, 0.024, trend_alpha(0.01, 1, 300)).steps) == [150]


@pytest.mark.parametrize(
    ("noise", "runs"),
    [
        (two_speeds(1 / 7), 6),
        (two_speeds(1 / 7), 12),
        (two_speeds(1 / 2), 50),
        (lambda random, runs: 0.04 * random.standard_t(3, runs), 50),
    ],
)
def test_two_speeds_and_heavy_tails_keep_the_false_alarm_rate(noise, runs):
    random, alpha = np.random.default_rng(runs), trend_alpha(0.01, 1, runs)
    fits = [fit_changes(noise(random, runs), 0.024, alpha) for _ in range(400)]
    assert sum(bool(fit.steps or fit.slope) for fit in fits) <= 4


@pytest.mark.parametrize(("share", "expected"), [(0, [6]), (1 / 3, [])])
def test_only_metrics_with_two_speeds_make_a_short_step_less_sure(share, expected):
    table = two_speeds(share)(np.random.default_rng(0), (60, 12))
    table[0] = np.log(np.repeat([1, 2], 6))
    (trend,) = (trend for trend in trends_of(table) if trend.benchmark == "b0")
    assert [change.run for change in trend.changes] == expected
    assert (trend.newest and trend.newest.run) == (None if expected else 6)


def test_the_runs_test_agrees_with_a_count_of_all_orders():
    orders = [np.isin(range(9), slow) for slow in combinations(range(9), 2)]
    stretches = np.array([1 + sum(a != b for a, b in pairwise(order)) for order in orders])
    for order, count in zip(orders, stretches, strict=True):
        assert order_p(order) == pytest.approx(2 * (stretches <= count).mean())


@pytest.mark.parametrize(
    ("times", "newest"),
    [
        ([1] * 11 + [10], (11, 9)),
        ([1, 1, 1, 10], (3, 9)),
        ([1] * 10 + [2, 2], (10, 1)),
        ([1, 1, 2] + [1] * 7 + [2, 2], None),
        ([1, 1, 2] + [1] * 7 + [2, 10], (11, 9)),
        ([10] + [1] * 60 + [10], (61, 9)),
        ([1] * 11 + [1.1], None),
        ([1] * 11 + [0.1], None),
    ],
)
def test_newest_runs_that_are_far_worse_than_any_of_late_are_named_and_no_step(times, newest):
    noise = np.random.default_rng(0).normal(0, 0.003, len(times))
    (trend,) = trends_of(np.log([times]) + noise)
    assert (trend.changes, trend.drift) == ((), None)
    assert (trend.newest and (trend.newest.run, round(trend.newest.size))) == newest
