"""Proposes the places at which a series of levels steps, and tells steps from spikes."""

import bisect
import heapq
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from perfgate.model.run import Floats

SHORTEST = 2  # A level must last this many runs, since a single run is an outlier.
_SPIKE = 6  # A spike lies so many standard deviations from its neighbours.
_JUMP = 8  # A difference between neighbours of so many is always worth a test.
_HABIT = 2  # So many spikes show that a series is given to them.
_MOST_PROPOSED = 200


def noise_of(levels: Floats) -> float:
    """The standard deviation by the median difference between neighbours, whatever the steps."""
    return 1.4826 * float(np.median(np.abs(np.diff(levels)))) / math.sqrt(2)


def without_spikes(levels: Floats, noise: float, alpha: float) -> Floats:
    """Puts the usual level in the place of each spike, where it could pose as two steps.

    Where spikes are common, some fall in a row by chance. Such a row is a spike too, unless it is
    too long to happen with probability `alpha`, or is much higher than any single spike.
    """
    mirrored = np.concatenate([levels[1:2], levels, levels[-2:-1]])
    before, after = mirrored[:-2], mirrored[2:]
    usual = np.clip(levels, np.minimum(before, after), np.maximum(before, after))
    heights = np.abs(levels - usual)
    is_spike = heights > _SPIKE * noise
    cleaned = np.where(is_spike, usual, levels)
    spikes = int(is_spike.sum())
    if spikes < _HABIT:
        return cleaned
    # Only those that stand alone were counted, so twice their share is a cautious guess.
    rate = min(2 * spikes / len(levels), 0.5)
    longest = min(int(math.log(alpha) / math.log(rate)), len(levels) // 4)
    windows = sliding_window_view(cleaned, 2 * longest + 1)
    usual = np.pad(np.median(windows, axis=1), longest, mode="edge")
    away = np.abs(cleaned - usual)
    return np.where((away > _SPIKE * noise) & (away <= 1.5 * heights.max()), usual, cleaned)


def propose_steps(levels: Floats, noise: float) -> list[int]:
    """The first index after each likely step, by binary segmentation with Schwarz's penalty.

    That method overlooks a short stretch within a long series, so plain jumps are cut first.
    """
    runs, jumps = len(levels), np.abs(np.diff(levels)) / noise
    cuts = [0, runs]
    plain = np.flatnonzero(jumps > _JUMP)
    for start in (plain[np.argsort(-jumps[plain])][: _MOST_PROPOSED // 2] + 1).tolist():
        at = bisect.bisect(cuts, start)
        if min(start - cuts[at - 1], cuts[at] - start) >= SHORTEST:
            cuts.insert(at, start)
    sums = np.concatenate([[0], np.cumsum(levels / noise)])
    splits = sorted(_best_split(sums, cuts[n], cuts[n + 1]) for n in range(len(cuts) - 1))
    while len(cuts) < _MOST_PROPOSED and -splits[0][0] > 2 * math.log(runs):
        _, first, start, end = heapq.heappop(splits)
        cuts.append(start)
        heapq.heappush(splits, _best_split(sums, first, start))
        heapq.heappush(splits, _best_split(sums, start, end))
    return sorted(cuts)[1:-1]


def _best_split(sums: Floats, first: int, end: int) -> tuple[float, int, int, int]:
    """The change in the sum of squares, and the stretch with the best place to split it."""
    length = end - first
    if length < 2 * SHORTEST:
        return 0.0, first, first, end
    left = np.arange(SHORTEST, length - SHORTEST + 1)
    mean = (sums[end] - sums[first]) / length
    excess = sums[first + SHORTEST : end - SHORTEST + 1] - sums[first] - left * mean
    gains = excess**2 * length / (left * (length - left))
    best = int(gains.argmax())
    return -float(gains[best]), first, first + SHORTEST + best, end


def rank_p(before: Floats, after: Floats) -> float:
    """The one-sided p-value of Mann and Whitney's test that the later levels are the higher.

    It is exact where the two do not overlap. Elsewhere the normal approximation overstates it.
    """
    m, n = len(before), len(after)
    wins = int(np.searchsorted(np.sort(before), after).sum())
    if wins == m * n:
        return math.exp(math.lgamma(m + 1) + math.lgamma(n + 1) - math.lgamma(m + n + 1))
    return math.erfc((wins - m * n / 2 - 0.5) / math.sqrt(m * n * (m + n + 1) / 6)) / 2
