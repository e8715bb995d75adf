"""Faults that the baseline's own driver has, and the waivers that acknowledge them.

Such a benchmark has no times to compare. The candidate may share the fault or mend it, and any
other fault there is its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from perfgate.judge.checks import applies
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import is_below, matches
from perfgate.model.findings import Code, Fault, Finding, Outcome, Trait
from perfgate.model.pair import Pair
from perfgate.model.policy import Waiver
from perfgate.model.run import Measurement
from perfgate.model.units import some


def is_waivable(fault: Fault) -> bool:
    return bool(fault.benchmark) and fault.code.has(Trait.WAIVABLE)


def is_among(fault: Fault, faults: Sequence[Fault]) -> bool:
    """Returns whether one of them is of the same kind, in the same benchmark."""
    return any((other.code, other.benchmark) == (fault.code, fault.benchmark) for other in faults)


def waiver_for(
    fault: Fault, waivers: Sequence[Waiver], sku: str | None, today: date | None
) -> Waiver | None:
    covering = (
        waiver
        for waiver in waivers
        if fault.benchmark
        and waiver.fault == fault.code
        and matches(fault.benchmark, str(waiver.benchmark))
        and applies(waiver, sku, today)
    )
    return next(covering, None)


def unwaived(side: Measurement, waivers: Sequence[Waiver], today: date | None) -> list[Fault]:
    return [f for f in side.faults if not waiver_for(f, waivers, side.target.sku, today)]


def is_spoilt(benchmark: str, faults: Sequence[Fault]) -> bool:
    return any(fault.benchmark and is_below(benchmark, fault.benchmark) for fault in faults)


def without(side: Measurement, faults: Sequence[Fault]) -> Measurement:
    """Returns the side without these faults, and without the results of their benchmarks."""
    return replace(
        side,
        results=tuple(r for r in side.results if not is_spoilt(r.benchmark.name, faults)),
        faults=tuple(fault for fault in side.faults if not is_among(fault, faults)),
    )


def settle_known_faults(
    pair: Pair, waivers: Sequence[Waiver], today: date | None
) -> tuple[Pair, list[Finding]]:
    """Returns the pair without the baseline's acknowledged faults, and what became of each."""
    baseline, candidate, sku = pair.baseline, pair.candidate, pair.target.sku
    if not baseline or not candidate:
        return pair, []
    # `accept` took a waiver for each fault that a stored baseline or its kept driver has.
    was_accepted = isinstance(baseline, Baseline) or bool(baseline.stack and baseline.stack.kept)
    known = [
        fault
        for fault in filter(is_waivable, baseline.faults)
        if was_accepted or waiver_for(fault, waivers, sku, today)
    ]
    if not known:
        return pair, []
    theirs = [fault for fault in candidate.faults if is_spoilt(fault.benchmark or "", known)]
    findings = [_finding(fault, known, waiver_for(fault, waivers, sku, today)) for fault in theirs]
    mended = [
        f"{fault.benchmark} ({fault.code})"
        for fault in known
        if not candidate.failed_as_a_whole
        and not is_spoilt(str(fault.benchmark), theirs)
        and any(is_spoilt(result.benchmark.name, [fault]) for result in candidate.results)
    ]
    if mended:
        message = f"the candidate mends the baseline's fault in {some(mended)}"
        findings.append(Finding(Code.FAULT_MENDED, message))
    if isinstance(baseline, Measurement):
        baseline = without(baseline, known)
    pair = replace(pair, baseline=baseline, candidate=without(candidate, [*known, *theirs]))
    return pair, [replace(finding, **vars(pair.target)) for finding in findings]


def _finding(fault: Fault, known: Sequence[Fault], waiver: Waiver | None) -> Finding:
    """Returns what a candidate's fault comes to, in a benchmark that the baseline fails too."""
    said, name = f"{fault.benchmark}: {fault.message}", fault.benchmark
    if not is_among(fault, known):
        is_blamed = not fault.code.has(Trait.UNSOUND | Trait.NEVER_BLAMED)
        outcome = Outcome.REGRESSION if is_blamed else Outcome.BROKEN
        said += "; the baseline has another fault there"
    elif waiver:
        said += f"; the baseline has that too, waived until {waiver.expires}: {waiver.reason}"
        return Finding(Code.WAIVED, said, benchmark=name)
    else:
        outcome, said = Outcome.BROKEN, f"{said}; the baseline has that too, and no waiver holds"
    return Finding(fault.code, said, outcome, benchmark=name, log=fault.log)
