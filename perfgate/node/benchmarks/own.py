"""These workloads run the user's own kernels and Python benchmarks."""

import hashlib
import inspect
import math
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.model.closeness import mismatch, tolerances
from perfgate.model.profile import Output, Setup
from perfgate.model.shaders import is_shader
from perfgate.node.backends.base import LocalMemory, OpenDevice
from perfgate.node.benchmarks.build import new_salt
from perfgate.node.benchmarks.frameworks import framework_waits
from perfgate.node.benchmarks.own_code import blamed_on, function_of
from perfgate.node.benchmarks.workload import (
    SEED,
    Launched,
    OwnError,
    Queued,
    Samples,
    WrongResult,
    seeded,
    timed,
)
from perfgate.node.sources import salted

WHOLE_UP_TO = 2**26  # Of a larger output, this many bytes are compared, evenly spaced.
SAMPLED = 64  # A stored baseline keeps this many values of each output.
_WORTH_CONFIRMING = 1.0  # A build of more seconds is timed twice, since it may fail the gate.


def outputs_file(scratch: Path, benchmark: str) -> Path:
    return scratch / f"outputs-{hashlib.sha256(benchmark.encode()).hexdigest()[:16]}.npz"


def _generated(arg: Mapping[str, Any], index: int) -> NDArray[Any]:
    count, dtype, fill = arg["count"], np.dtype(arg["type"]), arg.get("fill")
    if fill is None:
        return seeded(count, dtype, arg.get("seed", index))
    if not isinstance(fill, str):
        return np.full(count, fill, dtype)
    generator = np.random.default_rng([SEED, arg.get("seed", index)])
    values: NDArray[Any]
    if fill == "uniform":
        draw = generator.uniform if dtype.kind == "f" else generator.integers
        values = draw(arg["low"], arg["high"], count)
    elif fill == "normal":
        values = generator.normal(size=count)
    else:
        values = generator.permutation(count) if fill == "shuffled" else np.arange(count)
    return values.astype(dtype)


class OwnKernel(Launched):
    """A workload that launches the user's kernel on the arguments that the matrix describes."""

    def arguments(self) -> Sequence[Any]:
        assert self.benchmark.own
        self.own = self.benchmark.own
        args = self.params["args"]
        buffers = [n for n, arg in enumerate(args) if "count" in arg]
        self.outputs = [n for n in buffers if args[n].get("output")] or buffers
        return [self._argument(arg, index) for index, arg in enumerate(args)]

    def _argument(self, arg: Mapping[str, Any], index: int) -> Any:
        if "file" in arg:
            try:
                loaded = np.load(Path(self.own.folder, arg["file"]), allow_pickle=False)
            except (OSError, ValueError) as error:
                raise OwnError(f"cannot read {arg['file']} on this node: {error}") from None
            return np.ascontiguousarray(loaded, arg["type"]).ravel()
        if "local" in arg:
            return LocalMemory(arg["local"])
        if "count" in arg:
            return _generated(arg, index)
        return np.dtype(arg["type"]).type(arg["value"])

    def _results(self) -> list[NDArray[Any]]:
        """Returns the outputs of one launch on fresh inputs."""
        for buffer, value in zip(self.bound, self.inputs, strict=True):
            if isinstance(value, np.ndarray):
                self.run(self.context.writer(buffer, value))
        self.run(self.submit)
        self.bytes_to_host = 0
        buffers = ((self.bound[n], self.inputs[n]) for n in self.outputs)
        return [self.download(buffer, like.size, like.dtype) for buffer, like in buffers]

    def _expected(self) -> list[NDArray[Any]]:
        copies = {n: a.copy() for n, a in enumerate(self.inputs) if not isinstance(a, LocalMemory)}
        with blamed_on(self.own, ()):
            returned = function_of(self.own)(*copies.values())
            if returned is None:
                if all(np.array_equal(copies[n], self.inputs[n]) for n in self.outputs):
                    raise OwnError(f"{self.own.function} returns nothing, and changes no output")
                return [copies[n] for n in self.outputs]
            arrays = [np.ravel(a) for a in (returned if type(returned) is tuple else [returned])]
        given, wanted = [a.size for a in arrays], [self.inputs[n].size for n in self.outputs]
        if given != wanted or any(array.dtype.kind not in "biuf" for array in arrays):
            raise OwnError(
                f"{self.own.function} returns arrays of sizes {given}, and the outputs have "
                f"{wanted}; mark each buffer that it returns with `output: true`"
            )
        return arrays

    def check(self) -> None:
        if not self.own.function:
            self.run(self.submit)
            return
        for n, actual, expected in zip(
            self.outputs, self._results(), self._expected(), strict=True
        ):
            allowed = tolerances(expected, actual.dtype, self.own.rtol, self.own.atol)
            if problem := mismatch(actual, expected, *allowed):
                raise WrongResult(f"argument {n + 1} is not as {self.own.function} says: {problem}")

    def described(self) -> Setup:
        """Without a reference, this also keeps the repeatable outputs for the other side."""
        setup = super().described()
        if setup.build_seconds and setup.build_seconds > _WORTH_CONFIRMING:
            setup = replace(setup, build_seconds=min(setup.build_seconds, self._built_again()))
        if self.own.function or not self.own.is_checked:
            return setup
        outputs, whole = [], dict[str, Any]()
        for n, first, again in zip(self.outputs, self._results(), self._results(), strict=True):
            step = math.ceil(first.nbytes / WHOLE_UP_TO)
            first, again = first[::step], again[::step]
            allowed = tolerances(first, first.dtype, self.own.rtol, self.own.atol)
            if not mismatch(again, first, *allowed):
                few = first[np.linspace(0, first.size - 1, min(SAMPLED, first.size), dtype=int)]
                values = tuple(float(value) if np.isfinite(value) else None for value in few)
                outputs.append(Output(n + 1, values, *allowed))
            whole[str(n + 1)] = first
        with suppress(OSError):
            path = outputs_file(self.programs.scratch, self.benchmark.name)
            np.savez(path, **whole)
        return replace(setup, bytes_to_host=self.bytes_to_host, outputs=tuple(outputs))

    def _built_again(self) -> float:
        """The seconds of a build that no cache can serve, now that the compiler is loaded."""
        source = self.benchmark.source
        start = 'extern "C" __global__ void' if "__global__" in source else "kernel void"
        if is_shader(source):
            source = salted(source, new_salt())
        else:
            source += f"\n{start} perfgate_salt_{new_salt()}() {{}}\n"
        return timed(lambda: self.context.build(source, self.benchmark.options))[1] / 1e9


