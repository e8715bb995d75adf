"""bisect and bundle, on real drivers."""

import csv
import json
import os
import subprocess
import sys
import zipfile
from itertools import pairwise

import pytest

from perfgate.bisect.bisection import Mark, Point, Symptom
from perfgate.bisect.question import Flags, question
from perfgate.bisect.symptoms import steps_between
from perfgate.measure.selection import read_plan
from perfgate.model.run import Target
from perfgate.model.verdict import Metric
from perfgate.progress import Progress
from tests.conftest import HASTY, POCL, ROOT, empty_cache, wait_for
from tests.support.forked import stand_in
from tests.support.lab import kept_by
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.driver
POLICY = HASTY | {"tolerance": "300%", "benchmarks": {"*": {"metrics": ["median"]}}}
COPY = ["-k", "transfer.to-device"]  # it needs no build


def texts_in(zipped):
    """The texts of a bundle by their paths, among them those of the worker that it carries."""
    texts = {}
    with zipfile.ZipFile(zipped) as archive:
        for name in archive.namelist():
            if name.endswith(".zip"):
                texts |= texts_in(archive.open(name))
            else:
                texts[name.partition("/")[2]] = archive.read(name).decode(errors="replace")
    return texts


def declare(project, stacks, **more):
    names = list(stacks)
    sku = {"baseline": names[0], "candidate": names[-1]}
    project.matrix(sku=sku, stacks=stacks, policy=POLICY, **more)


def answer(done):
    return done.code, *(done.verdict[key] for key in ("outcome", "last_good", "first_bad"))


def journal(project):
    path = project.folder / "reports/bisect/journal.jsonl"
    return path.read_text() if path.exists() else ""


def test_from_a_red_gate_to_the_release_its_component_and_the_vendors_report(project, pocl, fault):
    """Each release is a wheel whose library is PoCL. From 4 on, its helper slows copies down."""
    shim, index = fault("slow-write")["env"]["LD_PRELOAD"], project.folder / "index"
    for version in range(1, 7):
        helper = 2 if version >= 4 else 1
        needs = ["no-such-package"] if version == 2 else [f"helper=={helper}"]
        write_wheel(index, "driver", version, {"driver.txt": str(version)}, needs)
    for version, name in ((1, "none"), (2, "slow-write")):
        write_wheel(index, "helper", version, {"helper.sh": f"export FAULT={name}\n"})
    wrapper = f'. "${{PYTHONPATH%%:*}}/helper.sh"; export LD_PRELOAD={shim}; exec "$@"'
    like = {"icd": str(pocl / "lib/libpocl.so.2"), "launcher": ["sh", "-c", wrapper, "sh"]}
    like["env"] = {"FAULT_AMOUNT": "0.01", "API_TOKEN": "a1b2c3d4e5"}
    project.env |= {"UV_FIND_LINKS": str(index), "UV_OFFLINE": "1"}
    project.env["PERFGATE_CACHE"] = empty_cache(project.folder / "cache")
    project.env["PERFGATE_CACHE_LIMIT"] = "1B"
    # Without the shim, or the gate would find that both stacks load the same files.
    old, new = ({"pip": [f"driver=={v}"]} | like for v in (1, 6))
    old["launcher"] = ["sh", "-c", 'exec "$@"', "sh"]
    declare(project, {"old": old, "new": new})
    assert project.gate(args=COPY).code == 1

    first = project.start("bisect", forks=True)
    wait_for(lambda: journal(project).count('"trial"') >= 2)
    first.kill()
    assert "driver has 6 releases from 1 to 6" in first.communicate()[1]
    so_far = journal(project).rpartition("\n")[0]
    done = project("bisect", "--json")
    assert answer(done) == (0, "found", "3", "4"), done.err
    assert journal(project).startswith(so_far)
    assert done.verdict["component"] == {
        "carries": ["helper (1 to 2)"],
        "to_load": [],
        "others": ["driver (3 to 4)"],
        "is_smallest": True,
    }
    assert len(list(project.folder.glob("cache/stacks/*/perfgate-stack.json"))) == 2

    assert project("bundle", "-o", "out.zip").code == 0
    files = texts_in(project.folder / "out.zip")
    for said in ("Last good: 3", "First bad: 4", "helper (1 to 2)", "the transfer"):
        assert said in files["report.md"]
    assert "helper==2" in files["reproducer/run.sh"]
    everything = "".join(files.values())
    assert [s for s in ("a1b2c3d4e5", f"{os.path.expanduser('~')}/") if s in everything] == []  # noqa: PTH111
    rows = list(csv.DictReader(files["samples.csv"].splitlines()))
    assert {(row["side"], row["node"]) for row in rows} == {("good", "node1"), ("bad", "node1")}
    slices = [e for e in json.loads(files["timeline.json"])["traceEvents"] if e["ph"] == "X"]
    slices.sort(key=lambda event: event["ts"])
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1 for a, b in pairwise(slices))
    assert {event["pid"] for event in slices} == {1, 2}


