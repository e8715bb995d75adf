"""The probe stands before a job: it counts the cards, reads their health and tries each.

It starts the driver once. It installs nothing, waits for no lock, and opens no card that is in use.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from perfgate.doctor.checks import driver
from perfgate.doctor.checks.bus import missing_card
from perfgate.doctor.checks.health import check_card
from perfgate.doctor.examine import TIMEOUT, as_used
from perfgate.matrix.hosts import why_left_out
from perfgate.measure import devices
from perfgate.measure.discovery import INSTALLED, main_vendor, stacks_for
from perfgate.measure.process import Cause, WorkerFault
from perfgate.measure.selection import named_skus, stack_name, this_host
from perfgate.measure.stacks import cache
from perfgate.measure.survey import ready_stacks
from perfgate.measure.telemetry import CardReader
from perfgate.measure.upgrade import unfinished_upgrade
from perfgate.measure.worker import StackWorker, running
from perfgate.model.checkup import PROBED, Checkup, Examination, Health
from perfgate.model.errors import InputError, Place, StackError
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import HOST, TORCH, Device
from perfgate.model.health import Card
from perfgate.model.plan import STORED, DeviceSelector, Plan, Sku, Stack
from perfgate.model.units import count, some
from perfgate.node.benchmarks.build import new_salt
from perfgate.node.probes.cards import cards, pci_id
from perfgate.node.probes.tenants import IDLE_BYTES, other_tenants
from perfgate.progress import Progress
from perfgate.store.known_good import read_known_good
from perfgate.store.locks import device_locked

# The driver has this many seconds for each answer, beyond opening the GPUs.
_WITHOUT_GPU, _WITH_GPU = 1.2, 5.0
_FOR_KERNEL = 8.0  # It has at least as long to build and run the kernel.
_CONTEXT_BYTES = 2**26  # A context takes more of a card's memory than this.


@dataclass(frozen=True)
class _Question:
    """What a probe is to find on this node."""

    sku: Sku
    timeout: float
    cards: int | None  # The node has so many, whichever of them this job holds.
    stored: int = 0  # The SKU had so many devices when its baseline was stored.


def probe(
    plan: Plan | None, name: str | None, stack: str | None, timeout: float | None, cards: int | None
) -> Examination:
    """Probes a SKU's devices, or without a matrix the GPUs of the node's main vendor."""
    timeout = timeout or (_WITH_GPU if main_vendor() else _WITHOUT_GPU)
    if plan:
        sku = _sku(plan, name)
        stacks = [as_used(_stack(plan, sku, stack), [sku])[0]]
        question = _Question(sku, timeout, cards, 0 if cards else _stored_devices(plan, sku))
    else:
        vendor = main_vendor()
        stacks = stacks_for(vendor) if vendor else [INSTALLED]
        question = _Question(Sku("", DeviceSelector(vendor and "gpu", vendor)), timeout, cards)
    try:
        return Examination.of(_through_first(stacks, question))
    except StackError as error:
        return Examination.of([Checkup("stack", Health.FAIL, error.problem, remedy=error.remedy)])


def _sku(plan: Plan, name: str | None) -> Sku:
    """Returns the SKU that is meant. Of several for the same devices, that is the first."""
    skus = named_skus(plan, [name] if name else [])
    skus = skus if name else [sku for sku in skus if not why_left_out(sku, this_host())]
    if len({sku.device for sku in skus}) != 1:
        problem = f"a probe is of one SKU, and {len(skus)} apply to this node"
        elsewhere = "A probe checks only this host. Run it on the node, or name a SKU with --sku."
        remedy = "Name it with --sku." if skus else elsewhere
        raise InputError(problem, remedy, Place(str(plan.path)))
    return skus[0]


def _stack(plan: Plan, sku: Sku, name: str | None) -> Stack:
    """Returns the named stack, or else the one that the SKU was promoted to, or its candidate."""
    promoted = read_known_good(plan.path.parent).get(sku.name)
    name = name or (promoted.stack if promoted else None)
    if sku.candidates:
        name = stack_name(sku, "candidate", name, "--stack")
    return plan.stack(name) if name else INSTALLED


def _stored_devices(plan: Plan, sku: Sku) -> int:
    """Returns the count of devices in this node's baselines, or else the least in any node's."""
    if sku.baseline != STORED:
        return 0
    from perfgate.store.baselines import read_baselines

    stored = list(read_baselines(plan.baselines, sku.name).values())
    of_node = [baseline for baseline in stored if baseline.target.node == this_host().name]
    return min((baseline.devices for baseline in of_node or stored), default=0)


def _through_first(stacks: Sequence[Stack], question: _Question) -> list[Checkup]:
    """Probes through the first of these stacks that the node has, or else through the last."""
    stack, *others = stacks
    if not cache.is_ready(stack):
        remedy = f"Run `perfgate stacks install {stack.name}`."
        return [Checkup("stack", Health.FAIL, f"{stack.name} is not installed", remedy=remedy)]
    with (
        ready_stacks([stack], Progress()) as (ready,),
        running([StackWorker(ready, question.timeout, TIMEOUT)], Progress()) as (worker,),
    ):
        try:
            listed = worker.devices()
        except WorkerFault as error:
            if not others or error.cause is not Cause.MODULE_MISSING:
                return [_refusal(worker, question.sku, error.fault)]
        else:
            if not others or any(devices.matches(question.sku.device, d) for d in listed):
                return _of_listed(worker, question)
    return _through_first(others, question)


def _refusal(worker: StackWorker, sku: Sku, fault: Fault) -> Checkup:
    left = unfinished_upgrade(sku, worker, ()) if fault.code is Code.DEVICE_MISSING else None
    return driver.listing_failure(left or fault)


def _of_listed(worker: StackWorker, question: _Question) -> list[Checkup]:
    sku = question.sku
    matching = [device for device in worker.devices() if devices.matches(sku.device, device)]
    if matching and not sku.name:  # Two drivers may list one card.
        first = min(matching, key=lambda device: device.type == "cpu")
        sku = replace(sku, device=replace(sku.device, type=first.type, platform=first.platform))
    skus = [sku] if sku.name or sku.has_device else []
    checks, chosen = driver.check_devices(worker, skus, on_bus=False)
    if not chosen:
        return checks
    checks += _count(chosen, question)
    with closing(CardReader(question.timeout + worker.start_up)) as reader:
        checks += _of_devices(worker, reader, chosen)
    worker.stop()
    return checks + [driver.failure("devices", fault) for fault in worker.unkillable]


def _count(chosen: Mapping[int, driver.Chosen], question: _Question) -> Iterator[Checkup]:
    found = [choice.listed[index] for index, choice in chosen.items()]
    models = {device.pci_id for device in found} - {None}
    # A sandbox may hide the bus.
    on_node = sum(pci_id(pci) in models for pci in cards()) or sum(d.type != "cpu" for d in found)
    if question.cards and on_node < question.cards:
        saw = f"the node has {count(on_node, 'card')}, and should have {question.cards}"
        yield missing_card(saw)
    if chosen[min(chosen)].is_whole_node and len(found) < question.stored:
        saw = f"{count(len(found), 'device')}, and the stored baseline had {question.stored}"
        yield missing_card(saw)


def _of_devices(
    worker: StackWorker, reader: CardReader, chosen: Mapping[int, driver.Chosen]
) -> Iterator[Checkup]:
    """Yields the checks of each device, of the pin, and then what was done in all."""
    listed, salt = worker.devices(), new_salt()
    readings = {index: _read(reader, listed[index]) for index in chosen}
    for index, card in readings.items():
        checks = check_card(chosen[index].key, card) if card else ()
        yield from (check for check in checks if check.topic != "other tenants")
    in_use, ran = [], []
    worker.process.patience = 0
    for index, choice in chosen.items():
        if readings[index].get("unreachable"):
            continue
        with device_locked(choice.key, lambda: None, wait=0) as is_free:
            try:
                is_free = is_free and not _is_in_use(listed[index], readings[index])
                if is_free and _open(worker, reader, index):
                    _run_kernel(worker, listed[index], salt)
                    ran.append(listed[index])
                else:
                    in_use.append(choice.key)
            except WorkerFault as error:
                yield driver.failure("kernel", error.fault, f"{choice.key}: ")
                if error.fault.code is not Code.WRONG_RESULT:
                    return  # The process is of no more use, and would blame the next card.
    try:
        if not ran:
            worker.process.ask("choose", index=min(chosen), scratch=str(worker.ready.scratch))
        yield from driver.check_pin(worker, complete=False)
    except WorkerFault as error:
        yield driver.failure("pin", error.fault)
    worker.process.patience = worker.start_up  # A driver is as slow to close as to start.
    yield _summary([listed[index] for index in chosen], list(readings.values()), ran, in_use)


def _read(reader: CardReader, device: Device) -> dict[str, Any]:
    mig = device.nvidia_uuid if device.is_mig else None
    return reader.read(device.pci, whole=True, mig=mig, traffic=False) if device.pci else {}


def _is_in_use(device: Device, card: Card) -> bool:
    """Returns whether a job is on the card, whose memory or only context a kernel would take.

    A container sees the memory of other jobs, and not their processes.
    """
    if "memory_used" not in card:
        return bool(other_tenants(device, card))
    idle = _CONTEXT_BYTES if card.get("exclusive") else IDLE_BYTES
    return bool(card.get("processes") or card["memory_used"] > idle)


def _open(worker: StackWorker, reader: CardReader, index: int) -> bool:
    """Opens the device in place of the last one, unless a job has taken it since it was read."""
    timeout, device = max(worker.timeout, _FOR_KERNEL) + worker.start_up, worker.devices()[index]
    settings = {"scratch": str(worker.ready.scratch), "planted": worker.ready.stack.planted}
    try:
        worker.process.ask("open", timeout, index=index, peer=None, exclusive=False, **settings)
    except WorkerFault as error:
        if error.fault.code is not Code.DRIVER_ERROR:
            raise
        worker.stop()  # What it has opened so far would pass for a job.
        if not _is_in_use(device, _read(reader, device)):
            raise
        worker.devices()
        worker.process.ask("choose", index=index, scratch=settings["scratch"])
        return False
    return True


def _run_kernel(worker: StackWorker, device: Device, salt: int) -> None:
    """Checks what a kernel writes, or a fill where the backend builds none."""
    timeout = max(worker.timeout, _FOR_KERNEL)
    if "kernels" in device.abilities:
        worker.process.ask("test_build", timeout, salt=salt)
    else:
        worker.process.ask("ping", timeout)


def _summary(
    found: Sequence[Device], readings: Sequence[Card], ran: Sequence[Device], in_use: Sequence[str]
) -> Checkup:
    if found[0].api == HOST:
        return Checkup(PROBED, Health.OK, "its SKU runs only commands, which need no device")
    names = some(list(dict.fromkeys(device.name for device in found)))
    said = [f"{len(found)} x {names}, driver {found[0].driver}"]
    if found[0].type != "cpu":
        unknown = sum(not card or "error" in card for card in readings)
        said.append(f"no readings of health from {unknown}" if unknown else "health checked")
    if ran:
        # torch fills with a kernel of its own.
        work = "kernel" if {"kernels", TORCH} & set(ran[0].abilities) else "fill"
        said.append(f"a {work} ran right on {len(ran)}")
    if in_use:
        said.append(f"in use and left alone: {some(in_use)}")
    return Checkup(PROBED, Health.OK, "; ".join(said))
