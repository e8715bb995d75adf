"""Runs the user's kernels and Python benchmarks, and tells their errors from the driver's."""

import ctypes
import hashlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import (
    AsyncGenerator,
    Callable,
    Collection,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.model.benchmark import Own
from perfgate.model.closeness import mismatch, seen_again, tolerances, with_spread
from perfgate.model.fingerprint import Device
from perfgate.model.profile import Output, Setup
from perfgate.model.shaders import is_shader
from perfgate.node.backends.base import LocalMemory
from perfgate.node.benchmarks.build import new_salt
from perfgate.node.benchmarks.returned import Part, is_lazy, parts_of, wait_for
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
from perfgate.node.sources import is_cuda, salted

LATER_CALLS = 2  # The trial looks at so many results of a function after its first.
_WORTH_CONFIRMING = 1.0  # A build of more seconds is timed twice, since it may fail the gate.


@contextmanager
def blamed_on(own: Own, drivers: tuple[type[Exception], ...]) -> Iterator[None]:
    # torch raises a plain RuntimeError for a wrong shape too, so that tells nothing of the driver.
    drivers = tuple(kind for kind in drivers if kind is not RuntimeError)
    passed_on: tuple[type[Exception], ...] = (OwnError, WrongResult, MemoryError, *drivers)
    try:
        yield
    except passed_on:
        raise
    except AssertionError as error:
        said = " ".join(str(error).split())[:300]
        raise WrongResult(f"an assertion of {own.function} failed: {said}".rstrip(": ")) from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename.startswith(own.folder)]
        message = f"{own.function} raised {type(error).__name__}: {error}"
        raise OwnError(message, "".join(traceback.format_list(theirs))) from None


