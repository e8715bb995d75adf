"""Faults from public reports on drivers, replayed with a shim over a real one."""

from dataclasses import replace

import pytest

import perfgate
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import read_plan, selection_of, with_full_memory
from perfgate.node.benchmarks.catalog import ANY_DEVICE, EDITION, built_in
from tests.conftest import HASTY, LENIENT, ROOT
from tests.support.runs import judged

pytestmark = pytest.mark.driver
FIXTURES = ROOT / "tests" / "fixtures"
SMALL_DEVICE = {"FAULT_MEMORY": str(2**28)}


def only_fault(done):
    assert done.code == 1, done.out
    (found,) = done.faults
    return found


def test_the_default_suite_has_them_and_a_canary_also_fills_the_device(project):
    project.matrix()
    selection = selection_of(read_plan(project.folder / "matrix.yaml"))
    gate, canary = (
        {one.name for one in select(chosen.plan, chosen.skus[0])}
        for chosen in (selection, with_full_memory(selection))
    )
    assert {"transfer.blocking", "launch.endurance", "kernel.builtins", "kernel.private"} <= gate
    assert canary - gate == {"soak.full"}


@pytest.mark.parametrize("direction", ["write", "read"])
def test_tiny_blocking_copies_that_are_slow(project, fault, direction):
    project.matrix(candidate=fault(f"slow-tiny-{direction}", amount=0.005), policy=HASTY)
    done = project.gate("transfer.blocking")
    assert (done.code, done.outcomes("transfer.blocking")) == (1, {"median": "regression"})


@pytest.mark.parametrize(("name", "after"), [("launches", 20_000), ("waits", 10_000)])
def test_a_hang_after_many_calls_in_one_process(project, fault, name, after):
    project.matrix(candidate=fault(f"hang-after-{name}", amount=after), policy={"timeout": "18s"})
    found = only_fault(project.gate("launch.endurance"))
    assert (found["code"], found["benchmark"]) == ("hang", "launch.endurance")


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("half_sqrt", "does not build"),
        ("-cl-fast-relaxed-math", "with -cl-fast-relaxed-math"),
        ("cl_khr_fp64", "in double precision"),
    ],
)
def test_a_build_that_fails_on_a_function_or_an_option(project, fault, word, said):
    project.matrix(candidate=fault("refuse-build", FAULT_WORD=word))
    found = only_fault(project.gate("kernel.builtins"))
    assert found["code"] == "build-failed" and said in found["message"]


@pytest.mark.parametrize("name", ["spin-with-second-queue", "spin-after-launches"])
def test_a_thread_that_spins_only_later(project, fault, name):
    project.matrix(candidate=fault(name, amount=5000))
    found = only_fault(project.gate("launch.endurance"))
    assert found["code"] == "thread-spins"


def test_a_waiver_accepts_a_thread_that_spins(project, fault):
    waiver = {"capability": "idle-cpu", "expires": "2099-01-01", "reason": "cores to spare"}
    spins = fault("spin-with-second-queue")
    project.matrix(candidate=spins, waivers=[waiver], policy=LENIENT)
    done = project.gate("launch.endurance")
    assert (done.code, done.faults) == (0, [])
    assert "cores to spare" in str(done.verdict)


@pytest.mark.smoke
def test_a_kernel_with_private_memory_that_is_slow(project, fault):
    project.matrix(candidate=fault("slow", "private_table", 20), policy=HASTY)
    done = project.gate("kernel.private")
    assert (done.code, done.outcomes("kernel.private")["median"]) == (1, "regression")


def test_an_own_kernel_that_builds_slowly(project, fault):
    project.write("mine.cl", "kernel void mine(global float *a) { a[get_global_id(0)] = 1; }")
    args = [{"buffer": "float32", "count": 64}]
    own = {"mine": {"source": "mine.cl", "kernel": "mine", "global": [64], "args": args}}
    project.matrix(candidate=fault("slow-build", amount=9, FAULT_WORD="mine"), benchmarks=own)
    found = only_fault(project.gate("mine"))
    assert (found["code"], found["benchmark"]) == ("slow-build", "mine")


@pytest.mark.parametrize(("benchmark", "share"), [("soak.full", 0.95), ("soak.launches", 0.2)])
def test_wrong_results_only_under_memory_pressure(project, fault, benchmark, share):
    wrong = fault("wrong-when-full", amount=share, **SMALL_DEVICE)
    project.matrix(fault("none", **SMALL_DEVICE), wrong, policy=LENIENT)
    assert only_fault(project.gate(benchmark))["code"] == "wrong-result"


def test_launches_that_are_slow_only_on_a_full_device(project, fault):
    slow = fault("slow-when-full", amount=0.02, **SMALL_DEVICE)
    project.matrix(fault("none", **SMALL_DEVICE), slow, policy=HASTY)
    done = project.gate("soak.full")
    assert (done.code, done.outcomes("soak.full")) == (1, {"median": "regression"})
    assert done.notes["device-filled"] == "soak.full fills 97% of the device"


def test_a_command_that_takes_several_times_as_long_fails_within_five_rounds(project):
    nap = {"nap": {"command": ["sh", "-c", "sleep $NAP"]}}
    project.matrix({"env": {"NAP": "0.01"}}, {"env": {"NAP": "0.8"}}, benchmarks=nap)
    done = project.gate("nap")
    (found,) = (one for one in done.verdict["metrics"] if one["outcome"] == "regression")
    assert done.code == 1 and found["rounds"] <= 5


def test_a_benchmark_that_a_released_baseline_predates_is_a_note():
    stored, run = (perfgate.load(FIXTURES / name) for name in ("baseline-1.json", "run-1.json"))
    (device,) = run.measurements
    catalog = {one.name: one for one in built_in(ANY_DEVICE)}

    def findings_with(name):
        added = replace(device.results[0], benchmark=catalog[name])
        later = replace(device, results=(*device.results, added), edition=EDITION)
        verdict = judged(stored, replace(run, measurements=(later,)), paired=False)
        return [(one.code, one.outcome) for one in verdict.findings if one.benchmark == name]

    assert findings_with("transfer.blocking") == [("new-benchmark", None)]
    assert findings_with("kernel.private") == [("new-benchmark", None)]
    assert findings_with("kernel.stencil") == [("baseline-missing", "broken")]
