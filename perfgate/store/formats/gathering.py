"""What the readers share: checked numbers, gathered by benchmark and by process."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Measurement, Result, Run, Series
from perfgate.store.files import AGAIN


class Gathering:
    def __init__(self, tool: str, path: Path) -> None:
        self._tool = tool
        self._path = path
        self._benchmarks: dict[str, Benchmark] = {}
        self._processes: dict[str, list[list[float]]] = {}
        self._faults: dict[str, Fault] = {}
        self._summaries = 0

    def error(self, problem: str, remedy: str = AGAIN) -> InputError:
        return InputError(problem, remedy, Place(str(self._path)))

    def _known(self, name: object, **about: Any) -> str:
        if not isinstance(name, str) or not name.strip():
            raise self.error(f"one of its benchmarks is named {name!r}")
        name = unicodedata.normalize("NFC", name.strip().encode(errors="replace").decode())
        metrics = ("median", "throughput") if about.get("tokens") else ("median",)
        self._benchmarks.setdefault(name, Benchmark(name, metrics=metrics, **about))
        return name

    def process(
        self,
        name: object,
        values: Iterable[object],
        scale: float = 1.0,
        is_summary: bool = False,
        **about: Any,
    ) -> None:
        """One process's samples of one benchmark, or the one value that sums them up."""
        known, numbers = self._known(name, **about), []
        for value in values:
            try:
                number = math.nan if isinstance(value, bool) else float(value) * scale  # type: ignore[arg-type]
            except (TypeError, ValueError, OverflowError):
                number = math.nan
            if not 0 <= number < (1e9 if self._benchmarks[known].unit == "s" else 1e18):
                problem = f"{known} has the value {str(value)[:40]}, and no measurement can be that"
                raise self.error(problem, "Measure it again, or remove it.")
            numbers.append(number)
        if not any(numbers):
            self.failed(known, "it has no value above zero")
        else:
            self._processes.setdefault(known, []).append(numbers)
            self._summaries += is_summary

    def failed(self, name: object, why: object) -> None:
        known = self._known(name)
        self._faults.setdefault(known, Fault(Code.BENCHMARK_FAILED, str(why)[:500], known))

    def _result(self, benchmark: Benchmark) -> Result:
        if benchmark.name in self._faults:
            return Result(benchmark)
        processes = self._processes[benchmark.name]
        rounds, counts = np.arange(len(processes)), np.array([len(one) for one in processes])
        series = Series(rounds, rounds * 0, counts, np.concatenate(processes))
        return Result(benchmark, dict.fromkeys(["latency", *benchmark.metrics[1:]], series))

    def run(self, context: Mapping[str, object], started: object = None, why_none: str = "") -> Run:
        if not self._benchmarks:
            problem = f"these results of {self._tool} hold no measurement{why_none}"
            raise self.error(problem, "Check that its benchmarks ran, and save them again.")
        notes: tuple[Fault, ...] = ()
        if self._processes and max(map(len, self._processes.values())) == 1:
            has = "only a summary of each benchmark" if self._summaries else "samples"
            said = f"{self._tool} gives {has}, from one process: the spread between processes"
            notes = (Fault(Code.THIN_EVIDENCE, f"{said} and the tail are unknown"),)
        measurement = Measurement(
            results=tuple(map(self._result, self._benchmarks.values())),
            faults=tuple(self._faults.values()),
            notes=notes,
            context={"tool": self._tool} | {k: str(v) for k, v in context.items() if v},
        )
        return Run((measurement,), _time(started))


def _time(written: object) -> datetime | None:
    """One without a zone is taken as UTC."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(str(written))
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    return None
