"""The canary's decisions on simulated fleets of real GPUs, and its speed on a large one.

    uv run python benchmarks/fleet.py [--data sgemm-longhorn-agg.csv.xz] [--rollouts 200] [PART ...]

The data are the per-GPU SGEMM runs of github.com/hal-uw/blox-pal (MIT). Each simulated GPU is one
of those, and each of its runs is one that it really had. The controller is the real one.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import table

sys.path.insert(0, str(Path(__file__).parent.parent))
from perfgate.canary.before_after import judge_fleet
from perfgate.canary.report import FleetReport, render_fleet_json
from perfgate.canary.verdict import FleetVerdict
from perfgate.judge.error_rates import Split
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.report.next_steps import Invocation
from perfgate.store.results import encode_run
from tests.support import runs
from tests.support.fleet import Node, World, cards

SKUS, NODES, DEVICES = "abcde", 40, 4
# The harm to SKU a's first benchmark, the fleet's drift, and the share of nodes that go bad.
CASES = {
    "harmless": (1, 0, 0),
    "harmless; 10% drift, 2% of nodes go bad": (1, 0.1, 0.02),
    "10% slower on one SKU; drift and bad nodes": (1.1, 0.1, 0.02),
    "25% slower on one SKU": (1.25, 0, 0),
    "25% slower on one SKU; drift and bad nodes": (1.25, 0.1, 0.02),
}


def rollout(gpus, case, seed):
    (harm, drift, bad), random = case, np.random.default_rng(seed)
    nodes = {
        f"{sku}{number}": Node(
            sku,
            [gpus[index] for index in random.integers(len(gpus), size=DEVICES)],
            harm=harm if sku == "a" else 1,
            goes_bad=random.uniform(1.1, 1.5) if random.random() < bad else 1,
        )
        for sku in SKUS
        for number in range(NODES)
    }
    world = World(nodes, seed, drift=drift)
    first, *others = (sku.decision for sku in world.roll_out().skus)
    touched = sum(node.startswith("a") for node in world.called("apply"))
    return (
        first == "go",
        first == "stop",
        first == "stop" and touched <= 2,
        np.mean([decision == "go" for decision in others]),
        "stop" in others,
        {first, *others} == {"go"},
    )


def decisions(args):
    frame = pd.read_csv(args.data)
    gpus = [own.to_numpy() / 1e3 for _, own in frame.groupby("uuid")["perf"] if len(own) >= 5]
    rows = []
    with ProcessPoolExecutor() as pool:
        for name, case in CASES.items():
            results = pool.map(partial(rollout, gpus, case), range(args.rollouts), chunksize=10)
            rows.append([name, *(f"{share:.1%}" for share in np.mean(list(results), axis=0))])
    header = ["the new stack is", "that SKU: GO", "STOP", "STOP within two nodes"]
    table([*header, "other SKUs: GO", "any STOP", "all five GO"], rows)


def speed(args):
    rows = []
    for size in (250, 1000):
        random = np.random.default_rng(0)
        nodes = {f"n{n}": Node("a", cards(random, 8)) for n in range(size)}
        world, sides = World(nodes, benchmarks=40), []
        for stack in ("old", "new"):
            for node in nodes.values():
                node.stack = stack
            sides.append({n: tuple(world.reading(n, d, 1, 1, 1) for d in range(8)) for n in nodes})
        start = time.perf_counter()
        sku = judge_fleet("a", list(nodes), *sides, (), Policy(), Split(), 0.1, None)
        verdict = FleetVerdict((sku,), 0.01, 0.05)
        page = FleetReport(verdict, Invocation()).render_html()
        render_fleet_json(verdict)
        assert sku.decision == "go"
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        took = f"{time.perf_counter() - start:.1f} s"
        rows.append(
            [size, "levels in memory", took, f"{memory:.2f} GiB", f"{len(page) / 1e6:.1f} MB"]
        )
    table(["nodes of 8 devices and 40 metrics", "from", "time", "memory", "page"], rows)


def write_fleet(folder):
    """Run files of 1,000 nodes. A device has 20 benchmarks, each of 5 rounds of 20 samples."""
    for seed, side in enumerate(("before", "after")):
        (folder / side).mkdir()
        results = [
            runs.result(f"b{n}", runs.times(20 * seed + n, 5, 1, 20).round(9)) for n in range(20)
        ]
        loaded = runs.fingerprint(digest=side)
        devices = (
            runs.measurement(
                *results, target=Target("a", "n", f"gpu{d}"), stack=side, loaded=loaded
            )
            for d in range(8)
        )
        content = encode_run(runs.run(*devices), Path("run.json"))
        for number in range(1000):
            (folder / side / f"n{number}.json").write_bytes(content)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["decisions", "speed"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rollouts", type=int, default=200)
    args = parser.parse_args()
    for part in (decisions, speed):
        if part.__name__ in args.parts and (args.data or part is not decisions):
            part(args)


if __name__ == "__main__":
    main()
