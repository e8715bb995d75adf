"""Reads llama-bench's default Markdown. A table is one process, and has each test's mean rate."""

import re
from collections.abc import Iterator

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering, as_context
from perfgate.store.formats.llama_bench import name_of_test
from perfgate.store.formats.output import Output, Record
from perfgate.store.naming import Form, Origin, Role

TOOL = "llama-bench"
_HEADER = r"[ \t]*\|(?:.*\|)?[ \t]*test[ \t]*\|[ \t]*t/s[ \t]*\|"
MARK = re.compile(rf"(?m)^{_HEADER}")
_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_RATE = re.compile(r"(\d+(?:\.\d+)?)(?:\s*[^\d\s.,]+\s*[\d.]+)?")  # Consoles garble the ± sign.
# The table shortens these names of the JSON.
_KEYS = {
    "model": "model_type", "backend": "backends", "ngl": "n_gpu_layers", "threads": "n_threads",
    "sm": "split_mode", "nkvo": "no_kv_offload", "fa": "flash_attn", "mmap": "use_mmap",
    "dio": "use_direct_io", "lm": "load_mode", "embd": "embeddings", "nopo": "no_op_offload",
    "noh": "no_host", "dev": "devices", "ts": "tensor_split", "ot": "tensor_buft_overrides",
    "fitt": "fit_target", "fitc": "fit_min_ctx",
}  # fmt: skip
_UNSHORTENED = (
    "n_cpu_moe", "cpu_mask", "cpu_strict", "poll", "n_batch", "n_ubatch", "type_k", "type_v",
    "main_gpu", "lazy_mode",
)  # fmt: skip
# The table has no column for a setting that is left at its default.
_DEFAULTS = dict.fromkeys((*_KEYS.values(), *_UNSHORTENED), "default")
_ROLES = {"model_type": Role.SUBJECT}


def read_text(output: Output) -> list[Run]:
    return [_read(process) for process in output.processes(_HEADER, _HEADER)]


def _cells(line: str) -> list[str]:
    return [cell.strip(" \t*") for cell in line.strip().split("|")[1:-1]]


def _records(output: Output) -> Iterator[tuple[int, Record]]:
    """The rows below the header, up to its footer or to the rule of another table."""
    names: list[str] = []
    lines = [(number, line) for number, line in output.lines() if line.strip()]
    for (number, line), (_, following) in zip(lines, [*lines[1:], (0, "")], strict=True):
        cells = _cells(line)
        if re.match(_HEADER, line):
            names = [_KEYS.get(cell, cell) for cell in cells]
        elif not names or not line.lstrip().startswith("|") or re.fullmatch(r"[\s|:-]+", line):
            continue
        elif re.fullmatch(r"[\s|:]*-[\s|:-]*\|", following):
            return
        else:
            if _KEYS["ot"] in names:  # Its value is a pattern, which may hold bars.
                start = names.index(_KEYS["ot"])
                end = start + max(len(cells) - len(names), 0) + 1
                cells[start:end] = ["|".join(cells[start:end])]
            if len(cells) != len(names):
                raise output.cut_off(number)
            yield number, dict(zip(names, cells, strict=True))


def _work(parameters: str) -> dict[str, tuple[float, ...]]:
    match = re.fullmatch(r"(\d+\.\d+) ([MB])", parameters)
    if not match:
        return {}
    return {"model parameters": (float(match[1]) * (1e9 if match[2] == "B" else 1e6),)}


def _read(output: Output) -> Run:
    found = Gathering(TOOL, output.path, Form.CONSOLE)
    stated: dict[str, dict[str, None]] = {}
    for number, record in _records(output):
        test, rate = _TEST.fullmatch(record.pop("test")), _RATE.fullmatch(record.pop("t/s"))
        if not test or not rate or not (test[1] or test[2]):
            remedy = "Keep the table as llama-bench printed it."
            raise output.error(number, "this row has no test like pp512, or no rate", remedy)
        prompt, generated, depth = (int(part or 0) for part in test.groups())
        name, work = name_of_test(prompt, generated, depth), _work(record.get("params", ""))
        # Two files of one model look alike here, so a row that comes again is no repeat.
        origin = Origin(name, _DEFAULTS | record, _ROLES, work=work)
        entry = found.entry(origin, number, tokens=prompt + generated)
        seconds = entry.tokens / float(rate[1]) if float(rate[1]) else 0
        found.process(entry, [seconds], is_summary=True)
        for key in record.keys() - {"size", "params"}:
            stated.setdefault(key, {})[record[key]] = None
    if failure := output.find(r"^(\w+: error: failed to .*)"):
        found.fault(failure)
    elif not stated:
        found.fault("it printed its header, and ended before its first result")
    settings = {key: ", ".join(stated[key]) for key in sorted(stated)}
    context = {"build": output.find(r"^build: (\w+) \("), "model": settings.pop("model_type", "")}
    commits = output.find(r"^build: \w+ \((\d+)\)")
    return found.run(context | as_context(settings), commit=context["build"], build_number=commits)
