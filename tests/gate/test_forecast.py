"""`accept` says how the later gate will decide, and how sharply."""

import re
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import pytest

from perfgate.gate.forecast import forecast
from perfgate.judge.summaries import merge, summarise
from perfgate.model.policy import Policy
from tests.support.runs import TODAY, fingerprint, measurement, result, times


def said(speeds=(1, 1, 1, 1, 1), loaded=None, kept=None):
    runs = (
        summarise(
            measurement(result("b", speed * times(n), ("median",)), loaded=loaded),
            TODAY + timedelta(minutes=n),
        )
        for n, speed in enumerate(speeds)
    )
    return " ".join(forecast([replace(reduce(merge, runs), kept_driver=kept)], Policy(), {}))


@pytest.mark.parametrize(
    ("modules", "path", "method"),
    [
        ({"nvidia": "550.54"}, "/usr/lib/libcuda.so.550.54", "stored numbers will decide"),
        ({"nvidia": "550.54"}, "/usr/local/cuda/compat/libcuda.so.580.1", "will duel"),
        ({"nouveau": "in-tree"}, "/usr/lib/libvulkan_nouveau.so", "will duel"),
    ],
)
def test_only_a_driver_that_can_outlive_its_module_is_dueled_with(modules, path, method):
    loaded = replace(fingerprint(modules=modules), driver_path=path)
    assert method in said(loaded=loaded, kept="copy")


def test_it_says_what_the_runs_can_hold():
    quiet, noisy = said(), said((1, 1.1, 0.9, 1.2, 0.95))
    assert "the tolerance is 5%" in quiet and "widen" not in quiet
    assert "vary too much to hold 5%" in noisy and "widen --dry-run" in noisy
    assert "least steady metric is b median, which is allowed 5% and needs" in noisy
    assert "cannot pass yet: b" in said((1, 1))


def test_wild_runs_are_called_unsteady_and_get_no_figure():
    wild = said((1, 9, 0.2, 4, 1))
    assert "too unsteady to gate by" in wild and "accept --replace" in wild
    assert set(re.findall(r"[\d,.]+%", wild)) == {"5%"} and "widen" not in wild


def test_where_a_duel_decides_the_stored_numbers_get_a_line_only_if_they_are_weak():
    assert "by stored numbers" not in said(kept="copy")
    noisy = said((1, 1.1, 0.9, 1.2, 0.95), kept="copy")
    assert "by stored numbers" in noisy and "vary too much" not in noisy
