"""The two files of a record that are read by the thousand: its summary, and its levels.

A summary is JSON with a checksum. The levels are gzipped JSON lines: the first lists the sheets,
and each later one holds columns or facts, which a sheet names by the line's number. Most records
repeat those lines, so each is parsed only once.
"""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from perfgate.model.errors import InputError, Place
from perfgate.model.metrics import is_metric
from perfgate.model.record import Record
from perfgate.model.run import Floats, Target
from perfgate.scrubber.records import scrubbed
from perfgate.store import documents
from perfgate.store.versions import current_version, migrate

RESTORE = "Copy its folder again from where it was made, or delete that folder."
_CHECKSUM = re.compile(rb'"checksum":"([0-9a-f]{64})",')
_SUMMARY_START = b'{"format":"perfgate-record","version":%d,' % current_version("record")
_SPACE = b" \t\r\n"
_FLOAT = "<f4"
_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class Column:
    """One metric of one benchmark."""

    benchmark: str
    metric: str
    unit: str  # A throughput is a rate here, as users read it.
    sign: int  # It is -1 where more of that unit is better.
    tolerance: float  # It is a fraction, or in `unit` where the metric's scale is linear.
    identity: dict[str, str]  # Levels are comparable only while this stays the same.
    work: int = 0  # A rate is so much work over the time of one call.


@dataclass(frozen=True, eq=False)
class Sheet:
    """One device's levels under one candidate stack.

    Sheets that were read together share equal `columns` and `facts` as one object.
    """

    target: Target
    stack: str | None
    columns: tuple[Column, ...]
    facts: dict[str, str]  # The driver, the OS kernel and all else that `facts_of` lists.
    # The three rows are the level and the ends of its 95% interval within the run, which are NaN
    # where unknown. There is one column for each of `columns`, in its unit.
    values: Floats
    card: str | None = None  # This UUID tells the device under any host name and address.


def encode_summary(record: Record) -> tuple[str, bytes]:
    """Returns the checksum, by which copies of a record are known as one, and the file."""
    content = documents.encode("record", record, indent=1)
    checksum = hashlib.sha256(content.translate(None, _SPACE)).hexdigest()
    return checksum, content.replace(
        b' "kind"', b' "checksum": "%s",\n "kind"' % checksum.encode(), 1
    )


def decode_summary(content: bytes, path: Path) -> tuple[str, Record]:
    """Returns the checksum and the record. White space, which editors change, does not count."""
    with _as_damage(path):
        bare = content.translate(None, _SPACE)
        if not bare.startswith(_SUMMARY_START):
            _check_kind(json.loads(content), "record", path)
        before, checksum, after = _CHECKSUM.split(bare, maxsplit=1)
        if hashlib.sha256(before + after).hexdigest() != checksum.decode():
            problem = "the file is cut off, damaged or edited"
            raise InputError(problem, RESTORE, Place(str(path)))
        return checksum.decode(), _adapter(Record).validate_json(content)


def encode_levels(sheets: Sequence[Sheet]) -> bytes:
    parts: dict[str, tuple[int, object]] = {}

    def line_of(part: object) -> int:
        return parts.setdefault(json.dumps(part, default=vars), (len(parts) + 1, part))[0]

    listed = []
    for sheet in sheets:
        with np.errstate(over="ignore"):
            values = sheet.values.astype(_FLOAT)
        listed.append(
            vars(sheet.target)
            | {
                "stack": sheet.stack,
                "columns": line_of(sheet.columns),
                "facts": line_of(sheet.facts),
                "values": base64.b64encode(values.tobytes()).decode(),
            }
            | ({"card": sheet.card} if sheet.card else {})
        )
    head = {"format": "perfgate-levels", "version": current_version("levels"), "sheets": listed}
    lines = [json.dumps(scrubbed(part), default=vars) for _, part in parts.values()]
    return gzip.compress("\n".join([json.dumps(head), *lines, ""]).encode(), mtime=0)


def decode_levels(content: bytes, path: Path) -> list[Sheet]:
    """Takes the content once it is decompressed."""
    with _as_damage(path):
        lines = content.split(b"\n")
        head = json.loads(lines[0])
        _check_kind(head, "levels", path)
        sheets = []
        for listed in head["sheets"]:
            columns = _columns(lines[listed["columns"]], head["version"])
            values = np.frombuffer(base64.b64decode(listed["values"]), _FLOAT).astype(float)
            sheets.append(
                Sheet(
                    _target(listed["sku"], listed["node"], listed["device"]),
                    listed["stack"],
                    columns,
                    _facts(lines[listed["facts"]]),
                    values.reshape(3, len(columns)),
                    listed.get("card"),
                )
            )
        return sheets


_target = cache(Target)


@lru_cache(maxsize=4096)
def _columns(line: bytes, version: int) -> tuple[Column, ...]:
    part = {"version": version, "columns": json.loads(line)}
    migrate("levels", part)
    columns: tuple[Column, ...] = _adapter(tuple[Column, ...]).validate_python(part["columns"])
    if not all(is_metric(column.metric) and column.tolerance > 0 for column in columns):
        raise ValueError
    return columns


@lru_cache(maxsize=4096)
def _facts(line: bytes) -> dict[str, str]:
    facts: dict[str, str] = _adapter(dict[str, str]).validate_json(line)
    return facts


def _check_kind(document: Any, kind: str, path: Path) -> None:
    if documents.kind_of_document(document, path) != kind:
        raise InputError("this is not a file that perfgate wrote", RESTORE, Place(str(path)))


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InputError("the file is cut off or damaged", RESTORE, Place(str(path))) from None
