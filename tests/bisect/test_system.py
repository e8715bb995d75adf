"""`bisect --apply` and `--abort`, with the real search, judge and journal on a made-up node."""

import json
import shutil
from itertools import count

import pytest

from perfgate.bisect.bisect import abort, bisect
from perfgate.bisect.bisection import Bisection, Symptom
from perfgate.bisect.journal import BisectJournal, read_events
from perfgate.bisect.question import Flags, question
from perfgate.bisect.report import render_bisect_json
from perfgate.bisect.symptoms import symptoms_of
from perfgate.canary.rollout import plan_rollout
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.errors import InputError
from perfgate.model.findings import Code
from perfgate.progress import Progress
from perfgate.scrubber.digests import same
from perfgate.store import documents, versions
from perfgate.store.known_good import Promotion, promote
from tests.conftest import ROOT
from tests.support import runs
from tests.support.held_node import Host, Killed, kill_at

FLAGS = Flags(stacks=["old", "mid", "new"], globs=["launch.empty"], apply=True)


@pytest.fixture
def plan(tmp_path):
    """The matrix, beside the journals that an earlier perfgate left half done."""
    shutil.copytree(ROOT / "tests/fixtures/half-done-1", tmp_path, dirs_exist_ok=True)
    return read_plan(tmp_path / "matrix.yaml")


def asked_of(plan):
    return question(plan, FLAGS, plan.path.parent / "no-gate", Progress())


def bisected(plan, name="out"):
    return bisect(*asked_of(plan), plan.path.parent / name, False, Progress())


def aborted(plan, name="out"):
    return abort(plan, plan.path.parent / name, Progress())


@pytest.mark.slow
def test_an_abort_after_a_failed_reserve_does_not_roll_the_node_back(project):
    project.write("hook.sh", 'echo "$1" >>hooks.log; [ "$1" != reserve ]')
    names = ("reserve", "apply", "rollback", "drain", "release")
    old, new = ({"conda": [], "expect": {"driver": name}} for name in ("old", "new"))
    hooks = {name: f"sh hook.sh {name}" for name in names}
    project.matrix(old, new, canary={"hooks": hooks, "reboot_wait": "0s"})
    refused = project("bisect", "--stacks", "old,new", "--apply", "--json")
    aborted = project("bisect", "--abort")
    assert (project.folder / "hooks.log").read_text().split() == ["reserve", "release"]
    assert (refused.code, aborted.code) == (4, 0)
    assert "--abort releases it" in refused.verdict["reason"]


def test_the_rollback_hook_is_given_the_known_good_stack_and_not_the_baseline(project):
    project.write("hook.sh", 'echo "$1 $2" >>hooks.log; [ "$1" != apply ]')
    hooks = {name: f"sh hook.sh {name} {{stack}}" for name in ("apply", "rollback")}
    stacks = {name: {"expect": {"driver": name}} for name in ("old", "promoted", "new")}
    sku, canary = {"baseline": "old", "candidate": "new"}, {"hooks": hooks, "reboot_wait": "0s"}
    project.matrix(sku=sku, stacks=stacks, canary=canary)
    promote(project.folder, "cpu", Promotion("promoted", "", runs.TODAY))
    project("bisect", "--stacks", "promoted,new", "--apply")
    log = (project.folder / "hooks.log").read_text().splitlines()
    assert log == ["apply promoted", "rollback promoted"]


def test_the_node_is_handed_back_on_the_known_good_stack(plan, monkeypatch):
    promote(plan.path.parent, "a", Promotion("promoted", "", runs.TODAY))
    host = Host(plan, loaded="promoted").stand_in(monkeypatch)
    assert bisected(plan).first_bad == "new"
    assert host.calls[-2:] == ["rollback promoted", "release promoted"]


def test_a_known_good_stack_that_the_matrix_lacks_is_refused_and_nothing_is_lost(plan, monkeypatch):
    promote(plan.path.parent, "a", Promotion("gone", "", runs.TODAY))
    host = Host(plan, loaded="mid", serving=False).stand_in(monkeypatch)
    for command, name in ((bisected, "out"), (aborted, "bisect-cut-off")):
        with pytest.raises(InputError, match="'gone', which the matrix lacks"):
            command(plan, name)
    assert (host.calls, (plan.path.parent / "out").exists()) == ([], False)
    assert (aborted(plan, "bisect-refused"), host.calls) == (None, ["release old"])
    (plan.path.parent / "known-good.json").unlink()
    host.serving = False
    assert (aborted(plan, "bisect-cut-off"), host.loaded) == (None, "old")


def test_the_final_pair_is_confirmed_by_a_switchback(plan, monkeypatch):
    Host(plan).stand_in(monkeypatch)
    assert bisected(plan).outcome == "found"
    pair = json.loads((plan.path.parent / "out/pair/verdict.json").read_text())
    assert (pair["method"], pair["outcome"]) == ("switchback", "regression")


def test_a_stack_whose_apply_fails_is_skipped(plan, monkeypatch):
    host = Host(plan, fails=["apply mid"]).stand_in(monkeypatch)
    found = bisected(plan)
    assert (found.outcome, found.points[1].reason) == ("range", "the apply hook failed")
    assert (host.loaded, host.serving) == ("old", True)


def test_a_failed_release_holds_the_folder_until_an_abort_releases_the_node(plan, monkeypatch):
    host = Host(plan, fails=["release"]).stand_in(monkeypatch)
    assert bisected(plan).outcome == "broken"
    with pytest.raises(InputError, match="still holds its node"):
        bisected(plan)
    host.fails, host.calls = (), []
    assert (aborted(plan), host.calls) == (None, ["release old"])


