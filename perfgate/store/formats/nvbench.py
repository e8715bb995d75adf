"""nvbench's JSON, in its layouts before and from 1.0. It has each state's mean, and no samples."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering

TOOL = "nvbench"
# By preference: the kernel alone, then in a batch, then a benchmark without a GPU.
_TIMES = (
    *("nv/cold/time/gpu/mean", "Average GPU Time (Cold)"),
    *("nv/batch/time/gpu/mean", "Average GPU Time (Batch)", "nv/cpu_only/time/cpu/mean"),
)
_ERROR = re.compile(r"unexpected error|exception|deadlock", re.IGNORECASE)


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return any("states" in row for row in rows)


def _named(entries: Any, key: str) -> Iterator[tuple[str, Any]]:
    """The old layout has mappings where the new one has lists."""
    if isinstance(entries, dict):
        return iter(entries.items())
    return ((entry[key], entry) for entry in entries or ())


def _value(summary: dict[str, Any]) -> Any:
    return dict(_named(summary["data"], "name") if "data" in summary else summary)["value"]["value"]


def read(document: Any, path: Path) -> Run:
    found = Gathering(TOOL, path)
    for benchmark in document["benchmarks"]:
        for label, state in _named(benchmark["states"], "name"):
            name = f"{benchmark['name']}/{label}"
            summaries = dict(_named(state.get("summaries"), "tag"))
            if times := [_value(summaries[tag]) for tag in _TIMES if tag in summaries]:
                found.process(name, times[:1], is_summary=True)
            elif not state.get("is_skipped") or _ERROR.search(state.get("skip_reason", "")):
                found.failed(name, state.get("skip_reason") or "it has no time")
    version = (document.get("meta") or {}).get("version", {}).get("nvbench", {})
    context = {
        "GPU": ", ".join(device["name"] for device in document.get("devices") or ()),
        "build of nvbench": version.get("git_version") or version.get("string"),
    }
    return found.run(context)
