"""Finds and reads the results under a path, in folders that also hold logs and dumps."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run
from perfgate.model.units import some
from perfgate.store.appended import Appended, appended_in
from perfgate.store.files import as_utf8, decode_text, read_bytes, start_of_large
from perfgate.store.formats import clpeak, llama_bench_markdown
from perfgate.store.formats.detect import UnknownFormat
from perfgate.store.json_text import holds_json
from perfgate.store.reports import ATTACHMENTS, BASELINE, CANDIDATE, KEPT_MARKER, VERDICT_FILES
from perfgate.store.results import result_in
from perfgate.store.twins import Outline, outline_of, twins

T = TypeVar("T")
_Map = Callable[[Callable[[Path], Any], list[Path]], Iterable[Any]]
_Reader = Callable[[bytes, Path], tuple[T, Outline]]
_NEVER_RESULTS = (".html", ".png", ".svg", ".prom")
# Most files of these kinds are notes and reports. One tool's results are among each.
_SELDOM_RESULTS = {".md": llama_bench_markdown.MARK, ".xml": clpeak.MARK}
_COMPRESSED = (".gz", ".xz", ".bz2")
_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_REPORT_FILES = (*VERDICT_FILES, ATTACHMENTS)
# Words that results have and logs do not, and of which a damaged file is likely to keep one.
_OF_RESULTS = re.compile(
    rb'"(?:benchmarks|real_time|num_cpus|machine_info|exit_codes|avg_ns|round_block_count)"\s*:'
    rb'|"perfgate-(?:run|baseline)"|\bbuild_commit"?\s*[:,;\t]|\A\s*\{\s*"(?:context|results)"\s*:'
    # These start a line, where another tool's JSON may quote them within one.
    rb"|(?m:^)[^\n\"]{,40}(?:nThread \d+ nGpus |size +count +type |Running \w+_(?:ce|sm)\."
    rb"|<clpeak |\((?:GBPS|GFLOPS)\)\s*\n +float|Function +[MGT]i?B(?:ytes)?/s"
    rb"|= Serving Benchmark Result =)"
)
_HEAD = 2**20  # A file's format, or one of those words, must show within this many bytes.
_MOST_NAMED = 20


@dataclass(frozen=True)
class Found(Generic[T]):
    """What each file under a path turned out to be."""

    results: dict[Path, T]
    damaged: dict[Path, InputError]  # These should hold results, and cannot be read.
    passed_over: list[Path]  # These are logs, dumps and the like.

    def refuse_damaged(self) -> None:
        if self.damaged:
            raise next(iter(self.damaged.values()))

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
    is_json: bool = False
    has_words_of_results: bool = False


def name_pattern(file: str) -> str:
    """What the names of numbered repeats have in common."""
    return re.sub(r"[0-9a-f]{7,}|\d+", "#", file)


def _in_order(path: Path) -> list[tuple[int, str]]:
    """A key by which run-2 comes before run-10."""
    return [(int(n or -1), text) for n, text in re.findall(r"(\d{1,18})|(\D+)", str(path))]


def _below(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """All but hidden files and kept results. Links are followed, unless they lead back up."""
    if folder.resolve() in above:
        return
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        remedy = "Make it readable, or move it elsewhere."
        raise InputError(f"cannot read it: {error.strerror}", remedy, Place(str(folder))) from None
    for entry in entries:
        if entry.is_dir():
            if not os.path.exists(entry / KEPT_MARKER):  # noqa: PTH110 - it never raises
                yield from _below(entry, (*above, folder.resolve()))
        elif entry.is_file() or not entry.exists():  # A broken link may be a lost result.
            yield entry


def _has_mark(file: Path) -> bool:
    try:
        head = start_of_large(file, _HEAD) or read_bytes(file)[:_HEAD]
    except InputError:
        return False
    return bool(_SELDOM_RESULTS[file.suffix.lower()].search(decode_text(head)))


def _listed(path: Path, with_baselines: bool) -> tuple[list[Path], list[Path]]:
    """The files that may hold results, and those whose names say that they do not."""
    matched = [] if path.exists() else glob.glob(str(path))  # noqa: PTH207 - it may be absolute
    of_report = _REPORT_FILES if with_baselines else (*_REPORT_FILES, BASELINE)
    files, others, doubtful = [], [], []
    for top in [Path(one) for one in matched] or [path]:
        if not top.is_dir():
            files.append(top)
            continue
        for file in _below(top):
            if file.name in of_report and file.with_name(CANDIDATE).exists():
                continue
            if file.suffix.lower() in _NEVER_RESULTS or file.name.startswith("README"):
                others.append(file)
            elif file.suffix.lower() in _SELDOM_RESULTS:
                doubtful.append(file)
            else:
                files.append(file)
    patterns = {name_pattern(file.name) for file in doubtful if _has_mark(file)}
    for file in doubtful:
        (files if name_pattern(file.name) in patterns else others).append(file)
    if not files:
        remedy = "Put results there, such as those of `perfgate run`, or name a file."
        raise InputError("there are no results here", remedy, Place(str(path)))
    return sorted(files, key=_in_order), others


def files_of(path: Path, with_baselines: bool = False) -> list[Path]:
    """The files that `read_folder` will open."""
    return _listed(path, with_baselines)[0]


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


def read_appended(path: Path, keep: Callable[[Appended, Path], T]) -> Found[T]:
    """Reads as `read_folder` does, but keeps apart the runs that were appended to one file."""
    return _found(path, partial(_as_appended, keep), with_baselines=False, map_files=map)


def _as_one_result(
    keep: Callable[[Run | Baseline, Path], T], content: bytes, file: Path
) -> tuple[T, Outline]:
    result = result_in(content, file)
    return keep(result, file), outline_of(result)


def _as_appended(
    keep: Callable[[Appended, Path], T], content: bytes, file: Path
) -> tuple[T, Outline]:
    found = appended_in(content, file)
    return keep(found, file), outline_of(found.runs[0])


def _found(path: Path, reader: _Reader[T], with_baselines: bool, map_files: _Map) -> Found[T]:
    files, passed_over = _listed(path, with_baselines)
    read = dict(zip(files, map_files(partial(_read, reader), files), strict=True))
    kept = {file: one for file, one in read.items() if not isinstance(one, _Unread)}
    repeated = twins({file: outline for file, (_, outline) in kept.items()})
    results = {file: one for file, (one, _) in kept.items() if file not in repeated}
    unread = [one for one in read.values() if isinstance(one, _Unread)]
    patterns = {name_pattern(file.name) for file in results}
    suffixes = {_suffix(file) for file in results}
    damaged = {one.file: one.error for one in unread if _is_result(one, patterns, suffixes)}
    if not results:
        raise next(iter(damaged.values()), unread[0].error)
    passed_over += [*repeated, *(one.file for one in unread if one.file not in damaged)]
    return Found(results, damaged, sorted(passed_over, key=_in_order))


def _read(reader: _Reader[T], file: Path) -> tuple[T, Outline] | _Unread:
    content = start_of_large(file, _HEAD) or b""
    try:
        if content:
            _refuse_unknown_format(content, file)
        content = read_bytes(file)
        return reader(content, file)
    except InputError as error:
        head = as_utf8(content[:_HEAD])
        return _Unread(file, error, holds_json(head), bool(_OF_RESULTS.search(head)))


def _refuse_unknown_format(start: bytes, file: Path) -> None:
    """A format shows at the start of a file, so a large log or dump need not be read whole."""
    try:
        result_in(start, file)
    except UnknownFormat:
        raise
    except InputError:
        return  # The start of a result is cut off, as was to be expected.


def _suffix(file: Path) -> str:
    if file.suffix.lower() in _COMPRESSED:
        file = file.with_suffix("")
    return file.suffix.lower()


def _is_result(unread: _Unread, patterns: set[str], suffixes: set[str]) -> bool:
    """Whether its content, or a name like that of the results beside it, says that it is one."""
    if unread.has_words_of_results or name_pattern(unread.file.name) in patterns:
        return True
    suffix = _suffix(unread.file)
    is_like_results = suffix in suffixes
    if not isinstance(unread.error, UnknownFormat):
        return is_like_results or suffix in (*_JSON, *_TABLES)
    if suffix in _JSON:
        return not unread.is_json
    return suffix in _TABLES and is_like_results
