"""The pytest fixture opens a SKU's device in the user's own process, through this module."""

from pathlib import Path
from typing import Any

from perfgate.measure import devices
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Fault
from perfgate.model.plan import DeviceSelector, Stack
from perfgate.node.backends.base import Backend, Context, OpenDevice, Options
from perfgate.node.probes.cards import with_pci_id
from perfgate.node.wire import load

_NO_STACK = (
    "Outside a gate, pytest loads no stack. Run these tests with `perfgate gate`, "
    "or point OCL_ICD_VENDORS at a driver's .icd file."
)


def wanted_by_matrix(matrix: Path, name: str | None) -> dict[str, Any]:
    """Describes the device to open outside a gate, under whichever driver this process finds."""
    from perfgate.measure.selection import read_plan, selection_of
    from perfgate.measure.stacks.environment import greeting_of

    if not matrix.exists():
        remedy = "Write one with `perfgate init`, or name another with --perfgate-matrix."
        raise InputError("there is no such matrix", remedy, Place(str(matrix)))
    plan = read_plan(matrix)
    skus = selection_of(plan, [name] if name else [], here=True).skus
    if len(skus) != 1:
        problem = f"{len(skus)} SKUs apply to this node"
        raise InputError(problem, "Name one with --perfgate-sku.", Place(str(matrix)))
    stacks = [plan.stack(name) for name in skus[0].candidates] or [Stack("installed")]
    greeting, *others = (greeting_of(stack, None) for stack in stacks)
    if any(other[key] != greeting[key] for other in others for key in ("backend", "options")):
        problem = f"the candidates of SKU '{skus[0].name}' open their device in different ways"
        remedy = "Run these tests with `perfgate gate`, or name a SKU that has one candidate."
        raise InputError(problem, remedy, skus[0].place)
    return {"id": None, "selector": vars(skus[0].device)} | greeting


def opened(wanted: dict[str, Any]) -> tuple[Context, OpenDevice]:
    """Opens the device that a gate, or `wanted_by_matrix`, has described."""
    backend: Backend = load(wanted["backend"])(Options(**wanted["options"]))
    listed = [with_pci_id(device) for device in backend.devices()]
    found = devices.find(DeviceSelector(**wanted["selector"]), listed)
    if isinstance(found, Fault):
        raise InputError(found.message, found.code.remedy if wanted["id"] else _NO_STACK)
    if wanted["id"] not in (None, *found):
        raise InputError(f"this process does not see {wanted['id']}", "Run `perfgate doctor`.")
    index = found[wanted["id"] or next(iter(found))]
    context = backend.open(index)
    return context, context.for_user(listed[index])
