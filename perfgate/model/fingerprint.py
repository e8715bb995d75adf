"""The record of what a worker really found and loaded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from perfgate.model.package_file import PackageFile
from perfgate.scrubber.digests import differing

# These are a driver's own paths, of which no API has all.
PATHS = (
    "peers", "graphs", "queries", "host-registration", "mapped-memory", "exported-memory",
    "managed-memory", "pooled-memory",
)  # fmt: skip
# What an API can do besides allocating, filling and copying, and how to say that it cannot.
LACKS = {
    "kernels": "runs no kernels",
    "source": "compiles no source in OpenCL C",
    "shaders": "runs no GLSL or SPIR-V shaders",
    "binaries": "gives no program binaries",
    "event-times": "gives no queue times",
    "torch": "is not `backend: torch`",
    "bf16": "has no bf16 on this device",
    "fp16": "has no fp16 on this device",
    "tf32": "has no TF32 on this device",
    "fp8": "has no fp8 on this device",
    **dict.fromkeys(PATHS, "lacks some calls of other APIs"),
}
ABILITIES = ("kernels", "source", "binaries", "event-times")  # These are OpenCL's.
HOST = "host"  # This stands for the API of a SKU that runs only commands.
TORCH = "torch"  # This is a backend, its devices' API, and the ability to run tensors.
COMMAND_LINE = "kernel command line"  # It is one fact of a fingerprint's setup.
LINK_STATE = "link state"  # The names of those facts that come and go by themselves begin so.
# Packages on PYTHONPATH may lie in any folder, so the places within their wheels count too.
_OF_PYTHON = re.compile(r"/(site|dist)-packages/|/pyopencl[/.]|/nvidia/(cu\d+|cuda_nvrtc)/lib/")


@dataclass(frozen=True)
class Device:
    """A device as its driver describes it."""

    name: str
    type: str  # It is cpu, gpu, accelerator or custom.
    vendor: str
    platform: str
    driver: str
    opencl_c: str | None  # Another API has none.
    compute_units: int
    extensions: tuple[str, ...] = ()
    limits: dict[str, int] = field(default_factory=dict)
    uuid: str | None = None
    pci: str | None = None
    api: str = "opencl"
    abilities: tuple[str, ...] = ABILITIES
    unified: bool | None = None  # It says whether its memory is the host's, if the driver tells.
    caveat: str | None = None  # Every verdict repeats it, until the selftest has passed.
    pci_id: str | None = None  # These are the card's vendor and device id, such as 10de:2330.
    exclusive: bool = False  # It allows only one context at a time, if the API tells.

    @property
    def is_mig(self) -> bool:
        return "MIG" in self.name.split()

    @property
    def serial(self) -> str | None:
        """Its UUID, if no other device in the world has it.

        Intel's drivers and Mesa make theirs of the PCI ids and address, which like hosts share.
        """
        if not self.uuid or self.type == "cpu":
            return None
        is_of_intel = self.uuid.startswith("8680") and "intel" in self.vendor.lower()
        return None if is_of_intel or self.uuid.count("00") > 10 else self.uuid

    @property
    def nvidia_uuid(self) -> str | None:
        """Its UUID as NVIDIA's tools and variables spell it."""
        if not self.uuid or len(self.uuid) != 32:
            return None
        return f"{'MIG' if self.is_mig else 'GPU'}-{UUID(self.uuid)}"


Role = Literal["driver", "compiler", "runtime", "framework", "loader", "preloaded", "support"]


@dataclass(frozen=True)
class Library:
    """A shared library that a worker had loaded."""

    path: str
    role: Role
    sha256: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_of_python(self) -> bool:
        """Whether it came with a Python package, such as a binding, and is not under test."""
        return bool(_OF_PYTHON.search(self.path)) and self.role not in ("driver", "framework")


@dataclass(frozen=True)
class Fingerprint:
    """A device with the libraries, modules and OS kernel under which it was measured."""

    device: Device
    model: str  # It is the same for every card of one kind, whatever the driver calls it.
    os_kernel: str
    modules: dict[str, str]
    libraries: tuple[Library, ...]
    # These are Python, numpy and the binding.
    runtime: dict[str, str] = field(default_factory=dict)
    firmware: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # A pin names these of the system's.
    driver_path: str | None = None  # This library serves the device.
    # The user's programs loaded these drivers, and these files of the stack.
    of_programs: tuple[Library, ...] = ()
    # These show in no version: the modules' builds and parameters, the card's other firmware, its
    # power limit and set clocks, the kernel's command line, and the network cards.
    setup: dict[str, str] = field(default_factory=dict)
    image: str | None = None  # It ran in the container image with this digest.

    @property
    def rocm(self) -> str | None:
        """ROCm's release, which its driver's version does not tell."""
        path = self.driver_path or ""
        if named := re.search(r"/libamdocl64\.so\.\d+\.\d+\.(\d+)(\d\d)(\d\d)\b", path):
            return ".".join(str(int(part)) for part in named.groups())
        named = re.search(r"/core-(\d+\.[\d.]+)/lib/opencl/libamdocl64\.", path)
        return named[1] if named else None

    @property
    def driver_label(self) -> str:
        return f"ROCm {self.rocm}, {self.device.driver}" if self.rocm else self.device.driver


def setup_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Returns the facts that differ. One that a side did not record is unknown, and no change.

    Nor is a link's state one, since a link may come up minutes after a reboot.
    """
    lasting = (name for name in before if not name.startswith(LINK_STATE))
    return [name for name in lasting if after.get(name, before[name]) != before[name]]


@dataclass(frozen=True)
class UnpackedFile:
    """What one of a stack's .deb, .rpm or archive files turned out to be."""

    package: str
    version: str
    sha256: str


@dataclass(frozen=True)
class Unpacking:
    """How a stack was made of package files, which is enough to make it again."""

    sources: tuple[PackageFile, ...]
    contents: tuple[UnpackedFile, ...]  # There is one for each source.
    library_folders: tuple[str, ...]  # They are relative to the stack's folder.


@dataclass(frozen=True)
class ImageRecord:
    """The container image in which a stack ran."""

    name: str
    digest: str
    runtime: str


@dataclass(frozen=True)
class StackRecord:
    """A stack as it was declared and installed, with secrets left out."""

    name: str
    pin: dict[str, str] = field(default_factory=dict)  # Another pin must load other libraries.
    packages: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    backend: str = "opencl"
    allocation: str = "device"
    fell_back_from: str | None = None  # This is the backend that the stack asked for.
    installer: Literal["pip", "conda"] | None = None
    driver: str | None = None  # The loader was pointed at this library.
    revision: str | None = None  # It is set where two revisions of the user's code are compared.
    kept: str | None = None  # It ran the kept copy of this name, and not the node's own driver.
    unpacking: Unpacking | None = None
    drivers: dict[str, tuple[str, ...]] = field(default_factory=dict)  # It brings these, by API.
    image: ImageRecord | None = None
    of_site: dict[str, str] = field(default_factory=dict)  # It inherited these for collectives.

    @property
    def label(self) -> str:
        return f"kept {self.name}" if self.kept else self.revision or self.name

    def has_settings_of(self, other: "StackRecord") -> bool:
        """Returns whether both stacks have the same settings.

        Two stacks that differ in a secret are two, but one stack's secret may be rotated.
        """
        return not differing(self.settings, other.settings, may_rotate=self.name == other.name)

    @property
    def allocator(self) -> str:
        return f"{self.backend} {self.allocation} memory"
