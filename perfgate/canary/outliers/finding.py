"""Compares each device with the other devices of its SKU, from one result for each node."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from perfgate.canary.before_after import unusable
from perfgate.canary.outliers.model import Gap, Outlier, Spread, Survey
from perfgate.canary.words import in_words
from perfgate.judge.bits import visits_with_card_faults
from perfgate.judge.checks import Check, plan_checks
from perfgate.judge.differences import LEVEL, Visits, table_of
from perfgate.judge.error_rates import groups_alphas, metric_alphas, outlier_alphas
from perfgate.judge.fabric import least_gap, usual_and_gap
from perfgate.judge.fleet import benchmarks_in
from perfgate.judge.methods.margins import GROSS_FACTOR
from perfgate.judge.readings import loaded_by
from perfgate.model.direction import direction_of
from perfgate.model.findings import Code
from perfgate.model.pair import Split
from perfgate.model.policy import Policy
from perfgate.model.run import Floats, Ints, Target
from perfgate.model.units import count, some
from perfgate.stats.fleet import MIN_NODES, over_rows
from perfgate.stats.peers import node_means, peer_bounds, two_groups

# A node that is wrongly taken for atypical only gets its turn later, so the canary is quick to.
_CHOICE_FALSE_ALARM = 0.5
_FAR_SPREADS = 5  # Sound cards do not lie so many standard deviations apart.
Marks = NDArray[np.bool_]


def survey_sku(sku: str, visits: Visits, policy: Policy, split: Split = Split()) -> Survey:
    """Finds the outliers among a SKU's devices.

    A device is named if it differs by more than chance explains, and than the tolerance.
    """
    visits = visits_with_card_faults(visits)
    gaps = [
        Gap(sku, n, in_words(bad.reason))
        for n, visit in visits.items()
        if (bad := unusable(n, visit))
    ]
    sound = {node: visit for node, visit in visits.items() if not unusable(node, visit)}
    checks = _checks(sku, sound, policy, split)
    if len(sound) < MIN_NODES or not checks:
        why = f"it takes {MIN_NODES} nodes with results, and the SKU has {len(sound)}"
        if len(sound) >= MIN_NODES:
            why = "the policy gates none of its times, rates or sizes"
        gaps += [Gap(sku, node, why) for node in sound]
        return Survey((), (), tuple(gaps), len(visits), policy.false_alarm)
    names = list(sound)
    readings = [reading for visit in sound.values() for reading in visit]
    nodes = np.array([number for number, visit in enumerate(sound.values()) for _ in visit])
    levels = table_of(readings, checks)[LEVEL]
    medians, low, high = _bounds(levels, nodes, checks)
    # The nodes of a pair have one level, so only a run that tried other partners can name one.
    notes = [{note.code for note in reading.measurement.notes} for reading in readings]
    is_cleared = np.array([Code.SLOW_LINK in codes for codes in notes])
    is_singled_out = np.array([Code.SLOW_NODE in codes for codes in notes])
    spans_nodes = np.array([check.benchmark.nodes > 1 for check in checks])
    for column in np.flatnonzero(spans_nodes & np.isfinite(levels).any(axis=0)).tolist():
        measured = levels[np.isfinite(levels[:, column]), column].tolist()
        least = least_gap(checks[column].benchmark, policy.of(sku))
        medians[column], gap = usual_and_gap(measured, least, noise=math.inf)
        high[:, column] = np.where(is_singled_out, least / 2, gap)
        low[:, column] = -math.inf
    changes = levels - medians
    loaded = {node: loaded_by(visit) for node, visit in sound.items()}
    ((usual, _),) = Counter(loaded.values()).most_common(1)
    cards = [
        Target(sku, names[node], reading.measurement.target.device)
        for node, reading in zip(nodes, readings, strict=True)
    ]
    whole_nodes = [card.whole_node for card in cards]
    outliers = []
    is_named = (changes < low) | (changes > high)
    is_shared = is_named & spans_nodes & ~is_singled_out[:, None]
    is_named &= ~is_shared
    why = "it is slow on the network, or its partner is; measure all nodes in one `perfgate run`"
    in_doubt = np.flatnonzero(is_shared.any(axis=1) & ~is_cleared)
    gaps += [Gap(sku, names[nodes[row]], why) for row in in_doubt]
    for row, column in np.argwhere(is_named).tolist():
        check, node = checks[column], names[nodes[row]]
        outliers.append(
            Outlier(
                sku=sku,
                node=node,
                device=None if check.benchmark.is_of_node else cards[row].device,
                benchmark=check.benchmark.name,
                metric=check.metric,
                change=round(check.scale.to_change(changes[row, column]), 4),
                value=_shown(check, levels[row, column]),
                median=_shown(check, medians[column]),
                unit=check.unit,
                sign=check.sign,
                loaded="" if loaded[node] == usual else loaded[node],
            )
        )
    is_compared = np.isfinite(changes + high)
    bounds = over_rows(np.nanmedian, low), over_rows(np.nanmedian, high)
    spreads = [
        Spread(
            sku=sku,
            benchmark=check.benchmark.name,
            metric=check.metric,
            unit=check.unit,
            median=_shown(check, medians[column]),
            nodes=len(set(nodes[rows].tolist())),
            low=check.scale.to_bound(float(bounds[0][column])),
            high=check.scale.to_bound(float(bounds[1][column])),
            changes=tuple(
                check.scale.to_change(change) for change in changes[rows, column].tolist()
            ),
            places=tuple(compress(whole_nodes if check.benchmark.is_of_node else cards, rows)),
            sign=check.sign,
        )
        for column, check in enumerate(checks)
        if (rows := is_compared[:, column]).any()
    ]
    by_node = np.split(np.isfinite(levels), np.flatnonzero(np.diff(nodes)) + 1)
    gaps += _gaps(sku, dict(zip(names, by_node, strict=True)), is_compared.any(axis=0), checks)
    card_spread = policy.of(sku).card_spread
    unnamed = np.where(is_compared & ~is_named & ~spans_nodes, levels, np.nan)
    doubts = _doubts(unnamed, bounds[1], checks, card_spread)
    unproved = {names[nodes[row]]: why for row, why in doubts}
    gaps += [Gap(sku, node, why) for node, why in unproved.items()]
    return Survey(tuple(outliers), tuple(spreads), tuple(gaps), len(visits), policy.false_alarm)


def _bounds(levels: Floats, nodes: Ints, checks: Sequence[Check]) -> tuple[Floats, Floats, Floats]:
    """Returns each metric's usual level, and the changes from it beyond which a device is named.

    Where the nodes are in two groups, the larger is the usual one, or else the faster.
    """
    alphas = np.array([check.alpha for check in checks])
    tolerances = np.array([check.thresholds.pass_below for check in checks])
    low, high = peer_bounds(levels, nodes, *outlier_alphas(alphas, len(levels)))
    groups = two_groups(node_means(levels, nodes))
    # A real fleet's scatter is skewed, which passes that test too, but leaves no gap.
    is_apart = (groups.higher - groups.lower > tolerances) & (groups.gap > tolerances / 2)
    is_split = is_apart & (groups.p_value <= groups_alphas(alphas))
    names_slow = is_split & (groups.share_higher <= 0.5)
    names_fast = is_split & ~names_slow
    is_unusual = (names_slow & (levels > groups.cut)) | (names_fast & (levels < groups.cut))
    medians = over_rows(np.nanmedian, np.where(is_unusual, np.nan, levels))
    low = np.where(names_fast, np.maximum(low, groups.cut), low)
    high = np.where(names_slow, np.minimum(high, groups.cut), high)
    return medians, np.minimum(low - medians, -tolerances), np.maximum(high - medians, tolerances)


def _doubts(
    levels: Floats, named_above: Floats, checks: Sequence[Check], card_spread: float
) -> Iterator[tuple[int, str]]:
    """Yields the rows that lie further from the others than sound cards do, each with the reason.

    That proves nothing, and yet is no pass if a wide gap parts them, or if the tests are so blunt
    that a device twice as slow would go unnamed.
    """
    groups = two_groups(levels)
    is_blunt = named_above > math.log(GROSS_FACTOR)
    for column, check in enumerate(checks):
        apart = float(groups.higher[column] - groups.lower[column])
        is_far = apart > max(2 * check.thresholds.pass_below, _FAR_SPREADS * card_spread)
        if is_far and (is_blunt[column] or apart > _FAR_SPREADS * groups.spread[column]):
            sign = 1 if groups.share_higher[column] <= 0.5 else -1
            size = direction_of(check.metric, check.unit).change(
                check.scale.to_change(sign * apart)
            )
            why = (
                f"{check.benchmark.name} {check.metric} reads {size} than on the other devices, "
                "and the nodes are too few or too unlike to prove that"
            )
            rows = np.flatnonzero(sign * (levels[:, column] - groups.cut[column]) > 0)
            yield from ((row, why) for row in rows.tolist())


def _checks(sku: str, visits: Visits, policy: Policy, split: Split) -> list[Check]:
    """Returns the checks by which peers are compared.

    A p99, and a metric near zero, do not scatter normally between devices.
    """
    checks = [
        check
        for check in plan_checks(Target(sku), benchmarks_in(visits), policy, split)
        if check.kind.is_steady and not check.limit
    ]
    alphas = metric_alphas(policy.false_alarm, split, [check.metric for check in checks])
    return [replace(check, alpha=alpha) for check, alpha in zip(checks, alphas, strict=True)]


def _shown(check: Check, scaled: float) -> float:
    return check.shown(check.unscaled(float(scaled)))


def _gaps(
    sku: str, is_measured: dict[str, Marks], is_shared: Marks, checks: Sequence[Check]
) -> Iterator[Gap]:
    """The nodes that lack devices or benchmarks of their peers, or have some with too few peers."""

    def benchmarks(columns: Marks) -> list[str]:
        return list(dict.fromkeys(check.benchmark.name for check in compress(checks, columns)))

    of_node = [check.benchmark.is_of_node for check in checks]
    ((usual, _),) = Counter(map(len, is_measured.values())).most_common(1)
    for node, devices in is_measured.items():
        if len(devices) < usual:
            yield Gap(sku, node, f"it has {count(len(devices), 'device')}, and most have {usual}")
        has = np.where(of_node, devices.any(axis=0), devices.all(axis=0))
        if lacking := benchmarks(is_shared & ~has):
            yield Gap(sku, node, f"it lacks {some(lacking)}")
        if rare := benchmarks(~is_shared & devices.any(axis=0)):
            yield Gap(sku, node, f"fewer than {MIN_NODES} nodes have {some(rare)}")


def worst_of_each(outliers: Sequence[Outlier]) -> dict[str, str]:
    """Says for each node how it differs most."""
    by_size = sorted(outliers, key=lambda one: abs(math.log1p(max(one.change, -0.999))))
    return {
        outlier.node: f"{outlier.benchmark} {outlier.metric} {outlier.in_words}"
        for outlier in by_size
    }


def unlike_their_peers(sku: str, visits: Visits, policy: Policy) -> dict[str, str]:
    """Returns the nodes that a canary should not rely on, each with how it differs."""
    lax = replace(policy, false_alarm=_CHOICE_FALSE_ALARM)
    return worst_of_each(survey_sku(sku, visits, lax).outliers)
