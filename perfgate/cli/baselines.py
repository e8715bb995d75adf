"""The commands that store, widen and show baselines."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, confirm

from perfgate.cli.options import (
    DEFAULT_MATRIX,
    Matrix,
    Rounds,
    StackName,
    Verbose,
)
from perfgate.cli.selection import SelectionFlags, selection_flags

if TYPE_CHECKING:
    from perfgate.model.baseline import Baseline
    from perfgate.model.plan import Plan
    from perfgate.model.target import Target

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
    keep: Annotated[bool, Option(help="Keep a copy of the node's driver, to duel with.")] = True,
    widen: Annotated[bool, Option("--widen", help="Then do as `baseline widen`.")] = False,
    verbose: Verbose = False,
) -> None:
    """Add runs to the baselines of their devices, and keep the driver that they measured."""
    from perfgate.cli import common
    from perfgate.gate import baselines
    from perfgate.gate.baselines import keep_drivers
    from perfgate.gate.forecast import forecast, stored_files
    from perfgate.model.errors import InputError
    from perfgate.readers.results import load_run

    plan = flags.plan()
    selects = flags.skus or flags.nodes or flags.suites or flags.globs or flags.budget
    loaded = {str(file): load_run(file) for file in files or () if not (rounds or selects)}
    has_choice = any(run.has_several_candidates for run in loaded.values())
    if files and (rounds or selects or (stack and not has_choice)):
        problem = "flags such as --sku, -k and --budget are for measuring, not for run files"
        raise InputError(problem, "Leave out either them or the files.")
    kept: dict[Target, str] = {}
    with common.progress() as progress:
        if files:
            loaded = {file: baselines.of_stack(run, file, stack) for file, run in loaded.items()}
            accepted = baselines.accept(
                plan.baselines, loaded, replace, progress, plan.policy.waivers
            )
        else:
            chosen = flags.select(plan)
            accepted = baselines.measure_and_accept(chosen, stack, runs, rounds, replace, progress)
            if keep:
                accepted, kept = keep_drivers(chosen, stack, accepted, progress)
    for sentence in stored_files(accepted, verbose):
        common.say(sentence)
    for sentence in forecast(list(accepted.values()), plan.policy, kept):
        common.say(common.adapted(sentence))
    if widen:
        _widen(list(accepted.values()), plan)
    if not (files or stack or replace):
        common.say(common.adapted("After an upgrade, run `perfgate gate --expect-change`."))


@app.command()
def widen(
    sku: Annotated[str | None, Argument(help="Else all.")] = None,
    matrix: Matrix = DEFAULT_MATRIX,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what it would allow.")] = False,
) -> None:
    """Show the tolerances that each baseline's drift needs, and write them. No duel uses them."""
    from perfgate.measure.selection import read_plan

    plan = read_plan(matrix)
    _widen(list(_stored(plan.baselines, sku).values()), plan, dry_run)


def _widen(baselines: "list[Baseline]", plan: "Plan", dry_run: bool = False) -> None:
    """Shows what would be allowed, and writes it unless a user at a terminal declines."""
    from perfgate.cli import common
    from perfgate.gate.baseline_tables import widening
    from perfgate.judge.holdable import holdable_tolerances, widened
    from perfgate.store.baselines import write_baselines

    holdable = holdable_tolerances(baselines, plan.policy)
    common.show(widening(holdable))
    is_wider = any(held.is_wider for held in holdable)
    is_asked = is_wider and sys.stdin.isatty() and sys.stdout.isatty()
    if dry_run or (is_asked and not confirm("Allow that?")):
        skus = {str(baseline.target.sku) for baseline in baselines}
        words = ["baseline", "widen", *(skus if len(skus) == 1 else ())]
        write = common.invocation(plan.path).command(*words)
        common.say(
            f"Nothing is written. To allow that: `{write}`" if is_wider else "Nothing is written."
        )
        return
    write_baselines(plan.baselines, widened(baselines, plan.policy))
    if is_wider:
        common.say("These are now written into the baselines. A duel keeps the policy's.")


def _stored(folder: Path, sku: str | None) -> "dict[Path, Baseline]":
    from perfgate.model.errors import InputError, Place
    from perfgate.store.baselines import read_baselines

    if stored := read_baselines(folder, sku):
        return stored
    remedy = "`perfgate baseline list` shows what is, and `perfgate baseline accept` stores one."
    raise InputError(f"no baseline is stored for {sku or 'any SKU'}", remedy, Place(str(folder)))


@app.command("list")
def list_baselines(matrix: Matrix = DEFAULT_MATRIX) -> None:
    """Show one line for each stored baseline."""
    from perfgate.cli import common
    from perfgate.gate.baseline_tables import overview
    from perfgate.store.baselines import read_baselines

    stored = read_baselines(matrix.parent / "baselines")
    if stored:
        common.show(overview(stored.values()))
    else:
        common.say(common.adapted("No baseline is stored. `perfgate baseline accept` stores one."))


@app.command()
def show(
    sku: Annotated[str | None, Argument(help="Else all.")] = None, matrix: Matrix = DEFAULT_MATRIX
) -> None:
    """Show a SKU's stored levels, and their drift between runs."""
    from perfgate.cli import common
    from perfgate.gate.baseline_tables import details
    from perfgate.judge.holdable import holdable_tolerances
    from perfgate.matrix.load import load_plan
    from perfgate.model.policy import Policy

    stored = _stored(matrix.parent / "baselines", sku)
    policy = load_plan(matrix).policy if matrix.exists() else Policy()
    holdable = holdable_tolerances(list(stored.values()), policy)
    for path, baseline in stored.items():
        common.show(details(str(path), baseline, holdable))
