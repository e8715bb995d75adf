"""Defines the commands `history` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from perfgate.cli.options import DEFAULT_MATRIX, HISTORY_OUT, Globs, Json, OptionalMatrix, Verbose
from perfgate.cli.streams import write_product
from perfgate.store.reports import HISTORY_FILES

Runs = Annotated[list[Path], Argument(metavar="RUNS...", help="Result files, or folders of them.")]


def history(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[RUNS]...", help="Result files or folders; else the kept results."),
    ] = None,
    matrix: OptionalMatrix = None,
    globs: Globs = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = HISTORY_OUT,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find steps and slow drift over many runs, and plot them."""
    from perfgate.cli import common
    from perfgate.history.history import history, history_beside
    from perfgate.history.page import HistoryReport
    from perfgate.history.report import render_history_json
    from perfgate.store.owned import OwnedFolder

    OwnedFolder(out).check(*HISTORY_FILES)
    plan = common.plan_if_any(matrix)
    policy = plan.policy if plan else None
    if paths:
        found = history(paths, globs or (), policy)
    else:
        found = history_beside(matrix or DEFAULT_MATRIX, globs or (), policy)
    report = HistoryReport(found, common.invocation())
    page = report.publish(out)
    common.conclude(report.document, render_history_json(found) if as_json else None, page, verbose)


def export(
    paths: Runs,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Else stdout.")
    ] = None,
) -> None:
    """Write runs as one CSV table, with a row for each sample."""
    from perfgate.cli import common
    from perfgate.model.errors import InputError, Place
    from perfgate.readers.folders import read_folder
    from perfgate.readers.naming import settle_names
    from perfgate.readers.results import as_run
    from perfgate.report.samples import render_samples
    from perfgate.store.files import write_atomically
    from perfgate.store.owned import check_output_file
    from perfgate.store.recognition import is_export

    folders = [read_folder(path, as_run, with_baselines=True) for path in paths]
    for found in folders:
        found.refuse_damaged()
        for note in found.notes:
            common.say(note.message, stderr=True)
    files = {file: run for found in folders for file, run in found.results.items()}
    if output and output.resolve() in [file.resolve() for file in files]:
        raise InputError("-o names one of the runs", "Write elsewhere.", Place(str(output)))
    (settled,) = settle_names(list(files.values()))
    runs = list(zip(map(str, files), settled, strict=True))
    for name, run in runs:
        for fault in run.faults:
            said = f"{name} has no samples of {fault.benchmark or 'a device'}: {fault.message}"
            common.say(said, stderr=True)
    table = render_samples("file", runs)
    if output:
        check_output_file(output, is_export)
        write_atomically({output: table.encode()})
    else:
        write_product(table)
