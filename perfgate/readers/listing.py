"""Lists the files under a path that may hold results."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfgate.model.errors import InputError, Place
from perfgate.readers.formats import llama_bench_markdown
from perfgate.store.files import decode_text, read_bytes, start_of_large
from perfgate.store.reports import ATTACHMENTS, BASELINE, CANDIDATE, KEPT_MARKER, VERDICT_FILES

_PAGES = (".html", ".png", ".svg", ".prom")
_NEVER_RESULTS = (*_PAGES, ".sh", ".sbatch", ".py", ".c", ".cpp", ".cu", ".h")
_COMPRESSED = (".gz", ".xz", ".bz2")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_REPORT_FILES = (*VERDICT_FILES, ATTACHMENTS)
_TABLE_OF_NUMBERS = re.compile(r"\| *\d+\.\d+(?![\d.])")
HEAD = 2**20  # A file's format must show within this many bytes.


def suffix_of(file: Path) -> str:
    if file.suffix.lower() in _COMPRESSED:
        file = file.with_suffix("")
    return file.suffix.lower()


def name_pattern(file: str) -> str:
    """Returns what the names of numbered repeats have in common."""
    return re.sub(r"[0-9a-f]{7,}|\d+", "#", file)


def in_order(path: Path) -> list[tuple[int, str]]:
    """Returns a key by which run-2 comes before run-10."""
    return [(int(n or -1), text) for n, text in re.findall(r"(\d{1,18})|(\D+)", str(path))]


def _below(folder: Path, above: Sequence[Path] = ()) -> Iterator[Path]:
    """Yields all but hidden files and kept results.

    Links are followed, unless they lead back up.
    """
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


def _has_table(file: Path) -> bool:
    """Returns whether Markdown holds a table of measurements that is no report of perfgate."""
    try:
        head = start_of_large(file, HEAD) or read_bytes(file)[:HEAD]
    except InputError:
        return False
    text = decode_text(head)
    has_numbers = _TABLE_OF_NUMBERS.search(text) and "perfgate" not in text
    return bool(has_numbers or llama_bench_markdown.MARK.search(text))


def listed(path: Path, with_baselines: bool) -> tuple[list[Path], list[Path]]:
    """Returns the files that may hold results, and those whose names say that they do not."""
    matched = [] if path.exists() else glob.glob(str(path))  # noqa: PTH207 - it may be absolute
    of_report = _REPORT_FILES if with_baselines else (*_REPORT_FILES, BASELINE)
    files, others, doubtful = [], [], []
    for top in [Path(match) for match in matched] or [path]:
        if not top.is_dir():
            files.append(top)
            continue
        for file in _below(top):
            if file.name in of_report and file.with_name(CANDIDATE).exists():
                continue
            is_readme = (
                file.name.upper().startswith("README") and suffix_of(file) not in JSON_SUFFIXES
            )
            if file.suffix.lower() in _NEVER_RESULTS or is_readme:
                others.append(file)
            elif file.suffix.lower() == ".md":  # Most are notes, but some tools write it too.
                doubtful.append(file)
            else:
                files.append(file)
    patterns = {name_pattern(file.name) for file in doubtful if _has_table(file)}
    for file in doubtful:
        (files if name_pattern(file.name) in patterns else others).append(file)
    if not files:
        remedy = "Put results there, such as those of `perfgate run`, or name a file."
        raise InputError("there are no results here", remedy, Place(str(path)))
    return sorted(files, key=in_order), others


def files_of(path: Path, with_baselines: bool = False) -> list[Path]:
    """Returns the files that `read_folder` will open."""
    return listed(path, with_baselines)[0]
