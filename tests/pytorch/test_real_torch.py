"""Real releases of PyTorch on the CPU. Each process pays two seconds for its import."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from perfgate.measure.stacks import cache
from perfgate.model.plan import Stack
from perfgate.progress import Progress
from tests.conftest import LENIENT, ROOT
from tests.support.torch_faults import planted

pytestmark = pytest.mark.driver
# One thread does not spin for another that a busy machine keeps waiting.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
OLD, NEW = (
    {"backend": "torch", "conda": ["python=3.12", f"pytorch-cpu={release}"], "env": ONE_THREAD}
    for release in ("2.8.0", "2.9.1")
)
FUNCTIONS = """
import torch

def with_device(device):
    a = torch.randn(64, 64, device=device)
    return lambda: a @ a

def bare():
    return torch.ones(8).sum

def mistaken(device):
    return lambda: torch.ones(2, 3) @ torch.ones(2, 3)
"""


@pytest.fixture(scope="module")
def python():
    with cache.use(Stack("new", backend="torch", conda=tuple(NEW["conda"])), Progress()) as stack:
        yield stack.prefix / "bin/python"


def test_every_benchmark_in_every_precision_and_its_check(python, tmp_path):
    env = {"PYTHONPATH": str(ROOT), "PYTHONPYCACHEPREFIX": str(cache.bytecode_folder())}
    argv = [python, Path(__file__).with_name("in_torch.py"), tmp_path]
    done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_flipped_bit_fails_the_gate_and_shows_in_the_reproducer(project):
    env = ONE_THREAD | planted(project.folder / "fault", "flip", 0.05)
    project.matrix(OLD, NEW | {"env": env}, policy=LENIENT)
    done = project.gate("gemm.bf16")
    assert [(f["code"], f["benchmark"]) for f in done.faults] == [("not-repeatable", "gemm.bf16")]
    assert done.code == 1
    assert "torch went from 2.8.0 to 2.9.1" in done.notes["library-changed"]

    assert project("bundle").code == 0
    (script,) = project.folder.glob("**/reproducer/run.sh")
    assert "\"$PWD/$1\"'/bin/python' -W ignore reproduce.py" in script.read_text()
    with cache.use(Stack("new", backend="torch", conda=tuple(NEW["conda"])), Progress()) as stack:
        env["PYTHONPYCACHEPREFIX"] = str(cache.bytecode_folder())
        argv = [stack.prefix / "bin/python", "reproduce.py", "bad"]
        said = subprocess.check_output(argv, cwd=script.parent, env=env, text=True)
    assert "of 300 results differ" in said
    assert "bad: 0 of" not in said


def test_init_finds_torch_and_plain_functions_and_buffers_run_on_it(project, python):
    project.env["PATH"] += f":{python.parent}"
    assert project("init").code == 0
    matrix = (project.folder / "matrix.yaml").read_text()
    assert f'torch: {{backend: torch, python: "{python}3"}}' in matrix
    assert "suites: [default, ai]" in matrix

    project.write("bench.py", FUNCTIONS)
    own = {name: {"python": f"bench.py:{name}"} for name in ("with_device", "bare", "mistaken")}
    stack = {"backend": "torch", "conda": [], "python": str(python), "env": ONE_THREAD}
    project.matrix(stack, stack, benchmarks=own)
    globs = [*own, "transfer.*", "alloc.cycle-1m", "memory.mirror", "memory.leak-alloc"]
    project("run", "--rounds", "2", "-o", "run.json", *(f"-k{glob}" for glob in globs))
    (measured,) = json.loads((project.folder / "run.json").read_text())["measurements"]
    faults = [(fault["code"], fault["benchmark"]) for fault in measured["faults"]]
    assert faults == [("benchmark-failed", "mistaken")]
    assert measured["fingerprint"]["runtime"]["torch"] == "2.9.1"
