"""Changes of a node that no version shows, and losses that no compute job meets."""

import ctypes
import struct
from dataclasses import replace

import pytest

from perfgate.judge.coverage import changes_to_both_sides, driver_changes
from perfgate.judge.readings import is_unchanged
from perfgate.ledger.files import loaded_by_node
from perfgate.model.facts import changed_facts, facts_of, stack_facts
from perfgate.model.fingerprint import setup_changes
from perfgate.model.health import settings_of
from perfgate.model.pair import Method, Pair
from perfgate.node.probes import setup
from tests.node.test_probes import tree
from tests.support.runs import codes, fingerprint, judged, measurement, result, run, times

PCI = "0000:17:00.0"
CARD, INFORMATION = f"sys/bus/pci/devices/{PCI}", f"proc/driver/nvidia/gpus/{PCI}/information"
LINE, PARAMS = "proc/cmdline", "proc/driver/nvidia/params"
NODE = {
    LINE: "BOOT_IMAGE=/vmlinuz-6.8 root=UUID=0a1b2c3d-1111 ro iommu=pt ip=10.0.0.1 pci=realloc",
    INFORMATION: "IRQ: \t 16\nGPU Firmware: \t 580.65.06\nGPU Excluded:\t No",
    PARAMS: "ModifyDeviceFiles: 1\nEnableGpuFirmware: 18",
    "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06",
    "sys/module/nvidia/srcversion": "AAAA",
    "sys/module/amdgpu/parameters/noretry": "-1",
    f"{CARD}/fw_version/mec_fw_version": "0x000000b1",
}
READING = {"power_limit": 700.0, "clock_limit": 1980e6, "clock": 345e6, "power": 72}


@pytest.fixture
def measured(tmp_path):
    def on_node(files=(), **reading):
        tree(tmp_path, NODE | dict(files))
        facts = settings_of(READING | reading) | setup.node_setup(PCI, tmp_path)
        return measurement(result("b", times(0)), loaded=replace(fingerprint(), setup=facts))

    return on_node


def seen(before, after):
    """Whether each of those that ask for a change sees one."""
    pair = Pair(before, after, Method.UNPAIRED)
    then, now = (loaded_by_node([side])["gpu01"].setup for side in (before, after))
    return {
        "--expect-change": driver_changes([pair], True)[0].outcome is None,
        "kept copy": bool(changes_to_both_sides(before, after)),
        "hooks": not is_unchanged(before, after),
        "grid": bool(setup_changes(then, now)),
        "report": any(fact.changed for fact in stack_facts(pair)),
        "history": bool(changed_facts(facts_of(before), facts_of(after))),
    }


@pytest.mark.parametrize(
    ("files", "reading", "said"),
    [
        ({"sys/module/nvidia/srcversion": "BBBB"}, {}, "srcversion nvidia went from AAAA to BBBB"),
        ({"proc/driver/nvidia/version": "UNIX Open Kernel Module"}, {}, "proprietary to open"),
        ({INFORMATION: "IRQ: \t 16"}, {}, "GSP went from 580.65.06 to off"),
        ({PARAMS: "EnableGpuFirmware: 0"}, {}, "nvidia.EnableGpuFirmware went from 18 to 0"),
        ({"sys/module/amdgpu/parameters/noretry": "1"}, {}, "amdgpu.noretry went from -1 to 1"),
        ({f"{CARD}/fw_version/mec_fw_version": "0x000000b4"}, {}, "firmware mec went from"),
        ({LINE: "iommu=off pci=realloc"}, {}, "line went from iommu=pt to iommu=off"),
        ({LINE: f"{NODE[LINE]} init_on_alloc=0"}, {}, "from none to init_on_alloc=0"),
        ({LINE: f"{NODE[LINE]} isolcpus=2-7"}, {}, "from none to isolcpus=2-7"),
        ({}, {"power_limit": 500.0}, "power limit went from 700 W to 500 W"),
        ({}, {"clock_limit": 1410e6}, "clock limit went from 1980 MHz to 1410 MHz"),
    ],
)
def test_a_change_that_no_version_shows_counts_everywhere(measured, files, reading, said):
    before, after = measured(), measured(files, **reading)
    assert all(seen(before, after).values()), seen(before, after)
    assert said in changes_to_both_sides(before, after)[0]


