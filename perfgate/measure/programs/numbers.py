"""One run of a program gives numbers, each of which is a benchmark below the program's name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perfgate.measure.process import WorkerFault
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?=\.)|\d*)\.?\d+(?:[eE][+-]?\d+)?")
Numbers = Iterator[tuple[Benchmark, Sequence[float]]]


@dataclass(frozen=True)
class Ran:
    """What one successful run of a program has cost, printed and written."""

    seconds: float
    peak_memory: int
    output: bytes
    results: bytes | None  # This is the content of the file that {results} stood for.
    log: str  # This is the end of the output, without secrets.


def _failed(message: str, log: str = "", code: Code = Code.BENCHMARK_FAILED) -> WorkerFault:
    return WorkerFault(Fault(code, message, log=log[-2000:]))


def numbers_of(program: Benchmark, ran: Ran) -> Numbers:
    """Yields each number with its samples, read in the way that the program's `read` says."""

    def below(label: str, unit: str, sign: int = 1) -> Benchmark:
        return replace(program, name=f"{program.name}/{label}", unit=unit, sign=sign)

    read = program.params["read"]
    if read == "results":
        content = ran.output if ran.results is None else ran.results
        measurements = _results(content, ran).measurements
        has_nodes = len({one.target.node for one in measurements}) > 1
        for one in measurements:
            for result in one.results:
                theirs, samples = result.benchmark, result.series["latency"].values.tolist()
                name = f"{one.target.node}/{theirs.name}" if has_nodes else theirs.name
                yield below(name, theirs.unit, theirs.sign), samples
                # This is nvbench's batch time. A rate in tokens only repeats the samples above.
                if "throughput" in result.series and not (theirs.tokens or theirs.workload):
                    yield below(f"{name}/batch", "s"), result.series["throughput"].values.tolist()
    elif read:
        for label, how in read.items():
            yield below(label, how["unit"], how["sign"]), _matched(label, how, ran)
    else:
        yield below("wall-time", "s"), [ran.seconds]
        yield below("peak-memory", "B"), [ran.peak_memory]


def _results(content: bytes, ran: Ran) -> Run:
    from perfgate.store.formats import babelstream
    from perfgate.store.results import run_in

    # BabelStream up to 5.0 says this on stderr alone, and exits with 0.
    if wrong := re.search(rf"(?m)^{babelstream.WRONG}", ran.log):
        raise _failed(wrong[1], ran.log, Code.WRONG_RESULT)
    try:
        run = run_in(content, Path("its results"))
    except InputError as error:
        raise _failed(f"its results cannot be read: {error.problem}", ran.log) from None
    if run.faults:
        fault = run.faults[0]
        said = f"{fault.benchmark}: {fault.message}" if fault.benchmark else fault.message
        if fault.code is Code.WRONG_RESULT:
            raise _failed(said, ran.log, fault.code)
        raise _failed(said, ran.log)
    if any("latency" not in r.series for one in run.measurements for r in one.results):
        raise _failed("its results hold no times", ran.log)
    return run


def _matched(label: str, how: Mapping[str, Any], ran: Ran) -> list[float]:
    output = ran.output.decode(errors="replace")
    found = [match[1] or "" for match in re.finditer(how["pattern"], output, re.MULTILINE)]
    if not found:
        raise _failed(f"nothing that it printed matches the pattern of `{label}`", ran.log)
    values = []
    for text in found:
        value = float(text.replace(",", "")) if _NUMBER.fullmatch(text.strip()) else 0
        if not 0 < value * how["scale"] < 1e18:
            raise _failed(f"its `{label}` is '{text}', which is not a number above zero", ran.log)
        values.append(value * how["scale"])
    return values
