"""How the judge takes the capabilities, pairs and routes that a trial has recorded."""

from dataclasses import replace
from datetime import date

import pytest

from perfgate.judge.readings import reading_of
from perfgate.judge.summaries import merge, summarise
from perfgate.model.pair import Split
from perfgate.model.policy import Override, Policy, SkuPolicy, Waiver
from perfgate.model.profile import Setup
from tests.support.runs import TODAY, codes, judged, measurement, metric, result, run, times

OF_EIGHT = Setup(
    route="copies to b", capabilities={"peer-b": "", "peer-c": ""}, peer_seconds={"b": 1, "c": 1}
)


def side(seed, workload="peer-copy", setup=OF_EIGHT, factor=1, **more):
    timed = times(seed, process=0.001)
    tried = result("path", timed * factor, ("median",), {"workload": workload})
    return measurement(replace(tried, setup=setup), result("other", timed, ("median",)), **more)


def stored(**settings):
    baseline = summarise(side(0, boot="0", **settings), TODAY)
    for seed in range(1, 5):
        baseline = merge(baseline, summarise(side(seed, boot=str(seed), **settings), TODAY))
    return baseline


def found(verdict):
    return {(finding.code, finding.capability) for finding in verdict.findings if finding.outcome}


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"peer_seconds": {"c": 1.4}}, set()),
        ({"peer_seconds": {"c": 1.6}}, {("slow-pair", "pair-speed")}),
        ({"capabilities": {"peer-c": "staged"}}, {("extension-lost", "peer-c")}),
        ({"capabilities": {"peer-d": "staged"}}, set()),
    ],
)
def test_a_job_with_other_cards_is_held_to_the_pairs_that_were_stored(now, expected):
    setup = replace(Setup(route="copies to c"), **now)
    verdict = judged(stored(), run(side(9, setup=setup, factor=3)), paired=False)
    assert (found(verdict), verdict.outcome) == (expected, "regression" if expected else "pass")
    assert ("other-route", None) in codes(verdict)


def test_the_same_route_is_compared():
    assert judged(stored(), run(side(9, factor=3)), paired=False).outcome == "regression"


def test_a_lost_pair_can_be_waived():
    lost = replace(OF_EIGHT, capabilities={"peer-c": "staged"})
    policy = Policy(waivers=(Waiver("a bridge is out", date(2099, 1, 1), capability="peer-*"),))
    assert judged(run(side(0)), run(side(1, setup=lost)), policy=policy).outcome == "pass"


@pytest.mark.parametrize(("devices", "outcome"), [(8, "regression"), (2, "pass")])
def test_a_start_is_compared_only_with_that_of_as_many_cards(devices, outcome):
    start = {"workload": "start", "setup": Setup()}
    candidate = side(9, factor=3, devices=devices, granted=1, **start)
    verdict = judged(stored(devices=8, **start), run(candidate), paired=False)
    assert ("path" in {m.benchmark for m in verdict.metrics}) == (outcome == "regression")


def test_a_coarse_time_has_a_wider_tolerance_unless_the_matrix_names_it():
    sides = run(side(0, "query", None)), run(side(1, "query", None, factor=1.1))
    verdict = judged(*sides)
    assert (verdict.outcome, metric(verdict, "median", "path").tolerance) == ("pass", 0.3)
    assert "tolerance-widened" not in dict(codes(verdict))
    named = Policy(default=SkuPolicy(overrides=(Override("path", tolerance=0.05),)))
    assert judged(*sides, policy=named).outcome == "regression"


def test_a_canarys_reading_keeps_the_pairs():
    reading = reading_of([side(0)], Policy(), Split())
    assert reading.measurement.results[0].setup == OF_EIGHT
