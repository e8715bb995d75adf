"""The container runtimes: which one a node uses, how it gets an image, and how it starts one."""

import hashlib
import json
import os
import re
import resource
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from perfgate.commands import Output, execute
from perfgate.measure.stacks.cache import images_folder
from perfgate.model.errors import StackError
from perfgate.model.plan import Stack
from perfgate.node.probes.cards import cards, withheld_cards
from perfgate.node.probes.files import ROOT, read
from perfgate.scrubber.text import hide

PULL_SECONDS = 3600.0
_ASK_SECONDS = 60.0
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics"
# These are AMD's and Intel's cards, and the network's. NVIDIA's toolkit passes its own.
_DEVICE_FILES = ("kfd", "dri/*", "infiniband/*", "cxi*", "gdrdrv")
_NOT_OF_REGISTRY = re.compile(r"(?!docker://)([\w-]+://|(oci|docker-daemon|\w+-archive):)")
_NO_REPOSITORY = "repository does not exist"
Mounts = Mapping[str, bool]  # Each path is mounted where it is, and may be writable.


@dataclass(frozen=True)
class Pulled:
    """What a runtime is told to run. Only Apptainer learns the digest as late as the start."""

    source: str
    digest: str | None = None


class _Held(NamedTuple):
    """An image in an engine's store."""

    id: str
    origins: list[str]  # Podman, and Docker on containerd, list one for what was built here too.
    created: float


def nvidia_cards(root: Path = ROOT) -> list[str]:
    """Returns the job's NVIDIA cards as the toolkit names them. An engine is in no job's cgroup."""
    every = {pci for pci, vendor in cards(root).items() if vendor == "NVIDIA"}
    if not every & (withheld := withheld_cards(root)):
        # A card may be under another module, and nvidiactl is there after a mere try to load one.
        signs = (*root.glob("dev/nvidia[0-9]*"), *root.glob("proc/driver/nvidia/gpus/*"))
        return ["all"] if signs else []
    folders = [root / "proc/driver/nvidia/gpus" / pci for pci in sorted(every - withheld)]
    texts = "\n".join(read(folder / "information") or "" for folder in folders)
    return re.findall(r"GPU UUID:\s*(GPU-\S+)", texts)


def pull_failure(stack: Stack, runtime: str, why: str, held: str | None = None) -> StackError:
    other = "Write a path as ./NAME, and name the `runtime` for an image that another one has built"
    if held:
        other = f"To test this node's copy, which may be out of date, give `image: {held}`"
    return StackError(
        hide(f"{runtime} cannot pull {stack.image}, the image of stack '{stack.name}': {why}"),
        f"Check its name, the network and {runtime}'s login. {other}.",
        stack.place,
    )


class Runtime(ABC):
    """One container runtime on this node, for one stack."""

    def __init__(self, name: str, stack: Stack, root: Path = ROOT) -> None:
        self.name, self.stack, self.root = name, stack, root
        # Enroot writes a registry as in nvcr.io#nvidia/pytorch.
        self.reference = str(stack.image).removeprefix("docker://").replace("#", "/")

    def ask(self, *words: str, timeout: float = _ASK_SECONDS) -> Output:
        return execute([self.name, *words], timeout)

    def why_unusable(self) -> str | None:
        return None if shutil.which(self.name) else f"{self.name} is not on the PATH"

    @abstractmethod
    def pull(self) -> Pulled:
        """Brings the registry's image to this node, as its tag stands now."""

    @abstractmethod
    def argv(self, source: str, mounts: Mounts, scratch: Path, command: Sequence[str]) -> list[str]:
        """Returns the command line that runs a command in the image, with the job's cards."""

    def held_digest(self) -> str | None:
        """Returns the digest that the tag has on this node, if that is known without a pull."""
        return None

    def remove(self, scratch: Path) -> None:  # noqa: B027 - most containers end with their runtime
        """Removes the container that was started for this folder, and that does not end."""


class Apptainer(Runtime):
    """Apptainer or Singularity, whose containers have the host's /dev, network and processes."""

    def pull(self) -> Pulled:
        """Leaves the pull to the start, which converts the image once into Apptainer's cache."""
        is_whole = _NOT_OF_REGISTRY.match(self.reference)
        return Pulled(self.reference if is_whole else f"docker://{self.reference}")

    def argv(self, source: str, mounts: Mounts, scratch: Path, command: Sequence[str]) -> list[str]:
        # There is no --rocm, which would put the host's ROCm in place of the image's.
        words = ["exec", "--cleanenv", "--no-home", "--pwd", "/"]
        words += ["--nv"] if nvidia_cards(self.root) else []
        for path, is_writable in mounts.items():
            words += ["--bind", f"{path}:{path}:{'rw' if is_writable else 'ro'}"]
        return [self.name, *words, source, *command]


