"""Real drivers behind real sshd servers."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from tests.conftest import HASTY, LENIENT, ROOT, on_x86, require, wait_for
from tests.support.forked import stand_in, write_program
from tests.support.lab import kept_by
from tests.support.servers import SSHD, ssh_nodes

pytestmark = pytest.mark.driver
PROGRAMS = Path(sys.executable).parent
LAUNCH = ["-k", "launch.empty"]


@pytest.fixture
def nodes(project, tmp_path_factory):
    """Starts the servers. The `perfgate` that it puts first on the project's PATH forks."""
    require(Path(SSHD).exists(), "sshd (openssh-server)")
    program = write_program(tmp_path_factory.mktemp("bin"))
    project.env["PATH"] = f"{program.parent}:{PROGRAMS}:{os.environ['PATH']}"
    env = {k: v for k, v in project.env.items() if k.startswith("PERFGATE_") or k == "HOME"}
    return lambda names, dead=(): ssh_nodes(tmp_path_factory.mktemp("ssh"), names, env, dead)


@contextmanager
def example_fleet(project, nodes, fault, live, dead=()):
    """Sets up the example's nodes behind sshd, and gives its matrix for the test to save.

    A shim makes each launch take a fixed time, so that no noise of this machine decides a test.
    On the nodes of `plain`, the new driver takes 20 times as long.
    """
    folder = project.folder
    shutil.copytree(ROOT / "examples/canary", folder, dirs_exist_ok=True)
    subprocess.run(["./prepare.sh"], cwd=folder, env=project.env, check=True)
    shim = " ".join(f"{k}={v}" for k, v in fault("slow-submit", amount=0.0001)["env"].items())
    (folder / "login.sh").write_text(
        f"export PATH={shlex.quote(project.env['PATH'])} {shim}\ncd {folder}\n"
        'case "$PERFGATE_NODE $(readlink nodes/$PERFGATE_NODE/driver)" in\n'
        'plain*2025.0) FAULT_AMOUNT=0.002 ;;\nesac\nexec ./node.sh "$@"\n'
    )
    # A hook says that it has begun, and then waits for as long as the test holds it.
    script = 'touch $1-$2; while [ -e hold-$1-$2 ]; do sleep 0.1; done; shift 2; "$@"'
    project.write("hook.sh", script)
    matrix = YAML(typ="safe").load(folder / "matrix.yaml")
    for release in ("2024.2", "2025.0"):
        matrix["stacks"][f"intel-{release}"]["pass_env"] = ["LD_PRELOAD", "FAULT", "FAULT_AMOUNT"]
    matrix["policy"] |= HASTY | {"tolerance": "300%"}
    matrix["canary"] |= {"controls": 0, "runs": 2, "rounds": 2, "reboot_wait": "0s"}
    matrix["canary"]["hooks"] |= {
        "reserve": "sh hook.sh reserve {node}",
        "apply": "sh hook.sh apply {node} ./install.sh {node} {stack}",
        "notify": ["sh", "-c", 'echo "$PERFGATE_EVENT $PERFGATE_MESSAGE" >>notified'],
    }
    with nodes(live, dead) as config:
        login = ["sh", f"{folder}/login.sh"]
        matrix["fleet"] = {"transport": "ssh", "options": ["-F", str(config)], "command": login}
        try:
            yield matrix
        finally:
            for hold in folder.glob("hold-*"):
                hold.unlink()


def text_of(project, name):
    path = project.folder / name
    return path.read_text() if path.exists() else ""


def wait_while_running(process, condition):
    wait_for(lambda: process.poll() is not None or condition())
    assert process.poll() is None, process.communicate()


def printed(text, purpose):
    """The words of the command that perfgate printed for this purpose."""
    return shlex.split(re.search(rf"(?m)^to {purpose}[^:]*: perfgate (.*)", text)[1])


@on_x86
def test_a_driver_change_goes_on_one_sku_and_is_rolled_back_on_the_other(project, nodes, fault):
    folder, command = project.folder, ["canary", *LAUNCH]
    live = ["tuned1", "plain1", "plain2", "hung"]
    with example_fleet(project, nodes, fault, live, ["dead"]) as matrix:
        matrix["skus"]["tuned"]["nodes"] = ["dead", "tuned1"]
        matrix["skus"]["plain"]["nodes"] = ["hung", "plain[1-2]"]
        project.write("matrix.yaml", json.dumps(matrix))
        assert "Nothing was changed" in project(*command).out
        assert not (folder / "installs.log").exists()

        project.write("hold-apply-tuned1", "")
        first = project.start(*command, "--apply")
        wait_while_running(first, (folder / "apply-tuned1").exists)
        refusal = project(*command, "--apply").err
        assert f"another controller runs this rollout: process {first.pid} of user" in refusal
        first.kill()
        first.communicate()
        status = project("canary", "status")
        assert (status.code, "loaded on tuned1: not known" in status.out) == (3, True)
        assert "The controller is gone" in status.out
        assert "an earlier hook still runs on it" in status.err
        (folder / "hold-apply-tuned1").unlink()
        done = project(*printed(status.out, "go on"), "--json")
        assert "Connection refused" in project(*printed(done.err, "check dead")).out

    tuned, plain = done.verdict["skus"]
    assert (done.code, tuned["decision"], plain["decision"]) == (1, "go", "stop"), done.err
    found = {node["node"]: node for sku in (tuned, plain) for node in sku["nodes"]}
    assert (found["dead"]["status"], found["hung"]["status"]) == ("silent", "faulty")
    assert "Connection refused" in found["dead"]["reason"]
    assert found["hung"]["reason"].startswith("hang: ")
    assert "unfit, and still reserved, as there is no drain hook: hung" in plain["notes"]
    for name in ("plain1", "plain2"):
        assert (found[name]["status"], found[name]["recovery"]) == ("harmed", "pass")
    assert sorted(text_of(project, "installs.log").splitlines()) == [
        *(f"plain{n} intel-{release}" for n in (1, 2) for release in ("2024.2", "2025.0")),
        "tuned1 intel-2025.0",
    ]
    known = json.loads(text_of(project, "known-good.json"))["skus"]
    assert {sku: one["stack"] for sku, one in known.items()} == {"tuned": "intel-2025.0"}
    for told in ("decision plain: STOP", "node plain: plain1 harmed", "node plain: hung faulty"):
        assert told in text_of(project, "notified")
    assert project("canary", "status", "--json").verdict == done.verdict
    cells = {"tuned intel-2025.0": "✓ pass, partial", "plain intel-2025.0": "✕ regression"}
    assert kept_by(project) == (["canary"], cells)


