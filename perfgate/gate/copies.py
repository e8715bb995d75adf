"""Checks that no run counts twice: neither within one side, nor once on each."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from perfgate.gate.gaps import Labelled
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Run
from perfgate.store.globs import names_in


def _digest(run: Run) -> bytes | None:
    """What a run and its copies have in common, however they were saved. None without samples."""
    digest, has_samples = hashlib.sha256(str(run.started).encode()), False
    for measurement in run.measurements:
        for result in sorted(measurement.results, key=lambda one: one.benchmark.name):
            digest.update(ascii((measurement.target, result.benchmark.name)).encode())
            for series in result.series.values():
                digest.update(series.values.tobytes())
                has_samples = True
    return digest.digest() if has_samples else None


def _has_noise(run: Run) -> bool:
    """Whether its times are so many or so precise that no second run could give the same."""
    for measurement in run.measurements:
        for result in measurement.results:
            if "latency" not in result.series:
                continue
            values = set(result.series["latency"].values[:100].tolist())
            is_precise = any(float(f"{value:.4g}") != float(f"{value:.12g}") for value in values)
            if len(values) > 2 or (is_precise and result.benchmark.unit == "s"):
                return True
    return False


def check_copies(runs: Labelled, side: str) -> list[Fault]:
    """Refuses a run that is there twice. Round numbers may agree by chance, and get a note."""
    first_with: dict[bytes, int] = {}
    notes = []
    for index, (label, run) in enumerate(runs):
        digest = _digest(run) if len(runs) > 1 else None
        if digest is None or first_with.setdefault(digest, index) == index:
            continue
        both = f"{runs[first_with[digest]][0]} and {label}"
        if _has_noise(run):
            remedy = "Only separate runs measure drift: leave the copies out."
            raise InputError(f"{side} holds the same run twice: {both}", remedy)
        notes.append(Fault(Code.SAME_SAMPLES, f"{both} hold the same numbers"))
    return notes[:1]


def check_shared_runs(before: Labelled, after: Labelled) -> list[Fault]:
    """Refuses a copy of the candidate among the baseline's own runs, and notes any other copy."""
    old = {_digest(run): (label, run) for label, run in before}
    new = {_digest(run): label for label, run in after}
    genuine = {name for key, (_, run) in old.items() if key not in new for name in names_in(run)}
    notes = []
    for key, (label, run) in old.items():
        if key is None or key not in new or not _has_noise(run):
            continue
        said = f"{new[key]} holds the same samples as {label}"
        if genuine.intersection(names_in(run)):
            remedy = "Take the candidate's run out of the baseline."
            raise InputError(f"a run is on both sides: {said}", remedy)
        notes.append(Fault(Code.SAME_SAMPLES, said))
    return notes[:1]


def refuse_shared_files(before: Sequence[Path], after: Sequence[Path]) -> None:
    """Refuses a file on both sides, unless it is plainly being compared with itself."""
    if len(before) == 1 and before == after:
        return

    def inode(file: Path) -> tuple[int, int]:
        status = file.stat()
        return status.st_dev, status.st_ino

    of_baseline = {inode(file) for file in before if file.is_file()}
    for file in after:
        if file.is_file() and inode(file) in of_baseline:
            remedy = "Keep the candidate's results outside the baseline's folder or glob."
            raise InputError("this file is on both sides", remedy, Place(str(file)))
