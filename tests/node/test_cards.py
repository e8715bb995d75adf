"""What the doctor and the telemetry read of GPUs: made-up sysfs trees, and a stand-in NVML."""

import re
from contextlib import closing

import pynvml
import pytest

from perfgate.doctor.checks import bus, container, host, service
from perfgate.doctor.checks.health import check_card
from perfgate.doctor.saved import saved_cards
from perfgate.matrix.machines import find_machine
from perfgate.measure import discovery, telemetry
from perfgate.model.fingerprint import Device
from perfgate.model.health import troubles
from perfgate.model.profile import Throttle
from perfgate.node.probes.cards import cards, read_card, read_link
from perfgate.node.probes.nvml import _RECOVERY_ACTIONS
from perfgate.node.probes.processor import Processor
from tests.conftest import SHARED, with_samples
from tests.node.test_probes import tree
from tests.support.shim import build_nvml

PCI = "0000:17:00.0"


def plug(root, vendor, files, ports=("0x8086",)):
    """Below a chain of bridges, each of which has the files of its own number."""
    folder = root / "sys/devices/pci0000:00"
    for number, maker in enumerate(ports):
        folder /= f"0000:0{number}:01.0"
        tree(folder, {"vendor": maker} | files.pop(number, {}))
    tree(folder / PCI, {"vendor": vendor, "class": "0x030000"} | files)
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    (root / "sys/bus/pci/devices" / PCI).symlink_to(folder / PCI)


def wrong(checks):
    return {check.topic: check.health for check in checks if check.health in ("warn", "fail")}


def test_an_amd_card(tmp_path):
    monitor = {"temp1_input": 45000, "temp2_input": 108000, "temp2_crit": 110000}
    monitor |= {"freq1_input": 500000000, "power1_average": 6000000}
    monitor |= {"power1_cap": 150000000, "power1_cap_default": 211000000}
    files = {f"hwmon/hwmon3/{name}": value for name, value in monitor.items()}
    files |= {"pp_dpm_sclk": "0: 500Mhz *\n1: 2765Mhz", "ras/umc_err_count": "ue: 1\nce: 7"}
    plug(tmp_path, "0x1002", files | {"pcie_bw": "10 20 256", "mem_info_vram_used": 2**30})
    card = read_card(PCI, True, tmp_path)
    assert cards(tmp_path) == {PCI: "AMD"}
    assert (card["temperature"], card["clock"], card["max_clock"], card["power"]) == (
        108,
        5e8,
        2765e6,
        6,
    )
    assert (card["pcie_received"], card["ecc_corrected"], "throttle" in card) == (2560, 7, False)
    assert wrong(check_card(PCI, card)) == {
        "temperature": "warn",
        "power": "warn",
        "ECC": "fail",
        "other tenants": "warn",
    }


@pytest.mark.parametrize(
    ("clock", "reason"),
    [
        ("tile0/gt0/freq0/act_freq", "tile0/gt0/freq0/throttle/reason_"),
        ("drm/card1/gt/gt0/rps_act_freq_mhz", "drm/card1/gt/gt0/throttle_reason_"),
    ],
)
def test_an_intel_card_under_xe_and_i915(tmp_path, clock, reason):
    flags = {
        f"{reason}{name}": on
        for name, on in (("status", 1), ("pl1", 1), ("pl2", 1), ("thermal", 0))
    }
    plug(tmp_path, "0x8086", {clock: 2400, "hwmon/hwmon1/energy1_input": 5000000} | flags)
    assert read_card(PCI, False, tmp_path) == {"clock": 2.4e9, "throttle": Throttle.POWER}
    assert read_card(PCI, False, tmp_path)["power"] == 0


@pytest.mark.parametrize(
    ("lanes", "machine", "health"),
    [(16, "arc-a770", "ok"), (8, "arc-a770", "fail"), (8, None, "warn")],
)
def test_an_arc_cards_link_is_its_upstream_ports(tmp_path, lanes, machine, health):
    def link(speed, width, kind="current"):
        return {f"{kind}_link_speed": f"{speed} GT/s PCIe", f"{kind}_link_width": width}

    outer = link("16.0", lanes) | link("16.0", 16, "max")
    plug(tmp_path, "0x8086", link("2.5", 1) | {1: outer}, ["0x8086"] * 3)
    seen = read_link(PCI, root=tmp_path)
    described = machine and find_machine(machine, tmp_path)
    assert (seen, bus.check_link(PCI, seen, described, tmp_path).health) == (
        (4, lanes),
        health,
    )


