"""Gate and canary over a real sshd and a real Slurm, on hosts that have stand-in GPUs."""

import json
import os
import re
import shlex
import sys

import pytest

import perfgate
from tests.conftest import LENIENT, ROOT, wait_for
from tests.fabric.test_jobs import findings_of
from tests.pytorch.test_real_torch import NEW
from tests.support.debian import on_request
from tests.support.nodes import H100, R580

pytestmark = on_request
both_transports = pytest.mark.parametrize("transport", ["ssh", "slurm"])
NAMES = ["n1", "n2"]
ANY = ("--baseline", "any", "--candidate", "any")
MODULE = "sys/module/nvidia/version"
# One rank sends the other a megabyte. While the file `hold` is there, both wait instead.
SEND = """
import os, socket, sys, time
_, rank, leader, port, folder = sys.argv
while os.path.exists(f"{folder}/hold"):
    open(f"{folder}/held", "w").close()
    time.sleep(1)
if rank == "0":
    link, _ = socket.create_server(("", int(port))).accept()
    start = time.monotonic()
    link.sendall(b"!")
    assert len(link.makefile("rb").read()) == 10**6
    print(took := time.monotonic() - start, file=open(f"{folder}/times", "a"))
    print(f"took {took:.6f} s")
else:
    while (link := socket.socket()).connect_ex((leader, int(port))):
        time.sleep(0.1)
    link.recv(1)
    link.sendall(bytes(10**6))
"""


@pytest.fixture
def gpu_nodes(project, on_node, cluster):
    """Gives each host stand-in GPUs, which `/run/on-gpus COMMAND` sees. Slurm knows two at most."""

    def start(transport, cards):
        nodes = {name: on_node(H100, R580, cards=cards) for name in NAMES}
        hosts = cluster(transport, NAMES, gpus=min(cards, 2))
        for name, node in nodes.items():
            enter = ["unshare", "--mount", "sh", "-c", f'{node.mounts}exec "$@"', "sh"]
            script = f'#!/bin/sh\nexec {shlex.join(enter)} "$@"\n'
            hosts[name].run("install", "/dev/stdin", "/run/on-gpus", input=script)
            (project.folder / name).symlink_to(node.root)
        return hosts, nodes

    return start


def write_matrix(project, transport, hooks=None, **fleet):
    switch = ["sh", "-c", f"echo {{stack}} > {{node}}/{MODULE}"]
    pins = {name: {"expect": {"modules": {"nvidia": name}}} for name in ("old", "new")}
    sku = {"partition": "gpu"} if transport == "slurm" else {"nodes": NAMES}
    matrix = {
        "version": 1,
        "stacks": {name: {"backend": "cuda"} | pin for name, pin in (pins | {"any": {}}).items()},
        "skus": {"h100": sku | {"device": {"type": "gpu"}, "baseline": "old", "candidate": "new"}},
        "policy": LENIENT | {"drift": "1%", "benchmarks": {"*": {"metrics": ["median"]}}},
        "fleet": {"transport": transport, "command": ["/run/on-gpus", "perfgate"]} | fleet,
        "canary": {"runs": 3, "rounds": 3, "controls": 0, "soak": "0s"}
        | {"hooks": {"apply": switch, "rollback": switch} | (hooks or {})},
    }
    project.write("matrix.yaml", json.dumps(matrix))


@pytest.mark.parametrize(("transport", "cards"), [("ssh", 3), ("slurm", 2)])
def test_a_gate_gets_each_nodes_cores_and_gpus(project, gpu_nodes, transport, cards):
    _, nodes = gpu_nodes(transport, 3)
    write_matrix(project, transport)
    done = project.gate("launch.empty", args=ANY)
    assert (done.code, done.faults) == (0, []), done.err
    run = perfgate.load(project.folder / "reports/latest/candidate.json.gz")
    assert [card.target.node for card in run.measurements] == ["n1"] * cards + ["n2"] * cards
    if transport == "slurm":
        assert {card.granted for card in run.measurements} == {2}
    for node in nodes.values():
        assert node.starts()[0] == f"{cards} devices from card 0 on {os.cpu_count()} cores"


@both_transports
def test_a_gate_names_the_node_whose_link_is_cut(project, gpu_nodes, transport):
    hosts, _ = gpu_nodes(transport, 1)
    write_matrix(project, transport, wait="20s")
    with hosts["n2"].cut(), hosts["n1"].slowed("1mbit"):
        done = project.gate("launch.empty", args=ANY)
    assert done.code == 4, done.err
    assert {(fault["code"], fault["node"]) for fault in done.faults} == {("node-silent", "n2")}
    assert done.outcomes("launch.empty") == {"median": "pass"}


@both_transports
def test_a_canary_changes_both_nodes_and_says_go(project, gpu_nodes, transport):
    hosts, nodes = gpu_nodes(transport, 1)
    for node in nodes.values():
        node.write(MODULE, "old")
    if transport == "slurm":
        steps = ("reserve", "release", "drain")
        hooks = {step: [str(ROOT / "deploy/hooks/slurm.sh"), step] for step in steps}
        write_matrix(project, transport, hooks, options=["--reservation=perfgate"])
    else:
        write_matrix(project, transport)
    done = project("canary", "--apply", "-k", "launch.empty")
    assert done.code == 0, done.out + done.err
    assert [(node.root / MODULE).read_text() for node in nodes.values()] == ["new\n"] * 2
    assert [host.processes("agent") for host in hosts.nodes] == [[], []]
    if transport == "slurm":
        assert "No reservations" in hosts.head.run("scontrol", "show", "reservation")
        hosts.wait_until_idle()


