"""What recent upgrades broke in drivers' own paths, planted in PoCL and in the stand-ins."""

import re

import pytest

import perfgate
from perfgate.node.benchmarks.catalog import DEFAULT_SUITE
from tests.conftest import HASTY, LENIENT
from tests.support.nodes import H100, R580

pytestmark = pytest.mark.driver
GPU = {"device": {"type": "gpu"}}
PATHS = [
    *("start.*", "call.*", "graph.*", "peer.*", "alloc.managed", "alloc.pooled"),
    *("memory.leak-mapped", "memory.leak-exported", "kernel.narrow"),
]
# A copy takes far longer than the host's work for it, so no load changes a pair's time.
CARD = {"capacity": 2**24, "copy_us": 3000}


@pytest.fixture
def gate(project, cuda):
    """Returns a gate of the stand-in for CUDA against itself with these settings."""

    def run(*globs, cards="g", stack=cuda, policy=HASTY, args=(), both=None, **new):
        old = CARD | (both or {})
        project.matrix(stack(cards, **old), stack(cards, **old | new), GPU, policy=policy)
        return project.gate(*globs, args=args)

    return run


def faults(done):
    assert done.code == 1, done.out
    return {(f["code"], f["benchmark"], capability_in(f["message"])) for f in done.faults}


def capability_in(message):
    lost = re.search(r"no longer has (\S+): ", message)
    return lost and lost[1]


def regressed(done):
    assert (done.code, done.faults) == (1, []), done.out
    metrics = done.verdict["metrics"]
    return {(m["benchmark"], m["metric"]) for m in metrics if m["outcome"] == "regression"}


def causes(done):
    return {diagnosis["cause"] for diagnosis in done.verdict["diagnoses"]}


def test_a_clean_driver_has_every_path_and_passes(gate):
    done = gate(*PATHS, policy=HASTY | {"tolerance": "1000%"})
    assert (done.code, done.faults) == (0, []), done.out
    measured = {metric["benchmark"] for metric in done.verdict["metrics"]}
    assert len(measured) == 14 and measured <= set(DEFAULT_SUITE)
    assert done.notes.keys().isdisjoint({"not-supported", "other-route"})


@pytest.mark.parametrize(
    ("planted", "glob", "found"),
    [
        ({"pair_lost": 1}, "peer.copy", ("extension-lost", "peer.copy", "peer-000f:05:00.0")),
        ({"pair_wrong": 1}, "peer.copy", ("wrong-result", "peer.copy", None)),
        ({"pair_us": 6000}, "peer.copy", ("slow-pair", "peer.copy", None)),
        (
            {"pair_us": 9000, "pair_up_to": 2**16},
            "peer.*",
            ("slow-pair", "peer.copy-small", None),
        ),
    ],
)
def test_one_direction_of_one_pair_that_are_no_neighbours(gate, planted, glob, found):
    done = gate(glob, cards="ggg", policy=LENIENT, pair_from=0, pair_to=2, **planted)
    assert faults(done) == {found}
    (finding,) = done.faults
    assert finding["device"] == "000f:03:00.0" and "000f:05:00.0" in finding["message"]


def test_a_pair_is_lost_under_level_zero_too(gate, level_zero):
    done = gate(
        "peer.copy-small", cards="gg", stack=level_zero, policy=LENIENT, pair_to=0, pair_lost=1
    )
    assert faults(done) == {("extension-lost", "peer.copy-small", "peer-000f:03:00.0")}


def test_small_copies_that_are_a_little_slower_between_all_cards(gate):
    done = gate("peer.copy-small", cards="gg", pair_us=1500)
    assert (regressed(done), causes(done)) == ({("peer.copy-small", "median")}, {"transfer"})


def test_paths_that_are_slower_or_take_more(gate):
    expected = {
        ("start.driver", "median"): "start-up",
        ("call.pointer", "median"): "calls",
        ("call.event", "median"): "calls",
        ("graph.replay", "median"): "submission",
        ("graph.memory", "device_footprint"): "memory",
        ("memory.leak-mapped", "device_leak"): "memory",
        ("memory.leak-exported", "device_leak"): "memory",
        ("memory.leak-exported", "file_leak"): "memory",
    }
    slower = {"start_us": 200_000, "pointer_us": 5, "event_us": 5, "graph_us": 3000}
    larger = {"node_bytes": 2**16, "leaks": "mapped ipc file"}
    names = {name for name, _ in expected}
    done = gate(*names, args=["--keep-going"], both={"copy_us": 0}, **slower, **larger)
    assert regressed(done) >= expected.keys()
    diagnosed = {found["benchmark"]: found["cause"] for found in done.verdict["diagnoses"]}
    assert diagnosed == {name: cause for (name, _), cause in expected.items()}


