"""The shift between boots, as a variance component of a baseline's runs.

Runs whose boot is unknown count as one boot, and no candidate is taken to share it.
"""

from collections import Counter
from functools import lru_cache

import numpy as np

from perfgate.model.run import Floats
from perfgate.stats.drift import moderated

Boots = tuple[str | None, ...]  # There is one for each run.
_ASSUMED_DEGREES = 2  # An assumed shift weighs as much as three boots that showed it.


def boot_variances(levels: Floats, boots: Boots, assumed: float) -> list[float]:
    """Returns each metric's variance between boots, from a table of metrics by cards by runs.

    It is a one-way analysis of variance. A few boots may agree by luck, so they lower the assumed
    variance only step by step, while they raise it at once.
    """
    metrics, _, runs = levels.shape
    counts = Counter(boots)
    if len(counts) < 2:
        return [assumed] * metrics
    sizes, degrees = np.array(list(counts.values())), len(counts) - 1
    is_in = np.array([[boot == name for name in counts] for boot in boots], float)
    residuals = levels - levels.mean(axis=2, keepdims=True)
    between = ((residuals @ is_in) ** 2 / sizes).sum(axis=2).mean(axis=1)
    measured = moderated(between / degrees, degrees)
    if within_degrees := runs - len(counts):
        within = (residuals**2).sum(axis=2).mean(axis=1) - between
        measured = measured - moderated(within / within_degrees, within_degrees)
    measured = np.maximum(measured, 0) * degrees / (runs - (sizes**2).sum() / runs)
    blended = (_ASSUMED_DEGREES * assumed + degrees * measured) / (_ASSUMED_DEGREES + degrees)
    return [float(variance) for variance in np.maximum(measured, blended)]


@lru_cache(256)
def unseen_share(boots: Boots, boot: str | None, drifts_by_runs: bool) -> float:
    """Returns how many times the variance between boots enters a run's change against these runs.

    That is twice against runs of one other boot, and not at all within one boot. With
    `drifts_by_runs`, what the spread between the runs already holds of it is left out.
    """
    if not boots:
        return 0.0
    runs, counts = len(boots), Counter(boots)
    alike = sum((count / runs) ** 2 for count in counts.values())
    whole = 1 + alike - (2 * counts[boot] / runs if boot else 0)
    seen = (1 - alike) * (runs + 1) / (runs - 1) if drifts_by_runs else 0.0
    return max(round(whole - seen, 9), 0.0)
