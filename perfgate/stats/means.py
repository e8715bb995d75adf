"""Student's t-interval for a mean."""

import math
from functools import lru_cache

import scipy

from perfgate.model.run import Floats


@lru_cache(4096)
def t_quantile(degrees: float, error_rate: float) -> float:
    return -float(scipy.special.stdtrit(degrees, error_rate))


def mean_interval(values: Floats, error_rate: float) -> tuple[float, float, float]:
    """Returns the mean, and its low and high ends.

    Each end is on the wrong side of the mean about so often.
    """
    mean = float(values.mean())
    if len(values) < 2:
        return mean, -math.inf, math.inf
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
    margin = t_quantile(len(values) - 1, error_rate) * error
    return mean, mean - margin, mean + margin