def test_a_first_context_that_is_slow(gate):
    done = gate("start.context", context_us=200_000)
    assert (regressed(done), causes(done)) == ({("start.context", "median")}, {"start-up"})


def test_what_no_longer_works_is_named(gate):
    planted = {"registers": 2**24, "manages": 2**24, "without": 115, "graph_drops": 1}
    assert faults(gate("call.register", "alloc.*d", "graph.replay", policy=LENIENT, **planted)) == {
        ("extension-lost", "call.register", "host-registration-large"),
        ("extension-lost", "alloc.managed", "oversubscription"),
        ("extension-lost", "alloc.pooled", "pooled-memory"),
        ("wrong-result", "graph.replay", None),
    }


@pytest.mark.parametrize(
    ("byte", "said"),
    [
        (2 * 2**14 + 6, "multiply-add in bf16: 1 of 8,192 values are wrong: element 3 "),
        (7 * 2**14, "signed byte 3 of a word: 1 of 4,096 values are wrong"),
    ],
)
def test_one_wrong_bit_in_one_lane(gate, byte, said):
    done = gate("kernel.narrow", fault_kernel="narrow", flips=byte)
    assert faults(done) == {("wrong-result", "kernel.narrow", None)}
    assert said in done.faults[0]["message"]


def test_a_path_that_the_baseline_lacks_fails_no_driver(gate):
    lacking = {"registers": 0, "without": 115}
    done = gate("call.[er]*", "alloc.*d", policy=LENIENT, both=lacking, without=0)
    assert (done.code, done.faults) == (0, []), done.out
    ungated = {f["benchmark"] for f in done.verdict["findings"] if f["code"] == "other-route"}
    assert ungated == {"alloc.pooled", "call.register"}
    measured = {metric["benchmark"] for metric in done.verdict["metrics"]}
    assert measured == {"call.event", "alloc.managed"}


def test_a_refused_path_that_was_asked_for_is_no_pass(gate):
    done = gate("call.register", "call.event", policy=LENIENT, both={"registers": 0})
    (fault,) = done.faults
    assert (done.code, fault["code"], fault["benchmark"]) == (4, "not-supported", "call.register")
    assert "cuMemHostRegister failed" in fault["message"]


def test_level_zero_has_its_paths_and_shows_their_leaks(gate, level_zero):
    globs = "call.event", "call.pointer", "graph.*", "memory.leak-*ped", "memory.leak-exported"
    policy = LENIENT | {"tolerance": "1000%"}
    done = gate(*globs, stack=level_zero, policy=policy, both={"copy_us": 0}, leaks="ipc")
    assert regressed(done) == {("memory.leak-exported", "rss_leak")}
    assert "not-supported" not in done.notes


@pytest.mark.parametrize(
    ("planted", "amount", "found"),
    [
        ("slow-query", 2e-6, ("call.pointer", "median")),
        ("large-graphs", 2**21, ("graph.memory", "rss_footprint")),
        ("leak-mapping", 2**16, ("memory.leak-mapped", "rss_leak")),
    ],
)
def test_the_same_faults_over_pocl(project, fault, planted, amount, found):
    project.matrix(candidate=fault(planted, amount=amount), policy=HASTY)
    done = project.gate(found[0])
    assert (regressed(done), "not-supported" in done.notes) == ({found}, False)


def test_pocl_that_registers_nothing(project, fault):
    project.matrix(candidate=fault("refuse-register"), policy=LENIENT)
    done = project.gate("call.register", "graph.replay", "kernel.narrow")
    assert faults(done) == {("extension-lost", "call.register", "host-registration")}


@pytest.mark.parametrize(
    ("settings", "peers", "route"),
    [
        ({"cards": 1}, [0], "copies within the device"),
        ({"cards": 3, "EXCLUSIVE": 1}, [2, 2, 2], "copies within the device"),
        ({"held": [2, 5]}, [1, 1], f"copies to {H100.addresses[5]}"),
        ({"cards": 1, "MIG": 2}, [0, 0], f"copies to {H100.addresses[0]}"),
    ],
)
def test_all_pairs_that_a_job_holds_take_one_more_start(project, on_node, settings, peers, route):
    name = "NVIDIA H100 80GB HBM3" + " MIG 3g.40gb" * ("MIG" in settings)
    node = on_node(H100, R580.having(NAME=name), **settings)
    project.matrix(candidate={"conda": [], "backend": "cuda"}, sku=GPU)
    done = project(
        "run", "--stack", "new", "--budget", "0.01s", "-k", "peer.copy-small", "-o", "run.json"
    )
    assert done.code == 0, done.out + done.err
    setups = [
        card.results[0].setup for card in perfgate.load(project.folder / "run.json").measurements
    ]
    assert ([len(setup.peer_seconds) for setup in setups], setups[0].route) == (peers, route)
    if "EXCLUSIVE" in settings:
        assert sum(line.startswith("3 devices") for line in node.starts()) == 2
