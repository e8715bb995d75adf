"""Reads the node's network cards: each port's firmware, rate and state.

Only ports of PCI devices count, so no bridge, veth, tunnel or software RDMA does.
"""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from perfgate.node.probes.cards import pci_id
from perfgate.node.probes.files import ROOT, number, read

ETHERNET, EFA = "Ethernet", "EFA"
UP, DOWN, UNCONFIGURED = "up", "down", "up but not configured"
# These are SIOCETHTOOL, ETHTOOL_GDRVINFO and the size of ethtool_drvinfo, from Linux's headers.
_ETHTOOL, _DRIVER_INFO, _INFO_BYTES = 0x8946, 3, 196
_RDMA_STATES = {2: UNCONFIGURED, 3: UNCONFIGURED, 4: UP, 5: UP}  # The keys are ib_port_state's.
# NCCL takes any of these files for a module that lets a network card reach an NVIDIA GPU's memory.
_PEER_MEMORY = ("sys/module/nvidia_peermem/version", "sys/kernel/mm/memory_peers/nv_mem*/version")


@dataclass(frozen=True)
class Port:
    """One port of a network card."""

    name: str
    kind: str
    model: str  # Like cards share it.
    firmware: str | None
    state: str
    rate: float | None  # It is in Gb/s. A link that is not up has none.


def ports(root: Path = ROOT) -> list[Port]:
    return [*_rdma_ports(root), *_ethernet_ports(root)]


def has_peer_memory(root: Path = ROOT) -> bool:
    return any(any(root.glob(glob)) for glob in _PEER_MEMORY)


def _function_of(interface: Path, root: Path) -> Path | None:
    """Returns the interface's PCI function, if it has one."""
    function = (interface / "device").resolve()
    return function if (root / "sys/bus/pci/devices" / function.name).exists() else None


def _rdma_ports(root: Path) -> Iterator[Port]:
    for card in sorted(root.glob("sys/class/infiniband/*")):
        function = _function_of(card, root)
        # A virtual function only repeats its card, unless it is all that we are shown of that.
        if not function or any(function.glob("physfn/infiniband/*")):
            continue
        model = read(card / "board_id") or str(pci_id(function.name, root))
        folders = sorted(card.glob("ports/*"))
        for port in folders:
            state = _RDMA_STATES.get(int(number(port / "state") or 0), DOWN)
            yield Port(
                f"{card.name}:{port.name}" if len(folders) > 1 else card.name,
                _kind(card, port, function),
                model,
                read(card / "fw_ver") or None,
                state,
                number(port / "rate") if state == UP else None,
            )


def _kind(card: Path, port: Path, function: Path) -> str:
    if (function / "driver").resolve().name == "efa":
        return EFA
    if (layer := read(port / "link_layer")) == ETHERNET:
        return "iWARP" if "RNIC" in (read(card / "node_type") or "") else "RoCE"
    return layer if layer == "InfiniBand" else "RDMA"


def _ethernet_ports(root: Path) -> Iterator[Port]:
    for interface in sorted(root.glob("sys/class/net/*")):
        function = _function_of(interface, root)
        if not function or read(interface / "type") != "1" or (interface / "wireless").exists():
            continue
        # A container gets another virtual function at each start, under the same name.
        if (function / "physfn").exists() or any(function.glob("infiniband/*")):
            continue
        state = UP if read(interface / "carrier") == "1" else DOWN
        rate = number(interface / "speed", scale=1e-3) or 0  # It is -1 if the driver does not know.
        yield Port(
            interface.name,
            ETHERNET,
            str(pci_id(function.name, root)),
            _firmware(interface.name, function.name),
            state,
            rate if state == UP and rate > 0 else None,
        )


def _firmware(interface: str, pci: str) -> str | None:
    """Asks the driver as `ethtool -i` does, since sysfs does not tell."""
    info = ctypes.create_string_buffer(struct.pack("I", _DRIVER_INFO), _INFO_BYTES)
    request = struct.pack("16sP16x", os.fsencode(interface), ctypes.addressof(info))
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _ETHTOOL, request)
    except OSError:
        return None
    fields = struct.unpack_from("68x32s32s", info.raw)
    version, address = (field.partition(b"\0")[0].decode(errors="replace") for field in fields)
    # /sys may be that of another network namespace, where this name is another card's.
    return version if address == pci and version not in ("", "N/A") else None
