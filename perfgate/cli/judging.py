"""Defines the commands `gate`, `run`, `compare` and `calibrate`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Context, Exit, Option

from perfgate.cli.options import Globs, Json, OptionalMatrix, Rounds, StackName, Verbose
from perfgate.cli.selection import SelectionFlags, selection_flags
from perfgate.store.reports import GATE_FILES, LATEST, VERDICT_FILES

if TYPE_CHECKING:
    from perfgate.gate.gate import GateResult
    from perfgate.gate.report import GateReport
    from perfgate.measure.selection import Selection
    from perfgate.report.folder import Keep
    from perfgate.report.next_steps import Invocation

ExpectChange = Annotated[
    bool, Option("--expect-change", help="Broken if the candidate loads what the baseline did.")
]


@selection_flags()
def gate(
    *,
    baseline: Annotated[
        str | None, Option(metavar="STACK", help="In place of each SKU's; or `stored`.")
    ] = None,
    candidate: Annotated[
        list[str] | None, Option(metavar="STACK", help="In place of each SKU's. Repeatable.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="REV", help="Your own benchmarks, against a git revision's.")
    ] = None,
    flags: SelectionFlags,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = LATEST,
    keep_going: Annotated[
        bool, Option("--keep-going", help="After a regression, decide the other metrics too.")
    ] = False,
    expect_change: ExpectChange = False,
    git_bisect: Annotated[
        bool, Option("--git-bisect", help="Exit 125 if undecided or unbuilt, and 128 on an error.")
    ] = False,
    apply: Annotated[
        bool, Option("--apply", help="Change the node back and forth, with the canary's hooks.")
    ] = False,
    changes: Annotated[
        int | None, Option(metavar="N", help="With --apply, the most for each node; else 12.")
    ] = None,
    state: Annotated[
        Path | None,
        Option(metavar="DIR", help="Its journal's; else switchback/ beside the matrix."),
    ] = None,
    abort: Annotated[
        bool, Option("--abort", help="End an interrupted --apply, and roll its node back.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Measure both sides, judge, and write the report."""
    from perfgate.cli import common, keeping
    from perfgate.gate import gate
    from perfgate.gate.revisions import git_bisect_code
    from perfgate.gate.switchback import nodes
    from perfgate.model.errors import InputError
    from perfgate.store.owned import OwnedFolder

    candidates = tuple(dict.fromkeys(candidate or ()))
    folder = state or flags.matrix.parent / "switchback"
    if abort:
        _abort_switchback(flags, folder)
    if apply and against:
        raise InputError("--against changes no driver, so it has no --apply", "Leave one out.")
    if not apply and (state or changes is not None):
        raise InputError("--changes and --state are for a switchback", "Add --apply.")
    if against and (baseline or flags.nodes):
        problem = "--against compares two revisions under one stack, on this host"
        raise InputError(problem, "Leave out --baseline and --node; --candidate names the stack.")
    selected = _revisions(flags, against, git_bisect) if against else nullcontext(flags.select())
    with selected as chosen:
        scope = keeping.scope_of(flags, chosen, candidates)
        OwnedFolder(out).prepare(*GATE_FILES)
        with common.progress() as shown:
            progress = keeping.GateKeeping("gate", scope, shown)
            if apply:
                begun = nodes.plan_switchback(chosen, baseline, candidates, changes, keep_going)
                result = nodes.switchback(chosen, begun, folder, progress)
            else:
                result = gate.gate(
                    chosen, baseline, candidates, keep_going, progress, expect_change=expect_change
                )
            keep = progress.of_result(result)
    could_apply = "apply" in chosen.plan.canary.hooks and not (apply or against)
    made_by = common.invocation(flags.matrix, out)
    made_by = replace(made_by, could_apply=could_apply, of_fleet=frozenset(chosen.nodes))
    _publish(result, made_by, out, keep, as_json, verbose)
    comparison = result.comparison
    raise Exit(git_bisect_code(comparison) if git_bisect else comparison.verdict.exit_code)


def _abort_switchback(flags: SelectionFlags, folder: Path) -> NoReturn:
    """Rolls back the node of an interrupted switchback, and exits."""
    from perfgate.cli import common
    from perfgate.gate.switchback import nodes

    with common.progress() as shown:
        problem = nodes.abort(flags.plan(), folder, shown)
    common.say(problem or "The switchback is over.")
    raise Exit(4 if problem else 0)


@contextmanager
def _revisions(flags: SelectionFlags, against: str, git_bisect: bool) -> Iterator["Selection"]:
    """Checks out that revision, and gives the selection that compares the working tree with it."""
    from perfgate.cli import common
    from perfgate.gate import revisions
    from perfgate.measure.selection import read_plan
    from perfgate.model.benchmark import split_globs
    from perfgate.model.errors import InputError
    from perfgate.model.git import SKIP

    if git_bisect and revisions.has_file(against, flags.matrix):
        try:
            read_plan(flags.matrix)
        except InputError as error:
            common.say(f"This commit is skipped: {error.place}: {error.problem}", stderr=True)
            raise Exit(SKIP) from None
    with revisions.against(flags.plan(), against) as plan:
        if not (flags.suites or split_globs(flags.globs or ())[0]):
            plan = revisions.without_suites(plan)
        yield replace(flags, here=True).select(plan)


