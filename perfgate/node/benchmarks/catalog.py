"""The catalog lists the built-in benchmarks, sized for a device."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.fingerprint import Device
from perfgate.model.metrics import RATED
from perfgate.node.benchmarks.sizes import Sizes, power_of_two
from perfgate.node.probes.memory import Room
from perfgate.node.sources import with_kernel

NEARLY_FULL = "soak.full"
# These are of the driver's own paths.
_PATHS = (
    "start.driver",
    "start.context",
    "call.pointer",
    "call.event",
    "call.register",
    "graph.replay",
    "graph.memory",
    "peer.copy",
    "peer.copy-small",
    "alloc.managed",
    "alloc.pooled",
    "memory.leak-mapped",
    "memory.leak-exported",
    "kernel.narrow",
)
DEFAULT_SUITE = (
    "launch.empty",
    "launch.batch",
    "launch.idle-cpu",
    "launch.endurance",
    "kernel.stream-int",
    "kernel.stream-size-local",
    "kernel.stream-varied",
    "kernel.bandwidth",
    "kernel.fma",
    "kernel.matmul",
    "kernel.reduce",
    "kernel.math",
    "kernel.builtins",
    "kernel.private",
    "transfer.to-device",
    "transfer.to-host-pinned",
    "transfer.blocking",
    "alloc.cycle-1m",
    "build.cold",
    "memory.mirror",
    *_PATHS,
)
# The edition of the catalog in which each of these joined a suite. All others are of the first.
_JOINED_IN = {
    "launch.endurance": 2,
    "kernel.stream-varied": 2,
    "kernel.bandwidth-large": 2,
    "kernel.builtins": 2,
    "kernel.private": 2,
    "transfer.blocking": 2,
    NEARLY_FULL: 2,
    "kernel.bandwidth": 3,
    **dict.fromkeys(_PATHS, 3),
}
EDITION = max(_JOINED_IN.values())
# The first edition had none of these at all.
LATER_NAMES = _JOINED_IN.keys() - {"kernel.private", "kernel.bandwidth"}
# From this edition on, a GPU's kernels take a millisecond, and no level depends on its pace.
# Their tails also leave out the host's other work.
SETTLED = 3
FILLING_SUITE = "filling"  # A canary adds it by itself, so no matrix names it.
SUITE_PREFIXES = {
    "launch": "launch.",
    "kernels": "kernel.",
    "transfers": "transfer.",
    "allocation": "alloc.",
    "build": "build.",
    "memory": "memory.",
    "soak": "soak.",
    FILLING_SUITE: NEARLY_FULL,
}
# Every device has the names and metrics that this one has, so a plan can be checked beforehand.
ANY_DEVICE = Device("", "cpu", "", "", "", "1.2", compute_units=2)
ANY_ROOM = Room(2**36, 2**36)
_ODD_SIZE = 100_000  # No allocator hands out this many bytes without rounding up.


def built_in(device: Device, room: Room = ANY_ROOM, edition: int = EDITION) -> list[Benchmark]:
    """Returns every built-in benchmark, with the sizes that this edition gave it on the device."""
    if (device, room) == (ANY_DEVICE, ANY_ROOM):
        return list(_for_any_device(edition))
    return _sized(device, room, edition)


@cache  # A command asks for these dozens of times.
def _for_any_device(edition: int) -> tuple[Benchmark, ...]:
    return tuple(_sized(ANY_DEVICE, ANY_ROOM, edition))


def _sized(device: Device, room: Room, edition: int) -> list[Benchmark]:
    sizes, bulk = Sizes(device, room), Sizes(device, room, in_bulk=edition >= SETTLED)
    light = {kernel.name: kernel for kernel in _kernels(sizes, edition)}
    stream, reflect = light["kernel.stream-size-local"], light["kernel.stream-varied"]
    every = [*_launch(sizes), *map(bulk.fitted, _kernels(bulk, edition))]
    every += [*_transfers(bulk), _blocking_copies(), *_allocation(), *_builds()]
    every += [*_memory(sizes), _soak(sizes, stream), _nearly_full(sizes, reflect)]
    every += [*_starts_and_calls(), *_graphs(sizes), *_peer_copies(sizes), *_kinds(sizes)]
    every.append(_narrow(sizes))
    every.append(bulk.fitted(_endurance(bulk)))  # It follows all other work in the trial.
    return [replace(entry, edition=_JOINED_IN.get(entry.name, 1)) for entry in every]


def _kernel(
    name: str,
    file: str,
    kernel: str,
    grid: list[int],
    *,
    group: list[int] | None = None,
    defines: dict[str, Any] | None = None,
    bytes_moved: int = 0,
    flops: int = 0,
) -> Benchmark:
    defines = defines or {}
    params = {"kernel": kernel, "global": grid, "local": group, "burst": BURST} | defines
    options = " ".join(f"-D{key.upper()}={value}" for key, value in defines.items())
    benchmark = Benchmark(name, file, RATED, params, "", options, bytes_moved, flops)
    return with_kernel(benchmark, file)


def _fma(sizes: Sizes, name: str) -> Benchmark:
    items, steps = sizes.items(10, 13, 4 * sizes.width, weight=8), 64
    defines = {"vector": f"float{sizes.width}", "width": sizes.width, "steps": steps}
    group = [min(sizes.group, 64)] if sizes.is_cpu else [sizes.group]
    flops = 2 * 8 * steps * sizes.width * items
    moved = 8 * sizes.width * items
    return _kernel(
        name,
        "fma",
        "fma_peak",
        [items],
        group=group,
        defines=defines,
        bytes_moved=moved,
        flops=flops,
    )


def _launch(sizes: Sizes) -> Iterator[Benchmark]:
    params = {"kernel": "empty", "global": [1]}
    for benchmark in (
        Benchmark("launch.empty", "empty", RATED, params | {"burst": 64}),
        Benchmark("launch.queue-wait", "queue-wait", params=params, needs=("event-times",)),
        Benchmark("launch.batch", "batch", params=params | {"batch": 16}),
        Benchmark("launch.idle-cpu", "idle-cpu", ("cpu",), params),
    ):
        yield with_kernel(benchmark, "empty")
    yield replace(_fma(sizes, "launch.wait-cpu"), workload="wait-cpu", metrics=("cpu",))


def _endurance(sizes: Sizes) -> Benchmark:
    # The timed launch is large, since the wait for a tiny one differs between copies of a driver.
    params = {"kernel": "reflect", "global": [sizes.items(19, 18)], "light items": 64}
    params["launches"] = 70_000  # They overflow a counter of 16 bits.
    return with_kernel(Benchmark("launch.endurance", "endurance", ("median",), params), "reflect")


def _bandwidth(sizes: Sizes, edition: int) -> Benchmark:
    # A CPU takes milliseconds for what exceeds its caches, so it has no time for a p99.
    is_brief = sizes.is_cpu and edition >= SETTLED
    reads, item_bytes = 16, 256
    items = sizes.items_in(min(sizes.units << 25, 2**28) if is_brief else 2**28, item_bytes)
    kernel = _kernel(
        "kernel.bandwidth",
        "bandwidth",
        "bandwidth",
        [items],
        group=[sizes.group],
        defines={"reads": reads},
        bytes_moved=(item_bytes + 4) * items,
    )
    brief = replace(kernel, metrics=("median", "throughput"), params=kernel.params | {"burst": 2})
    return brief if is_brief else kernel


def _kernels(sizes: Sizes, edition: int) -> Iterator[Benchmark]:
    group = sizes.group
    items = sizes.items(19, 18)
    for label, index in (("int", "int"), ("size", "size_t")):
        for suffix, local in (("", None), ("-local", [group])):
            name = f"kernel.stream-{label}{suffix}"
            yield _kernel(
                name,
                "stream",
                "stream",
                [items],
                group=local,
                defines={"index": index},
                bytes_moved=8 * items,
            )

    yield _kernel(
        "kernel.stream-varied", "reflect", "reflect", [items], group=[group], bytes_moved=8 * items
    )

    yield _bandwidth(sizes, edition)

    reads, item_bytes = 16, 64 * sizes.width
    items = sizes.items_in(2**30, item_bytes)
    yield _kernel(
        "kernel.bandwidth-large",
        "sweep",
        "sweep",
        [items],
        group=[group],
        defines={"vector": f"float{sizes.width}", "width": sizes.width, "reads": reads},
        bytes_moved=(item_bytes + 4) * items,
    )

    yield _fma(sizes, "kernel.fma")

    items, tile = sizes.items(13, 13, weight=16), power_of_two(math.sqrt(group))
    # In bulk the first matrix is tall, since a square one beyond the caches would take too long.
    side = max(power_of_two(math.sqrt(items >> 8 if sizes.bulk else items)), tile)
    rows = items // side if sizes.bulk else side
    yield _kernel(
        "kernel.matmul",
        "matmul",
        "matmul",
        [side, rows],
        group=[tile, tile],
        defines={"tile": tile},
        bytes_moved=4 * side * (2 * rows + side),
        flops=2 * rows * side**2,
    )

    items = sizes.items(15, 17)
    yield _kernel(
        "kernel.reduce",
        "reduce",
        "reduce",
        [items],
        group=[group],
        defines={"group": group},
        bytes_moved=4 * items,
    )

    items = sizes.items(12, 14, weight=4)
    yield _kernel(
        "kernel.atomics",
        "atomics",
        "histogram",
        [items],
        defines={"bins": 4096},
        bytes_moved=4 * items,
    )

    items = sizes.items(15, 17)
    yield _kernel("kernel.math", "math", "math", [items], bytes_moved=8 * items)

    # Its check is what it is for, so its median is enough.
    builtins = _kernel("kernel.builtins", "builtins", "builtins", [sizes.items(9, 11, weight=64)])
    yield replace(builtins, metrics=("median",))

    items = sizes.items(17, 17, 8)
    side = power_of_two(math.sqrt(items))
    rows = items // side if sizes.bulk else side
    yield _kernel("kernel.stencil", "stencil", "stencil", [side, rows], bytes_moved=8 * side * rows)

    items = sizes.items(10, 11, weight=32)
    yield _kernel(
        "kernel.private",
        "private",
        "private_table",
        [items],
        group=[min(group, 64)],
        defines={"entries": 64},
        bytes_moved=8 * items,
    )


def _transfers(sizes: Sizes) -> Iterator[Benchmark]:
    large = min(sizes.largest, 2**20 if sizes.is_cpu else 2**24)
    pinned_size = min(sizes.largest, 2**26) if sizes.bulk else large  # That takes a millisecond.
    for direction in ("to device", "to host"):
        for suffix, size, copies, pinned in (
            ("", large, 1, False),
            ("-pinned", pinned_size, 1, True),
            ("-small", 4096, 16, False),
        ):
            params = {"direction": direction, "size": size, "copies": copies, "pinned": pinned}
            name = f"transfer.{direction.replace(' ', '-')}{suffix}"
            yield Benchmark(
                name, "transfer", RATED, params | {"burst": BURST}, bytes_moved=size * copies
            )


def _blocking_copies() -> Benchmark:
    # Drivers choose a path by a copy's size and alignment.
    sizes = [1, 4, 13, 64, 250, 1024, 3000]
    params = {"sizes": sizes}
    return Benchmark(
        "transfer.blocking", "blocking-copies", ("median",), params, bytes_moved=2 * sum(sizes)
    )


def _allocation() -> Iterator[Benchmark]:
    for label, size in (("64k", 2**16), ("1m", 2**20), ("16m", 2**24)):
        for stage in ("create", "touch", "release", "cycle"):
            yield Benchmark(
                f"alloc.{stage}-{label}", "allocation", params={"size": size, "stage": stage}
            )


def _builds() -> Iterator[Benchmark]:
    for name, workload, needs in (
        ("build.cold", "cold-build", ()),
        ("build.first-launch", "first-launch", ()),
        ("build.binary", "binary-load", ("binaries",)),
    ):
        benchmark = Benchmark(name, workload, ("median",), {"kernel": "salted"}, needs=needs)
        yield replace(with_kernel(benchmark, "build"), settled_in=SETTLED)


def _gauged(sizes: Sizes, ending: str, *signals: str) -> tuple[str, ...]:
    """Names the metrics to expect. The trial drops what a node lacks, and adds other probes'."""
    expected = list(signals)
    if not sizes.is_cpu:
        expected.append("drm")
    if not sizes.is_unified:
        expected.append("device")
    return tuple(f"{signal}_{ending}" for signal in expected)


