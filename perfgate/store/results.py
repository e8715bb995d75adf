"""Result files of any known format, told apart by their content."""

import glob
import gzip
import re
from collections.abc import Sequence
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.run import Run
from perfgate.store import documents
from perfgate.store.files import as_utf8, read_bytes
from perfgate.store.formats import llama_bench
from perfgate.store.formats.detect import read_foreign
from perfgate.store.joining import joined
from perfgate.store.json_text import holds_json
from perfgate.store.reports import BASELINE, CANDIDATE, VERDICT
from perfgate.store.separated import tables_with

# A table's header, below which a name may well look like JSON.
_TABLE = re.compile(rb"(?im)^(?=[^{:\n]*\bbenchmark\"?[,;\t|\r\n])[^{:\n]*\bround\"?[,;\t|\r\n]")
_NO_RESULTS = (".md", ".html", ".png", ".svg", ".xml", ".prom")


def encode_run(run: Run, path: Path) -> bytes:
    content = documents.encode("run", run)
    return gzip.compress(content, compresslevel=3, mtime=0) if path.suffix == ".gz" else content


def result_in(content: bytes, path: Path) -> Run | Baseline:
    content = as_utf8(content)
    if not content.strip():
        raise InputError("the file is empty", "Measure again.", Place(str(path)))
    if _TABLE.search(content[:8192]) or not holds_json(content):
        for table in tables_with("avg_ns", content, path):
            if "n_prompt" in table.names:
                rows = llama_bench.rows_of_table(table)
                return read_foreign(rows, path) if rows else llama_bench.read([], path)
        from perfgate.store.table import read_table  # pandas is slow to import

        return read_table(content, path)
    found = documents.parse_all(content, path)
    kind = documents.kind_of_document(found[0], path) if found else None
    if kind is None:
        if len(found) > 1 and all(isinstance(one, dict) and "avg_ns" in one for one in found):
            return read_foreign(found, path)
        # A tool that ran several times may have printed a document each time.
        return joined([read_foreign(one, path) for one in found or [None]], str(path))
    if kind not in ("run", "baseline") or len(found) > 1:
        remedy = "Give a run file: a gate writes baseline.json.gz and candidate.json.gz."
        problem = "it holds several files" if len(found) > 1 else f"this {kind} holds no samples"
        raise InputError(problem, remedy, Place(str(path)))
    if kind == "run":
        return documents.validated(Run, found[0], path)
    return documents.validated(Baseline, found[0], path)


def run_in(content: bytes, path: Path) -> Run:
    result = result_in(content, path)
    if isinstance(result, Baseline):
        remedy = "Give a run file, from `perfgate run`."
        raise InputError(
            "this is a stored baseline, which holds no samples", remedy, Place(str(path))
        )
    return result


def load_result(path: Path) -> Run | Baseline:
    return result_in(read_bytes(path), path)


def load_run(path: Path) -> Run:
    return run_in(read_bytes(path), path)


def _in_order(path: Path) -> list[tuple[int, str]]:
    """run-2 comes before run-10."""
    return [(int(n or -1), text) for n, text in re.findall(r"(\d{1,18})|(\D+)", str(path))]


def files_of(path: Path, with_baselines: bool = False) -> list[Path]:
    """A file, what a glob matches, or the results in a folder and one level below.

    A gate's report folder stands for its candidate.
    """
    passed_over = (VERDICT,) if with_baselines else (VERDICT, BASELINE)
    if not path.is_dir():
        matched = [] if path.exists() else glob.glob(str(path))  # noqa: PTH207 - it may be absolute
        return sorted(map(Path, matched), key=_in_order) or [path]
    files = [
        file
        for file in sorted([*path.glob("*"), *path.glob("*/*")], key=_in_order)
        if file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.suffix.lower() not in _NO_RESULTS
        and not file.name.startswith("README")
        and not (file.name in passed_over and file.with_name(CANDIDATE).exists())
    ]
    if not files:
        remedy = "Put results there, such as those of `perfgate run`, or name a file."
        raise InputError("there are no results here", remedy, Place(str(path)))
    return files


def load_each(path: Path) -> list[Run | Baseline]:
    return [load_result(file) for file in files_of(path)]


def load_runs(paths: Sequence[Path]) -> Run:
    """Several files as one run, whose rounds are theirs."""
    files = [file for path in paths for file in files_of(path)]
    return joined([load_run(file) for file in files], str(paths[0]))
