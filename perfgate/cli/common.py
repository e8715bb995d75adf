"""This module holds what running commands share: the console, progress and closing lines."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from perfgate.cli.options import DEFAULT_MATRIX
from perfgate.model.plan import Plan
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import plain

LOG_WIDTH = 200  # A CI log has no width of its own.
_BAR_WIDTH = 20


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, width=None if stream.isatty() else LOG_WIDTH, highlight=False)


def show(parts: Iterable[RenderableType], stderr: bool = False) -> None:
    out = console(stderr)
    for part in parts:
        out.print(part, soft_wrap=isinstance(part, Text))


def say(text: str, stderr: bool = False) -> None:
    show([plain(text)], stderr)


def invocation(matrix: Path | None = None, out: Path | None = None) -> Invocation:
    return Invocation(tuple(sys.argv[1:]), None if matrix == DEFAULT_MATRIX else matrix, out)


def conclude(
    *,
    document: Callable[[], str] | None,
    parts: Iterable[RenderableType],
    steps: Iterable[tuple[str, str]],
    report: Path | None,
    closing: RenderableType,
) -> None:
    """Prints a command's result. If there is a JSON document, stdout holds nothing else."""
    if document:
        sys.stdout.write(document())
    else:
        show(parts)
    ending = [plain(f"to {purpose}: {command}") for purpose, command in steps]
    if report:
        ending.append(plain(f"report: {report}"))
    show([*ending, closing], stderr=document is not None)


def plan_if_any(matrix: Path | None) -> Plan | None:
    """Reads the named matrix, or else the default one if it exists."""
    if matrix is None and not DEFAULT_MATRIX.exists():
        return None
    from perfgate.matrix.load import load_plan

    return load_plan(matrix or DEFAULT_MATRIX)


class _TerminalProgress(Progress):
    """Progress that is shown on stderr."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def note(self, text: str) -> None:
        self._live.console.print(plain(text), soft_wrap=True)

    def status(self, text: str, done: float | None = None) -> None:
        if self._live.is_started:
            filled = round(_BAR_WIDTH * min(done or 0, 1))
            bar = "" if done is None else f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] "
            self._live.update(plain(bar + text, "dim"), refresh=True)


@contextmanager
def progress() -> Iterator[Progress]:
    """Prints notes on stderr, and a status line too if that is a terminal."""
    # A thread that refreshed the line would take a core from the benchmarks.
    live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
    if sys.stderr.isatty():
        live.start()
    try:
        yield _TerminalProgress(live)
    finally:
        live.stop()
