"""The real controller and journal, over made-up nodes."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count, islice, product

import numpy as np
import pytest

from perfgate.canary.journal import RolloutJournal, read_rollout
from perfgate.canary.rollout import plan_rollout
from perfgate.canary.words import in_words
from perfgate.fleet.node_states import Hook
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.errors import InputError
from perfgate.model.findings import Code
from perfgate.model.fleet import Wave
from perfgate.store.known_good import Promotion, promote
from perfgate.store.reports import JOURNAL
from tests.conftest import ROOT
from tests.support.fleet import MemoryJournal, Node, World, cards
from tests.support.held_node import Killed, kill_at
from tests.support.runs import TODAY


def fleet(size=20, skus="a", every=None, drift=0.0, canary=None, **own):
    random = np.random.default_rng(1)
    nodes = {
        f"{sku}{n}": Node(sku, cards(random, 2), **(every or {}) | own.get(f"{sku}{n}", {}))
        for sku in skus
        for n in range(1, size + 1)
    }
    return World(nodes, drift=drift, **canary or {})


def statuses(sku):
    return {
        node.node: node.status for node in sku.nodes if node.status not in ("passed", "waiting")
    }


def test_a_harmless_stack_reaches_every_node_in_waves_within_the_cap():
    world = fleet(40, drift=0.1)
    (sku,) = world.roll_out().skus
    assert (sku.decision, sku.counts) == ("go", {"passed": 40})
    assert [sum(node.wave == wave for node in sku.nodes) for wave in (1, 2, 3)] == [1, 3, 36]
    assert set(world.called("apply").values()) == {1}
    assert (world.most_out, world.out, world.called("rollback")) == (10, set(), {})
    assert "the controls moved by up to" in sku.notes[0]
    assert world.clock.minute == 20  # two soaks


@pytest.mark.parametrize(("factor", "decision"), [(2, "go"), (10, "hold")])
def test_a_node_that_is_far_slower_in_most_of_its_runs_is_not_lost_in_the_mean(factor, decision):
    """Twice as slow is what a driver with two speeds does by itself."""
    world = fleet(200, canary={"max_out": 200})
    world.results, read = world.results[:1], world.reading

    def reading(name, *others):
        found = read(name, *others)
        if name == "a150" and world.nodes[name].stack == "new":
            runs = found.levels["b0"]["median"]
            slow = (replace(run, value=run.value * factor) for run in runs[1:])
            found.levels["b0"]["median"] = (*runs[:1], *slow)
        return found

    world.reading = reading
    (sku,) = world.roll_out().skus
    assert (sku.decision, statuses(sku)["a150"]) == (decision, "undecided")
    assert [metric.outcome for metric in sku.metrics] == ["pass"]


@pytest.mark.parametrize(("harm", "decision"), [(1, "go"), (1.4, "hold")])
def test_a_node_that_is_slower_in_all_its_runs_is_not_lost_in_a_noisy_fleet(harm, decision):
    random = np.random.default_rng(3)
    nodes = {f"a{n}": Node("a", [np.exp(random.normal(0, 0.04, 30))]) for n in range(40)}
    nodes["a33"].harm = harm
    (sku,) = World(nodes, 3, benchmarks=1).roll_out().skus
    assert sku.decision == decision
    assert harm == 1 or statuses(sku)["a33"] == "undecided"


def test_a_bad_stack_stops_its_sku_after_two_nodes_and_no_other():
    world = fleet(skus="ab", **{f"b{n}": {"harm": 1.25} for n in range(1, 21)})
    verdict = world.roll_out()
    good, bad = verdict.skus
    assert (good.decision, bad.decision, verdict.exit_code) == ("go", "stop", 1)
    assert statuses(bad) == {"b1": "harmed", "b2": "harmed"}
    assert [node.recovery for node in bad.nodes[:2]] == ["pass", "pass"]
    assert world.called("rollback") == world.called("rollback_image") == {"b1": 1, "b2": 1}
    assert re.fullmatch(
        r"it harms b1, b2: b0 median 2\d\.\d% slower on gpu\d \(on b1\)", in_words(bad.reason)
    )
    assert world.calls.index(("apply", "b1")) < world.calls.index(("apply", "a2"))


def test_a_bad_node_is_drained_and_the_stack_goes_on():
    world = fleet(a1={"goes_bad": 1.3}, a20={"goes_bad": 1.3}, a7={"slow": 1.3})
    (sku,) = world.roll_out().skus
    assert (sku.decision, statuses(sku)) == ("go", {"a1": "bad-node"})
    assert (world.called("drain"), world.out, world.nodes["a1"].stack) == ({"a1": 1}, {"a1"}, "old")
    assert list(sku.slow_before) == ["a7"]


def test_a_stack_that_harms_only_some_nodes_is_stopped_and_all_are_rolled_back():
    world = fleet(a6={"harm": 1.2}, a8={"harm": 1.2})
    (sku,) = world.roll_out().skus
    assert sku.decision == "stop"
    assert "harms a6, a8, though not" in in_words(sku.reason)
    assert {node.stack for node in world.nodes.values()} == {"old"}
    assert {node.recovery for node in sku.nodes if node.wave} == {"pass"}
    assert world.most_out <= 10


def test_a_card_that_flips_between_two_speeds_is_not_the_stacks_doing():
    world = fleet()
    speeds = iter([1, 1, 1.12] + [1.12] * 30)
    reading = world.reading

    def flipping(name, number, factor, harm, runs):
        made = reading(name, number, factor, harm, runs)
        if (name, number) == ("a15", 0):
            levels = made.levels["b0"]["median"]
            made.levels["b0"]["median"] = tuple(
                replace(level, value=level.value * next(speeds)) for level in levels
            )
        return made

    world.reading = flipping
    (sku,) = world.roll_out().skus
    assert (sku.decision, statuses(sku)) == ("go", {"a15": "undecided"})


def test_one_harmed_node_holds_the_large_wave():
    world = fleet(a1={"harm": 1.2})
    (sku,) = world.roll_out().skus
    assert (sku.decision, len(world.called("apply"))) == ("hold", 3)
    assert "no second node confirms" in in_words(sku.reason)


@pytest.mark.parametrize(
    "code", [Code.DEVICE_TYPE, Code.DEVICE_MISSING, Code.HANG, Code.NODE_SILENT]
)
def test_a_fault_under_the_new_stack_alone_stops_it(code):
    (sku,) = fleet(every={"faults": {"new": code}}).roll_out().skus
    assert (sku.decision, statuses(sku)) == ("stop", {"a1": "harmed", "a2": "harmed"})


def test_the_nodes_of_the_story_are_named_and_none_is_a_pass():
    dead = {"faults": {"old": Code.NODE_SILENT}}
    odd = {"a1": dead, "a9": dead, "a50": dead, "a3": {"faults": {"old": Code.HANG}}}
    world = fleet(50, **odd, a4={"ignores": ("apply",)})
    (sku,) = world.roll_out().skus
    expected = {"a1": "silent", "a3": "faulty", "a4": "stale", "a9": "silent", "a50": "silent"}
    assert (sku.decision, statuses(sku)) == ("go", expected)
    assert not world.called("apply").keys() & odd.keys()


@pytest.mark.parametrize(
    ("world", "reason", "touched"),
    [
        ({"every": {"ignores": ("apply",)}}, "a1, a2 could not be judged", 2),
        ({"every": {"fails": ("apply",)}}, "the apply hook failed", 2),
        ({"every": {"fails": ("reserve",)}}, "are left out", 0),
        ({"a1": {"harm": 2, "fails": ("rollback",)}}, "a1 did not come back sound", 2),
        ({"a1": {"harm": 2, "ignores": ("rollback",)}}, "still loads the new stack", 2),
        ({"a1": {"reboot": 10**6}}, "a1 did not come back sound", 2),
        ({"size": 1, "every": {"harm": 2}}, "no second node confirms", 1),
        ({"a1": {"goes_bad": 2}, "canary": {"max_out": 1}}, "`max_out` allows no more", 1),
    ],
)
def test_what_holds_a_rollout(world, reason, touched):
    world = fleet(**world)
    verdict = world.roll_out()
    assert (verdict.exit_code, len(world.called("apply"))) == (3, touched)
    assert reason in in_words(verdict.skus[0].reason)


def without_device(visit):
    return visit[:1]


def with_device_twice(visit):
    return visit[0], visit[0]


def without_benchmark(visit):
    first, last = visit
    measurement = replace(last.measurement, results=last.measurement.results[1:])
    levels = {name: own for name, own in last.levels.items() if name != "b0"}
    return first, replace(last, measurement=measurement, levels=levels)


def without_metric(visit):
    first, last = visit
    return first, replace(last, levels=last.levels | {"b0": {}})


@pytest.mark.parametrize(
    "lose", [without_device, with_device_twice, without_benchmark, without_metric]
)
@pytest.mark.parametrize("losers", [{"a3"}, {"a1", "a2", "a3", "a4", "a5"}], ids=["one", "all"])
def test_a_node_whose_results_are_missing_under_the_new_stack_does_not_keep_it(lose, losers):
    world = fleet(5)
    read = world.read

    def lossy(sku, node, stack):
        visit = read(sku, node, stack)
        return lose(visit) if node in losers and stack == "new" else visit

    world.read = lossy
    (sku,) = world.roll_out().skus
    assert {world.nodes[node].stack for node in losers} == {"old"}
    assert losers & statuses(sku).keys()
    # A GO may leave one node of five out, and must then name it.
    assert sku.decision != "go" or in_words(sku.reason).endswith("not passed: a3")


def test_noise_that_could_hide_a_regression_holds_before_the_large_wave():
    world = fleet()
    for node in world.nodes.values():
        node.cards = [np.exp(world.random.normal(0, 0.1, 30))]
    (sku,) = world.roll_out().skus
    assert (sku.decision, len(world.called("apply"))) == ("hold", 2)
    assert "could hide" in in_words(sku.reason)


def test_nodes_may_reboot_and_one_that_dies_in_the_soak_is_noticed():
    assert fleet(5, every={"reboot": 4}).roll_out().decision == "go"
    world = fleet(5)
    sleep = world.sleep
    world.sleep = lambda s: (sleep(s), world.nodes["a1"].faults.update(new=Code.DEVICE_LOST))
    (sku,) = world.roll_out().skus
    assert (sku.decision, statuses(sku)) == ("hold", {"a1": "harmed"})


@pytest.mark.parametrize(("harm", "decision"), [(1, "go"), (2, "hold")])
def test_a_soak_counts_only_once_its_node_has_been_measured_again(harm, decision):
    world = fleet(5)
    journal, sleep, canary = MemoryJournal(world.begun), world.sleep, world.nodes["a1"]
    world.sleep = lambda s: (sleep(s), vars(canary).update(fails=("reserve",), harm=harm))
    (sku,) = world.roll_out(journal).skus
    assert (sku.decision, set(world.called("apply"))) == ("hold", {"a1"})
    assert in_words(sku.reason) == "a1 could not be reserved, to be measured after the soak"
    world.sleep, canary.fails = sleep, ()
    assert world.roll_out(journal).decision == decision


def test_a_second_pass_takes_the_nodes_that_were_silent():
    world = fleet(a5={"faults": {"old": Code.NODE_SILENT}})
    journal = MemoryJournal(world.begun)
    assert world.roll_out(journal).skus[0].counts["passed"] == 19
    world.nodes["a5"].faults = {}
    assert world.roll_out(journal).skus[0].counts["passed"] == 20
    assert set(world.called("apply").values()) == {1}


def test_a_failed_release_is_tried_again_by_the_next_run():
    world = fleet(3, a1={"fails": ("release",)}, canary={"waves": (Wave(1),)})
    journal = MemoryJournal(world.begun)
    assert "still reserved" in world.roll_out(journal).skus[0].notes[0]
    world.nodes["a1"].fails = ()
    assert (world.roll_out(journal).skus[0].notes, world.out) == ((), set())


@pytest.mark.parametrize("trouble", ["fails", "ignores"])
def test_a_node_that_recovers_at_a_second_rollback_is_released(trouble):
    world = fleet(3, a1={"harm": 2, trouble: ("rollback",)})
    world.roll_out(journal := MemoryJournal(world.begun))
    assert (world.roll_back(journal), world.out) == (False, {"a1"})
    setattr(world.nodes["a1"], trouble, ())
    assert (world.roll_back(journal), world.out) == (True, set())


def small_fleet(benchmarks=1, **shape):
    canary = {"controls": 1, "may_skip": 0.3, "waves": (Wave(1), Wave(share=1))}
    return fleet(4, canary=canary | {"benchmarks": benchmarks}, **shape)


def killed_rollouts(tmp_path, **shape):
    """Each is killed just before or after another of its actions, in the middle of a line."""
    for moment in count():
        world, folder = small_fleet(**shape), tmp_path / str(moment)
        world.on_action = kill_at(moment)
        try:
            world.roll_out(RolloutJournal(folder, world.begun))
            assert moment > 40
            return
        except Killed:
            with (folder / JOURNAL).open("ab") as file:
                file.write(b'{"format":"perfgate-jou')
            yield world, RolloutJournal(folder, read_rollout(folder))


def kill_before_entry(journal, moment):
    maybe_kill = kill_at(moment)
    journal.record = lambda event: (maybe_kill(), journal.rollout.add(event))


def cut_off_rollouts(**shape):
    """Each is killed before another of its journal's entries."""
    for moment in count():
        world = small_fleet(**shape)
        kill_before_entry(journal := MemoryJournal(world.begun), moment)
        try:
            world.roll_out(journal)
            assert moment > 40
            return
        except Killed:
            yield world, journal


