"""Puts a stack's driver to work, and checks its devices, its pin, a build, and the link."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from perfgate.doctor.checks.bus import SELECTORS, check_bus, check_link, check_unreachable
from perfgate.measure import devices, grants
from perfgate.measure.masks import mask_for
from perfgate.measure.pins import pin_faults, requirement_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.worker import StackWorker
from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.checkup import Checkup, Health
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import HOST, Device
from perfgate.model.plan import Expect, Sku
from perfgate.model.units import count, format_size, format_value
from perfgate.node.benchmarks.build import new_salt
from perfgate.node.probes.cards import read_link, withheld_cards

_LOAD = {"direction": "to device", "size": 2**24, "copies": 1, "pinned": True, "burst": BURST}


def failure(topic: str, fault: Fault, context: str = "") -> Checkup:
    means, remedy = fault.code.doctor_means, fault.code.doctor_remedy
    return Checkup(topic, Health.FAIL, context + fault.message, means, remedy, fault.log)


def _described(device: Device) -> str:
    if device.api == HOST:
        return "its SKUs run only commands, which need none"
    features = [name.removeprefix("__opencl_c_") for name in device.extensions if name[0] == "_"]
    memory = format_size(device.limits.get("global_mem_size", 0))
    language = f"OpenCL C {device.opencl_c}" if device.opencl_c else device.api
    said = (
        f"{device.name} ({device.type}, {memory}) on {device.platform}, driver {device.driver}, "
        f"{language}, {count(len(device.extensions) - len(features), 'extension')}"
    )
    return f"{said}, features {' '.join(features)}" if features else said


@dataclass(frozen=True)
class Chosen:
    """A device that is to be examined further, and the SKU that it belongs to."""

    key: str
    sku: Sku | None
    listed: Sequence[Device]
    mask: Mapping[str, str]  # It shows a worker only this device.
    is_whole_node: bool  # Nothing keeps any of the node's devices from this job.


def listing_failure(fault: Fault) -> Checkup:
    does = {Code.CRASH: "crashes", Code.HANG: "hangs"}.get(fault.code)
    context = f"the driver {does} while it lists its devices: " if does else ""
    return failure("devices", fault, context)


def check_devices(
    worker: StackWorker, skus: Sequence[Sku], on_bus: bool
) -> tuple[list[Checkup], dict[int, Chosen]]:
    """Returns the checks of what the driver lists, and the devices to examine, by their index."""
    try:
        listed = worker.devices()
        variables = worker.process.ask("variables", names=(*grants.DRIVER_VARIABLES, *SELECTORS))
    except WorkerFault as error:
        return [listing_failure(error.fault)], {}

    def choice(index: int, sku: Sku | None) -> Chosen:
        mask = mask_for(listed, [index], variables)
        is_shared = bool(withheld_cards()) or grants.is_masked([listed[index]], variables)
        return Chosen(devices.device_id(listed, index), sku, listed, mask, not is_shared)

    checks: list[Checkup] = []
    chosen: dict[int, Chosen] = {}
    for sku in skus:
        found = devices.find(sku.device, listed)
        if isinstance(found, Fault):
            faults = [found]
        else:
            chosen |= {index: choice(index, sku) for index in found.values()}
            granted = grants.granted_here(listed, found.values(), variables, resources={})
            faults = _unmet(sku, [listed[index] for index in found.values()], granted)
        checks += [failure("devices", fault, sku.name and f"SKU {sku.name}: ") for fault in faults]
    if not skus:
        chosen = {n: choice(n, None) for n in range(len(listed))}
        if not listed:
            log = worker.process.output()
            fault = Fault(Code.DEVICE_MISSING, "no platform lists a device", log=log)
            checks.append(failure("devices", fault))
        elif on_bus and all(device.type == "cpu" for device in listed):
            saw = "a GPU is on the bus, and only a CPU device is listed"
            means = Code.DEVICE_TYPE.doctor_means
            remedy = "Install the GPU's driver, if it is meant to compute."
            checks.append(Checkup("devices", Health.WARN, saw, means, remedy))
    checks += check_bus(listed, chosen, variables)
    checks += check_unreachable([listed[index] for index in chosen if chosen[index].is_whole_node])
    checks += [Checkup("devices", Health.OK, _described(device)) for device in listed]
    return checks, chosen


def _unmet(sku: Sku, found: Sequence[Device], granted: int | None) -> list[Fault]:
    """Returns what the SKU or its machine file asks for, and these devices do not have."""
    faults = [fault for device in found for fault in requirement_faults(sku, device)]
    machine = sku.machine
    if granted and len(found) < granted:
        said = f"{count(len(found), 'device')}, and {granted} were granted"
        faults.append(Fault(Code.DEVICE_MISSING, said))
    elif not granted and machine and machine.devices and len(found) < machine.devices:
        said = f"{count(len(found), 'device')}, and {machine.name} has {machine.devices}"
        faults.append(Fault(Code.DEVICE_MISSING, said))
    return list(dict.fromkeys(faults))


def check_pin(worker: StackWorker, complete: bool) -> Iterator[Checkup]:
    loaded = worker.fingerprint(hashed=list(worker.ready.stack.expect.libraries))
    faults = pin_faults(worker.ready, loaded, complete)
    yield from (failure("pin", fault) for fault in faults)
    if not faults:
        served = ", ".join(lib.path for lib in loaded.libraries if lib.role in ("driver", "loader"))
        pinned = worker.ready.driver or worker.ready.stack.expect != Expect()
        saw = ["as pinned" if pinned else "none is set", served]
        yield Checkup("pin", Health.OK, ": ".join(filter(None, saw)))


def check_build(worker: StackWorker, index: int, key: str) -> Iterator[Checkup]:
    """Builds a kernel in two processes in turn. The second one is left running."""
    before, salt = set(worker.ready.scratch.rglob("*")), new_salt()
    first = worker.process.ask("test_build", salt=salt)
    took = format_value(first["seconds"], "s")
    saw = f"{key}: a kernel builds and runs right, in {took}"
    yield Checkup("test build", Health.OK, saw, log=worker.ready.command.scrub(first["log"]))
    kept = any(path.is_file() for path in set(worker.ready.scratch.rglob("*")) - before)
    worker.stop()
    worker.open(index)
    again = worker.process.ask("test_build", salt=salt)["seconds"]
    saw = f"{key}: {took} at first, {format_value(again, 's')} in the next process"
    if again < 0.7 * first["seconds"] and kept:
        yield Checkup("compile cache", Health.OK, saw)
    elif kept:
        means, remedy = "It writes files, and gains nothing by them.", "Check what switches it off."
        yield Checkup("compile cache", Health.WARN, saw, means, remedy)
    else:
        yield Checkup("compile cache", Health.UNAVAILABLE, f"{saw}; this driver kept nothing")


def check_loaded_link(worker: StackWorker, pci: str, sku: Sku | None) -> Checkup:
    """Reads the link during a transfer, since it drops to its slowest speed at rest."""
    load = asdict(Benchmark("load", "transfer", params=_LOAD))
    worker.process.ask("prepare", benchmark=load, check=False, pin=False)
    worker.process.send("block", calls=300, warm_ups=0, wanted=["latency"])
    seen = []
    for _ in range(5):
        time.sleep(0.02)
        seen.append(read_link(pci))
    worker.process.receive()
    return check_link(pci, max(filter(None, seen), default=None), sku.machine if sku else None)
