"""Benchmarks reach a driver API through this interface. examples/plugin shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from perfgate.model.fingerprint import Device

# A handle is a backend's own buffer, program or event. It is freed with its last reference.
Handle = Any
# A call queues one command and returns its event. Its arguments are bound before the timing starts.
Submit = Callable[[], Handle]


class DriverError(Exception):
    """The driver has refused a call, or failed in it."""


class DriverMissing(Exception):
    """The driver's library is not there, or does not start."""


class Unsupported(Exception):
    """The stack asks for what this backend never does."""


class BuildError(Exception):
    """A kernel does not build, or does not fit the arguments that it is given."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class Options:
    """The settings of a stack that its backend must follow."""

    allocation: str = "device"  # It may also be `shared` or `host`.
    spirv: bool = False


@dataclass(frozen=True)
class LocalMemory:
    """A kernel argument that gives each work-group this many bytes of local memory."""

    size: int


@dataclass(frozen=True)
class OpenDevice:
    """The device as the user's Python gets it. All but `info` are the binding's own objects."""

    info: Device
    device: Any = None
    context: Any = None
    queue: Any = None

    @property
    def name(self) -> str:
        return self.info.name


class Context(ABC):
    """An open device with one queue. Commands that depend on each other need a `finish` between."""

    finish: Callable[[], None]
    math_tolerance = 1e-5  # The API allows sin, exp and their kin this relative error.
    has_costly_events = False  # An event takes about as long as an empty launch.

    @abstractmethod
    def allocate(self, size: int) -> Handle: ...

    @abstractmethod
    def release(self, buffer: Handle) -> None: ...

    @abstractmethod
    def pinned(self, size: int) -> NDArray[Any]: ...

    @abstractmethod
    def writer(self, buffer: Handle, array: NDArray[Any], offset: int = 0) -> Submit: ...

    @abstractmethod
    def reader(self, array: NDArray[Any], buffer: Handle, offset: int = 0) -> Submit: ...

    @abstractmethod
    def filler(self, buffer: Handle, byte: int, size: int) -> Submit:
        """Returns a command that fills the whole buffer, whose size is `size`."""

    @abstractmethod
    def copier(self, destination: Handle, source: Handle, size: int) -> Submit: ...

    def blocking_writer(self, buffer: Handle, array: NDArray[Any]) -> Callable[[], object]:
        """Returns a copy that has ended when it returns, by the API's own call if it has one."""
        return partial(self._and_finish, self.writer(buffer, array))

    def blocking_reader(self, array: NDArray[Any], buffer: Handle) -> Callable[[], object]:
        return partial(self._and_finish, self.reader(array, buffer))

    def _and_finish(self, submit: Submit) -> Handle:
        event = submit()
        self.finish()
        return event

    def wait(self, event: Handle) -> None:
        """Waits for one command, by its event if the API can."""
        self.finish()

    def drain(self) -> None:
        """Waits for this queue, and for any other that the user's code has made in the context."""
        self.finish()

    def second_queue(self) -> "Context":
        """Returns this context with a queue of its own, or else as it is."""
        return self

    def sibling(self, index: int) -> "Context":
        """Opens another device of a context that was opened as shared."""
        raise Unsupported("this backend drives one device at a time")

    def reaches(self, sibling: "Context") -> bool:
        """Tells whether `copier` can write to the sibling's buffers without using the host."""
        return False

    def memory_used(self) -> int | None:
        """Returns the bytes of the device's memory that are in use, if the driver tells."""
        return None

    def build(self, source: str, options: str) -> Handle:
        """Builds a program from OpenCL C."""
        raise Unsupported("this backend runs no kernels")

    def builder(self, source: str, options: str) -> Callable[[], Handle]:
        """Returns the driver's part of a build. What is not the driver's work is done at once."""
        return partial(self.build, source, options)

    def build_log(self, program: Handle) -> str:
        return ""

    def kernel_facts(self, program: Handle, kernel: str) -> dict[str, int]:
        """Returns `private_memory` and `local_memory` in bytes, and `work_group_size`."""
        return {}

    def native(self) -> dict[str, Any]:
        """Returns the binding's own `device`, `context` and `queue`, for the user's Python."""
        return {}

    def for_user(self, info: Device) -> Any:
        """Returns the device as the user's Python gets it, which is at least an `OpenDevice`."""
        return OpenDevice(info, **self.native())

    def binary(self, program: Handle) -> bytes:
        return b""

    def load(self, binary: bytes, options: str) -> Handle:
        raise Unsupported("this backend loads no binaries")

    def launcher(
        self,
        program: Handle,
        kernel: str,
        args: Sequence[Any],
        grid: Sequence[int],
        group: Sequence[int] | None,
    ) -> Submit:
        """Returns a function that submits the kernel.

        Each argument is a buffer, LocalMemory or a numpy scalar. The sizes are OpenCL's.
        """
        raise Unsupported("this backend runs no kernels")

    def with_event(self, submit: Submit) -> Submit:
        """Returns the command in a form whose event has times, where the API must be asked."""
        return submit

    def event_times(self, event: Handle) -> tuple[int | None, int] | None:
        """Returns the nanoseconds in the queue and on the device, as far as the driver tells."""
        return None

    def driver_address(self) -> int | None:
        """Returns the address of some code in the library that serves this device."""
        return None

    # Each of the rest is called only if the device lists the ability that it names.

    def graph(self, commands: Sequence[Submit]) -> Submit:
        """Records the commands without running them, and returns a replay of all in their order.

        They are this context's launches, or its `copier`s if it runs no kernels. A replay is
        finished before the next. The ability is `graphs`.
        """
        raise Unsupported("this backend records no graphs")

    def pointer_query(self, buffer: Handle) -> Callable[[], object]:
        """Returns a call that asks the driver about the buffer. The ability is `queries`."""
        raise Unsupported("this backend has no queries")

    def event_query(self, buffer: Handle) -> Callable[[], object]:
        """Returns a call that asks whether some finished work is done. The ability is `queries`.

        That work may be a fill of the buffer's first four bytes.
        """
        raise Unsupported("this backend has no queries")

    def register(self, array: NDArray[Any]) -> Handle:
        """Registers the host's memory until `release`. The ability is `host-registration`."""
        raise Unsupported("this backend registers no host memory")

    def allocate_as(self, kind: str, size: int) -> Handle:
        """Allocates a buffer of a kind, which is also the ability.

        `mapped-memory` was mapped into an address space, and `exported-memory` has a handle for
        another process. `managed-memory` migrates by itself, and `pooled-memory` is from a pool.
        """
        raise Unsupported(f"this backend has no {kind}")


class Backend(ABC):
    """A driver API. It is made inside a worker, and must not load its driver before that."""

    errors: tuple[type[Exception], ...] = ()  # The binding raises these, like DriverError.

    def __init__(self, options: Options) -> None:
        self.options = options
        self.runtime: dict[str, str] = {}  # These are the versions of the binding's packages.

    @abstractmethod
    def devices(self) -> list[Device]: ...

    @abstractmethod
    def open(self, index: int, shared: bool = False) -> Context:
        """Opens a new context. A shared one spans all of that driver's devices."""

    def open_all(self, indices: Sequence[int]) -> list[Context]:
        """Opens these devices so that each context `reaches` what it can of the others.

        It is called only for devices with the ability `peers`, in a process that has opened none.
        """
        first = self.open(indices[0], shared=True)
        return [first, *map(first.sibling, indices[1:])]


def check_arguments(kernel: str, takes: int, args: Sequence[Any]) -> None:
    if takes != len(args):
        raise BuildError(f"kernel '{kernel}' takes {takes} arguments, and is given {len(args)}")
