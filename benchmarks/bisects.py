"""How often a bisect is right, with its real search and judge over recorded or simulated noise."""

import argparse
import math
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import table
from suites import as_run, planted, recordings, simulated, slower, stretch

sys.path.insert(0, str(Path(__file__).parent.parent))
from perfgate.bisect.bisection import BisectOutcome, Mark
from perfgate.gate.compare import compare_results
from perfgate.gate.gate import GateResult
from perfgate.model.errors import StackError
from perfgate.model.policy import Policy
from tests.support.bisects import search

RELEASES, UNLOADABLE = 40, 0.1
ROUNDS = 60  # The default budget holds at least so many of one benchmark.
RECORDED_ROUNDS = 150


def bisect(noise, levels, loads, random):
    """`noise` gives so many rounds of one benchmark against itself."""

    def measure(order):
        base, stack, policy = int(order.base), int(order.stack), order.selection.plan.policy
        if not loads[stack]:
            raise StackError("it does not load", "")
        budgets = policy.of("cpu").budget / Policy().default.budget
        pair = noise(min(round(ROUNDS * budgets), RECORDED_ROUNDS), random)
        ((before, after),) = planted([pair], slower(levels[stack] / levels[base] - 1))
        runs = [replace(as_run([side]), duel="bisect") for side in (before, after)]
        own = replace(policy, default=policy.of("cpu"))  # These runs name no SKU.
        return GateResult(compare_results(runs[:1], runs[1], True, own), *runs)

    found = search(RELEASES, measure)
    tried = {int(name) for trial in found.trials for name in (trial.base, trial.stack)}
    measured = sum(loads[index] for index in tried)
    return found, measured, all(trial.mark is not Mark.UNSURE for trial in found.trials)


def holds(answer, culprit):
    """Whether the answer's release or range has the culprit."""
    return bool(answer.first_bad) and int(answer.last_good) < culprit <= int(answer.first_bad)


def study(noises, step, cases, random):
    counts, most = Counter(), 0
    for case in range(cases):
        culprit, loads = random.integers(1, RELEASES), random.random(RELEASES) >= UNLOADABLE
        loads[[0, -1]] = True
        levels = np.where(np.arange(RELEASES) >= culprit, 1 + step, 1)
        answer, measured, clear = bisect(noises[case % len(noises)], levels, loads, random)
        is_found = answer.outcome is BisectOutcome.FOUND
        is_right = step > 0 and holds(answer, culprit)
        if loads[culprit] and loads[culprit - 1]:
            counts["can be found"] += 1
            counts["found"] += is_found and is_right
        if answer.first_bad and not is_right:
            counts["wrong culprit or range"] += 1
            counts["wrong culprit"] += is_found
        if clear:
            most = max(most, measured)
    return [
        f"{counts['found'] / counts['can be found']:.1%}" if step else "",
        f"{counts['wrong culprit'] / cases:.1%}",
        f"{counts['wrong culprit or range'] / cases:.1%}",
        most,
    ]


def recorded(pair):
    def noise(rounds, random):
        start = random.integers(len(pair[0].round_starts) - rounds + 1)
        return tuple(stretch(side, start, rounds) for side in pair)

    return noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--cases", type=int, default=1000)
    options = parser.parse_args()
    noises = [
        lambda rounds, random, kind=kind: simulated(kind, random, 1, rounds)[0]
        for kind in ("drift", "bimodal", "busy neighbour")
    ]
    if options.traces:
        noises = [recorded(pair) for suite in recordings(options.traces) for pair in suite]
    random = np.random.default_rng(6)
    bound = f"most stacks measured, of {math.log2(RELEASES) + 4:.1f} allowed"
    table(
        ("step", "found, where it can be", "a wrong culprit", "a wrong culprit or range", bound),
        [(f"{step:.0%}", *study(noises, step, options.cases, random)) for step in (0.15, 0)],
    )


if __name__ == "__main__":
    main()
