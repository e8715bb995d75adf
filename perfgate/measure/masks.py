"""A mask is a variable by which a driver shows a process only some of the node's GPUs.

A driver opens every GPU that it shows, which takes about a second for each.
"""

from collections.abc import Mapping, Sequence

from perfgate.measure.devices import is_from
from perfgate.model.fingerprint import Device

_AFTER_ROCR = ("GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES")  # They count among what ROCr shows.


def mask_for(
    listed: Sequence[Device], shown: Sequence[int], variables: Mapping[str, str]
) -> dict[str, str]:
    """The variables that should leave the driver only the devices with these indices.

    `variables` are the masks under which it has listed them. Whoever uses the result must check
    what the driver then lists, since drivers may number their devices in other ways.
    """
    first = listed[shown[0]]
    alike = [
        n for n, one in enumerate(listed) if (one.type, one.platform) == ("gpu", first.platform)
    ]
    if not set(shown) < set(alike) or not (first.pci or first.uuid):
        return {}

    def narrowed(*names: str) -> str:
        """Picks from the first of these masks that names the GPUs that are listed."""
        masks = (variables.get(name, "").replace(" ", "").split(",") for name in names)
        numbers = [str(number) for number in range(len(alike))]
        entries = next((mask for mask in masks if len(mask) == len(alike)), numbers)
        return ",".join(entries[alike.index(index)] for index in shown)

    if is_from("NVIDIA", first):
        uuids = [listed[index].nvidia_uuid or "" for index in shown]
        name = "CUDA_VISIBLE_DEVICES"
        return {name: ",".join(uuids) if all(uuids) else narrowed(name)}
    if is_from("AMD", first):
        every = ",".join(map(str, range(len(shown))))
        later = {name: every for name in _AFTER_ROCR if name in variables}
        return {"ROCR_VISIBLE_DEVICES": narrowed("ROCR_VISIBLE_DEVICES", *_AFTER_ROCR)} | later
    if is_from("Intel", first):
        return {"ZE_AFFINITY_MASK": narrowed("ZE_AFFINITY_MASK")}
    return {}
