"""`baseline accept` stores runs as baselines. Nothing else ever changes one."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from perfgate.fleet.dispatch import dispatch, new_run, seconds_of
from perfgate.fleet.jobs import KeepDriver, RepeatRuns, by_run
from perfgate.judge.circumstances import is_braked
from perfgate.judge.coverage import setup_change
from perfgate.judge.expected import Expected, audit
from perfgate.judge.gates import incomparable, loaded_alike, run_findings
from perfgate.judge.known_faults import is_waivable, unwaived, without
from perfgate.judge.pairing import Baselines
from perfgate.judge.summaries import merge, summarise
from perfgate.measure.kept.keep import is_of_node, is_tied_to_module
from perfgate.measure.runs import RunLength
from perfgate.measure.selection import Selection, stack_name, with_editions
from perfgate.model.baseline import Baseline, newest_editions
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.findings import Code, Fault, naming
from perfgate.model.pair import serial_of
from perfgate.model.policy import Waiver
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.units import some
from perfgate.progress import Progress
from perfgate.readers.results import load_result, refuse_several_candidates
from perfgate.store.baselines import baseline_path, read_baselines, write_baselines
from perfgate.store.files import write_failure

_WAIVED_FOR = timedelta(days=90)
_PLAIN = re.compile(r"\w[\w ./-]*")  # YAML needs no quotes around this.


def measure_and_accept(
    selection: Selection,
    stack: str | None,
    runs: int,
    rounds: int | None,
    replace: bool,
    progress: Progress,
) -> dict[Path, Baseline]:
    """Measures and stores the runs. Without `rounds`, each has as many as its noise calls for."""
    measured: dict[str, Run] = {}
    folder, waivers = selection.plan.baselines, selection.plan.policy.waivers
    jobs = [
        RepeatRuns(
            sku.name, stack_name(sku, "candidate", stack, "--stack"), runs, RunLength(rounds)
        )
        for sku in selection.skus
    ]
    progress.expect(seconds_of(selection, jobs))
    # The first run shows whether they can join those that are stored, so a refusal comes early.
    stored = [b for job in jobs if not replace for b in read_baselines(folder, job.sku).values()]
    selection = with_editions(selection, newest_editions(stored), omits_later=True)
    for number in filter(None, [1, runs - 1] if stored else [runs]):
        for run in _runs(selection, jobs, number, progress):
            measured[f"run {len(measured) + 1}"] = run
        _joined(folder, measured, replace, waivers)
    return accept(folder, measured, replace, progress, waivers)


def _runs(
    selection: Selection, jobs: Sequence[RepeatRuns], number: int, progress: Progress
) -> Iterator[Run]:
    """Yields so many runs of all SKUs. Each counts as started when the one before had ended."""
    run = new_run(selection)
    done = dispatch(selection, [replace(job, runs=number) for job in jobs], progress)
    for devices in by_run(done.results) or [[]]:
        yield replace(run, measurements=tuple(devices), left_out=done.left_out)
        seconds = max([0.001, *(device.seconds or 0.0 for device in devices)])
        run = replace(run, started=run.started and run.started + timedelta(seconds=seconds))


def of_stack(run: Run, file: str, stack: str | None) -> Run:
    """Returns the run of one stack. That of a gate with several candidates needs its name."""
    if stack is None:
        refuse_several_candidates(run, file, "Name the one to accept with --stack.")
        return run
    measurements = [
        replace(measurement, share=None)
        for measurement in run.measurements
        if measurement.stack_name == stack
    ]
    if not measurements:
        names = dict.fromkeys(str(measurement.stack_name) for measurement in run.measurements)
        raise InputError(f"this run has no stack '{stack}'", suggest(stack, names), Place(file))
    return replace(run, measurements=tuple(measurements))


def accept(
    folder: Path,
    runs: Mapping[str, Run],
    replace: bool,
    progress: Progress | None = None,
    waivers: Sequence[Waiver] = (),
) -> dict[Path, Baseline]:
    """Adds the runs, each under a name for messages. All are stored, or none."""
    accepted = _joined(folder, runs, replace, waivers)
    superseded = _superseded(folder, runs, accepted, replace)
    write_baselines(folder, accepted.values())
    for path, why in superseded.items():
        try:
            path.unlink()
        except OSError as error:
            raise write_failure(path, error) from None
        if progress:
            progress.note(f"removed {path}, since {why}")
    return accepted


def _joined(
    folder: Path, runs: Mapping[str, Run], replace: bool, waivers: Sequence[Waiver]
) -> dict[Path, Baseline]:
    """Returns each device's baseline with these runs. Its file follows the card to a new place."""
    _refuse_faults(runs, waivers)
    accepted: dict[Path, Baseline] = {}
    stored: dict[Path, Baseline] = {}
    if not replace:
        for sku in {
            measurement.target.sku for run in runs.values() for measurement in run.measurements
        }:
            stored |= read_baselines(folder, sku)
    for name, run in runs.items():
        summaries = _summaries(name, run)
        _refuse_fewer_devices(name, run, list(stored.values()), list(accepted.values()))
        before = stored | accepted
        known, joined = Baselines(list(before.values())), {}
        for device, new in zip(run.measurements, summaries, strict=True):
            if isinstance(earlier := known.own(new), Baseline):
                path = baseline_path(folder, earlier.target)
                _refuse_to_join(name, path, earlier, new, is_stored=path not in accepted)
                new = merge(earlier, _without_later(new, device, earlier))
                for files in (stored, accepted, before):
                    files.pop(path, None)
            joined[baseline_path(folder, new.target)] = new
        for path in joined.keys() & before.keys():
            problem = f"it cannot join {path}: that is of another card, which was in this place"
            raise InputError(problem, "Start a new baseline with --replace.", Place(name))
        accepted |= joined
    return accepted