def test_a_container_without_its_device_nodes_cores_or_module(tmp_path):
    plug(tmp_path, "0x10de", {"numa_node": 1, "local_cpulist": "4000-4007,4016"})
    files = {".dockerenv": "", "dev/nvidiactl": "", "sys/module/nvidia/version": "550.54.14"}
    tree(tmp_path, files | {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"})
    (nodes,) = container.check_nodes(cards(tmp_path), True, tmp_path)
    assert (nodes.health, "/dev/nvidia[0-9]*" in nodes.saw, "--gpus" in nodes.remedy) == (
        "fail",
        True,
        True,
    )
    assert "a quota of 0.5 cores" in container.check_cpu_limit(tmp_path).saw
    assert "--cpunodebind=1" in bus.check_numa(PCI, tmp_path).remedy
    stale, unbound, *_ = host.check_software(cards(tmp_path), tmp_path, lambda *_: "560.1")
    assert stale.saw == "nvidia 550.54.14 is loaded, and 560.1 is installed"
    assert (stale.health, "bound to no driver" in unbound.saw) == ("fail", True)


def test_rocms_library_is_found_without_an_icd_file_and_the_newest_first(tmp_path):
    def first_found():
        return next(discovery._libraries("AMD", tmp_path)).removeprefix(f"{tmp_path}/opt/")

    folders = ("rocm-7.2.0/lib", "rocm/core-7.9/lib/opencl", "rocm/core-7.14/lib/opencl")
    tree(tmp_path, {f"opt/{folder}/libamdocl64.so": "" for folder in folders})
    assert first_found() == "rocm/core-7.14/lib/opencl/libamdocl64.so"
    (tmp_path / "opt/rocm/lib").symlink_to("core-7.14/lib")
    assert first_found() == "rocm/lib/opencl/libamdocl64.so"


def test_a_busy_host(tmp_path):
    files = {f"proc/{pid}/comm": "clang-17" for pid in range(1, 600)}
    files["sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"] = "powersave"
    tree(tmp_path, files | {"sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]"})
    assert set(wrong(host.check_host(False, tmp_path))) == {"compilers", "governor", "hugepages"}
    before, after = {"idle": 0, "iowait": 0, "steal": 0}, {"idle": 70, "iowait": 29, "steal": 1}
    assert wrong(host.check_waits(before, after)) == {"I/O wait": "warn"}
    assert [service.check_threads({"1": 0.99, "2": n}).health for n in (0.02, 0.9)] == [
        "warn",
        "ok",
    ]


def test_a_service_that_kept_a_replaced_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "WATCH", 0)
    tree(tmp_path, {"proc/7/maps": "10-20 r-xp 0 0:0 1 /lib/libcuda.so.550.54 (deleted)"})
    driver, memory, _ = service.check_service(7, [{"processes": {"7": 2**30}}], tmp_path)
    assert (driver.health, driver.remedy, memory.saw) == ("fail", "Restart the service.", "1 GiB")


def test_a_cpus_clock_heat_and_throttling(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    core, monitor = "sys/devices/system/cpu/cpu0", "sys/class/hwmon/hwmon0"
    counter = f"{core}/thermal_throttle/core_throttle_count"
    tree(tmp_path, {f"{core}/cpufreq/scaling_cur_freq": 3000000, counter: 4})
    tree(tmp_path, {f"{monitor}/name": "coretemp", f"{monitor}/temp1_input": 61000})
    processor = Processor(tmp_path)
    assert processor.state() == {"clock": 3e9, "temperature": 61, "throttle": 0}
    tree(tmp_path, {counter: 5})
    assert processor.state()["throttle"] == Throttle.HEAT


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_nvml(tmp_path)))
    with closing(telemetry.CardReader()) as reader:

        def having(**readings):
            for name, value in readings.items():
                monkeypatch.setenv(f"STAND_IN_{name.upper()}", str(value))
            return reader

        yield having


@pytest.mark.parametrize(
    ("bits", "throttle"),
    [(0x1, 0), (0x4 | 0x1, Throttle.POWER), (0x48, Throttle.HEAT | Throttle.HARDWARE)],
)
def test_an_nvidia_card(nvml, bits, throttle):
    reader = nvml(
        sm_clock=1275,
        temp=27,
        slowdown_temp=89,
        power=67030,
        reasons=bits,
        used=2**20,
        tx=4000,
        uncorrected=0,
    )
    expected = {"clock": 1275e6, "temperature": 27, "power": 67.03, "throttle": throttle}
    more = {"temperature_limit": 89, "memory_used": 2**20, "pcie_sent": 4e6, "ecc_uncorrected": 0}
    assert reader.read(PCI, whole=True) == expected | more | {"processes": {}}
    device = Device("H100", "gpu", "NVIDIA", "", "", None, 1, pci=PCI)
    with closing(telemetry.Telemetry(device)) as sensors:
        assert sensors.sense().items() > expected.items()


@pytest.mark.parametrize(
    "fields",
    [
        {"arch": 7, "field38": 3, "field52": 4, "field59": 2},
        {"arch": 9, "field163": 3, "field161": 4, "field162": 2},
        {"arch": 10, "field208": 3, "field221": 4, "field215": 2},
    ],
)
def test_nvlinks_errors_are_counted_on_ampere_hopper_and_blackwell(nvml, fields):
    card = nvml(field91=18, **fields).read(PCI, whole=True)
    assert (card["nvlink_errors"], card["nvlink_recoveries"]) == (7, 2)


