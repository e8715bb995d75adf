"""Compares each device with the other devices of its SKU, from one result for each node."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from perfgate.canary.before_after import unusable
from perfgate.canary.outliers.model import Gap, Outlier, Spread, Survey
from perfgate.judge.checks import Check, plan_checks
from perfgate.judge.differences import LEVEL, Visits, table_of
from perfgate.judge.error_rates import Split, metric_alphas, outlier_alphas
from perfgate.judge.fleet import benchmarks_in
from perfgate.judge.readings import loaded_by
from perfgate.model.policy import Policy
from perfgate.model.run import Floats, Target
from perfgate.model.units import count, some
from perfgate.stats.fleet import MIN_NODES, over_rows
from perfgate.stats.peers import peer_bounds

# A node that is wrongly taken for atypical only gets its turn later, so the canary is quick to.
_CHOICE_FALSE_ALARM = 0.5


def survey_sku(sku: str, visits: Visits, policy: Policy, split: Split = Split()) -> Survey:
    """A device is named if it differs by more than chance explains, and than the tolerance."""
    gaps = [Gap(sku, n, bad.reason) for n, visit in visits.items() if (bad := unusable(n, visit))]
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
    medians = over_rows(np.nanmedian, levels)
    alphas = outlier_alphas(np.array([check.alpha for check in checks]), len(readings))
    low, high = peer_bounds(levels, nodes, *alphas)
    tolerances = np.array([check.thresholds.pass_below for check in checks])
    low, high = np.minimum(low - medians, -tolerances), np.maximum(high - medians, tolerances)
    changes = levels - medians
    loaded = {node: loaded_by(visit) for node, visit in sound.items()}
    ((usual, _),) = Counter(loaded.values()).most_common(1)
    outliers = []
    for row, column in np.argwhere((changes < low) | (changes > high)).tolist():
        check, node = checks[column], names[nodes[row]]
        outliers.append(
            Outlier(
                sku=sku,
                node=node,
                device=readings[row].measurement.target.device,
                benchmark=check.benchmark.name,
                metric=check.metric,
                change=round(check.scale.to_change(changes[row, column]), 4),
                value=_shown(check, levels[row, column]),
                median=_shown(check, medians[column]),
                unit=check.unit,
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
            changes=tuple(check.scale.to_change(one) for one in changes[rows, column].tolist()),
        )
        for column, check in enumerate(checks)
        if (rows := is_compared[:, column]).any()
    ]
    by_node = dict(
        zip(names, np.split(is_compared, np.flatnonzero(np.diff(nodes)) + 1), strict=True)
    )
    gaps += _gaps(sku, by_node, checks)
    survey = Survey(tuple(outliers), tuple(spreads), tuple(gaps), len(visits), policy.false_alarm)
    if rare := {check.benchmark.name for check in checks} - {one.benchmark for one in spreads}:
        note = f"not compared, as fewer than {MIN_NODES} nodes of SKU {sku} have it"
        return replace(survey, notes=(f"{note}: {some(sorted(rare))}",))
    return survey


def _checks(sku: str, visits: Visits, policy: Policy, split: Split) -> list[Check]:
    """A p99, and a metric near zero, do not scatter normally between devices."""
    checks = [
        check
        for check in plan_checks(Target(sku), benchmarks_in(visits), policy, split)
        if check.scale.is_relative and not check.is_tail and not check.limit
    ]
    alphas = metric_alphas(policy.false_alarm, split, [check.metric for check in checks])
    return [replace(check, alpha=alpha) for check, alpha in zip(checks, alphas, strict=True)]


def _shown(check: Check, scaled: float) -> float:
    return check.shown(check.unscaled(float(scaled)))


def _gaps(sku: str, is_compared: dict[str, Floats], checks: Sequence[Check]) -> Iterator[Gap]:
    """The nodes that lack devices or benchmarks of their peers, or have some with too few peers."""
    ((usual, _),) = Counter(len(own) for own in is_compared.values()).most_common(1)
    is_shared = np.concatenate(list(is_compared.values())).any(axis=0)
    for node, own in is_compared.items():
        if len(own) < usual:
            yield Gap(sku, node, f"it has {count(len(own), 'device')}, and most have {usual}")
        columns = np.flatnonzero(is_shared & ~own.all(axis=0)).tolist()
        if lacking := list(dict.fromkeys(checks[column].benchmark.name for column in columns)):
            yield Gap(sku, node, f"it lacks {some(lacking)}")
        elif not own.any():
            yield Gap(sku, node, f"no benchmark is on {MIN_NODES} nodes")


def worst_of_each(outliers: Sequence[Outlier]) -> dict[str, str]:
    """Says for each node how it differs most."""
    by_size = sorted(outliers, key=lambda one: abs(math.log1p(max(one.change, -0.999))))
    return {one.node: f"{one.benchmark} {one.metric} {one.in_words}" for one in by_size}


def unlike_their_peers(sku: str, visits: Visits, policy: Policy) -> dict[str, str]:
    """The nodes that a canary should not rely on, each with how it differs."""
    lax = replace(policy, false_alarm=_CHOICE_FALSE_ALARM)
    return worst_of_each(survey_sku(sku, visits, lax).outliers)
