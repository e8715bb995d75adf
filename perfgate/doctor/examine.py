"""An examination runs the checks in order: each comes before those that it would make fail."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from perfgate.doctor.checks import driver
from perfgate.doctor.checks.bus import check_numa
from perfgate.doctor.checks.container import check_cpu_limit, check_nodes
from perfgate.doctor.checks.health import check_card, check_kernel_log
from perfgate.doctor.checks.host import check_caches, check_host, check_software
from perfgate.doctor.checks.loader import check_loader
from perfgate.doctor.checks.network import check_network
from perfgate.doctor.checks.service import check_service
from perfgate.measure.masks import prove_mask
from perfgate.measure.process import WorkerFault
from perfgate.measure.stacks.drivers import refuse_other_api
from perfgate.measure.stacks.environment import COMPILE_CACHES, ReadyStack
from perfgate.measure.survey import ready_stacks
from perfgate.measure.telemetry import CardReader
from perfgate.measure.worker import StackWorker, View, running
from perfgate.model.checkup import Checkup, Health
from perfgate.model.errors import StackError
from perfgate.model.plan import Sku, Stack
from perfgate.node.probes.cards import cards, withheld_cards
from perfgate.progress import Progress
from perfgate.store.locks import device_locked

TIMEOUT = 20.0
Subjects = Sequence[tuple[Stack, Sequence[Sku]]]


def examine_node(subjects: Subjects, pid: int | None, progress: Progress) -> list[Checkup]:
    on_bus, withheld = cards(), withheld_cards()
    needs_gpu = any(sku.device.type == "gpu" for _, skus in subjects for sku in skus)
    # These come first, since a worker would count as load and as a tenant.
    of_host = [*check_host(bool(on_bus)), check_cpu_limit()]
    with closing(CardReader()) as reader:
        ours = [pci for pci in on_bus if pci not in withheld]
        readings = {pci: reader.read(pci, whole=True) for pci in ours}
    checks = list(check_service(pid, list(readings.values()))) if pid is not None else []
    checks += [*check_software(on_bus), *check_nodes(on_bus, needs_gpu)]
    for pci, card in readings.items():
        checks += [*check_card(pci, card), check_numa(pci)]
    checks += [*check_kernel_log(ours), *check_network()]
    if not on_bus:
        checks.append(
            Checkup("GPU", Health.UNAVAILABLE, "none is on the bus, so none has readings")
        )
    for stack, skus in subjects:
        progress.status(f"examining {stack.name}")
        stack_checks = _of_stack(*as_used(stack, skus), bool(on_bus), progress)
        checks += [replace(check, stack=stack.name) for check in stack_checks]
    return checks + of_host


def as_used(stack: Stack, skus: Sequence[Sku]) -> tuple[Stack, Sequence[Sku]]:
    """Returns the stack as its SKUs use it. If they run only commands, it needs no device."""
    with_device = [sku for sku in skus if sku.has_device]
    if skus and not with_device:
        return replace(stack, is_on_host=True), skus
    return stack, with_device


def _of_stack(
    stack: Stack, skus: Sequence[Sku], on_bus: bool, progress: Progress
) -> Iterator[Checkup]:
    yield from check_caches(dict(os.environ) | stack.env)
    # The test build goes to a cache of its own, and leaves the user's as it is.
    apart = replace(stack, env={k: v for k, v in stack.env.items() if k not in COMPILE_CACHES})
    try:
        with ready_stacks([stack, apart], progress) as (ready, for_builds):
            if any(sku.suites for sku in skus):
                refuse_other_api(stack, ready.drivers)
            yield from check_loader(ready, TIMEOUT)
            with running([StackWorker(ready, TIMEOUT)], progress) as (worker,):
                checks, chosen = driver.check_devices(worker, skus, on_bus)
            yield from checks
            for number, (index, device) in enumerate(chosen.items()):
                yield from _of_device(for_builds, index, device, progress, with_pin=number == 0)
    except StackError as error:
        yield Checkup("stack", Health.FAIL, error.problem, "Nothing runs under it.", error.remedy)


def _of_device(
    ready: ReadyStack, index: int, chosen: driver.Chosen, progress: Progress, with_pin: bool
) -> Iterator[Checkup]:
    key = chosen.key
    with (
        device_locked(key, lambda: None, wait=0) as free,
        running([StackWorker(ready, TIMEOUT * 3, view=View(chosen.mask))], progress) as (worker,),
    ):
        if not free:
            yield Checkup("test build", Health.UNAVAILABLE, f"a gate is measuring {key}")
            return
        try:
            device = chosen.listed[index]
            prove_mask(worker, chosen.listed, [index])
            worker.open(index)
            if builds := "kernels" in device.abilities:
                yield from driver.check_build(worker, index, key)
            else:
                worker.process.ask("ping")
            if with_pin:
                yield from driver.check_pin(worker, complete=builds)
            if device.pci:
                yield driver.check_loaded_link(worker, device.pci, chosen.sku)
        except WorkerFault as error:
            yield driver.failure("test build", error.fault, f"{key}: ")
