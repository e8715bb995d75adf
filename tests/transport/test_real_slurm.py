"""Gate and canary against a real slurmctld and slurmd, whose node has stand-in GPUs.

It needs root and Debian's package lists, and runs only if PERFGATE_TEST_SLURM is set. The daemons
live in network and host name namespaces of their own.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import perfgate
from tests.conftest import LENIENT, wait_for
from tests.support.nodes import H100, R580

pytestmark = pytest.mark.skipif(not os.environ.get("PERFGATE_TEST_SLURM"), reason="on request")
PACKAGES = "slurmctld slurmd slurm-client slurm-wlm-basic-plugins libhwloc15 liblua5.1-0 libnuma1"
CORES = os.cpu_count()
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MpiDefault=none
GresTypes=gpu
SlurmdParameters=config_overrides
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cores} RealMemory=2000 Gres=gpu:h100:2
PartitionName=gpu Nodes=localhost Default=YES State=UP
"""
NETWORK = "ip link set lo up && ip addr add 10.9.8.7/32 dev lo && hostname localhost"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The variables and the launcher under which Slurm's commands reach the cluster."""
    folder = tmp_path_factory.mktemp("slurm")
    subprocess.run(["apt-get", "download", "-qq", *PACKAGES.split()], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, folder], check=True)
    for daemon in list(folder.glob("usr/sbin/*-wlm")):  # Each tells by its own name what it is.
        os.link(daemon, str(daemon).removesuffix("-wlm"))
    plugins = next(folder.glob("usr/lib/*/slurm-wlm"))
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(folder=folder, plugins=plugins, cores=CORES)
    )
    (folder / "gres.conf").write_text(
        f"Name=gpu Type=h100 File={folder}/nvidia[0-1] Flags=nvidia_gpu_env\n"
    )
    # Slurm sets CUDA_VISIBLE_DEVICES only for files that are devices.
    for name, device in (("nvidia0", "/dev/null"), ("nvidia1", "/dev/zero")):
        (folder / name).symlink_to(device)
    env = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{folder}/usr/bin:{folder}/usr/sbin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
    }
    with ExitStack() as daemons:

        def start(*argv):
            log = daemons.enter_context((folder / "daemons.log").open("a"))
            process = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log)
            daemons.callback(process.wait)
            daemons.callback(process.terminate)
            return process

        script = f"{NETWORK} && touch {folder}/ready && exec slurmctld -D"
        controller = start("unshare", "-n", "-u", "sh", "-c", script)
        wait_for((folder / "ready").exists)
        inside = ["nsenter", f"--target={controller.pid}", "--net", "--uts"]
        node = start(*inside, "slurmd", "-D", "-d", str(folder / "usr/sbin/slurmstepd-wlm"))

        def is_idle():
            assert (controller.poll(), node.poll()) == (None, None), (
                folder / "daemons.log"
            ).read_text()
            argv = [*inside, "sinfo", "--noheader", "--format=%T"]
            return (
                subprocess.run(argv, env=os.environ | env, capture_output=True).stdout == b"idle\n"
            )

        wait_for(is_idle)
        yield SimpleNamespace(launcher=inside, env=env)


@pytest.fixture
def gpu_node(project, on_node, cluster):
    """The stand-in has four GPUs, of which Slurm knows two."""
    node = on_node(H100, R580, cards=4)
    project.node = cluster
    project.env |= cluster.env
    module = node.root / "sys/module/nvidia/version"
    switch = ["sh", "-c", f"echo {{stack}} > {module}"]
    module.write_text("old")
    matrix = {
        "version": 1,
        "stacks": {
            "any": {"backend": "cuda"},
            **{
                s: {"backend": "cuda", "expect": {"modules": {"nvidia": s}}} for s in ("old", "new")
            },
        },
        "skus": {"h100": {"device": {"type": "gpu"}, "partition": "gpu"}},
        "policy": LENIENT | {"drift": "1%", "benchmarks": {"*": {"metrics": ["median"]}}},
        "fleet": {
            "transport": "slurm",
            "command": [*node.launcher, sys.executable, "-m", "perfgate"],
        },
        "canary": {"runs": 3, "rounds": 3, "controls": 0, "soak": "0s"}
        | {"hooks": {"apply": switch, "rollback": switch}},
    }
    matrix["skus"]["h100"] |= {"baseline": "old", "candidate": "new"}
    project.write("matrix.yaml", json.dumps(matrix))
    return node


def test_a_gates_agent_gets_the_nodes_cores_and_gpus(project, gpu_node):
    done = project.gate("launch.empty", args=("--baseline", "any", "--candidate", "any"))
    assert (done.code, done.faults) == (0, []), done.err
    cards = perfgate.load(project.folder / "reports/latest/candidate.json.gz").measurements
    assert [(card.target.node, card.granted) for card in cards] == [("localhost", 2)] * 2
    assert gpu_node.starts()[0] == f"2 devices from card 0 on {CORES} cores"


def test_a_canary_changes_the_node_and_says_go(project, gpu_node):
    done = project("canary", "--apply", "-k", "launch.empty")
    assert (done.code, "GO" in done.out) == (0, True), done.out + done.err
    assert (gpu_node.root / "sys/module/nvidia/version").read_text() == "new\n"
