"""Builds the user's own benchmarks, with the arguments of their kernels."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from perfgate.matrix.document import Document, Location
from perfgate.matrix.schema import BenchmarkSection, NumberSection
from perfgate.matrix.sources import read_kernel, read_source
from perfgate.matrix.sweeps import Point, points
from perfgate.matrix.values import Dtype, shell_operator_in
from perfgate.model.benchmark import BURST, Benchmark, Own, Variant
from perfgate.model.errors import suggest
from perfgate.model.metrics import RATED
from perfgate.model.shaders import is_shader
from perfgate.model.units import base_unit

MAX_BENCHMARKS = 10_000
_SMALLEST_COLLECTIVE = 4096
# Each kind of benchmark is named for its own key, and takes these other keys.
_KINDS = {
    "source": {"kernel", "grid", "local", "args", "options", "variants", "check", "bytes", "flops"},
    "python": {"check", "bytes", "flops"},
    "command": {"read", "build", "timeout", "nodes"},
    "pytest": {"build", "timeout"},
    "collective": {"bytes", "nodes"},
}
_OF_ANY_RUN = ("python", "prefix", "device", "results")
_OF_A_JOB = ("rank", "nodes", "leader", "port")
FILLS = ("uniform", "normal", "range", "shuffled")
_KEYS = {
    "file": {"file", "output"},
    "buffer": {"buffer", "count", "fill", "low", "high", "seed", "output"},
    "local": {"local", "count"},
}
_FORMS = (
    "Write {buffer: float32, count: 1024}, {file: x.npy}, {local: float32, count: 64}, "
    "or a scalar such as {int32: 7}."
)


def own_benchmarks(
    document: Document, sections: Mapping[str, BenchmarkSection]
) -> tuple[Benchmark, ...]:
    """Returns one benchmark for each point of each sweep. They are counted before any is built."""
    swept, total = {}, 0
    for name, section in sections.items():
        swept[name] = list(points(document, ("benchmarks", name), section.sweep))
        total += len(swept[name])
        if total > MAX_BENCHMARKS:
            problem = f"the sweeps make more than {MAX_BENCHMARKS:,} benchmarks in all"
            remedy = "Sweep fewer values, or split the matrix."
            raise document.error(("benchmarks", name), problem, remedy)
    own, benchmarks = Own(str(document.path.parent.resolve())), []
    for name, section in sections.items():
        kind = _kind_of(document, name, section)
        make = {"source": _kernel, "python": _function, "collective": _collective}.get(
            kind, _program
        )
        for point in swept[name]:
            benchmarks.append(make(point, section, Benchmark(name + point.suffix, own=own), own))
    return tuple(benchmarks)


def _kind_of(document: Document, name: str, section: BenchmarkSection) -> str:
    location, given = ("benchmarks", name), section.model_fields_set
    kinds = [kind for kind in _KINDS if getattr(section, kind)]
    if len(kinds) != 1:
        problem = f"benchmark '{name}' has {' and '.join(kinds) or 'nothing to run'}"
        raise document.error(location, problem, f"Give it one of: {', '.join(_KINDS)}.")
    (kind,) = kinds
    if foreign := given - _KINDS[kind] - {kind, "sweep"}:
        key = BenchmarkSection.model_fields[min(foreign)].alias or min(foreign)
        problem = f"benchmark '{name}' has `{key}`, which does not go with `{kind}`"
        remedy = "Remove it; docs/workloads.md has each kind."
        raise document.error((*location, key), problem, remedy)
    return kind


def _with_work(point: Point, section: BenchmarkSection, benchmark: Benchmark) -> Benchmark:
    moved, flops = (
        0 if written is None else point.size(written, key, most=2**60)
        for key, written in (("bytes", section.bytes), ("flops", section.flops))
    )
    metrics = RATED if moved or flops else benchmark.metrics
    return replace(benchmark, metrics=metrics, bytes_moved=moved, flops=flops)


def _local(point: Point, written: list[Any] | None, grid: list[int], *at: str | int) -> Any:
    local = point.grid(written, *at) if written is not None else None
    if local and (len(local) != len(grid) or any(g % n for g, n in zip(grid, local, strict=True))):
        problem = f"local {local} does not divide global {grid}"
        raise point.error(at, problem, "Correct it, or leave `local` out.")
    return local


def _with_check(point: Point, section: BenchmarkSection, own: Own) -> tuple[Own, str | None]:
    """Returns the settings with the tolerances of `check`, and its reference."""
    if (check := section.check) is None:
        return replace(own, is_checked=False), None
    if check.reference:
        file = check.reference.rpartition(":")[0]
        read_source(point.document, (*point.location, "check"), file)
    return replace(own, rtol=check.rtol, atol=check.atol), check.reference


def _kernel(point: Point, section: BenchmarkSection, named: Benchmark, own: Own) -> Benchmark:
    def source(file: str | None, *at: str | int, more: str | None = None) -> str | None:
        options = point.text(f"{section.options} {more or ''}")
        return file and read_kernel(
            point.document, (*point.location, *at), point.text(file), options
        )

    text = source(section.source, "source") or ""
    if Path(str(section.source)).suffix.lower() in (".comp", ".glsl") and not is_shader(text):
        raise point.error(("source",), "its shader has no #version", "Start it with #version 450.")
    kernel = section.kernel or ("main" if is_shader(text) else None)
    if kernel is None or section.grid is None:
        missing = "global" if kernel else "kernel"
        raise point.error((), f"it has no '{missing}'", "Add it. docs/workloads.md shows how.")
    grid = point.grid(section.grid, "global")
    args = [argument(point, n, arg) for n, arg in enumerate(section.args)]
    variants = tuple(
        Variant(
            source=source(variant.source, "variants", n, more=variant.options),
            kernel=variant.kernel and point.text(variant.kernel),
            options=variant.options and point.text(variant.options),
            local=tuple(_local(point, variant.local, grid, "variants", n, "local") or ()) or None,
            requires=tuple(variant.requires),
        )
        for n, variant in enumerate(section.variants)
    )
    own, reference = _with_check(point, section, own)
    own = replace(own, variants=variants, function=reference)
    params: dict[str, Any] = {"kernel": point.text(kernel), "global": grid}
    params |= {"local": _local(point, section.local, grid, "local"), "args": args, "burst": BURST}
    return replace(
        _with_work(point, section, named),
        workload="user",
        params=params,
        source=text,
        options=point.text(section.options),
        working_set=sum(a["count"] * np.dtype(a["type"]).itemsize for a in args if "count" in a),
        needs=("kernels", "shaders" if is_shader(text) else "source"),
        own=own,
    )


def _function(point: Point, section: BenchmarkSection, named: Benchmark, own: Own) -> Benchmark:
    file = str(section.python).rpartition(":")[0]
    code = read_source(point.document, (*point.location, "python"), file)
    params = {"python": section.python, "parameters": dict(point.values), "burst": BURST}
    params["python source"] = hashlib.sha256(code.encode()).hexdigest()[:12]
    own, reference = _with_check(point, section, own)
    own = replace(own, function=section.python, reference=reference)
    return replace(_with_work(point, section, named), workload="python", params=params, own=own)


def _collective(point: Point, section: BenchmarkSection, named: Benchmark, own: Own) -> Benchmark:
    """Returns what the matrix says of a collective. The catalog sizes it for each device."""
    params = {"nodes": section.nodes} if section.nodes > 1 else {}
    if section.bytes is not None:
        params["size"] = point.size(section.bytes, "bytes")
        if params["size"] < _SMALLEST_COLLECTIVE:
            problem = f"`bytes` is below {_SMALLEST_COLLECTIVE}, too few to share among its ranks"
            raise point.error(("bytes",), problem, "Raise it, or leave it out.")
    return replace(named, workload=str(section.collective), params=params)


def _program(point: Point, section: BenchmarkSection, named: Benchmark, own: Own) -> Benchmark:
    kind = "command" if section.command else "pytest"
    for key in (kind, "build"):
        if operator := shell_operator_in(getattr(section, key)):
            remedy = "Put it into a script, or write [sh, -c, '...']."
            raise point.error((key,), f"`{key}` has `{operator}`, and no shell runs it", remedy)
        _check_placeholders(point, key, getattr(section, key), section.nodes > 1)
    read: object = "results"
    if section.command and section.read is not None:
        read = {label: _number(point, label, number) for label, number in section.read.items()}
    params = {"argv": list(map(point.text, section.command or section.pytest)), "read": read}
    if section.nodes > 1:
        params["nodes"] = section.nodes
    own = replace(own, build=tuple(map(point.text, section.build)), timeout=section.timeout)
    return replace(named, workload=kind, metrics=("median",), params=params, own=own)


def _check_placeholders(point: Point, key: str, words: list[str], spans: bool) -> None:
    """Refuses a name in braces that would stay as it is. Those in a script's text are its own."""
    known = [*point.values, *_OF_ANY_RUN, *(_OF_A_JOB if spans and key == "command" else ())]
    plain = " ".join(word for word in words if not re.search(r"""[\s'"($]""", word))
    for name in re.findall(r"\{([A-Za-z][\w-]*)\}", plain):
        if name in known:
            continue
        if name in _OF_A_JOB:
            problem = f"`{key}` has {{{name}}}, which only a `command` over several nodes gets"
            remedy = "Remove it." if spans else "Add `nodes: 2`, or put it into a script."
            raise point.error((key,), problem, remedy)
        if spans:
            problem = f"`{key}` has the unknown placeholder {{{name}}}"
            raise point.error((key,), problem, suggest(name, known))


