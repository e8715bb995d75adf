import pytest

from perfgate.stats.levels import level, level_value, levels
from tests.support.runs import series, times


@pytest.mark.parametrize("metric", ["median", "p99", "throughput", "cpu"])
def test_series_that_are_reduced_together_keep_their_own_levels(metric):
    coarse = (times(3, 12, jitter=1) * 1e4).round() / 1e4  # It has ties and zeros.
    shapes = [times(1, 12), times(2, 1), coarse, 5 * times(4, 12), times(5, 1), times(6, 7, 1, 3)]
    many = [series(values) for values in shapes]
    for one, found in zip(many, levels([(one, metric) for one in many]), strict=True):
        alone = level(one, metric)
        assert found.value == pytest.approx(level_value(one, metric))
        assert found.error == pytest.approx(alone.error)
        assert (found.rounds, found.samples) == (len(one.round_starts), len(one.values))
