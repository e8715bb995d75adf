"""A trial that lacks something that it was asked for is never good."""

import json
from dataclasses import replace
from itertools import product

import pytest

from perfgate.bisect.bisection import Mark
from perfgate.bisect.report import BisectReport, render_bisect_json
from perfgate.bundle.vendor import vendor_report
from perfgate.gate.gate import GateResult
from perfgate.judge.device import Terms
from perfgate.judge.pairing import pair_up
from perfgate.judge.suite import judge_suite
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method
from perfgate.model.policy import Policy
from perfgate.model.run import Run, Target
from perfgate.report.markdown import render_markdown
from perfgate.report.next_steps import Invocation
from tests.support import runs
from tests.support.bisects import search

RELEASES, CULPRIT = 5, 2
TIMES = runs.times(0, 20, 1, 4, process=0.001)
FAULTS = {
    "crash": (Fault(Code.CRASH, "it died", "b"),),
    "lost device": (Fault(Code.DEVICE_LOST, "it fell off the bus"),),
}


def device(name, symptom=None):
    """The symptom is always that of benchmark `b`, or of the whole device."""
    results = [
        runs.result("b", TIMES * 2 if symptom == "slowdown" else TIMES, ("median",)),
        runs.result("other", TIMES, ("median",)),
    ]
    if symptom in FAULTS:  # It comes in the first process, so nothing is measured.
        results = [replace(result, series={}) for result in results]
    return runs.measurement(
        *results,
        target=Target("cpu", "n", name),
        loaded=runs.fingerprint(extensions=() if symptom == "lost extension" else ("cl_a",)),
        faults=FAULTS.get(symptom, ()),
    )


def without_device(devices):
    return devices[:1]


def without_benchmark(devices):
    return [devices[0], replace(devices[1], results=devices[1].results[1:])]


def without_samples(devices):
    empty = replace(devices[1].results[0], series={})
    return [devices[0], replace(devices[1], results=(empty, *devices[1].results[1:]))]


def bisected(symptom, lose=None, at=CULPRIT, on_both_sides=False, failing=None):
    """The second device is the one that goes bad, and the one that loses its results."""

    def side(release):
        if release == failing:
            return [device("gpu0", "crash"), device("gpu1", "crash")]
        return [device("gpu0"), device("gpu1", symptom if int(release) >= CULPRIT else None)]

    def asked_for(devices, names):
        return tuple(
            replace(one, results=tuple(r for r in one.results if r.benchmark.name in names))
            for one in devices
        )

    def measure(order):
        before, after = side(order.base), side(order.stack)
        if lose and int(order.stack) == at:
            after = lose(side(0))
            before = lose(before) if on_both_sides else before
        # A step measures one benchmark, and `b` stands for whichever that is.
        names = ["b"] if order.selection.globs else ["b", "other"]
        before, after = asked_for(before, names), asked_for(after, names)
        terms = Terms(order.selection.plan.policy)
        comparison = judge_suite(pair_up(before, after, Method.SEQUENTIAL), terms, {})
        return GateResult(comparison, Run(before, runs.TODAY), Run(after, runs.TODAY))

    return search(RELEASES, measure)


SYMPTOMS = ("slowdown", "crash", "lost device", "lost extension")
LOSSES = (without_device, without_benchmark, without_samples)


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_with_all_results_the_culprit_is_found(symptom):
    found = bisected(symptom)
    assert (found.outcome, found.last_good, found.first_bad) == ("found", "1", "2")


@pytest.mark.parametrize(
    ("symptom", "lose", "on_both_sides"), list(product(SYMPTOMS, LOSSES, (False, True)))
)
def test_a_culprit_whose_results_are_missing_is_not_cleared(symptom, lose, on_both_sides):
    found = bisected(symptom, lose, on_both_sides=on_both_sides)
    marks = {trial.mark for trial in found.trials if trial.stack == "2"}
    assert marks in ({Mark.SKIPPED}, {Mark.UNSURE})
    assert (found.outcome, found.last_good, found.first_bad) == ("range", "1", "3")


@pytest.mark.parametrize("lose", LOSSES)
def test_a_bad_end_whose_results_are_missing_is_not_within_tolerance(lose):
    found = bisected(None, lose, at=RELEASES - 1)
    assert Mark.GOOD not in {trial.mark for trial in found.trials if trial.stack == "4"}
    assert "within tolerance" not in found.reason


def test_a_good_end_that_crashes_is_not_good():
    found = bisected(None, failing="0")
    assert (found.outcome, {point.mark for point in found.points}) == ("broken", {Mark.SKIPPED})
    assert found.reason.startswith("0 is no good end, since it fails itself: crash: b: it died")
    report = BisectReport(found, Invocation())
    assert "✓" not in report.render_html() + "".join(render_markdown(report.document))


@pytest.mark.parametrize(("failing", "suspects"), [(None, ["2"]), ("2", ["2", "3"])])
def test_the_vendor_is_told_of_a_first_bad_release_only_if_it_is_established(failing, suspects):
    found = bisected("slowdown", failing=failing)
    sides = [device("gpu1")], [device("gpu1", "slowdown")]
    judged = judge_suite(pair_up(*sides, Method.SEQUENTIAL), Terms(Policy()), {})
    told = "\n".join(vendor_report(judged.verdict, judged.pairs[0], found.symptom, None, found, {}))
    assert json.loads(render_bisect_json(found))["suspects"] == suspects
    assert ("first bad" in told.lower()) == (not failing)
    assert ("2, 3; no single release is established" in told) == bool(failing)
