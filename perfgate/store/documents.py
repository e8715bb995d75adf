"""Encodes and decodes perfgate's own JSON files, each of which names its format and version."""

import json
from dataclasses import fields, is_dataclass
from datetime import date
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError

from perfgate.model.errors import InputError, Place
from perfgate.model.run import Ints, Series
from perfgate.scrubber.records import scrubbed
from perfgate.store.files import AGAIN, read_bytes
from perfgate.store.json_text import documents_in
from perfgate.store.soundness import unsound_values
from perfgate.store.versions import current_version, migrate

T = TypeVar("T")
UPGRADE = "Read it with a later perfgate."


def _to_json(value: object) -> Any:
    if isinstance(value, Series):
        blocks = np.stack([value.rounds, value.blocks, value.counts], axis=1)
        nano = np.rint(value.values * 1e9)
        samples = {"values": value.values.tolist()}
        # Most times are whole nanoseconds, and integers are half as long in the file.
        if np.abs(nano).max() < 2**40 and (nano / 1e9 == value.values).all():
            samples = {"nano": nano.astype(np.int64).tolist()}
        return {"round_block_count": blocks.tolist()} | samples
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Path):
        return str(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise TypeError(type(value))


def _from_json(entries: dict[str, Any]) -> Any:
    if "rounds_needed" in entries and isinstance(entries.get("reason"), str):
        # A report gives a metric's reason as its code. The numbers are in its note.
        return entries | {"reason": {"code": entries["reason"]}}
    if "round_block_count" not in entries:
        return entries
    rounds, blocks, counts, size = _layout(tuple(map(tuple, entries["round_block_count"])))
    key, scale = ("nano", 1e9) if "nano" in entries else ("values", 1.0)
    values = np.array(entries[key], dtype=np.float64) / scale
    if not (values.shape == (size,) and np.abs(values).max() < 1e18):
        raise ValueError("its samples do not match their blocks")
    return Series(rounds, blocks, counts, values)


@lru_cache(maxsize=64)
def _layout(rows: tuple[tuple[int, ...], ...]) -> tuple[Ints, Ints, Ints, int]:
    """Returns the three columns and the count of samples. Most series of a fleet are cut alike."""
    table = np.array(rows, dtype=np.int64)
    table.flags.writeable = False
    rounds, blocks, counts = table.T
    in_order = (np.diff(rounds) > 0) | ((np.diff(rounds) == 0) & (np.diff(blocks) > 0))
    if not (in_order.all() and counts.ndim == 1 and counts.min() > 0):
        raise ValueError("its blocks are empty or out of order")
    return rounds, blocks, counts, int(counts.sum())


def encode(kind: str, content: object, indent: int | None = None) -> bytes:
    return encode_with_secrets(kind, scrubbed(content), indent)


def encode_with_secrets(kind: str, content: object, indent: int | None = None) -> bytes:
    """Encodes a document without hiding its secrets.

    It is only for a request to a node, which needs the real values and stores none of them.
    """
    document = {"format": f"perfgate-{kind}", "version": current_version(kind)} | _to_json(content)
    separators = None if indent else (",", ":")
    text = json.dumps(document, default=_to_json, indent=indent, separators=separators)
    return f"{text}\n".encode()


def text_of(content: bytes) -> str:
    """Returns the text of one of perfgate's own files, which an editor may have saved as UTF-16."""
    return content.decode(json.detect_encoding(content), errors="replace")


def parse_all(text: str, path: Path) -> list[Any]:
    """Returns every JSON document in the text, whether it is perfgate's or another tool's."""
    try:
        return documents_in(text, path, _from_json)
    except (ValueError, TypeError, KeyError, OverflowError):
        problem = "the file is damaged: its numbers cannot be read"
        raise InputError(problem, AGAIN, Place(str(path))) from None


def kind_of_document(document: Any, path: Path) -> str | None:
    """Returns the kind of perfgate's own document, such as `run`, or None for any other."""
    kind = document.get("format") if isinstance(document, dict) else None
    if not isinstance(kind, str) or not kind.startswith("perfgate-"):
        return None
    kind, version = kind.removeprefix("perfgate-"), document.get("version")
    if version not in range(1, (newest := current_version(kind)) + 1):
        problem = f"its format version is {version!r}, and this perfgate reads {newest}"
        raise InputError(problem, UPGRADE, Place(str(path)))
    return kind


def decode(kind: type[T], content: bytes, path: Path) -> T:
    return parse(kind, text_of(content), path)


def parse(kind: type[T], text: str, path: Path) -> T:
    found = parse_all(text, path)
    if len(found) != 1 or not kind_of_document(found[0], path):
        raise InputError("this is not a file that perfgate wrote", AGAIN, Place(str(path)))
    return validated(kind, found[0], path)


def load(kind: type[T], path: Path, if_missing: str = "Check the path.") -> T:
    return decode(kind, read_bytes(path, if_missing), path)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A dataclass takes no configuration from outside, but a list of them does.
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(list[kind], config=config)


def validated(kind: type[T], document: dict[str, Any], path: Path) -> T:
    """Returns the model that a document of any version holds, or refuses it as damaged."""
    migrate(document["format"].removeprefix("perfgate-"), document)
    try:
        content: T = _adapter(cast(type, kind)).validate_python([document])[0]
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"][1:]))
        problem = f"the file is damaged at {where}: {error['msg'].removeprefix('Value error, ')}"
        raise InputError(problem, AGAIN, Place(str(path))) from None
    if value := next(unsound_values(content), None):
        raise InputError(f"the file is damaged: {value} is impossible", AGAIN, Place(str(path)))
    return content
