"""Gives each undecided metric of a duel as many blocks in a round as its noise calls for.

Noise within a process shrinks with more blocks, which are far cheaper than more processes. It shows
as the difference between the two halves of a round. That is as large whichever side is ahead, so
the choice cannot favour a verdict.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from perfgate.judge.checks import Check
from perfgate.judge.paired import contrast_of
from perfgate.measure.pace import Pace
from perfgate.model.run import Measurement, Series

AIMED_SPREAD = 0.8  # In tolerances. With it, a clean metric mostly passes within 14 rounds.
_AIM_UNTIL = 10  # A metric that is undecided after more rounds is hard, so its aim tightens.
MOST_BLOCKS = 96
_ROUNDS_IN_BUDGET = 150  # Added blocks must leave rounds for the noise between processes.
_MEAN_SIZE = 0.8  # This is the mean size of a normal error, in standard deviations.


class Timed(NamedTuple):
    """A series that is timed in blocks of its own: a benchmark's latency or its throughput."""

    benchmark: str
    series: str


def timed_for(check: Check) -> Timed:
    """The queue wait and the device time come with each latency."""
    return Timed(check.benchmark.name, "throughput" if check.series == "throughput" else "latency")


def blocks_for(
    checks: Sequence[Check], sides: Sequence[Measurement], paces: Mapping[str, Pace], budget: float
) -> dict[Timed, int]:
    """The blocks of the next rounds, for each series whose pace allows more than the usual."""
    series = [{result.benchmark.name: result.series for result in side.results} for side in sides]
    needed: dict[Timed, float] = {}
    for check in checks:
        timed = timed_for(check)
        pace = paces.get(timed.benchmark)
        before, after = (side.get(timed.benchmark, {}).get(timed.series) for side in series)
        if pace and pace.block_seconds and before and after and not check.limit:
            blocks = min(_blocks_needed(check, before, after), MOST_BLOCKS)
            needed[timed] = max(blocks, needed.get(timed, 0))

    def added_seconds(timed: Timed) -> float:
        return (needed[timed] - paces[timed.benchmark].blocks) * _seconds(paces, timed)

    # The cheapest go first, and what they leave of their even share goes to the others.
    spare, chosen = budget / _ROUNDS_IN_BUDGET / len(sides), dict[Timed, int]()
    for timed in sorted(needed, key=added_seconds):
        usual, seconds = paces[timed.benchmark].blocks, _seconds(paces, timed)
        affordable = usual + spare / (len(needed) - len(chosen)) / seconds
        pairs = round(min(needed[timed], affordable) / 2)  # A pair has both orders.
        chosen[timed] = max(2 * pairs, usual)
        spare -= (chosen[timed] - usual) * seconds
    return chosen


def _seconds(paces: Mapping[str, Pace], timed: Timed) -> float:
    return paces[timed.benchmark].block_seconds[timed.series]


def _blocks_needed(check: Check, baseline: Series, candidate: Series) -> float:
    """So many blocks would bring the spread within a round down to `AIMED_SPREAD`."""
    blocks = np.diff(baseline.round_starts, append=len(baseline.blocks))
    is_early = baseline.blocks < np.repeat(blocks, blocks) / 2
    early, late = (
        contrast_of(check, baseline.keep(half), candidate.keep(half)).by_round
        for half in (is_early, ~is_early)
    )
    if not len(early) == len(late) == len(blocks):
        return MOST_BLOCKS  # Its rounds have so few samples that they had to be joined.
    # The halves differ by twice the error of the whole, and that error falls as the root of blocks.
    of_one_block = np.mean(np.abs(early - late) / 2 * np.sqrt(blocks)) / _MEAN_SIZE
    aim = AIMED_SPREAD * min(_AIM_UNTIL / len(blocks), 1) * check.thresholds.pass_below
    return float(of_one_block / aim) ** 2
