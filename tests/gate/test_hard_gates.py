"""Each hard gate, provoked in a real driver's process."""

import pytest

from tests.conftest import LENIENT

pytestmark = pytest.mark.driver
CHEAP = "alloc.create-64k"  # It needs no build, and little memory.


def only_fault(done, code, exit_code):
    (finding,) = done.faults
    assert (finding["code"], done.code) == (code, exit_code), done.out
    assert done.verdict["outcome"] == {1: "regression", 4: "broken"}[exit_code]
    return finding


@pytest.mark.smoke
def test_a_device_that_vanished(project, fault):
    project.matrix(candidate=fault("vanish"))
    assert "no device at all" in only_fault(project.gate(), "device-missing", 1)["message"]


def test_a_device_that_neither_side_has_is_never_a_skip(project):
    project.matrix(sku={"device": {"type": "cpu", "name": "no such chip"}})
    done = project.gate()
    assert (done.code, {finding["code"] for finding in done.faults}) == (4, {"device-missing"})


def test_a_cpu_in_place_of_the_gpu(project, fault):
    project.matrix(baseline=fault("pose-as-gpu"), sku={"device": {"type": "gpu"}})
    assert "no gpu device" in only_fault(project.gate(), "device-type", 1)["message"]


def test_one_of_two_gpus_gone_and_the_other_measured(project, fault):
    two, one = fault("pose-as-gpu", POCL_DEVICES="cpu cpu"), fault("pose-as-gpu")
    project.matrix(two, one, {"device": {"type": "gpu"}}, policy=LENIENT)
    done = project.gate("alloc.create-64k")
    assert only_fault(done, "device-missing", 1)["device"] == "gpu1"
    assert {(m["device"], m["outcome"]) for m in done.verdict["metrics"]} == {("gpu0", "pass")}


def test_one_device_listed_twice_is_not_guessed_at(project):
    project.matrix(candidate={"env": {"POCL_DEVICES": "cpu cpu"}})
    only_fault(project.gate(), "device-ambiguous", 4)


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"driver": "550.54.14"}, "expected driver 550.54.14, but 7.1 is loaded"),
        ({"kernel": "2.6.*"}, "expected OS kernel 2.6.*"),
        ({"modules": {"no_such_module": "1"}}, "module no_such_module 1, but none is loaded"),
        ({"libraries": {"libpocl.so*": "0000000"}}, "with SHA-256 0000000"),
    ],
)
def test_a_pin_that_is_not_what_loaded(project, expect, message):
    project.matrix(candidate={"expect": expect})
    assert message in only_fault(project.gate(CHEAP), "pin-mismatch", 4)["message"]


def test_a_driver_from_outside_the_stack(project, pocl):
    """Its version is right, so only the mapped path can tell."""
    stray = project.folder / "libpocl.so.2"
    stray.write_bytes((pocl / "lib/libpocl.so.2").read_bytes())
    (project.folder / "pocl").symlink_to(pocl / "lib/pocl")
    project.matrix(candidate={"env": {"OCL_ICD_VENDORS": str(stray)}})
    assert str(stray) in only_fault(project.gate(CHEAP), "pin-mismatch", 4)["message"]


def test_a_compiler_from_outside_the_stack(project, pocl):
    compiler = next(pocl.glob("lib/libclang-cpp.so.*"))
    stray = project.folder / compiler.name
    stray.write_bytes(compiler.read_bytes())
    project.matrix(candidate={"env": {"LD_PRELOAD": str(stray)}})
    done = project.gate(CHEAP)
    stray.unlink()
    assert (
        "in place of the stack's own libclang-cpp" in only_fault(done, "pin-mismatch", 4)["message"]
    )


@pytest.mark.smoke
def test_both_sides_loading_one_driver_under_two_version_strings(project):
    disguise = {"env": {"POCL_DRIVER_VERSION_OVERRIDE": "8.0"}, "expect": {"driver": "8.0"}}
    project.matrix({"expect": {"driver": "7.1"}}, disguise)
    only_fault(project.gate(CHEAP), "same-driver", 4)


