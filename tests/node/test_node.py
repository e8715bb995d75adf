import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from perfgate.measure import devices, process
from perfgate.measure.benchmarks import select
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector, Plan, Sku
from perfgate.node.benchmarks.catalog import DEFAULT_SUITE, built_in
from perfgate.node.benchmarks.workload import WrongResult, expect, seeded
from perfgate.node.probes.host import device_model, loaded_modules
from perfgate.node.threads import Pinner

LIMITS = {"global_mem_size": 80 << 30, "max_mem_alloc_size": 20 << 30, "max_work_group_size": 1024}
H100 = Device(
    "NVIDIA H100 80GB HBM3",
    "gpu",
    "NVIDIA Corporation",
    "NVIDIA CUDA",
    "550",
    "3.0",
    132,
    (),
    LIMITS,
)
MI300 = replace(H100, name="gfx942", vendor="Advanced Micro Devices, Inc.")
CPU = replace(H100, name="EPYC", type="cpu", vendor="AuthenticAMD")


def test_every_matching_device_is_found_by_its_own_id():
    listed = [CPU, replace(H100, pci="0000:17:00.0"), MI300, replace(H100, uuid="ab" * 16)]
    assert devices.find(DeviceSelector("gpu", "nvidia"), listed) == {
        "0000:17:00.0": 1,
        "ab" * 16: 3,
    }
    assert devices.find(DeviceSelector("gpu", "AMD"), listed) == {"gpu1": 2}
    assert devices.find(DeviceSelector(name="h100*hbm3"), listed[:2]) == {"0000:17:00.0": 1}


def test_cards_pair_by_address_and_by_order_only_where_one_driver_gives_none():
    first = {"0000:17:00.0": 0, "0000:2a:00.0": 1}
    reordered, other = (
        {"0000:2a:00.0": 0, "0000:17:00.0": 1},
        {"0000:17:00.0": 0, "0000:3d:00.0": 1},
    )
    assert devices.with_common_ids([first, reordered, other]) == [first, reordered, other]
    assert devices.with_common_ids([first, {"gpu0": 2, "gpu1": 3}])[1] == {
        "0000:17:00.0": 2,
        "0000:2a:00.0": 3,
    }


def test_a_model_is_its_pci_id_or_its_name_without_versions(tmp_path):
    card = tmp_path / "sys/bus/pci/devices/0000:17:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "device").write_text("0x2330\n")
    assert device_model(replace(H100, pci="0000:17:00.0"), tmp_path) == "PCI 10de:2330"
    mesa = replace(H100, name="AMD Radeon(TM) RX 6800 (radeonsi, navi21, LLVM 17.0.6, DRM 3.57)")
    assert device_model(mesa, tmp_path) == "AMD Radeon(TM) RX 6800"


def test_loaded_modules_come_from_sysfs(tmp_path):
    for name, file, text in [
        ("nvidia", "version", "550.54.14"),
        ("my_driver", "srcversion", "9F3A"),
        ("xe", "refcnt", "1"),
    ]:
        (tmp_path / "sys/module" / name).mkdir(parents=True)
        (tmp_path / "sys/module" / name / file).write_text(f"{text}\n")
    assert loaded_modules(["my-driver"], tmp_path) == {
        "nvidia": "550.54.14",
        "xe": "in-tree",
        "my-driver": "9F3A",
    }


def test_sizes_follow_the_device_and_not_its_reserved_memory():
    def stream(device):
        return (
            next(b for b in built_in(device) if b.name == "kernel.stream-int").params["global"][0]
            * 4
        )

    assert stream(H100) == 4 << 30
    assert stream(replace(H100, limits=LIMITS | {"global_mem_size": 512 << 20})) == 32 << 20
    assert built_in(replace(H100, limits=LIMITS | {"global_mem_size": 79 << 30})) == built_in(H100)


def test_the_default_suite_has_every_line_and_gates_what_it_should():
    chosen = select(Plan(Path("m.yaml"), {}, {}), Sku("s", DeviceSelector("cpu")))
    assert len(chosen) == len(DEFAULT_SUITE)
    assert {b.name.partition(".")[0] for b in chosen} == {
        *("start", "call", "graph", "peer"),
        "launch",
        "kernel",
        "transfer",
        "alloc",
        "build",
        "memory",
    }
    only_median = {b.name for b in chosen if b.metrics == ("median",)}
    assert only_median == {
        *("build.cold", "kernel.builtins", "kernel.narrow", "launch.endurance"),
        *("start.driver", "start.context", "call.pointer", "call.event", "call.register"),
        *("graph.replay", "peer.copy", "peer.copy-small", "alloc.managed", "alloc.pooled"),
        "transfer.blocking",
    }
    moving = [b for b in chosen if b.bytes_moved and b.name not in only_median]
    assert all("throughput" in b.metrics for b in moving)
    assert [b.name for b in moving if "p99" not in b.metrics] == ["kernel.bandwidth"]


def test_inputs_are_seeded_and_never_zero():
    assert np.array_equal(seeded(100_000, np.uint8), seeded(100_000, np.uint8))
    assert all(seeded(100_000, kind).min() > 0 for kind in (np.int8, np.float16, np.uint64))


def test_nan_is_a_wrong_result():
    with pytest.raises(WrongResult, match="1 of 2 values are wrong: element 1 is nan"):
        expect(np.array([1.0, np.nan]), [1.0, 2.0], 1e-3)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_pinning_leaves_a_drivers_own_placement_alone():
    cores, release = sorted(os.sched_getaffinity(0)), threading.Event()
    free, placed = (threading.Thread(target=release.wait) for _ in range(2))
    free.start()
    placed.start()
    os.sched_setaffinity(placed.native_id, {cores[0]})
    threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
    try:
        pinner = Pinner()
        pinner.spread()
        with pinner.main_thread():
            assert os.sched_getaffinity(0) == {cores[0]}
        assert sorted(os.sched_getaffinity(0)) == cores
        assert len(os.sched_getaffinity(free.native_id)) == 1
        assert os.sched_getaffinity(placed.native_id) == {cores[0]}
    finally:
        for thread in threads:
            os.sched_setaffinity(thread, cores)
        release.set()


def test_a_worker_that_survives_its_kill_is_reported(monkeypatch):
    """Only a process stuck in the kernel does, so the signal is withheld instead."""
    command = process.Command((sys.executable, "-c", "import time; time.sleep(60)"), {}, str)
    worker = process.WorkerProcess(command, timeout=1)
    with monkeypatch.context() as patch:
        patch.setattr(process.Child, "kill", lambda child: None)
        patch.setattr(process, "_KILL_WAIT", 0.1)
        assert worker.stop().code == "worker-unkillable"
    assert worker.stop() is None


def test_a_worker_imports_numpy_and_its_backend_alone():
    code = "import sys, perfgate.node.worker; "
    code += "print({'pandas', 'scipy', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
