"""Jobs over several nodes, with real agents that find each other on this machine's loopback."""

import json
import sys
from pathlib import Path

import pytest

from perfgate.model.profile import Network
from tests.conftest import LENIENT, require, wait_for
from tests.pytorch.test_real_ranks import processes_with
from tests.pytorch.test_real_torch import NEW
from tests.support.forked import write_program
from tests.support.servers import SSHD, ssh_nodes

# A job that fails unless its ranks run at once, and whose time depends on its nodes and its stack.
RING = """
meeting=meet-$3-$4; echo "$PERFGATE_NODE $SIDE" >$meeting-$1
[ "$RANK $WORLD_SIZE $MASTER_ADDR $MASTER_PORT" = "$*" ] || exit 3
until [ -s $meeting-0 ] && [ -s $meeting-1 ]; do sleep 0.01; done
pair=$(cat $meeting-0 $meeting-1 | tr '\\n' ' '); echo "$pair" >>pairs
[ -z "$NCCL_DEBUG_FILE" ] || echo "[send] via NET/${NET:-IB/0/GDRDMA}" >"$NCCL_DEBUG_FILE"
eval "$TROUBLE"
[ $1 = 0 ] || case "$pair" in *slow*) echo "took 30.$4 ms" ;; *) echo "took 10.$4 ms" ;; esac
"""


def ring(project, nodes, old=None, new=None, **top):
    project.write("ring.sh", RING)
    read = {"time": {"pattern": r"took ([\d.]+) ms", "unit": "ms"}}
    command = {"command": "sh ring.sh {rank} {nodes} {leader} {port}", "nodes": 2, "read": read}
    stacks = {
        side: {"env": {"SIDE": side} | (env or {}), "pass_env": ["PERFGATE_NODE"]}
        for side, env in (("old", old), ("new", new))
    }
    matrix = {
        "version": 1,
        "stacks": stacks,
        "skus": {"hosts": {"nodes": nodes, "baseline": "old", "candidate": "new"}},
        "benchmarks": {"ring": command | {"timeout": "60s"}},
        "fleet": {"transport": "local"},
        "policy": LENIENT | {"tolerance": "30%"},
    }
    project.write("matrix.yaml", json.dumps(matrix | top))


def findings_of(verdict, code):
    return {f["node"]: f["message"] for f in verdict["findings"] if f["code"] == code}


@pytest.mark.slow
def test_a_duel_runs_both_sides_on_the_same_nodes_and_fails_a_fall_to_sockets(project):
    ring(project, ["a", "b"], new={"NET": "Socket/0"})
    done = project.gate()
    verdict = json.loads(done.out)
    assert done.code == 1, done
    assert set((project.folder / "pairs").read_text().splitlines()) == {
        "a old b old ",
        "a new b new ",
    }
    fell = "ring/time: it fell from RDMA (IB) to sockets (Socket)"
    assert findings_of(verdict, "transport-fell") == {"a": fell, "b": fell}


@pytest.mark.slow
def test_a_fall_to_sockets_in_one_later_round_is_found(project):
    once = '[ $(grep -c new pairs) != 6 ] || echo "[send] via NET/Socket/0" >$NCCL_DEBUG_FILE'
    ring(project, ["a", "b"], new={"TROUBLE": once})
    assert findings_of(project.gate().verdict, "transport-fell")


@pytest.mark.slow
def test_a_slow_node_is_named_by_run_and_by_outliers(project):
    ring(project, ["a", "slow", "c", "d"])
    done = project("run", "--rounds", "2", "-o", "runs/all.json")
    assert done.code == 0, done
    assert "slow is slow on the network" in done.out
    found = json.loads(project("outliers", "runs", "--json").out)
    assert [outlier["node"] for outlier in found["outliers"]] == ["slow"]
    assert not found["not_compared"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "code", "finding", "said"),
    [
        ("kill -SEGV $$", 1, "crash", "rank 1 on b: it died"),
        ("kill -KILL $(cat agent-b)", 4, "node-silent", "no answer"),
    ],
)
def test_a_dead_rank_or_agent_ends_the_job_on_all_nodes(project, trouble, code, finding, said):
    trouble = f"[ $1 = 0 ] || {trouble}; sleep 600"
    project.start_afresh()
    start = [
        "sh",
        "-c",
        'echo $$ >agent-$PERFGATE_NODE; exec "$0" -m perfgate "$@"',
        sys.executable,
    ]
    ring(
        project,
        ["a", "b"],
        new={"TROUBLE": trouble},
        fleet={"transport": "local", "command": start},
    )
    done = project.gate()
    assert done.code == code, done
    assert said in findings_of(done.verdict, finding)["b"]
    wait_for(lambda: not processes_with(f"TROUBLE={trouble}"))


