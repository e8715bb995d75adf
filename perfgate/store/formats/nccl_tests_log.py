"""Reads what nccl-tests and rccl-tests print, in which NCCL's log may interrupt any row."""

import re
from collections.abc import Iterator, Sequence

from perfgate.model.findings import Code
from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering, as_context
from perfgate.store.formats.nccl_tests import PLACES, Timing, gather, settings_of, wrong_elements
from perfgate.store.formats.output import NUMBER, Output
from perfgate.store.naming import Form

TOOL = "nccl-tests"
_HEADER = r"[# \t]*(?:size[ \t]+count|bytes[ \t]+N)[ \t]+type[ \t].*\bbusbw\b"
_OPENING = r"[# \t]*(?:nThread \d+ nGpus |[nr]ccl-tests version |Collective test starting)"
MARK = re.compile(rf"(?m)^(?:{_HEADER}|{_OPENING})")
_COLLECTIVE = (
    r"(?:all_?(?:reduce|gather)|reduce(?:_?scatter)?|alltoallv?|broadcast|gather|scatter"
    r"|sendrecv|hypercube)(?:_bias)?"
)
_PROGRAM = re.compile(rf"(?<!concluded: )\b{_COLLECTIVE}_perf")
_LOGGED = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?[NR]CCL |[NR]CCL version |\[(?!\d+\] )")
_ROW = re.compile(r"\s*(\d{1,18})\s+(\d+)\s+([a-z]\w*)(?:\s+([a-z]+)\b)?(.*)")
_VALUE = re.compile(rf"-?(?:{NUMBER}|inf|nan)\*?|N/A")
_FAILURE = r"^(.*(?:Test (?:\w+ )?failure|Test timeout|exited on signal|Segmentation fault).*)"


def read_text(output: Output) -> list[Run]:
    # Older releases do not name their collective, but the file's name often does.
    in_name = re.search(_COLLECTIVE, output.path.name.lower().replace("-", "_"))
    program = default = in_name[0] if in_name else None
    runs = []
    for process in output.processes(_OPENING, _HEADER):
        # An echo of the command names the collective, and stands after the previous table.
        head, *rest = re.split(rf"(?m)^{_HEADER}", process.text)
        program = [program, *_PROGRAM.findall(head)][-1]
        runs.append(_read(process, process.find(r"Collective test starting: (\S+)") or program))
        program = [default, *_PROGRAM.findall("".join(rest))][-1]
    return runs


def _read(output: Output, program: str | None) -> Run:
    found, failure = Gathering(TOOL, output.path, Form.CONSOLE), output.find(_FAILURE)
    header = output.find(rf"^({_HEADER}.*)") or ""
    names = header.lstrip("# \t").split()
    # rccl-tests can leave out either place, and then names only the other.
    places = [place for place in PLACES if place in output.text] or PLACES
    timings = []
    for line, row, values in _rows(output):
        try:
            timings += _timings(row, values, names, places)
        except (LookupError, ValueError):
            if not failure:
                raise output.cut_off(line) from None
    ranks = set(re.findall(r"(?m)^[# \t]*Rank +(\d+) ", output.text))
    settings = settings_of(program, len(ranks))
    gather(found, timings, settings)

    # A failed check ends in the line of a failure too, which then says nothing new.
    if not any(timing.wrong for timing in timings):
        out_of_bounds = output.find(r"Out of bounds values *: *(\d+)")
        if out_of_bounds not in (None, "0"):
            found.fault(f"it counted {out_of_bounds} values out of bounds", Code.WRONG_RESULT)
        elif failure := output.find(r"(Avg bus bandwidth.*FAILED)") or failure:
            found.fault(failure)
        elif not out_of_bounds and _stops_early(output, timings):
            found.fault("its log ends before its largest size", Code.RESULT_MISSING)
    context = {
        "GPU": output.find_all(r"^[# \t]*Rank .* device +\d+ \[[^]]*\] (.*)"),
        "NCCL version": output.find(r"[nr]ccl-library=(\d+)"),
    }
    return found.run(context | as_context(settings), host=output.find(r" Pid +\d+ on +([\w.-]+)"))


def _without_log(output: Output) -> Iterator[tuple[int, str]]:
    """Each line up to where a log message begins. Its host name may touch the text before it."""
    named = re.findall(r"(?m)^([\w.-]+):\d+:\d+ \[| Pid +\d+ on +([\w.-]+)", output.text)
    hosts = sorted({first or second for first, second in named}, key=len, reverse=True)
    for number, line in output.lines():
        if logged := _LOGGED.search(line):
            line = line[: logged.start()]
            if logged[0].startswith(":"):
                host = next((host for host in hosts if line.endswith(host)), None)
                line = line.removesuffix(host) if host else re.sub(r"[A-Za-z][\w.-]*$", "", line)
        yield number, line


def _rows(output: Output) -> list[tuple[int, re.Match[str], list[str]]]:
    """Each row's line, its first cells and its values, which may go on in later lines."""
    rows: list[tuple[int, re.Match[str], list[str]]] = []
    is_in_table = False
    for number, line in _without_log(output):
        if re.match(_HEADER, line) or "Out of bounds values" in line:
            is_in_table = "Out of bounds values" not in line
        elif is_in_table and (row := _ROW.match(line)):
            rows.append((number, row, row[5].split()))
        elif is_in_table and rows and all(map(_VALUE.fullmatch, line.split()[:3])):
            rows[-1][2].extend(line.split())
    return rows


def _timings(
    row: re.Match[str], values: list[str], names: list[str], places: Sequence[str]
) -> list[Timing]:
    """The timings of a row. It raises LookupError or ValueError if the row is not whole."""
    scale = 1000 if names[0] == "bytes" else 1  # The first releases print milliseconds.
    names = [name for name in names[3:] if name not in ("redop", "op")]
    columns = [index for index, name in enumerate(names) if name in ("time", "cputime")]
    timings = []
    for place, column in zip(PLACES if len(columns) > 1 else places, columns, strict=False):
        last = next(
            (i for i in range(column, len(names)) if names[i] in ("#wrong", "error")), column + 3
        )
        check = values[last]
        if not all(map(_VALUE.fullmatch, values[: last + 1])):
            raise ValueError(check)
        # Older releases print the largest rounding error, and rccl-tests marks one that is too big.
        wrong = f"its result is off by {check[:-1]}" if check.endswith("*") else ""
        timing = Timing(
            size=int(row[1]),
            count=row[2],
            type=row[3],
            redop=row[4] or "",
            place=place,
            microseconds=float(values[column]) * scale,
            root=int(values[0]) if names[0] == "root" else -1,
            wrong=wrong_elements(check) if names[last] == "#wrong" else wrong,
            is_cpu_time=names[column] == "cputime",
        )
        timings.append(timing)
    return timings


def _stops_early(output: Output, timings: list[Timing]) -> bool:
    asked = re.search(r"maxBytes (\d{1,18}) step: (\d{1,18})\((factor|bytes)\)", output.text)
    if not asked or not timings:
        return bool(asked)
    last, step = timings[-1].size, int(asked[2])
    return (last * step if asked[3] == "factor" else last + step) <= int(asked[1])
