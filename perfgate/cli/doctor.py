"""Defines the commands `doctor` and `selftest`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from perfgate.cli.options import DEFAULT_MATRIX, Json, Matrix, StackName, Verbose, parse_duration
from perfgate.cli.selection import SelectionFlags, selection_flags


@selection_flags("skus", "nodes", "here")
def doctor(
    *,
    matrix: Annotated[
        Path | None, Option("-m", "--matrix", metavar="FILE", help="Else matrix.yaml, if there.")
    ] = None,
    stack: StackName = None,
    flags: SelectionFlags,
    pid: Annotated[
        int | None, Option(metavar="N", help="Look at this running process too.")
    ] = None,
    probe: Annotated[
        bool, Option("--probe", help="In seconds: the count of cards, their health, a kernel.")
    ] = False,
    cards: Annotated[
        int | None, Option(metavar="N", min=1, help="For --probe: the node has N cards.")
    ] = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="For --probe, where a driver starts slowly.")
    ] = None,
    saved: Annotated[
        list[Path] | None,
        Option(
            "--from", metavar="FILE", help="Judge nvidia-smi's or rocm-smi's output; repeatable."
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check this node's drivers, devices and host. Exits 1 if a check fails."""
    from perfgate.cli import common
    from perfgate.doctor import doctor
    from perfgate.doctor.probe import probe as run_probe
    from perfgate.doctor.report import doctor_document, probe_document, render_doctor_json
    from perfgate.measure import selection
    from perfgate.model.errors import InputError

    skus, nodes = flags.skus or (), flags.nodes or ()
    has_matrix = matrix or stack or skus or nodes or DEFAULT_MATRIX.exists()
    if cards and not probe:
        raise InputError("--cards is for a probe", "Add --probe.")
    if saved:
        if probe or nodes or pid is not None:
            raise InputError("--from judges files, and no node", "Leave out the other flags.")
        found = doctor.of_saved(saved)
    elif probe:
        if nodes or pid is not None or len(skus) > 1:
            raise InputError("--probe is for one SKU on this host", "Leave out the other flags.")
        seconds = parse_duration("--timeout", timeout) if timeout else None
        plan = selection.read_plan(matrix or DEFAULT_MATRIX) if has_matrix else None
        found = run_probe(plan, skus[0] if skus else None, stack, seconds, cards)
    else:
        chosen = None
        if has_matrix:
            plan = selection.read_plan(matrix or DEFAULT_MATRIX)
            chosen = selection.places_of(plan, skus, nodes, flags.here)
        with common.progress() as progress:
            found = doctor.doctor(chosen, stack, pid, progress)
    checks = (replace(check, remedy=common.adapted(check.remedy)) for check in found.checks)
    found = replace(found, checks=tuple(checks))
    if as_json:
        sys.stdout.write(render_doctor_json(found))
    elif probe:
        common.show(probe_document(found))
    else:
        common.conclude(doctor_document(found), None, None, verbose)
    raise Exit(0 if found else 1)


def selftest(
    out: Annotated[
        Path, Option("-o", "--out", metavar="FILE", help="Where to write what it found.")
    ] = Path("selftest.json"),
    stack: Annotated[
        str | None,
        Option("--stack", metavar="STACK", help="Try only this stack, such as an image."),
    ] = None,
    matrix: Matrix = DEFAULT_MATRIX,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find out whether perfgate works on this node's devices. Exits 1 if a check fails."""
    from perfgate.cli import common
    from perfgate.measure.selection import read_plan
    from perfgate.selftest.report import render_selftest_json, selftest_document
    from perfgate.selftest.selftest import run_selftest

    with common.progress() as progress:
        record = run_selftest(out, progress, read_plan(matrix).stack(stack) if stack else None)
    json = render_selftest_json(record) if as_json else None
    common.conclude(selftest_document(record), json, out, verbose)
    raise Exit(0 if record.outcome == "pass" else 1)
