"""A stack's worker, as the gate sees it: one process at a time, replaced as often as needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from perfgate.measure.process import Cause, WorkerFault, WorkerProcess
from perfgate.measure.stacks.cache import known_digests
from perfgate.measure.stacks.environment import ReadyStack
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device, Fingerprint, Library
from perfgate.model.target import Rank
from perfgate.node.probes.cards import start_allowance
from perfgate.progress import Progress

START_TIMEOUT = 120.0  # A launcher may have to pull an image.
_BINDINGS = {"sycl": "dpctl", "cuda": "cuda-bindings and nvidia-cuda-nvrtc", "torch": "torch"}
_START_UPS = 3  # Every wait is longer by so many of the driver's start-ups.


@dataclass(frozen=True)
class View:
    """What a worker is shown of the node."""

    mask: Mapping[str, str] = field(default_factory=dict)  # These variables hide other GPUs.
    cores: tuple[int, ...] = ()  # It keeps to these, as far as it is allowed any of them.
    exclusive: bool = False  # Its device allows only one context.
    indices: Mapping[int, int] = field(default_factory=dict)  # The mask moves devices to these.


class StackWorker:
    """The worker process of one stack. A request that fails raises `WorkerFault`."""

    def __init__(
        self,
        ready: ReadyStack,
        timeout: float,
        start_timeout: float = START_TIMEOUT,
        view: View | None = None,
    ) -> None:
        self.ready = ready
        self.timeout = timeout
        self.view = view or View()
        self._allowance = start_allowance()
        self.start_up = 0.0  # The driver's slowest start has taken this many seconds.
        self._start_timeout = max(start_timeout, timeout)
        self._process: WorkerProcess | None = None
        self._next: WorkerProcess | None = None
        self._ranks: Sequence[Rank] = ()
        self._listed: list[Device] | None = None
        self._first_opened: tuple[Device, str | None] | None = None
        self._unkillable: list[Fault] = []

    @property
    def process(self) -> WorkerProcess:
        assert self._process
        return self._process

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def unkillable(self) -> tuple[Fault, ...]:
        """A fault for each of its processes that has survived being killed."""
        return tuple(self._unkillable)

    def spawn(self) -> None:
        """Starts a process if there is none. It returns at once, so that two can start together."""
        if self._process is None:
            if self._ranks:
                self._process = self._greeted()
            else:
                self._process, self._next = self._next or self._greeted(), None
            self._process.send("devices", self.timeout + self._allowance, cores=self.view.cores)

    def _greeted(self) -> WorkerProcess:
        """Starts a process that imports its backend, and loads no driver until it is asked to."""
        command = self.ready.command
        greeting = self.ready.greeting | {"roles": self.ready.roles}
        if self._ranks:
            greeting["as_ranks"] = self._ranks
        else:
            command = replace(command, env=command.env | dict(self.view.mask))
        process = WorkerProcess(command, self.timeout)
        process.send("hello", self._start_timeout, **greeting)
        return process

    @contextmanager
    def starting_next(self) -> Iterator[None]:
        """Starts the next process's Python during the block. After the block, that sleeps.

        A launcher may allow only one process at a time. A failure shows when the process is used.
        """
        if self._next is None and not self.ready.stack.launcher:
            with suppress(WorkerFault):
                self._next = self._greeted()
        yield
        if self._next:
            self._next.wait_for_answer()

    @contextmanager
    def as_ranks(self, ranks: Sequence[Rank]) -> Iterator[None]:
        """Makes each process that starts in the block the leader of these ranks, with no mask."""
        self._ranks = ranks
        try:
            yield
        finally:
            self._ranks = ()

    def spawn_if_possible(self) -> None:
        """Starts the worker's process.

        If it cannot start, then `devices` tries again and tells why.
        """
        with suppress(WorkerFault):
            self.spawn()

    def devices(self) -> list[Device]:
        if self._listed is None:
            self.spawn()
            try:
                self.process.receive()
            except WorkerFault as error:
                raise WorkerFault(self._failure_to_start(error), error.cause) from None
            answer = self.process.receive()
            self._listed = [_device(fields) for fields in answer["devices"]]
            self._has_started_in(answer["seconds"])
        return self._listed

    def _has_started_in(self, seconds: float) -> None:
        """Makes the worker more patient after a slow start.

        A GPU's driver that is slow to start is as slow to open a context, and to close.
        """
        if self._listed and any(device.type != "cpu" for device in self._listed):
            self.start_up = max(self.start_up, seconds)
            self.process.patience = _START_UPS * self.start_up

    def _failure_to_start(self, error: WorkerFault) -> Fault:
        last_line = error.fault.log.rpartition("\n")[2] or error.fault.message
        message = f"the worker did not start: {last_line}"
        stack = self.ready.stack
        binding = _BINDINGS.get(stack.backend)
        if error.cause is Cause.MODULE_MISSING and (binding or stack.python or stack.image):
            remedy = "for PyTorch, give the stack `backend: torch`"
            if stack.image:
                remedy = f"its image needs {' and '.join(filter(None, ['numpy', binding]))}"
                remedy += " and pyopencl, or another `backend`" * (stack.backend == "opencl")
            elif binding:
                remedy = f"add {binding} to the stack's `pip`, or install that in its `python`"
            return Fault(Code.WORKER_FAILED, f"{message}; {remedy}")  # A traceback adds nothing.
        if "Unknown option: -P" in error.fault.log:
            message = f"the worker needs Python 3.11 or later, and {self.ready.python} is older"
        return Fault(Code.WORKER_FAILED, message, log=error.fault.log)

    def open(self, index: int, peer: int | None = None) -> None:
        """Opens a device. Each new process must find the device and driver that the first found."""
        listed, moved = self.devices(), {} if self._ranks else self.view.indices
        index, peer = moved.get(index, index), None if peer is None else moved.get(peer, peer)
        if index >= len(listed):
            raise WorkerFault(Fault(Code.DEVICE_LOST, "the driver no longer lists the device"))
        driver = self.process.ask(
            "open",
            self.timeout + self._allowance,
            index=index,
            peer=peer,
            scratch=str(self.ready.scratch),
            exclusive=self.view.exclusive,
            planted=self.ready.stack.planted,
        )
        # Some drivers report how much memory is free, so the limits may move.
        device = replace(listed[index], limits={})
        if self._first_opened is None:
            self._first_opened = (device, driver)
        first_device, first_driver = self._first_opened
        if driver != first_driver:
            raise WorkerFault(Fault(Code.PIN_MISMATCH, "the driver changed during the run"))
        if device != first_device:
            message = f"the driver now lists {device.name} in the device's place"
            raise WorkerFault(Fault(Code.DEVICE_LOST, message))

    def fingerprint(self, hashed: Sequence[str] = ("*",)) -> Fingerprint:
        """Returns what the process has loaded so far.

        The libraries that match `hashed` get a digest.
        """
        expect, container = self.ready.stack.expect, self.ready.container
        with known_digests(container.cache if container else None) as digests:
            reply = self.process.ask(
                "fingerprint",
                digests=digests,
                hashed=list(hashed),
                modules=list(expect.modules),
                packages=list(expect.packages),
            )
            digests |= reply["digests"]
        fields = reply["fingerprint"]
        fields["libraries"] = tuple(Library(**library) for library in fields["libraries"])
        fields["device"] = _device(fields["device"])
        return Fingerprint(**fields | {"of_programs": (), "image": container and container.digest})

    def kill(self) -> None:
        if process := self._process:  # Another thread may be stopping it.
            process.kill()

    def stop(self) -> None:
        waiting, self._next = self._next, None
        if waiting:
            waiting.stop()
        self.stop_current()

    def stop_current(self) -> None:
        process, self._process, self._listed = self._process, None, None
        if process and (fault := process.stop()):
            self._unkillable.append(fault)


class _Stoppable(Protocol):
    def kill(self) -> None: ...

    def stop(self) -> None: ...


def stop_all(workers: Sequence[_Stoppable]) -> None:
    """Kills all before it waits for any, so that a second Ctrl-C leaves none running."""
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.stop()


@contextmanager
def running(workers: list[StackWorker], progress: Progress) -> Iterator[list[StackWorker]]:
    """Yields the list of workers.

    However the block ends, the workers that are in the list by then end with it.
    """
    try:
        yield workers
    finally:
        stop_all(workers)
        for worker in workers:
            for fault in worker.unkillable:
                progress.note(f"{fault.message}: the node needs a reset")


def _device(fields: dict[str, Any]) -> Device:
    extensions, abilities = tuple(fields["extensions"]), tuple(fields["abilities"])
    return replace(Device(**fields), extensions=extensions, abilities=abilities)