@pytest.mark.parametrize("goes_on", [True, False])
@pytest.mark.slow
def test_a_kill_between_any_two_entries_loses_no_node(plan, monkeypatch, goes_on):
    record = BisectJournal.record
    monkeypatch.setattr(BisectJournal, "keep_pair", lambda *_: None)
    monkeypatch.setattr(BisectJournal, "record", lambda *args: (maybe_kill(), record(*args)))
    for moment in count():
        host, maybe_kill = Host(plan).stand_in(monkeypatch), kill_at(moment)
        try:
            bisected(plan, str(moment))
            break
        except Killed:
            was_changed = any(call.startswith("apply") for call in host.calls)
        if goes_on:
            found = bisected(plan, str(moment))
            assert (found.outcome, found.first_bad, len(found.trials)) == ("found", "new", 3)
            applied = [call.split()[1] for call in host.calls if call.startswith("apply")]
            assert applied == ["old", "new", *["mid", "new"] * 3, "mid"]
        else:
            assert aborted(plan, str(moment)) is None
            assert host.calls.count("rollback old") == was_changed
        assert (host.loaded, host.serving) == ("old", True)
    assert moment == 28  # Twelve hooks of two entries each, three trials, and the end.


def test_a_bisect_has_the_identity_that_it_had_in_format_1(plan):
    assert asked_of(plan)[1] == read_events(plan.path.parent / "bisect-cut-off")[0]


def test_the_identities_of_format_1_hold_for_packages_settings_and_own_benchmarks(plan, tmp_path):
    plan = read_plan(tmp_path / "many-settings.yaml")
    _, asked = question(plan, Flags(stacks=["old", "new"]), tmp_path / "no-gate", Progress())
    begun = plan_rollout(selection_of(plan), None, None, tmp_path / "no-rollout")
    # These test a guess of the matrix's secrets, so they still match and are not written again.
    stored = "4a1728b21487dcef3c826ccc463733103ae59cdab0ea10316bc6f951c0c65612", "ff4fa6da81eda6de"
    for then, now in zip(stored, (asked.definition, begun.courses[0].definition), strict=True):
        assert same(then, now) and then not in now and not same(then[::-1], now)


def test_an_old_bisect_goes_on_after_its_cut_off_apply_and_knows_its_lost_limit(plan, monkeypatch):
    host = Host(plan, loaded="mid", serving=False).stand_in(monkeypatch)
    host.lowers_a_limit = True
    found = bisected(plan, "bisect-cut-off")
    assert (found.outcome, found.last_good, found.first_bad) == ("found", "mid", "new")
    assert found.symptom.capability == "max_work_group_size"
    assert host.calls == ["apply new", "apply mid", "rollback old", "release old"]

    written = json.loads(render_bisect_json(found))
    del written["symptom"]["capability"]
    (path := plan.path.parent / "bisect.json").write_text(json.dumps(written))
    assert documents.load(Bisection, path).symptom.key == found.symptom.key


def test_an_old_bisect_whose_reserve_failed_goes_on(plan, monkeypatch):
    host = Host(plan).stand_in(monkeypatch)
    assert bisected(plan, "bisect-refused").first_bad == "new"
    assert host.calls[:2] == ["reserve old", "apply old"]


@pytest.mark.parametrize(
    ("name", "loaded", "calls"),
    [
        ("bisect-refused", "old", ["release old"]),
        ("bisect-cut-off", "mid", ["rollback old", "release old"]),
        ("bisect-drained", "new", ["rollback old", "release old"]),
        ("bisect-drained", "old", ["release old"]),
    ],
)
def test_an_old_bisect_is_aborted(plan, monkeypatch, name, loaded, calls):
    host = Host(plan, loaded, serving=False).stand_in(monkeypatch)
    assert (aborted(plan, name), host.calls) == (None, calls)
    with pytest.raises(InputError, match="over already"):
        aborted(plan, name)


def test_each_lost_capability_is_a_symptom_of_its_own_whatever_its_words():
    def side(**device):
        times = runs.result("b", runs.times(1))
        return runs.run(runs.measurement(times, loaded=runs.fingerprint(**device)))

    before = side(extensions=("cl_a", "cl_b"), limits={"local_mem_size": 2048})
    after = side(extensions=(), limits={"local_mem_size": 1024}, opencl_c="1.2")
    symptoms = symptoms_of(runs.judged(before, after))
    assert {one.capability for one in symptoms} == {"cl_a", "cl_b", "local_mem_size", "opencl_c"}
    reworded = Symptom(runs.CARD, None, code=Code.LIMIT_LOWERED, capability="opencl_c")
    assert reworded.key in [one.key for one in symptoms]


@pytest.mark.parametrize(
    ("code", "message", "capability"),
    [
        (Code.EXTENSION_LOST, "the candidate no longer has cl_khr_fp64", "cl_khr_fp64"),
        (Code.LIMIT_LOWERED, "OpenCL C fell from 3.0 to 1.2", "opencl_c"),
        (Code.LIMIT_LOWERED, "local_mem_size fell from 2,048 to 1,024", "local_mem_size"),
        (Code.CRASH, "it fell from the sky", None),
    ],
)
def test_a_symptom_that_was_stored_without_its_capability_gets_it(code, message, capability):
    stored = {"target": {}, "benchmark": None, "code": code.value, "message": message}
    versions.migrate("bisect", {"version": 1, "symptom": stored})
    assert stored.get("capability") == capability