def _memory(sizes: Sizes) -> Iterator[Benchmark]:
    slopes = _gauged(sizes, "slope", "system", "rss")
    for span, context in (("", "all devices"), ("-one", "one device")):
        for life, buffers in (("", "long-lived"), ("-temporary", "temporary")):
            params = {"context": context, "buffers": buffers}
            name = f"memory.mirror{span}{life}"
            yield Benchmark(name, "mirror", slopes, params, sizes={"unit": sizes.unit})
    small = {"context": "one device", "buffers": "long-lived", "piece": _ODD_SIZE}
    yield Benchmark("memory.small", "mirror", slopes, small, sizes={"unit": min(sizes.unit, 2**23)})
    yield Benchmark("memory.footprint", "footprint", _gauged(sizes, "footprint", "rss"), alone=True)

    leaks = _gauged(sizes, "leak", "rss", "heap", "file", "thread")
    cycles = {"warm-up cycles": 8, "cycles": 128, "size": 2**18}
    yield Benchmark("memory.leak-alloc", "allocation-leak", leaks, cycles)
    cycles = {"warm-up cycles": 2, "cycles": 4}
    yield with_kernel(Benchmark("memory.leak-build", "build-leak", leaks, cycles), "build")
    yield Benchmark("memory.leak-context", "context-leak", leaks, cycles)

    ceiling = {"ceiling": sizes.ceiling}
    yield Benchmark("memory.largest", "largest", ("largest",), ceiling, alone=True, fills=True)

    size = min(sizes.largest, 2**20 if sizes.is_cpu else 2**26)
    for suffix, staged in (("", False), ("-staged", True)):
        copy = {"size": size, "staged": staged, "burst": BURST}
        yield Benchmark(f"memory.copy{suffix}", "copy", RATED, copy, bytes_moved=size)


