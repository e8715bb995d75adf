"""What a matrix may hold. The JSON Schema for editors is made from these classes."""

import json
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, WithJsonSchema

from perfgate.matrix.values import (
    LOWER,
    Argv,
    BackendName,
    Bytes,
    Ceiling,
    Collective,
    Count,
    EnvGlob,
    EnvName,
    EnvValue,
    ErrorRate,
    Fraction,
    Grid,
    LimitText,
    Many,
    MetricName,
    Name,
    Names,
    Pause,
    PciId,
    Seconds,
    Section,
    Suite,
    Tolerance,
    WaveText,
    Word,
    matching,
)

# A whole number, or arithmetic on the names of a sweep.
Amount = Annotated[Any, WithJsonSchema({"type": ["integer", "string"]})]
Function = Annotated[str, matching(r".+\.py:[A-Za-z_]\w*", "a function such as bench.py:setup")]
Closeness = Annotated[float, Field(ge=0, le=1e30)]
Runtime = Literal["apptainer", "singularity", "podman", "docker", "enroot"]
SweepName = Annotated[str, matching(r"[A-Za-z_]\w*", "a name of letters, digits and _")]


class CheckSection(Section):
    """How a kernel's outputs, or what a Python benchmark returns, are checked."""

    reference: Function | None = None
    """Returns the right outputs for the arguments. Without it, the baseline's outputs are right."""
    rtol: Closeness | None = None
    atol: Closeness | None = None


class AbilitySection(Section):
    """A variant of a kernel, which runs on a device that has all that the variant requires."""

    requires: Many[Word]
    source: Word | None = None
    kernel: Word | None = None
    options: str | None = None
    local: Many[Amount] | None = None


class NumberSection(Section):
    """One number that is read from a command's output."""

    pattern: Word
    """A regular expression, whose one group is the number."""
    unit: Word | None = None
    """Only a number that must stay equal needs none."""
    better: Annotated[Literal["higher", "lower", "equal"], LOWER] | None = None
    """Times and sizes are better lower, and rates higher. A loss should stay equal."""


class _OrPlain:
    """Lets one plain value stand in place of a mapping, and reads that value as None."""

    def __init__(self, plain: object) -> None:
        self._plain = plain

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        before = BeforeValidator(
            lambda v: None if str(v).lower() == str(self._plain).lower() else v
        )
        return before.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [handler(core), {"const": self._plain}]}


class BenchmarkSection(Section):
    """A kernel (`source`), a `python` function, a `command`, a `pytest` suite or a `collective`."""

    source: Word | None = None
    kernel: Word | None = None
    grid: Many[Amount] | None = Field(default=None, alias="global")
    local: Many[Amount] | None = None
    args: list[dict[str, Any]] = []
    """Each is {buffer: float32, count: 1024}, {file: x.npy}, {local: ...} or such as {int32: 7}."""
    options: str = ""
    variants: list[AbilitySection] = []
    check: Annotated[CheckSection | None, _OrPlain(False)] = CheckSection()
    """How the outputs are checked, or false to leave them unchecked."""
    python: Function | None = None
    """It gets the device, sets up, and returns what to time."""
    bytes: Amount = None
    """The bytes that one call moves. With this or `flops`, throughput is gated too."""
    flops: Amount = None
    command: Argv = []
    read: Annotated[dict[Name, NumberSection] | None, _OrPlain("results")] = {}
    """Numbers in the command's output, or `results` for a known format. Else time and memory."""
    pytest: Argv = []
    """The arguments that select a pytest-benchmark suite."""
    collective: Annotated[Collective, LOWER] | None = None
    """One of torch.distributed's, with a rank on each card. `bytes` is its largest tensor."""
    nodes: Count = 1
    """So many nodes run a command or a collective together, as one job."""
    build: Argv = []
    """Runs once for each side, before a command or a suite."""
    timeout: Seconds | None = None
    """How long one run of a command or a suite may take. The default is the policy's."""
    sweep: dict[SweepName, Many[int | float | str]] = {}
    """One benchmark for each combination of these values."""


class ExpectSection(Section):
    """What must be loaded. Values are globs."""

    driver: Word | None = None
    """The version that the driver reports."""
    platform: Word | None = None
    kernel: Word | None = None
    """The OS kernel, as `uname -r` prints it."""
    modules: dict[Name, Word] = {}
    """The version of each loaded kernel module."""
    libraries: dict[Word, Word] = {}
    """For a file name or path, the start of its SHA-256, or "*" for any."""
    firmware: Word | None = None
    """The card's video BIOS."""
    packages: dict[Name, Word] = {}
    """The version of each package, by dpkg or rpm."""


