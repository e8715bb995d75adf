"""The real bisect and judge, on a crash that comes at random. Only the measuring is made up."""

import random
from collections import Counter
from functools import cache

import pytest

from perfgate.gate.compare import compare_results
from perfgate.gate.gate import GateResult
from perfgate.model.findings import Code, Fault
from tests.support import runs
from tests.support.bisects import search

pytestmark = pytest.mark.slow
RELEASES = 16
USUAL_ROUNDS = 12  # after which a clean duel has its verdict


@cache
def duel_of(rounds, crashed=None):
    """The gate's result on so many clean rounds, and then a crash of side 0 or 1."""
    times = {"latency": runs.times(0, rounds, 1, 2)} if rounds else {}
    sides = []
    for side in (0, 1):
        faults = (Fault(Code.CRASH, "it died", "b"),) if side == crashed else ()
        measured = runs.measurement(runs.result("b", metrics=("median",), **times), faults=faults)
        sides.append(runs.run(measured, duel="d"))
    return GateResult(compare_results(sides[:1], sides[1]), *sides)


def bisected(crashes, most_rounds=1000, gate_saw=None):
    """`crashes` tells whether one process of that release does."""

    def measure(order):
        rounds = min(max(order.rounds or 0, USUAL_ROUNDS), most_rounds)
        for number in range(rounds):
            for side, stack in enumerate((order.base, order.stack)):
                if crashes(int(stack)):
                    return duel_of(number, crashed=side)
        return duel_of(rounds)

    return search(RELEASES, measure, gate_saw)


def tally(rate, **options):
    dice, outcomes = random.Random(1), Counter()
    for _ in range(500):
        first = dice.randrange(1, RELEASES)
        found = bisected(lambda n, first=first: n >= first and dice.random() < rate, **options)
        if found.first_bad:
            holds = int(found.last_good) < first <= int(found.first_bad)
            outcomes[found.outcome if holds else "wrong"] += 1
    return {outcome: times / outcomes.total() for outcome, times in outcomes.items()}


def test_a_rare_crash_is_found_in_its_release():
    shares = tally(0.05)
    assert shares["found"] > 0.95
    assert shares.get("wrong", 0) <= 0.01


def test_a_crash_that_the_gate_saw_gets_a_longer_look_at_the_ends():
    dice = random.Random(2)

    def missed(gate_saw):
        answers = (
            bisected(lambda n: n >= 5 and dice.random() < 0.04, gate_saw=gate_saw)
            for _ in range(400)
        )
        return sum(found.outcome == "none" for found in answers) / 400

    assert missed(Code.CRASH) < 0.02 < 0.25 < missed(None)
    assert (
        "crash did not come in 112 rounds" in bisected(lambda n: False, gate_saw=Code.CRASH).reason
    )


def test_too_few_rounds_widen_the_range():
    shares = tally(0.05, most_rounds=20)
    assert shares["range"] > 0.7
    assert shares.get("wrong", 0) < 0.02


def test_one_stray_crash_does_not_hide_one_that_always_comes():
    calls = Counter()

    def crashes(release):
        calls[release] += 1
        return release >= 11 or (release, calls[release]) == (7, 5)

    found = bisected(crashes)
    assert (found.outcome, found.first_bad, calls[7] > 5) == ("found", "11", True)
