"""Who is measured with whom, and what each node gets of it. The nodes' answers are made up."""

import itertools
import json
from dataclasses import replace
from random import Random

import pytest

from perfgate.canary.rollout import plan_rollout
from perfgate.fleet import fabric
from perfgate.fleet.access import NodeAccess
from perfgate.fleet.dispatch import dispatch
from perfgate.fleet.job import Answer
from perfgate.fleet.jobs import RepeatRuns, RunStack, by_run
from perfgate.fleet.merging import with_fabric
from perfgate.gate.report import GateReport
from perfgate.gate.switchback.nodes import plan_switchback
from perfgate.judge.fabric import MOST_PASSES, Key, Search, Trial
from perfgate.judge.setbacks import setbacks
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import ImageRecord, StackRecord
from perfgate.model.levels import Level
from perfgate.model.profile import Network, Setup, least_network
from perfgate.model.reading import Reading, faults_of, lacked_partners
from perfgate.model.run import Measurement, Result, Run, Target
from perfgate.node import nccl_log
from perfgate.node.benchmarks.ai_catalog import fabric_benchmarks
from perfgate.node.benchmarks.catalog import ANY_DEVICE
from perfgate.progress import Progress
from perfgate.readers.joining import joined
from tests.support import gates
from tests.support.runs import measurement, result, times

ALL_REDUCE = fabric_benchmarks(ANY_DEVICE)[0]
KEY = Key(ALL_REDUCE.name)


def searched(nodes, level_of, size=2, **traits):
    """Returns the search, in which a group's level is `level_of` it, or None for a fault."""

    def measure(groups):
        members = [node for group in groups for node in group]
        assert len(set(members)) == len(members)
        assert {len(group) for group in groups} == {size}
        levels = {group: level_of(set(group)) for group in groups}
        return {
            node: Trial(group, group, {KEY: level or 0.0}, level is None, **traits)
            for group, level in levels.items()
            for node in group
        }

    search = Search(list(nodes), (), size, {KEY: 0.1})
    search.run(measure)
    return search


@pytest.mark.parametrize(("count", "size"), [(3, 2), (4, 2), (5, 2), (9, 2), (40, 2), (13, 4)])
def test_one_slow_node_is_named_wherever_it_stands_and_a_clean_fleet_names_none(count, size):
    nodes, random = [f"n{number}" for number in range(count)], Random(0)
    for slow in [None, *nodes]:
        search = searched(nodes, lambda g, s=slow: (s in g) * 0.5 + random.gauss(0, 0.005), size)
        assert [node for node in nodes if search.slow_in(node)] == [slow] * bool(slow)
        assert all(slow not in search.verdict_on(node).group for node in nodes if node != slow)
        assert search.passes <= (MOST_PASSES if slow or count % size else 1)


def test_the_noise_of_a_few_busy_hosts_names_no_good_node_and_hides_no_slow_one():
    random, wrong = Random(0), 0
    for slow in "abcd----" * 25:

        def level_of(group, slow=slow):
            return 3 * (slow in group) + random.gauss(0, 0.25)

        search = searched("abcd", level_of, errors={KEY: 0.2})
        wrong += set(filter(search.slow_in, "abcd")) != {slow} - {"-"}
    assert wrong == 0


def test_two_slow_nodes_of_one_pair_and_one_of_another_are_told_from_the_good():
    search = searched("abcdefghij", lambda group: 0.5 * bool(group & set("abc")))
    assert [node for node in "abcdefghij" if search.slow_in(node)] == list("abc")


@pytest.mark.parametrize("nodes", ["abc", "bac", "bca", "abcd", "bcdea"])
def test_a_fault_stays_with_the_node_that_has_it_again(nodes):
    search = searched(nodes, lambda group: None if "a" in group else 0.0, is_evidence=True)
    assert [node for node in nodes if search.verdict_on(node).has_failed] == ["a"]


