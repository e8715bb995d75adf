"""Each side must run its own stack or revision, in the trial and in every timed run."""

import hashlib
import json
import shutil
import subprocess
from contextlib import nullcontext

import pytest

from perfgate.fleet.access import NodeAccess
from perfgate.fleet.change import HeldNode, NodeChanger
from perfgate.fleet.node_states import HookLog
from perfgate.gate.revisions import against
from perfgate.judge.gates import hard_gates
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.stacks import cache
from perfgate.measure.stacks.packages import install
from perfgate.model.errors import InputError
from perfgate.model.pair import Method, Pair
from perfgate.model.reading import faults_of
from perfgate.progress import Progress
from tests.conftest import POCL, empty_cache, require
from tests.support.packages import tar_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("measures_here")]
TOOL = b"#!/bin/sh\necho took 100 ms\n"
READ = {"time": {"pattern": r"took (\d+) ms", "unit": "ms"}}
UNUSED, MISMATCH, SHARED = (
    [(code, "broken")] for code in ("stack-unused", "pin-mismatch", "shared-file")
)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The contents of an old and of a new library."""
    require(shutil.which("cc"), "cc")
    file, built = tmp_path_factory.mktemp("library") / "built.so", {}
    for name in ("old", "new"):
        argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", file]
        subprocess.run(argv, input=f"int {name};", text=True, check=True)
        built[name] = file.read_bytes()
    return built


def put(project, name, content=TOOL, mode=0o755):
    project.write(name, "")
    (project.folder / name).write_bytes(content)
    (project.folder / name).chmod(mode)


def write_matrix(project, old, new, command, sku=None, read=READ, **top):
    app = {"baseline": "old", "candidate": "new", "suites": []} | (sku or {})
    benchmark = {"command": command} | ({"read": read} if read else {})
    matrix = {"version": 1, "stacks": {"old": old, "new": new}, "skus": {"app": app}}
    project.write("matrix.yaml", json.dumps(matrix | {"benchmarks": {"app": benchmark}} | top))


def measured(project, stacks=("old", "new"), revision=None):
    """Returns each side's measurement after the trial and one round."""

    def work(session):
        session.trial()
        wanted = {benchmark.name: {"latency"} for benchmark in session.benchmarks}
        session.measure(dict.fromkeys(session.contenders, wanted), until=1)

    plan = read_plan(project.folder / "matrix.yaml")
    with against(plan, revision) if revision else nullcontext(plan) as plan:
        (sides,) = on_each_device(selection_of(plan), "app", stacks, work, Progress())
    return sides


def outcomes(baseline, candidate):
    found = [f for f in hard_gates(Pair(baseline, candidate, Method.PAIRED), [], None) if f.outcome]
    assert found or all(result.series for result in candidate.results)
    return list(dict.fromkeys((finding.code, finding.outcome) for finding in found))


def on_path(folders, **env):
    return {"env": {"PATH": f"{folders}:/usr/bin:/bin"} | env}


@pytest.mark.parametrize(
    ("new", "command", "expected"),
    [
        (on_path("v2-typo:v1"), "tool", UNUSED),
        (on_path("v2-typo:v1") | {"launcher": ["env"]}, "tool", UNUSED),
        (on_path("other:v1"), "sh -c tool", UNUSED),
        (on_path("not-executable:v1"), "tool", UNUSED),
        (on_path("v1:v2"), "tool", UNUSED),
        (on_path("v1", PYTHONPATH="v2"), "tool", UNUSED),
        (on_path("v2:v1"), "sh -c tool", []),
        (on_path("links:v1"), "sh -c tool", []),
        (on_path("v1", OPTION="1"), "tool", []),
    ],
)
def test_a_search_path_of_which_nothing_ran_is_broken(project, new, command, expected):
    for name in ("v1/tool", "v2/tool", "other/another"):
        put(project, name)
    put(project, "not-executable/tool", mode=0o644)
    (project.folder / "links").mkdir()
    (project.folder / "links/tool").symlink_to("../v2/tool")
    write_matrix(project, on_path("v1"), new, command)
    assert outcomes(*measured(project)) == expected


def test_a_folder_that_both_sides_name_need_not_exist(project):
    put(project, "v1/tool")
    write_matrix(project, on_path("absent:v1"), on_path("absent:v1", OPTION="1"), "tool")
    assert outcomes(*measured(project)) == []


def test_a_module_counts_also_once_its_bytecode_is_cached(project):
    for name in ("v1", "v2"):
        project.write(f"{name}/app.py", "print('took 100 ms')")
    old, new = ({"env": {"PYTHONPATH": name}} for name in ("v1", "v2"))
    write_matrix(project, old, new, "{python} -c 'import app'")
    assert [outcomes(*measured(project)) for _ in range(2)] == [[], []]


