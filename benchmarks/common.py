"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from pathlib import Path

from perfgate.model.plan import Stack

STACKS = {
    "intel": Stack("intel", pip=("intel-opencl-rt==2026.2.1",)),
    "pocl": Stack("pocl", conda=("pocl-cpu=7.1",)),
}
COMMAND = Path(sys.executable).with_name("perfgate")


def perfgate(folder, *args, command=COMMAND):
    """The command's output, and the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run([command, *args], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout, time.perf_counter() - start


def gate(folder, baseline, candidate, *args):
    sides = ["--baseline", baseline, "--candidate", candidate]
    output, seconds = perfgate(folder, "gate", *sides, "--json", *args)
    return json.loads(output), seconds


def table(header, rows):
    """Prints Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
