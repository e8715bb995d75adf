"""Google Benchmark's JSON. A file is one process, and its repetitions are that one's samples."""

import re
from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.model.units import SECONDS
from perfgate.store.formats.gathering import Gathering

TOOL = "Google Benchmark"
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)")


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return "context" in document or any("real_time" in row for row in rows)


def _split(row: dict[str, Any]) -> tuple[str, str | None]:
    """The benchmark and the aggregate. Old releases mark one only by the end of its name."""
    ending = _AGGREGATE.fullmatch(row["name"])
    if row.get("aggregate_name"):
        return row.get("run_name") or row["name"].rpartition("_")[0], row["aggregate_name"]
    if ending and row.get("run_type") != "iteration":
        return ending[1], ending[2]
    return row["name"], None


def read(document: Any, path: Path) -> Run:
    found, rows = Gathering(TOOL, path), dict[str, dict[str | None, list[Any]]]()
    for row in document["benchmarks"]:
        name, aggregate = _split(row)
        if row.get("error_occurred"):
            found.failed(name, row.get("error_message") or "it reported an error")
        elif not row.get("skipped"):
            rows.setdefault(name, {}).setdefault(aggregate, []).append(row)
    for name, own in rows.items():
        if chosen := own.get(None) or own.get("median") or own.get("mean"):
            units = {row.get("time_unit", "ns") for row in chosen}
            if len(units) > 1 or not units <= SECONDS.keys():
                raise found.error(f"{name} has the time unit {', '.join(map(str, units))}")
            times = [row["real_time"] for row in chosen]
            found.process(name, times, SECONDS[units.pop()], is_summary=len(times) == 1)
    about = document.get("context") or {}
    context = {
        "host": about.get("host_name"),
        "number of CPUs": about.get("num_cpus"),
        "executable": about.get("executable"),
        "library's build type": about.get("library_build_type"),
        "CPU scaling": {True: "on", False: "off"}.get(about.get("cpu_scaling_enabled", "")),
    }
    return found.run(context, about.get("date"), ", only spreads or fits" * bool(rows))
