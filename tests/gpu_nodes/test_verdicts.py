"""Gates on whole stand-in nodes: no false red, and no false green."""

import json
import signal
from uuid import UUID

import psutil
import pytest

import perfgate
from tests.conftest import HASTY, LENIENT, wait_for
from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, NEO_UNNAMED, R550, R580, ROCM_6

pytestmark = pytest.mark.driver
MEDIANS = {"benchmarks": {"*": {"metrics": ["median"]}}}
LOOSE = LENIENT | MEDIANS
ONCE = ("--stack", "new", "--budget", "0.01s", "-o", "run.json")


def run_once(project, *globs, code=0):
    done = project("run", *ONCE, *(word for glob in globs for word in ("-k", glob)))
    assert done.code == code, done.out + done.err
    return perfgate.load(project.folder / "run.json").measurements


def codes(done):
    return {(finding["code"], finding["outcome"]) for finding in done.faults}


def test_every_kernel_is_right_under_cuda_with_bindings_newer_than_the_driver(
    project, on_node, duel
):
    on_node(H100, R550, cards=1, KERNEL_US=0)
    duel("cuda", {"suites": ["full"]})
    (card,) = run_once(project, "kernel.*", "build.*", "memory.leak-context")
    assert len(card.results) == 20
    assert "device_time" in card.results[0].series


@pytest.mark.parametrize("backend", ["opencl", "cuda"])
def test_exclusive_mode_is_no_regression_and_its_tenant_is_none_either(
    project, on_node, duel, backend
):
    node = on_node(H100, R580, cards=2, EXCLUSIVE=1)
    duel(backend, {"suites": ["full"]})
    assert len(run_once(project, "memory.mirror", "memory.copy")) == 2
    project.env["CUDA_VISIBLE_DEVICES"] = "0"
    duel(backend, policy=LOOSE)
    done = project.gate("launch.empty")
    assert (done.code, "exclusive-mode" in done.notes) == (0, True), done.out
    node.set(PROCESS=4242, USED=2**20)
    assert codes(project.gate("launch.empty")) == {("device-in-use", "broken")}