def _starts_and_calls() -> Iterator[Benchmark]:
    for stage in ("driver", "context"):
        # A start takes longer for each card that it opens, so it always has the peer too.
        params: dict[str, Any] = {"stage": stage, "context": "all devices"}
        yield Benchmark(f"start.{stage}", "start", ("median",), params)
    for about in ("pointer", "event"):
        params = {"about": about, "queries": 100}
        yield Benchmark(f"call.{about}", "query", ("median",), params, needs=("queries",))
    params, needs = {"size": 2**20, "large size": 2**26}, ("host-registration",)
    yield Benchmark("call.register", "registration", ("median",), params, needs=needs)


def _graphs(sizes: Sizes) -> Iterator[Benchmark]:
    """They count with a kernel where the API runs any, and else copy."""
    counting = _kernel("graph.replay", "atomics", "histogram", [256], defines={"bins": 4096})
    params = counting.params | {"length": 8 if sizes.is_cpu else 64}
    # A CPU's threads take as long to wake as each process happens to place them.
    workload = "replay-on-cpu" if sizes.is_cpu else "replay"
    replay = replace(counting, workload=workload, params=params, needs=("graphs",))
    yield replace(replay, metrics=("median",))
    yield replace(
        replay,
        name="graph.memory",
        workload="graph-memory",
        metrics=_gauged(sizes, "footprint", "rss"),
        params=params | {"graphs": 64},
    )


