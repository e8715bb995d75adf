"""The bisect's search and judge, on a crash that comes at random."""

import random
from collections import Counter
from dataclasses import replace

from perfgate.bisect.answer import answer, history_of
from perfgate.bisect.bisection import Asked, Mark, Symptom, Trial
from perfgate.bisect.intermittent import rounds_wanted
from perfgate.bisect.search import Move, next_move
from perfgate.model.findings import Code
from perfgate.model.policy import Policy
from perfgate.model.run import Target

NAMES = tuple(map(str, range(16)))
ASKED = Asked("cpu", None, NAMES, (), fix=False, sweep=False, on_system=False, definition="")
CRASH = (Symptom(Target(), "b", code=Code.CRASH),)


def bisected(crashes, most_rounds=1000, asked=ASKED):
    """`crashes` tells whether one process of that release does."""
    trials = []
    while isinstance(move := next_move(len(NAMES), history_of(ASKED, trials)), Move):
        rounds = min(max(rounds_wanted(asked, trials, NAMES[move.index]) or 0, 12), most_rounds)
        said = {"mark": Mark.GOOD, "clean_rounds": rounds}
        for number in range(rounds):
            if crashes(move.base):
                said = {"mark": Mark.UNSURE, "clean_rounds": number, "in_base": True}
                break
            if crashes(move.index):
                said = {"mark": Mark.BAD, "clean_rounds": number, "symptoms": CRASH}
                break
        purpose = "confirm" if move.confirms else "step"
        trials.append(Trial(NAMES[move.base], NAMES[move.index], purpose, **said))
    return answer(asked, trials, move, Policy())


def tally(rate, **options):
    dice, outcomes = random.Random(1), Counter()
    for _ in range(500):
        first = dice.randrange(1, len(NAMES))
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
    dice, told = random.Random(2), replace(ASKED, gate_saw=Code.CRASH)

    def missed(asked):
        runs = (
            bisected(lambda n: n >= 5 and dice.random() < 0.04, asked=asked) for _ in range(1000)
        )
        return sum(found.outcome == "none" for found in runs) / 1000

    assert missed(told) < 0.02 < 0.25 < missed(ASKED)
    assert "crash did not come in 112 rounds" in bisected(lambda n: False, asked=told).reason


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
