"""Images under the stand-ins for each runtime: choosing, pulling, starting and ending."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from perfgate.bisect.mixes import Mixes
from perfgate.children import Child
from perfgate.commands import execute
from perfgate.ledger.definitions import stack_definition
from perfgate.matrix.load import load_plan
from perfgate.measure.stacks.images.digests import image_digest
from perfgate.measure.stacks.images.runtimes import RUNTIMES
from perfgate.measure.survey import ready_stacks
from perfgate.model.errors import InputError, StackError
from perfgate.model.plan import Stack
from perfgate.progress import Progress
from tests.conftest import LENIENT, wait_for
from tests.support.images import stand_in_runtimes

A, B = "a" * 64, "b" * 64
TAG = "registry.example/team/app:nightly"
DENIED = "pull access denied, repository does not exist or may require authorization"


@pytest.fixture
def node(project, monkeypatch):
    """Gives the node these runtimes and no other, and a registry in which TAG is image A."""

    def having(*names):
        settings = {"PATH": stand_in_runtimes(project.folder, *names)}
        settings["PERFGATE_CACHE"] = str(project.folder / "cache")
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        project.env |= settings
        project.start_afresh()
        project.write("registry/app:nightly", A)

    return having


def calls(project, verb):
    every = map(json.loads, (project.folder / "calls").read_text().splitlines())
    return [call for call in every if call[1] == verb]


def shell(ready, script):
    output = execute(["sh", "-c", script], 60, env=ready.program_env, inherit=False)
    return output.stdout.decode().strip()


def image_of(stack):
    with ready_stacks([stack], Progress()) as (ready,):
        assert shell(ready, "echo $IMAGE") == ready.record.image.digest
        return ready.record.image


@pytest.mark.parametrize("runtime", ["apptainer", "podman", "docker", "enroot"])
def test_a_tag_is_followed_when_it_moves_and_a_failed_pull_says_why(project, node, runtime):
    node(runtime)
    assert image_of(Stack("s", image=TAG)).digest == A
    project.write("registry/app:nightly", B)
    image = image_of(Stack("s", image=f"docker://{TAG}"))
    assert (image.digest, image.runtime) == (B, runtime)
    assert len(list(project.folder.glob("cache/images/*/*.sqsh"))) == (runtime == "enroot")
    with pytest.raises(StackError, match=f"{runtime} cannot pull app:typo, the image of stack 's'"):
        image_of(Stack("s", image="app:typo"))


def test_an_engine_runs_what_it_has_built_and_no_registry_has(project, node):
    node("docker")
    project.write("held/built:1", B)
    project.write("registry/built:1", A)
    assert image_of(Stack("s", image="built:1")).digest == B and not calls(project, "pull")
    project.write("held/own:1", B)
    project.write("refusal", DENIED)
    assert image_of(Stack("s", image="own:1")).digest == B and calls(project, "pull")


@pytest.mark.parametrize("refusal", [DENIED, "connection refused", "manifest unknown"])
def test_a_failed_pull_never_runs_the_copy_that_an_engine_holds(project, node, refusal):
    node("docker")
    project.write("held/app:nightly", B)
    project.write("refusal", refusal)
    with pytest.raises(StackError, match=f"docker cannot pull {TAG}.*{refusal}") as raised:
        image_of(Stack("s", image=TAG))
    assert f"`image: {B}`" in raised.value.remedy and not calls(project, "run")


def test_a_build_that_is_not_pushed_yet_keeps_its_tag_and_no_older_image_stands_in(project, node):
    node("podman")
    project.write("held/app:nightly", B)
    with pytest.raises(StackError, match=f"podman has a newer {TAG} on this node"):
        image_of(Stack("s", image=TAG))
    assert (project.folder / "held/app:nightly").read_text() == B


def test_an_image_sees_the_files_that_the_sites_settings_name(project, node, monkeypatch):
    node("docker")
    project.write("site/topology.xml", "")
    for name, file in [("NCCL_TOPO_FILE", "topology.xml"), ("NCCL_GRAPH_FILE", "absent.xml")]:
        monkeypatch.setenv(name, str(project.folder / "site" / file))
    image_of(Stack("s", image=TAG))
    (mount,) = (word for word in calls(project, "run")[0] if "/site/" in word)
    assert mount.endswith("/site/topology.xml:ro")


def test_the_runtime_is_one_that_works_here_and_that_can_run_the_image(project, node):
    node("docker", "enroot")
    assert image_of(Stack("s", image=TAG, runtime="enroot")).runtime == "enroot"
    project.write("docker-is-down", "")
    assert image_of(Stack("s", image=TAG)).runtime == "enroot"
    project.write("a.sif", "#!/usr/bin/env run-singularity\n\0SIF_MAGIC")
    project.write("a.tar", "a tar file")
    for settings, said in [
        ({"runtime": "docker"}, "no container runtime can run .* permission denied"),
        ({"image": f"{project.folder}/a.sif"}, "apptainer is not on the PATH"),
        ({"image": f"{project.folder}/a.sif", "runtime": "docker"}, "docker runs no such image"),
        ({"image": f"{project.folder}/b.sif"}, "b.sif, the image of stack 's': No such file"),
        ({"image": f"{project.folder}/a.tar"}, "neither a SIF nor a squashfs file"),
        ({"image": f"{project.folder}/registry"}, "a folder without bin/"),
        ({"python": "python9"}, "enroot cannot start .*python9.* not found"),
        ({"mounts": ("/no/data",)}, "cannot mount /no/data .* does not exist"),
        ({"icd": "/no/driver.icd"}, "`icd` of stack 's' in its image: .*No such file"),
    ]:
        with pytest.raises(StackError, match=said):
            image_of(Stack("s", **{"image": TAG} | settings))


def test_a_colour_code_does_not_hide_why_a_runtime_failed(project, node):
    node("enroot")
    project.write("python", "#!/bin/sh\nprintf '\\033[91mERROR: no way\\n\\033[0m' >&2; exit 1\n")
    (python := project.folder / "python").chmod(0o755)
    with pytest.raises(StackError, match="of stack 's': ERROR: no way"):
        image_of(Stack("s", image=TAG, python=str(python)))


def test_one_container_starts_every_program_as_the_host_would(project, node, monkeypatch):
    node("docker")
    for name in ("NCCL_ALGO", "APP_KEY", "LD_LIBRARY_PATH", "OCL_ICD_VENDORS"):
        monkeypatch.setenv(name, "of-the-host")
    stack = Stack("s", image=TAG, pass_env=("APP_*",), env={"OWN": "a b\nc"})
    with ready_stacks([stack], Progress()) as (ready,):
        seen = "$NCCL_ALGO $APP_KEY $OWN $LD_LIBRARY_PATH$OCL_ICD_VENDORS$NVIDIA_VISIBLE_DEVICES"
        assert shell(ready, f'echo "{seen}"') == "of-the-host of-the-host a b\nc"
        assert Child(["sh", "-c", "kill -SEGV $$"], ready.program_env).wait() == -signal.SIGSEGV
        assert Child(["sh", "-c", "exit 139"], ready.program_env).wait() == 139
        with pytest.raises(FileNotFoundError):
            Child(["absent"], ready.program_env)
        script = "sleep 600 & echo $!; wait"
        hung = Child(["sh", "-c", script], ready.program_env, stdout=subprocess.PIPE)
        daemon = int(hung.stdout.readline())
        hung.kill()
        hung.communicate()
        assert not any(Path(f"/proc/{pid}").exists() for pid in (daemon, hung.program_pid))
    (call,) = calls(project, "run")
    assert "of-the-host" not in str(call) and not calls(project, "rm")
    assert execute(["sh"], 60, env=ready.program_env).failure.startswith("cannot start sh")


@pytest.mark.slow
def test_a_killed_perfgate_leaves_nothing_in_the_container(project, node):
    node("podman")
    project.write("hang.sh", "echo $$ $PPID > pids.part; /bin/mv pids.part pids; exec sleep 600")
    matrix = {"stacks": {"s": {"image": TAG}}, "benchmarks": {"hang": {"command": "sh hang.sh"}}}
    skus = {"any": {"baseline": "s", "candidate": "s"}}
    project.write("matrix.yaml", json.dumps({"version": 1, "skus": skus} | matrix))
    gate = project.start("gate")
    wait_for(lambda: (project.folder / "pids").exists() or gate.poll() is not None)
    program, supervisor = (project.folder / "pids").read_text().split()
    container = Path(f"/proc/{supervisor}/stat").read_text().split()[3]
    assert "inside.py" in Path(f"/proc/{container}/cmdline").read_text()
    gate.kill()
    gate.communicate()
    wait_for(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in (program, container)))


@pytest.mark.slow
def test_a_result_goes_stale_when_its_image_changes(project, node):
    node("docker", "enroot")
    project.write("old.sqsh", f"hsqs{B}")
    stacks = {"old": {"image": "old.sqsh"}, "new": {"image": TAG}}
    command = {
        "command": "sh -c 'echo took 5'",
        "read": {"t": {"pattern": "took (5)", "unit": "s"}},
    }
    skus = {"any": {"baseline": "old", "candidate": "new"}}
    matrix = {"version": 1, "stacks": stacks, "skus": skus, "benchmarks": {"say": command}}
    project.write("matrix.yaml", json.dumps(matrix))
    done = project.gate()
    assert done.code == 0, done.err
    assert A[:12] in (project.folder / "reports/latest/report.html").read_text()
    assert len(calls(project, "start")) == 1

    def stale():
        return project("grid", "--json").out

    assert "image" not in stale().replace(str(project.folder), "")
    project.write("held/app:nightly", B)
    assert f"{TAG} is another image now" in stale()
    project.write("old.sqsh", f"hsqs{A}")
    assert "the image of its baseline, old, has changed" in stale()


def test_each_runtime_gets_the_cards_that_the_job_may_open(project, node):
    node("docker")
    for pci, minor in [("0000:01:00.0", 0), ("0000:02:00.0", 1), ("0000:03:00.0", 2)]:
        project.write(f"sys/bus/pci/devices/{pci}/vendor", "0x10de")
        project.write(f"sys/bus/pci/devices/{pci}/class", "0x030200")
        information = f"GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n"
        project.write(f"proc/driver/nvidia/gpus/{pci}/information", information)
    for file in ("nvidia0", "nvidia2", "kfd", "dri/renderD128", "infiniband/uverbs0"):
        project.write(f"dev/{file}", "")

    def words(name):
        runtime = RUNTIMES[name](name, Stack("s", image=TAG), project.folder)
        return runtime.argv("IMAGE", {"/my data": True}, project.folder, ["python3"])

    files = [f"--device={project.folder}/dev/{file}" for file in ("kfd", "dri/renderD128")]
    assert {'--gpus="device=GPU-0,GPU-2"', "--volume=/my data:/my data:rw", *files} < {
        *words("docker")
    }
    assert {"--device=nvidia.com/gpu=GPU-2", "--ipc=host", *files} < {*words("podman")}
    assert "NVIDIA_VISIBLE_DEVICES=GPU-0,GPU-2" in words("enroot")
    assert "--nv" in words("apptainer")
    project.write("dev/nvidia1", "")
    assert "--gpus=all" in words("docker")
    for folder in ("proc", "dev"):
        shutil.rmtree(project.folder / folder)
    project.write("dev/nvidiactl", "")
    assert not any("--nv" in w or "gpu" in w for name in RUNTIMES for w in words(name))


def test_a_folders_digest_is_of_its_content_wherever_it_lies(project, node):
    node()
    project.write("a/bin/tool", "one")
    (project.folder / "a/bin/link").symlink_to("/absent")
    first, second = (project.folder / name for name in "ab")
    shutil.copytree(first, second, symlinks=True, copy_function=shutil.copy)
    assert image_digest(first) == image_digest(second)
    before = (second / "bin/tool").stat()
    project.write("b/bin/tool", "two")
    os.utime(second / "bin/tool", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert image_digest(first) != image_digest(second)


def test_the_matrix_tells_a_path_from_a_name_and_is_the_same_wherever_it_lies(project):
    def loaded(folder="", **stack):
        matrix = {"version": 1, "stacks": {"s": stack}, "skus": {"c": {"device": {"type": "cpu"}}}}
        project.write(f"./{folder}/matrix.yaml", json.dumps(matrix))
        return load_plan(project.folder / folder / "matrix.yaml")

    project.write("root/bin/sh", "")
    for written in ("a.sif", "./absent", "root", "images/a.sqsh"):
        assert loaded(image=written).stacks["s"].image == str(project.folder / written)
    for written in ("ubuntu", TAG, "oras://registry.example/a.sif"):
        assert loaded(image=written).stacks["s"].image == written
    assert len({stack_definition(loaded(at, image="a.sif"), "s") for at in "xy"}) == 1
    with pytest.raises(InputError, match="both `image` and `pip`"):
        loaded(image=TAG, pip=["numpy"])
    with pytest.raises(InputError, match="`mounts`, and no `image`"):
        loaded(mounts=["/data"])


def test_a_bisect_tells_the_image_from_the_settings_beside_it():
    good = Stack("good", conda=("pocl-cpu=7.1",), python=sys.executable)
    bad = Stack("bad", image=TAG, env={"A": "1"}, mounts=("/data",))
    mixes = Mixes(good, bad, [{"pocl-cpu": "7.1"}, {}])
    assert list(mixes.factors) == ["env A", "image"]
    assert replace(mixes.with_bad(["image"]), name="bad") == replace(bad, env={})
    assert replace(mixes.with_bad(["env A"]), name="good") == replace(good, env=bad.env)


@pytest.mark.slow
def test_a_bisect_on_another_node_finds_the_first_bad_image_and_a_copy_is_no_candidate(
    project, node
):
    node("enroot")
    stacks = {name: {"image": f"{name}.sqsh"} for name in ("a", "b", "c", "copy")}
    for name, letter in zip(stacks, "abca", strict=True):
        project.write(f"{name}.sqsh", f"hsqs{letter}")
    project.write("say.sh", "[ $IMAGE = c ] && echo took 9 || echo took 5")
    say = {"command": "sh say.sh", "read": {"t": {"pattern": r"took (\d)", "unit": "s"}}}
    skus = {"any": {"baseline": "a", "candidate": "copy", "nodes": ["n1"]}}
    matrix = {"version": 1, "stacks": stacks, "skus": skus, "benchmarks": {"say": say}}
    project.write("matrix.yaml", json.dumps(matrix | {"fleet": {"transport": "local"}}))
    assert [fault["code"] for fault in project.gate().faults] == ["same-driver"]
    done = project("bisect", "--stacks", "a,b,c", "--json")
    assert (done.verdict["last_good"], done.verdict["first_bad"]) == ("b", "c"), done.err


@pytest.mark.slow
def test_a_tag_that_is_another_image_on_one_node_is_no_pass(project, node):
    node("docker")
    project.write("registry/app:old", "0" * 64)
    project.write("b/registry/app:old", "0" * 64)
    project.write("b/registry/app:nightly", B)
    stand_in_runtimes(project.folder / "b", "docker")
    start = f'PATH={project.folder}/$PERFGATE_NODE/bin:$PATH exec "$0" -m perfgate "$@"'
    read = {"time": {"pattern": r"took ([\d.]+) ms", "unit": "ms"}}
    matrix = {
        "version": 1,
        "stacks": {"old": {"image": "app:old"}, "new": {"image": TAG}},
        "skus": {"hosts": {"nodes": ["a", "b"], "baseline": "old", "candidate": "new"}},
        "benchmarks": {"own": {"command": "sh -c 'echo took 10.0$$ ms'", "read": read}},
        "fleet": {"transport": "local", "command": ["sh", "-c", start, sys.executable]},
        "policy": LENIENT | {"tolerance": "30%"},
    }
    project.write("matrix.yaml", json.dumps(matrix))
    done = project.gate()
    said = [(f["code"], f["message"]) for f in done.verdict["findings"] if f["outcome"]]
    message = f"{TAG} is not the same image on all nodes: {A[:12]} on a, {B[:12]} on b"
    assert (done.code, said) == (4, [("images-differ", message)]), done


@pytest.mark.slow
def test_an_image_without_numpy_is_told_so_without_a_traceback(project, node):
    node("docker")
    venv.create(project.folder / "bare", symlinks=True)
    stack = {"conda": [], "image": TAG, "python": str(project.folder / "bare/bin/python")}
    project.matrix(stack, stack)
    faults = project.gate("launch.empty").faults
    assert "No module named 'numpy'; its image needs numpy" in faults[0]["message"]
    assert not any(fault["log"] for fault in faults)
