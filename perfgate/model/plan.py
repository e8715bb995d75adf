"""The plan is a matrix after it has been read and checked."""

from dataclasses import dataclass, field
from pathlib import Path

from perfgate.model.benchmark import Benchmark, Variant
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.fleet import Canary, Fleet, NodeQuery
from perfgate.model.machine import Machine
from perfgate.model.package_file import PackageFile
from perfgate.model.policy import Policy

STORED = "stored"


@dataclass(frozen=True)
class Expect:
    """The globs that what a stack loads must match."""

    driver: str | None = None
    platform: str | None = None
    kernel: str | None = None
    modules: dict[str, str] = field(default_factory=dict)  # Each name has its version.
    libraries: dict[str, str] = field(default_factory=dict)  # Each file has its SHA-256's prefix.
    firmware: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # These are the system's packages.


@dataclass(frozen=True)
class FoundDriver:
    """A driver that perfgate found for a stack: the node's own, or a kept copy of it."""

    library: str
    folders: tuple[str, ...] = ()  # These go first on the library path.
    kept: str | None = None  # A copy has a name.


@dataclass(frozen=True)
class Stack:
    """A driver with all that is pinned beside it, and the way to start a worker under it."""

    name: str
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    channels: tuple[str, ...] = ("conda-forge",)
    icd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    python: str | None = None
    launcher: tuple[str, ...] = ()
    backend: str = "opencl"
    allocation: str = "device"
    fallback: str | None = None
    spirv: bool = False
    expect: Expect = field(default_factory=Expect)
    place: Place | None = None
    exact: bool = False  # Only `pip` is installed, whatever those packages ask for.
    may_be_twin: bool = False  # Other packages may turn out to hold the very same files.
    found: FoundDriver | None = None  # No matrix sets it.
    files: tuple[PackageFile, ...] = ()
    needs_driver: bool = False  # The node's own must not stand in.
    planted: str | None = None  # Only the selftest plants a fault.
    is_on_host: bool = False  # It runs commands, and opens no device.
    tools: str | None = None  # Its workers find programs here too.
    image: str | None = None  # It is an absolute path, or a registry's name for the image.
    runtime: str | None = None
    mounts: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # These hold the user's code. An image sees those that exist.

    @property
    def image_path(self) -> Path | None:
        return Path(self.image) if self.image and self.image.startswith("/") else None

    @property
    def has_other_files(self) -> bool:
        """Whether a path may lead its processes to another file than it leads perfgate."""
        return bool(self.launcher or self.image)

    @property
    def requested(self) -> tuple[str, ...]:
        """The packages that perfgate installs for this stack. A file goes by its name."""
        return self.pip or self.conda or tuple(file.file_name for file in self.files)


@dataclass(frozen=True)
class DeviceSelector:
    """The properties by which a SKU picks its devices."""

    type: str | None = None
    vendor: str | None = None
    name: str | None = None
    platform: str | None = None
    pci_id: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{key}: {value}" for key, value in vars(self).items() if value)


@dataclass(frozen=True)
class Condition:
    """The hosts that a SKU applies to. Each key that is given needs one of its globs to match."""

    arch: tuple[str, ...] = ()
    os: tuple[str, ...] = ()
    host: tuple[str, ...] = ()
    negated: "Condition | None" = None


@dataclass(frozen=True)
class Sku:
    """One kind of device or node, with its stacks and the benchmarks that it runs."""

    name: str
    device: DeviceSelector
    baseline: str | None = None
    candidates: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    opencl_c: str | None = None
    when: Condition = Condition()
    nodes: tuple[str, ...] = ()
    suites: tuple[str, ...] = ("default",)
    options: str = ""
    variants: dict[str, Variant] = field(default_factory=dict)
    machine: Machine | None = None
    query: NodeQuery | None = None  # It stands in place of `nodes`.
    resources: dict[str, int] = field(default_factory=dict)  # The scheduler is asked for these.
    place: Place | None = None
    benchmarks: tuple[str, ...] = ("*",)  # These globs pick among the user's own.
    edition: int | None = None  # Its stored baselines have this edition of the catalog's sizes.
    omits_later: bool = False  # A job that goes on runs no benchmark of a later edition.

    @property
    def has_device(self) -> bool:
        """Whether the SKU selects a device. Without one, it runs only the user's programs."""
        return self.device != DeviceSelector()


@dataclass(frozen=True)
class SharedPath:
    """A path of the checkout that both revisions would use, since neither has a copy of it."""

    path: str
    named_by: tuple[str, str]  # This is a section of the matrix, and a name in it.
    is_data: bool


@dataclass(frozen=True)
class Revision:
    """The benchmarks and SKUs of the matrix as a git revision has it."""

    name: str
    commit: str
    benchmarks: tuple[Benchmark, ...]
    skus: dict[str, Sku]
    shared: tuple[SharedPath, ...] = ()
    has_changes: bool = False  # The working tree differs from it in more than the matrix.


@dataclass(frozen=True)
class Plan:
    """All that a matrix asks for."""

    path: Path
    stacks: dict[str, Stack]
    skus: dict[str, Sku]
    benchmarks: tuple[Benchmark, ...] = ()
    policy: Policy = field(default_factory=Policy)
    benchmark_globs: tuple[tuple[str, Place], ...] = ()  # Rules and waivers use these.
    fleet: Fleet | None = None
    canary: Canary = field(default_factory=Canary)
    earlier: Revision | None = None  # Under --against, the baseline runs this revision.
    kept_drivers: str | None = None  # Each node keeps the copies of its drivers in this folder.

    @property
    def baselines(self) -> Path:
        return self.path.parent / "baselines"

    def stack(self, name: str) -> Stack:
        if name not in self.stacks:
            raise InputError(
                f"no stack is named '{name}'", suggest(name, self.stacks), Place(str(self.path))
            )
        return self.stacks[name]
