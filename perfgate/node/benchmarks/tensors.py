"""What the workloads on torch share: random inputs, the check of a result, and its bits."""

import math
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from statistics import median
from time import monotonic, perf_counter_ns
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from perfgate.model.profile import CHECKSUMS, REPEAT_SECONDS, Bits, Setup
from perfgate.node.benchmarks.workload import SEED, Samples, Workload, WrongResult

if TYPE_CHECKING:
    from perfgate.node.backends.pytorch import TorchContext

Tensor = Any
# One operation in each precision may be off by this share of its largest, and of its typical value.
TOLERANCES = {"bf16": 2**-6, "fp16": 2**-9, "tf32": 2**-9, "fp32": 5e-5, "fp8": 2**-6}
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "tf32": "float32", "fp32": "float32"}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PERIOD = 262_139  # It is a prime, so that no two rows of a matrix are alike.
# So many results in a row show a fault that spoils one in a hundred, 19 times in 20.
REPEATS = 300
_WARM_UP = 0.25  # An idle card, or a virtual machine's idle cores, reach their speed in this time.


@cache
def _bell() -> Tensor:
    """Returns roughly normal values, whose bits no release of numpy or torch can change."""
    sums = np.random.PCG64(SEED).random_raw(_PERIOD).view(np.uint16).reshape(-1, 4).sum(axis=1)
    return torch.from_numpy(((sums - 131_070.0) / 37_837).astype(np.float32))


