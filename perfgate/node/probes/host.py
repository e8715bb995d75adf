"""Reads the host's name, modules and packages, and the hardware behind a device."""

import hashlib
import platform
import re
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path

from perfgate.model.fingerprint import HOST, Device
from perfgate.node.probes.cards import card_folder, cards, pci_id
from perfgate.node.probes.files import ROOT, read

GPU_MODULES = ("nvidia", "nvidia_uvm", "amdgpu", "xe", "i915", "nouveau")


def host_name() -> str:
    return socket.gethostname()


def boot(root: Path = ROOT) -> str | None:
    """Returns a name for this boot of the kernel, which does not give its id away."""
    boot_id = read(root / "proc/sys/kernel/random/boot_id")
    return hashlib.sha256(boot_id.encode()).hexdigest()[:12] if boot_id else None


def loaded_modules(also: Iterable[str] = (), root: Path = ROOT) -> dict[str, str]:
    """Returns each module's version as it is loaded, which need not be the installed one."""
    versions = {}
    for name in dict.fromkeys([*GPU_MODULES, *also]):
        folder = root / "sys/module" / name.replace("-", "_")
        if folder.is_dir():
            versions[name] = read(folder / "version") or read(folder / "srcversion") or "in-tree"
    return versions


def device_model(device: Device, root: Path = ROOT) -> str:
    """Names the hardware, since drivers name one device differently and some add their version."""
    if device.type == "cpu":
        fields = dict(re.findall(r"(?m)^(\w[\w ]*?)\s*: (.*)$", read(root / "proc/cpuinfo") or ""))
        name = fields.get("model name") or f"{platform.machine()} {fields.get('CPU part', 'CPU')}"
        # Cloud hosts give several generations one name.
        model = f"{name} (model {fields['model']})" if "model" in fields else name
        on_bus = sorted({f"PCI {pci_id(pci, root)}" for pci in cards(root)})
        return " with ".join([model, *on_bus]) if device.api == HOST else model
    if device.pci and (ids := pci_id(device.pci, root)):
        return f"PCI {ids}"
    return re.sub(r"\s*\([^()]*\d[^()]*\)", "", device.name)


def firmware(device: Device, root: Path = ROOT) -> str | None:
    if not device.pci:
        return None
    of_nvidia = read(root / "proc/driver/nvidia/gpus" / device.pci / "information") or ""
    named = re.search(r"Video BIOS:\s*(\S+)", of_nvidia)
    return named[1] if named else read(card_folder(device.pci, root) / "vbios_version")


def system_packages(globs: Sequence[str]) -> dict[str, str]:
    """Returns the version of each installed package that matches, from dpkg or rpm."""
    from perfgate.commands import execute  # A worker seldom needs it.

    for argv in (
        ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\\n", "--"],
        ["rpm", "--query", "--all", "--queryformat=installed %{NAME} %{VERSION}-%{RELEASE}\\n"],
    ):
        listed = execute([*argv, *globs], 20).stdout.decode(errors="replace")
        if found := re.findall(r"(?m)^installed (\S+) (\S+)$", listed):
            return dict(found)
    return {}
