"""canary, with judge, status, rollback and watch; and the agent that runs on a node."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from perfgate.cli.options import (
    DEFAULT_MATRIX,
    Budget,
    Candidate,
    Globs,
    Here,
    Json,
    Matrix,
    Nodes,
    OptionalMatrix,
    Skus,
    StackName,
)

if TYPE_CHECKING:
    from perfgate.canary.verdict import FleetVerdict

app = Typer(rich_markup_mode=None, epilog="Exit codes: 0 GO, 3 HOLD, 1 STOP; the worst SKU counts.")
OUT = Path("reports/canary")
Out = Annotated[Path, Option(metavar="DIR", help="For the fleet page.")]
State = Annotated[
    Path | None, Option(metavar="DIR", help="The journal's; else rollout/ beside the matrix.")
]
Apply = Annotated[bool, Option("--apply", help="Do it. Without this, nothing changes.")]


class Part(StrEnum):
    DRIVER = "driver"
    IMAGE = "image"


def _folder(state: Path | None, matrix: Path) -> Path:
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
def canary(
    context: Context,
    apply: Apply = False,
    matrix: Matrix = DEFAULT_MATRIX,
    baseline: Annotated[
        str | None, Option(metavar="STACK", help="What the nodes run; else the known-good one.")
    ] = None,
    candidate: Candidate = None,
    sku: Skus = None,
    nodes: Nodes = None,
    globs: Globs = None,
    budget: Budget = None,
    state: State = None,
    out: Out = OUT,
    as_json: Json = False,
) -> None:
    """Roll a stack out over the fleet in waves, and back if it does harm."""
    from perfgate.model.errors import InputError

    if context.invoked_subcommand:
        if any((apply, baseline, candidate, sku, nodes, globs, budget, state, as_json)) or (
            (matrix, out) != (DEFAULT_MATRIX, OUT)
        ):
            remedy = f"Put them after it: `perfgate canary {context.invoked_subcommand} ...`."
            raise InputError("flags stand before the subcommand", remedy)
        return
    from perfgate.canary import rollout
    from perfgate.canary import terminal as fleet
    from perfgate.cli import common
    from perfgate.measure import selection
    from perfgate.store.files import check_writable
    from perfgate.store.journal import JOURNAL
    from perfgate.store.reports import REPORT

    plan, folder = common.plan_with(matrix, budget), _folder(state, matrix)
    chosen = selection.selection_of(plan, sku or (), globs or (), nodes or ())
    begun = rollout.plan_rollout(chosen, baseline, candidate, folder)
    if not apply:
        earlier = str(folder) if (folder / JOURNAL).exists() else None
        if as_json:
            sys.stdout.write(fleet.render_plan_json(begun, plan.canary))
        common.show(fleet.render_plan(begun, plan.canary, earlier), stderr=as_json)
        return
    check_writable(out / REPORT)
    with common.progress() as progress:
        verdict = rollout.roll_out(chosen, begun, folder, progress)
    _finish(verdict, matrix, out, as_json)


@app.command()
def judge(
    before: Annotated[Path, Argument(help="One result file for each node, named after it.")],
    after: Annotated[Path, Argument(help="The same, after the change.")],
    controls: Annotated[
        list[str] | None,
        Option("--control", metavar="NODE", help="It stayed on the old stack. Repeatable."),
    ] = None,
    matrix: OptionalMatrix = None,
    out: Out = OUT,
    as_json: Json = False,
) -> None:
    """Judge two folders of results, which any tool may gather."""
    from perfgate.canary.folders import judge_folders
    from perfgate.cli import common
    from perfgate.measure.selection import named_nodes

    named = set(named_nodes("--control", controls or ()))
    _finish(judge_folders(before, after, named, common.plan_if_any(matrix)), matrix, out, as_json)


@app.command()
def status(
    matrix: Matrix = DEFAULT_MATRIX, state: State = None, out: Out = OUT, as_json: Json = False
) -> None:
    """Show where the rollout stands, from its journal."""
    from perfgate.canary.rollout import journalled

    _finish(journalled(_folder(state, matrix)).verdict(), matrix, out, as_json)


@app.command()
def rollback(
    apply: Apply = False,
    only: Annotated[Part | None, Option(help="Else both.")] = None,
    matrix: Matrix = DEFAULT_MATRIX,
    sku: Skus = None,
    state: State = None,
    out: Out = OUT,
    as_json: Json = False,
) -> None:
    """Roll every touched node back, and measure it again. Exits 0 if all have recovered."""
    from perfgate.canary import rollout
    from perfgate.cli import common
    from perfgate.measure import selection
    from perfgate.model.units import some

    folder = _folder(state, matrix)
    so_far = rollout.journalled(folder)
    skus = rollout.chosen_skus(so_far, sku or ())
    if not apply:
        for course in (so_far.courses[name] for name in skus):
            touched = some([node for node in course.nodes if node in so_far.changed], 40)
            common.say(f"{course.sku}: back to {course.old}: {touched or 'no node'}", as_json)
        common.say("Nothing was changed. Add --apply to do this.", as_json)
        return
    chosen = selection.selection_of(
        common.plan_with(matrix), list(so_far.courses), so_far.begun.globs
    )
    with common.progress() as progress:
        verdict, whole = rollout.roll_back(chosen, folder, skus, only, progress)
    _finish(verdict, matrix, out, as_json, 0 if whole else 1)


@app.command()
def watch(
    prometheus: Annotated[
        Path, Option(metavar="FILE", help="For the metrics, such as .../textfile/perfgate.prom.")
    ],
    stack: StackName = None,
    matrix: Matrix = DEFAULT_MATRIX,
    sku: Skus = None,
    nodes: Nodes = None,
    here: Here = False,
    globs: Globs = None,
    budget: Budget = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = Path("reports/watch"),
    as_json: Json = False,
) -> None:
    """Hold each node against its stored baseline, for a timer to run. Exits as `gate` does."""
    import time

    from perfgate.cli import common, verdicts
    from perfgate.gate import gate, publish
    from perfgate.measure import selection
    from perfgate.model.plan import STORED
    from perfgate.report.prometheus import render_prometheus
    from perfgate.store.files import check_writable, write_atomically
    from perfgate.store.reports import REPORT

    plan = common.plan_with(matrix, budget)
    chosen = selection.selection_of(plan, sku or (), globs or (), nodes or (), here)
    for path in (prometheus, out / REPORT):
        check_writable(path)
    with common.progress() as progress:
        result = gate.gate(chosen, STORED, stack, False, progress)
    # The exporter runs as another user.
    write_atomically({prometheus: render_prometheus(result.comparison, time.time())}, mode=0o644)
    made_by = common.invocation(matrix, out)
    report = publish.publish(out, result.comparison, made_by, None, result.candidate)
    verdicts.show_verdict(result.comparison, as_json, report, made_by)
    raise Exit(result.comparison.verdict.exit_code)


def agent(request: Annotated[Path | None, Argument(help="Else stdin.")] = None) -> None:
    """Do one job for a controller. Transports start this."""
    from perfgate.agent import serve
    from perfgate.store.files import read_bytes

    sys.stdout.buffer.write(serve(read_bytes(request) if request else sys.stdin.buffer.read()))
