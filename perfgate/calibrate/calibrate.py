"""A calibration compares a stack with itself for the whole budget, to learn a node's noise."""

from dataclasses import dataclass

from perfgate.calibrate.calibration import Calibration
from perfgate.calibrate.replay import calibrate_device
from perfgate.fleet.dispatch import dispatch, split_of
from perfgate.fleet.job import Job
from perfgate.gate.duel import BothSides
from perfgate.gate.gate import refuse_if_it_cannot_fail
from perfgate.judge.checks import first_look_of
from perfgate.judge.device import Terms
from perfgate.judge.error_rates import stops
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import Selection, stack_name
from perfgate.measure.session import Session
from perfgate.model.findings import Fault
from perfgate.model.pair import Method, Pair
from perfgate.model.run import Measurement
from perfgate.progress import Progress


@dataclass(frozen=True)
class SelfDuel(Job[BothSides]):
    """A job that measures one stack on both sides of a duel, until the budget ends."""

    result_type = BothSides
    measures = is_paired = True

    stack: str

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.stack, self.stack)

    def seconds(self, selection: Selection) -> float:
        return super().seconds(selection) + selection.plan.policy.of(self.sku).budget

    def perform(self, selection: Selection, progress: Progress) -> list[BothSides]:
        measured = on_each_device(selection, self.sku, self.stacks, _spend_budget, progress)
        return [(first, second) for first, second in measured]

    def failed(self, fault: Fault) -> BothSides:
        return Measurement(), Measurement(faults=(fault,))


def _spend_budget(session: Session) -> None:
    session.trial()
    for stop in stops(first_look_of(session.checks)) if session.checks else ():
        wanted = session.pace_duel(dict.fromkeys(session.contenders, session.checks), until=stop)
        if not session.measure(wanted, until=stop):
            return


def calibrate(selection: Selection, name: str | None, progress: Progress) -> list[Calibration]:
    for sku in selection.skus:
        refuse_if_it_cannot_fail(selection, sku, paired=True)
    jobs = [
        SelfDuel(sku.name, stack_name(sku, "candidate", name, "--stack")) for sku in selection.skus
    ]
    calibrations = []
    for first, second in dispatch(selection, jobs, progress).results:
        progress.status(f"{first.target}: replaying")
        split = split_of(selection, first.target.sku or "").of_devices(first.devices)
        pair = Pair(first, second, Method.SEQUENTIAL, split)
        calibrations.append(calibrate_device(pair, Terms(selection.plan.policy)))
    return calibrations
