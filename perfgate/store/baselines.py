"""Reads and writes stored baselines, which are kept as baselines/<sku>/<node>-<device>.json."""

import re
from collections.abc import Iterable
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.run import Target
from perfgate.store import documents
from perfgate.store.files import write_atomically
from perfgate.store.results import load_result


def file_name(name: str | None) -> str:
    """The name made safe for a path. It may come from a run file, and must not leave the folder."""
    return re.sub(r"[^\w.+@=-]|^\.", "_", name or "unknown")[:200]


def baseline_path(folder: Path, target: Target) -> Path:
    return folder / file_name(target.sku) / f"{file_name(f'{target.node}-{target.device}')}.json"


def read_baselines(folder: Path, sku: str | None = None) -> dict[Path, Baseline]:
    found = {}
    for path in sorted(folder.glob(f"{file_name(sku) if sku else '*'}/*.json")):
        baseline = load_result(path)
        if not isinstance(baseline, Baseline):
            remedy = f"Move it elsewhere, and store it with `perfgate baseline accept {path.name}`."
            raise InputError("this is a run, not a baseline", remedy, Place(str(path)))
        found[path] = baseline
    return found


def write_baselines(folder: Path, baselines: Iterable[Baseline]) -> list[Path]:
    files = {baseline_path(folder, b.target): _readable(b) for b in baselines}
    write_atomically(files)
    return list(files)


def _readable(baseline: Baseline) -> bytes:
    """The JSON with one line for each innermost object or list, which keeps diffs short."""
    text = documents.encode("baseline", baseline, indent=1).decode()
    flat = r'\{\n\s*"(?:value|path)":[^{}]*\}|\[\n[\s\d.,e+-]*\]'
    return re.sub(flat, lambda match: re.sub(r"\n\s*", " ", match[0]), text).encode()
