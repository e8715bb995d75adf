"""Recognises perfgate's files by their content, where no record says who wrote them.

Earlier releases kept no record, a CI system may copy a folder without its hidden files, and a
single file that a flag names has no record beside it.
"""

import csv
import hashlib
import io
import json
import re
import zipfile
import zlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from perfgate.model.errors import InputError
from perfgate.store import reports
from perfgate.store.documents import text_of
from perfgate.store.files import read_bytes

_HEAD_BYTES = 2**20
_VENDOR_REPORT_ROW = b"| samples.csv | Every sample, in base units. |"
_DOCUMENT = rb'\{\n "format": "perfgate-%s"'
_PAGE = rb"<!doctype html>.{,400}<title>[^<]* \xc2\xb7 perfgate</title>"
_REPORT_BEGINNINGS = {
    reports.VERDICT: _DOCUMENT % b"verdict",
    reports.CANARY: _DOCUMENT % b"canary",
    reports.BISECT: _DOCUMENT % b"bisect",
    reports.HISTORY: _DOCUMENT % b"history",
    reports.GRID: _DOCUMENT % b"grid",
    reports.GRID_TABLE: rb"## perfgate( grid: |: Which stack is good)",
    **dict.fromkeys((reports.REPORT, reports.INDEX, reports.HISTORY_PAGE), _PAGE),
    reports.JUNIT: rb'<\?xml [^>]*>\n<testsuites name="perfgate"',
    reports.SUMMARY: rb"## (\S+ perfgate|perfgate canary): ",
    reports.METRICS: rb"# HELP perfgate_(canary_)?finished_timestamp_seconds ",
}
_BUNDLE_BEGINNINGS = {
    reports.SAMPLES: rb"side,started,sku,",
    reports.TIMELINE: rb'\{"traceEvents": \[\{"ph": "M", "name": "process_name"',
    "reproducer/run.sh": rb"#!/bin/sh\n# Installs each driver into a folder here",
    reports.SCRIPT: rb'"""python reproduce.py good\|bad',
    reports.CASE: rb'\{\n "format": "perfgate-case"',
}


def _head(path: Path) -> bytes:
    """Returns the beginning of a file's content, or nothing if it is no readable file."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            # Unlike gzip.open, this reads a file that is cut off.
            return zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        return head
    except (OSError, zlib.error):
        return b""


def _begins(path: Path, pattern: bytes) -> bool:
    return bool(re.match(pattern, _head(path), re.DOTALL))


def is_run(path: Path) -> bool:
    return _begins(path, rb'\{"format":"perfgate-run"')


def is_selftest(path: Path) -> bool:
    return _begins(path, _DOCUMENT % b"selftest")


def is_export(path: Path) -> bool:
    return _begins(path, rb"file,started,sku,node,device,")


def is_metrics(path: Path) -> bool:
    return _begins(path, _REPORT_BEGINNINGS[reports.METRICS])


def is_reloading(path: Path) -> bool:
    """Tells whether this is a page that reloads itself, as a rollout's does."""
    return _begins(path, _PAGE + rb'\s*(<noscript>)?<meta http-equiv="refresh"')


def is_schema(path: Path) -> bool:
    return _begins(path, rb'\{\s*"\$schema".*"SkuSection".*"StackSection".*"title": "Matrix"')


def is_journal(path: Path) -> bool:
    """Tells whether this is a journal or a file of its readings, even a damaged one."""
    return bool(
        re.search(
            r'"format": ?"perfgate-(journal|bisect-journal|switchback-journal|readings)"',
            text_of(_head(path)),
        )
    )


