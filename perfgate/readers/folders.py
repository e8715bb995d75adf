"""Reads the results under a path, and tells the logs and dumps beside them from damaged results."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run
from perfgate.model.units import some
from perfgate.readers.appended import Appended, appended_in
from perfgate.readers.bystanders import (
    Lines,
    Unjudged,
    console_of,
    crash_in,
    failure_in,
    is_inventory,
    measurements_in,
    unknown_lines,
)
from perfgate.readers.formats.detect import UnknownFormat, read_text
from perfgate.readers.listing import HEAD, JSON_SUFFIXES, in_order, listed, name_pattern, suffix_of
from perfgate.readers.results import result_in
from perfgate.readers.twins import Outline, outline_of, twins
from perfgate.store.files import decode_text, read_bytes, start_of_large
from perfgate.store.json_text import holds_json, log_lines

T = TypeVar("T")
_Map = Callable[[Callable[[Path], Any], list[Path]], Iterable[Any]]
_Reader = Callable[[str, Path], tuple[T, Outline]]
_TABLES = (".csv", ".tsv")
_LOGS = (".log", ".out", ".err", ".txt")
_CONFIGURATION = re.compile(
    r"(?i)(?:config|settings|params)(?!.*\.(?:log|out)\b)|\.(?:toml|ini|cfg|conf)$"
)
# Such files describe a run's software and machine, which may differ between the sides.
_DESCRIPTION = re.compile(
    r"(?i)(?<![a-z])(?:meta(?:data)?|(?:sys|cpu|mem|gpu)?info|env(?:ironment)?|versions?|manifest"
    r"|notes?|git|commit|build|c?make|install|pip|conda|requirements|freeze|packages|modules"
    r"|uname|os-release|ls[a-z]{3}|topo(?:logy)?|licen[cs]e|smi|dmon|dcgm|clocks?|power"
    r"|temp(?:erature)?s?|sensors|telemetry|monitor)(?![a-z])|\.(?:diff|patch|lock)$"
)
# Words that results have and logs do not, and of which a damaged file is likely to keep one.
_OF_RESULTS = re.compile(
    r'"(?:benchmarks|real_time|num_cpus|machine_info|exit_codes|avg_ns|round_block_count)"\s*:'
    r'|"(?:nccl_version|testcases|request_throughput|total_input_tokens|avg_latency)"\s*:'
    r'|"perfgate-(?:run|baseline)"|\bbuild_commit"?\s*[:,;\t]|\A\s*\{\s*"(?:context|results)"\s*:'
    # These start a line, where another tool's JSON may quote them within one.
    r"|(?m:^)[^\n\"]{,40}(?:nThread \d+ nGpus |size +count +type |Running \w+_(?:ce|sm)\."
    r"|<clpeak |\((?:GBPS|GFLOPS)\)\s*\n +float|Function +[MGT]i?B(?:ytes)?/s"
    r"|= Serving Benchmark Result =)",
    re.ASCII,
)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Found(Generic[T]):
    """What each file under a path turned out to be."""

    results: dict[Path, T]
    damaged: dict[Path, InputError]  # These cannot be read, and are not known to be harmless.
    passed_over: list[Path]  # These are logs, dumps and the like.
    logs: dict[Path, Lines]  # Some of those have lines that only a comparison can judge.

    def refuse_damaged(self) -> None:
        if self.damaged:
            raise next(iter(self.damaged.values()))

    def faults(self) -> list[Fault]:
        """Returns a fault for each file that is not understood, and refuses a damaged result."""
        for error in self.damaged.values():
            if not isinstance(error, Unjudged):
                raise error
        return [
            Fault(Code.NOT_UNDERSTOOD, f"{file}: {error.problem}")
            for file, error in self.damaged.items()
        ]

    @property
    def notes(self) -> list[Fault]:
        if not self.passed_over:
            return []
        names = some([str(file) for file in self.passed_over], _MOST_NAMED)
        return [Fault(Code.PASSED_OVER, f"no results were read from {names}")]


@dataclass(frozen=True)
class _Unread:
    """A file that gave no results, with what is needed to tell a log from a damaged result."""

    file: Path
    error: InputError
    is_result: bool = False  # Its content is that of a known format.
    is_json: bool = False
    is_empty: bool = False
    is_unreadable: bool = False
    is_inventory: bool = False
    failure: str | None = None
    measurements: str | None = None
    console: str | None = None  # It is the console of this tool.
    lines: Lines = field(default_factory=dict)


@dataclass(frozen=True)
class _Read(Generic[T]):
    """A file that gave results."""

    kept: T
    outline: Outline
    crash: str | None  # What it says of a process that died, if its reader found no fault.


def read_folder(
    path: Path,
    keep: Callable[[Run | Baseline, Path], T],
    *,
    with_baselines: bool = False,
    map_files: _Map = map,
) -> Found[T]:
    """Reads a file, what a glob matches, or a folder at any depth. It refuses one without results.

    `keep` turns each file's content into what the caller needs, so that the samples of many files
    need not be in memory together. `map_files` may be a pool's `map`. A gate's report folder
    stands for its candidate, and with `with_baselines` for both of its sides.
    """
    return _found(path, partial(_as_one_result, keep), with_baselines, map_files)


def read_appended(
    path: Path, keep: Callable[[Appended, Path], T], *, over_time: bool = True
) -> Found[T]:
    """Reads as `read_folder` does, but keeps apart the runs that were appended to one file."""
    return _found(path, partial(_as_appended, keep, over_time), False, map)


def _as_one_result(
    keep: Callable[[Run | Baseline, Path], T], text: str, file: Path
) -> tuple[T, Outline]:
    result = result_in(text, file)
    return keep(result, file), outline_of([result])


def _as_appended(
    keep: Callable[[Appended, Path], T], over_time: bool, text: str, file: Path
) -> tuple[T, Outline]:
    found = appended_in(text, file, over_time)
    return keep(found, file), outline_of(found.runs)


def _found(path: Path, reader: _Reader[T], with_baselines: bool, map_files: _Map) -> Found[T]:
    files, passed_over = listed(path, with_baselines)
    opened = dict(zip(files, map_files(partial(_read, reader), files), strict=True))
    read: dict[Path, _Read[T]] = {f: held for f, held in opened.items() if isinstance(held, _Read)}
    unread = [held for held in opened.values() if isinstance(held, _Unread)]
    repeated = twins({file: held.outline for file, held in read.items()})
    results = {file: held.kept for file, held in read.items() if file not in repeated}
    beside = _Beside.of({file: read[file].outline for file in results})
    if not results:
        raise min(unread, key=lambda held: not _is_damaged_result(held, beside)).error
    damaged = {held.file: error for held in unread if (error := _objection(held, beside))}
    damaged |= {file: _unjudged(file, held.crash) for file, held in read.items() if held.crash}
    passed_over += [file for file in files if file not in results and file not in damaged]
    logs = {held.file: _lines(held, beside) for held in unread if held.file not in damaged}
    return Found(results, damaged, sorted(passed_over, key=in_order), logs)


def _read(reader: _Reader[T], file: Path) -> _Read[T] | _Unread:
    start, text = start_of_large(file, HEAD), None
    try:
        if start:
            _refuse_unknown_format(text := decode_text(start), file)
        kept, outline = reader(text := decode_text(read_bytes(file)), file)
    except InputError as error:
        if text is None:
            return _Unread(file, error, is_unreadable=True)
        end = decode_text(_end_of(file)) if start else text[HEAD:]
        return _unread(file, error, text[:HEAD], end)
    is_explained = outline.faults or outline.own_names
    return _Read(kept, outline, None if is_explained else crash_in(log_lines(text[-HEAD:])))


def _end_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        stream.seek(-HEAD, os.SEEK_END)
        return stream.read()


def _unread(file: Path, error: InputError, text: str, end: str) -> _Unread:
    is_result = bool(_OF_RESULTS.search(text))
    try:
        read_text(text, file)
    except InputError:
        is_result = True
    return _Unread(
        file,
        error,
        is_result=is_result,
        is_json=holds_json(text),
        is_empty=not text.strip(),
        is_inventory=is_inventory(text),
        failure=failure_in(text) or failure_in(end[-HEAD:]),
        measurements=measurements_in(text),
        console=console_of(text),
        lines=unknown_lines(text),
    )


def _refuse_unknown_format(start: str, file: Path) -> None:
    """Refuses a file whose start is of no known format, so that a dump is not read whole."""
    try:
        result_in(start, file)
    except UnknownFormat:
        raise
    except InputError:
        return  # The start of a result is cut off, as was to be expected.


def _stem(file: Path) -> Path:
    """Returns what `run-1.json`, `run-1.stderr.log` and `run-1.json-bin/0.bin` have in common."""
    return Path(re.sub(r"(?:\.[a-z]+)+(?:-\w*bin/.*)?$", "", str(file)))


@dataclass(frozen=True)
class _Beside:
    """What the names of a folder's results are like."""

    patterns: set[str]
    suffixes: set[str]
    stems: set[Path]
    has_sweep: bool  # `vllm bench sweep` names its files so, and sums them up in others.
    tools: set[str]
    has_own_runs: bool  # A gate may have run any tool.

    @classmethod
    def of(cls, files: Mapping[Path, Outline]) -> "_Beside":
        patterns = {name_pattern(file.name) for file in files}
        return cls(
            patterns,
            set(map(suffix_of, files)),
            set(map(_stem, files)),
            "run=#.json" in patterns,
            {tool for outline in files.values() for tool in outline.tools},
            any(outline.own_names for outline in files.values()),
        )

    def sums_up(self, file: Path) -> bool:
        return self.has_sweep and file.name in ("summary.json", "summary.csv")