@pytest.mark.driver
def test_an_all_reduce_over_ssh_gives_each_node_its_result(project, tmp_path_factory):
    require(Path(SSHD).exists(), "sshd (openssh-server)")
    program = write_program(tmp_path_factory.mktemp("bin"))
    env = {k: v for k, v in project.env.items() if k.startswith("PERFGATE_") or k == "HOME"}
    with ssh_nodes(tmp_path_factory.mktemp("ssh"), ["a", "b"], env) as config:
        fleet = {"transport": "ssh", "options": ["-F", str(config)], "command": [str(program)]}
        sku = {"device": {"type": "cpu"}, "nodes": ["a", "b"], "suites": ["fabric"]}
        matrix = {"version": 1, "stacks": {"new": NEW}, "skus": {"cpu": sku}, "fleet": fleet}
        project.write("matrix.yaml", json.dumps(matrix))
        run = [
            "run",
            "--stack",
            "new",
            "-k",
            "fabric.all-reduce",
            "--rounds",
            "2",
            "-o",
            "run.json",
        ]
        done = project(*run)
    assert done.code == 0, done
    for measured, partner in zip(
        json.loads((project.folder / "run.json").read_text())["measurements"], "ba", strict=True
    ):
        (result,) = measured["results"]
        assert result["series"]["latency"]
        assert result["partners"] == [partner]
        assert result["benchmark"]["params"]["ranks"] == 2
        assert Network(**result["setup"]["network"]) == Network("TCP", is_rdma=False)
        assert any("libtorch" in lib["path"] for lib in measured["fingerprint"]["libraries"])


@pytest.mark.slow
def test_a_stored_baseline_judges_each_node_beside_its_own_benchmarks(project):
    ring(project, ["a", "b"], new={"TROUBLE": "pair=slow"})
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    matrix["benchmarks"]["alone"] = {
        "command": ["sh", "-c", "echo took 10.0$$ ms"],
        "read": matrix["benchmarks"]["ring"]["read"],
    }
    project.write("matrix.yaml", json.dumps(matrix))
    done = project("baseline", "accept", "--stack", "old", "--runs", "3", "--rounds", "2")
    assert done.code == 0, done
    done = project.gate(args=["--baseline", "stored"])
    outcomes = {(m["node"], m["benchmark"]): m["outcome"] for m in done.verdict["metrics"]}
    assert not done.faults
    assert outcomes == {
        (node, name): outcome
        for node in "ab"
        for name, outcome in (("ring/time", "regression"), ("alone/time", "pass"))
    }


def canary_on(project, nodes, is_alone=False, **hooks):
    """Writes a rollout of the ring, in which a node's stack is what its file `on-NODE` says."""
    ring(project, nodes)
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    if not is_alone:
        read = matrix["benchmarks"]["ring"]["read"]
        matrix["benchmarks"]["own"] = {"command": "sh -c 'echo took 10.0$$ ms'", "read": read}
    matrix["policy"] |= {"drift": "1%"}
    hooks = {"apply": "true", "rollback": "true"} | hooks
    matrix["canary"] = {"runs": 2, "rounds": 2, "controls": 1, "soak": "0s", "hooks": hooks}
    project.write("matrix.yaml", json.dumps(matrix))


def statuses(project):
    (sku,) = json.loads(project("canary", "status", "--json").out)["skus"]
    return {node["node"]: (node["status"], node["recovery"]) for node in sku["nodes"]}


