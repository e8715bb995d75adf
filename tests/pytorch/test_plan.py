"""What a matrix with torch asks for, before any torch is loaded."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from perfgate.bisect.mixes import Mixes
from perfgate.matrix.admission import informed
from perfgate.matrix.load import load_plan
from perfgate.matrix.machines import SHIPPED, find_machine
from perfgate.measure.benchmarks import check_names, select
from perfgate.measure.devices import find
from perfgate.measure.stacks.cache import Installed
from perfgate.measure.stacks.environment import make_ready
from perfgate.measure.stacks.installers import conda_specs
from perfgate.model.benchmark import Benchmark
from perfgate.model.errors import InputError
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector, Plan, Sku, Stack
from perfgate.node.benchmarks.ai_catalog import ai_benchmarks
from perfgate.node.benchmarks.catalog import ANY_DEVICE
from tests.conftest import ROOT

CONDA = Stack("new", backend="torch", conda=("python=3.12", "pytorch-cpu=2.9.1"))


def plan_of(stack, *suites):
    sku = Sku("sku", DeviceSelector("gpu"), "stored", (stack.name,), suites=suites)
    return Plan(Path("matrix.yaml"), {stack.name: stack}, {"sku": sku})


def names(stack, *suites):
    plan = plan_of(stack, *suites)
    return {benchmark.name for benchmark in select(plan, plan.skus["sku"])}


def test_the_general_suites_fit_the_backend():
    default = names(CONDA, "default")
    assert {"gemm.bf16", "transfer.to-device", "alloc.cycle-1m", "memory.mirror"} <= default
    assert {"graph.replay", "peer.copy", "start.driver"} <= default
    assert not any(name.startswith("kernel.") for name in default)
    assert not any(name.startswith("gemm.") for name in names(Stack("cl"), "default", "full"))
    assert "train.compiled" in names(CONDA, "compile") & names(CONDA, "full") - names(CONDA, "ai")


def test_a_matrix_without_torch_may_keep_a_name_of_the_suite_ai():
    own = (Benchmark("gemm.bf16", "python"),)
    plan = replace(plan_of(Stack("cl")), benchmarks=own)
    check_names(plan)
    assert [b.workload for b in select(plan, plan.skus["sku"], ["gemm.bf16"])] == ["python"]
    with pytest.raises(InputError, match="built-in"):
        check_names(replace(plan_of(CONDA), benchmarks=own))


@pytest.mark.parametrize("name", ["a100-40", "h100", "b200", "mi300x"])
def test_even_at_the_peak_each_call_takes_about_a_millisecond_or_more(name):
    machine = find_machine(name, SHIPPED)
    limits = {"global_mem_size": machine.memory.capacity.value}
    card = Device(name, "gpu", "", "", "", None, 128, limits=limits, abilities=("bf16",))
    for benchmark in (b for b in ai_benchmarks(card) if not b.is_of_node):
        peak = informed(machine, benchmark, 1, "device").peak
        assert peak or (name, benchmark.params["precision"]) == ("a100-40", "fp8")
        assert not peak or benchmark.rate[0] / peak > 0.8e-3, benchmark.name
        assert benchmark.stays_on_device


def test_a_conda_stack_runs_its_own_python_with_numpy(tmp_path):
    assert conda_specs(CONDA) == [*CONDA.conda, "numpy"]
    ready = make_ready(CONDA, Installed(tmp_path, CONDA.conda, {}, 1), tmp_path)
    assert ready.command.argv[0] == ready.python == f"{tmp_path}/bin/python"
    assert conda_specs(replace(CONDA, backend="opencl")) == list(CONDA.conda)


def test_a_python_brings_its_folder_and_each_side_its_own_compile_cache(tmp_path):
    stack = Stack("own", backend="torch", python="/opt/env/bin/python")
    ready = make_ready(stack, None, tmp_path)
    for env in (ready.command.env, ready.program_env):
        assert env["PATH"] == f"/opt/env/bin:{os.environ['PATH']}"
        assert env["TORCHINDUCTOR_CACHE_DIR"] == env["TRITON_CACHE_DIR"] == str(tmp_path)
    stated = make_ready(replace(stack, env={"PATH": "/opt/app"}), None, tmp_path)
    assert stated.program_env["PATH"] == "/opt/app:/opt/env/bin"


def test_the_example_has_under_ten_lines():
    path = ROOT / "examples/pytorch/matrix.yaml"
    assert len(path.read_text().splitlines()) < 10
    assert [sku.suites for sku in load_plan(path).skus.values()] == [("ai",)]


def test_only_the_default_budget_is_doubled(tmp_path):
    text = (ROOT / "examples/pytorch/matrix.yaml").read_text()
    for policy, budget in (("", 180), ("policy: {budget: 40s}", 40)):
        (tmp_path / "matrix.yaml").write_text(text + policy)
        assert load_plan(tmp_path / "matrix.yaml").policy.of("cpu").budget == budget


def test_a_mix_takes_torch_with_all_that_conda_binds_to_it():
    old = {"pytorch-cpu": "2.8.0", "libtorch": "2.8.0", "fmt": "11", "mkl": "2024"}
    new = {"pytorch-cpu": "2.9.1", "libtorch": "2.9.1", "fmt": "12", "mkl": "2025"}
    mixes = Mixes(replace(CONDA, conda=("pytorch-cpu=2.8.0",)), CONDA, [old, new])
    assert list(mixes.factors) == ["pytorch-cpu", "mkl"]
    pins = {"pytorch-cpu==2.9.1", "libtorch==2.9.1", "fmt==12", "mkl==2024"}
    assert set(mixes.with_bad(["pytorch-cpu"]).conda) == pins


def test_the_cpu_neither_joins_nor_replaces_the_cards_of_its_vendor():
    cpu = replace(ANY_DEVICE, type="cpu", vendor="AuthenticAMD", api="torch")
    card = replace(cpu, type="gpu", vendor="Advanced Micro Devices, Inc.", pci="0000:05:00.0")
    assert find(DeviceSelector(vendor="amd"), [card, cpu]) == {card.pci: 0}
    assert find(DeviceSelector(vendor="amd"), [cpu]).code == "device-missing"
    assert find(DeviceSelector("cpu", "amd"), [card, cpu]) == {"cpu": 1}
