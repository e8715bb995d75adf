"""What counts as a step, and how often noise is taken for one."""

import numpy as np

from perfgate.history.changes import fit_changes
from perfgate.history.lines import Point
from perfgate.history.trends import trends
from perfgate.judge.error_rates import trend_alpha
from perfgate.model.record import Column, Sheet
from perfgate.model.run import Target

COLUMNS = (
    Column("stream", "median", "s", 1, 0.05, {}),
    Column("stream", "throughput", "B/s", -1, 0.05, {}),
)
# These are twelve real runs of one kernel on a busy machine. Stalls ruled the throughput of three.
MEDIAN = np.array([1, 0.82, 0.56, 0.61, 0.68, 0.56, 0.57, 0.56, 0.63, 0.51, 0.69, 0.51])
THROUGHPUT = np.array([1, 1.98, 3.12, 2.88, 2.39, 3.09, 3.28, 3.3, 3.11, 3.96, 1.92, 4.26])
FOURFOLD = np.repeat([1, 4], 6)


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
