"""Reads the JSON and the console output of vLLM's serve, throughput and latency benchmarks."""

import math
import re
from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering, as_context
from perfgate.store.formats.output import NUMBER, Output
from perfgate.store.naming import Form, Origin, Role

TOOL = "vLLM"
_SERVING = r"[ \t]*=+ Serving Benchmark Result =+"
_THROUGHPUT = rf"[ \t]*Throughput: ({NUMBER}) requests/s, ({NUMBER}) (?:total )?tokens/s"
_LATENCY = rf"[ \t]*Avg latency: ({NUMBER}) seconds"
_HEADER = f"{_SERVING}|{_THROUGHPUT}|{_LATENCY}"
MARK = re.compile(rf"(?m)^(?:{_HEADER})")
_RATES = {
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
    "requests_per_second": "requests/s",
    "tokens_per_second": "tokens/s",
}
_TIME = re.compile(r"((?:mean|median|p(?!50_)[\d.]+)_(?:ttft|tpot|itl|e2el))_ms")
_SETTINGS = ("model_id", "request_rate", "max_concurrency", "burstiness")
_LENGTHS = {
    "total_input_tokens": "input_len",
    "total_output_tokens": "output_len",
    "total_num_tokens": "total_len",
}
_ROLES = {"model_id": Role.SUBJECT}
_KEYS = {
    "successful requests": "completed",
    "failed requests": "failed",
    "maximum request concurrency": "max_concurrency",
    "request rate configured (rps)": "request_rate",
    "benchmark duration (s)": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput (req/s)": "request_throughput",
    "request goodput (req/s)": "request_goodput",
    "output token throughput (tok/s)": "output_throughput",
    "total token throughput (tok/s)": "total_token_throughput",
}


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    kinds = (
        {"completed", "request_throughput"},
        {"elapsed_time", "tokens_per_second"},
        {"avg_latency", "latencies"},
    )
    return any(keys <= document.keys() for keys in kinds)


def _settings(document: Any, requests: float) -> dict[str, str]:
    """What tells the points of a sweep apart."""
    settings = {
        key: re.sub(r"\.0$", "", str(document[key] or "none"))
        for key in _SETTINGS
        if key in document
    }
    for key, name in _LENGTHS.items():
        # The lengths that were asked for are not recorded, and the totals vary with the seed.
        if requests > 0 and float(document.get(key) or 0) >= requests:
            settings[name] = f"~{2 ** round(math.log2(float(document[key]) / requests))}"
    return settings


def read(document: Any, path: Path, form: Form = Form.DOCUMENT) -> Run:
    found = Gathering(TOOL, path, form)
    requests = float(document.get("completed", document.get("num_requests", 0)))
    settings = _settings(document, requests)
    work: dict[str, tuple[float, ...]] = {"requests": (requests,)} if requests else {}
    if "completed" in document:
        failed = float(document.get("failed", float(document.get("num_prompts", 0)) - requests))
        if failed > 0 or not requests:
            found.fault(f"{max(failed, 0):g} requests failed, and {requests:g} succeeded")
    if "avg_latency" in document:
        times = document["latencies"]
        found.process(found.entry(Origin("latency")), times, is_summary=len(times) == 1)
    for key, value in document.items():
        # There is no goodput without a goal, and no time between tokens without a second token.
        if key in _RATES and (value or (key != "request_goodput" and value is not None)):
            found.summary(Origin(key, settings, _ROLES, work=work), value, _RATES[key], 1)
        elif (time := _TIME.fullmatch(key)) and value:
            found.summary(Origin(time[1], settings, _ROLES, work=work), value, "s", 1e-3)
    return found.run(as_context(settings), document.get("date"))


def read_text(output: Output) -> list[Run]:
    processes = output.processes(_HEADER, _HEADER)
    return [read(_document(process), output.path, Form.CONSOLE) for process in processes]


def _document(output: Output) -> dict[str, Any]:
    """The console's numbers, under the keys that the JSON has for them."""
    if rates := re.search(rf"(?m)^{_THROUGHPUT}", output.text):
        return {"tokens_per_second": rates[2]}  # Its requests a second have too few digits.
    if mean := output.find(rf"^{_LATENCY}"):
        median = output.find(rf"^[ \t]*50% percentile latency: ({NUMBER}) seconds")
        return {"avg_latency": mean, "latencies": [median or mean]}
    document: dict[str, Any] = {"request_rate": "inf", "max_concurrency": None}
    is_in_block = False
    for number, line in output.lines():
        label, _, value = (part.strip() for part in line.lower().partition(":"))
        key = _KEYS.get(label) or label.replace(" (ms)", "_ms").replace(" ", "_")
        if re.match(_SERVING, line):
            is_in_block = True
        elif is_in_block and re.fullmatch(r"\s*=+", line):
            break
        elif is_in_block and (label in _KEYS or _TIME.fullmatch(key)):
            is_whole = re.fullmatch(r"\d{1,18}\.\d\d" if "(" in label else r"\d{1,18}", value)
            if is_whole:
                document[key] = float(value)
            elif key not in _SETTINGS:
                raise output.cut_off(number, "line")
    if not document.keys() >= {"completed", "duration", "request_throughput"}:
        raise output.error(number, "the block of vLLM's results is cut off")
    if document["duration"] > document["request_throughput"]:
        # Both have two decimals, so the larger one is the more exact.
        document["request_throughput"] = document["completed"] / document["duration"]
    return document
