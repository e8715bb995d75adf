"""The gate from the command line, on real drivers."""

import gzip
import json
import signal
from contextlib import suppress

import psutil
import pytest

import perfgate
from tests.conftest import HASTY, LENIENT, ROOT, on_x86, wait_for
from tests.support.lab import kept_by

pytestmark = pytest.mark.driver
COPY = "transfer.to-device"
SCALE = "kernel void scale(global float *a, int n) { a[get_global_id(0)] *= n > 0 ? FACTOR : 0; }"
OWN = {
    "source": "scale.cl",
    "kernel": "scale",
    "global": [65536],
    "args": [{"buffer": "float32", "count": 65536}, {"int32": 7}],
    "bytes": 524288,
}


@pytest.mark.alone
def test_a_planted_slowdown_fails_and_its_files_give_the_same_verdict(project):
    project.start_afresh()
    project.matrix(
        candidate={"env": {"POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable"}}, policy={"budget": "5min"}
    )
    done = project.gate("kernel.stream-int", args=["--out", "out"])
    assert (done.code, done.verdict["method"]) == (1, "sequential")
    worst = done.verdict["metrics"][0]
    assert (worst["sku"], worst["device"], worst["benchmark"]) == (
        "cpu",
        "cpu",
        "kernel.stream-int",
    )
    assert worst["change"] > 1
    assert [one["cause"] for one in done.verdict["diagnoses"]] == ["kernel"]
    assert "perfgate bisect --gate out" in done.err
    assert done.err.splitlines()[-1].startswith("REGRESSION: kernel.stream-int")

    out = project.folder / "out"
    assert (out / "verdict.json").read_text() == done.out
    assert (
        project("compare", out / "baseline.json.gz", out / "candidate.json.gz", "--json").out
        == done.out
    )
    measured = perfgate.load(out / "candidate.json.gz").measurements[0]
    assert set(measured.results[0].series) == {"latency", "queue_wait", "device_time", "throughput"}
    setup, telemetry = measured.results[0].setup, measured.results[0].telemetry
    assert setup.build_seconds > 0.01
    assert (
        setup.bytes_to_device
        == setup.bytes_to_host
        == measured.results[0].benchmark.bytes_moved / 2
    )
    assert setup.kernel["work_group_size"] == 4096
    assert len(telemetry["host_load"].values) == len(
        measured.results[0].series["latency"].round_starts
    )
    assert {library.role for library in measured.fingerprint.libraries} >= {
        "driver",
        "compiler",
        "loader",
    }


@pytest.mark.parametrize("schedule", ["duel", "solo"])
@pytest.mark.smoke
def test_a_clean_gate_passes_with_a_kernel_a_limit_and_a_launcher_of_the_users(project, schedule):
    if schedule == "duel":
        project.start_afresh()
    (project.folder / "scale.cl").write_text("not this one")
    (project.folder / "cpu.cl").write_text(SCALE)
    chatty = {"launcher": ["sh", "-c", 'printf "loading modules"; exec "$@"', "sh"]}
    sku = {"suites": [], "options": "-DFACTOR=1", "variants": {"my-scale": {"source": "cpu.cl"}}}
    policy = LENIENT | {"schedule": schedule, "benchmarks": {"my-*": {"limits": ["p99 under 1s"]}}}
    project.matrix(candidate=chatty, sku=sku, benchmarks={"my-scale": OWN}, policy=policy)
    done = project.gate()
    assert done.outcomes("my-scale") == dict.fromkeys(
        ["median", "p99", "throughput", "p99_limit"], "pass"
    )
    assert (done.code, done.verdict["outcome"]) == (0, "pass")


def test_mistakes_in_the_users_kernels_are_named(project):
    (project.folder / "scale.cl").write_text(SCALE)
    mistakes = {
        "name": {"kernel": "scal"},
        "count": {"args": []},
        "type": {"args": [OWN["args"][0], {"int8": 7}]},
    }
    benchmarks = {name: OWN | mistake for name, mistake in mistakes.items()}
    project.matrix(sku={"suites": [], "options": "-DFACTOR=1"}, benchmarks=benchmarks)
    done = project("gate")
    assert done.code == 4
    for said in (
        "no kernel 'scal', only: scale",
        "takes 2 arguments",
        "argument 2 is not of the type",
    ):
        assert said in done.out


@pytest.mark.alone
def test_rare_stalls_in_the_driver_fail_the_p99(project, fault):
    project.matrix(
        candidate=fault("stall", "empty", 0.02),
        policy=HASTY | {"benchmarks": {"*": {"metrics": ["median", "p99"], "tolerance": "300%"}}},
    )
    assert project.gate("launch.empty").outcomes("launch.empty") == {
        "p99": "regression",
        "median": "pass",
    }


@pytest.mark.alone
def test_a_spinning_thread_fails_the_gate(project, fault):
    project.matrix(candidate=fault("spin"), policy=HASTY)
    done = project.gate("launch.idle-cpu")
    assert (done.code, done.outcomes("launch.idle-cpu")) == (1, {"cpu": "regression"})


