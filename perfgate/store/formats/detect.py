"""Chooses the reader for another tool's JSON by its content."""

from pathlib import Path
from typing import Any

from perfgate.model.errors import InputError, Place
from perfgate.model.run import Run
from perfgate.store.files import AGAIN
from perfgate.store.formats import (
    google_benchmark,
    hyperfine,
    llama_bench,
    nvbench,
    pyperf,
    pytest_benchmark,
)

_READERS = (llama_bench, nvbench, pyperf, pytest_benchmark, google_benchmark, hyperfine)
KNOWN = (
    "perfgate reads its own runs, a table with the columns benchmark,round,seconds, "
    f"llama-bench's CSV, and the JSON of {', '.join(reader.TOOL for reader in _READERS)}."
)


class UnknownFormat(InputError):
    """A file in no format of results. A damaged file of a known format is a plain InputError."""


def read_foreign(document: Any, path: Path) -> Run:
    top = document if isinstance(document, dict) else {}
    rows = top.get("benchmarks", top.get("results", [top])) if top else document
    rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
    reader = next((reader for reader in _READERS if reader.fits(top, rows)), None)
    if reader:
        try:
            run: Run = reader.read(document, path)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            what = (
                f"it lacks {error}" if isinstance(error, KeyError) else "a field has another type"
            )
            problem = f"this looks like the results of {reader.TOOL}, but {what}"
            raise InputError(problem, AGAIN, Place(str(path))) from None
        return run
    problem = "this JSON is not a format that perfgate reads"
    if isinstance(document, list) and not rows:
        problem = "this is a bare list, which names no benchmark and no unit"
    if not document:  # A tool that measured nothing may have written it.
        raise InputError(problem, KNOWN, Place(str(path)))
    raise UnknownFormat(problem, KNOWN, Place(str(path)))
