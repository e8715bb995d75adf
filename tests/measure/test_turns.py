"""Turns, masks and the stretched budget, which let eight GPUs take little longer than one."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from perfgate.commands import Cancelled
from perfgate.gate.gate import gate
from perfgate.measure.masks import mask_for
from perfgate.measure.round import Contender
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.turns import Member, Turns
from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import Device
from perfgate.node.probes import kfd
from perfgate.node.probes.cards import near_cores
from perfgate.node.probes.kernel_log import KernelLog
from perfgate.node.worker import Worker
from perfgate.progress import Progress
from tests.conftest import LENIENT
from tests.node.test_probes import tree

KERNEL, TRANSFER = Benchmark("kernel", source="kernel void k() {}"), Benchmark("transfer")


def test_only_turns_of_one_kind_overlap_and_timed_ones_keep_within_the_cores():
    turns, active, seen = Turns(members=8, cores=2), [], set()

    def device(number):
        member = Member(turns)
        for _ in range(3 + number):
            member.gather()
            for name, turn in (
                ("prepare", member.untimed),
                ("kernel", lambda: member.timing(KERNEL, cores=0.5)),
                ("transfer", lambda: member.timing(TRANSFER)),
            ):
                with turn():
                    active.append(name)
                    seen.add(tuple(active))
                    time.sleep(0.001)
                    active.remove(name)
        turns.leave()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(device, range(8)))
    assert all(len(set(names)) == 1 for names in seen)
    assert max(names.count("transfer") for names in seen) == 1
    assert max(names.count("kernel") for names in seen) <= 4


def test_kernels_are_timed_at_once():
    turns, all_inside = Turns(members=4, cores=2), threading.Barrier(4, timeout=60)

    def device(_):
        with Member(turns).timing(KERNEL, cores=0.5):
            return all_inside.wait()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(device, range(4))) == [0, 1, 2, 3]


def test_cancelling_wakes_whoever_waits():
    turns = Turns(members=3)
    with ThreadPoolExecutor(2) as pool, Member(turns).alone():
        waiting = [pool.submit(Member(turns).gather), pool.submit(Member(turns).alone().__enter__)]
        turns.cancel()
        assert [type(one.exception(60)) for one in waiting] == [Cancelled] * 2


@pytest.mark.parametrize(
    ("vendor", "variables", "mask"),
    [
        ("NVIDIA", {"CUDA_VISIBLE_DEVICES": "4,6,7"}, {"CUDA_VISIBLE_DEVICES": "7,4"}),
        ("Intel", {}, {"ZE_AFFINITY_MASK": "2,0"}),
        (
            "AMD",
            {"GPU_DEVICE_ORDINAL": "1,3,5"},
            {"ROCR_VISIBLE_DEVICES": "5,1", "GPU_DEVICE_ORDINAL": "0,1"},
        ),
        ("Acme", {}, {}),
    ],
)
def test_a_mask_narrows_the_one_that_the_job_has(vendor, variables, mask):
    listed = [Device("", "gpu", vendor, "", "", None, 1, pci=f"0000:0{n}:00.0") for n in range(3)]
    assert mask_for(listed, [2, 0], variables) == mask


@pytest.mark.parametrize(("allowed", "bound"), [({0, 1, 4, 5, 9}, [{4, 5, 9}]), ({0, 1, 4}, [])])
def test_a_worker_keeps_to_the_cores_near_its_card(tmp_path, monkeypatch, allowed, bound):
    tree(tmp_path / "sys/bus/pci/devices/0000:9a:00.0", {"numa_node": 1, "local_cpulist": "4-7,9"})
    calls = []
    monkeypatch.setattr("os.sched_getaffinity", lambda _: allowed)
    monkeypatch.setattr("os.sched_setaffinity", lambda _, cores: calls.append(cores))
    worker = Worker()
    worker._make_backend, worker._options = lambda _: SimpleNamespace(devices=list), None
    worker.devices(list(near_cores("0000:9a:00.0", tmp_path)))
    assert calls == bound


def test_rocms_addresses_get_their_domains_among_the_gpus_that_the_job_may_open(tmp_path):
    for node in range(8, 12):
        properties = f"simd_count 4\nlocation_id 1281\ndomain {node}\ndrm_render_minor {120 + node}"
        tree(tmp_path, {f"sys/class/kfd/kfd/topology/nodes/{node}/properties": properties})
    tree(tmp_path, {f"dev/dri/renderD{minor}": "" for minor in (129, 130, 131)})
    found = kfd.with_domains(["0000:05:00.1"] * 2, {"ROCR_VISIBLE_DEVICES": "2,0"}, tmp_path)
    assert found == ["000b:05:00.1", "0009:05:00.1"]


def test_the_kernel_log_gives_each_card_its_own_resets(tmp_path):
    lines = [
        "xe 0000:03:00.0: [drm] Tile0: GT0: Engine reset: engine_class=ccs, guc_id=28",
        "xe 0000:03:00.0: [drm] Tile0: GT0: Using GuC firmware",
        "amdgpu 0000:05:00.0: amdgpu: ring comp_1.0.0 timeout, signaled seq=1",
    ]
    tree(tmp_path, {"dev/kmsg": "".join(f"6,1,1,-;{line}\n" for line in lines)})
    errors = [KernelLog(True, tmp_path).errors(f"0000:0{bus}:00.0") for bus in (3, 5)]
    assert errors == [["xe: Engine reset"], ["amdgpu: ring comp_1.0.0 timeout"]]


@pytest.mark.parametrize(("still_open", "last"), [(30, 14), (11, 14), (10, 14 + 18), (1, 14 + 18)])
def test_a_budget_stretches_to_the_fewest_rounds_and_then_for_the_last_benchmarks(still_open, last):
    contender = Contender(None, [None] * 30, [], round_seconds=10)
    assert next(n for n in range(99) if not contender.stretch(n, still_open, 90)) == last


@pytest.mark.driver
def test_only_the_default_budget_stretches(project, cuda, measures_here):
    policy = LENIENT | {"benchmarks": {"*": {"metrics": ["median"]}}}
    project.matrix(*[cuda(start_us=200_000)] * 2, {"device": {"type": "gpu"}}, policy=policy)
    plan = read_plan(project.folder / "matrix.yaml")
    chosen = plan.policy.with_each(budget=0.6)
    for policy, outcome in ((chosen, "inconclusive"), (chosen.with_each(may_stretch=True), "pass")):
        selection = selection_of(replace(plan, policy=policy), globs=["launch.empty"])
        verdict = gate(selection, None, (), False, Progress()).comparison.verdict
        is_said = any(finding.code == "budget-stretched" for finding in verdict.findings)
        assert (verdict.outcome, is_said) == (outcome, outcome == "pass")
