"""A job is what perfgate asks of one node, and these are the messages that carry it there and back.

To add a job, subclass `Job` beside the command that needs it, and list it in `perfgate.agent`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from perfgate.measure.duration import session_seconds
from perfgate.measure.selection import Selection
from perfgate.model.errors import InputError, StackError
from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Roster
from perfgate.model.plan import Plan
from perfgate.progress import Progress

Result_co = TypeVar("Result_co", covariant=True)
J = TypeVar("J")
_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class Job(ABC, Generic[Result_co]):
    """One SKU's work on one node. It gives a list of results, usually one for each device."""

    result_type: ClassVar[object]  # A result that comes from another node is validated as this.
    measures: ClassVar[bool] = False  # It times benchmarks, so also those that span nodes.
    is_paired: ClassVar[bool] = False  # Each result has the baseline that ran beside it.

    sku: str

    @property
    @abstractmethod
    def stacks(self) -> tuple[str, ...]:
        """The names of the stacks that the node needs for this job."""

    @abstractmethod
    def perform(self, selection: Selection, progress: Progress) -> Sequence[Result_co]:
        """Does the job on this host."""

    def spans(self, selection: Selection) -> set[int]:
        """Returns how many nodes its benchmarks span. Each number takes a visit of its own."""
        return {b.nodes for b in selection.benchmarks_of(self.sku)} if self.measures else set()

    def seconds(self, selection: Selection) -> float:
        """Returns about how long the job takes on one node."""
        return session_seconds(selection, self.sku)

    @abstractmethod
    def failed(self, fault: Fault) -> Result_co:
        """Returns the result that stands for a node which could not do the job."""

    def audited(self, selection: Selection, results: Sequence[Any]) -> Sequence[Result_co]:
        """One node's results, with a fault for each thing that was asked for and is not there."""
        return results

    def tell_regressions(
        self, selection: Selection, results: Sequence[Any], progress: Progress
    ) -> None:
        """Tells of each regression that one node's results show by themselves."""


@dataclass(frozen=True)
class Answer(Generic[Result_co]):
    """The results of a job on one node, or the reason why its SKU does not apply there."""

    results: tuple[Result_co, ...] = ()
    left_out: str | None = None


@dataclass(frozen=True)
class Request(Generic[J]):
    """What a controller sends to an agent: a job, and as much of the plan as it needs."""

    plan: Plan
    job: J
    globs: tuple[str, ...]
    deadline: float
    resources: dict[str, int]  # The transport asks its scheduler for these.
    has_several_pairs: bool = False  # A stack that cannot be installed then breaks only its own.
    # These are the controller's settings for collectives, which ssh and kubectl would drop.
    variables: dict[str, str] = field(default_factory=dict)
    span: int | None = None  # Only the benchmarks that span so many nodes are asked for.
    roster: Roster | None = None  # These nodes then run them together.


@dataclass(frozen=True)
class Failure:
    """An error that has ended a job, on its way to becoming the fault of that job's node."""

    message: str
    of_stack: bool = False  # It was a `StackError`, so another stack might work on that node.

    @classmethod
    def of(cls, error: InputError | OSError) -> "Failure":
        if isinstance(error, OSError):
            return cls(str(error))
        return cls(error.in_one_line, isinstance(error, StackError))

    @property
    def fault(self) -> Fault:
        code = Code.STACK_FAILED if self.of_stack else Code.NODE_FAILED
        return Fault(code, self.message[:_LONGEST_MESSAGE])


@dataclass(frozen=True)
class Reply(Generic[Result_co]):
    """What an agent sends back. The controller trusts none of it until it has been checked."""

    results: tuple[Result_co, ...] = ()
    left_out: str | None = None
    failure: Failure | None = None
    hosts: tuple[str, ...] = ()  # These are the names that the node knows itself by.
    leads: bool = False  # It has led a job over several nodes, and has their measurements.
