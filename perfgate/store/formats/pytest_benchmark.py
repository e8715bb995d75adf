"""Reads pytest-benchmark's --benchmark-json and --benchmark-save. A file is one process."""

from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering
from perfgate.store.naming import Origin

TOOL = "pytest-benchmark"


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return "machine_info" in document or any("stats" in row for row in rows)


def read(document: Any, path: Path) -> Run:
    found = Gathering(TOOL, path)
    for index, row in enumerate(document["benchmarks"]):
        entry, stats = found.entry(Origin(row.get("fullname") or row["name"]), index), row["stats"]
        samples = stats.get("data") or []
        if row.get("has_error"):
            found.failed(entry, "the test raised an error")
        elif samples and len(samples) == stats.get("rounds", len(samples)):
            found.process(entry, samples)
        else:  # The first few values of a list that was cut are not a fair sample.
            found.process(entry, [stats["median"]], is_summary=True)
    machine = document.get("machine_info") or {}
    cpu = machine.get("cpu") or {}
    context = {
        "host": machine.get("node"),
        "CPU": cpu.get("brand_raw") or cpu.get("brand"),
        "OS kernel": machine.get("release"),
        "Python": machine.get("python_version"),
        "commit": str((document.get("commit_info") or {}).get("id", ""))[:12],
    }
    return found.run(context, document.get("datetime"))