def test_a_gate_says_why_its_agent_did_not_start_under_slurm(project, cluster):
    cluster("slurm", NAMES[:1])
    write_matrix(project, "slurm")
    (fault,) = project.gate("launch.empty", args=ANY).faults
    assert "/run/on-gpus: No such file or directory" in fault["message"]


@both_transports
def test_a_job_over_two_nodes_feels_a_slow_link_and_ends_on_a_cut_one(project, cluster, transport):
    hosts = cluster(transport, NAMES)
    project.write("send.py", SEND)
    command = f"{sys.executable} -I -S send.py {{rank}} {{leader}} {{port}} {project.folder}"
    read = {"time": {"pattern": r"took ([\d.]+) s", "unit": "s"}}
    matrix = {
        "version": 1,
        "stacks": {"site": {}},
        "skus": {"pair": {"nodes": NAMES, "baseline": "site", "candidate": "site"}},
        "benchmarks": {"send": {"command": command, "nodes": 2, "read": read}},
        "fleet": {"transport": transport, "wait": "30s"},
    }
    project.write("matrix.yaml", json.dumps(matrix))
    # TCP doubles its window in each round trip, so a megabyte takes more than five of those.
    for link in (hosts["n2"].slowed("8mbit"), hosts["n2"].delayed(0.1)):
        project.write("times", "")
        with link:
            done = project("run", "--rounds", "2", "-o", "run.json")
        assert done.code == 0, done.out + done.err
        run = perfgate.load(project.folder / "run.json")
        assert sorted(measured.target.node for measured in run.measurements) == NAMES
        assert min(float(time) for time in (project.folder / "times").read_text().split()) > 0.9

    project.write("hold", "")
    with project.start("gate", "--json") as gate:
        wait_for((project.folder / "held").exists)
        with hosts["n2"].cut():
            out, err = gate.communicate(timeout=300)
            for host in hosts.nodes:
                wait_for(lambda host=host: not host.processes("send.py") + host.processes("agent"))
    assert gate.returncode == 4, out + err
    assert "n2 has given no sign of life" in findings_of(json.loads(out), "partner-failed")["n1"]


def test_real_ranks_run_an_all_reduce_in_one_step_of_slurm(project, cluster):
    hosts = cluster("slurm", NAMES)
    sku = {"device": {"type": "cpu"}, "partition": "gpu", "suites": ["fabric"]}
    matrix = {"version": 1, "stacks": {"new": NEW}, "skus": {"cpu": sku | {"candidate": "new"}}}
    project.write("matrix.yaml", json.dumps(matrix | {"fleet": {"transport": "slurm"}}))
    done = project("run", "-k", "fabric.all-reduce", "--rounds", "2", "-o", "run.json")
    assert done.code == 0, done.out + done.err
    run = perfgate.load(project.folder / "run.json")
    partners = {node.target.node: node.results[0].partners for node in run.measurements}
    assert partners == {"n1": ("n2",), "n2": ("n1",)}
    hosts.wait_until_idle()


def test_slurm_drains_the_node_that_fails_the_shipped_probe(project, gpu_nodes, tmp_path):
    """n2's card goes bad before a job, and n1's while it is idle."""
    probe = ROOT / "deploy/slurm-probe.sh"
    settings = re.findall(r"(?m)^#   (\w+=[\w/.-]+)\s", probe.read_text().partition("Each node")[0])
    settings = [line.replace("/etc/slurm/slurm-probe.sh", "/run/probe") for line in settings]
    hosts, nodes = gpu_nodes(None, 2)
    # Slurm's programs are unpacked in a folder, so the script needs the way there.
    project.write(
        "bin/perfgate", f'#!/bin/sh\nexec /run/on-gpus {sys.executable} -m perfgate "$@"\n'
    )
    (tmp_path / "bin/perfgate").chmod(0o755)
    script = f"#!/bin/sh\nPERFGATE_PROBE_SETTINGS={tmp_path}/settings exec {probe}\n"
    for host in hosts.nodes:
        host.run("install", "/dev/stdin", "/run/probe", input=script)
    hosts.install_slurm()
    lines = [f"export {key}={shlex.quote(value)}\n" for key, value in hosts.env.items()]
    lines += [f"PATH={tmp_path}/bin:$PATH\n", 'PROBE_FLAGS="--cards 2"\n']
    project.write("settings", "".join(lines))
    hosts.start_slurm(*settings, gpus=2)

    def reason(node):
        return hosts.head.run("sinfo", "--noheader", f"--nodes={node}", "--format=%T %E")

    nodes["n2"].set(UNCORRECTED_1=1)
    batch = ["sbatch", "--parsable", "--gres=gpu:2", f"--output={tmp_path}/%N.out"]
    job = hosts.head.run(*batch, "--nodelist=n2", "--wrap=echo ran").strip()
    hosts.head.run(*batch, "--nodelist=n1", "--wait", "--wrap=echo ran")
    hosts.head.wait_for("sinfo --noheader --nodes=n2 --format=%T | grep drained")
    assert re.match("drained perfgate probe: .*uncorrected", reason("n2"))
    assert [file.name for file in tmp_path.glob("*.out") if "ran" in file.read_text()] == ["n1.out"]
    waiting = hosts.head.run("scontrol", "show", "job", job)
    assert "JobState=PENDING" in waiting and "Priority=0 " not in waiting, waiting

    assert reason("n1") == "idle none\n"
    nodes["n1"].set(FAULT_KERNEL="salted", FAULT_CARD=1, WRONG=1)
    hosts.head.run("sh", "-c", 'sed -i s/Interval=300/Interval=10/ "$SLURM_CONF"')
    hosts.head.run("scontrol", "reconfigure")
    hosts.head.wait_for("sinfo --noheader --nodes=n1 --format=%T | grep drained")
    assert re.match("drained perfgate probe: .*wrong", reason("n1"))
