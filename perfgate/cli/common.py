"""Holds what running commands share: the console, progress and closing lines."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from perfgate.cli.flags import values_by_flag
from perfgate.cli.options import DEFAULT_MATRIX
from perfgate.model.plan import Plan
from perfgate.progress import Progress, keeping_time
from perfgate.report.document import Document, Tone
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import in_one_screen, render_body, render_ending, styled

LOG_WIDTH = 200  # A CI log has no width of its own.
_SCREEN_WIDTH = 120
_BAR_WIDTH = 20


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, width=None if stream.isatty() else LOG_WIDTH, highlight=False)


def _print(parts: Iterable[RenderableType], stderr: bool) -> None:
    out = console(stderr)
    for part in parts:
        out.print(part, soft_wrap=isinstance(part, Text))


def say(text: str, stderr: bool = False) -> None:
    _print([styled(text)], stderr)


def show(document: Document, stderr: bool = False) -> None:
    _print([*render_body(document, console(stderr).width), *render_ending(document)], stderr)


def conclude(document: Document, json: str | None, report: Path | None, verbose: bool) -> None:
    """Prints a command's result. With `json`, stdout holds nothing else, and stderr the answer."""
    if json is None:
        width = console().width if verbose else min(console().width, _SCREEN_WIDTH)
        document = document if verbose else in_one_screen(document, width, str(report or ""))
        _print(render_body(document, width), stderr=False)
    else:
        sys.stdout.write(json)
    _print(render_ending(document, str(report or "")), stderr=json is not None)


def invocation(matrix: Path | None = None, out: Path | None = None) -> Invocation:
    return Invocation(tuple(sys.argv[1:]), None if matrix == DEFAULT_MATRIX else matrix, out)


def adapted(advice: str) -> str:
    """Returns the advice, with the user's matrix and selection in each command that it names."""
    values = values_by_flag(sys.argv[1:])
    return invocation(next(map(Path, values["-m"] + values["--matrix"]), None)).adapted(advice)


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
        self._live.console.print(styled(text), soft_wrap=True)

    def status(self, text: str, done: float | None = None) -> None:
        if self._live.is_started:
            filled = round(_BAR_WIDTH * min(done or 0, 1))
            bar = "" if done is None else f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] "
            self._live.update(styled(bar + text, Tone.SOFT), refresh=True)


@contextmanager
def progress(form: Callable[[Progress], Progress] = lambda shown: shown) -> Iterator[Progress]:
    """Prints notes and the time on stderr, and a status line too if that is a terminal.

    All lines pass through `form`, which may change how they look.
    """
    # A thread that refreshed the line would take a core from the benchmarks.
    live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
    if sys.stderr.isatty():
        live.start()
    try:
        with keeping_time(form(_TerminalProgress(live))) as shown:
            yield shown
    finally:
        live.stop()
