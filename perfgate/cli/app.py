"""The entry point. Commands import what they need as they run, so --help is quick."""

import gc
import os
import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import Annotated

import typer

from perfgate.cli import (
    baselines,
    bisect,
    canary,
    doctor,
    grid,
    judging,
    machines,
    records,
    setup,
    stacks,
)
from perfgate.cli.flags import StrictGroup
from perfgate.cli.streams import forgive_failures, stdout_failure
from perfgate.cli.withdrawal import withdraw_verdict
from perfgate.model.errors import InputError, StackError
from perfgate.model.git import ABORT, BAD, GOOD, SKIP
from perfgate.version import __version__

_EXIT_BAD_INPUT, _EXIT_BROKEN = 2, 4

app = typer.Typer(
    cls=StrictGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 pass, 1 regression, 2 bad usage or input, 3 inconclusive, 4 broken.",
)
for command in (
    setup.init,
    judging.gate,
    grid.grid,
    judging.run,
    judging.compare,
    bisect.bisect,
    bisect.bundle,
    doctor.doctor,
    doctor.selftest,
    records.history,
    records.export,
    canary.outliers,
    judging.calibrate,
    setup.schema,
):
    # `compare` has its own message for a glob that the shell has expanded into many paths.
    app.command(context_settings={"allow_extra_args": command is judging.compare})(command)
app.command(hidden=True)(canary.agent)
app.add_typer(canary.app, name="canary")
app.add_typer(baselines.app, name="baseline")
app.add_typer(machines.app, name="machines")
app.add_typer(stacks.app, name="stacks")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"perfgate {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print it.")
    ] = False,
) -> None:
    """A performance gate for GPU and accelerator drivers."""


def _end(number: int, frame: FrameType | None) -> None:
    """Unwinds the stack, so that half-made files go. The exit code is the shell's for a signal."""
    raise SystemExit(128 + number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number is signal.SIGINT:
            signal.signal(number, _end)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin.
    gc.set_threshold(100_000)  # Otherwise collections take a tenth of the start.
    forgive_failures()
    code = _run()
    if problem := stdout_failure():
        typer.echo(f"warning: {problem}", err=True)
    if code == _EXIT_BAD_INPUT:
        with suppress(InputError):  # The first error has been shown, and it matters more.
            withdraw_verdict(sys.argv[1:], failed=True)
    # `git bisect run` would take any other failure for a bad commit.
    sys.exit(ABORT if _is_git_bisect() and code not in (GOOD, BAD, SKIP) else code)


def _is_git_bisect() -> bool:
    return "--git-bisect" in sys.argv


def _check_home_for_completion() -> None:
    """Refuses --install-completion without a writable home.

    Typer writes the completion into the home folder, and does not check that there is one.
    """
    home = os.path.expanduser("~")  # noqa: PTH111 - Path.home raises where there is none
    if "--install-completion" in sys.argv and not os.access(home, os.W_OK):
        raise InputError(
            f"user id {os.getuid()} has no home folder that it can write to",
            "Set HOME, or print the script with --show-completion.",
        )


def _run() -> int:
    try:
        withdraw_verdict(sys.argv[1:])
        _check_home_for_completion()
        app(prog_name="perfgate")
    except SystemExit as end:
        return int(end.code or 0)
    except InputError as error:
        from perfgate.cli.common import adapted
        from perfgate.report.words import for_log

        said = InputError(adapted(error.problem), adapted(error.remedy), error.place)
        typer.echo("error: " + for_log(str(said)).replace("\n", "\n  "), err=True)
        if error.to_paste:
            typer.echo(for_log(error.to_paste), err=True)
        return SKIP if isinstance(error, StackError) and _is_git_bisect() else _EXIT_BAD_INPUT
    except Exception:
        import traceback

        from perfgate.scrubber.text import hide

        # Python's own exit code would read as a regression.
        typer.echo(hide(traceback.format_exc()), err=True, nl=False)
        typer.echo("error: this is a bug in perfgate, and no verdict; please report it.", err=True)
        return _EXIT_BROKEN
    return 0
