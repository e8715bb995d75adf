"""Reads one node of SuperBench's summary, whose keys are BENCHMARK/[RUN/]METRIC[:RANK]."""

import math
import re
from pathlib import Path
from typing import Any

from perfgate.model.findings import Code
from perfgate.model.run import Run
from perfgate.model.units import base_unit, some
from perfgate.store.formats.gathering import Gathering
from perfgate.store.naming import Form, Origin

TOOL = "SuperBench"
_RUN = re.compile(r"/\d+(?=/[^/]*$)")
_RANK = re.compile(r":\d+$")
_CHECK = re.compile(r"(?:_pass|_correctness)$")
_NOT_SPEED = re.compile(
    r"^monitor/|^gpu-burn|(?:/return_code|/threads|_bs|_error|_error_rate|_ratio|_count)$"
    # Below a megabyte, a collective's bandwidth is rounded to nearly nothing. Its time is gated.
    r"|^[nr]ccl-bw.*_\d{1,6}_(?:alg|bus)bw$"
)
# The file states no units. The first pattern that is found in a key gives that of its writer.
_UNITS = {
    r"_lat_ns_|^(?:cpu-memory|nvbandwidth).*_lat$": "ns",
    r"^gpcnet.*_x_": "times",
    r"^gpcnet.*_bw_": "MiB/s",
    r"^gpcnet|^ib-.*_lat|^[nr]ccl-bw.*_time$|^cu(?:blas|dnn)-function": "us",
    r"^cpu-(?:stream|hpl).*time": "s",
    r"^cpu-(?:stream|memory)|/IB_\w+_Avg": "MB/s",
    r"blaslt.*_flops$|_tflops$": "TFLOP/s",
    r"^gemm-flops.*(?:_iops$|/INT)": "GOP/s",
    r"^gemm-flops|^cpu-hpl|_flops$": "GFLOP/s",
    r"_iops$": "IO/s",
    r"(?i:bw(?:_[^/]*)?$)|copy-bw[^/]*/": "GB/s",
    r"throughput[^/]*$": "samples/s",
    r"_mem_allocated$": "GB",
    r"(?:time|overhead|cost)[^/]*$|matmul[^/]*/": "ms",
}


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    if isinstance(document.get("node"), str):
        return all("/" in key for key in document if key != "node")
    return any("/return_code" in key for key in document)


def _unit(metric: str) -> tuple[str, float] | None:
    unit = next((unit for pattern, unit in _UNITS.items() if re.search(pattern, metric)), None)
    if unit == "GOP/s":
        return "OP/s", 1e9
    return base_unit(unit) if unit else None


def _failure(metric: str, values: list[Any]) -> tuple[str, Code] | None:
    """What a metric that is a check says, if the check failed."""
    if metric.endswith(("/return_code", "/abort")) and (
        bad := [v for v in values if float(v) != 0]
    ):
        return f"its {metric.rpartition('/')[2]} is {bad[0]}", Code.BENCHMARK_FAILED
    if _CHECK.search(metric) and any(float(value) != 1 for value in values):
        return f"it failed its check {metric.rpartition('/')[2]}", Code.WRONG_RESULT
    return None


def read(document: Any, path: Path) -> Run:
    node = document.get("node")  # The copy in a node's own folder does not name it.
    found = Gathering(TOOL, path, Form.DOCUMENT if node else Form.EXCERPT)
    # One process makes all of a benchmark's numbered runs, so they are samples.
    samples: dict[str, list[Any]] = {}
    for key, value in document.items():
        if key != "node":
            samples.setdefault(_RUN.sub("", key), []).append(value)
    if not samples:
        found.fault("SuperBench has no result of this node", Code.RESULT_MISSING)
    failed, unknown = set(), []
    for name, values in samples.items():
        if failure := _failure(_RANK.sub("", name), values):
            failed.add(name.rpartition("/")[0])
            found.fault(*failure, benchmark=name.rpartition("/")[0])
    for name, values in samples.items():
        metric = _RANK.sub("", name)
        if name.rpartition("/")[0] in failed or _NOT_SPEED.search(metric) or _CHECK.search(metric):
            continue
        if not (unit := _unit(metric)):
            unknown.append(metric)
            continue
        entry = found.entry(Origin(name), unit=unit[0])
        # A benchmark records -1 or NaN for a case that failed.
        if bad := [v for v in values if v is None or not 0 < float(v) < math.inf]:
            found.failed(entry, f"its value is {bad[0]}")
        else:
            found.process(entry, values, unit[1], is_summary=True)
    if unknown:
        names = some(list(dict.fromkeys(unknown)))
        found.pass_over(f"perfgate does not know whether more or less is better for {names}")
    return found.run({}, node=node)
