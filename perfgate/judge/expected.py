"""The expected list: what was asked for, and the one function that compares results with it.

The list is written from the matrix before anything is measured, and from the baseline before
anything is judged. Whatever is absent, doubled or unproven becomes a finding, so it cannot pass.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfgate.judge.setbacks import why_unlike
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark, is_below, matches
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Reference, are_revisions, metrics_in
from perfgate.model.run import Measurement, Target, leader_of
from perfgate.model.units import count
from perfgate.model.workloads import WorkTrait


@dataclass(frozen=True)
class Expected:
    """One line of the list. A target that names no device stands for each device of its node."""

    target: Target
    benchmarks: Mapping[str, Sequence[str]] = field(default_factory=dict)  # With their metrics.
    devices: int = 1  # On the node, unless it was granted another number.
    stack: str | None = None  # It must be proved to be loaded.
    programs: frozenset[str] = frozenset()  # Any of a program's numbers stands for it.
    optional: frozenset[str] = frozenset()  # A device may say that it cannot run these.
    of_node: frozenset[str] = frozenset()  # One device of the node has these for all.
    is_of_baseline: bool = False
    sides: tuple[str, str] = ("the baseline", "the candidate")  # What messages call the two.
    names_benchmarks: bool = True  # A message for a fault is shown after that name anyway.


def asked_for(target: Target, stack: str | None, benchmarks: Sequence[Benchmark]) -> Expected:
    """Returns what a job asks of a node. Which signals a gauge has is known only on that node."""
    return Expected(
        target,
        {
            benchmark.name: () if benchmark.is_gauge or benchmark.is_program else benchmark.metrics
            for benchmark in benchmarks
        },
        stack=stack,
        programs=frozenset(benchmark.name for benchmark in benchmarks if benchmark.is_program),
        optional=frozenset(
            b.name for b in benchmarks if b.needs or b.has(WorkTrait.SECOND_CONTEXT)
        ),
        of_node=frozenset(benchmark.name for benchmark in benchmarks if benchmark.is_of_node),
    )


def asked_of(
    baseline: Baseline, candidate: Measurement, asked: Expected, globs: Sequence[str]
) -> Baseline:
    """Returns the part of a stored baseline that this gate asks for.

    The rest of it is not missing.
    """
    before, after = baseline.fingerprint, candidate.fingerprint
    beyond_api: frozenset[str] = frozenset()
    if before and after and before.device.api != after.device.api:
        beyond_api = asked.optional.difference(metrics_in(candidate))
    kept, given = {}, metrics_in(candidate)
    for name, summary in baseline.benchmarks.items():
        if any(is_below(name, program) for program in asked.programs):
            if not globs or matches(name, *globs):
                kept[name] = summary
        elif name in asked.benchmarks and name not in beyond_api:
            # A GPU has metrics beyond those that are asked of every device.
            metrics = {*(asked.benchmarks[name] or summary.levels), *given.get(name, ())}
            levels = {
                metric: of_metric
                for metric, of_metric in summary.levels.items()
                if metric in metrics
            }
            kept[name] = replace(summary, levels=levels)
    return replace(baseline, benchmarks=kept)


def as_baseline(baseline: Reference, target: Target) -> Expected:
    """Returns what is expected of the candidate at this target: all that its baseline gave."""
    benchmarks = dict.fromkeys(metrics_in(baseline), ())
    return Expected(target, benchmarks, baseline.devices, is_of_baseline=True)


def to_judge(baseline: Reference, candidate: Measurement) -> list[Benchmark]:
    """Returns the benchmarks that both sides have, with the baseline's metrics and their own.

    A metric that only the baseline has is then judged as not measured, which is no pass.
    """
    earlier = metrics_in(baseline)
    common = [
        _with_magnitude(result.benchmark, baseline)
        for result in candidate.results
        if result.benchmark.name in earlier and not is_outdated(baseline, result.benchmark)
        if not why_unlike(baseline, candidate, result)
    ]
    if are_revisions(baseline, candidate):
        return common  # The change under test may be to what a benchmark states.
    return [
        replace(
            benchmark, metrics=tuple(dict.fromkeys((*benchmark.metrics, *earlier[benchmark.name])))
        )
        for benchmark in common
    ]


def is_outdated(baseline: Reference, benchmark: Benchmark) -> bool:
    """Returns whether one side was measured before the benchmark's level was settled."""
    if isinstance(baseline, Baseline):
        return baseline.edition < benchmark.settled_in
    theirs = (result.benchmark for result in baseline.results)
    return any(b.name == benchmark.name and b.settled_in != benchmark.settled_in for b in theirs)


def _with_magnitude(benchmark: Benchmark, baseline: Reference) -> Benchmark:
    """Returns the benchmark with the baseline's magnitude.

    A number that must stay equal may move by a share of the baseline's size, not of its own.
    """
    if not benchmark.stays_equal:
        return benchmark
    if isinstance(baseline, Baseline):
        size = baseline.benchmarks[benchmark.name].magnitude
    else:
        theirs = (result.benchmark for result in baseline.results)
        size = next(other.magnitude for other in theirs if other.name == benchmark.name)
    # The test of a regression loses its power where the tolerance is far below the noise.
    return replace(benchmark, magnitude=max(size, benchmark.magnitude / 10))


