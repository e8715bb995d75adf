"""Real drivers behind real sshd servers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.conftest import HASTY, LENIENT, ROOT, on_x86, require, wait_for
from tests.support.servers import SSHD, ssh_nodes

pytestmark = pytest.mark.driver
PROGRAMS = Path(sys.executable).parent


@pytest.fixture
def nodes(project, tmp_path_factory):
    require(Path(SSHD).exists(), "sshd (openssh-server)")
    project.env["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"
    env = {k: v for k, v in project.env.items() if k.startswith("PERFGATE_") or k == "HOME"}
    return lambda names, dead=(): ssh_nodes(tmp_path_factory.mktemp("ssh"), names, env, dead)


def example_fleet(project, fault):
    """Sets up the example's nodes, which log in by login.sh, and returns its matrix."""
    folder = project.folder
    shutil.copytree(ROOT / "examples/canary", folder, dirs_exist_ok=True)
    subprocess.run(["./prepare.sh"], cwd=folder, env=project.env, check=True)
    # The real regression is too small to be sure of on any CPU, so a shim makes it larger.
    slower = " ".join(f"{k}={v}" for k, v in fault("slow", amount=30)["env"].items())
    (folder / "login.sh").write_text(
        f"export PATH={PROGRAMS}:$PATH\ncd {folder}\n"
        'case "$PERFGATE_NODE $(readlink nodes/$PERFGATE_NODE/driver)" in\n'
        f'plain*2025.0) export {slower} ;;\nesac\nexec ./node.sh "$@"\n'
    )
    matrix = YAML(typ="safe").load(folder / "matrix.yaml")
    matrix["stacks"]["intel-2025.0"]["pass_env"] = ["LD_PRELOAD", "FAULT", "FAULT_AMOUNT"]
    return matrix


@on_x86
def test_a_driver_change_goes_on_one_sku_and_is_rolled_back_on_the_other(project, nodes, fault):
    folder, matrix = project.folder, example_fleet(project, fault)
    matrix["policy"]["tolerance"] = "900%"
    matrix["skus"]["tuned"]["nodes"] = ["dead", "tuned[1-2]"]
    matrix["canary"] |= {"runs": 3, "rounds": 2}
    matrix["canary"]["hooks"]["notify"] = ["sh", "-c", 'echo "$PERFGATE_MESSAGE" >>notified']
    live = [f"{sku}{n}" for sku in ("tuned", "plain") for n in (1, 2, 3)]
    command = ["canary", "-k", "kernel.stream-int"]
    with nodes([*live, "hung"], ["dead"]) as config:
        login = ["sh", f"{folder}/login.sh"]
        matrix["fleet"] = {"transport": "ssh", "options": ["-F", str(config)], "command": login}
        (folder / "matrix.yaml").write_text(json.dumps(matrix))
        assert "Nothing was changed" in project(*command).out
        assert not (folder / "installs.log").exists()

        first = project.start(*command, "--apply")
        while not (folder / "installs.log").exists():
            assert first.poll() is None, first.communicate()
            time.sleep(0.1)
        assert "another controller runs this rollout" in project(*command, "--apply").err
        first.kill()
        first.communicate()
        assert project("canary", "status").code == 3
        done = project(*command, "--apply", "--json")

    tuned, plain = done.verdict["skus"]
    assert (done.code, tuned["decision"], plain["decision"]) == (1, "go", "stop"), done.err
    found = {node["node"]: node for sku in (tuned, plain) for node in sku["nodes"]}
    assert (found["dead"]["status"], found["hung"]["status"]) == ("silent", "faulty")
    assert "Connection refused" in found["dead"]["reason"]
    assert found["hung"]["reason"].startswith("hang: ")
    for name in ("plain1", "plain2"):
        assert (found[name]["status"], found[name]["recovery"]) == ("harmed", "pass")
    assert sorted((folder / "installs.log").read_text().splitlines()) == [
        *(f"plain{n} intel-{release}" for n in (1, 2) for release in ("2024.2", "2025.0")),
        *(f"tuned{n} intel-2025.0" for n in (1, 2)),
    ]
    known = json.loads((folder / "known-good.json").read_text())["skus"]
    assert {sku: one["stack"] for sku, one in known.items()} == {"tuned": "intel-2025.0"}
    assert "plain: STOP" in (folder / "notified").read_text()
    assert project("canary", "status", "--json").verdict == done.verdict


