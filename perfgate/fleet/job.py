"""What is asked of a node, and what it answers."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from perfgate.judge.error_rates import Split
from perfgate.model.checkup import Checkup
from perfgate.model.plan import Plan
from perfgate.model.reading import Visit
from perfgate.model.run import Measurement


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
    split: Split = Split()
    idle_wait: float | None = None  # for other tenants to leave
    day: date | None = None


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
