"""Reads nvbandwidth's text and JSON. Each cell of a test's matrix is a benchmark."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perfgate.model.findings import Code
from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering
from perfgate.store.formats.output import Output
from perfgate.store.naming import Form, Origin

TOOL = "nvbandwidth"
_VERSION = r"[ \t]*nvbandwidth Version:"
_RUNNING = r"[ \t]*Running (\w+_(?:ce|sm)\w*|device_local_copy)\.[ \t\r]*$"
MARK = re.compile(rf"(?m)^(?:{_VERSION}|{_RUNNING})")
_PART = re.compile(r"\b((?:Read|Write)[12]|Total) bandwidth")
_CELL = re.compile(r"-?(?:\d+\.\d+|inf|nan)|N/A")
_SUM = re.compile(r"\s*(?:SUM|&&&& PERF) ")
_GPU = r"([^:\n]+?)(?: \([\da-f:]+\).*)?$"


def _add(found: Gathering, test: str, matrix: Sequence[Sequence[Any]], instance: int) -> None:
    unit, scale = ("s", 1e-9) if "latency" in test else ("B/s", 1e9)
    for row, cells in enumerate(matrix):
        for column, cell in enumerate(cells):
            # The first releases print zero for a pair that they did not measure.
            if not re.fullmatch(r"N/A|0(?:\.0*)?", str(cell)):
                found.summary(Origin(f"{test}/{row}-{column}"), cell, unit, scale, instance)


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return isinstance(document.get("nvbandwidth"), dict)


def read(document: Any, path: Path) -> Run:
    found, report = Gathering(TOOL, path), document["nvbandwidth"]
    for index, case in enumerate(report.get("testcases", ())):
        test, matrix = case["name"], case.get("bandwidth_matrix")
        status = str(case.get("status")).lower()
        if "waived" in status:
            continue
        if case.get("error") or not matrix or "error" in status:
            found.fault(case.get("error") or f"its status is {case.get('status')}", benchmark=test)
        elif _PART.search(case.get("bandwidth_description", "")) and len(matrix) % 3 == 0:
            # The matrices of both directions and of their total stand one below the other.
            verb, height = "write" if "write" in test else "read", len(matrix) // 3
            for number, part in enumerate((f"{verb}1", f"{verb}2", "total")):
                _add(found, f"{test}/{part}", matrix[number * height :][:height], index)
        else:
            _add(found, test, matrix, index)
    if report.get("error"):
        found.fault(report["error"])
    models = re.findall(rf"(?m)^\d+: {_GPU}", "\n".join(report.get("GPU Device list", ())))
    context = {"GPU": ", ".join(dict.fromkeys(models)), "driver": report.get("Driver Version")}
    return found.run(context, why_none=": every test was waived")


def read_text(output: Output) -> list[Run]:
    return [_read_process(process) for process in output.processes(_VERSION, _VERSION)]


def _read_process(output: Output) -> Run:
    found = Gathering(TOOL, output.path, Form.CONSOLE)
    if wrong := output.find(r"(Invalid value when checking the pattern)"):
        found.fault(wrong, Code.WRONG_RESULT)
    elif failure := output.find(r"^(.* in expression .*|(?:ERROR|Error): .*)"):
        found.fault(failure)
    for test in output.processes(_RUNNING, _RUNNING):
        name = test.find(rf"^{_RUNNING}")
        if name and not _read_test(found, name, test) and not test.find(r"^(Waiv(?:ed|ing))"):
            found.fault("it began, and the log has no result of it", Code.RESULT_MISSING, name)
    context = {
        "GPU": output.find_all(rf"[Dd]evice \d+: {_GPU}"),
        "driver": output.find(r"^Driver Version: (.*)"),
    }
    return found.run(context, why_none=": every test was waived")


def _read_test(found: Gathering, test: str, output: Output) -> bool:
    """Adds the matrices of one test, and tells whether it has any."""
    name, width, has_result = test, 0, False
    matrix: list[list[str]] = []
    for number, line in output.lines():
        words = line.split()
        if part := _PART.search(line):
            name = f"{test}/{part[1].lower()}"
        elif words and not matrix and words == [str(n) for n in range(len(words))]:
            width = len(words)
        elif _SUM.match(line) and matrix:
            _add(found, name, matrix, number)
            name, width, matrix, has_result = test, 0, [], True
        elif width and words and re.fullmatch(r"\d+(?:->\d*)?", words[0]):
            cells = words[-width:]
            if len(words) <= width or not all(map(_CELL.fullmatch, cells)):
                raise output.cut_off(number)
            matrix.append(cells)
    if matrix:
        raise output.error(number, f"the matrix of {test} is cut off before its SUM")
    return has_result