class Engine(Runtime):
    """Docker or Podman, which keep images in a store of their own."""

    @cached_property
    def _info(self) -> Output:
        return self.ask("info")

    def why_unusable(self) -> str | None:
        return super().why_unusable() or (self._info.failure and self._info.complaint)

    def _held(self) -> _Held | None:
        if (output := self.ask("image", "inspect", self.reference)).failure:
            return None
        image, *_ = json.loads(output.stdout)
        origins = [name for name in image["RepoDigests"] or () if not name.startswith("localhost/")]
        created = datetime.fromisoformat(image.get("Created") or "1970-01-01T00:00:00Z")
        return _Held(image["Id"].removeprefix("sha256:"), origins, created.timestamp())

    def held_digest(self) -> str | None:
        held = self._held()
        return held.id if held else None

    def pull(self) -> Pulled:
        before = held = self._held()
        name = re.split("[:@]", self.reference.rpartition("/")[2])[0]
        # An image that was built or tagged here, or that is named by its digest, cannot move.
        may_move = held and any(f"/{name}@" in f"/{origin}" for origin in held.origins)
        if not held or (may_move and "@" not in self.reference):
            output = self.ask("pull", "--quiet", self.reference, timeout=PULL_SECONDS)
            if not (held := self._held()):
                raise pull_failure(self.stack, self.name, output.complaint)
            # A name without a slash is public if it exists, so no login can be what it lacks.
            is_built_here = "/" not in self.reference and _NO_REPOSITORY in output.stderr
            if output.failure and not is_built_here:
                raise pull_failure(self.stack, self.name, output.complaint, held.id)
        if before and held.created < before.created:
            self.ask("tag", before.id, self.reference)
            raise StackError(
                hide(f"{self.name} has a newer {self.reference} on this node than its registry"),
                f"To test this node's, push it or give `image: {before.id}`. "
                f"To test the registry's, run `{self.name} pull` first.",
                self.stack.place,
            )
        return Pulled(held.id, held.id)

    @abstractmethod
    def own_flags(self, nvidia: Sequence[str]) -> list[str]:
        """Returns the flags for the user and NVIDIA's cards, in which the engines differ."""

    def argv(self, source: str, mounts: Mounts, scratch: Path, command: Sequence[str]) -> list[str]:
        words = ["run", "--rm", "--interactive", f"--name={scratch.name}", "--log-driver=none"]
        words += [f"--{space}=host" for space in ("network", "ipc", "uts")]
        words += ["--no-healthcheck", "--pids-limit=-1", "--security-opt=label=disable"]
        words += ["--cap-add=SYS_NICE"]  # Without it, memory cannot be placed on a NUMA node.
        words += ["--ulimit=memlock={}:{}".format(*resource.getrlimit(resource.RLIMIT_MEMLOCK))]
        words += self.own_flags(nvidia_cards(self.root))
        files = sorted(file for glob in _DEVICE_FILES for file in self.root.glob(f"dev/{glob}"))
        for file in files:
            if file.is_dir():  # oneCCL finds Intel's cards by the links in dri/by-path.
                words += [f"--volume={file}:{file}:ro"]
            elif os.access(file, os.R_OK | os.W_OK):
                words += [f"--device={file}"]
        for path, is_writable in mounts.items():
            words += [f"--volume={path}:{path}:{'rw' if is_writable else 'ro'}"]
        program, *arguments = command
        return [self.name, *words, "--workdir=/", f"--entrypoint={program}", source, *arguments]

    def remove(self, scratch: Path) -> None:
        self.ask("rm", "--force", scratch.name)


class Podman(Engine):
    """Podman, in whose containers root is the user who starts them.

    Where it has no cgroups, it refuses to share the host's process ids.
    """

    def own_flags(self, nvidia: Sequence[str]) -> list[str]:
        cdi = [f"--device=nvidia.com/gpu={card}" for card in nvidia]
        return ["--user=0:0", "--group-add=keep-groups", *cdi]


