"""The recipes that need a GPU. They meet recorded output here, and never a GPU."""

import re
import runpy
import shutil
import sys

import pytest

from perfgate.matrix.load import load_plan
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs.numbers import Ran, numbers_of
from tests.conftest import ROOT
from tests.store.test_gpu_tools import text_of

MATMUL = ROOT / "examples/pytorch/matmul.py"


@pytest.fixture
def programs(tmp_path):
    def load(recipe):
        shutil.copytree(ROOT / "examples" / recipe, tmp_path / recipe)
        matrix = tmp_path / recipe / "matrix.yaml"
        text = matrix.read_text()
        assert "only recorded output" in text
        return load_plan(matrix).benchmarks

    return load


def numbers(program, output):
    found = numbers_of(program, Ran(1.0, 1, output.encode(), None, ""))
    return {one.name: (one.unit, one.sign, pytest.approx(samples)) for one, samples in found}


def test_nccl_tests_gives_each_size_and_fails_on_a_wrong_sum(programs):
    reduce, gather = programs("nccl-tests")
    assert [one.params["argv"][0] for one in (reduce, gather)] == [
        "all_reduce_perf",
        "all_gather_perf",
    ]
    name = "nccl/collective=all_reduce/1048576B/float/sum/in-place"
    assert numbers(reduce, text_of("nccl.log"))[name] == ("s", 1, [48e-6])
    with pytest.raises(WorkerFault) as caught:
        numbers(reduce, text_of("nccl.log", "20.97       0", "20.97       9"))
    assert caught.value.fault.code == "wrong-result"


def test_nvbandwidth_gives_each_link(programs):
    (program,) = programs("nvbandwidth")
    found = numbers(program, text_of("nvbandwidth.json"))
    assert found["nvbandwidth/host_to_device_memcpy_ce/0-1"] == ("B/s", -1, [53e9])


def test_pytorch_gives_each_line_as_a_sample(programs):
    _, large = programs("pytorch")
    found = numbers(large, "a warning\nbf16 640.500000 TFLOP/s\nbf16 650.000000 TFLOP/s\n")
    assert found == {"matmul/n=8192/bf16": ("FLOP/s", -1, [640.5e12, 650e12])}


def test_the_script_on_a_cpu_prints_rates_only_for_a_right_product(programs, monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(sys, "argv", ["matmul.py", "--size", "64", "--device", "cpu"])
    runpy.run_path(str(MATMUL), run_name="__main__")
    pattern = programs("pytorch")[0].params["read"]["bf16"]["pattern"]
    assert len(re.findall(pattern, capsys.readouterr().out, re.MULTILINE)) == 20
    monkeypatch.setattr(torch, "matmul", lambda a, b, out: out.fill_(1))
    with pytest.raises(SystemExit, match="the product is wrong"):
        runpy.run_path(str(MATMUL), run_name="__main__")
    assert capsys.readouterr().out == ""
