"""Real gloo ranks. Each pays two seconds for its import, so there are few, with little work."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from perfgate.fleet.jobs import RunStack
from perfgate.matrix.load import load_plan
from perfgate.measure import benchmarks
from perfgate.measure.process import WorkerFault
from perfgate.measure.selection import Selection
from perfgate.measure.side import Side, SideSpec
from perfgate.measure.stacks import environment
from perfgate.measure.survey import ready_stacks
from perfgate.measure.worker import StackWorker, running
from perfgate.model.plan import Stack
from perfgate.model.target import Rank
from perfgate.node.benchmarks.ai_catalog import ai_benchmarks
from perfgate.node.benchmarks.catalog import ANY_DEVICE
from perfgate.progress import Progress
from tests.conftest import ROOT, wait_for
from tests.pytorch.test_real_torch import NEW, OLD
from tests.support.torch_faults import planted

pytestmark = pytest.mark.driver
SMALL = {
    benchmark.name: replace(benchmark, params=benchmark.params | {"size": 96, "calls": 2})
    for benchmark in ai_benchmarks(ANY_DEVICE)
}
ALL_REDUCE = SMALL["collective.all-reduce"]


def processes_with(variable):
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [environ.parent.name] * (variable.encode() in environ.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        ("dead-rank", "crash", "it died of SIGSEGV"),
        ("hung-rank", "hang", "and the others wait"),
    ],
)
def test_a_rank_that_fails_is_named_and_none_is_left(tmp_path, fault, code, said):
    env = planted(tmp_path / "fault", fault, 40)
    stack = Stack("new", backend="torch", conda=tuple(OLD["conda"]), env=env)
    with (
        ready_stacks([stack], Progress()) as (ready,),
        running([StackWorker(ready, timeout=120)], Progress()) as (worker,),
    ):
        side = Side(SideSpec(ready, index=0, ranks=[Rank("a", 0, []), Rank("b", 0, [])]), worker)
        with side.as_ranks():
            side.open()
            for name in ("all-gather", "reduce-scatter", "all-to-all", "all-reduce"):
                side.begin_preparing(SMALL[f"collective.{name}"], check=True, pin=True, sides=1)
                side.answer()
                assert len(side.time_block(ALL_REDUCE, 2, 0, ["latency"])["latency"]) == 2
            assert len(processes_with(env["PYTHONPATH"])) == 3
            worker.timeout = 8 if fault == "hung-rank" else worker.timeout
            with pytest.raises(WorkerFault, match=f"^rank 1 on b: .*{said}") as raised:
                side.time_block(ALL_REDUCE, 20, 0, ["latency"])
    assert raised.value.fault.code == code
    wait_for(lambda: not processes_with(env["PYTHONPATH"]))


def test_one_rank_whose_sum_always_has_another_bit_does_not_repeat(tmp_path):
    env = planted(tmp_path / "fault", "odd-rank", 0)
    stack = Stack("new", backend="torch", conda=tuple(NEW["conda"]), env=env)
    with (
        ready_stacks([stack], Progress()) as (ready,),
        running([StackWorker(ready, timeout=120)], Progress()) as (worker,),
    ):
        side = Side(SideSpec(ready, index=0, ranks=[Rank("a", 0, []), Rank("b", 0, [])]), worker)
        with side.as_ranks():
            side.open()
            side.begin_preparing(ALL_REDUCE, check=True, pin=True, sides=1)
            side.answer()
            side.take_setup(ALL_REDUCE.name)
    bits = side.setup_of(ALL_REDUCE.name).bits
    assert 2 * bits.others == bits.results


def test_a_node_runs_them_once_over_all_of_its_cards(tmp_path, monkeypatch):
    def greeting(*args, usual=environment.greeting_of):
        return usual(*args) | {"backend": "tests.support.torch_cards:Cards"}

    monkeypatch.setattr(environment, "greeting_of", greeting)
    monkeypatch.setattr(benchmarks, "ai_benchmarks", lambda device: SMALL.values())
    monkeypatch.setenv("PERFGATE_LOCKS", str(tmp_path))
    env = NEW["env"] | planted(tmp_path / "fault", "wrong-rank", 20)
    stacks = {"new": NEW | {"env": env | {"PYTHONPATH": f"{env['PYTHONPATH']}:{ROOT}"}}}
    skus = {"node": {"device": {"type": "gpu"}, "baseline": "stored", "candidate": "new"}}
    matrix = {"version": 1, "stacks": stacks, "skus": skus, "policy": {"sustain": "0.1s"}}
    (tmp_path / "matrix.yaml").write_text(json.dumps(matrix))
    plan = load_plan(tmp_path / "matrix.yaml")
    globs = ("gemm.fp32-thin", "collective.all-to-all", "collective.all-reduce", "sustained.*")
    selection = Selection(plan, tuple(plan.skus.values()), globs, left_out={})
    job = RunStack("node", "new", rounds=1)
    first, second = job.audited(selection, job.perform(selection, Progress()))

    (fault,) = first.faults + second.faults
    assert (fault.code, fault.benchmark) == ("wrong-result", "collective.all-reduce")
    assert fault.message.startswith(f"rank 1 on {second.target.device}: against float64")
    timed = {r.benchmark.name: r.benchmark.params.get("ranks") for r in first.results if r.series}
    assert timed == {"gemm.fp32-thin": None, "collective.all-to-all": 2, "sustained.gemm": 2}
    assert [result.benchmark.name for result in second.results] == ["gemm.fp32-thin"]
