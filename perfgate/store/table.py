"""The plain table, one row a sample: benchmark,round,block,seconds. As people save it, too."""

import csv
import io
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError, Place
from perfgate.model.run import Floats, Ints, Measurement, Result, Run, Series
from perfgate.store.formats.detect import KNOWN

HEADER_WITHIN = 30  # lines
_UNITS = {
    "seconds": 1.0, "second": 1.0, "sec": 1.0, "s": 1.0, "milliseconds": 1e-3, "ms": 1e-3,
    "microseconds": 1e-6, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "nanoseconds": 1e-9, "ns": 1e-9,
}  # fmt: skip
_KEYS = ("benchmark", "round", "block")
_TIME_COLUMN = re.compile(r"(?:time|duration|latency)?[\s_(\[]*(\w+?)[)\]]?")
_MARKDOWN_RULE = re.compile(rb"[ |:]*-[ |:-]*\r?\n")
_WITH_COMMA = re.compile(rb"(?m)(\d+,\d+(?:[eE][+-]?\d+)?)\"?\s*?(?:[;\t|]|$)")
_HEADER = "Its header must name benchmark, round and seconds (or ms, us, ns); block is optional."


@dataclass(frozen=True)
class _Layout:
    path: Path
    content: bytes
    header_line: int
    body_start: int
    delimiter: str
    width: int
    columns: dict[str, int]  # benchmark, round, time and perhaps block
    unit: float

    def error(self, row: int | None, problem: str, remedy: str) -> InputError:
        line = self.header_line + (0 if row is None else row + 1)
        return InputError(problem, remedy, Place(str(self.path), line))


def read_table(content: bytes, path: Path) -> Run:
    layout = _find_header(content, path)
    frame = _read_rows(layout)
    names = frame[layout.columns["benchmark"]]
    if names.hasnans:
        raise layout.error(_first(frame, names.isna()), "this row has no benchmark", "Name it.")
    times = _numbers(layout, frame, "time") * layout.unit
    rounds = _whole_numbers(layout, frame, "round")
    blocks = _whole_numbers(layout, frame, "block") if "block" in layout.columns else rounds * 0
    # Spaces around a name, or how its accents are encoded, do not make another benchmark.
    merged, labels = pd.factorize(names.cat.categories.astype(str).str.strip().str.normalize("NFC"))
    codes = merged[names.cat.codes.to_numpy()]
    return Run((Measurement(results=_results(list(labels), codes, rounds, blocks, times)),))


def _find_header(content: bytes, path: Path) -> _Layout:
    start, nearest = 0, None
    for number, raw in enumerate(content[:65536].split(b"\n")[:HEADER_WITHIN], start=1):
        start += len(raw) + 1
        line = re.sub(r"[\x00\r]", "", raw.decode(errors="replace"))
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if "benchmark" not in names or len(names) < 2:
                continue
            units = {
                index: _UNITS[match[1]]
                for index, name in enumerate(names)
                if (match := _TIME_COLUMN.fullmatch(name)) and match[1] in _UNITS
            }
            columns: dict[str, int] = {name: names.index(name) for name in _KEYS if name in names}
            place = Place(str(path), number)
            if len(units) > 1 or any(names.count(name) > 1 for name in columns):
                raise InputError(
                    "a column stands twice, or there are two of times", "Keep one.", place
                )
            if "round" in columns and units:
                ((index, unit),) = units.items()
                columns["time"] = index
                if rule := _MARKDOWN_RULE.match(content, start):
                    number, start = number + 1, rule.end()
                return _Layout(path, content, number, start, delimiter, len(names), columns, unit)
            lacks = "`round` column" if units else "time column with a unit"
            nearest = nearest or InputError(f"the table has no {lacks}", _HEADER, place)
    problem = "this is neither JSON nor a table with a `benchmark` column"
    raise nearest or InputError(problem, KNOWN, Place(str(path), 1))


