"""The small process that stands between perfgate and a program, and ends the program with it.

It reads its orders from a socket whose other end only perfgate holds. The kernel closes that end
however perfgate dies, even of SIGKILL. The supervisor sleeps while the program runs, and it has
loaded all that it needs before the program starts, so it takes no time from a measurement.

A program that belongs in a container is handed, with its streams and orders, to a supervisor there.

It runs as a script without site packages, and imports nothing of perfgate. See children.py.
"""

import ctypes
import errno
import marshal
import os
import resource
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_ORPHAN_WAIT = 2.0  # An orphan that hangs in a driver, or belongs to root, cannot be killed.
_NEVER = float("inf")


def _spawn(argv: list[bytes], env: dict[bytes, bytes]) -> int:
    """Starts the program in a process group of its own, and leaves the standard streams to it."""
    os.putenv("PATH", env.get(b"PATH", os.defpath))  # posix_spawnp searches the caller's PATH.
    ignored_by_python = [signal.SIGPIPE, signal.SIGXFSZ]
    program = os.posix_spawnp(argv[0], argv, env, setpgroup=0, setsigdef=ignored_by_python)
    os.closerange(0, 3)
    return program


def _signal(pid: int, number: int) -> None:
    """Signals a process, or a process group if `pid` is negative."""
    try:  # noqa: SIM105 - importing contextlib would slow every start down
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


def _wait(
    program: int, orders: int, signals: int, grace: float, patience: float
) -> tuple[int, bool]:
    """Returns the program's wait status, and whether the program was told to end.

    Each byte from `orders` or `signals` is the number of a signal.
    """
    sources, started = [orders, signals], time.monotonic()
    terminate_at, kill_at, told = _NEVER, _NEVER, False
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == program:
            return status, told
        if pid:
            continue  # It was an adopted orphan.
        now = time.monotonic()
        if now >= terminate_at and not told:
            _signal(-program, signal.SIGTERM)
            kill_at, told = min(kill_at, now + grace), True
        if now >= kill_at:
            _signal(-program, signal.SIGKILL)
            kill_at, told = _NEVER, True
        due = kill_at if told else min(kill_at, terminate_at)
        for source in select.select(sources, [], [], None if due == _NEVER else due - now)[0]:
            try:
                numbers = os.read(source, 64)
            except ConnectionError:
                numbers = b""
            if not numbers:  # perfgate is gone.
                sources.remove(source)
                terminate_at = min(terminate_at, started + patience)
            if signal.SIGTERM in numbers:
                terminate_at = now
            if signal.SIGKILL in numbers:
                kill_at = now


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            children.append(int(pid))
    return children


def _kill_orphans() -> None:
    """Kills what the program left. The children of each orphan become this process's in turn."""
    deadline = time.monotonic() + _ORPHAN_WAIT
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for child in _children():
            _signal(child, signal.SIGKILL)
        time.sleep(0.002)


def _exit_like(status: int) -> None:
    """Ends as the program ended, so that perfgate sees the program's own status or signal."""
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _hand_over(container: bytes, orders: int, request: tuple[bytes, ...]) -> int:
    """Has the container that listens at this path run the program. Returns its wait status."""
    import socket

    place = (os.readlink("/proc/self/cwd"), os.sched_getaffinity(0))  # noqa: PTH115
    folder, name = os.path.split(container)
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            os.chdir(folder)  # A socket's path may have only 108 bytes.
            connection.connect(name)
            socket.send_fds(connection, [b"."], [0, 1, 2, orders])
            connection.sendall(marshal.dumps((request, *place)))
        except OSError as error:
            os.write(orders, b"%d" % -(error.errno or errno.EIO))
            return 0
        connection.shutdown(socket.SHUT_WR)
        os.closerange(0, 3)
        os.close(orders)
        # Without an answer, the whole container was killed.
        return int(connection.recv(32) or signal.SIGKILL)


def supervise(
    orders: int,
    argv: list[bytes],
    env: dict[bytes, bytes],
    with_descendants: bool,
    grace: float,
    patience: float,
) -> int:
    """Runs a program to its end, and returns its wait status."""
    os.set_inheritable(orders, False)
    if with_descendants and sys.platform == "linux":
        # A subreaper inherits the orphans below it, even those that have left the session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    orders = os.dup(orders)  # This is a low number. `select` takes none above 1,023.
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        program = _spawn(argv, env)
    except (OSError, ValueError) as error:
        os.write(orders, b"%d" % -getattr(error, "errno", errno.EINVAL))
        return 0
    try:  # noqa: SIM105
        os.write(orders, b"%d" % program)
    except ConnectionError:
        pass  # perfgate is gone already, which _wait finds out too.
    status, told = _wait(program, orders, signals, grace, patience)
    if with_descendants or told:
        _signal(-program, signal.SIGKILL)
        _kill_orphans()
    return status


def main() -> None:
    orders, *locks = map(int, sys.argv[1:])
    for descriptor in locks:  # A daemon that the program starts must not keep a lock.
        os.set_inheritable(descriptor, False)
    with os.fdopen(orders, "rb", closefd=False) as file:
        container, request = marshal.load(file)
    _exit_like(_hand_over(container, orders, request) if container else supervise(orders, *request))


if __name__ == "__main__":
    main()