@pytest.mark.slow
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_node_that_is_rolled_back_without_a_partner_returns_to_service(project, is_alone):
    canary_on(project, ["a", "b"], is_alone, drain="touch drained")
    done = project("canary", "--apply")
    assert done.code == 0, done
    done = project("canary", "rollback", "--apply")
    assert not (project.folder / "drained").exists(), done
    assert statuses(project) == {"a": ("rolled-back", "pass"), "b": ("rolled-back", "inconclusive")}


@pytest.mark.slow
def test_a_node_whose_control_is_not_to_be_had_waits_for_another(project):
    refuse_once = ["sh", "-c", "[ {node} != c ] || ! mkdir refused"]
    canary_on(project, ["a", "b", "c"], reserve=refuse_once, release="true")
    done = project("canary", "--apply")
    assert (done.code, "too few sound nodes" in done.err) == (0, True), done
    assert statuses(project) == dict.fromkeys("abc", ("passed", None))


@pytest.mark.slow
def test_the_ring_is_judged_though_it_fails_on_the_first_canary_before_its_change(project):
    canary_on(project, ["a", "b", "c", "d"])
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    for stack in matrix["stacks"].values():
        stack["env"]["TROUBLE"] = 'case "$pair" in a*) exit 1 ;; *new*) pair=slow ;; esac'
    project.write("matrix.yaml", json.dumps(matrix))
    done = project("canary", "--apply")
    assert (done.code, "ring/time" in done.out) == (1, True), done


@pytest.mark.slow
def test_a_node_whose_control_fails_after_its_change_goes_back_and_holds_no_other(project):
    break_once = ["sh", "-c", "[ {node} != a ] || touch broken-d"]
    canary_on(project, ["a", "b", "c", "d"], apply=break_once)
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    own = "sh -c '[ ! -e broken-$PERFGATE_NODE ] && echo took 10.0$$ ms'"
    matrix["benchmarks"]["own"]["command"] = own
    matrix["canary"]["may_skip"] = "50%"
    project.write("matrix.yaml", json.dumps(matrix))
    done = project("canary", "--apply")
    assert done.code == 0, done
    assert statuses(project)["a"] == ("stale", "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize(("slow", "step"), [("old new", "doctor"), ("new", "bisect")])
def test_a_limit_that_both_sides_miss_points_at_the_node_and_not_the_stack(project, slow, step):
    stacks = {side: {"TROUBLE": "pair=slow"} for side in slow.split()}
    limits = {"benchmarks": {"ring/time": {"limits": ["median under 20ms"]}}}
    ring(project, ["a", "b"], **stacks, policy=LENIENT | limits)
    done = project("gate")
    offered = {name for name in ("doctor", "bisect") if f"perfgate {name}" in done.out + done.err}
    assert (done.code, offered) == (1, {step}), done
    assert ("the baseline misses this limit too" in done.out) == (step == "doctor")


@pytest.mark.slow
def test_a_soak_whose_recheck_has_no_partner_gives_no_go(project):
    """The first canary's control is busy after the soak, in which the new stack has got slow."""
    reserve = "echo >>turns-{node}; [ {node} != d ] || [ $(wc -l <turns-d) != 2 ]"
    hooks = {"apply": "rm -f served-{node}", "release": "touch served-{node}", "drain": "touch out"}
    canary_on(project, list("abcd"), reserve=["sh", "-c", reserve], **hooks)
    matrix = json.loads((project.folder / "matrix.yaml").read_text())
    trouble = 'for n in a b c; do [ -e served-$n ] && case "$pair" in *"$n new"*) pair=slow; esac'
    for stack in matrix["stacks"].values():
        stack["env"]["TROUBLE"] = f"{trouble}; done"
    matrix["canary"] |= {"soak": "1s", "waves": [1, "100%"]}
    project.write("matrix.yaml", json.dumps(matrix))
    done = project("canary", "--apply")
    assert done.code in (1, 3), done
    assert [statuses(project)[node][0] for node in "ab"] == ["stale", "harmed"]
    assert not (project.folder / "out").exists()