class Docker(Engine):
    """Docker, whose daemon runs as root unless it is rootless."""

    def own_flags(self, nvidia: Sequence[str]) -> list[str]:
        words = ["--userns=host", "--pid=host", f"--user={os.getuid()}:{os.getgid()}"]
        words += [f"--group-add={group}" for group in os.getgroups()]
        if re.search(rb"(?m)^\s+rootless$", self._info.stdout):
            words = ["--user=0:0"]
        # Docker reads the value as CSV.
        cards = "all" if nvidia == ["all"] else f'"device={",".join(nvidia)}"'
        return [*words, f"--gpus={cards}", f"--env={_CAPABILITIES}"] if nvidia else words


class Enroot(Runtime):
    """Enroot, whose containers have the host's /dev, network and processes."""

    def pull(self) -> Pulled:
        """Imports the image into perfgate's cache, in place of the one that its tag had before."""
        uri = f"docker://{self.reference}"
        output = self.ask("digest", uri)
        if not (digest := re.search(r"sha256:(\w+)", output.stdout.decode(errors="replace"))):
            raise pull_failure(self.stack, self.name, f"{output.complaint} (it takes Enroot 4)")
        folder = images_folder() / hashlib.sha256(hide(uri).encode()).hexdigest()[:16]
        if not (image := folder / f"{digest[1]}.sqsh").exists():
            folder.mkdir(parents=True, exist_ok=True)
            part = folder / f"{os.uname().nodename}-{os.getpid()}.part"
            if (output := self.ask("import", "-o", str(part), uri, timeout=PULL_SECONDS)).failure:
                part.unlink(missing_ok=True)
                raise pull_failure(self.stack, self.name, output.complaint)
            for older in set(folder.glob("*.sqsh")) - {image}:
                older.unlink(missing_ok=True)
            part.replace(image)
        folder.touch()
        return Pulled(str(image), digest[1])

    def argv(self, source: str, mounts: Mounts, scratch: Path, command: Sequence[str]) -> list[str]:
        (script := scratch / "rc").write_text('exec "$@"\n')  # It replaces the entry point.
        # The hook for NVIDIA's cards reads these from Enroot's own environment before the image's.
        nvidia = f"NVIDIA_VISIBLE_DEVICES={','.join(nvidia_cards(self.root)) or 'void'}"
        words = ["env", nvidia, _CAPABILITIES, "ENROOT_LOGIN_SHELL=no", "ENROOT_MOUNT_HOME=no"]
        words += [self.name, "start", "--rc", str(script)]
        for path, is_writable in mounts.items():
            field, mode = path.replace(" ", r"\040"), "rw" if is_writable else "ro"
            words += ["--mount", f"{field}:{field}:none:x-create=auto,rbind,{mode}"]
        return [*words, source, *command]


RUNTIMES: dict[str, type[Runtime]] = {
    "apptainer": Apptainer,
    "singularity": Apptainer,
    "podman": Podman,
    "docker": Docker,
    "enroot": Enroot,
}
_APPTAINER = ("apptainer", "singularity")


def _able(stack: Stack) -> Sequence[str]:
    """Returns the runtimes that can run this kind of image, the preferred one first."""
    if not (path := stack.image_path):
        return _APPTAINER if _NOT_OF_REGISTRY.match(str(stack.image)) else list(RUNTIMES)
    try:
        if path.is_dir() and os.path.lexists(path / "bin"):
            return _APPTAINER
        with path.open("rb") as file:
            head = file.read(64)
        if b"SIF_MAGIC" in head:
            return _APPTAINER
        if head.startswith(b"hsqs"):
            return ("enroot", *_APPTAINER)
        why = "it is neither a SIF nor a squashfs file"
    except IsADirectoryError:
        why = "it is a folder without bin/"
    except OSError as error:
        why = str(error.strerror)
    raise StackError(
        f"cannot use {path}, the image of stack '{stack.name}': {why}",
        "Name a .sif or .sqsh file, or a system's root folder, that each node can read. "
        "Load a .tar into Docker or Podman, and name its tag.",
        stack.place,
    )


def runtime_for(stack: Stack) -> Runtime:
    """Returns the first runtime that works on this node, and that can run the stack's image."""
    able, reasons = _able(stack), []
    for name in able:
        runtime = RUNTIMES[name](name, stack)
        if stack.runtime in (None, name):
            if not (reason := runtime.why_unusable()):
                return runtime
            reasons.append(reason)
    why = "; ".join(reasons) or f"{stack.runtime} runs no such image"
    raise StackError(
        hide(f"no container runtime can run {stack.image}, of stack '{stack.name}': {why}"),
        f"Install {' or '.join(able)}, load its module, or change `image` or `runtime`.",
        stack.place,
    )