def test_a_fault_that_does_not_come_again_is_not_forgotten():
    search = searched("abcd", lambda group: None if group == set("ab") else 0.0, is_evidence=True)
    assert [node for node in "abcd" if search.verdict_on(node).has_failed] == ["a", "b"]


@pytest.mark.parametrize("nodes", ["abc", "abcd", "abcde"])
@pytest.mark.parametrize("slow", ["", "a", "b", "ab"])
@pytest.mark.parametrize("crashing", range(6))
def test_one_crash_is_not_forgotten_whenever_it_comes_and_whoever_is_slow(nodes, slow, crashing):
    jobs = itertools.count()

    def level_of(group):
        return None if next(jobs) == crashing else 0.5 * bool(group & set(slow))

    search = searched(nodes, level_of, is_evidence=True)
    assert any(search.verdict_on(node).has_failed for node in nodes) == (next(jobs) > crashing)


def test_a_fault_of_every_pair_is_not_tried_again():
    assert searched("abcd", lambda group: None).passes == 1


def test_two_nodes_that_are_slow_only_together_are_not_named_but_their_link_is():
    search = searched("abcd", lambda group: 0.5 * (group == set("ab")))
    assert not any(map(search.slow_in, "abcd"))
    assert [search.slow_only_with(node) for node in "abc"] == [("b",), ("a",), ()]


@pytest.mark.parametrize("count", [4, 5, 40])
def test_other_partners_do_not_excuse_a_pair_that_stays_slow_but_a_second_try_does(count):
    nodes, pair = [f"n{number}" for number in range(count)], {"n0", "n1"}
    search = searched(nodes, lambda group: 0.5 * (group == pair))
    assert {node for node in nodes if search.verdict_on(node).levels[KEY]} == pair
    assert not any(map(search.slow_in, nodes))
    once = iter([0.5])
    search = searched(nodes, lambda group: next(once, 0.0) if group == pair else 0.0)
    assert not any(search.verdict_on(node).levels[KEY] for node in nodes)


def test_where_congestion_is_common_a_pair_that_meets_it_each_time_is_not_held_to_it():
    tries = {(str(n), str(n + 1)): iter([0.5] * (1 if n else 3)) for n in range(0, 16, 2)}

    def level_of(group):
        return next(tries.get(tuple(sorted(group, key=int)), iter([])), 0.0)

    search = searched(map(str, range(60)), level_of)
    assert [trial.levels[KEY] for trial in search.trials["0"]] == [0.5, 0, 0.5, 0.5]
    assert not search.verdict_on("0").levels[KEY]


@pytest.mark.parametrize(("count", "size"), [(7, 4), (15, 8), (31, 16)])
def test_all_nodes_that_are_left_over_are_measured_in_the_second_pass(count, size):
    search = searched(map(str, range(count)), lambda group: 0.0, size)
    assert all(search.trials[str(node)] for node in range(count)) and search.passes == 2


def selection_with(tmp_path, nodes, suites=("fabric",), **top):
    stacks = {name: {"backend": "torch", "env": {"SIDE": name}} for name in ("old", "new")}
    sku = {"device": {"type": "gpu"}, "nodes": list(nodes), "suites": list(suites)}
    skus = {"gpu": sku | {"baseline": "old", "candidate": "new"}}
    matrix = {"version": 1, "stacks": stacks, "skus": skus, "fleet": {"transport": "local"}}
    (tmp_path / "matrix.yaml").write_text(json.dumps(matrix | top))
    return selection_of(read_plan(tmp_path / "matrix.yaml"))


