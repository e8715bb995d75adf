"""The rule's error rates, on recordings and in seeded simulation.

uv run python benchmarks/error_rates.py [--traces DIR] [--suites 1000] [PART ...]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import suites
from common import table
from scipy.special import ndtr

from perfgate import compare
from perfgate.judge.checks import plan_checks
from perfgate.judge.methods.margins import Runs, margins, pool
from perfgate.model.benchmark import Benchmark
from perfgate.model.levels import Level
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.stats.contrasts import median_contrast

NOISES = ("quiet", "drift", "bimodal", "busy neighbour")
DRIFTS = {
    "each metric's own": 0.0,
    "shared by all": 1.0,
    "half shared": 0.5,
    "in uneven measure": None,
}
# These are each metric's part in the shared drift, and its own drift, in percent.
UNLIKE_DRIFTS = {
    "1% in each": (np.zeros(12), np.ones(12)),
    "from 0.4% to 2.5%": (np.zeros(12), np.geomspace(0.4, 2.5, 12)),
    "from none to twice a shared 1%": (np.linspace(0, 2, 12), np.full(12, 0.3)),
    "1% in all but one, which has 2%": (np.zeros(12), np.array([1] * 11 + [2])),
}


def share(verdict, metric, *outcomes):
    return np.mean([m.outcome in outcomes for m in verdict.metrics if m.metric == metric])


def on_recording(sequential, job):
    random, suite = np.random.default_rng(job[0]), job[1]
    first_five = [tuple(suites.stretch(side, 0, 5) for side in pair) for pair in suite]

    def judged(factors, pairs=suite):
        return suites.verdict_of(suites.planted(pairs, factors), sequential)

    clean, slow, passing = (
        judged(suites.slower(0)),
        judged(suites.slower(0.1)),
        ("pass", "improved"),
    )
    return {
        "clean suites that end in `regression`": clean.outcome == "regression",
        "clean medians that pass": share(clean, "median", *passing),
        "clean p99s that pass": share(clean, "p99", *passing),
        "10% slower: found": share(slow, "median", "regression"),
        "10% slower: passes": share(slow, "median", *passing),
        "right at the tolerance: passes": share(judged(suites.slower(0.05)), "median", *passing),
        "three times slower: found within 5 rounds": share(
            judged(suites.slower(2), first_five), "median", "regression"
        ),
        "clean rounds whose medians differ twofold": np.mean(
            [np.abs(median_contrast(*pair).by_round) > np.log(2) for pair in suite]
        ),
        "3% of calls five times slower: found": share(
            judged(suites.stalls(random, 0.03, 5)), "p99", "regression"
        ),
        "in one round of five, 10% of calls ten times slower: p99 passes": share(
            judged(suites.stalls(random, 0.1, 10, 5)), "p99", *passing
        ),
    }


def on_simulation(change, seed):
    random = np.random.default_rng(seed)
    suite = suites.simulated(NOISES[seed % len(NOISES)], random, benchmarks=50, rounds=60)
    verdict = suites.verdict_of(suites.planted(suite, suites.slower(change)), sequential=True)
    return verdict.outcome == "regression", share(verdict, "median", "pass", "improved")


def on_stored(shared, seed, benchmarks=12, drift=0.01):
    """Five runs of 20 rounds on a quiet device, and a sixth."""
    random = np.random.default_rng(seed)
    common, own = random.normal(0, drift, (6, 1)), random.normal(0, drift, (6, benchmarks))
    if shared is None:
        levels = common * random.uniform(0, 2, benchmarks) + 0.3 * own
    else:
        levels = np.sqrt(shared) * common + np.sqrt(1 - shared) * own
    shape = (6, benchmarks, 20, 1, 100)
    logs = levels[..., None, None, None] + random.normal(0, 0.005, (*shape[:-1], 1))
    times = 1e-4 * np.exp(logs + random.normal(0, 0.02, shape))
    *baseline, clean = (suites.as_run(map(suites.as_series, run)) for run in times)
    slow = compare(baseline, suites.as_run(map(suites.as_series, times[-1] * 1.15)))
    at_tolerance = compare(baseline, suites.as_run(map(suites.as_series, times[-1] * 1.05)))
    outcome = compare(baseline, clean).outcome
    return (
        outcome == "regression",
        outcome == "pass",
        share(slow, "median", "regression"),
        share(at_tolerance, "median", "pass"),
    )


def on_noisiest(drifts, seed):
    """The exact chance that the last metric passes at its tolerance, given five drawn runs."""
    random, (shared, own) = np.random.default_rng(seed), np.array(drifts) / 100
    table = np.outer(shared, random.normal(size=5)) + own[:, None] * random.normal(size=(12, 5))
    benchmarks = [Benchmark(f"b{number}", metrics=("median",)) for number in range(12)]
    checks = plan_checks(Target(), benchmarks, Policy())
    runs = [[Level(value, None, 1, 1) for value in row] for row in np.exp(table)]
    chances = []
    for repeats in (1, 5):
        entries = [Runs(c, row, row[0], repeats) for c, row in zip(checks, runs, strict=True)]
        spread = np.hypot(shared[-1], own[-1]) * np.sqrt(1 / repeats + 1 / 5)
        chances.append(ndtr(-margins(entries[-1], pool([entries])[0][-1]).if_uneven / spread))
    return chances


def on_few_runs(drift, seed):
    """Three runs of one number for each benchmark, and a fourth, which drift widely."""
    random, results = np.random.default_rng(seed), []
    for benchmarks in (1, 8):
        times = 1e-4 * np.exp(random.normal(0, drift, (4, benchmarks, 1, 1, 1)))
        *baseline, clean = (suites.as_run(map(suites.as_series, run)) for run in times)
        slow = compare(baseline, suites.as_run(map(suites.as_series, times[-1] * 9)))
        results += [
            compare(baseline, clean).outcome == "regression",
            share(slow, "median", "regression"),
        ]
    return results


def percents(results):
    return [f"{value:.1%}" for value in np.mean(list(results), axis=0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["recorded", "simulated", "stored", "few", "each"]
    )
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--suites", type=int, default=1000)
    args = parser.parse_args()
    with ProcessPoolExecutor() as workers:
        if "recorded" in args.parts and args.traces:
            columns = []
            for sequential, rounds in ((False, 30), (True, 30), (True, 90)):
                cases = enumerate(suites.windows(args.traces, rounds, 5))
                results = list(workers.map(partial(on_recording, sequential), cases))
                columns.append(percents(list(result.values()) for result in results))
            header = ["recordings", "`compare`, 30 rounds", "`gate`, up to 30", "`gate`, up to 90"]
            table(header, zip(results[0], *columns, strict=True))
        if "simulated" in args.parts:
            rows = [
                [
                    f"{change:.1%}",
                    count,
                    *percents(workers.map(partial(on_simulation, change), range(count))),
                ]
                for change, count in (
                    (0, args.suites),
                    (0.025, args.suites),
                    (0.05, args.suites // 20),
                )
            ]
            table(
                ["all 100 metrics slower by", "suites", "end in `regression`", "medians that pass"],
                rows,
            )
        if "stored" in args.parts:
            rows = [
                [
                    name,
                    *percents(
                        workers.map(partial(on_stored, shared), range(args.suites), chunksize=20)
                    ),
                ]
                for name, shared in DRIFTS.items()
            ]
            header = [
                "drift of 1% is",
                "false alarms",
                "clean suites pass",
                "15% found",
                "5% passes",
            ]
            table(header, rows)
        if "each" in args.parts:
            seeds = range(args.suites)
            rows = [
                [name, *percents(workers.map(partial(on_noisiest, drifts), seeds, chunksize=50))]
                for name, drifts in UNLIKE_DRIFTS.items()
            ]
            table(["the drift of 12 metrics", "one run of the candidate", "five runs"], rows)
        if "few" in args.parts:
            seeds = range(args.suites)
            rows = [
                [f"{drift:.0%}", *percents(workers.map(partial(on_few_runs, drift), seeds))]
                for drift in (0.1, 0.2, 0.3)
            ]
            header = ["one benchmark: false alarms", "ninefold found"]
            table(["drift", *header, "eight: false alarms", "ninefold found"], rows)


if __name__ == "__main__":
    main()
