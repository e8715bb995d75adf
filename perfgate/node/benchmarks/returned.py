"""Takes apart what a user's function returns: waits for what is lazy, and copies the numbers."""

import array
import math
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from numbers import Number
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from perfgate.model.benchmark import Own
from perfgate.model.closeness import Array, sampled, tolerances
from perfgate.model.profile import TEXT, Output
from perfgate.node.benchmarks.workload import OwnError

WHOLE_UP_TO = 2**26  # Of a larger output, this many bytes are compared, evenly spaced.
MOST_PARTS = 200  # Further parts of a result are joined, by their type.
_LONG = 8  # A longer list of plain numbers of one type is one array.
_OF_ARRAYS = ("block_until_ready", "__array__", "detach")
_PLAIN = (bool, int, float, complex)


@dataclass(frozen=True)
class Part:
    """One array of a result, copied to the host and flat, with what a run keeps of it."""

    output: Output
    values: Array
    shape: tuple[int, ...]
    float_bytes: int  # The width in which its floats were computed, or 0 for integers.

    @classmethod
    def of(
        cls, whole: Array, own: Own, argument: int = 0, place: str = "", kind: str = ""
    ) -> "Part":
        """Returns the part that describes an array.

        `kind` is its own type, where numpy's name for the values is another.
        """
        kind, shape = kind or whole.dtype.name, whole.shape
        flat = whole.ravel()
        if flat.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)
        width = _float_bytes(kind, flat)
        if flat.dtype.kind not in "biuf":  # These are the narrow types that JAX adds to numpy.
            flat = flat.astype(np.float32)
        values = flat[:: math.ceil(flat.nbytes / WHOLE_UP_TO) or 1].copy()
        output = Output(
            argument,
            (),
            *tolerances(values, width, own.rtol, own.atol),
            sets_atol=own.atol is not None,
            place=place,
            form=f"{kind}{list(shape)}" if shape else kind,
            nans=int(np.count_nonzero(np.isnan(flat))),
            infinities=int(np.count_nonzero(np.isinf(flat))),
        )
        if kind == TEXT:
            output = replace(output, rtol=0.0, atol=0.0)
        return cls(sampled(output, values), values, shape, width)


def _float_bytes(kind: str, flat: Array) -> int:
    if kind in ("float", "complex"):
        return 4  # Python's floats are wide, but most of them come from a narrower tensor.
    if "float" in kind and not kind.startswith("float" + str(8 * flat.itemsize)):
        return 2 if kind == "bfloat16" else 1
    return flat.itemsize if "float" in kind or "complex" in kind else 0


def _members(value: Any) -> list[tuple[str, Any]] | None:
    """Returns what a container holds, each with the way to it, or None for anything else."""
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", member) for key, member in value.items()]
    if isinstance(value, tuple | list | deque):
        if len(value) > _LONG and type(value[0]) in _PLAIN and len(set(map(type, value))) == 1:
            return None
        return [(f"[{index}]", member) for index, member in enumerate(value)]
    if _is_array(value) or isinstance(value, type | ModuleType):
        return None
    if is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name, None)) for field in fields(value)]
    if isinstance(value, SimpleNamespace):
        return [(f".{name}", member) for name, member in vars(value).items()]
    if _is_future(value):
        return [(".result()", value.result())]
    if value is not None and (trees := sys.modules.get("jax.tree_util")):
        leaves = trees.tree_leaves(value)
        if not (len(leaves) == 1 and leaves[0] is value):
            return [(f"[{index}]", leaf) for index, leaf in enumerate(leaves)]
    # Of any other object only arrays and floats count. The rest may be the state of a handle.
    attributes = getattr(value, "__dict__", {}).items()
    return [(f".{k}", v) for k, v in attributes if isinstance(v, float) or _is_array(v)] or None


def _is_array(value: Any) -> bool:
    has_type = hasattr(value, "dtype") and (hasattr(value, "shape") or hasattr(value, "get"))
    return has_type or any(hasattr(value, name) for name in _OF_ARRAYS)


def _is_future(value: Any) -> bool:
    futures = sys.modules.get("concurrent.futures")
    return futures is not None and isinstance(value, futures.Future)


