"""What the commands share once they run: the console, progress, and turning flags into a scope."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from perfgate.cli.options import DEFAULT_MATRIX
from perfgate.model.errors import InputError, suggest
from perfgate.model.plan import Plan
from perfgate.model.units import parse_seconds
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.report.terminal import plain

LOG_WIDTH = 200  # a CI log has no width of its own
_BAR = 20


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
    document: Callable[[], str] | None,
    parts: Iterable[RenderableType],
    steps: Iterable[tuple[str, str]],
    report: Path | None,
    closing: RenderableType,
) -> None:
    """With a JSON document, stdout holds nothing else."""
    if document:
        sys.stdout.write(document())
    else:
        show(parts)
    ending = [plain(f"to {purpose}: {command}") for purpose, command in steps]
    show([*ending, *[plain(f"report: {report}")] * bool(report), closing], stderr=bool(document))


def seconds(flag: str, written: str) -> float:
    try:
        return parse_seconds(written)
    except ValueError as error:
        raise InputError(f"{flag}: {error}", f"Write it as in {flag} 30s.") from None


def plan_with(matrix: Path, budget: str | None = None, suites: list[str] | None = None) -> Plan:
    """The matrix, with what the flags replace."""
    from perfgate.matrix.values import Suite
    from perfgate.measure.selection import read_plan

    plan = read_plan(matrix)
    for suite in suites or ():
        if suite not in get_args(Suite):
            raise InputError(f"--suite: there is no '{suite}'", suggest(suite, get_args(Suite)))
    if suites:
        skus = {name: replace(sku, suites=tuple(suites)) for name, sku in plan.skus.items()}
        plan = replace(plan, skus=skus)
    if budget:
        plan = replace(plan, policy=plan.policy.with_each(budget=seconds("--budget", budget)))
    return plan


def plan_if_any(matrix: Path | None) -> Plan | None:
    if matrix is None and not DEFAULT_MATRIX.exists():
        return None
    from perfgate.matrix.load import load_plan

    return load_plan(matrix or DEFAULT_MATRIX)


class _Shown(Progress):
    def __init__(self, live: Live) -> None:
        self._live = live

    def note(self, text: str) -> None:
        self._live.console.print(plain(text), soft_wrap=True)

    def status(self, text: str, done: float | None = None) -> None:
        if self._live.is_started:
            filled = round(_BAR * min(done or 0, 1))
            bar = "" if done is None else f"[{'#' * filled}{'.' * (_BAR - filled)}] "
            self._live.update(plain(bar + text, "dim"), refresh=True)


@contextmanager
def progress() -> Iterator[Progress]:
    """Notes on stderr, and on a terminal a status line too."""
    # No refreshing thread: it would take a core from the benchmarks.
    live = Live(console=console(stderr=True), auto_refresh=False, transient=True)
    if sys.stderr.isatty():
        live.start()
    try:
        yield _Shown(live)
    finally:
        live.stop()