def test_a_canary_tries_new_with_old_and_keeps_that_from_its_controls(tmp_path, monkeypatch):
    stacks, asked = {"a": "new", "b": "new", "c": "old", "d": "old"}, []

    def card(node, slot, *results):
        return Measurement(Target("gpu", node, slot), results=results)

    def ask_together(selection, group, job, own):
        asked.append("".join(group))
        level = Level(len({own[node] for node in group}), None, 2, 2)  # A mixed pair is slow.
        levels = {ALL_REDUCE.name: {"median": (level,)}}
        return group[0], {
            node: Answer(
                (
                    Reading(
                        card(node, "0", Result(ALL_REDUCE)), levels if node == group[0] else {}
                    ),
                    Reading(card(node, "1"), {}),
                )
            )
            for node in group
        }

    monkeypatch.setattr(fabric, "ask_together", ask_together)
    access = NodeAccess(selection_with(tmp_path, stacks), Progress())
    alone = {
        node: tuple(Reading(card(node, slot), {"own": {}}) for slot in "01") for node in stacks
    }
    visits = access.read_together("gpu", alone, stacks, controls=["c", "d"])
    assert sorted(asked) == ["ab", "ac", "bd", "cd"]
    levels = {
        n: first.levels[ALL_REDUCE.name]["median"][0].value for n, (first, _) in visits.items()
    }
    assert levels == {"a": 2, "b": 2, "c": 1, "d": 1}
    assert [list(reading.levels) for reading in visits["b"]] == [["own", ALL_REDUCE.name], ["own"]]

    (lonely, _) = access.read_together("gpu", {"a": alone["a"]}, stacks)["a"]
    assert [fault.code for fault in lonely.measurement.faults] == [Code.PARTNER_FAILED]


@pytest.mark.parametrize(("controls", "faulty"), [("cde", "c"), ("cd", "cd")])
def test_a_control_whose_network_hangs_costs_no_canary(tmp_path, monkeypatch, controls, faulty):
    def ask_together(selection, group, job, stacks):
        faults = (Fault(Code.HANG, "it hung", ALL_REDUCE.name),) * ("c" in group)
        measured = Measurement(results=(Result(ALL_REDUCE),), faults=faults)
        return group[0], dict.fromkeys(group, Answer((Reading(measured, {}),)))

    monkeypatch.setattr(fabric, "ask_together", ask_together)
    stacks = dict.fromkeys("a" + controls, "old")
    access = NodeAccess(selection_with(tmp_path, stacks), Progress())
    alone = dict.fromkeys(stacks, (Reading(Measurement(), {}),))
    visits = access.read_together("gpu", alone, stacks, list(controls), may_lack=len(stacks))
    assert "".join(node for node in stacks if faults_of(visits[node])) == faulty
    assert lacked_partners(visits["a"]) == (faulty == controls)


def test_a_control_that_is_slow_on_the_network_sets_no_canarys_level(tmp_path, monkeypatch):
    def ask_together(selection, group, job, stacks):
        levels = {ALL_REDUCE.name: {"median": (Level(3 if "c" in group else 1, None, 2, 2),)}}
        reading = Reading(Measurement(results=(Result(ALL_REDUCE),)), levels)
        return group[0], dict.fromkeys(group, Answer((reading,)))

    monkeypatch.setattr(fabric, "ask_together", ask_together)
    stacks = dict.fromkeys("acde", "old")
    access = NodeAccess(selection_with(tmp_path, stacks), Progress())
    alone = dict.fromkeys(stacks, (Reading(Measurement(), {}),))
    (canary,) = access.read_together("gpu", alone, stacks, list("cde"))["a"]
    assert canary.levels[ALL_REDUCE.name]["median"][0].value == 1


def test_a_canarys_gain_in_one_benchmark_hides_no_loss_and_no_fall_in_another(tmp_path):
    gains, loses = fabric_benchmarks(ANY_DEVICE)[:2]

    def visit(*took, network=DIRECT):
        results = tuple(Result(b, setup=Setup(network=network)) for b in (gains, loses))
        levels = {
            result.benchmark.name: {"median": (Level(level, None, 2, 2),)}
            for result, level in zip(results, took, strict=True)
        }
        return [Reading(Measurement(results=results), levels)]

    job = RunStack("gpu", "new")
    across = fabric.Fabric(selection_with(tmp_path, "ab"), job, 2, Progress())
    staged = Network("IB", is_rdma=True)
    (worse,) = across.worse(visit(5, 12, network=staged), visit(10, 10))
    assert [worse] == visit(10, 12, network=staged)


