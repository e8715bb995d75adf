"""Suites in which the true change is zero, recorded or simulated, and faults to plant in them.

A suite is a list of (baseline, candidate) series, one pair a benchmark.
"""

from dataclasses import replace

import numpy as np

from perfgate import load
from perfgate.gate.compare import compare_results
from perfgate.model.benchmark import Benchmark
from perfgate.model.run import Measurement, Result, Run, Series

BLOCKS, CALLS = 6, 17


def recordings(folder):
    """Each NAME-a.csv.xz with its NAME-b.csv.xz, and the same with the sides swapped."""
    for first in sorted(folder.glob("*-a.csv*")):
        sides = [
            {r.benchmark.name: r.series["latency"] for r in load(path).measurements[0].results}
            for path in (first, first.with_name(first.name.replace("-a.csv", "-b.csv")))
        ]
        yield [(sides[0][name], sides[1][name]) for name in sides[0]]
        yield [(sides[1][name], sides[0][name]) for name in sides[0]]


def stretch(series, start, rounds):
    first = series.rounds[0] + start
    return series.keep((series.rounds >= first) & (series.rounds < first + rounds))


def windows(folder, rounds, step):
    for suite in recordings(folder):
        for start in range(0, len(suite[0][0].round_starts) - rounds + 1, step):
            yield [tuple(stretch(side, start, rounds) for side in pair) for pair in suite]


def _flips(random, shape, switch):
    """On or off, in stretches of time."""
    return np.cumsum(random.random(np.prod(shape)) < switch).reshape(shape) % 2


def simulated(noise, random, benchmarks=11, rounds=30):
    """Every process has its own offset, and every call its own jitter and rare spikes."""
    suite = []
    for _ in range(benchmarks):
        turns = (rounds, BLOCKS, 2)  # in time order
        machine = np.zeros(turns)
        process = 0.015 * random.standard_t(4, (rounds, 1, 2))
        spikes = np.full(turns, 0.003)
        if noise == "drift":
            machine = np.cumsum(random.normal(0, 0.015, np.prod(turns))).reshape(turns)
        elif noise == "bimodal":
            machine = np.log(2.2) * _flips(random, turns, 0.03)
            process += np.log(1.3) * (random.random((rounds, 1, 2)) < 0.15)
        elif noise == "busy neighbour":
            busy = _flips(random, turns, 0.02)
            machine = busy * random.exponential(0.15, turns)
            spikes += 0.03 * busy
        # Chance decides which side has the first turn of each block.
        order = random.permuted(np.broadcast_to([0, 1], turns), axis=2)
        machine, spikes = (np.take_along_axis(part, order, 2) for part in (machine, spikes))
        calls = (*turns, CALLS)
        logs = (machine + process)[..., None] + random.normal(0, 0.04, calls)
        logs += (random.random(calls) < spikes[..., None]) * random.uniform(0.3, 1.3, calls)
        suite.append(tuple(as_series(1e-4 * np.exp(logs[:, :, side])) for side in (0, 1)))
    return suite


def as_series(times):
    """From an array of rounds by blocks by calls."""
    rounds, blocks = np.indices(times.shape[:2])
    return Series(
        rounds.ravel(), blocks.ravel(), np.full(rounds.size, times.shape[2]), times.ravel()
    )


def planted(suite, factors):
    """Each benchmark is judged by itself, so planting in all is planting in one, many times."""
    return [
        (before, Series(after.rounds, after.blocks, after.counts, after.values * factors(after)))
        for before, after in suite
    ]


def slower(change):
    return lambda series: 1 + change


def stalls(random, share, factor, one_round_in=1):
    def factors(series):
        hit = np.repeat(series.rounds, series.counts) % one_round_in == 0
        return np.where(hit & (random.random(len(hit)) < share), factor, 1)

    return factors


def as_run(side):
    results = tuple(
        Result(Benchmark(f"b{n}"), {"latency": series}) for n, series in enumerate(side)
    )
    return Run((Measurement(results=results),))


def verdict_of(suite, sequential=False):
    """As `compare --paired` judges it, or as a gate would that looks on the way."""
    before, after = (as_run(side) for side in zip(*suite, strict=True))
    if sequential:
        before, after = replace(before, duel="study"), replace(after, duel="study")
    return compare_results([before], after, paired=True).verdict
