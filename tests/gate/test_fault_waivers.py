"""A fault that the baseline's own driver has: its waiver, and what that does not cover."""

import json
from dataclasses import replace
from datetime import date, timedelta

import pytest

from perfgate.canary.before_after import judge_fleet
from perfgate.gate.baselines import accept
from perfgate.judge.readings import reading_of
from perfgate.matrix.load import load_plan
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Split
from perfgate.model.policy import Policy, Waiver
from perfgate.report.words import headline
from tests.conftest import LENIENT, POCL
from tests.support.runs import TODAY, codes, judged, measurement, result, run, times

WRONG, CRASH = Fault(Code.WRONG_RESULT, "3 of 4 differ", "math"), Fault(Code.CRASH, "died", "math")
WAIVER = Waiver("production has it", date(2099, 1, 1), benchmark="math", fault="wrong-result")
MATRIX = """version: 1
stacks: {s: {}}
skus: {h100: {device: {type: gpu}, baseline: stored, candidate: s}}
"""


def having(*faults, day=9, slower=1):
    failed = {fault.benchmark for fault in faults}
    results = [
        result(name, None if name in failed else slower * times(day), ("median",))
        for name in ("math", "copy", "fma")
    ]
    return run(measurement(*results, faults=faults), started=TODAY + timedelta(days=day))


@pytest.fixture(params=["duel", "stored"])
def gate(request, tmp_path):
    def judge(before, candidate, waiver=WAIVER):
        baseline = having(*before, day=1)
        if request.param == "stored":
            runs = {str(day): having(*before, day=day) for day in range(5)}
            (baseline,) = accept(tmp_path, runs, True, waivers=[WAIVER]).values()
        return judged(baseline, candidate, request.param == "duel", Policy(waivers=(waiver,)))

    return judge


def test_the_rest_is_gated(gate):
    verdict = gate([WRONG], having(WRONG))
    assert (verdict.outcome, codes(verdict)) == ("pass", [("waived", None)])
    assert {metric.benchmark for metric in verdict.metrics} == {"copy", "fma"}
    assert gate([WRONG], having(WRONG, slower=1.5)).outcome == "regression"


def test_a_candidate_that_mends_it_passes_and_says_so(gate):
    verdict = gate([WRONG], having())
    assert (verdict.outcome, codes(verdict)) == ("pass", [("fault-mended", None)])
    assert "mends the baseline's fault in math (wrong-result)" in headline(verdict)


@pytest.mark.parametrize(
    ("before", "after"),
    [([], [WRONG]), ([WRONG], [CRASH]), ([WRONG], [WRONG, replace(WRONG, benchmark="fma")])],
)
def test_a_fault_that_the_baseline_lacks_is_a_regression(gate, before, after):
    assert codes(gate(before, having(*after)))[0] == (after[-1].code, "regression")


@pytest.mark.parametrize(
    "other",
    [{"expires": date(2020, 1, 1)}, {"fault": "crash"}, {"benchmark": "fma"}, {"sku": "a100"}],
)
def test_a_waiver_that_has_ended_or_is_of_something_else_covers_nothing(gate, other):
    assert gate([WRONG], having(WRONG), replace(WAIVER, **other)).outcome == "broken"


def test_a_benchmark_without_the_fault_is_judged_as_without_the_waiver(gate):
    verdict = gate([], having())
    assert [metric.waiver for metric in verdict.metrics] == [None] * 3


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((WRONG,), (WRONG,), "passed"),
        ((WRONG,), (), "passed"),
        ((), (WRONG,), "worse"),
        ((WRONG,), (CRASH,), "worse"),
        ((CRASH,), (CRASH,), "faulty"),
    ],
)
def test_a_rollout_honours_the_waiver_as_a_gate_does(before, after, status):
    policy = Policy(waivers=(WAIVER,))

    def visits(faults, days):
        runs = [having(*faults, day=day).measurements[0] for day in days]
        return {"gpu01": (reading_of(runs, policy, Split()),)}

    sides = visits(before, range(5)), visits(after, range(5, 10))
    (node,) = judge_fleet("h100", ["gpu01"], *sides, (), policy, Split(), 0, None).nodes
    assert node.status == status


def test_accept_names_all_faults_with_waivers_that_can_be_pasted(tmp_path):
    faults = [replace(WRONG, benchmark="kernel.math"), replace(CRASH, benchmark="kernel.fma")]
    runs = {"run 1": having(*faults)}
    with pytest.raises(InputError) as refusal:
        accept(tmp_path, runs, False)
    assert all(f"{fault.benchmark}: {fault.message}" in str(refusal.value) for fault in faults)
    (tmp_path / "matrix.yaml").write_text(MATRIX + refusal.value.to_paste)
    waivers = load_plan(tmp_path / "matrix.yaml").policy.waivers
    (stored,) = accept(tmp_path, runs, False, waivers=waivers).values()
    assert stored.faults == tuple(faults)
    with pytest.raises(InputError, match="device-lost") as refusal:
        accept(tmp_path, {"run": having(Fault(Code.DEVICE_LOST, "gone"))}, True, waivers=waivers)
    assert not refusal.value.to_paste


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("benchmark: kernel.math, fault: wrong-results", "Did you mean 'wrong-result'"),
        ("benchmark: kernel.math, fault: device-lost", "no fault that a waiver can cover"),
        ("fault: crash", "does not say what it accepts"),
        ("benchmark: kernel.math, fault: crash, ceiling: 5%", "does not say what it accepts"),
    ],
)
def test_a_waiver_names_one_fault_of_a_benchmark(tmp_path, keys, said):
    waivers = f"waivers: [{{{keys}, expires: 2099-01-01, reason: known}}]"
    (tmp_path / "matrix.yaml").write_text(MATRIX + waivers)
    with pytest.raises(InputError, match=said):
        load_plan(tmp_path / "matrix.yaml")


@pytest.mark.driver
def test_a_real_driver_with_a_wrong_result_is_accepted_and_then_mended(project, fault):
    def install(settings, waivers=""):
        stack = {"conda": [POCL]} | settings
        policy = LENIENT | {"drift": "10%", "benchmarks": {"*": {"metrics": ["median"]}}}
        sku = {"device": {"type": "cpu"}, "baseline": "stored", "candidate": "s"}
        top = {"version": 1, "stacks": {"s": stack}, "skus": {"cpu": sku}, "policy": policy}
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in top.items()]
        project.write("matrix.yaml", "".join(lines) + waivers)

    names = ("kernel.stream-int", "alloc.cycle-1m")
    accepting = ("baseline", "accept", "--runs", 2, "--rounds", 2, "-k", names[0], "-k", names[1])
    install(wrong := fault("wrong", "stream"))
    refused = project(*accepting)
    assert refused.code == 2 and "wrong-result" in refused.err
    install(wrong, waivers := refused.err[refused.err.index("\nwaivers:") :])
    assert "holds 2 runs" in " ".join(project(*accepting).out.split())
    install({}, waivers)
    mended = project.gate(*names, args=("--budget", "1s"))
    assert (mended.code, "fault-mended" in mended.notes) == (0, True), mended.out
