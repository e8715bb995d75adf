"""How often a bisect is right, with its real search and judge over recorded or simulated noise."""

import argparse
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import table
from suites import as_run, planted, recordings, simulated, slower, stretch

from perfgate.bisect.bisection import Found, Mark
from perfgate.bisect.search import Move, next_move
from perfgate.bisect.symptoms import mark_of, narrowed, symptoms_of
from perfgate.gate.compare import compare_results
from perfgate.model.policy import Policy

RELEASES, UNLOADABLE = 40, 0.1
ROUNDS = 60  # that the default budget holds of one benchmark, at the least


def bisect(noise, levels, loads, random):
    """`noise` gives so many rounds of one benchmark against itself."""
    history, symptoms, policy = [], [], Policy()
    while isinstance(move := next_move(RELEASES, history), Move):
        mark = Mark.SKIPPED
        if loads[move.index]:
            unsure = sum(past == move and said is Mark.UNSURE for past, said in history)
            pair = noise(min(ROUNDS * 2**unsure, 150), random)
            ((before, after),) = planted([pair], slower(levels[move.index] / levels[move.base] - 1))
            runs = [replace(as_run([side]), duel="bisect") for side in (before, after)]
            own = narrowed(policy.default, symptoms[:1]) if symptoms else policy.default
            comparison = compare_results(runs[:1], runs[1], True, replace(policy, default=own))
            mark = mark_of(comparison, next(iter(symptoms), None))[0]
            symptoms = symptoms or symptoms_of(comparison.verdict)
        history.append((move, mark))
    measured = {index for one, mark in history for index in (one.base, one.index) if loads[index]}
    return move, len(measured), all(mark is not Mark.UNSURE for _, mark in history)


def study(noises, step, cases, random):
    counts, most = Counter(), 0
    for case in range(cases):
        culprit, loads = random.integers(1, RELEASES), random.random(RELEASES) >= UNLOADABLE
        loads[[0, -1]] = True
        levels = np.where(np.arange(RELEASES) >= culprit, 1 + step, 1)
        answer, measured, clear = bisect(noises[case % len(noises)], levels, loads, random)
        found, can = answer.outcome is Found.FOUND, loads[culprit] and loads[culprit - 1]
        right = step and answer.first_bad and answer.last_good < culprit <= answer.first_bad
        counts.update(can=int(can), found=int(found and can and bool(right)))
        counts.update(
            wrong=int(found and not right), missed=int(bool(answer.first_bad and not right))
        )
        most = max(most, measured) if clear else most
    return [
        f"{counts['found'] / counts['can']:.1%}" if step else "",
        *(f"{counts[key] / cases:.1%}" for key in ("wrong", "missed")),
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
