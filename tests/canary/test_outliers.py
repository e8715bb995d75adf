"""Nodes against their peers."""

import json
from contextlib import chdir

import numpy as np
import pytest
from typer.testing import CliRunner

from perfgate.canary.outliers.finding import survey_sku
from perfgate.cli.app import app
from perfgate.judge.error_rates import outlier_alphas
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.stats.peers import peer_bounds
from perfgate.store.results import encode_run
from tests.conftest import SHARED, with_samples
from tests.support import runs
from tests.support.fleet import gpu_medians, visits_of


@pytest.mark.parametrize(
    ("nodes", "devices", "shared"), [(3, 1, 0), (8, 1, 0), (6, 8, 1), (40, 4, 0), (40, 4, 0.7)]
)
def test_a_normal_fleet_has_an_outlier_no_more_often_than_stated(nodes, devices, shared):
    """`shared` is the part of the variance that a node's devices have in common."""
    random, fleets = np.random.default_rng(0), 10_000
    owner = np.repeat(np.arange(nodes), devices)
    levels = np.sqrt(shared) * random.normal(size=(nodes, fleets))[owner]
    levels += np.sqrt(1 - shared) * random.normal(size=levels.shape)
    low, high = peer_bounds(levels, owner, *outlier_alphas(np.full(fleets, 0.01), len(owner)))
    assert 0 < ((levels < low) | (levels > high)).any(axis=0).mean() <= 0.01


def test_many_slow_nodes_do_not_hide_each_other_and_a_small_difference_is_none():
    times = np.exp(np.random.default_rng(0).normal(0, 0.002, 40))
    times[:8] *= 1.3
    times[8:10] *= (1.04, 0.8)
    survey = survey_sku("a", visits_of({f"n{n}": [time] for n, time in enumerate(times)}), Policy())
    assert {one.node for one in survey.outliers} == {f"n{n}" for n in (*range(8), 9)}


@with_samples
@pytest.mark.parametrize(
    "name", ["sgemm-longhorn-agg.csv.xz", "resnet-longhorn-agg.csv.xz", "resnet-ls6-agg.csv"]
)
def test_on_a_real_fleet_a_gpu_that_is_made_15_percent_slower_is_named(name):
    fleet, random, named = gpu_medians(SHARED / "samples/fleet" / name), np.random.default_rng(0), 0
    visits = visits_of(fleet)
    for node in random.choice(list(fleet), 40):
        slower = visits_of({node: [1.15 * fleet[node][0], *fleet[node][1:]]})
        outliers = survey_sku("a", visits | slower, Policy()).outliers
        named += (node, "gpu0") in {(one.node, one.device) for one in outliers}
    assert named >= 38


def outliers(folder, *flags):
    with chdir(folder):
        done = CliRunner().invoke(app, ["outliers", "results", *flags], catch_exceptions=False)
    return done.exit_code, done.stdout


def write_node(folder, node, seed, factors=(1, 1), benchmarks=("copy", "<b>gemm"), **more):
    devices = [
        runs.measurement(
            *(
                runs.result(name, runs.times(seed + 50 * n, 5, 1, 9, process=0.002) * factor)
                for name in benchmarks
            ),
            target=Target("h100", node, f"gpu{n}"),
            **more,
        )
        for n, factor in enumerate(factors)
    ]
    path = folder / f"results/{node}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode_run(runs.run(*devices), path))


@pytest.fixture
def folder(tmp_path):
    for number in range(10):
        write_node(tmp_path, f"n{number}", number)
    return tmp_path


def test_the_command_names_the_node_and_its_device_and_plots_them(folder):
    code, said = outliers(folder)
    assert (code, "None of 10 nodes" in said, "at most 1% of fleets" in said) == (0, True, True)
    write_node(folder, "n3", 3, (1, 1.4), loaded=runs.fingerprint("bb"))
    code, said = outliers(folder, "--json", "-k", "*gemm")
    (one,) = json.loads(said)["outliers"]
    assert (code, one["node"], one["device"], one["benchmark"]) == (1, "n3", "gpu1", "<b>gemm")
    assert (one["change"], bool(one["loaded"])) == (pytest.approx(0.4, abs=0.04), True)
    page = (folder / "reports/outliers/report.html").read_text()
    assert (page.count('<circle class="named"'), page.count('<circle class="peer"')) == (1, 19)
    assert "<b>gemm" not in page


def test_what_was_not_compared_is_named_and_is_no_pass(folder):
    write_node(folder, "n1", 1, faults=(Fault(Code.HANG, "it hung"),))
    write_node(folder, "n2", 2, factors=(1,))
    write_node(folder, "n3", 3, benchmarks=("copy", "Gemm"))
    (folder / "results/n4.json").write_text('{"format":"perfgate-run"')
    (folder / "matrix.yaml").write_text(
        "version: 1\nskus: {h100: {device: {type: gpu}, nodes: ['n[0-10]']}}"
    )
    code, said = outliers(folder, "--json")
    gaps = {gap["node"]: gap["reason"] for gap in json.loads(said)["not_compared"]}
    assert (code, gaps.pop("n4").startswith("node-silent")) == (3, True)
    assert json.loads(said)["notes"][0].endswith("of SKU h100 have it: Gemm")
    assert gaps == {
        "n1": "hang: it hung",
        "n2": "it has 1 device, and most have 2",
        "n3": "it lacks <b>gemm",
        "n10": "it has no result",
    }


def test_tables_are_compared_within_their_folder_and_two_nodes_are_too_few(tmp_path):
    for sku, nodes, factor in (("fast", 6, 1), ("slow", 2, 9)):
        (tmp_path / "results" / sku).mkdir(parents=True)
        for n in range(nodes):
            runs.write_table(tmp_path / f"results/{sku}/{sku}{n}.csv", runs.times(n) * factor)
    code, said = outliers(tmp_path)
    assert (code, "slow0, slow1: it takes 3 nodes with results" in said) == (3, True)
    assert outliers(tmp_path, "--sku", "fast")[0] == 0


@pytest.mark.parametrize(
    ("flags", "said"), [(["--sku", "h10"], "'h100'"), (["-k", "cop"], "'copy'")]
)
def test_a_mistyped_flag_is_refused(folder, flags, said):
    with pytest.raises(InputError, match=f"Did you mean {said}"):
        outliers(folder, *flags)
