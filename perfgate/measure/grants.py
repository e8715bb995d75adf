"""A grant is a number of GPUs that a scheduler, a container or a variable gives this job.

It tells a GPU that is gone from one that belongs to another job. Where it is unclear which GPUs a
grant covers, it is not used, and the node must then have as many devices as its baseline had.

This module also finds the devices that a driver does not list. If both sides of a duel overlook the
same device, nothing else would show that it is left out.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, takewhile

from perfgate.measure import devices
from perfgate.measure.telemetry import Telemetry
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device
from perfgate.model.units import some
from perfgate.node.probes.cards import card_of, cards, open_cards, pci_id, withheld_cards

# Slurm sets all of these on every node, so each counts only for the vendor that reads it.
_MASKS = {
    "NVIDIA": ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
    "AMD": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    "Intel": ("ZE_AFFINITY_MASK",),
}
# The other resources of these vendors are shares of a GPU, which several grants may have in common.
_KUBERNETES_RESOURCES = {
    "NVIDIA": ("nvidia.com/gpu",),
    "AMD": ("amd.com/gpu",),
    "Intel": ("gpu.intel.com/i915", "gpu.intel.com/xe"),
}
_SYCL_SELECTOR = "ONEAPI_DEVICE_SELECTOR"
DRIVER_VARIABLES = (*chain.from_iterable(_MASKS.values()), _SYCL_SELECTOR)
SLURM_COUNT = "SLURM_GPUS_ON_NODE"

_ENTRY = re.compile(r"\d+(:\d+)?|(GPU|MIG)-\S+")  # An index, a GPU and its MIG instance, or a UUID.
_SEVERAL_MIG_FROM = 570  # Before this release, NVIDIA's driver shows a process one MIG instance.


def granted(
    listed: Sequence[Device],
    chosen: Collection[int],
    variables: Mapping[str, str],
    resources: Mapping[str, int],
    vendors_on_bus: Collection[str],
    vendors_withheld: Collection[str] = (),
) -> int | None:
    """Returns how many devices the SKU should have, or None if nothing says so.

    The driver has `listed` these devices, and the SKU has `chosen` those with these indices.
    `resources` is what Slurm or Kubernetes was asked for. The last two arguments have an entry for
    each card on the bus, and for each of those whose device file this job may not open.
    """
    matched = [listed[index] for index in chosen]
    if any(device.type != "gpu" for device in matched):
        return None
    if _is_picked_by_sycl(matched[0], variables):
        return None
    others = _other_gpus(listed, chosen)
    vendor = _vendor_of(matched)

    # A grant also covers the GPUs that the SKU's selector leaves to other SKUs.
    shares = []
    if vendor:
        of_vendor = sum(devices.is_from(vendor, device) for device in others)
        shares += [grant - of_vendor for grant in _of_vendor(vendor, variables, resources)]
        if withheld := list(vendors_withheld).count(vendor):
            shares.append(list(vendors_on_bus).count(vendor) - withheld - of_vendor)
    # Slurm counts GPUs of every vendor, even those that this driver cannot list.
    if all(
        any(devices.is_from(name, device) for device in matched + others) for name in vendors_on_bus
    ):
        discrete = sum(not device.unified for device in others)
        shares += [grant - discrete for grant in _of_slurm(variables, resources)]
    # If the driver lists more than a grant allows, nothing enforces that grant.
    binding = [share for share in shares if share >= len(matched)]
    return min(binding, default=None)


def granted_here(
    listed: Sequence[Device],
    chosen: Collection[int],
    variables: Mapping[str, str],
    resources: Mapping[str, int],
) -> int | None:
    """Returns `granted` for this job on this node. `variables` are those that the driver sees."""
    on_bus, slurm = cards(), {SLURM_COUNT: os.environ.get(SLURM_COUNT, "")}
    withheld = [on_bus[pci] for pci in withheld_cards()]
    return granted(listed, chosen, {**variables, **slurm}, resources, on_bus.values(), withheld)


def is_masked(own: Sequence[Device], variables: Mapping[str, str]) -> bool:
    """Returns whether a variable shows these devices' driver only the GPUs that it names."""
    vendor = _vendor_of(own)
    has_mask = vendor is not None and any(_of_vendor(vendor, variables, {}))
    return has_mask or _is_picked_by_sycl(own[0], variables)


def names_mig_instances(variables: Mapping[str, str]) -> bool:
    masks = ",".join(variables.get(name, "") for name in _MASKS["NVIDIA"])
    return bool(re.search(r"MIG-|\d:\d", masks))


