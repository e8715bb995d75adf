"""A side of a job over several nodes: the leader's, and the loop in which the others follow it.

Each node starts its own workers and proves its own stack. A fault of a whole side stays with its
node. A fault in a benchmark is the job's, and names the rank or the node where it began.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from perfgate.commands import Cancelled
from perfgate.measure.pool import WorkerPool
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs import runner
from perfgate.measure.programs.numbers import Ran
from perfgate.measure.proving import prove_use
from perfgate.measure.side import Side, SideSpec
from perfgate.measure.team import Team, free_port
from perfgate.measure.worker import StackWorker
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Fingerprint
from perfgate.node import wire
from perfgate.node.benchmarks.workload import Samples

T = TypeVar("T")


def outline_of(sides: int, benchmarks: Sequence[Benchmark]) -> str:
    """Returns a text that is equal on nodes which can run these benchmarks together."""
    return repr((sides, [(benchmark.name, benchmark.identity) for benchmark in benchmarks]))


class LeadingSide(Side):
    """A side whose requests also go to the same side on each other node of its team."""

    def __init__(
        self,
        spec: SideSpec,
        worker: StackWorker,
        card_settings: Mapping[str, str],
        team: Team,
        place: int,
        outline: str,
    ) -> None:
        super().__init__(spec, worker, card_settings)
        self._team = team
        self._outline = outline
        self._tell = partial(team.tell, side=place)
        self._preparing = -1

    def _together(self, number: int, own: Callable[[], T]) -> tuple[T, list[Any]]:
        """Does this node's part of a request, and returns its value and those of the others."""
        values, failures = [], []
        try:
            values.append(own())
        except WorkerFault as error:
            failures.append(error)
            self._tell(do="abort")
        except Cancelled:
            if not self._team.has_failed(number):
                raise
        for answer in self._team.answers(number).values():
            if "fault" in answer:
                fault = Fault(Code(answer["fault"]), answer["message"], log=answer.get("log", ""))
                failures.append(WorkerFault(fault, begun=answer.get("begun", -1)))
            else:
                values.append(answer["value"])
        if failures:
            raise _first_cause(failures)
        return values[0], values[1:]

    def spawn(self) -> None:
        self._tell(do="spawn")
        super().spawn()

    def open(self) -> None:
        self._together(self._tell(do="open", outline=self._outline), super().open)

    def stop(self) -> None:
        self._tell(do="stop")
        super().stop()

    def take_fingerprint(self) -> Fingerprint:
        return self._together(self._tell(do="prove"), super().take_fingerprint)[0]

    def end_trial(self) -> None:
        """Has the other nodes prove that their benchmarks have used this stack."""
        self._together(self._tell(do="end_trial"), lambda: None)

    def begin_preparing(self, benchmark: Benchmark, check: bool, pin: bool, sides: int) -> None:
        port = free_port()
        self.meeting = _url(self._team, port)
        self._preparing = self._tell(
            do="prepare", name=benchmark.name, port=port, check=check, sides=sides
        )
        super().begin_preparing(benchmark, check, pin, sides)

    def answer(self) -> dict[str, Any]:
        return self._together(self._preparing, super().answer)[0]

    def take_setup(self, benchmark: str) -> None:
        number = self._tell(do="describe", name=benchmark)
        self._together(number, partial(super().take_setup, benchmark))

    def time_block(
        self, benchmark: Benchmark, calls: int, warm_ups: int, series: Collection[str]
    ) -> Samples:
        """Returns each call's time on its slowest node."""
        number = self._tell(
            do="block", name=benchmark.name, calls=calls, warm_ups=warm_ups, series=list(series)
        )
        own, others = self._together(
            number, partial(super().time_block, benchmark, calls, warm_ups, series)
        )
        return {
            name: list(map(max, values, *(block[name] for block in others)))
            for name, values in own.items()
        }

    def run_program(self, program: Benchmark, is_first: bool) -> Ran:
        """Runs it on all nodes at once. The first to fail ends it on the others."""
        team, port = self._team, free_port()
        if is_first:  # The nodes may share the folder in which it is built.
            _naming(team, partial(runner.build, self, program))
        self._together(self._tell(do="line_up", name=program.name, builds=is_first), lambda: None)
        number = self._tell(do="run", name=program.name, port=port, is_first=is_first)
        seat = _seat(team, port, lambda: team.has_failed(number))
        run = partial(runner.run_first if is_first else runner.run, self, program, seat)
        own, others = self._together(number, partial(_naming, team, run))
        printed = b"".join(b"\n" + other["output"].encode() for other in others)
        return replace(
            own,
            output=own.output + printed,
            **{
                key: max(getattr(own, key), *(other[key] for other in others))
                for key in ("seconds", "peak_memory", "largest_process")
            },
        )


def _first_cause(failures: Sequence[WorkerFault]) -> WorkerFault:
    """Returns the fault of the nodes that began it, since the others fail for the lack of them."""

    def order(failure: WorkerFault) -> tuple[int, int]:
        ranks = {Code.PARTNER_FAILED: 0, Code.CRASH: 1, Code.HANG: 3}
        return ranks.get(failure.fault.code, 2), failure.begun

    first = min(failures, key=order)
    causes = [failure.fault.message for failure in failures if order(failure) == order(first)]
    return WorkerFault(replace(first.fault, message="; ".join(causes)), first.cause)


