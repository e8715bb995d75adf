"""This catalog lists the memory suite and the soak, sized for a device and its host."""

from collections.abc import Iterator
from dataclasses import replace

from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.metrics import RATED
from perfgate.node.benchmarks.sizes import Sizes
from perfgate.node.sources import kernel_source

NEARLY_FULL = "soak.full"
_ODD_SIZE = 100_000  # No allocator hands out this many bytes without rounding up.


def _metrics(sizes: Sizes, ending: str, *signals: str) -> tuple[str, ...]:
    """Names the metrics to expect. The trial drops what a node lacks, and adds other probes'."""
    expected = list(signals)
    if not sizes.is_cpu:
        expected.append("drm")
    if not sizes.is_unified:
        expected.append("device")
    return tuple(f"{signal}_{ending}" for signal in expected)


def memory_suite(sizes: Sizes) -> Iterator[Benchmark]:
    slopes = _metrics(sizes, "slope", "system", "rss")
    for span, context in (("", "all devices"), ("-one", "one device")):
        for life, buffers in (("", "long-lived"), ("-temporary", "temporary")):
            params = {"context": context, "buffers": buffers}
            name = f"memory.mirror{span}{life}"
            yield Benchmark(name, "mirror", slopes, params, sizes={"unit": sizes.unit})
    small = {"context": "one device", "buffers": "long-lived", "piece": _ODD_SIZE}
    yield Benchmark("memory.small", "mirror", slopes, small, sizes={"unit": min(sizes.unit, 2**23)})
    yield Benchmark(
        "memory.footprint", "footprint", _metrics(sizes, "footprint", "rss"), alone=True
    )

    leaks = _metrics(sizes, "leak", "rss", "heap", "file", "thread")
    cycles = {"warm-up cycles": 8, "cycles": 128, "size": 2**18}
    yield Benchmark("memory.leak-alloc", "allocation-leak", leaks, cycles)
    cycles = {"warm-up cycles": 2, "cycles": 4}
    yield Benchmark("memory.leak-build", "build-leak", leaks, cycles, kernel_source("build"))
    yield Benchmark("memory.leak-context", "context-leak", leaks, cycles)

    ceiling = {"ceiling": sizes.ceiling}
    yield Benchmark("memory.largest", "largest", ("largest",), ceiling, alone=True, fills=True)

    size = min(sizes.largest, 2**20 if sizes.is_cpu else 2**26)
    for suffix, staged in (("", False), ("-staged", True)):
        copy = {"size": size, "staged": staged, "burst": BURST}
        yield Benchmark(f"memory.copy{suffix}", "copy", RATED, copy, bytes_moved=size)


def soak(sizes: Sizes, stream: Benchmark) -> Benchmark:
    # Filling unified memory costs a page fault for each page, in every round.
    ballast = sizes.ceiling // (8 if sizes.is_unified else 1)
    return replace(
        stream,
        name="soak.launches",
        workload="soak",
        metrics=("median", "p99", *_metrics(sizes, "leak", "rss", "heap", "file", "thread")),
        params=stream.params | {"ballast": ballast, "launches": 2000},
        alone=True,
        fills=True,
    )


def nearly_full(sizes: Sizes, reflect: Benchmark) -> Benchmark:
    return replace(
        reflect,
        name=NEARLY_FULL,
        workload="nearly-full",
        metrics=("median",),
        sizes={"host": sizes.host_for_ballast},
        alone=True,
        fills=True,
    )