def random_tensor(
    shape: Sequence[int], dtype: Any, place: Any, stream: int, scale: float = 1.0
) -> Tensor:
    """Returns the same random values in every process. Each `stream` has them in another order."""
    size = math.prod(shape)
    order = torch.arange(1, min(size, _PERIOD) + 1) * pow(7919, stream + 1, _PERIOD) % _PERIOD
    values = (_bell()[order] * scale).to(dtype)
    as_integers = bits_of(values).to(place)  # Few operations take the types of 8 bits.
    return as_integers.repeat(-(-size // len(values)))[:size].view(dtype).view(*shape)


def bits_of(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.element_size()])


def checksum_of(results: Sequence[Tensor]) -> int:
    """Returns a number that any flipped bit changes. Only each row's sum leaves the device."""
    checksum = 0
    for result in results:
        sums = bits_of(result).sum(-1, dtype=torch.int64)
        checksum = zlib.crc32(sums.cpu().numpy().tobytes(), checksum)
    return checksum


def expect_close(results: Sequence[Tensor], references: Sequence[Tensor], tolerance: float) -> None:
    """Raises unless the largest and the typical error of each result are within the tolerance."""
    for number, (result, reference) in enumerate(zip(results, references, strict=True), start=1):
        error = result.to(reference.device).to(reference.dtype) - reference
        for what, order in (("largest", math.inf), ("typical", 2)):
            off, size = (float(torch.linalg.vector_norm(t, order)) for t in (error, reference))
            if not 0 < size < math.inf:  # The device has computed the reference too.
                raise WrongResult(f"the {what} value of the reference is {size}")
            if not off <= tolerance * size:  # This is also true of NaN.
                which = f"result {number} of {len(results)}" if len(results) > 1 else "the result"
                share = f"is off by {off / size:.3g} of its {what} value"
                said = "holds NaN" if math.isnan(off) else share
                precise = str(reference.dtype).removeprefix("torch.")
                raise WrongResult(f"against {precise}, {which} {said}; {tolerance:.3g} is allowed")


def _expect_close_rows(output: Tensor, reference: Tensor, tolerance: float) -> None:
    """Raises unless each row is close by itself, since attention's late rows are far smaller."""
    error = output.to(reference.device).to(reference.dtype) - reference
    off, size = (torch.linalg.vector_norm(rows, dim=-1) for rows in (error, reference))
    if (worst := float((off / size).max())) > tolerance:
        raise WrongResult(f"a row is off by {worst:.3g} of its size; {tolerance:.3g} is allowed")


@contextmanager
def _matmul_precision(allows_tf32: bool) -> Iterator[None]:
    """Sets whether float32 is multiplied as TF32, and leaves the user's benchmarks their choice."""
    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:  # They have chosen TF32 through torch's newer switches.
        before = "high"
    torch.set_float32_matmul_precision("high" if allows_tf32 else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class TensorWorkload(Workload):
    """A workload whose call is some operations of torch's on fixed inputs.

    Each call's results are compared with the first's, bit for bit and outside the timed span.
    The first, and any that differ from them, must be close to a reference of higher precision.
    """

    context: "TorchContext"
    depth = 1  # The errors of so many operations add up in a result.
    # It picks its kernels by timing them, so its bits need repeat only within one process.
    is_tuned = False
    _is_warm = False  # This process has kept the device busy.

    @abstractmethod
    def make_inputs(self) -> list[Tensor]: ...

    @abstractmethod
    def compute(self) -> list[Tensor]: ...

    @abstractmethod
    def reference(self) -> list[Tensor]:
        """Computes the same from the `precise` inputs."""

    def set_up(self) -> None:
        self.context.trim()
        self.precision = self.params["precision"]
        self._streams = 0
        self.inputs = self.make_inputs()
        with _matmul_precision(allows_tf32=False):
            self._references = self.reference()
        self.context.trim()
        with _matmul_precision(self.precision == "tf32"):
            self._first = self.context.operation(self.compute)()
        checksum = self._checked(self._first)
        self._checksum = 0 if self.is_tuned else checksum
        self._unreported = [self._checksum]

    def random(self, *shape: int, scale: float = 1.0) -> Tensor:
        """Returns a new input, in the benchmark's precision."""
        self._streams += 1
        return random_tensor(shape, self._dtype(), self.context.place, self._streams, scale)

    def _dtype(self) -> Any:
        if self.precision != "fp8":
            return getattr(torch, _DTYPES[self.precision])
        is_mi300 = torch.version.hip and torch.cuda.get_device_capability() == (9, 4)
        return torch.float8_e4m3fnuz if is_mi300 else torch.float8_e4m3fn

    def precise(self, tensor: Tensor) -> Tensor:
        """Returns an input in the reference's precision. Many GPUs are slow at float64."""
        tensor, device = tensor.detach(), self.rig.device
        if device.type != "cpu" and self.precision != "fp32":
            return tensor.float()
        return (tensor if "fp64" in device.abilities else tensor.cpu()).double()

    def _checked(self, results: Sequence[Tensor]) -> int:
        """Checks results against the reference, and returns their checksum."""
        tolerance = self.depth * TOLERANCES[self.precision]
        expect_close(results, self._references, tolerance)
        # The other results are gradients, in whose rows the terms may cancel.
        _expect_close_rows(results[0], self._references[0], tolerance)
        return checksum_of(results)

    def check(self) -> None:
        """Does nothing more, since every call is checked."""

    def settle(self) -> None:
        """Also brings the device up to speed, if this is the first benchmark of its process."""
        end = monotonic() + _WARM_UP
        super().settle()
        while not TensorWorkload._is_warm and monotonic() < end:
            super().settle()
        TensorWorkload._is_warm = True

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        """Times the calls. Each fills the device, so they give the throughput too."""
        with _matmul_precision(self.precision == "tf32"):
            timed = [self._timed() for _ in range(warm_ups + calls)][warm_ups:]
        samples = {name: timed if name == "latency" else [median(timed)] for name in wanted}
        # A block that wants nothing only warms up, and nobody reads its answer.
        return samples | {CHECKSUMS: self._take_checksums()} if wanted else samples

    def _take_checksums(self) -> list[int]:
        checksums, self._unreported = self._unreported, []
        return checksums

    def _timed(self) -> int:
        """Makes one call, notes the checksum of its results, and returns its nanoseconds."""
        # Kept in an attribute, the call would be a cycle that holds the inputs past their use.
        call, finish = self.context.operation(self.compute), self.context.finish
        finish()
        start = perf_counter_ns()
        results = call()
        finish()
        took = perf_counter_ns() - start
        checksum = self._checksum
        if not all(map(torch.equal, map(bits_of, results), map(bits_of, self._first))):
            checksum = self._checked(results)
            checksum += checksum == self._checksum  # Two flipped bits may cancel in a sum.
        for result in results:
            result.zero_()  # The next call gets this memory, and must write all of it.
        self._unreported.append(checksum)
        return took

    def described(self) -> Setup:
        """Compares many results of one process, for a fault that a short round would miss."""
        end = monotonic() + REPEAT_SECONDS
        with _matmul_precision(self.precision == "tf32"):
            while len(self._unreported) < REPEATS and monotonic() < end:
                self._timed()
        return Setup(bits=Bits.of(Counter(self._take_checksums())))