@pytest.mark.smoke
def test_a_wrong_result_is_bisected_past_a_stack_that_does_not_load(project, pocl, fault):
    wrong = fault("wrong", "stream")
    own = {"a": wrong, "b": wrong, "c": fault("vanish"), "d": {}}
    declare(project, {name: {"conda": [POCL]} | more for name, more in own.items()})
    done = project("bisect", "--stacks", "a,b,c,d", "--fix", "-k", "kernel.stream-int", "--json")
    assert answer(done) == (3, "range", "d", "b")
    assert "it is fixed between b and d; c could not be measured" in done.err
    assert done.verdict["symptom"]["code"] == "wrong-result"
    assert kept_by(project) == (["bisect"], {"cpu a": "✕ regression", "cpu b": "✕ regression"})
    (kept,) = project.folder.glob("perfgate-results/*/report.html")
    assert 'href="pair/' not in kept.read_text()

    assert project("bundle", "--keep-private").code == 0
    folder = project.folder / "reports/bundle/reproducer"
    subprocess.run(["sh", "-n", folder / "run.sh"], check=True)
    env = {"OCL_ICD_VENDORS": str(pocl / "etc/OpenCL/vendors/pocl.icd"), "HOME": str(folder)}
    env["PATH"] = os.environ["PATH"]
    for side, more in (("good", {}), ("bad", wrong["env"])):
        argv = [sys.executable, "reproduce.py", side]
        said = subprocess.check_output(argv, cwd=folder, env=env | more, text=True)
    assert "bad: wrong result: " in said


def test_system_drivers_are_loaded_by_hooks_proved_and_rolled_back(project, pocl, fault):
    """The hook does nothing for `b`, and the node is slow under `c`."""
    shim = fault("slow-write")["env"]["LD_PRELOAD"]
    project.write("loaded", "export POCL_DRIVER_VERSION_OVERRIDE=d\n")
    slow = f"export LD_PRELOAD={shim} FAULT=slow-write FAULT_AMOUNT=0.03"
    project.write(
        "hook.sh",
        'echo "$1 $2" >>hooks.log; [ "$1" != apply ] && [ "$1" != rollback ] && exit\n'
        f'[ "$2" = b ] && exit; echo "export POCL_DRIVER_VERSION_OVERRIDE=$2" >loaded\n'
        f'[ "$2" = a ] || echo "{slow}" >>loaded\n',
    )
    node = {"launcher": ["sh", "-c", f'. {project.folder}/loaded; exec "$@"', "sh"]}
    node["icd"] = str(pocl / "lib/libpocl.so.2")
    hooks = {
        name: f"sh hook.sh {name} {{stack}}" for name in ("reserve", "apply", "rollback", "release")
    }
    canary = {"rounds": 2, "reboot_wait": "0s", "hooks": hooks}
    declare(project, {name: node | {"expect": {"driver": name}} for name in "abc"}, canary=canary)
    command = ["bisect", "--stacks", "a,b,c", *COPY, "--json"]
    assert "Add --apply" in project(*command).err

    first = project.start(*command, "--apply", forks=True)
    wait_for(lambda: '"trial"' in journal(project))
    first.kill()
    first.communicate()
    other = project("bisect", "--stacks", "a,c", *COPY, "--apply")
    assert (other.code, "--abort" in other.err) == (2, True)
    done = project(*command, "--apply")
    assert answer(done) == (3, "range", "a", "c"), done.err
    assert "expected driver b, but c is loaded" in done.verdict["points"][1]["reason"]
    log = (project.folder / "hooks.log").read_text().splitlines()
    assert log[:4] == ["reserve a", "apply a", "apply c", "apply b"]
    assert (log.count("reserve a"), log[-2:]) == (1, ["rollback a", "release a"])
    assert "is over already" in project("bisect", "--abort").err

    # Back to where the node is held, and now its rollback fails at first.
    lines = journal(project).splitlines(keepends=True)
    held = next(n for n, line in enumerate(lines) if '"rollback"' in line)
    project.write("reports/bisect/journal.jsonl", "".join(lines[:held]))
    project.write("loaded", "export POCL_DRIVER_VERSION_OVERRIDE=c\n")
    hook = (project.folder / "hook.sh").read_text()
    project.write("hook.sh", "exit 1")
    drained = project("bisect", "--abort")
    assert (drained.code, "Mend that, and run" in drained.out) == (4, True)
    project.write("hook.sh", hook)
    assert project("bisect", "--abort").code == 0
    assert (project.folder / "loaded").read_text().endswith("=a\n")


