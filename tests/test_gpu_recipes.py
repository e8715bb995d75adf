"""The recipes that need a GPU. They meet recorded output here, and never a GPU."""

import shutil

import pytest

from perfgate.matrix.load import load_plan
from perfgate.measure.process import WorkerFault
from perfgate.measure.programs.numbers import Ran, numbers_of
from tests.conftest import ROOT
from tests.readers.test_gpu_tools import text_of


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


def test_vllm_gives_its_tokens_a_second(programs):
    (program,) = programs("vllm")
    printed = "Throughput: 20.00 requests/s, 25600.00 total tokens/s, 5120.00 output tokens/s\n"
    assert ("tokens/s", -1, [25600]) in numbers(program, printed).values()
