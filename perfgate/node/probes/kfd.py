"""Finds the PCI domains and unique ids of AMD's GPUs in KFD's topology. ROCm tells neither."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgate.node.probes.files import ROOT, read


def _gpus(root: Path) -> list[dict[str, int]]:
    """The properties of each GPU that this process can open, in the order that ROCm lists them."""
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    found = []
    for node in sorted(nodes, key=lambda folder: int(folder.name)):
        lines = re.findall(r"(?m)^(\w+) (\d+)$", read(node / "properties") or "")
        properties = {name: int(value) for name, value in lines}
        file = root / f"dev/dri/renderD{properties.get('drm_render_minor')}"
        if properties.get("simd_count") and os.access(file, os.R_OK | os.W_OK):
            found.append(properties)
    return found


def _masked(gpus: list[dict[str, int]], mask: str | None) -> list[dict[str, int]]:
    if not mask:
        return gpus
    by_name = {str(number): gpu for number, gpu in enumerate(gpus)}
    by_name |= {f"gpu-{gpu.get('unique_id', 0):016x}": gpu for gpu in gpus}
    entries = dict.fromkeys(mask.lower().replace(" ", "").split(","))
    return [by_name[entry] for entry in entries if entry in by_name]


def _address(gpu: Mapping[str, int]) -> str:
    place, domain = gpu.get("location_id", 0), gpu.get("domain", 0)
    return f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7:x}"


def uuids(root: Path = ROOT) -> dict[str, str]:
    """Returns the UUID of each GPU by its address: the 16 digits of its unique id, as characters.

    A card's partitions may share the id, so each adds its number.
    """
    return {
        _address(gpu): f"{gpu['unique_id'] ^ gpu.get('location_id', 0) & 7:016x}".encode().hex()
        for gpu in _gpus(root)
        if gpu.get("unique_id")
    }


def with_domains(addresses: Sequence[str], env: Mapping[str, str], root: Path = ROOT) -> list[str]:
    """Corrects the domain of each address in ROCm's list, which always says 0000."""
    every = _gpus(root)
    visible = _masked(
        _masked(every, env.get("ROCR_VISIBLE_DEVICES")), env.get("GPU_DEVICE_ORDINAL")
    )
    corrected = list(addresses)
    for place in {address.partition(":")[2] for address in addresses}:
        listed = [n for n, address in enumerate(addresses) if address.endswith(f":{place}")]
        for gpus in (every, visible):
            there = [address for address in map(_address, gpus) if address.endswith(f":{place}")]
            if len(there) == len(listed):
                for number, address in zip(listed, there, strict=True):
                    corrected[number] = address
    return corrected
