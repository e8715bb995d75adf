"""Runs init, doctor, baseline accept and gate on whole stand-in nodes, and times 8 GPUs against 1.

python benchmarks/gpu_nodes.py answers [NODE ...] [-k GLOB]
python benchmarks/gpu_nodes.py ratio [-k GLOB] [--start-up]
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import perfgate

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.conftest import Project
from tests.support import nodes
from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, NEO_UNNAMED, R550, R580, Node

WHOLE_ROUNDS = 3  # No benchmark is decided within these.
PASSES_AT_ONCE = {"tolerance": "300%", "p99_tolerance": "10000%", "budget": "1h"}
SMALLER = {"RESERVED": 2**21}
SLOWER = {"FAULT_KERNEL": "matmul", "SLOWDOWN": 100}
MIG = {"NAME": "NVIDIA H100 80GB HBM3 MIG 3g.40gb"}
# Each has its hardware, its driver before and after, the fault to plant, and its settings.
NODES = {
    "h100": (H100, R550, R580, SLOWER, {}),
    "container": (H100, R550, R580, SLOWER, {"container": True}),
    "exclusive": (H100, R550, R580, SLOWER, {"EXCLUSIVE": 1}),
    "mig": (H100, R580.having(**MIG), R580.having(**MIG, PATCH=1), SLOWER, {"MIG": 2}),
    "no-persistence": (H100, R550, R580, SLOWER, nodes.NO_PERSISTENCE),
    "two-of-eight": (H100, R550, R580, SLOWER, {"held": [2, 3]}),
    "mi300x": (MI300X, nodes.ROCM_6, nodes.ROCM_7, SLOWER, {}),
    "b70": (B70, NEO_UNNAMED, NEO_NAMED, {"MIRROR": 1}, {}),
}


def on_node(folder, hardware, driver, **settings):
    (folder / "project").mkdir(parents=True)
    project = Project(folder / "project")
    project.node = Node(folder / "node", hardware, driver, CAPACITY=2**28, **settings)
    project.env["XDG_DATA_HOME"] = str(folder / "data")
    return project


def timed(project, *args):
    start = time.monotonic()
    done = project(*args)
    return done, time.monotonic() - start


def answers(name, folder, only, start_up, runs):
    hardware, before, after, fault, settings = NODES[name]
    project = on_node(folder, hardware, before, **start_up | settings)

    def step(what, wanted, *args):
        done, seconds = timed(project, *args)
        is_right = done.code == wanted
        print(
            f"{name}: {what}: exit {done.code}, {'right' if is_right else 'WRONG'}, {seconds:.0f} s"
        )
        print("" if is_right else done.out[-3000:] + done.err[-1000:], end="", flush=True)

    step("init", 0, "init")
    step("doctor", 0, "doctor")
    step("baseline accept", 0, "baseline", "accept", "--runs", runs, *only)
    project.node.set(**SMALLER)
    project.node.install(after)
    step("clean upgrade", 0, "gate", *only)
    project.node.install(after.having(**fault))
    step("planted fault", 1, "gate", *only)


def round_seconds(path):
    """The time from each round's first timed block to its last, which leaves start-up out."""
    card = perfgate.load(path).measurements[0]
    starts, ends = defaultdict(list), defaultdict(list)
    for result in card.results:
        start, duration = result.telemetry["start"], result.telemetry["duration"]
        for number, began, took in zip(start.rounds, start.values, duration.values, strict=True):
            starts[number].append(began)
            ends[number].append(began + took)
    return [max(ends[number]) - min(starts[number]) for number in sorted(starts)]


def ratio(folder, only, start_up):
    """The same duel of a driver with itself, on one card and on eight."""
    rounds, gates = {}, {}
    for cards in (1, 8):
        project = on_node(folder / str(cards), MI300X, nodes.ROCM_6, cards=cards, **start_up)
        project("init")
        project("run", "--budget", "0.01s", "-o", "warm.json", *only)  # It compiles the kernels.
        matrix = project.folder / "matrix.yaml"
        text = matrix.read_text().partition("policy:")[0]
        matrix.write_text(f"{text}policy: {json.dumps(PASSES_AT_ONCE)}")
        done, gates[cards] = timed(project, "gate", "--baseline", "installed", *only)
        assert done.code in (0, 3), done.out + done.err
        spans = round_seconds(project.folder / "reports/latest/candidate.json.gz")
        rounds[cards] = statistics.median(spans[:WHOLE_ROUNDS])
        print(
            f"{cards} GPUs: exit {done.code}, {len(spans)} rounds of {rounds[cards]:.2f} s, "
            f"{gates[cards]:.0f} s in all"
        )
    print(f"start-up aside {rounds[8] / rounds[1]:.2f}, whole gate {gates[8] / gates[1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("answers", "ratio"))
    parser.add_argument("nodes", nargs="*", default=list(NODES))
    parser.add_argument("-k", action="append", default=[])
    parser.add_argument("--runs", default=5, help="of the baseline")
    parser.add_argument("--start-up", action="store_true", help="drivers start as published")
    args = parser.parse_args()
    only = [word for glob in args.k for word in ("-k", glob)]
    start_up = nodes.PUBLISHED_START if args.start_up else {}
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "ratio":
            ratio(Path(folder), only, start_up)
        for name in args.nodes if args.what == "answers" else ():
            answers(name, Path(folder, name), only, start_up, args.runs)


if __name__ == "__main__":
    main()
