"""Says why a benchmark got slower, from what was recorded beside its samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfgate.judge.summaries import profile_of
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.pair import Pair, Reference
from perfgate.model.profile import TELEMETRY, Profile, Throttle
from perfgate.model.run import Measurement, Result
from perfgate.model.units import format_size, format_value
from perfgate.model.verdict import Cause, Diagnosis, Metric
from perfgate.model.workloads import WorkTrait

MOST = 0.6  # A part that takes this share of the added time is the cause.
LITTLE = 0.1  # A part that takes less of the added time counts as unchanged.
_BY_TRAIT = {
    WorkTrait.BUILDS: Cause.BUILD,
    WorkTrait.AT_START: Cause.START_UP,
    WorkTrait.CALLS: Cause.CALLS,
    WorkTrait.BULK_COPY | WorkTrait.ALL_PAIRS: Cause.TRANSFER,
    WorkTrait.SUBMITS: Cause.SUBMISSION,
    WorkTrait.ALLOCATES: Cause.MEMORY,
}
_PARTS = {
    "device_time": "device time",
    "queue_wait": "queue wait",
    "host": "host overhead",
}
Parts = dict[str, tuple[float, float]]  # Each part has its seconds before and after.


@dataclass(frozen=True)
class _Case:
    """One benchmark's profiles on the two sides, and the parts of its time."""

    benchmark: Benchmark
    before: Profile
    after: Profile
    parts: Parts

    @property
    def added(self) -> float:
        return sum(after - before for before, after in self.parts.values())

    def share(self, *names: str) -> float:
        """Returns the share of the added time that falls to these parts."""
        grown = sum(
            self.parts[name][1] - self.parts[name][0] for name in names if name in self.parts
        )
        return grown / self.added if self.added > 0 else 0.0


def diagnose(pair: Pair, metrics: Sequence[Metric]) -> Iterator[Diagnosis]:
    """Yields a diagnosis for each benchmark with a metric that was measured to be worse."""
    baseline, candidate = pair.baseline, pair.candidate
    worse: dict[str, list[Metric]] = {}
    for metric in metrics:
        if metric.measured_worse:
            worse.setdefault(metric.benchmark, []).append(metric)
    if not (worse and baseline and candidate and candidate.fingerprint):
        return
    tails = {name for name, regressed in worse.items() if all(m.kind.is_tail for m in regressed)}
    cases = _cases(baseline, candidate, tails)
    device, driver = _of_device(baseline, candidate)
    for name, regressed in worse.items():
        cause, evidence = Cause.UNKNOWN, ["the baseline recorded no details"]
        where = vars(pair.target)
        if all(metric.both_miss_limit for metric in regressed):
            said = "the baseline misses this limit too, so check the node, its links and the limit"
            yield Diagnosis(**where, benchmark=name, cause=cause, evidence=(said,))
            continue
        if regressed[0].kind.stays_equal:
            evidence = ["it is a result, which no time or clock explains"]
        elif name in cases:
            cause, evidence = _explain(cases[name], regressed, cases)
        if device:
            cause, evidence = Cause.DEVICE, device + evidence
        yield Diagnosis(**where, benchmark=name, cause=cause, evidence=(*evidence, *driver))


def _of_device(baseline: Reference, candidate: Measurement) -> tuple[list[str], ...]:
    """Returns what differs in the device, and what in its driver."""
    if not baseline.fingerprint or not candidate.fingerprint:
        return [], []
    before, after = baseline.fingerprint.device, candidate.fingerprint.device

    def changes(**labels: str) -> list[str]:
        pairs = ((said, getattr(before, key), getattr(after, key)) for key, said in labels.items())
        return [f"{said} from {old} to {new}" for said, old, new in pairs if old != new]

    return (
        changes(type="type of device", compute_units="compute units"),
        changes(platform="platform", api="API", driver="driver"),
    )


def _split(times: Mapping[str, float]) -> dict[str, float]:
    """Splits a call's latency into device time, queue wait and host overhead.

    CUDA's events give no queue wait, which then counts as host overhead. So does one that is
    longer than its whole call, since only a wrong clock gives that.
    """
    if not {"latency", "device_time"} <= times.keys():
        return {}
    known = {"device_time": times["device_time"]}
    if times.get("queue_wait", math.inf) <= times["latency"]:
        known["queue_wait"] = times["queue_wait"]
    return known | {"host": max(times["latency"] - sum(known.values()), 0)}


def _slowest(result: Result) -> dict[str, float]:
    """Returns the mean times of the slowest hundredth of the calls."""
    times = {name: s.values for name, s in result.series.items() if name in ("latency", *_PARTS)}
    if "device_time" not in times or len({len(values) for values in times.values()}) > 1:
        return {}
    slow = times["latency"] >= np.quantile(times["latency"], 0.99)
    return {name: float(values[slow].mean()) for name, values in times.items()}


def _cases(baseline: Reference, candidate: Measurement, tails: set[str]) -> dict[str, _Case]:
    live = (
        {r.benchmark.name: r for r in baseline.results} if isinstance(baseline, Measurement) else {}
    )
    earlier = {name: profile_of(result) for name, result in live.items()}
    if isinstance(baseline, Baseline):
        earlier = {name: summary.profile for name, summary in baseline.benchmarks.items()}
    cases = {}
    for result in candidate.results:
        name = result.benchmark.name
        if (before := earlier.get(name)) and (after := profile_of(result)):
            times = [before.medians, after.medians]
            if name in tails:
                times = [_slowest(live[name]) if name in live else {}, _slowest(result)]
            old, new = map(_split, times)
            parts = {part: (old[part], new[part]) for part in old if part in new}
            cases[name] = _Case(result.benchmark, before, after, parts)
    return cases