def test_another_boot_or_node_or_a_container_is_no_change(measured):
    line = "pci=realloc BOOT_IMAGE=(hd0)/b root=/dev/sda2 rw iommu=pt BOOTIF=01-aa-bb-cc-dd-ee-ff"
    line += " nodeid=17 rack=r12 job=884211 deploy=2026-12-31T10:00"
    line += " systemd.hostname=g2 site.build=1767220000 peer=10.0.0.2 console=ttyS0 -- single"
    files = {LINE: line, PARAMS: "ModifyDeviceFiles: 0\nEnableGpuFirmware: 18"}
    files[INFORMATION] = NODE[INFORMATION].replace("16", "17")
    assert not any(seen(measured(), measured(files, clock=1980e6, power=650)).values())


def test_a_fact_that_one_side_lacks_is_no_change(measured):
    released, before = measurement(result("b", times(0))), measured()
    as_root = measured({"sys/module/amdgpu/parameters/for_root": "1"})
    for sides in ((released, before), (before, released), (before, as_root)):
        assert not any(seen(*sides).values())


def test_a_cap_on_any_card_of_a_node_is_kept_for_the_grid(measured):
    then, now = (
        loaded_by_node([measured(), measured(power_limit=watts)])["gpu01"] for watts in (700, 500)
    )
    assert setup_changes(then.setup, now.setup) == ["power limit"]


def test_no_secret_is_recorded(tmp_path):
    line = 'iommu=pt k3s.token=Zq81hunter2x iscsi_password="Zq81 hunter2" cfg=https://u:hunter2@h/'
    line += " pw=hunter2 wifi.psk=hunter2x k3s.join=K10Zq8Lm2 ipmi=admin:hunter2 luks.pin=123456"
    tree(tmp_path, {LINE: line, "sys/module/xe/parameters/license_key": "Zq81hunter2x"})
    assert setup.node_setup(None, tmp_path) == {"kernel command line": "iommu=pt"}


def test_xe_is_asked_for_its_firmware(tmp_path, monkeypatch):
    def ioctl(_, request, query):
        """Answers as xe_query.c does on a card whose HuC does not run."""
        _, kind, size, address, *reserved = struct.unpack("QIIQQQ", query)
        assert (request, kind, size, reserved) == (3 << 30 | 40 << 16 | 0x6440, 7, 32, [0, 0])
        if ctypes.string_at(address, size) != bytes(size):
            raise OSError(19, "No such device")
        ctypes.memmove(address + 4, struct.pack("4I", 0, 1, 24, 4), 16)

    monkeypatch.setattr(setup.fcntl, "ioctl", ioctl)
    tree(tmp_path, {f"{CARD}/drm/renderD128/dev": "", "dev/dri/renderD128": ""})
    assert setup.node_setup(PCI, tmp_path) == {}
    (tmp_path / CARD / "driver").symlink_to("../../drivers/xe")
    assert setup.node_setup(PCI, tmp_path) == {"firmware GuC interface": "1.24.4"}


def test_a_verdict_names_rocms_releases():
    paths = ("/opt/rocm-6.4.1/lib/libamdocl64.so.2.1.60401", "/kept/libamdocl64.so.2.1.70200")
    paths += ("/opt/rocm/core-7.14/lib/opencl/libamdocl64.so.2", "/lib/libcuda.so.1")
    loaded = [replace(fingerprint(), driver_path=path) for path in paths]
    assert [side.rocm for side in loaded] == ["6.4.1", "7.2.0", "7.14", None]
    pair = Pair(*(measurement(loaded=side) for side in loaded[:2]), Method.UNPAIRED)
    (change,) = driver_changes([pair], True)
    assert change.message == "the driver went from ROCm 6.4.1, 550.54 to ROCm 7.2.0, 550.54"


@pytest.mark.parametrize(
    ("lost", "outcome"),
    [
        ("VK_KHR_video_encode_h264", None),
        ("VK_KHR_swapchain", None),
        ("VK_EXT_mesh_shader", None),
        ("geometryShader", None),
        ("VK_KHR_cooperative_matrix", "regression"),
        ("VK_KHR_external_memory_fd", "regression"),
        ("shaderFloat64", "regression"),
        ("VK_VERSION_1_4", "regression"),
        ("VK_NEW_unheard_of", "regression"),
    ],
)
def test_vulkans_lost_extension_is_a_note_if_it_serves_only_graphics(lost, outcome):
    sides = (
        run(measurement(result("b", times(0)), loaded=fingerprint(api="vulkan", extensions=has)))
        for has in ((lost,), ())
    )
    assert ("extension-lost", outcome) in codes(judged(*sides))