class StackSection(Section):
    """All that decides which driver a process loads."""

    pip: Many[Word] = []
    conda: Many[Word] = []
    channels: Many[Word] = ["conda-forge"]
    deb: Many[Word] = []
    """Paths, globs or URLs of .deb files to unpack. Each may end in #sha256=HEX."""
    rpm: Many[Word] = []
    """Paths, globs or URLs of .rpm files to unpack. Each may end in #sha256=HEX."""
    archive: Many[Word] = []
    """Paths, globs or URLs of tar or zip files to unpack. Each may end in #sha256=HEX."""
    image: Word | None = None
    """A container image: a .sif or .sqsh file, a folder, or its name in a registry."""
    runtime: Annotated[Runtime, LOWER] | None = None
    """What runs the image. The default is the first that the node has."""
    mounts: Many[Word] = []
    """Paths of the node that the image sees, besides the matrix's folder."""
    icd: Word | None = None
    """A driver's manifest or library, or `none`. {prefix} is where the packages are installed."""
    env: dict[EnvName, EnvValue] = {}
    pass_env: Many[EnvGlob] = []
    """Names or globs of more variables that workers and commands inherit."""
    python: Word | None = None
    """An interpreter with numpy and the backend's binding."""
    launcher: Argv = []
    """A command that the worker's command line is appended to."""
    backend: BackendName = "opencl"
    allocation: Annotated[Literal["device", "shared", "host"], LOWER] = "device"
    """The kind of memory that buffers are made of."""
    fallback: BackendName | None = None
    """The backend to use where the stack's own finds no device."""
    spirv: Annotated[bool, Field(strict=True)] = False
    """For sycl: load the shipped SPIR-V, as over Level Zero, even where source would compile."""
    expect: ExpectSection = ExpectSection()


class DeviceSection(Section):
    """Which devices to measure. A name matches any part of theirs, in any case."""

    type: Annotated[Literal["cpu", "gpu", "accelerator"], LOWER] | None = None
    vendor: Word | None = None
    name: Word | None = None
    platform: Word | None = None
    pci_id: PciId | None = None
    """The card's vendor and device id, as `lspci -nn` prints them. No driver changes it."""


class WhenSection(Section):
    """Globs that the host must match."""

    arch: Many[Word] = []
    os: Many[Word] = []
    host: Many[Word] = []
    negated: "WhenSection | None" = Field(default=None, alias="not")


class VariantSection(Section):
    """What replaces a part of a benchmark on this SKU."""

    source: Word | None = None
    kernel: Word | None = None
    options: str | None = None
    local: Grid | None = None


class RulesSection(Section):
    """How much worse each kind of metric may get."""

    tolerance: Tolerance | None = None
    """For the median and throughput. The default is 5%."""
    throughput_tolerance: Tolerance | None = None
    """The default is `tolerance`."""
    p99_tolerance: Tolerance | None = None
    """The default is 25%."""
    overhead_tolerance: Tolerance | None = None
    """For the median and throughput of the host's overheads, where stored numbers decide."""
    overhead_p99_tolerance: Tolerance | None = None
    """For the p99 of the host's overheads, where stored numbers decide."""
    cpu_tolerance: Tolerance | None = None
    """For host CPU use, as a share of one core. The default is 25%."""
    slope_tolerance: Tolerance | None = None
    """For memory taken, as a share of the bytes asked for. The default is 10%."""
    footprint_tolerance: Bytes | None = None
    """For an idle context. The default is 64MiB."""
    leak_tolerance: Bytes | None = None
    """For each cycle. The default is 16KiB."""
    handle_tolerance: Tolerance | None = None
    """For the share of cycles that leak a file or a thread. The default is 10%."""


class OverrideSection(RulesSection):
    """The rules for the benchmarks that match one glob."""

    metrics: Many[MetricName] | None = None
    """Gate only these."""
    limits: Many[LimitText] = []


class SkuPolicySection(RulesSection):
    """How strictly, and for how long, a SKU is gated."""

    budget: Seconds | None = None
    """Measuring time for each device. The default is 90s."""
    timeout: Seconds | None = None
    """How long a driver may stay silent before that is a hang. The default is 60s."""
    sustain: Seconds | None = None
    """How long each full load of `sustained.*` lasts. The default is 60s."""
    schedule: Annotated[Literal["duel", "solo"], LOWER] | None = None
    on_inconclusive: Annotated[Literal["fail", "warn"], LOWER] | None = None
    drift: Fraction | None = None
    """The standard deviation between separate runs, where no baseline measures it."""
    card_spread: Fraction | None = None
    """The standard deviation between cards of one model. The default is 2%."""
    benchmarks: dict[Word, OverrideSection] = {}
    """Rules for the benchmarks that match each glob."""


class PolicySection(SkuPolicySection):
    """How strictly, and for how long, all SKUs are gated."""

    false_alarm: ErrorRate = 0.01
    """How often a clean suite may end in `regression`."""
    false_pass: ErrorRate = 0.05
    """How often a metric that is worse by its tolerance may pass."""


