"""The one rule, and the two scales that it works on."""

import math

import pytest

from perfgate.judge.checks import Thresholds
from perfgate.judge.rule import Estimate, around, decide
from perfgate.model.scale import LINEAR, LOG

THRESHOLDS = Thresholds(pass_below=10, fail_above=5)


@pytest.mark.parametrize(
    ("change", "to_pass", "to_fail", "outcome"),
    [
        (0, 9, 20, "pass"),
        (8, 1, 2, "pass"),
        (0, 10, 20, "inconclusive"),
        (9, 2, 3, "regression"),
        (20, 5, 15, "inconclusive"),
        (-20, 2, 3, "improved"),
        (-20, 2, 16, "pass"),
        (0, math.inf, math.inf, "inconclusive"),
        (math.nan, 1, 1, "inconclusive"),
    ],
)
def test_the_outcome_of_an_estimate_and_its_two_margins(change, to_pass, to_fail, outcome):
    estimate = Estimate(change, around(change, to_pass), around(change, to_fail))
    assert decide(estimate, THRESHOLDS) == outcome


@pytest.mark.parametrize(("change", "outcome"), [(0, "inconclusive"), (50, "regression")])
def test_without_known_noise_a_metric_can_fail_and_cannot_pass(change, outcome):
    estimate = Estimate(change, around(change, 1), around(change, 1), knows_noise=False)
    assert decide(estimate, THRESHOLDS) == outcome


@pytest.mark.parametrize(("scale", "change"), [(LOG, 0.5), (LINEAR, 2.0)])
def test_a_scale_gives_the_change_that_users_read(scale, change):
    assert scale.to_change(scale.between(4.0, 6.0)) == pytest.approx(change)
    assert scale.to_level(scale.of_level(4.0) + scale.of_change(change)) == pytest.approx(6.0)
