"""Records who holds a lock and since when, so that whoever waits for it can say so."""

import json
import os
import pwd
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from perfgate.model.errors import InputError
from perfgate.store.files import write_atomically

_FORMAT = {"format": "perfgate-holder", "version": 1}


@dataclass(frozen=True)
class Holder:
    """A process that has taken a lock."""

    pid: int
    user: str
    host: str
    since: float  # This is a Unix time.
    birth: str | None  # It tells the process from a later one with the same id.

    @property
    def is_here(self) -> bool:
        return self.host == os.uname().nodename

    @property
    def is_alive(self) -> bool:
        """Whether it is known to run on this host."""
        return self.is_here and self.birth is not None and self.birth == _birth_of(self.pid)

    @property
    def name(self) -> str:
        where = "" if self.is_here else f" on {self.host}"
        return f"process {self.pid} of user {self.user}{where}"

    def __str__(self) -> str:
        since = datetime.fromtimestamp(self.since, UTC)
        day = "" if since.date() == datetime.now(UTC).date() else f"{since:%Y-%m-%d} "
        return f"{self.name}, since {day}{since:%H:%M} UTC"


def _birth_of(pid: int) -> str | None:
    """When a running process started, in clock ticks since the boot."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else fields[19].decode()


def holder_now(pid: int) -> Holder:
    """Describes one of this user's processes, which takes a lock now."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    return Holder(pid, user, os.uname().nodename, time.time(), _birth_of(pid))


def _record_of(lock: Path) -> Path:
    """The record is a file of its own, because the lock file may be the user's."""
    return lock.with_name(f".{lock.name}.holder")


def record_holder(lock: Path, pid: int) -> None:
    """A record that cannot be written only costs a name in a message."""
    content = json.dumps(_FORMAT | {"holder": asdict(holder_now(pid))}).encode()
    with suppress(InputError):
        write_atomically({_record_of(lock): content}, mode=0o644)


def forget_holder(lock: Path) -> None:
    with suppress(OSError):
        _record_of(lock).unlink()


def holder_of(lock: Path) -> Holder | None:
    """The recorded holder, unless it is known to have ended."""
    try:
        holder = Holder(**json.loads(_record_of(lock).read_bytes())["holder"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    has_ended = holder.is_here and holder.birth is not None and not holder.is_alive
    return None if has_ended else holder