def test_gate_baselines_and_watch_over_nodes(project, nodes, fault):
    quick = ["-k", "alloc.create-64k"]
    with nodes(["one", "two"], ["dead"]) as config:
        fleet = {
            "transport": "ssh",
            "options": ["-F", str(config)],
            "command": f"{PROGRAMS}/perfgate",
        }
        sku = {"nodes": ["one", "two", "dead"]}
        project.matrix(sku=sku, fleet=fleet, policy=LENIENT)
        done = project("gate", "--json", *quick)
        assert (done.code, [(f["code"], f["node"]) for f in done.faults]) == (
            4,
            [("node-silent", "dead")],
        )
        assert {(m["node"], m["outcome"]) for m in done.verdict["metrics"]} == {
            ("one", "pass"),
            ("two", "pass"),
        }
        calibrated = project("calibrate", "--node", "two", "--budget", "3s", "--json", *quick)
        assert [one["target"]["node"] for one in calibrated.verdict["devices"]] == ["two"]

        project("baseline", "accept", "--node", "one", "--runs", "1", "--rounds", "2", *quick)
        project.matrix(candidate=fault("pose-as-gpu"), sku=sku, fleet=fleet)
        assert project("canary", "watch", "--prometheus", "p.prom", *quick).code == 1
        exported = (project.folder / "p.prom").read_text()
        assert (
            'perfgate_findings{code="device-type",device="",node="one",sku="cpu"} 1.0' in exported
        )
        assert 'perfgate_outcome{device="",node="dead",outcome="broken",sku="cpu"} 1.0' in exported

        (config.parent / "known_hosts").write_text("")
        fleet["options"] += ["-o", "StrictHostKeyChecking=no"]
        project.matrix(sku=sku, fleet=fleet)
        assert "Host key verification failed" in project("gate", "--node", "one", *quick).out


@on_x86
def test_a_switchback_is_killed_goes_on_and_finds_the_slower_driver(project, nodes, fault):
    folder, matrix = project.folder, example_fleet(project, fault)
    matrix["policy"] |= HASTY
    matrix["canary"] |= {"rounds": 2, "reboot_wait": "0s"}
    log = folder / "installs.log"
    command = ["gate", "--node", "plain1", "-k", "kernel.stream-int"]
    with nodes(["plain1"]) as config:
        login = ["sh", f"{folder}/login.sh"]
        matrix["fleet"] = {"transport": "ssh", "options": ["-F", str(config)], "command": login}
        (folder / "matrix.yaml").write_text(json.dumps(matrix))
        untouched = project(*command)
        assert (untouched.code, log.exists()) == (4, False)
        assert "kernel.stream-int --apply" in untouched.out

        first, third_run = (
            project.start(*command, "--apply"),
            folder / "switchback/runs/0-2.json.gz",
        )
        wait_for(lambda: first.poll() is not None or third_run.exists())
        first.kill()
        assert (first.communicate()[0], first.returncode) == ("", -signal.SIGKILL)
        first_run = (folder / "switchback/runs/0-0.json.gz").read_bytes()
        done = project(*command, "--apply", "--json")

    assert (done.code, done.verdict["method"], done.faults) == (1, "switchback", []), done.out
    assert (folder / "switchback/runs/0-0.json.gz").read_bytes() == first_run
    installs = log.read_text().splitlines()
    assert 6 <= len(installs) <= 12
    assert (folder / "nodes/plain1/driver").readlink().name == "intel-2024.2"
    sides = (f"reports/latest/{side}.json.gz" for side in ("baseline", "candidate"))
    assert project("compare", *sides, "--json").verdict == done.verdict
    assert project("bundle").code == 0
