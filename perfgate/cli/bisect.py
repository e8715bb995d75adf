"""Defines the commands `bisect` and `bundle`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from perfgate.cli.options import BISECT_OUT, Json, Verbose
from perfgate.cli.selection import SelectionFlags, selection_flags
from perfgate.store.reports import BISECT_FILES, GATE_FILES, JOURNAL, KEPT_RUNS, LATEST, PAIR

OneCandidate = Annotated[
    str | None, Option(metavar="STACK", help="One of the gate's candidates; else the worst.")
]


@selection_flags(without=("suites",))
def bisect(
    *,
    stacks: Annotated[
        str | None, Option(metavar="A,B,C", help="Stacks of the matrix, oldest first.")
    ] = None,
    packages: Annotated[
        list[str] | None,
        Option("--package", metavar="NAME", help="Its releases, or conda:NAME's. Repeatable."),
    ] = None,
    good: Annotated[str | None, Option(metavar="VERSION", help="Else the baseline's.")] = None,
    bad: Annotated[str | None, Option(metavar="VERSION", help="Else the candidate's.")] = None,
    candidate: OneCandidate = None,
    fix: Annotated[bool, Option("--fix", help="The first is bad: find the fix.")] = False,
    sweep: Annotated[bool, Option("--sweep", help="Measure every release.")] = False,
    component: Annotated[bool, Option(help="Then find the package or setting.")] = True,
    apply: Annotated[
        bool, Option("--apply", help="Load each stack on the node, with the canary's hooks.")
    ] = False,
    abort: Annotated[bool, Option("--abort", help="End it, and roll its node back.")] = False,
    flags: SelectionFlags,
    gate: Annotated[
        Path, Option(metavar="DIR", help="The report of the gate that failed.")
    ] = LATEST,
    out: Annotated[
        Path, Option(metavar="DIR", help="For the journal and the report.")
    ] = BISECT_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find the release that brought a fault. Exits 0 found, 3 range, 1 none, 4 broken.

    What no flag gives comes from the last gate: its failing benchmarks, and the releases between
    its two stacks. After an interruption, the same command goes on where it was.
    """
    from perfgate.bisect import bisect, question
    from perfgate.bisect.report import BisectReport, render_bisect_json
    from perfgate.cli import common, keeping
    from perfgate.store.owned import OwnedFolder

    plan = flags.plan()
    if abort:
        with common.progress() as progress:
            problem = bisect.abort(plan, out, progress)
        common.say(problem or "The bisect is over.")
        raise Exit(4 if problem else 0)
    folder = OwnedFolder(out)
    folder.check(JOURNAL, *BISECT_FILES)
    folder.subfolder(PAIR).check(*GATE_FILES)
    if apply:
        folder.check(KEPT_RUNS)
    given = question.Flags(
        stacks=[name.strip() for name in (stacks or "").split(",") if name.strip()],
        packages=packages or (),
        good=good,
        bad=bad,
        skus=flags.skus or (),
        globs=flags.globs or (),
        nodes=flags.nodes or (),
        here=flags.here,
        fix=fix,
        sweep=sweep,
        apply=apply,
        candidate=candidate,
    )
    with common.progress() as progress:
        selection, asked = question.question(plan, given, gate, progress)
        found = bisect.bisect(selection, asked, out, component, progress)
    report = BisectReport(found, common.invocation(flags.matrix, out))
    page = report.publish(out, keeping.of_bisect(plan, selection, found))
    common.conclude(
        report.document, render_bisect_json(found) if as_json else None, page, verbose or sweep
    )
    raise Exit(found.exit_code)


def bundle(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A report; else the last gate's or bisect's.")
    ] = None,
    globs: Annotated[
        list[str] | None, Option("-k", metavar="GLOB", help="The benchmark; else the worst.")
    ] = None,
    sku: Annotated[
        str | None, Option(metavar="NAME", help="One of the gate's SKUs; else the worst.")
    ] = None,
    candidate: OneCandidate = None,
    out: Annotated[Path, Option("-o", "--out", metavar="PATH", help="A folder, or a .zip.")] = Path(
        "reports/bundle"
    ),
    private: Annotated[
        bool, Option("--keep-private", help="Keep host and user names, paths and serial numbers.")
    ] = False,
) -> None:
    """Write a report for the driver's vendor, with a reproducer that needs no perfgate."""
    from perfgate.bundle import bundle
    from perfgate.cli import common

    source = bundle.newest([folder] if folder else [LATEST, BISECT_OUT])
    with common.progress() as progress:
        names = bundle.bundle(source, out, globs or (), private, candidate, progress, sku)
    entries = ", ".join(dict.fromkeys(name.partition("/")[0] for name in names))
    common.say(f"Wrote {out} from {source}: {entries}. Read report.md before you send it.")