def _number(point: Point, label: str, section: NumberSection) -> dict[str, Any]:
    at, remedy = ("read", label), r"Put the number in brackets, as in 'took ([\d.]+) ms'."
    try:
        groups = re.compile(section.pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise point.error(at, f"the pattern of `{label}` is not valid: {error}", remedy) from None
    if groups != 1:
        raise point.error(at, f"the pattern of `{label}` has {groups} groups, not one", remedy)
    if not section.unit and section.better != "equal":
        remedy = "Add one, such as `unit: ms`, or `better: equal` if it must not change."
        raise point.error(at, f"`{label}` has no `unit`", remedy)
    unit, scale = base_unit(section.unit or "")
    if section.better:
        better = section.better
    elif unit in ("s", "B"):
        better = "lower"
    elif unit.endswith("/s"):
        better = "higher"
    else:
        problem = f"it is not known whether more {unit} is better"
        raise point.error(at, problem, "Add `better: higher`, `lower` or `equal`.")
    sign = {"lower": 1, "equal": 0, "higher": -1}[better]
    return {"pattern": section.pattern, "unit": unit, "scale": scale, "sign": sign}


def argument(point: Point, index: int, arg: dict[str, Any]) -> dict[str, Any]:
    """Returns one argument as a worker takes it: a scalar, a buffer, a file or local memory."""
    at = ("args", index)
    form = next((key for key in _KEYS if key in arg), None)
    if form is None and len(arg) == 1 and "count" not in arg:
        ((written, value),) = arg.items()
        kind = _type(point, at, written)
        return {"type": kind, "value": _fitting(point, at, kind, value)}
    if form is None or set(arg) - _KEYS[form] or (form != "file" and "count" not in arg):
        raise point.error(at, f"an argument cannot have the keys {list(arg)}", _FORMS)
    if not isinstance(arg.get("output", False), bool):
        raise point.error(at, "`output` is true or false", "Write `output: true`, or leave it out.")
    output = {"output": True} if arg.get("output") else {}
    if form == "file":
        return _file(point, at, point.text(str(arg["file"]))) | output
    kind, count = _type(point, at, arg[form]), point.size(arg["count"], *at)
    if form == "local":
        return {"local": count * np.dtype(kind).itemsize}
    return {"type": kind, "count": count} | _fill(point, at, kind, arg) | output


def _type(point: Point, at: Location, written: object) -> str:
    kind = point.text(str(written)).lower()
    if kind not in get_args(Dtype):
        raise point.error(at, f"unknown type '{kind}'", suggest(kind, get_args(Dtype)))
    return kind


def _fitting(point: Point, at: Location, kind: str, written: object) -> int | float:
    value, is_float = point.number(written, *at), kind.startswith("float")
    limits = np.finfo(kind) if is_float else np.iinfo(kind)
    if not int(limits.min) <= value <= int(limits.max) or not (is_float or value == int(value)):
        raise point.error(at, f"'{written}' does not fit in {kind}", _FORMS)
    return value if is_float else int(value)


def _fill(point: Point, at: Location, kind: str, arg: dict[str, Any]) -> dict[str, Any]:
    bounded = "low" in arg or "high" in arg
    written = arg.get("fill", "uniform" if bounded else None)
    fill = point.text(written).lower() if isinstance(written, str) else written
    made: dict[str, Any] = {"seed": point.size(arg["seed"] or 2**32, *at)} if "seed" in arg else {}
    if fill == "uniform":
        is_whole = not kind.startswith("float")
        low = _fitting(point, at, kind, arg.get("low", 0))
        high = point.number(arg.get("high", 100 if is_whole else 1), *at)
        _fitting(point, at, kind, high - 1 if is_whole else high)
        if low >= high:
            raise point.error(at, "`low` is not below `high`", "Values stay below `high`.")
        return made | {"fill": fill, "low": low, "high": high}
    if bounded:
        raise point.error(at, "`low` and `high` are for `fill: uniform`", "Remove them, or `fill`.")
    if isinstance(fill, str) and fill.isalpha() and fill not in (*FILLS, *point.values):
        remedy = f"{suggest(fill, FILLS)} A number fills it with that."
        raise point.error(at, f"unknown fill '{fill}'", remedy)
    if fill is None:
        return made
    return made | {"fill": fill if fill in FILLS else _fitting(point, at, kind, fill)}


def _file(point: Point, at: Location, name: str) -> dict[str, Any]:
    path = point.document.path.parent / name
    try:
        array = np.lib.format.open_memmap(path, mode="r")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except Exception as error:  # numpy's parser of headers raises many kinds.
        why = error.strerror if isinstance(error, OSError) else f"not an array of numbers ({error})"
        remedy = "Save it with numpy.save. Paths are relative to the matrix."
        raise point.error(at, f"cannot read {name}: {why}", remedy) from None
    if array.dtype.name not in get_args(Dtype) or not array.size:
        problem = f"{name} holds {array.size} values of {array.dtype}"
        raise point.error(at, problem, f"Save some of {', '.join(get_args(Dtype))}.")
    return {"type": array.dtype.name, "count": array.size, "file": name, "sha256": digest}
