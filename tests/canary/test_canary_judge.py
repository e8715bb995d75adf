"""Two folders of results, with no transport."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from perfgate.canary.judge import judge_folders
from perfgate.canary.words import in_words
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Plan
from perfgate.model.policy import Limit, Policy, Rules, SkuPolicy
from perfgate.model.run import Target
from perfgate.store.results import encode_run
from tests.conftest import SHARED, with_samples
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
        ({"n03": 1.15}, (), "go", "not passed: n03"),
        ({"n03": 1.3}, (), "hold", "n03 got worse"),
        ({"n07": 10}, (), "hold", "n07 got worse"),
        ({"n03": 1.15, "n04": 1.15}, (), "hold", "tell a bad node from a bad driver"),
        (dict.fromkeys(NODES[:6], 1.3), (), "stop", "6 of 20 nodes failed"),
        ({}, ("n07",), "hold", "n07 did not come back"),
    ],
)
def test_decisions_on_tables(tmp_path, factors, missing, decision, said):
    tables(tmp_path, factors, missing)
    sku = judged(tmp_path)
    assert (sku.decision, said in in_words(sku.reason)) == (decision, True), sku.reason


@pytest.mark.parametrize(("bound", "decision"), [(2, "go"), (1.1, "hold")])
def test_a_node_over_a_limit_is_not_among_those_that_may_be_slower(tmp_path, bound, decision):
    tables(tmp_path, {"n00": 1.15})
    limit = Limit("median", bound * float(np.median(times(0, 10, 1, 60))))
    plan = Plan(tmp_path, {}, {}, policy=Policy(default=SkuPolicy(Rules(limits=(limit,)))))
    (sku,) = judge_folders(tmp_path / "before", tmp_path / "after", (), plan).skus
    assert (sku.decision, sku.nodes[0].status) == (decision, "worse"), sku.reason


def test_controls_take_a_warm_afternoon_off(tmp_path):
    tables(tmp_path, dict.fromkeys(NODES, 1.1))
    assert judged(tmp_path, NODES[:4]).decision == "go"


@pytest.mark.parametrize(
    ("factor", "missing", "said"),
    [(1.3, (), "controls moved by 30"), (1, ["n00"], "no control has")],
)
def test_controls_that_cannot_be_trusted_hold(tmp_path, factor, missing, said):
    tables(tmp_path, dict.fromkeys(NODES, factor), missing)
    sku = judged(tmp_path, ["n00"])
    assert (sku.decision, said in in_words(sku.reason)) == ("hold", True), sku.reason


def test_a_node_without_a_baseline_holds(tmp_path):
    tables(tmp_path)
    (tmp_path / "before/n04.csv").rename(tmp_path / "before/README.txt")
    assert in_words(judged(tmp_path).reason) == "n04: there is no result from before"


def test_two_nodes_say_nothing_of_drift(tmp_path):
    tables(tmp_path, nodes=NODES[:2])
    assert "drift between runs is unknown" in in_words(judged(tmp_path).reason)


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
    assert ("name a control node with --control" in in_words(sku.reason)) == (status == "stale")


def test_the_command_its_json_and_a_cut_off_file(project):
    tables(project.folder, dict.fromkeys(NODES, np.float64(1.3)))
    (project.folder / "after/n02.csv").write_text("benchmark,round,block,seconds\nb0,0,0")
    done = project("canary", "judge", "before", "after", "--json")
    (sku,) = done.verdict["skus"]
    assert (done.code, sku["sku"], sku["decision"]) == (1, "all", "stop")
    assert "n02.csv:2" in sku["nodes"][2]["reason"]
    assert (project.folder / "reports/canary/report.html").exists()
    assert project("canary", "judge", "before", "nowhere").code == 2


def fleet_of(folder, size, after_of=lambda node, card: card, loaded_after="after"):
    """One card a node, each in a run file."""
    for side, seed, loaded in (("before", 0, "before"), ("after", 1000, loaded_after)):
        (folder / side).mkdir()
        for node in range(size):
            values = times(seed + node, 10, 1, 10, process=0.002, jitter=0.01)
            card = measurement(result("b", values, ("median",)), loaded=fingerprint(loaded))
            path = folder / side / f"n{node}.json"
            path.write_bytes(encode_run(run(after_of(node, card) if seed else card), path))


def test_a_fleet_in_which_no_node_took_the_new_driver_holds(tmp_path):
    fleet_of(tmp_path, 10, loaded_after="before")
    sku = judged(tmp_path)
    assert (sku.decision, in_words(sku.reason)[:24]) == ("hold", "no node took a new stack")


@pytest.mark.parametrize("copied", ["*", "n03.csv"])
def test_results_that_are_copies_of_those_from_before_hold(tmp_path, copied):
    tables(tmp_path)
    for file in (tmp_path / "before").glob(copied):
        shutil.copy(file, tmp_path / "after")
    sku = judged(tmp_path)
    assert (sku.decision, "are copies" in in_words(sku.reason)) == ("hold", True), sku.reason


def test_one_result_that_is_filed_under_every_node_holds(tmp_path):
    tables(tmp_path)
    for node in NODES[1:]:
        shutil.copy(tmp_path / "after/n00.csv", tmp_path / f"after/{node}.csv")
    sku = judged(tmp_path)
    assert (sku.decision, "copies of one" in in_words(sku.reason)) == ("hold", True), sku.reason


def slower(card, factor=1.15):
    return replace(card, results=(result("b", factor * times(7, 10, 1, 10), ("median",)),))


def faulty(code, benchmark=None):
    return lambda card: replace(card, faults=(Fault(code, "it failed", benchmark),))


@pytest.mark.parametrize("bad_nodes", [1, 5])
@pytest.mark.parametrize(
    ("harm", "decision"),
    [
        (slower, "go"),
        (lambda card: slower(card, 1.3), "hold"),
        (faulty(Code.WRONG_RESULT, "b"), "hold"),
        (faulty(Code.CRASH, "b"), "hold"),
        (faulty(Code.DEVICE_MISSING), "hold"),
        (lambda card: replace(card, fingerprint=fingerprint("after", extensions=())), "hold"),
    ],
)
@pytest.mark.slow
def test_the_allowance_is_only_for_slightly_slower_nodes(tmp_path, harm, decision, bad_nodes):
    fleet_of(tmp_path, 100, lambda node, card: harm(card) if node < bad_nodes else card)
    sku = judged(tmp_path)
    assert (sku.decision, sku.counts["worse"]) == (decision, bad_nodes), sku.reason


def test_a_damaged_file_from_before_does_not_excuse_its_node(tmp_path):
    tables(tmp_path)
    (tmp_path / "before/n02.csv").write_text("benchmark,round,block,seconds\nb0,0,0")
    assert judged(tmp_path).decision == "hold"


def test_a_node_whose_results_are_not_understood_either_time_is_not_skipped(tmp_path):
    tables(tmp_path)
    for side in ("before", "after"):
        (tmp_path / side / "n02.csv").write_text("benchmark,round,block,seconds\nb0,0,0")
    sku = judged(tmp_path)
    assert (sku.decision, "n02.csv:2" in in_words(sku.reason)) == ("hold", True), sku.reason


def test_a_fault_holds_until_its_benchmark_is_left_out(tmp_path):
    unread = faulty(Code.NOT_UNDERSTOOD, "new_section")
    fleet_of(tmp_path, 10, lambda node, card: unread(card))
    sides = tmp_path / "before", tmp_path / "after"
    assert judge_folders(*sides, (), None).decision == "hold"
    assert judge_folders(*sides, (), None, globs=["!new_section"]).decision == "go"


@pytest.mark.parametrize("said", ["Segmentation fault (core dumped)", "step 3 timed out"])
def test_a_log_that_tells_of_a_crash_counts_against_its_node(tmp_path, said):
    tables(tmp_path)
    for side in ("before", "after"):
        (tmp_path / side / "n01.err").write_text("cannot open the display\n")
    assert judged(tmp_path).decision == "go"
    (tmp_path / "after/n02.err").write_text(said)
    sku = judged(tmp_path)
    assert (sku.decision, len(sku.nodes), "n02.err" in in_words(sku.reason)) == ("hold", 20, True)


def test_one_folder_inside_the_other_is_refused(tmp_path):
    tables(tmp_path)
    shutil.move(tmp_path / "after", tmp_path / "before")
    with pytest.raises(InputError, match="inside the other"):
        judge_folders(tmp_path / "before", tmp_path / "before/after", (), None)


def with_matrix(project, **skus):
    skus = {name: {"device": {"type": "gpu"}, "nodes": [nodes]} for name, nodes in skus.items()}
    project.write("matrix.yaml", json.dumps({"version": 1, "stacks": {"s": {}}, "skus": skus}))

    def decisions(*flags):
        verdict = project("canary", "judge", "before", "after", "--json", *flags).verdict
        return {sku["sku"]: sku["decision"] for sku in verdict["skus"]}

    return decisions


@pytest.mark.parametrize(
    "layout", ["{}.hpc.example.csv", "{}.CSV", "rack/7/{}.csv", "{}.hpc.example/results.csv"]
)
@pytest.mark.slow
def test_files_find_their_sku_however_they_are_named(project, layout):
    tables(project.folder)
    for file in list(project.folder.glob("*/*.csv")):
        moved = file.parent / layout.format(file.stem.upper())
        moved.parent.mkdir(parents=True, exist_ok=True)
        file.rename(moved)
    assert with_matrix(project, big="n[00-19]")("--control", "n00.hpc.example") == {"big": "go"}
    assert with_matrix(project, big="n[00-39]")() == {"big": "hold"}


def test_a_sku_without_any_result_holds_unless_it_is_left_out(project):
    tables(project.folder)
    decisions = with_matrix(project, big="n[00-19]", small="m[1-2]")
    assert decisions() == {"big": "go", "small": "hold"}
    assert decisions("--sku", "big") == {"big": "go"}


def test_less_time_for_less_work_is_no_go(tmp_path):
    random = np.random.default_rng(0)
    for side, size in (("before", 2000), ("after", 1000)):
        (tmp_path / side).mkdir()
        for node in NODES:
            rows = [
                {"name": "copy", "iterations": 9, "real_time": us, "cpu_time": us}
                | {"time_unit": "us", "bytes_per_second": size / us * 1e6}
                for us in (size**0.3 * random.normal(1, 0.002, 5)).tolist()
            ]
            document = {"context": {"num_cpus": 2}, "benchmarks": rows}
            (tmp_path / side / f"{node}.json").write_text(json.dumps(document))
    sku = judged(tmp_path)
    assert (sku.decision, "1,000 bytes" in in_words(sku.reason)) == ("hold", True), sku.reason


@with_samples
def test_the_shared_case_of_long_host_names(project):
    case = SHARED / "cases/fleet/long-host-names"
    done = project("canary", "judge", case / "before", case / "after", "-m", case / "matrix.yaml")
    assert (done.code, "6 of 12 nodes are left out" in " ".join(done.out.split())) == (3, True)