def test_a_lost_extension(project, fault):
    project.matrix(candidate=fault("lose-fp64"), policy=LENIENT)
    assert "cl_khr_fp64" in only_fault(project.gate(CHEAP), "extension-lost", 1)["message"]


def test_a_required_extension_that_the_candidate_lacks(project, fault):
    project.matrix(candidate=fault("lose-fp64"), sku={"requires": ["cl_khr_fp64"]})
    only_fault(project.gate(CHEAP), "requirement-missing", 1)


def test_an_opencl_c_version_that_neither_side_has(project):
    project.matrix(sku={"opencl_c": "9.0"})
    done = project.gate(CHEAP)
    assert (done.code, {finding["code"] for finding in done.faults}) == (4, {"requirement-missing"})


def test_a_lowered_limit(project):
    project.matrix(candidate={"env": {"POCL_MAX_WORK_GROUP_SIZE": 512}}, policy=LENIENT)
    message = only_fault(project.gate(CHEAP), "limit-lowered", 1)["message"]
    assert "max_work_group_size fell from 4,096 to 512" in message


@pytest.mark.parametrize(("side", "exit_code"), [("candidate", 1), ("baseline", 4)])
def test_a_build_failure_comes_with_its_log(project, side, exit_code):
    project.matrix(**{side: {"env": {"POCL_EXTRA_BUILD_FLAGS": "-Dempty=1"}}})
    log = only_fault(project.gate("launch.empty"), "build-failed", exit_code)["log"]
    assert "expected identifier" in log
    assert "expected identifier" in (project.folder / "reports/latest/report.html").read_text()


@pytest.mark.smoke
def test_a_wrong_result(project, fault):
    project.matrix(candidate=fault("wrong", "stream"))
    finding = only_fault(project.gate("kernel.stream-int"), "wrong-result", 1)
    assert finding["benchmark"] == "kernel.stream-int"
    assert "values are wrong" in finding["message"]


@pytest.mark.parametrize(
    ("planted", "amount", "code", "message"),
    [
        ("crash", 0, "crash", "SIGSEGV"),
        ("crash", 350, "crash", "SIGSEGV"),  # past the trial, in the middle of a duel
        ("error", 0, "driver-error", "OUT_OF_RESOURCES"),
        ("hang", 0, "hang", "no answer within 10 s"),
    ],
)
def test_a_crash_an_error_or_a_hang_costs_one_benchmark(
    project, fault, planted, amount, code, message
):
    project.matrix(candidate=fault(planted, "empty", amount), policy=LENIENT | {"timeout": "10s"})
    done = project.gate("launch.empty", CHEAP)
    finding = only_fault(done, code, 1)
    assert finding["benchmark"] == "launch.empty"
    assert message in finding["message"]
    assert set(done.outcomes("launch.empty").values()) == {"regression"}
    assert set(done.outcomes(CHEAP).values()) == {"pass"}


def test_a_device_that_does_not_answer_after_a_hang_stops_the_gate(project, fault):
    wedged = fault("wedge", "empty", FAULT_FILE=str(project.folder / "wedged"))
    project.matrix(candidate=wedged, policy={"timeout": "10s"})
    done = project.gate("launch.empty", CHEAP)
    assert (done.code, [finding["code"] for finding in done.faults]) == (1, ["hang", "device-lost"])
    assert set(done.outcomes(CHEAP).values()) == {"inconclusive"}


def test_a_driver_that_crashes_while_it_is_listed(project, fault):
    project.matrix(candidate=fault("crash-on-load"))
    assert only_fault(project.gate(), "crash", 1)["benchmark"] is None


@pytest.mark.parametrize("stack", [{"launcher": ["no-such-launcher"]}, {"launcher": ["false"]}])
def test_a_worker_that_does_not_start_is_not_the_drivers_fault(project, stack):
    project.matrix(candidate=stack)
    only_fault(project.gate(), "worker-failed", 4)