def test_a_following_node_keeps_the_network_that_its_part_of_a_command_chose(tmp_path, monkeypatch):
    staged = Network("IB", is_rdma=True)

    def ask_together(selection, group, job, stacks):
        results = {"a": ("ring/took", DIRECT), "b": ("ring", staged)}
        return "a", {
            node: Answer((Measurement(results=(Result(named(name), setup=Setup(network=its)),)),))
            for node, (name, its) in results.items()
        }

    def named(name):
        return replace(ALL_REDUCE, name=name)

    monkeypatch.setattr(fabric, "ask_together", ask_together)
    across = fabric.Fabric(selection_with(tmp_path, "ab"), RunStack("gpu", "new"), 2, Progress())
    found = [side.results[0] for (side,) in across.measure("ab").values()]
    assert [(r.benchmark.name, r.setup.network) for r in found] == [
        ("ring/took", DIRECT),
        ("ring/took", staged),
    ]


def test_a_card_that_is_only_a_rank_does_not_cut_its_nodes_runs_short():
    leader, rank = Measurement(results=(Result(ALL_REDUCE),)), Measurement()
    assert by_run([(leader,) * 3, (rank,)]) == [[leader, rank]] * 3
    failed = replace(rank, faults=(Fault(Code.CRASH, "it died"),))
    assert by_run([(leader,) * 3, (failed,)]) == [[leader, failed]]


def test_what_has_too_few_nodes_is_refused_with_the_way_out(tmp_path):
    refusal = "fabric.all-reduce spans 2 nodes, and SKU 'gpu' runs on 1 here"
    with pytest.raises(InputError, match=refusal) as raised:
        dispatch(selection_with(tmp_path, "a"), [RunStack("gpu", "new")], Progress())
    assert "-k '!fabric.*'" in raised.value.remedy
    hooks = {"hooks": {"apply": "true", "rollback": "true"}}
    with pytest.raises(InputError, match=refusal):
        plan_switchback(selection_with(tmp_path, "ab", canary=hooks), None, (), None, False)
    selection = selection_with(tmp_path, "abcd", canary=hooks | {"controls": 0})
    with pytest.raises(InputError, match=refusal):
        plan_rollout(selection, None, None, tmp_path / "state")


def test_nodes_that_a_when_leaves_out_cost_their_partners_nothing(tmp_path, monkeypatch):
    def ask_together(selection, group, job, stacks):
        is_whole = set(group) <= set("ac")
        faults = () if is_whole else (Fault(Code.PARTNER_FAILED, "it has left the job"),)
        ours = Answer((Measurement(results=(Result(ALL_REDUCE),) * is_whole, faults=faults),))
        return group[0], {n: ours if n in "ac" else Answer(left_out="no card") for n in group}

    monkeypatch.setattr(fabric, "ask_together", ask_together)
    across = fabric.Fabric(selection_with(tmp_path, "abcd"), RunStack("gpu", "new"), 2, Progress())
    partners = {node: side.results[0].partners for node, (side,) in across.measure("abcd").items()}
    assert partners == {"a": ("c",), "c": ("a",)} and across.left_out.keys() == set("bd")


def test_a_collective_of_the_matrix_spans_its_nodes_at_its_size(tmp_path):
    wide = {"wide": {"collective": "all-gather", "bytes": "2**22", "nodes": 4}}
    selection = selection_with(tmp_path, "abcd", ["fabric", "ai"], benchmarks=wide)
    (benchmark,) = replace(selection, span=4).benchmarks_of("gpu")
    assert (benchmark.name, benchmark.bytes_moved, benchmark.is_of_node) == ("wide", 2**22, True)
    job = RunStack("gpu", "new").repeated(1)
    assert job.spans(selection) == {1, 2, 4}
    assert RepeatRuns(**vars(job) | {"decided": ("fabric.*",)}).spans(selection) == {1, 4}


CHANNEL = "g1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via "
DIRECT = Network("IB", is_rdma=True, is_direct=True)