def test_sides_that_are_measured_apart_must_not_run_one_program(project):
    for name in ("v1/tool", "other/another"):
        put(project, name)
    write_matrix(project, on_path("v1"), on_path("other:v1"), "tool")
    assert outcomes(*measured(project, ["old"]), *measured(project, ["new"])) == UNUSED


@pytest.mark.parametrize(
    ("members", "command", "expected"),
    [
        ({"tool": TOOL}, "tool", UNUSED),
        ({}, "tool", UNUSED),
        ({"tool": TOOL, "bin/helper": TOOL}, "sh -c 'helper; exec tool'", UNUSED),
        ({"bin/tool": TOOL + b"# new\n"}, "sh -c tool", []),
    ],
)
def test_the_nodes_program_never_stands_in_for_an_archives(
    project, monkeypatch, members, command, expected
):
    put(project, "node/tool")
    monkeypatch.setenv("PATH", f"{project.folder / 'node'}:/usr/bin:/bin")
    monkeypatch.setenv("PERFGATE_CACHE", empty_cache(project.folder / "cache"))
    put(project, "old.tar.gz", tar_of({"bin/tool": TOOL, "bin/helper": TOOL}))
    put(project, "new.tar.gz", tar_of(members))
    write_matrix(project, {"archive": ["old.tar.gz"]}, {"archive": ["new.tar.gz"]}, command)
    assert outcomes(*measured(project)) == expected


def test_an_archive_that_is_replaced_during_its_install_is_not_cached(project, monkeypatch):
    monkeypatch.setenv("PERFGATE_CACHE", empty_cache(project.folder / "cache"))
    put(project, "new.tar.gz", tar_of({"bin/tool": TOOL}))
    write_matrix(project, {}, {"archive": ["new.tar.gz"]}, "tool")
    stack, open_package = (
        read_plan(project.folder / "matrix.yaml").stack("new"),
        install.open_package,
    )

    def replace_and_open(*args):
        put(project, "new.tar.gz", tar_of({"bin/slower": TOOL}))
        return open_package(*args)

    monkeypatch.setattr(install, "open_package", replace_and_open)
    with pytest.raises(InputError, match="was replaced"), cache.use(stack, Progress()):
        pass
    assert not cache.cached()


FALLS_BACK = """
if [ ! -e "$XDG_CACHE_HOME/no-gpu" ]; then
    LD_PRELOAD=$LIBRARY /bin/true
    [ -z "$FALLS_BACK" ] || touch "$XDG_CACHE_HOME/no-gpu"
fi
echo took 100 ms
"""


@pytest.mark.parametrize(
    ("way", "falls_back", "expected"),
    [
        ("archive", "", []),
        ("archive", "1", MISMATCH),
        ("node", "1", MISMATCH),
        ("pin", "1", MISMATCH),
    ],
)
def test_every_timed_run_proves_its_driver(
    project, monkeypatch, libraries, way, falls_back, expected
):
    monkeypatch.setenv("PERFGATE_CACHE", empty_cache(project.folder / "cache"))
    project.write("app.sh", FALLS_BACK)
    stacks, name = {}, "libapp.so.1" if way == "pin" else "libcuda.so.1"
    for side, content in libraries.items():
        put(project, f"{side}/{name}", content)
        put(project, f"{side}.tar.gz", tar_of({name: content}))
        stacks[side] = {"env": {"LIBRARY": f"{side}/{name}"}}
        if way == "archive":
            stacks[side] = {"env": {"LIBRARY": name}, "archive": [f"{side}.tar.gz"]}
        elif way == "pin":
            stacks[side]["expect"] = {"libraries": {name: "*"}}
    stacks["new"]["env"]["FALLS_BACK"] = falls_back
    write_matrix(project, stacks["old"], stacks["new"], "sh app.sh", read=None)
    assert outcomes(*measured(project)) == expected


def test_a_command_that_loads_a_driver_on_one_side_alone_is_broken(project, libraries):
    put(project, "node/libcuda.so.1", libraries["old"])
    project.write("app.sh", FALLS_BACK)
    write_matrix(project, {"env": {"LIBRARY": "node/libcuda.so.1"}}, {}, "sh app.sh")
    assert outcomes(*measured(project)) == [("driver-unproven", "broken")]


