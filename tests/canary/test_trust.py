"""The canary says only what the nodes show, and it can be steered."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from perfgate.canary import monitor
from perfgate.canary.entries import Atypical
from perfgate.canary.journal import RolloutJournal, read_rollout
from perfgate.canary.verdict import UNKNOWN
from perfgate.model.findings import Code
from perfgate.model.fleet import Wave
from tests.canary.test_canary import cut_off_rollouts, fleet, statuses
from tests.conftest import ROOT, wait_for
from tests.support.fleet import LOADED, MemoryJournal
from tests.support.held_node import Killed
from tests.support.runs import times, write_table
from tests.support.sequences import SKUS, Site, play

APPLY, ROLLBACK = "perfgate canary --apply", "perfgate canary rollback --apply"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_a_random_sequence_of_commands_and_mishaps_keeps_the_promises(tmp_path, seed):
    assert play(seed, tmp_path)["steps"] == 7


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, waves=[1, "100%"]) as site:
        yield site


def at_hook(site, hook, node, action):
    """Has the action happen as that hook starts."""

    def look():
        if site.hooks[-1:] == [(hook, node)]:
            return action()
        site.at_tick[site.ticks + 1] = look
        return None

    site.at_tick = {1: look}


def kill():
    raise Killed


def promoted(site):
    path = site.folder / "known-good.json"
    return set(json.loads(path.read_text())["skus"]) if path.exists() else set()


def test_a_sku_is_not_forgotten_when_the_others_follow(site):
    assert [site.run(line).code for line in (f"{APPLY} --sku a", APPLY)] == [0, 0]
    assert {node for hook, node in site.hooks if hook == "apply"} == set(SKUS["b"])
    assert (site.run(ROLLBACK).code, site.world.having("new")) == (0, set())


def test_a_new_candidate_for_one_sku_keeps_the_others_nodes(site):
    site.run(APPLY)
    site.write_matrix(newer={"expect": {"driver": "newer"}})
    site.nodes["b1"].fails = ("reserve",)
    site.run(f"{APPLY} --sku b --candidate newer --node b1")
    courses = read_rollout(Path("rollout")).courses
    assert [(one.old, one.new) for one in courses.values()] == [("old", "new"), ("new", "newer")]
    assert site.run(f"{ROLLBACK} --sku a").code == 0
    assert site.world.having("new") == set(SKUS["b"])


def test_a_half_done_sku_is_not_given_up_for_another_change(site):
    site.run(f"{APPLY} --node a2")
    assert "This would be refused" in site.run("perfgate canary -k launch.empty").out
    assert site.run(f"{APPLY} -k launch.empty").code == 2
    (undo,) = site.printed
    assert [site.run(line).code for line in (undo, f"{APPLY} -k launch.empty")] == [0, 0]


def test_only_the_named_nodes_are_planned_touched_and_promoted(site):
    assert "not changed: a1, a3, a4, a5" in site.run(f"{APPLY} --node a2").out
    plan = json.loads(site.run("perfgate canary --node a4 --json").out)["plan"]
    assert [one["waves"] for one in plan] == [[["a4"], []]]
    assert site.run(f"{APPLY} --node a4").code == 0
    assert ({node for _, node in site.hooks}, promoted(site)) == ({"a4"}, set())
    assert (site.run(f"{APPLY} --sku a").code, promoted(site)) == (0, {"a"})
    assert site.world.having("new") == set(SKUS["a"])


def test_a_rollback_in_the_wrong_folder_still_finds_the_changed_nodes(site):
    site.run(f"{APPLY} --sku a")
    site.run(ROLLBACK)
    site.run(f"{APPLY} --sku a --state again")
    assert {node["status"] for node in site.status("rollout")["skus"][0]["nodes"]} == {"unjudged"}
    assert (site.run(ROLLBACK).code, site.world.having("new")) == (0, set())


def test_two_folders_never_hold_one_node(site):
    at_hook(site, "apply", "a1", kill)
    site.run(f"{APPLY} --state first")
    assert "This matrix has a rollout in first" in site.run(ROLLBACK).err
    assert "the rollout in first holds a1, a5" in site.run(APPLY).err
    assert (site.run(site.printed[-1]).code, site.out) == (0, {})


def test_a_dead_controller_is_gone_and_its_node_is_asked(site):
    at_hook(site, "apply", "a1", kill)
    site.run(APPLY)
    status = site.status("rollout")
    assert (status["controller"], status["skus"][0]["nodes"][0]["loaded"]) == ("gone", UNKNOWN)
    site.land()
    assert site.status("rollout")["skus"][0]["nodes"][0]["reason"] == "it has new loaded"
    page = (site.folder / "seen/report.html").read_text()
    assert "a1" in page.partition("What the nodes run now")[2].partition("</table>")[0]
    assert 'controller{state="gone"} 1.0' in (site.folder / "seen/metrics.prom").read_text()
    assert "no controller runs this rollout" in site.run("perfgate canary pause").err


def test_a_node_that_has_lost_the_new_stack_is_named_at_the_go_and_changed_again(site):
    at_hook(site, "apply", "a5", lambda: setattr(site.nodes["a2"], "stack", "old"))
    assert "not passed: a2" in site.run(f"{APPLY} --sku a").out
    assert (site.run(f"{APPLY} --sku a").code, site.nodes["a2"].stack) == (0, "new")


def test_each_wave_waits_for_its_own_approval_and_a_kill_neither_gives_nor_takes_one(tmp_path):
    with Site(tmp_path, approve=True, waves=[1, 2, "100%"]) as site:
        changed = []

        def approve():
            changed.append(len(site.world.having("new")))
            assert site.status("rollout")["controller"] == "paused"
            site.cli("canary", "resume")

        site.at_wait = kill
        at_hook(site, "apply", "a1", lambda: site.cli("canary", "resume"))  # This is too early.
        assert site.run(APPLY).code is None
        site.at_wait = approve
        at_hook(site, "reserve", "a2", kill)
        assert [site.run(APPLY).code for _ in range(2)] == [None, 0]
    assert changed == [2, 4]
    asked = [message for event, message in site.world.notified if event == "approval"]
    assert asked[-1] == "wave 3 waits for approval; give it with `perfgate canary resume`"


def test_a_stop_stands_against_later_orders_and_not_for_the_next_controller(site):
    codes = []
    orders = ("stop", "pause", "stop")
    at_hook(site, "apply", "a1", lambda: codes.extend(site.cli("canary", o).code for o in orders))
    assert (site.run(APPLY).code, codes, site.out) == (3, [0, 2, 0], {})
    assert (site.world.having("new"), site.status("rollout")["controller"]) == ({"a1"}, "finished")
    assert site.run(site.printed[0]).code == 0


def test_a_controller_that_is_signalled_says_so_and_how_to_undo_it(site):
    def signal():
        raise SystemExit(143)

    at_hook(site, "apply", "a1", signal)
    site.run(f"{APPLY} --state 'this week' --out page")
    ((event, message),) = site.world.notified
    assert (event, "a1, a5 stays reserved" in message) == ("ending", True)
    assert site.printed == [f"{ROLLBACK} --out page --state 'this week'"]
    assert json.loads((site.folder / "page/canary.json").read_text())["controller"] == "gone"


def test_while_a_hook_runs_the_page_the_heartbeat_and_the_log_go_on(site, monkeypatch):
    for name, value in {"POLL": 0.01, "BEAT": 0.05}.items():
        monkeypatch.setattr(monitor, name, value)
    for name, value in {"QUIET": 0.02, "_GRACE": 0}.items():
        monkeypatch.setattr(f"perfgate.progress.{name}", value)
    metrics, beats, pages = site.folder / "reports/canary/metrics.prom", set(), []

    def has_beaten_thrice():
        text = metrics.read_text() if metrics.exists() else ""
        if 'status="changing"} 1.0' in text:
            beats.update(re.findall(r"(?m)^perfgate_canary_heartbeat\S* (.*)", text))
        return len(beats) >= 3

    def watch():
        wait_for(has_beaten_thrice)
        pages.append(metrics.with_name("report.html").read_text())

    at_hook(site, "apply", "a1", watch)
    done = site.run(f"{APPLY} --node a1")
    monkeypatch.undo()
    assert re.search(r"(?m)^[\d:]{8}Z this should take about \d+ min$", done.err)
    assert re.search(r"(?m)^[\d:]{8}Z still at work .*: running the apply hook on a1", done.err)
    assert 'http-equiv="refresh"' in pages[0] and "wave 1: changing a1" in pages[0]
    assert "Canary: running" not in metrics.with_name("report.html").read_text()
    (kept,) = site.folder.glob("perfgate-results/*/report.html")
    assert "location.reload" not in kept.read_text()
    for name in re.findall(r"perfgate_canary_\w+", (ROOT / "deploy/alerts.yaml").read_text()):
        assert f"\n{name}" in metrics.read_text()


def test_the_plan_guesses_its_cost_and_then_takes_it_from_the_journal(tmp_path):
    def estimate():
        return json.loads(site.run("perfgate canary --sku a --json").out)["estimate"]

    with Site(tmp_path, waves=[1, "100%"], soak="100s") as site:
        guess = estimate()
        site.run(f"{APPLY} --node a1")
        # Each entry now comes a minute after the one before, so a change takes five minutes.
        journal = tmp_path / "rollout/journal.jsonl"
        entries = list(map(json.loads, journal.read_text().splitlines()))
        entries = [
            one
            for one in entries
            if one["what"]["event"] != "judged" or one["what"]["nodes"][0]["status"] == "passed"
        ]
        for minute, entry in enumerate(entries):
            entry["at"] = f"2026-01-01T00:{minute:02}:00+00:00"
        journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        # What is left is a batch of three nodes and one of one node, each with a control.
        assert estimate() == {"seconds": 600, "node_hours": 0.5, "is_timed": True}
    assert (guess["is_timed"], guess["seconds"] > 3 * 360 + 100) == (False, True)


def test_results_of_all_nodes_choose_typical_canaries_and_controls(site):
    (site.folder / "peers").mkdir()
    for seed, node in enumerate(["a1", "a2", "a3", "a4"]):
        write_table(site.folder / f"peers/{node}.hpc.csv", times(seed) * (2 if seed == 0 else 1))
    assert "0 nodes of SKU 'b' have results" in site.run(f"{APPLY} --peers peers").err
    assert "wave 1: a2" in site.run("perfgate canary --sku a --peers peers").out
    assert "changing a2, beside" in site.run(f"{APPLY} --sku a --peers peers").err
    assert site.hooks[:2] == [("reserve", "a2"), ("reserve", "a4")]


def test_a_first_node_that_is_unlike_its_controls_goes_later():
    world = fleet(a1={"slow": 1.5})
    (sku,) = world.roll_out().skus
    assert (sku.counts, next(iter(world.called("apply")))) == ({"passed": 20}, "a2")


def test_atypical_nodes_are_changed_too_when_no_other_is_left():
    world = fleet(3)
    journal = MemoryJournal(world.begun)
    journal.record(Atypical("a", dict.fromkeys(world.nodes, "odd")))
    assert world.roll_out(journal).skus[0].counts == {"passed": 3}


@pytest.mark.parametrize("waves", [(Wave(1), Wave(share=0.9)), (Wave(share=0.9),)])
def test_while_there_is_doubt_only_a_few_nodes_go_and_each_alone(waves):
    world = fleet(40, a1={"harm": 1.3}, canary={"waves": (*waves, Wave(share=1))})
    (sku,) = world.roll_out(journal := MemoryJournal(world.begun)).skus
    assert (sku.decision, len(world.called("apply"))) == ("hold", 5)
    assert {len(batch.nodes) for batch in journal.rollout.batches} == {1}


@pytest.mark.parametrize("after_apply", [False, True])
def test_controls_whose_reserve_fails_once_cost_nothing(after_apply):
    world, failed = fleet(12), set()
    hook = world.hook

    def flaky(name, sku, node, *more):
        is_changed = world.nodes[node].stack == "new" and world.called("apply").total() > 2
        is_due = is_changed if after_apply else node in ("a10", "a11", "a12")
        if name == "reserve" and is_due and node not in failed:
            failed.add(node)
            return "the reserve hook failed"
        return hook(name, sku, node, *more)

    world.hook = flaky
    (sku,) = world.roll_out().skus
    assert (sku.decision, sku.counts, len(failed) >= 3) == ("go", {"passed": 12}, True)


def test_a_control_that_was_lost_is_drained_and_the_next_run_takes_it_back():
    world = fleet(4, canary={"controls": 1, "soak": 0})
    silent = {"new": Code.NODE_SILENT}
    world.on_action = lambda: (
        ("release", "a3") in world.calls and world.nodes["a1"].faults.update(silent)
    )
    assert statuses(world.roll_out(journal := MemoryJournal(world.begun)).skus[0]) == {"a1": "lost"}
    assert (world.out, ("node", "a1") in world.notified) == ({"a1"}, True)
    world.on_action, world.nodes["a1"].faults = lambda: None, {}
    assert (world.roll_out(journal).skus[0].counts, world.out) == ({"passed": 4}, set())


@pytest.mark.parametrize("code", [Code.HANG, Code.DEVICE_LOST])
@pytest.mark.parametrize("hung", ["a1", "a20"], ids=["canary", "control"])
def test_a_node_whose_driver_hangs_is_drained_until_it_is_sound_again(hung, code):
    world = fleet(**{hung: {"faults": {"old": code}}})
    world.roll_out(journal := MemoryJournal(world.begun))
    assert (world.out, world.called("drain")) == ({hung}, {hung: 1})
    assert ("node", hung) in world.notified
    world.nodes[hung].faults = {"old": Code.NODE_SILENT}
    world.roll_out(journal)
    assert (world.out, world.called("release")[hung]) == ({hung}, 0)
    world.nodes[hung].faults = {}
    assert (world.roll_out(journal).skus[0].counts, world.out) == ({"passed": 20}, set())


@pytest.mark.parametrize(
    ("hooks", "fails", "note"),
    [
        ((), (), "unfit, and still in service, as there is no drain hook: a1"),
        (("reserve",), (), "unfit, and still reserved, as there is no drain hook: a1"),
        (
            ("reserve", "drain"),
            ("drain",),
            "unfit, and still reserved, as the drain hook did not succeed: a1",
        ),
        (("reserve", "drain"), (), "drained: a1"),
    ],
)
def test_a_node_is_called_drained_only_if_a_hook_has_drained_it(hooks, fails, note):
    hung = {"faults": {"old": Code.HANG}, "fails": fails}
    world = fleet(canary={"hooks": dict.fromkeys(hooks, ("true",))}, a1=hung)
    assert note in world.roll_out().skus[0].notes


def test_a_control_that_hangs_at_its_second_visit_is_drained():
    world = fleet()
    hang = {"old": Code.HANG}
    world.on_action = lambda: world.called("apply") and world.nodes["a20"].faults.update(hang)
    assert (statuses(world.roll_out().skus[0]), world.out) == ({"a20": "faulty"}, {"a20"})


@pytest.mark.parametrize(("all_at_once", "together"), [(False, 4), (True, 16)])
def test_as_many_nodes_go_back_together_as_is_allowed(tmp_path, all_at_once, together):
    world = fleet(8, "ab", canary={"max_out": 4, "controls": 1})
    world.roll_out(journal := RolloutJournal(tmp_path, world.begun))
    hook, alone, meeting = world.hook, threading.Lock(), threading.Barrier(together, timeout=120)

    def waiting_for_the_others(name, *given):
        if name == "rollback":
            meeting.wait()
        with alone:
            return hook(name, *given)

    with ThreadPoolExecutor(16) as pool:
        world.hook, world.each = waiting_for_the_others, lambda *given: list(pool.map(*given))
        assert world.roll_back(journal, all_at_once=all_at_once)
    assert (world.most_out, world.having("new")) == (together, set())


def test_all_drivers_go_back_before_any_is_measured_with_the_skus_side_by_side():
    world = fleet(8, "ab", canary={"max_out": 4, "controls": 1, "pinned": True}, b5={"harm": 1.04})
    world.roll_out(journal := MemoryJournal(world.begun))
    world.calls, read = [], world.read
    world.read = lambda *given: (world.calls.append(("read", given[1])), read(*given))[1]
    assert world.roll_back(journal)
    order = [
        node if name == "rollback" else name
        for name, node in world.calls
        if name in ("rollback", "read")
    ]
    assert ("".join(node[0] for node in order[:12]), order[0]) == ("ba" * 6, "b5")
    assert (set(order[16:]), world.most_out, world.out) == ({"read"}, 4, set())
    nodes = [node for sku in journal.rollout.verdict().skus for node in sku.nodes]
    assert {node.recovery for node in nodes} == {"pass"}


def test_a_node_that_has_failed_goes_back_first():
    firsts = set()
    for world, journal in cut_off_rollouts(a3={"harm": 2}):
        if journal.rollout.nodes["a"]["a3"].reason and world.nodes["a3"].stack == "new":
            world.roll_back(journal)
            firsts.add(next(iter(world.called("rollback"))))
    assert firsts == {"a3"}


def test_a_rollback_without_room_says_so_and_all_at_once_makes_it(tmp_path):
    with Site(tmp_path, max_out=1, waves=["100%"]) as site:
        site.nodes["a3"].faults = {"old": Code.HANG}
        site.run(f"{APPLY} --sku a")
        done = site.run(ROLLBACK)
        assert (done.code, "leaves no room to roll it back" in done.out, site.hooks) == (
            1,
            True,
            [],
        )
        assert site.printed[0] == f"{ROLLBACK} --sku a --all-at-once"
        assert (site.run(site.printed[0]).code, site.world.having("new")) == (0, set())


def test_another_skus_interrupted_batch_makes_room_for_a_rollback_and_goes_on_later(tmp_path):
    with Site(tmp_path, max_out=2, waves=[1, "100%"]) as site:
        at_hook(site, "apply", "b1", kill)
        site.run(APPLY)
        assert site.run(f"{ROLLBACK} --sku a").code == 0
        assert site.run(f"{APPLY} --sku b").code == 0
        assert (site.world.having("new"), site.out) == (set(SKUS["b"]), {})


@pytest.mark.parametrize("pinned", [True, False])
def test_a_second_rollback_asks_the_nodes_again(pinned):
    world = fleet(4, canary={"pinned": pinned, "waves": (Wave(2),)})
    world.roll_out(journal := MemoryJournal(world.begun))
    assert world.roll_back(journal)
    world.nodes["a1"].stack = world.nodes["a4"].stack = "new"
    assert (world.roll_back(journal), world.having("new")) == (True, set())
    world.nodes["a2"].faults = {"old": Code.NODE_SILENT}
    assert not world.roll_back(journal)
    world.nodes["a2"].faults = {}
    assert (world.roll_back(journal), world.out) == (True, set())


@pytest.mark.parametrize("has_driver", [True, False])
def test_stacks_that_look_alike_whatever_the_hooks_did_go_by_the_journal(has_driver):
    """Such a stack brings its own driver, or its SKU only times commands."""
    world = fleet(4)
    visit = world.visit

    def as_asked(name, stack, runs):
        own = {"fingerprint": LOADED[stack] if has_driver else None}
        readings = visit(name, stack, runs)
        return tuple(replace(one, measurement=replace(one.measurement, **own)) for one in readings)

    world.visit = as_asked
    assert world.roll_out(journal := MemoryJournal(world.begun)).skus[0].counts == {"passed": 4}
    assert (world.roll_back(journal), world.having("new"), world.out) == (True, set(), set())


@pytest.mark.parametrize("pinned", [True, False])
def test_a_rollback_needs_the_new_stack_in_the_matrix_no_longer(pinned):
    world = fleet(4, canary={"pinned": pinned}, a2={"ignores": ("rollback",)})
    world.roll_out(journal := MemoryJournal(world.begun))
    del world.plan.stacks["new"]
    assert (world.roll_back(journal), world.having("new"), world.out) == (False, {"a2"}, {"a2"})
    world.nodes["a2"].ignores = ()
    assert (world.roll_back(journal), world.having("new"), world.out) == (True, set(), set())


def test_a_journal_of_the_first_release_says_that_its_controller_is_gone(project):
    shutil.copytree(ROOT / "tests/fixtures/half-done-1/rollout", project.folder / "rollout")
    done = project("canary", "status")
    assert (done.code, "its controller is gone, at 2 of 4 nodes" in done.out) == (3, True)
    assert "loaded on a3: not known" in done.out
    assert "canary --apply --sku a --candidate new --node a1,a2,a3,a4\n" in done.out
