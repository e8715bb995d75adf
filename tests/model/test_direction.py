"""A change in words agrees with the two levels that stand beside it."""

import pytest

from perfgate.model.direction import direction_of


@pytest.mark.parametrize(
    ("metric", "unit", "sign", "change", "said"),
    [
        ("median", "s", None, 125 / 100 - 1, "25.0% slower"),
        ("p99", "s", None, 80 / 100 - 1, "20.0% faster"),
        ("throughput", "B/s", 1, 100 / 80 - 1, "20.0% slower"),
        ("median", "tokens/s", None, 100 / 125 - 1, "25.0% faster"),
        ("median", "s", None, 69.0, "70.0× slower"),
        ("throughput", "calls/s", None, 69.0, "70.0× slower"),
        ("median", "s", None, -0.75, "4.0× faster"),
        ("median", "s", None, -0.0001, "no change"),
        ("median", "s", None, None, "–"),
        ("largest", "B", None, 100 / 25 - 1, "75.0% less"),
        ("median", "B", None, 2.0, "200% more"),
        ("rss_leak", "B/cycle", None, 4096, "4 KiB more"),
        ("rss_leak_limit", "B/cycle", None, -4096, "4 KiB less"),
        ("cpu", "cores", None, 0.95, "0.95 more"),
        ("median", "points", -1, 100 / 80 - 1, "20.0% worse"),
        ("median", "errors/s", 1, 0.25, "25.0% worse"),
    ],
)
def test_a_change_is_how_far_the_level_moved(metric, unit, sign, change, said):
    assert direction_of(metric, unit, sign).change(change) == said


def test_a_tolerance_is_in_the_same_terms_as_the_change():
    assert direction_of("median", "s").allowed(0.05) == "5%"
    assert direction_of("throughput", "B/s").allowed(0.25) == "20.0%"