def _explain(
    case: _Case, worse: Sequence[Metric], cases: Mapping[str, _Case]
) -> tuple[Cause, list[str]]:
    benchmark, kinds = case.benchmark, [metric.kind for metric in worse]
    parts = case.parts if case.added > 0 else {}
    same = [name for name in parts if abs(case.share(name)) < LITTLE]
    evidence = [f"{' and '.join(_PARTS[name] for name in same)} unchanged"] if same else []
    evidence += [_from_to(_PARTS[name], *parts[name], "s") for name in parts if name not in same]
    if evidence and all(kind.is_tail for kind in kinds):
        evidence[0] = f"in the slowest 1% of calls, {evidence[0]}"
    cause = next((cause for trait, cause in _BY_TRAIT.items() if benchmark.has(trait)), None)
    is_of_time = any(kind.is_latency for kind in kinds)
    if cause is None and benchmark.is_gauge and not is_of_time:
        cause = Cause.MEMORY
    if benchmark.has(WorkTrait.EMPTY_KERNEL) and not case.parts:
        cause = Cause.SUBMISSION
    if cause is Cause.TRANSFER and case.share("queue_wait", "host") >= MOST:
        if launch := _as_slow_to_launch(case, cases):
            return Cause.SUBMISSION, [*evidence, f"{launch} is held up as long"]
    elif cause is None:
        cause, evidence = _by_parts(case, worse, evidence)
    if not evidence:
        first = worse[0]
        evidence = [
            _from_to(first.metric.replace("_", " "), first.baseline, first.candidate, first.unit)
        ]
    if cause is Cause.BUILD:
        kernels = [c for c in cases.values() if c.parts and c.benchmark.source]
        if kernels and all(_ratio(*c.parts["device_time"]) < 1.25 for c in kernels):
            evidence.append("kernels run as fast as before")
    if cause in (Cause.KERNEL, Cause.TRANSFER, Cause.UNKNOWN) and _is_throttling(case, worse):
        cause = Cause.THROTTLING
    return cause, [*evidence, *_of_kernel(case), *_of_telemetry(case)]


def _by_parts(case: _Case, worse: Sequence[Metric], evidence: list[str]) -> tuple[Cause, list[str]]:
    """Returns the part of a call that took most of the added time, and the evidence."""
    if not case.parts:
        return Cause.UNKNOWN, ["no event times split it up"]
    # A burst can slow down while single calls do not, and then their parts say nothing.
    change = min(metric.change or 0 for metric in worse)
    total = sum(before for before, _ in case.parts.values())
    if case.added < LITTLE * change * total or case.added <= 0:
        return Cause.UNKNOWN, ["single calls are no slower"]
    if case.share("queue_wait", "host") >= MOST:
        return Cause.SUBMISSION, evidence
    return Cause.KERNEL if case.share("device_time") >= MOST else Cause.UNKNOWN, evidence


def _ratio(before: float, after: float) -> float:
    return after / before if before > 0 else 1.0


def _from_to(what: str, before: float | None, after: float | None, unit: str) -> str:
    return f"{what} from {format_value(before, unit)} to {format_value(after, unit)}"


def _as_slow_to_launch(transfer: _Case, cases: Mapping[str, _Case]) -> str | None:
    """Returns a kernel whose launches slowed about as much as the transfer, if any.

    A delay that kernels suffer too is not the transfer's.
    """
    for name, case in cases.items():
        share = case.share("queue_wait", "host")
        if case.benchmark.source and share >= MOST and share * case.added >= MOST * transfer.added:
            return name
    return None


def _is_throttling(case: _Case, worse: Sequence[Metric]) -> bool:
    """Returns whether throttling explains the change.

    A lower clock must explain most of the change; without clocks, more throttling must show.
    """
    before, after = case.before.medians.get("clock"), case.after.medians.get("clock")
    change = min((m.change for m in worse if m.change and m.change > 0), default=None)
    if before and after and change:
        return math.log(before / after) >= MOST * math.log1p(change)
    return (case.after.throttled or 0) - (case.before.throttled or 0) >= 0.5


def _of_kernel(case: _Case) -> Iterator[str]:
    before, after = (p.setup.kernel if p.setup else {} for p in (case.before, case.after))
    changed = [key for key in before if after.get(key, before[key]) != before[key]]
    for key in changed:
        show = str if key == "work_group_size" else format_size
        said = "largest work-group" if key == "work_group_size" else key.replace("_", " ")
        yield f"{said} from {show(before[key])} to {show(after[key])}"


def _of_telemetry(case: _Case) -> Iterator[str]:
    for name in ("clock", "memory_clock", "temperature", "power"):
        before, after = case.before.medians.get(name), case.after.medians.get(name)
        if before and after and abs(after / before - 1) > 0.03:
            yield _from_to(name.replace("_", " "), before, after, TELEMETRY[name])
    if case.after.throttled:
        before = case.before.throttled or 0
        said = f"throttled ({Throttle(case.after.reasons)}) in {case.after.throttled:.0%} of rounds"
        yield f"{said}, against {before:.0%}"
