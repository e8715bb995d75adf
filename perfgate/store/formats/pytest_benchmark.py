"""pytest-benchmark's --benchmark-json and --benchmark-save. A file is one process."""

from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering

TOOL = "pytest-benchmark"


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return "machine_info" in document or any("stats" in row for row in rows)


def read(document: Any, path: Path) -> Run:
    found = Gathering(TOOL, path)
    for row in document["benchmarks"]:
        name, stats = row.get("fullname") or row["name"], row["stats"]
        samples = stats.get("data") or []
        if row.get("has_error"):
            found.failed(name, "the test raised an error")
        elif samples and len(samples) == stats.get("rounds", len(samples)):
            found.process(name, samples)
        else:  # the first few of a list that was cut are no fair sample
            found.process(name, [stats["median"]], is_summary=True)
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