def test_each_recovery_action_of_nvml_has_its_name_and_remedy():
    named = {
        re.sub("^(GPU|NODE)_", "", name.removeprefix("NVML_GPU_RECOVERY_ACTION_")): value
        for name, value in vars(pynvml).items()
        if name.startswith("NVML_GPU_RECOVERY_ACTION_") and value
    }
    ours = {name.upper().replace(" ", "_"): n for n, name in enumerate(_RECOVERY_ACTIONS) if n}
    assert ours == named
    remedies = [next(troubles({"recovery_action": name})).remedy for name in _RECOVERY_ACTIONS[5:]]
    assert [remedy.split()[0] for remedy in remedies] == ["Restart", "Drain", "Reboot"]


def test_an_mi300s_errors_and_its_set_clock(tmp_path):
    files = {"ras/aca_umc": "ue: 1\nce: 7\nde: 2", "pp_dpm_sclk": "0: 500Mhz\n1: 1893Mhz *"}
    files["pp_od_clk_voltage"] = "OD_SCLK:\n0: 500Mhz\n1: 1900Mhz\nOD_MCLK:\n0: 900Mhz\n1: 1300Mhz"
    plug(tmp_path, "0x1002", files)
    card = read_card(PCI, True, tmp_path)
    assert (card["ecc_uncorrected"], card["ecc_corrected"], card["clock_limit"]) == (3, 7, 1.9e9)


def test_nvml_that_refuses_or_hangs(nvml, monkeypatch):
    reader = nvml(mismatch=1)
    assert wrong(check_card(PCI, reader.read(PCI, whole=True))) == {"GPU": "fail"}
    reader.close()
    monkeypatch.setattr(telemetry, "_TIMEOUT", 2)
    (check,) = check_card(PCI, nvml(hang=1).read(PCI, whole=False))
    assert (check.health, check.saw) == ("fail", f"{PCI}: no answer within 2 s")


@pytest.mark.parametrize(
    ("script", "health"),
    [("raise SystemExit(1)", "unavailable"), ("import os; os.kill(os.getpid(), 9)", "fail")],
)
def test_a_reader_that_exits_says_nothing_of_the_card_but_one_that_dies_does(
    tmp_path, monkeypatch, script, health
):
    (tmp_path / "reader.py").write_text(script)
    monkeypatch.setattr(telemetry, "BOOTSTRAP", tmp_path / "reader.py")
    with closing(telemetry.CardReader()) as reader:
        assert [check.health for check in check_card(PCI, reader.read(PCI, True))] == [health]


@with_samples
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "nvidia-smi/a100-sxm4-v12.xml",
            {"temperature": 27, "clock": 1275e6, "power": 67.03, "ecc_uncorrected": 0},
        ),
        (
            "nvidia-smi/rtx-4000-sff-ada-v13.xml",
            {"temperature_limit": 87, "power_limit": 70, "throttle": 0},
        ),
        ("nvidia-smi/gtx-1070-ti.xml", {"temperature": 39, "throttle": None}),
        ("rocm-smi/rx6700xt_rocm612.json", {"temperature": 47, "clock": None, "power_limit": 211}),
    ],
)
def test_real_outputs(name, expected):
    (card,) = saved_cards(SHARED / "samples" / name).values()
    assert {key: card.get(key) for key in expected} == expected


@with_samples
def test_no_real_card_fails():
    every = [c for path in SHARED.glob("samples/*-smi/*") for c in saved_cards(path).values()]
    assert all({"temperature", "memory_used"} <= set(card) for card in every)
    assert ["fail" in wrong(check_card("", card)).values() for card in every] == [False] * 14


@with_samples
@pytest.mark.parametrize(
    ("health", "names"),
    [
        ({"fail"}, ["needs-reset", "remap-failed", "gpu-lost", "fabric-not-ready"]),
        ({"warn"}, ["hot-memory", "pages-pending", "narrow-link", "margin-0", "margin-3"]),
        (set(), ["margin-0-cool"]),
    ],
)
def test_cards_that_need_attention(health, names):
    for name in names:
        (card,) = saved_cards(SHARED / f"cases/nvidia-smi/{name}.xml").values()
        assert set(wrong(check_card("", card)).values()) == health, name


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ("<reset_status><reset_required>Yes</reset_required></reset_status>", {"recovery": "fail"}),
        ("<fabric><state>Completed</state><status>Success</status></fabric>", {}),
        ("<fabric><state>Completed</state><status>Timeout</status></fabric>", {"fabric": "fail"}),
        ("<product_name>[GPU requires reset]</product_name>", {"GPU": "fail"}),
        (
            "<temperature><gpu_temp>89 C</gpu_temp><gpu_temp_tlimit>-2 C</gpu_temp_tlimit>"
            "</temperature>",
            {"temperature": "warn"},
        ),
    ],
)
def test_other_spellings_of_a_cards_state(tmp_path, inside, expected):
    (tmp_path / "smi.xml").write_text(f"<nvidia_smi_log><gpu>{inside}</gpu></nvidia_smi_log>")
    (card,) = saved_cards(tmp_path / "smi.xml").values()
    assert wrong(check_card("", card)) == expected
