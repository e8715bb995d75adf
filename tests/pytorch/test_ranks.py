"""What all of a node's cards run together: its plan and its results, before any torch is loaded."""

from dataclasses import replace
from random import Random

import pytest

from perfgate.canary.outliers.finding import survey_sku
from perfgate.judge.expected import asked_for, audit
from perfgate.judge.fleet import Evidence
from perfgate.judge.pairing import pair_up
from perfgate.judge.summaries import summarise
from perfgate.matrix.admission import informed
from perfgate.matrix.machines import SHIPPED, find_machine
from perfgate.measure.fitting import beyond_device
from perfgate.model.fingerprint import Device
from perfgate.model.levels import Level
from perfgate.model.pair import Method, Split
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Result, Target
from perfgate.node.benchmarks.ai_catalog import ai_benchmarks, for_ranks
from perfgate.node.probes.energy import EnergyMeter
from tests.pytorch.test_plan import CONDA, names

CARD = Device("H100", "gpu", "", "", "", None, 132, api="torch", abilities=("torch", "bf16"))
CATALOG = {benchmark.name: benchmark for benchmark in ai_benchmarks(CARD)}
OF_NODE = [benchmark for benchmark in CATALOG.values() if benchmark.is_of_node]
GEMM, ALL_REDUCE = CATALOG["gemm.bf16"], CATALOG["collective.all-reduce"]


def test_only_a_canary_or_its_own_suite_runs_the_sustained_load():
    assert "collective.all-reduce" in names(CONDA, "ai") - names(CONDA, "default")
    assert "sustained.gemm" not in names(CONDA, "default", "ai", "full")
    assert "sustained.gemm" in names(CONDA, "sustained") & names(CONDA, "filling")


@pytest.mark.parametrize(
    ("name", "factor"),
    [("all-reduce", 1.75), ("all-gather", 0.875), ("reduce-scatter", 0.875), ("all-to-all", 0.875)],
)
def test_the_rate_of_eight_ranks_is_their_bus_bandwidth_against_the_link(name, factor):
    machine = find_machine("8xh100", SHIPPED)
    large = informed(machine, for_ranks(CATALOG[f"collective.{name}"], 8), 8, "device")
    assert large.rate == (factor * large.params["size"], "B/s")
    assert large.peak == machine.link(machine.memory.name).bandwidth.value
    assert CATALOG[f"collective.{name}-small"].is_overhead
    assert not large.is_overhead


def test_one_card_leaves_out_the_collectives_and_mig_the_load_too():
    (left_out,) = beyond_device(OF_NODE, CARD, exclusive=True, ranks=1).values()
    assert {b.name for b in OF_NODE} - set(left_out) == {"sustained.gemm"}
    assert not beyond_device(OF_NODE, CARD, exclusive=True, ranks=2)
    mig = replace(CARD, name="H100 MIG 1g.10gb")
    assert beyond_device(OF_NODE, mig, exclusive=False, ranks=0) == {
        "a MIG instance is no whole card": [benchmark.name for benchmark in OF_NODE]
    }


def card(slot, *benchmarks):
    results = tuple(Result(benchmark, {}) for benchmark in benchmarks)
    return Measurement(Target("sku", "node", slot), results=results, devices=2)


def test_a_node_owes_one_result_of_a_collective():
    asked = [asked_for(Target("sku", "node"), None, [GEMM, ALL_REDUCE])]
    assert not audit(asked, [card("a", GEMM), card("b", GEMM, ALL_REDUCE)])
    (missing,) = audit(asked, [card("a", GEMM), card("b", GEMM)])
    assert (missing.code, missing.benchmark) == ("result-missing", ALL_REDUCE.name)


@pytest.mark.parametrize(("now", "leader"), [((ALL_REDUCE,), 1), ((), 0)])
def test_the_stored_levels_of_a_node_follow_the_card_that_leads(now, leader):
    stored = [summarise(side, None) for side in (card("a", GEMM, ALL_REDUCE), card("b", GEMM))]
    pairs = pair_up(stored, [card("a", GEMM), card("b", GEMM, *now)], Method.UNPAIRED)
    assert [n for n, pair in enumerate(pairs) if ALL_REDUCE.name in pair.baseline.benchmarks] == [
        leader
    ]


def test_energy_comes_from_a_counter_or_from_power_or_not_at_all(tmp_path, monkeypatch):
    folder = tmp_path / "sys/bus/pci/devices/0000:03:00.0"
    (monitor := folder / "hwmon/hwmon2").mkdir(parents=True)
    (folder / "vendor").write_text("0x1002\n")
    now = [0.0]
    monkeypatch.setattr("perfgate.node.probes.energy.monotonic", lambda: now[0])

    def after(file, *readings):
        meter = EnergyMeter(folder.name, tmp_path)
        for reading in readings:
            (monitor / file).write_text(f"{reading}000000\n")
            now[0] += 1
            meter.poll()
        return meter.joules()

    assert after("temp1_input", 40) is None
    assert after("power1_input", 600, 700) == 1300
    (monitor / "energy1_input").write_text("5000000\n")
    assert after("energy1_input", 105, 305) == 300
    assert after("energy1_input", 2) is None  # The counter has wrapped around.


def fleet(seed, slow=None):
    """Returns eight nodes of two cards each. The slow node's all-reduce takes twice as long."""
    random = Random(seed)

    def reading(node, side):
        def runs(benchmark):
            usual = 2 if node == slow and benchmark.is_of_node else 1
            return tuple(Level(random.gauss(usual, 0.002), 0.001, 2, 100) for _ in range(3))

        benchmarks = [result.benchmark for result in side.results]
        levels = {b.name: {metric: runs(b) for metric in b.metrics} for b in benchmarks}
        return Reading(replace(side, target=replace(side.target, node=node)), levels)

    cards = card("a", GEMM, ALL_REDUCE), card("b", GEMM)
    return {node: tuple(reading(node, side) for side in cards) for node in "stuvwxyz"}


def test_a_canary_judges_a_node_by_its_one_result():
    before, after = fleet(1), fleet(2, slow="z")
    evidence = Evidence("sku", before, Policy(), Split())
    batch = evidence.add(before, after, controls="stu")
    outcomes = [evidence.judge_node(batch, node, after[node], 0.1).outcome for node in "yz"]
    assert outcomes == ["pass", "regression"]
    assert {metric.outcome for metric in evidence.judge_sku("vwxy", 0.1)} == {"pass"}


def test_a_slow_collective_makes_its_node_an_outlier_and_no_card():
    survey = survey_sku("sku", fleet(1, slow="z"), Policy())
    assert {(outlier.node, outlier.device) for outlier in survey.outliers} == {("z", None)}
    assert not survey.not_compared
