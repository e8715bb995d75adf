"""The one place where the policy's error rates are divided.

`false_alarm` is the chance that a clean build fails anywhere, so it is divided among all that can
fail (Bonferroni's correction): SKUs, their nodes, their devices, the candidates, the metrics, and
the looks at each metric. The part that one test may spend is its alpha. `false_pass` is not divided
among the metrics, since a build passes only if all of them do (the intersection-union test).
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile

import numpy as np

from perfgate.model.metrics import kind_of
from perfgate.model.pair import Pair, Split
from perfgate.model.run import Floats

MAIN_WEIGHT = 3  # Most slowdowns move the median, so it gets most of the alpha.

# A duel's looks. The shares that the early ones leave are kept for the end of the budget.
_INTERIM_SHARE = 0.5
_DECAY, _GROWTH = 0.8, 1.3
_FIRST_SHARE = _INTERIM_SHARE * (1 - _DECAY)
# A pass takes fewer rounds than a regression, so the earliest looks spend only false passes.
# A metric that must meet many processes saves them all for the round in which it first can pass.
_PASS_SHARES = {7: 0.16, 10: 0.06, 14: 0.08}
_LATE_PASS_SHARES = {max(_PASS_SHARES): sum(_PASS_SHARES.values())}
_SPRT_SHARE = 0.05  # This part of the alpha is for the test that stops between looks.
_SPRT_STOPS = (3, 4, 5)

# A switchback looks as a duel does, by its pairs of runs. It starts after two whole blocks.
FIRST_PAIRS = 4

# Stored baselines.
EARLY_SHARE = 0.25  # A verdict that holds at this share of both rates needs no further run.
_COMMON_DRIFT_SHARE = 0.3  # This goes to the drift that all of a device's metrics have in common.
_POOLING_DISCOUNT = 0.85  # Pooling understates the drift of a metric that drifts more than others.
_BOOT_DISCOUNT = 0.7  # The shift between boots is assumed, or known from only a few.
_AMONG_LIKE_CARDS = 3  # This multiplies `false_pass` for a card whose like cards' mean has passed.
UNDECIDED_SUITES = 0.05  # Written tolerances leave this share of clean suites undecided.

# The canary's three ways to a STOP: harmed nodes, the mean over nodes, and the count of failures.
NODE_SHARE, MEAN_SHARE, _COUNT_SHARE = 0.25, 0.25, 0.5

_WORSE_SHARE = 0.8  # Among outliers, a slow device matters more than a fast one.
_GROUPS_SHARE = 0.05  # This part is for the test that the fleet is in two groups.


def with_splits(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the pairs of one verdict, each with its even share of the false alarms."""
    places = {(pair.target, pair.stack) for pair in pairs}
    devices = Counter((target.whole_node, stack) for target, stack in places)
    candidates = Counter(node for node, _ in devices)
    nodes = Counter(node.sku for node in candidates)

    def split_of(pair: Pair) -> Split:
        node = pair.target.whole_node
        on_node = devices[node, pair.stack]
        return Split(len(nodes), nodes[node.sku], on_node, pair.split.methods, candidates[node])

    return [replace(pair, split=split_of(pair)) for pair in pairs]


def sku_alpha(false_alarm: float, split: Split) -> float:
    """Returns the alpha that one SKU may spend."""
    return false_alarm * Split(split.skus).share


def metric_alphas(false_alarm: float, split: Split, metrics: Sequence[str]) -> list[float]:
    """Returns the alpha that each of a device's metrics may spend."""
    weights = [MAIN_WEIGHT if kind_of(metric).is_main else 1 for metric in metrics]
    each = false_alarm * split.share / max(sum(weights), 1)
    return [each * weight for weight in weights]


@dataclass(frozen=True)
class Look:
    """One test of a duel's rounds so far, as in a group sequential design with alpha spending.

    The shares of all looks add up to 1, so both rates hold however often a gate looked.
    """

    rounds: int
    alpha_share: float
    pass_share: float

    def spend(self, alpha: float, false_pass: float) -> tuple[float, float]:
        return alpha * self.alpha_share, false_pass * self.pass_share


# However long a duel runs, its last look has at least these shares.
LEAST_LAST_LOOK = Look(
    0, 1 - _INTERIM_SHARE - _SPRT_SHARE, 1 - _INTERIM_SHARE - sum(_PASS_SHARES.values())
)


def rounds_to_show(alpha: float) -> int:
    """Returns the fewest rounds that can show anything.

    By chance, n rounds all agree once in 2^n.
    """
    return math.ceil(-math.log2(alpha))


def rounds_to_advise(alpha: float) -> int:
    """Returns the fewest rounds that can show a regression, however often a gate has looked."""
    return rounds_to_show(alpha * LEAST_LAST_LOOK.alpha_share)


def first_look(alpha: float) -> int:
    """Returns the fewest rounds at which a sequential gate can fail."""
    return rounds_to_show(alpha * _FIRST_SHARE) + 1


def _interim_looks(first: int, pass_shares: Mapping[int, float]) -> Iterator[Look]:
    for rounds, share in pass_shares.items():
        if rounds < first:
            yield Look(rounds, 0, share)
    for index in count():
        share = _FIRST_SHARE * _DECAY**index
        yield Look(math.ceil(first * _GROWTH**index), share, share)


