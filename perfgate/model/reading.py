"""A canary's record of one visit to a node: each device's levels, without their samples."""

from dataclasses import dataclass, replace

from perfgate.model.findings import Code, Fault
from perfgate.model.levels import Levels
from perfgate.model.run import Measurement
from perfgate.model.verdict import Metric


@dataclass(frozen=True)
class Reading:
    """A device's separate runs of one stack, without their samples."""

    measurement: Measurement
    levels: Levels
    limits: tuple[Metric, ...] = ()
    waived: tuple[Fault, ...] = ()  # These faults do not keep the node out of a rollout.

    @property
    def with_waived(self) -> Measurement:
        """The measurement with all of its faults."""
        return replace(self.measurement, faults=(*self.measurement.faults, *self.waived))


Visit = tuple[Reading, ...]  # A visit has all of a node's devices, at one time.


def faults_of(visit: Visit) -> list[Fault]:
    return [fault for reading in visit for fault in reading.measurement.faults]


def is_silent(visit: Visit) -> bool:
    return any(fault.code is Code.NODE_SILENT for fault in faults_of(visit))


def lacked_partners(visit: Visit) -> bool:
    """Returns whether too few nodes were at hand for the benchmarks that span several."""
    notes = (note for reading in visit for note in reading.measurement.notes)
    return any(note.code is Code.PARTNER_FAILED for note in notes)