def _without_later(new: Baseline, device: Measurement, earlier: Baseline) -> Baseline:
    """Returns the run without the benchmarks that are newer than the baseline which it joins.

    They would have too few runs to pass, or other sizes than the gate gives that baseline.
    """
    later = {r.benchmark.name for r in device.results if r.benchmark.edition > earlier.edition}
    later -= earlier.benchmarks.keys()
    return replace(
        new, benchmarks={n: kept for n, kept in new.benchmarks.items() if n not in later}
    )


def _refuse_to_join(
    name: str, path: Path, earlier: Baseline, new: Baseline, is_stored: bool
) -> None:
    if new.runs[0] in earlier.runs:
        remedy = "Only separate runs measure drift: make another with `perfgate run`."
        raise InputError(f"this run is in {path} already", remedy, Place(name))
    if difference := next(_differences(earlier, new), None):
        remedy = "Accept runs of one stack only."
        if is_stored:
            remedy = "Start a new baseline with --replace."
        raise InputError(f"it cannot join {path}: {difference}", remedy, Place(name))


def _refuse_faults(runs: Mapping[str, Run], waivers: Sequence[Waiver]) -> None:
    """Refuses runs with faults that no waiver covers, and names them all with their remedies."""
    now = datetime.now(UTC).date()
    said: dict[object, tuple[str, str]] = {}
    offered: dict[object, str] = {}
    unwaivable = defaultdict(list)
    for name, run in runs.items():
        for device in run.measurements:
            for fault in unwaived(device, waivers, now):
                sku, key = device.target.sku, (fault.benchmark, fault.code)
                what = " / ".join(filter(None, (str(device.target), fault.benchmark)))
                said.setdefault((sku, *key), (name, f"{fault.code}: {what}: {fault.message}"))
                if is_waivable(fault):
                    offered.setdefault((sku, *key), _waiver_text(device, fault, now + _WAIVED_FOR))
                else:
                    unwaivable[fault.code].append(fault.benchmark)
    if not said:
        return
    names, lines = zip(*said.values(), strict=True)
    problem = "this cannot be a baseline:" + ("\n" if len(lines) > 1 else " ") + "\n".join(lines)
    steps, pasted = [naming(code.remedy, of_code) for code, of_code in unwaivable.items()], ""
    if offered:
        where = "to the `waivers` of the matrix" if waivers else "to the end of the matrix"
        steps += [f"To acknowledge the driver's faults and gate the rest, add this {where}:"]
        pasted = "\n".join(["waivers:"] * (not waivers) + list(offered.values()))
    raise InputError(problem, "\n".join(steps), Place(names[0]), pasted)


