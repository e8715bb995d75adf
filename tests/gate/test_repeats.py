"""A gate against stored numbers takes further runs only while it is undecided."""

from dataclasses import replace
from datetime import timedelta
from functools import reduce
from itertools import count

import numpy as np
import pytest

from perfgate.fleet.dispatch import Dispatched
from perfgate.fleet.jobs import RepeatRuns
from perfgate.gate import repeats
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.summaries import merge, summarise
from perfgate.measure.runs import RunLength
from perfgate.measure.selection import read_plan, selection_of
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Method, Pair
from perfgate.model.policy import Policy
from perfgate.model.run import Target
from perfgate.progress import Progress
from tests.support.runs import TODAY, measurement, result, times

NAME, QUIET, CARDS = "alloc.cycle-1m", "alloc.cycle-64k", 8


@pytest.fixture
def gate(project, monkeypatch):
    """Returns the runs of each turn and the joined devices, for a candidate with this slowdown."""
    seeds = count()

    def device(card, factor=1.0, decided=(), **more):
        samples = factor * times(next(seeds), rounds=2, blocks=6, calls=42, process=0.004)
        target = Target("cpu", "n1", f"gpu{card}")
        quiet = times(next(seeds), rounds=2, blocks=6, calls=42, process=0.0005, jitter=0.002)
        results = [result(NAME, samples), *[result(QUIET, quiet)] * (QUIET not in decided)]
        made = measurement(*results, target=target, stack="new", devices=CARDS)
        return replace(made, **{"seconds": 30.0} | more)

    def stored(card):
        runs = [summarise(device(card), TODAY + timedelta(minutes=n)) for n in range(5)]
        return reduce(merge, runs)

    baselines = {f"gpu{card}": stored(card) for card in range(CARDS)}

    def run(factor, policy=None, later_cards=CARDS, **more):
        project.matrix(policy=policy or {})
        plan = read_plan(project.folder / "matrix.yaml")
        selection, turns = selection_of(plan, globs=[NAME, QUIET]), []

        def dispatch(selection, jobs, progress):
            cards = later_cards if turns else CARDS
            turns.append(jobs[0].runs)
            runs = range(jobs[0].runs)
            devices = [
                tuple(device(card, factor, jobs[0].decided, **more) for _ in runs)
                for card in range(cards)
            ]
            return Dispatched(devices, {})

        def pair_of(candidate):
            return Pair(baselines[candidate.target.device], candidate, Method.UNPAIRED)

        monkeypatch.setattr(repeats, "dispatch", dispatch)
        jobs, terms = [RepeatRuns("cpu", "new", 5, RunLength())], Terms(selection.plan.policy)
        ran = repeats.run_until_decided(selection, jobs, pair_of, terms, False, Progress())
        return turns, ran.results

    return run


@pytest.mark.parametrize("factor", [1.0, 1.2])
def test_a_clear_answer_takes_one_run(gate, factor):
    turns, devices = gate(factor)
    assert (turns, {device.runs for device in devices}) == ([1], {1})


def test_an_undecided_gate_repeats_up_to_the_stored_runs_and_joins_them(gate):
    turns, devices = gate(1.012, {"tolerance": "2%"})
    assert (turns, {device.runs for device in devices}) == ([1, 2, 2], {5})
    taken = {
        found.benchmark.name: (found.runs, len(found.series["latency"].round_starts))
        for found in devices[0].results
    }
    assert taken == {NAME: (5, 10), QUIET: (1, 2)}
    assert not any(device.faults for device in devices)


@pytest.mark.parametrize(
    ("readings", "is_regression"), [([1, 9, *[1] * 8], False), ([2] * 10, True)]
)
def test_a_gauge_fails_only_once_further_runs_bear_it_out(
    project, monkeypatch, readings, is_regression
):
    project.matrix()
    selection = selection_of(read_plan(project.folder / "matrix.yaml"), globs=["memory.mirror"])
    random, left = np.random.default_rng(0), iter(readings)

    def device(*slopes):
        values = np.reshape(slopes, (-1, 1, 1)) + random.normal(0, 0.001, (2, 1, 1))
        mirror = result("memory.mirror", None, ("system_slope",), system_slope=values)
        return measurement(mirror, target=Target("cpu", "n1", "gpu0"), stack="new")

    def dispatch(selection, jobs, progress):
        return Dispatched([tuple(device(next(left), next(left)) for _ in range(jobs[0].runs))], {})

    def pair_of(candidate):
        return Pair(stored, candidate, Method.UNPAIRED)

    stored = reduce(merge, (summarise(device(1), TODAY + timedelta(minutes=n)) for n in range(5)))
    monkeypatch.setattr(repeats, "dispatch", dispatch)
    jobs, terms = [RepeatRuns("cpu", "new", 5, RunLength())], Terms(selection.plan.policy)
    (ran,) = repeats.run_until_decided(selection, jobs, pair_of, terms, False, Progress()).results
    assert ran.runs > 1
    assert judge_device(pair_of(ran), terms).has_failed == is_regression


def test_a_budget_that_was_chosen_ends_the_repeats(gate):
    assert gate(1.012, {"tolerance": "2%", "budget": "70s"})[0] == [1, 1]


def test_a_fault_ends_the_repeats(gate):
    turns, devices = gate(1.012, {"tolerance": "2%"}, faults=(Fault(Code.HANG, "no answer", NAME),))
    assert (turns, devices[0].faults[0].code) == ([1], Code.HANG)


def test_a_card_that_is_gone_in_a_later_run_is_missed(gate):
    turns, devices = gate(1.012, {"tolerance": "2%"}, later_cards=7)
    assert turns == [1, 2]
    assert any(device.faults for device in devices)


@pytest.mark.parametrize(("now", "outcome"), [(1, "pass"), (2, "regression")])
def test_one_disturbed_reading_of_a_stored_gauge_decides_nothing(now, outcome):
    random = np.random.default_rng(0)

    def device(slope):
        values = slope + random.normal(0, 0.001, (2, 1, 1))
        return measurement(result("memory.mirror", None, ("system_slope",), system_slope=values))

    slopes = enumerate([1, 1, 6.5, 1, 1])
    stored = reduce(merge, (summarise(device(s), TODAY + timedelta(minutes=n)) for n, s in slopes))
    judged = judge_device(Pair(stored, device(now), Method.UNPAIRED), Terms(Policy()))
    assert [metric.outcome for metric in judged.metrics] == [outcome]