def _unjudged(file: Path, why: str) -> Unjudged:
    return Unjudged(why, Code.NOT_UNDERSTOOD.remedy, Place(str(file)))


def _objection(unread: _Unread, beside: _Beside) -> InputError | None:
    """Returns why the file may not be passed over."""
    file = unread.file
    if beside.sums_up(file):
        return None
    if _is_damaged_result(unread, beside):
        return unread.error
    if unread.failure:
        return _unjudged(file, unread.failure)
    if _is_retold(unread, beside) or _CONFIGURATION.search(file.name):
        return None
    if unread.console:
        return _unjudged(file, f"it is the console of {unread.console}, whose JSON is not here")
    return _unjudged(file, unread.measurements) if unread.measurements else None


def _is_retold(unread: _Unread, beside: _Beside) -> bool:
    """Returns whether it is the log of a run whose results were read, and may repeat them."""
    has_json = unread.console and (unread.console in beside.tools or beside.has_own_runs)
    return bool(has_json) or _stem(unread.file) in beside.stems


def _lines(unread: _Unread, beside: _Beside) -> Lines:
    """Returns the lines of a file that is passed over, as far as they could hide a regression."""
    name = unread.file.name
    if _CONFIGURATION.search(name) or _DESCRIPTION.search(name) or beside.sums_up(unread.file):
        return {}
    if _is_retold(unread, beside) or "dmesg" in name:
        return {key: line for key, line in unread.lines.items() if line.is_alarm}
    return unread.lines


def _is_damaged_result(unread: _Unread, beside: _Beside) -> bool:
    """Returns whether its content, or a name like that of the results, says that it is one."""
    name, suffix = unread.file.name, suffix_of(unread.file)
    if unread.is_result or name_pattern(name) in beside.patterns:
        return True
    if unread.is_inventory:
        return False
    if unread.is_unreadable:
        return suffix in (*beside.suffixes, *JSON_SUFFIXES, *_TABLES, *_LOGS)
    if unread.is_empty:
        return suffix in (*beside.suffixes, *JSON_SUFFIXES, *_TABLES) and "err" not in name
    if not isinstance(unread.error, UnknownFormat):
        # What only looks like a piece of JSON is common in logs, and in a dump of shell functions.
        return suffix in (*JSON_SUFFIXES, *_TABLES) or (
            suffix in beside.suffixes and not unread.is_json
        )
    if suffix in JSON_SUFFIXES:
        return not unread.is_json
    return suffix in _TABLES and suffix in beside.suffixes