def _walk(
    value: Any, place: str = "result", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any, bool]]:
    """Yields the value and all that it holds, each with its place and whether it is a leaf."""
    members, above = _members(value), (*above, id(value))
    yield place, value, members is None
    for way, member in members or ():
        if id(member) not in above:
            yield from _walk(member, place + way, above)


def is_lazy(returned: object) -> bool:
    return any(hasattr(v, "block_until_ready") or _is_future(v) for _, v, _ in _walk(returned))


def wait_for(returned: object) -> None:
    for _, value, _ in _walk(returned):
        if hasattr(value, "block_until_ready") and not _is_deleted(value):
            value.block_until_ready()


def _is_deleted(value: Any) -> bool:
    """Returns whether JAX has deleted an array, as it does one donated to a later call."""
    return hasattr(value, "is_deleted") and bool(value.is_deleted())


def _on_host(value: Any) -> tuple[Array, str] | None:
    """Returns a leaf's values and its type's name, or None for such as an event or a handle."""
    if isinstance(value, np.ndarray | np.generic | memoryview | array.array):
        return np.asarray(value), ""
    if isinstance(value, str):
        return np.array(zlib.crc32(value.encode(errors="replace"))), TEXT
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8), ""
    if isinstance(value, tuple | list | deque):
        return np.array(value), type(value[0]).__name__
    if isinstance(value, Number):
        plain: Any = next((kind for kind in _PLAIN if isinstance(value, kind)), float)
        return np.array(plain(value)), plain.__name__
    if isinstance(value, type) or _is_deleted(value):
        return None
    kind = str(getattr(value, "dtype", "")).removeprefix("torch.")
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        return _of_torch(value.detach().cpu(), kind), kind
    for copy in ("copy_to_host", "asnumpy", "to_numpy"):  # These are Numba's, dpnp's and pandas'.
        if hasattr(value, copy):
            return getattr(value, copy)(), ""
    if hasattr(value, "get") and hasattr(value, "dtype"):  # It is CuPy's or pyopencl's.
        return value.get(), ""
    if (tensors := sys.modules.get("dpctl.tensor")) and isinstance(value, tensors.usm_ndarray):
        return tensors.asnumpy(value), ""
    if hasattr(value, "__array__") and not kind.startswith("key<"):  # JAX's keys are opaque.
        return np.asarray(value), ""
    return None


def _of_torch(tensor: Any, kind: str) -> Array:
    if str(getattr(tensor, "layout", "")).startswith("torch.sparse"):
        tensor = tensor.to_dense()
    if kind.startswith(("bfloat", "float8")):
        tensor = tensor.float()
    values: Array = (tensor.resolve_conj() if "complex" in kind else tensor).numpy()
    return values


def _arrays(returned: object, root: str = "result") -> Iterator[tuple[str, Array, str]]:
    for place, value, is_leaf in _walk(returned, root):
        try:
            copied = _on_host(value) if is_leaf else None
        except (TypeError, ValueError, NotImplementedError) as error:
            raise OwnError(
                f"its {place} cannot be read: {error}; return plain arrays, or set `check: false`"
            ) from None
        if copied is None:
            continue
        values, kind = copied
        if values.dtype.names:
            yield from _arrays({name: values[name] for name in values.dtype.names}, place)
        elif values.dtype.kind in "US" or (values.dtype.kind == "O" and kind):
            yield from _arrays(str(values.tolist()), place)  # Integers may be too long for numpy.
        elif values.dtype.kind == "O":
            yield from _arrays(values.tolist(), place)
        elif np.can_cast(values.dtype, np.clongdouble):
            yield place, values, kind or values.dtype.name


def parts_of(returned: object, own: Own) -> list[Part]:
    """Returns all numbers and texts in a result, however deep they lie."""
    parts, further = list[Part](), defaultdict[str, list[Array]](list)
    for place, values, kind in _arrays(returned):
        if len(parts) < MOST_PARTS:
            parts.append(Part.of(values, own, place=place, kind=kind))
        else:
            further[kind].append(values.ravel())
    for kind, arrays in further.items():
        place = f"the rest of the result's {kind}"
        parts.append(Part.of(np.concatenate(arrays), own, place=place, kind=kind))
    return parts
