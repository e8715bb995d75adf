"""The hooks in deploy/hooks against the real clients, and the alert rule against promtool."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfgate.fleet.hooks import run_hook
from perfgate.model.fleet import Canary
from perfgate.model.plan import Plan
from tests.conftest import ROOT, installed, on_x86, wait_for
from tests.support.debian import on_request, unpacked
from tests.support.hosts import network
from tests.support.servers import api_server

pytestmark = pytest.mark.driver
HOOKS = ROOT / "deploy/hooks"
HOSTILE = 'b0 +25% "; $(touch pwned) {{ 1 / 0 }}\nsecond line'


@pytest.fixture
def hook(tmp_path, monkeypatch):
    """Runs a command as the canary runs a hook, and returns how it failed."""
    monkeypatch.setenv("POLL_SECONDS", "0.1")
    monkeypatch.setenv("PERFGATE_LOCKS", str(tmp_path / "locks"))

    def run(argv, node, stack="old", message=""):
        canary = Canary(hooks={"apply": tuple(map(str, argv))}, hook_timeout=120)
        plan = Plan(tmp_path / "matrix.yaml", {}, {}, canary=canary)
        return run_hook(plan, "apply", "h100", node, stack, message)

    return run


def test_ansible_changes_the_one_node_or_says_why_not(hook, tmp_path, monkeypatch):
    stacks = {"580.10": {"install": ["echo 580.10 >>{{ folder }}/{{ inventory_hostname }}"]}}
    stacks["bad"] = {"install": ["echo no such package >&2; false", "touch {{ folder }}/went-on"]}
    with installed("ansible-core") as tools:
        monkeypatch.setenv("PATH", f"{tools.prefix}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("ANSIBLE_REMOTE_TEMP", str(tmp_path / "remote"))
        shared = {"ansible_connection": "local", "perfgate_stacks": stacks, "folder": str(tmp_path)}
        shared["ansible_python_interpreter"] = str(tools.prefix / "bin/python")
        inventory = {"gpus": {"hosts": {"g1": {}, "g10": {}}, "vars": shared}}
        (tmp_path / "hosts.json").write_text(json.dumps(inventory))
        argv = [HOOKS / "ansible.sh", HOOKS / "driver.yaml", "-i", "hosts.json"]
        assert hook(argv, "g1", "580.10") is None
        assert "fatal: [g1]" in hook(argv, "g1", "bad")
        assert "not run on gpus alone, but on: g1 g10" in hook(argv, "gpus", "580.10")
    assert (tmp_path / "g1").read_text() == "580.10\n"
    assert not (tmp_path / "g10").exists() and not (tmp_path / "went-on").exists()


def resource(kind, name, spec, version="v1", **metadata):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def driver_definition():
    """As much of the operator's NVIDIADriver as the hook reads."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"plural": "nvidiadrivers", "kind": "NVIDIADriver"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    version = "apiextensions.k8s.io/v1"
    return resource("CustomResourceDefinition", "nvidiadrivers.nvidia.com", spec, version)


@on_x86
def test_kubectl_drains_a_node_relabels_it_and_hands_it_back(hook, tmp_path, monkeypatch):
    """With no kubelet and no operator, the test plays their parts."""
    with (
        installed("kubernetes-server", "kubernetes-client", "etcd") as tools,
        api_server(tmp_path, tools.prefix / "bin") as options,
        ThreadPoolExecutor() as pool,
    ):
        monkeypatch.setenv("PATH", f"{tools.prefix}/bin:{os.environ['PATH']}")

        def kubectl(*args, given=()):
            items = json.dumps({"apiVersion": "v1", "kind": "List", "items": given})
            return subprocess.check_output(["kubectl", *options, *args], input=items, text=True)

        def run(action, node="k1", *more):
            return hook([HOOKS / "kubernetes.sh", action, *options], node, *more)

        def node(name="k1"):
            found = json.loads(kubectl("get", "node", name, "-ojson"))
            metadata = found["metadata"]
            return found["spec"], metadata.get("labels"), metadata.get("annotations")

        def pod(name, owner, namespace, **spec):
            owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "d", "uid": "1"}]
            owners[0]["controller"] = True
            labels = {"app.kubernetes.io/component": "nvidia-driver"}
            spec |= {"nodeName": "k1", "containers": [{"name": "c", "image": "i"}]}
            metadata = {"namespace": namespace, "labels": labels, "ownerReferences": owners}
            return resource("Pod", name, spec, **metadata)

        selects_new = {"nodeSelector": {"perfgate/stack": "new"}}
        template = {
            "metadata": {"labels": {"a": "b"}},
            "spec": {"containers": [{"name": "c", "image": "i"}]},
        }
        daemons = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
        given = [
            driver_definition(),
            resource("Namespace", "gpu-operator", {}),
            resource("ServiceAccount", "default", None, namespace="gpu-operator"),
            resource("DaemonSet", "d", daemons, "apps/v1", namespace="gpu-operator"),
            resource("Node", "k1", {}, labels={"perfgate/stack": "old"}),
            resource("Node", "k2", {"unschedulable": True}),
            pod("job", "ReplicaSet", "gpu-operator", terminationGracePeriodSeconds=0),
        ]
        kubectl("create", "--validate=false", "-f-", given=given)
        kubectl("wait", "--for=condition=established", "crd/nvidiadrivers.nvidia.com")
        driver = resource("NVIDIADriver", "new", selects_new, "nvidia.com/v1alpha1")
        kubectl("create", "--validate=false", "-f-", given=[driver])
        untouched = node()

        assert [run("reserve"), run("reserve")] == [None, None]
        spec, labels, _ = node()
        assert (spec["unschedulable"], labels["nvidia.com/gpu-driver-upgrade.skip"]) == (
            True,
            "true",
        )
        assert kubectl("get", "pods", "-A", "-oname") == ""
        assert "no NVIDIADriver selects perfgate/stack=typo" in run("apply", "k1", "typo")

        applying = pool.submit(run, "apply", "k1", "new")
        wait_for(lambda: node()[1]["perfgate/stack"] == "new")
        kubectl("create", "-f-", given=[pod("driver", "DaemonSet", "gpu-operator", **selects_new)])
        kubectl("uncordon", "k1")
        assert not applying.done()
        ready = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        kubectl("patch", "-ngpu-operator", "pod/driver", "--subresource=status", "-p", ready)
        assert (applying.result(), node()[0]["unschedulable"]) == (None, True)

        assert (run("drain", "k1", "old", HOSTILE), node()[2]["perfgate/drained"]) == (
            None,
            HOSTILE,
        )
        assert [run("release"), run("release")] == [None, None]
        assert node() == (untouched[0], {"perfgate/stack": "new"}, None)
        assert "someone else has cordoned k2" in run("reserve", "k2")
        assert (run("release", "k2"), node("k2")[0]["unschedulable"]) == (None, True)