def begun_to_change(world, journal):
    return {node for node in world.nodes if journal.rollout.hooks.entries(node, Hook.APPLY)}


@pytest.mark.parametrize("harmed", [(), ("a2", "a3")])
@pytest.mark.slow
def test_a_kill_at_any_point_resumes_without_a_second_apply(tmp_path, harmed):
    shape, decisions = {node: {"harm": 2} for node in harmed}, set()
    killed = chain(killed_rollouts(tmp_path, **shape), cut_off_rollouts(**shape))
    for world, journal in killed:
        # A kill between the journal's line and the hook leaves that one node out.
        missed = begun_to_change(world, journal) - set(world.called("apply"))
        (sku,) = world.roll_out(journal).skus
        assert set(world.called("apply").values()) == {1}
        assert world.out == set()
        on_new = {name for name, node in world.nodes.items() if node.stack == "new"}
        assert on_new == {node.node for node in sku.nodes if node.status == "passed"}
        assert {node.node for node in sku.nodes if node.status == "stale"} == missed
        # It takes two harmed nodes to stop a stack, and one holds it.
        assert sku.decision == ("go", "hold", "stop")[len(set(harmed) - missed)]
        decisions.add(sku.decision)
    assert decisions == ({"hold", "stop"} if harmed else {"go"})


