"""How much longer a gate takes in an image than outside it. The target is at most 1.25 times.

    uv run python benchmarks/images.py [small] [command] [default] [--turns 3]

The image is a folder with this Python and the same PoCL, and conda-forge's Apptainer runs it.
Only medians are gated, and so loosely that each gate ends at its first look, after seven rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import COMMAND, STACKS, table

from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.progress import Progress

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support.images import AS_USER, make_image

CASES = {
    "small": ["-k", "launch.empty", "-k", "kernel.fma"],
    "command": ["-k", "sum"],
    "default": ["-k", "!sum"],
}
SUM = "{python} -c 'import numpy; numpy.ones(10**8).sum()'"
MATRIX = {
    "version": 1,
    "stacks": {"outside": {"conda": STACKS["pocl"].conda}, "inside": {"image": "./image"}},
    "skus": {"cpu": {"device": {"type": "cpu"}}},
    "benchmarks": {"sum": {"command": SUM}},
    "policy": {"tolerance": "900%", "benchmarks": {"*": {"metrics": ["median"]}}},
}


def timed_gate(folder, stack, flags):
    """Returns the seconds, CPU seconds and most rounds of a gate of this stack against itself."""
    argv = [*AS_USER, COMMAND, "gate", "--json", "--baseline", stack, "--candidate", stack, *flags]
    start, used = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - used
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    return seconds, cpu, max(metric["rounds"] for metric in json.loads(done.stdout)["metrics"])


def compared(folder, case, turns):
    gates = {"outside": [], "inside": []}
    for turn in range(turns):
        for stack in sorted(gates, reverse=turn % 2 == 0):
            gates[stack].append(timed_gate(folder, stack, CASES[case]))
    outside, inside = (np.median(gates[stack], axis=0) for stack in gates)
    rounds = " and ".join(str(sorted({n for *_, n in gates[stack]})) for stack in gates)
    ratios = [f"{ratio:.2f}" for ratio in (inside / outside)[:2]]
    return (
        case,
        rounds,
        *(f"{gate[0]:.1f} s ({gate[1]:.1f} s)" for gate in (outside, inside)),
        *ratios,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    with (
        cache.use(Stack("apptainer", conda=("apptainer",)), Progress()) as apptainer,
        cache.use(STACKS["pocl"], Progress()) as pocl,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ["PATH"] = f"{apptainer.prefix}/bin:{os.defpath}"
        make_image(Path(folder, "image"), pocl.prefix)
        Path(folder, "matrix.yaml").write_text(json.dumps(MATRIX))
        first, *_ = timed_gate(folder, "inside", CASES["small"])
        print(f"The first small gate, which also hashes the image, took {first:.1f} s.\n")
        rows = [compared(folder, case, args.turns) for case in args.cases]
    table(["gate", "rounds", "outside (CPU)", "in the image (CPU)", "ratio", "of CPU time"], rows)


if __name__ == "__main__":
    main()
