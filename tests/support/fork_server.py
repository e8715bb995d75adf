"""Runs a program in a fork of a server that has already done its imports.

A program is a module with `load(*settings)`, which the server calls once, `main(*args)`, which
each fork calls, `IDLE_SECONDS`, and `ended(*args)`, which the server calls after a fork's end.
The first caller starts the server, and all processes of a test run share it.

As a script, `fork_server.py FOLDER command|worker ARGS` stands in for such a program.
It imports little, since its own start is paid for every time.
"""

import fcntl
import marshal
import os
import select
import signal
import socket
import sys
import zlib
from contextlib import suppress

ROOT = __file__.rsplit("/", 3)[0]
_START = """import sys
sys.path.insert(0, sys.argv[1])
from tests.support.fork_server import serve
serve(*sys.argv[2:])
"""
_MOST_BYTES = 2**18
_OF_PYTHON = ("PYTHON", "LC_", "LANG", "TZ")
_READ_AT_START = (*_OF_PYTHON, "LD_", "GLIBC_", "MALLOC_", "OPENBLAS_", "PYOPENCL_", "HOME")


class NoServer(Exception):
    """The server does not start in this environment."""


def _server(folder, program, settings, env):
    """Connects to the server that has this environment and these mounts, or starts it."""
    key = repr((program, settings, sorted(env.items()), os.readlink("/proc/self/ns/mnt"))).encode()  # noqa: PTH115
    path = f"{folder}/{zlib.crc32(key):x}-{zlib.adler32(key):x}.server"
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with open(f"{folder}/servers.lock", "w") as lock, open(f"{folder}/servers.log", "a") as log:  # noqa: PTH123
        fcntl.flock(lock, fcntl.LOCK_EX)
        if line.connect_ex(path):
            import subprocess

            with suppress(FileNotFoundError):
                os.unlink(path)  # noqa: PTH108
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(path)
                listener.listen(128)
                line.connect(path)
                number = listener.fileno()
                argv = [sys.executable, "-Pc", _START, ROOT, str(number), program, *settings]
                # The shell leaves at once, so that the server is no child of whoever needed it.
                subprocess.run(
                    ["/bin/sh", "-c", '"$@" &', "sh", *argv],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    env=env,
                    pass_fds=[number],
                    start_new_session=True,
                )
    return line


class Fork:
    """A running fork, which is killed when its caller ends. `poll` and `wait` are as in Popen."""

    def __init__(self, folder, program, settings, server_env, args, env, cwd, streams):
        self.returncode = None
        request = marshal.dumps((args, env, cwd, os.sched_getaffinity(0)))
        for _ in range(2):  # An idle server may have been about to leave.
            self._line = _server(folder, program, settings, server_env)
            with suppress(ConnectionError):
                socket.send_fds(self._line, [request], streams)
                if answer := self._line.recv(32):
                    self.program_pid = int(answer)
                    return
            self._line.close()
        with open(f"{folder}/servers.log") as log:  # noqa: PTH123
            raise NoServer(log.read()[-2000:])

    def wait(self, timeout=None):
        if self.returncode is None and select.select([self._line], [], [], timeout)[0]:
            self.returncode = int(self._line.recv(32))
            self._line.close()
        return self.returncode

    def poll(self):
        return Fork.wait(self, 0)

    def kill(self):
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)


def of_python(env):
    """Returns the variables that an interpreter reads as it starts."""
    return {name: value for name, value in env.items() if name.startswith(_OF_PYTHON)}


def for_command(folder, args, env, cwd, streams, mounts=None):
    """Returns the arguments of `Fork` for the perfgate command."""
    return folder, "forked", (), of_python(env), (folder, args, mounts), env, cwd, streams


def for_worker(folder, backend, env, streams):
    """Returns the arguments of `Fork` for a worker.

    Workers share a server if they agree in the variables that are read as it starts.
    A preloaded library may read any of them.
    """
    scratch, cwd = env.get("POCL_CACHE_DIR"), os.getcwd()  # noqa: PTH109
    shared = {
        name: value
        for name, value in env.items()
        if name.startswith(_READ_AT_START)
        or ("LD_PRELOAD" in env and not (scratch and scratch in value))
    }
    paths = ":".join(env.get(name, "/") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"))
    is_relative = not all(path.startswith("/") for path in paths.split(":"))
    settings = (backend, cwd if is_relative else "")
    return folder, "forked_worker", settings, shared, (folder, env), env, cwd, streams


def end_servers(folder):
    """Tells each server to leave as soon as its forks have ended."""
    for name in os.listdir(folder):  # noqa: PTH208
        if name.endswith(".server"):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line, suppress(OSError):
                line.connect(f"{folder}/{name}")
                line.send(b"leave")
                line.recv(1)


def _become(program, request, streams, inherited):
    import gc
    import threading
    import traceback

    args, env, cwd, cores = request
    code = 1
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # The shell had it ignored.
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in (*streams, *inherited):
            os.close(descriptor)
        os.chdir(cwd)
        os.sched_setaffinity(0, cores)
        # What the imports have set stays, and what the shell has added goes.
        for name in ("PWD", "OLDPWD", "SHLVL", "_"):
            os.environ.pop(name, None)
        os.environ.update(env)
        gc.enable()
        program.main(*args)
    except SystemExit as end:
        threading._shutdown()
        code = end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


def _kill(pid):
    for target in (-pid, pid):  # It may not have made its own group yet.
        with suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)


def serve(descriptor, name, *settings):
    import gc
    from importlib import import_module

    gc.disable()
    listener, program = (
        socket.socket(fileno=int(descriptor)),
        import_module(f"tests.support.{name}"),
    )
    sys.path.remove(ROOT)
    program.load(*settings)
    gc.freeze()
    forks, watched, idle = {}, {}, program.IDLE_SECONDS
    while ready := select.select([listener, *forks, *watched], [], [], None if forks else idle)[0]:
        source = ready[0]
        if source is listener:
            line = listener.accept()[0]
            message, streams, *_ = socket.recv_fds(line, _MOST_BYTES, 3)
            if not streams:
                idle = 0 if message else idle
                line.close()
                continue
            request = marshal.loads(message)
            if not (pid := os.fork()):
                lines = [listener, line, *(fork[1] for fork in forks.values())]
                _become(program, request, streams, [*forks, *(held.detach() for held in lines)])
            for stream in streams:
                os.close(stream)
            forks[os.pidfd_open(pid)], watched[line] = (pid, line, request[0]), pid
            with suppress(OSError):
                line.send(b"%d" % pid)
        elif source in watched:
            _kill(watched.pop(source))
        else:
            pid, line, args = forks.pop(source)
            os.close(source)
            watched.pop(line, None)
            _kill(pid)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            program.ended(*args)
            with line, suppress(OSError):
                line.send(b"%d" % code)
    os._exit(0)


def _stand_in(folder, kind, *args):
    env, streams = dict(os.environ), [0, 1, 2]
    if kind == "worker":
        fork = Fork(*for_worker(folder, args[0], env, streams))
    else:
        fork = Fork(*for_command(folder, args, env, os.getcwd(), streams))  # noqa: PTH109
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: os.kill(fork.program_pid, number))
    if (code := fork.wait()) < 0:
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    _stand_in(*sys.argv[1:])
