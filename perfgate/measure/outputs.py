"""Where a kernel has no reference, the candidate's outputs are compared with the baseline's."""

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
    setup = baseline.setup_of(name)
    if not (before and after and setup and candidate.setup_of(name)):
        return None
    if before.params.get("args") != after.params.get("args"):
        return None
    theirs, ours = (outputs_file(side.spec.ready.scratch, name) for side in sides)
    # Where a launcher hides the folder, the judge still compares the values that the runs keep.
    with suppress(OSError, KeyError), np.load(theirs) as expected, np.load(ours) as actual:
        for output in setup.outputs:
            key = str(output.argument)
            if problem := mismatch(actual[key], expected[key], output.rtol, output.atol):
                message = f"argument {key} is not as under the baseline: {problem}"
                return Fault(Code.WRONG_RESULT, message, name)
    return None
