"""Reads and writes stored baselines, which are kept as baselines/<sku>/<node>-<device>.json."""

import re
from collections.abc import Iterable
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.run import Target
from perfgate.scrubber.records import remember_all
from perfgate.store import documents
from perfgate.store.files import read_bytes, write_atomically


def file_name(name: str | None) -> str:
    """Returns the name made safe for a path, which must not leave its folder."""
    return re.sub(r"[^\w.+@=-]|^\.", "_", name or "unknown")[:200]


def baseline_path(folder: Path, target: Target) -> Path:
    return folder / file_name(target.sku) / f"{file_name(f'{target.node}-{target.device}')}.json"


def read_baselines(folder: Path, sku: str | None = None) -> dict[Path, Baseline]:
    found = {}
    for path in sorted(folder.glob(f"{file_name(sku) if sku else '*'}/*.json")):
        held = documents.parse_all(documents.text_of(read_bytes(path)), path)
        if [documents.kind_of_document(document, path) for document in held] != ["baseline"]:
            remedy = "Move it elsewhere. If it is a run to store, give `baseline accept` its path."
            raise InputError("this is not a baseline", remedy, Place(str(path)))
        found[path] = documents.validated(Baseline, held[0], path)
        remember_all(found[path])  # An earlier release stored secrets.
    return found


def write_baselines(folder: Path, baselines: Iterable[Baseline]) -> list[Path]:
    files = {baseline_path(folder, b.target): _readable(b) for b in baselines}
    write_atomically(files)
    return list(files)


def _readable(baseline: Baseline) -> bytes:
    """Encodes a baseline with a line for each innermost object or list, to keep diffs short."""
    text = documents.encode("baseline", baseline, indent=1).decode()
    flat = r'\{\n\s*"(?:value|path)":[^{}]*\}|\[\n[\s\d.,e+-]*\]'
    return re.sub(flat, lambda match: re.sub(r"\n\s*", " ", match[0]), text).encode()
