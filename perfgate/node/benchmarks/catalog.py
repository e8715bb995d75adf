"""The catalog lists the built-in benchmarks, sized for a device."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.fingerprint import Device
from perfgate.model.metrics import RATED
from perfgate.node.benchmarks.memory_catalog import NEARLY_FULL, memory_suite, nearly_full, soak
from perfgate.node.benchmarks.sizes import Sizes, power_of_two
from perfgate.node.probes.memory import Room
from perfgate.node.sources import kernel_source

DEFAULT_SUITE = (
    "launch.empty",
    "launch.batch",
    "launch.idle-cpu",
    "launch.endurance",
    "kernel.stream-int",
    "kernel.stream-size-local",
    "kernel.stream-varied",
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
}
EDITION = max(_JOINED_IN.values())
LATER_NAMES = _JOINED_IN.keys() - {"kernel.private"}  # The first edition had none of these at all.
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
# Names and metrics do not depend on the device, so a plan can be checked before one is found.
ANY_DEVICE = Device("", "cpu", "", "", "", "1.2", compute_units=2)
ANY_ROOM = Room(2**36, 2**36)
_ALSO_NEEDS = {"queue-wait": ("event-times",), "binary-load": ("binaries",)}


def built_in(device: Device, room: Room = ANY_ROOM) -> list[Benchmark]:
    sizes = Sizes(device, room)
    kernels = {one.name: one for one in _kernels(sizes)}
    stream, reflect = kernels["kernel.stream-size-local"], kernels["kernel.stream-varied"]
    every = [*_launch(sizes), *kernels.values(), *_transfers(sizes), _blocking_copies()]
    every += [*_allocation(), *_builds()]
    every += [*memory_suite(sizes), soak(sizes, stream), nearly_full(sizes, reflect)]
    every.append(_endurance(sizes))  # The trial goes in this order, so it follows all other work.
    return [replace(_with_needs(one), edition=_JOINED_IN.get(one.name, 1)) for one in every]


def _with_needs(benchmark: Benchmark) -> Benchmark:
    if not benchmark.source:
        return benchmark
    return replace(benchmark, needs=("kernels", *_ALSO_NEEDS.get(benchmark.workload, ())))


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
    return Benchmark(name, file, RATED, params, kernel_source(file), options, bytes_moved, flops)


def _fma(sizes: Sizes, name: str) -> Benchmark:
    items, steps = sizes.items(10, 13, 4 * sizes.width), 64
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
    source, params = kernel_source("empty"), {"kernel": "empty", "global": [1]}
    yield Benchmark("launch.empty", "empty", RATED, params | {"burst": 64}, source)
    yield Benchmark("launch.queue-wait", "queue-wait", params=params, source=source)
    yield Benchmark("launch.batch", "batch", params=params | {"batch": 16}, source=source)
    yield Benchmark("launch.idle-cpu", "idle-cpu", ("cpu",), params, source)
    yield replace(_fma(sizes, "launch.wait-cpu"), workload="wait-cpu", metrics=("cpu",))


def _endurance(sizes: Sizes) -> Benchmark:
    # The timed launch is large, since the wait for a tiny one differs between copies of a driver.
    params = {"kernel": "reflect", "global": [sizes.items(19, 18)], "light items": 64}
    params["launches"] = 70_000  # They overflow a counter of 16 bits.
    return Benchmark("launch.endurance", "endurance", ("median",), params, kernel_source("reflect"))


def _kernels(sizes: Sizes) -> Iterator[Benchmark]:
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

    size, reads = min(sizes.largest, 2**28), 16
    items, defines = size // (16 * reads), {"reads": reads}
    moved = size + 4 * items
    yield _kernel(
        "kernel.bandwidth",
        "bandwidth",
        "bandwidth",
        [items],
        group=[group],
        defines=defines,
        bytes_moved=moved,
    )

    size = min(sizes.largest, 2**30)
    items = size // (4 * sizes.width * reads)
    yield _kernel(
        "kernel.bandwidth-large",
        "sweep",
        "sweep",
        [items],
        group=[group],
        defines={"vector": f"float{sizes.width}", "width": sizes.width, "reads": reads},
        bytes_moved=size + 4 * items,
    )

    yield _fma(sizes, "kernel.fma")

    side, tile = power_of_two(math.sqrt(sizes.items(13, 13))), power_of_two(math.sqrt(group))
    yield _kernel(
        "kernel.matmul",
        "matmul",
        "matmul",
        [side, side],
        group=[tile, tile],
        defines={"tile": tile},
        bytes_moved=12 * side**2,
        flops=2 * side**3,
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

    items = sizes.items(12, 14)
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
    builtins = _kernel("kernel.builtins", "builtins", "builtins", [sizes.items(9, 11)])
    yield replace(builtins, metrics=("median",))

    side = power_of_two(math.sqrt(sizes.items(17, 17, 8)))
    yield _kernel("kernel.stencil", "stencil", "stencil", [side, side], bytes_moved=8 * side**2)

    items = sizes.items(10, 11)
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
    for direction in ("to device", "to host"):
        for suffix, size, copies, pinned in (
            ("", large, 1, False),
            ("-pinned", large, 1, True),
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
    for name, workload in (
        ("cold", "cold-build"),
        ("first-launch", "first-launch"),
        ("binary", "binary-load"),
    ):
        yield Benchmark(
            f"build.{name}", workload, ("median",), {"kernel": "salted"}, kernel_source("build")
        )
