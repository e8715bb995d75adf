"""What a benchmark needs from a driver API. docs/backends.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from perfgate.model.fingerprint import Device

# A buffer, a program or an event: only the backend looks inside. It goes with its last reference.
Handle = Any
# Queues one command and returns its event, with all else bound beforehand to stay out of timings.
Submit = Callable[[], Handle]


class DriverError(Exception):
    """The driver said no."""


class DriverMissing(Exception):
    """The driver's library is not there, or does not start."""


class Unsupported(Exception):
    """The stack asks for what this backend never does."""


class BuildError(Exception):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class Options:
    allocation: str = "device"  # or shared, or host
    spirv: bool = False


@dataclass(frozen=True)
class LocalMemory:
    """A kernel's argument that stands for so many bytes of each work-group's own."""

    size: int


@dataclass(frozen=True)
class OpenDevice:
    """What the user's Python gets. The last three are the binding's own, such as pyopencl's."""

    info: Device
    device: Any = None
    context: Any = None
    queue: Any = None

    @property
    def name(self) -> str:
        return self.info.name


class Context(ABC):
    """One device and one queue. Commands that depend on each other have a `finish` between."""

    finish: Callable[[], None]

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
        """`size` is the whole buffer's."""

    @abstractmethod
    def copier(self, destination: Handle, source: Handle, size: int) -> Submit: ...

    def sibling(self, index: int) -> "Context":
        """Another device of a context that was opened as shared."""
        raise Unsupported("this backend drives one device at a time")

    def reaches(self, sibling: "Context") -> bool:
        """Whether `copier` can write to that one's buffers without going through the host."""
        return False

    def memory_used(self) -> int | None:
        """Bytes of the device's memory, if the driver tells."""
        return None

    def build(self, source: str, options: str) -> Handle:
        """From OpenCL C."""
        raise Unsupported("this backend runs no kernels")

    def build_log(self, program: Handle) -> str:
        return ""

    def kernel_facts(self, program: Handle, kernel: str) -> dict[str, int]:
        """`private_memory` and `local_memory` in bytes, and the largest `work_group_size`."""
        return {}

    def native(self) -> dict[str, Any]:
        """The binding's own `device`, `context` and `queue`, for the user's Python."""
        return {}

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
        """Each argument is a buffer, LocalMemory or a numpy scalar. The sizes are OpenCL's."""
        raise Unsupported("this backend runs no kernels")

    def event_times(self, event: Handle) -> tuple[int, int] | None:
        """Nanoseconds queued and nanoseconds on the device, if the driver tells."""
        return None

    def driver_address(self) -> int | None:
        """The address of some code of the library that serves this device."""
        return None


class Backend(ABC):
    """Made in a worker, from the stack's Options. Only then may it load a driver."""

    errors: tuple[type[Exception], ...] = ()  # how the binding says no, besides DriverError

    def __init__(self, options: Options) -> None:
        self.options = options
        self.runtime: dict[str, str] = {}  # versions of the binding

    @abstractmethod
    def devices(self) -> list[Device]: ...

    @abstractmethod
    def open(self, index: int, shared: bool = False) -> Context:
        """A new context. A shared one spans all of that driver's devices."""


def check_arguments(kernel: str, takes: int, args: Sequence[Any]) -> None:
    if takes != len(args):
        raise BuildError(f"kernel '{kernel}' takes {takes} arguments, and is given {len(args)}")
