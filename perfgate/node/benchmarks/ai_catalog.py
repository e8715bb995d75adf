"""Lists the benchmarks that run through torch, sized for a device. It imports no torch.

On a GPU each call takes a millisecond or more, and its data does not fit the caches. Never change
a size, since the stored baselines that ran it would refuse to compare.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.catalog import FILLING_SUITE
from perfgate.node.benchmarks.sizes import power_of_two

# These globs pick each suite from this catalog. `default` adds what else the backend can run.
AI_SUITES = {
    "default": ("gemm.bf16", "gemm.bf16-thin", "attention.forward", "train.transformer"),
    "ai": ("gemm.*", "attention.*", "train.*", "collective.*", "!train.compiled"),
    "compile": ("train.compiled",),
    "full": ("gemm.*", "attention.*", "train.*", "collective.*"),
    "sustained": ("sustained.*",),
    "fabric": ("fabric.*",),
    FILLING_SUITE: ("sustained.*",),
}
_BYTES = {"bf16": 2, "fp16": 2, "tf32": 4, "fp32": 4, "fp8": 1}
_THIN_ROWS = 16  # A server decodes one token for each of so many requests.
_LARGE = 30 * 2**30  # A card with this much memory is of a data centre, and gets more work.
_CPU_RANKS = 2
_BULK = 2**20  # A smaller collective's time is mostly its latency.
# In each collective, a link carries the others' share of the data so many times.
_CROSSINGS = {"all-reduce": 2, "all-gather": 1, "reduce-scatter": 1, "all-to-all": 1}


def ai_benchmarks(device: Device) -> list[Benchmark]:
    of_node = [*_collectives(device), _sustained(device)]
    return [*_gemms(device), *_attention(device), *_training(device), *of_node]


def ranks_on(device: Device) -> int:
    """Returns how many ranks run on the device. MIG instances have no links between them."""
    return _CPU_RANKS if device.type == "cpu" else int(not device.is_mig)


def for_ranks(benchmark: Benchmark, ranks: int) -> Benchmark:
    """Returns it as so many ranks a node run it. A collective's rate is its bus bandwidth."""
    ranks *= benchmark.nodes
    fitted = replace(benchmark, params=benchmark.params | {"ranks": ranks})
    if ranks > 1 and benchmark.has(WorkTrait.COLLECTIVE):
        return replace(fitted, bytes_moved=benchmark.bytes_moved * (ranks - 1) // ranks)
    return fitted


def _for(device: Device, cpu: Any, gpu: Any, large_gpu: Any) -> Any:
    if device.type == "cpu":
        return cpu
    return large_gpu if device.limits.get("global_mem_size", 0) >= _LARGE else gpu


def _benchmark(name: str, workload: str, precision: str, **params: Any) -> Benchmark:
    needs = (TORCH,) if precision == "fp32" else (TORCH, precision)
    params = {"precision": precision, **params, "burst": 1}
    return Benchmark(name, workload, ("median", "throughput"), params, needs=needs)


def _gemms(device: Device) -> Iterator[Benchmark]:
    cores = power_of_two(device.compute_units)
    for precision, size in _BYTES.items():
        # A CPU that lacks a type multiplies it some ten times slower.
        is_native = size == 4 or f"native-{precision}" in device.abilities
        on_cpu = (384 if is_native else 192) * power_of_two(cores ** (1 / 3))
        on_gpus = {"fp32": (4096, 6144), "tf32": (6144, 8192)}.get(precision, (8192, 12288))
        side = _for(device, on_cpu, *on_gpus)
        square = _benchmark(f"gemm.{precision}", "gemm", precision, shape=[side] * 3, layers=1)
        yield replace(square, flops=2 * side**3)

        # Reading the weights bounds it, so its rate is in bytes.
        columns, inner = _for(device, (2 * on_cpu, 2 * on_cpu), (16384, 8192), (16384, 8192))
        layers = max(_for(device, 0, 2**30, 2**33) // (columns * inner * size), 1)
        shape = [_THIN_ROWS, columns, inner]
        thin = _benchmark(f"gemm.{precision}-thin", "gemm", precision, shape=shape, layers=layers)
        yield replace(thin, bytes_moved=layers * columns * inner * size)


def _of_networks(device: Device) -> str:
    """Returns the precision in which jobs on this device run a network."""
    if device.type == "cpu":
        return "fp32"
    return "bf16" if "bf16" in device.abilities else "fp16"


def _attention(device: Device) -> Iterator[Benchmark]:
    # A shape is the batch, the heads, the tokens and the width of a head.
    shape = _for(device, [1, 2, 256, 64], [2, 32, 4096, 128], [4, 32, 8192, 128])
    forward = 2 * math.prod(shape) * shape[2]  # The mask halves its two products.
    for name, backward in (("attention.forward", False), ("attention.backward", True)):
        entry = _benchmark(name, "attention", _of_networks(device), shape=shape, backward=backward)
        # As is the custom, the backward pass counts with the product that it computes again.
        yield replace(entry, flops=forward * 7 // 2 if backward else forward)


def _training(device: Device) -> Iterator[Benchmark]:
    precision = _of_networks(device)
    shape = _for(device, [1, 64, 128], [2, 1024, 2048], [8, 1024, 2048])
    batch, tokens, width = shape
    heads, layers = _for(device, (4, 1), (16, 2), (16, 2))
    flops = 3 * layers * batch * tokens * (24 * width**2 + 2 * tokens * width)
    for name, workload in (("train.transformer", "transformer"), ("train.compiled", "compiled")):
        entry = _benchmark(name, workload, precision, shape=shape, heads=heads, layers=layers)
        yield replace(entry, flops=flops)

    shape = _for(device, [2, 32, 28, 28], [32, 256, 56, 56], [192, 256, 56, 56])
    entry = _benchmark("train.convolution", "convolution", precision, shape=shape)
    yield replace(entry, flops=3 * 2 * 9 * shape[1] * math.prod(shape))


def _collective(device: Device, name: str, kind: str, size: int | None = None) -> Benchmark:
    """Returns a collective. As in nccl-tests, its size is that of the largest tensor."""
    size = size or _for(device, 2**20, 2**27, 2**29)
    is_small = size < _BULK
    prefix = "cpu-" if device.type == "cpu" else "small-" if is_small else ""
    calls = _for(device, 9, 64, 64) if is_small else 5
    entry = _benchmark(name, prefix + kind, "fp32", size=size, calls=calls)
    if is_small:
        return replace(entry, metrics=("median",))
    return replace(entry, bytes_moved=_CROSSINGS[kind] * size)


def _collectives(device: Device, family: str = "collective") -> Iterator[Benchmark]:
    for kind in _CROSSINGS:
        yield _collective(device, f"{family}.{kind}", kind)
        yield _collective(device, f"{family}.{kind}-small", kind, 2**12)


def fabric_benchmarks(device: Device) -> list[Benchmark]:
    """Returns the collectives as a pair of nodes runs them."""
    return [replace(b, params=b.params | {"nodes": 2}) for b in _collectives(device, "fabric")]


def sized_collective(stated: Benchmark, device: Device) -> Benchmark:
    """Returns a collective of the matrix as it runs on this device."""
    entry = _collective(device, stated.name, stated.workload, stated.params.get("size"))
    return replace(entry, params=entry.params | stated.params, own=stated.own)


def _sustained(device: Device) -> Benchmark:
    """Returns the load, whose `seconds` the policy sets. A CPU's rate is that of all its ranks."""
    side, layers = _for(device, (384, 1), (4096, 8), (8192, 8))
    sizes = {"shape": [side] * 3, "layers": layers}
    entry = _benchmark("sustained.gemm", "sustained", _of_networks(device), **sizes)
    metrics = entry.metrics if device.type == "cpu" else (*entry.metrics, "energy")
    return replace(entry, metrics=metrics, flops=2 * side**3 * layers * max(ranks_on(device), 1))
