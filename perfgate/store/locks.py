"""These locks keep perfgate processes apart. The kernel drops one when its holder dies."""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from perfgate.model.errors import InputError, Place
from perfgate.store.files import write_failure

DEVICE_WAIT = 3600.0
_POLL = 0.1


@contextmanager
def locked(
    path: Path,
    shared: bool = False,
    wait: float = float("inf"),
    on_wait: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Raises TimeoutError if the lock is still taken after `wait` seconds."""
    descriptor = _open(path)
    try:
        deadline, told = time.monotonic() + wait, False
        while not _try_lock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{path} is locked")
            if not told:
                on_wait()
                told = True
            time.sleep(_POLL)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    """Opens or creates a lock file. One that exists may be the user's, and stays as it is."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    with suppress(OSError):
        os.fchmod(descriptor, 0o666)  # Whatever the umask, other users must be able to lock it.
    return descriptor


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def device_locked(
    device_id: str, on_wait: Callable[[], None], wait: float = DEVICE_WAIT
) -> Iterator[bool]:
    """Tells whether the device came free in time.

    The lock is the same for every user and cache, so neither TMPDIR nor PERFGATE_CACHE moves it.
    """
    folder = Path(os.environ.get("PERFGATE_LOCKS") or "/tmp/perfgate-locks")
    path = folder / f"{re.sub(r'[^0-9A-Za-z.-]', '_', device_id)}.lock"
    with ExitStack() as held:
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True, exist_ok=True)
                folder.chmod(0o777)
            held.enter_context(locked(path, wait=wait, on_wait=on_wait))
            free = True
        except TimeoutError:
            free = False
        except OSError as error:
            raise InputError(
                f"cannot lock the device: {error.strerror}",
                "Set PERFGATE_LOCKS to a folder that all users of this node can write to.",
                Place(str(path)),
            ) from None
        yield free


@contextmanager
def alone_in(folder: Path, if_busy: tuple[str, str]) -> Iterator[None]:
    """Locks a folder, or raises an InputError with the problem and the remedy in `if_busy`."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(folder / "lock", wait=0))
        except TimeoutError:
            raise InputError(*if_busy, Place(str(folder))) from None
        except OSError as error:
            raise write_failure(folder, error) from None
        yield
