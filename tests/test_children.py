"""What perfgate starts ends with it. All the processes here are real."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from perfgate.children import CLIENT, HOOK
from perfgate.commands import execute
from perfgate.measure.process import Command, WorkerProcess
from tests.conftest import wait_for

# A background child, a grandchild that ignores SIGTERM, and a daemon with no environment.
FAMILY = """
sleep 600 & echo $! > child
(trap '' TERM; sleep 600 & echo $! > grandchild; wait) &
(env -i setsid sh -c 'echo $$ > daemon; exec sleep 600' &)
until [ -s grandchild ] && [ -s daemon ]; do sleep 0.01; done
echo $$ > program
"""
MEMBERS = ("child", "grandchild", "daemon", "program")
PRELUDE = """
import os, sys
from perfgate.children import CLIENT, HOOK
from perfgate.commands import execute
from perfgate.measure.process import Command, WorkerProcess
argv = ("sh", "-c", sys.argv[1])
"""


@pytest.fixture
def living(tmp_path, monkeypatch):
    """Tells which members of the family still run."""
    monkeypatch.chdir(tmp_path)

    def members():
        found = {}
        for name in MEMBERS:
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ValueError):
                process = psutil.Process(int((tmp_path / name).read_text()))
                if process.status() != psutil.STATUS_ZOMBIE:
                    found[name] = process
        return found

    yield members
    for process in members().values():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_the_parent_of(script, statement, living):
    with subprocess.Popen([sys.executable, "-c", PRELUDE + statement, script]) as parent:
        wait_for(lambda: len(living()) == len(MEMBERS))
        parent.kill()


def test_nothing_outlives_a_program_that_ends(living, tmp_path):
    assert execute(["sh", "-c", FAMILY], 60).failure is None
    assert all((tmp_path / name).exists() for name in MEMBERS)
    assert living() == {}


@pytest.mark.slow
def test_nothing_outlives_a_timeout(living, tmp_path):
    assert execute(["sh", "-c", FAMILY + "trap '' TERM; sleep 600"], 2).timed_out
    assert (tmp_path / "program").exists()
    assert living() == {}


def test_nothing_outlives_a_worker(living):
    worker = WorkerProcess(Command(("sh", "-c", FAMILY + "wait"), dict(os.environ), str), 60)
    wait_for(lambda: len(living()) == len(MEMBERS))
    assert worker.stop() is None
    assert living() == {}


@pytest.mark.parametrize(
    "statement",
    ["execute(argv, 600)", "WorkerProcess(Command(argv, dict(os.environ), str), 600).ask('hello')"],
)
def test_nothing_outlives_a_killed_perfgate(living, statement):
    kill_the_parent_of(FAMILY + "wait", statement, living)
    wait_for(lambda: not living())


@pytest.mark.parametrize("lifetime", [CLIENT, HOOK])
def test_ssh_and_hooks_may_leave_a_daemon(living, lifetime):
    assert execute(["sh", "-c", FAMILY], 60, lifetime=lifetime).failure is None
    assert set(living()) == {"child", "grandchild", "daemon"}


def test_a_client_ends_with_a_killed_perfgate_and_its_master_stays(living):
    kill_the_parent_of(FAMILY + "wait", "execute(argv, 600, lifetime=CLIENT)", living)
    wait_for(lambda: set(living()) == {"daemon"})


def test_a_hook_finishes_after_perfgate_is_killed(living, tmp_path):
    script = FAMILY + "until [ -e go ]; do sleep 0.01; done; sleep 0.3; echo whole; touch done"
    kill_the_parent_of(script, "execute(argv, 600, lifetime=HOOK)", living)
    (tmp_path / "go").touch()
    wait_for(lambda: "program" not in living())
    assert (tmp_path / "done").exists()


@pytest.mark.slow
def test_a_hook_keeps_its_timeout_after_perfgate_is_killed(living):
    kill_the_parent_of(FAMILY + "wait", "execute(argv, 3, lifetime=HOOK)", living)
    wait_for(lambda: "program" not in living())


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 7", 7), *((f"kill -{n} $$", -n) for n in (signal.SIGSEGV, signal.SIGKILL, 13, 15))],
)
def test_the_status_is_the_programs_own(script, status):
    assert execute(["sh", "-c", script], 60).failure == f"sh ended with status {status}"


def test_a_program_gets_exactly_its_environment_and_is_found_on_its_path(tmp_path):
    (tmp_path / "show").symlink_to("/usr/bin/env")
    output = execute(["show"], 60, env={"PATH": str(tmp_path), "WORD": "é"}, inherit=False)
    assert output.stdout.decode() == f"PATH={tmp_path}\nWORD=é\n"
    assert execute(["show"], 60).failure == "cannot start show: No such file or directory"


def test_an_installer_ends_with_a_killed_perfgate(project, living):
    """The build backend of a source tree stands for a download that hangs."""
    project.env["PERFGATE_CACHE"] = str(project.folder / "cache")
    backend = "[build-system]\nrequires = []\nbuild-backend = 'slow'\nbackend-path = ['.']\n"
    project.write("toy/pyproject.toml", backend)
    script = f"cd {project.folder}{FAMILY}wait"
    project.write("toy/slow.py", f"import os\nos.system({script!r})\n")
    project.write("matrix.yaml", "version: 1\nstacks: {toy: {pip: [./toy]}}\n")
    with project.start("stacks", "install", "toy") as installing:
        wait_for(lambda: len(living()) == len(MEMBERS))
        installing.kill()
    wait_for(lambda: not living())