def test_eight_cards_in_as_many_domains_go_at_once_and_each_worker_sees_its_own(
    project, on_node, duel
):
    node = on_node(MI300X, ROCM_6)
    duel(fault_kernel="stream", wrong=1, fault_card=5)
    project.env |= dict.fromkeys(("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "0,1,2,3,4,5,6,7")
    cards = run_once(project, "kernel.stream-int", code=4)
    assert [card.target.device for card in cards] == list(MI300X.addresses)
    assert [card.target.device for card in cards if card.faults] == [MI300X.addresses[5]]
    first, *later = (line.partition(" on ")[0] for line in node.starts())
    assert first == "8 devices from card 0"
    assert set(later) == {f"1 devices from card {number}" for number in range(8)}


def test_ctrl_c_ends_the_workers_of_every_card(project, on_node, duel):
    node = on_node(MI300X, ROCM_6, cards=3, KERNEL_US=50_000_000)
    duel()
    gate, starts = project.start("gate", "-k", "launch.empty"), []
    wait_for(lambda: starts.extend(node.starts()) or len(starts) >= 8)
    children = psutil.Process(gate.pid).children(recursive=True)
    gate.send_signal(signal.SIGINT)
    assert ("Traceback" in gate.communicate()[1], gate.returncode) == (False, 130)
    assert psutil.wait_procs(children, timeout=30)[1] == []


def test_a_driver_that_ignores_its_mask_is_still_measured_on_the_right_card(project, on_node, duel):
    on_node(B70, NEO_NAMED, IGNORES_MASKS=1)
    duel(fault_kernel="stream", wrong=1, fault_card=1)
    cards = run_once(project, "kernel.stream-int", code=4)
    assert [bool(card.faults) for card in cards] == [False, True]


def test_mig_instances_go_by_uuid_and_have_tenants_of_their_own(project, on_node, duel):
    name = "NVIDIA H100 80GB HBM3 MIG 3g.40gb"
    on_node(
        H100, R580.having(NAME=name), cards=1, MIG=2, USED_0=2**35, USED_32=2**35, UTILISATION=-1
    )
    duel("cuda", {"machine": "8xh100"})
    cards = run_once(project, "launch.empty", code=4)
    assert faults_by_device(cards) == {"10" * 16: [], "20" * 16: ["device-in-use"]}


def faults_by_device(cards):
    return {card.target.device: [fault.code for fault in card.faults] for card in cards}


def test_a_node_does_not_pass_on_one_of_its_mig_instances(project, on_node, duel):
    node = on_node(H100, R550.having(NAME="NVIDIA H100 80GB HBM3 MIG 3g.40gb"), cards=2, MIG=2)
    duel("cuda")
    unmeasured, (first, second) = ["device-unmeasured"], H100.addresses[:2]
    cards = run_once(project, "launch.empty", code=4)
    assert faults_by_device(cards) == {"10" * 16: [], "20" * 16: unmeasured, second: unmeasured}
    node.set(HIDES_MIG=1)
    assert faults_by_device(run_once(project, "launch.empty", code=4))[first] == unmeasured
    project.env["CUDA_VISIBLE_DEVICES"] = f"MIG-{UUID('21' * 16)}"
    assert faults_by_device(run_once(project, "launch.empty")) == {"21" * 16: []}


def test_a_card_that_neither_side_lists_is_no_pass(project, on_node, duel):
    on_node(MI300X, ROCM_6, cards=2).set(CARDS="g")
    duel(policy=LOOSE)
    done = project.gate("launch.empty", args=("--budget", "1s"))
    missing = {(f["device"], f["outcome"]) for f in done.faults if f["code"] == "device-missing"}
    assert missing == {(MI300X.addresses[1], "broken")}


def test_a_job_that_holds_two_of_eight_cards_lacks_none_until_one_of_those_goes(
    project, on_node, duel
):
    node = on_node(H100, R580, held=[2, 3])
    memory = "spaces: {hbm: {kind: discrete, capacity: 64MiB}}"
    project.write("machines/small.yaml", f"version: 1\nlike: 8xh100\n{memory}\n")
    duel("cuda", {"machine": "small"})
    assert [card.granted for card in run_once(project, "launch.empty")] == [2, 2]
    assert project("doctor").code == 0
    node.set(HELD="2")
    left, gone = run_once(project, "launch.empty", code=4)
    assert (left.faults, [fault.code for fault in gone.faults]) == ((), ["device-missing"])


def test_a_renamed_card_with_less_memory_passes_and_a_mirror_on_its_peer_does_not(project, on_node):
    node = on_node(B70, NEO_UNNAMED, CAPACITY=2**27)
    project("init")
    matrix = project.folder / "matrix.yaml"
    # This is how the first release selected the card.
    by_name = 'name: "Intel(R) Graphics [0xe223]", platform: "Intel(R) OpenCL Graphics"'
    text = matrix.read_text().replace('pci_id: "8086:e223"', by_name, 1).partition("policy:")[0]
    rules = {"transfer.*": {"metrics": ["median"]}, "memory.*": {"metrics": ["rss_slope"]}}
    matrix.write_text(f"{text}policy: {json.dumps(LENIENT | {'benchmarks': rules})}")
    only = ["-k", "transfer.to-device", "-k", "memory.mirror"]
    assert project("baseline", "accept", "--runs", "1", "--rounds", "2", *only).code == 0

    node.set(RESERVED=2**20)
    node.install(NEO_NAMED.having(MIRROR=1))
    done = project("gate", "--json", "--keep-going", *only)
    assert done.faults == []
    failed = {(m["sku"], m["benchmark"]) for m in done.verdict["metrics"] if m["outcome"] != "pass"}
    assert (done.code, failed) == (1, {("intel-graphics-0xe223-level-zero", "memory.mirror")})


def test_a_duel_follows_a_card_that_the_candidate_calls_by_another_name(project, on_node, duel):
    on_node(H100, R580, cards=1)
    duel("cuda", {"device": {"name": "H100"}}, LOOSE, name="Hopper")
    assert project.gate("launch.empty", args=("--budget", "1s")).code in (0, 3)


@pytest.mark.parametrize(
    ("planted", "benchmark", "cause"),
    [
        ({"kernel_us": 20_000}, "launch.empty", "kernel"),
        ({"submit_us": 20_000}, "launch.empty", "submission"),
        ({"build_us": 400_000}, "build.cold", "build"),
    ],
)
def test_cuda_finds_and_explains_a_slowdown(project, on_node, duel, planted, benchmark, cause):
    on_node(H100, R580, cards=1)
    duel("cuda", policy=HASTY | MEDIANS, **planted)
    done = project.gate(benchmark)
    assert (done.code, [one["cause"] for one in done.verdict["diagnoses"]]) == (1, [cause])


ON_OWN_STREAM = """
from cuda.bindings import driver as cu

def bench(device):
    stream, buffer = cu.cuStreamCreate(1)[1], cu.cuMemAlloc(64)[1]
    return lambda: cu.cuMemsetD8Async(buffer, 1, 64, stream)
"""
# torch cannot run without a GPU, so this module has what perfgate uses of it.
WITH_TORCH = """
import sys, time, types

def bench(device):
    def call():
        cuda = types.SimpleNamespace(is_initialized=lambda: True)
        cuda.synchronize = lambda: time.sleep(0.02)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
    return call
"""


@pytest.mark.parametrize(("backend", "code"), [("cuda", ON_OWN_STREAM), ("opencl", WITH_TORCH)])
def test_a_function_is_timed_until_its_frameworks_work_ends(project, on_node, duel, backend, code):
    on_node(H100, R580, cards=1, COPY_US=20_000)
    project.write("own.py", code)
    duel(backend, top={"benchmarks": {"own": {"python": "own.py:bench"}}})
    (card,) = run_once(project, "own")
    assert card.results[0].series["latency"].values.min() >= 0.02


@pytest.mark.parametrize(
    ("sides", "xid", "expected"),
    [
        (["new"], 13, {("device-error", "regression")}),
        (["old", "new"], 13, {("device-error", "broken")}),
        (["new"], 94, {("card-unhealthy", "broken")}),
        (["new"], 45, set()),
    ],
)
def test_an_xid_is_put_down_to_the_side_that_caused_it(
    project, on_node, duel, sides, xid, expected
):
    on_node(H100, R580, cards=1)
    planted = {"fault_kernel": "empty", "xid": xid}
    old, new = (planted if side in sides else {} for side in ("old", "new"))
    duel("cuda", policy=LOOSE, old=old, **new)
    done = project.gate("launch.empty", args=("--budget", "1s"))
    assert codes(done) - {("too-few-rounds", "inconclusive")} == expected


SPOILS_THE_CARD = """
def bench(device):
    for path, text in {changes}.items():
        with open(path, "r+") as file:
            content = file.read()
            file.seek(0)
            file.write(text + content if path.endswith("node") else content + text)
    return lambda: None
"""
NODE, KMSG = "/dev/stand-in/node", "/dev/kmsg"


@pytest.mark.parametrize(
    ("node", "changes", "faults", "notes"),
    [
        (
            (H100, R580),
            {NODE: "UNCORRECTED=1\nFIELD230=2\nFIELD162=3\nFIELD161=7\nLANES=8\nFIELD82=95\n"},
            [
                "recovery (Reboot)",
                "1 new uncorrected ECC error",
                "3 new NVLink rec",
                "8 of 16 lanes",
            ],
            ["7 new NVLink CRC or replay errors", "memory is at 95 °C"],
        ),
        ((H100, R580), {NODE: "UTILISATION=97\n"}, ["97% busy, since the run began"], []),
        ((H100, R580), {NODE: "LOST_0=1\n"}, ["GPU is lost"], []),
        (
            (MI300X, ROCM_6),
            {KMSG: "6,9,9,-;amdgpu 0002:00:00.0: amdgpu: GPU reset begin!\n"},
            ["amdgpu: GPU reset begin"],
            [],
        ),
    ],
)
def test_what_befalls_a_card_during_a_run_is_a_finding(
    project, on_node, duel, node, changes, faults, notes
):
    on_node(*node, cards=1)
    project.write("own.py", SPOILS_THE_CARD.format(changes=changes))
    duel(top={"benchmarks": {"own": {"python": "own.py:bench"}}})
    (card,) = run_once(project, "own", code=4)
    for expected, found in ((faults, card.faults), (notes, card.notes)):
        assert len(found) == len(expected), found
        assert all(words in one.message for words, one in zip(expected, found, strict=True))


def test_a_duel_is_broken_beside_a_busy_tenant_and_not_beside_an_idle_one(project, on_node, duel):
    node = on_node(H100, R580, cards=1, USED=2**34, UTILISATION=97)
    duel(policy=LOOSE)
    assert codes(project.gate("launch.empty")) == {("device-in-use", "broken")}
    node.set(UTILISATION=0)
    done = project.gate("launch.empty", args=("--budget", "1s"))
    assert ("device-in-use", "broken") not in codes(done)
    assert "hold 16 GiB" in done.notes["device-in-use"]


def test_a_run_records_the_nodes_setup(project, on_node, duel):
    node = on_node(H100, R580, cards=1, LIMIT=500_000, APPLICATION_CLOCK=1410)
    node.write("sys/module/nvidia/srcversion", "AAAA")
    duel()
    (card,) = run_once(project, "launch.empty")
    expected = {"power limit": "500 W", "application clock": "1410 MHz", "firmware GSP": "off"}
    assert card.fingerprint.setup.items() > (expected | {"srcversion nvidia": "AAAA"}).items()