def _is_picked_by_sycl(device: Device, variables: Mapping[str, str]) -> bool:
    """Returns whether SYCL's selector picks some of the granted GPUs by their numbers."""
    has_numbers = re.search(r"\d", variables.get(_SYCL_SELECTOR, ""))
    return device.api.startswith("sycl") and bool(has_numbers)


def _vendor_of(own: Sequence[Device]) -> str | None:
    for vendor in _MASKS:
        if all(devices.is_from(vendor, device) for device in own):
            return vendor
    return None


def _other_gpus(listed: Sequence[Device], chosen: Collection[int]) -> list[Device]:
    """Returns the GPUs that the SKU does not match. One that two platforms list counts once."""
    platforms = {devices.device_id(listed, at): listed[at].platform for at in chosen}
    others = []
    for index, device in enumerate(listed):
        first_platform = platforms.setdefault(devices.device_id(listed, index), device.platform)
        if index not in chosen and device.type == "gpu" and device.platform == first_platform:
            others.append(device)
    return others


def _of_vendor(
    vendor: str, variables: Mapping[str, str], resources: Mapping[str, int]
) -> Iterator[int]:
    for name in _MASKS[vendor]:
        entries = [entry.strip() for entry in variables.get(name, "").split(",")]
        if vendor == "Intel":
            entries = [entry.partition(".")[0] for entry in entries]  # 0.1 is a tile of device 0.
        # A driver stops at the first entry that names no device, such as -1, `all` or `void`.
        yield len(set(takewhile(_ENTRY.fullmatch, entries)))
    yield sum(resources.get(name, 0) for name in _KUBERNETES_RESOURCES[vendor])


def _of_slurm(variables: Mapping[str, str], resources: Mapping[str, int]) -> Iterator[int]:
    on_node = variables.get(SLURM_COUNT, "").strip()
    if on_node.isdecimal():
        yield int(on_node)
    # A generic resource may name a type, as `gpu:h100` does.
    yield sum(number for name, number in resources.items() if name.partition(":")[0] == "gpu")


def unlisted_devices(
    listed: Sequence[Device], chosen: Collection[int], variables: Mapping[str, str]
) -> dict[str, Fault]:
    """Returns a fault for each, by its id. The SKU has `chosen` the devices with these indices."""
    devices = [listed[index] for index in chosen]
    if not all(device.pci and device.type != "cpu" for device in devices):
        return {}
    faults = {} if is_masked(devices, variables) else _cards(listed, devices)
    if not names_mig_instances(variables):
        for device in {device.pci: device for device in devices if device.is_mig}.values():
            faults |= _instances(listed, device)
    return faults


def _cards(listed: Sequence[Device], own: Sequence[Device]) -> dict[str, Fault]:
    """Returns a fault for each card that this job can open and the driver omits.

    Only a card of a model that the driver lists is known to be one that it should list.
    """
    held, addresses = sorted(open_cards()), [str(device.pci) for device in own]
    # ROCm tells no PCI domain, and none can be found for it while a card is missing.
    vague = [card_of(pci).partition(":")[2] for pci in addresses if not pci_id(pci)]
    addresses += [pci for pci in held if pci.partition(":")[2] in vague]
    models = set(map(pci_id, addresses))
    seen = {card_of(device.pci) for device in listed if device.pci}
    absent = [pci for pci in held if card_of(pci) not in seen and pci_id(pci) in models]
    lost = absent[len(vague) :]
    # A driver that shows MIG instances hides whole cards by design, so it is not to blame.
    code = Code.DEVICE_UNMEASURED if any(device.is_mig for device in own) else Code.DEVICE_MISSING
    which = f"{len(lost)} of {some(absent)}" if vague else some(lost)
    return dict.fromkeys(lost, Fault(code, f"the driver omits {which}, which this job can open"))


def _instances(listed: Sequence[Device], device: Device) -> dict[str, Fault]:
    """Returns the other MIG instances of this one's card that are not listed."""
    with closing(Telemetry(device)) as telemetry:
        instances = telemetry.whole_card().get("mig_instances")
    if not instances:
        release = re.match(r"\d+", device.driver)
        if release and int(release[0]) >= _SEVERAL_MIG_FROM:
            return {}
        message = "the driver shows one MIG instance, and NVML does not say whether there are more"
        return {str(device.pci): Fault(Code.DEVICE_UNMEASURED, message)}
    seen = {other.nvidia_uuid for other in listed}
    return {
        name.removeprefix("MIG-").replace("-", ""): Fault(
            Code.DEVICE_UNMEASURED, f"the driver does not show {name} beside the other instances"
        )
        for name in instances
        if name not in seen
    }
