"""This module defines `canary` with its subcommands, and the agent that runs on a node."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from perfgate.cli.options import (
    CANARY_OUT,
    DEFAULT_MATRIX,
    WATCH_OUT,
    Candidate,
    Json,
    Matrix,
    OptionalMatrix,
    StackName,
)
from perfgate.cli.selection import SelectionFlags, Skus, selection_flags
from perfgate.model.errors import InputError
from perfgate.store.reports import CANARY_FILES, GATE_FILES, JOURNAL, JOURNALS, METRICS

if TYPE_CHECKING:
    from perfgate.canary.verdict import FleetVerdict

app = Typer(rich_markup_mode=None, epilog="Exit codes: 0 GO, 3 HOLD, 1 STOP; the worst SKU counts.")
Out = Annotated[Path, Option(metavar="DIR", help="For the fleet page.")]
State = Annotated[
    Path | None, Option(metavar="DIR", help="The journal's; else rollout/ beside the matrix.")
]
Apply = Annotated[bool, Option("--apply", help="Do it. Without this, nothing changes.")]


class RollbackTarget(StrEnum):
    """What `canary rollback --only` can roll back."""

    DRIVER = "driver"
    IMAGE = "image"


def _state_folder(state: Path | None, matrix: Path) -> Path:
    return state or matrix.parent / "rollout"


def _finish(
    verdict: "FleetVerdict", matrix: Path | None, out: Path, as_json: bool, code: int | None = None
) -> None:
    from perfgate.canary.publish import publish_fleet
    from perfgate.cli import common, verdicts

    made_by = common.invocation(matrix, out)
    verdicts.show_fleet(verdict, as_json, publish_fleet(out, verdict, made_by), made_by)
    raise Exit(verdict.exit_code if code is None else code)


@app.callback(invoke_without_command=True)
@selection_flags(without=("here", "suites"))
def canary(
    context: Context,
    flags: SelectionFlags,
    apply: Apply = False,
    baseline: Annotated[
        str | None, Option(metavar="STACK", help="What the nodes run; else the known-good one.")
    ] = None,
    candidate: Candidate = None,
    state: State = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
) -> None:
    """Roll a stack out over the fleet in waves, and back if it does harm."""
    if context.invoked_subcommand:
        own = apply or baseline or candidate or state or as_json or out != CANARY_OUT
        if own or flags != SelectionFlags():
            remedy = f"Put them after it: `perfgate canary {context.invoked_subcommand} ...`."
            raise InputError("flags stand before the subcommand", remedy)
        return
    from perfgate.canary import rollout, terminal
    from perfgate.cli import common
    from perfgate.store.owned import OwnedFolder

    chosen = flags.select()
    plan, folder = chosen.plan, _state_folder(state, flags.matrix)
    begun = rollout.plan_rollout(chosen, baseline, candidate, folder)
    if not apply:
        earlier = str(folder) if (folder / JOURNAL).exists() else None
        if as_json:
            sys.stdout.write(terminal.render_plan_json(begun, plan.canary))
        common.show(terminal.render_plan(begun, plan.canary, earlier), stderr=as_json)
        return
    OwnedFolder(folder).check(*JOURNALS)
    OwnedFolder(out).prepare(*CANARY_FILES)
    with common.progress() as progress:
        verdict = rollout.roll_out(chosen, begun, folder, progress)
    _finish(verdict, flags.matrix, out, as_json)


@app.command()
def judge(
    before: Annotated[Path, Argument(help="One result file for each node, named after it.")],
    after: Annotated[Path, Argument(help="The same, after the change.")],
    controls: Annotated[
        list[str] | None,
        Option("--control", metavar="NODE", help="It stayed on the old stack. Repeatable."),
    ] = None,
    skus: Skus = None,
    matrix: OptionalMatrix = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
) -> None:
    """Judge two folders of results, which any tool may gather."""
    from perfgate.canary.folders import judge_folders
    from perfgate.cli import common
    from perfgate.measure.selection import named_nodes

    named = set(named_nodes("--control", controls or ()))
    verdict = judge_folders(before, after, named, common.plan_if_any(matrix), skus or ())
    _finish(verdict, matrix, out, as_json)


@app.command()
def status(
    matrix: Matrix = DEFAULT_MATRIX,
    state: State = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
) -> None:
    """Show where the rollout stands, from its journal."""
    from perfgate.canary.rollout import journalled

    _finish(journalled(_state_folder(state, matrix)).verdict(), matrix, out, as_json)


@app.command()
@selection_flags("matrix", "skus")
def rollback(
    flags: SelectionFlags,
    apply: Apply = False,
    only: Annotated[RollbackTarget | None, Option(help="Else both.")] = None,
    state: State = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
) -> None:
    """Roll every touched node back, and measure it again. Exits 0 if all have recovered."""
    from perfgate.canary import rollout
    from perfgate.cli import common
    from perfgate.model.units import some
    from perfgate.store.owned import OwnedFolder

    folder = _state_folder(state, flags.matrix)
    so_far = rollout.journalled(folder)
    skus = rollout.chosen_skus(so_far, flags.skus or ())
    if not apply:
        for course in (so_far.courses[name] for name in skus):
            touched = some([node for node in course.nodes if node in so_far.hooks.changed], 40)
            common.say(f"{course.sku}: back to {course.old}: {touched or 'no node'}", as_json)
        common.say("Nothing was changed. Add --apply to do this.", as_json)
        return
    chosen = SelectionFlags(
        flags.matrix, skus=list(so_far.courses), globs=list(so_far.begun.globs)
    ).select()
    OwnedFolder(out).prepare(*CANARY_FILES)
    with common.progress() as progress:
        verdict, whole = rollout.roll_back(chosen, folder, skus, only, progress)
    _finish(verdict, flags.matrix, out, as_json, 0 if whole else 1)


@app.command()
@selection_flags(without=("suites",))
def watch(
    flags: SelectionFlags,
    prometheus: Annotated[
        Path, Option(metavar="FILE", help="For the metrics, such as .../textfile/perfgate.prom.")
    ],
    stack: StackName = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = WATCH_OUT,
    as_json: Json = False,
) -> None:
    """Compare each node with its stored baseline, for a timer to run. Exits as `gate` does."""
    import time

    from perfgate.cli import common, verdicts
    from perfgate.gate import gate, publish
    from perfgate.model.plan import STORED
    from perfgate.report.prometheus import render_prometheus
    from perfgate.store.files import write_atomically
    from perfgate.store.owned import OwnedFolder, check_output_file
    from perfgate.store.recognition import is_metrics

    chosen = flags.select()
    OwnedFolder(out).prepare(*GATE_FILES)
    check_output_file(prometheus, is_metrics)
    with common.progress() as progress:
        result = gate.gate(chosen, STORED, stack, False, progress, use_kept=False)
    # The report has the same metrics, so the flag may well name that file.
    if prometheus.resolve() != (out / METRICS).resolve():
        metrics = render_prometheus(result.comparison, time.time())
        write_atomically({prometheus: metrics}, mode=0o644)
    made_by = common.invocation(flags.matrix, out)
    report = publish.publish(out, result.comparison, made_by, None, result.candidate)
    prometheus.chmod(0o644)  # The exporter runs as another user.
    verdicts.show_verdict(result.comparison, as_json, report, made_by)
    raise Exit(result.comparison.verdict.exit_code)


def agent(request: Annotated[Path | None, Argument(help="Else stdin.")] = None) -> None:
    """Do one job for a controller. Transports start this."""
    from perfgate.agent import serve
    from perfgate.store.files import read_bytes

    sys.stdout.buffer.write(serve(read_bytes(request) if request else sys.stdin.buffer.read()))