def _publish(
    result: "GateResult",
    made_by: "Invocation",
    out: Path,
    keep: "Keep",
    as_json: bool,
    verbose: bool,
) -> None:
    """Writes a gate's report, and shows its verdict."""
    from perfgate.gate.report import GateReport

    report = GateReport(result.comparison, replace(made_by, started=result.candidate.started))
    page = None
    try:
        page = report.publish(out, result.baseline, result.candidate, keep)
    finally:
        show_verdict(report, as_json, page, verbose)  # A full disk must not cost the answer too.


def show_verdict(report: "GateReport", as_json: bool, page: Path | None, verbose: bool) -> None:
    """Shows a verdict in the terminal and on GitHub."""
    from perfgate.cli import common
    from perfgate.cli.github import tell_github
    from perfgate.report.annotations import grouped_cases
    from perfgate.report.json import render_json

    verdict = report.comparison.verdict
    tell_github(report.summary, verdict.exit_code, partial(grouped_cases, report.overview))
    document = report.in_full if verbose else report.brief
    common.conclude(document, render_json(verdict) if as_json else None, page, verbose)


@selection_flags()
def run(
    *,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="The run file; .gz compresses it.")
    ],
    stack: StackName = None,
    flags: SelectionFlags,
    rounds: Rounds = None,
) -> None:
    """Measure one stack into a run file."""
    from perfgate.cli import common
    from perfgate.fleet import dispatch
    from perfgate.judge.gates import run_findings, run_notes
    from perfgate.model.findings import Outcome
    from perfgate.model.units import count
    from perfgate.model.verdict import EXIT_CODES
    from perfgate.report.document import Document
    from perfgate.report.groups import finding_lines
    from perfgate.store.files import write_atomically
    from perfgate.store.owned import check_output_file
    from perfgate.store.recognition import is_run
    from perfgate.store.results import encode_run

    chosen = flags.select()
    check_output_file(output, is_run)
    with common.progress() as progress:
        measured = dispatch.run_stack(chosen, stack, rounds, progress)
    write_atomically({output: encode_run(measured, output)})
    findings = run_findings(measured)
    with_place = len(measured.measurements) > 1
    remedy_of = common.invocation(flags.matrix).remedy
    common.show(Document(finding_lines(findings + run_notes(measured), with_place, remedy_of)))
    results = [r for device in measured.measurements for r in device.results if r.series]
    common.say(f"Wrote {count(len(results), 'result')} to {output}.")
    raise Exit(EXIT_CODES[Outcome.BROKEN] if findings else 0)


def compare(
    context: Context,
    baseline: Annotated[
        Path, Argument(help="A result file, a stored baseline, a folder or a quoted glob.")
    ],
    candidate: Annotated[Path, Argument(help="A result file, a folder or a quoted glob.")],
    paired: Annotated[
        bool, Option("--paired", help="Equal rounds and blocks were measured back to back.")
    ] = False,
    drift: Annotated[
        str | None, Option(metavar="5%", help="The standard deviation between separate runs.")
    ] = None,
    expect_change: ExpectChange = False,
    matrix: OptionalMatrix = None,
    globs: Globs = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a report there too.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Judge two sets of results, perfgate's or another tool's."""
    from perfgate.cli import common
    from perfgate.gate.compare import compare_results
    from perfgate.gate.report import GateReport
    from perfgate.gate.sides import load_sides
    from perfgate.model.errors import InputError
    from perfgate.model.units import parse_fraction
    from perfgate.store.owned import OwnedFolder

    if more := context.args:
        remedy = "For several files a side, name a folder, or quote a glob, as in 'old/*.json'."
        raise InputError(f"there are two sides, and {len(more) + 2} paths are given", remedy)
    try:
        stated = parse_fraction(drift) if drift else None
    except ValueError as error:
        raise InputError(f"--drift: {error}", "Write it as in --drift 2%.") from None
    plan = common.plan_if_any(matrix)
    policy = plan.policy if plan else None
    if out:
        OwnedFolder(out).check(*VERDICT_FILES)
    before, after = load_sides([baseline], [candidate], globs or (), paired)
    comparison = compare_results(before, after, paired, policy, (), stated, expect_change)
    report = GateReport(comparison, replace(common.invocation(matrix, out), started=after.started))
    show_verdict(report, as_json, report.publish(out) if out else None, verbose)
    raise Exit(comparison.verdict.exit_code)


@selection_flags()
def calibrate(
    *,
    stack: StackName = None,
    flags: SelectionFlags,
    as_json: Json = False,
) -> None:
    """Measure this node's noise, with a stack against itself."""
    import sys

    from perfgate.calibrate import calibrate
    from perfgate.calibrate.report import calibration_document, suggested_policy
    from perfgate.cli import common
    from perfgate.model.findings import Outcome
    from perfgate.model.verdict import EXIT_CODES
    from perfgate.report.json import dump

    chosen = flags.select()
    with common.progress() as progress:
        found = calibrate.calibrate(chosen, stack, progress)
    if as_json:
        devices = [asdict(device) | {"policy": suggested_policy(device)} for device in found]
        sys.stdout.write(dump("calibration", {"devices": devices}))
    else:
        common.show(calibration_document(found))
    if not found:
        common.say("No SKU applies to this node: check each one's `when` and `nodes`.", stderr=True)
    outcomes = [f.outcome for device in found for f in device.findings if f.outcome]
    if not found or any(outcome is not Outcome.INCONCLUSIVE for outcome in outcomes):
        raise Exit(EXIT_CODES[Outcome.BROKEN])
    raise Exit(EXIT_CODES[Outcome.INCONCLUSIVE] if outcomes else 0)
