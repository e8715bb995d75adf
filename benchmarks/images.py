"""How much longer a gate takes in an image than outside it. The target is at most 1.25 times.

    uv run python benchmarks/images.py [small] [command] [default] [--turns 3]

The image is a folder with this Python and the same PoCL, and conda-forge's Apptainer runs it.
The tolerances are so wide that each gate ends at its first look, after the same number of rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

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
TOLERANCES = ("tolerance", "throughput_tolerance", "p99_tolerance", "cpu_tolerance")
MATRIX = {
    "version": 1,
    "stacks": {"outside": {"conda": STACKS["pocl"].conda}, "inside": {"image": "./image"}},
    "skus": {"cpu": {"device": {"type": "cpu"}}},
    "benchmarks": {"sum": {"command": SUM}},
    "policy": dict.fromkeys(TOLERANCES, "900%"),
}


def timed_gate(folder, stack, flags):
    """Returns the seconds of a gate of this stack against itself, and its most rounds."""
    argv = [*AS_USER, COMMAND, "gate", "--json", "--baseline", stack, "--candidate", stack, *flags]
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    return seconds, max(metric["rounds"] for metric in json.loads(done.stdout)["metrics"])


def compared(folder, case, turns):
    gates = {"outside": [], "inside": []}
    for turn in range(turns):
        for stack in sorted(gates, reverse=turn % 2 == 0):
            gates[stack].append(timed_gate(folder, stack, CASES[case]))
    outside, inside = (median(seconds for seconds, _ in gates[stack]) for stack in gates)
    rounds = " and ".join(str(sorted({n for _, n in gates[stack]})) for stack in gates)
    return case, rounds, f"{outside:.1f} s", f"{inside:.1f} s", f"{inside / outside:.2f}"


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
        first, _ = timed_gate(folder, "inside", CASES["small"])
        print(f"The first small gate, which also hashes the image, took {first:.1f} s.\n")
        rows = [compared(folder, case, args.turns) for case in args.cases]
    table(["gate", "rounds", "outside", "in the image", "ratio"], rows)


if __name__ == "__main__":
    main()
