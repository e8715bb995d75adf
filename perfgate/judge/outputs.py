"""Compares the few values of each kernel's output that runs and stored baselines keep."""

from collections.abc import Iterator

import numpy as np

from perfgate.model.baseline import Baseline
from perfgate.model.closeness import mismatch
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pairing import Reference
from perfgate.model.profile import Setup
from perfgate.model.run import Measurement, Result
from perfgate.scrubber.digests import same


def _earlier(baseline: Reference, name: str) -> tuple[Setup | None, str | None]:
    """Returns the benchmark's setup under the baseline, and the arguments that it had then."""
    if isinstance(baseline, Baseline):
        summary = baseline.benchmarks.get(name)
        if summary and summary.profile:
            return summary.profile.setup, summary.identity.get("args")
        return None, None
    results = (r for r in baseline.results if r.benchmark.name == name)
    return next(((r.setup, r.benchmark.identity.get("args")) for r in results), (None, None))


def _needs_baseline(result: Result) -> bool:
    own = result.benchmark.own
    return bool(result.setup and own and own.is_checked and not own.function)


def sampled_outputs(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    failed = {fault.benchmark for fault in candidate.faults}
    for result in filter(_needs_baseline, candidate.results):
        name, args = result.benchmark.name, result.benchmark.params.get("args", ())
        our_args = result.benchmark.identity.get("args")
        before, their_args = _earlier(baseline, name)
        if name in failed or not result.setup or not any("count" in arg for arg in args):
            continue
        if not before or not before.outputs or not same(their_args, our_args):
            why = "the baseline has no repeatable outputs for these arguments"
            message = f"the output of {name} is not checked: {why}"
            yield Finding(Code.OUTPUT_UNCHECKED, message, benchmark=name)
            continue
        ours = {output.argument: output.values for output in result.setup.outputs}
        for output in before.outputs:
            problem: str | None = "it differs from launch to launch"
            if len(values := ours.get(output.argument, ())) == len(output.values):
                actual, expected = (np.array(v, np.float64) for v in (values, output.values))
                problem = mismatch(actual, expected, output.rtol, output.atol)
            if problem:
                said = f"{name}: argument {output.argument} is not as under the baseline: {problem}"
                yield Finding(Code.WRONG_RESULT, said, Outcome.REGRESSION, benchmark=name)
                break