@pytest.mark.parametrize("shape", [{}, {"a1": {"harm": 2}}, {"a2": {"fails": ("apply",)}}])
@pytest.mark.slow
def test_a_rollback_from_any_point_takes_each_changed_node_and_no_other(shape):
    for world, journal in cut_off_rollouts(**shape):
        changed = begun_to_change(world, journal)
        assert world.roll_back(journal)
        assert ({node.stack for node in world.nodes.values()}, world.out) == ({"old"}, set())
        assert (set(world.called("rollback")), world.called("drain")) == (changed, {})
        (sku,) = journal.rollout.verdict().skus
        assert sku.decision == "stop"
        outcomes = {node.node: node.recovery or node.status for node in sku.nodes}
        assert outcomes == {name: "pass" if name in changed else "waiting" for name in world.nodes}


def test_a_rollback_that_is_killed_is_finished_by_either_command():
    for moment, by_rollback in product(range(8), (True, False)):
        for world, journal in islice(cut_off_rollouts(), 4, 16):
            applied = world.called("apply")
            kill_before_entry(journal, moment + 1)  # The first entry is the STOP.
            with suppress(Killed):
                world.roll_back(journal)
            journal.record = journal.rollout.add
            if by_rollback:
                world.roll_back(journal)
            else:
                world.roll_out(journal)
            assert ({node.stack for node in world.nodes.values()}, world.out) == ({"old"}, set())
            assert world.called("apply") == applied


