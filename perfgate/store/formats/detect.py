"""Chooses the reader for another tool's results by their content."""

from pathlib import Path
from typing import Any

from perfgate.model.errors import InputError, Place
from perfgate.model.run import Run
from perfgate.store.files import AGAIN
from perfgate.store.formats import (
    babelstream,
    clpeak,
    google_benchmark,
    google_benchmark_text,
    hyperfine,
    llama_bench,
    llama_bench_markdown,
    nccl_tests,
    nccl_tests_log,
    nvbandwidth,
    nvbench,
    pyperf,
    pytest_benchmark,
    superbench,
    vllm,
)
from perfgate.store.formats.output import Output
from perfgate.store.provenance import with_provenance

_READERS = (
    llama_bench, nccl_tests, nvbench, pyperf, pytest_benchmark, google_benchmark, hyperfine,
    nvbandwidth, vllm, superbench,
)  # fmt: skip
_TEXT_READERS = (
    nccl_tests_log, nccl_tests, nvbandwidth, clpeak, babelstream, vllm, llama_bench_markdown,
    google_benchmark_text,
)  # fmt: skip
_TOOLS = dict.fromkeys(reader.TOOL for reader in (*_READERS, *_TEXT_READERS))
KNOWN = (
    "perfgate reads its own runs, a table with the columns benchmark,round,seconds, "
    f"and the results of {', '.join(_TOOLS)}. docs/tools.md lists their formats."
)


class UnknownFormat(InputError):
    """A file in no format of results. A damaged file of a known format is a plain InputError."""


def read_text(content: bytes, path: Path) -> list[Run]:
    """One run for each process whose output is in the text, which may be that of several tools."""
    output = Output.of(content, path)
    readers = [reader for reader in _TEXT_READERS if reader.MARK.search(output.text)]
    return [run for reader in readers for run in reader.read_text(output)]


def are_rows(documents: list[Any]) -> bool:
    """Whether these are the lines of one table, as llama-bench and rccl-tests write them."""
    return all(isinstance(one, dict) and one.keys() & {"avg_ns", "busBw"} for one in documents)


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
        # Of a tool that prints one document a row, each row tells where it comes from.
        return with_provenance(run, *([top] if top else rows[:1]))
    problem = "this JSON is not a format that perfgate reads"
    if isinstance(document, list) and not rows:
        problem = "this is a bare list, which names no benchmark and no unit"
    if not document:  # A tool that measured nothing may have written it.
        raise InputError(problem, KNOWN, Place(str(path)))
    raise UnknownFormat(problem, KNOWN, Place(str(path)))
