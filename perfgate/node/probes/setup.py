"""Reads what changes a node's speed, and shows in no driver's version.

A fact that cannot be read is left out. None holds a secret. But for a link's state, none differs
between two boots of one setup, or between two nodes that are set up alike.
"""

import ctypes
import fcntl
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perfgate.model.fingerprint import COMMAND_LINE, LINK_STATE
from perfgate.node.probes import network
from perfgate.node.probes.cards import card_folder
from perfgate.node.probes.files import ROOT, known, read
from perfgate.node.probes.host import GPU_MODULES
from perfgate.scrubber.names import holds_secret
from perfgate.scrubber.text import hide_by_form

# These parameters name cards, or say who may open them. A container's runtime rewrites some.
_OF_ACCESS = re.compile(r"(NVreg_)?(\w*DeviceFile\w*|ExcludedGpus|GpuBlacklist)")
# A site puts anything on the command line, secrets too. So a value is kept only if it is that of a
# switch, or if the kernel's parameter is known to bear on speed.
_OF_SWITCH = re.compile(r"(?i)|\d|[yn]|on|off|yes|no|true|false|auto|force|none|(en|dis)abled?")
_OF_SPEED = re.compile(
    r"(\w+_)?(iommu|pstate|idle)\b|(default_|transparent_)?huge|thp_|pcie?(_\w+)?$|isolcpus|nohz"
    r"|rcu|irq|numa|mitigations|spec|retbleed|l1tf|mds|tsx|tsc|clocksource|preempt|processor\.|cpu"
    r"|(max|nr_)cpus|nosmt|mem(map)?$|cma$|swiotlb|movable|cgroup|workqueue\.|split_lock|ttm\."
    r"|amdttm\.|kvm|vfio|(module_|modprobe\.)blacklist|nvidia[-_]"
)
# These words of the command line say how the node boots, who it is, or where it logs.
_OF_BOOTING = re.compile(
    r"(?i)(boot|root|init(rd)?$|resume|rd[._]|systemd|ostree|ignition|coreos|cloud|ds$|ci[._]|ww|xcat"
    r"|talos|nfs|net|ip$|ip[._v]|bond|vlan|bridge|nameserver|ifname|biosdevname|console|early|log"
    r"|crashkernel|quiet|splash|rhgb|vt[._]|ro$|rw$|lang|dm$|dm[-_.]|verity|usr|ssh|random)"
    r"|.*(host|node$|name$|uuid|guid|serial|hash|server|url|key|user|instance|(?<![a-z])(id|mac)$)"
)
# These are a path or URL, an IP or MAC address, and a UUID, digest or timestamp.
_ADDRESS = re.compile(r"(?i)/|(\d+\.){3}\d+|([\da-f]{2}[:-]){5}|(?<!\w)[\da-f]{8}(-|[\da-f]{2})")
# These are DRM_IOCTL_XE_DEVICE_QUERY and DRM_XE_DEVICE_QUERY_UC_FW_VERSION, from xe_drm.h.
_XE_QUERY, _XE_FIRMWARE = 0xC0286440, 7
_XE_CONTROLLERS = ("GuC interface", "HuC")


def node_setup(pci: str | None, root: Path = ROOT) -> dict[str, str]:
    """Returns the facts of the kernel, its GPU modules, the network and this card's firmware."""
    facts = dict(_of_modules(root)) | dict(_of_network(root))
    facts[COMMAND_LINE] = _command_line(root)
    if pci:
        facts |= {f"firmware {part}": version for part, version in _firmware(pci, root)}
    return known(facts)


def _is_secret(name: str, value: str) -> bool:
    word = f"{name}={value}"
    return holds_secret(name, value) or hide_by_form(word) != word


def _of_modules(root: Path) -> Iterator[tuple[str, str | None]]:
    if banner := read(root / "proc/driver/nvidia/version"):
        yield "module nvidia", "open" if "Open Kernel Module" in banner else "proprietary"
    for module in GPU_MODULES:
        folder = root / "sys/module" / module
        yield f"srcversion {module}", read(folder / "srcversion")
        parameters = known({file.name: read(file) for file in sorted(folder.glob("parameters/*"))})
        if module == "nvidia":  # It keeps its parameters out of sysfs.
            listed = read(root / "proc/driver/nvidia/params") or ""
            parameters |= re.findall(r"(?m)^(\w+): (.*)$", listed)
        for name, value in parameters.items():
            if not _OF_ACCESS.fullmatch(name) and not _is_secret(name, value):
                yield f"parameter {module}.{name}", value


def _of_network(root: Path) -> Iterator[tuple[str, str | None]]:
    ports = network.ports(root)
    for port in ports:
        yield f"firmware of {port.name}", port.firmware
        yield f"link rate of {port.name}", f"{port.rate:g} Gb/s" if port.rate else None
        yield f"{LINK_STATE} of {port.name}", port.state
    has_rdma = any(port.kind != network.ETHERNET for port in ports)
    if has_rdma and (root / "sys/module/nvidia").is_dir():
        yield "module nvidia-peermem", "loaded" if network.has_peer_memory(root) else "not loaded"


def _command_line(root: Path) -> str | None:
    """Returns the words that may bear on speed, by name. Those after `--` are not the kernel's."""
    if (line := read(root / "proc/cmdline")) is None:
        return None
    words = []
    for word in re.findall(r'(?:[^\s"]|"[^"]*")+', line.partition(" -- ")[0]):
        name, _, value = word.replace('"', "").partition("=")
        is_of_module = name.partition(".")[0] in GPU_MODULES
        is_of_booting = not is_of_module and _OF_BOOTING.match(name)
        is_known = is_of_module or _OF_SPEED.match(name) or _OF_SWITCH.fullmatch(value)
        if is_known and not (is_of_booting or _ADDRESS.search(word) or _is_secret(name, value)):
            words.append(word)
    return " ".join(sorted(words, key=lambda word: word.partition("=")[0]))


def _firmware(pci: str, root: Path) -> Iterator[tuple[str, str | None]]:
    if information := read(root / "proc/driver/nvidia/gpus" / pci / "information"):
        named = re.search(r"GPU Firmware:\s*(\d\S*)", information)
        yield "GSP", named[1] if named else "off"
    card = card_folder(pci, root)
    for file in sorted(card.glob("fw_version/*")):
        yield file.name.removesuffix("_fw_version"), read(file)
    if (card / "driver").resolve().name == "xe":
        for node in card.glob("drm/renderD*"):
            for number, name in enumerate(_XE_CONTROLLERS):
                with suppress(OSError):
                    yield name, _xe_firmware(root / "dev/dri" / node.name, number)


def _xe_firmware(device_file: Path, controller: int) -> str:
    """Asks xe for a controller's version, which only root could read from a file."""
    answer = ctypes.create_string_buffer(struct.pack("H", controller), 32)
    query = struct.pack("QIIQ16x", 0, _XE_FIRMWARE, len(answer), ctypes.addressof(answer))
    with device_file.open("rb", buffering=0) as device:
        fcntl.ioctl(device, _XE_QUERY, query)
    return "{}.{}.{}".format(*struct.unpack_from("3I", answer.raw, 8))
