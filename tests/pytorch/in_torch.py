"""Runs in a stack's own Python, and asserts what needs torch and no gate."""

import ctypes
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace
from unittest.mock import patch

import torch

from perfgate.node.backends import pytorch
from perfgate.node.benchmarks.ai_catalog import ai_benchmarks
from perfgate.node.benchmarks.workload import WrongResult
from perfgate.node.worker import Worker

worker = Worker()
worker.hello("perfgate.node.backends.pytorch:Torch", {}, [], {})
worker.devices([])
worker.open(0, None, sys.argv[1], False, None)
torch.set_num_threads(1)
CATALOG = {b.name: b for b in ai_benchmarks(worker._device) if not b.is_of_node}


def prepared(name, **params):
    benchmark = CATALOG[name]
    worker.prepare(asdict(replace(benchmark, params=benchmark.params | params)), True, False)
    return worker._workload


def is_refused(workload, results):
    try:
        workload._checked(results)
    except WrongResult:
        return True
    return False


def every_benchmark_is_right_and_a_wrong_value_in_any_result_is_not(**params):
    for name in CATALOG.keys() - {"train.compiled"}:
        if params and name.startswith("gemm."):
            continue
        workload = prepared(name, **params)
        assert len(set(worker.block(2, 0, ["latency"])["checksums"])) == 1, name
        for number in range(len(workload._first)):
            for wrong in (float("nan"), 2 * float(workload._first[number].abs().max())):
                results = [result.clone() for result in workload._first]
                results[number][(-1,) * results[number].ndim] = wrong
                assert is_refused(workload, results), (name, number)


def fp32_that_is_computed_as_tf32_is_wrong():
    workload = prepared("gemm.fp32")
    rows, weights = ((t.view(torch.int32) & -(2**13)).view(torch.float32) for t in workload.inputs)
    assert is_refused(workload, [rows @ weights])
    assert not is_refused(prepared("gemm.tf32"), [rows @ weights])


def tf32_that_is_computed_as_bf16_is_wrong():
    workload = prepared("gemm.tf32")
    rows, weights = (tensor.bfloat16().float() for tensor in workload.inputs)
    assert is_refused(workload, [rows @ weights])


def one_late_row_of_attention_that_is_lost_is_wrong():
    workload = prepared("attention.forward", precision="bf16", shape=[1, 2, 4096, 64])
    output = workload._first[0].clone()
    output[0, 1, -1] = 0
    assert is_refused(workload, [output])


def zeros_are_wrong_even_if_the_reference_has_them_too():
    workload = prepared("gemm.bf16")
    workload._references[0].zero_()
    assert is_refused(workload, [torch.zeros_like(workload._first[0])])


def a_card_is_described_by_torch_and_its_driver():
    def write_address(address, room, handle):
        ctypes.memmove(address, b"0000:CB:00.0", 12)

    driver = SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetPCIBusId=write_address)
    uuid = "0a1b2c3d-0000-1111-2222-333344445555"
    card = SimpleNamespace(
        name="A100", major=8, minor=0, multi_processor_count=108, total_memory=1, uuid=uuid
    )
    card.is_integrated = 0
    with (
        patch.object(pytorch, "_gpu_driver", lambda: (driver, "cu")),
        patch.object(pytorch, "_loaded", lambda name: f"/lib/{name}.so.580.95.05"),
        patch.object(torch.cuda, "get_device_properties", lambda index: card),
    ):
        found = pytorch._describe_cuda(0)
    assert (found.pci, found.driver) == ("0000:cb:00.0", "580.95.05")
    assert found.nvidia_uuid == f"GPU-{uuid}"
    assert "tf32" in found.abilities
    assert "fp8" not in found.abilities


every_benchmark_is_right_and_a_wrong_value_in_any_result_is_not()
fp32_that_is_computed_as_tf32_is_wrong()
tf32_that_is_computed_as_bf16_is_wrong()
one_late_row_of_attention_that_is_lost_is_wrong()
zeros_are_wrong_even_if_the_reference_has_them_too()
a_card_is_described_by_torch_and_its_driver()
# A GPU runs its networks in 16 bits, against a reference in 32.
worker._rig = replace(worker._rig, device=replace(worker._device, type="gpu"))
every_benchmark_is_right_and_a_wrong_value_in_any_result_is_not(precision="bf16")
every_benchmark_is_right_and_a_wrong_value_in_any_result_is_not(precision="fp16")