def _waiver_text(device: Measurement, fault: Fault, expires: date) -> str:
    """Returns the line of YAML that acknowledges the fault."""
    version = device.fingerprint.device.driver if device.fingerprint else ""
    fields = {
        "benchmark": fault.benchmark,
        "fault": fault.code,
        "sku": device.target.sku,
        "expires": expires.isoformat(),
        "reason": f"driver {version} has it too" if version else "the baseline has it too",
    }
    spelt = (
        f"{key}: {value if _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)}"
        for key, value in fields.items()
        if value
    )
    return f"  - {{{', '.join(spelt)}}}"


def _summaries(name: str, run: Run) -> list[Baseline]:
    """Returns a baseline for each device of a run whose faults are all waived."""
    faults = [tuple(replace(f, log="") for f in device.faults) for device in run.measurements]
    run = replace(run, measurements=tuple(without(m, m.faults) for m in run.measurements))
    if findings := run_findings(run):
        problem = f"this cannot be a baseline: {findings[0].code}: {findings[0].message}"
        raise InputError(problem, naming(findings[0].remedy, [findings[0].benchmark]), Place(name))
    if not all(measurement.fingerprint for measurement in run.measurements):
        problem = "it does not say which device and driver it measured"
        remedy = "Use a file from `perfgate run`. For tables, give `compare` a folder of them."
        raise InputError(problem, remedy, Place(name))
    if braked := next(filter(is_braked, run.measurements), None):
        problem = f"this cannot be a baseline: {braked.target} was throttled in most of its turns"
        remedy = "A slower driver would pass against it. Run `perfgate doctor`, and measure again."
        raise InputError(problem, remedy, Place(name))
    return [
        replace(summarise(device, run.started), faults=known)
        for device, known in zip(run.measurements, faults, strict=True)
    ]


def _refuse_fewer_devices(
    name: str, run: Run, stored: Sequence[Baseline], accepted: Sequence[Baseline]
) -> None:
    """Refuses a run with fewer devices than the node's baselines have.

    A baseline that was taken while a card was gone would hide its loss from every later gate.
    """
    known = Baselines(stored)
    for node, devices in _by_node(run).items():
        before = max(
            (baseline.devices for baseline in accepted if baseline.target.whole_node == node),
            default=1,
        )
        checks = [(Expected(node, devices=before), "Run `perfgate doctor` on that node.")]
        if baseline := known.best_for(devices[0]):
            remedy = "Run `perfgate doctor`. If the node is meant to have fewer, pass --replace."
            checks.append((Expected(node, devices=baseline.devices, is_of_baseline=True), remedy))
        for expected, remedy in checks:
            if findings := audit([expected], devices):
                problem = f"this cannot be a baseline of {node}: {findings[0].message}"
                raise InputError(problem, remedy, Place(name))


def _by_node(run: Run) -> dict[Target, list[Measurement]]:
    by_node: dict[Target, list[Measurement]] = {}
    for measurement in run.measurements:
        by_node.setdefault(measurement.target.whole_node, []).append(measurement)
    return by_node