def test_a_driver_that_was_only_read_meanwhile_is_not_taken_for_loaded(project, libraries):
    put(project, "old.tar.gz", tar_of({"lib/libcuda.so.1": libraries["old"]}))
    project.write("app.sh", 'cd "$1"/lib; chmod +x libcuda.so.1; cat libcuda.so.1 > /dev/null')
    stack = {"archive": ["old.tar.gz"]}
    write_matrix(project, stack, stack, "sh app.sh {prefix}", read=None)
    _, candidate = measured(project)
    assert not [file for file in candidate.fingerprint.of_programs if file.role == "driver"]


def pinned(libraries, side):
    return {"expect": {"libraries": {"libapp.so.1": hashlib.sha256(libraries[side]).hexdigest()}}}


def test_a_rollback_that_does_nothing_is_not_proved_by_a_library_pin(project, libraries):
    put(project, "new.so", libraries["new"])
    put(project, "node/libapp.so.1", libraries["old"])
    # The proof ends the program as soon as it has the library, or this test would time out.
    project.write("app.sh", "LD_PRELOAD=node/libapp.so.1 sleep 1000")
    hooks = {"apply": "cp new.so node/libapp.so.1", "rollback": "true"}
    old, new = pinned(libraries, "old"), pinned(libraries, "new")
    write_matrix(project, old, new, "sh app.sh", canary={"hooks": hooks, "reboot_wait": "0s"})
    plan, log = read_plan(project.folder / "matrix.yaml"), HookLog()
    access = NodeAccess(selection_of(plan), Progress())
    node = HeldNode(NodeChanger(plan, "app", access, log, log.add), "here", "old")
    assert node.load("new") == []
    problem = node.hand_back()
    assert "expected libapp.so.1 with SHA-256" in problem
    assert problem.endswith("still in service, as there is no drain hook")
    project.write("app.sh", "true")
    (fault,) = faults_of(access.prove("app", "here", "new"))
    assert fault.message == "expected a library libapp.so.1, but none is loaded"


@pytest.mark.driver
def test_a_devices_pin_on_a_library_that_nothing_loads_proves_nothing(project):
    stack = {"conda": [POCL], "expect": {"libraries": {"libabsent.so*": "*"}}}
    write_matrix(project, stack, stack, "echo took 100 ms", sku={"device": {"type": "cpu"}})
    assert outcomes(*measured(project)) == MISMATCH
    access = NodeAccess(selection_of(read_plan(project.folder / "matrix.yaml")), Progress())
    assert [fault.code for fault in faults_of(access.prove("app", "here", "old"))] == [
        "pin-mismatch"
    ]


@pytest.mark.parametrize(
    ("command", "later", "expected"),
    [
        ("sh {root}/build/app.sh", None, SHARED),
        ("sh wrapper.sh", None, SHARED),
        ("sh link/app.sh", None, SHARED),
        ("sh {outside}/installed.sh", None, SHARED),
        ("sh app.sh 400", "sh app.sh 100", [("benchmark-changed", "broken")]),
        ("sh app.sh {root}/large.bin", None, []),
    ],
)
def test_two_revisions_must_do_the_same_work_each_with_its_own_code(
    project, command, later, expected
):
    outside, project.folder = project.folder, project.folder / "checkout"
    (outside / "installed.sh").write_bytes(TOOL)
    for name in ("app.sh", "build/app.sh"):
        put(project, name, b"echo took 100 ms\n", 0o644)
    project.write("large.bin", "data")
    project.write("wrapper.sh", f"sh {project.folder}/build/app.sh")
    project.write(".gitignore", "build/\nlarge.bin\n")
    (project.folder / "link").symlink_to(project.folder / "build")
    write_matrix(project, {}, {}, command.format(root=project.folder, outside=outside))
    project.git("init", "--quiet")
    project.commit("first")
    project.write("app.sh", "# A comment.\necho took 100 ms\n")
    if later:
        write_matrix(project, {}, {}, later)
    assert outcomes(*measured(project, ["new", "new"], revision="HEAD")) == expected


@pytest.mark.driver
def test_a_pin_on_a_library_that_only_a_benchmark_loads_can_be_proved(project, libraries):
    put(project, "libapp.so.1", libraries["new"])
    project.write(
        "bench.py",
        "import ctypes\ndef setup(device):\n ctypes.CDLL('./libapp.so.1')\n return lambda: None",
    )
    old, new = (pinned(libraries, side) for side in ("old", "new"))
    project.matrix(old, new, sku={"suites": []}, benchmarks={"app": {"python": "bench.py:setup"}})
    access = NodeAccess(selection_of(read_plan(project.folder / "matrix.yaml")), Progress())
    faults = {side: faults_of(access.prove("cpu", "here", side)) for side in ("old", "new")}
    assert ([fault.code for fault in faults["old"]], faults["new"]) == (["pin-mismatch"], [])
