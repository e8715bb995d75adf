"""What each choice of the runner does to the noise of a stack against itself.

    uv run python benchmarks/noise.py [--rounds 20] [--stack intel] [CHOICE ...]

The choices take turns round by round, so that all meet the same machine. For each it prints the
robust spread of one round's difference, and the seconds of measuring that the typical metric needs
to pass, which is what a choice should lower.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np
from common import STACKS, table
from scipy.stats import median_abs_deviation

from perfgate.measure.benchmarks import select
from perfgate.measure.pace import Tuning
from perfgate.measure.session import Session
from perfgate.measure.side import Side
from perfgate.measure.survey import ready_stacks, running
from perfgate.model.plan import DeviceSelector, Plan, Sku
from perfgate.model.run import Target
from perfgate.model.scale import LOG
from perfgate.progress import Progress
from perfgate.stats import contrasts
from perfgate.stats.groups import group_medians

CHOICES = {
    "as shipped": ({}, {}),
    "threads not pinned": ({"pin": False}, {}),
    "fresh buffers each block": ({"fresh_buffers": True}, {}),
    "no warm-up": ({"warm_up_seconds": 0}, {}),
    "warm-up of 3 ms": ({"warm_up_seconds": 0.003}, {}),
    "3 blocks of 4 ms": ({"blocks": 3, "block_seconds": 0.004}, {}),
    "12 blocks of 1 ms": ({"blocks": 12, "block_seconds": 0.001}, {}),
    "6 blocks of 8 ms": ({"block_seconds": 0.008}, {}),
    "all on one core": ({}, {"launcher": ("taskset", "-c", "0")}),
    "no bytecode cache": (
        {},
        {"env": {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": "/nonexistent"}},
    ),
}


def spreads(before, after):
    """The standard deviation of a round's difference, by metric; robust where the rule is."""
    found = {}
    for ours, theirs in zip(before.results, after.results, strict=True):
        name = ours.benchmark.name
        for metric, series, contrast in (
            ("median", "latency", contrasts.median_contrast),
            ("p99", "latency", contrasts.tail_contrast),
            ("throughput", "throughput", partial(contrasts.mean_contrast, scale=LOG)),
        ):
            if metric in ours.benchmark.metrics:
                made = contrast(ours.series[series], theirs.series[series])
                counts = np.diff(made.round_starts, append=len(made.differences))
                rounds = group_medians(made.differences, counts)
                robust = median_abs_deviation(rounds, scale="normal")
                found[name, metric] = robust if made.robust else rounds.std(ddof=1)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choices", nargs="*", default=list(CHOICES))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--stack", choices=STACKS, default="intel")
    parser.add_argument("-k", action="append", default=[])
    parser.add_argument("--each", action="store_true", help="print every metric")
    args = parser.parse_args()
    benchmarks = select(Plan(None, {}, {}), Sku("cpu", DeviceSelector("cpu")), args.k)
    wanted = {benchmark.name: ("latency", "throughput") for benchmark in benchmarks}
    wanted |= {b.name: ("latency",) for b in benchmarks if "throughput" not in b.metrics}
    stacks = [replace(STACKS[args.stack], **CHOICES[c][1]) for c in args.choices for _ in "ab"]
    with (
        ready_stacks(stacks, Progress()) as ready,
        running([Side(stack, 60) for stack in ready], Progress()) as sides,
    ):
        for side in sides:
            side.index = 0
        sessions = {
            choice: Session(
                sides[2 * n : 2 * n + 2], benchmarks, False, Tuning(**CHOICES[choice][0])
            )
            for n, choice in enumerate(args.choices)
        }
        seconds = dict.fromkeys(sessions, 0.0)
        for session in sessions.values():
            session.trial(lambda name: None)
            assert not any(side.faults for side in session.sides), session.sides[0].faults
        for _ in range(args.rounds):
            for choice, session in sessions.items():
                start = time.monotonic()
                session.round(wanted)
                seconds[choice] += (time.monotonic() - start) / args.rounds
    found = {
        choice: spreads(*(side.measurement(Target(), benchmarks) for side in session.sides))
        for choice, session in sessions.items()
    }
    if args.each:
        keys = next(iter(found.values()))
        table(
            ["metric", *found],
            [[" ".join(k), *(f"{f[k]:.1%}" for f in found.values())] for k in keys],
        )
    rows = []
    for choice, spread in found.items():
        row = [choice, f"{seconds[choice]:.2f} s"]
        for metric in ("median", "throughput", "p99"):
            values = [value for (_, of), value in spread.items() if of == metric]
            row.append(f"{np.sqrt(np.mean(np.square(values))):.1%}")
        rows.append(row)
    table(["choice", "a round takes", "median", "throughput", "p99"], rows)


if __name__ == "__main__":
    main()
