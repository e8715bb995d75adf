"""Times OpenCL C's common built-in functions, and checks the usual ways to build."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.node.backends.base import BuildError
from perfgate.node.benchmarks.kernels import Elementwise
from perfgate.node.benchmarks.workload import WrongResult, expect, seeded
from perfgate.node.sources import kernel_source

_RELAXED = 1e-2  # OpenCL leaves the accuracy of native_ functions to the driver.
_CALL = re.compile(r"(?<!define )PUT\((\w+)\((.*?)\)\)")
OTHER_OPTIONS = (
    "-cl-fast-relaxed-math -cl-mad-enable -cl-no-signed-zeros -cl-denorms-are-zero "
    "-cl-finite-math-only -cl-unsafe-math-optimizations",
    "-cl-opt-disable -cl-std=CL1.2 -cl-single-precision-constant -cl-kernel-arg-info -w",
)
_PRECISIONS = {"cl_khr_fp16": ("half", np.float16), "cl_khr_fp64": ("double", np.float64)}
# These are the functions that numpy lacks, or has under another name.
_REFERENCES: dict[str, Callable[..., Any]] = {
    "exp10": lambda x: 10**x,
    "pow": np.power,
    "powr": np.power,
    "rsqrt": lambda x: x**-0.5,
    "recip": np.reciprocal,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "fma": lambda a, b, c: a * b + c,
    "mad": lambda a, b, c: a * b + c,
    "clamp": np.clip,
    "mix": lambda a, b, share: a + (b - a) * share,
}


@contextmanager
def _named(what: str) -> Iterator[None]:
    """Says in a fault which of the several builds or functions it is about."""
    try:
        yield
    except BuildError as error:
        raise BuildError(f"{what}: {error}", error.log) from None
    except WrongResult as error:
        raise WrongResult(f"{what}: {error}") from None


class Builtins(Elementwise):
    """A kernel that calls each function once, and writes one row of results for each."""

    def arguments(self) -> Sequence[Any]:
        self.calls = _CALL.findall(kernel_source("builtins"))
        return [seeded(self.items, np.float32), np.zeros(self.items * len(self.calls), np.float32)]

    def layout(self, index: int) -> tuple[int, int]:
        return len(self.calls) if index else 1, self.repeats

    def check(self) -> None:
        self._expect_rows(self.output(1), relaxed=bool(self.benchmark.options))
        if "source" not in self.rig.device.abilities or self.rig.device.api == "cuda":
            return  # The options and extensions are those of an OpenCL compiler.
        for options in OTHER_OPTIONS:
            with _named(f"with {options}"):
                rows = self._computed(self.benchmark.source, options, "builtins", *self.inputs)
                self._expect_rows(rows, relaxed=True)
        for extension, (name, dtype) in _PRECISIONS.items():
            if extension in self.rig.device.extensions:
                with _named(f"in {name} precision"):
                    self._check_precision(extension, name, seeded(self.items, dtype))

    def _check_precision(self, extension: str, name: str, x: NDArray[Any]) -> None:
        source = f"#pragma OPENCL EXTENSION {extension} : enable\n{kernel_source('precision')}"
        found = self._computed(source, f"-DREAL={name}", "precision", x, np.zeros_like(x))
        expect(found, 2 * x + 1, 16 * float(np.finfo(x.dtype).eps))

    def _computed(
        self, source: str, options: str, kernel: str, given: NDArray[Any], zeros: NDArray[Any]
    ) -> NDArray[Any]:
        buffers = [self.upload(given), self.upload(zeros)]
        program = self.programs.get(source, options)
        self.run(self.context.launcher(program, kernel, buffers, [self.items], None))
        return self.download(buffers[1], zeros.size, zeros.dtype)

    def _expect_rows(self, rows: NDArray[Any], relaxed: bool) -> None:
        x = self.inputs[0]
        values = {"x": x, "-x": -x, "y": x + 1, "h": x / 2, "0.75f": 0.75, "1.25f": 1.25}
        for (name, arguments), row in zip(self.calls, rows.reshape(-1, x.size), strict=True):
            plain = name.removeprefix("native_").removeprefix("half_")
            reference = _REFERENCES.get(plain) or getattr(np, plain)
            expected = reference(*(values[word] for word in arguments.split(", ")))
            with _named(name):
                is_exact = name == plain and not relaxed
                expect(row, expected, self.context.math_tolerance if is_exact else _RELAXED)
