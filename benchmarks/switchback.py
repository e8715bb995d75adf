"""The switchback's error rates, and how many changes it takes, on simulated nodes of real GPUs.

    uv run python benchmarks/switchback.py --data sgemm-longhorn-agg.csv.xz [--trials N] [PART ...]

The data are the per-GPU SGEMM runs of github.com/hal-uw/blox-pal (MIT). Each simulated run of each
of 35 metrics is one that a GPU really had. The part `target` drives the real loop and its hooks.
The part `stress` gives the real judge each whole course, which is faster, and decides the same.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import table

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.switchback import (
    METRICS,
    driven,
    fast,
    in_first,
    jump,
    replayed,
    simulate,
    steady,
)


def one_gpu(random, gpus):
    return [gpus[random.integers(len(gpus))]] * METRICS


def many_gpus(random, gpus):
    return [gpus[index] for index in random.integers(len(gpus), size=METRICS)]


# Each node has the GPUs that lend its runs, its drift, and whether its noise comes by change.
NODES = {
    "drifts by 5% from start to end": (one_gpu, steady, False),
    "drifts by 5% every eight runs": (one_gpu, fast, False),
    "jumps by 5% at some moment": (one_gpu, jump, False),
    "drifts by 5%, and has all its noise from the changes": (one_gpu, steady, True),
    "drifts by 5%, and has another GPU's noise in each metric": (many_gpus, steady, False),
}
HARMS = {
    "clean": 1,
    "all 2.5% slower": 1.025,
    "one 5% slower": in_first(1.05),
    "one 10% slower": in_first(1.1),
}
COUNTED = [
    ("clean", "pass"),
    ("clean", "regression"),
    ("all 2.5% slower", "regression"),
    ("one 5% slower", "pass"),
    ("one 10% slower", "regression"),
]


def course(gpus, node, harm, seed):
    (lend, drift, by_change), random = node, np.random.default_rng(seed)
    return simulate(random, lend(random, gpus), harm, drift, by_change)


def drive(gpus, harm, seed):
    verdict, changes = driven(*course(gpus, (one_gpu, steady, False), harm, seed))
    return verdict.outcome, changes


def replay(gpus, node, harm, seed):
    return replayed(*course(gpus, node, harm, seed)).outcome


def target(pool, gpus, trials):
    rows, shown = [], ("pass", "regression", "inconclusive")
    for name in ("clean", "one 10% slower"):
        results = pool.map(partial(drive, gpus, HARMS[name]), range(trials), chunksize=20)
        outcomes, changes = zip(*results, strict=True)
        shares = [f"{outcomes.count(outcome) / trials:.1%}" for outcome in shown]
        rows.append([name, *shares, f"{np.mean(changes):.1f}", max(changes)])
    table(["the candidate is", *shown, "mean changes", "most"], rows)


def stress(pool, gpus, trials):
    rows = []
    for name, node in NODES.items():
        outcomes = {
            harm: list(pool.map(partial(replay, gpus, node, by), range(trials), chunksize=100))
            for harm, by in HARMS.items()
        }
        rows.append([name, *(f"{outcomes[harm].count(one) / trials:.1%}" for harm, one in COUNTED)])
    table(["the node", *(f"{harm}: {outcome}" for harm, outcome in COUNTED)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["target", "stress"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=400)
    args = parser.parse_args()
    frame = pd.read_csv(args.data)
    gpus = [own.to_numpy() / 1e3 for _, own in frame.groupby("uuid")["perf"] if len(own) >= 5]
    with ProcessPoolExecutor() as pool:
        for part in (target, stress):
            if part.__name__ in args.parts:
                part(pool, gpus, args.trials)


if __name__ == "__main__":
    main()
