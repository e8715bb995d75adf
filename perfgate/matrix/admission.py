"""Checks a SKU's benchmarks and its device against its machine file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.fingerprint import Device
from perfgate.model.machine import HOST, Figure, Link, Machine
from perfgate.model.metrics import is_of_host
from perfgate.model.plan import Sku
from perfgate.model.units import count, format_size
from perfgate.model.workloads import WorkTrait

MIRROR_CEILING = 0.5  # The host bytes that each byte of discrete memory may take.
CAPACITY_SLACK = 0.2  # Drivers keep up to an eighth of a card for themselves.


def _exactly(size: int) -> str:
    return f"{format_size(size)} ({size:,} bytes)"


def _far_end(machine: Machine, benchmark: Benchmark) -> str | None:
    """Returns the space that a copy goes to, where it leaves the device's own."""
    if machine.memory.kind == "unified" or not benchmark.has(WorkTrait.BULK_COPY):
        return None
    if not benchmark.has(WorkTrait.TO_PEER) or benchmark.params["staged"]:
        return HOST
    return machine.memory.name if (machine.devices or 1) > 1 else None


def admit(sku: Sku, benchmarks: Sequence[Benchmark]) -> None:
    """Refuses a plan that the SKU's machine cannot run."""
    if (machine := sku.machine) is None:
        return
    memory = machine.memory
    for benchmark in benchmarks:
        if benchmark.working_set > memory.capacity.value:
            raise InputError(
                f"SKU '{sku.name}' cannot run {benchmark.name}: its buffers take "
                f"{_exactly(benchmark.working_set)}, and {machine.name} has "
                f"{_exactly(memory.capacity.value)} of {memory.name}",
                "Shrink its buffers, or move it to a matrix for larger devices.",
                sku.place,
            )
        if (end := _far_end(machine, benchmark)) and not machine.link(end):
            other = "the host" if end == HOST else f"another of its {machine.devices} devices"
            raise InputError(
                f"SKU '{sku.name}' cannot run {benchmark.name}: it copies between {memory.name} "
                f"and {other}, and {machine.name} declares no such link",
                f"Add {{between: [{memory.name}, {end}], via: ...}} to the machine's `links`, "
                "or leave that suite out.",
                sku.place,
            )


def is_named_by(machine: Machine, device: Device) -> bool:
    name = device.name.lower()
    return any(fnmatchcase(name, f"*{glob.lower()}*") for glob in machine.device_names)


def mismatches(
    machine: Machine, device: Device, found: int, granted: int | None = None
) -> Iterator[str]:
    """Returns each way in which the device differs from its machine file.

    The node has `found` devices.

    A job that was granted some of the devices, or a MIG instance, is not held to the whole.
    """
    memory = machine.memory
    if machine.device_names and not is_named_by(machine, device):
        yield f"the device is {device.name}, and {machine.name} describes {machine.title}"
    reported, stated = device.limits.get("global_mem_size"), memory.capacity.value
    if device.is_mig:
        return
    # A driver may report any share of unified memory, so only discrete memory is checked.
    if reported and memory.kind == "discrete" and abs(reported / stated - 1) > CAPACITY_SLACK:
        yield f"the device has {format_size(reported)}, and {machine.name} {format_size(stated)}"
    if device.unified is not None and device.unified != (memory.kind == "unified"):
        yield f"the device's memory is not {memory.kind}, as that of {machine.name} is"
    if machine.devices and found != min(machine.devices, granted or machine.devices):
        yield f"the driver lists {count(found, 'device')}, and {machine.name} has {machine.devices}"


def _peak(machine: Machine, benchmark: Benchmark, devices: int) -> Figure | None:
    if benchmark.nodes > 1:
        return None  # A machine file says nothing of the network.
    if benchmark.has(WorkTrait.COLLECTIVE):
        between = machine.link(machine.memory.name)
        return between.bandwidth if between and benchmark.bytes_moved else None
    if benchmark.flops:
        precision = benchmark.params.get("precision", "fp32")
        return machine.fp32 if precision == "fp32" else machine.matrix.get(precision)
    if end := _far_end(machine, benchmark):
        link: Link | None = machine.link(end)
        return link.bandwidth if link else None
    # Between devices that the file does not count, the path is unknown.
    is_to_peer = benchmark.has(WorkTrait.TO_PEER | WorkTrait.ALL_PAIRS)
    unknown = is_to_peer and devices > 1 and machine.memory.kind == "discrete"
    return machine.memory.bandwidth if benchmark.bytes_moved and not unknown else None


def informed(machine: Machine, benchmark: Benchmark, devices: int, allocation: str) -> Benchmark:
    """Adds the benchmark's peak rate, and a ceiling where a host mirror would be a fault."""
    ceilings = {}
    if benchmark.has(WorkTrait.HOST_COST) and machine.memory.kind == "discrete":
        # Shared and host memory are meant to take the host's.
        slopes = benchmark.metrics if allocation == "device" else ()
        ceilings = {metric: MIRROR_CEILING for metric in slopes if is_of_host(metric)}
    peak = _peak(machine, benchmark, devices)
    return replace(benchmark, peak=float(peak.value) if peak else None, ceilings=ceilings)