def _naming(team: Team, action: Callable[[], T]) -> T:
    """Does a step of a program, and puts this node's name into its fault."""
    try:
        return action()
    except WorkerFault as error:
        message = f"rank {team.rank} on {team.node}: {error.fault.message}"
        raise WorkerFault(replace(error.fault, message=message)) from None


def _url(team: Team, port: int) -> str:
    return f"tcp://[{team.leader}]:{port}" if ":" in team.leader else f"tcp://{team.leader}:{port}"


def _seat(team: Team, port: int, has_to_end: Callable[[], bool]) -> runner.Seat:
    return runner.Seat(team.rank, team.size, team.leader, port, team.interface, has_to_end)


class Follower:
    """The sides of a node that does not lead. A request is answered by the method so named."""

    def __init__(
        self, team: Team, pool: WorkerPool, sides: Sequence[Side], benchmarks: Sequence[Benchmark]
    ) -> None:
        self._team = team
        self._pool = pool
        self._sides = sides
        self._benchmarks = {benchmark.name: benchmark for benchmark in benchmarks}
        self._may_prove_use = True

    def _require_working(self, side: Side) -> None:
        if not self._pool.working([side]):
            faults = side.faults or [fault for other in self._sides for fault in other.faults]
            message = f"its partner {self._team.node} has failed: {faults[-1].message}"
            raise WorkerFault(Fault(Code.PARTNER_FAILED, message))

    def spawn(self, side: Side) -> None:
        with suppress(WorkerFault):  # `open` tries again, and tells why.
            side.spawn()

    def open(self, side: Side, outline: str) -> None:
        self._require_working(side)
        if outline != outline_of(len(self._sides), list(self._benchmarks.values())):
            message = f"its partner {self._team.node} has other cards, or cannot run every stack"
            raise WorkerFault(Fault(Code.PARTNER_FAILED, message))
        self._pool.start([side])
        self._require_working(side)

    def stop(self, side: Side) -> None:
        self._pool.stop([side])

    def abort(self, side: Side) -> None:
        """Does nothing more, since any request ends the program that is running."""

    def prove(self, side: Side) -> None:
        self._pool.prove([side])
        self._require_working(side)

    def end_trial(self, side: Side) -> None:
        if self._may_prove_use:  # What has failed may be what would have used the stack.
            self._may_prove_use = False  # Once proves all sides.
            prove_use(self._pool, list(self._benchmarks.values()), has_changes=False)
        self._require_working(side)

    def prepare(self, side: Side, name: str, port: int, check: bool, sides: int) -> None:
        self._pool.start([side])
        self._require_working(side)
        side.meeting = _url(self._team, port)
        side.begin_preparing(self._benchmarks[name], check, pin=False, sides=sides)
        side.answer()

    def describe(self, side: Side, name: str) -> None:
        side.take_setup(name)

    def block(self, side: Side, name: str, calls: int, warm_ups: int, series: list[str]) -> Samples:
        return side.time_block(self._benchmarks[name], calls, warm_ups, series)

    def line_up(self, side: Side, name: str, builds: bool) -> None:
        self._require_working(side)
        if builds:
            _naming(self._team, partial(runner.build, side, self._benchmarks[name]))

    def run(self, side: Side, name: str, port: int, is_first: bool) -> dict[str, Any] | None:
        program, (link,) = self._benchmarks[name], self._team.links
        seat = _seat(self._team, port, lambda: link.has_news)
        run = runner.run_first if is_first else runner.run
        try:
            ran = _naming(self._team, partial(run, side, program, seat))
        except Cancelled:
            self._may_prove_use = False
            return None
        # Another tool's results are one document, which the first node writes.
        output = b"" if program.params["read"] == "results" else ran.output
        return vars(ran) | {"output": output.decode(errors="replace"), "results": None, "log": ""}

    def _answer(self, do: str, side: int, **args: Any) -> wire.Message:
        its = self._sides[min(side, len(self._sides) - 1)]  # `open` finds that they are fewer.
        try:
            return {"value": getattr(self, do)(its, **args)}
        except WorkerFault as error:
            fault, self._may_prove_use = error.fault, False
            said = {"message": fault.message, "log": fault.log, "begun": error.begun}
            return {"fault": fault.code} | said
        finally:
            self._pool.blame_errors_on([its])

    def follow(self) -> None:
        """Answers the leader until it has ended the job, or is lost."""
        (link,) = self._team.links
        self._pool.stop(self._sides)
        self._pool.turns.gather()  # The node's other devices have proved their stacks by then.
        with ExitStack() as leading:
            if not all(benchmark.is_program for benchmark in self._benchmarks.values()):
                for side in self._sides:
                    leading.enter_context(side.as_ranks())
            while request := link.receive():
                number = request.pop("number")
                answer = self._answer(**request)
                if request["do"] not in ("spawn", "stop", "abort"):
                    link.send(answer | {"number": number})
