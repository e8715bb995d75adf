"""This table finds a benchmark's `workload` by name. A worker imports only those that it runs."""

from perfgate.node.benchmarks.workload import Workload
from perfgate.node.wire import load

_WORKLOADS = {
    "empty": "launch:Empty",
    "queue-wait": "launch:QueueWait",
    "batch": "launch:Batch",
    "idle-cpu": "launch:IdleCpu",
    "wait-cpu": "launch:WaitCpu",
    "endurance": "launch:Endurance",
    "stream": "kernels:Stream",
    "reflect": "kernels:Reflect",
    "sweep": "kernels:Sweep",
    "builtins": "builtins:Builtins",
    "bandwidth": "kernels:Bandwidth",
    "fma": "kernels:Fma",
    "matmul": "kernels:Matmul",
    "reduce": "kernels:Reduce",
    "atomics": "kernels:Atomics",
    "math": "kernels:Math",
    "stencil": "kernels:Stencil",
    "private": "kernels:Private",
    "user": "own:OwnKernel",
    "python": "own:OwnFunction",
    "transfer": "transfers:Transfer",
    "blocking-copies": "transfers:BlockingCopies",
    "allocation": "allocation:Allocation",
    "cold-build": "build:ColdBuild",
    "first-launch": "build:FirstLaunch",
    "binary-load": "build:BinaryLoad",
    "mirror": "memory:Mirror",
    "footprint": "memory:Footprint",
    "allocation-leak": "leaks:AllocationLeak",
    "build-leak": "leaks:BuildLeak",
    "context-leak": "leaks:ContextLeak",
    "largest": "capacity:Largest",
    "copy": "transfers:Copy",
    "soak": "capacity:Soak",
    "nearly-full": "pressure:NearlyFull",
}


def workload_named(name: str) -> type[Workload]:
    workload: type[Workload] = load(f"perfgate.node.benchmarks.{_WORKLOADS[name]}")
    return workload
