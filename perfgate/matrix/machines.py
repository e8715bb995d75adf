"""Reads machine files: the shipped ones, and the user's under machines/ beside the matrix."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from perfgate.matrix.document import Document, read_document
from perfgate.matrix.messages import validated
from perfgate.matrix.values import LOWER, Bytes, Many, Name, Section, Word
from perfgate.model import units
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.machine import HOST, Figure, Link, Machine, Space

SHIPPED = Path(__file__).parent.parent / "machines"
_SUFFIXES = (".yaml", ".yml")
_Positive = Annotated[float, Field(ge=1)]
# A figure without a source may be written bare.
_BARE = BeforeValidator(lambda value: value if isinstance(value, dict) else {"value": value})


class _Capacity(Section):
    value: Bytes
    source: Word | None = None


class _Bandwidth(Section):
    value: Annotated[_Positive, BeforeValidator(units.parse_byte_rate)]
    source: Word | None = None


class _Compute(Section):
    value: Annotated[_Positive, BeforeValidator(units.parse_flop_rate)]
    source: Word | None = None


class _Space(Section):
    kind: Annotated[Literal["discrete", "unified"], LOWER]
    capacity: Annotated[_Capacity, _BARE]
    bandwidth: Annotated[_Bandwidth, _BARE] | None = None


class _Link(Section):
    between: Annotated[list[Name], Field(min_length=2, max_length=2)]
    via: Word
    bandwidth: Annotated[_Bandwidth, _BARE] | None = None


class _MachineFile(Section):
    version: Literal[1, "1"]
    title: Word | None = None
    like: Word | None = None
    device_names: Many[Word] = []
    devices: Annotated[int, Field(gt=0, strict=True)] | None = None
    spaces: dict[Name, _Space] = {}
    links: list[_Link] = []
    fp32: Annotated[_Compute, _BARE] | None = None
    matrix: dict[Literal["bf16", "fp16", "tf32", "fp8"], Annotated[_Compute, _BARE]] = {}


def machine_files(folder: Path) -> dict[str, Path]:
    """Returns each machine file by its name.

    One of the user's replaces a shipped one of that name.
    """
    return {
        path.stem: path
        for place in (SHIPPED, folder / "machines")
        for path in sorted(place.glob("*"))
        if path.suffix.lower() in _SUFFIXES
    }


def find_machine(
    name: str, folder: Path, place: Place | None = None, within: tuple[Path, ...] = ()
) -> Machine:
    """Returns the machine of this name or path, for the matrix in `folder`.

    `within` holds the files that led to this one by their `like` keys.
    """
    known = {key.lower(): path for key, path in machine_files(folder).items()}
    path = known.get(name.lower())
    if name.lower().endswith(_SUFFIXES):
        path = (within[-1].parent if within else folder) / name
    elif path in within[-1:]:
        # The user's file amends the shipped one that it replaces.
        path = SHIPPED / f"{name.lower()}.yaml"
    if path is None or not path.is_file():
        remedy = "Check the path." if path else suggest(name, known)
        raise InputError(f"there is no machine file '{name}'", remedy, place)
    if path.resolve() in (including.resolve() for including in within):
        raise InputError("machine files are `like` each other in a circle", "Break it.", place)
    document = read_document(path, "docs/matrix.md shows one.")
    file = validated(document, _MachineFile, "docs/matrix.md")
    base = Machine(name="", title="", device_names=(), devices=None, spaces=(), links=())
    if file.like:
        base = find_machine(file.like, folder, document.place("like"), (*within, path))
    return _checked(document, _on_top_of(base, file, path.stem), file)


def _figure(written: _Capacity | _Bandwidth | _Compute | None) -> Figure | None:
    return Figure(round(written.value), written.source) if written else None


def _on_top_of(base: Machine, file: _MachineFile, name: str) -> Machine:
    spaces = {space.name: space for space in base.spaces} | {
        key: Space(key, s.kind, Figure(s.capacity.value, s.capacity.source), _figure(s.bandwidth))
        for key, s in file.spaces.items()
    }
    added = [Link((k.between[0], k.between[1]), k.via, _figure(k.bandwidth)) for k in file.links]
    links = {frozenset(link.between): link for link in (*base.links, *added)}
    return Machine(
        name=name,
        title=file.title or base.title or name,
        device_names=tuple(file.device_names) or base.device_names,
        devices=file.devices or base.devices,
        spaces=tuple(spaces.values()),
        links=tuple(links.values()),
        fp32=_figure(file.fp32) or base.fp32,
        matrix=base.matrix | {k: Figure(round(v.value), v.source) for k, v in file.matrix.items()},
    )


def _checked(document: Document, machine: Machine, file: _MachineFile) -> Machine:
    names = [space.name for space in machine.spaces]
    if not names or HOST in names:
        remedy = f"Under `spaces`, list the device's memory first; '{HOST}' is always there."
        raise document.error(("spaces",), "it must describe the device's own memory", remedy)
    for index, link in enumerate(file.links):
        for end in link.between:
            if end not in (*names, HOST):
                problem = f"a link ends in '{end}', and no space has that name"
                raise document.error(("links", index), problem, suggest(end, (*names, HOST)))
    return machine
