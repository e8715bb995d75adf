"""A gate measures all that was asked for, and nothing that was left out on purpose."""

import json

import pytest

from perfgate.gate.compare import compare_results
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError
from tests.conftest import HASTY
from tests.support.runs import run, times

STACKS = {
    "good": {"env": {"MS": "100", "SIZE": "100"}},
    "bad": {"env": {"MS": "300", "SIZE": "100"}},
    "unusable": {"icd": "missing.icd"},
}
READ = {name: {"pattern": rf"{name} ([\d.]+)", "unit": "ms"} for name in ("time", "other")}
APP = {"command": "sh app.sh", "read": READ}


def write_matrix(project, skus, **top):
    project.write("app.sh", 'echo "time $MS.$(($$ % 9 + 100)) other $SIZE.$(($$ % 7 + 100))"')
    skus = {name: {"baseline": "good", "suites": []} | sku for name, sku in skus.items()}
    matrix = {"version": 1, "stacks": STACKS, "skus": skus, "benchmarks": {"app": APP}}
    project.write("matrix.yaml", json.dumps(matrix | {"policy": HASTY} | top))
    return project.folder / "matrix.yaml"


def outcomes(done):
    return {pair["sku"]: pair["outcome"] for pair in done.verdict["pairs"]}


@pytest.mark.parametrize(
    ("globs", "picked"),
    [
        (["!a"], ["b/x", "b/y"]),
        (["!b"], ["a"]),
        (["!b/x"], ["a", "b/y"]),
        (["b", "!*/y"], ["b/x"]),
        (["!*/y", "b"], ["b/x"]),
        (["a", "!a"], []),
    ],
)
def test_a_glob_with_an_exclamation_mark_leaves_out(globs, picked):
    assert [name for name in ("a", "b/x", "b/y") if matches(name, *globs)] == picked


def test_leaving_out_keeps_the_rest_of_the_skus_suites_and_adds_nothing(project):
    project.matrix()
    plan = read_plan(project.folder / "matrix.yaml")
    whole, rest = (
        [benchmark.name for benchmark in select(plan, plan.skus["cpu"], globs)]
        for globs in ([], ["!kernel.*"])
    )
    assert rest == [name for name in whole if not name.startswith("kernel.")] != whole
    for globs, problem in ((["!kernl.*"], "matches no benchmark"), (["!*"], "no benchmark to run")):
        with pytest.raises(InputError, match=problem):
            selection_of(plan, globs=globs)


def test_a_comparison_leaves_a_benchmark_out():
    before, after = run(times(0), times(1)), run(times(2), 2 * times(3))
    verdicts = [compare_results([before], after, True, globs=k).verdict for k in (["!b1"], ["!b0"])]
    assert [verdict.outcome for verdict in verdicts] == ["pass", "regression"]


def test_leaving_out_every_number_of_a_command_leaves_it_out(project):
    benchmarks = {"app": APP, "wall": {"command": "true"}}
    plan = read_plan(write_matrix(project, {"a": {"candidate": "bad"}}, benchmarks=benchmarks))

    def chosen(*globs):
        return [benchmark.name for benchmark in select(plan, plan.skus["a"], globs)]

    assert chosen("!app/time") == chosen("!wall/wall-time") == ["app", "wall"]
    assert chosen("!app/time", "!app/other") == chosen("!app/*") == ["wall"]
    assert chosen("!wall/wall-time", "!*/peak-memory") == ["app"]


def test_a_gate_leaves_one_number_of_a_command_out(project):
    write_matrix(project, {"a": {"candidate": "bad"}})
    done = project.gate("!app/time")
    gated = {metric["benchmark"] for metric in done.verdict["metrics"]}
    assert (done.code, "app/other" in gated, "app/time" in gated) == (0, True, False)


@pytest.mark.parametrize(
    ("sku", "globs"),
    [
        ({"nodes": ["elsewhere"]}, []),
        ({"when": {"arch": "pdp11"}}, []),
        ({"benchmarks": ["second"]}, ["app"]),
    ],
)
def test_a_sku_that_is_asked_for_is_never_left_out(project, sku, globs):
    skus = {"a": {"candidate": "good"}, "b": {"candidate": "bad"} | sku}
    plan = read_plan(write_matrix(project, skus, benchmarks={"app": APP, "second": APP}))
    assert list(selection_of(plan, globs=globs).left_out) == ["b"]
    with pytest.raises(InputError, match="SKU 'b' cannot run"):
        selection_of(plan, ["a", "b"], globs)


@pytest.mark.slow
def test_a_sku_that_applies_to_none_of_its_nodes_is_broken(project):
    skus = {
        "a": {"candidate": "good", "nodes": ["n1"]},
        "b": {"candidate": "bad", "nodes": ["n2"], "when": {"arch": "pdp11"}},
    }
    write_matrix(project, skus, fleet={"transport": "local"})
    done = project.gate()
    assert (done.code, outcomes(done)) == (4, {"a": "pass", "b": "broken"})
    assert [(fault["code"], fault["node"]) for fault in done.faults] == [("result-missing", "n2")]


@pytest.mark.parametrize("side", ["baseline", "candidate"])
@pytest.mark.slow
def test_an_error_in_one_sku_loses_no_regression_of_another(project, side):
    write_matrix(project, {"a": {"candidate": "bad"}, "b": {"candidate": "good", side: "unusable"}})
    done = project.gate()
    assert (done.code, outcomes(done)) == (1, {"a": "regression", "b": "broken"})
    assert "missing.icd" in done.faults[0]["message"]
    assert project("grid", "--sku", "a", "--stack", "bad").code == 1


@pytest.mark.parametrize(("budget", "stretches"), [("90s", True), ("1.5m", True), ("80s", False)])
def test_a_budget_that_is_the_default_acts_as_the_default(project, budget, stretches):
    plan = read_plan(write_matrix(project, {"a": {}}, policy={"budget": budget}))
    assert plan.policy.of("a").may_stretch is stretches
