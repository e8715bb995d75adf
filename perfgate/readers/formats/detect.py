"""Chooses the reader for another tool's results by their content."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run
from perfgate.readers.formats import (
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
    osu,
    pyperf,
    pytest_benchmark,
    sglang,
    superbench,
    vllm,
)
from perfgate.readers.formats.output import Output
from perfgate.readers.provenance import with_provenance
from perfgate.store.files import AGAIN

_READERS = (
    llama_bench, nccl_tests, nvbench, pyperf, pytest_benchmark, google_benchmark, hyperfine,
    nvbandwidth, sglang, vllm, superbench,
)  # fmt: skip
_TEXT_READERS = (
    nccl_tests_log, nccl_tests, nvbandwidth, clpeak, babelstream, vllm, sglang, osu,
    llama_bench_markdown, google_benchmark_text,
)  # fmt: skip
_TOOLS = dict.fromkeys(reader.TOOL for reader in (*_READERS, *_TEXT_READERS))
KNOWN = (
    "perfgate reads its own runs, a table with the columns benchmark,round,seconds, "
    f"and the results of {', '.join(_TOOLS)}. docs/compare.md lists their formats."
)
# These tools have no reader. They are recognised so that a message can name them.
_UNREAD_TOOLS = {
    "MLPerf": r"MLPerf Results Summary",
    "HPL": r"T/V +N +NB +P +Q +Time +Gflops",
    "gpu-burn": r"[\d.]+% +proc'd: \d+ \(\d+ Gflop/s\)",
    "bandwidthTest": r"Transfer Size \(Bytes\)\s+Bandwidth ?\(",
    "p2pBandwidthLatencyTest": r"\w+directional P2P=\w+ Bandwidth",
    "perftest": r"#bytes +#iterations ",
    "Phoronix": r"<PhoronixTestSuite>",
}
_UNREAD_MARK = re.compile(
    r"(?m)^[ \t]*(?:" + "|".join(f"({text})" for text in _UNREAD_TOOLS.values()) + ")"
)
_WITHOUT_READER = (
    "Write its numbers into a table with the columns benchmark,round,seconds, or let a gate run "
    "the tool and take them with `read`. docs/compare.md lists the formats that perfgate reads."
)
# A shell or a launcher says this of a program that died, perhaps after its last result.
_CRASH = re.compile(
    r"Segmentation fault|\(core dumped\)|exited on signal|MPI_ABORT was invoked"
    r"|srun: error: \S+ tasks? [\d,-]+: |CANCELLED AT .* DUE TO"
)


class UnknownFormat(InputError):
    """A file in no format of results. A damaged file of a known format is a plain InputError."""


def read_text(text: str, path: Path) -> list[Run]:
    """Returns a run for each process whose output is in the text, of one tool or several."""
    output = Output.of(text, path)
    readers = [reader for reader in _TEXT_READERS if reader.MARK.search(output.text)]
    runs = [run for reader in readers for run in reader.read_text(output)]
    tools = _tools_in(output)
    if tools and not runs:
        raise _not_read(tools[0], path)
    faults = [Fault(Code.NOT_UNDERSTOOD, f"{path}: {_without_reader(t)}", t) for t in tools]
    if runs and not any(run.faults for run in runs) and _CRASH.search(output.text):
        crash = next(line for _, line in output.lines() if _CRASH.search(line))
        faults.append(Fault(Code.BENCHMARK_FAILED, crash.strip()[:500]))
    if faults:
        (last,) = runs[-1].measurements
        runs[-1] = replace(runs[-1], measurements=(replace(last, faults=(*last.faults, *faults)),))
    return runs


def _without_reader(tool: str) -> str:
    return f"it holds results of {tool}, which perfgate does not read"


def _not_read(tool: str, path: Path) -> InputError:
    return InputError(_without_reader(tool), _WITHOUT_READER, Place(str(path)))


def are_rows(documents: list[Any]) -> bool:
    """Tells whether these are the lines of one table, as llama-bench and rccl-tests write them."""
    return all(isinstance(row, dict) and row.keys() & {"avg_ns", "busBw"} for row in documents)


def read_foreign(document: Any, path: Path) -> Run:
    top = document if isinstance(document, dict) else {}
    rows = top.get("benchmarks", top.get("results", [top])) if top else document
    rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
    if str(top.get("schema")).startswith("clpeak/"):
        raise _not_read("clpeak 3", path)
    if any(map(superbench.is_diagnosis, [top, *rows[:1]])):
        problem = "this is a diagnosis of SuperBench, which judges results against a baseline"
        raise UnknownFormat(problem, "Give the run's results-summary.jsonl.", Place(str(path)))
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


def _tools_in(output: Output) -> list[str]:
    """Returns the tools without a reader whose results stand in the text."""
    tools = list(_UNREAD_TOOLS)
    matched = (tools[(match.lastindex or 1) - 1] for match in _UNREAD_MARK.finditer(output.text))
    return list(dict.fromkeys(matched))
