"""These checks are of the OS kernel, its GPU modules and the driver's packages."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from perfgate.commands import execute
from perfgate.model.checkup import Checkup, Health
from perfgate.node.probes.cards import card_folder
from perfgate.node.probes.files import ROOT, read
from perfgate.node.probes.host import loaded_modules, system_packages

_PACKAGES = (
    "ocl-icd*",
    "*opencl-icd*",
    "*-opencl",
    "nvidia-driver*",
    "libnvidia-compute*",
    "amdgpu-dkms",
    "rocm-core",
    "libze*1",
    "level-zero",
    "linux-firmware",
    "firmware-*-graphics",
)


def _on_disk(module: str, field: str) -> str | None:
    program = shutil.which("modinfo", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if program is None:
        return None
    output = execute([program, "--field", field, module], 20)
    return output.stdout.decode(errors="replace").strip() or None


def check_software(
    cards: Mapping[str, str],
    root: Path = ROOT,
    on_disk: Callable[[str, str], str | None] = _on_disk,
) -> Iterator[Checkup]:
    topic, modules = "kernel module", loaded_modules(root=root)
    for name, loaded in modules.items():
        field = "version" if read(root / "sys/module" / name / "version") else "srcversion"
        installed = on_disk(name, field)
        if installed and installed != loaded:
            yield Checkup(
                topic,
                Health.FAIL,
                f"{name} {loaded} is loaded, and {installed} is installed",
                "The node runs the old module, which the new libraries may refuse.",
                "Reboot, or stop all that uses the GPU and load the module again.",
            )
        else:
            known = "as installed" if installed else "and modinfo does not tell what is installed"
            yield Checkup(topic, Health.OK, f"{name} {loaded} is loaded, {known}")
    for pci, vendor in cards.items():
        bound = card_folder(pci, root) / "driver"
        driver = bound.resolve().name if bound.exists() else None
        if driver in (None, "nouveau", "vfio-pci"):
            yield Checkup(
                topic,
                Health.WARN,
                f"the {vendor} GPU {pci} is bound to {driver or 'no driver'}",
                "The vendor's compute libraries cannot use it.",
                "Install and load the vendor's module; `dmesg` says why it did not bind.",
            )
    if not modules and not cards:
        yield Checkup(
            topic, Health.UNAVAILABLE, "no GPU is on the bus, and no GPU module is loaded"
        )
    yield Checkup("OS kernel", Health.OK, os.uname().release)
    packages = ", ".join(f"{name} {v}" for name, v in system_packages(_PACKAGES).items())
    health = Health.OK if packages else Health.UNAVAILABLE
    yield Checkup("packages", health, packages or "dpkg and rpm know of no driver or loader")
