"""How many GPUs a job was granted, and what a gate and `baseline accept` make of that."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from perfgate.gate.baselines import accept
from perfgate.measure import devices
from perfgate.measure.grants import granted
from perfgate.model.errors import InputError
from perfgate.model.fingerprint import Device
from perfgate.model.plan import DeviceSelector
from perfgate.model.run import Target
from tests.conftest import LENIENT
from tests.support import forked
from tests.support.runs import TODAY, measurement, result, run, times
from tests.transport.test_schedulers import stand_in

H100 = Device("NVIDIA H100", "gpu", "NVIDIA Corporation", "CUDA", "550.54", None, 1)
T4 = replace(H100, name="Tesla T4")
MIG = replace(H100, name="NVIDIA H100 MIG 1g.10gb")
MI300 = Device("gfx942", "gpu", "Advanced Micro Devices, Inc.", "ROCm", "3614.0", "2.0", 1)
ARC = Device("Arc B70", "gpu", "Intel(R) Corporation", "Intel (discrete)", "26.18", "3.0", 1)
IRIS = replace(ARC, name="Iris Xe", platform="Intel", unified=True)
CPU = replace(ARC, name="Xeon", type="cpu")
CUDA, CONTAINER, SLURM = "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"


def grant(listed, variables, resources=None, on_bus=()):
    """The SKU selects the devices that are like the first."""
    selector = DeviceSelector(name=listed[0].name, platform=listed[0].platform)
    chosen = devices.find(selector, listed).values()
    return granted(listed, chosen, variables, resources or {}, on_bus)


@pytest.mark.parametrize(
    ("listed", "variables", "expected"),
    [
        ([H100], {}, None),
        ([H100], {CUDA: "3"}, 1),
        ([H100], {CUDA: "0, 1"}, 2),
        ([H100], {CUDA: "0,1,"}, 2),
        ([H100], {CUDA: "0,0"}, 1),
        ([H100], {CUDA: "0,2,-1,1"}, 2),
        ([H100], {CUDA: "GPU-8932f937,GPU-4e1b"}, 2),
        ([H100], {CUDA: "NoDevFiles"}, None),
        ([H100], {CONTAINER: "all"}, None),
        ([H100], {CONTAINER: "void"}, None),
        ([H100], {CONTAINER: "/var/run/nvidia-container-devices"}, None),
        ([H100], {CONTAINER: "all", CUDA: "0,1"}, 2),
        ([H100], {CONTAINER: "4,5", CUDA: "0,1,2,3", SLURM: "8"}, 2),
        ([MI300], {"ROCR_VISIBLE_DEVICES": "0,GPU-4b2c1a9f"}, 2),
        ([MI300], {"ROCR_VISIBLE_DEVICES": "0,1,2", "HIP_VISIBLE_DEVICES": "0,1"}, 2),
        ([MI300], {"GPU_DEVICE_ORDINAL": "0,1"}, 2),
        ([ARC], {"ZE_AFFINITY_MASK": "0.0,0.1"}, 1),
        ([ARC], {"ZE_AFFINITY_MASK": "0.0,0.1,1"}, 2),
        ([ARC], {SLURM: "2"}, 2),
        ([ARC], {SLURM: "many"}, None),
        # A variable means nothing to another vendor's driver, or to a CPU.
        ([ARC], {CUDA: "0,1", "ROCR_VISIBLE_DEVICES": "0,1"}, None),
        ([H100], {"ZE_AFFINITY_MASK": "0,1", "HIP_VISIBLE_DEVICES": "0,1"}, None),
        ([CPU, ARC], {"ZE_AFFINITY_MASK": "0,1,2", SLURM: "3"}, None),
        # Nothing enforces a grant if the driver lists more.
        ([H100, H100], {CUDA: "0"}, None),
        ([H100, H100], {CONTAINER: "0", CUDA: "0,1,2"}, 3),
        # Other SKUs have some of the granted GPUs.
        ([H100, T4], {CUDA: "0,1"}, 1),
        ([H100, T4], {CUDA: "0,1,2"}, 2),
        ([H100, T4], {CUDA: "0"}, None),
        ([H100, ARC, CPU], {CUDA: "0,1"}, 2),
        ([H100, ARC, CPU], {SLURM: "2"}, 1),
        ([H100, IRIS], {SLURM: "2"}, 2),
        ([ARC, IRIS], {"ZE_AFFINITY_MASK": "0,1"}, 1),
        # Each MIG instance counts, though a driver before release 570 shows a process only one.
        ([H100], {CUDA: "MIG-1a2b,MIG-3c4d", SLURM: "2"}, 2),
        ([H100], {CONTAINER: "0:0,0:1"}, 2),
        ([MIG], {SLURM: "2"}, 2),
        ([replace(MIG, driver="570.86")], {CUDA: "MIG-1a2b,MIG-3c4d"}, 2),
        # SYCL's selector may pick from the grant.
        (
            [replace(ARC, api="sycl over opencl")],
            {"ONEAPI_DEVICE_SELECTOR": "*:0", SLURM: "4"},
            None,
        ),
        (
            [replace(ARC, api="sycl over opencl")],
            {"ONEAPI_DEVICE_SELECTOR": "*:gpu", SLURM: "4"},
            4,
        ),
    ],
)
def test_what_variables_grant(listed, variables, expected):
    assert grant(listed, variables) == expected


@pytest.mark.parametrize(
    ("device", "resources", "expected"),
    [
        (H100, {"gpu": 8}, 8),
        (H100, {"gpu:h100": 2, "gpu:h200": 1, "nic": 4}, 3),
        (H100, {"shard": 4, "gpumem": 80}, None),
        (H100, {"nvidia.com/gpu": 2, "amd.com/gpu": 1, "cpu": 1}, 2),
        (H100, {"nvidia.com/gpu.shared": 4, "nvidia.com/mig-1g.10gb": 2}, None),
        (MI300, {"nvidia.com/gpu": 1, "amd.com/gpu": 4}, 4),
        (ARC, {"gpu.intel.com/xe": 2, "gpu.intel.com/millicores": 500}, 2),
        (CPU, {"gpu": 8}, None),
    ],
)
def test_what_a_schedulers_resources_grant(device, resources, expected):
    assert grant([device], {}, resources) == expected


def test_a_gpu_that_two_platforms_list_counts_once():
    card = replace(MI300, pci="0000:03:00.0")
    assert grant([card, replace(card, platform="rusticl")], {SLURM: "2"}) == 2


def test_slurms_count_says_nothing_where_it_may_include_gpus_that_the_driver_cannot_list():
    assert grant([H100], {SLURM: "2"}, on_bus=["NVIDIA"]) == 2
    assert grant([H100], {SLURM: "2"}, on_bus=["NVIDIA", "AMD"]) is None


def of_cards(day, *cards, node="gpu01", **more):
    measured = [
        measurement(
            result("b", times(day)), target=Target("h100", node, card), devices=len(cards), **more
        )
        for card in cards
    ]
    return run(*measured, started=TODAY + timedelta(days=day))


def stored(folder):
    return sorted(path.stem for path in folder.glob("*/*.json"))


@pytest.mark.parametrize("replacing", [False, True])
def test_accept_refuses_a_card_that_goes_between_its_own_runs(tmp_path, replacing):
    runs = {"first": of_cards(1, "a", "b"), "second": of_cards(2, "a")}
    with pytest.raises(InputError, match="1 device found, where an earlier run had 2"):
        accept(tmp_path, runs, replacing)
    assert stored(tmp_path) == []


def test_replace_drops_only_the_files_of_cards_that_are_known_to_be_gone(tmp_path):
    runs = {"one": of_cards(1, "a", "b", "c"), "two": of_cards(2, "a", "b", node="gpu02")}
    accept(tmp_path, runs, replace=False)
    folder = tmp_path / "h100"
    (folder / "gpu01-c.json").rename(folder / "kept.json")
    (folder / "gpu01-notes.json").write_text("{}")
    before = stored(tmp_path)

    accept(tmp_path, {"part": of_cards(3, "a", granted=1)}, replace=True)
    assert stored(tmp_path) == before

    accept(tmp_path, {"whole": of_cards(4, "a")}, replace=True)
    assert stored(tmp_path) == [name for name in before if name != "gpu01-b"]


BENCHMARK = ("-k", "alloc.create-64k")
NOT_RED = (0, 3)  # Drift from a baseline of one short run may leave it inconclusive.
ACCEPT = ("baseline", "accept", "--runs", "1", "--rounds", "2", *BENCHMARK)


@pytest.fixture
def node(request, project):
    """Sets the node's cards and the job's grant. The matrix stays the same, as it would."""
    backend = request.param
    variable = {"cuda": CUDA, "level_zero": "ZE_AFFINITY_MASK"}[backend]
    stack = request.getfixturevalue(backend)() | {"pass_env": ["STAND_IN"]}
    del stack["env"]["STAND_IN"]
    policy = LENIENT | {"drift": "1%"}
    sku = {"device": {"type": "gpu"}}
    project.matrix(stack, stack, sku, policy=policy, fleet={"transport": "local"})

    def having(cards, mask=None):
        project.env["STAND_IN"] = cards
        project.env.pop(variable, None)
        if mask:
            project.env[variable] = mask

    return having


def missing(done):
    return [fault["message"] for fault in done.faults if fault["code"] == "device-missing"]


@pytest.mark.driver
@pytest.mark.parametrize("node", ["cuda"], indirect=True)
def test_a_duel_does_not_pass_on_one_of_two_granted_gpus(project, node):
    node("g", mask="0,1")
    done = project("gate", "--json", *BENCHMARK)
    assert done.code == 4
    assert "1 device found, where 2 were granted" in missing(done)[0]

    node("gg", mask="1")
    assert project("gate", "--json", *BENCHMARK).faults == []


@pytest.mark.driver
@pytest.mark.parametrize("node", ["level_zero"], indirect=True)
def test_a_stored_gate_and_accept_expect_the_grant_or_else_the_baselines_count(project, node):
    def gate(host):
        flags = ("--baseline", "stored", "--node", host, "--budget", "1s")
        return project("gate", "--json", *flags, *BENCHMARK)

    node("g", mask="0,1")
    done = project(*ACCEPT, "--node", "ci-1")
    assert (done.code, "where 2 were granted" in done.err) == (2, True)
    node("gg", mask="0,1")
    assert project(*ACCEPT, "--node", "ci-1").code == 0
    both = stored(project.folder / "baselines")
    assert len(both) == 2

    node("g", mask="0,1")
    done = gate("ci-2")
    assert (done.code, "where 2 were granted" in missing(done)[0]) == (1, True)
    node("gg", mask="1")
    assert gate("ci-2").code in NOT_RED

    node("g")
    done = gate("ci-2")
    assert (done.code, "where the baseline had 2" in missing(done)[0]) == (1, True)
    for host in ("ci-1", "ci-2"):
        done = project(*ACCEPT, "--node", host)
        assert (done.code, "where the baseline had 2" in done.err) == (2, True)
    assert stored(project.folder / "baselines") == both

    done = project(*ACCEPT, "--node", "ci-1", "--replace")
    assert (done.code, f"{both[1]}.json, since" in done.err) == (0, True)
    assert stored(project.folder / "baselines") == both[:1]
    assert gate("ci-2").code in NOT_RED


def granted_in_a_run(project, *flags):
    done = project("run", *BENCHMARK, "--rounds", "2", "-o", "run.json", *flags)
    (one,) = json.loads((project.folder / "run.json").read_text())["measurements"]
    return done.code, one.get("granted")


@pytest.mark.driver
def test_resources_are_a_grant_only_where_a_scheduler_was_asked_for_them(project, level_zero):
    stand_in(
        project, "srun", 'while [ "${1#--}" != "$1" ]; do shift; done; SLURMD_NODENAME=g1 exec "$@"'
    )
    sku = {"device": {"type": "gpu"}, "nodes": ["g1"], "resources": {"gpu": 2}}
    for transport, expected in (("slurm", (4, 2)), ("local", (0, None))):
        fleet = {"transport": transport, "command": forked.stand_in("command")}
        project.matrix(candidate=level_zero(), sku=sku, fleet=fleet)
        assert granted_in_a_run(project) == expected


@pytest.mark.driver
def test_a_launcher_may_narrow_what_slurm_granted(project, level_zero):
    project.env[SLURM] = "2"
    for launcher, expected in (([], (4, 2)), (["env", "ZE_AFFINITY_MASK=0"], (0, 1))):
        stack = level_zero() | ({"launcher": launcher} if launcher else {})
        project.matrix(candidate=stack, sku={"device": {"type": "gpu"}})
        assert granted_in_a_run(project) == expected