class OwnFunction(Queued):
    """A workload whose set-up is the user's function, which returns what to time and a check."""

    one_event = False
    _has_run = False

    def set_up(self) -> None:
        assert self.benchmark.own
        self.own = self.benchmark.own
        device = OpenDevice(self.rig.device, **self.context.native())
        with blamed_on(self.own, self.rig.backend.errors):
            made = function_of(self.own)(device, **self.params["parameters"])
        parts = made if isinstance(made, tuple) else (made,)
        if not 1 <= len(parts) <= 2 or not all(map(callable, parts)):
            raise OwnError(
                f"{self.own.function} must return the function to time, or that and a check; "
                f"it returned {type(made).__name__}"
            )
        self.submit, *self._checks = parts

    def finisher(self) -> Callable[[], object]:
        waits = [self.context.drain, *framework_waits(self.rig.device)]
        return lambda: [wait() for wait in waits]

    def check(self) -> None:
        with blamed_on(self.own, self.rig.backend.errors):
            self._call_once()
            for check in self._checks:
                if (returned := check()) is None:
                    continue
                is_plain = isinstance(returned, bool | np.bool_ | np.ndarray)
                if not is_plain or np.asarray(returned).dtype != bool:
                    raise OwnError(
                        f"the check of {self.own.function} must return nothing, True, False or an "
                        f"array of those; it returned {type(returned).__name__}"
                    )
                if not np.all(returned):
                    raise WrongResult(f"the check of {self.own.function} returned False")

    def _call_once(self) -> None:
        returned = self.submit()
        if inspect.isawaitable(returned) or isinstance(returned, Generator | AsyncGenerator):
            raise OwnError(
                f"what {self.own.function} returns is async or a generator, so a call of it does "
                "no work; return a plain function that runs it to its end"
            )
        self.finisher()()
        self._has_run = True

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        with blamed_on(self.own, self.rig.backend.errors):
            if not self._has_run:
                self._call_once()  # A function may import its framework only when it is called.
            return super().block(calls, warm_ups, wanted)
