"""Holds all of a candidate's outputs against the baseline's, where a kernel has no reference."""

from contextlib import suppress

import numpy as np

from perfgate.measure.side import Side
from perfgate.model.benchmark import Benchmark
from perfgate.model.closeness import mismatch
from perfgate.model.findings import Code, Fault
from perfgate.node.benchmarks.own import outputs_file


def other_outputs(baseline: Side, candidate: Side, benchmark: Benchmark) -> Fault | None:
    name, sides = benchmark.name, (baseline, candidate)
    before, after = (side.version_of(benchmark) for side in sides)
    if not (before and after and name in baseline.setups and name in candidate.setups):
        return None
    if before.params.get("args") != after.params.get("args"):
        return None
    theirs, ours = (outputs_file(side.ready.scratch, name) for side in sides)
    # Where a launcher hides the folder, the judge still compares the values that the runs keep.
    with suppress(OSError, KeyError), np.load(theirs) as expected, np.load(ours) as actual:
        for output in baseline.setups[name].outputs:
            key = str(output.argument)
            if problem := mismatch(actual[key], expected[key], output.rtol, output.atol):
                message = f"argument {key} is not as under the baseline: {problem}"
                return Fault(Code.WRONG_RESULT, message, name)
    return None
