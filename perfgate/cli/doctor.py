"""doctor."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from perfgate.cli.options import DEFAULT_MATRIX, Here, Json, Nodes, Skus, StackName


def doctor(
    matrix: Annotated[
        Path | None, Option("-m", "--matrix", metavar="FILE", help="Else matrix.yaml, if there.")
    ] = None,
    stack: StackName = None,
    sku: Skus = None,
    nodes: Nodes = None,
    here: Here = False,
    pid: Annotated[
        int | None, Option(metavar="N", help="Look at this running process too.")
    ] = None,
    probe: Annotated[
        bool, Option("--probe", help="Only the SKU's device, extensions and pin, within 2 s.")
    ] = False,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="For --probe, where a driver starts slowly.")
    ] = None,
    saved: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="Judge nvidia-smi's or rocm-smi's output."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check this node's drivers, devices and host. Exits 1 if a check fails."""
    from perfgate.cli import common
    from perfgate.doctor import doctor
    from perfgate.doctor.terminal import render_doctor, render_doctor_json
    from perfgate.measure import selection
    from perfgate.model.errors import InputError

    if saved:
        found = doctor.of_saved(saved)
    elif probe:
        if nodes or pid is not None or len(sku or ()) > 1:
            raise InputError("--probe is for one SKU on this host", "Leave out the other flags.")
        seconds = common.seconds("--timeout", timeout) if timeout else doctor.PROBE_TIMEOUT
        plan = selection.read_plan(matrix or DEFAULT_MATRIX)
        found = doctor.probe(plan, sku[0] if sku else None, stack, seconds)
    else:
        chosen = None
        if matrix or stack or sku or nodes or DEFAULT_MATRIX.exists():
            plan = selection.read_plan(matrix or DEFAULT_MATRIX)
            chosen = selection.places_of(plan, sku or (), nodes or (), here)
        with common.progress() as progress:
            found = doctor.doctor(chosen, stack, pid, progress)
    if as_json:
        sys.stdout.write(render_doctor_json(found))
    else:
        common.show(render_doctor(found))
    raise Exit(0 if found else 1)
