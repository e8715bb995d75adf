"""`accept` says how the later gate will decide, and how sharply."""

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
