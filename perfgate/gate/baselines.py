"""Stores runs as baselines. Nothing else ever changes one."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from perfgate.fleet.dispatch import run_stack
from perfgate.judge.gates import incomparable, loaded_alike, run_findings
from perfgate.judge.summaries import merge, summarise
from perfgate.measure.selection import Selection
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.run import Run
from perfgate.progress import Progress
from perfgate.store.baselines import baseline_path, read_baselines, write_baselines


def measure_and_accept(
    selection: Selection,
    stack: str | None,
    runs: int,
    rounds: int | None,
    replace: bool,
    progress: Progress,
) -> dict[Path, Baseline]:
    measured: dict[str, Run] = {}
    for number in range(1, runs + 1):
        progress.note(f"run {number} of {runs}")
        measured[f"run {number}"] = run_stack(selection, stack, rounds, progress)
        _joined(selection.plan.baselines, measured, replace)  # refuses after one run, not after all
    return accept(selection.plan.baselines, measured, replace)


def accept(folder: Path, runs: Mapping[str, Run], replace: bool) -> dict[Path, Baseline]:
    """Adds the runs, each under a name for messages. All are stored, or none."""
    accepted = _joined(folder, runs, replace)
    write_baselines(folder, accepted.values())
    return accepted


def _joined(folder: Path, runs: Mapping[str, Run], replace: bool) -> dict[Path, Baseline]:
    accepted: dict[Path, Baseline] = {}
    for name, run in runs.items():
        for new in _summaries(name, run):
            path = baseline_path(folder, new.target)
            earlier = accepted.get(path)
            if earlier is None and not replace:
                earlier = read_baselines(folder, new.target.sku).get(path)
            if earlier and run.started in earlier.runs:
                remedy = "Only separate runs measure drift: make another with `perfgate run`."
                raise InputError(f"this run is in {path} already", remedy, Place(name))
            if earlier and (difference := next(_differences(earlier, new), None)):
                remedy = "Start a new baseline with --replace."
                if path in accepted:
                    remedy = "Accept runs of one stack only."
                raise InputError(f"it cannot join {path}: {difference}", remedy, Place(name))
            accepted[path] = merge(earlier, new) if earlier else new
    return accepted


def _summaries(name: str, run: Run) -> list[Baseline]:
    for finding in run_findings(run)[:1]:
        problem = f"this cannot be a baseline: {finding.code}: {finding.message}"
        raise InputError(problem, finding.remedy, Place(name))
    if not all(measurement.fingerprint for measurement in run.measurements):
        problem = "it does not say which device and driver it measured"
        remedy = "Use a file from `perfgate run`. For tables, give `compare` a folder of them."
        raise InputError(problem, remedy, Place(name))
    return [summarise(measurement, run.started) for measurement in run.measurements]


def _differences(earlier: Baseline, new: Baseline) -> Iterator[str]:
    yield from (finding.message for finding in incomparable(earlier, new))
    before, after = earlier.fingerprint, new.fingerprint
    if before and after and not loaded_alike(before, after, same_benchmarks=False):
        yield (
            f"it loaded other libraries, modules or OS kernel (driver {after.device.driver} "
            f"on {after.os_kernel}; the baseline has {before.device.driver} on {before.os_kernel})"
        )
    if earlier.stack and new.stack and earlier.stack.allocator != new.stack.allocator:
        yield f"it used {new.stack.allocator}, and the baseline {earlier.stack.allocator}"
    if earlier.stack and new.stack and not new.stack.has_settings_of(earlier.stack):
        yield f"stack {new.stack.name} has other settings than {earlier.stack.name} had"
