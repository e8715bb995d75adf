"""The results that a path stands for, in folders that also hold logs and dumps."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run
from perfgate.model.units import some
from perfgate.store.files import as_utf8, read_bytes
from perfgate.store.formats.detect import UnknownFormat
from perfgate.store.json_text import holds_json
from perfgate.store.repeats import name_pattern
from perfgate.store.reports import BASELINE, CANDIDATE, JUNIT, METRICS, REPORT, SUMMARY, VERDICT
from perfgate.store.results import result_in

_NEVER_RESULTS = (".md", ".html", ".png", ".svg", ".xml", ".prom")
_COMPRESSED = (".gz", ".xz", ".bz2")
_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_REPORT_FILES = (VERDICT, REPORT, JUNIT, SUMMARY, METRICS)
# Words that results have and logs do not, and of which a damaged file is likely to keep one.
_OF_RESULTS = re.compile(
    rb'"(?:benchmarks|real_time|num_cpus|machine_info|exit_codes|avg_ns|round_block_count)"\s*:'
    rb'|"perfgate-(?:run|baseline)"|\bbuild_commit"?\s*[:,;\t]|\A\s*\{\s*"(?:context|results)"\s*:'
)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Found:
    """The results under a path, and the files beside them that hold none."""

    results: dict[Path, Run | Baseline]
    passed_over: list[Path]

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


def _in_order(path: Path) -> list[tuple[int, str]]:
    """A key by which run-2 comes before run-10."""
    return [(int(n or -1), text) for n, text in re.findall(r"(\d{1,18})|(\D+)", str(path))]


def _below(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """All that is not hidden, at any depth. Links are followed, unless they lead back up."""
    if folder.resolve() in above:
        return
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        remedy = "Make it readable, or move it elsewhere."
        raise InputError(f"cannot read it: {error.strerror}", remedy, Place(str(folder))) from None
    for entry in entries:
        if entry.is_dir():
            yield from _below(entry, (*above, folder.resolve()))
        elif entry.is_file() or not entry.exists():  # A broken link may be a lost result.
            yield entry


def _listed(path: Path, with_baselines: bool) -> tuple[list[Path], list[Path]]:
    """The files that may hold results, and those whose names say that they do not."""
    matched = [] if path.exists() else glob.glob(str(path))  # noqa: PTH207 - it may be absolute
    of_report = _REPORT_FILES if with_baselines else (*_REPORT_FILES, BASELINE)
    files, others = [], []
    for top in [Path(one) for one in matched] or [path]:
        if not top.is_dir():
            files.append(top)
            continue
        for file in _below(top):
            if file.name in of_report and file.with_name(CANDIDATE).exists():
                continue
            if file.suffix.lower() in _NEVER_RESULTS or file.name.startswith("README"):
                others.append(file)
            else:
                files.append(file)
    if not files:
        remedy = "Put results there, such as those of `perfgate run`, or name a file."
        raise InputError("there are no results here", remedy, Place(str(path)))
    return sorted(files, key=_in_order), others


def files_of(path: Path, with_baselines: bool = False) -> list[Path]:
    """A file, what a glob matches, or the files in a folder at any depth.

    A gate's report folder stands for its candidate.
    """
    return _listed(path, with_baselines)[0]


def read_path(path: Path, with_baselines: bool = False) -> Found:
    """Reads all results under the path. Logs are passed over, and a damaged result is refused."""
    files, others = _listed(path, with_baselines)
    read = {file: _read(file) for file in files}
    results = {file: one for file, one in read.items() if not isinstance(one, _Unread)}
    unread = [one for one in read.values() if isinstance(one, _Unread)]
    for one in unread:
        if _is_meant_as_result(one, list(results)):
            raise one.error
    if not results:
        raise unread[0].error
    return Found(results, sorted([*others, *(one.file for one in unread)], key=_in_order))


def _read(file: Path) -> Run | Baseline | _Unread:
    content = b""
    try:
        content = read_bytes(file)
        return result_in(content, file)
    except InputError as error:
        text = as_utf8(content)
        return _Unread(file, error, holds_json(text), bool(_OF_RESULTS.search(text)))


def _suffix(file: Path) -> str:
    if file.suffix.lower() in _COMPRESSED:
        file = file.with_suffix("")
    return file.suffix.lower()


def _is_meant_as_result(unread: _Unread, results: Sequence[Path]) -> bool:
    """Whether its content or its name says that the file should have held results."""
    pattern, suffix = name_pattern(unread.file.name), _suffix(unread.file)
    if unread.has_words_of_results or any(name_pattern(one.name) == pattern for one in results):
        return True
    is_like_results = suffix in map(_suffix, results)
    if not isinstance(unread.error, UnknownFormat):
        return is_like_results or suffix in (*_JSON, *_TABLES)
    if suffix in _JSON:
        return not unread.is_json
    return suffix in _TABLES and is_like_results