@on_x86
def test_every_built_in_benchmark_runs_and_checks_out_on_a_pip_stack(project, fault):
    small = fault("none", FAULT_MEMORY=str(2**29))  # Some benchmarks fill the device.
    intel = {"conda": [], "pip": ["intel-opencl-rt==2026.1.1"]}
    project.matrix(intel | small, sku={"suites": ["full", "soak"]})
    done = project("run", "--stack", "old", "--budget", "1s", "-o", "run.json")
    assert done.code == 0, done.out
    measured = perfgate.load(project.folder / "run.json").measurements[0]
    assert len(measured.results) == 66
    assert all(result.series for result in measured.results)
    assert measured.stack.packages["intel-cmplr-lib-rt"] == "2026.1.1"
    manual = (ROOT / "docs/benchmarks.md").read_text()
    assert [
        r.benchmark.name
        for r in measured.results
        if f"`{r.benchmark.name}`" not in manual and "alloc" not in r.benchmark.name
    ] == []


def test_a_stored_baseline_from_init_to_a_refusal(project, pocl, fault):
    project.env["OCL_ICD_VENDORS"] = str(pocl / "etc/OpenCL/vendors/pocl.icd")
    assert "Found cpu" in project("init").out
    assert [f["code"] for f in project.gate("launch.empty").faults] == ["baseline-missing"]

    quick = ["-k", "launch.empty", "--rounds", "2"]
    assert project("baseline", "accept", "--runs", "4", *quick).code == 0
    project("run", "-o", "fifth.json.gz", *quick)
    assert "holds 5 runs" in project("baseline", "accept", "fifth.json.gz").out
    assert "already" in project("baseline", "accept", "fifth.json.gz").err
    assert "launch.empty" in project("baseline", "show", "cpu").out
    assert "installed" in project("baseline", "list").out
    (stored,) = (project.folder / "baselines/cpu").iterdir()
    content = stored.read_bytes()
    assert len(content) < 20_000

    project.matrix(fault("slow", amount=100), sku={"baseline": "stored"})
    done = project.gate("launch.empty", args=["--candidate", "old", "--budget", "3s"])
    assert [f["code"] for f in done.faults] == []
    assert (done.code, done.verdict["method"]) == (1, "unpaired")
    assert (
        "--replace" in project("baseline", "accept", "--stack", "old", "--budget", "1s", *quick).err
    )

    project.matrix(sku={"baseline": "stored", "options": "-DOTHER"})
    done = project.gate("launch.empty", args=["--budget", "1s"])
    assert done.code == 4
    assert any("build options was not set and is -DOTHER" in f["message"] for f in done.faults)
    assert stored.read_bytes() == content
    assert kept_by(project) == (
        ["gate"] * 3,
        {"cpu old": "stale, was regression", "cpu new": "! broken"},
    )


def test_calibrate_reports_on_each_metric(project):
    project.matrix(policy=HASTY)
    done = project("calibrate", "-k", COPY, "--budget", "6s", "--json")
    (device,) = json.loads(done.out)["devices"]
    assert (done.code, device["replays"]) == (0, 100)
    assert {"target", "stack", "findings", "metrics", "policy"} <= device.keys()
    assert [metric["metric"] for metric in device["metrics"]] == ["median", "p99", "throughput"]
    assert device["metrics"][0]["smallest_change"] > 0.025


@pytest.mark.smoke
def test_stored_files_hold_no_secrets(project, fault):
    secrets = {"API_TOKEN": "passed-on-a1b2c3", "CI_JOB": "never-passed-d4e5f6"}
    project.env |= secrets
    candidate = fault("crash", LICENSE_KEY="in-the-matrix-778899") | {"pass_env": ["API_TOKEN"]}
    project.matrix(candidate=candidate)
    assert "giving up, token [hidden]" in project.gate("launch.empty").faults[0]["log"]
    files = list((project.folder / "reports/latest").iterdir())
    kept = list(project.folder.glob("perfgate-results/*/*"))
    assert kept_by(project) == (["gate"], {"cpu new": "✕ regression"})
    stored = b"".join(
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes()
        for f in files + kept
    )
    assert len([file for file in files if not file.name.startswith(".")]) == 8
    assert [s for s in (*secrets.values(), "in-the-matrix-778899") if s.encode() in stored] == []


def hanging_gate(project, fault, forks=False):
    """A gate whose candidate is stuck in the driver, under a launcher that stays its parent."""
    stuck = project.folder / "stuck"
    launcher = {"launcher": ["sh", "-c", '"$@"; true', "sh"]}
    project.matrix(candidate=fault("wedge", FAULT_FILE=str(stuck)) | launcher, policy=LENIENT)
    gate = project.start("gate", "-k", "launch.empty", forks=forks)
    wait_for(stuck.exists)
    return gate


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_and_no_file(project, fault, number):
    gate = hanging_gate(project, fault)
    workers = psutil.Process(gate.pid).children(recursive=True)
    gate.send_signal(number)
    _, err = gate.communicate(timeout=60)
    assert (gate.returncode, "Traceback" in err) == (128 + number, False)
    assert len(workers) >= 3
    wait_for(lambda: all(map(is_gone, workers)))
    assert list((project.folder / "reports/latest").iterdir()) == []


def test_a_second_gate_waits_for_the_device(project, fault):
    first = hanging_gate(project, fault, forks=True)
    second = project.start("gate", "-k", COPY, "--candidate", "old", "--out", "second", forks=True)
    try:
        assert "waiting for another perfgate" in second.stderr.readline()
        assert psutil.Process(second.pid).children() == []
    finally:
        first.terminate()
        first.communicate()
    second.communicate(timeout=300)
    assert second.returncode == 0
