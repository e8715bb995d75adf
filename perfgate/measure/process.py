"""A worker process takes requests with deadlines, and leaves nothing behind when it is ended."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from perfgate.children import Child
from perfgate.model.findings import Code, Fault
from perfgate.node import wire

LOG_BYTES = 8000
_KILL_WAIT = 5.0
_POLL = 0.5


class Cause(Enum):
    """Why a worker failed, where a caller needs to know more than the fault's code."""

    EXITED = auto()  # It ended with a status, as Python or a launcher does, and not by a signal.
    MODULE_MISSING = auto()  # It could not import what its backend or a probe needs.


class WorkerFault(Exception):
    """A request to a worker, or a run of a program, has failed with this fault."""

    def __init__(self, fault: Fault, cause: Cause | None = None, begun: int = -1) -> None:
        super().__init__(fault.message)
        self.fault = fault
        self.cause = cause
        self.begun = begun  # A rank that hangs has begun so many collectives.


@dataclass(frozen=True)
class Command:
    """The command line and the environment that start a worker."""

    argv: tuple[str, ...]
    env: dict[str, str]
    scrub: Callable[[str], str]  # It takes the environment's secrets out of the worker's words.


class WorkerProcess:
    """One running worker. Its answers come in the order of the requests."""

    def __init__(self, command: Command, timeout: float) -> None:
        self._scrub = command.scrub
        self._timeout = timeout
        self.patience = 0.0  # Every wait is longer by this many seconds.
        self._timeouts: list[float] = []  # There is one for each request not yet answered.
        self._received = b""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by stop()
        try:
            self._process = Child(
                command.argv,
                command.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            self._log.close()
            message = f"cannot start {command.argv[0]}: {error.strerror}"
            raise WorkerFault(Fault(Code.WORKER_FAILED, message)) from None

    def send(self, do: str, timeout: float | None = None, /, **args: Any) -> None:
        assert self._process.stdin
        timeout = (timeout or self._timeout) + self.patience
        self._timeouts.append(timeout)
        # If the worker has died, receive() tells how.
        with suppress(BrokenPipeError):
            self._process.stdin.write(wire.encode({"do": do, "args": args, "timeout": timeout}))
            self._process.stdin.flush()

    def receive(self) -> Any:
        timeout, reply = self._timeouts.pop(0), None
        deadline = time.monotonic() + timeout
        while reply is None:
            line = self._line(deadline)
            if line is None:
                message = f"no answer within {timeout:g} s"
                raise WorkerFault(Fault(Code.HANG, message, log=self.output()))
            reply = wire.decode(line)
        if "fault" in reply:
            message, log = self._scrub(reply["message"]), self._scrub(reply.get("log", ""))
            if reply["fault"] == Code.DRIVER_ERROR:
                log = self.output()  # Some bindings print the reason, and raise without it.
            fault = Fault(Code(reply["fault"]), message, log=log[:LOG_BYTES])
            cause = Cause.MODULE_MISSING if reply.get("module_missing") else None
            raise WorkerFault(fault, cause, reply.get("begun", -1))
        return reply["value"]

    def wait_for_answer(self) -> None:
        """Waits until the worker has begun to answer, or has ended. `receive` tells which."""
        assert self._process.stdout
        select.select([self._process.stdout], [], [], self._timeouts[0])

    def ask(self, do: str, timeout: float | None = None, /, **args: Any) -> Any:
        self.send(do, timeout, **args)
        return self.receive()

    def _line(self, deadline: float) -> bytes | None:
        assert self._process.stdout
        pipe = self._process.stdout.fileno()
        while b"\n" not in self._received:
            if select.select([pipe], [], [], min(max(deadline - time.monotonic(), 0), _POLL))[0]:
                if chunk := os.read(pipe, 1 << 16):
                    self._received += chunk
                    continue
            # A child of the driver's can hold the pipe open after the worker has died.
            elif self._process.poll() is None:
                if time.monotonic() > deadline:
                    return None
                continue
            raise self._death()
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _death(self) -> WorkerFault:
        code, message, cause = Code.CRASH, "the worker died", None
        with suppress(subprocess.TimeoutExpired, ValueError):
            status = self._process.wait(_KILL_WAIT + self.patience)
            if status >= 0:
                message, cause = f"the worker exited with status {status}", Cause.EXITED
            elif -status == signal.SIGALRM:
                code, message = Code.HANG, "the worker gave up waiting for the driver"
            else:
                message = f"the worker died of {signal.Signals(-status).name}"
        return WorkerFault(Fault(code, message, log=self.output()), cause)

    def output(self) -> str:
        """The end of what the worker and its driver have printed."""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 2 * LOG_BYTES, max(size - 2 * LOG_BYTES, 0))
        return self._scrub(tail.decode(errors="replace"))[-LOG_BYTES:].strip()

    def kill(self) -> None:
        """Kills the worker, with its launcher and the driver's compilers."""
        self._process.kill()

    def finish(self, timeout: float) -> int | None:
        """Closes its input, and returns its status if it then ends by itself in time."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def close(self) -> None:
        self.stop()

    def stop(self) -> Fault | None:
        """Ends the worker, or says that it cannot be ended."""
        self.kill()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                assert stream
                stream.close()
        try:
            self._process.wait(_KILL_WAIT + self.patience)
        except subprocess.TimeoutExpired:
            return Fault(
                Code.WORKER_UNKILLABLE, f"process {self._process.program_pid} survives SIGKILL"
            )
        return None