@pytest.mark.parametrize(
    ("lines", "network", "lost"),
    [
        (["NET/IB/3/GDRDMA", "NET/IB/0(1)/GDRDMA/Shared", "P2P/CUMEM"], DIRECT, None),
        (["NET/IB/3/GDRDMA", "NET/IB/2"], Network("IB", True), "gpudirect"),
        (["NET/Socket/1 comm 0x9e4d8d0 nRanks 16"], Network("Socket", False), "rdma"),
        (["NET/AWS Libfabric/0/GDRDMA"], Network("AWS Libfabric", True, True), None),
        (
            ["NET/Libfabric/0\nNCCL INFO NET/OFI Selected provider is tcp, fabric is 10.0.0.0/8"],
            Network("Libfabric over tcp", False),
            "rdma",
        ),
        (["P2P/MNNVL"], Network("MNNVL", True, True), None),
        (["P2P/CUMEM"], None, "rdma"),
    ],
)
def test_the_network_is_read_from_the_log_and_a_fall_is_a_regression(
    tmp_path, lines, network, lost
):
    name = nccl_log.logging_to(tmp_path)["NCCL_DEBUG_FILE"]
    for process, line in enumerate(lines):
        (tmp_path / name.replace("%p", str(process))).write_text(f"{CHANNEL}{line}\n")
    assert nccl_log.network_in(tmp_path) == network
    before, after = (
        Measurement(results=(Result(ALL_REDUCE, setup=Setup(network=its)),))
        for its in (DIRECT, network)
    )
    found = [(finding.capability, finding.outcome) for finding in setbacks(before, after)]
    assert found == [(lost, "regression" if network else "broken")] * bool(lost)


def test_the_page_shows_partners_and_the_transport():
    def side(stack, network):
        ran = replace(result("all-reduce", times(0)), setup=Setup(network=network))
        return measurement(replace(ran, partners=("gpu02",)), stack=stack)

    gate = gates.gate((side("old", DIRECT), side("new", Network("Socket", False))))
    page = GateReport(gate, gates.GATE).render_html()
    assert "partners</td><td>gpu02</td><td>gpu02<" in page
    assert "transport</td><td>IB (GPUDirect RDMA)</td><td>Socket (no RDMA)<" in page


def test_a_later_run_over_rdma_does_not_hide_a_fall():
    sockets = Network("Socket", is_rdma=False)
    results = [Result(ALL_REDUCE, setup=Setup(network=its)) for its in (DIRECT, sockets, DIRECT)]
    runs = [Run((Measurement(results=(result,)),)) for result in results]
    assert joined(runs, "runs").measurements[0].results[0].setup.network == sockets


@pytest.mark.parametrize(
    ("fallen", "lost"), [(Network("Socket", False), "rdma"), (Network("IB", True), "gpudirect")]
)
def test_one_fall_of_the_baseline_hides_no_lasting_fall_of_the_candidate(fallen, lost):
    def side(*rounds):
        network = None
        for chosen in rounds:
            network = least_network([network, chosen])
        return Measurement(results=(Result(ALL_REDUCE, setup=Setup(network=network)),))

    baseline = side(DIRECT, fallen, DIRECT)
    assert [found.capability for found in setbacks(baseline, side(fallen, fallen))] == [lost]
    assert not list(setbacks(baseline, side(fallen, DIRECT, fallen)))


def in_image(node, digest):
    stack = StackRecord("new", image=ImageRecord("app:nightly", digest, "docker"))
    return Measurement(Target("gpu", node), stack, results=(Result(ALL_REDUCE),))


def test_runs_of_a_tag_that_has_moved_are_not_joined():
    first, moved = in_image("a", "1"), in_image("a", "2")
    with pytest.raises(InputError, match="different images"):
        joined([Run((first,)), Run((moved,))], "runs")
    (whole,) = with_fabric([first], [moved])
    assert [fault.code for fault in whole.faults] == [Code.IMAGES_DIFFER]
    assert not with_fabric([first], [first])[0].faults