def _peer_copies(sizes: Sizes) -> Iterator[Benchmark]:
    for name, workload, size in (
        ("peer.copy", "peer-copy", min(sizes.largest, 2**26)),
        ("peer.copy-small", "small-peer-copy", 4096),
    ):
        params = {"size": size, "staged": False, "context": "all devices"}
        yield Benchmark(name, workload, ("median",), params, bytes_moved=size, needs=("peers",))


def _kinds(sizes: Sizes) -> Iterator[Benchmark]:
    size = {"size": 2**18 if sizes.is_cpu else 2**21}
    for kind, workload in (("managed", "managed-allocation"), ("pooled", "kind-allocation")):
        yield Benchmark(f"alloc.{kind}", workload, ("median",), size, needs=(f"{kind}-memory",))
    leaks, cycles = _gauged(sizes, "leak", "rss", "file"), {"warm-up cycles": 4, "cycles": 32}
    for kind in ("mapped", "exported"):
        name, needs = f"memory.leak-{kind}", (f"{kind}-memory",)
        yield Benchmark(name, "kind-leak", leaks, size | cycles, needs=needs)


def _narrow(sizes: Sizes) -> Benchmark:
    # Its check is what it is for. So many items meet nearly every pair of its numbers.
    narrow = _kernel("kernel.narrow", "narrow", "narrow", [2**12], group=[min(sizes.group, 64)])
    return replace(narrow, metrics=("median",))


def _soak(sizes: Sizes, stream: Benchmark) -> Benchmark:
    # Filling unified memory costs a page fault for each page, in every round.
    ballast = sizes.ceiling // (8 if sizes.is_unified else 1)
    return replace(
        stream,
        name="soak.launches",
        workload="soak",
        metrics=("median", "p99", *_gauged(sizes, "leak", "rss", "heap", "file", "thread")),
        params=stream.params | {"ballast": ballast, "launches": 2000},
        alone=True,
        fills=True,
    )


def _nearly_full(sizes: Sizes, reflect: Benchmark) -> Benchmark:
    return replace(
        reflect,
        name=NEARLY_FULL,
        workload="nearly-full",
        metrics=("median",),
        sizes={"host": sizes.host_for_ballast},
        alone=True,
        fills=True,
    )
