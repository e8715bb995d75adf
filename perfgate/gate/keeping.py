"""The step of `baseline accept` that has each node keep a copy of the driver that it measured."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from perfgate.fleet.dispatch import dispatch
from perfgate.fleet.jobs import KeepDriver
from perfgate.measure.kept.keep import is_of_node
from perfgate.measure.selection import Selection, stack_name
from perfgate.model.baseline import Baseline
from perfgate.progress import Progress
from perfgate.store.baselines import write_baselines


def keep_drivers(
    selection: Selection, stack: str | None, accepted: Mapping[Path, Baseline], progress: Progress
) -> tuple[dict[Path, Baseline], list[str]]:
    """Names each node's copy in its baselines. Returns those, and a sentence for each node.

    A driver that cannot be kept is no error, since the stored numbers still serve.
    """
    names = {sku.name: stack_name(sku, "candidate", stack, "--stack") for sku in selection.skus}
    jobs = [
        KeepDriver(sku, name)
        for sku, name in names.items()
        if is_of_node(selection.plan.stack(name)) and selection.plan.skus[sku].has_device
    ]
    copies, said = {}, []
    for proof in dispatch(selection, jobs, progress).results:
        if proof.stack and proof.stack.kept:
            copies[proof.target] = proof.stack.kept
            said += [f"{proof.target}: {note.message}." for note in proof.notes]
        else:
            why = proof.faults[0].message.rstrip(".")
            said.append(
                f"{proof.target}: the driver is not kept, so a gate has only the stored "
                f"numbers: {why}."
            )
    baselines = {
        path: replace(one, kept_driver=copies.get(one.target.whole_node, one.kept_driver))
        for path, one in accepted.items()
    }
    write_baselines(selection.plan.baselines, baselines.values())
    return baselines, said
