"""Reads and checks the arguments of the user's kernels."""

import hashlib
from typing import Any, get_args

import numpy as np

from perfgate.matrix.document import Location
from perfgate.matrix.sweeps import Point
from perfgate.matrix.values import Dtype
from perfgate.model.errors import suggest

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


def argument(point: Point, index: int, arg: dict[str, Any]) -> dict[str, Any]:
    """One argument as a worker takes it: a scalar, a buffer, a file or local memory."""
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
