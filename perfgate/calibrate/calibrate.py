"""Holds a stack against itself for the whole budget."""

from perfgate.calibrate.calibration import Calibration
from perfgate.calibrate.replay import calibrate_device
from perfgate.fleet.dispatch import measure, split_of
from perfgate.fleet.job import Job
from perfgate.gate.gate import refuse_if_it_cannot_fail
from perfgate.judge.device import Terms
from perfgate.measure.selection import Selection, stack_name
from perfgate.progress import Progress


def calibrate(selection: Selection, name: str | None, progress: Progress) -> list[Calibration]:
    for sku in selection.skus:
        refuse_if_it_cannot_fail(selection, sku, paired=True)
    jobs = [
        Job("calibrate", sku.name, (stack_name(sku, "candidate", name, "--stack"),) * 2)
        for sku in selection.skus
    ]
    calibrations = []
    for first, second in measure(selection, jobs, progress).devices:
        progress.status(f"{first.target}: replaying")
        split = split_of(selection, first.target.sku or "").of_devices(first.devices)
        terms = Terms(selection.plan.policy, paired=True, sequential=True, split=split)
        calibrations.append(calibrate_device(first, second, terms))
    return calibrations