def test_git_bisect_finds_a_commit_past_one_that_does_not_build(project):
    kernel = "kernel void k(global float *a) {{ float x = a[get_global_id(0)];\n{}\n"
    kernel += "a[get_global_id(0)] = x; }}"
    slow = "for (int n = 0; n < 3000; n++) x = sqrt(x * x);"
    own = {
        "source": "k.cl",
        "kernel": "k",
        "global": [1024],
        "args": [{"buffer": "float32", "count": 1024}],
    }
    project.matrix(benchmarks={"k": own | {"check": False}}, policy=POLICY)
    project.write(".gitignore", "reports/\nlocks/\n")
    project.git("init", "--quiet")
    commits = []
    for number, body in enumerate(["", "", "oops", "", slow, slow]):
        project.write("k.cl", kernel.format(f"{body} // {number}"))
        commits.append(project.commit(f"change {number}"))
    gate = ["gate", "--against", commits[0], "--git-bisect"]
    project.git("bisect", "start", commits[-1], commits[0])
    said = project.git("bisect", "run", *stand_in("command"), *gate)
    assert f"{commits[4]} is the first bad commit" in said
    assert f"# skip: [{commits[2]}]" in project.git("bisect", "log")
    project.write("matrix.yaml", "not: [yaml")
    assert project(*gate).code == 125
    project.git("checkout", "matrix.yaml")
    for mistake in (["--sku", "nope"], ["--no-such-flag"]):
        assert project("gate", "--git-bisect", *mistake).code == 128


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--stacks", "old"], "two or more different stacks"),
        (["--stacks", "old,neww"], "Did you mean 'new'?"),
        (["--stacks", "old,new", "--good", "1"], "does not go with"),
        (["--package", "x", "--good", "one", "--bad", "2"], "'one' is not a version"),
        (["--package", "x", "--good", "1"], "needs two versions"),
        (["--stacks", "old,new", "--apply"], "there is no apply hook"),
        (["--abort"], "there is no bisect here"),
    ],
)
def test_a_question_that_cannot_be_asked_says_why(project, args, said):
    project.matrix()
    done = project("bisect", *args)
    assert (done.code, said in done.err) == (2, True), done.err


def test_a_small_first_step_is_reported_beside_the_large_one():
    def point(name, change):
        ends = {"change": change, "low": change * 0.9 - 0.01, "high": change * 1.1 + 0.01}
        metric = Metric(None, None, None, "b", "median", "s", tolerance=0.05, **ends)
        return Point(name, Mark.GOOD, metric=metric)

    points = [
        point(name, change)
        for name, change in zip("abcdef", (0, 0.01, 0.2, 6, 6.2, 0), strict=True)
    ]
    steps = steps_between(points, Symptom(Target(), "b", points[4].metric))
    assert [(s.before, s.after, s.worse) for s in steps] == [
        ("b", "c", True),
        ("c", "d", True),
        ("e", "f", False),
    ]


def test_a_crash_that_comes_late_is_waited_for_and_reproduced(project, pocl):
    """Each fourth process of `b` and `c` dies."""
    project.write(
        "own.py",
        "import os\ndef setup(device):\n"
        "    with open(os.environ.get('COUNT', os.devnull), 'a') as file:\n"
        "        file.write('x')\n        file.flush()\n"
        "        if 'COUNT' in os.environ and file.tell() % 4 == 0: os.abort()\n"
        "    return lambda: None\n",
    )
    stacks = {name: {"conda": [POCL], "env": {"COUNT": name}} for name in "bc"}
    declare(
        project, {"a": {"conda": [POCL]}} | stacks, benchmarks={"own": {"python": "own.py:setup"}}
    )
    done = project("bisect", "--stacks", "a,b,c", "-k", "own", "--no-component", "--json")
    assert answer(done) == (0, "found", "a", "b")
    assert "about one process of 3" in done.verdict["reason"]

    assert project("bundle").code == 0
    assert "own.py and what it needs" in (project.folder / "reports/bundle/report.md").read_text()
    env = {
        "OCL_ICD_VENDORS": str(pocl / "etc/OpenCL/vendors/pocl.icd"),
        "HOME": str(project.folder),
    }
    project.write("b", "xxx")
    argv = [sys.executable, "reports/bundle/reproducer/reproduce.py"]
    assert subprocess.run(argv, cwd=project.folder, env=env | {"COUNT": "b"}).returncode == -6


def test_another_matrixs_gate_is_passed_over(project):
    gate = ROOT / "tests/fixtures/bisect-1/pair"

    def benchmarks_with(candidate):
        declare(project, {"a": {"conda": [POCL]}, candidate: {"conda": [POCL], "env": {"A": 1}}})
        plan = read_plan(project.folder / "matrix.yaml")
        return question(plan, Flags(stacks=["a", candidate]), gate, Progress())[1].globs

    assert (benchmarks_with("2025.0.0"), benchmarks_with("b")) == (("kernel.stream-int",), ())
