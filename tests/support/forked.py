"""The perfgate command as a program of fork_server.py, whose workers and agents are forks too.

The imports take longer than most commands of the tests, and than most rounds. Each command and each
worker still gets a process of its own, with its own arguments, variables, folder and streams.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import perfgate
from perfgate.children import CLIENT, Child
from tests.support import fork_server
from tests.support.fork_server import Fork, NoServer, for_command, for_worker, of_python
from tests.support.shim import kernel_cache

IDLE_SECONDS = 600
# This is the command in a new interpreter, for a test that needs its process. Workers are forks.
_IN_NEW_PYTHON = f"""import sys
sys.path.append({fork_server.ROOT!r})
from tests.support import forked
forked.main(forked.kernel_cache(), sys.argv[1:], None)
"""
WITH_FORKS = [sys.executable, "-Pc", _IN_NEW_PYTHON]
_CLONE_NEWUSER, _CLONE_NEWNS = 0x10000000, 0x20000


def stand_in(kind, folder=None):
    """Returns the words that start a forked `command` or `worker` from any process."""
    return [sys.executable, "-IS", fork_server.__file__, folder or kernel_cache(), kind]


def write_program(folder):
    """Writes a `perfgate` that forks into a folder for PATH, and returns its path."""
    program = Path(folder, "perfgate")
    program.write_text(f'#!/bin/sh\nexec {shlex.join(stand_in("command"))} "$@"\n')
    program.chmod(0o755)
    return program


def can_fork(env):
    """Whether the variables that an interpreter reads as it starts are those of this one."""
    return of_python(env) == of_python(os.environ)


def run_forked(args, folder, env, timeout, mounts=None):
    """Returns the command's exit code, stdout and stderr."""
    with (
        Path(os.devnull).open() as nothing,
        tempfile.NamedTemporaryFile() as out,
        tempfile.NamedTemporaryFile() as err,
    ):
        streams = [file.fileno() for file in (nothing, out, err)]
        env = {name: str(value) for name, value in env.items()}
        fork = Fork(*for_command(kernel_cache(), args, env, str(folder), streams, mounts))
        try:
            assert fork.wait(timeout) is not None, f"perfgate {args} has not ended"
        finally:
            fork.kill()
        return fork.returncode, *(Path(file.name).read_text() for file in (out, err))


class _WorkerArgv(tuple):
    """A worker's command line, which knows the backend that the worker will be told to load."""

    backend = ""


class _ForkedWorker(Fork):
    """What perfgate uses of a `Child`."""

    def __init__(self, folder, backend, env, stderr):
        (its_in, to_it), (from_it, its_out) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        try:
            super().__init__(*for_worker(folder, backend, env, [its_in, its_out, stderr.fileno()]))
        finally:
            os.close(its_in)
            os.close(its_out)

    def wait(self, timeout=None):
        if super().wait(timeout) is None:
            raise subprocess.TimeoutExpired("a worker", timeout)
        return self.returncode


def _start_worker(folder, argv, env, **options):
    launcher, backend = list(argv[:-3]), getattr(argv, "backend", "")
    if argv[-3] == sys.executable and argv[-1].endswith("/node/bootstrap.py"):
        if launcher:  # The server that this starts must outlive it.
            words = [*launcher, *stand_in("worker", folder), backend]
            return Child(words, env, **options | {"lifetime": CLIENT})
        with suppress(NoServer):
            return _ForkedWorker(folder, backend, dict(env), options["stderr"])
    return Child(argv, env, **options)


def fork_children(folder, patch=setattr):
    """Makes forks of this process's workers, and of the local transport's agents."""
    from perfgate.measure import process
    from perfgate.measure.stacks.environment import ReadyStack
    from perfgate.transport import local

    def note_backend(ready, *args, initialise=ReadyStack.__init__, **fields):
        initialise(ready, *args, **fields)
        argv = _WorkerArgv(ready.command.argv)
        argv.backend = ready.greeting["backend"]
        object.__setattr__(ready, "command", replace(ready.command, argv=argv))

    def start_agent(argv, *args, execute=local.execute):
        is_ours = argv[:3] == [sys.executable, "-Pm", "perfgate"]
        return execute([*stand_in("command", folder), *argv[3:]] if is_ours else argv, *args)

    patch(ReadyStack, "__init__", note_backend)
    patch(local, "execute", start_agent)
    patch(process, "Child", partial(_start_worker, folder))


def _enter(mounts):
    """Does what `unshare -rm` does, and then runs a stand-in node's script."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWUSER | _CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot unshare")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    subprocess.run(["sh", "-ec", f"mount --make-rprivate /\n{mounts}"], check=True)


def load():
    """Imports all that a command may need. No backend is among it."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.fsync = lambda file: None
    source = Path(perfgate.__file__).parent
    for path in source.rglob("[!_]*.py"):
        parts = path.relative_to(source.parent).with_suffix("").parts
        if "backends" not in parts:
            with suppress(ImportError):  # A workload may need a package that only its stack has.
                import_module(".".join(parts))
    for name in ("scipy.special", "scipy.optimize", "pandas"):
        import_module(name)
    _fill_caches()


def _fill_caches():
    """Builds the validators, templates, patterns and tables that each command would build."""
    import typer.main
    from ruamel.yaml import YAML

    from perfgate import agent
    from perfgate.cli.app import app
    from perfgate.fleet.job import Reply, Request
    from perfgate.matrix.schema import Matrix
    from perfgate.measure import plugins
    from perfgate.measure.stacks import variables
    from perfgate.model.baseline import Baseline
    from perfgate.model.plan import Stack
    from perfgate.model.run import Run
    from perfgate.node.benchmarks import catalog
    from perfgate.report import html
    from perfgate.scrubber.text import hide_by_form
    from perfgate.store import documents, files

    typer.main.get_command = cache(typer.main.get_command)
    typer.main.get_command(app)
    YAML(typ="safe", pure=True).load(files.decode_text(b"{a: [1, 1.5x, -, true, n, 2027-01-01]}"))
    hide_by_form("--token=a https://b:c@d")
    variables.inherited(Stack("")), variables.private_values(Stack(""))
    for edition in range(catalog.EDITION):
        catalog.built_in(catalog.ANY_DEVICE, edition=edition + 1)
    Matrix.model_rebuild()
    jobs = agent._JOBS.values()
    for kind in (Run, Baseline, *(Request[j] for j in jobs), *(Reply[j.result_type] for j in jobs)):
        documents._adapter(kind)
    for group in (plugins.APIS, plugins.BACKENDS, plugins.PROBES):
        plugins.plugins(group, None)
    for name in html._environment().list_templates(extensions=["html"]):
        html._environment().get_template(name)


def main(folder, args, mounts):
    from perfgate.cli.app import main

    tempfile.tempdir = None
    if mounts:
        _enter(mounts)
    if not os.environ.get("PERFGATE_TEST_FRESH"):
        fork_children(folder)
    sys.argv = ["perfgate", *args]
    main()


def ended(folder, args, mounts):
    """A command leaves nothing for the server to do."""
