"""A bundle's reproducer runs the API that regressed, with no perfgate installed."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from dataclasses import replace

import pytest

from perfgate.bundle.reproducer import reproducer
from perfgate.model.benchmark import Benchmark, Own
from perfgate.model.fingerprint import StackRecord
from perfgate.model.run import Result
from perfgate.node.benchmarks.catalog import ANY_DEVICE, built_in
from tests.support.runs import fingerprint, measurement

BUILT_IN = {benchmark.name: benchmark for benchmark in built_in(ANY_DEVICE)}


def write(folder, benchmark, good="opencl", bad="opencl", device=ANY_DEVICE):
    loaded = measurement(loaded=replace(fingerprint(), device=device))
    backends = {"good": good, "bad": bad}
    sides = {r: replace(loaded, stack=StackRecord(r, backend=api)) for r, api in backends.items()}
    for name, content in reproducer(sides, Result(benchmark)).items():
        (folder / name).write_bytes(content)
    return json.loads((folder / "case.json").read_text())["sides"]


def reproduce(folder, *args, **env):
    """Runs the script. With -S, Python skips the file by which it would find perfgate."""
    env |= {"HOME": str(folder), "PATH": os.defpath, "PYTHONPATH": sysconfig.get_path("purelib")}
    argv = [sys.executable, "-S", "reproduce.py", *args]
    return subprocess.check_output(argv, cwd=folder, env=env, text=True)


def test_each_side_gets_its_own_backend_and_source(tmp_path):
    sides = write(tmp_path, BUILT_IN["kernel.math"], good="vulkan", bad="cuda")
    assert [(side["backend"].rpartition(":")[2], side["source"]) for side in sides.values()] == [
        ("Vulkan", "shader.spv"),
        ("Cuda", "kernel.cl"),
    ]
    script = (tmp_path / "run.sh").read_text()
    assert ("cuda-bindings" in script, "pyopencl" in script) == (True, False)


def test_the_case_has_no_folder_of_the_reporter_and_no_digest_of_a_secret(tmp_path):
    own = Own("/srv/ourteam", "bench.py:setup", paths=("/srv/ourteam/src",))
    sides = write(tmp_path, Benchmark("step", "python", own=own, digests={"parameters": "5ec2e7"}))
    assert sides["bad"]["benchmark"]["own"]["function"] == "bench.py:setup"
    assert not re.search("ourteam|5ec2e7", json.dumps(sides))


def test_a_commands_memory_is_that_of_all_its_processes(tmp_path):
    hold = "import os, time; os.fork(); held = b'x' * 2**26; time.sleep(1)"
    params = {"argv": [sys.executable, "-Sc", hold], "read": {}}
    write(tmp_path, Benchmark("app", "command", params=params))
    env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}  # noqa: PTH120
    said = subprocess.check_output(["sh", tmp_path / "run.sh"], env=env, text=True)
    assert 128 <= int(re.search(r"(\d+) MiB at the peak", said)[1]) < 192


@pytest.mark.driver
def test_it_measures_what_its_benchmark_does(pocl, tmp_path):
    env = {"OCL_ICD_VENDORS": str(pocl / "etc/OpenCL/vendors/pocl.icd")}
    write(tmp_path, BUILT_IN["memory.mirror"])
    slope = re.search(r"rss_slope: median (\S+)", reproduce(tmp_path, **env))[1]
    assert float(slope) == pytest.approx(1, abs=0.1)

    write(tmp_path, BUILT_IN["kernel.math"])
    assert "wrong result" not in reproduce(tmp_path, "good", **env)
    kernel = tmp_path / "kernel.cl"
    kernel.write_text(kernel.read_text().replace("sin(", "cos("))
    said = reproduce(tmp_path, "bad", **env)
    assert "bad: wrong result: " in said
    assert re.search(r"bad takes [\d.]+ times as long as good", said)


@pytest.mark.driver
def test_a_cuda_regression_is_reproduced_through_cuda(cuda, tmp_path):
    write(tmp_path, BUILT_IN["launch.empty"], "cuda", "cuda", replace(ANY_DEVICE, type="gpu"))
    said = reproduce(tmp_path, **cuda()["env"])
    assert "cuda driver 580.1.2" in said
    assert "bad: latency: median " in said
    assert b".entry empty" in (tmp_path / "bad.bin").read_bytes()


@pytest.mark.driver
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("peer.copy-small", "from 000f:05:00.0 to 000f:03:00.0: no direct access"),
        ("call.register", "bad: host-registration-large: cuMemHostRegister failed"),
    ],
)
def test_a_lost_pair_or_capability_is_reproduced(cuda, tmp_path, name, shown):
    write(tmp_path, BUILT_IN[name], "cuda", "cuda", replace(ANY_DEVICE, type="gpu"))
    stack = cuda("ggg", pair_from=2, pair_to=0, pair_lost=1, registers=2**24)
    assert shown in reproduce(tmp_path, **{key: str(value) for key, value in stack["env"].items()})
