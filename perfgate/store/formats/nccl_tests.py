"""Names the timings of nccl-tests and rccl-tests, and reads their JSON and rccl-tests' CSV."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfgate.model.findings import Code
from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering, as_context
from perfgate.store.formats.output import Output, Record, csv_header, with_decimal_points
from perfgate.store.naming import Form, Origin, Role

TOOL = "nccl-tests"
_HEADER = csv_header("collective", "inplace", "busbw")
MARK = re.compile(rf"(?m)^{_HEADER}")
PLACES = ("out-of-place", "in-place")
_ROLES = {"collective": Role.SUBJECT}
_SPELLINGS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
}


@dataclass(frozen=True)
class Timing:
    """The mean time of one collective at one size. A row of the log has one for each place."""

    size: int
    type: str
    redop: str
    place: str
    microseconds: object
    root: int = -1
    wrong: str = ""  # What is wrong with its result.
    is_cpu_time: bool = False
    count: str = ""  # It tells some collectives apart where the log does not name them.

    @property
    def name(self) -> str:
        name = f"{self.size}B/{self.type}/{self.redop or 'none'}/{self.place}"
        return f"{name}/cputime" if self.is_cpu_time else name


def wrong_elements(written: object) -> str:
    """What a cell of `#wrong` says is wrong. A run that checks nothing has N/A there."""
    is_sound = re.fullmatch(r"0(?:[.,]0*)?|N/A|None", str(written))
    return "" if is_sound else f"{written} elements of its result are wrong"


def settings_of(program: str | None, ranks: object) -> dict[str, str]:
    """The settings that the file states. Older releases do not name their collective."""
    settings = {}
    if program:
        name = re.sub(r"_perf.*", "", program.rpartition("/")[2]).lower()
        settings["collective"] = _SPELLINGS.get(name, name)
    if ranks:
        settings["ranks"] = str(ranks)
    return settings


def gather(found: Gathering, timings: list[Timing], settings: Mapping[str, str]) -> None:
    """Adds one process's timings. Those of its cycles are samples, and no separate runs."""
    grouped: dict[tuple[str, int], list[Timing]] = {}
    for timing in timings:
        # A size too small to share among the ranks is rounded to nothing, and nothing is sent.
        if timing.size or timing.wrong:
            grouped.setdefault((timing.name, timing.root), []).append(timing)
    for (name, root), own in grouped.items():
        own_settings = dict(settings)
        if root >= 0:
            own_settings["root"] = str(root)
        if own[0].count and "collective" not in settings:
            own_settings["count"] = own[0].count
        entry = found.entry(Origin(name, own_settings, _ROLES))
        if wrong := [timing.wrong for timing in own if timing.wrong]:
            found.failed(entry, wrong[0], Code.WRONG_RESULT)
        else:
            found.process(entry, [timing.microseconds for timing in own], 1e-6, is_summary=True)


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return "nccl_version" in document or any("busBw" in row and "inPlace" in row for row in rows)


def read(document: Any, path: Path) -> Run:
    if "nccl_version" in document:
        return _read_nccl(document, path)
    rows = document if isinstance(document, list) else [document]
    records = [{key.lower(): str(value) for key, value in row.items()} for row in rows]
    return _read_rccl(records, Gathering(TOOL, path))


def _read_nccl(document: Any, path: Path) -> Run:
    found, timings = Gathering(TOOL, path), []
    for row in document.get("results", ()):
        for place in PLACES:
            if own := row.get(place.replace("-", "_")):
                timing = Timing(
                    size=int(row["size"]),
                    type=row["type"],
                    redop=row["redop"],
                    place=place,
                    microseconds=own["cpu_time"] if "cpu_time" in own else own["time"],
                    root=int(row.get("root", -1)),
                    wrong=wrong_elements(own.get("nwrong")),
                    is_cpu_time="cpu_time" in own,
                )
                timings.append(timing)
    config = document.get("config", {})
    devices = config.get("devices", ())  # It lists one device of each process.
    ranks = len(devices) * int(config.get("nthreads", 1)) * int(config.get("ngpus", 1))
    settings = settings_of(next(iter(document.get("args", ())), None), ranks)
    gather(found, timings, settings)
    if "out_of_bounds" not in document:
        found.fault(" ".join(["it stopped before its end.", *document.get("errors", ())]))
    elif float(document["out_of_bounds"]["count"]) and not any(one.wrong for one in timings):
        found.fault("it counted values out of bounds", Code.WRONG_RESULT)
    if document.get("average_bus_bandwidth", {}).get("okay") in (False, "false"):
        found.fault("its average bus bandwidth is below NCCL_TESTS_MIN_BW")
    context = {
        "GPU": ", ".join(dict.fromkeys(device["device_info"] for device in devices)),
        "NCCL version": document["nccl_version"],
    }
    return found.run(context | as_context(settings), document.get("start_time"))


def _read_rccl(records: list[Record], found: Gathering) -> Run:
    grouped: dict[tuple[str, str], list[Timing]] = {}
    for record in records:
        timing = Timing(
            size=int(record["size"]),
            type=record["type"],
            redop=record["redop"],
            place=PLACES[record["inplace"].lower() not in ("0", "false")],
            microseconds=record["time"],
            wrong=wrong_elements(record.get("wrong")),
        )
        ranks = record.get("ranks") or record.get("gpus", "")
        grouped.setdefault((record["name"], ranks), []).append(timing)
    settings: dict[str, str] = {}
    for (collective, ranks), timings in grouped.items():
        settings = settings_of(collective, ranks)
        gather(found, timings, settings)
    return found.run(as_context(settings))


def read_text(output: Output) -> list[Run]:
    return [_read_csv(process) for process in output.processes(_HEADER, _HEADER)]


def _read_csv(output: Output) -> Run:
    records = []
    for line, names, cells in output.table(_HEADER):
        if len(cells) == len(names) + 1 and "ranks" in names and "nodes" not in names:
            del cells[names.index("ranks")]  # The header leaves out the number of nodes.
        record = dict(zip((name.lstrip("#") for name in names), cells, strict=False))
        if not any(cell.isdecimal() for cell in cells):
            continue
        if len(cells) < len(names) or any(cells[len(names) :]) or not record.get("wrong", "0"):
            raise output.cut_off(line)
        if not {"size", "type", "redop", "time"} <= record.keys():
            raise output.error(line, "the table lacks one of size, type, redop and time")
        if not record["size"].isdecimal():
            remedy = "Save the sizes as whole numbers, without marks of thousands."
            raise output.error(line, f"the size '{record['size']}' is no number of bytes", remedy)
        records.append(record | {"name": record["collective"]})
    with_decimal_points(records, "time")
    return _read_rccl(records, Gathering(TOOL, output.path, Form.EXCERPT))
