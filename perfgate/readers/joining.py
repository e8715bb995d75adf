"""Joins several runs into one, to which each brings its own processes as rounds."""

from collections.abc import Sequence
from dataclasses import replace

from perfgate.model.closeness import of_all_runs
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Measurement, Result, Run, Target, in_a_row
from perfgate.readers.naming import Imported
from perfgate.scrubber.digests import differing


def joined(runs: Sequence[Run], where: str) -> Run:
    """Returns the runs as one. `where` is what a message calls them."""
    if len(runs) == 1:
        return runs[0]
    devices: dict[Target, list[Measurement]] = {}
    for measurement in (device for run in runs for device in run.measurements):
        devices.setdefault(measurement.target, []).append(measurement)
    measurements = tuple(_measurement(parts, Place(where)) for parts in devices.values())
    return replace(runs[-1], measurements=measurements, duel=None)


def joined_context(parts: Sequence[Measurement]) -> dict[str, str]:
    """Returns all that the parts say about their circumstances."""
    return {
        key: " and ".join(dict.fromkeys(part.context[key] for part in parts if key in part.context))
        for key in dict.fromkeys(key for part in parts for key in part.context)
    }


def with_notes(run: Run, notes: Sequence[Fault]) -> Run:
    if not notes or not run.measurements:
        return run
    first, *others = run.measurements
    noted = replace(first, notes=tuple(dict.fromkeys((*first.notes, *notes))))
    return replace(run, measurements=(noted, *others))


def with_faults(run: Run, faults: Sequence[Fault]) -> Run:
    if not faults or not run.measurements:
        return run
    first, *others = run.measurements
    faulty = replace(first, faults=tuple(dict.fromkeys((*first.faults, *faults))))
    return replace(run, measurements=(faulty, *others))


def _measurement(parts: Sequence[Measurement], place: Place) -> Measurement:
    if len({part.fingerprint.device.driver for part in parts if part.fingerprint}) > 1:
        raise InputError("these runs are of different drivers", "Keep those of one.", place)
    if len({part.image.digest for part in parts if part.image}) > 1:
        raise InputError("these runs are of different images", "Keep those of one.", place)
    results: dict[str, list[Result]] = {}
    for result in (result for part in parts for result in part.results):
        results.setdefault(result.benchmark.name, []).append(result)
    notes = (note for part in parts for note in part.notes if note.code is not Code.THIN_EVIDENCE)
    return replace(
        parts[-1],
        results=tuple(_result(repeats, place) for repeats in results.values()),
        faults=tuple(dict.fromkeys(fault for part in parts for fault in part.faults)),
        notes=tuple(dict.fromkeys(notes)),
        context=joined_context(parts),
        switchback=(),
    )


def _result(parts: Sequence[Result], place: Place) -> Result:
    last = parts[-1]
    if any(differing(part.benchmark.identity, last.benchmark.identity) for part in parts):
        problem = f"{last.benchmark.name} is not the same benchmark in all of these files"
        raise InputError(problem, "Keep runs of one kind.", place)
    samples = [part.series["latency"].values for part in parts if "latency" in part.series]
    noisy = [values.tobytes() for values in samples if len(set(values[:100].tolist())) > 2]
    if len(set(noisy)) < len(noisy):
        raise InputError("it holds the same run twice", "Leave the copies out.", place)
    names = dict.fromkeys(name for part in parts for name in part.series)
    series = {n: in_a_row([part.series[n] for part in parts if n in part.series]) for n in names}
    if isinstance(last, Imported):
        imported = [part for part in parts if isinstance(part, Imported)]
        means = [part.means for part in imported if part.means]
        repeats = sum(part.repeats for part in imported)
        last = replace(last, repeats=repeats, means=in_a_row(means) if means else None)
    setup = of_all_runs([part.setup for part in parts])
    return replace(last, series=series, telemetry={}, setup=setup)