@on_request
def test_slurm_keeps_others_off_a_reserved_node_and_lets_perfgate_on(
    hook, project, tmp_path_factory
):
    with (
        ThreadPoolExecutor() as pool,
        network(tmp_path_factory.mktemp("hosts"), ["g1", "g2", "g3"]) as hosts,
    ):
        hosts.start_slurm()
        on_head = hosts.head.launcher

        def slurm(line):
            argv = [*on_head, "sh", "-c", line]
            return subprocess.run(argv, cwd=project.folder, capture_output=True, text=True)

        def run(action, node, message=""):
            return hook([*on_head, HOOKS / "slurm.sh", action], node, "old", message)

        def takes(node, options=""):
            return slurm(f"srun --immediate=2 --nodelist={node} {options} true").returncode == 0

        job = pool.submit(slurm, "srun -w g2 sh -c 'touch on; until [ -e end ]; do sleep .1; done'")
        wait_for((project.folder / "on").exists)
        first, second = (pool.submit(run, "reserve", node) for node in ("g1", "g2"))
        wait_for(lambda: "g[1-2]" in slurm("scontrol show reservation").stdout)
        assert (first.result(), second.done()) == (None, False)
        project.write("end", "")
        assert (job.result().returncode, second.result(), run("reserve", "g2")) == (0, None, None)
        ours = "--reservation=perfgate"
        assert [takes("g1"), takes("g1", ours), takes("g2", ours), takes("g3")] == [0, 1, 1, 1]

        assert [run("drain", "g1", HOSTILE), run("release", "g2"), run("release", "g2")] == [
            None
        ] * 3
        assert [takes("g1"), takes("g2")] == [False, True]
        assert slurm("sinfo -h -n g1 -o %E").stdout.startswith("perfgate: b0 +25% ; $(touch pwned)")
        assert (run("reserve", "g1"), takes("g1", ours), run("release", "g1")) == (None, True, None)

        slurm("scontrol update NodeName=g3 State=DRAIN Reason=fan")
        assert [run(action, "g3") for action in ("reserve", "drain", "release")] == [None] * 3
        assert slurm("sinfo -h -n g3 -o '%T %E'").stdout == "drained fan\n"
        assert "No reservations" in slurm("scontrol show reservation").stdout
        assert "Invalid node name" in run("reserve", "nobody")


@on_request
def test_the_alert_fires_for_a_dead_controller_alone(tmp_path):
    """Each controller beats until minute 4. Then one finishes, one dies, and one's host dies."""
    beats, ends = "0+60x4 ", {"done": "240x20", "killed": "240x20", "off": "stale"}
    series = {}
    for name, end in (ends | {"alive": "300+60x20"}).items():
        series[f'perfgate_canary_heartbeat_timestamp_seconds{{instance="{name}"}}'] = beats + end
        finished = {"done": "1x20", "off": "stale"}.get(name, "0x20")
        series[f'perfgate_canary_controller{{instance="{name}",state="finished"}}'] = (
            f"0x4 {finished}"
        )
    checks = [
        {
            "expr": 'count by (instance) (ALERTS{alertname="PerfgateControllerGone"})',
            "eval_time": time,
            "exp_samples": [{"labels": f'{{instance="{name}"}}', "value": 1} for name in names],
        }
        for time, names in (("8m", []), ("20m", ["killed", "off"]))
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]
    rules = {"rule_files": [str(ROOT / "deploy/alerts.yaml")], "tests": tests}
    (tmp_path / "test.yaml").write_text(json.dumps(rules))
    promtool = unpacked("prometheus") / "usr/bin/promtool"
    subprocess.run([promtool, "test", "rules", tmp_path / "test.yaml"], check=True)
