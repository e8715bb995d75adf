"""What an earlier edition of the catalog has measured goes on with its own benchmarks."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from perfgate.canary.journal import Readings, read_rollout
from perfgate.canary.running import _access
from perfgate.fleet import access
from perfgate.gate import baselines
from perfgate.gate.switchback import nodes
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import places_of, read_plan, with_editions
from perfgate.node.benchmarks.catalog import EDITION
from perfgate.progress import Progress
from perfgate.store.baselines import read_baselines
from tests.conftest import ROOT
from tests.node.test_node import H100
from tests.support.runs import CARD, TODAY, codes, judged, measurement, result, run, times

FIXTURES = ROOT / "tests/fixtures"
MATRIX = """\
version: 1
stacks: {installed: {}}
skus:
  h100: {device: {type: gpu}, baseline: stored, candidate: installed}
"""


class Asked(Exception):
    """Its argument is the selection with which a node was to be measured."""


def stop_at_the_node(selection, *_):
    raise Asked(selection)


def measured(day, *names, edition=2, target=CARD):
    """Returns a device's run. The benchmark called `later` is of today's edition."""
    made = {"later": {"edition": EDITION}}
    results = (result(n, times(day, process=0.001), ("median",), made.get(n)) for n in names)
    return measurement(*results, edition=edition, target=target)


def store(folder, days, *names, **more):
    runs = {f"{d}": run(measured(d, *names, **more), started=TODAY + timedelta(d)) for d in days}
    baselines.accept(folder, runs, replace=False)
    return list(read_baselines(folder).values())


@pytest.fixture
def selection(tmp_path):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    return places_of(read_plan(tmp_path / "matrix.yaml"), ["h100"], (), here=True)


def test_a_job_that_goes_on_has_the_benchmarks_and_sizes_of_its_edition(selection):
    selection = with_editions(selection, {"h100": 2}, omits_later=True)
    default, kernels = (
        {b.name: b for b in select(selection.plan, sku, device=H100)}
        for sku in (*selection.skus, replace(selection.skus[0], suites=("kernels",)))
    )
    assert max(benchmark.edition for benchmark in default.values()) == 2
    assert "repeats" not in default["kernel.fma"].params
    assert "kernel.bandwidth" in kernels and "kernel.narrow" not in kernels


@pytest.mark.parametrize(("edition", "is_calmed"), [(2, False), (EDITION, True)])
def test_a_tail_is_timed_as_its_baselines_was(selection, edition, is_calmed):
    (sku,) = with_editions(selection, {"h100": edition}).skus
    chosen = select(selection.plan, sku, device=H100)
    assert {b.has_calmed_tail for b in chosen if b.has_tail} == {is_calmed}


@pytest.mark.parametrize(("anew", "edition"), [(False, 2), (True, None)])
def test_runs_that_join_a_baseline_get_its_sizes(selection, monkeypatch, anew, edition):
    store(selection.plan.baselines, range(3), "b")
    monkeypatch.setattr(baselines, "dispatch", stop_at_the_node)
    with pytest.raises(Asked) as asked:
        baselines.measure_and_accept(selection, None, 1, None, anew, Progress())
    assert asked.value.args[0].skus[0].edition == edition


def test_one_run_of_a_later_benchmark_does_not_leave_the_gate_undecided(tmp_path):
    store(tmp_path, range(5), "b")
    stored = store(tmp_path, [5], "b", "later", edition=EDITION)
    verdict = judged(stored, run(measured(9, "b", "later")), paired=False)
    assert (verdict.outcome, codes(verdict)) == ("pass", [("new-benchmark", None)])


def test_a_device_of_which_nothing_is_compared_does_not_pass_beside_another(tmp_path):
    other = replace(CARD, sku="other")
    store(tmp_path, range(5), "b")
    stored = store(tmp_path, range(5), "build", target=other)
    build = result("build", 9 * times(9), ("median",), {"settled_in": EDITION})
    verdict = judged(stored, run(measured(9, "b"), measurement(build, target=other)), paired=False)
    assert verdict.outcome == "broken" and ("nothing-ran", "broken") in codes(verdict)


@pytest.mark.parametrize("settled", [(1, EDITION), (EDITION, 1), (EDITION, EDITION)])
def test_two_runs_compare_a_build_only_if_both_timed_it_alike(settled):
    before, after = (
        run(result("build", factor * times(factor), ("median",), {"settled_in": edition}))
        for factor, edition in zip((1, 5), settled, strict=True)
    )
    has_failed = judged(before, after, paired=False).outcome == "regression"
    assert has_failed == (1 not in settled)


def test_a_released_switchback_goes_on_with_its_edition(tmp_path):
    shutil.copytree(FIXTURES / "half-done-switchback-1", tmp_path, dirs_exist_ok=True)
    journal = nodes.SwitchbackJournal(tmp_path / "state", nodes.read_events(tmp_path / "state"))
    (course,), (first, *_) = journal.begun.courses, journal.runs(0)
    selection = places_of(read_plan(tmp_path / "matrix.yaml"), [course.sku], (), here=True)
    switch = nodes._switchback_of(selection, journal, course, nodes.new_run(selection), Progress())
    (sku,) = switch.measure.args[0].skus
    assert (sku.edition, sku.omits_later) == (first.measurements[0].edition, True)


def test_a_released_rollout_goes_on_with_its_edition(tmp_path, monkeypatch):
    folder = FIXTURES / "rollout-1"
    readings = Readings(folder, read_rollout(folder))
    name, edition = next(iter(readings.editions().items()))
    (tmp_path / "matrix.yaml").write_text(MATRIX.replace("h100", name))
    selection = places_of(read_plan(tmp_path / "matrix.yaml"), [name], (), here=True)
    monkeypatch.setattr(access, "ask_alone", stop_at_the_node)
    with pytest.raises(Asked) as asked:
        _access(selection, readings, Progress()).read(name, "node", "installed")
    (sku,) = asked.value.args[0].skus
    assert edition < EDITION and (sku.edition, sku.omits_later) == (edition, True)
