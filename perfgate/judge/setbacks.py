"""Finds what the trial alone shows to be grossly worse: a kernel's build, and a thread that spins.

The bounds are so far beyond any noise that these need no rounds.
"""

from collections.abc import Iterator

from perfgate.judge.bits import changed_bits
from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Reference
from perfgate.model.profile import Setup
from perfgate.model.run import Measurement, Result

BUILD_FACTOR, BUILD_SECONDS = 3.0, 1.0  # A slow build exceeds the baseline's by both.
SPIN_CORES = 0.25


def is_judged(result: Result) -> bool:
    """Whether any hard gate reads this result's setup."""
    setup = result.setup or Setup()
    return bool(result.benchmark.own or setup.bits or setup.idle_cores is not None)


def setbacks(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    earlier = _setups(baseline)
    yield from changed_bits(earlier, candidate)
    for result in candidate.results:
        name = result.benchmark.name
        before, after = earlier.get(name), result.setup
        if not (before and after):
            continue
        then, now = before.build_seconds, after.build_seconds
        if result.benchmark.own and then and now and _is_slow(then, now):
            message = f"{name}: its kernel builds in {now:.1f} s, where it took {then:.1f} s"
            yield _regression(Code.SLOW_BUILD, message, name, "build-time")
        then, now = before.idle_cores, after.idle_cores
        if then is not None and now is not None and now - then > SPIN_CORES:
            message = (
                f"{name}: after heavy work on two queues, the idle process keeps {now:.2f} cores "
                f"busy, where it kept {then:.2f}"
            )
            yield _regression(Code.THREAD_SPINS, message, name, "idle-cpu")


def _is_slow(then: float, now: float) -> bool:
    return now > max(BUILD_FACTOR * then, then + BUILD_SECONDS)


def _regression(code: Code, message: str, benchmark: str, capability: str) -> Finding:
    return Finding(code, message, Outcome.REGRESSION, benchmark=benchmark, capability=capability)


def _setups(side: Reference) -> dict[str, Setup | None]:
    if isinstance(side, Baseline):
        return {
            name: summary.profile.setup
            for name, summary in side.benchmarks.items()
            if summary.profile
        }
    return {result.benchmark.name: result.setup for result in side.results}
