"""Network cards in made-up trees, whose files are as the kernel's sysfs.c and net-sysfs.c print."""

import ctypes
import struct

import pytest

from perfgate.doctor.checks.network import check_network
from perfgate.model.facts import changed_facts
from perfgate.model.fingerprint import setup_changes
from perfgate.node.probes import network
from perfgate.node.probes.setup import node_setup

ACTIVE = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}


class Tree:
    def __init__(self, root):
        self.root = root
        self.write(root, {"sys/module/nvidia/version": "580", "dev/infiniband/uverbs0": ""})

    def write(self, folder, files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{text}\n")

    def plug(self, kind, name, bus, files, driver="mlx5_core", parent=None):
        """Without a bus, the interface is virtual."""
        function = self.root / f"sys/bus/pci/devices/0000:{bus}:00.0"
        folder = (function if bus else self.root / "sys/devices/virtual") / kind / name
        self.write(folder, files)
        links = {self.root / "sys/class" / kind / name: folder}
        if bus:
            self.write(function, {"vendor": "0x15b3", "device": "0x1021"})
            links |= {folder / "device": function, function / "driver": self.root / driver}
        if parent:
            links[function / "physfn"] = function.with_name(f"0000:{parent}:00.0")
        for link, target in links.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target)

    def rdma(self, name, bus, firmware="28.39.1002", driver="mlx5_core", parent=None, **port):
        files = {f"ports/1/{key}": text for key, text in (ACTIVE | port).items()}
        self.plug("infiniband", name, bus, files | {"fw_ver": firmware}, driver, parent)

    def ethernet(self, name, bus, speed=25000, parent=None):
        self.plug("net", name, bus, {"type": 1, "carrier": 1, "speed": speed}, parent=parent)

    def warnings(self):
        return [check.saw for check in check_network(self.root) if check.health == "warn"]


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def test_each_kind_of_card_is_read_once(tree):
    tree.rdma("mlx5_0", "19")
    tree.rdma("mlx5_1", "29", link_layer="Ethernet", rate="200 Gb/sec (2X NDR)")
    tree.ethernet("ens1", "29")
    tree.rdma("rdmap79s0", "4f", "", "efa", link_layer="Unknown", rate="100 Gb/sec (4X EDR)")
    tree.ethernet("eno1", "01")
    tree.ethernet("ens5", "05", speed=-1)
    assert [check.saw for check in check_network(tree.root)] == [
        "mlx5_0 (InfiniBand, firmware 28.39.1002) is up at 400 Gb/s",
        "mlx5_1 (RoCE, firmware 28.39.1002) is up at 200 Gb/s",
        "rdmap79s0 (EFA) is up at 100 Gb/s",
        "eno1 (Ethernet) is up at 25 Gb/s",
        "ens5 (Ethernet) is up",
        "nvidia-peermem is not loaded",
    ]


@pytest.mark.parametrize(
    ("planted", "said"),
    [
        ({"state": "1: DOWN", "rate": "10 Gb/sec (4X SDR)"}, "is down"),
        ({"state": "2: INIT"}, "is up but not configured"),
        ({"rate": "2.5 Gb/sec (1X SDR)"}, "at 2.5 Gb/s, and a like card at 400"),
        ({"firmware": "28.36.1010"}, "and a like card has 28.39.1002"),
    ],
)
def test_the_odd_card_is_named(tree, planted, said):
    tree.write(tree.root, {"sys/module/nvidia_peermem/version": "580"})
    tree.rdma("mlx5_0", "19", **planted)
    tree.rdma("mlx5_1", "29")
    tree.rdma("mlx5_2", "39")
    (warning,) = tree.warnings()
    assert (warning[:6], warning.endswith(said)) == ("mlx5_0", True), warning


def test_a_container_that_sees_a_card_and_cannot_open_it_is_told(tree):
    tree.rdma("mlx5_0", "19")
    tree.write(tree.root, {"proc/driver/nvidia/version": "NVIDIA UNIX Open Kernel Module"})
    assert tree.warnings() == []
    (tree.root / "dev/infiniband/uverbs0").unlink()
    assert tree.warnings() == ["a link is up, and /dev/infiniband/uverbs* is not there"]


def test_only_a_lasting_change_of_a_real_card_changes_the_setup(tree):
    def changes():
        return setup_changes(before, node_setup(None, tree.root))

    released = node_setup(None, tree.root)
    tree.rdma("mlx5_0", "19")
    before = node_setup(None, tree.root)
    assert setup_changes(released, before) == setup_changes(before, released) == []
    assert changed_facts({}, {f"node's {name}": fact for name, fact in before.items()}) == []
    tree.ethernet("eth0", None, speed=10000)
    tree.ethernet("net1", "1a", parent="19")
    tree.rdma("rxe0", None)
    tree.rdma("mlx5_9", "1b", parent="19")
    assert node_setup(None, tree.root) == before
    tree.rdma("mlx5_0", "19", state="1: DOWN", rate="10 Gb/sec (4X SDR)")
    assert (changes(), node_setup(None, tree.root)["link state of mlx5_0"]) == ([], "down")
    tree.rdma("mlx5_0", "19", "28.43.1014", rate="200 Gb/sec (2X NDR)")
    tree.write(tree.root, {"sys/module/nvidia_peermem/version": "580"})
    assert changes() == ["firmware of mlx5_0", "link rate of mlx5_0", "module nvidia-peermem"]


@pytest.mark.parametrize(("address", "firmware"), [("0000:01:00.0", "4.40"), ("virtio2", None)])
def test_an_ethernet_card_tells_its_firmware_as_to_ethtool(tree, monkeypatch, address, firmware):
    def ioctl(handle, number, request):
        name, info = struct.unpack("16sP16x", request)
        assert (number, name.rstrip(b"\0"), ctypes.string_at(info, 1)) == (0x8946, b"eno1", b"\3")
        answer = struct.pack("I32s32s32s32s", 3, b"ice", b"6.8", b"4.40", address.encode())
        ctypes.memmove(info, answer, len(answer))

    monkeypatch.setattr(network.fcntl, "ioctl", ioctl)
    tree.ethernet("eno1", "01")
    assert network.ports(tree.root)[0].firmware == firmware
