"""A stack's container runs for as long as the stack is in use, and starts all of its programs."""

import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfgate.measure.process import Command, WorkerFault, WorkerProcess
from perfgate.measure.stacks.cache import images_folder, known_digests
from perfgate.measure.stacks.images.digests import image_digest
from perfgate.measure.stacks.images.runtimes import (
    PULL_SECONDS,
    Pulled,
    Runtime,
    pull_failure,
    runtime_for,
)
from perfgate.measure.stacks.variables import files_of_site
from perfgate.model.errors import StackError
from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Stack
from perfgate.node.sources import KERNELS
from perfgate.progress import Progress
from perfgate.readers.spellings import plain_text
from perfgate.scrubber.text import hide, hide_output

_INSIDE = Path(__file__).with_name("inside.py")
_ANSWER_SECONDS = 600.0  # A runtime may have to unpack the image, and a library has gigabytes.
_END_SECONDS, _GRACE_SECONDS = 30.0, 2.0
_KEPT_SECONDS = 14 * 86400  # What is cached for an image goes after so long without a use.


@dataclass(frozen=True)
class Container:
    """A running container. A question about its files raises `WorkerFault` if it has ended."""

    runtime: str
    digest: str
    address: Path  # A supervisor hands its program to this socket.
    env: dict[str, str]  # The image and its runtime set these.
    python: str
    _process: WorkerProcess
    _turn: threading.Lock = field(default_factory=threading.Lock)

    @property
    def cache(self) -> Path:
        """Its own bytecode and hashes: two images' files may agree in path, size and date."""
        return images_folder() / self.digest[:32]

    def _ask(self, do: str, **args: Any) -> Any:
        with self._turn:
            try:
                return self._process.ask(do, **args)
            except WorkerFault as error:
                message = f"its container has failed: {error}"
                raise WorkerFault(Fault(Code.WORKER_FAILED, message, log=error.fault.log)) from None

    def locate(self, names: Collection[str], path: str, folder: str) -> set[str]:
        return set(self._ask("locate", names=list(names), path=path, folder=folder))

    def hash_files(self, paths: Sequence[str]) -> list[str]:
        with known_digests(self.cache) as digests:
            hashes, known = self._ask("hash_files", paths=paths, digests=digests)
            digests |= known
        return list(hashes)

    def driver_of(self, stack: Stack) -> str:
        """Returns the library that the stack's `icd` names in the image."""
        if "library" in (answer := self._ask("driver_named_by", icd=stack.icd)):
            return str(answer["library"])
        raise StackError(
            f"cannot use the `icd` of stack '{stack.name}' in its image: {answer['refusal']}",
            "Name a manifest or a driver's library by its path in the image.",
            stack.place,
        )


def digest_now(stack: Stack) -> str | None:
    """Returns the digest that a registry's image has in this node's store, if it has one."""
    with suppress(StackError):
        return runtime_for(stack).held_digest()
    return None


def _mounts(stack: Stack, scratch: Path) -> dict[str, bool]:
    """Returns the host's paths that the container sees, each after those above it."""
    (images := images_folder()).mkdir(parents=True, exist_ok=True)
    mounts = dict.fromkeys(filter(None, [_INSIDE.parents[3], KERNELS, stack.tools]), False)
    mounts |= dict.fromkeys(files_of_site(), False)
    folders = filter(os.path.exists, stack.folders)
    mounts |= dict.fromkeys([*folders, *stack.mounts, images, scratch], True)
    for path in map(str, mounts):
        if not Path(path).exists() or re.search("[:,]", path):
            why = "its path has a colon or a comma" if Path(path).exists() else "it does not exist"
            raise StackError(
                f"cannot mount {path} in the image of stack '{stack.name}': {why}",
                "Move it, or correct the stack's `mounts`.",
                stack.place,
            )
    return dict(sorted((str(Path(path)), is_writable) for path, is_writable in mounts.items()))


def _failure_to_start(stack: Stack, runtime: Runtime, pulled: Pulled, fault: Fault) -> StackError:
    log = plain_text(fault.log)  # Apptainer's last line may hold only a colour code.
    lines = [line.strip() for line in log.splitlines() if not line.startswith("Run 'docker")]
    why = next(filter(None, reversed(lines)), fault.message)[:400]
    if not pulled.digest and "Unable to handle" in why:  # These are Apptainer's words.
        return pull_failure(stack, runtime.name, why)
    return StackError(
        hide(f"{runtime.name} cannot start {stack.image}, of stack '{stack.name}': {why}"),
        f"See that {runtime.name} runs containers for this user, with the cards. The image needs "
        "Python 3.11 or later, as python3 on its PATH or as the stack's `python`.",
        stack.place,
    )


def _digest_of_converted(env: dict[str, str]) -> str:
    """Returns the digest of what Apptainer has pulled. Its cache names each file by that."""
    image = Path(env.get("APPTAINER_CONTAINER") or env["SINGULARITY_CONTAINER"])
    named = re.fullmatch(r"(?:sha256.)?([0-9a-f]{64})", image.name)
    return named[1] if named else image_digest(image)


def _keep_only_recent(used: Path) -> None:
    used.mkdir(exist_ok=True)
    with suppress(OSError):  # Another user or node may share the cache.
        used.touch()
        for folder in used.parent.iterdir():
            if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(folder)


@contextmanager
def starting(
    stack: Stack, scratch: Path, progress: Progress
) -> Iterator[Callable[[], Container | None]]:
    """Pulls the stack's image if it has one, and runs its container until the block ends.

    It yields at once, so that several start together. The function waits for the container.
    """
    if not stack.image:
        yield lambda: None
        return
    runtime = runtime_for(stack)
    progress.status(hide(f"starting {stack.image} with {runtime.name}"))
    path, address = stack.image_path, scratch / "container"
    try:
        pulled = Pulled(str(path), image_digest(path)) if path else runtime.pull()
    except OSError as error:
        raise pull_failure(stack, runtime.name, str(error)) from None
    inside = [stack.python or "python3", "-ISB", str(_INSIDE)]
    argv = runtime.argv(pulled.source, _mounts(stack, scratch), scratch, inside)
    command = Command(tuple(argv), dict(os.environ), hide_output)
    containers: list[Container] = []

    def once_started() -> Container:
        try:
            hello = process.receive()
        except WorkerFault as error:
            raise _failure_to_start(stack, runtime, pulled, error.fault) from None
        env, python = hello["env"], hello["python"]
        digest = pulled.digest or _digest_of_converted(env)
        containers.append(Container(runtime.name, digest, address, env, python, process))
        _keep_only_recent(containers[0].cache)
        return containers[0]

    with closing(WorkerProcess(command, _ANSWER_SECONDS)) as process:
        try:
            process.send("hello", PULL_SECONDS, address=str(address))
            yield once_started
        finally:
            # A runtime cleans up only if it is left to end by itself. No pull is waited for.
            if process.finish(_END_SECONDS if containers else _GRACE_SECONDS) != 0:
                runtime.remove(scratch)


def fetch(stack: Stack, progress: Progress) -> None:
    """Raises `StackError` unless this node has a runtime for the stack's image, and the image."""
    if stack.image and not stack.image_path:
        with (
            tempfile.TemporaryDirectory(prefix="perfgate-") as scratch,
            starting(stack, Path(scratch), progress) as once_started,
        ):
            once_started()
    elif stack.image:
        runtime_for(stack)
