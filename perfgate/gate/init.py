"""`perfgate init` writes a first matrix for the devices of this node."""

from collections.abc import Sequence
from pathlib import Path

from perfgate.matrix.schema import json_schema
from perfgate.matrix.starter import SCHEMA_FILE, starter_matrix, starter_skus
from perfgate.measure.discovery import Attempt, discover, has_failed, unreached_cards
from perfgate.measure.selection import this_host
from perfgate.model.errors import InputError, Place
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.units import some
from perfgate.node.probes.cards import cards, start_allowance
from perfgate.progress import Progress
from perfgate.store.files import write_atomically
from perfgate.store.owned import check_output_file
from perfgate.store.recognition import is_schema


def init(path: Path, force: bool, progress: Progress) -> list[Device]:
    """Returns the devices that the matrix gates. Without any, it gates a driver to be installed."""
    if (path.exists() or path.is_symlink()) and not force:
        raise InputError("it exists already", "Pass --force to replace it.", Place(str(path)))
    schema = path.parent / SCHEMA_FILE
    check_output_file(schema, is_schema)
    progress.expect(start_allowance())
    attempts = discover(progress)
    skus = starter_skus([(attempt.stack, attempt.devices) for attempt in attempts])
    devices = [device for sku in skus for device in sku.devices]
    if all(device.type == "cpu" for device in devices):
        _refuse_cpu_gate(attempts)
    if cards():
        for attempt in _fruitless(attempts):
            progress.note(f"there is no SKU for {attempt.stack.backend}: {attempt.problem}")
        for pci, vendor in unreached_cards(attempts).items():
            progress.note(f"no driver lists the {vendor} GPU {pci}, so it is not gated")
    if all(sku.stack.backend != TORCH for sku in skus):
        progress.note(
            "to gate matrix products and collectives too, put a Python with PyTorch for this "
            "node on the PATH, and run `perfgate init --force`; or see docs/benchmarks.md"
        )
    matrix = starter_matrix(skus, this_host())
    write_atomically({path: matrix.encode(), schema: json_schema().encode()})
    return devices


def _fruitless(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Returns the attempts of each API through which no GPU was found."""
    working = {a.stack.backend for a in attempts if any(d.type != "cpu" for d in a.devices)}
    return [attempt for attempt in attempts if attempt.stack.backend not in working]


def _refuse_cpu_gate(attempts: Sequence[Attempt]) -> None:
    """Refuses to gate the CPU where the node may have a GPU.

    A gate of the CPU would stay green whatever became of the GPU's driver.
    """
    if on_bus := cards():
        named = some([f"{vendor} {pci}" for pci, vendor in on_bus.items()])
        tried = "".join(
            f"\n{attempt.stack.backend}: {attempt.problem}" for attempt in _fruitless(attempts)
        )
        raise InputError(
            f"this node has a GPU ({named}), and no driver lists it{tried}",
            "Install its driver, or give this container or job the GPU; `perfgate doctor` says "
            "more. To gate a CPU driver all the same, copy the matrix in docs/matrix.md.",
        )
    if failed := next(filter(has_failed, attempts), None):
        assert failed.fault
        raise InputError(
            f"cannot tell which devices {failed.stack.backend} has: {failed.fault.message}",
            "Mend that, and run `perfgate init` again; `perfgate doctor` says more.",
        )
