"""Holds a stack against itself for the whole budget."""

from perfgate.judge.calibration import calibrate_device
from perfgate.judge.device import Terms
from perfgate.model.calibration import Calibration
from perfgate.model.job import Job
from perfgate.node.progress import Progress
from perfgate.workflows.gate import refuse_if_it_cannot_fail
from perfgate.workflows.measure import measure, shares_of
from perfgate.workflows.scope import Scope, stack_name


def calibrate(scope: Scope, name: str | None, progress: Progress) -> list[Calibration]:
    for sku in scope.skus:
        refuse_if_it_cannot_fail(scope, sku, paired=True)
    jobs = [
        Job("calibrate", sku.name, (stack_name(sku, "candidate", name, "--stack"),) * 2)
        for sku in scope.skus
    ]
    calibrations = []
    for first, second in measure(scope, jobs, progress).devices:
        progress.status(f"{first.target}: replaying")
        share = 1 / (shares_of(scope, first.target.sku or "") * first.devices)
        terms = Terms(scope.plan.policy, paired=True, sequential=True, share=share)
        calibrations.append(calibrate_device(first, second, terms))
    return calibrations
