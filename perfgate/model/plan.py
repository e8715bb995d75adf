"""What a matrix asks for."""

from dataclasses import dataclass, field
from pathlib import Path

from perfgate.model.benchmark import Benchmark, Variant
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.fleet import Canary, Fleet, NodeQuery
from perfgate.model.machine import Machine
from perfgate.model.policy import Policy

STORED = "stored"


@dataclass(frozen=True)
class Expect:
    """Globs that what was loaded must match."""

    driver: str | None = None
    platform: str | None = None
    kernel: str | None = None
    modules: dict[str, str] = field(default_factory=dict)  # name: version
    libraries: dict[str, str] = field(default_factory=dict)  # file name or path: SHA-256 prefix
    firmware: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # the system's; name: version


@dataclass(frozen=True)
class Stack:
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
    exact: bool = False  # `pip` is all that is installed, whatever those packages ask for
    may_be_twin: bool = False  # other packages may turn out to hold the very same files


@dataclass(frozen=True)
class DeviceSelector:
    type: str | None = None
    vendor: str | None = None
    name: str | None = None
    platform: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{key}: {value}" for key, value in vars(self).items() if value)


@dataclass(frozen=True)
class Condition:
    """Each key that is given needs one of its globs to match the host."""

    arch: tuple[str, ...] = ()
    os: tuple[str, ...] = ()
    host: tuple[str, ...] = ()
    negated: "Condition | None" = None


@dataclass(frozen=True)
class Sku:
    name: str
    device: DeviceSelector
    baseline: str | None = None
    candidate: str | None = None
    requires: tuple[str, ...] = ()
    opencl_c: str | None = None
    when: Condition = Condition()
    nodes: tuple[str, ...] = ()
    suites: tuple[str, ...] = ("default",)
    options: str = ""
    variants: dict[str, Variant] = field(default_factory=dict)
    machine: Machine | None = None
    query: NodeQuery | None = None  # in place of `nodes`
    resources: dict[str, int] = field(default_factory=dict)  # to ask the scheduler for
    place: Place | None = None


@dataclass(frozen=True)
class Revision:
    """The benchmarks and SKUs of the matrix as a git revision has it."""

    name: str
    commit: str
    benchmarks: tuple[Benchmark, ...]
    skus: dict[str, Sku]
    shared: tuple[str, ...] = ()  # ignored files of the checkout, which both sides name


@dataclass(frozen=True)
class Plan:
    path: Path
    stacks: dict[str, Stack]
    skus: dict[str, Sku]
    benchmarks: tuple[Benchmark, ...] = ()
    policy: Policy = field(default_factory=Policy)
    benchmark_globs: tuple[tuple[str, Place], ...] = ()  # wherever rules and waivers use one
    fleet: Fleet | None = None
    canary: Canary = field(default_factory=Canary)
    earlier: Revision | None = (
        None  # what the baseline runs, where it is not what the candidate does
    )

    @property
    def baselines(self) -> Path:
        return self.path.parent / "baselines"

    def stack(self, name: str) -> Stack:
        if name not in self.stacks:
            raise InputError(
                f"no stack is named '{name}'", suggest(name, self.stacks), Place(str(self.path))
            )
        return self.stacks[name]
