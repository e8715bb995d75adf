"""Runs a program with a deadline, and a bound on what it may print."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

MOST_BYTES = 2**27
_TAIL, _POLL, _GRACE = 2000, 0.05, 10.0


class Cancelled(Exception):
    """The controller is ending."""


@dataclass(frozen=True)
class Output:
    failure: str | None  # how it ended, unless it ended well
    stdout: bytes = b""
    stderr: str = ""  # its end
    timed_out: bool = False

    @property
    def complaint(self) -> str:
        said = self.stderr or self.stdout[-_TAIL:].decode(errors="replace")
        last = said.strip().rpartition("\n")[2].strip()[:300]
        return f"{self.failure}: {last}" if last else str(self.failure)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def execute(
    argv: Sequence[str],
    timeout: float,
    stdin: bytes = b"",
    cancel: threading.Event | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    inherit: bool = True,
    merged: bool = False,
) -> Output:
    """`inherit` is of the environment. `merged` puts stderr into stdout."""
    name = Path(argv[0]).name
    # Files, since a pipe stays open for as long as any daemon that the program started.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                argv,
                stdin=given,
                stdout=out,
                stderr=out if merged else err,
                env={**(os.environ if inherit else {}), **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            return Output(f"cannot start {argv[0]}: {error.strerror}")
        deadline, failure, timed_out = time.monotonic() + timeout, None, False
        try:
            while not failure and process.poll() is None:
                if cancel and cancel.is_set():
                    raise Cancelled
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL)
                if _size(out) + _size(err) > MOST_BYTES:
                    failure = f"{name} printed more than {MOST_BYTES >> 20} MiB"
                elif time.monotonic() > deadline and process.poll() is None:
                    failure, timed_out = f"{name} did not end within {timeout:g} s", True
        finally:
            _end(process)
        if not failure and process.returncode:
            failure = f"{name} ended with status {process.returncode}"
        tail = os.pread(err.fileno(), _TAIL, max(_size(err) - _TAIL, 0))
        out.seek(0)
        return Output(
            failure, out.read(MOST_BYTES), tail.decode(errors="replace").strip(), timed_out
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    """Gently first: srun then cancels its job, and an agent ends its workers."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_GRACE)
