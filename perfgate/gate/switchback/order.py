"""The order of a switchback's runs: permuted blocks, each of which is ABBA or BAAB by chance.

A block holds two pairs, one in each order, so a steady drift cancels within it.
"""

import random
from collections.abc import Sequence
from itertools import groupby

DEFAULT_CHANGES = 12
FEWEST_CHANGES = 6  # These allow the two blocks of the first look, and the rollback.
MOST_CHANGES = 1000


def run_order(baseline: str, candidate: str, changes: int, seed: int | str) -> tuple[str, ...]:
    """The stack of each run. Loading them, and the rollback, take at most so many changes."""
    chance, order = random.Random(seed), list[str]()
    blocks = [
        [baseline, candidate, candidate, baseline],
        [candidate, baseline, baseline, candidate],
    ]
    while fitting := [block for block in blocks if change_numbers(order + block)[-1] < changes]:
        order += chance.choice(fitting)
    return tuple(order)


def change_numbers(order: Sequence[str]) -> list[int]:
    """For each run, the number of the change that loads its stack. They count from 1."""
    return [number for number, (_, runs) in enumerate(groupby(order), start=1) for _ in runs]
