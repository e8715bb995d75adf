"""Checks the network cards, and whether they can reach the GPUs' memory.

Nothing here fails, since a node may have a port that it does not use.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from perfgate.model.checkup import Checkup, Health
from perfgate.node.probes import network
from perfgate.node.probes.files import ROOT, read
from perfgate.node.probes.network import Port

_TOPIC = "network"
_NOT_UP = {
    network.DOWN: "Check its cable and its switch port, unless it is meant to be unused.",
    network.UNCONFIGURED: "Check that the fabric's subnet manager runs, and reaches it.",
}


def check_network(root: Path = ROOT) -> Iterator[Checkup]:
    ports = network.ports(root)
    for port in ports:
        yield _port(port, [p for p in ports if (p.kind, p.model) == (port.kind, port.model)])
    if not ports:
        yield Checkup(_TOPIC, Health.UNAVAILABLE, "only virtual interfaces are in sight")
    kinds = {port.kind for port in ports if port.state == network.UP} - {network.ETHERNET}
    if kinds and not any(root.glob("dev/infiniband/uverbs*")):
        yield Checkup(
            "RDMA",
            Health.WARN,
            "a link is up, and /dev/infiniband/uverbs* is not there",
            "Collectives fall back to sockets.",
            "Load ib_uverbs. Give a container /dev/infiniband, or a pod its RDMA resource.",
        )
    # EFA's driver reaches a GPU's memory by itself.
    if kinds - {network.EFA} and (root / "sys/module/nvidia").is_dir():
        yield _peer_memory(root)


def _port(port: Port, alike: Sequence[Port]) -> Checkup:
    rate = f" at {port.rate:g} Gb/s" if port.rate else ""
    firmware = f", firmware {port.firmware}" if port.firmware else ""
    saw = f"{port.name} ({port.kind}{firmware}) is {port.state}{rate}"
    if port.kind == network.ETHERNET:  # Its ports serve unlike purposes, or none.
        return Checkup(_TOPIC, Health.OK, saw)
    if port.state != network.UP:
        return Checkup(_TOPIC, Health.WARN, saw, "No job can use it.", _NOT_UP[port.state])
    if port.rate and port.rate < (best := max(other.rate or 0 for other in alike)):
        means, remedy = "The slowest link holds a collective back.", "Seat or replace its cable."
        return Checkup(_TOPIC, Health.WARN, f"{saw}, and a like card at {best:g}", means, remedy)
    versions = [other.firmware for other in alike if other.firmware]
    if port.firmware and port.firmware != (usual := max(versions, key=versions.count)):
        means, remedy = "An upgrade may have missed a card.", "Give like cards one firmware."
        return Checkup(_TOPIC, Health.WARN, f"{saw}, and a like card has {usual}", means, remedy)
    return Checkup(_TOPIC, Health.OK, saw)


def _peer_memory(root: Path) -> Checkup:
    topic = "GPUDirect RDMA"
    if network.has_peer_memory(root):
        return Checkup(topic, Health.OK, "nvidia-peermem is loaded")
    if "Open Kernel Module" in (read(root / "proc/driver/nvidia/version") or ""):
        saw = "nvidia-peermem is not loaded; NVIDIA's open module offers DMA-BUF in its place"
        return Checkup(topic, Health.OK, saw)
    return Checkup(
        topic,
        Health.WARN,
        "nvidia-peermem is not loaded",
        "What the GPUs send to other nodes goes through the host's memory.",
        "Run `modprobe nvidia-peermem`, and have it loaded at boot.",
    )
