"""This module defines the commands `baseline accept`, `baseline list` and `baseline show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from perfgate.cli.options import (
    DEFAULT_MATRIX,
    Matrix,
    Rounds,
    StackName,
)
from perfgate.cli.selection import SelectionFlags, selection_flags

app = Typer(
    help="Keep the stored baselines under baselines/.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
@selection_flags()
def accept(
    flags: SelectionFlags,
    files: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Run files; else it measures now.")
    ] = None,
    stack: StackName = None,
    runs: Annotated[int, Option(min=1, metavar="N", help="How many runs to measure.")] = 5,
    replace: Annotated[bool, Option("--replace", help="Drop the runs stored so far.")] = False,
    rounds: Rounds = None,
) -> None:
    """Add runs to the baselines of their devices."""
    from perfgate.cli import common
    from perfgate.gate import baselines
    from perfgate.model.errors import InputError
    from perfgate.model.units import count
    from perfgate.stats.drift import MIN_RUNS
    from perfgate.store.results import load_run

    plan = flags.plan()
    selects = flags.skus or flags.nodes or flags.suites or flags.globs or flags.budget
    if files and (stack or rounds or selects):
        problem = "flags such as --sku, -k and --budget are for measuring, not for run files"
        raise InputError(problem, "Leave out either them or the files.")
    with common.progress() as progress:
        if files:
            loaded = {str(file): load_run(file) for file in files}
            accepted = baselines.accept(plan.baselines, loaded, replace, progress)
        else:
            chosen = flags.select(plan)
            accepted = baselines.measure_and_accept(chosen, stack, runs, rounds, replace, progress)
    for path, baseline in accepted.items():
        short = ", ".join(n for n in baseline.benchmarks if baseline.runs_of(n) < MIN_RUNS)
        line = f"{path} holds {count(len(baseline.runs), 'run')}."
        if short:
            line += f" It takes {MIN_RUNS} to measure drift, so these cannot pass yet: {short}."
        common.say(line)


@app.command("list")
def list_baselines(matrix: Matrix = DEFAULT_MATRIX) -> None:
    """Show one line for each stored baseline."""
    from perfgate.cli import common
    from perfgate.gate.baseline_tables import overview
    from perfgate.store.baselines import read_baselines

    stored = read_baselines(matrix.parent / "baselines")
    if stored:
        common.show([overview(stored.values())])
    else:
        common.say("No baseline is stored. Store one with `perfgate baseline accept`.")


@app.command()
def show(
    sku: Annotated[str | None, Argument(help="Else all.")] = None, matrix: Matrix = DEFAULT_MATRIX
) -> None:
    """Show a SKU's stored levels, and their drift between runs."""
    from perfgate.cli import common
    from perfgate.gate.baseline_tables import details
    from perfgate.model.errors import InputError, Place
    from perfgate.store.baselines import read_baselines

    folder = matrix.parent / "baselines"
    stored = read_baselines(folder, sku)
    if not stored:
        remedy = (
            "`perfgate baseline list` shows what is, and `perfgate baseline accept` stores one."
        )
        raise InputError(
            f"no baseline is stored for {sku or 'any SKU'}", remedy, Place(str(folder))
        )
    common.show(part for path, baseline in stored.items() for part in details(str(path), baseline))
