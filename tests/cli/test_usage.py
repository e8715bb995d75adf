"""The command line, where no driver is needed."""

import json
import resource
import subprocess
import sys

import pytest

import perfgate
from tests.support.runs import times, write_table

CONTRACT = {"sku", "node", "device", "benchmark", "metric", "unit", "baseline", "candidate"}
CONTRACT |= {"change", "low", "high", "outcome"}


@pytest.mark.parametrize(
    ("args", "code", "outcome"),
    [
        (["same.csv", "--paired"], 0, "pass"),
        (["slow.csv", "--paired"], 1, "regression"),
        (["same.csv"], 3, "inconclusive"),
    ],
)
def test_compare_keeps_the_contract(tables, args, code, outcome):
    done = tables("compare", "a.csv", *args, "--json")
    assert (done.code, done.verdict["outcome"]) == (code, outcome)
    assert all(set(metric) >= CONTRACT for metric in done.verdict["metrics"])
    sides = (perfgate.load(tables.folder / name) for name in ("a.csv", args[0]))
    verdict = perfgate.compare(*sides, paired="--paired" in args)
    assert verdict.outcome == outcome
    assert [{key: getattr(m, key) for key in CONTRACT} for m in verdict.metrics] == [
        {key: m[key] for key in CONTRACT} for m in done.verdict["metrics"]
    ]


def test_the_terminal_shows_the_worst_first_and_ends_in_one_sentence(tables):
    lines = tables("compare", "a.csv", "slow.csv", "--paired").out.splitlines()
    assert lines[1].split()[:3] == ["regression", "b0", "median"]
    assert lines[-1].startswith("REGRESSION: b0 median is 20% slower")
    assert "false alarms at most 1% of suites" in lines[-1]


def test_compare_takes_its_policy_from_the_matrix(tables):
    (tables.folder / "matrix.yaml").write_text(
        "version: 1\npolicy: {tolerance: 50%, p99_tolerance: 50%}\n"
    )
    assert tables("compare", "a.csv", "slow.csv", "--paired").code == 0


def test_a_folder_of_runs_measures_the_drift(tables):
    (tables.folder / "runs").mkdir()
    for seed in range(5):
        write_table(tables.folder / f"runs/{seed}.csv", times(seed + 10))
    assert [tables("compare", "runs", name).code for name in ("same.csv", "slow.csv")] == [0, 1]


def test_results_with_nothing_in_common_are_refused(tables):
    (tables.folder / "other.csv").write_text("benchmark,round,seconds\nx,0,1\n")
    done = tables("compare", "a.csv", "other.csv")
    assert (done.code, "no benchmark in common" in done.err) == (2, True)


def test_a_full_disk_leaves_neither_half_a_report_nor_the_last_pass(tables):
    tables("compare", "a.csv", "same.csv", "--paired", "--out", "out")
    done = tables(
        *("compare", "a.csv", "slow.csv", "--paired", "--out", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
    assert done.code == 2
    assert "out/report.html: cannot write it" in done.err
    assert "Free some space" in done.err
    assert list((tables.folder / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--sku", "cpuu"], "Did you mean 'cpu'?"),
        (["--candidate", "neww"], "Did you mean 'new'?"),
        (["-k", "stream"], "try '*stream*'"),
        (["--budget", "30"], "--budget 30s"),
        (["--budget", "1s"], "could never fail"),
        (["--out", "matrix.yaml/x"], "cannot write it"),
        (["-m", "none.yaml"], "perfgate init"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(project, args, said):
    project.matrix()
    done = project("gate", "--json", *args)
    assert (done.code, done.out) == (2, "")
    assert said in done.err


def test_a_policy_that_gates_nothing_is_refused(project):
    project.matrix(policy={"benchmarks": {"*": {"metrics": []}}})
    assert "could never fail" in project("gate").err


@pytest.mark.parametrize("sku", [{"when": {"arch": "pdp11"}}, {"nodes": ["gpu[01-40]"]}])
def test_a_gate_that_ran_nothing_is_broken(project, sku):
    project.matrix(sku=sku, policy={"on_inconclusive": "warn"})
    done = project.gate()
    assert done.code == 4
    assert [finding["code"] for finding in done.verdict["findings"]] == [
        "nothing-ran",
        "sku-left-out",
    ]
    cause = "the matrix has no `fleet`" if "nodes" in sku else "its `when` does not hold"
    assert cause in done.verdict["findings"][0]["message"]


def test_init_without_a_driver_writes_a_matrix_that_installs_one(project):
    project.env["OCL_ICD_VENDORS"] = str(project.folder)
    assert "Found no device" in project("init").out
    assert json.loads((project.folder / "matrix.schema.json").read_text())["required"] == [
        "version"
    ]
    assert "new" in project("stacks").out
    assert "--force" in project("init").err


def test_help_imports_nothing_heavy():
    code = "import sys, perfgate.cli.app; print({'numpy', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_waiver_expires_on_tables_too(tables):
    waiver = "{benchmark: '*', ceiling: 60%, expires: 2020-01-01, reason: old}"
    (tables.folder / "matrix.yaml").write_text(f"version: 1\nwaivers: [{waiver}]\n")
    done = tables("compare", "a.csv", "slow.csv", "--paired")
    assert (done.code, "waiver-expired" in done.out) == (1, True)


@pytest.mark.parametrize(
    ("name", "said"),
    [("transfer.to-host", "no SKU runs it"), ("launch.empty", "states no such work")],
)
def test_a_limit_that_could_never_be_measured_is_refused(project, name, said):
    project.matrix(policy={"benchmarks": {name: {"limits": ["bandwidth over 1GB/s"]}}})
    done = project("gate")
    assert (done.code, said in done.err) == (2, True)


def test_copies_of_one_run_measure_no_drift(tables):
    with pytest.raises(perfgate.InputError, match="same run twice"):
        perfgate.compare([tables.folder / "a.csv"] * 3, tables.folder / "same.csv")