def _superseded(
    folder: Path, runs: Mapping[str, Run], accepted: Mapping[Path, Baseline], replace: bool
) -> dict[Path, str]:
    """Returns the files that the new baselines leave behind, each with the reason.

    A job that was granted some of a node's devices cannot tell whether the others are gone.
    """
    now = {(new.target.sku, serial_of(new)): new for new in accepted.values() if serial_of(new)}
    whole = {
        measurement.target.whole_node
        for run in runs.values()
        for measurement in run.measurements
        if replace and measurement.granted is None
    }
    by_node: dict[Target, dict[Path, Baseline | None]] = defaultdict(dict)
    for sku_folder in {path.parent for path in accepted}:
        for path in sorted(sku_folder.glob("*.json")):
            # A file that cannot be read, or that has been renamed, may not be perfgate's own.
            with suppress(InputError):
                old = load_result(path)
                if isinstance(old, Baseline) and path == baseline_path(folder, old.target):
                    by_node[old.target.whole_node][path] = now.get((old.target.sku, serial_of(old)))
    superseded = {}
    for node, files in by_node.items():
        found = [new for new in files.values() if new and new.target.whole_node in whole]
        is_measured = node in whole or 2 * len(found) > len(files)  # It may have a new name.
        for path, new in files.items():
            if new and path not in accepted:
                superseded[path] = f"its card is now {new.target}"
            elif is_measured and path not in accepted:
                superseded[path] = "its node no longer has that device"
    return superseded


def _differences(earlier: Baseline, new: Baseline) -> Iterator[str]:
    yield from (finding.message for finding in incomparable(earlier, new))
    before, after = earlier.fingerprint, new.fingerprint
    if before and after and (change := setup_change(before, after)):
        yield change
    elif before and after and not loaded_alike(before, after, same_benchmarks=False):
        yield (
            f"it loaded other libraries, modules or OS kernel (driver {after.device.driver} "
            f"on {after.os_kernel}; the baseline has {before.device.driver} on {before.os_kernel})"
        )
    if earlier.stack and new.stack and earlier.stack.allocator != new.stack.allocator:
        yield f"it used {new.stack.allocator}, and the baseline {earlier.stack.allocator}"
    if earlier.stack and new.stack and not new.stack.has_settings_of(earlier.stack):
        yield f"stack {new.stack.name} has other settings than {earlier.stack.name} had"


def keep_drivers(
    selection: Selection, stack: str | None, accepted: Mapping[Path, Baseline], progress: Progress
) -> tuple[dict[Path, Baseline], dict[Target, str]]:
    """Names each node's copy in its baselines. Returns those, and what became of each node's copy.

    A driver that cannot be kept is no error, since the stored numbers still serve.
    """
    names = {sku.name: stack_name(sku, "candidate", stack, "--stack") for sku in selection.skus}
    to_copy = {
        baseline.target.sku
        for baseline in accepted.values()
        if baseline.fingerprint and not is_tied_to_module(baseline.fingerprint)
    }
    jobs = [
        KeepDriver(sku, name)
        for sku, name in names.items()
        if is_of_node(selection.plan.stack(name))
        and selection.plan.skus[sku].has_device
        and sku in to_copy
    ]
    copies, said, others = {}, {}, {}
    for proof in dispatch(selection, jobs, progress).results:
        if proof.stack and proof.stack.kept:
            copies[proof.target] = proof.stack.kept
            (note,) = (note for note in proof.notes if note.code is Code.KEPT_DRIVER)
            said[proof.target] = note.message
            others[proof.target.node] = proof.target, note.log.split()
        else:
            said[proof.target] = f"the driver is not kept: {proof.faults[0].message.rstrip('.')}"
    baselines = {
        path: replace(
            baseline, kept_driver=copies.get(baseline.target.whole_node, baseline.kept_driver)
        )
        for path, baseline in accepted.items()
    }
    write_baselines(selection.plan.baselines, baselines.values())
    if any(names for _, names in others.values()):
        with suppress(InputError):  # A baseline that cannot be read may need any copy.
            needed = {b.kept_driver for b in read_baselines(selection.plan.baselines).values()}
            for target, beside in others.values():
                if spare := [name for name in beside if name not in needed]:
                    said[target] += f"; delete {some(spare)} beside it, if no other matrix needs it"
    return baselines, said
