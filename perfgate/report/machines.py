"""The documents that show machine files."""

from collections.abc import Iterable, Iterator, Sequence

from perfgate.model.benchmark import Benchmark
from perfgate.model.machine import HOST, Figure, Machine
from perfgate.model.plan import Sku
from perfgate.model.units import count, format_size, format_value
from perfgate.report.document import Document, Section, Table


def _figures(machine: Machine) -> Iterator[tuple[str, Figure | None, str]]:
    for space in machine.spaces:
        yield f"{space.name} ({space.kind}) capacity", space.capacity, "B"
        yield f"{space.name} bandwidth", space.bandwidth, "B/s"
    for link in machine.links:
        yield f"{' to '.join(link.between)}, by {link.via}", link.bandwidth, "B/s"
    yield "FP32 peak", machine.fp32, "FLOP/s"
    for precision, peak in machine.matrix.items():
        yield f"dense {precision} matrix peak", peak, "FLOP/s"


def _cell(figure: Figure | None, unit: str) -> str:
    if figure is None:
        return "– "
    mark = " " if figure.source else "?"
    return format_value(figure.value, unit) + mark


def overview(machines: Iterable[Machine]) -> Document:
    rows = [
        (
            machine.name,
            machine.title,
            machine.memory.kind,
            _cell(machine.memory.capacity, "B"),
            _cell(machine.memory.bandwidth, "B/s"),
            _cell(link.bandwidth if (link := machine.link(HOST)) else None, "B/s"),
            _cell(machine.fp32, "FLOP/s"),
        )
        for machine in machines
    ]
    header = ("name", "machine", "memory", "capacity", "bandwidth", "to the host", "FP32")
    caption = "? is unverified. `perfgate machines show NAME` gives the sources."
    return Document([Table(header, rows, header[3:], caption=caption)])


def details(machine: Machine) -> Document:
    devices = f"{count(machine.devices, 'device')} a node" if machine.devices else "each device"
    rows = []
    for name, figure, unit in _figures(machine):
        if figure:
            value, source = format_value(figure.value, unit), figure.source or "unverified"
            rows.append((name, value, f"{figure.value:,}", source))
        else:
            rows.append((name, "–", "", ""))
    table = Table(("figure", "value", "exactly", "source"), rows, ("value", "exactly"))
    return Document([Section(f"{machine.name}: {machine.title}, {devices}", [table])])


def admitted(sku: Sku, benchmarks: Sequence[Benchmark]) -> str:
    if not sku.machine:
        return f"{sku.name}: not checked, since it names no `machine`."
    said = f"{sku.name}: admitted for {sku.machine.name}, {count(len(benchmarks), 'benchmark')}"
    largest = max(benchmarks, key=lambda one: one.working_set, default=None)
    if largest and largest.working_set:
        capacity = format_size(sku.machine.memory.capacity.value)
        said += f"; {largest.name} takes {format_size(largest.working_set)} of {capacity}"
    return f"{said}."
