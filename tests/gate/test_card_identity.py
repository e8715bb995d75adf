"""A card is known by its UUID, whatever its host is called and wherever it sits."""

import platform
from dataclasses import replace
from datetime import timedelta

import pytest

from perfgate.gate.baselines import accept
from perfgate.history.trends import trends
from perfgate.judge.pairing import Baselines
from perfgate.ledger.files import digest_on_disk
from perfgate.measure import proof
from perfgate.model.errors import InputError
from perfgate.model.fingerprint import Library
from perfgate.model.run import Target
from perfgate.node.probes import kfd
from perfgate.node.probes.cards import serials
from perfgate.store.baselines import read_baselines
from tests.history.test_lines import point
from tests.support.lab import Lab
from tests.support.runs import TODAY, codes, fingerprint, judged, measurement, result, run, times

A, B, C, D = (digit * 32 for digit in "abcd")
SPEEDS = {A: 1.0, B: 1.5, C: 1.0, D: 1.0, None: 1.0}


def node_run(host, cards, day, **more):
    """Returns a run of these cards, in the order of their addresses."""
    devices = [
        measurement(
            result("b", SPEEDS[card] * times(10 * day + slot), ("median",)),
            target=Target("h100", host, f"slot{slot}"),
            loaded=fingerprint(uuid=card),
            devices=len(cards),
            **more,
        )
        for slot, card in enumerate(cards)
    ]
    return run(*devices, started=TODAY + timedelta(days=day))


def store(folder, host, cards, days=range(5), replace=False):
    accept(folder, {f"run {day}": node_run(host, cards, day) for day in days}, replace)
    return read_baselines(folder)


def held(stored):
    return {path.stem: (b.fingerprint.device.uuid, len(b.runs)) for path, b in stored.items()}


def test_cards_meet_their_own_baselines_under_a_new_name_and_in_another_order(tmp_path):
    stored = list(store(tmp_path, "pod-1", [A, B]).values())
    verdict = judged(stored, node_run("pod-2", [B, A], 9), paired=False)
    assert (verdict.outcome, codes(verdict)) == ("pass", [])
    lost = judged(stored, node_run("pod-2", [B], 9), paired=False)
    assert codes(lost) == [("device-missing", "regression")]


def test_compare_gathers_the_runs_of_a_card_under_any_name():
    before = [node_run(f"pod-{day}", [A, B][:: (-1) ** day], day) for day in range(5)]
    verdict = judged(before, node_run("pod-9", [A, B], 9), paired=False)
    assert (verdict.outcome, codes(verdict)) == ("pass", [])


def test_another_card_in_the_same_place_is_another_card(tmp_path):
    stored = list(store(tmp_path, "gpu01", [A]).values())
    assert codes(judged(stored, node_run("gpu01", [C], 9), paired=False)) == [("other-card", None)]
    with pytest.raises(InputError, match="of another card"):
        store(tmp_path, "gpu01", [C], [9])
    assert held(store(tmp_path, "gpu01", [C], [9], replace=True)) == {"gpu01-slot0": (C, 1)}


def test_a_baseline_without_a_uuid_goes_by_its_place_and_the_newest_is_borrowed(tmp_path):
    stored = list(store(tmp_path, "gpu01", [None]).values())
    assert codes(judged(stored, node_run("gpu01", [A], 9), paired=False)) == []
    stored = store(tmp_path, "pod-2", [None], range(5, 8), replace=True)
    (device,) = node_run("pod-3", [None], 9).measurements
    assert Baselines(list(stored.values())).best_for(device).target.node == "pod-2"


def test_files_follow_their_cards(tmp_path):
    store(tmp_path, "pod-1", [A, B, C], [0])
    moved = {"pod-2-slot0": (B, 2), "pod-2-slot1": (C, 2), "pod-2-slot2": (A, 2)}
    assert held(store(tmp_path, "pod-2", [B, C, A], [1])) == moved
    store(tmp_path, "other", [D], [2], replace=True)
    assert held(store(tmp_path, "pod-3", [A, B], [3], replace=True)) == {
        "other-slot0": (D, 1),
        "pod-3-slot0": (A, 1),
        "pod-3-slot1": (B, 1),
    }


