"""The bits of results and the libraries behind them, in made-up runs."""

from collections import Counter
from dataclasses import replace

import pytest

from perfgate.canary.outliers.finding import survey_sku
from perfgate.judge.device import Terms
from perfgate.judge.readings import reading_of
from perfgate.judge.suite import judge_suite
from perfgate.judge.summaries import merge, summarise
from perfgate.model.fingerprint import Library, StackRecord
from perfgate.model.pair import Method, Pair, Split
from perfgate.model.policy import Policy
from perfgate.model.profile import Bits, Setup
from tests.support.runs import CARD, TODAY, fingerprint, measurement, result, times

STEADY, OTHER, FLAKY = Bits(1, 400, 0), Bits(2, 400, 0), Bits(1, 400, 3)


def side(bits, stack="old", card=0, node="gpu01", loaded=None):
    made = replace(result("gemm", times(0), ("median",)), setup=Setup(bits=bits))
    target = replace(CARD, node=node, device=f"gpu{card}")
    return measurement(made, target=target, stack=stack, loaded=loaded)


def findings(*pairs, method=Method.PAIRED):
    verdict = judge_suite([Pair(*pair, method) for pair in pairs], Terms(Policy()), {}).verdict
    ours = ("not-repeatable", "bits-changed", "card-disagrees", "library-changed")
    return [finding for finding in verdict.findings if finding.code in ours]


def on_cards(before, after):
    pairs = [
        (side(old, card=card), side(new, "new", card))
        for card, (old, new) in enumerate(zip(before, after, strict=True))
    ]
    return {(f.code, f.outcome, f.device) for f in findings(*pairs)}


def test_an_odd_first_result_is_not_taken_for_the_usual_one():
    assert Bits.of(Counter([7, 1, 1, 1])) == Bits(1, 4, 1)
    assert Bits(7, 1, 0).joined(STEADY) == STEADY.joined(Bits(7, 1, 0)) == Bits(1, 401, 1)


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (STEADY, STEADY, []),
        (STEADY, FLAKY, [("not-repeatable", "regression")]),
        (STEADY, OTHER, [("bits-changed", None)]),
        (FLAKY, FLAKY, []),
        (FLAKY, OTHER, []),
    ],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_what_repeats_under_the_baseline_must_go_on_repeating(before, after, found, is_stored):
    baseline = summarise(side(before), TODAY) if is_stored else side(before)
    method = Method.UNPAIRED if is_stored else Method.PAIRED
    judged = findings((baseline, side(after, "new")), method=method)
    assert [(finding.code, finding.outcome) for finding in judged] == found


def test_a_baseline_whose_runs_differ_does_not_repeat():
    stored = merge(summarise(side(STEADY), TODAY), summarise(side(OTHER), TODAY))
    assert findings((stored, side(FLAKY, "new")), method=Method.UNPAIRED) == []


@pytest.mark.parametrize("odd", [OTHER, FLAKY])
def test_one_card_in_four_is_named_and_the_stack_is_not_blamed(odd):
    sound, one_odd = [STEADY] * 4, [STEADY, STEADY, odd, STEADY]
    for before, after in ((sound, one_odd), (one_odd, one_odd)):
        assert on_cards(before, after) == {("card-disagrees", "broken", "gpu2")}


def test_what_all_cards_do_is_the_stack():
    assert {found[:2] for found in on_cards([STEADY] * 4, [FLAKY] * 4)} == {
        ("not-repeatable", "regression")
    }
    assert {code for code, *_ in on_cards([STEADY] * 4, [OTHER] * 4)} == {"bits-changed"}
    assert on_cards([FLAKY] * 4, [FLAKY] * 4) == set()


def test_of_two_cards_that_disagree_both_are_named():
    named = {device for *_, device in on_cards([STEADY] * 2, [STEADY, OTHER])}
    assert named == {"gpu0", "gpu1"}


def test_cards_of_another_size_need_not_agree():
    smaller = fingerprint(compute_units=60)
    pairs = [(side(STEADY, card=n), side(STEADY, "new", n)) for n in range(2)]
    pairs.append((side(OTHER, card=2, loaded=smaller), side(OTHER, "new", 2, loaded=smaller)))
    assert findings(*pairs) == []


def test_outliers_names_the_node_whose_card_disagrees():
    visits = {
        f"n{n}": (reading_of([side(bits, node=f"n{n}")], Policy(), Split()),)
        for n, bits in enumerate([STEADY] * 5 + [OTHER])
    }
    (gap,) = survey_sku("h100", visits, Policy()).not_compared
    assert gap.node == "n5"
    assert "other bits than 5 like cards" in gap.reason


def test_a_note_names_the_library_that_changed_and_no_other():
    def loaded(version):
        files = (
            Library("/site-packages/libcublas.so.12", "framework", version),
            Library("/site-packages/libnccl.so.2", "framework", "same"),
        )
        return replace(fingerprint(), runtime={"cuBLAS": version, "NCCL": "2.27"}, libraries=files)

    (note,) = findings((side(None, loaded=loaded("12.8")), side(None, loaded=loaded("12.9"))))
    assert note.message == "cuBLAS went from 12.8 to 12.9; the files of libcublas differ"


@pytest.mark.parametrize(
    ("digest", "env", "is_refused"),
    [("aa", {}, True), ("bb", {}, False), ("aa", {"env.NCCL_ALGO": "Ring"}, False)],
)
def test_two_pythons_must_bring_two_torches(digest, env, is_refused):
    def of(name, digest, env):
        stack = StackRecord(name, {}, settings={"python": f"/{name}/python"} | env, backend="torch")
        return replace(side(STEADY, loaded=fingerprint(digest)), stack=stack)

    pair = Pair(of("old", "aa", {}), of("new", digest, env), Method.PAIRED)
    verdict = judge_suite([pair], Terms(Policy()), {}).verdict
    assert ("same-driver" in {finding.code for finding in verdict.findings}) == is_refused
