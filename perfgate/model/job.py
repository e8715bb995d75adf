"""What is asked of a node, and what it answers."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from perfgate.model.baseline import Level
from perfgate.model.checkup import Checkup
from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Plan
from perfgate.model.run import Measurement
from perfgate.model.verdict import Metric


@dataclass(frozen=True)
class Job:
    """One SKU's measuring on one node.

    `duel` stops when it knows the verdict, but not before its `rounds`. `calibrate` stops when
    the budget ends.
    `run` measures one stack, and `read` does so several times and keeps only the levels. `find`
    lists the devices, `prove` checks the pins too, and `examine` is the doctor's.
    """

    kind: Literal["duel", "calibrate", "run", "read", "find", "prove", "examine"]
    sku: str
    stacks: tuple[str, ...]
    rounds: int | None = None
    runs: int = 1
    keep_going: bool = False
    shares: int = 1  # how many nodes, over all SKUs, divide the false alarms evenly with this one
    idle_wait: float | None = None  # for other tenants to leave
    day: date | None = None


@dataclass(frozen=True)
class Reading:
    """A device's separate runs of one stack, without their samples."""

    measurement: Measurement
    levels: dict[str, dict[str, tuple[Level, ...]]]  # by benchmark and metric, one for each run
    limits: tuple[Metric, ...] = ()


Visit = tuple[Reading, ...]  # a node's devices, at one time


def faults_of(visit: Visit) -> list[Fault]:
    return [fault for reading in visit for fault in reading.measurement.faults]


def is_silent(visit: Visit) -> bool:
    return any(fault.code is Code.NODE_SILENT for fault in faults_of(visit))


@dataclass(frozen=True)
class Request:
    plan: Plan
    job: Job
    globs: tuple[str, ...]
    deadline: float


@dataclass(frozen=True)
class Answer:
    devices: tuple[tuple[Measurement, ...], ...] = ()  # each device's, under each stack
    readings: Visit = ()
    left_out: str | None = None  # why the SKU does not apply to this node
    error: str | None = None
    hosts: tuple[str, ...] = ()  # what the node calls itself
    checks: tuple[Checkup, ...] = ()
