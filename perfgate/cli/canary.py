"""Defines `canary` with its subcommands, `outliers`, and the agent that runs on a node."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from perfgate.cli.options import (
    CANARY_OUT,
    DEFAULT_MATRIX,
    OUTLIERS_OUT,
    WATCH_OUT,
    Candidate,
    Globs,
    Json,
    Matrix,
    OptionalMatrix,
    StackName,
    Verbose,
)
from perfgate.cli.selection import SelectionFlags, Skus, selection_flags
from perfgate.model.errors import InputError
from perfgate.store.reports import (
    CANARY_FILES,
    GATE_FILES,
    JOURNALS,
    METRICS,
    OUTLIER_FILES,
    ROLLOUT,
)

if TYPE_CHECKING:
    from perfgate.canary.running import Outlets
    from perfgate.canary.verdict import FleetVerdict
    from perfgate.cli.keeping import RolloutKeeping
    from perfgate.report.folder import Keep
    from perfgate.report.next_steps import Invocation

app = Typer(rich_markup_mode=None, epilog="Exit codes: 0 GO, 3 HOLD, 1 STOP; the worst SKU counts.")
Out = Annotated[Path, Option(metavar="DIR", help="For the fleet page.")]
State = Annotated[
    Path | None, Option(metavar="DIR", help="The journal's; else rollout/ beside the matrix.")
]
Apply = Annotated[bool, Option("--apply", help="Do it. Without this, nothing changes.")]
_FILE_SECONDS = 0.05  # Reading and comparing a node's result takes about this long.


class RollbackTarget(StrEnum):
    """What `canary rollback --only` can roll back."""

    DRIVER = "driver"
    IMAGE = "image"


def _state_folder(state: Path | None, matrix: Path) -> Path:
    return state or matrix.parent / ROLLOUT


def _invocation(matrix: Path | None, state: Path | None, out: Path = CANARY_OUT) -> "Invocation":
    from perfgate.cli import common

    return replace(common.invocation(matrix, None if out == CANARY_OUT else out), state=state)


def _finish(
    verdict: "FleetVerdict",
    made_by: "Invocation",
    out: Path,
    as_json: bool,
    verbose: bool,
    code: int | None = None,
    keep: "Keep | None" = None,
) -> None:
    from perfgate.canary.report import FleetReport, cases_of_fleet, render_fleet_json
    from perfgate.cli import common
    from perfgate.cli.github import tell_github

    report = FleetReport(verdict, made_by)
    page = report.publish(out, keep)
    tell_github(report.document, verdict.exit_code, partial(cases_of_fleet, verdict))
    common.conclude(report.document, render_fleet_json(verdict) if as_json else None, page, verbose)
    raise Exit(verdict.exit_code if code is None else code)


@contextmanager
def _outlets(
    made_by: "Invocation", out: Path, as_json: bool, code: int, kept: "RolloutKeeping | None" = None
) -> Iterator["Outlets"]:
    """Yields the outlets for a rollout's report.

    If a rollback takes over, the command leaves the report to it and exits with `code`.
    """
    from perfgate.canary.monitor import Logbook
    from perfgate.canary.report import FleetReport, render_fleet_json
    from perfgate.canary.running import Outlets, TakenOver
    from perfgate.cli import common
    from perfgate.store.owned import OwnedFolder

    def publish(verdict: "FleetVerdict") -> None:
        if kept:
            kept.so_far(verdict)
        FleetReport(verdict, made_by).publish(out)

    OwnedFolder(out).prepare(*CANARY_FILES)
    try:
        with common.progress(Logbook) as progress:
            yield Outlets(progress, publish, made_by)
    except TakenOver as taken:
        if as_json:
            sys.stdout.write(render_fleet_json(taken.verdict))
        raise Exit(code) from None


def _words(flags: SelectionFlags, baseline: str | None, candidate: str | None) -> list[str]:
    """Returns the flags that ask for the same rollout again."""
    given = {"--sku": flags.skus, "--node": flags.nodes, "-k": flags.globs}
    single = {"--budget": flags.budget, "--baseline": baseline, "--candidate": candidate}
    given |= {flag: [value] for flag, value in single.items() if value}
    return [
        word for flag, values in given.items() for value in values or () for word in (flag, value)
    ]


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
    peers: Annotated[
        Path | None,
        Option(metavar="DIR", help="One result for each node, by which to choose typical ones."),
    ] = None,
    state: State = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Roll a stack out over the fleet in waves, and back if it does harm."""
    if context.invoked_subcommand:
        has_own_flags = (
            apply or baseline or candidate or peers or state or as_json or out != CANARY_OUT
        )
        if has_own_flags or verbose or flags != SelectionFlags():
            remedy = f"Put them after it: `perfgate canary {context.invoked_subcommand} ...`."
            raise InputError("flags stand before the subcommand", remedy)
        return
    from perfgate.canary import forecast, rollout, running
    from perfgate.canary.outliers.folder import atypical_in
    from perfgate.cli import common, keeping
    from perfgate.store.owned import OwnedFolder

    chosen, made_by = flags.select(), _invocation(flags.matrix, state, out)
    plan, folder = chosen.plan, _state_folder(state, flags.matrix)
    begun = rollout.plan_rollout(chosen, baseline, candidate, folder)
    requests = rollout.requests_of(chosen, begun, _words(flags, baseline, candidate))
    atypical = atypical_in(peers, plan, begun.courses) if peers else {}
    if not apply:
        so_far, remark = rollout.so_far(begun, requests, folder, made_by)
        planned = forecast.forecast(plan, so_far, requests, atypical)
        if as_json:
            sys.stdout.write(forecast.render_plan_json(planned))
        common.show(forecast.plan_document(planned, plan.canary, remark), stderr=as_json)
        return
    OwnedFolder(folder).check(*JOURNALS)
    kept = keeping.RolloutKeeping(keeping.scope_of(flags, chosen, ()))
    with _outlets(made_by, out, as_json, code=3, kept=kept) as outlets:
        verdict = running.roll_out(chosen, begun, requests, atypical, folder, outlets)
    _finish(verdict, made_by, out, as_json, verbose, keep=kept.of_verdict(verdict, folder))


