"""`perfgate init` writes a first matrix for the devices of this node."""

from pathlib import Path

from perfgate.matrix.schema import json_schema
from perfgate.matrix.starter import SCHEMA_FILE, starter_matrix
from perfgate.measure.process import WorkerFault
from perfgate.measure.selection import this_host
from perfgate.measure.survey import ready_stacks
from perfgate.measure.worker import StackWorker, running
from perfgate.model.errors import InputError, Place
from perfgate.model.fingerprint import Device
from perfgate.model.plan import Stack
from perfgate.model.policy import SkuPolicy
from perfgate.progress import Progress
from perfgate.store.files import write_atomically
from perfgate.store.owned import check_output_file
from perfgate.store.recognition import is_schema


def init(path: Path, force: bool, progress: Progress) -> list[Device]:
    if (path.exists() or path.is_symlink()) and not force:
        raise InputError("it exists already", "Pass --force to replace it.", Place(str(path)))
    schema = path.parent / SCHEMA_FILE
    check_output_file(schema, is_schema)
    with (
        ready_stacks([Stack("installed")], progress) as (ready,),
        running([StackWorker(ready, SkuPolicy().timeout)], progress) as (worker,),
    ):
        try:
            devices = worker.devices()
        except WorkerFault as error:
            devices = []
            progress.note(f"the node's driver could not list its devices: {error}")
    matrix = starter_matrix(devices, this_host())
    write_atomically({path: matrix.encode(), schema: json_schema().encode()})
    return devices
