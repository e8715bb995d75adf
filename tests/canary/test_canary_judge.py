"""Two folders of results, with no transport."""

from dataclasses import replace

import numpy as np
import pytest

from perfgate.canary.folders import judge_folders
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Target
from perfgate.store.results import encode_run
from tests.support.runs import fingerprint, measurement, result, run, times, write_table

NODES = [f"n{number:02}" for number in range(20)]


def tables(folder, factors=None, missing=(), nodes=NODES):
    """Nodes differ by 10% among themselves, which must not matter."""
    for side, seed in (("before", 0), ("after", 100)):
        (folder / side).mkdir()
        for number, node in enumerate(nodes):
            factor = (1 + 0.01 * (number % 10)) * ((factors or {}).get(node, 1) if seed else 1)
            if not (seed and node in missing):
                values = factor * times(seed + number, 10, 1, 60, process=0.002, jitter=0.01)
                write_table(folder / side / f"{node}.csv", values)


def judged(folder, controls=()):
    (sku,) = judge_folders(folder / "before", folder / "after", controls, None).skus
    return sku


@pytest.mark.parametrize(
    ("factors", "missing", "decision", "said"),
    [
        ({}, (), "go", "over 20 of 20 nodes"),
        (dict.fromkeys(NODES, 1.1), (), "stop", "20 of 20 nodes failed"),
        ({"n03": 1.5}, (), "go", "not passed: n03"),
        ({"n03": 1.5, "n04": 1.5}, (), "hold", "tell a bad node from a bad driver"),
        (dict.fromkeys(NODES[:6], 1.3), (), "stop", "6 of 20 nodes failed"),
        ({}, ("n07",), "hold", "n07 did not come back"),
    ],
)
def test_decisions_on_tables(tmp_path, factors, missing, decision, said):
    tables(tmp_path, factors, missing)
    sku = judged(tmp_path)
    assert (sku.decision, said in sku.reason) == (decision, True), sku.reason


def test_controls_take_a_warm_afternoon_off(tmp_path):
    tables(tmp_path, dict.fromkeys(NODES, 1.1))
    assert judged(tmp_path, NODES[:4]).decision == "go"


@pytest.mark.parametrize(
    ("factor", "missing", "said"),
    [(1.3, (), "controls moved by +30"), (1, ["n00"], "no control has")],
)
def test_controls_that_cannot_be_trusted_hold(tmp_path, factor, missing, said):
    tables(tmp_path, dict.fromkeys(NODES, factor), missing)
    sku = judged(tmp_path, ["n00"])
    assert (sku.decision, said in sku.reason) == ("hold", True), sku.reason


def test_a_node_without_a_baseline_holds(tmp_path):
    tables(tmp_path)
    (tmp_path / "before/n04.csv").rename(tmp_path / "before/README.txt")
    assert judged(tmp_path).reason == "n04: there is no result from before"


def test_two_nodes_say_nothing_of_drift(tmp_path):
    tables(tmp_path, nodes=NODES[:2])
    assert "drift between runs is unknown" in judged(tmp_path).reason


def runs(folder, after_of):
    for side, seed in (("before", 0), ("after", 100)):
        (folder / side).mkdir()
        for number, node in enumerate(NODES[:10]):
            cards = [
                measurement(
                    result("b", times(seed + number + 10 * card, process=0.002), ("median",)),
                    target=Target("h100", "localhost", f"gpu{card}"),
                    loaded=fingerprint(side),
                    devices=2,
                )
                for card in range(2)
            ]
            cards = after_of(cards) if seed and node == "n05" else cards
            path = folder / side / f"{node}.json.gz"
            path.write_bytes(encode_run(run(*cards), path))


@pytest.mark.parametrize(
    ("after_of", "status"),
    [
        (lambda cards: cards, "passed"),
        (lambda cards: [replace(c, fingerprint=fingerprint("before")) for c in cards], "stale"),
        (lambda cards: [replace(cards[0], devices=1)], "worse"),
        (
            lambda cards: [replace(c, fingerprint=fingerprint(extensions=())) for c in cards],
            "worse",
        ),
        (lambda cards: [measurement(faults=(Fault(Code.DEVICE_TYPE, "a CPU"),))], "worse"),
    ],
)
def test_an_old_module_a_vanished_gpu_or_a_cpu_is_never_a_pass(tmp_path, after_of, status):
    runs(tmp_path, after_of)
    sku = judged(tmp_path)
    assert (sku.nodes[5].status, sku.decision) == (status, "go" if status == "passed" else "hold")
    assert ("name a control node with --control" in sku.reason) == (status == "stale")


def test_the_command_its_json_and_a_cut_off_file(project):
    tables(project.folder, dict.fromkeys(NODES, np.float64(1.3)))
    (project.folder / "after/n02.csv").write_text("benchmark,round,block,seconds\nb0,0,0")
    done = project("canary", "judge", "before", "after", "--json")
    (sku,) = done.verdict["skus"]
    assert (done.code, sku["sku"], sku["decision"]) == (1, "all", "stop")
    assert "n02.csv:2" in sku["nodes"][2]["reason"]
    assert (project.folder / "reports/canary/report.html").exists()
    assert project("canary", "judge", "before", "nowhere").code == 2