class SkuSection(Section):
    """One kind of device, with the stacks that are compared on it."""

    device: DeviceSection | None = None
    """Without it, the SKU runs only commands, once for the whole node."""
    baseline: Name | None = None
    """A stack, or `stored` for what is under baselines/."""
    candidate: Names | None = None
    """A stack, or a list of stacks. A gate compares each of them with the baseline."""
    requires: Many[Word] = []
    """Extensions and OpenCL C features."""
    opencl_c: Annotated[str, matching(r"\d\.\d", 'a version such as "2.0"')] | None = None
    """The lowest OpenCL C version that will do."""
    when: WhenSection = WhenSection()
    nodes: Many[Word] = []
    """Host names, ranges and lists as sinfo prints them, such as gpu[01-40],gpu47."""
    partition: Name | None = None
    """In place of `nodes`, take the nodes of this Slurm partition."""
    feature: Name | None = None
    """In place of `nodes`, take the nodes with this Slurm feature."""
    label: Word | None = None
    """In place of `nodes`, take the nodes that this Kubernetes label selector matches."""
    resources: dict[Word, Count] = {}
    """What to ask Slurm or Kubernetes for, such as {gpu: 8} or {nvidia.com/gpu: 8}."""
    machine: Word | None = None
    """A name from `perfgate machines`, or the path of a machine file."""
    suites: Many[Annotated[Suite, LOWER]] = ["default"]
    benchmarks: Many[Word] = ["*"]
    """Globs that pick among your own benchmarks."""
    options: str = ""
    """Options that are added to every build."""
    variants: dict[Word, VariantSection] = {}
    policy: SkuPolicySection = SkuPolicySection()


class WaiverSection(Section):
    """What is accepted: a `benchmark` with a `ceiling` or a `fault`, or a `capability`."""

    reason: Word
    expires: Annotated[date, BeforeValidator(str)]
    sku: Word = "*"
    benchmark: Word | None = None
    metric: MetricName | None = None
    ceiling: Ceiling | None = None
    capability: Word | None = None
    fault: Annotated[Word, LOWER] | None = None
    """A finding, such as wrong-result, that the baseline's driver has in this benchmark."""


class FleetSection(Section):
    """How to reach the SKUs' nodes."""

    transport: Annotated[Name, LOWER]
    """local, ssh, slurm or kubernetes."""
    command: Argv = []
    """What starts perfgate on a node. The default is `perfgate`."""
    options: Argv = []
    """More arguments for ssh, srun or kubectl."""
    image: Word | None = None
    """For kubernetes: a container image with perfgate in it."""
    pod: dict[str, JsonValue] | None = None
    """For kubernetes: a patch for the pod's spec. Its container is named `perfgate`."""
    parallel: Count | None = None
    """How many nodes measure at once. The default is 16."""
    wait: Seconds | None = None
    """How long to wait to reach a node, or to be given it. The default is 2min."""
    deadline: Seconds | None = None
    """How long one visit to a node may take. The default is 1h."""


class HooksSection(Section):
    """Commands that run on the controller, with {node}, {sku} and {stack} filled in."""

    reserve: Argv = []
    apply: Argv = []
    rollback: Argv = []
    rollback_image: Argv = []
    drain: Argv = []
    release: Argv = []
    notify: Argv = []


class CanarySection(Section):
    """How a new stack is rolled out over the nodes, in waves."""

    waves: Annotated[list[WaveText], Field(min_length=1)] | None = None
    """How many of a SKU's nodes have the new stack after each wave. By default, [1, 10%, 100%]."""
    controls: Annotated[int, Field(ge=0, le=100, strict=True)] | None = None
    """Unchanged nodes that are measured beside each batch. The default is 3."""
    runs: Annotated[int, Field(ge=2, le=100, strict=True)] | None = None
    """Separate runs before, and again after. The default is 3."""
    rounds: Annotated[int, Field(ge=2, strict=True)] | None = None
    """The rounds in each run. The default is 20."""
    soak: Pause | None = None
    """The pause between waves. The default is 10min."""
    max_out: Count | None = None
    """Nodes that may be reserved or drained at once. The default is 10."""
    may_skip: Fraction | None = None
    """The share of a SKU's nodes that a GO may leave out. The default is 10%."""
    idle_wait: Pause | None = None
    """How long to wait for a reserved node's devices to fall idle. The default is 10min."""
    reboot_wait: Pause | None = None
    """How long a node may take to come back with its new stack. The default is 15min."""
    hook_timeout: Seconds | None = None
    """How long a hook may run. The default is 30min."""
    approve: Annotated[bool, Field(strict=True)] | None = None
    """Whether each wave after the first waits for `perfgate canary resume`."""
    hooks: HooksSection = HooksSection()


class Matrix(Section):
    """The stacks, SKUs, benchmarks and policy that perfgate gates by."""

    version: Literal[1, "1"]
    stacks: dict[Name, StackSection] = {}
    skus: dict[Name, SkuSection] = {}
    benchmarks: dict[Name, BenchmarkSection] = {}
    policy: PolicySection = PolicySection()
    waivers: list[WaiverSection] = []
    fleet: FleetSection | None = None
    canary: CanarySection = CanarySection()
    kept_drivers: Word | None = None
    """The folder, on each node, in which `baseline accept` keeps a copy of the driver."""


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Matrix.model_json_schema(), indent=2) + "\n"