def stops(first: int) -> Iterator[int]:
    """The rounds after which a duel is judged: at each look, and sooner for a large change."""
    yield from (rounds for rounds in _SPRT_STOPS if rounds < first)
    yield from (look.rounds for look in _interim_looks(first, _PASS_SHARES))


def sprt_alpha(alpha: float) -> float:
    return alpha * _SPRT_SHARE


def looks_until(
    rounds: int,
    first: int | None,
    ended: bool,
    *,
    passes_late: bool = False,
    beside_sprt: bool = False,
) -> list[Look]:
    """Returns the looks taken within so many rounds. Data that nobody looked at on the way get one.

    With `beside_sprt`, they leave the test that stops between looks its share.
    """
    looks = []
    if first is not None:
        every = _interim_looks(first, _LATE_PASS_SHARES if passes_late else _PASS_SHARES)
        looks = list(takewhile(lambda look: look.rounds <= rounds, every))
    if ended:
        spent = sum(look.alpha_share for look in looks) + (_SPRT_SHARE if beside_sprt else 0)
        looks.append(Look(rounds, 1 - spent, 1 - sum(look.pass_share for look in looks)))
    return looks


def drift_alphas(alpha: float, pool_alpha: float) -> tuple[float, float]:
    """Returns the alphas for a metric's own drift, and for the drift that its pool has in common.

    The common drift is one draw for the whole pool, so it spends its share of the pool's alpha.
    A pool that is too small to have one leaves that share to the test by the closest runs.
    """
    return alpha * (1 - _COMMON_DRIFT_SHARE), pool_alpha * _COMMON_DRIFT_SHARE


def like_cards_alpha(alpha: float, cards: int) -> float:
    """Returns the part of `alpha` for like cards' mean, and that for each of them by itself."""
    return alpha / 2 if cards > 1 else alpha


def among_like_cards(false_pass: float) -> float:
    """Returns the rate at which a card must pass by itself, beside the mean of its like cards."""
    return min(false_pass * _AMONG_LIKE_CARDS, 0.5)


def pooled_false_pass(false_pass: float) -> float:
    """Returns the rate at which to bound a drift that was estimated from a pool of metrics."""
    return false_pass * _POOLING_DISCOUNT


def boot_false_pass(false_pass: float) -> float:
    """Returns the rate at which to bound the shift between boots."""
    return false_pass * _BOOT_DISCOUNT


def undecided_rate(metrics: int) -> float:
    """Returns how often each of so many clean metrics may miss a tolerance written for it."""
    return UNDECIDED_SUITES / metrics


def _in_turn(number: int) -> float:
    """Returns the shares of a first, a second and each later test, which add up to 1."""
    return 1 / (number * (number + 1))


def node_share_among(nodes: int) -> float:
    """Returns the share of a SKU's alpha for each of so many nodes that are judged at once."""
    return NODE_SHARE / nodes


def node_share_in_turn(turn: int, alpha: float, alone: bool) -> float:
    """Returns the share of a SKU's `alpha` for a rollout's nth node.

    The first get most, as least is known then.

    A STOP needs two nodes to fail. Nodes that are changed alone fail independently, so each may
    be wrong with probability sqrt(alpha), and two together with less than alpha / 2.
    """
    if alone:
        return _in_turn(turn) * math.sqrt(NODE_SHARE * alpha) / alpha
    return _in_turn(turn) * NODE_SHARE / 2


def device_alphas(alphas: Floats, node_share: float, devices: int, false_pass: float) -> Floats:
    """Returns each metric's alpha on one device of a node.

    None is laxer than the rate of false passes.
    """
    return np.asarray(np.minimum(alphas * node_share / devices, false_pass))


def mean_share_in_turn(batches: int) -> float:
    """Returns the share of a SKU's alpha for the test of its mean change after so many batches."""
    return MEAN_SHARE * _in_turn(batches)


def count_alpha(alpha: float, failed: int) -> float:
    """Returns the part of a SKU's `alpha` for the test that so many failures are no bad luck."""
    return alpha * _COUNT_SHARE * _in_turn(failed - 1)


def outlier_alphas(alphas: Floats, devices: int) -> tuple[Floats, Floats]:
    """Returns each metric's alphas for one device being worse, and better, in each of two tests."""
    each = alphas * (1 - _GROUPS_SHARE) / devices / 2
    return each * _WORSE_SHARE, each * (1 - _WORSE_SHARE)


def groups_alphas(alphas: Floats) -> Floats:
    """Returns each metric's alpha for the test that the nodes are in two groups."""
    return alphas * _GROUPS_SHARE


def trend_alpha(false_alarm: float, trends: int, runs: int) -> float:
    """Returns the alpha for one step of a history.

    It might have been proposed at any run of any trend.

    Each trend is fitted twice, with a slope and without.
    """
    return false_alarm / trends / runs / 2


def order_alpha(false_alarm: float, erratic: int) -> float:
    """Returns the alpha for the test that a history's slow and fast runs are in no random order.

    It guards trends that do not scatter normally, so only those share the rate. `erratic` counts
    the ones that show no change.
    """
    return false_alarm / (1 + erratic)


def trend_share(alpha: float, runs: int) -> float:
    """Returns all that one trend may spend, from the `alpha` of one of its steps."""
    return alpha * runs * 2


def lead_alpha(false_alarm: float) -> float:
    """Returns a metric's alpha at a run where another metric of its benchmark has a step.

    The benchmark is already known to have changed there, so this test raises no alarm of its own.
    """
    return false_alarm
