"""Tells a node that is between two drivers from one whose new driver is at fault."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from perfgate.measure.process import WorkerFault
from perfgate.measure.worker import StackWorker
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector, Sku
from perfgate.node.probes.cards import card_of, cards, pci_id
from perfgate.node.probes.upgrade import not_installed, not_loaded


def unfinished_upgrade(sku: Sku, worker: StackWorker, found: Sequence[Device]) -> Fault | None:
    """Returns what is left to do on the SKU's cards, of which the driver has `found` these."""
    left = next(_left_to_do(worker, _vendors(sku, found), is_listed=bool(found)), None)
    return Fault(Code.UPGRADE_UNFINISHED, left) if left else None


def _left_to_do(worker: StackWorker, vendors: Sequence[str], is_listed: bool) -> Iterator[str]:
    stack = worker.ready.stack
    for vendor in vendors:
        # What the system has installed says nothing of a stack that chooses its module or driver.
        if not (stack.expect.modules or stack.requested or stack.launcher):
            yield from not_installed(vendor)
        if not is_listed and not stack.launcher:
            yield from not_loaded(vendor)
    if not is_listed and "NVIDIA" in vendors:
        with suppress(WorkerFault):
            yield from filter(None, [worker.process.ask("nvidia_refusal")])


def _vendors(sku: Sku, found: Sequence[Device]) -> list[str]:
    """Returns the vendors of the cards that the SKU uses. A command may use any."""
    on_bus = cards()
    if sku.has_device and found:
        used = {card_of(device.pci) for device in found if device.pci}
    elif sku.has_device:
        used = {pci for pci, vendor in on_bus.items() if _may_mean(sku.device, pci, vendor)}
    else:
        used = set(on_bus)
    return sorted({on_bus[pci] for pci in used & on_bus.keys()})


def _may_mean(selector: DeviceSelector, pci: str, vendor: str) -> bool:
    named = (selector.vendor or vendor).lower().replace("advanced micro devices", "amd")
    is_of_vendor = vendor.lower() in named or named in vendor.lower()
    return selector.type != "cpu" and selector.pci_id in (None, pci_id(pci)) and is_of_vendor
