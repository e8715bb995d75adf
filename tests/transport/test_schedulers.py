"""Kubernetes against a real API server, and Slurm against its real manual."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from perfgate.model.fleet import Fleet
from perfgate.model.plan import DeviceSelector, Sku
from perfgate.transport.kubernetes import Kubernetes
from tests.conftest import ROOT, installed, on_x86, require
from tests.support import forked
from tests.support.servers import api_server

pytestmark = pytest.mark.driver
QUICK = ["-k", "alloc.create-64k", "--rounds", "2", "-o", "run.json"]
AGENT = forked.stand_in("command")
MANUAL = Path(os.environ.get("SLURM_MANUAL", "/usr/share/man/man1"))


def stand_in(project, name, script):
    """It logs its arguments, one call a line."""
    path = project.folder / name
    path.write_text(f'#!/bin/sh\necho "$@" >>{path}.log\n{script}\n')
    path.chmod(0o755)
    project.env["PATH"] = f"{project.folder}:{project.env['PATH']}"
    return lambda: Path(f"{path}.log").read_text().splitlines()


def nodes_in(project):
    measurements = json.loads((project.folder / "run.json").read_text())["measurements"]
    return {one["target"]["node"]: [f["message"] for f in one["faults"]] for one in measurements}


def test_slurm_lists_nodes_runs_on_each_and_uses_only_documented_options(project):
    sinfo = stand_in(project, "sinfo", "printf 'g1|h100,ib\\ng2|a100\\ng3|h100\\ng3|h100\\n'")
    # Whatever is asked for, the job lands on g1.
    srun = stand_in(
        project, "srun", 'while [ "${1#--}" != "$1" ]; do shift; done; SLURMD_NODENAME=g1 exec "$@"'
    )
    shown = "NodeName=g1 CPUEfctv=104 CPUTot=112 Gres=gpu:h100:6(S:0,1),mps:100,gpu:2 State=IDLE"
    stand_in(project, "scontrol", f"echo '{shown}'")
    sku = {"partition": "gpu", "feature": "h100"}
    project.matrix(sku=sku, fleet={"transport": "slurm", "command": AGENT})
    assert project("run", *QUICK).code == 4
    assert nodes_in(project) == {"g1": [], "g3": ["g1 answered in its place"]}
    assert "--nodes=1 --ntasks=1 --exclusive --mem=0 --immediate=120 --time=61" in srun()[0]
    assert "--cpus-per-task=104 --gres=gpu:8 " in srun()[0]

    require((MANUAL / "srun.1.gz").exists(), "Slurm's manual (slurm-client)")
    for program, calls in (("srun", srun()), ("sinfo", sinfo())):
        page = gzip.decompress((MANUAL / f"{program}.1.gz").read_bytes()).decode()
        page = re.sub(r"\\f[BIRP]", "", page).replace("\\-", "-")
        entries = dict(re.findall(r"(?m)^\.TP\n(?:-\w, )?(--[\w-]+)(.*)$", page))
        options = re.findall(r"(?<!\S)(--[\w-]+)(=?)", calls[0])
        assert len(options) >= 4
        for option, has_value in options:
            takes = entries[option].strip()
            assert takes.startswith(("=", "[=") if has_value else "[") or not (takes or has_value)
        for field in re.findall(r"%\w", calls[0]):
            assert re.search(rf"(?m)^\.TP\n{field}\s*$", page)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        installed("kubernetes-server", "kubernetes-client", "etcd") as tools,
        api_server(tmp_path_factory.mktemp("cluster"), tools.prefix / "bin") as options,
    ):
        yield [str(tools.prefix / "bin/kubectl"), *options]


@on_x86
def test_a_real_api_server_takes_the_manifests_under_the_shipped_role(project, cluster):
    def kubectl(*args, stdin=None):
        return subprocess.check_output([*cluster, "-n", "perfgate", *args], input=stdin, text=True)

    kubectl("create", "namespace", "perfgate")
    kubectl("apply", "--validate=strict", "-f", ROOT / "deploy/cronjob.yaml")
    kubectl(
        "apply", "--validate=strict", "--dry-run=server", "-f", ROOT / "deploy/validation-job.yaml"
    )
    transport = Kubernetes(Fleet("kubernetes", image="perfgate"), project.folder)
    indexed = transport.indexed_job("pair", ["k1", "k3"], Sku("gpu", DeviceSelector()))
    kubectl("create", "--validate=strict", "--dry-run=server", "-f", "-", stdin=json.dumps(indexed))
    for name, card in (("k1", "h100"), ("k2", "a100"), ("k3", "h100")):
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"card": card}},
        }
        kubectl("create", "-f", "-", stdin=json.dumps(node))

    # The server is real. With no kubelet, k1's pod is played here, and k3's never starts.
    # The first stream of its log is cut, as Kubernetes does with one that stays idle.
    play = f"""
    job=$(echo "$@" | grep -o 'perfgate-[0-9a-f]\\{{12\\}}' | head -1)
    admin() {{ {" ".join(cluster)} -n perfgate "$@"; }}
    case "$*" in
    *"get pods"*) [ "$(admin get job $job -o jsonpath={{..nodeName}})" = k1 ] &&
        echo $job Running && exit ;;
    *logs*) echo a line of the image
        [ -e job.json ] || {{ admin get job $job -o json >job.json; exit; }}
        admin get secret $job -o jsonpath={{.data.request}} | base64 -d |
        {" ".join(AGENT)} agent; exit ;;
    *create*) set -- "$@" --validate=strict ;;
    esac
    exec {cluster[0]} "$@"
    """
    stand_in(project, "kubectl", play)
    options = [*cluster[1:], "-n", "perfgate", "--as=system:serviceaccount:perfgate:perfgate"]
    fleet = {"transport": "kubernetes", "image": "perfgate", "options": options, "wait": "5s"}
    own = {"name": "perfgate", "env": [{"name": "A", "value": "b"}]}
    own |= {"volumeMounts": [{"name": "shm", "mountPath": path} for path in ("/dev/shm", "/big")]}
    fleet["pod"] = {
        "runtimeClassName": "nvidia",
        "imagePullSecrets": [{"name": "registry"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "containers": [own | {"resources": {"requests": {"cpu": 16}}}],
        "tolerations": [],
        "nodeName": "k2",
    }
    project.matrix(sku={"label": "card=h100", "resources": {"nvidia.com/gpu": 8}}, fleet=fleet)
    assert project("run", *QUICK).code == 4
    assert nodes_in(project) == {
        "k1": [],
        "k3": ["no answer; its pod did not start within 5 s (no pod)"],
    }
    pod = json.loads((project.folder / "job.json").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (pod["runtimeClassName"], pod["nodeName"], "tolerations" in pod) == (
        "nvidia",
        "k1",
        False,
    )
    assert [mount["name"] for mount in container["volumeMounts"]] == ["request", "shm", "shm"]
    requests = {"cpu": "16", "memory": "16Gi", "nvidia.com/gpu": "8"}
    assert (container["resources"]["requests"], container["env"]) == (requests, own["env"])
    assert kubectl("get", "jobs,secrets", "-o", "name") == ""