@on_x86
def test_a_rollout_is_paused_resumed_stopped_and_taken_over_by_a_rollback(project, nodes, fault):
    folder, names = project.folder, ["tuned1", "tuned2"]
    state = ["--state", "this week"]

    def installs():
        return text_of(project, "installs.log").replace("intel-", "").splitlines()

    def is_shown(state):
        return f'controller{{state="{state}"}} 1.0' in text_of(
            project, "reports/canary/metrics.prom"
        )

    with example_fleet(project, nodes, fault, names) as matrix:
        matrix["skus"] = {"tuned": matrix["skus"]["tuned"] | {"nodes": names}}
        project.write("matrix.yaml", json.dumps(matrix))
        for hook in ("apply-tuned1", "reserve-tuned2", "apply-tuned2"):
            project.write(f"hold-{hook}", "")

        first = project.start("canary", "--apply", *LAUNCH, *state)
        wait_while_running(first, (folder / "apply-tuned1").exists)
        paused = project("canary", "pause", *state)
        assert f"process {first.pid} " in paused.out
        (folder / "hold-apply-tuned1").unlink()
        wait_while_running(first, lambda: is_shown("paused"))
        assert project("canary", "status", "--json", *state).verdict["controller"] == "paused"
        assert not (folder / "reserve-tuned2").exists()
        assert project(*shlex.split(re.search("`perfgate (.*)`", paused.out)[1])).code == 0

        wait_while_running(first, (folder / "reserve-tuned2").exists)
        assert project("canary", "stop", *state).code == 0
        (folder / "hold-reserve-tuned2").unlink()
        stopped, log = first.communicate()
        assert (first.returncode, installs()) == (3, ["tuned1 2025.0"])
        assert ("stopped the rollout" in stopped, is_shown("finished")) == (True, True)
        assert all(re.match(r"\d\d:\d\d:\d\dZ ", line) for line in log.splitlines()), log

        # The rollback takes over while an apply is still running, and only that node must wait.
        second = project.start(*printed(stopped, "go on"))
        wait_while_running(second, (folder / "apply-tuned2").exists)
        rollback = project.start(*printed(stopped, "undo"), "--json")
        wait_while_running(rollback, lambda: installs()[1:] == ["tuned1 2024.2"])
        assert "a rollback by user" in second.communicate()[1]
        (folder / "hold-apply-tuned2").unlink()
        out, log = rollback.communicate()

    assert (second.returncode, rollback.returncode) == (3, 0), log
    assert installs()[2:] == ["tuned2 2025.0", "tuned2 2024.2"]
    (sku,) = json.loads(out)["skus"]
    assert {(node["status"], node["recovery"]) for node in sku["nodes"]} == {
        ("rolled-back", "pass")
    }
    assert "ending the controller is ending" in text_of(project, "notified")
    assert kept_by(project) == (["canary"] * 2, {"tuned intel-2025.0": "? inconclusive"})


def test_an_agent_ends_when_its_ssh_client_does(project, nodes):
    """This agent waits for a request that never comes, where a real one would be measuring."""
    request = project.folder / "request"
    os.mkfifo(request)
    with nodes(["one"]) as config:
        command = f"echo $$; exec {PROGRAMS}/perfgate agent {request}"
        argv = ["ssh", "-F", config, "one", command]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as client:
            agent = psutil.Process(int(client.stdout.readline()))
            with request.open("w"):
                client.kill()
                wait_for(lambda: not is_alive(agent))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_gate_baselines_and_watch_over_nodes(project, nodes, fault):
    quick = ["-k", "alloc.create-64k"]
    with nodes(["one", "two"], ["dead"]) as config:
        fleet = {
            "transport": "ssh",
            "options": ["-F", str(config)],
            "command": stand_in("command"),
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
        calibrated = project("calibrate", "--node", "two", "--budget", "2s", "--json", *quick)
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
    assert kept_by(project) == (["gate", "watch", "gate"], {"cpu new": "! broken"})


@on_x86
def test_a_switchback_is_killed_goes_on_and_finds_the_slower_driver(project, nodes, fault):
    folder, log = project.folder, project.folder / "installs.log"
    command = ["gate", "--node", "plain1", *LAUNCH]
    with example_fleet(project, nodes, fault, ["plain1"]) as matrix:
        project.write("matrix.yaml", json.dumps(matrix))
        untouched = project(*command)
        assert (untouched.code, log.exists()) == (4, False)
        assert "launch.empty --apply" in untouched.out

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
    assert kept_by(project) == (["gate"] * 2, {"plain intel-2025.0": "✕ regression"})