@cache
def _module(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"perfgate_own_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def function_of(own: Own) -> Callable[..., Any]:
    file, _, name = str(own.function).rpartition(":")
    path = Path(own.folder, file)
    sys.path[:0] = [p for p in (str(path.parent), own.folder, *own.paths) if p not in sys.path[:8]]
    function: Callable[..., Any] | None = getattr(_module(path), name, None)
    if function is None:
        raise OwnError(f"{file} has no function '{name}'")
    return function


def framework_waits(device: Device) -> list[Callable[[], object]]:
    """Returns a wait for each framework that has started, since each has streams of its own."""
    waits: list[Callable[[], object]] = []
    if torch := sys.modules.get("torch"):
        # ROCm's build of torch calls itself cuda too.
        started = (getattr(torch, name, None) for name in ("cuda", "xpu"))
        waits += [api.synchronize for api in started if api and api.is_initialized()]
    if cupy := sys.modules.get("cupy"):
        waits.append(cupy.cuda.Device().synchronize)
    if not waits and device.api != "cuda":
        # This serves any other user of CUDA. Without a current context it only returns an error.
        with suppress(OSError):
            waits.append(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuCtxSynchronize)
    return waits


def outputs_file(scratch: Path, benchmark: str) -> Path:
    return scratch / f"outputs-{hashlib.sha256(benchmark.encode()).hexdigest()[:16]}.npz"


def _save_whole(scratch: Path, benchmark: str, parts: Sequence[Part]) -> None:
    """Leaves the values for the comparison with the other side. A launcher may hide the folder."""
    with suppress(OSError):
        names = [part.output.name for part in parts]
        np.savez(outputs_file(scratch, benchmark), *(part.values for part in parts), names=names)


def _outputs(parts: Sequence[Part]) -> tuple[Output, ...]:
    return tuple(part.output for part in parts)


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
            width = actual.itemsize if actual.dtype.kind == "f" else 0
            allowed = tolerances(expected, width, self.own.rtol, self.own.atol)
            if problem := mismatch(actual, expected, *allowed):
                raise WrongResult(f"argument {n + 1} is not as {self.own.function} says: {problem}")

    def described(self) -> Setup:
        """Returns what setting the kernel up showed.

        Without a reference, this also keeps the outputs for the other side.
        """
        setup = super().described()
        if setup.build_seconds and setup.build_seconds > _WORTH_CONFIRMING:
            setup = replace(setup, build_seconds=min(setup.build_seconds, self._built_again()))
        if self.own.function or not self.own.is_checked:
            return replace(setup, keeps_outputs=False)
        first, again = self._parts(), self._parts()
        _save_whole(self.programs.scratch, self.benchmark.name, first)
        outputs = tuple(
            with_spread(output, part.values, other.values)
            for output, part, other in zip(
                seen_again(_outputs(first), _outputs(again)), first, again, strict=True
            )
        )
        return replace(setup, bytes_to_host=self.bytes_to_host, outputs=outputs, keeps_outputs=True)

    def _parts(self) -> list[Part]:
        results = zip(self.outputs, self._results(), strict=True)
        return [Part.of(array, self.own, argument=n + 1) for n, array in results]

    def _built_again(self) -> float:
        """The seconds of a build that no cache can serve, now that the compiler is loaded."""
        source = self.benchmark.source
        start = 'extern "C" __global__ void' if is_cuda(source) else "kernel void"
        if is_shader(source):
            source = salted(source, new_salt())
        else:
            source += f"\n{start} perfgate_salt_{new_salt()}() {{}}\n"
        return timed(lambda: self.context.build(source, self.benchmark.options))[1] / 1e9


class OwnFunction(Queued):
    """A workload whose set-up is the user's function, which returns what to time and a check."""

    one_event = False
    settling_calls = 1  # The call that gives its outputs has come before.

    def set_up(self) -> None:
        assert self.benchmark.own
        self.own = self.benchmark.own
        self._device = self.context.for_user(self.rig.device)
        with blamed_on(self.own, self.rig.backend.errors):
            function, given = function_of(self.own), self.params["parameters"]
            takes_device = inspect.signature(function).parameters.keys() - given.keys()
            made = function(self._device, **given) if takes_device else function(**given)
        parts = made if isinstance(made, tuple) else (made,)
        if not 1 <= len(parts) <= 2 or not all(map(callable, parts)):
            raise OwnError(
                f"{self.own.function} must return the function to time, or that and a check; "
                f"it returned {type(made).__name__}"
            )
        self._function, *self._checks = parts
        self.submit = self._function
        self._first: list[Part] | None = None
        self._pending: list[object] = []  # These lazy results have not been waited for.

    def finisher(self) -> Callable[[], object]:
        waits = [self.context.drain, *framework_waits(self.rig.device)]
        if self.submit is not self._function:
            waits.insert(0, self._wait_for_pending)
        return lambda: [wait() for wait in waits]

    def _submit_lazy(self) -> object:
        self._pending.append(returned := self._function())
        return returned

    def _wait_for_pending(self) -> None:
        while self._pending:
            wait_for(self._pending.pop())

    def check(self) -> None:
        with blamed_on(self.own, self.rig.backend.errors):
            first = self._first_parts()
            if self.own.reference:
                self._check_against(replace(self.own, function=self.own.reference), first)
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

    def _check_against(self, reference: Own, actual: Sequence[Part]) -> None:
        with blamed_on(reference, ()):
            function, given = function_of(reference), dict(self.params["parameters"])
            if "device" in inspect.signature(function).parameters:
                given["device"] = self._device
            expected = parts_of(function(**given), self.own)
        if not expected:
            raise OwnError(f"{reference.function} returns nothing that can be compared")
        ours, theirs = (
            {part.output.name: part.shape for part in side} for side in (actual, expected)
        )
        if ours != theirs:
            raise WrongResult(f"it returns the shapes {ours}, and {reference.function} {theirs}")
        right = {part.output.name: part.values for part in expected}
        for part in actual:
            name = part.output.name
            allowed = tolerances(right[name], part.float_bytes, self.own.rtol, self.own.atol)
            if problem := mismatch(part.values, right[name], *allowed):
                raise WrongResult(f"{name} is not as {reference.function} says: {problem}")

    @property
    def _keeps_outputs(self) -> bool:
        return self.own.is_checked and not self.own.reference

    def first_outputs(self) -> tuple[Output, ...]:
        with blamed_on(self.own, self.rig.backend.errors):
            return _outputs(self._first_parts()) if self._keeps_outputs else ()

    def described(self) -> Setup:
        """Returns what setting the function up showed, with its outputs.

        The first call is the one on fresh inputs. Later ones show whether the result moves.
        """
        outputs = self.first_outputs()
        if self._keeps_outputs:
            with blamed_on(self.own, self.rig.backend.errors):
                _save_whole(self.programs.scratch, self.benchmark.name, self._first_parts())
                for _ in range(LATER_CALLS if outputs else 0):
                    outputs = seen_again(outputs, _outputs(self._call()), is_next_call=True)
        return replace(super().described(), outputs=outputs, keeps_outputs=self._keeps_outputs)

    def _first_parts(self) -> list[Part]:
        if self._first is None:
            self._first = self._call()
        return self._first

    def _call(self) -> list[Part]:
        """Makes an untimed call, which also shows whether the timed ones must wait for a result."""
        returned = self.submit()
        if inspect.isawaitable(returned) or isinstance(returned, Generator | AsyncGenerator):
            raise OwnError(
                f"what {self.own.function} returns is async or a generator, so a call of it does "
                "no work; return a plain function that runs it to its end"
            )
        if is_lazy(returned):
            self.submit, self._pending = self._submit_lazy, [returned]
        self.finisher()()
        return parts_of(returned, self.own) if self.own.is_checked else []

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        with blamed_on(self.own, self.rig.backend.errors):
            self._first_parts()  # A function may import its framework only when it is called.
            return super().block(calls, warm_ups, wanted)
