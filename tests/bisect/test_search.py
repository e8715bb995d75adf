"""The searches of a bisect, against a linear scan."""

import math

from hypothesis import given
from hypothesis import strategies as st

from perfgate.bisect.bisection import BisectOutcome, Mark
from perfgate.bisect.search import Move, next_move
from perfgate.bisect.subsets import smallest_set

FLIPPED = {Mark.GOOD: Mark.BAD, Mark.BAD: Mark.GOOD}


def search(bad, skipped=(), wrong_at=None, unsure_at=(), sweep=False):
    history = []
    while isinstance(move := next_move(len(bad), history, sweep), Move):
        mark = Mark.BAD if bad[move.index] > bad[move.base] else Mark.GOOD
        mark = FLIPPED[mark] if len(history) == wrong_at else mark
        mark = Mark.UNSURE if len(history) in unsure_at else mark
        history.append((move, Mark.SKIPPED if move.index in skipped else mark))
        assert len(history) < 10 * len(bad) + 20
    return move, history


@st.composite
def one_step(draw):
    releases = draw(st.integers(2, 70))
    culprit = draw(st.integers(1, releases - 1))
    return [index >= culprit for index in range(releases)], culprit


@given(one_step())
def test_clear_answers_take_few_stacks(case):
    bad, culprit = case
    answer, history = search(bad)
    assert (answer.outcome, answer.last_good, answer.first_bad) == (
        BisectOutcome.FOUND,
        culprit - 1,
        culprit,
    )
    assert len({0, *(move.index for move, _ in history)}) <= math.log2(len(bad)) + 3
    assert history[-1][0] == Move(culprit, culprit - 1, confirms=True)


@given(one_step(), st.integers(0, 9), st.integers(0, 9))
def test_one_wrong_and_one_unsure_answer_change_nothing(case, wrong_at, unsure_at):
    bad, culprit = case
    answer, _ = search(bad, wrong_at=wrong_at, unsure_at=[unsure_at])
    assert (answer.outcome, answer.first_bad) == (BisectOutcome.FOUND, culprit)


@given(st.integers(2, 70), st.none() | st.integers(0, 9))
def test_flat_data_have_no_culprit_whatever_one_answer_says(releases, wrong_at):
    assert search([False] * releases, wrong_at=wrong_at)[0].outcome is BisectOutcome.NONE


@given(one_step(), st.sets(st.integers(1, 68)))
def test_skipped_releases_leave_the_narrowest_range(case, skipped):
    bad, culprit = case
    skipped -= {len(bad) - 1}
    answer, _ = search(bad, skipped)
    usable = [index for index in range(len(bad)) if index not in skipped]
    ends = max(n for n in usable if n < culprit), min(n for n in usable if n >= culprit)
    assert (answer.last_good, answer.first_bad) == ends
    assert answer.outcome is (
        BisectOutcome.FOUND if ends == (culprit - 1, culprit) else BisectOutcome.RANGE
    )


@given(st.lists(st.booleans(), max_size=30))
def test_in_any_history_it_finds_a_real_step_and_a_sweep_the_first(middle):
    bad = [False, *middle, True]
    answer, _ = search(bad)
    assert (bad[answer.first_bad - 1], bad[answer.first_bad]) == (False, True)
    assert search([*bad, False], sweep=True)[0].first_bad == bad.index(True)


def test_an_end_that_does_not_load_is_broken():
    assert search([False, True, True], skipped={2})[0].outcome is BisectOutcome.BROKEN


def test_a_change_that_creeps_in_is_a_range():
    history = []
    while isinstance(move := next_move(9, history), Move):
        history.append((move, Mark.BAD if move.index - move.base >= 4 else Mark.GOOD))
    assert (move.outcome, move.first_bad, move.is_confirmed) == (BisectOutcome.RANGE, 4, False)


@given(st.sets(st.sampled_from("abcdef"), min_size=1, max_size=3))
def test_the_smallest_set_is_found(needed):
    left = smallest_set("abcdef", lambda mix: Mark.BAD if needed <= set(mix) else Mark.GOOD)
    assert left == dict.fromkeys(needed, Mark.GOOD)


def test_mixes_that_do_not_load_are_worked_around():
    def trial(mix):
        if ("a" in mix and "d" not in mix) or ("b" in mix) != ("c" in mix):
            return Mark.SKIPPED
        return Mark.BAD if "a" in mix else Mark.GOOD

    assert smallest_set("abcde", trial) == {"a": Mark.GOOD, "d": Mark.SKIPPED}
    assert smallest_set("ebcda", trial) == {"a": Mark.GOOD, "d": Mark.SKIPPED}
