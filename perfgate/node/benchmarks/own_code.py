"""This module calls the user's Python, and tells its errors from the driver's."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from perfgate.model.benchmark import Own
from perfgate.node.benchmarks.workload import OwnError, WrongResult


@contextmanager
def blamed_on(own: Own, drivers: tuple[type[Exception], ...]) -> Iterator[None]:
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
