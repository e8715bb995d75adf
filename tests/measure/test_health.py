"""Which of a card's tenants and troubles spoil a run."""

from dataclasses import replace

import numpy as np
import pytest

from perfgate.gate.baselines import accept
from perfgate.measure import health
from perfgate.measure.telemetry import Telemetry
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.profile import Throttle
from tests.support.runs import fingerprint, result, run, series, times

IDLE, HELD = {"utilisation": 0.0}, {"memory_used": 2**34}
BUSY = {"utilisation": 0.97}


@pytest.fixture
def watch(monkeypatch):
    """Watches a card that gives these readings in turn, and then keeps to the last."""
    monkeypatch.setattr(health, "_SETTLING", (0, 0, 0))
    monkeypatch.setattr(Telemetry, "new_xids", lambda _: None)
    watches = []

    def start(*readings):
        left = list(readings)
        monkeypatch.setattr(Telemetry, "whole_card", lambda _: left.pop(0) if left[1:] else left[0])
        device = fingerprint(pci="ffff:17:00.0").device
        watches.append(health.CardWatch(device, Telemetry(device)))
        return watches[-1]

    yield start
    for started in watches:
        started.close()


@pytest.mark.parametrize(
    ("readings", "is_busy"),
    [
        ([HELD | BUSY], True),
        ([BUSY], True),  # A container sees no process of another's.
        ([HELD], True),  # The card tells no utilisation.
        ([HELD | IDLE], False),
        ([HELD | BUSY, HELD | IDLE], False),  # That was perfgate's own last work.
        ([{}], False),
    ],
)
def test_a_tenant_is_busy_unless_it_is_shown_to_be_idle(watch, readings, is_busy):
    assert watch(*readings).has_busy_tenants == is_busy


def test_a_tenant_that_wakes_during_the_run_spoils_it(watch):
    assert watch(HELD | IDLE, HELD | BUSY).late_tenants().code == "device-in-use"
    assert watch(IDLE, BUSY, IDLE).late_tenants() is None


@pytest.mark.parametrize(
    ("card", "workload", "spoils"),
    [
        ({"recovery_action": "Reset"}, "matmul", True),
        ({"fabric_problem": "In Progress"}, "copy", True),
        ({"remap_pending": True}, "matmul", False),
        ({"link_width": 4, "max_link_width": 16}, "transfer", True),
        ({"link_width": 4, "max_link_width": 16}, "matmul", False),
    ],
)
def test_an_old_trouble_spoils_the_benchmarks_in_which_it_could_hide_a_slowdown(
    watch, card, workload, spoils
):
    faults, notes = watch(card).conclude([Benchmark("b", workload=workload)])
    assert (len(faults), len(notes)) == (spoils, not spoils)


def test_a_run_that_heat_held_back_is_no_baseline(tmp_path):
    def throttled(reason):
        telemetry = {"throttle": series(np.full((30, 1, 1), float(reason)))}
        return {"run 1": run(replace(result("b", times(0)), telemetry=telemetry))}

    with pytest.raises(InputError, match="throttled in most"):
        accept(tmp_path, throttled(Throttle.HEAT), False)
    assert accept(tmp_path, throttled(Throttle.POWER), False)


@pytest.mark.parametrize(
    ("xids", "codes"),
    [
        ([31, 154], ["device-error"]),
        ([144, 150, 154], ["card-unhealthy"] * 2),
        ([45], []),
    ],
)
def test_nvlinks_xids_are_the_cards_and_one_that_follows_blames_nobody(
    watch, monkeypatch, xids, codes
):
    monkeypatch.setattr(Telemetry, "new_xids", lambda _: [f"Xid {xid}" for xid in xids])
    assert [fault.code for fault in watch(IDLE).new_errors()] == codes
