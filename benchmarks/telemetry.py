"""Whether reading the sensors moves the timings: rounds with and without take turns.

uv run python benchmarks/telemetry.py [--rounds 200]
"""

import argparse
import random
import time
from contextlib import closing

import numpy as np
from common import STACKS, table

from perfgate.measure.benchmarks import select
from perfgate.measure.session import Session
from perfgate.measure.side import Side
from perfgate.measure.survey import ready_stacks, running
from perfgate.measure.telemetry import Cards, sensors_of
from perfgate.model.plan import DeviceSelector, Plan, Sku
from perfgate.model.run import Target
from perfgate.node.benchmarks.catalog import ANY_DEVICE
from perfgate.progress import Progress
from perfgate.stats.levels import round_values
from perfgate.stats.ranks import rank_interval

BENCHMARKS = ("launch.empty", "kernel.stream-size-local", "transfer.to-device")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    benchmarks = select(Plan(None, {}, {}), Sku("cpu", DeviceSelector("cpu")), BENCHMARKS)
    with (
        closing(Cards()) as cards,
        ready_stacks([STACKS["intel"]] * 2, Progress()) as ready,
        running([Side(stack, 60) for stack in ready], Progress()) as sides,
    ):
        of_host, costs, sensed = sensors_of(ANY_DEVICE, cards), [], []

        def sense():
            """With the trip to the process that reads a card, though there is none."""
            if not sensed[-1]:
                return {}
            start = time.perf_counter()
            readings = of_host()
            cards.read("0000:00:00.0", whole=False)
            costs.append(time.perf_counter() - start)
            return readings

        for side in sides:
            side.index = 0
        # One session, since two would each find a pace of their own.
        session = Session(sides, benchmarks, False, sense=sense)
        session.trial(lambda name: None)
        for _ in range(rounds):
            for reads in random.sample([True, False], 2):
                sensed.append(reads)
                session.round(dict.fromkeys(BENCHMARKS, ("latency",)))
    results = [side.measurement(Target(), benchmarks).results for side in sides]
    rows = []
    for number, benchmark in enumerate(benchmarks):
        logs = np.log([round_values(own[number].series["latency"], "median") for own in results])
        both, read = logs.mean(0), np.array(sensed)
        change, low, high = np.expm1(rank_interval(both[read] - both[~read], 0.025))
        rows.append((f"`{benchmark.name}`", f"{change:+.1%}", f"{low:+.1%} to {high:+.1%}"))
    table(("median of", "with telemetry", "95% interval"), rows)
    print(f"A reading takes {np.median(costs) * 1e3:.2f} ms.")


if __name__ == "__main__":
    main()