def _read_rows(layout: _Layout) -> pd.DataFrame:
    """Indexed by the line below the header, from 0."""
    body = io.BytesIO(layout.content)
    body.seek(layout.body_start)
    sample = layout.content[layout.body_start : layout.body_start + 65536]
    comma = _WITH_COMMA.findall(sample) if layout.delimiter != "," else []
    # Semicolons go with decimal commas. Tabs come from spreadsheets of every language.
    if (
        comma
        and layout.delimiter != ";"
        and all(re.fullmatch(rb"[1-9]\d{0,2},\d{3}", n) for n in comma)
    ):
        at = sample.count(b"\n", 0, sample.index(comma[0]))
        problem = f"the comma in {comma[0].decode()} may mark thousands or decimals"
        raise layout.error(
            at, problem, "Save the numbers without thousands, or with a decimal point."
        )
    first = next(
        csv.reader(
            [sample.decode(errors="replace").partition("\n")[0].replace("\r", "")],
            delimiter=layout.delimiter,
        ),
        [],
    )
    # A column of mixed types has a bad cell, which _numbers() names.
    warnings.filterwarnings("ignore", category=pd.errors.DtypeWarning, module=__name__)
    try:
        frame = pd.read_csv(
            body,
            sep=layout.delimiter,
            header=None,
            names=range(max(layout.width, len(first)) + 1),
            dtype={layout.columns["benchmark"]: "category"},
            decimal="," if comma else ".",
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        line = re.search(r"(?:line|row) (\d+)", str(error))
        row = int(line[1]) - line[0].startswith("line") if line else None
        problem = "this row has too many cells, or a quote that is not closed"
        raise layout.error(row, problem, "Correct or remove it.") from None
    extra = frame.iloc[:, layout.width :].notna().any(axis=1)
    if extra.any():
        remedy = "Quote names with commas. With decimal commas, separate the columns by semicolons."
        raise layout.error(_first(frame, extra), "this row has more cells than the header", remedy)
    frame = frame[list(layout.columns.values())]
    if frame[layout.columns["time"]].hasnans:
        frame = frame.dropna(how="all")
    if frame.empty:
        raise layout.error(None, "the table has a header and no samples", "Measure again.")
    return frame


def _first(frame: pd.DataFrame, marked: ArrayLike) -> int:
    return int(frame.index[int(np.argmax(marked))])


def _numbers(layout: _Layout, frame: pd.DataFrame, column: str) -> Floats:
    written: Any = frame[layout.columns[column]]
    values = written
    if written.dtype.kind not in "fiu":
        # One odd cell leaves the whole column as text.
        text = written.astype(str).str.strip()
        if layout.delimiter != ",":
            text = text.str.replace(",", ".")
        values = pd.to_numeric(text, errors="coerce")
    numbers: Floats = values.to_numpy(dtype=np.float64, na_value=np.nan)
    wrong = ~(np.isfinite(numbers) & (numbers >= 0))
    if wrong.any():
        row, cell = _first(frame, wrong), written.iloc[wrong.argmax()]
        if pd.isna(cell):
            last = row == frame.index[-1]
            problem = f"this row has no {column}{': the file may be cut off' if last else ''}"
        else:
            problem = f"the {column} '{cell}' is not a plain number of zero or more"
        raise layout.error(
            row, problem, "Correct or remove the row; the unit belongs in the header."
        )
    return numbers


def _whole_numbers(layout: _Layout, frame: pd.DataFrame, column: str) -> Ints:
    written = frame[layout.columns[column]].to_numpy()
    if written.dtype == np.int64 and written.min() >= 0:
        return written
    numbers = _numbers(layout, frame, column)
    wrong = (numbers != np.floor(numbers)) | (numbers > 2**53)
    if wrong.any():
        problem = f"the {column} '{numbers[wrong.argmax()]:g}' is not a whole number"
        raise layout.error(_first(frame, wrong), problem, "Number them 0, 1, 2 and so on.")
    return numbers.astype(np.int64)


def _results(
    names: list[str], codes: Ints, rounds: Ints, blocks: Ints, times: Floats
) -> tuple[Result, ...]:
    """Sorts runs of rows, not rows, so that the time stays linear."""

    def changes(*keys: Ints) -> Ints:
        differs = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
        return np.flatnonzero(np.concatenate(([True], differs)))

    starts = changes(codes, rounds, blocks)
    lengths = np.diff(starts, append=len(times))
    order = np.lexsort((blocks[starts], rounds[starts], codes[starts]))
    starts, lengths = starts[order], lengths[order]
    offsets = np.cumsum(lengths) - lengths
    if (starts != offsets).any():
        times = times[np.arange(len(times)) + np.repeat(starts - offsets, lengths)]
    codes, rounds, blocks = codes[starts], rounds[starts], blocks[starts]

    firsts = changes(codes, rounds, blocks)
    codes, rounds, blocks = codes[firsts], rounds[firsts], blocks[firsts]
    counts, offsets = np.add.reduceat(lengths, firsts), np.append(offsets[firsts], len(times))
    cuts = [*changes(codes).tolist(), len(codes)]
    return tuple(
        Result(
            Benchmark(names[codes[a]]),
            {
                "latency": Series(
                    rounds[a:b], blocks[a:b], counts[a:b], times[offsets[a] : offsets[b]]
                )
            },
        )
        for a, b in pairwise(cuts)
    )