@pytest.mark.parametrize(
    ("vendor", "uuid"),
    [("Intel(R)", "868023e2000000000300000000000000"), ("AMD", f"{'0' * 8}c1{'0' * 22}")],
)
def test_a_uuid_that_is_made_of_the_address_tells_no_card(vendor, uuid):
    assert replace(fingerprint(uuid=uuid).device, vendor=vendor).serial is None


def test_the_kernel_tells_the_uuids_of_nvidias_and_amds_cards(tmp_path):
    files = {
        "proc/driver/nvidia/gpus/0000:18:00.0/information": "GPU UUID: \t GPU-aaaa-bbbb\nIRQ: 1",
        "dev/dri/renderD128": "",
    }
    for partition in (0, 1):
        files[f"sys/class/kfd/kfd/topology/nodes/{partition}/properties"] = (
            f"simd_count 8\nlocation_id {0x500 + partition}\nunique_id 254\ndrm_render_minor 128\n"
        )
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    of_amd = {"0000:05:00.0": b"00000000000000fe".hex(), "0000:05:00.1": b"00000000000000ff".hex()}
    assert kfd.uuids(tmp_path) == of_amd
    assert serials(tmp_path) == {"aaaabbbb", *of_amd.values()}


def test_the_selftests_proof_goes_with_the_card(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    devices = [fingerprint(uuid=uuid).device for uuid in (A, None, B)]
    for device in devices[:2]:
        proof.record_proof(device, has_passed=True)
    assert list(map(proof.is_proven, devices)) == [True, True, False]
    monkeypatch.setattr("socket.gethostname", lambda: "pod-2")
    assert list(map(proof.is_proven, devices)) == [True, False, False]


def test_a_pass_turns_stale_with_the_driver_of_a_renamed_host(tmp_path, monkeypatch):
    lab, library = Lab(tmp_path), tmp_path / "libcuda.so.1"
    library.write_text("550")
    libraries = (Library(str(library), "driver", digest_on_disk(str(library))),)
    monkeypatch.setattr("socket.gethostname", lambda: "pod-1")
    loaded = replace(fingerprint(uuid=A), libraries=libraries, os_kernel=platform.release())
    lab.gate(host="pod-1", loaded=loaded)
    monkeypatch.setattr("socket.gethostname", lambda: "pod-2")
    monkeypatch.setattr("perfgate.grid.staleness.serials", lambda: {A})
    assert lab.answer() == ("pass", 0)
    library.write_text("580")
    assert lab.cell().stale == (f"{library} has changed or is gone",)


def test_only_the_same_card_clears_a_regression_on_a_granted_one(tmp_path):
    lab = Lab(tmp_path)
    lab.gate(host="pod", loaded=fingerprint(uuid=A), granted=1, a=1.3)
    lab.gate(host="pod", loaded=fingerprint(uuid=B), granted=1)
    assert lab.answer() == ("regression", 1)
    lab.gate(host="pod", loaded=fingerprint(uuid=A), granted=1, cards=(5,))
    assert lab.answer() == ("pass", 0)


def test_a_history_follows_each_card():
    points = [
        point(n, SPEEDS[card] * (1.3 if card == B and n >= 14 else 1), f"pod-{n}", device=str(slot))
        for n in range(20)
        for slot, card in enumerate([A, B] if n < 7 else [B, A])
    ]
    cards = [A, B] * 7 + [B, A] * 13
    points = [
        p._replace(sheet=replace(p.sheet, card=card)) for p, card in zip(points, cards, strict=True)
    ]
    found = {t.target.device: [c.run for c in t.changes] for t in trends(points, (), None)}
    assert found == {"0": [14], "1": []}
