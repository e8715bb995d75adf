"""A canary's record of one visit to a node: each device's levels, without their samples."""

from dataclasses import dataclass

from perfgate.model.baseline import Level
from perfgate.model.findings import Code, Fault
from perfgate.model.run import Measurement
from perfgate.model.verdict import Metric
from perfgate.scrubber.digests import hide_in_name


@dataclass(frozen=True)
class Reading:
    """A device's separate runs of one stack, without their samples."""

    measurement: Measurement
    # Each benchmark's metrics have one level for each run.
    levels: dict[str, dict[str, tuple[Level, ...]]]
    limits: tuple[Metric, ...] = ()

    def __post_init__(self) -> None:
        # An earlier release stored the secrets in a name, which a `Benchmark` now hides.
        commands = [result.benchmark.params.get("argv", ()) for result in self.measurement.results]
        words = [word for command in commands for word in command]
        named = {hide_in_name(name, words): levels for name, levels in self.levels.items()}
        object.__setattr__(self, "levels", named)


Visit = tuple[Reading, ...]  # A visit has all of a node's devices, at one time.


def faults_of(visit: Visit) -> list[Fault]:
    return [fault for reading in visit for fault in reading.measurement.faults]


def is_silent(visit: Visit) -> bool:
    return any(fault.code is Code.NODE_SILENT for fault in faults_of(visit))
