"""Hosts and stacks that take turns are no steps, and a change of one for another is."""

import json
from datetime import timedelta

import numpy as np
import pytest

from perfgate.history.history import history
from perfgate.history.lines import Point
from perfgate.history.trends import trends
from perfgate.ledger.encoding import Column, Sheet
from perfgate.model.run import Target
from tests.conftest import SHARED, with_samples
from tests.support.runs import TODAY

COLUMNS = (Column("copy", "median", "s", 1, 0.05, {}),)
SPEEDS = {"a": 1, "b": 1.8, "c": 0.6, "d": 1.3}


def point(run, level, host="ci", stack="s", device="gpu", **facts):
    level *= 1 + np.random.default_rng([run, round(level * 100)]).normal(0, 0.004)
    values = np.array([[level], [np.nan], [np.nan]])
    return Point(run, host, Sheet(Target("h100", host, device), stack, COLUMNS, facts, values))


def steps(points):
    """Each line's steps, by the node or the stack that names the line."""
    return {
        trend.stack or trend.target.node: [(c.run, round(c.size, 1)) for c in trend.changes]
        for trend in trends(points, (), None)
    }


def of_hosts(turns, factor=lambda run, host: 1):
    return [point(n, SPEEDS[host] * factor(n, host), host) for n, host in enumerate(turns)]


@with_samples
def test_the_shared_case_of_two_runners():
    found = history([SHARED / "cases/history/two-runners"], (), None)
    assert {
        t.target.node: [(c.run, round(c.size, 2)) for c in t.changes] for t in found.trends
    } == {
        "small": [(10, 0.25)],
        "large": [(11, 0.25)],
    }


@pytest.mark.parametrize("turns", ["ab" * 10, "aaabbb" * 4, "aabbccdd" * 2, "a" * 9 + "bbaaaaaa"])
def test_hosts_of_different_speed_are_no_steps(turns):
    assert not any(steps(of_hosts(turns)).values())


def test_a_step_on_one_host_is_that_hosts():
    points = of_hosts("ab" * 10, lambda run, host: 1.3 if run >= 10 and host == "b" else 1)
    assert steps(points) == {"a": [], "b": [(11, 0.3)]}


@pytest.mark.parametrize("turns", ["abcd" * 4, "abdcbadcacbd", "ababababab"])
def test_hosts_with_few_runs_each_show_a_step_together(turns):
    points = of_hosts(turns, lambda run, _: 1.3 if run >= 6 else 1)
    assert steps(points) == {None: [(6, 0.3)]}
    assert trends(points, (), None)[0].changes[0].cause == ""


def test_throw_away_hosts_are_one_line_whatever_their_devices_are_called():
    names = [f"job-{3 if n == 15 else n}" for n in range(20)]  # One name comes up twice.
    points = [
        point(n, 1.3 if n >= 10 else 1, host, device=f"pci{n}") for n, host in enumerate(names)
    ]
    (trend,) = trends(points, (), None)
    assert [(change.run, change.cause) for change in trend.changes] == [(10, "")]


def test_throw_away_hosts_are_told_apart_by_their_hardware():
    points = [
        point(n, SPEEDS[cpu] * (1.3 if n >= 12 else 1), f"job-{n}", CPU=cpu)
        for n, cpu in enumerate("aabbab" * 4)
    ]
    assert steps(points) == {"hosts with a": [(12, 0.3)], "hosts with b": [(14, 0.3)]}


def test_a_fleet_that_is_replaced_at_an_upgrade_keeps_its_lines():
    points = [
        point(n, 1.3 if n >= 8 else 1, f"{'new' if n >= 8 else 'old'}{node}")
        for n in range(16)
        for node in range(2)
    ]
    assert steps(points) == {"new0": [(8, 0.3)], "new1": [(8, 0.3)]}
    assert trends(points, (), None)[0].changes[0].cause.startswith("the host went from old")


def test_a_folder_stands_for_a_runner_that_no_file_names(tmp_path):
    for n, host in enumerate("aabb" * 4):
        path = tmp_path / host / f"{TODAY + timedelta(n):%F}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"results": [{"command": "x", "times": [SPEEDS[host]]}]}))
    assert [trend.changes for trend in history([tmp_path], (), None).trends] == [(), ()]


@pytest.mark.parametrize(
    ("gates", "expected"),
    [
        (["ab"] * 12, {"a": [], "b": []}),
        ([*"ab" * 8], {"a": [], "b": []}),
        ([*"aaabbb" * 3], {"a": [], "b": []}),
        ([*"a" * 6, *"b" * 6], {None: [(6, 0.8)]}),
        ([*"a" * 6, *"bbb", *"a" * 6], {None: [(6, 0.8), (9, -0.4)]}),
        (["ab"] * 6 + ["ac"] * 6, {"a": [], "c": [(6, -0.7)]}),
        (["a"] * 6 + ["bc"] * 6, {"b": [(6, 0.8)], "c": []}),
        ([*"aaabbaaaccaaadddddd"], {"d": [(13, 0.3)], "c": []}),
    ],
)
def test_candidates_side_by_side_and_upgrades(gates, expected):
    points = [point(n, SPEEDS[s], stack=s) for n, stacks in enumerate(gates) for s in stacks]
    assert steps(points) == expected


@pytest.mark.parametrize(
    "between", ["c", "cc", "ca", "caa", "cd", "cacaca", "caada", "ba", "baaba", ["ac"], ["ab", "a"]]
)
@pytest.mark.parametrize("newest", ["b" * 8, "b"])
def test_a_stack_that_was_only_tried_is_not_the_cause(between, newest):
    names = {"a": "prod", "b": "r580", "c": "r570", "d": "r575"}
    gates = [*"a" * 10, *between, *newest]
    if newest == "b" and "b" in "".join(between):
        gates += "bb"  # Until then it cannot be told from one more trial.
    points = [
        point(n, 1 if s == "a" else 1.8, stack=names[s])
        for n, gate in enumerate(gates)
        for s in gate
    ]
    found = trends(points, (), None)
    changes = [c for trend in found for c in (*trend.changes, trend.newest) if c]
    assert [(c.run, c.cause) for c in changes] == [
        (10 + len(between), "the stack went from prod to r580")
    ]
    assert len({trend.stack for trend in found}) == len(found)


def test_a_trial_does_not_hide_that_the_nightly_stack_got_another_driver():
    points = [point(n, 1, driver="550") for n in range(10)] + [point(10, 1, stack="t", driver="9")]
    points += [point(n, 1.3, driver="560") for n in range(11, 20)]
    (change,) = trends(points, (), None)[0].changes
    assert (change.run, change.cause) == (11, "the driver went from 550 to 560")


def test_a_new_stack_each_night_stays_one_line():
    stacks = ["s"] * 8 + [f"build-{n}" for n in range(12)]
    points = [point(n, 1.3 if n >= 10 else 1, stack=stack) for n, stack in enumerate(stacks)]
    assert steps(points) == {None: [(10, 0.3)]}


def test_each_of_two_upgraded_candidates_follows_its_namesake():
    gates = [{"pocl-6": 1, "intel-25": 2}] * 6 + [{"intel-26": 2, "pocl-7": 1.3}] * 6
    points = [point(n, level, stack=s) for n, gate in enumerate(gates) for s, level in gate.items()]
    assert steps(points) == {"pocl-7": [(6, 0.3)], "intel-26": []}
    (change,) = trends(points, (), None)[0].changes
    assert change.cause == "the stack went from pocl-6 to pocl-7"