def test_a_node_whose_reserve_failed_is_not_changed_and_the_next_run_takes_it():
    world = small_fleet(a2={"fails": ("reserve",)})
    (sku,) = world.roll_out(journal := MemoryJournal(world.begun)).skus
    assert (sku.decision, statuses(sku)) == ("go", {"a2": "faulty"})
    assert [hook for hook, node in world.calls if node == "a2"] == ["reserve", "release"]
    world.nodes["a2"].fails = ()
    assert world.roll_out(journal).skus[0].counts == {"passed": 4}


def test_a_node_that_cannot_be_reserved_is_rolled_back_all_the_same():
    world = small_fleet()
    world.roll_out(journal := MemoryJournal(world.begun))
    world.nodes["a2"].fails = ("reserve",)
    assert world.roll_back(journal)
    assert ({node.stack for node in world.nodes.values()}, world.out) == ({"old"}, set())


@pytest.fixture
def old_rollout(tmp_path):
    """What an earlier perfgate left: a1 has passed, a2 is measured, and a3's apply has failed."""
    shutil.copytree(ROOT / "tests/fixtures/half-done-1", tmp_path, dirs_exist_ok=True)
    world = small_fleet(benchmarks=3, a1={"stack": "new"}, a2={"stack": "new"})
    world.out = {"a2", "a3", "a4"}
    return world, RolloutJournal(tmp_path / "rollout", read_rollout(tmp_path / "rollout"))


