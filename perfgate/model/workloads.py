"""The table of workloads: the code that a worker runs for each, and its traits.

Other code asks a benchmark for a trait, and never for its workload's name. Stored runs hold these
names, so none may change.
"""

from enum import Flag, auto
from typing import NamedTuple


class WorkTrait(Flag):
    """The traits of a workload, by which the rest of perfgate treats it."""

    NONE = 0
    COMMAND = auto()  # It is the user's command, which needs no backend.
    PYTEST = auto()  # It is the user's arguments for pytest.
    FUNCTION = auto()  # It is the user's Python, which a worker calls.
    BUILDS = auto()  # Its time is the compiler's or the loader's.
    SUBMITS = auto()  # Its time is that of handing work to the device.
    ALLOCATES = auto()  # Its time is the allocator's.
    EMPTY_KERNEL = auto()  # Its kernel does nothing.
    BULK_COPY = auto()  # The bandwidth of a link or of the memory bounds it.
    SMALL_COPY = auto()  # It crosses the link to the host, with too little to fill it.
    TO_PEER = auto()  # It copies to the SKU's next device, if there is one.
    HOST_COST = auto()  # It reads how much of the host's memory a byte on the device takes.
    FRESH_PROCESS = auto()  # It must be the first that its worker runs.
    SECOND_CONTEXT = auto()  # It opens contexts beside the worker's own.
    TENSORS = auto()  # It runs torch's operations, all on its own device.
    COMPILES = auto()  # Setting it up may take minutes, with a cold cache.
    OVERHEAD = auto()  # Its time is the host's, which a reboot shifts far more than a card's.
    COARSE = auto()  # Its time differs so much between processes that it needs a wider tolerance.
    AT_START = auto()  # Its one sample a round is its worker's own start.
    CALLS = auto()  # Its time is that of calls in which the device has no part.
    ALL_PAIRS = auto()  # Its copy is also made once between all pairs of the SKU's devices.
    COLLECTIVE = auto()  # Its ranks, one on each of the SKU's devices, exchange data.
    SUSTAINED = auto()  # Its one sample a round is a long time of full load on all the devices.


class Row(NamedTuple):
    """A workload's class, as `module:name` in node/benchmarks, and its traits."""

    code: str | None  # A program has none, since no worker runs it.
    traits: WorkTrait = WorkTrait.NONE


OF_NODE = WorkTrait.COLLECTIVE | WorkTrait.SUSTAINED
_COARSE = WorkTrait.OVERHEAD | WorkTrait.COARSE
_COLLECTIVES = {
    f"{size}{name}": Row(f"collectives:{code}", WorkTrait.COLLECTIVE | traits)
    for name, code in (
        ("all-reduce", "AllReduce"),
        ("all-gather", "AllGather"),
        ("reduce-scatter", "ReduceScatter"),
        ("all-to-all", "AllToAll"),
    )
    # On a CPU the scheduler decides much of a collective's time, whatever its size.
    for size, traits in (("", WorkTrait.NONE), ("small-", WorkTrait.OVERHEAD), ("cpu-", _COARSE))
}
_WORKLOADS = {
    "empty": Row("launch:Empty", WorkTrait.EMPTY_KERNEL | WorkTrait.OVERHEAD),
    "queue-wait": Row("launch:QueueWait", WorkTrait.SUBMITS | WorkTrait.OVERHEAD),
    "batch": Row("launch:Batch", WorkTrait.SUBMITS | WorkTrait.OVERHEAD),
    "idle-cpu": Row("launch:IdleCpu", WorkTrait.SUBMITS | WorkTrait.OVERHEAD),
    "wait-cpu": Row("launch:WaitCpu", WorkTrait.SUBMITS | WorkTrait.OVERHEAD),
    "endurance": Row("launch:Endurance"),
    "builtins": Row("builtins:Builtins"),
    "transfer": Row("transfers:Transfer", WorkTrait.BULK_COPY),
    "blocking-copies": Row("transfers:BlockingCopies", WorkTrait.SMALL_COPY | WorkTrait.OVERHEAD),
    "copy": Row("transfers:Copy", WorkTrait.BULK_COPY | WorkTrait.TO_PEER),
    "allocation": Row("memory:Allocation", WorkTrait.ALLOCATES | WorkTrait.OVERHEAD),
    "cold-build": Row("build:ColdBuild", WorkTrait.BUILDS | WorkTrait.OVERHEAD),
    "first-launch": Row("build:FirstLaunch", WorkTrait.BUILDS | WorkTrait.OVERHEAD),
    "binary-load": Row("build:BinaryLoad", WorkTrait.BUILDS | WorkTrait.OVERHEAD),
    "mirror": Row("memory:Mirror", WorkTrait.HOST_COST),
    "footprint": Row("memory:Footprint", WorkTrait.FRESH_PROCESS),
    "allocation-leak": Row("memory:AllocationLeak"),
    "build-leak": Row("memory:BuildLeak"),
    "context-leak": Row("memory:ContextLeak", WorkTrait.SECOND_CONTEXT),
    "largest": Row("capacity:Largest"),
    "soak": Row("capacity:Soak"),
    "nearly-full": Row("capacity:NearlyFull"),
    "start": Row("paths:Start", WorkTrait.AT_START | _COARSE),
    "query": Row("paths:Query", WorkTrait.CALLS | _COARSE),
    "registration": Row("paths:Registration", WorkTrait.CALLS | _COARSE),
    "kind-allocation": Row("paths:KindAllocation", WorkTrait.ALLOCATES | _COARSE),
    "managed-allocation": Row("paths:ManagedAllocation", WorkTrait.ALLOCATES | _COARSE),
    "kind-leak": Row("paths:KindLeak"),
    "replay": Row("paths:Replay", WorkTrait.SUBMITS | WorkTrait.OVERHEAD),
    "replay-on-cpu": Row("paths:Replay", WorkTrait.SUBMITS | _COARSE),
    "graph-memory": Row("paths:GraphMemory"),
    "peer-copy": Row("peers:PeerCopy", WorkTrait.ALL_PAIRS),
    "small-peer-copy": Row("peers:PeerCopy", WorkTrait.ALL_PAIRS | WorkTrait.OVERHEAD),
    "narrow": Row("narrow:Narrow", _COARSE),
    "gemm": Row("ai:Gemm", WorkTrait.TENSORS),
    "attention": Row("ai:Attention", WorkTrait.TENSORS),
    "convolution": Row("ai:Convolution", WorkTrait.TENSORS),
    "transformer": Row("ai:Transformer", WorkTrait.TENSORS),
    "compiled": Row("ai:CompiledTransformer", WorkTrait.TENSORS | WorkTrait.COMPILES),
    **_COLLECTIVES,
    "sustained": Row("sustained:Sustained", WorkTrait.SUSTAINED),
    "user": Row("own:OwnKernel"),
    "python": Row("own:OwnFunction", WorkTrait.FUNCTION),
    "command": Row(None, WorkTrait.COMMAND),
    "pytest": Row(None, WorkTrait.PYTEST),
}


def row_of(workload: str) -> Row:
    """Returns a workload's row. A plain kernel needs none: `stream` is `kernels:Stream`."""
    return _WORKLOADS.get(workload) or Row(f"kernels:{workload.title()}")