def is_zipped_bundle(path: Path) -> bool:
    """Tells whether this archive holds a bundle and nothing else."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            with archive.open(names[0]) as report:
                is_bundle = _VENDOR_REPORT_ROW in report.read(_HEAD_BYTES)
    except (OSError, IndexError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False
    return is_bundle and all(any(map(Path(name).match, reports.BUNDLE_FILES)) for name in names)


def recognised_files(folder: Path) -> list[str]:
    """Returns the names of the files in a folder that perfgate evidently wrote there."""
    names = _matching(folder, _REPORT_BEGINNINGS)
    if reports.GRID not in names:
        # Users publish their own copies of a report under such names.
        names = [name for name in names if name not in reports.GRID_FILES]
    if reports.VERDICT in names:
        names += _runs_of_gate(folder)
        names += _matching(folder, {reports.ATTACHMENTS: rb'\{"format":"perfgate-attachments"'})
    journal = _head(folder / reports.JOURNAL)
    if b'"perfgate-bisect-journal"' in journal:
        if b'"on_system":true' in journal:
            names += _runs_of_bisect(folder)
    elif len(names) == 1:
        names = []  # One file alone is a user's copy, such as the saved output of --json.
    return names + _files_of_bundle(folder)


def _matching(folder: Path, beginnings: dict[str, bytes]) -> list[str]:
    return [name for name, beginning in beginnings.items() if _begins(folder / name, beginning)]


def _names(folder: Path, pattern: str) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.glob(pattern)]


def _runs_of_bisect(folder: Path) -> list[str]:
    """Returns the numbered runs, and none that a user has named after a date."""
    return [
        name
        for name in _names(folder, reports.KEPT_RUNS)
        if re.fullmatch(r"runs/\d{1,3}-\d{1,2}\.json\.gz", name) and is_run(folder / name)
    ]


def _run_in(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_bytes(path))) if is_run(path) else {}
    except (InputError, ValueError):
        return {}


def _runs_of_gate(folder: Path) -> list[str]:
    """Returns the runs that a gate left, and none that `perfgate run` wrote under such a name."""
    baseline, candidate = _run_in(folder / reports.BASELINE), _run_in(folder / reports.CANDIDATE)
    if candidate.get("duel") and candidate["duel"] == baseline.get("duel"):
        return [reports.BASELINE, reports.CANDIDATE]
    # A gate on stored baselines keeps only the candidate.
    return [reports.CANDIDATE] if _page_shows_start(folder / reports.REPORT, candidate) else []


def _page_shows_start(page: Path, run: dict[str, Any]) -> bool:
    try:
        started = datetime.fromisoformat(run["started"])
        return f"measured {started:%Y-%m-%d %H:%M} UTC</footer>".encode() in read_bytes(page)
    except (InputError, KeyError, TypeError, ValueError):
        return False


def _files_of_bundle(folder: Path) -> list[str]:
    report = _head(folder / reports.VENDOR_REPORT)
    if _VENDOR_REPORT_ROW not in report:
        return []
    names = [reports.VENDOR_REPORT, *_matching(folder, _BUNDLE_BEGINNINGS)]
    digests = report + _head(folder / reports.SCRIPT) + _head(folder / reports.CASE)
    for name in (*reports.BINARIES.values(), *reports.CASE_FILES):
        with suppress(OSError):
            if hashlib.sha256((folder / name).read_bytes()).hexdigest().encode() in digests:
                names.append(name)
    # The report quotes the kernel and the logs of faults. Other logs bear a benchmark's name.
    benchmarks = _sampled_benchmarks(folder / reports.SAMPLES)
    for pattern in (reports.KERNEL, reports.GLSL, *reports.BUILD_LOGS):
        for name in _names(folder, pattern):
            content = _head(folder / name).strip()
            is_quoted = b"\n%s\n```" % content in report or content == reports.EMPTY_LOG.encode()
            if is_quoted or _letters(Path(name).stem.partition("-")[2]) in benchmarks:
                names.append(name)
    return names


def _sampled_benchmarks(samples: Path) -> set[str]:
    with suppress(InputError, LookupError, TypeError, csv.Error):
        rows = csv.DictReader(io.StringIO(read_bytes(samples).decode(errors="replace")))
        return set(map(_letters, {row["benchmark"] for row in rows})) - {""}
    return set()


def _letters(name: str) -> str:
    """Returns the part of a name that stays the same in a file's name."""
    return re.sub(r"[\W_]", "", name)
