"""How often `history` takes noise for a change, and how often it finds a step in a throughput.

uv run python benchmarks/history_rates.py
"""

import sys
from pathlib import Path

import numpy as np
from common import table

sys.path.insert(0, str(Path(__file__).parent.parent))
from perfgate.history.changes import Leads, fit_changes
from perfgate.judge.error_rates import lead_alpha, trend_alpha
from tests.history.test_changes import MEDIAN, THROUGHPUT

SMALLEST, FALSE_ALARM, TRIALS, LENGTHS = 0.024, 0.01, 2000, (6, 8, 12, 50, 200)
NOISES = {
    "normal": lambda random, runs: random.normal(0, 0.05, runs),
    "heavy tails (t, 3 degrees)": lambda random, runs: 0.04 * random.standard_t(3, runs),
    "twice as slow in one run of seven": lambda random, runs: (
        random.normal(0, 0.02, runs) + 0.7 * (random.random(runs) < 1 / 7)
    ),
}


def false_alarms(noise: str, runs: int) -> str:
    random, alpha = np.random.default_rng(runs), trend_alpha(FALSE_ALARM, 1, runs)
    fits = (fit_changes(NOISES[noise](random, runs), SMALLEST, alpha) for _ in range(TRIALS))
    return f"{sum(bool(fit.steps or fit.slope) for fit in fits) / TRIALS:.1%}"


def fourfold() -> list[list[str]]:
    """Plants the step in real runs, shuffled, as if they were among 14 metrics."""
    random, alpha, found = np.random.default_rng(0), trend_alpha(FALSE_ALARM, 14, 12), np.zeros(3)
    for _ in range(TRIALS):
        order, step = random.permutation(12), np.log(np.repeat([1, 4], 6))
        median = fit_changes(np.log(MEDIAN[order]) + step, SMALLEST, alpha)
        costs = step - np.log(THROUGHPUT[order])
        led = Leads(median.steps, lead_alpha(FALSE_ALARM))
        fits = median, *(fit_changes(costs, SMALLEST, alpha, leads=one) for one in (None, led))
        found += [bool(fit.steps) for fit in fits]
    names = "the median", "the throughput by itself", "the throughput, led by the median"
    return [[name, f"{count / TRIALS:.0%}"] for name, count in zip(names, found, strict=True)]


if __name__ == "__main__":
    rows = [[noise, *(false_alarms(noise, runs) for runs in LENGTHS)] for noise in NOISES]
    table(["false alarms, of 1% allowed", *(f"{runs} runs" for runs in LENGTHS)], rows)
    table(["a fourfold step is found in", "share of histories"], fourfold())