def audit(expected: Sequence[Expected], returned: Sequence[Measurement]) -> list[Finding]:
    """Returns all that keeps these measurements from being what the list asks for."""
    by_node: dict[Target, list[Measurement]] = defaultdict(list)
    for measurement in returned:
        by_node[measurement.target.whole_node].append(measurement)
    findings = list(_doubled(returned))
    for line in expected:
        findings += _of_node(line, by_node.get(line.target.whole_node, []))
    return list(dict.fromkeys(findings))


def _at(target: Target, code: Code, message: str, benchmark: str | None = None) -> Finding:
    outcome = Outcome.REGRESSION if code is Code.DEVICE_MISSING else Outcome.BROKEN
    return Finding(code, message, outcome, **vars(target), benchmark=benchmark)


def _doubled(returned: Sequence[Measurement]) -> Iterator[Finding]:
    for target, times in Counter(measurement.target for measurement in returned).items():
        if times > 1:
            yield _at(target, Code.RESULT_DOUBLED, f"{target or 'it'} has {times} sets of results")
    for measurement in returned:
        for name, times in Counter(result.benchmark.name for result in measurement.results).items():
            if times > 1:
                yield _at(
                    measurement.target, Code.RESULT_DOUBLED, f"{name} has {times} results", name
                )
        for benchmark in (result.benchmark for result in measurement.results):
            if len(set(benchmark.metrics)) < len(benchmark.metrics):
                message = f"{benchmark.name} lists a metric twice"
                yield _at(measurement.target, Code.RESULT_DOUBLED, message, benchmark.name)


def _of_node(line: Expected, on_node: Sequence[Measurement]) -> Iterator[Finding]:
    node = line.target.whole_node
    if not on_node:
        message = f"{line.sides[1]} has no results of {node}"
        yield _at(
            node, Code.RESULT_MISSING, message if line.is_of_baseline else "it gave no result"
        )
        return
    # A node or device that failed as a whole has a fault that says why all else is absent.
    working = [
        measurement
        for measurement in on_node
        if all(fault.benchmark for fault in measurement.faults)
    ]
    if any(measurement.target.device is None for measurement in on_node) and not working:
        return
    if not any(
        fault.code is Code.DEVICE_MISSING for measurement in on_node for fault in measurement.faults
    ):
        yield from _devices(line, on_node)
    leader = leader_of(on_node)
    for measurement in working:
        if line.target.device in (None, measurement.target.device):
            yield from _benchmarks(line, measurement, leads=measurement is leader)
            yield from _unproven(line, measurement)


def _devices(line: Expected, on_node: Sequence[Measurement]) -> Iterator[Finding]:
    first, measured = on_node[0], {measurement.target.device for measurement in on_node}
    found = max(first.devices, len(measured))
    if line.target.device and line.target.device not in measured:
        yield _at(line.target, Code.DEVICE_MISSING, f"{line.target.device} is gone")
    elif found < (first.granted or line.devices):
        had = f"{line.sides[0]} had {line.devices}"
        if first.granted:
            had = f"{first.granted} were granted"
        elif not line.is_of_baseline:
            had = f"an earlier run had {line.devices}"
        yield _at(first.target, Code.DEVICE_MISSING, f"{count(found, 'device')} found, where {had}")
    elif len(measured) < found:
        message = f"the node found {found} devices, and there are results of {len(measured)}"
        yield _at(line.target.whole_node, Code.RESULT_MISSING, message)


def _benchmarks(line: Expected, one: Measurement, leads: bool) -> Iterator[Finding]:
    given = {result.benchmark.name: result.benchmark.metrics for result in one.results}
    failed = {fault.benchmark for fault in one.faults if fault.benchmark}
    lacks_ability = any(note.code is Code.NOT_SUPPORTED for note in one.notes)
    for name, metrics in line.benchmarks.items():
        if name in line.of_node and not leads:
            continue
        if name in given:
            absent = [metric for metric in metrics if metric not in given[name]]
        elif name in line.programs and any(is_below(number, name) for number in given):
            absent = []
        else:
            excused = lacks_ability and name in line.optional
            absent = [] if excused or any(is_below(name, other) for other in failed) else [""]
        for metric in absent:  # An empty one stands for the whole benchmark.
            what = f"{name} {metric}".strip() if line.names_benchmarks else metric
            why = "it was asked for, and did not come back"
            if line.is_of_baseline:
                why = f"{line.sides[0]} has it, and {line.sides[1]} does not"
            yield _at(one.target, Code.RESULT_MISSING, f"{what}: {why}" if what else why, name)


def _unproven(line: Expected, one: Measurement) -> Iterator[Finding]:
    is_proved = one.fingerprint and one.stack and one.stack.name == line.stack
    if line.stack and one.results and not is_proved:
        yield _at(one.target, Code.PIN_MISMATCH, f"nothing shows that {line.stack} was loaded")