def test_a_rollout_has_the_identity_that_it_had_in_format_1(tmp_path, old_rollout):
    selection = selection_of(read_plan(tmp_path / "matrix.yaml"))
    assert plan_rollout(selection, None, None, tmp_path / "new") == old_rollout[1].rollout.begun


def test_a_rollout_starts_from_the_known_good_stack(tmp_path, old_rollout):
    selection = selection_of(read_plan(tmp_path / "matrix.yaml"))
    promote(tmp_path, "a", Promotion("promoted", "", TODAY))
    assert plan_rollout(selection, None, None, tmp_path / "new").courses[0].old == "promoted"
    promote(tmp_path, "a", Promotion("gone", "", TODAY))
    assert plan_rollout(selection, None, None, tmp_path / "rollout").courses[0].old == "old"
    with pytest.raises(InputError, match="'gone', which the matrix lacks"):
        plan_rollout(selection, None, None, tmp_path / "new")


def test_an_old_rollout_goes_on(old_rollout):
    world, journal = old_rollout
    (sku,) = world.roll_out(journal).skus
    assert (sku.decision, statuses(sku), world.out) == ("go", {"a3": "stale"}, set())
    assert in_words(sku.nodes[2].reason) == "the apply hook failed"
    assert (world.called("apply"), world.called("rollback")) == ({"a4": 1}, {"a3": 1})


def test_an_old_rollout_is_rolled_back(old_rollout):
    world, journal = old_rollout
    assert world.roll_back(journal)
    assert (world.called("rollback"), world.out) == ({"a1": 1, "a2": 1, "a3": 1}, set())


@pytest.mark.parametrize(("only", "hook"), [("driver", "rollback"), ("image", "rollback_image")])
def test_the_driver_and_the_image_roll_back_apart(only, hook):
    world = fleet(3)
    world.roll_out(journal := MemoryJournal(world.begun))
    world.roll_back(journal, only=only)
    assert {name for name, _ in world.calls if "rollback" in name} == {hook}
    assert len(world.called(hook)) == 3


def test_a_damaged_journal_names_its_line(tmp_path):
    world = fleet(2)
    world.roll_out(RolloutJournal(tmp_path, world.begun))
    lines = (tmp_path / JOURNAL).read_text().splitlines(keepends=True)
    (tmp_path / JOURNAL).write_text("".join([*lines[:3], lines[3][:50] + "\n", *lines[4:]]))
    with pytest.raises(InputError, match=r"journal\.jsonl:4: "):
        read_rollout(tmp_path)
