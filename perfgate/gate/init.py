"""Writes a first matrix for the devices of this node."""

from pathlib import Path

from perfgate.matrix.schema import json_schema
from perfgate.matrix.starter import SCHEMA_FILE, starter_matrix
from perfgate.measure.selection import this_host
from perfgate.measure.side import Side
from perfgate.measure.survey import list_devices, ready_stacks, running
from perfgate.model.errors import InputError, Place
from perfgate.model.fingerprint import Device
from perfgate.model.plan import Stack
from perfgate.model.policy import SkuPolicy
from perfgate.progress import Progress
from perfgate.store.files import write_atomically


def init(path: Path, force: bool, progress: Progress) -> list[Device]:
    if path.exists() and not force:
        raise InputError("it exists already", "Pass --force to replace it.", Place(str(path)))
    with (
        ready_stacks([Stack("installed")], progress) as (ready,),
        running([Side(ready, SkuPolicy().timeout)], progress) as sides,
    ):
        (devices,) = list_devices(sides)
    for fault in sides[0].faults:
        progress.note(f"the node's driver could not list its devices: {fault.message}")
    matrix = starter_matrix(devices, this_host())
    write_atomically({path: matrix.encode(), path.with_name(SCHEMA_FILE): json_schema().encode()})
    return devices