@app.command()
def judge(
    before: Annotated[Path, Argument(help="One result file for each node, named after it.")],
    after: Annotated[Path, Argument(help="The same, after the change.")],
    controls: Annotated[
        list[str] | None,
        Option("--control", metavar="NODE", help="It stayed on the old stack. Repeatable."),
    ] = None,
    skus: Skus = None,
    globs: Globs = None,
    matrix: OptionalMatrix = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Judge two folders of results, which any tool may gather."""
    from perfgate.canary.judge import judge_folders
    from perfgate.cli import common, keeping
    from perfgate.measure.selection import named_nodes

    named = set(named_nodes("--control", controls or ()))
    plan = common.plan_if_any(matrix)
    verdict = judge_folders(before, after, named, plan, skus or (), globs or ())
    keep = keeping.of_folders(plan, verdict) if plan else None
    _finish(verdict, _invocation(matrix, None, out), out, as_json, verbose, keep=keep)


@app.command()
def status(
    matrix: Matrix = DEFAULT_MATRIX,
    state: State = None,
    ask: Annotated[
        bool, Option("--ask", help="Ask every node what it has loaded; else those in doubt.")
    ] = False,
    out: Out = CANARY_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show where the rollout stands, and whether its controller is alive."""
    from perfgate.canary.status import status
    from perfgate.cli import common

    made_by, folder = _invocation(matrix, state, out), _state_folder(state, matrix)
    with common.progress() as progress:
        verdict = status(SelectionFlags(matrix).plan, matrix.parent, folder, ask, made_by, progress)
    _finish(verdict, made_by, out, as_json, verbose)


def _steer(action: str, matrix: Path, state: Path | None) -> None:
    from perfgate.canary.running import give_order
    from perfgate.cli import common

    folder = _state_folder(state, matrix)
    common.say(give_order(action, matrix.parent, folder, _invocation(matrix, state)))


@app.command()
def pause(matrix: Matrix = DEFAULT_MATRIX, state: State = None) -> None:
    """Have the running controller change no further node, until it is resumed."""
    _steer("pause", matrix, state)


@app.command()
def resume(matrix: Matrix = DEFAULT_MATRIX, state: State = None) -> None:
    """Let a paused controller go on, or approve its next wave."""
    _steer("resume", matrix, state)


@app.command()
def stop(matrix: Matrix = DEFAULT_MATRIX, state: State = None) -> None:
    """Have the running controller change no further node, and end with HOLD."""
    _steer("stop", matrix, state)


@app.command()
@selection_flags("matrix", "skus")
def rollback(
    flags: SelectionFlags,
    apply: Apply = False,
    only: Annotated[RollbackTarget | None, Option(help="Else both.")] = None,
    at_once: Annotated[
        bool, Option("--all-at-once", help="Take more nodes out of service than `max_out`.")
    ] = False,
    state: State = None,
    out: Out = CANARY_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Roll every changed node back, even under a running controller. Exits 0 if all are back."""
    from perfgate.canary import running
    from perfgate.canary.rollout import chosen_skus
    from perfgate.canary.siblings import journalled
    from perfgate.cli import common, keeping
    from perfgate.model.units import some

    made_by, folder = _invocation(flags.matrix, state, out), _state_folder(state, flags.matrix)
    so_far = journalled(flags.matrix.parent, folder, made_by)
    skus = chosen_skus(so_far, flags.skus or ())
    if not apply:
        for sku in skus:
            changed, course = some(so_far.not_back(sku), 40) or "no node", so_far.courses[sku]
            others = f"and any other that shows {course.new}"
            common.say(f"{sku}: back to {course.old}: {changed}, {others}", as_json)
        common.say("Nothing was changed. Add --apply to do this.", as_json)
        return
    plan, named = flags.plan(), skus if flags.skus else ()
    with _outlets(made_by, out, as_json, code=1) as outlets:
        verdict, all_are_back = running.roll_back(plan, folder, named, only, at_once, outlets)
    keep = keeping.of_rollback(plan, named, verdict, folder)
    _finish(verdict, made_by, out, as_json, verbose, 0 if all_are_back else 1, keep)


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
    verbose: Verbose = False,
) -> None:
    """Compare each node with its stored baseline, for a timer to run. Exits as `gate` does."""
    import time

    from perfgate.cli import common, keeping
    from perfgate.cli.judging import show_verdict
    from perfgate.gate import gate
    from perfgate.gate.report import GateReport
    from perfgate.model.plan import STORED
    from perfgate.report.prometheus import render_prometheus
    from perfgate.store.files import write_atomically
    from perfgate.store.owned import OwnedFolder, check_output_file
    from perfgate.store.recognition import is_metrics

    chosen = flags.select()
    candidates = (stack,) if stack else ()
    scope = keeping.scope_of(flags, chosen, candidates)
    OwnedFolder(out).prepare(*GATE_FILES)
    check_output_file(prometheus, is_metrics)
    with common.progress() as shown:
        progress = keeping.GateKeeping("watch", scope, shown)
        result = gate.gate(chosen, STORED, candidates, False, progress, use_kept=False)
        keep = progress.of_result(result)
    # The report has the same metrics, so the flag may well name that file.
    if prometheus.resolve() != (out / METRICS).resolve():
        metrics = render_prometheus(result.comparison, time.time())
        write_atomically({prometheus: metrics}, mode=0o644)
    made_by = replace(common.invocation(flags.matrix, out), started=result.candidate.started)
    report = GateReport(result.comparison, replace(made_by, of_fleet=frozenset(chosen.nodes)))
    page = report.publish(out, None, result.candidate, keep)
    prometheus.chmod(0o644)  # The exporter runs as another user.
    show_verdict(report, as_json, page, verbose)
    raise Exit(result.comparison.verdict.exit_code)


def agent(request: Annotated[Path | None, Argument(help="Else stdin.")] = None) -> None:
    """Do one job for a controller. Transports start this."""
    from perfgate.agent import serve
    from perfgate.children import end_with_reader
    from perfgate.store.files import read_bytes

    end_with_reader(sys.stdout.fileno())
    sys.stdout.buffer.write(serve(read_bytes(request) if request else sys.stdin.buffer.read()))


def outliers(
    folder: Annotated[Path, Argument(help="One result file for each node, named after it.")],
    skus: Skus = None,
    globs: Globs = None,
    matrix: OptionalMatrix = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = OUTLIERS_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Name the nodes and devices that differ from their peers. Exits 1 if there are any."""
    from perfgate.canary.outliers.folder import survey_folder
    from perfgate.canary.outliers.report import SurveyReport, render_survey_json
    from perfgate.cli import common
    from perfgate.store.owned import OwnedFolder

    OwnedFolder(out).check(*OUTLIER_FILES)
    with common.progress() as progress:
        progress.expect(_FILE_SECONDS * sum(1 for _ in folder.rglob("*")))
        survey = survey_folder(folder, common.plan_if_any(matrix), skus or (), globs or ())
        report = SurveyReport(survey, common.invocation())
        page = report.publish(out)
    common.conclude(report.document, render_survey_json(survey) if as_json else None, page, verbose)
    raise Exit(survey.exit_code)
