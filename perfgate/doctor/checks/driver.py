"""A stack's driver at work: its devices, its pin, a test build, and the link under load."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from perfgate.doctor.checks.placement import check_link, read_link
from perfgate.measure import devices
from perfgate.measure.pins import pin_faults, requirement_faults
from perfgate.measure.process import WorkerFault
from perfgate.measure.side import Side
from perfgate.model.benchmark import BURST, Benchmark
from perfgate.model.checkup import Checkup, Health
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device
from perfgate.model.plan import Expect, Sku
from perfgate.model.units import count, format_size, format_value
from perfgate.node.benchmarks.build import new_salt

_LOAD = {"direction": "to device", "size": 2**24, "copies": 1, "pinned": True, "burst": BURST}


def failure(topic: str, fault: Fault, context: str = "") -> Checkup:
    means, remedy = fault.code.doctor_means, fault.code.doctor_remedy
    return Checkup(topic, Health.FAIL, context + fault.message, means, remedy, fault.log)


def _described(device: Device) -> str:
    features = [name.removeprefix("__opencl_c_") for name in device.extensions if name[0] == "_"]
    memory = format_size(device.limits.get("global_mem_size", 0))
    language = f"OpenCL C {device.opencl_c}" if device.opencl_c else device.api
    return (
        f"{device.name} ({device.type}, {memory}) on {device.platform}, driver {device.driver}, "
        f"{language}, {count(len(device.extensions) - len(features), 'extension')}"
    ) + f", features {' '.join(features)}" * bool(features)


def check_devices(
    side: Side, skus: Sequence[Sku], on_bus: bool, chosen: dict[int, tuple[str, Sku | None]]
) -> Iterator[Checkup]:
    """Fills in the devices to go on with, by index."""
    try:
        listed = side.devices()
    except WorkerFault as error:
        does = {Code.CRASH: "crashes", Code.HANG: "hangs"}.get(error.fault.code)
        context = f"the driver {does} while it lists its devices: " if does else ""
        yield failure("devices", error.fault, context)
        return
    for sku in skus:
        found = devices.find(sku.device, listed)
        if isinstance(found, Fault):
            yield failure("devices", found, f"SKU {sku.name}: ")
            continue
        chosen |= {index: (key, sku) for key, index in found.items()}
        faults = [f for index in found.values() for f in requirement_faults(sku, listed[index])]
        if sku.machine and sku.machine.devices and len(found) < sku.machine.devices:
            said = (
                f"{count(len(found), 'device')}, and {sku.machine.name} has {sku.machine.devices}"
            )
            faults.append(Fault(Code.DEVICE_MISSING, said))
        yield from (failure("devices", f, f"SKU {sku.name}: ") for f in dict.fromkeys(faults))
    if not skus:
        chosen |= {n: (devices.device_id(device, n), None) for n, device in enumerate(listed)}
        if not listed:
            none = Fault(
                Code.DEVICE_MISSING, "no platform lists a device", log=side.worker.output()
            )
            yield failure("devices", none)
        elif on_bus and all(device.type == "cpu" for device in listed):
            saw = "a GPU is on the bus, and only a CPU device is listed"
            advice = (
                Code.DEVICE_TYPE.doctor_means,
                "Install the GPU's driver, if it is meant to compute.",
            )
            yield Checkup("devices", Health.WARN, saw, *advice)
    yield from (Checkup("devices", Health.OK, _described(device)) for device in listed)


def check_pin(side: Side, complete: bool) -> Iterator[Checkup]:
    loaded = side.take_fingerprint(hashed=list(side.ready.stack.expect.libraries))
    faults = pin_faults(side.ready, loaded, complete)
    yield from (failure("pin", fault) for fault in faults)
    if not faults:
        served = ", ".join(lib.path for lib in loaded.libraries if lib.role in ("driver", "loader"))
        pinned = side.ready.driver or side.ready.stack.expect != Expect()
        yield Checkup("pin", Health.OK, f"{'as pinned' if pinned else 'none is set'}: {served}")


def check_build(side: Side, key: str) -> Iterator[Checkup]:
    """Leaves the side with a fresh worker that has built a kernel."""
    before, salt = set(side.ready.scratch.rglob("*")), new_salt()
    first = side.worker.ask("test_build", salt=salt)
    took = format_value(first["seconds"], "s")
    saw = f"{key}: a kernel builds and runs right, in {took}"
    yield Checkup("test build", Health.OK, saw, log=side.ready.command.scrub(first["log"]))
    kept = any(path.is_file() for path in set(side.ready.scratch.rglob("*")) - before)
    side.stop()
    side.open()
    again = side.worker.ask("test_build", salt=salt)["seconds"]
    saw = f"{key}: {took} at first, {format_value(again, 's')} in the next process"
    if again < 0.7 * first["seconds"] and kept:
        yield Checkup("compile cache", Health.OK, saw)
    elif kept:
        means, remedy = "It writes files, and gains nothing by them.", "Check what switches it off."
        yield Checkup("compile cache", Health.WARN, saw, means, remedy)
    else:
        yield Checkup("compile cache", Health.UNAVAILABLE, f"{saw}; this driver kept nothing")


def check_loaded_link(side: Side, pci: str, sku: Sku | None) -> Checkup:
    """A link drops to its slowest at rest."""
    load = asdict(Benchmark("load", "transfer", params=_LOAD))
    side.worker.ask("prepare", benchmark=load, check=False, pin=False)
    side.worker.send("block", calls=300, warm_ups=0, wanted=["latency"])
    seen = []
    for _ in range(5):
        time.sleep(0.02)
        seen.append(read_link(pci))
    side.worker.receive()
    return check_link(pci, max(filter(None, seen), default=None), sku.machine if sku else None)
