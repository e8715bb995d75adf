"""Finds what a single try shows to be grossly worse.

That is a kernel's build, a thread that spins, a path that no longer works, and a copy between two
cards. The bounds are so far beyond any noise that these need no rounds.
"""

from collections.abc import Iterator
from dataclasses import replace

from perfgate.judge.bits import changed_bits
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Reference
from perfgate.model.profile import PLAIN_CALLS, Network, Setup
from perfgate.model.run import Measurement, Result
from perfgate.model.units import count, format_value
from perfgate.model.workloads import WorkTrait

BUILD_FACTOR, BUILD_SECONDS = 3.0, 1.0  # A slow build exceeds the baseline's by both.
SPIN_CORES = 0.25
# A staged copy takes at least twice as long. A small copy is the host's work, which varies more.
PAIR_FACTOR, SMALL_PAIR_FACTOR = 1.5, 2.0


def is_judged(result: Result) -> bool:
    """Whether any hard gate reads this result's setup."""
    setup = result.setup or Setup()
    is_of_path = setup.route or setup.capabilities or setup.network
    return bool(result.benchmark.own or setup.bits or setup.idle_cores is not None or is_of_path)


def setbacks(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    earlier = _setups(baseline)
    yield from changed_bits(earlier, candidate)
    lost = set[str]()  # Several benchmarks may try one capability.
    for result in candidate.results:
        name = result.benchmark.name
        before, after = earlier.get(name), result.setup
        # A benchmark that has failed may not have come to choose a network.
        if before and ((after and after.network) or not candidate.faults):
            fall = _fall(name, before.network, after.network if after else None)
            if fall and fall.capability not in lost:
                lost.add(str(fall.capability))
                yield fall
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
        for capability, refusal in after.capabilities.items():
            if refusal and before.capabilities.get(capability) == "" and capability not in lost:
                lost.add(capability)
                message = f"{name}: the candidate no longer has {capability}: {refusal}"
                yield _regression(Code.EXTENSION_LOST, message, name, capability)
        yield from _slow_pairs(result.benchmark, before, after)


def _fall(name: str, before: Network | None, after: Network | None) -> Finding | None:
    if before and before.is_rdma and not after:
        message = f"{name}: it used RDMA ({before.name}), and nothing shows that it still does"
        return replace(
            _regression(Code.TRANSPORT_FELL, message, name, "rdma"), outcome=Outcome.BROKEN
        )
    if before and after and before.is_rdma and not after.is_rdma:
        message = f"{name}: it fell from RDMA ({before.name}) to sockets ({after.name})"
        return _regression(Code.TRANSPORT_FELL, message, name, "rdma")
    if before and after and before.is_direct and not after.is_direct:
        message = f"{name}: {after.name} has lost GPUDirect RDMA, and copies through the host"
        return _regression(Code.TRANSPORT_FELL, message, name, "gpudirect")
    # The baseline has fallen at times too, so the best rounds of the two are compared.
    if before and before.was_rdma and not (after and (after.is_rdma or after.was_rdma)):
        message = f"{name}: no round shows RDMA, which the baseline used in some"
        return _regression(Code.TRANSPORT_FELL, message, name, "rdma")
    if before and after and before.was_direct and not (after.is_direct or after.was_direct):
        message = f"{name}: no round shows GPUDirect RDMA, which the baseline used in some"
        return _regression(Code.TRANSPORT_FELL, message, name, "gpudirect")
    return None


def _slow_pairs(benchmark: Benchmark, before: Setup, after: Setup) -> Iterator[Finding]:
    factor = SMALL_PAIR_FACTOR if benchmark.is_overhead else PAIR_FACTOR
    slow = [
        f"to {card} takes {format_value(now, 's')}, where it took {format_value(then, 's')}"
        for card, then in before.peer_seconds.items()
        if (now := after.peer_seconds.get(card, 0)) > factor * then
    ]
    if slow:
        others = f"; so it is with {count(len(slow) - 1, 'other card')}" if slow[1:] else ""
        message = f"{benchmark.name}: a copy {slow[0]}{others}"
        yield _regression(Code.SLOW_PAIR, message, benchmark.name, "pair-speed")


def why_unlike(baseline: Reference, candidate: Measurement, result: Result) -> str | None:
    """Returns why the two sides' levels of this benchmark are not of the same thing, if so."""
    if result.benchmark.has(WorkTrait.AT_START) and baseline.devices != candidate.devices:
        return f"the baseline's driver started on {count(baseline.devices, 'device')} at once"
    if not is_judged(result):
        return None
    before, after = _setups(baseline).get(result.benchmark.name), result.setup
    if before and after and before.route != after.route:
        then, now = (setup.route or "the driver's own path" for setup in (before, after))
        return f"it measures {now}, and the baseline measured {then}"
    return "the driver refuses its path" if after and after.route == PLAIN_CALLS else None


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
