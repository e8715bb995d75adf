"""Starts child processes that end when perfgate does, however it ends."""

import errno
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# A program whose environment names a container's socket is started there. See supervisor.py.
CONTAINER_VARIABLE = "PERFGATE_CONTAINER"
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
Stream = IO[bytes] | int | None


@dataclass(frozen=True)
class Lifetime:
    """The rule for when a program and its descendants are ended."""

    with_descendants: bool  # All that it started ends when it does, daemons included.
    grace: float  # The seconds between SIGTERM and SIGKILL.
    may_finish: bool = False  # If perfgate dies, the program runs on until its timeout.


CONTAINED = Lifetime(with_descendants=True, grace=2.0)
# A ControlPersist master outlives its ssh, and srun needs time to cancel its job.
CLIENT = Lifetime(with_descendants=False, grace=10.0)
# Half an install is worse than a whole one, and a hook may start a daemon on purpose.
HOOK = Lifetime(with_descendants=False, grace=10.0, may_finish=True)


class Child(subprocess.Popen[bytes]):
    """A program that runs under a supervisor process (supervisor.py).

    The streams and the return code are the program's. `pid` is the supervisor's, so end a child
    with `terminate` or `kill` and never by its id. Like Popen, it raises OSError if the program
    cannot start. `env` is the whole environment, and `timeout` matters only to a HOOK. The
    supervisor keeps the descriptor `lock` open until the program has ended.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        cwd: Path | None = None,
        lifetime: Lifetime = CONTAINED,
        timeout: float = 0.0,
        lock: int | None = None,
    ) -> None:
        self._orders, far_end = socket.socketpair()
        self._close_orders = weakref.finalize(self, self._orders.close)
        with far_end:
            descriptors = [far_end.fileno()] if lock is None else [far_end.fileno(), lock]
            super().__init__(
                [sys.executable, "-IS", str(_SUPERVISOR), *map(str, descriptors)],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                pass_fds=descriptors,
                start_new_session=True,
            )
        words = [os.fsencode(word) for word in argv]
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        container = variables.pop(os.fsencode(CONTAINER_VARIABLE), None)
        patience = timeout if lifetime.may_finish else 0.0
        request = (words, variables, lifetime.with_descendants, lifetime.grace, patience)
        self._orders.sendall(marshal.dumps((container, request)))
        # The reply is the program's id, or a negated error number.
        self.program_pid = int(self._orders.recv(32) or -errno.ECHILD)
        if self.program_pid < 0:
            self.communicate()
            raise OSError(-self.program_pid, os.strerror(-self.program_pid))

    def terminate(self) -> None:
        """Sends SIGTERM to the program's process group, and SIGKILL after the grace."""
        self._order(signal.SIGTERM)

    def kill(self) -> None:
        self._order(signal.SIGKILL)

    def let_go(self) -> None:
        """Leaves the program to its supervisor, as if perfgate had died."""
        self._close_orders()

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        self._close_orders()
        return status

    def _order(self, number: int) -> None:
        with suppress(OSError):  # It has ended already.
            self._orders.send(bytes([number]))


def end_with_reader(descriptor: int) -> None:
    """Sends this process SIGTERM once nobody reads from its pipe or socket any more.

    The end of an ssh client does not end its command, which would keep the node's devices open.
    """

    def watch() -> None:
        poll = select.poll()
        poll.register(descriptor, 0)  # Errors and hang-ups are reported without being asked for.
        poll.poll()
        signal.pthread_kill(main, signal.SIGTERM)

    main = threading.get_ident()
    threading.Thread(target=watch, daemon=True).start()
